//! The promises of `docs/what-happens-when.md`, judged from the model's own record of what happened.
//! Promises 5 and 8 are about real files and processes, and have end-to-end tests.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use midwatch::engine::*;

use crate::night::{Night, PROJECT};
use crate::runner::DEAREST_RESPONSE;

#[derive(Default)]
pub struct Promises {
    /// The statuses and kinds of event that the night reached.
    pub seen: BTreeSet<String>,
    /// Steps that have finished, and have not been sent work since.
    finished: BTreeSet<(ItemId, String)>,
    spent: BTreeMap<ItemId, f64>,
    /// The earliest and latest that the clock has shown since spending began.
    span: Option<(Timestamp, Timestamp)>,
    most_workers: usize,
}

impl Night {
    pub fn check_one_agent(&self, item: ItemId) {
        let agents =
            self.runners.values().filter(|runner| runner.item == item && runner.agent).count();
        assert_eq!(agents, 1, "promise 2: {item} has two live agents");
    }

    pub fn check_spend(&mut self, item: ItemId, usd: f64) {
        let (policy, promises) = (&self.durable.projects[&PROJECT].policy, &mut self.promises);
        *promises.spent.entry(item).or_default() += usd;
        let spent = promises.spent[&item];
        assert!(
            spent <= policy.budget.item_usd + DEAREST_RESPONSE,
            "promise 6: {item} spent {spent}"
        );
        let (first, last) = *promises.span.get_or_insert((self.now, self.now));
        let total: f64 = promises.spent.values().sum();
        let cap = policy.budget.day_usd + promises.most_workers as f64 * DEAREST_RESPONSE;
        let within_a_day = first.duration_until(last) < SignedDuration::from_hours(24);
        assert!(
            total <= cap || !within_a_day || policy.billing != Billing::PerToken,
            "promise 6: the day cost {total}"
        );
    }

    /// Called with the decision made and not yet committed.
    pub fn check_decision(&mut self, state: &State, changes: &Changes) {
        let workers = state.items.values().filter(|item| item.worker.is_some()).count();
        self.promises.most_workers = self.promises.most_workers.max(workers);
        self.promises
            .span
            .iter_mut()
            .for_each(|span| *span = (span.0.min(self.now), span.1.max(self.now)));
        for (_, id, event) in &changes.events {
            if std::env::var_os("SEED").is_some() {
                println!("{} {id:?} {event:?}", self.now);
            }
            self.check_event(*id, event, state);
        }
        self.check_prompts(state);
        self.check_shipping(state);
        assert!(
            state.items.values().filter(|item| item.landing.has_turn).count() <= 1,
            "two items are merged at once"
        );
        self.check_nothing_waits(state);
    }

    fn check_event(&mut self, id: Option<ItemId>, event: &Event, state: &State) {
        let promises = &mut self.promises;
        let fields = serde_json::json!(event);
        let name = if fields["type"] == "status" { &fields["status"] } else { &fields["type"] };
        promises.seen.insert(name.as_str().unwrap().into());
        let Some(id) = id else { return };
        match event {
            Event::StepFinished { step } => _ = promises.finished.insert((id, step.clone())),
            Event::SentBack { to, .. } => _ = promises.finished.remove(&(id, to.clone())),
            // The user, or a revised parent, has asked for steps to run again.
            Event::Status { status, .. }
                if status == "queued"
                    && self.durable.items.get(&id).is_some_and(Item::can_be_merged) =>
            {
                promises.finished.retain(|(item, _)| *item != id)
            }
            Event::Decision { chose, .. } if chose == "revise" || chose == "restack" => {
                promises.finished.retain(|(item, _)| *item != id)
            }
            Event::StepStarted { step, .. } => {
                assert!(
                    !promises.finished.contains(&(id, step.clone())),
                    "promise 1: {id} ran {step} again"
                );
            }
            Event::AttemptFailed { reason, .. } => {
                assert!(!reason.contains("killed"), "a crash spent an attempt")
            }
            Event::Status { status, .. } if status == "done" => {
                self.check_passed(&state.items[&id], &["test".into()])
            }
            _ => {}
        }
    }

    fn has_new_order(&self, item: &Item) -> bool {
        let order = |item: &Item| {
            item.worker.as_ref().map(|worker| (worker.launch.clone(), worker.last_order))
        };
        self.durable.items.get(&item.id).and_then(order) != order(item)
    }

