//! Agent programs: how each is started, and its wire format as one event type.

pub mod claude;
pub mod scripted;

use std::path::PathBuf;

use serde_json::Value;

use crate::engine::{SessionId, TurnEnd};
use crate::host::environment::Variables;

/// All that is fixed for the life of an agent's process. A change here means a restart.
#[derive(Debug, Clone, PartialEq)]
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variables: Variables,
    pub folder: PathBuf,
    /// What the agent must confirm is in force. The scripted agent has no profile.
    pub expected: Option<Expected>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Expected {
    pub permission_mode: &'static str,
    pub sandbox: bool,
    pub settings: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// A turn begins.
    Began {
        session: SessionId,
        permission_mode: String,
        sandbox: bool,
    },
    Said(String),
    ToolCall {
        tool: String,
        input: String,
    },
    ToolResult {
        text: String,
        is_error: bool,
    },
    /// The agent waits, in silence, until this is answered.
    AsksPermission {
        request: String,
    },
    Reply {
        request: String,
        answer: Result<Value, String>,
    },
    Ended(Ended),
    /// It could not start with the settings that it was given.
    Refused(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ended {
    /// The ids of the prompts that the turn answered.
    pub prompts: Vec<String>,
    pub end: TurnEnd,
    /// The cost of the whole session so far.
    pub session_usd: f64,
    /// Refused tool calls, each with its input.
    pub denied: Vec<(String, String)>,
}
