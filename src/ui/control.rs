//! `pause`, `resume`, `retry`, `cancel` and `stop`.

use std::time::Duration;

use anyhow::Result;

use super::place::{self, Configured, Place};
use super::preflight::Present;
use super::{describe, preflight, print};
use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, ProjectAction, Request};
use crate::engine::{ItemId, ProjectId};
use crate::store::{ProjectRow, Store, WorkerView};

const WIND_DOWN: Duration = Duration::from_secs(30);

pub async fn item(place: &Place, id: ItemId, action: ItemAction) -> Result<()> {
    let store = place.store()?;
    let (item, project) = place::item(&store, id)?;
    let sets_going = matches!(
        action,
        ItemAction::Resume
            | ItemAction::Retry { .. }
            | ItemAction::Revise(_)
            | ItemAction::Reply(_)
    );
    if sets_going && item.needs_go() {
        super::reply::require_person(&format!("resume {id}"))?;
    }
    if sets_going {
        refresh(place, &project, Present::No).await?;
    }
    client::request(&place.home, &Request::Item { id, action }).await?;
    if !sets_going {
        wait_for_workers(place, &store, project.id, |worker| worker.item == id).await?;
    }
    let (item, _) = place::item(&store, id)?;
    say!("{id} is {}.", item.status.name());
    if let Some(branch) = item.branch.filter(|_| !sets_going) {
        say!("{}", describe::field("branch", &branch.name));
        item.rescue.iter().try_for_each(|rescue| print(describe::rescue(rescue)))?;
    }
    Ok(())
}

/// Gives the daemon this shell's environment, before work is set going.
pub async fn refresh(place: &Place, project: &ProjectRow, present: Present) -> Result<()> {
    let project = Configured::or_last_good(project).await?;
    preflight::capture(&place.home, &project, present).await?;
    let request =
        Request::Project { project: project.registration, action: ProjectAction::Refresh };
    client::request(&place.home, &request).await.map(drop)
}

pub async fn hold(place: &Place, stop: bool) -> Result<()> {
    let store = place.store()?;
    let project = place.require_project(&store)?.id;
    client::request(&place.home, &Request::Hold { project, stop }).await?;
    wait_for_workers(place, &store, project, |_| true).await?;
    let paused = crate::text::count(store.count(project, "paused")? as usize, "item");
    let (word, next) = if stop { ("Stopped", "run") } else { ("Paused", "resume") };
    print(format!("{word}, with {paused} held. To go on: midwatch {next}"))
}

pub async fn resume(place: &Place) -> Result<()> {
    let project = Configured::or_last_good(&place.require_project(&place.store()?)?).await?;
    preflight::capture(&place.home, &project, Present::No).await?;
    let request = Request::Project { project: project.registration, action: ProjectAction::Resume };
    client::request(&place.home, &request).await?;
    print("Resumed. See `midwatch status` or `midwatch attach`.")
}

pub async fn stop_daemon(place: &Place) -> Result<()> {
    // With no daemon, there may still be workers, or a project that the next one would start.
    let store = place.store()?;
    let active = !store.workers(None)?.is_empty()
        || store.projects()?.iter().any(|project| project.run.mode.is_running());
    if client::daemon_pid(&place.home).is_none() && !active {
        return print("The daemon is not running.");
    }
    client::request(&place.home, &Request::Shutdown).await?;
    if store.projects()?.iter().any(|project| !project.run.outbox.is_empty()) {
        say!("Some notifications could not be sent. They go out when the daemon next runs.");
    }
    print("Stopped the workers, the tmux server and the daemon.")
}

/// Returns once the chosen workers have saved their work and gone.
async fn wait_for_workers(
    place: &Place,
    store: &Store,
    project: ProjectId,
    chosen: impl Fn(&WorkerView) -> bool,
) -> Result<()> {
    let is_busy = |worker: &WorkerView| chosen(worker) && !worker.quiet;
    wait_until(place, || Ok(!store.workers(Some(project))?.iter().any(is_busy))).await
}

pub async fn wait_until(place: &Place, has_stopped: impl Fn() -> Result<bool>) -> Result<()> {
    let gone = async {
        let mut watch = None;
        while !has_stopped()? {
            client::Watch::news(&place.home, &mut watch).await;
        }
        Ok(())
    };
    let late = || {
        anyhow::anyhow!("a worker has been told to stop, but has not yet. See `midwatch status`")
    };
    tokio::time::timeout(WIND_DOWN, gone).await.unwrap_or_else(|_| Err(late()))
}
