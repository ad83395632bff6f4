//! A hand-off as one ordinary item: a step and a judge for each task, and then the full suite.

use jiff::SignedDuration;

use super::gate::Passed;
use super::handoff::Task;
use crate::config::Config;
use crate::engine::{
    AgentName, AgentStep, Builtin, Evidence, Expect, Pipeline, Purpose, Spec, Step, StepKind, task,
};
use crate::host::files;
use crate::text::one_line;

const ATTEMPTS: u32 = 3;
const TIMEOUT_SECONDS: u32 = 900;
const JUDGE: &str = include_str!("../../defaults/prompts/judge.md");

/// The start of the source key of each version of this hand-off.
pub fn key(handoff: &Passed) -> String {
    format!("night:{}:", files::short_hash(handoff.item.as_bytes()))
}

fn id(task: &Task) -> String {
    one_line(&task.id, 40)
}

pub fn step_name(task: &Task) -> String {
    format!("task/{}", id(task))
}

pub fn judge_name(task: &Task) -> String {
    format!("judge/{}", id(task))
}

fn subject(task: &Task) -> String {
    format!("{}: {}", id(task), one_line(&task.title, 200))
}

/// It names all that the task's commit was held to.
fn mark(handoff: &Passed, task: &Task) -> String {
    let terms = serde_json::json!([
        handoff.item,
        task.id,
        task.change,
        task.command,
        task.expect,
        task.matches
    ]);
    format!("Midwatch-Task: {}", files::short_hash(terms.to_string().as_bytes()))
}

/// One that egregore made has only its subject to go by.
pub fn is_commit_of(handoff: &Passed, task: &Task, message: &str) -> bool {
    message.lines().any(|line| line == mark(handoff, task)) || message.trim() == subject(task)
}

/// The other agent that the hand-off asks for, and whether the config allows it.
pub fn provider(handoff: &Passed, config: &Config) -> Option<Result<AgentName, String>> {
    let name = handoff
        .provider
        .as_ref()
        .map(|name| name.to_lowercase())
        .filter(|name| !["auto", "claude"].contains(&&**name))?;
    Some(config.named_agents().into_iter().find(|agent| agent.name() == name).ok_or(name))
}

/// Its words reach the program as they are: the shell expands nothing.
fn without_shell(command: &str) -> String {
    let words = shlex::split(command).unwrap_or_default();
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| {
                c.is_alphanumeric() || "-_./:,@+%".contains(c) || c == '=' && word.starts_with('-')
            })
    };
    let quoted = |word: &String| {
        if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// `messages` are those of the commits that the branch has already.
pub fn plan(
    handoff: &Passed,
    config: &Config,
    judge_model: Option<String>,
    messages: &[String],
) -> anyhow::Result<(Spec, Pipeline)> {
    let full = config.build_pipeline("full")?;
    let builder = full.builder().and_then(|position| full.steps[position].agent());
    let provider = provider(handoff, config).and_then(Result::ok);
    let agents: Vec<AgentName> = provider.map_or_else(
        || builder.map(|step| step.agents.clone()).unwrap_or_default(),
        |agent| vec![agent],
    );
    let judge_model =
        judge_model.or(handoff.judge_model.clone()).unwrap_or_else(|| "sonnet".into());
    let (mut steps, mut skip) = (Vec::new(), Vec::new());
    for task in &handoff.tasks {
        let asked = format!(
            "Task {}: {}\n\n{}\n\nIts files: {}",
            task.id,
            task.title,
            task.change,
            task.files.join(", ")
        );
        let change = AgentStep {
            purpose: Purpose::Change,
            prompt: format!("Do this task, and none of the others.\n\n{asked}"),
            model: builder.map_or("opus", |step| &step.model).into(),
            skill: None,
            session: "build".into(),
            agents: agents.clone(),
        };
        let evidence = Evidence {
            command: without_shell(task.command.as_deref().unwrap_or_default()),
            expect: if task.expect == "fail" { Expect::Fail } else { Expect::Pass },
            matches: task.matches.clone(),
        };
        let judge = AgentStep {
            purpose: Purpose::Judge,
            prompt: format!("{JUDGE}\n{asked}\nIts evidence must {}.", evidence.expect.name()),
            model: judge_model.clone(),
            skill: None,
            session: judge_name(task),
            agents: Vec::new(),
        };
        steps.push(Step {
            evidence: Some(evidence),
            subject: Some(subject(task)),
            mark: Some(mark(handoff, task)),
            ..Step::new(step_name(task), StepKind::Agent(change))
        });
        steps.push(Step::new(judge_name(task), StepKind::Agent(judge)));
        if messages.iter().any(|message| is_commit_of(handoff, task, message)) {
            skip.extend(
                [step_name(task), judge_name(task)]
                    .map(|name| (name, "the branch has its commit already".into())),
            );
        }
    }
    steps.push(Step::new("ship/merge".into(), StepKind::Builtin(Builtin::Ship)));

    let commands = |name: &str| {
        handoff
            .commands
            .get(name)
            .into_iter()
            .flatten()
            .map(|command| without_shell(command))
            .collect()
    };
    let tasks: Vec<_> =
        handoff.tasks.iter().map(|task| format!("- {}: {}", task.id, task.title)).collect();
    let criteria: Vec<_> =
        handoff.acceptance.iter().map(|(id, statement)| format!("- {id}: {statement}")).collect();
    let mut spec = Spec {
        title: task::title(&format!("{}: {}", handoff.item, handoff.title)),
        task: format!("{}\n\nIt is built one task at a time:\n{}", handoff.title, tasks.join("\n")),
        accept: Some(criteria.join("\n")),
        checks: commands("full_test"),
        setup: commands("setup"),
        bounds: handoff.bounds(),
        timeout: Some(SignedDuration::from_secs(
            handoff.limit("implementer_timeout_s").unwrap_or(TIMEOUT_SECONDS).into(),
        )),
        max_attempts: Some(handoff.limit("max_attempts_per_task").unwrap_or(ATTEMPTS)),
        branch: Some(handoff.branch.clone()),
        base: Some(handoff.base.clone()),
        stays_local: true,
        ..Spec::default()
    };
    let pipeline = Pipeline { name: "night".into(), steps };
    // An edited hand-off is a new item, on the same branch.
    spec.source_key =
        Some(key(handoff) + &files::short_hash(&serde_json::to_vec(&(&spec, &pipeline))?));
    Ok((Spec { uuid: uuid::Uuid::new_v4(), skip, ..spec }, pipeline))
}
