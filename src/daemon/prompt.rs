//! Writes a turn's prompt, the pull request's description and the continuation from an item.
//!
//! Only the embedded files are templates. Tasks, notes and a project's own prompts go in as
//! values, and so stay text.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::config::playbook::Playbook;
use crate::config::{Profile, Role};
use crate::engine::{Branch, Item, Nudge, Phase, Run};
use crate::host::home::Home;
use crate::remote::github::data;
use crate::runner::protocol::Site;
use crate::text;

/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 50_000;

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let load = || {
        let mut templates = Environment::new();
        templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
        templates.add_template("turn", include_str!("../../defaults/turn.md.j2"))?;
        templates.add_template("pr", include_str!("../../defaults/pr.md.j2"))?;
        templates.add_template("asides", include_str!("../../defaults/asides.md.j2"))?;
        templates.add_template("message", include_str!("../../defaults/message.md.j2"))?;
        templates.add_template("role", include_str!("../../defaults/role.md.j2"))?;
        anyhow::Ok(templates)
    };
    load().expect("the tests render the embedded templates")
});

fn render(name: &str, values: Value) -> Result<String> {
    Ok(TEMPLATES.get_template(name)?.render(Serde(values))?.trim_end().to_owned() + "\n")
}

fn nudge(item: &Item) -> Option<&Nudge> {
    if let Phase::Turn(nudge) = &item.phase { nudge.as_ref() } else { None }
}

/// A session is told the task once. One that was cut short may not have kept it.
fn needs_brief(item: &Item) -> bool {
    item.session().is_none() || nudge(item) == Some(&Nudge::Interrupted)
}

fn playbook(site: &Site) -> Playbook {
    site.captured.playbook.clone().unwrap_or_else(|| Playbook::merged(""))
}

/// With the values that a step's prompt and a role's message share.
fn render_prompt(
    name: &str,
    mut values: Value,
    item: &Item,
    site: &Site,
    run: &Run,
) -> Result<String> {
    let advice = matches!(nudge(item), Some(Nudge::Consult(_)))
        .then(|| json!({"chapters": playbook(site).others(item.step()), "answers": run.answers}));
    let shared = [
        ("item", json!(item.id)),
        ("step", json!(item.step().name)),
        ("attempt", json!(item.attempts + 1)),
        ("told", json!(item.told[if needs_brief(item) { 0 } else { item.heard }..])),
        ("grant", json!(item.grant)),
        ("feedback", json!(item.feedback)),
        ("advice", json!(advice)),
        ("nudge", json!(nudge(item))),
    ];
    shared.into_iter().for_each(|(key, value)| values[key] = value);
    render(name, values)
}

pub fn turn(item: &Item, branch: &Branch, site: &Site, run: &Run) -> Result<String> {
    let step = item.step().agent().context("the step has no prompt")?;
    let (brief, is_first) = (needs_brief(item), nudge(item).is_none());
    let (playbook, reviews) = (playbook(site), step.purpose.judges());
    let shows_diff = step.purpose.reads_diff() && (brief || is_first);
    let sent_back = (item.detour.as_ref()).map(
        |detour| json!({"step": item.pipeline.steps[detour.return_to].name, "why": detour.why}),
    );
    let chapters = playbook
        .for_step(item.step())
        .into_iter()
        .filter(|_| brief || is_first && item.attempts == 0);
    let values = json!({
        "brief": brief,
        "base": branch.base.commit,
        "diff_start": item.diff_start(branch),
        "bounds": item.spec.bounds,
        "evidence": item.step().evidence,
        "one_commit": item.step().subject.is_some(),
        "judged": item.judged().map(|proved| &proved.result),
        "sandboxed": site.config.permissions == Profile::Sandbox || !item.agent().is_claude(),
        "how_to_report": crate::agent::other::how_to_report(item.agent())?,
        "task": if brief { &*item.spec.task } else { "" },
        "acceptance": item.acceptance,
        // A reviewer judges the diff, and not its author's account of it.
        "notes": if brief && !reviews { &item.notes[..] } else { &[] },
        "description": item.description.as_ref().filter(|_| brief && reviews),
        "survey": item.survey.as_ref().filter(|_| shows_diff),
        "decisions": if reviews { item.choices() } else { Vec::new() },
        "playbook": chapters.collect::<Vec<_>>(),
        "instructions": step.prompt,
        "skill": step.skill.as_ref().filter(|_| item.agent().is_claude()).and_then(|skill| site.captured.carried.skill(skill)),
        "purpose": step.purpose,
        "changes_files": step.purpose.changes_files(),
        "checks": item.checks(&site.config.policy()),
        "sent_back": sent_back,
        "red": run.red,
        "revisions": item.revisions,
        "may_split": item.may_split(),
        "flags": item.flags(),
        "left_out": item.left_out,
        "continuation": item.continuation.as_ref().filter(|_| brief),
    });
    render_prompt("turn", values, item, site, run)
}

