//! All that the board shows at one moment. Reading it costs the same however much is stored.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::engine::{Account, ProjectId};
use crate::store::{ItemView, Page, ProjectRow, Store, WorkerView};
use crate::ui::{describe, history, place};

/// Most events are routine and are not shown, so more are read than there are lines.
const EVENTS_PER_LINE: i64 = 6;
const MAX_LOG_LINES: usize = 100;

pub struct Scene {
    pub now: Timestamp,
    pub project: ProjectRow,
    pub has_daemon: bool,
    pub account: Account,
    pub counts: BTreeMap<String, u32>,
    /// What needs the user first.
    pub items: Vec<ItemView>,
    pub workers: Vec<WorkerView>,
    pub log: Vec<String>,
    pub last_event: i64,
}

impl Scene {
    /// Reads the first `rows` items, and only the events that `before` did not have.
    pub fn read(
        store: &Store,
        id: ProjectId,
        rows: usize,
        before: Option<Scene>,
        has_daemon: bool,
    ) -> Result<Scene> {
        store.snapshot(|| {
            let (counts, last_event, mut items) =
                (store.counts(id)?, store.last_event()?, Vec::new());
            for status in
                ItemView::STATUSES.into_iter().filter(|status| counts.contains_key(*status))
            {
                let room = rows.saturating_sub(items.len()) as u32;
                items.extend(store.item_views(
                    id,
                    status,
                    ItemView::FINISHED.contains(&status),
                    room,
                )?);
            }
            let (mut log, seen) =
                before.map_or((Vec::new(), 0), |before| (before.log, before.last_event));
            let mut page = Page {
                scope: Some(id),
                item: None,
                after: seen.max(last_event - EVENTS_PER_LINE * rows.min(MAX_LOG_LINES) as i64),
            };
            history::read_on(store, &mut page, |view| {
                log.extend(
                    describe::progress(view)
                        .map(|line| console::strip_ansi_codes(&line).into_owned()),
                );
                Ok(())
            })?;
            log.drain(..log.len().saturating_sub(MAX_LOG_LINES));
            let (project, account, workers) =
                (place::project(store, id)?, store.account()?, store.workers(Some(id))?);
            Ok(Scene {
                now: Timestamp::now(),
                project,
                has_daemon,
                account,
                counts,
                items,
                workers,
                log,
                last_event,
            })
        })
    }

    pub fn total(&self) -> usize {
        self.counts.values().sum::<u32>() as usize
    }

    /// Only numbers and fixed words, since it also goes into tmux's status line.
    pub fn summary(&self) -> String {
        let counts = ItemView::STATUSES
            .iter()
            .filter_map(|status| Some(format!("{} {status}", self.counts.get(*status)?)));
        counts.collect::<Vec<_>>().join(" · ")
    }

    pub fn counts_down(&self) -> bool {
        self.account.cooldowns.active.iter().any(|cooldown| cooldown.until > self.now)
    }
}
