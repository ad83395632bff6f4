//! Reads orch's queue file, and the task files beside it, into items.

use std::path::Path;
use std::sync::Arc;

use crate::config;
use crate::config::tasks::{self, Origin, Task};
use crate::egregore::manifest::Reading;
use crate::engine::{Import, Imported, PausedBy, Pipeline, Status};
use crate::host::files;
use crate::problem::Problem;
use crate::text::{harmless, with_plain_newlines};

/// Its number, its title and its status.
fn heading(line: &str) -> Option<(u32, &str, &str)> {
    let (name, rest) = line.trim_start_matches('#').split_once('|')?;
    let (title, status) = rest.rsplit_once('|').unwrap_or((rest, "unknown"));
    Some((name.trim().strip_prefix(['T', 't'])?.parse().ok()?, title.trim(), status.trim()))
}

fn field<'a>(lines: &[&'a str], key: &str) -> Option<&'a str> {
    let value = |line: &&'a str| {
        line.trim_start_matches(['-', '*', ' '])
            .split_once(':')
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
    };
    lines.iter().find_map(value).map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

/// What its task file says, without the front matter and the title.
fn context(
    folder: &Path,
    names: &[String],
    topic: &str,
    number: u32,
) -> Result<Option<String>, Problem> {
    let is_its = |name: &&String| {
        let rest = name
            .strip_prefix(&format!("t{topic}-"))
            .unwrap_or(name)
            .strip_prefix(&format!("T{number}"));
        rest.is_some_and(|rest| rest.starts_with(['-', '.']))
    };
    let Some(name) = names.iter().rfind(is_its) else { return Ok(None) };
    let text = config::read_text(&folder.join(name), tasks::MAX_TASK_BYTES)?;
    Ok(Some(
        text.lines().skip_while(|line| !line.starts_with("## ")).collect::<Vec<_>>().join("\n"),
    ))
}

pub fn read(
    text: &str,
    file: &Path,
    root: &Path,
    pipeline: Arc<Pipeline>,
) -> Result<Reading, Problem> {
    let wrong = |what: String, hint: &str| Problem::new(format!("{}{what}", file.display()), hint);
    if text.contains(super::files::MARK) {
        return Err(wrong(" is midwatch's own view".into(), "give the file that orch wrote"));
    }
    let text = harmless(&with_plain_newlines(text)).replace(['\u{a0}', '\u{3000}', '\t'], " ");
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let starts: Vec<usize> = (0..lines.len())
        .filter(|number| lines[*number].starts_with("## ") || heading(lines[*number]).is_some())
        .collect();
    let form = "write each task's heading like: ## T1 | Fix the login | queued";
    let Some(first) = starts.first() else { return Err(wrong(" holds no task".into(), form)) };
    let topic = field(&lines[..*first], "topic_id").unwrap_or_default().trim_matches(['"', '\'']);
    let folder = file.with_file_name("tasks");
    let (names, mut items, mut notes) = (files::names_in(&folder), Vec::new(), Vec::new());
    for (start, end) in starts.iter().zip(starts[1..].iter().chain([&lines.len()])) {
        let (number, title, written) = heading(lines[*start])
            .ok_or_else(|| wrong(format!(":{}: this is not a task's heading", start + 1), form))?;
        let field = |key| field(&lines[*start..*end], key);
        let elsewhere = field("cwd").filter(|folder| !Path::new(folder).starts_with(root));
        let mut hold = |why: String| {
            notes.push((Some(items.len()), format!("{why}, so it waits for `midwatch resume`")));
            Status::Paused(PausedBy::Item)
        };
        let status = match (&*written.to_lowercase(), elsewhere) {
            ("done" | "closed", _) => Status::Done,
            ("cancelled", _) => Status::Cancelled,
            ("failed", _) => Status::Failed(field("note").unwrap_or("it failed under orch").into()),
            ("queued", None) => Status::Queued,
            ("queued", Some(folder)) => hold(format!("it was meant for {folder}")),
            (other, _) => hold(format!(
                "it is {other} under orch, and that work stays in {}",
                field("cwd").unwrap_or("its folder")
            )),
        };
        let parts = [title.to_owned()]
            .into_iter()
            .chain(context(&folder, &names, topic, number)?)
            .chain(field("note").map(|note| format!("Note: {note}")));
        let origin = Origin {
            key: format!("orch:{topic}:T{number}:{}", files::short_hash(title.as_bytes())),
            ..Origin::default()
        };
        let task = Task {
            accept: field("acceptance").map(String::from),
            model: field("model").map(String::from),
            alias: field("worker")
                .and_then(|worker| tasks::alias(worker.split('/').next()?.trim()).ok()),
            origin: Some(origin),
            ..Task::plain(parts.collect::<Vec<_>>().join("\n\n"))
        };
        let mut spec = task
            .into_spec(&pipeline)
            .map_err(|problem| wrong(format!(":{}: {}", start + 1, problem.cause), form))?;
        spec.foreign.insert("imported_id".into(), format!("T{number}").into());
        let position = if status == Status::Done { pipeline.steps.len() - 1 } else { 0 };
        items.push(Imported { spec, status, position, ..Imported::default() });
    }
    Ok(Reading { import: Import { pipeline, items, ..Import::default() }, notes })
}
