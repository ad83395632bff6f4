//! An item's worker: its launch, what its runner has recorded, and its loss.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{
    Context, EndCause, Ending, Event, Hold, LaunchId, Mode, Nudge, Order, OrderId, Permit, Phase,
    Record, SessionId, Signal, Status, Topic,
};

/// The wait before each restart of an agent in a row. After the last, the item is stalled.
const RESTART_SECONDS: [i64; 4] = [0, 2, 10, 30];
/// After this many restarts in one attempt, a response no longer breaks the row. Otherwise a command
/// that kills its agent would be asked for, and paid for, all night.
const FREE_RESTARTS: u32 = 10;
/// Runners that are lost in a row with no work done. The first few are replaced at once.
const MAX_LOSSES: u32 = 20;
const PROMPT_LOSSES: u32 = 3;
/// A pane that cannot even be opened counts as this many.
const FAILED_LAUNCH: u32 = 4;

/// The presence of a worker asks the daemon for a runner; `order` and `ending` are what that
/// runner must be told, as often as it takes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Worker {
    pub launch: LaunchId,
    /// How many bytes of the spool have been applied.
    pub cursor: u64,
    pub last_order: OrderId,
    pub order: Option<Order>,
    /// Present while the order is a turn.
    pub permit: Option<Permit>,
    pub ending: Option<Ending>,
    pub opened: bool,
    pub closed: bool,
    /// The runner left because its pane or tmux server did.
    pub hung_up: bool,
    /// Its heartbeat has stopped, but it may be alive.
    pub quiet: bool,
    /// The session has reached the point at which it is handed over.
    pub context_full: bool,
    pub on_overage: bool,
    pub pane: Option<String>,
    pub runner_pid: Option<u32>,
    pub agent_pid: Option<u32>,
    pub session: Option<SessionId>,
    /// A role's worker stays between messages.
    pub resting_since: Option<jiff::Timestamp>,
    pub started_at: Option<jiff::Timestamp>,
    /// The nonce of a ping that is yet to be answered.
    pub ping: Option<String>,
    /// The turn's latest tool call.
    pub action: Option<String>,
    pub context_tokens: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Loading,
    Ready,
    Working,
    Blocked,
    Escalated,
    Draining,
    Terminated,
}

