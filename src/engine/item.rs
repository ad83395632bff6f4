//! An item: where it stands, and what it has produced.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    AgentName, Audience, Call, Chain, Continuation, Decision, Effort, Ending, FollowUp, Gathering,
    Go, Held, ItemId, Landing, Pipeline, Policy, ProjectId, Proved, Pull, Purpose, Question,
    Report, SessionId, Size, Spec, Spend, Status, Step, Survey, Unfinished, WaitingOn, Worker,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    pub id: ItemId,
    pub project: ProjectId,
    /// Stored apart, and once: a task can be megabytes.
    #[serde(skip)]
    pub spec: Arc<Spec>,
    #[serde(skip)]
    pub pipeline: Arc<Pipeline>,
    pub after: Option<ItemId>,
    /// Revisions to build on, best first. Empty until `after` is done.
    pub builds_on: Vec<String>,
    /// The item that it builds on has no pull request.
    pub builds_on_local: bool,
    /// When it was not a person who cancelled it.
    pub cancelled_because: Option<String>,
    pub dependants: Vec<ItemId>,
    /// The item that was split to make this one.
    pub part_of: Option<ItemId>,
    /// The tasks that planning has split it into, until they are items.
    pub parts_to_make: Vec<String>,
    pub was_split: bool,
    /// What the user has asked to have changed since it first finished.
    pub revisions: Vec<String>,
    /// Its branch has moved, and its dependants have yet to be told.
    pub revised: bool,
    pub landing: Landing,
    pub pull: Option<Pull>,
    pub chain: Option<Chain>,
    pub follow_ups: Vec<FollowUp>,
    /// It has finished, and its chain is yet to hear of that.
    pub has_result: bool,
    pub gathering: Option<Gathering>,
    pub question: Option<Question>,
    /// How many it has asked.
    pub questions: u32,
    /// It has had its one try at an answer from the playbook.
    pub consulted: bool,
    /// All that people have said to it and answered, and how much of that its agent has read.
    pub told: Vec<String>,
    pub heard: usize,
    /// The last call that this attempt was refused, and one that a person has approved.
    pub refused: Option<Call>,
    pub grant: Option<Call>,
    pub cancelling: Cancelling,
    /// A person has let it past its `hold`.
    pub released: bool,
    /// Found in its worktree, when the project had no checks.
    pub pinned: Option<Pinned>,
    pub flaky: Vec<String>,
    /// `MIDWATCH_SLOT`, kept from one worker to the next until the item stops.
    pub slot: Option<u32>,
    pub in_line_for: Option<Queue>,

    pub status: Status,
    pub not_before: Option<Timestamp>,
    pub worker: Option<Worker>,
    pub launches: u32,
    /// Agents, and runners, lost since the last completed response.
    pub crashes: u32,
    pub losses: u32,
    /// Agents lost in this attempt.
    pub restarts: u32,
    /// Why the next prompt cannot go out yet.
    pub held: Option<Held>,
    pub has_worktree: bool,
    pub finished_at: Option<Timestamp>,
    pub hold: Hold,

    pub position: usize,
    pub phase: Phase,
    /// Failures of the current step.
    pub attempts: u32,
    /// Of the current attempt: its time, its turns with no report, and its unfinished turns in a
    /// row that left the worktree at `last_tree`.
    pub worked: SignedDuration,
    pub reminders: u32,
    pub idle_turns: u32,
    pub last_tree: Option<String>,
    pub continuation: Option<Continuation>,
    pub continuations: u32,
    /// Times that the current review or command has sent work back.
    pub rounds: u32,
    pub detour: Option<Detour>,
    /// Why the last attempt failed.
    pub feedback: Option<String>,
    /// Sessions by their name in the pipeline.
    pub sessions: BTreeMap<String, SessionId>,
    /// By the same names. One that is absent is Claude's.
    pub session_agents: BTreeMap<String, AgentName>,

    pub branch: Option<Branch>,
    pub green: Option<Green>,
    pub proved: Option<Proved>,
    pub survey: Option<Survey>,
    pub left_out: Vec<String>,
    pub conflicts: Vec<String>,
    pub rescue: Option<String>,
    pub size: Option<Size>,
    pub acceptance: Option<String>,
    /// Each of these three holds the name of the step that produced it.
    pub notes: Vec<(String, String)>,
    pub decisions: Vec<(String, Decision)>,
    pub warnings: Vec<(String, String)>,
    pub failures: Vec<Failure>,
    pub description: Option<String>,
    /// By step.
    pub spend: BTreeMap<String, Spend>,
    /// A turn was killed, so part of the spend was reckoned from token counts.
    pub cost_estimated: bool,
    /// Set by `retry --usd`, in place of `budget.item_usd`.
    pub own_budget_usd: Option<f64>,
}

/// A `done` that crosses a `cancel` is still verified.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancelling {
    #[default]
    No,
    DuringTurn,
    AfterChecks,
}

/// What the item's worktree holds that a runner must still put in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    #[default]
    Nothing,
    /// The branch is checked out there, and the files are saved.
    Branch,
    Unsaved,
}

