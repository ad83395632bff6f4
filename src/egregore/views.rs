//! `manifest.json` and `budget.json` in egregore's schemas, and what is said of a hand edit.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::config::Config;
use crate::engine::{Event, Item, Status};
use crate::host::files;
use crate::host::project::Location;
use crate::store::{EventView, ItemView, Page, ProjectRow, Store};
use crate::text;

const NAMES: [&str; 2] = ["manifest", "budget"];
const CHECKSUM: &str = "generated";
/// The history is what is notable among this many of the latest events.
const EVENTS_READ: i64 = 2000;
const MAX_ADVICE: usize = 5;

/// Returns what to tell the user of each hand edit that it has set aside.
pub fn write(store: &Store, project: &ProjectRow) -> Result<Vec<String>> {
    let (location, mut told) = (&project.location, Vec::new());
    let documents = store.snapshot(|| Ok([manifest(store, project)?, budget(store, project)?]))?;
    for (name, mut document) in NAMES.into_iter().zip(documents) {
        let file = location.views().join(format!("{name}.json"));
        document.insert(CHECKSUM.into(), checksum(&document).into());
        let content = serde_json::to_string_pretty(&document)? + "\n";
        if is_edited(&file) {
            let kept = file.with_extension(format!(
                "edited-{}.json",
                Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f")
            ));
            std::fs::copy(&file, &kept)?;
            told.push(advice(&kept));
        }
        location.write_view(&file, &content)?;
        // An editor leaves a finer time, so only then need the file be read.
        std::fs::File::open(file)?.set_modified(
            SystemTime::UNIX_EPOCH + Duration::from_secs(Timestamp::now().as_second() as u64),
        )?;
    }
    Ok(told)
}

/// Of the views that have been edited, and of the edits that have been set aside.
pub fn edits(location: &Location) -> Vec<String> {
    let is_edit = |name: &String| {
        NAMES.iter().any(|view| {
            name.starts_with(&format!("{view}.edited-"))
                || *name == format!("{view}.json") && is_edited(&location.views().join(name))
        })
    };
    files::names_in(&location.views())
        .into_iter()
        .filter(is_edit)
        .map(|name| advice(&location.views().join(name)))
        .collect()
}

fn checksum(document: &Map<String, Value>) -> String {
    format!(
        "by midwatch; edits are not read ({})",
        files::short_hash(&serde_json::to_vec(document).unwrap_or_default())
    )
}

fn is_edited(file: &Path) -> bool {
    let is_touched =
        file.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::mtime_nsec(&found) != 0);
    is_touched
        && !super::read_object(file).is_ok_and(|mut document| {
            document.remove(CHECKSUM).is_some_and(|sum| sum == checksum(&document))
        })
}

fn advice(file: &Path) -> String {
    let document = Value::Object(super::read_object(file).unwrap_or_default());
    let command = |item: &Value| {
        let (id, status) =
            (item["id"].as_str().unwrap_or("ID"), item["status"].as_str().unwrap_or("active"));
        let Some(real) = item["midwatch_status"].as_str() else {
            return Some(format!(
                "midwatch add {}",
                shlex::try_quote(&text::one_line(item["source_ref"].as_str()?, 200)).ok()?
            ));
        };
        let verb = match (status, real) {
            _ if status == their_status(real) => return None,
            ("paused", _) => "pause",
            ("completed" | "failed", _) => "cancel",
            (_, "paused") => "resume",
            _ => "retry",
        };
        Some(format!("midwatch {verb} {}", text::one_line(id, 20)))
    };
    let commands: Vec<_> = document["work_items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(command)
        .take(MAX_ADVICE)
        .collect();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let commands = match &commands[..] {
        [] if name.starts_with("budget") => {
            "`midwatch resume` ends a cooldown, and `midwatch pause` holds work".into()
        }
        [] => "Use midwatch add, pause, resume, retry, revise or cancel".into(),
        _ => format!("Run: {}", commands.join("; ")),
    };
    let tidy = if name.contains(".edited-") { ". Then delete that file" } else { "" };
    format!(".midwatch/{name} holds a hand edit, which midwatch does not read. {commands}{tidy}")
}

fn their_status(status: &str) -> &'static str {
    match status {
        "queued" | "running" => "active",
        "done" => "completed",
        "failed" | "cancelled" => "failed",
        _ => "paused",
    }
}

fn stamp(time: Timestamp) -> Value {
    json!(time.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string())
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(keys) = value { keys } else { Map::new() }
}

fn with_earlier(project: &ProjectRow, key: &str, own: u64) -> u64 {
    own + project.run.taken.facts.get(key).and_then(super::fields::number).map_or(0, u64::from)
}

