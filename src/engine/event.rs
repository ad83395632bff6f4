//! The entries of the event log. Stored as JSON, so names and fields only ever gain.

use serde::{Deserialize, Serialize};

use super::{
    Author, Cause, CheckResult, Expect, Finding, LaunchId, Question, Quota, ReportStatus, Signal,
    Why,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    ConfigLoaded,
    ConfigBroken {
        problem: String,
    },
    Project {
        mode: String,
        reason: Option<String>,
    },
    Added {
        title: String,
    },
    Status {
        status: String,
        reason: Option<String>,
    },
    WorkerLaunched {
        launch: LaunchId,
    },
    WorkerEnded {
        launch: LaunchId,
    },
    Restarting {
        reason: String,
    },
    Branched {
        branch: String,
        base: String,
        commit: String,
    },
    StepStarted {
        step: String,
        attempt: u32,
        model: Option<String>,
    },
    Reported {
        step: String,
        status: ReportStatus,
        summary: String,
        evidence: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        question: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        options: Vec<String>,
    },
    Committed {
        step: String,
        commit: String,
    },
    Checked(CheckResult),
    Proved {
        step: String,
        attempt: u32,
        command: String,
        exit: Option<i32>,
        expect: Expect,
        holds: bool,
    },
    /// An entry of another tool's history, as it was.
    Imported {
        entry: serde_json::Value,
    },
    Reviewed {
        step: String,
        findings: Vec<Finding>,
    },
    SentBack {
        step: String,
        to: String,
        round: u32,
        reason: String,
    },
    AttemptFailed {
        step: String,
        attempt: u32,
        reason: String,
    },
    StepFinished {
        step: String,
    },
    Decision {
        step: String,
        chose: String,
        why: String,
    },
    Flagged {
        flag: String,
    },
    Denied {
        tool: String,
        input: String,
    },
    Rescued {
        reference: String,
    },
    Warning {
        text: String,
    },
    /// Something that only a person can put right. Logged once for each occurrence.
    Alert {
        text: String,
    },
    Cooldown {
        cause: Cause,
        reason: String,
        until: jiff::Timestamp,
    },
    CooldownLifted,
    Held {
        reason: String,
        until: Option<jiff::Timestamp>,
    },
    /// What held the item has let go.
    Released,
    /// What a turn cost, and the quota after it.
    Spent {
        usd: f64,
        tokens: i64,
        quota: Quota,
    },
    Relaunched,
    /// The worker has waited for a daemon.
    Idled {
        since: jiff::Timestamp,
    },
    HandedOver {
        step: String,
        why: Why,
        written_by: Author,
    },
    Disk {
        low: bool,
    },
    Collected,
    Fired {
        trigger: String,
    },
    RoleReleased {
        role: String,
    },
    Worker {
        #[serde(flatten)]
        signal: Signal,
    },
    Escalated(Question),
    Answered {
        answer: String,
    },
    Said {
        text: String,
    },
    /// The call that a person approved has been let through.
    Granted {
        tool: String,
        input: String,
    },
    Published {
        url: String,
        commit: String,
        draft: bool,
    },
    Integrated {
        onto: String,
        commit: String,
    },
    Merged {
        into: String,
        commit: String,
    },
}
