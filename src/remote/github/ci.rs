//! What CI says of one commit.

use std::collections::BTreeMap;

use serde_json::Value;

use super::graphql::{nodes, text};
use super::pulls::Sighting;
use super::{GitHub, trust};
use crate::engine::Ci;

const LOG_BYTES: usize = 6000;
const MAX_LOGS: usize = 4;

#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Verdict {
    /// It did not run, so it is no evidence.
    Skipped,
    Green,
    Halted,
    Red,
    Pending,
}

/// Of a check run, a check suite or a commit status.
fn verdict(check: &Value) -> Verdict {
    match check["conclusion"].as_str().or(check["state"].as_str()) {
        None | Some("PENDING" | "EXPECTED") => Verdict::Pending,
        Some("SUCCESS") => Verdict::Green,
        Some("SKIPPED" | "NEUTRAL") => Verdict::Skipped,
        Some("FAILURE" | "ERROR" | "TIMED_OUT") => Verdict::Red,
        Some(_) => Verdict::Halted,
    }
}

fn name(check: &Value) -> &str {
    check["name"].as_str().unwrap_or(text(&check["context"]))
}

impl GitHub {
    /// Logs are fetched only `with_logs`.
    pub async fn ci(&self, sighting: &Sighting, with_logs: bool) -> Ci {
        let commit = &sighting.repository["object"];
        let mut runs: Vec<&Value> = nodes(&commit["statusCheckRollup"]["contexts"]).collect();
        runs.sort_by_key(|run| run["databaseId"].as_u64());
        // A run that a newer one superseded stays in the list, as cancelled. No failure is ever set aside.
        let place = |run: &Value| {
            format!("{} {}", run["checkSuite"]["workflowRun"]["workflow"]["name"], name(run))
        };
        let newest: BTreeMap<_, _> =
            runs.iter().map(|run| (place(run), run["databaseId"].as_u64())).collect();
        runs.retain(|run| {
            run["conclusion"] != "CANCELLED" || newest[&place(run)] == run["databaseId"].as_u64()
        });
        // A workflow's later jobs have no run until they start. Other apps leave suites queued for ever.
        let workflows =
            nodes(&commit["checkSuites"]).filter(|suite| suite["app"]["slug"] == "github-actions");
        let workflows = workflows.filter(|suite| {
            ["", "ACTION_REQUIRED", "STARTUP_FAILURE"].contains(&text(&suite["conclusion"]))
        });
        let worst = runs.iter().copied().chain(workflows).map(verdict).max();
        runs.retain(|run| Some(verdict(run)) == worst);
        match worst {
            None | Some(Verdict::Skipped) => Ci::Absent,
            Some(Verdict::Green) => Ci::Green,
            Some(Verdict::Pending) => Ci::Pending,
            Some(Verdict::Halted) => {
                let names = runs
                    .iter()
                    .map(|run| format!(" ({})", crate::text::one_line(name(run), 60)))
                    .take(3)
                    .collect::<String>();
                Ci::Halted(format!(
                    "CI was cancelled, could not start or waits for approval{names}. Run it again on GitHub"
                ))
            }
            Some(Verdict::Red) => {
                let mut logs = Vec::new();
                for (index, run) in runs.iter().enumerate().take(50) {
                    let log =
                        if with_logs && index < MAX_LOGS { self.log(run).await } else { None };
                    let said = || {
                        ["title", "summary", "description"]
                            .map(|key| crate::text::head(text(&run[key]), LOG_BYTES / 4))
                            .join("\n")
                    };
                    logs.push(trust::data(
                        "ci_log",
                        &format!("failed={:?}", name(run)),
                        &log.unwrap_or_else(said),
                    ));
                }
                Ci::Red(logs.join("\n\n"))
            }
        }
    }

    /// A GitHub Actions job's log, up to its last error. What follows that is only clean-up.
    async fn log(&self, run: &Value) -> Option<String> {
        let id =
            run["databaseId"].as_u64().filter(|_| run["checkSuite"]["workflowRun"].is_object())?;
        let log = self.download(&format!("actions/jobs/{id}/logs")).await.ok()?;
        let end = log
            .rfind("##[error]")
            .map_or(log.len(), |at| log[at..].find('\n').map_or(log.len(), |line| at + line));
        let end = crate::text::tail(&log[..end], 4 * LOG_BYTES);
        let lines: Vec<_> = end
            .lines()
            .map(|line| {
                line.split_once("Z ")
                    .filter(|(time, _)| time.len() < 32)
                    .map_or(line, |(_, rest)| rest)
            })
            .collect();
        Some(crate::text::harmless(&crate::text::tail(&lines.join("\n"), LOG_BYTES)))
    }
}
