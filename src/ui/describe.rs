//! Events and results in words. All outside text is made harmless here.

use console::{StyledObject, style};

use crate::engine::{Event, Severity};
use crate::host::project::Location;
use crate::store::{EventView, ItemView};
use crate::text::{self, count, harmless};

const WIDTH: usize = 160;

pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 { format!("${usd:.4}") } else { format!("${:.2}", usd.abs()) }
}

/// An item's status, which says so when `done` is only the agent's word.
pub fn status(view: &ItemView) -> StyledObject<&str> {
    match view.status.as_str() {
        "done" if view.verified => style("done").green(),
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
        lines.push(field(
            "step",
            &format!("{}/{} ({} of {})", view.stage, view.step, view.position, view.steps),
        ));
    }
    lines.extend(view.reason.iter().map(|reason| field("why", reason)));
    lines.extend(view.branch.iter().map(|branch| field("branch", branch)));
    if view.verified {
        lines.push(field("passed", &view.checks.join("\n")));
    } else if done {
        lines.push(field("checks", "none are configured, so nothing was verified"));
    }
    lines.extend(view.flags.iter().map(|flag| field("look", flag)));
    if done {
        lines.push(field("PR", &project.description_file(id).display().to_string()));
    }
    lines.push(field("cost", &dollars(view.cost_usd)));
    match view.status.as_str() {
        "failed" | "stalled" | "waiting" if view.branch.is_some() || view.after.is_none() => {
            lines.push(field("next", &format!("midwatch logs {id}, then midwatch retry {id}")));
        }
        "paused" => lines.push(field("next", &format!("midwatch resume {id}"))),
        _ => {}
    }
    lines.join("\n")
}

pub fn history(view: &EventView) -> String {
    format!("{:>5} {}", view.seq, line(view, "%m-%d %H:%M:%S"))
}

/// The line for an event that someone who is watching wants to see.
pub fn progress(view: &EventView) -> Option<String> {
    let routine = match &view.event {
        Event::Status { status, .. } => status == "running",
        Event::Project { mode } => mode == "running" || mode == "idle",
        Event::Decision { chose, .. } => chose == "skip",
        Event::StepStarted { model, step, .. } => model.is_none() && step.starts_with("intake/"),
        Event::ConfigLoaded
        | Event::WorkerLaunched { .. }
        | Event::WorkerEnded { .. }
        | Event::Reported { .. }
        | Event::StepFinished { .. } => true,
        _ => false,
    };
    (!routine).then(|| line(view, "%H:%M:%S"))
}

fn line(view: &EventView, time_format: &str) -> String {
    let time = text::local_time(view.at, time_format);
    let words = style(text::one_line(&words(&view.event), WIDTH));
    let words = match &view.event {
        Event::AttemptFailed { .. }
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
        Event::Project { mode } => format!("project {mode}"),
        Event::Added { title } => format!("queued: {title}"),
        Event::Status { status, reason: None } => status.clone(),
        Event::Status { status, reason: Some(reason) } => format!("{status}: {reason}"),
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
        Event::Checked(check) => {
            let verdict = if check.exit == Some(0) { "passed" } else { "failed" };
            format!("{verdict} in {:.1}s: {}", check.millis / 1000.0, check.command)
        }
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
            format!("attempt {attempt} failed: {reason}")
        }
        Event::StepFinished { step } => format!("{step} finished"),
        Event::Decision { step, chose, why } => format!("{step} decided {chose}: {why}"),
        Event::Flagged { flag } => format!("look twice: the diff {flag}"),
        Event::Denied { tool, input } => format!("denied {tool}: {input}"),
        Event::Rescued { reference } => format!("work saved in {reference}"),
        Event::Warning { text } => format!("warning: {text}"),
    }
}