    /// An item ships only with the checks that are configured at that moment.
    fn check_shipping(&self, state: &State) {
        let ships = |item: &&Item| {
            item.worker
                .as_ref()
                .is_some_and(|worker| worker.order == Some(Order::Write(View::Description)))
        };
        for item in state.items.values().filter(ships).filter(|item| self.has_new_order(item)) {
            self.check_passed(item, &state.projects[&PROJECT].policy.checks);
        }
    }

    fn check_passed(&self, item: &Item, checks: &[String]) {
        let (id, worktree) = (item.id, &self.worktrees[&item.id]);
        assert_eq!(
            item.branch.as_ref().unwrap().head.commit,
            worktree.head.to_string(),
            "promise 3"
        );
        for check in checks.iter().chain(&item.spec.checks) {
            assert!(
                worktree.passed.contains(&(worktree.head, check.clone())),
                "promise 3: {id} never passed {check}"
            );
        }
    }

    /// During a cooldown, no prompt goes out but one probe, when that is due.
    fn check_prompts(&self, state: &State) {
        for cooldown in &state.account.cooldowns.active {
            let is_probe = |item: &&Item| {
                let permit = item
                    .worker
                    .as_ref()
                    .filter(|worker| !worker.quiet)
                    .and_then(|worker| worker.permit.as_ref());
                permit.is_some_and(|permit| {
                    cooldown.is_tested_by(permit.agent, item.model().unwrap(), permit.epoch)
                })
            };
            let probes: Vec<&Item> = state.items.values().filter(is_probe).collect();
            if probes.iter().any(|item| self.has_new_order(item)) {
                assert!(
                    probes.len() == 1 && self.now >= cooldown.probe_at,
                    "promise 1: a cooldown was ignored"
                );
            }
        }
    }

    fn check_nothing_waits(&self, state: &State) {
        let Project { run, policy } = &state.projects[&PROJECT];
        let at_work = |item: &&Item| {
            item.status == Status::Running
                || item.worker.as_ref().is_some_and(|worker| !worker.quiet)
        };
        let has_room = run.mode.is_running()
            && !run.disk_low
            && state.items.values().filter(at_work).count() < policy.workers;
        let could_start = |item: &Item| {
            let parent_is_done = item.after.is_none_or(|id| {
                state.items.get(&id).unwrap_or_else(|| &self.durable.items[&id]).status
                    == Status::Done
            });
            item.status == Status::Queued
                && item.worker.is_none()
                && item.not_before.is_none()
                && parent_is_done
        };
        let waits = has_room
            && state.account.cooldowns.active.is_empty()
            && state.items.values().any(could_start);
        assert!(!waits, "promise 7: an item waits beside a free slot");
    }

    /// A crash now must lose nothing that the daemon knows.
    pub fn check_commit(&self, state: &State) {
        let same = state.account == self.durable.account
            && state.projects == self.durable.projects
            && state.items.iter().all(|(id, item)| self.durable.items.get(id) == Some(item));
        assert!(same, "promise 1: a change was not committed at move {}", self.moves);
    }

    pub fn check_the_morning(&self) {
        assert!(
            self.runners.values().all(|runner| !runner.alive) || self.sabotage.is_some(),
            "a runner is left"
        );
        assert_eq!(
            self.durable.items.len() as u32,
            self.durable.last_item,
            "promise 1: an item was lost"
        );
        let halted = self.durable.projects[&PROJECT].run.reason.is_some();
        for item in self.durable.items.values() {
            let behind_another =
                item.after.is_some_and(|id| self.durable.items[&id].status != Status::Done);
            let at_rest = match item.status {
                Status::Running | Status::Quiet => false,
                Status::Queued => behind_another,
                Status::Paused(_) => halted,
                Status::Waiting(_)
                | Status::Stalled(_)
                | Status::Done
                | Status::Failed(_)
                | Status::Cancelled => true,
            };
            assert!(
                at_rest && item.worker.is_none(),
                "promise 7: {} is left {:?}",
                item.id,
                item.status
            );
            if let Some(worktree) = self.worktrees.get(&item.id) {
                let is_safe =
                    worktree.files == worktree.head || worktree.rescued.contains(&worktree.files);
                assert!(
                    is_safe,
                    "promise 4: {}'s files are in no commit and no rescue ref",
                    item.id
                );
            }
            let spent = self.promises.spent.get(&item.id).copied().unwrap_or_default();
            assert!(
                (item.spent().usd - spent).abs() < 1e-6,
                "promise 6: {} cost {spent}, and shows {:?}",
                item.id,
                item.spent()
            );
        }
    }
}
