//! Holds one turn to the terms that it was given: its allowance, its silence and its context.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::protocol::Turn;
use crate::agent::claude::price;
use crate::agent::{Event, Response, Tokens};
use crate::engine::{AgentName, Call, Outage, Quota, Spend, TurnEnd};
use crate::host::git::Staged;

/// A running tool beats only every 30 seconds, and a new process needs time to start.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// The hand-over comes at least this long before the CLI would compact.
const COMPACTION_MARGIN: u64 = 40_000;
/// How many responses an agent that was asked to wrap up may still make.
const WRAP_UP_RESPONSES: u32 = 5;

pub struct Watch<'a> {
    turn: &'a Turn,
    started: Instant,
    /// When the model or a tool last showed life, and what announced retries have added since.
    heard: Instant,
    excused: Duration,
    /// Until the turn begins, and while a tool runs.
    patient: bool,
    counted: HashMap<String, Tokens>,
    streaming: Option<(String, String)>,
    usd: f64,
    quota: Option<(Quota, Quota)>,
    overage: Option<Outage>,
    /// The last tool call was the report, which is about to end the turn.
    pub reporting: bool,
    responding: bool,
    /// An agent that is not resident has said something, which may be its report.
    is_answering: bool,
    tools_running: u32,
    /// Staging that began with the report, while the CLI was still ending the turn.
    pub staging: Option<JoinHandle<anyhow::Result<Staged>>>,
    /// Tools that have been called since then.
    pub calls_since_staging: u32,
    pub fill: u64,
    pub last_said: String,
    pub grant: Option<Call>,
    /// How many of the things that people have said were sent, and the messages yet to be answered.
    pub told: usize,
    pub unanswered: Vec<String>,
    /// Responses since the agent was asked to wrap up.
    pub wrapping_up: Option<u32>,
}

impl<'a> Watch<'a> {
    pub fn new(turn: &'a Turn) -> Watch<'a> {
        let now = Instant::now();
        Watch {
            turn,
            started: now,
            heard: now,
            excused: Duration::ZERO,
            patient: true,
            counted: HashMap::new(),
            streaming: None,
            usd: 0.0,
            quota: None,
            overage: None,
            reporting: false,
            responding: false,
            is_answering: false,
            tools_running: 0,
            staging: None,
            calls_since_staging: 0,
            fill: 0,
            last_said: String::new(),
            grant: turn.grant.clone(),
            told: turn.told,
            unanswered: Vec::new(),
            wrapping_up: None,
        }
    }

    /// The monotonic clock stands still while the machine sleeps, so sleep is never a hang.
    pub fn silent_at(&self) -> Instant {
        let patience = match self.turn.agent {
            // These give no sign of life while they work, so only the time limits hold.
            AgentName::Command => self.turn.time_left + LEAST_PATIENCE,
            AgentName::Codex | AgentName::Gemini if self.tools_running > 0 => {
                self.turn.time_left + LEAST_PATIENCE
            }
            _ if self.patient => self.turn.silence.max(LEAST_PATIENCE),
            _ => self.turn.silence,
        };
        self.heard + self.excused + patience
    }

    /// Time that was spent on the step, and not on waiting for an API that never answered.
    pub fn worked(&self) -> Duration {
        self.heard - self.started
    }

    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::Retrying(delay) => return self.excused += *delay,
            Event::Notice(_)
            | Event::Ended(_)
            | Event::Reply { .. }
            | Event::Refused(_)
            | Event::AsksPermission { .. } => return,
            Event::Quota { quota, overage } => {
                self.quota = Some((self.quota.map_or(*quota, |(first, _)| first), *quota));
                self.overage = overage.clone().filter(|_| !self.turn.allowance.overage);
                return;
            }
            Event::Began { .. } => self.patient = false,
            Event::ToolResult { is_error, .. } => {
                (self.patient, self.responding) = (false, false);
                self.reporting &= !is_error;
                self.tools_running = self.tools_running.saturating_sub(1);
            }
            Event::ToolCall { is_report, .. } => {
                (self.patient, self.reporting) = (true, *is_report);
                (self.tools_running, self.is_answering) = (self.tools_running + 1, false);
                self.calls_since_staging += u32::from(self.staging.is_some());
            }
            Event::Response(response) if response.is_main => {
                self.responding = !response.is_complete
            }
            Event::Said(text) => {
                self.last_said.clone_from(text);
                self.is_answering = !self.turn.agent.is_claude();
            }
            Event::Alive | Event::Compacted(_) | Event::Response(_) => {}
        }
        (self.heard, self.excused) = (Instant::now(), Duration::ZERO);
    }

    /// What this news of a response adds to the turn's cost. `scale` corrects the price table.
    pub fn count(&mut self, response: &Response, scale: f64) -> Spend {
        if response.is_main && response.name.is_some() {
            (self.streaming, self.fill) = (response.name.clone(), response.tokens.context());
        }
        let Some((id, model)) = response.name.as_ref().or(self.streaming.as_ref()) else {
            return Spend::default();
        };
        let before = self.counted.get(id).copied().unwrap_or_default();
        let after = before.at_least(response.tokens);
        self.counted.insert(id.clone(), after);
        let usd = scale * (price::usd(model, after) - price::usd(model, before));
        self.usd += usd;
        if response.is_main && response.is_complete {
            self.wrapping_up.iter_mut().for_each(|responses| *responses += 1);
        }
        Spend { usd, tokens: (after.total() - before.total()) as i64 }
    }

    /// Whether the files are as the turn will leave them, unless it calls another tool after all.
    pub fn may_stage(&self) -> bool {
        self.turn.commits && self.reporting && self.tools_running == 1 && self.staging.is_none()
    }

    pub fn estimated_usd(&self) -> f64 {
        self.usd
    }

    /// Whether the process must end with the turn. A request to wrap up that the turn never took
    /// would start a paid turn of its own, and only a new process is sure to tell of overage again.
    pub fn spoils_the_process(&self) -> bool {
        self.wrapping_up.is_some() || self.overage.is_some() || !self.unanswered.is_empty()
    }

    /// Why the turn must stop now, if it must. A response is paid for once it has begun, so the
    /// turn stops between two of them, and not when its report is about to end it anyway.
    pub fn must_stop(&self) -> Option<TurnEnd> {
        if self.responding || self.reporting || self.is_answering {
            None
        } else if let Some(outage) = &self.overage {
            Some(TurnEnd::Unavailable(outage.clone()))
        } else if self.turn.allowance.is_spent(self.usd, self.quota, Timestamp::now()) {
            Some(TurnEnd::Stopped)
        } else {
            self.wrapping_up
                .filter(|responses| *responses > WRAP_UP_RESPONSES)
                .map(|_| TurnEnd::NoReport)
        }
    }

    /// `compacts_at` is the CLI's own threshold, once it is known.
    pub fn is_full(&self, compacts_at: Option<u64>) -> bool {
        let ahead_of_cli =
            compacts_at.map_or(u64::MAX, |tokens| tokens.saturating_sub(COMPACTION_MARGIN));
        let Some(threshold) = self.turn.hand_over_at.map(|tokens| tokens.min(ahead_of_cli)) else {
            return false;
        };
        // A fresh session would start as full as this one, so the CLI's compaction must serve.
        let task_fills_it = self.turn.task_tokens > threshold / 2;
        self.fill >= threshold && !task_fills_it
    }
}
