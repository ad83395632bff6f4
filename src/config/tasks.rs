//! Tasks as users write them: on the command line, in a Markdown list, or in YAML.

use std::num::NonZeroUsize;
use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde::Deserialize;
use uuid::Uuid;

use super::Duration;
use super::yaml::{self, TextOr, one_or_many};
use crate::engine::{After, Bounds, Effort, Go, Issue, ItemId, Pipeline, Spec, task};
use crate::problem::Problem;

pub const MAX_TASK_BYTES: u64 = 2 << 20;
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub task: String,
    /// What other tasks of the same file call this one in `after`.
    pub name: Option<String>,
    pub after: Option<String>,
    pub accept: Option<String>,
    #[serde(default, alias = "checks", deserialize_with = "one_or_many")]
    pub check: Vec<String>,
    pub priority: Option<i32>,
    pub pipeline: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub timeout: Option<Duration>,
    /// Quality steps to leave out, or to keep.
    #[serde(default, deserialize_with = "one_or_many")]
    pub skip: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub only: Vec<String>,
    #[serde(default)]
    pub stop_after_plan: bool,
    #[serde(default, deserialize_with = "one_or_many")]
    pub scope: Vec<String>,
    pub max_diff: Option<NonZeroUsize>,
    pub fails_first: Option<String>,
    #[serde(skip)]
    pub origin: Option<Origin>,
    #[serde(skip)]
    pub alias: Option<String>,
    #[serde(skip)]
    pub role: Option<String>,
}

/// What a source knows of a task that the user did not write.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Origin {
    pub key: String,
    pub title: String,
    pub issue: Option<Issue>,
    pub skip: Vec<(String, String)>,
    pub hold: Option<Go>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapped {
    tasks: Vec<TextOr<Task>>,
}

impl Task {
    pub fn plain(task: String) -> Task {
        Task { task, ..Task::default() }
    }

    /// Takes from `defaults` whatever this task does not say.
    pub fn or(self, defaults: &Task) -> Task {
        let defaults = defaults.clone();
        Task {
            after: self.after.or(defaults.after),
            accept: self.accept.or(defaults.accept),
            check: [defaults.check, self.check].concat(),
            priority: self.priority.or(defaults.priority),
            pipeline: self.pipeline.or(defaults.pipeline),
            model: self.model.or(defaults.model),
            effort: self.effort.or(defaults.effort),
            alias: defaults.alias,
            role: defaults.role,
            timeout: self.timeout.or(defaults.timeout),
            scope: if self.scope.is_empty() { defaults.scope } else { self.scope },
            max_diff: self.max_diff.or(defaults.max_diff),
            fails_first: self.fails_first.or(defaults.fails_first),
            skip: [defaults.skip, self.skip].concat(),
            only: if self.only.is_empty() { defaults.only } else { self.only },
            stop_after_plan: self.stop_after_plan || defaults.stop_after_plan,
            ..self
        }
    }

    fn skipped(&self, pipeline: &Pipeline) -> Result<Vec<(String, String)>, Problem> {
        let is_quality =
            |position: &usize| pipeline.steps[*position].stage_and_step().0 == "quality";
        let all = || (0..pipeline.steps.len()).filter(is_quality);
        let find = |name: &str| {
            pipeline.find(name).filter(is_quality).ok_or_else(|| {
                let names: Vec<_> =
                    all().map(|position| pipeline.steps[position].stage_and_step().1).collect();
                let hint = if names.is_empty() {
                    "it has none, so leave the option out".into()
                } else {
                    yaml::suggest(name, &names)
                };
                Problem::new(
                    format!("pipeline `{}` has no quality step `{name}`", pipeline.name),
                    hint,
                )
            })
        };
        let positions = |names: &[String]| {
            names.iter().flat_map(|list| list.split(',')).map(find).collect::<Result<Vec<_>, _>>()
        };
        let (skip, only) = (positions(&self.skip)?, positions(&self.only)?);
        let left_out = all().filter(|position| {
            if only.is_empty() { skip.contains(position) } else { !only.contains(position) }
        });
        Ok(left_out
            .map(|position| {
                (pipeline.steps[position].name.clone(), "the task leaves it out".into())
            })
            .collect())
    }

