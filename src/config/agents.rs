//! `agents`: each agent's program, and the steps that go to one other than Claude.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Config;
use super::yaml::{self, or_default};
use crate::engine::{AgentName, Step, StepKind};
use crate::problem::Problem;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agents {
    pub claude: Claude,
    #[serde(deserialize_with = "or_default")]
    codex: Other,
    #[serde(deserialize_with = "or_default")]
    gemini: Other,
    #[serde(deserialize_with = "or_default")]
    command: Other,
    /// The agents to ask before Claude, by `stage/step`, step or stage.
    #[serde(deserialize_with = "or_default")]
    steps: BTreeMap<String, Vec<AgentName>>,
    /// Stands in for Claude, in the demo, tests and benchmarks.
    pub scripted: Option<Scripted>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Claude {
    pub command: String,
    /// Bill `ANTHROPIC_API_KEY` even when a subscription is logged in.
    pub use_api_key: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Other {
    command: Option<String>,
    model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scripted {
    pub script: PathBuf,
}

impl Default for Claude {
    fn default() -> Claude {
        Claude { command: "claude".into(), use_api_key: false }
    }
}

/// From the most particular to the least.
fn names(step: &Step) -> [&str; 3] {
    let (stage, name) = step.stage_and_step();
    [&step.name, name, stage]
}

impl Agents {
    fn other(&self, agent: AgentName) -> Option<&Other> {
        match agent {
            AgentName::Claude => None,
            AgentName::Codex => Some(&self.codex),
            AgentName::Gemini => Some(&self.gemini),
            AgentName::Command => Some(&self.command),
        }
    }

    pub fn program(&self, agent: AgentName) -> &str {
        self.other(agent)
            .map_or(&self.claude.command, |other| other.command.as_deref().unwrap_or(agent.name()))
    }

    /// Without one, another agent uses its own default.
    pub fn model(&self, agent: AgentName) -> Option<&str> {
        self.other(agent)?.model.as_deref()
    }

    /// Gives its agents to a step that lists none itself.
    pub fn assign(&self, step: &mut Step) {
        let listed = names(step).iter().find_map(|name| self.steps.get(*name));
        if let (StepKind::Agent(step), Some(listed)) = (&mut step.kind, listed)
            && step.agents.is_empty()
        {
            step.agents.clone_from(listed);
        }
    }
}

impl Config {
    /// Those besides Claude. No other is ever sent anything.
    pub fn named_agents(&self) -> BTreeSet<AgentName> {
        let in_pipelines = self.pipelines.values().flatten().flat_map(super::pipelines::agents);
        self.agents
            .steps
            .values()
            .flatten()
            .chain(in_pipelines)
            .copied()
            .filter(|agent| !agent.is_claude())
            .collect()
    }

    pub(super) fn check_agents(&self) -> Result<(), Problem> {
        let has_command =
            self.agents.command.command.as_ref().is_some_and(|command| !command.trim().is_empty());
        if self.named_agents().contains(&AgentName::Command) && !has_command {
            return Err(Problem::new(
                "a step lists the agent `command`, which has nothing to run",
                "set `agents.command.command`",
            ));
        }
        for key in self.agents.steps.keys() {
            let steps = self.all_steps()?;
            let known: BTreeSet<&str> =
                steps.iter().filter(|step| step.agent().is_some()).flat_map(names).collect();
            if !known.contains(key.as_str()) {
                return Err(Problem::new(
                    format!("`agents.steps` names `{key}`, which no agent works on"),
                    yaml::suggest(key, &Vec::from_iter(known)),
                ));
            }
        }
        Ok(())
    }
}
