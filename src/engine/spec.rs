//! What was asked of an item.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Audience, Bounds, Effort, Go, HandOver};

/// What the user asked for. It never changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    pub issue: Option<Issue>,
    /// Steps to leave out, each with the reason.
    pub skip: Vec<(String, String)>,
    /// Why it waits for a person before it starts.
    pub hold: Option<Go>,
    pub stop_after_plan: bool,
    /// What orch calls its worker.
    pub alias: Option<String>,
    /// It is a message to this role.
    pub role: Option<String>,
    pub audience: Option<Audience>,
    /// It asks its role to save its memory.
    pub hands_over: Option<HandOver>,
    pub bounds: Bounds,
    /// These four are in place of the project's, or for `setup`, after it.
    pub branch: Option<String>,
    pub base: Option<String>,
    pub max_attempts: Option<u32>,
    pub setup: Vec<String>,
    /// It is neither pushed nor merged, whatever `ship` says.
    pub stays_local: bool,
    /// The keys that it had in egregore's manifest and that midwatch has no use for.
    pub foreign: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub id: String,
}
