//! `proof.md`: how a night run went, from the event log and from git.

use std::fmt::Write;

use anyhow::Result;

use super::gate::Passed;
use super::walk;
use crate::engine::{Event, Item, Status, WaitingOn};
use crate::store::EventView;
use crate::text::{self, fenced, harmless, one_line};

const DISCARDED_BYTES: usize = 4000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Ready,
    Parked(&'static str),
    Broke(&'static str),
}

pub struct Proof<'a> {
    pub handoff: &'a Passed,
    pub item: &'a Item,
    /// Those of earlier versions of the hand-off too.
    pub events: &'a [EventView],
    /// Each one's id and message.
    pub commits: &'a [(String, String)],
    pub discarded: &'a str,
}

impl Ending {
    pub fn of(item: &Item) -> Ending {
        match &item.status {
            Status::Done => Ending::Ready,
            Status::Failed(_) if item.position + 1 == item.pipeline.steps.len() => {
                Ending::Broke("full_suite_red")
            }
            Status::Stalled(why) if why.starts_with("setup failed") => {
                Ending::Broke("setup_failed")
            }
            Status::Stalled(_) if matches!(item.phase, crate::engine::Phase::Commit(_)) => {
                Ending::Broke("commit_failed")
            }
            Status::Stalled(_) if matches!(item.phase, crate::engine::Phase::Turn(_)) => {
                Ending::Broke("agent_failed")
            }
            Status::Stalled(_) => Ending::Broke("git_failed"),
            Status::Quiet => Ending::Broke("agent_failed"),
            Status::Waiting(WaitingOn::Budget(_)) => Ending::Parked("parked_budget"),
            Status::Failed(_) | Status::Waiting(_) => Ending::Parked("parked_task"),
            Status::Queued | Status::Running | Status::Paused(_) | Status::Cancelled => {
                Ending::Parked("parked_stopped")
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Ending::Ready => "ready",
            Ending::Parked(name) | Ending::Broke(name) => name,
        }
    }
}

/// One line that Markdown shows as it is.
fn plain(words: &str) -> String {
    text::escaped(&one_line(words, 400), "\\|`*[]<>")
}

impl Proof<'_> {
    pub fn write(&self) -> Result<String> {
        let (item, ending) = (self.item, Ending::of(self.item));
        let verdict = match ending {
            Ending::Ready => "Ready",
            Ending::Parked(_) => "PARKED",
            Ending::Broke(_) => "BROKE",
        };
        let mut page =
            format!("# {verdict}: {}\n\nStatus: {}\n\n", plain(&self.handoff.item), ending.name());
        if ending != Ending::Ready {
            let reason =
                item.status.reason().unwrap_or_else(|| format!("it is {}", item.status.name()));
            writeln!(
                page,
                "It stopped at {}:\n\n{}\n",
                plain(&item.step().name),
                fenced(&harmless(&reason))
            )?;
            item.next_step().iter().try_for_each(|next| writeln!(page, "Next: {next}\n"))?;
        }
        let (spent, branch) = (
            item.spent(),
            item.branch.as_ref().map_or(&self.handoff.branch, |branch| &branch.name),
        );
        writeln!(
            page,
            "Item {}, on {}. Tokens: {} (${:.2}).\n",
            item.id,
            plain(branch),
            spent.tokens,
            spent.usd
        )?;
        page += "| Task | Attempt | Evidence command | Exit | Expect | Verdict |\n|---|---|---|---|---|---|\n";
        self.attempts().iter().try_for_each(|row| {
            writeln!(page, "| {} |", row.each_ref().map(|cell| plain(cell)).join(" | "))
        })?;

        let mut section = |title: &str, lines: Vec<String>| {
            write!(
                page,
                "\n## {title}\n\n{}\n",
                if lines.is_empty() { "None.".into() } else { lines.join("\n") }
            )
        };
        section("Dissents", self.dissents())?;
        section("Full suite", self.suite())?;
        section(
            "Discarded edits",
            Vec::from_iter(item.rescue.iter().filter(|_| !self.discarded.is_empty()).map(
                |rescue| {
                    format!(
                        "All of them are in {}.\n\n{}",
                        plain(rescue),
                        fenced(&harmless(&text::tail(self.discarded, DISCARDED_BYTES)))
                    )
                },
            )),
        )?;
        section("Committed tasks", self.committed())?;
        Ok(page)
    }

