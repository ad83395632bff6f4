//! An item: what was asked, where it stands, and what it has produced.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    CheckResult, Decision, Effort, Ending, ItemId, Pipeline, Policy, ProjectId, Purpose, Report,
    SessionId, Size, Step, Survey, Worker,
};

/// What the user asked for. It never changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub uuid: Uuid,
    /// Names where the item came from, so that one source is never queued twice.
    pub source_key: Option<String>,
    pub title: String,
    pub task: String,
    pub accept: Option<String>,
    pub checks: Vec<String>,
    pub priority: i32,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub timeout: Option<SignedDuration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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

    pub status: Status,
    pub not_before: Option<Timestamp>,
    pub worker: Option<Worker>,
    pub launches: u32,
    /// Agents and runners lost since the last finished turn.
    pub crashes: u32,
    pub hold: Hold,

    pub position: usize,
    pub phase: Phase,
    /// Failures of the current step.
    pub attempts: u32,
    /// Turns of the current attempt that ended unfinished.
    pub nudges: u32,
    /// Times that the current review or command has sent work back.
    pub rounds: u32,
    pub detour: Option<Detour>,
    /// Why the last attempt failed.
    pub feedback: Option<String>,
    /// Sessions by their name in the pipeline.
    pub sessions: BTreeMap<String, SessionId>,

    pub branch: Option<Branch>,
    pub green: Option<Green>,
    pub survey: Option<Survey>,
    pub size: Option<Size>,
    pub acceptance: Option<String>,
    /// Each of these three holds the name of the step that produced it.
    pub notes: Vec<(String, String)>,
    pub decisions: Vec<(String, Decision)>,
    pub warnings: Vec<(String, String)>,
    pub failures: Vec<Failure>,
    pub description: Option<String>,
    pub cost_usd: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Waiting(WaitingOn),
    Stalled(String),
    Paused(PausedBy),
    Done,
    Failed(String),
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingOn {
    Question(String),
    /// An item that this one builds on, directly or not, failed or was cancelled.
    Dependency {
        item: ItemId,
        ended: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PausedBy {
    Item,
    Project,
}

/// What the item's worktree holds that a runner must still put in order.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Nothing,
    /// The branch is checked out there, and the files are saved.
    Branch,
    Unsaved,
}

/// What the current step needs next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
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
    Sleep,
    Ship,
}

/// Why a step gets another turn within one attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nudge {
    Interrupted,
    NoReport,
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
    pub base: Snapshot,
    pub head: Snapshot,
    /// The head when the current step began.
    pub step_start: Snapshot,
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
        Item {
            id,
            project,
            acceptance: spec.accept.clone(),
            spec: Arc::new(spec),
            pipeline,
            after: None,
            builds_on: Vec::new(),
            status: Status::Queued,
            not_before: None,
            worker: None,
            launches: 0,
            crashes: 0,
            hold: Hold::Nothing,
            position: 0,
            phase: Phase::Enter,
            attempts: 0,
            nudges: 0,
            rounds: 0,
            detour: None,
            feedback: None,
            sessions: BTreeMap::new(),
            branch: None,
            green: None,
            survey: None,
            size: None,
            notes: Vec::new(),
            decisions: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
            description: None,
            cost_usd: 0.0,
        }
    }

    pub fn step(&self) -> &Step {
        &self.pipeline.steps[self.position]
    }

    /// Whether the engine still has something to do for this item.
    pub fn is_open(&self) -> bool {
        !self.status.is_finished() || self.worker.is_some() || self.hold != Hold::Nothing
    }

    /// The project's checks, then the item's own.
    pub fn checks(&self, policy: &Policy) -> Vec<String> {
        let own = self.spec.checks.iter().filter(|check| !policy.checks.contains(check));
        policy.checks.iter().chain(own).cloned().collect()
    }

    /// The checks that midwatch saw pass on the branch's current tree.
    pub fn passed(&self) -> &[String] {
        match (&self.green, &self.branch) {
            (Some(green), Some(branch)) if green.tree == branch.head.tree => &green.checks,
            _ => &[],
        }
    }

    /// The session that the current step goes on in, if it has one.
    pub fn session(&self) -> Option<&SessionId> {
        self.sessions.get(&self.step().agent()?.session)
    }

    pub fn model(&self) -> Option<&str> {
        let step = self.step().agent()?;
        Some(self.spec.model.as_deref().unwrap_or(step.model_after(self.attempts)))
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
            (true, Hold::Branch | Hold::Unsaved) => Some(Ending::Release),
        }
    }
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Status::Queued => "queued",
            Status::Running => "running",
            Status::Waiting(_) => "waiting",
            Status::Stalled(_) => "stalled",
            Status::Paused(_) => "paused",
            Status::Done => "done",
            Status::Failed(_) => "failed",
            Status::Cancelled => "cancelled",
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Status::Waiting(WaitingOn::Question(reason))
            | Status::Stalled(reason)
            | Status::Failed(reason) => Some(reason.clone()),
            Status::Waiting(WaitingOn::Dependency { item, ended }) => Some(format!(
                "it builds on {item}, which ended {ended}; `midwatch retry {item}` sets both going"
            )),
            Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done
            | Status::Cancelled => None,
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Status::Done | Status::Failed(_) | Status::Cancelled)
    }
}

impl CheckResult {
    /// Why it failed, as the agent and the user read it.
    pub fn failure(&self) -> Option<String> {
        let how = match self.exit {
            Some(0) => return None,
            Some(code) => format!("exited with {code}"),
            None => "was ended before it finished (time limit or signal)".into(),
        };
        Some(
            format!("`{}` {how}:\n{}", self.command, self.output)
                .trim_end_matches([':', '\n'])
                .into(),
        )
    }
}
