//! Pure decisions: state, an input and the time go in; changes and the next wake-up come out.
//!
//! Nothing here does I/O or reads a clock. A pending effect is a field of the item's [`Worker`],
//! so it commits with the change that caused it, and a restarted daemon finds it again.

mod account;
mod agents;
mod budget;
mod chain;
mod command;
mod continuation;
mod cooldown;
mod cron;
mod event;
mod evidence;
mod family;
mod flow;
mod gate;
mod ids;
mod import;
mod item;
mod landing;
mod look;
mod morning;
mod notice;
mod order;
mod outbox;
mod outcome;
mod pipeline;
mod project;
mod pull;
mod question;
mod report;
mod role;
mod schedule;
mod shipping;
mod signal;
mod spec;
mod status;
mod steering;
pub mod task;
#[cfg(test)]
mod tests;
mod trigger;
mod worker;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use account::{Account, Permit};
pub use agents::AgentName;
pub use budget::{Allowance, Billing, Budget, Held, Ledger, Quota, Spend, Usage};
pub use chain::{Audience, Chain, FollowUp, Gathering, Thread};
pub use command::{After, Command, NewItem, Refusal};
pub use continuation::{Author, Continuation, Unfinished, Why};
pub use cooldown::{Cause, Cooldown, Cooldowns, Epoch, Outage};
pub use cron::Schedule;
pub use event::Event;
pub use evidence::{Bounds, Evidence, Expect, Proved};
pub use ids::{ItemId, LaunchId, OrderId, ProjectId, SessionId};
pub use import::{Import, Imported, Taken};
pub use item::{
    Branch, Cancelling, Detour, Failure, Green, Hold, Item, Nudge, Phase, Pinned, Queue, Snapshot,
};
pub use landing::{Conflict, Integration, Landed, Landing};
pub use look::{Found, Look, Scope};
pub use notice::{Notice, Post, Topic};
pub use order::{CheckResult, Ending, Order, Outcome, Progress, Record, Survey, TurnEnd, View};
pub use outbox::{Letter, Outbox, REPORT_FILES, Routing, Undelivered};
pub use pipeline::{AgentStep, Builtin, Effort, Pipeline, Purpose, Step, StepKind};
pub use project::{Mode, Policy, Project, Run, Shipping};
pub use pull::{Ci, Errand, News, Opened, Pull, PullState, Remote, Standing};
pub use question::{Call, Question, Reply};
pub use report::{Decision, Finding, Report, ReportStatus, Severity, Size};
pub use role::{HandOver, Role, RoleState, Team};
pub use signal::{EndCause, Identity, Signal};
pub use spec::{Issue, Spec};
pub use status::{Go, PausedBy, Status, WaitingOn};
pub use trigger::{Firing, Heard, Target, Trigger};
pub use worker::{Worker, WorkerState};

/// Every project and unfinished item. A finished item is here only while its worker winds down,
/// or for one input that names it.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct State {
    pub account: Account,
    pub projects: BTreeMap<ProjectId, Project>,
    pub items: BTreeMap<ItemId, Item>,
    pub last_item: u32,
    /// Random, for the UUIDs of the items that the engine makes.
    pub seed: u64,
}

#[derive(Debug, Clone)]
pub enum Input {
    /// A project was seen for the first time, or its config changed.
    Configured {
        project: ProjectId,
        policy: Box<Policy>,
    },
    ConfigBroken {
        project: ProjectId,
        problem: String,
    },
    Trouble {
        project: ProjectId,
        text: String,
    },
    /// Something that the user should know of, though no work waits for it.
    Alert {
        project: ProjectId,
        text: String,
    },
    Command(Command),
    /// Records from a runner's spool, and the offset that follows them.
    Read {
        item: ItemId,
        launch: LaunchId,
        records: Vec<Record>,
        cursor: u64,
    },
    /// The runner and all that it started are gone, and its spool has been read to the end.
    Gone {
        item: ItemId,
        launch: LaunchId,
        problem: Option<String>,
    },
    /// The runner's heartbeat has stopped and a ping went unanswered, or it is back.
    Heartbeat {
        item: ItemId,
        launch: LaunchId,
        heard: bool,
    },
    Disk {
        project: ProjectId,
        low: bool,
    },
    /// A finished item's worktree has been freed.
    Collected(ItemId),
    /// How it went with the letter that a project's channel was sending.
    Delivered {
        lane: (ProjectId, String),
        result: Result<(), Undelivered>,
    },
    Errand {
        item: ItemId,
        number: u32,
        news: Box<News>,
    },
    Looked {
        project: ProjectId,
        found: Found,
    },
    /// The last daemon did not stop in good order.
    Relaunched,
    /// The worker has done nothing since then, because there was no daemon.
    Idled {
        item: ItemId,
        since: Timestamp,
    },
    /// The daemon is about to stop, so no letter waits to be folded.
    Flush,
    Tick,
}

