//! The agents besides Claude. Each takes one prompt, and its process ends with the turn.

mod codex;
mod command;
mod gemini;
mod turn;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Adapter, Invocation};
use crate::config::Config;
use crate::engine::{AgentName, Effort, SessionId};
use crate::host::environment::{Variables, find_program};
use crate::host::sandbox::Confinement;

/// Set to `off`, it keeps all work with Claude.
const SWITCH: &str = "CONJURE_DELEGATION";

pub struct Launch<'a> {
    pub agent: AgentName,
    pub config: &'a Config,
    pub root: &'a Path,
    pub worktree: PathBuf,
    pub folder: PathBuf,
    /// This agent's own, for this item.
    pub private: PathBuf,
    pub confinement: Confinement,
    /// What commands get, and what only the CLI itself gets.
    pub tools: Variables,
    pub login: &'a Variables,
    pub session: Option<&'a SessionId>,
    pub effort: Option<Effort>,
    pub prompt: &'a str,
}

pub struct Start {
    pub invocation: Invocation,
    pub adapter: Box<dyn Adapter>,
    pub prompt: String,
}

/// The variables that log the agent in. The error says why it cannot be used.
pub fn login(
    agent: AgentName,
    config: &Config,
    shell: &Variables,
    root: &Path,
) -> Result<Variables> {
    let is_off =
        |value: &String| ["off", "0", "false", "no"].contains(&&*value.trim().to_lowercase());
    if shell.get(SWITCH).is_some_and(is_off) {
        bail!("{SWITCH} is off");
    }
    match agent {
        AgentName::Codex => program(agent, config, shell, root).and_then(|_| codex::login(shell)),
        AgentName::Gemini => program(agent, config, shell, root).and_then(|_| gemini::login(shell)),
        AgentName::Claude | AgentName::Command => Ok(Variables::new()),
    }
}

fn program(
    agent: AgentName,
    config: &Config,
    variables: &Variables,
    root: &Path,
) -> Result<PathBuf> {
    find_program(config.agents.program(agent), variables, root, "")
        .map_err(|problem| anyhow::anyhow!(problem.cause))
}

/// Ends the sentence that asks for a report, for an agent that has no tool to give it through.
pub fn how_to_report(agent: AgentName) -> Result<Option<String>> {
    let place = match agent {
        AgentName::Claude => return Ok(None),
        AgentName::Codex | AgentName::Gemini => "as the whole of your last message".into(),
        AgentName::Command => format!("in the file that ${} names", command::REPORT),
    };
    Ok(Some(format!("{place}: one JSON object with this schema: {}", super::report_schema()?)))
}

impl Launch<'_> {
    pub fn start(self) -> Result<Start> {
        match self.agent {
            AgentName::Codex => codex::start(self),
            AgentName::Gemini => gemini::start(self),
            AgentName::Command => command::start(self),
            AgentName::Claude => bail!("Claude is started as a resident"),
        }
    }

    fn program(&self) -> Result<String> {
        Ok(program(self.agent, self.config, &self.tools, self.root)?.display().to_string())
    }

    fn invocation(&self, words: &[String], variables: Variables) -> Invocation {
        let mut all = self.tools.clone();
        all.extend(self.login.clone().into_iter().chain(variables));
        Invocation {
            program: (&words[0]).into(),
            arguments: words[1..].into(),
            variables: all,
            folder: self.folder.clone(),
            expected: None,
        }
    }
}
