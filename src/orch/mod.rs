//! orch's protocol, files and tools. All are views of the one store, except a queue that is imported.

pub mod envelope;
pub mod files;
pub mod mcp;
pub mod queue;
mod tools;
mod workers;

use crate::engine::ItemId;
use crate::store::ItemView;

fn task_name(id: ItemId) -> String {
    format!("T{}", id.0)
}

/// In the words of orch's queue.
fn queue_status(view: &ItemView) -> &str {
    match view.status.as_str() {
        "running" if view.branch.is_none() => "spawning",
        "running" if view.position == view.steps => "awaiting_verify",
        "running" => "in_progress",
        "waiting" => "escalated",
        "paused" => "queued",
        same => same,
    }
}
