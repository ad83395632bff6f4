//! What the daemon does besides deciding: reconciling, collecting, keeping awake and upgrading.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::link::Start;
use super::{Daemon, reconcile};
use crate::engine::{Input, ProjectId};
use crate::host::awake::Awake;
use crate::host::{disk, home, process};

const RECONCILE_EVERY: Duration = Duration::from_secs(5 * 60);
const COLLECT_EVERY: Duration = Duration::from_secs(6 * 3600);
/// A new daemon's workers come first.
const FIRST_COLLECTION: Duration = Duration::from_secs(60);

pub struct Upkeep {
    reconcile_at: Instant,
    collect_at: Instant,
    awake: Option<Awake>,
    program: Option<(u64, i64)>,
}

impl Upkeep {
    pub fn new() -> Upkeep {
        let now = Instant::now();
        Upkeep {
            reconcile_at: now + RECONCILE_EVERY,
            collect_at: now + FIRST_COLLECTION,
            awake: None,
            program: program(),
        }
    }

    /// Panes run the program at this path, so after an upgrade the daemon must become it too.
    pub fn program_was_replaced(&self) -> bool {
        program().is_some_and(|now| Some(now) != self.program)
    }
}

fn program() -> Option<(u64, i64)> {
    let file = process::own_program().ok()?.metadata().ok()?;
    Some((file.ino(), file.mtime()))
}

impl Daemon {
    pub(super) fn next_upkeep(&self) -> Instant {
        let upkeep = &self.upkeep;
        if self.state.items.is_empty() {
            upkeep.collect_at
        } else {
            upkeep.collect_at.min(upkeep.reconcile_at)
        }
    }

    pub(super) fn do_upkeep(&mut self) -> Result<()> {
        let now = Instant::now();
        self.upkeep.reconcile_at = now + RECONCILE_EVERY;
        if self.upkeep.collect_at <= now {
            self.upkeep.collect_at = now + COLLECT_EVERY;
            // Deleting is slow, so another process does it.
            let mut command = tokio::process::Command::new(process::own_program()?);
            command.args(["gc", "--aged"]).env(home::VARIABLE, &self.home.root).current_dir("/");
            command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().ok();
        }
        let home = self.home.clone();
        tokio::spawn(async move {
            let Ok(mut found) = reconcile::detect(&home).await else { return };
            found.end_orphans(&home).await;
            found.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        });
        self.adopt()
    }

    /// Gives every worker on record a working link, and moves whatever can move.
    pub(super) fn adopt(&mut self) -> Result<()> {
        self.state.items.values().for_each(|item| self.views.touch(item.project));
        self.links.retain(|_, link| !link.task.is_finished());
        for id in self.state.items.keys().copied().collect::<Vec<_>>() {
            self.sync(id, Start::Adopt)?;
        }
        self.check_disks()?;
        self.tend_listeners()?;
        self.handle(Input::Tick)
    }

    pub(super) fn check_disks(&mut self) -> Result<()> {
        let changed = |(id, project): (&ProjectId, &super::Project)| {
            let run = &self.state.projects[id].run;
            let matters = run.disk_low || run.mode.is_running();
            let low = matters && disk::is_low(&[&self.home.root, &project.site.location.git_dir]);
            (low != run.disk_low).then_some(Input::Disk { project: *id, low })
        };
        let inputs: Vec<Input> = self.projects.iter().filter_map(changed).collect();
        inputs.into_iter().try_for_each(|input| self.handle(input))
    }

    pub(super) fn keep_awake(&mut self) {
        match self.projects.iter().find(|(id, _)| {
            self.state.projects[id].run.mode.is_running() && self.state.can_move(**id)
        }) {
            Some((_, project)) => {
                _ = self
                    .upkeep
                    .awake
                    .get_or_insert_with(|| Awake::hold(&project.site.captured.environment.tools))
            }
            None => self.upkeep.awake = None,
        }
    }
}
