//! `recover`: the daemon's reconciliation, on demand and shown.

use std::time::Duration;

use anyhow::Result;

use super::place::Place;
use super::print_json;
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::daemon::reconcile::{self, Finding, Kind};
use crate::text::harmless;

const PATIENCE: Duration = Duration::from_secs(15);

pub async fn recover(place: &Place, dry_run: bool, json: bool) -> Result<()> {
    let mut found = reconcile::detect(&place.home).await?;
    let was_down = client::daemon_pid(&place.home).is_none();
    if dry_run && was_down && !place.store()?.workers(None)?.is_empty() {
        found.warnings.push("the daemon is not running, so no worker gets its next step".into());
    }
    if !dry_run {
        client::request(&place.home, &Request::Reconcile).await?;
        found.end_orphans(&place.home).await;
        let mut pending: Vec<Finding> =
            found.detected.iter().filter(|finding| finding.item.is_some()).cloned().collect();
        let settle = async {
            let (store, mut watch) = (place.store()?, None);
            loop {
                let workers = store.workers(None)?;
                let is_settled = |finding: &mut Finding| match workers
                    .iter()
                    .find(|worker| worker.launch == finding.launch)
                {
                    Some(worker) => {
                        finding.kind == Kind::PendingSpawn && worker.runner_pid.is_some()
                    }
                    None => true,
                };
                found.applied.extend(pending.extract_if(.., is_settled));
                if pending.is_empty() {
                    return anyhow::Ok(());
                }
                client::Watch::news(&place.home, &mut watch).await;
            }
        };
        tokio::time::timeout(PATIENCE, settle).await.unwrap_or(Ok(()))?;
        found.warnings.extend(
            pending.iter().map(|finding| format!("{} is not settled yet", subject(finding))),
        );
    }
    if json {
        return print_json(&found);
    }
    if was_down && !dry_run {
        say!("The daemon was not running, and has been started.");
    }
    for finding in &found.detected {
        say!("detected  {}: {}", subject(finding), words(finding.kind).0);
    }
    for finding in &found.applied {
        say!("applied   {}: {}", subject(finding), words(finding.kind).1);
    }
    for warning in &found.warnings {
        say!("warning   {}", harmless(warning));
    }
    if found.detected.is_empty() && found.warnings.is_empty() {
        say!("Nothing to recover: every worker is as the database says.");
    }
    Ok(())
}

fn subject(finding: &Finding) -> String {
    finding.item.map_or_else(|| format!("launch {}", finding.launch), String::from)
}

/// What was found, and what was done about it.
fn words(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Ghost => ("ghost: its runner has died", "ended what it left, and read its spool"),
        Kind::PendingSpawn => {
            ("pending spawn: its runner has not started", "started, or launched again")
        }
        Kind::FinishedButAlive => (
            "finished but alive: it has stopped and its runner has not",
            "saved its work, and closed it",
        ),
        Kind::Orphan => ("orphan: it belongs to no item", "ended and removed"),
    }
}
