//! Events and results in words. All outside text is made harmless here.

use console::{StyledObject, style};
use jiff::Timestamp;

use crate::engine::{CheckResult, Event, Opened, Severity, View, Why};
use crate::host::project::Location;
use crate::store::{EventView, ItemView};
use crate::text::{self, count, harmless};

const WIDTH: usize = 160;

pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 { format!("${usd:.4}") } else { format!("${:.2}", usd.abs()) }
}

/// A tilde marks a cost that is partly estimated.
pub fn cost(view: &ItemView) -> String {
    format!("{}{}", if view.cost_estimated { "~" } else { "" }, dollars(view.cost_usd))
}

/// A local time, with its day unless that is today.
pub fn time(time: Timestamp) -> String {
    let is_today = text::local_time(time, "%F") == text::local_time(Timestamp::now(), "%F");
    text::local_time(time, if is_today { "%H:%M:%S" } else { "%a %d %b %H:%M" })
}

/// Why something waits, with the time first so that a cut line keeps it.
pub fn waiting(why: &str, until: Option<Timestamp>) -> String {
    until.map_or_else(|| why.into(), |until| format!("until {}: {why}", time(until)))
}

pub fn reason(view: &ItemView) -> Option<String> {
    let sleeps = || view.until.map(|until| format!("goes on at {}", time(until)));
    view.reason.as_ref().map(|why| waiting(why, view.until)).or_else(sleeps)
}

pub fn rescue(reference: &str) -> String {
    field("saved", reference)
}

/// A reason's first line and the end of the rest, which is where a command says what went wrong.
pub fn gist(reason: &str) -> String {
    let (first, rest) = reason.split_once('\n').unwrap_or((reason, ""));
    format!("{first} {}", text::tail(rest, WIDTH / 2))
}

pub fn verdict(view: &ItemView) -> String {
    console::strip_ansi_codes(&status(view).to_string()).into()
}

/// An item's status, which says so when `done` is only the agent's word.
pub fn status(view: &ItemView) -> StyledObject<&str> {
    match view.status.as_str() {
        "done" if view.merged && view.verified => style("done, merged").green(),
        "done" if view.merged => style("done, merged, unverified").yellow(),
        "done" if !view.is_unverified() => style("done").green(),
        "done" => style("done, unverified").yellow(),
        status @ ("failed" | "stalled") => style(status).red(),
        status @ "waiting" => style(status).yellow(),
        status @ "running" => style(status).cyan(),
        status => style(status),
    }
}

pub fn checks_and_setup(checks: &[String], setup: &[String]) -> String {
    let mut lines = vec![match checks {
        [] => field("checks", "none, so results will be unverified. Add `checks` to midwatch.yaml"),
        _ => field("checks", &checks.join("\n")),
    }];
    lines.extend((!setup.is_empty()).then(|| field("setup", &setup.join("\n"))));
    lines.join("\n")
}

/// A labelled value, with its further lines under the first.
pub fn field(label: &str, value: &str) -> String {
    format!(
        "  {:7} {}",
        format!("{label}:"),
        harmless(value).trim_end().replace('\n', "\n          ")
    )
}

/// How an item stands, and what the user does next.
pub fn result(view: &ItemView, project: &Location) -> String {
    let (id, done) = (view.id, view.status == "done");
    let mut lines =
        vec![format!("{} {}: {}", style(id).bold(), status(view), harmless(&view.title))];
    if !done {
        lines.push(field("step", &step(view)));
    }
    lines.extend(reason(view).map(|reason| field("why", &reason)));
    lines.extend(view.branch.iter().map(|branch| field("branch", branch)));
    lines.extend(view.rescue.iter().filter(|_| !done).map(|reference| rescue(reference)));
    if view.verified {
        lines.push(field("passed", &view.checks.join("\n")));
    } else if view.is_unverified() {
        lines.push(field(
            "checks",
            if view.commit.is_some() {
                "none are configured, so nothing was verified"
            } else {
                "it was imported as finished, so midwatch ran none"
            },
        ));
    }
    lines.extend(view.flaky.iter().map(|check| field("flaky", check)));
    lines.extend(view.flags.iter().map(|flag| field("look", flag)));
    if let Some(pr) = &view.pr {
        lines.push(field("PR", &pull_request(pr)));
    } else if done && view.commit.is_some() {
        lines.push(field("PR", &project.view_file(id, View::Description).display().to_string()));
    }
    lines.push(field("cost", &format!("{}, {} tokens", cost(view), view.tokens)));
    lines.extend(next_step(view).map(|next| field("next", &next)));
    lines.join("\n")
}

