//! The shapes that `--json` prints. They are computed from an item whenever it is stored.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::{
    Event, Item, ItemId, LaunchId, Opened, Queue, SessionId, Size, Status, WorkerState,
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
    pub pr: Option<Opened>,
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
    pub fn of(item: &Item, project: PathBuf, home: &Home) -> ItemView {
        let in_line = item.in_line_for.map(|queue| match queue {
            Queue::Checks => "waits for its turn to run the checks".into(),
            Queue::Merge => "waits for its turn to be merged".into(),
        });
        let (stage, step) = item.step().stage_and_step();
        ItemView {
            id: item.id,
            project,
            title: item.spec.title.clone(),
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
            branch: item.branch.as_ref().map(|branch| branch.name.clone()),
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
            mergeable: item.can_be_merged() && !item.landing.merged,
            part_of: item.part_of,
            flags: item.flags(),
            size: item.size,
            priority: item.spec.priority,
            after: item.after,
            issue: item.spec.issue.as_ref().map(|issue| issue.number),
            pr: item.pull.as_ref().and_then(|pull| pull.opened.clone()),
            next: item.status.next_step(item.id),
        }
    }
}

impl WorkerView {
    pub fn of(item: &Item) -> Option<WorkerView> {
        item.worker.as_ref().map(|worker| WorkerView {
            item: item.id,
            launch: worker.launch.clone(),
            state: worker.state(),
            quiet: worker.quiet,
            pane: worker.pane.clone(),
            runner_pid: worker.runner_pid,
            agent_pid: worker.agent_pid,
            session_id: worker.session.clone(),
        })
    }
}

/// Without the noise that sums of floats leave.
pub fn round_usd(usd: f64) -> f64 {
    (usd.max(0.0) * 1e6).round() / 1e6
}
