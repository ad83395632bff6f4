//! What the engine knows about a project.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone)]
pub struct Project {
    pub mode: Mode,
    pub policy: Policy,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Mode {
    /// Never started, or a bounded run has ended.
    Idle,
    Running {
        bounded: bool,
    },
    /// Held by `pause`; `resume` goes on as before.
    Paused {
        bounded: bool,
    },
    Stopped,
}

/// The part of `midwatch.yaml` that decisions depend on.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub workers: usize,
    pub max_attempts: u32,
    pub checks: Vec<String>,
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

    /// The mode in which `resume` or `retry` sets work going. They never begin an endless run.
    pub fn resumed(self) -> Mode {
        match self {
            Mode::Running { bounded } | Mode::Paused { bounded } => Mode::Running { bounded },
            Mode::Idle | Mode::Stopped => Mode::Running { bounded: true },
        }
    }
}
