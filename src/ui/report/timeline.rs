//! What each worker did when, worked out from the event log.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::engine::{Event, ItemId};
use crate::store::{EventView, round_usd};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Working,
    Checking,
    CoolingDown,
    Idle,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Span {
    /// From 1. An item that waits for a cooldown with no worker has none.
    pub worker: Option<usize>,
    pub item: ItemId,
    pub activity: Activity,
    pub from: Timestamp,
    pub to: Timestamp,
}

/// The spend so far, and the share of each quota that was used.
#[derive(Debug, Clone, Serialize)]
pub struct Reading {
    pub at: Timestamp,
    pub usd: f64,
    pub five_hour: Option<f64>,
    pub week: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Timeline {
    /// By the wall clock, so that they add up to the run's length.
    pub seconds: BTreeMap<Activity, f64>,
    pub spans: Vec<Span>,
    pub readings: Vec<Reading>,
    #[serde(skip)]
    open: BTreeMap<ItemId, Span>,
    /// The workers that no open span has, and how many there have been.
    #[serde(skip)]
    free: BTreeSet<usize>,
    #[serde(skip)]
    workers: usize,
    /// The checks of one round are logged together, after the last.
    #[serde(skip)]
    last_checks: Option<(ItemId, Timestamp)>,
    #[serde(skip)]
    period: Option<(Timestamp, Timestamp)>,
}

impl Timeline {
    pub fn read(&mut self, &EventView { at, item, ref event, .. }: &EventView) {
        if !matches!(event, Event::Collected | Event::ConfigLoaded | Event::Warning { .. }) {
            self.period.get_or_insert((at, at)).1 = at;
        }
        let Some(item) = item else { return };
        let worker = self.open.get(&item).and_then(|span| span.worker);
        match event {
            Event::WorkerLaunched { .. } => {
                self.switch(item, at, self.free_worker(), Activity::Working)
            }
            // Its launch was before the report begins.
            Event::StepStarted { .. } if worker.is_none() => {
                self.switch(item, at, self.free_worker(), Activity::Working)
            }
            Event::WorkerEnded { .. }
                if self
                    .open
                    .get(&item)
                    .is_some_and(|span| span.activity == Activity::CoolingDown) =>
            {
                self.switch(item, at, None, Activity::CoolingDown);
            }
            Event::WorkerEnded { .. } => self.close(item, at),
            Event::Held { .. } => self.switch(item, at, worker, Activity::CoolingDown),
            Event::Status { status, .. } if worker.is_some() && status == "stalled" => {
                self.switch(item, at, worker, Activity::Idle)
            }
            // A role's worker does not end with its message.
            Event::Status { status, .. } if status != "running" => self.close(item, at),
            Event::Released | Event::Status { .. } if worker.is_some() => {
                self.switch(item, at, worker, Activity::Working)
            }
            Event::Status { .. } => self.close(item, at),
            Event::Checked(result) => self.checked(
                item,
                at,
                worker,
                SignedDuration::from_secs_f64(result.millis / 1000.0),
            ),
            Event::Idled { since } => {
                if let Some(span) =
                    self.open.get(&item).filter(|span| span.activity == Activity::Working)
                {
                    self.switch(item, span.from.max(*since), worker, Activity::Idle);
                    self.switch(item, at, worker, Activity::Working);
                }
            }
            Event::Spent { usd, quota, .. } => {
                let usd = round_usd(self.readings.last().map_or(0.0, |last| last.usd) + usd);
                let [five_hour, week] =
                    [quota.five_hour, quota.week].map(|usage| usage.map(|usage| usage.used));
                self.readings.push(Reading { at, usd, five_hour, week });
            }
            _ => {}
        }
    }

    fn free_worker(&self) -> Option<usize> {
        Some(self.free.first().copied().unwrap_or(self.workers + 1))
    }

    fn switch(&mut self, item: ItemId, at: Timestamp, worker: Option<usize>, activity: Activity) {
        if self
            .open
            .get(&item)
            .is_none_or(|span| (span.worker, span.activity) != (worker, activity))
        {
            self.close(item, at);
            self.workers = self.workers.max(worker.unwrap_or(0));
            worker.iter().for_each(|worker| _ = self.free.remove(worker));
            self.open.insert(item, Span { worker, item, activity, from: at, to: at });
        }
    }

