//! Reads a hand-off folder's four files. Only their front matter counts.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::fields::{self, Fields};
use super::gate::{Refusal, Tier};
use crate::config;
use crate::host::files;

const MAX_BYTES: u64 = 1 << 20;
const MAX_TASKS: usize = 200;
const FILES: [(&str, &[&str]); 4] = [
    ("requirements", &["acceptance"]),
    ("design", &["risk", "traces"]),
    ("tasks", &["tasks"]),
    (
        "handoff",
        &[
            "title",
            "base_branch",
            "branch",
            "scope",
            "commands",
            "budget",
            "implementer",
            "babysitter",
        ],
    ),
];

/// As it was written. The gate has yet to say whether it is safe and makes sense.
#[derive(Debug, Clone, PartialEq)]
pub struct HandOff {
    pub item: String,
    pub title: String,
    pub base: String,
    pub branch: String,
    pub worktree: Option<String>,
    /// Each criterion's id and statement, and the tasks that each id is traced to.
    pub acceptance: Vec<(String, String)>,
    pub traces: BTreeMap<String, Vec<String>>,
    pub tasks: Vec<Task>,
    pub allow_paths: Vec<String>,
    pub spec_ref: Option<String>,
    pub commands: BTreeMap<String, Vec<String>>,
    /// `max_diff_lines` and the keys of `budget` that are set.
    pub limits: BTreeMap<&'static str, Value>,
    pub provider: Option<String>,
    pub judge_model: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub id: String,
    pub title: String,
    pub change: String,
    pub files: Vec<String>,
    pub depends_on: Vec<String>,
    pub command: Option<String>,
    pub expect: String,
    pub matches: Option<String>,
}

