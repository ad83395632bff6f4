//! Compares what the database says about workers with what is really there.
//!
//! `recover` shows the result, and the daemon acts on it every five minutes while items are open.

use anyhow::Result;
use nix::sys::signal::Signal;
use serde::Serialize;
use tokio::net::UnixStream;

use crate::engine::{ItemId, LaunchId, Status};
use crate::host::home::{Home, ItemKey};
use crate::host::{files, process};
use crate::runner::spool::Spool;
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub item: Option<ItemId>,
    pub launch: LaunchId,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A worker on record whose runner has died.
    Ghost,
    /// A launch on record whose runner has not started.
    PendingSpawn,
    /// A runner that is alive though its item has stopped.
    FinishedButAlive,
    /// What is left of a launch that is not on record.
    Orphan,
}

#[derive(Debug, Default, Serialize)]
pub struct Reconciliation {
    pub detected: Vec<Finding>,
    pub applied: Vec<Finding>,
    pub warnings: Vec<String>,
}

/// Changes nothing.
pub async fn detect(home: &Home) -> Result<Reconciliation> {
    // Listed first: a launch gets its folder only after its commit, so one that is listed here and
    // is not on record afterwards is over.
    let mut unclaimed = Spool::all(home);
    let items = Store::view(&home.database())?.items_with_workers()?;
    let mut found = Reconciliation::default();
    for item in &items {
        let Some(worker) = &item.worker else { continue };
        unclaimed.retain(|launch| *launch != worker.launch);
        let has_started = Spool::of(home, &worker.launch).is_claimed();
        let alive = match UnixStream::connect(home.runner_socket(&worker.launch)).await {
            Ok(_) => Ok(true),
            Err(_) if has_started => {
                files::try_lock(&home.item_lock(&ItemKey::of(item))).map(|lock| lock.is_none())
            }
            Err(_) => Ok(false),
        };
        let kind = match (alive, &item.status) {
            (Err(error), _) => {
                found.warnings.push(format!(
                    "{}: cannot tell whether its runner is alive: {error:#}",
                    item.id
                ));
                continue;
            }
            (Ok(true), _) if worker.quiet => {
                let pid = worker.runner_pid.unwrap_or_default();
                found.warnings.push(format!(
                    "{}: its runner (pid {pid}) does not answer. End it to have it replaced",
                    item.id
                ));
                continue;
            }
            (Ok(true), status) if *status == Status::Running || item.is_resting() => continue,
            (Ok(true), _) => Kind::FinishedButAlive,
            (Ok(false), _) if has_started => Kind::Ghost,
            (Ok(false), _) => Kind::PendingSpawn,
        };
        found.detected.push(Finding { kind, item: Some(item.id), launch: worker.launch.clone() });
    }
    found.detected.extend(unclaimed.into_iter().map(|launch| Finding {
        kind: Kind::Orphan,
        item: None,
        launch,
    }));
    Ok(found)
}

impl Reconciliation {
    /// Each of the other kinds has a worker on record, whose link in the daemon deals with it.
    pub async fn end_orphans(&mut self, home: &Home) {
        for orphan in self.detected.iter().filter(|finding| finding.kind == Kind::Orphan) {
            match end_orphan(home, &orphan.launch).await {
                Ok(()) => self.applied.push(orphan.clone()),
                Err(error) => {
                    self.warnings.push(format!("cannot end launch {}: {error:#}", orphan.launch))
                }
            }
        }
    }
}

async fn end_orphan(home: &Home, launch: &LaunchId) -> Result<()> {
    let (socket, spool) = (home.runner_socket(launch), Spool::of(home, launch));
    process::signal_listener(&socket, Signal::SIGTERM).await;
    spool.sweep().run().await?;
    std::fs::remove_file(socket).ok();
    spool.remove();
    Ok(())
}