pub fn pull_request(pr: &Opened) -> String {
    format!("{} ({})", pr.url, serde_json::json!(pr.state).as_str().unwrap_or_default())
}

pub fn step(view: &ItemView) -> String {
    format!("{}/{} ({} of {})", view.stage, view.step, view.position, view.steps)
}

pub fn check(result: &CheckResult) -> String {
    let verdict = match result.exit {
        _ if result.flaky => "flaky, but passed",
        Some(0) => "passed",
        _ => "failed",
    };
    format!("{verdict} in {:.1}s: {}", result.millis / 1000.0, result.command)
}

pub fn next_step(view: &ItemView) -> Option<String> {
    match view.status.as_str() {
        "done" if view.mergeable => {
            Some(format!("midwatch diff {}, then merge, revise or discard", view.id))
        }
        "done" if !view.merged => view.pr.as_ref().map(|pr| format!("review and merge {}", pr.url)),
        "paused" => Some(format!("midwatch resume {}", view.id)),
        _ => view.next.clone(),
    }
}

pub fn history(view: &EventView) -> String {
    format!("{:>5} {}", view.seq, line(view, "%m-%d %H:%M:%S"))
}

/// The line for an event that someone who is watching wants to see.
pub fn progress(view: &EventView) -> Option<String> {
    let routine = match &view.event {
        Event::Status { status, .. } => status == "running",
        Event::Project { mode, .. } => mode == "running" || mode == "idle",
        Event::Decision { chose, .. } => chose == "skip",
        Event::StepStarted { model, step, .. } => model.is_none() && step.starts_with("intake/"),
        Event::ConfigLoaded
        | Event::WorkerLaunched { .. }
        | Event::WorkerEnded { .. }
        | Event::Reported { .. }
        | Event::Spent { .. }
        | Event::Worker { .. }
        | Event::Escalated(_)
        | Event::Answered { .. }
        | Event::Imported { .. }
        | Event::Released
        | Event::StepFinished { .. } => true,
        _ => false,
    };
    (!routine).then(|| line(view, "%H:%M:%S"))
}

fn line(view: &EventView, time_format: &str) -> String {
    let time = text::local_time(view.at, time_format);
    let words = style(text::one_line(&words(&view.event), WIDTH));
    let words = match &view.event {
        Event::Status { status, reason: Some(_) } if status == "done" => words.yellow(),
        Event::Alert { .. }
        | Event::Disk { low: true }
        | Event::AttemptFailed { .. }
        | Event::ConfigBroken { .. }
        | Event::Status { reason: Some(_), .. } => words.red(),
        Event::SentBack { .. }
        | Event::Flagged { .. }
        | Event::Denied { .. }
        | Event::Warning { .. } => words.yellow(),
        Event::Status { status, .. } if status == "done" => words.green(),
        _ => words,
    };
    format!("{} {:7} {words}", style(time).dim(), view.item.map(String::from).unwrap_or_default())
}