/// What the current step needs next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Enter,
    Turn(Option<Nudge>),
    Command,
    Commit(Box<Report>),
    Check(Box<Report>),
    /// The worktree may not match the commit, so it is put back before the checks run.
    Recheck(Box<Report>),
    /// A step that must change nothing has reported; whatever it did change is set aside.
    Discard(Box<Report>),
    RollBack,
    TakeStock(Unfinished),
    /// The continuation is written to its file, and then a fresh session goes on.
    HandOver,
    Sleep,
    /// This branch is merged into the item's.
    Integrate(String),
    /// The merge is undone, and then the item fails for this reason.
    Abandon(String),
    /// The step's commit is taken off the branch, and then the item fails for this reason.
    Park(String),
    Ship,
}

/// Why a step gets another turn within one attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nudge {
    /// Its agent was lost, perhaps before the session had saved the prompt.
    Interrupted,
    /// The turn was put off in good order, so the session has all that it was told.
    PutOff,
    NoReport,
    /// A person has answered, or said something.
    Told,
    /// The agent has this question, which the playbook or an earlier answer may settle.
    Consult(String),
    Taken,
    Continue(String),
}

/// Work that was sent back, and the step that waits for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Detour {
    pub return_to: usize,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub commit: String,
    pub tree: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    pub base_name: String,
    /// The project's base branch, which `merge` moves.
    pub trunk: String,
    pub base: Snapshot,
    pub head: Snapshot,
    /// The head when the current step began.
    pub step_start: Snapshot,
}

/// What only so many of a project's items may do at once.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    Checks,
    Merge,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    pub setup: Vec<String>,
    pub checks: Vec<String>,
}

/// The last tree on which every check passed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Green {
    pub tree: String,
    pub checks: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub step: String,
    pub attempt: u32,
    pub reason: String,
}

impl Item {
    pub fn new(id: ItemId, project: ProjectId, spec: Spec, pipeline: Arc<Pipeline>) -> Item {
        let acceptance = spec.accept.clone();
        Item { id, project, acceptance, spec: Arc::new(spec), pipeline, ..Item::default() }
    }

    /// An outsider's words are shown only to someone who asks for the item in full.
    pub fn is_untrusted(&self) -> bool {
        self.spec.hold == Some(Go::Outsider) && !self.released
    }

    pub fn title(&self) -> String {
        let issue = self.spec.issue.as_ref().filter(|_| self.is_untrusted());
        issue.map_or_else(
            || self.spec.title.clone(),
            |issue| format!("Issue #{}, by an outsider", issue.number),
        )
    }

    pub fn handle(&self) -> String {
        self.id.handle(self.spec.alias.as_deref())
    }

    pub fn thinks(&self) -> bool {
        matches!(self.spec.effort, Some(Effort::High | Effort::Xhigh | Effort::Max))
    }

    pub fn needs_go(&self) -> bool {
        matches!(self.status, Status::Waiting(WaitingOn::Go(_)))
    }

    pub(super) fn has_unheard(&self) -> bool {
        self.heard < self.told.len()
    }

    /// What a person must do, if it does not go on without one.
    pub fn next_step(&self) -> Option<String> {
        let id = self.id;
        match self.question.as_ref().filter(|_| matches!(self.status, Status::Waiting(_))) {
            Some(Question { approval: true, .. }) => {
                Some(format!("midwatch status {id}, then midwatch approve {id} (or deny {id})"))
            }
            Some(_) => Some(format!("midwatch answer {id} \"…\"")),
            None => self.status.next_step(id),
        }
    }

    pub fn step(&self) -> &Step {
        &self.pipeline.steps[self.position]
    }

    /// Whether the engine still has something to do for this item.
    pub fn is_open(&self) -> bool {
        !self.status.is_finished() || self.worker.is_some() || self.hold != Hold::Nothing
    }

    /// What a reviewer and the user should look at twice.
    pub fn flags(&self) -> Vec<String> {
        self.survey
            .iter()
            .flat_map(|survey| &survey.flags)
            .chain(&self.left_out)
            .chain(&self.conflicts)
            .cloned()
            .collect()
    }

    /// Only a large item is split, once, and by the step that comes just before it is built.
    pub fn may_split(&self) -> bool {
        self.size == Some(Size::Large)
            && !self.was_split
            && self.step().purpose() == Some(Purpose::Note)
            && self.pipeline.builder() == Some(self.position + 1)
            && self.spec.bounds.max_lines.is_none()
    }

    /// The decisions about the work itself, without those about scheduling it.
    pub fn choices(&self) -> Vec<&(String, Decision)> {
        let routine = ["skip", "yield", "acceptance-from-task", "agent"];
        self.decisions.iter().filter(|(_, decision)| !routine.contains(&&*decision.chose)).collect()
    }

