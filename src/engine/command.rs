//! What users ask for.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Changes, Event, Firing, Import, Item, ItemId, Mode, Outage, PausedBy, Pipeline, ProjectId,
    Quota, Reply, Run, Spec, State, Status, WaitingOn,
};

#[derive(Debug, Clone)]
pub enum Command {
    Add {
        project: ProjectId,
        items: Vec<NewItem>,
    },
    Start {
        project: ProjectId,
        bounded: bool,
        deadline: Option<Timestamp>,
    },
    Import(ProjectId, Box<Import>),
    PauseProject(ProjectId),
    ResumeProject(ProjectId),
    Stop(ProjectId),
    Pause(ItemId),
    Resume(ItemId),
    Retry {
        item: ItemId,
        usd: Option<f64>,
    },
    Cancel(ItemId),
    Revise(ItemId, String),
    Discard(ItemId),
    Reply(ItemId, Reply),
    Say(ItemId, String),
    Ping(ItemId, String),
    Take(ItemId),
    HandBack(ItemId),
    Merge(Vec<ItemId>),
    Fire(ProjectId, Firing),
    /// What is red on the project's base.
    Red(ProjectId, Vec<String>),
    /// The label whose issues this run takes.
    Label(ProjectId, Option<String>),
}

#[derive(Debug, Clone)]
pub struct NewItem {
    pub spec: Spec,
    pub pipeline: Arc<Pipeline>,
    pub after: Option<After>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum After {
    Item(ItemId),
    /// Another of the items that are added together, by its position among them.
    Sibling(usize),
}

/// Why a command cannot be carried out.
#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    Unknown(ItemId),
    OtherProject(ItemId),
    PullIsOver(ItemId),
    NotRunning,
    /// A button's question is no longer open.
    Settled(ItemId),
    NoReceiver,
    NoTrigger,
    WrongReply {
        item: ItemId,
        is_approval: bool,
    },
    WrongStatus {
        item: ItemId,
        status: &'static str,
        verb: &'static str,
    },
    Dependency {
        item: ItemId,
        on: ItemId,
    },
    OverBudget {
        item: ItemId,
        spent: f64,
    },
}

impl Command {
    /// The existing items that this command reads, finished ones included.
    pub fn names(&self) -> Vec<ItemId> {
        match self {
            Command::Add { items, .. } => (items.iter())
                .filter_map(|new| match new.after? {
                    After::Item(id) => Some(id),
                    After::Sibling(_) => None,
                })
                .collect(),
            Command::Merge(ids) => ids.clone(),
            Command::Fire(_, firing) => firing.names(),
            Command::Revise(id, _)
            | Command::Discard(id)
            | Command::Reply(id, _)
            | Command::Say(id, _)
            | Command::Ping(id, _)
            | Command::Take(id)
            | Command::HandBack(id)
            | Command::Pause(id)
            | Command::Resume(id)
            | Command::Retry { item: id, .. }
            | Command::Cancel(id) => {
                vec![*id]
            }
            Command::Start { .. }
            | Command::Import(..)
            | Command::PauseProject(_)
            | Command::ResumeProject(_)
            | Command::Red(..)
            | Command::Label(..)
            | Command::Stop(_) => Vec::new(),
        }
    }
}