    pub fn into_spec(self, pipeline: &Pipeline) -> Result<Spec, Problem> {
        if self.stop_after_plan && pipeline.last_plan().is_none() {
            return Err(Problem::new(
                format!("pipeline `{}` makes no plan to stop after", pipeline.name),
                "add --pipeline full",
            ));
        }
        let (skip, origin) = (self.skipped(pipeline)?, self.origin.unwrap_or_default());
        if self.task.trim().is_empty() {
            let hint = "say what to do, such as: midwatch add \"Fix the date parser\"";
            return Err(Problem::new("the task is empty", hint));
        }
        let title =
            task::title(if origin.title.trim().is_empty() { &self.task } else { &origin.title });
        if self.task.len() as u64 > MAX_TASK_BYTES {
            let cause =
                format!("the task {title:?} is over the limit of {} MiB", MAX_TASK_BYTES >> 20);
            return Err(Problem::new(cause, "move the bulk into a file in the repository"));
        }
        let checks: Vec<String> = self.check.into_iter().chain(self.fails_first).collect();
        if checks.iter().any(|check| check.trim().is_empty()) {
            return Err(Problem::new(format!("a check of {title:?} is empty"), "give a command"));
        }
        let inside = |path: &String| {
            Bounds::path(path).ok_or_else(|| {
                Problem::new(
                    format!("the scope {path:?} is not a file or folder within the project"),
                    "give a path from the project's folder, such as src/dates",
                )
            })
        };
        let bounds = Bounds {
            paths: self.scope.iter().map(inside).collect::<Result<_, _>>()?,
            denied: Vec::new(),
            max_lines: self.max_diff.map(NonZeroUsize::get),
        };
        Ok(Spec {
            uuid: Uuid::new_v4(),
            source_key: Some(origin.key).filter(|key| !key.is_empty()),
            issue: origin.issue,
            skip: [origin.skip, skip].concat(),
            hold: origin.hold,
            alias: self.alias,
            role: self.role,
            bounds,
            stop_after_plan: self.stop_after_plan,
            title,
            task: self.task,
            accept: self.accept.filter(|text| !text.trim().is_empty()),
            checks,
            priority: self.priority.unwrap_or_default(),
            model: self.model,
            effort: self.effort,
            timeout: self.timeout.map(|timeout| timeout.0),
            ..Spec::default()
        })
    }
}

/// Kebab-case, and not to be taken for an item's own handle or for orch's.
pub fn alias(name: &str) -> Result<String, String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    let is_free = name != "orch" && name.trim_start_matches("w-").parse::<ItemId>().is_err();
    let is_sound = name.len() <= 60
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.split('-').all(is_word)
        && is_free;
    is_sound
        .then(|| name.into())
        .ok_or_else(|| "an alias is kebab-case and starts with a letter, such as login-fix".into())
}

pub fn read_file(path: &Path) -> Result<Vec<Task>, Problem> {
    parse(&super::read_text(path, MAX_FILE_BYTES)?, path)
}

pub fn parse(text: &str, path: &Path) -> Result<Vec<Task>, Problem> {
    let text = crate::text::with_plain_newlines(text);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_yaml = extension == "yaml" || extension == "yml";
    let tasks = if is_yaml { from_yaml(&text, path) } else { from_markdown(&text, path) }?;
    if tasks.is_empty() {
        let cause = format!("{} holds no open task", path.display());
        return Err(Problem::new(cause, "write each task as a list item: `- Fix the date parser`"));
    }
    Ok(tasks)
}

fn from_yaml(text: &str, path: &Path) -> Result<Vec<Task>, Problem> {
    let entries = if text.lines().any(|line| line.starts_with("tasks:")) {
        yaml::parse::<Wrapped>(text, path)?.tasks
    } else {
        yaml::parse::<Option<_>>(text, path)?.unwrap_or_default()
    };
    let task = |entry| match entry {
        TextOr::Text(text) => Task::plain(text),
        TextOr::Full(task) => task,
    };
    let tasks: Vec<Task> = entries.into_iter().map(task).collect();
    // YAML reads `- Fix issue #12` as `Fix issue` and a comment.
    for (index, line) in text.lines().enumerate() {
        let Some((before, after)) = line.split_once(" #") else { continue };
        let value = before.trim_start_matches([' ', '-']).trim_start_matches("task:").trim();
        if after.starts_with(char::is_alphanumeric) && tasks.iter().any(|task| task.task == value) {
            let cause =
                format!("{}:{}: YAML reads `#{after}` as a comment", path.display(), index + 1);
            return Err(Problem::new(cause, "put the task in quotes, or a space after the `#`"));
        }
    }
    Ok(tasks)
}