/// The message is given each time, since others may have come between two of its turns.
pub fn message(item: &Item, site: &Site, run: &Run) -> Result<String> {
    let reports =
        item.gathering.iter().flat_map(|gathering| &gathering.reports).map(|(role, report)| {
            report.as_ref().map_or(format!("No report came from {role}."), |report| {
                data("report", &format!("from={role:?}"), report)
            })
        });
    render_prompt(
        "message",
        json!({"task": item.spec.task, "reports": reports.collect::<Vec<_>>()}),
        item,
        site,
        run,
    )
}

/// A role's system prompt.
pub fn standing(name: &str, role: &Role, site: &Site, memory: &Path) -> Result<String> {
    let job = |other: &String| {
        Some((
            other.clone(),
            text::one_line(site.config.roles.get(other)?.instructions.trim().lines().next()?, 200),
        ))
    };
    let values = json!({
        "name": name,
        "instructions": role.instructions.trim(),
        "root": site.location.root,
        "memory": memory,
        "sandboxed": site.config.permissions == Profile::Sandbox,
        "hands_to": role.hands_to.iter().filter_map(job).collect::<Vec<_>>(),
        "queues": role.queues && site.location.has_git(),
    });
    render("role", values)
}

/// For GitHub, where an agent's words must call nobody, close no other issue and hide nothing.
pub fn pull_request(item: &Item, branch: &Branch, home: &Home) -> Result<String> {
    let written =
        description(item, branch)?.replace(&*home.root.to_string_lossy(), "$MIDWATCH_HOME");
    // The first two lines are the file's mark and the title.
    let body =
        text::head(written.splitn(3, '\n').last().unwrap_or_default().trim(), MAX_BODY_BYTES);
    let closing =
        regex_lite::Regex::new(r"(?i)\b(clos|fix|resolv)(e[sd]?)?(:?\s+\S*(?:#|/issues/)\d)")?;
    let body = closing
        .replace_all(&text::without_mentions(body), "$1\u{2060}$2\u{2060}$3")
        .replace("<!--", "<\u{2060}!--");
    Ok(item
        .spec
        .issue
        .iter()
        .map(|issue| format!("Closes #{}\n\n", issue.number))
        .collect::<String>()
        + &body)
}

pub fn description(item: &Item, branch: &Branch) -> Result<String> {
    let notes =
        || item.notes.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n\n");
    render(
        "pr",
        json!({
            "item": item.id,
            "title": item.spec.title,
            "description": item.description.clone().unwrap_or_else(notes),
            "acceptance": item.acceptance,
            "passed": item.passed(),
            "head": branch.head.commit,
            "survey": item.survey,
            "flags": item.flags(),
            "flaky": item.flaky,
            "warnings": item.warnings,
            "decisions": item.choices(),
            "branch": branch.name,
            "base_name": branch.base_name,
        }),
    )
}

pub fn continuation(item: &Item) -> Result<String> {
    let (stage, step) = item.step().stage_and_step();
    let mut file = json!(item.continuation.as_ref().context("the item has no continuation")?);
    for (key, value) in [("item", json!(item.id)), ("stage", json!(stage)), ("step", json!(step))] {
        file[key] = value;
    }
    (file["continuations"], file["generated"]) =
        (json!(item.continuations), json!("by midwatch; edits are not read"));
    Ok(serde_json::to_string_pretty(&file)? + "\n")
}
