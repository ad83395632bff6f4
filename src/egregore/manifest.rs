//! Reads `manifest.json` and `budget.json` into items. What cannot be carried over becomes a note.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::fields::{self, Fields};
use crate::config::tasks::{Origin, Task};
use crate::engine::{Decision, Import, Imported, PausedBy, Pipeline, Purpose, Status, task};
use crate::host::files;
use crate::problem::Problem;
use crate::remote::github::IssueName;

/// egregore cuts a prompt here.
const KEPT_CHARS: usize = 200;
/// They are stored again with each change to the project.
const MAX_FACT_BYTES: usize = 64_000;
const UNREAD: [(&str, &str); 7] = [
    ("continuation.json", "the manifest says where each item is"),
    ("relaunch-prompt.md", "put any house rules in midwatch.md"),
    ("repos.json", "import each repository by itself"),
    ("model-usage.json", "its figures are guesses"),
    ("learning", "put what should last in midwatch.md"),
    ("specialists", "put what should last in midwatch.md"),
    ("handoff", "run each with `midwatch night-run --item-dir`"),
];

pub struct Reading {
    pub import: Import,
    pub notes: Vec<Note>,
}

/// About the item at this place in the import, or about none.
pub type Note = (Option<usize>, String);

pub fn read(folder: &Path, pipeline: Arc<Pipeline>) -> Result<Reading, Problem> {
    let file = folder.join("manifest.json");
    let wrong = |what: String| {
        Problem::new(format!("{}: {what}", file.display()), "correct it. Nothing was imported")
    };
    let mut manifest = Fields(fields::read_object(&file)?);
    if manifest.0.contains_key("midwatch_counts") {
        return Err(Problem::new(
            format!("{} is midwatch's own view", file.display()),
            "give the folder that egregore wrote",
        ));
    }
    let (mut items, mut notes) = (Vec::new(), Vec::new());
    for key in ["work_items", "items"] {
        let listed = manifest.take(key);
        if !listed.is_array() && !listed.is_null() {
            return Err(wrong(format!("`{key}` is not a list")));
        }
        for (index, entry) in fields::list(listed).into_iter().enumerate() {
            let mut note = |text: String| notes.push((Some(items.len()), text));
            let read = Fields::of(entry)
                .ok_or("it is not an object".into())
                .and_then(|entry| item(entry, &pipeline, &mut note));
            items
                .push(read.map_err(|why| wrong(format!("entry {} of `{key}`: {why}", index + 1)))?);
        }
    }
    let history = fields::list(manifest.take("history"));
    manifest.0.retain(|key, value| {
        let fits = value.to_string().len() < MAX_FACT_BYTES;
        notes.extend(
            (!fits).then(|| (None, format!("the manifest's `{key}` is too large to keep"))),
        );
        fits
    });
    if items.is_empty() {
        notes.push((
            None,
            format!(
                "the manifest lists no `work_items`. Its keys are: {}",
                Vec::from_iter(manifest.0.keys().cloned()).join(", ")
            ),
        ));
    }
    let unread = UNREAD.iter().filter(|(name, _)| folder.join(name).exists());
    notes.extend(unread.map(|(name, why)| (None, format!("{name} is not read: {why}"))));
    let import = Import {
        pipeline,
        items,
        facts: Some(manifest.0),
        history,
        cooldown_until: cooldown(&folder.join("budget.json"))?,
        sessions: Vec::new(),
    };
    Ok(Reading { import, notes })
}

fn cooldown(file: &Path) -> Result<Option<jiff::Timestamp>, Problem> {
    let until = Fields::of_file(file)?.take("cooldown_until");
    let unreadable = || {
        Problem::new(
            format!("{}: `cooldown_until` is {until}, which is not clearly a time", file.display()),
            "write it like 2027-01-02T12:45:00Z, or as null",
        )
    };
    (!until.is_null() && until != "")
        .then(|| fields::time(&until).ok_or_else(unreadable))
        .transpose()
}

/// In lower case, with hyphens between its words.
fn word(written: Option<String>) -> Option<String> {
    written.map(|text| text.to_lowercase().replace(['_', ' '], "-"))
}

