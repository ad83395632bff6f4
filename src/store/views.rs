//! The shapes that `--json` prints. They are computed from an item whenever it is stored.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::{
    Event, Item, ItemId, LaunchId, Nudge, Opened, Order, Phase, Question, Queue, SessionId, Size,
    Status, WorkerState,
};
use crate::host::home::{Home, ItemKey};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ItemView {
    pub id: ItemId,
    pub project: PathBuf,
    pub title: String,
    pub status: String,
    pub stage: String,
    pub step: String,
    /// The current step's place in the pipeline, from 1, and the number of steps.
    pub position: usize,
    pub steps: usize,
    pub attempts: u32,
    pub rounds: u32,
    pub continuations: u32,
    /// Whether midwatch ran at least one check on the branch's tree, and all passed.
    pub verified: bool,
    pub checks: Vec<String>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    pub worktree: Option<PathBuf>,
    pub cost_usd: f64,
    pub tokens: i64,
    /// Part of the cost was reckoned from token counts, because a turn was killed.
    pub cost_estimated: bool,
    pub reason: Option<String>,
    /// When what holds the item is expected to end.
    pub until: Option<Timestamp>,
    pub rescue: Option<String>,
    /// Checks that failed and then passed on one tree.
    pub flaky: Vec<String>,
    pub merged: bool,
    /// Whether `merge --all` takes it.
    pub mergeable: bool,
    pub part_of: Option<ItemId>,
    pub flags: Vec<String>,
    pub size: Option<Size>,
    pub priority: i32,
    pub after: Option<ItemId>,
    /// What a person must do, if the item needs one.
    #[serde(default)]
    pub next: Option<String>,
    pub issue: Option<u64>,
    pub question: Option<Question>,
    pub alias: Option<String>,
    pub model: Option<String>,
    /// Its start.
    pub acceptance: Option<String>,
    pub pr: Option<Opened>,
    pub role: Option<String>,
    pub chain: Option<Link>,
}

/// An item's place in its chain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub trigger: String,
    pub root: ItemId,
    pub parent: Option<ItemId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerView {
    pub item: ItemId,
    pub launch: LaunchId,
    pub state: WorkerState,
    /// Its heartbeat has stopped.
    pub quiet: bool,
    pub pane: Option<String>,
    pub runner_pid: Option<u32>,
    pub agent_pid: Option<u32>,
    pub session_id: Option<SessionId>,
    pub action: Option<String>,
    #[serde(default)]
    pub context_tokens: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct EventView {
    pub seq: i64,
    pub at: Timestamp,
    pub item: Option<ItemId>,
    #[serde(flatten)]
    pub event: Event,
}

impl ItemView {
    /// What needs the user comes first.
    pub const STATUSES: [&str; 8] =
        ["waiting", "stalled", "failed", "running", "queued", "paused", "done", "cancelled"];
    pub const FINISHED: [&str; 3] = ["done", "failed", "cancelled"];

    /// A role's reply changes no code, so there is nothing to verify.
    pub fn is_unverified(&self) -> bool {
        self.status == "done" && !self.verified && self.role.is_none()
    }

    pub fn handle(&self) -> String {
        self.id.handle(self.alias.as_deref())
    }

    pub fn of(item: &Item, project: PathBuf, home: &Home) -> ItemView {
        let in_line = item.in_line_for.map(|queue| match queue {
            Queue::Checks => "waits for its turn to run the checks".into(),
            Queue::Merge => "waits for its turn to be merged".into(),
        });
        let (stage, step) = item.step().stage_and_step();
        ItemView {
            id: item.id,
            project,
            title: item.title(),
            question: item.question.clone(),
            alias: item.spec.alias.clone(),
            model: item.spec.model.clone(),
            acceptance: item.acceptance.as_ref().map(|text| crate::text::head(text, 400).into()),
            status: item.status.name().into(),
            stage: stage.into(),
            step: step.into(),
            position: item.position + 1,
            steps: item.pipeline.steps.len(),
            attempts: item.attempts,
            rounds: item.rounds,
            continuations: item.continuations,
            verified: !item.passed().is_empty(),
            checks: item.passed().to_vec(),
            branch: item
                .branch
                .as_ref()
                .map(|branch| branch.name.clone())
                .or(item.spec.branch.clone()),
            commit: item.branch.as_ref().map(|branch| branch.head.commit.clone()),
            worktree: item.has_worktree.then(|| home.worktree(&ItemKey::of(item))),
            cost_usd: round_usd(item.spent().usd),
            tokens: item.spent().tokens,
            cost_estimated: item.cost_estimated,
            reason: item
                .status
                .reason()
                .or(item.held.as_ref().map(|held| held.why.clone()))
                .or(in_line)
                .or(item.cancelled_because.clone())
                .or(item.pull.as_ref().and_then(|pull| pull.note.clone())),
            until: item.held.as_ref().and_then(|held| held.until).or(item.not_before.filter(
                |_| {
                    !matches!(item.status, Status::Waiting(_))
                        && item
                            .pull
                            .as_ref()
                            .is_none_or(|pull| pull.errand.is_none() || pull.failures > 0)
                },
            )),
            rescue: item.rescue.clone(),
            flaky: item.flaky.clone(),
            merged: item.landing.merged,
            // One that was imported as finished may have been merged, or turned down, elsewhere.
            mergeable: item.can_be_merged() && item.branch.is_some() && !item.landing.merged,
            part_of: item.part_of,
            flags: item.flags(),
            size: item.size,
            priority: item.spec.priority,
            after: item.after,
            issue: item.spec.issue.as_ref().map(|issue| issue.number),
            pr: item.pull.as_ref().and_then(|pull| pull.opened.clone()),
            next: item.next_step(),
            role: item.spec.role.clone(),
            chain: item.chain.as_ref().map(|chain| Link {
                trigger: chain.trigger.clone(),
                root: chain.root,
                parent: chain.parent,
            }),
        }
    }
}

impl WorkerView {
    pub fn of(item: &Item) -> Option<WorkerView> {
        item.worker.as_ref().map(|worker| WorkerView {
            item: item.id,
            launch: worker.launch.clone(),
            state: match worker.state() {
                _ if item.question.is_some() && !worker.closed => WorkerState::Escalated,
                WorkerState::Working
                    if matches!(item.phase, Phase::Turn(Some(Nudge::Consult(_)))) =>
                {
                    WorkerState::Blocked
                }
                state => state,
            },
            action: worker
                .order
                .as_ref()
                .map(|order| worker.action.clone().unwrap_or_else(|| doing(order)))
                .or(item.held.as_ref().map(|held| held.why.clone())),
            context_tokens: worker.context_tokens,
            quiet: worker.quiet,
            pane: worker.pane.clone(),
            runner_pid: worker.runner_pid,
            agent_pid: worker.agent_pid,
            session_id: worker.session.clone(),
        })
    }
}

fn doing(order: &Order) -> String {
    match order {
        Order::Locate | Order::Open => "setting up its worktree".into(),
        Order::Turn => "thinking".into(),
        Order::Command(command) => format!("running {command}"),
        Order::Check(commands) => format!("checking: {}", commands.join("; ")),
        Order::Prove(evidence) => format!("checking: {}", evidence.command),
        Order::Integrate(_) | Order::Land { .. } => "merging".into(),
        Order::Commit { .. }
        | Order::Restore(_)
        | Order::Survey
        | Order::TakeStock
        | Order::Write(_) => "saving its work".into(),
    }
}

/// Without the noise that sums of floats leave.
pub fn round_usd(usd: f64) -> f64 {
    (usd.max(0.0) * 1e6).round() / 1e6
}
