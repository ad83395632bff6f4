//! Whether a hand-off may run. It calls no model, and lists every problem of the first tier that has one.

use std::collections::BTreeSet;
use std::path::Path;

use super::fields;
use super::handoff::{self, HandOff, Task};
use crate::engine::{Bounds, task};

const USUAL_DIFF_LINES: u32 = 200;
const DENIED: [&str; 11] = [
    "/.github",
    "uv.lock",
    "package-lock.json",
    "poetry.lock",
    "Cargo.lock",
    "yarn.lock",
    "CONSTITUTION.md",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/rules",
    "hooks",
];
const REFUSED_SIGNS: [&str; 8] = ["&", ";", "|", ">", "<", "`", "$(", "\n"];
const REFUSED_WORDS: [&str; 8] = [
    "--no-verify",
    "commit -n",
    "push --force",
    "--force-with-lease",
    "push -f",
    "rm -rf",
    "SKIP=",
    "git reset --hard",
];

/// Each one's number is the exit code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tier {
    Missing = 1,
    Malformed,
    Unsafe,
    Incoherent,
}

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub tier: Tier,
    pub problems: Vec<String>,
}

/// A hand-off that has passed, with its tasks in the order in which they run.
#[derive(Debug, PartialEq)]
pub struct Passed(HandOff);

impl Tier {
    pub(super) fn refuse(self, problems: Vec<String>) -> Result<(), Refusal> {
        if problems.is_empty() { Ok(()) } else { Err(Refusal { tier: self, problems }) }
    }

    pub fn name(self) -> &'static str {
        match self {
            Tier::Missing => "MISSING",
            Tier::Malformed => "MALFORMED",
            Tier::Unsafe => "UNSAFE",
            Tier::Incoherent => "INCOHERENT",
        }
    }
}

impl std::ops::Deref for Passed {
    type Target = HandOff;
    fn deref(&self) -> &HandOff {
        &self.0
    }
}

impl HandOff {
    pub fn limit(&self, key: &str) -> Option<u32> {
        self.limits.get(key).and_then(fields::number)
    }

    pub fn bounds(&self) -> Bounds {
        Bounds {
            paths: self.allow_paths.iter().filter_map(|path| Bounds::path(path)).collect(),
            denied: DENIED.map(String::from).into(),
            max_lines: Some(self.limit("max_diff_lines").unwrap_or(USUAL_DIFF_LINES) as usize),
        }
    }
}

pub fn check(folder: &Path) -> Result<Passed, Refusal> {
    let handoff = handoff::read(folder)?;
    Tier::Unsafe.refuse(dangers(&handoff))?;
    let mut problems = contradictions(&handoff);
    let tasks = in_order(&handoff.tasks, &mut problems);
    Tier::Incoherent.refuse(problems)?;
    Ok(Passed(HandOff { tasks, ..handoff }))
}

fn refusal_of(command: &str) -> Option<String> {
    let collapsed = command.split_whitespace().collect::<Vec<_>>().join(" ");
    let found = REFUSED_SIGNS
        .iter()
        .find(|sign| command.contains(**sign))
        .or(REFUSED_WORDS.iter().find(|words| collapsed.contains(**words)));
    found.map(|found| format!("holds {found:?}")).or_else(|| {
        shlex::split(command)
            .is_none_or(|words| words.is_empty() || command.contains('\0'))
            .then(|| "cannot be split into words".into())
    })
}

