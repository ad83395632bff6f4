//! Turns a pipeline's entries, and the built-in steps that they name, into a checked [`Pipeline`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Duration;
use super::yaml::{self, TextOr};
use crate::engine::{
    AgentName, AgentStep, Builtin, Evidence, Expect, Pipeline, Purpose, Size, Step, StepKind,
};
use crate::problem::Problem;

type Entries = BTreeMap<String, Vec<TextOr<StepEntry>>>;

macro_rules! prompts {
    ($($step:literal)*) => {
        [$(($step, include_str!(concat!("../../defaults/prompts/", $step, ".md")))),*]
    };
}

const PROMPTS: [(&str, &str); 13] = prompts!(
    "validate" "brainstorm" "specify" "blueprint" "execute" "code-review" "unbloat"
    "code-refinement" "update-tests" "update-docs" "prepare-pr" "pr-review" "fix-pr"
);
const SHIP_STEP: &str = "ship/merge";

static STEPS: LazyLock<Vec<StepEntry>> =
    LazyLock::new(|| embedded(include_str!("../../defaults/steps.yaml")));
static PIPELINES: LazyLock<Entries> =
    LazyLock::new(|| embedded(include_str!("../../defaults/pipelines.yaml")));

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepEntry {
    name: String,
    prompt: Option<String>,
    purpose: Option<Purpose>,
    model: Option<String>,
    skill: Option<String>,
    session: Option<String>,
    #[serde(default)]
    agents: Vec<AgentName>,
    command: Option<String>,
    builtin: Option<Builtin>,
    wait: Option<Duration>,
    skip: Option<Vec<Size>>,
    back_to: Option<String>,
}

fn embedded<T: serde::de::DeserializeOwned>(text: &str) -> T {
    yaml::parse(text, Path::new("defaults")).expect("the tests parse every embedded default")
}

pub fn agents(entry: &TextOr<StepEntry>) -> &[AgentName] {
    match entry {
        TextOr::Text(_) => &[],
        TextOr::Full(entry) => &entry.agents,
    }
}

pub fn is_built_in(name: &str) -> bool {
    PIPELINES.contains_key(name)
}

pub fn build(name: &str, own: &Entries) -> Result<Pipeline, Problem> {
    let Some(entries) = own.get(name).or_else(|| PIPELINES.get(name)) else {
        let names: Vec<_> = PIPELINES.keys().chain(own.keys()).collect();
        return Err(Problem::new(
            format!("unknown pipeline `{name}`"),
            yaml::suggest(name, &names),
        ));
    };
    let mut entries: Vec<StepEntry> = entries.iter().map(with_defaults).collect();
    if entries.last().is_none_or(|last| last.builtin != Some(Builtin::Ship)) {
        entries.push(with_defaults(&TextOr::Text(SHIP_STEP.into())));
    }
    let mut steps = Vec::new();
    for entry in &entries {
        let step = step(entry, &entries, &steps).map_err(|Problem { cause, hint }| {
            Problem::new(format!("pipeline `{name}`, step `{}`: {cause}", entry.name), hint)
        })?;
        steps.push(step);
    }
    let works = |step: &Step| {
        step.purpose().is_some_and(Purpose::changes_files)
            || matches!(step.kind, StepKind::Command(_))
    };
    if !steps.iter().any(works) {
        let cause = format!("pipeline `{name}` has no step that changes files");
        return Err(Problem::new(cause, "add `build/execute` to it"));
    }
    Ok(Pipeline { name: name.into(), steps })
}

/// Puts a step before the one that builds, in which the test is written and must fail.
pub fn with_red_step(mut pipeline: Pipeline, command: &str) -> Result<Pipeline, Problem> {
    let Some((position, builder)) =
        pipeline.builder().and_then(|position| Some((position, pipeline.steps[position].agent()?)))
    else {
        return Err(Problem::new(
            format!("pipeline `{}` has no step that could write a failing test", pipeline.name),
            "add `build/execute` to it",
        ));
    };
    let kind = StepKind::Agent(AgentStep {
        prompt: include_str!("../../defaults/prompts/red.md").trim().into(),
        skill: None,
        ..builder.clone()
    });
    let evidence = Evidence { command: command.into(), expect: Expect::Fail, matches: None };
    pipeline
        .insert(position, Step { evidence: Some(evidence), ..Step::new("build/red".into(), kind) });
    Ok(pipeline)
}

