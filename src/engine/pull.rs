//! An item's pull request, and the errands by which the daemon deals with the remote for it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Item, Snapshot, Status};

/// Present from the moment that an item is known to ship as a pull request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pull {
    /// The pending effect. It needs no worker, and is safe to repeat.
    pub errand: Option<Errand>,
    pub last_errand: u32,
    pub failures: u32,
    pub remote: Remote,
    /// The pull request that it builds on, and that one's branch.
    pub stacked_on: Option<(u64, String)>,
    pub opened: Option<Opened>,
    /// The commit that the remote's branch is known to hold, and since when.
    pub pushed: Option<String>,
    pub pushed_at: Timestamp,
    /// The comments that have been handed to the agent, and the last red commit that was.
    pub seen: BTreeSet<String>,
    pub red: Option<String>,
    pub fixes: u32,
    /// The head that a person has let go ahead.
    pub confirmed: Option<String>,
    /// What it waits for, or why it was not merged.
    pub note: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub trunk: String,
    /// Where the trunk was when it was last taken in.
    pub trunk_commit: String,
    /// The item's own branch there.
    pub branch: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub number: u64,
    pub url: String,
    pub state: PullState,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Draft,
    Open,
    Merged,
    Closed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Fetch the trunk, and find a free name for the branch.
    Prepare,
    /// Push the head, and make the one pull request match it.
    Publish {
        ready: bool,
    },
    Watch,
    /// Watch once more, and merge only if all is still well at that moment.
    Merge,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum News {
    Prepared(Remote),
    Published(Opened),
    /// The repository's plan has no drafts, so the pull request waits until it is ready.
    NoDrafts,
    Open(Standing),
    /// The remote has commits that the branch must take in. They have been fetched.
    BranchMoved {
        commit: String,
        base: Option<Snapshot>,
    },
    TrunkMoved {
        commit: String,
        parent_merged: bool,
    },
    Merged {
        opened: Opened,
        into: String,
        commit: String,
    },
    Closed(Opened),
    IssueClosed,
    /// The pull request changed under the errand.
    Stale,
    /// It may pass by itself.
    Failed {
        why: String,
        retry_after: Option<SignedDuration>,
    },
    /// A person must put it right.
    Refused(String),
    /// Somebody has taken commits off the remote's branch, or it was never ours.
    Rewritten,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub ci: Ci,
    /// By trusted people, with their ids, each marked as data.
    pub comments: Vec<(String, String)>,
    /// What a person has done to keep it from being merged.
    pub objection: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ci {
    Absent,
    Pending,
    Green,
    /// With what failed, and the ends of its logs.
    Red(String),
    /// It was cancelled, or waits for a person.
    Halted(String),
}

impl Pull {
    /// Its pull request, until that is merged or closed.
    pub fn live(&self) -> Option<&Opened> {
        self.opened
            .as_ref()
            .filter(|opened| matches!(opened.state, PullState::Draft | PullState::Open))
    }
}

impl Item {
    pub(super) fn has_errand(&self) -> bool {
        self.pull.as_ref().is_some_and(|pull| pull.errand.is_some())
    }

    /// The errand that the daemon should be running now, and its number.
    pub fn errand_due(&self) -> Option<(u32, &Errand)> {
        let may_go =
            matches!(self.status, Status::Queued | Status::Running) && self.not_before.is_none();
        self.pull
            .as_ref()
            .filter(|_| may_go)
            .and_then(|pull| Some((pull.last_errand, pull.errand.as_ref()?)))
    }

    /// Whether it is at rest with its head in an open pull request, so that only a look brings news.
    pub fn is_watched(&self) -> bool {
        let is_published = |pull: &Pull| {
            pull.live().is_some()
                && pull.pushed.as_ref() == self.branch.as_ref().map(|branch| &branch.head.commit)
        };
        let at_rest =
            matches!(self.status, Status::Done | Status::Waiting(super::WaitingOn::Remote(_)));
        at_rest
            && self.position + 1 == self.pipeline.steps.len()
            && self.pull.as_ref().is_some_and(is_published)
    }
}