/// Each top-level list item is a task, with all that is indented under it. Ticked ones are left out.
fn from_markdown(text: &str, path: &Path) -> Result<Vec<Task>, Problem> {
    if let Some(index) = text.lines().position(is_broken_item) {
        let cause = format!("{}:{}: this is not quite a list item", path.display(), index + 1);
        return Err(Problem::new(cause, "start it with a dash and one plain space"));
    }
    let (mut tasks, mut depth, mut in_lists) = (Vec::new(), 0, false);
    let options = Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    for (event, range) in Parser::new_ext(text, options).into_offset_iter() {
        match event {
            Event::Start(Tag::Item) => {
                if depth == 0 {
                    tasks.extend(list_item(&text[range]).map(Task::plain));
                }
                (depth, in_lists) = (depth + 1, true);
            }
            Event::End(TagEnd::Item) => depth -= 1,
            Event::Start(Tag::Paragraph | Tag::CodeBlock(_) | Tag::BlockQuote(_))
                if depth == 0 && in_lists =>
            {
                let line = text[..range.start].matches('\n').count() + 1;
                let cause = format!("{}:{line}: this text belongs to no task", path.display());
                return Err(Problem::new(cause, "indent it under its list item, or remove it"));
            }
            _ => {}
        }
    }
    Ok(tasks)
}

/// Markdown would drop such a line, or join it to the task above.
fn is_broken_item(line: &str) -> bool {
    let mut chars = line.chars();
    match (chars.next(), chars.next()) {
        (Some('•' | '–' | '\x1b'), _) | (Some('-' | '*' | '+'), Some('\u{a0}')) => true,
        (Some('-'), Some(next)) => next.is_alphanumeric(),
        _ => false,
    }
}

fn list_item(source: &str) -> Option<String> {
    let (marker, rest) = source.trim().split_once(char::is_whitespace)?;
    let rest = rest.trim_start();
    if rest.starts_with("[x] ") || rest.starts_with("[X] ") {
        return None;
    }
    let indent = " ".repeat(marker.len() + 1);
    let lines = rest.strip_prefix("[ ]").unwrap_or(rest).trim_start().lines();
    let lines: Vec<_> = lines.map(|line| line.strip_prefix(&indent).unwrap_or(line)).collect();
    Some(lines.join("\n")).filter(|task| !task.is_empty())
}

/// What each task waits for: another of these tasks by name, or else an existing item by id.
pub fn dependencies(tasks: &[Task]) -> Result<Vec<Option<After>>, Problem> {
    let mut positions = std::collections::BTreeMap::new();
    for (position, task) in tasks.iter().enumerate() {
        if let Some(name) = &task.name
            && positions.insert(name, position).is_some()
        {
            return Err(Problem::new(format!("two tasks are named `{name}`"), "rename one"));
        }
    }
    let resolve = |after: &String| match (positions.get(after), after.parse::<ItemId>()) {
        (Some(position), _) => Ok(After::Sibling(*position)),
        (None, Ok(id)) => Ok(After::Item(id)),
        (None, Err(_)) => Err(Problem::new(
            format!("`after: {after}` is neither a task's name nor an item's id"),
            "give that task a `name`, or use an id from `midwatch status`",
        )),
    };
    let afters = tasks.iter().map(|task| task.after.as_ref().map(resolve).transpose());
    let afters: Vec<Option<After>> = afters.collect::<Result<_, _>>()?;
    let mut reached_from = vec![None; tasks.len()];
    for start in 0..tasks.len() {
        let (mut at, mut path) = (start, Vec::new());
        while let (None, Some(After::Sibling(next))) = (reached_from[at], afters[at]) {
            reached_from[at] = Some(start);
            path.push(at);
            at = next;
        }
        if reached_from[at] == Some(start) {
            let cycle = path.iter().skip_while(|position| **position != at).chain([&at]);
            let names: Vec<_> =
                cycle.filter_map(|position| tasks[*position].name.clone()).collect();
            let cause = format!("the tasks form a dependency cycle: {}", names.join(" → "));
            return Err(Problem::new(cause, "remove one `after`"));
        }
    }
    Ok(afters)
}
