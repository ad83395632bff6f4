//! What commands say to the daemon: one JSON line each way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{After, Firing, Import, ItemId, Pipeline, ProjectId, Reply, Spec};
use crate::host::project::Location;
use crate::problem::Problem;

/// Room for the largest task file, with every character escaped.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Add {
        project: Registration,
        pipelines: Vec<Arc<Pipeline>>,
        items: Vec<Addition>,
    },
    Project {
        project: Registration,
        action: ProjectAction,
    },
    Import {
        project: Registration,
        import: Box<Import>,
    },
    /// Pausing and stopping need no config, so that a broken one cannot get in their way.
    Hold {
        project: ProjectId,
        stop: bool,
    },
    Item {
        id: ItemId,
        action: ItemAction,
    },
    Merge(Vec<ItemId>),
    Fire(ProjectId, Firing),
    /// A part of the project's listener keeps failing.
    Trouble(ProjectId, String),
    Reconcile,
    /// Has `doctor` run in this folder and environment, but from within the daemon's own session.
    SelfTest {
        folder: std::path::PathBuf,
        variables: crate::host::environment::Variables,
    },
    /// `gc` has freed these items' worktrees.
    Collected(Vec<ItemId>),
    /// Stop every project, then exit. The connection closes when the daemon has.
    Shutdown,
    /// The daemon sends a byte now, and one after each commit.
    Watch,
}

/// A project and the config that the command found for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Registration {
    pub location: Location,
    pub config: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Addition {
    pub spec: Spec,
    /// A position in the request's `pipelines`.
    pub pipeline: usize,
    pub after: Option<After>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ProjectAction {
    Start {
        bounded: bool,
        deadline: Option<jiff::Timestamp>,
        red: Vec<String>,
        label: Option<String>,
    },
    Resume,
    /// Only take the config and the environment that were captured.
    Refresh,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ItemAction {
    Pause,
    Resume,
    Retry {
        usd: Option<f64>,
    },
    Cancel,
    Revise(String),
    Discard,
    Reply(Reply),
    /// Refused unless the item still waits for the reason that the person has read.
    ReplyTo(Option<String>, Reply),
    Say(String),
    Ping(String),
    Take,
    HandBack,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Accepted {
    pub added: Vec<ItemId>,
    /// Items that had been queued before, from the same sources.
    #[serde(default)]
    pub known: Vec<ItemId>,
    #[serde(default)]
    pub findings: serde_json::Value,
}

pub type Response = Result<Accepted, Problem>;

pub fn unknown_item(id: ItemId) -> Problem {
    Problem::new(format!("there is no item {id}"), "list them: midwatch status --all")
}