impl State {
    pub(super) fn command(
        &mut self,
        command: Command,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        if let Some(id) = command.names().into_iter().find(|id| !self.items.contains_key(id)) {
            return Err(Refusal::Unknown(id));
        }
        match command {
            Command::Add { project, items } => self.add(project, items, now, changes)?,
            Command::Start { project, bounded, deadline } => {
                let run = self.run(project, changes);
                if matches!(run.mode, Mode::Idle | Mode::Stopped) {
                    run.began = Some(now);
                }
                run.look.at = now;
                for id in self.ids(|item| {
                    item.project == project
                        && matches!(item.status, Status::Waiting(WaitingOn::Remote(_)))
                }) {
                    self.edit(id, now, changes).go_ahead();
                }
                self.set_mode(project, Mode::Running { bounded }, None, now, changes);
                let held = Status::Paused(PausedBy::Project);
                for id in self.ids(|item| item.project == project && item.status == held) {
                    self.edit(id, now, changes).set_status(Status::Queued);
                }
                self.run(project, changes).deadline = deadline;
                self.probe(Outage::needs_person, now, changes);
            }
            Command::PauseProject(project) => {
                let bounded = self.projects[&project].run.mode.is_bounded();
                self.set_mode(project, Mode::Paused { bounded }, None, now, changes);
            }
            Command::ResumeProject(project) => {
                let policy = &self.projects[&project].policy;
                let paused = |item: &Item| match item.status {
                    Status::Waiting(WaitingOn::Budget(reached)) => {
                        item.budget_usd(policy) > reached
                    }
                    Status::Paused(PausedBy::Take) => false,
                    _ => matches!(
                        item.status,
                        Status::Paused(_) | Status::Waiting(WaitingOn::Remote(_))
                    ),
                };
                for id in self.ids(|item| item.project == project && paused(item)) {
                    self.edit(id, now, changes).go_ahead();
                }
                self.go_on(project, now, changes);
                self.look_again(project, now, changes);
            }
            Command::Import(project, import) => self.import(project, *import, now, changes),
            Command::Stop(project) => self.set_mode(project, Mode::Stopped, None, now, changes),
            Command::Red(project, red) => self.run(project, changes).red = red,
            Command::Label(project, label) => {
                let run = self.run(project, changes);
                // A run that joins one which is going on leaves its label.
                run.look.label = label.or(run
                    .look
                    .label
                    .take()
                    .filter(|_| !matches!(run.mode, Mode::Idle | Mode::Stopped)));
            }
            Command::Merge(ids) => self.merge(&ids, now, changes)?,
            Command::Discard(id) => self.edit(id, now, changes).discard()?,
            Command::Revise(id, request) => {
                self.edit(id, now, changes).revise(request)?;
                self.set_going(id, now, changes);
            }
            Command::Reply(id, reply) => {
                self.edit(id, now, changes).reply(reply)?;
                self.set_going(id, now, changes);
            }
            Command::Fire(project, firing) => self.hear(project, firing, now, changes)?,
            Command::Say(id, text)
                if self.items[&id].gathering.is_some()
                    && self.items[&id].status == Status::Done =>
            {
                self.reply_to_meeting(id, &text, None, now, changes);
                self.set_going(id, now, changes);
            }
            Command::Say(id, text) => self.edit(id, now, changes).say(text)?,
            Command::Ping(id, nonce) => self.edit(id, now, changes).ping(nonce)?,
            Command::Take(id) => self.edit(id, now, changes).take()?,
            Command::HandBack(id) => {
                if self.edit(id, now, changes).hand_back() {
                    self.set_going(id, now, changes);
                }
            }
            Command::Pause(id) => self.edit(id, now, changes).pause()?,
            Command::Cancel(id) => self.edit(id, now, changes).cancel()?,
            Command::Resume(id) => {
                self.edit(id, now, changes).resume()?;
                self.set_going(id, now, changes);
                self.look_again(self.items[&id].project, now, changes);
            }
            Command::Retry { item, usd } => {
                self.edit(item, now, changes).retry(usd)?;
                self.set_going(item, now, changes);
                self.probe(Outage::needs_person, now, changes);
            }
        }
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        project: ProjectId,
        items: Vec<NewItem>,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        for new in &items {
            if let Some(After::Item(id)) = new.after
                && self.items[&id].project != project
            {
                return Err(Refusal::OtherProject(id));
            }
            if let Some(After::Item(item)) = new.after
                && self.items[&item].role().is_some()
            {
                return Err(Refusal::WrongStatus {
                    item,
                    status: "a message to a role",
                    verb: "built on",
                });
            }
        }
        let first = self.last_item + 1;
        for new in items {
            let mut item = Item::new(ItemId(self.last_item + 1), project, new.spec, new.pipeline);
            item.chain = item
                .role()
                .map(|_| self.projects[&project].policy.team.new_chain("you", item.id, None));
            item.after = new.after.map(|after| match after {
                After::Item(id) => id,
                After::Sibling(position) => ItemId(first + position as u32),
            });
            self.insert(item, now, changes);
        }
        for id in changes.added.clone() {
            if let Some(parent) = self.items[&id].after {
                self.edit(parent, now, changes).item.dependants.push(id);
            }
        }
        Ok(())
    }

    /// Starts the item's project for its sake, and leaves the other paused items as they are.
    pub(super) fn set_going(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        self.go_on(self.items[&id].project, now, changes);
    }

    fn go_on(&mut self, project: ProjectId, now: Timestamp, changes: &mut Changes) {
        let bounded = self.projects[&project].run.mode.is_bounded();
        self.set_mode(project, Mode::Running { bounded }, None, now, changes);
        self.run(project, changes).deadline.take_if(|deadline| *deadline <= now);
    }

    fn probe(&mut self, chosen: impl Fn(&Outage) -> bool, now: Timestamp, changes: &mut Changes) {
        self.account.cooldowns.probe_now(chosen, now);
        changes.account = true;
    }

    /// Lets the next prompt find out whether the limits and the quota are still as they were.
    fn look_again(&mut self, project: ProjectId, now: Timestamp, changes: &mut Changes) {
        let allows_overage = self.projects[&project].policy.budget.overage;
        self.probe(|outage| outage.holds(allows_overage), now, changes);
        self.account.ledger.quota = Quota::default();
    }

    pub(super) fn run(&mut self, id: ProjectId, changes: &mut Changes) -> &mut Run {
        changes.projects.insert(id);
        &mut self.projects.get_mut(&id).expect("the daemon registers a project first").run
    }

    pub(super) fn set_mode(
        &mut self,
        id: ProjectId,
        mode: Mode,
        reason: Option<String>,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let run = self.run(id, changes);
        if run.mode != mode {
            (run.mode, run.reason, run.streak) = (mode, reason.clone(), None);
            if matches!(mode, Mode::Idle | Mode::Stopped) {
                run.deadline = None;
                run.due.clear();
            }
            changes.events.push((id, None, Event::Project { mode: mode.name().into(), reason }));
        }
        if matches!(mode, Mode::Paused { .. } | Mode::Stopped) {
            let moving = [Status::Queued, Status::Running, Status::Quiet];
            for item in self.ids(|item| item.project == id && moving.contains(&item.status)) {
                self.edit(item, now, changes).set_status(Status::Paused(PausedBy::Project));
            }
        }
    }
}
