//! `init`: the only writer of `midwatch.yaml`.

use anyhow::{Context, Result, bail};

use super::{describe, place};
use crate::config::{FILE_NAME, detect};
use crate::egregore::settings;
use crate::host::project;
use crate::problem::Problem;

const TEAM: &str = concat!("\n", include_str!("../../defaults/team.yaml"));

pub async fn init(force: bool, is_team: bool) -> Result<()> {
    let folder = place::current_folder()?;
    let Some(root) = project::root_of(&folder).or(is_team.then_some(&folder)) else {
        return project::Location::find(&folder).await.map(drop);
    };
    let file = root.join(FILE_NAME);
    if file.exists() && !force {
        let cause = format!("{} already exists", file.display());
        bail!(Problem::new(cause, "edit it, or replace it: midwatch init --force"));
    }
    let (found, proposed) = (detect::detect(root), detect::propose(root));
    let carried = settings::carried(root);
    let shown = settings::without_webhook(&carried);
    std::fs::write(&file, found.to_config(&proposed) + &shown + if is_team { TEAM } else { "" })
        .with_context(|| format!("cannot write {}", file.display()))?;
    say!("Wrote {}", file.display());
    if !is_team || root.ancestors().any(|folder| folder.join(".git").exists()) {
        say!("{}", describe::checks_and_setup(&found.checks, &found.setup));
    }
    if !proposed.copy.is_empty() {
        say!("If the checks need it, uncomment `copy: [{}]`.", proposed.copy.join(", "));
    }
    if !proposed.ports.is_empty() {
        say!(
            "If the checks need a local service, uncomment `sandbox: {{ports: {:?}}}`.",
            proposed.ports
        );
    }
    if shown != carried {
        say!("{}", settings::FOR_WEBHOOK);
    }
    super::import::pointer(root).into_iter().try_for_each(super::print)?;
    say!("Next: midwatch run {}", if is_team { "--detach" } else { "\"your task\" --bounded" });
    Ok(())
}