fn dangers(handoff: &HandOff) -> Vec<String> {
    let (mut problems, bounds) = (Vec::new(), handoff.bounds());
    problems.extend(handoff.allow_paths.is_empty().then(|| "`scope.allow_paths` is empty".into()));
    for written in &handoff.allow_paths {
        match Bounds::path(written) {
            None => problems.push(format!(
                "`scope.allow_paths` names {written:?}, which is the whole repository or outside it"
            )),
            Some(path) if bounds.denies(path.as_ref()) => problems
                .push(format!("`scope.allow_paths` names {written:?}, which is always denied")),
            Some(_) => {}
        }
    }
    for (key, value) in &handoff.limits {
        problems.extend(
            handoff
                .limit(key)
                .is_none_or(|limit| limit == 0)
                .then(|| format!("`{key}` is {value}, which is not a whole number above 0")),
        );
    }
    if handoff.limit("max_diff_lines") > Some(USUAL_DIFF_LINES) && handoff.spec_ref.is_none() {
        problems.push(format!(
            "`max_diff_lines` is over {USUAL_DIFF_LINES}, which needs a `scope.spec_ref`"
        ));
    }
    for Task { id, expect, .. } in
        handoff.tasks.iter().filter(|task| !["pass", "fail"].contains(&&*task.expect))
    {
        problems.push(format!("task {id}: `expect` is {expect:?}, and not pass or fail"));
    }
    let named = handoff.commands.iter().flat_map(|(name, commands)| {
        commands.iter().map(move |command| (format!("`commands.{name}`"), command))
    });
    for (place, command) in named.chain(
        handoff
            .tasks
            .iter()
            .filter_map(|task| Some((format!("task {}", task.id), task.command.as_ref()?))),
    ) {
        problems.extend(
            refusal_of(command).map(|why| format!("{place}: the command {command:?} {why}")),
        );
    }
    problems.extend(
        handoff
            .worktree
            .iter()
            .filter(|path| Bounds::path(path).is_none())
            .map(|path| format!("`worktree` is {path:?}, which is not inside the repository")),
    );
    problems.extend(
        (!task::is_branch_name(&handoff.branch))
            .then(|| format!("`branch` is {:?}, which is no name for a branch", handoff.branch)),
    );
    problems.extend(
        ([&*handoff.base, "main", "master"].contains(&&*handoff.branch)).then(|| {
            format!("`branch` is {:?}, so the run would commit to a base", handoff.branch)
        }),
    );
    problems
}

fn contradictions(handoff: &HandOff) -> Vec<String> {
    let (mut problems, bounds, tasks) = (Vec::new(), handoff.bounds(), &handoff.tasks);
    problems.extend(
        handoff
            .limit("max_tasks")
            .filter(|most| tasks.len() > *most as usize)
            .map(|most| format!("there are {} tasks, and `max_tasks` is {most}", tasks.len())),
    );
    let mut ids = BTreeSet::new();
    for Task { id, files, command, .. } in tasks {
        problems.extend((!ids.insert(id)).then(|| format!("two tasks have the id {id}")));
        let outside = files
            .iter()
            .filter(|file| !Bounds::path(file).is_some_and(|path| bounds.allows(path.as_ref())));
        problems.extend(outside.map(|file| {
            format!("task {id}: {file} is outside `scope.allow_paths`, or always denied")
        }));
        problems.extend(command.is_none().then(|| format!("task {id} has no evidence command")));
    }
    for Task { id, depends_on, .. } in tasks {
        problems.extend(
            depends_on
                .iter()
                .filter(|other| !ids.contains(other))
                .map(|other| format!("task {id} depends on {other}, which is no task")),
        );
    }
    problems.extend(
        tasks
            .iter()
            .all(|task| task.expect != "fail")
            .then(|| "no task has `expect: fail`, so nothing shows that a test can fail".into()),
    );
    for (criterion, _) in &handoff.acceptance {
        problems.extend(
            handoff
                .traces
                .get(criterion)
                .is_none_or(Vec::is_empty)
                .then(|| format!("criterion {criterion} is traced to no task")),
        );
    }
    for (criterion, traced) in &handoff.traces {
        problems.extend(
            traced
                .iter()
                .filter(|id| !ids.contains(id))
                .map(|id| format!("criterion {criterion} is traced to {id}, which is no task")),
        );
    }
    problems
}

/// Of those that could go next, the one that was declared first.
fn in_order(tasks: &[Task], problems: &mut Vec<String>) -> Vec<Task> {
    let (mut left, mut ordered) = (tasks.to_vec(), Vec::new());
    while let Some(next) =
        left.iter().position(|task| left.iter().all(|other| !task.depends_on.contains(&other.id)))
    {
        ordered.push(left.remove(next));
    }
    problems.extend((!left.is_empty()).then(|| {
        format!(
            "these tasks wait on a cycle of dependencies: {}",
            Vec::from_iter(left.iter().map(|task| &*task.id)).join(", ")
        )
    }));
    ordered
}