/// Fills the fields that an entry leaves out from the built-in step of the same name.
fn with_defaults(entry: &TextOr<StepEntry>) -> StepEntry {
    let entry = match entry {
        TextOr::Text(name) => StepEntry { name: name.clone(), ..StepEntry::default() },
        TextOr::Full(entry) => entry.clone(),
    };
    let changes_kind = entry.command.is_some() || entry.wait.is_some() || entry.builtin.is_some();
    let Some(base) = STEPS.iter().find(|step| step.name == entry.name && !changes_kind) else {
        return entry;
    };
    let base = base.clone();
    let prompt = PROMPTS.iter().find(|(step, _)| entry.name.ends_with(&format!("/{step}")));
    StepEntry {
        builtin: base.builtin.filter(|_| entry.prompt.is_none()),
        prompt: entry.prompt.or(prompt.map(|(_, text)| text.to_string())),
        purpose: entry.purpose.or(base.purpose),
        model: entry.model.or(base.model),
        skill: entry.skill.or(base.skill),
        session: entry.session.or(base.session),
        skip: entry.skip.or(base.skip),
        ..entry
    }
}

fn step(entry: &StepEntry, all: &[StepEntry], earlier: &[Step]) -> Result<Step, Problem> {
    let word = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_')
    };
    let Some((stage, _)) = entry.name.split_once('/').filter(|(a, b)| word(a) && word(b)) else {
        let hint = match STEPS.iter().find(|step| step.name.ends_with(&format!("/{}", entry.name)))
        {
            Some(step) => format!("did you mean `{}`?", step.name),
            None => "write it like `quality/lint`".into(),
        };
        return Err(Problem::new("a step's name has the form `stage/step`", hint));
    };
    if earlier.iter().any(|step| step.name == entry.name) {
        return Err(Problem::new("it is listed twice", "give one of them another name"));
    }
    let kind = kind(entry, stage)?;
    if !entry.agents.is_empty() && !matches!(kind, StepKind::Agent(_)) {
        return Err(Problem::new("it has `agents`, but no prompt for them", "remove `agents`"));
    }
    let skip = entry.skip.clone().unwrap_or_default();
    if kind == StepKind::Builtin(Builtin::Ship)
        && (earlier.len() + 1 < all.len() || !skip.is_empty())
    {
        return Err(Problem::new("shipping comes last, and for every item", "move it to the end"));
    }
    let back_to = match &entry.back_to {
        Some(name) => Some(fixer(name, all)?),
        None => earlier.iter().rposition(|step| step.purpose() == Some(Purpose::Change)),
    };
    Ok(Step { skip, back_to, ..Step::new(entry.name.clone(), kind) })
}

fn fixer(name: &str, all: &[StepEntry]) -> Result<usize, Problem> {
    let fixes = |entry: &StepEntry| {
        entry.prompt.is_some()
            && matches!(entry.purpose, None | Some(Purpose::Change | Purpose::Fix))
    };
    all.iter().position(|entry| entry.name == name && fixes(entry)).ok_or_else(|| {
        let names: Vec<_> = all.iter().filter(|entry| fixes(entry)).map(|e| &e.name).collect();
        let cause = format!("`back_to: {name}` is not a step of this pipeline that makes changes");
        Problem::new(cause, yaml::suggest(name, &names))
    })
}

fn kind(entry: &StepEntry, stage: &str) -> Result<StepKind, Problem> {
    Ok(match (&entry.prompt, &entry.command, entry.builtin, entry.wait) {
        (Some(prompt), None, None, None) => {
            let purpose = entry.purpose.unwrap_or(Purpose::Change);
            StepKind::Agent(AgentStep {
                purpose,
                prompt: prompt.trim().into(),
                model: entry.model.clone().unwrap_or_else(|| "sonnet".into()),
                skill: entry.skill.clone(),
                agents: entry.agents.clone(),
                // A name with a slash is no stage's, so nothing shares a review's session.
                session: match purpose {
                    Purpose::Review | Purpose::Judge => entry.name.clone(),
                    _ => entry.session.clone().unwrap_or_else(|| stage.into()),
                },
            })
        }
        (None, Some(command), None, None) => StepKind::Command(command.clone()),
        (None, None, Some(builtin), None) => StepKind::Builtin(builtin),
        (None, None, None, Some(wait)) => StepKind::Wait(wait.0),
        (None, None, None, None) => {
            let names: Vec<_> = STEPS.iter().map(|step| &step.name).collect();
            let cause = "it is not built in, and has no `prompt`, `command` or `wait`";
            return Err(Problem::new(cause, yaml::suggest(&entry.name, &names)));
        }
        _ => {
            let cause = "it has more than one of `prompt`, `command`, `builtin` and `wait`";
            return Err(Problem::new(cause, "split it into two steps"));
        }
    })
}
