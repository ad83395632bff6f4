//! Live progress for `run`: a line for each event, and in a terminal, one for each worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::{describe, history, place};
use crate::daemon::client::Watch;
use crate::engine::{Event, ItemId, Mode, ProjectId};
use crate::host::home::Home;
use crate::store::{Page, Store, WorkerView};

pub struct Follower<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub project: ProjectId,
    pub bounded: bool,
    pub quiet: bool,
    /// Ends when these have come to rest, whatever else goes on.
    pub only: Option<&'a BTreeSet<ItemId>>,
}

#[derive(Debug, PartialEq)]
pub enum Followed {
    ToTheEnd,
    /// The work goes on unwatched.
    Left,
}

struct Bars {
    all: MultiProgress,
    by_item: BTreeMap<ItemId, ProgressBar>,
}

impl Follower<'_> {
    /// Follows from event `since`, and adds to `items` each one that something happens to.
    pub async fn follow(&self, since: i64, items: &mut BTreeSet<ItemId>) -> Result<Followed> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let target =
            if self.quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stdout() };
        let mut bars =
            Bars { all: MultiProgress::with_draw_target(target), by_item: BTreeMap::new() };
        let mut page = Page { scope: Some(self.project), item: None, after: since };
        let mut watch: Option<Watch> = None;
        loop {
            let (workers, over) = self.store.snapshot(|| {
                let workers = self.store.workers(Some(self.project))?;
                let over = match self.only {
                    Some(ids) => self.are_at_rest(ids, &workers)?,
                    None => workers.iter().all(|worker| worker.quiet) && self.is_over()?,
                };
                Ok((workers, over))
            })?;
            history::read_on(self.store, &mut page, |view| {
                items.extend(
                    view.item.filter(|_| {
                        matches!(view.event, Event::Added { .. } | Event::Status { .. })
                    }),
                );
                match describe::progress(view).filter(|_| !self.quiet) {
                    Some(line) => bars.all.suspend(|| super::print(line)),
                    None => Ok(()),
                }
            })?;
            bars.show(self.store, &workers)?;
            if over {
                return Ok(Followed::ToTheEnd);
            }
            let news = async {
                match &mut watch {
                    Some(connected) => {
                        if !connected.changed().await {
                            watch = None;
                        }
                    }
                    // The run is not over, so a daemon that has gone is started again.
                    None => watch = Some(Watch::connect_or_start(self.home).await?),
                }
                tokio::time::sleep(history::REDRAW).await;
                anyhow::Ok(())
            };
            tokio::select! {
                news = news => news?,
                _ = interrupt.recv() => return Ok(Followed::Left),
                _ = terminate.recv() => return Ok(Followed::Left),
            }
        }
    }

    fn are_at_rest(&self, ids: &BTreeSet<ItemId>, workers: &[WorkerView]) -> Result<bool> {
        // A dependant stays queued while its parent waits for the user.
        if workers.is_empty() && !place::project(self.store, self.project)?.run.mode.is_running() {
            return Ok(true);
        }
        for id in ids {
            let moves = self
                .store
                .item_view(*id)?
                .is_some_and(|view| view.status == "queued" || view.status == "running");
            if moves || workers.iter().any(|worker| worker.item == *id && !worker.quiet) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_over(&self) -> Result<bool> {
        let count = |status| self.store.count(self.project, status);
        let run = place::project(self.store, self.project)?.run;
        Ok(match run.mode {
            Mode::Idle | Mode::Stopped => true,
            // Another `run` has made the project go on for ever.
            Mode::Running { bounded: false } => {
                self.bounded && count("queued")? + count("running")? == 0
            }
            Mode::Running { bounded: true } => false,
            // A person who paused may well resume. If midwatch did, nobody is there.
            Mode::Paused { .. } => self.bounded && run.reason.is_some(),
        })
    }
}

impl Bars {
    fn show(&mut self, store: &Store, workers: &[WorkerView]) -> Result<()> {
        if self.all.is_hidden() {
            return Ok(());
        }
        self.by_item.retain(|id, _| workers.iter().any(|worker| worker.item == *id));
        let style = ProgressStyle::with_template(
            "{spinner:.cyan} {prefix} [{bar:16}] {elapsed:>3} {wide_msg}",
        )?;
        for worker in workers {
            let Some(view) = store.item_view(worker.item)? else { continue };
            let bar = self.by_item.entry(view.id).or_insert_with(|| {
                let bar = self.all.add(ProgressBar::new(view.steps as u64));
                bar.enable_steady_tick(Duration::from_millis(200));
                bar.with_style(style.clone().progress_chars("=> ")).with_prefix(view.id.to_string())
            });
            bar.set_position(view.position as u64 - 1);
            let (cost, title) =
                (describe::dollars(view.cost_usd), crate::text::one_line(&view.title, 72));
            bar.set_message(format!("{}/{}  {cost}  {title}", view.stage, view.step));
        }
        Ok(())
    }
}