    pub(super) fn reason_to_skip(&self, step: &Step) -> Option<String> {
        let size = self.size.unwrap_or(Size::Medium);
        let built_in_parts =
            self.was_split && self.revisions.is_empty() && step.purpose() == Some(Purpose::Change);
        let plan_is_wanted = self.spec.stop_after_plan && step.purpose() == Some(Purpose::Note);
        if self.detour.is_some() {
            None
        } else if let Some((_, why)) = self.spec.skip.iter().find(|(name, _)| *name == step.name) {
            Some(why.clone())
        } else if built_in_parts {
            Some("its parts have built it".into())
        } else if step.skip.contains(&size) && !plan_is_wanted {
            Some(format!("the item is {}", size.name()))
        } else {
            (step.purpose() == Some(Purpose::Fix)).then(|| "there is nothing to fix".into())
        }
    }

    /// An imported item has one before midwatch has looked at it.
    pub(super) fn has_branch(&self) -> bool {
        self.branch.is_some() || self.spec.branch.is_some()
    }

    pub fn edits_config(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.edits_config)
    }

    /// Whether it has been through its whole pipeline but the shipping.
    pub fn can_be_merged(&self) -> bool {
        let at_rest = matches!(
            self.status,
            Status::Done
                | Status::Failed(_)
                | Status::Stalled(_)
                | Status::Waiting(WaitingOn::Checkout(_) | WaitingOn::Dependency { .. })
        );
        let is_in_the_queue = self.status == Status::Queued && self.landing.asked;
        (at_rest || is_in_the_queue)
            && self.position + 1 == self.pipeline.steps.len()
            && self.has_branch()
            && self.part_of.is_none()
            && self.role().is_none()
            && self.pull.is_none()
    }

    pub fn spent(&self) -> Spend {
        self.spend.values().copied().sum()
    }

    pub fn max_attempts(&self, policy: &Policy) -> u32 {
        self.spec.max_attempts.unwrap_or(policy.max_attempts)
    }

    pub fn budget_usd(&self, policy: &Policy) -> f64 {
        let chain = self.chain.as_ref().filter(|_| self.spec.audience != Some(Audience::Person));
        self.own_budget_usd.unwrap_or(
            policy.budget.item_usd.min(chain.map_or(f64::MAX, |chain| chain.usd_left.max(0.0))),
        )
    }

    pub(super) fn begin_attempt(&mut self) {
        (self.worked, self.reminders, self.idle_turns) = (SignedDuration::ZERO, 0, 0);
        (self.restarts, self.phase) = (0, Phase::Enter);
        (self.consulted, self.refused, self.grant) = (false, None, None);
    }

    /// The project's checks, then the item's own.
    pub fn checks(&self, policy: &Policy) -> Vec<String> {
        let pinned = self.pinned.as_ref().filter(|_| policy.checks.is_empty());
        let project = pinned.map_or(&policy.checks, |pinned| &pinned.checks);
        let own = self.spec.checks.iter().filter(|check| !project.contains(check));
        project.iter().chain(own).cloned().collect()
    }

    /// The checks that midwatch saw pass on the branch's current tree.
    pub fn passed(&self) -> &[String] {
        match (&self.green, &self.branch) {
            (Some(green), Some(branch)) if green.tree == branch.head.tree => &green.checks,
            _ => &[],
        }
    }

    /// The commit from which the current step reads the diff.
    pub fn diff_start<'a>(&'a self, branch: &'a Branch) -> &'a str {
        self.judged().map_or(&branch.base.commit, |proved| &proved.from)
    }

    pub fn judged(&self) -> Option<&Proved> {
        self.proved.as_ref().filter(|_| self.step().purpose() == Some(Purpose::Judge))
    }

    /// The session that the current step goes on in, if it has one.
    pub fn session(&self) -> Option<&SessionId> {
        self.sessions.get(&self.step().agent()?.session)
    }

    pub fn model(&self) -> Option<&str> {
        let step = self.step().agent()?;
        let failures = if self.role().is_some() { 0 } else { self.attempts };
        Some(self.spec.model.as_deref().unwrap_or(step.model_after(failures)))
    }

    /// Lower goes first. An item that is yet to be sized may be small, so it is not kept behind
    /// ones that are known to be larger.
    pub fn rank(&self) -> impl Ord + use<> {
        let size = self.size.unwrap_or_else(|| {
            let mut steps = self.pipeline.steps.iter();
            let will_be_sized = steps.any(|step| step.purpose() == Some(Purpose::Assess));
            if will_be_sized { Size::Small } else { Size::Medium }
        });
        (std::cmp::Reverse(self.spec.priority), size, self.id)
    }

    /// How a worker must leave the worktree, if the item is not running and it is not so yet.
    pub fn ending_needed(&self) -> Option<Ending> {
        match (self.status.is_finished(), self.hold) {
            _ if self.status == Status::Running => None,
            (_, Hold::Nothing) | (false, Hold::Branch) => None,
            (false, Hold::Unsaved) => Some(Ending::Save),
            (true, _) if self.status == Status::Done => Some(Ending::Release),
            (true, Hold::Branch | Hold::Unsaved) => Some(Ending::GiveUp),
        }
    }
}