/// With each line where it was, so that an error names the right one.
fn front_matter(text: &str) -> Option<String> {
    let lines: Vec<&str> = text.lines().collect();
    let start = lines
        .iter()
        .position(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .filter(|start| lines[*start].trim() == "---")?
        + 1;
    let length =
        lines[start..].iter().position(|line| ["---", "..."].contains(&line.trim_end()))?;
    Some("\n".repeat(start) + &lines[start..][..length].join("\n") + "\n")
}

fn read_file(
    path: &Path,
    name: &str,
    required: &[&str],
    problems: &mut Vec<String>,
) -> Option<Fields> {
    let mut problem = |what: String| problems.push(format!("{name}.md: {what}"));
    let read = || {
        let text = config::read_text(path, MAX_BYTES).map_err(|problem| problem.cause)?;
        let yaml = front_matter(&crate::text::with_plain_newlines(&text))
            .ok_or("it has no front matter between two `---` lines at its top")?;
        let value = config::parse_yaml(&yaml, Path::new("line")).map_err(|problem| {
            format!("{} ({})", problem.cause.replacen(':', " ", 1), problem.hint)
        })?;
        Fields::of(value).ok_or_else(|| "its front matter is not `key: value` lines".to_owned())
    };
    let mut fields = read().map_err(&mut problem).ok()?;
    let schema = format!("nightshift/{name}@1");
    if fields.text("schema").is_none_or(|written| !written.eq_ignore_ascii_case(&schema)) {
        problem(format!("`schema` must be {schema}"));
    }
    for key in required.iter().chain(&["item"]) {
        if !fields.0.keys().any(|written| written.eq_ignore_ascii_case(key)) {
            problem(format!("`{key}` is missing"));
        }
    }
    Some(fields)
}

pub fn read(folder: &Path) -> Result<HandOff, Refusal> {
    let names = files::names_in(folder);
    let find = |name: &str| {
        let wanted = format!("{name}.md");
        names
            .iter()
            .filter(|found| found.eq_ignore_ascii_case(&wanted))
            .max()
            .map(|found| folder.join(found))
    };
    Tier::Missing.refuse(
        FILES
            .iter()
            .filter(|(name, _)| find(name).is_none())
            .map(|(name, _)| format!("{name}.md is not in {}", folder.display()))
            .collect(),
    )?;

    let mut problems = Vec::new();
    let mut all =
        FILES.map(|(name, required)| read_file(&find(name)?, name, required, &mut problems));
    let items: Vec<_> = FILES
        .iter()
        .zip(&mut all)
        .filter_map(|((name, _), fields)| Some((name, fields.as_mut()?.text("item")?)))
        .collect();
    if items.iter().any(|(_, item)| *item != items[0].1) {
        let each: Vec<_> =
            items.iter().map(|(name, item)| format!("{item} in {name}.md")).collect();
        problems.push(format!("the files name different items: {}", each.join(", ")));
    }
    let is_sound = problems.is_empty();
    let [mut requirements, mut design, mut tasks, mut handoff] = all.map(Option::unwrap_or_default);
    let mut entries = |value: Value, place: &str| -> Vec<(String, Fields)> {
        let entry = |(index, value)| {
            let found = Fields::of(value).and_then(|mut fields| Some((fields.text("id")?, fields)));
            problems.extend(
                found.is_none().then(|| format!("{place}: entry {} has no `id`", index + 1)),
            );
            found
        };
        fields::list(value).into_iter().enumerate().filter_map(entry).collect()
    };
    let acceptance = entries(requirements.take("acceptance"), "requirements.md")
        .into_iter()
        .map(|(id, mut fields)| (id, fields.text("statement").unwrap_or_default()))
        .collect();
    let tasks: Vec<Task> = entries(tasks.take("tasks"), "tasks.md").into_iter().map(task).collect();
    problems.extend(
        (tasks.len() > MAX_TASKS).then(|| {
            format!("tasks.md: it has {} tasks, and the limit is {MAX_TASKS}", tasks.len())
        }),
    );
    let [title, base, branch] = ["title", "base_branch", "branch"].map(|key| {
        let text = handoff.text(key);
        problems
            .extend((is_sound && text.is_none()).then(|| format!("handoff.md: `{key}` is empty")));
        text.unwrap_or_default()
    });
    problems.extend(
        (is_sound && items.len() < FILES.len())
            .then(|| "`item` is empty in one of the files".into()),
    );
    Tier::Malformed.refuse(problems)?;

    let (mut scope, mut budget) = (handoff.section("scope"), handoff.section("budget"));
    let limits = ["max_tasks", "max_attempts_per_task", "implementer_timeout_s"]
        .map(|key| (key, budget.take(key)));
    let limits = limits
        .into_iter()
        .chain([("max_diff_lines", scope.take("max_diff_lines"))])
        .filter(|(_, value)| !value.is_null())
        .collect();
    let lists = |section: Fields| {
        section.0.into_iter().map(|(key, value)| {
            (key, fields::list(value).iter().filter_map(fields::text).collect::<Vec<_>>())
        })
    };
    Ok(HandOff {
        item: items[0].1.clone(),
        title,
        base,
        branch,
        worktree: handoff.text("worktree"),
        acceptance,
        traces: lists(design.section("traces")).collect(),
        tasks,
        allow_paths: scope.texts("allow_paths"),
        spec_ref: scope.text("spec_ref"),
        commands: lists(handoff.section("commands"))
            .map(|(key, list)| (key.to_lowercase(), list))
            .collect(),
        limits,
        provider: handoff.section("implementer").text("provider"),
        judge_model: handoff.section("babysitter").text("model"),
    })
}

fn task((id, mut fields): (String, Fields)) -> Task {
    let mut evidence = fields.section("evidence");
    let expect = evidence.take("expect");
    Task {
        title: fields.text("title").unwrap_or_else(|| id.clone()),
        change: fields.text("change").unwrap_or_default(),
        files: fields.texts("files"),
        depends_on: fields.texts("depends_on"),
        command: evidence.text("command"),
        expect: if expect.is_null() {
            "pass".into()
        } else {
            fields::text(&expect).unwrap_or_default().to_lowercase()
        },
        matches: evidence.text("match"),
        id,
    }
}