/// What one input changed. All of it commits in one transaction.
#[derive(Debug, Default)]
pub struct Changes {
    pub account: bool,
    pub projects: BTreeSet<ProjectId>,
    pub items: BTreeSet<ItemId>,
    pub added: Vec<ItemId>,
    pub events: Vec<(ProjectId, Option<ItemId>, Event)>,
    pub notices: Vec<(ProjectId, Notice)>,
    pub wake_at: Option<Timestamp>,
}

/// One item, with what a decision about it may read and write.
struct Context<'a> {
    item: &'a mut Item,
    policy: &'a Policy,
    run: &'a mut Run,
    account: &'a mut Account,
    now: Timestamp,
    changes: &'a mut Changes,
}

impl Context<'_> {
    fn log(&mut self, event: Event) {
        self.changes.events.push((self.item.project, Some(self.item.id), event));
    }

    fn run(&mut self) -> &mut Run {
        self.changes.projects.insert(self.item.project);
        self.run
    }

    fn set_status(&mut self, status: Status) {
        if self.item.status == status {
            return;
        }
        let unverified =
            (status == Status::Done && self.item.role().is_none() && self.item.passed().is_empty())
                .then(|| "unverified".into());
        self.log(Event::Status {
            status: status.name().into(),
            reason: status.reason().or(unverified),
        });
        self.item.cancelled_because = None;
        self.item.question.take_if(|_| {
            !matches!(
                status,
                Status::Waiting(WaitingOn::Question(_)) | Status::Paused(PausedBy::Take)
            )
        });
        self.item.grant.take_if(|_| status.is_finished());

        match &status {
            Status::Failed(reason) | Status::Stalled(reason) => self.run().count_failure(reason),
            Status::Done => self.run().streak = None,
            // Whoever asked for a merge is there to see it.
            Status::Running
                if !self.item.landing.asked
                    && self.item.role().is_none()
                    && !self.run.report_due =>
            {
                self.run().report_due = true
            }
            _ => {}
        }
        if status == Status::Cancelled
            && let Some(pull) = &mut self.item.pull
        {
            (pull.errand, pull.note) = (None, None);
        }
        if status != Status::Running {
            (self.item.landing.has_turn, self.item.landing.onto, self.item.in_line_for) =
                (false, None, None);
        }
        if status == Status::Done {
            let summary = self
                .item
                .description
                .clone()
                .or(self.item.notes.last().map(|(_, note)| note.clone()))
                .unwrap_or_default();
            let crossed_cancel =
                std::mem::take(&mut self.item.cancelling) == Cancelling::AfterChecks;
            self.signal(Signal::Done {
                summary,
                checks: self.item.passed().to_vec(),
                crossed_cancel,
            });
        }
        self.item.has_result = status.is_finished()
            && !self.item.landing.asked
            && (self.item.chain.is_some() || self.item.spec.hands_over.is_some());
        self.item.finished_at = status.is_finished().then_some(self.now);
        (self.item.status, self.item.held) = (status, None);
        self.tell_status();
    }

    fn decide(&mut self, chose: &str, why: impl Into<String>) {
        self.record(Decision { chose: chose.into(), why: why.into() });
    }

    fn record(&mut self, decision: Decision) {
        let step = self.item.step().name.clone();
        self.item.decisions.push((step.clone(), decision.clone()));
        self.log(Event::Decision { step, chose: decision.chose, why: decision.why });
    }
}

impl Input {
    /// The existing items that this input reads, finished ones included.
    pub fn names(&self) -> Vec<ItemId> {
        match self {
            Input::Command(command) => command.names(),
            Input::Collected(id) | Input::Errand { item: id, .. } => vec![*id],
            Input::Looked { found, .. } => found.names(),
            _ => Vec::new(),
        }
    }
}