    fn close(&mut self, item: ItemId, to: Timestamp) {
        let Some(span) = self.open.remove(&item) else { return };
        self.free.extend(span.worker);
        // The clock may have been set back.
        self.spans.push(Span { to: to.max(span.from), ..span });
    }

    fn checked(
        &mut self,
        item: ItemId,
        at: Timestamp,
        worker: Option<usize>,
        took: SignedDuration,
    ) {
        if self.last_checks.replace((item, at)) != Some((item, at)) {
            self.switch(item, at, worker, Activity::Checking);
            self.switch(item, at, worker, Activity::Working);
        }
        if let [.., before, checks] = &mut self.spans[..]
            && before.item == item
        {
            checks.from = (checks.from - took).max(before.from);
            before.to = checks.from;
        }
    }

    /// Returns when the run began and ended. With no daemon, nothing is known after the last event.
    pub fn finish(&mut self, has_daemon: bool, now: Timestamp) -> (Timestamp, Timestamp) {
        let (from, last) = self.period.unwrap_or((now, now));
        let to = if !has_daemon || self.open.is_empty() { last } else { now }.max(from);
        self.open
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|item| self.close(item, to));
        self.spans.retain(|span| span.to > span.from);
        let mut edges: Vec<_> = self
            .spans
            .iter()
            .flat_map(|span| [(span.from, 1, span.activity), (span.to, -1, span.activity)])
            .collect();
        edges.push((to, 0, Activity::Idle));
        edges.sort();
        self.seconds =
            [Activity::Working, Activity::Checking, Activity::CoolingDown, Activity::Idle]
                .map(|activity| (activity, 0.0))
                .into();
        let (mut counts, mut since) = (BTreeMap::<Activity, i32>::new(), from);
        for (at, change, activity) in edges {
            let count = |activity| f64::from(counts.get(&activity).copied().unwrap_or(0).max(0));
            let busy = count(Activity::Working) + count(Activity::Checking);
            // Busy workers share the moment. It counts as a wait only if none is busy.
            let shares = if busy > 0.0 {
                [Activity::Working, Activity::Checking]
                    .map(|activity| (activity, count(activity) / busy))
            } else {
                let cooling = count(Activity::CoolingDown).min(1.0);
                [(Activity::CoolingDown, cooling), (Activity::Idle, 1.0 - cooling)]
            };
            for (activity, share) in shares {
                *self.seconds.entry(activity).or_default() +=
                    share * since.duration_until(at).as_secs_f64().max(0.0);
            }
            *counts.entry(activity).or_default() += change;
            since = since.max(at);
        }
        (from, to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{CheckResult, LaunchId};

    #[test]
    fn each_second_of_the_run_is_counted_once() {
        let (launched, ended) = (
            Event::WorkerLaunched { launch: LaunchId::default() },
            Event::WorkerEnded { launch: LaunchId::default() },
        );
        let check = |seconds: f64| {
            Event::Checked(CheckResult {
                command: "test".into(),
                exit: Some(0),
                millis: seconds * 1000.0,
                flaky: false,
                output: String::new(),
            })
        };
        let held = Event::Held { reason: String::new(), until: None };
        let events = [
            (0, 1, launched.clone()),
            (5, 2, launched.clone()),
            (12, 2, ended.clone()),
            (20, 1, check(4.0)),
            (20, 1, check(6.0)),
            (30, 1, held),
            (130, 1, Event::Released),
            (140, 1, ended.clone()),
            (200, 3, launched),
            (201, 3, Event::Status { status: "done".into(), reason: None }),
            (205, 4, ended),
        ];
        let mut timeline = Timeline::default();
        for (second, item, event) in events {
            timeline.read(&EventView {
                seq: 0,
                at: Timestamp::from_second(second).unwrap(),
                item: Some(ItemId(item)),
                event,
            });
        }
        timeline.finish(true, Timestamp::MAX);
        assert_eq!(Vec::from_iter(timeline.seconds.values().copied()), [32.0, 9.0, 100.0, 64.0]);
        let workers: BTreeMap<_, _> =
            timeline.spans.iter().map(|span| (span.item.0, span.worker.unwrap())).collect();
        assert_eq!(workers, [(1, 1), (2, 2), (3, 1)].into());
    }
}
