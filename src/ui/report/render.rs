//! The report in each form. The three for people share one wording of each item.

use anyhow::Result;
use console::style;
use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::entry::Entry;
use super::timeline::Activity;
use super::{Report, charts};
use crate::engine::Severity;
use crate::text::{self, count, harmless};
use crate::ui::describe;

const LINE_WIDTH: usize = 600;
const CAUSE_BYTES: usize = 700;
const NOTHING: &str = "Nothing has run here yet. Start with: midwatch run \"your task\" --bounded";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Terminal,
    Markdown,
    Json,
    Html,
}

pub fn render(reports: &[Report], form: Form) -> Result<String> {
    let (name, source) = match form {
        Form::Json => {
            return Ok(json!({"generated": "by midwatch", "projects": reports}).to_string());
        }
        Form::Terminal if reports.is_empty() => return Ok(NOTHING.into()),
        Form::Terminal => return Ok(reports.iter().map(terminal).collect::<Vec<_>>().join("\n\n")),
        Form::Markdown => ("report.md", include_str!("../../../defaults/report.md.j2")),
        // The name's ending is what has every value escaped.
        Form::Html => ("report.html", include_str!("../../../defaults/report.html.j2")),
    };
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    templates.add_filter("md", |words: String| {
        text::escaped(
            &text::without_mentions(&text::one_line(&words, LINE_WIDTH)),
            "\\`*_[]<>#|&~$",
        )
    });
    templates.add_filter("fenced", |words: String| text::fenced(&words));
    templates.add_filter("length_of_time", length_of_time);
    let reports: Value = reports.iter().map(|report| wording(report, form)).collect();
    Ok(templates
        .render_named_str(name, source, Serde(json!({"reports": reports, "nothing": NOTHING})))?
        .trim_end()
        .into())
}

fn wording(report: &Report, form: Form) -> Value {
    let need = |need: &super::Need| json!({"item": need.item, "title": harmless(&need.title), "cause": shortened(&need.cause), "action": need.action});
    let item = |entry: &Entry| {
        let view = &entry.view;
        json!({"id": view.id, "status": view.status, "result": entry.result, "unverified": view.is_unverified(), "title": harmless(&view.title),
            "cost": describe::cost(view), "diff": entry.diff, "facts": facts(entry)})
    };
    json!({
        "project": harmless(&report.project),
        "period": period(report),
        "headline": report.headline,
        "needs": report.needs_you.iter().map(need).collect::<Value>(),
        "entries": report.items.iter().map(item).collect::<Value>(),
        "time": time(report).map(|(activity, words, share)| json!({"activity": activity, "words": words, "share": share})).collect::<Value>(),
        "charts": (form == Form::Html).then(|| charts::charts(report)),
    })
}

fn terminal(report: &Report) -> String {
    let mut lines = vec![
        format!("{}: {}", style(harmless(&report.project)).bold(), period(report)),
        style(&report.headline).bold().to_string(),
    ];
    lines.extend(
        (!report.needs_you.is_empty()).then(|| format!("\n{}", style("Needs you").yellow().bold())),
    );
    for need in &report.needs_you {
        lines.extend([
            harmless(&need.title),
            describe::field("why", &shortened(&need.cause)),
            describe::field("next", &need.action),
        ]);
    }
    lines.extend((!report.items.is_empty()).then(|| format!("\n{}", style("Items").bold())));
    for entry in &report.items {
        lines.push(format!(
            "{} {}: {}",
            style(entry.view.id).bold(),
            describe::status(&entry.view),
            harmless(&entry.view.title)
        ));
        lines.extend(facts(entry).iter().map(|(label, value)| describe::field(label, value)));
    }
    lines.push(format!("\n{}", style("Where the time went").bold()));
    lines.extend(time(report).map(|(_, words, share)| {
        format!("  {words:22} {share:3.0}% {}", "#".repeat((share / 4.0).round() as usize))
            .trim_end()
            .to_owned()
    }));
    lines.join("\n")
}

fn period(report: &Report) -> String {
    let [from, to] = [report.from, report.to].map(|time| text::local_time(time, "%a %d %b %H:%M"));
    let reason = report.reason.iter().map(|reason| format!(" ({reason})")).collect::<String>();
    format!("{from} to {to}, now {}{reason}", report.state)
}

fn time(report: &Report) -> impl Iterator<Item = (Activity, String, f64)> {
    let total = report.timeline.seconds.values().sum::<f64>().max(1e-9);
    report.timeline.seconds.iter().map(move |(activity, seconds)| {
        let name = json!(activity).as_str().unwrap_or_default().replace('_', " ");
        (
            *activity,
            format!("{name} {}", length_of_time(*seconds)),
            (1000.0 * seconds / total).round() / 10.0,
        )
    })
}

fn length_of_time(seconds: f64) -> String {
    match seconds.round() as u64 {
        ..10 => format!("{seconds:.1}s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
    }
}

/// The first line, and the end of the rest.
fn shortened(cause: &str) -> String {
    let (first, rest) = cause.split_once('\n').unwrap_or((cause, ""));
    harmless(
        format!("{}\n{}", text::one_line(first, LINE_WIDTH), text::tail(rest, CAUSE_BYTES))
            .trim_end(),
    )
}

fn facts(entry: &Entry) -> Vec<(&'static str, String)> {
    let (view, mut facts) = (&entry.view, Vec::new());
    let mut add = |label, value: String| facts.push((label, text::one_line(&value, LINE_WIDTH)));
    if view.status != "done" {
        add("step", describe::step(view));
    }
    describe::reason(view)
        .into_iter()
        .filter(|_| view.next.is_none())
        .for_each(|why| add("why", why));
    entry
        .reply
        .iter()
        .zip(&view.role)
        .for_each(|(reply, role)| add("reply", format!("{role}: {}", text::one_line(reply, 600))));
    view.branch.iter().for_each(|branch| add("branch", branch.clone()));
    view.pr.iter().for_each(|pr| add("PR", describe::pull_request(pr)));
    entry.diff.iter().for_each(|diff| {
        add("diff", format!("{}, +{} -{}", count(diff.files, "file"), diff.added, diff.removed))
    });
    view.rescue
        .iter()
        .filter(|_| view.status != "done")
        .for_each(|rescue| add("saved", rescue.clone()));
    entry.check_runs.iter().for_each(|run| add("check", describe::check(run)));
    if view.is_unverified() {
        add("check", "none are configured, so nothing was verified".into());
    }
    view.flags.iter().for_each(|flag| add("look", format!("the diff {flag}")));
    for finding in &entry.findings {
        let kind = match (finding.severity, finding.open) {
            (Severity::Warning, _) => "warning",
            (Severity::Blocking, true) => "blocking",
            (Severity::Blocking, false) => "blocking, since resolved",
        };
        add("review", format!("{kind}: {}", finding.text));
    }
    entry
        .decisions
        .iter()
        .for_each(|decision| add("chose", format!("{}: {}", decision.chose, decision.why)));
    for denial in &entry.denied {
        let input = text::one_line(&denial.input, 200);
        add(
            "denied",
            format!(
                "{} {input} ({}). The setting for it: {}",
                denial.tool,
                count(denial.times as usize, "time"),
                denial.allow
            ),
        );
    }
    add("cost", format!("{}, {} tokens", describe::cost(view), view.tokens));
    entry
        .action
        .iter()
        .filter(|_| view.next.is_none())
        .for_each(|action| add("next", action.clone()));
    facts
}
