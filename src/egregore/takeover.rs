//! All that `import` takes from egregore's folder, completed from git and GitHub.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};

use super::manifest::{self, Reading};
use super::settings;
use crate::engine::{Imported, ProjectId, Status};
use crate::host::process;
use crate::problem::Problem;
use crate::remote::github::{Fault, GitHub, Trust};
use crate::runner::protocol::Site;
use crate::store::{ItemView, Store};

const FETCHED_AT_ONCE: usize = 6;
const WATCHDOGS: [(&str, &str); 2] = [
    (
        ".config/systemd/user/egregore-watchdog.timer",
        "systemctl --user disable --now egregore-watchdog.timer",
    ),
    (
        "Library/LaunchAgents/com.egregore.watchdog.plist",
        "launchctl bootout gui/$UID/com.egregore.watchdog",
    ),
];
const UNREAD_ISSUE: &str = "The issue's text could not be fetched. If the branch and what the user says do not show what is wanted, report `blocked` and ask for it.";

/// Also returns its settings, as YAML.
pub async fn read(
    folder: &Path,
    site: &Site,
    store: &Store,
    known: Option<ProjectId>,
) -> Result<(Reading, String)> {
    site.location.require_git()?;
    let Reading { mut import, mut notes } =
        manifest::read(folder, Arc::new(site.config.build_pipeline("full")?))?;
    let github = GitHub::of(site).await;
    let settings = settings::read(
        folder,
        import.facts.as_ref().unwrap_or(&Default::default()),
        github.is_ok(),
    )?;
    let branches = site.git()?.branches().await?;
    let mut unread = Vec::new();
    for (index, item) in import.items.iter_mut().enumerate() {
        let has_ended = matches!(item.status, Status::Done | Status::Cancelled);
        if let Some((project, key)) = known.zip(item.spec.source_key.as_ref())
            && let Some(id) = store.id_of_source(project, key)?
        {
            let is_open = || {
                anyhow::Ok(
                    store
                        .item_view(id)?
                        .is_some_and(|view| !ItemView::FINISHED.contains(&&*view.status)),
                )
            };
            notes.extend((has_ended && is_open()?).then(|| (None, format!("{id} has ended under egregore since it was imported. Unless it is still wanted: midwatch cancel {id}"))));
            continue;
        }
        if has_ended {
            continue;
        }
        let has_built = import.pipeline.builder().is_some_and(|builder| builder < item.position);
        match item.spec.branch.as_ref().map(|name| (name, branches.get(name))) {
Some((name, Some(Some(checkout)))) => notes.push((Some(index), format!("{name} is checked out in {}, and what is not committed there stays there. Unless you switch away before it starts, it goes on in a new branch from the same commit", checkout.display()))),
Some((_, None)) | None if has_built => notes.push((Some(index), "its branch is not in this repository. Unless the remote's copy has been fetched, it is built again".into())),
_ => {} }
        unread.extend(manifest::issue_of(item).map(|number| (index, number, item)));
    }
    let fetch = async |(index, number, item): (usize, u64, &mut Imported)| {
        let missing = match &github {
            Ok(github) => {
                read_issue(github, site, number, item, settings.always_brainstorms).await?
            }
            Err(error) => Some(
                error
                    .downcast_ref::<Problem>()
                    .map_or_else(|| error.to_string(), |problem| problem.cause.clone()),
            ),
        };
        anyhow::Ok(missing.map(|why| {
            item.spec.task += &format!("\n\n{UNREAD_ISSUE}");
            (
                Some(index),
                format!("issue #{number} was not read ({why}). Give its text with `midwatch say`"),
            )
        }))
    };
    let fetched: Vec<_> = futures_util::stream::iter(unread)
        .map(fetch)
        .buffered(FETCHED_AT_ONCE)
        .try_collect()
        .await?;
    notes.extend(fetched.into_iter().flatten());

    let home = site.captured.environment.user_home();
    let live = std::fs::read_to_string(folder.join("pid"))
        .ok()
        .and_then(|pid| process::identify(pid.trim().parse().ok()?));
    let rivals =
        WATCHDOGS.iter().filter(|(file, _)| home.join(file).exists()).map(|(_, command)| {
            format!("egregore's watchdog would start it beside midwatch. Stop it: {command}")
        });
    let rivals = rivals.chain(live.map(|found| {
        format!("egregore may still be at work, as pid {}. Run /egregore:dismiss", found.pid)
    }));
    notes.splice(..0, rivals.map(|note| (None, note)));
    notes.extend(settings.notes.into_iter().map(|note| (None, note)));
    Ok((Reading { import, notes }, settings.yaml))
}

/// Returns why it could not be read, if that will stay so.
async fn read_issue(
    github: &GitHub,
    site: &Site,
    number: u64,
    item: &mut Imported,
    brainstorms: bool,
) -> Result<Option<String>> {
    let found = github
        .imported_issue(number, &Trust(&site.config.github.trust))
        .await
        .map_err(Fault::into_problem)?;
    let Some((task, origin)) = found.and_then(|task| Some((task.task, task.origin?))) else {
        return Ok(Some("GitHub has no such issue".into()));
    };
    let spec = &mut item.spec;
    (spec.title, spec.task, spec.issue, spec.hold) =
        (crate::engine::task::title(&origin.title), task, origin.issue, origin.hold);
    spec.skip.extend(origin.skip.into_iter().filter(|_| !brainstorms));
    // It waits for a person, which nothing that the manifest says may get round.
    if spec.hold.is_some() {
        item.status = Status::Queued;
    }
    Ok(None)
}