fn words(event: &Event) -> String {
    match event {
        Event::ConfigLoaded => "config loaded".into(),
        Event::ConfigBroken { problem } => format!("keeping the last good config: {problem}"),
        Event::Project { mode, reason: None } => format!("project {mode}"),
        Event::Project { mode, reason: Some(reason) } => format!("project {mode}: {reason}"),
        Event::Added { title } => format!("queued: {title}"),
        Event::Status { status, reason: None } => status.clone(),
        Event::Status { status, reason: Some(reason) } => format!("{status}: {}", gist(reason)),
        Event::WorkerLaunched { .. } => "worker launched".into(),
        Event::WorkerEnded { .. } => "worker ended".into(),
        Event::Restarting { reason } => format!("restarting: {reason}"),
        Event::Branched { branch, base, .. } => format!("branch {branch}, from {base}"),
        Event::StepStarted { step, attempt, model } => {
            let model = model.iter().map(|model| format!(" ({model})"));
            let attempt = (*attempt > 1).then(|| format!(", attempt {attempt}"));
            [step.clone()].into_iter().chain(model).chain(attempt).collect()
        }
        Event::Reported { step, status, summary, .. } => {
            format!(
                "{step} reports {}: {summary}",
                serde_json::json!(status).as_str().unwrap_or_default()
            )
        }
        Event::Committed { commit, .. } => format!("committed {}", text::head(commit, 7)),
        Event::Checked(result) => check(result),
        Event::Proved { command, expect, holds, .. } => format!(
            "the evidence {}: {command} must {}",
            if *holds { "holds" } else { "does not hold" },
            expect.name()
        ),
        Event::Imported { entry } => format!("imported: {entry}"),
        Event::Reviewed { findings, .. } if findings.is_empty() => {
            "the review found nothing".into()
        }
        Event::Reviewed { findings, .. } => {
            let blocking =
                findings.iter().filter(|finding| finding.severity == Severity::Blocking).count();
            format!("the review has {}, {blocking} blocking", count(findings.len(), "finding"))
        }
        Event::SentBack { to, round, reason, .. } => {
            format!("sent back to {to}, round {round}. {reason}")
        }
        Event::AttemptFailed { attempt, reason, .. } => {
            format!("attempt {attempt} failed: {}", gist(reason))
        }
        Event::StepFinished { step } => format!("{step} finished"),
        Event::Decision { step, chose, why } => format!("{step} decided {chose}: {why}"),
        Event::Flagged { flag } => format!("look twice: the diff {flag}"),
        Event::Denied { tool, input } => format!("denied {tool}: {input}"),
        Event::Rescued { reference } => format!("work saved in {reference}"),
        Event::Warning { text } => format!("warning: {text}"),
        Event::Alert { text } => format!("needs you: {text}"),
        Event::Cooldown { reason, until, .. } => {
            format!("cooldown {}", waiting(reason, Some(*until)))
        }
        Event::CooldownLifted => "the cooldown is over".into(),
        Event::Held { reason, until } => format!("held {}", waiting(reason, *until)),
        Event::HandedOver { why: Why::SessionLost, .. } => {
            "the session cannot be resumed; a fresh one carries on".into()
        }
        Event::HandedOver { .. } => "the context is full; a fresh session carries on".into(),
        Event::Disk { low: true } => {
            "the disk is nearly full; work waits until there is room".into()
        }
        Event::Disk { low: false } => "the disk has room again".into(),
        Event::Integrated { onto, .. } => format!("brought up to date with {onto}"),
        Event::Merged { into, commit } => {
            format!("merged: {into} is now {}", text::head(commit, 7))
        }
        Event::Released => "no longer held".into(),
        Event::Spent { usd, tokens, .. } => format!("spent {}, {tokens} tokens", dollars(*usd)),
        Event::Relaunched => "the daemon was started again after a crash".into(),
        Event::Idled { since } => format!("had waited for the daemon since {}", time(*since)),
        Event::Published { url, draft, .. } => {
            format!("published{}: {url}", if *draft { " as a draft" } else { "" })
        }
        Event::Worker { signal } => {
            format!("worker: {}", serde_json::json!(signal)["signal"].as_str().unwrap_or_default())
        }
        Event::Escalated(question) => format!("escalated: {}", question.text),
        Event::Answered { answer } => format!("answered: {answer}"),
        Event::Said { text } => format!("was told: {text}"),
        Event::Granted { tool, input } => format!("allowed once, {tool}: {input}"),
        Event::Fired { trigger } => format!("the trigger {trigger} has fired"),
        Event::RoleReleased { role } => format!("{role} was idle, and is released"),
        Event::Collected => "worktree freed".into(),
    }
}
