//! What the engine asks of a runner, and what comes back through the spool.

use serde::{Deserialize, Serialize};

use super::{
    Call, Evidence, Integration, Landed, OrderId, Outage, Pinned, Quota, Report, SessionId,
    Snapshot, Spend,
};

/// One piece of work for a runner. Each is safe to repeat, in this launch or a later one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Find the base commit and a free branch name. It changes nothing.
    Locate,
    /// Make or reopen the worktree, and run `setup` in a new one.
    Open,
    Turn,
    Command(String),
    Commit {
        message: String,
    },
    Check(Vec<String>),
    Prove(Evidence),
    /// Make the branch and worktree match this commit, keeping what differs in the rescue ref.
    Restore(Snapshot),
    Survey,
    /// Save the uncommitted work, and say what it is.
    TakeStock,
    Write(View),
    Integrate(String),
    /// Fast-forward the base, if it is still at this commit.
    Land {
        onto: String,
    },
}

/// A file under `.midwatch/items/<id>/`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Description,
    Continuation,
}

/// How a runner leaves the worktree. It overtakes the order in hand.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Keep the worktree's state in the rescue ref.
    Save,
    /// The same, and free the branch so that the user can check it out.
    GiveUp,
    /// Free the branch. The work is all on it.
    Release,
}

/// One line of a spool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Started {
        pid: u32,
        pane: Option<String>,
    },
    AgentStarted {
        pid: u32,
    },
    AgentEnded,
    Session(SessionId),
    /// More of a response has arrived, and this is what its tokens should cost.
    Estimated {
        spend: Spend,
        complete: bool,
    },
    /// The turn's true cost, which replaces the estimates.
    Settled(Spend),
    /// `overage` is present while requests are paid extra usage.
    Quota {
        quota: Quota,
        overage: Option<Outage>,
    },
    /// Time awake that a turn took.
    Worked(jiff::SignedDuration),
    ContextFull,
    Compacted,
    Detected(Pinned),
    /// Says which of the agent's files are not in the commit.
    LeftOut(String),
    Warning(String),
    Denied {
        tool: String,
        input: String,
        /// Absent if it is too long for a person to read.
        call: Option<Call>,
    },
    /// Written before the approved call is let through, so that it never runs twice.
    Granted,
    /// The agent has read this many of the things that it was told.
    Heard(usize),
    Doing {
        action: String,
        context_tokens: u64,
    },
    Rescued {
        reference: String,
    },
    Finished {
        order: OrderId,
        outcome: Outcome,
    },
    HungUp,
    Closed(Ending),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Located {
        branch: String,
        base_name: String,
        base: Snapshot,
        trunk: String,
        /// Of a branch that was there before.
        #[serde(default)]
        head: Option<Snapshot>,
    },
    Integrated(Integration),
    Landed(Landed),
    Opened {
        head: Snapshot,
    },
    /// A role's folders are ready.
    Entered,
    Turn(TurnEnd),
    Ran(CheckResult),
    Committed(Snapshot),
    /// The worktree holds something that cannot go into a commit, and the agent can put it right.
    Uncommittable(String),
    /// Results up to the first failure.
    Checked(Vec<CheckResult>),
    Proved {
        result: CheckResult,
        matched: bool,
    },
    Restored {
        changed: bool,
    },
    Surveyed(Survey),
    TookStock(Progress),
    Written,
    /// The order went wrong while the disk was full, so nobody is blamed for it.
    DiskFull,
    /// Something outside the agent's work is wrong, and a person must look.
    Broke(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Report(Box<Report>),
    NoReport,
    /// The turn went wrong in a way that another attempt may avoid.
    Failed(String),
    /// The provider did not serve the request.
    Unavailable(Outage),
    /// The runner stopped the turn, because its allowance or the run's time was used up.
    Stopped,
    /// The agent exited or went silent without finishing the turn.
    Crashed(String),
    SessionLost,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub command: String,
    /// Absent when it did not exit by itself.
    pub exit: Option<i32>,
    pub millis: f64,
    /// It failed, and then passed on the same tree.
    pub flaky: bool,
    /// The end of the output.
    pub output: String,
}

/// The branch's whole change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub commit: String,
    pub files: usize,
    pub added: usize,
    pub removed: usize,
    /// What a reviewer and the user should look at twice.
    pub flags: Vec<String>,
    pub edits_config: bool,
    #[serde(default)]
    pub edits_ci: bool,
    /// Absent when it is too long for a prompt.
    pub patch: Option<String>,
}

/// How far an unfinished step has got.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The worktree as it stands, uncommitted work included.
    pub tree: String,
    pub changed: Vec<String>,
    /// The last things that the agent said and did.
    pub recent: Vec<String>,
    /// How `setup` went, if a changed manifest made it run again.
    pub setup: Option<String>,
}

impl CheckResult {
    /// Why it failed, as the agent and the user read it.
    pub fn failure(&self) -> Option<String> {
        let how = match self.exit {
            Some(0) => return None,
            Some(code) => format!("exited with {code}"),
            None => "was ended before it finished".into(),
        };
        Some(
            format!("`{}` {how}:\n{}", self.command, self.output)
                .trim_end_matches([':', '\n'])
                .into(),
        )
    }
}
