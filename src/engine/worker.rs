//! An item's worker: its launch, what its runner has recorded, and its loss.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{
    Context, Ending, Event, Hold, LaunchId, Nudge, Order, OrderId, Phase, Record, SessionId, Status,
};

/// The wait before each restart in a row. After the last, the item is stalled.
const RESTART_DELAYS: [i64; 4] = [0, 2, 10, 30];

/// The presence of a worker asks the daemon for a runner; `order` and `ending` are what that
/// runner must be told, as often as it takes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub launch: LaunchId,
    /// How many bytes of the spool have been applied.
    pub cursor: u64,
    pub last_order: OrderId,
    pub order: Option<Order>,
    pub ending: Option<Ending>,
    pub opened: bool,
    pub closed: bool,
    pub pane: Option<String>,
    pub runner_pid: Option<u32>,
    pub agent_pid: Option<u32>,
    pub session: Option<SessionId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Loading,
    Ready,
    Working,
    Draining,
    Terminated,
}

impl Worker {
    pub fn state(&self) -> WorkerState {
        match self {
            Worker { closed: true, .. } => WorkerState::Terminated,
            Worker { ending: Some(_), .. } => WorkerState::Draining,
            Worker { opened: false, .. } => WorkerState::Loading,
            Worker { order: None, .. } => WorkerState::Ready,
            Worker { order: Some(_), .. } => WorkerState::Working,
        }
    }
}

impl Context<'_> {
    pub(super) fn worker(&mut self) -> &mut Worker {
        self.item.worker.as_mut().expect("only an item with a worker is asked for it")
    }

    pub(super) fn launch(&mut self) {
        self.item.launches += 1;
        // The item's UUID is random, which makes the id random without the engine drawing one.
        let (random, _) = self.item.spec.uuid.as_u64_pair();
        let launch = LaunchId(format!("{random:016x}-{}", self.item.launches));
        self.log(Event::WorkerLaunched { launch: launch.clone() });
        self.item.worker = Some(Worker {
            launch,
            cursor: 0,
            last_order: OrderId::default(),
            order: None,
            ending: None,
            opened: false,
            closed: false,
            pane: None,
            runner_pid: None,
            agent_pid: None,
            session: None,
        });
    }

    pub(super) fn order(&mut self, order: Order) {
        let worker = self.worker();
        worker.last_order.0 += 1;
        worker.order = Some(order);
    }

    pub(super) fn read(&mut self, records: Vec<Record>, cursor: u64) {
        if cursor <= self.worker().cursor {
            return;
        }
        self.worker().cursor = cursor;
        for record in records {
            self.apply_record(record);
        }
    }

    fn apply_record(&mut self, record: Record) {
        match record {
            Record::Started { pid, pane } => {
                (self.worker().runner_pid, self.worker().pane) = (Some(pid), pane);
            }
            Record::AgentStarted { pid } => self.worker().agent_pid = Some(pid),
            Record::AgentEnded => self.worker().agent_pid = None,
            Record::Session(id) => {
                if let Some(step) = self.item.step().agent() {
                    self.item.sessions.insert(step.session.clone(), id.clone());
                }
                self.worker().session = Some(id);
            }
            Record::Spent { usd } => self.item.cost_usd += usd,
            Record::Denied { tool, input } => self.log(Event::Denied { tool, input }),
            Record::Rescued { reference } => self.log(Event::Rescued { reference }),
            Record::Finished { order, outcome } => {
                if order == self.worker().last_order && self.worker().order.take().is_some() {
                    self.finished(outcome);
                }
            }
            Record::Closed { ending, problem } => {
                self.worker().closed = true;
                self.item.hold = match (ending, self.item.hold) {
                    (Ending::Release, _) | (Ending::Save, Hold::Nothing) => Hold::Nothing,
                    (Ending::Save, Hold::Branch | Hold::Unsaved) => Hold::Branch,
                };
                if let Some(text) = problem {
                    self.log(Event::Warning { text });
                }
            }
        }
    }

    pub(super) fn gone(&mut self, problem: Option<String>) {
        let Some(worker) = self.item.worker.take() else { return };
        self.log(Event::WorkerEnded { launch: worker.launch });
        if worker.order == Some(Order::Turn) {
            self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
        }
        if !worker.closed {
            self.crashed(problem.unwrap_or_else(|| "the runner ended unexpectedly".into()));
        }
    }

    /// Counts a lost agent or runner. It is restarted, with no attempt spent.
    pub(super) fn crashed(&mut self, reason: String) {
        let delay = RESTART_DELAYS.get(self.item.crashes as usize);
        self.item.crashes += 1;
        if let Some(&seconds) = delay {
            self.item.not_before =
                Some(self.now + SignedDuration::from_secs(seconds)).filter(|time| *time > self.now);
            return self.log(Event::Restarting { reason });
        }
        let reason = format!("{reason} ({} times in a row)", self.item.crashes);
        // No more runners are started to tidy up. The files stay in the worktree.
        if self.item.worker.is_none() {
            self.item.hold = Hold::Nothing;
        }
        if self.item.status == Status::Running {
            self.set_status(Status::Stalled(reason));
        } else {
            self.log(Event::Warning { text: reason });
        }
    }
}
