//! What the engine knows about a project.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{AgentName, Billing, Budget, Look, Outbox, RoleState, Routing, Taken, Team};

#[derive(Debug, Clone, PartialEq)]
pub struct Project {
    pub run: Run,
    pub policy: Policy,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub mode: Mode,
    /// Why midwatch itself paused or stopped the project.
    pub reason: Option<String>,
    /// When work winds down.
    pub deadline: Option<Timestamp>,
    /// The cause of the latest failures, and how many items in a row it ended.
    pub streak: Option<(String, u32)>,
    pub disk_low: bool,
    /// What was red on the base when the run was started with `--allow-red`.
    pub red: Vec<String>,
    /// When `run` last started it, which is where the report begins.
    pub began: Option<Timestamp>,
    /// Something has happened that no report has told yet.
    pub report_due: bool,
    pub digest_at: Option<Timestamp>,
    pub outbox: Outbox,
    pub look: Look,
    /// The latest questions that people have answered, with the answers.
    pub answers: Vec<(String, String)>,
    pub roles: BTreeMap<String, RoleState>,
    /// When each schedule next fires.
    pub due: BTreeMap<String, Timestamp>,
    /// The keys of the latest messages and buttons from Slack.
    pub heard: Vec<String>,
    pub taken: Taken,
    /// Of all its items together.
    pub launches: u64,
    pub continuations: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Mode {
    /// Never started, or a bounded run has ended.
    #[default]
    Idle,
    Running {
        bounded: bool,
    },
    /// `resume` goes on as before.
    Paused {
        bounded: bool,
    },
    Stopped,
}

/// The part of a project's settings that decisions depend on.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub workers: usize,
    pub max_attempts: u32,
    pub checks: Vec<String>,
    pub budget: Budget,
    pub billing: Billing,
    pub parallel_checks: usize,
    /// Every item goes through the merge queue.
    pub merges: bool,
    pub notify: Routing,
    pub ship: Shipping,
    pub has_sources: bool,
    /// One of its own.
    pub has_playbook: bool,
    pub look_every: SignedDuration,
    pub team: Team,
    /// The other agents that the config names now, and that can be used here.
    pub agents: BTreeSet<AgentName>,
}

/// Which items ship as pull requests, and on what terms those are merged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shipping {
    pub issues: bool,
    pub others: bool,
    pub auto_merge: bool,
    /// How long CI has to show itself after a push, and to finish.
    pub ci_start: SignedDuration,
    pub ci_limit: SignedDuration,
}

impl Shipping {
    pub fn is_pull(self, is_issue: bool) -> bool {
        if is_issue { self.issues } else { self.others }
    }
}

impl Run {
    /// Counts an item that failed or stalled.
    pub(super) fn count_failure(&mut self, reason: &str) {
        // Times, ids and paths differ between items that fail for one cause, and all hold digits.
        let lines: Vec<&str> = reason.lines().collect();
        let ends = lines.iter().take(1).chain(lines.iter().skip(1).rev().take(5));
        let words = ends.flat_map(|line| line.split_whitespace());
        let cause: String =
            words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
        let earlier = self.streak.take().filter(|(known, _)| *known == cause);
        self.streak = Some((cause, earlier.map_or(0, |(_, count)| count) + 1));
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Idle => "idle",
            Mode::Running { .. } => "running",
            Mode::Paused { .. } => "paused",
            Mode::Stopped => "stopped",
        }
    }

    pub fn is_running(self) -> bool {
        matches!(self, Mode::Running { .. })
    }

    /// Whether the run would be bounded if it went on. `resume` and `retry` never begin an endless one.
    pub fn is_bounded(self) -> bool {
        match self {
            Mode::Running { bounded } | Mode::Paused { bounded } => bounded,
            Mode::Idle | Mode::Stopped => true,
        }
    }
}