impl WorkerState {
    pub fn name(self) -> &'static str {
        match self {
            WorkerState::Loading => "loading",
            WorkerState::Ready => "ready",
            WorkerState::Working => "working",
            WorkerState::Blocked => "blocked",
            WorkerState::Escalated => "escalated",
            WorkerState::Draining => "draining",
            WorkerState::Terminated => "terminated",
        }
    }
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
        self.run().launches += 1;
        // The item's UUID is random, which makes the id random without the engine drawing one.
        let (random, _) = self.item.spec.uuid.as_u64_pair();
        let launch = LaunchId(format!("{random:016x}-{}", self.item.launches));
        self.log(Event::WorkerLaunched { launch: launch.clone() });
        self.item.worker = Some(Worker { launch, ..Worker::default() });
    }

    pub(super) fn order(&mut self, order: Order) {
        let worker = self.worker();
        worker.last_order.0 += 1;
        (worker.order, worker.action) = (Some(order), None);
    }

    pub(super) fn read(&mut self, records: Vec<Record>, cursor: u64) {
        if cursor <= self.worker().cursor {
            return;
        }
        self.worker().cursor = cursor;
        self.heartbeat(true);
        for record in records {
            self.apply_record(record);
        }
    }

    fn apply_record(&mut self, record: Record) {
        match record {
            Record::Started { pid, pane } => {
                (self.worker().runner_pid, self.worker().pane) = (Some(pid), pane);
                self.signal(Signal::Alive);
                self.identify(None);
            }
            Record::AgentStarted { pid } => self.worker().agent_pid = Some(pid),
            Record::AgentEnded => self.worker().agent_pid = None,
            Record::Session(id) => {
                if let Some(step) = self.item.step().agent() {
                    self.item.sessions.insert(step.session.clone(), id.clone());
                }
                if let Some(state) = self.role_state() {
                    state.session = Some(id.clone());
                }
                self.worker().session = Some(id);
            }
            Record::Estimated { spend, complete } => {
                if complete && self.item.restarts < FREE_RESTARTS {
                    self.item.crashes = 0;
                }
                if complete {
                    self.item.losses = 0;
                }
                self.estimated(spend);
            }
            Record::Settled(spend) => self.settled(spend),
            Record::Quota { quota, overage } => self.quota(quota, overage),
            Record::Worked(time) => self.item.worked += time,
            Record::Detected(pinned) => {
                if self.item.pinned.is_none() {
                    self.decide(
                        "pin-checks",
                        format!("the project now has checks: {}", pinned.checks.join(", ")),
                    );
                    self.item.pinned = Some(pinned);
                }
            }
            Record::Compacted => {
                self.role_state().into_iter().for_each(|state| state.compactions += 1)
            }
            Record::ContextFull => self.worker().context_full = true,
            Record::Denied { tool, input, call } => {
                self.item.refused = call;
                self.log(Event::Denied { tool, input });
            }
            Record::Granted => {
                if let Some(call) = self.item.grant.take() {
                    self.log(Event::Granted { tool: call.tool, input: call.shown });
                }
            }
            Record::Heard(count) => self.item.heard = self.item.heard.max(count),
            Record::Doing { action, context_tokens } => {
                (self.worker().action, self.worker().context_tokens) =
                    (Some(action), context_tokens)
            }
            Record::Rescued { reference } => {
                self.item.rescue = Some(reference.clone());
                self.log(Event::Rescued { reference });
            }
            Record::LeftOut(flag) => {
                if !self.item.left_out.contains(&flag) {
                    self.item.left_out.push(flag.clone());
                    self.log(Event::Flagged { flag });
                }
            }
            Record::Warning(text) => self.log(Event::Warning { text }),
            Record::Finished { order, outcome } => {
                if order == self.worker().last_order && self.worker().order.take().is_some() {
                    self.finished(outcome);
                }
            }
            Record::HungUp => self.worker().hung_up = true,
            Record::Closed(ending) => {
                self.worker().closed = true;
                self.terminated();
                self.item.hold = match (ending, self.item.hold) {
                    (Ending::GiveUp | Ending::Release, _) | (Ending::Save, Hold::Nothing) => {
                        Hold::Nothing
                    }
                    (Ending::Save, Hold::Branch | Hold::Unsaved) => Hold::Branch,
                };
            }
        }
    }

    /// A quiet runner may be alive, so it is never failed, killed or replaced.
    pub(super) fn heartbeat(&mut self, heard: bool) {
        if let Some(nonce) = self.worker().ping.take_if(|_| heard) {
            let state = self.worker().state();
            self.signal(Signal::Pong { nonce, state });
        }
        if std::mem::replace(&mut self.worker().quiet, !heard) != heard {
            return;
        }
        if heard {
            self.signal(Signal::Alive);
        }
        self.quiet_changed(heard);
    }

    fn quiet_changed(&mut self, heard: bool) {
        match (&self.item.status, heard) {
            (Status::Running, false) => {
                self.set_status(Status::Quiet);
                self.log(Event::Alert { text: Status::Quiet.reason().unwrap_or_default() });
            }
            (Status::Quiet, true) => self.set_status(Status::Running),
            (_, false) => self.log(Event::Warning { text: "the runner does not answer".into() }),
            (_, true) => {}
        }
        // A bounded run does not wait for a quiet runner, so it may have ended meanwhile.
        if self.run.mode == Mode::Idle
            && matches!(self.item.status, Status::Running | Status::Queued)
        {
            self.run().mode = Mode::Running { bounded: true };
        }
    }

    pub(super) fn gone(&mut self, problem: Option<String>) {
        self.worker().ping = None;
        if std::mem::take(&mut self.worker().quiet) {
            self.quiet_changed(true);
        }
        if problem.is_some() {
            self.signal(Signal::Terminated { cause: EndCause::Dead });
        }
        let Some(worker) = self.item.worker.take() else { return };
        self.log(Event::WorkerEnded { launch: worker.launch });
        self.close_permit(worker.permit);
        if worker.order == Some(Order::Turn) {
            self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
        }
        if worker.closed || worker.resting_since.is_some() {
            return;
        }
        if worker.hung_up || self.run.disk_low {
            return self.restarting("the worker's pane was closed".into());
        }
        self.item.losses += if problem.is_some() { FAILED_LAUNCH } else { 1 };
        let reason = problem.unwrap_or_else(|| "the runner ended unexpectedly".into());
        match self.item.losses {
            ..=PROMPT_LOSSES => self.restart_after(SignedDuration::ZERO, reason),
            losses @ ..MAX_LOSSES => {
                let wait = SignedDuration::from_millis(50 << (losses - PROMPT_LOSSES));
                self.restart_after(wait.min(SignedDuration::from_secs(30)), reason);
            }
            MAX_LOSSES.. => {
                // No more runners are started to tidy up. The files stay in the worktree.
                self.item.hold = Hold::Nothing;
                self.stall(format!("{reason}, again and again"));
            }
        }
    }

    /// The agent exited or went silent. It is resumed, with no attempt spent.
    pub(super) fn crashed(&mut self, reason: String) {
        (self.item.crashes, self.item.restarts) = (self.item.crashes + 1, self.item.restarts + 1);
        match RESTART_SECONDS.get(self.item.crashes as usize - 1) {
            Some(seconds) => self.restart_after(SignedDuration::from_secs(*seconds), reason),
            None => self.stall(format!("{reason} ({} times in one step)", self.item.restarts)),
        }
    }

    fn restart_after(&mut self, wait: SignedDuration, reason: String) {
        self.item.not_before = wait.is_positive().then(|| self.now + wait);
        self.restarting(reason);
    }

    fn restarting(&mut self, reason: String) {
        let action =
            format!("Nothing, unless it repeats. Then see: midwatch logs {}", self.item.id);
        self.tell(self.notice(Topic::Crash, "is being restarted", &reason, &action));
        self.log(Event::Restarting { reason });
    }

    fn stall(&mut self, reason: String) {
        if self.item.status == Status::Running {
            self.set_status(Status::Stalled(reason));
        } else {
            self.log(Event::Warning { text: reason });
        }
    }
}
