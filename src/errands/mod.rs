//! What the daemon has done in short-lived processes, with no worker and no model.

pub mod look;
mod pull;
mod todos;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::engine::{Errand, Item, News, Pipeline, Spec};
use crate::host::files;
use crate::host::git::Refusal;
use crate::host::home::{Home, ItemKey};
use crate::problem::Problem;
use crate::remote::github::Fault;
use crate::runner::protocol::Site;
use crate::text;

/// What `midwatch errand` reads.
#[derive(Serialize, Deserialize)]
pub struct Commission {
    pub site: Site,
    /// An item's JSON leaves out the other two.
    pub item: (Item, Spec, Pipeline),
    pub errand: Errand,
    pub description: String,
}

pub async fn run(
    home: &Home,
    Commission { site, item: (item, spec, pipeline), errand, description }: Commission,
) -> News {
    let item = Item { spec: spec.into(), pipeline: pipeline.into(), ..item };
    let done = async {
        // A killed daemon's errand may still be at work, and this one must see what that did.
        let folder = home.item(&ItemKey::of(&item));
        files::create_private_dir(&folder)?;
        let _lock = files::lock(&folder.join("errand.lock")).await?;
        pull::Shipper::new(&site, &item).await?.run(&errand, &description).await
    };
    done.await.unwrap_or_else(news_of)
}

fn news_of(error: anyhow::Error) -> News {
    let why = text::one_line(&format!("{error:#}"), 600);
    match error.downcast_ref::<Fault>() {
        Some(fault) if fault.may_pass() => News::Failed { why, retry_after: fault.retry_after },
        Some(_) => News::Refused(why),
        None if error.is::<Problem>() || error.is::<Refusal>() => News::Refused(why),
        None => News::Failed { why, retry_after: None },
    }
}

/// Before the user leaves: can issues be read, and can a branch be pushed?
pub async fn check_github(site: &Site, reads_issues: bool) -> Result<String> {
    let (github, pushes) =
        (crate::remote::github::GitHub::of(site).await?, site.policy().ship.is_pull(reads_issues));
    let is_own = pull::push_repository(site, &github).await?.is(&github.repository);
    let push = async {
        let (_, base) = site.git()?.base(site.config.base.as_slice()).await?;
        let hint = "make `git push` work with no prompt, or set `ship: branch`";
        let tried = if pushes {
            site.remote()?.push(&base.commit, "midwatch/trial", true).await
        } else {
            Ok(())
        };
        anyhow::Ok(tried.map_err(|error| Problem::new(format!("{error:#}"), hint))?)
    };
    let (readable, pushable) = tokio::join!(github.check(reads_issues, pushes && is_own), push);
    readable.and(pushable).map(|()| github.repository.to_string())
}