    fn committed(&self) -> Vec<String> {
        let line = |(id, message): &(String, String)| {
            let task = self
                .handoff
                .tasks
                .iter()
                .find(|task| walk::is_commit_of(self.handoff, task, message))?;
            let was_there =
                self.item.spec.skip.iter().any(|(step, _)| *step == walk::step_name(task));
            Some(format!(
                "- {} ({id}){}",
                plain(message.lines().next()?),
                if was_there {
                    ": from an earlier run, so its evidence was not run again"
                } else {
                    ""
                }
            ))
        };
        self.commits.iter().filter_map(line).collect()
    }

    fn attempts(&self) -> Vec<[String; 6]> {
        let (mut rows, mut awaits_reason) = (Vec::<[String; 6]>::new(), false);
        for EventView { item, event, .. } in self.events {
            let earlier: String = item
                .iter()
                .filter(|id| **id != self.item.id)
                .map(|id| format!(" (as {id})"))
                .collect();
            let task =
                |step: &str| step.split_once('/').map_or(step, |(_, id)| id).to_owned() + &earlier;
            match event {
                Event::Proved { step, attempt, command, exit, expect, holds } => {
                    awaits_reason = !holds;
                    rows.push([
                        task(step),
                        attempt.to_string(),
                        command.clone(),
                        exit.map_or("none".into(), |code| code.to_string()),
                        expect.name().into(),
                        if *holds { "PASS" } else { "FAIL" }.into(),
                    ]);
                }
                Event::AttemptFailed { step, attempt, reason } if step.starts_with("task/") => {
                    let verdict = format!(
                        "FAIL: {}",
                        reason.lines().next().unwrap_or_default().trim_end_matches(':')
                    );
                    match rows.last_mut().filter(|_| std::mem::take(&mut awaits_reason)) {
                        Some(row) => row[5] = verdict,
                        None => rows.push([
                            task(step),
                            attempt.to_string(),
                            "not run".into(),
                            String::new(),
                            String::new(),
                            verdict,
                        ]),
                    }
                }
                Event::Reviewed { findings, .. } => {
                    let objects = findings
                        .iter()
                        .any(|finding| finding.severity == crate::engine::Severity::Blocking);
                    rows.last_mut().into_iter().for_each(|row| {
                        row[5] +=
                            if objects { "; the judge dissents" } else { "; the judge agrees" }
                    });
                }
                Event::Escalated(_) => rows
                    .last_mut()
                    .into_iter()
                    .filter(|row| row[5] == "PASS" && self.item.judged().is_some())
                    .for_each(|row| row[5] += "; the judge blocks"),
                Event::StepStarted { .. } => awaits_reason = false,
                _ => {}
            }
        }
        rows
    }

    fn dissents(&self) -> Vec<String> {
        let of = |event: &Event| match event {
            Event::Reviewed { step, findings } => findings
                .iter()
                .map(|finding| format!("- {}: {}", plain(step), plain(&finding.text)))
                .collect(),
            _ => Vec::new(),
        };
        self.events.iter().map(|view| &view.event).flat_map(of).collect()
    }

    fn suite(&self) -> Vec<String> {
        let mut last = std::collections::BTreeMap::new();
        for view in self.events.iter().filter(|view| view.item == Some(self.item.id)) {
            if let Event::Checked(result) = &view.event {
                last.insert(&result.command, result);
            }
        }
        let lines: Vec<_> = last
            .into_values()
            .map(|result| {
                format!(
                    "- {}: exit {}{}",
                    plain(&result.command),
                    result.exit.map_or("none".into(), |code| code.to_string()),
                    if result.flaky { ", after failing once" } else { "" }
                )
            })
            .collect();
        match &lines[..] { [] if self.item.status == Status::Done => vec!["There is no `full_test`, and the project has no checks, so the whole is unverified.".into()], [] => vec!["Not reached.".into()], _ => lines }
    }
}