fn manifest(store: &Store, project: &ProjectRow) -> Result<Map<String, Value>> {
    let (run, views) = (&project.run, store.current_views(project.id)?);
    let config = Config::parse(&project.config, &project.location.root)?;
    let mut items = Vec::new();
    for view in views.iter().filter(|view| view.role.is_none()) {
        if let Some(item) = store.item(view.id)? {
            items.push(work_item(&item, view, store.added_at(view.id)?, &config));
        }
    }
    let events = store.events(Page {
        scope: Some(project.id),
        item: None,
        after: store.last_event()? - EVENTS_READ,
    })?;
    let counts = store.counts(project.id)?;
    let mut manifest = run.taken.facts.clone();
    manifest.entry("created_at").or_insert(json!(store.created_at(project.id)?.map(stamp)));

    manifest.extend(object(json!({
    "project_dir": project.location.root, "work_items": items, "history": events.iter().filter_map(entry).collect::<Value>(),
    "session_count": with_earlier(project, "session_count", run.launches),
    "continuation_count": with_earlier(project, "continuation_count", run.continuations),
    "max_concurrent_worktrees": config.workers, "indefinite": !run.mode.is_bounded(),
    "mode": if run.mode.is_bounded() { "bounded" } else { "indefinite" },
    "not_listed": counts.values().sum::<u32>() as usize - views.len(), "midwatch_counts": counts,
})));
    manifest.remove(CHECKSUM);
    Ok(manifest)
}

fn work_item(item: &Item, view: &ItemView, added: Option<Timestamp>, config: &Config) -> Value {
    let (source, reference) = match view.issue {
        Some(number) => ("github-issue", format!("#{number}")),
        None => ("prompt", item.spec.task.chars().take(200).collect()),
    };
    let left_out: Vec<_> =
        item.spec.skip.iter().filter_map(|(name, _)| name.strip_prefix("quality/")).collect();
    let mut keys = object(
        json!({"source": source, "source_ref": reference, "started_at": added.map(stamp), "quality_config": if left_out.is_empty() { json!({}) } else { json!({"skip": left_out}) }}),
    );
    keys.extend(item.spec.foreign.clone());
    let failure = match &item.status {
        Status::Failed(why) => Some(&**why),
        Status::Cancelled => Some("cancelled"),
        _ => None,
    };
    let decisions: Value = item
        .decisions
        .iter()
        .map(|(step, made)| json!({"step": step, "chose": made.chose, "why": made.why}))
        .collect();
    keys.extend(object(json!({
    "id": view.id, "branch": view.branch.as_deref().unwrap_or_default(), "pipeline_stage": view.stage, "pipeline_step": view.step,
    "decisions": decisions, "attempts": view.attempts, "max_attempts": item.spec.max_attempts.unwrap_or(config.max_attempts.get()),
    "status": their_status(&view.status), "midwatch_status": view.status, "failure_reason": failure,
    "worktree_path": view.worktree.clone().unwrap_or_default(),
})));
    keys.into()
}

fn entry(view: &EventView) -> Option<Value> {
    let (event, detail) = match &view.event {
        Event::Imported { entry } => return Some(entry.clone()),
        Event::StepFinished { step } => ("advance", format!("finished {step}")),
        Event::AttemptFailed { step, .. } => ("fail", format!("failed at {step}")),
        Event::Status { status, .. } if status != "running" => {
            ("status", their_status(status).into())
        }
        Event::HandedOver { step, .. } => {
            ("continuation", format!("went on in a fresh session at {step}"))
        }
        Event::Cooldown { reason, .. } => ("rate_limit", reason.clone()),
        _ => return None,
    };
    let item: String = view.item.iter().map(|id| format!("{id} ")).collect();
    Some(json!({"timestamp": stamp(view.at), "event": event, "detail": item + &detail}))
}

fn budget(store: &Store, project: &ProjectRow) -> Result<Map<String, Value>> {
    let (account, now) = (store.account()?, Timestamp::now());
    let (started, spend) = account.ledger.last_window(now);
    let cooldown = account
        .cooldowns
        .active
        .iter()
        .filter(|cooldown| cooldown.outage.agent.is_claude())
        .map(|cooldown| cooldown.until)
        .max();
    Ok(object(json!({
        "window_type": "5h", "window_started_at": started.map(stamp), "estimated_tokens_used": spend.tokens,
        "session_count": with_earlier(project, "session_count", project.run.launches),
        "last_rate_limit_at": account.cooldowns.last_refused.map(stamp), "cooldown_until": cooldown.map(stamp),
    })))
}
