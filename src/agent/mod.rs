//! Agent programs: how each is started, and its wire format as one event type.

pub mod claude;
pub mod other;
pub mod scripted;

use std::path::PathBuf;

use serde_json::Value;

use crate::engine::{Outage, Quota, Report, SessionId, Spend, TurnEnd};
use crate::host::environment::Variables;

/// Turns what an agent's process prints into events.
pub trait Adapter: Send {
    fn read(&mut self, line: &str) -> Vec<Event>;

    /// For an agent whose process ends with its turn: how that went. `None` is a crash.
    fn exited(&mut self, _code: Option<i32>, _stderr: &str) -> Option<Ended> {
        None
    }

    /// Whether it takes JSON messages for as long as it lives. Otherwise its stdin is one prompt.
    fn is_resident(&self) -> bool {
        false
    }
}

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
    /// The CLI's own words, such as an API error.
    Notice(String),
    /// Part of a response, or a running tool's heartbeat.
    Alive,
    Retrying(std::time::Duration),
    Response(Response),
    /// `overage` is present while requests are paid extra usage.
    Quota {
        quota: Quota,
        overage: Option<Outage>,
    },
    ToolCall {
        tool: String,
        input: String,
        is_report: bool,
    },
    ToolResult {
        text: String,
        is_error: bool,
    },
    /// The agent waits, in silence, until this is answered.
    AsksPermission {
        request: String,
        tool: String,
        input: Value,
    },
    Reply {
        request: String,
        answer: Result<Value, String>,
    },
    /// The conversation has been replaced by this summary.
    Compacted(String),
    Ended(Ended),
    /// It could not start with the settings that it was given.
    Refused(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ended {
    /// The ids of the prompts that the turn answered.
    pub prompts: Vec<String>,
    pub end: TurnEnd,
    /// The cost of all that the process has done and resumed, if it says.
    pub session_spend: Option<Spend>,
    /// Refused tool calls, each with its input.
    pub denied: Vec<(String, Value)>,
}

/// The token counts of one response so far. The same response is told of several times.
#[derive(Debug, Clone, PartialEq)]
pub struct Response {
    /// Its id and model. Absent for the one that is streaming.
    pub name: Option<(String, String)>,
    pub tokens: Tokens,
    /// Not a sub-agent's.
    pub is_main: bool,
    pub is_complete: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour, and costs more.
    pub cache_write_hour: u64,
    pub cache_read: u64,
}

/// The one schema for every step, with nothing in it that costs tokens and tells the agent nothing.
pub fn report_schema() -> anyhow::Result<Value> {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    Ok(serde_json::to_value(settings.into_generator().into_root_schema_for::<Report>())?)
}

impl Ended {
    pub fn with(end: TurnEnd) -> Ended {
        Ended { prompts: Vec::new(), end, session_spend: None, denied: Vec::new() }
    }
}

impl Tokens {
    /// How full the conversation was when this response was asked for.
    pub fn context(self) -> u64 {
        self.input + self.cache_write + self.cache_read
    }

    pub fn total(self) -> u64 {
        self.context() + self.output
    }

    pub fn at_least(self, other: Tokens) -> Tokens {
        Tokens {
            input: self.input.max(other.input),
            output: self.output.max(other.output),
            cache_write: self.cache_write.max(other.cache_write),
            cache_write_hour: self.cache_write_hour.max(other.cache_write_hour),
            cache_read: self.cache_read.max(other.cache_read),
        }
    }
}