impl State {
    /// Applies one input. A refused command changes nothing.
    pub fn apply(&mut self, input: Input, now: Timestamp) -> Result<Changes, Refusal> {
        let mut changes = Changes::default();
        match input {
            Input::Configured { project, policy } => self.configure(project, *policy, &mut changes),
            Input::ConfigBroken { project, problem } => {
                changes.events.push((project, None, Event::ConfigBroken { problem }));
            }
            Input::Trouble { project, text } => {
                let notice = Notice::new(
                    Topic::Stalled,
                    "The listener has trouble",
                    &text,
                    "Put it right, then: midwatch run",
                );
                changes.notices.push((project, Notice { standing: true, ..notice }));
                changes.events.push((project, None, Event::Alert { text }));
            }
            Input::Alert { project, text } => {
                changes.events.push((project, None, Event::Alert { text }))
            }
            Input::Command(command) => self.command(command, now, &mut changes)?,
            Input::Read { item, launch, records, cursor } => {
                if let Some(item) = self.holder(item, &launch) {
                    self.edit(item, now, &mut changes).read(records, cursor);
                }
            }
            Input::Gone { item, launch, problem } => {
                if let Some(item) = self.holder(item, &launch) {
                    self.edit(item, now, &mut changes).gone(problem);
                }
            }
            Input::Heartbeat { item, launch, heard } => {
                if let Some(item) = self.holder(item, &launch) {
                    self.edit(item, now, &mut changes).heartbeat(heard);
                }
            }
            Input::Disk { project, low } => self.disk(project, low, &mut changes),
            Input::Collected(id) => {
                if self.items.get(&id).is_some_and(|item| item.has_worktree && !item.is_open()) {
                    let mut context = self.edit(id, now, &mut changes);
                    context.item.has_worktree = false;
                    context.log(Event::Collected);
                }
            }
            Input::Delivered { lane, result } => self.delivered(lane, result, now, &mut changes),
            Input::Relaunched => self.relaunched(&mut changes),
            Input::Idled { item, since } => {
                if self.items.contains_key(&item) {
                    self.edit(item, now, &mut changes).log(Event::Idled { since });
                }
            }
            Input::Flush => {
                for (id, project) in &mut self.projects {
                    project.run.outbox.flush();
                    changes.projects.insert(*id);
                }
            }
            Input::Errand { item, number, news } => {
                self.edit(item, now, &mut changes).errand_ended(number, *news)
            }
            Input::Looked { project, found } => self.looked(project, found, now, &mut changes),
            Input::Tick => {}
        }
        self.schedule(now, &mut changes);
        Ok(changes)
    }

    /// Drops finished items, once the store has them.
    pub fn forget_finished(&mut self) {
        self.items.retain(|_, item| item.is_open());
    }

    fn configure(&mut self, id: ProjectId, policy: Policy, changes: &mut Changes) {
        let before = self.projects.remove(&id);
        let same_digest = before
            .as_ref()
            .is_some_and(|before| before.policy.notify.digest == policy.notify.digest);
        let schedule = |policy: &Policy, name: &String| {
            policy.team.triggers.get(name).map(|trigger| trigger.schedule.clone())
        };
        let before = before.map(|mut before| {
            before
                .run
                .due
                .retain(|name, _| schedule(&before.policy, name) == schedule(&policy, name));
            before
        });
        let mut run = before.map(|project| project.run).unwrap_or_default();
        run.digest_at.take_if(|_| !same_digest);
        // It may have a new source.
        run.look.at = Timestamp::UNIX_EPOCH;
        self.projects.insert(id, Project { run, policy });
        changes.projects.insert(id);
        changes.events.push((id, None, Event::ConfigLoaded));
    }

    fn disk(&mut self, id: ProjectId, low: bool, changes: &mut Changes) {
        let Some(project) =
            self.projects.get_mut(&id).filter(|project| project.run.disk_low != low)
        else {
            return;
        };
        project.run.disk_low = low;
        changes.projects.insert(id);
        changes.events.push((id, None, Event::Disk { low }));
        let action = "Free some space, with `midwatch gc` for one. Work then goes on by itself";
        changes.notices.extend(low.then(|| {
            (
                id,
                Notice::new(
                    Topic::Stalled,
                    "All work is held up",
                    "the disk is nearly full",
                    action,
                ),
            )
        }));
        changes.items.extend(
            self.ids(|item| item.project == id && item.is_open() && item.status != Status::Queued),
        );
    }

    fn edit<'a>(&'a mut self, id: ItemId, now: Timestamp, changes: &'a mut Changes) -> Context<'a> {
        changes.items.insert(id);
        let item = self.items.get_mut(&id).expect("callers pass the ids of held items");
        let Project { policy, run } =
            self.projects.get_mut(&item.project).expect("an item has a project");
        Context { item, policy, run, account: &mut self.account, now, changes }
    }

    fn ids(&self, wanted: impl Fn(&Item) -> bool) -> Vec<ItemId> {
        self.items.values().filter(|item| wanted(item)).map(|item| item.id).collect()
    }
}
