//! Where an item stands, why, and what a person does about it.

use serde::{Deserialize, Serialize};

use super::ItemId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Waiting(WaitingOn),
    Stalled(String),
    /// Stalled, with a runner that has stopped answering and may yet come back.
    Quiet,
    Paused(PausedBy),
    Done,
    Failed(String),
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingOn {
    Question(String),
    /// Something of the user's stops the merge.
    Checkout(String),
    Go(Go),
    /// Something on GitHub or the remote, which midwatch cannot put right.
    Remote(String),
    /// The item has spent this, which is its whole budget.
    Budget(f64),
    /// An item that this one builds on, directly or not, failed or was cancelled.
    Dependency {
        item: ItemId,
        ended: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PausedBy {
    Item,
    Project,
    /// A person is in its session.
    Take,
}

/// Why an item goes on only when a person resumes it by its id.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Go {
    Outsider,
    Proposed,
    Plan,
    EditsCi,
    Unpublished,
    Rewritten,
    ChainLimit,
}

impl Go {
    fn explain(self) -> &'static str {
        match self {
            Go::Outsider => {
                "its issue is by someone who is not trusted. Read it as midwatch stored it, which may differ from GitHub's copy"
            }
            Go::Proposed => "it is proposed (`sources.propose`)",
            Go::Unpublished => {
                "it builds on a local branch, so pushing it would also publish that, and any commits under it that you have not pushed"
            }
            Go::Plan => "its plan is ready",
            Go::EditsCi => {
                "it edits a CI file, which would run with the repository's secrets, so it has not been pushed"
            }
            Go::Rewritten => {
                "somebody has rewritten its branch on the remote. Going on merges the two, and may bring back commits that they dropped"
            }
            Go::ChainLimit => {
                "its chain has used up `chains.max_hops` or `chains.usd`. Going on allows it as much again"
            }
        }
    }
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Status::Queued => "queued",
            Status::Running => "running",
            Status::Waiting(_) => "waiting",
            Status::Stalled(_) | Status::Quiet => "stalled",
            Status::Paused(_) => "paused",
            Status::Done => "done",
            Status::Failed(_) => "failed",
            Status::Cancelled => "cancelled",
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Status::Waiting(WaitingOn::Go(go)) => Some(go.explain().into()),
Status::Waiting(WaitingOn::Question(reason) | WaitingOn::Remote(reason))
            | Status::Stalled(reason)
            | Status::Failed(reason) => Some(reason.clone()),
            Status::Waiting(WaitingOn::Checkout(why)) => {
                Some(format!("not merged: {why}. To go on: `midwatch merge`"))
            }
            Status::Paused(PausedBy::Take) => Some("a person has taken it. If that session has ended, `midwatch resume` hands it back, given its id".into()),
            Status::Quiet => Some(
                "its runner has stopped answering. It is left alone, and goes on if it comes back"
                    .into(),
            ),
            Status::Waiting(WaitingOn::Budget(usd)) => Some(format!(
                "it has spent its budget of ${usd:.2}. Raise that with `retry --usd N`"
            )),
            Status::Waiting(WaitingOn::Dependency { item, ended }) => Some(format!(
                "it builds on {item}, which ended {ended}; `midwatch retry {item}` sets both going"
            )),
            Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done
            | Status::Cancelled => None,
        }
    }

    pub(super) fn next_step(&self, id: ItemId) -> Option<String> {
        Some(match self {
            Status::Failed(_) | Status::Stalled(_) => {
                format!("midwatch logs {id}, then midwatch retry {id} (or cancel {id})")
            }
            Status::Quiet => "midwatch recover".into(),
            Status::Waiting(WaitingOn::Go(Go::EditsCi | Go::Rewritten | Go::Unpublished)) => {
                format!("midwatch diff {id}, then midwatch resume {id} (or cancel {id})")
            }
            Status::Waiting(WaitingOn::Go(_)) => {
                format!("midwatch status {id}, then midwatch resume {id} (or cancel {id})")
            }
            Status::Waiting(WaitingOn::Remote(_)) => {
                format!("put it right, then: midwatch resume {id}")
            }
            Status::Waiting(WaitingOn::Question(_)) => {
                format!("put it right, then: midwatch retry {id}")
            }
            Status::Waiting(WaitingOn::Checkout(_)) => format!("midwatch merge {id}"),
            Status::Waiting(WaitingOn::Budget(usd)) => {
                format!("midwatch retry {id} --usd {}", (usd * 2.0).ceil())
            }
            Status::Waiting(WaitingOn::Dependency { item, .. }) => {
                format!("midwatch retry {item} (or cancel {id})")
            }
            Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done
            | Status::Cancelled => return None,
        })
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Status::Done | Status::Failed(_) | Status::Cancelled)
    }
}
