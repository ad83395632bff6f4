//! Roles: one message at a time, one session, and a worker that rests between messages.
//!
//! A resting worker stays with the item that it last served, and the role's next message takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::flow::Need;
use super::{
    Changes, Context, Ending, Event, Item, ItemId, Order, Phase, Pipeline, ProjectId, SessionId,
    State, Status, Trigger,
};

/// The name of every role's session within its one-step pipeline.
pub const SESSION: &str = "role";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Team {
    pub roles: BTreeMap<String, Role>,
    pub triggers: BTreeMap<String, Trigger>,
    /// For the items that roles queue.
    pub pipeline: Option<Arc<Pipeline>>,
    pub max_hops: u32,
    pub chain_usd: f64,
    pub has_slack: bool,
    pub slack_channel: Option<String>,
    /// The role that sums up each reply to a thread.
    pub summariser: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Role {
    pub pipeline: Arc<Pipeline>,
    pub hands_to: Vec<String>,
    pub queues: bool,
    /// How long its worker rests before it is released. `None` is for ever.
    pub rests: Option<SignedDuration>,
    pub max_age: SignedDuration,
    pub max_compactions: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleState {
    pub session: Option<SessionId>,
    pub compactions: u32,
    /// Turns in a row that ended in an error.
    pub errors: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandOver {
    Age,
    Compactions,
}

impl Item {
    pub fn role(&self) -> Option<&str> {
        self.spec.role.as_deref()
    }

    pub fn is_resting(&self) -> bool {
        self.worker
            .as_ref()
            .is_some_and(|worker| worker.resting_since.is_some() && worker.ending.is_none())
    }
}

impl Context<'_> {
    pub(super) fn role_state(&mut self) -> Option<&mut RoleState> {
        let role = self.item.role()?.to_owned();
        Some(self.run().roles.entry(role).or_default())
    }

    pub(super) fn next_for_role(&mut self) -> Option<Need> {
        if self.item.role().is_some_and(|name| !self.policy.team.roles.contains_key(name)) {
            self.lose_role();
            return None;
        }
        if !self.worker().opened {
            self.order(Order::Open);
            return None;
        }
        if self.item.phase == Phase::Enter {
            self.announce();
            self.item.phase = Phase::Turn(None);
        }
        Some(Need::Permit)
    }

    fn lose_role(&mut self) {
        self.set_status(Status::Stalled(format!(
            "midwatch.yaml no longer has the role `{}`",
            self.item.role().unwrap_or_default()
        )));
    }

    /// The next message starts a fresh one, from the memory file.
    pub(super) fn drop_role_session(&mut self) {
        self.item.sessions.clear();
        self.role_state().into_iter().for_each(|state| *state = RoleState::default());
    }

    /// Its session is resumed, unless that fails a second message too and so may be the cause.
    pub(super) fn role_failed(&mut self, reason: String) {
        let errors = self.role_state().map(|state| {
            state.errors += 1;
            state.errors
        });
        if errors > Some(self.policy.max_attempts) {
            self.decide("fresh-session", "the role's session keeps failing");
            self.drop_role_session();
        }
        self.spend_attempt(reason);
    }

    /// Returns whether its worker stays for the role's next message.
    pub(super) fn may_rest(&mut self) -> bool {
        let role = self.item.role().and_then(|name| self.policy.team.roles.get(name));
        let went_well =
            matches!(self.item.status, Status::Done | Status::Waiting(_) | Status::Queued)
                && self.item.spec.hands_over.is_none();
        let stays = went_well
            && self.run.mode.is_running()
            && role.is_some_and(|role| role.rests != Some(SignedDuration::ZERO));
        let idle = self.item.worker.as_mut().filter(|worker| {
            stays && worker.opened && worker.order.is_none() && worker.ending.is_none()
        });
        idle.map(|worker| worker.resting_since.get_or_insert(self.now)).is_some()
    }
}

impl State {
    /// Hands over or releases what is due, and starts each free role's oldest message.
    pub(super) fn tend_roles(&mut self, project: ProjectId, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(|item| {
            item.role().is_some()
                && item.worker.is_some()
                && item.status != Status::Running
                && !item.is_resting()
        }) {
            if changes.items.contains(&id) {
                self.edit(id, now, changes).drive();
            }
        }
        let names: BTreeSet<&str> = self.of(project).filter_map(Item::role).collect();
        for name in names.into_iter().map(String::from).collect::<Vec<_>>() {
            self.tend_role(project, &name, now, changes);
        }
    }

    fn tend_role(&mut self, project: ProjectId, name: &str, now: Timestamp, changes: &mut Changes) {
        let (run, role) = (
            &self.projects[&project].run,
            self.projects[&project].policy.team.roles.get(name).cloned(),
        );
        let own = || self.of(project).filter(|item| item.role() == Some(name));
        if own().any(|item| {
            item.status == Status::Running || item.worker.is_some() && !item.is_resting()
        }) {
            return;
        }
        let (state, may_start) = (
            run.roles.get(name).cloned().unwrap_or_default(),
            run.mode.is_running() && !run.disk_low,
        );
        let resting = own()
            .find(|item| item.is_resting())
            .and_then(|item| Some((item.id, item.worker.clone()?)));
        let next = own()
            .filter(|item| item.is_in_line())
            .min_by_key(|item| (item.spec.hands_over.is_none(), item.id));
        let is_handing_over =
            own().any(|item| item.spec.hands_over.is_some() && !item.status.is_finished());
        let next = next
            .filter(|item| may_start && item.not_before.is_none() && !self.is_model_held(item, now))
            .map(|item| item.id);
        let Some(role) = role.filter(|_| may_start) else {
            if let Some((holder, _)) = resting {
                self.edit(holder, now, changes).close(Ending::Save);
            }
            if let Some(id) = next {
                self.edit(id, now, changes).lose_role();
            }
            return;
        };
        let is_old = resting
            .as_ref()
            .and_then(|(_, worker)| worker.started_at)
            .is_some_and(|start| start + role.max_age <= now);
        let hand_over = if state.compactions >= role.max_compactions {
            Some(HandOver::Compactions)
        } else {
            is_old.then_some(HandOver::Age)
        };
        if let Some(why) = hand_over.filter(|_| !is_handing_over) {
            return self.ask_for_memory(project, name, why, now, changes);
        }
        match (next, resting) {
            (Some(id), resting) => {
                let worker = resting
                    .and_then(|(holder, _)| self.edit(holder, now, changes).item.worker.take());
                let mut context = self.edit(id, now, changes);
                context.item.worker =
                    worker.map(|worker| super::Worker { resting_since: None, ..worker });
                context.item.sessions =
                    state.session.into_iter().map(|session| (SESSION.into(), session)).collect();
                context.set_status(Status::Running);
            }
            (None, Some((holder, worker)))
                if worker
                    .resting_since
                    .zip(role.rests)
                    .is_some_and(|(since, rests)| since + rests <= now) =>
            {
                let mut context = self.edit(holder, now, changes);
                context.log(Event::RoleReleased { role: name.into() });
                context.close(Ending::Save);
            }
            (None, _) => {}
        }
    }

    pub(super) fn role_wake_times(&self) -> impl Iterator<Item = Timestamp> {
        self.items.values().filter(|item| item.is_resting()).flat_map(|item| {
            let role = item
                .role()
                .and_then(|name| self.projects[&item.project].policy.team.roles.get(name));
            let times = role.zip(item.worker.as_ref()).map(|(role, worker)| {
                [worker.resting_since.zip(role.rests), worker.started_at.zip(Some(role.max_age))]
            });
            times.into_iter().flatten().flatten().map(|(since, length)| since + length)
        })
    }

    /// The item that has this launch now. A role's worker moves from one to the next.
    pub(super) fn holder(&self, hint: ItemId, launch: &super::LaunchId) -> Option<ItemId> {
        let holds =
            |item: &&Item| item.worker.as_ref().is_some_and(|worker| worker.launch == *launch);
        self.items
            .get(&hint)
            .filter(holds)
            .or_else(|| self.items.values().find(holds))
            .map(|item| item.id)
    }
}