fn item(
    mut entry: Fields,
    pipeline: &Pipeline,
    note: &mut impl FnMut(String),
) -> Result<Imported, String> {
    let id = entry.text("id").ok_or("it has no `id`")?;
    let (title, body) = (entry.text("title"), entry.text("body"));
    let reference =
        entry.text("source_ref").or(title.clone()).ok_or(format!("{id} has no `source_ref`"))?;
    let source = word(entry.text("source"));
    let issue = match source.as_deref() {
        Some("github-issue") => reference.parse().ok(),
        _ => IssueName::in_task(&reference),
    }
    .map(|issue: IssueName| issue.number);
    let (position, is_known) = position(&mut entry, pipeline, note);
    let status = status(&mut entry, is_known, note);
    if issue.is_none()
        && body.is_none()
        && reference.chars().count() >= KEPT_CHARS - 1
        && status != Status::Done
    {
        note(
            "egregore kept only the start of its prompt. Give the rest with `midwatch say`".into(),
        );
    }

    let asked = issue.map_or(reference.clone(), |number| format!("Resolve GitHub issue #{number}"));
    let mut parts = Vec::from_iter(title.clone().into_iter().chain([asked]).chain(body));
    parts.dedup();
    let key = match issue {
        Some(number) => super::issue_key(number) + &id,
        None => format!("egregore:{id}:{}", files::short_hash(reference.as_bytes())),
    };
    let (skip, only) = quality(&entry, pipeline, note);
    let task = Task {
        model: entry.text("model_override"),
        skip,
        only,
        origin: Some(Origin { key, ..Origin::default() }),
        ..Task::plain(parts.join("\n\n"))
    };
    let mut spec = task.into_spec(pipeline).map_err(|problem| problem.cause)?;
    spec.branch = entry.text("branch").filter(|name| {
        let is_sound = task::is_branch_name(name);
        if !is_sound {
            note(format!("{name:?} is no name for a branch, so it gets a new one"));
        }
        is_sound
    });
    let mut count = |key: &str| {
        let written = entry.take(key);
        let read = fields::number(&written);
        if read.is_none() && !written.is_null() {
            note(format!("its `{key}`, {written}, is not a number"));
        }
        read
    };
    let attempts = count("attempts").unwrap_or(0).min(1000);
    spec.max_attempts = count("max_attempts").filter(|most| *most > 0);
    let decisions = fields::list(entry.take("decisions"))
        .into_iter()
        .map(|written| decision(written, pipeline))
        .collect();

    let source =
        source.unwrap_or_else(|| if issue.is_some() { "github-issue" } else { "prompt" }.into());
    spec.foreign = entry.0;
    spec.foreign.extend(
        [
            ("imported_id", json!(id)),
            ("source", json!(source)),
            ("source_ref", json!(issue.map_or(reference, |number| format!("#{number}")))),
        ]
        .map(|(key, value)| (key.into(), value)),
    );
    let position = if status == Status::Done { pipeline.steps.len() - 1 } else { position };
    Ok(Imported { spec, status, position, attempts, decisions })
}

/// Also whether its step is one that the pipeline has.
fn position(
    entry: &mut Fields,
    pipeline: &Pipeline,
    note: &mut impl FnMut(String),
) -> (usize, bool) {
    let (stage, step) = (word(entry.text("pipeline_stage")), word(entry.text("pipeline_step")));
    let start =
        pipeline.steps.iter().position(|known| Some(known.stage_and_step().0) == stage.as_deref());
    match step.as_deref().map(|step| pipeline.find(step)) {
        None if start.is_some() || stage.is_none() => (start.unwrap_or(0), true),
        // The findings that it was fixing were never stored.
        Some(Some(found)) if pipeline.steps[found].purpose() == Some(Purpose::Fix) => (
            pipeline.steps.iter().position(|step| step.back_to == Some(found)).unwrap_or(found),
            true,
        ),
        Some(Some(found)) => (found, true),
        None | Some(None) => {
            let start = start.unwrap_or(0);
            note(format!(
                "there is no step {}/{}, so it is at {}",
                stage.unwrap_or_default(),
                step.unwrap_or_default(),
                pipeline.steps[start].name
            ));
            (start, false)
        }
    }
}

fn status(entry: &mut Fields, has_step: bool, note: &mut impl FnMut(String)) -> Status {
    let (written, reason) = (word(entry.text("status")), entry.text("failure_reason"));
    let is_aside = matches!(
        entry.0.get("content_type").and_then(Value::as_str),
        Some("tangential_idea" | "discovery")
    );
    let doubt = match written.as_deref().unwrap_or("active") {
        "completed" | "complete" | "done" => return Status::Done,
        "failed" => {
            return Status::Failed(reason.unwrap_or_else(|| "it failed under egregore".into()));
        }
        "cancelled" | "canceled" => return Status::Cancelled,
        "active" | "pending" | "in-progress" | "paused" if is_aside => {
            "it is marked as a side idea".into()
        }
        "active" | "pending" | "in-progress" | "paused" if !has_step => {
            "its step is in doubt".into()
        }
        "active" | "pending" | "in-progress" => return Status::Queued,
        // As `dismiss` left it, so `run` goes on with it.
        "paused" => return Status::Paused(PausedBy::Project),
        other => format!("its status, {other:?}, is not known"),
    };
    note(format!("{doubt}, so it waits for `midwatch resume`"));
    Status::Paused(PausedBy::Item)
}

fn quality(
    entry: &Fields,
    pipeline: &Pipeline,
    note: &mut impl FnMut(String),
) -> (Vec<String>, Vec<String>) {
    let mut settings = entry.clone().section("quality_config");
    let mut names = |key: &str| {
        let mut names: Vec<_> =
            settings.texts(key).into_iter().filter_map(|name| word(Some(name))).collect();
        names.retain(|name| {
            let exists = pipeline
                .find(name)
                .is_some_and(|step| pipeline.steps[step].stage_and_step().0 == "quality");
            if !exists {
                note(format!("`quality_config.{key}` names {name:?}, which is no quality step"));
            }
            exists
        });
        names
    };
    (names("skip"), names("only"))
}

fn decision(written: Value, pipeline: &Pipeline) -> (String, Decision) {
    let Some(mut fields) = Fields::of(written.clone()) else {
        return (
            String::new(),
            Decision {
                chose: "note".into(),
                why: fields::text(&written).unwrap_or_else(|| written.to_string()),
            },
        );
    };
    let [step, chose, why] =
        ["step", "chose", "why"].map(|key| fields.text(key).unwrap_or_default());
    let rest =
        if fields.0.is_empty() { String::new() } else { format!(" {}", Value::Object(fields.0)) };
    (
        pipeline.find(&step).map_or(step, |known| pipeline.steps[known].name.clone()),
        Decision { chose, why: why + &rest },
    )
}

/// The number of the issue that an imported item is for.
pub fn issue_of(item: &Imported) -> Option<u64> {
    item.spec.source_key.as_ref()?.strip_prefix("egregore:#")?.split_once(':')?.0.parse().ok()
}
