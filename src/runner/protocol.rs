//! What the daemon tells a runner. The runner answers only through its spool.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::agent::claude::carry::Carried;
use crate::config::playbook::Playbook;
use crate::config::{Channel, Config, Notify, UserConfig};
use crate::engine::{
    AgentName, Allowance, Billing, Bounds, Call, Conflict, Effort, Ending, Evidence, OrderId,
    SessionId, Snapshot,
};
use crate::host::environment::{Environment, Variables};
use crate::host::files;
use crate::host::git::{Git, RemoteGit};
use crate::host::home::Home;
use crate::host::project::Location;
use crate::secrets;

/// Raised when daemon and runner would no longer understand each other. A runner that is sent
/// another number finishes the job in hand and leaves, and the daemon starts a new one.
pub const VERSION: u32 = 5;

/// All that the runner should be doing now. It may be sent any number of times.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Instruction {
    pub version: u32,
    /// How often to ring while a job is in hand.
    pub heartbeat: Duration,
    pub site: Site,
    pub job: Option<(OrderId, Job)>,
    pub ending: Option<Ending>,
    /// What people have said that the agent may not have read, each with its number.
    pub unheard: Vec<(usize, String)>,
}

/// The project as it is configured at this moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Site {
    pub location: Location,
    pub config: Config,
    pub captured: Captured,
    /// `MIDWATCH_SLOT`. A trial's is 0.
    pub slot: u32,
    pub role: Option<String>,
}

/// What `run` took from the user's shell and home. It holds secrets, so it is kept in an
/// owner-only file and never in the database.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Captured {
    pub environment: Environment,
    pub carried: Carried,
    /// The other agents that can be used, each with the variables that log it in.
    pub agents: BTreeMap<AgentName, Variables>,
    pub billing: Billing,
    pub user: UserConfig,
    pub user_file: Option<PathBuf>,
    pub has_desktop: bool,
    /// The listener's and Slack's secrets.
    pub listening: Variables,
    /// From the files that `copy` names.
    pub copied_secrets: Vec<String>,
    /// `OW_QUEUE_DIR`.
    pub queue_dir: Option<PathBuf>,
    /// Absent for a project that was last started before it could have one.
    pub playbook: Option<Playbook>,
}

/// An [`Order`](crate::engine::Order), with all that the runner needs to carry it out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Job {
    /// `named` is a branch to go on with, or to make.
    Locate {
        branch: String,
        named: Option<String>,
        bases: Vec<String>,
    },
    Open {
        branch: String,
        start: String,
    },
    EnterRole,
    Turn(Turn),
    Command(String),
    Commit(Commit),
    Integrate {
        name: String,
        head: Snapshot,
        landed: Option<String>,
    },
    Land {
        trunk: String,
        onto: String,
        head: Snapshot,
        message: String,
    },
    Check {
        commands: Vec<String>,
        commit: String,
    },
    Prove {
        evidence: Evidence,
        commit: String,
    },
    Restore {
        commit: String,
    },
    Survey {
        base: String,
        head: String,
    },
    TakeStock,
    Write {
        file: PathBuf,
        content: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Commit {
    pub message: String,
    pub head: Snapshot,
    pub conflict: Option<Conflict>,
    /// It takes the place of the commits since this one.
    pub parent: Option<String>,
    pub bounds: Bounds,
    /// The tree from which `bounds.max_lines` counts.
    pub counted_from: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Turn {
    pub agent: AgentName,
    pub prompt: String,
    /// `None` asks for a fresh one.
    pub session: Option<SessionId>,
    pub model: String,
    pub effort: Option<Effort>,
    pub checks: Vec<String>,
    /// A commit follows a `done`.
    pub commits: bool,
    pub time_limit: SignedDuration,
    pub time_left: Duration,
    pub silence: Duration,
    pub allowance: Allowance,
    /// In tokens: where the context is handed over, and roughly what the task alone takes of it.
    /// A role's is never handed over within a turn.
    pub hand_over_at: Option<u64>,
    pub task_tokens: u64,
    /// How many of the things that people have said the prompt covers.
    pub told: usize,
    pub grant: Option<Call>,
}

impl Captured {
    /// Empty for a project that has never been started.
    pub fn load(home: &Home, project: &Path) -> Result<Captured> {
        let file = home.environment(project);
        if file.exists() { files::read_json(&file) } else { Ok(Captured::default()) }
    }

    pub fn save(&self, home: &Home, project: &Path) -> Result<()> {
        files::replace(&home.environment(project), serde_json::to_vec(self)?)
    }
}

impl Site {
    pub fn stored(home: &Home, location: &Location, config: &str) -> Result<Site> {
        let (config, captured) =
            (Config::parse(config, &location.root)?, Captured::load(home, &location.root)?);
        Ok(Site { location: location.clone(), config, captured, slot: 0, role: None })
    }

    pub fn policy(&self) -> crate::engine::Policy {
        let notify =
            self.notify().routing(self.captured.has_desktop, self.captured.environment.zone());
        crate::engine::Policy {
            billing: self.captured.billing,
            agents: self
                .config
                .named_agents()
                .into_iter()
                .filter(|agent| self.captured.agents.contains_key(agent))
                .collect(),
            team: self.config.team(&self.captured.environment.zone(), self.location.has_git()),
            notify,
            has_playbook: self
                .captured
                .playbook
                .as_ref()
                .is_some_and(|playbook| *playbook != Playbook::merged("")),
            ..self.config.policy()
        }
    }

    pub fn git(&self) -> Result<Git> {
        Ok(Git::new(&self.location.root, self.captured.environment.tools.clone())?
            .with_secrets(self.secrets()))
    }

    pub fn remote(&self) -> Result<RemoteGit> {
        Ok(RemoteGit::new(self.git()?, &self.config.github.remote, &self.captured.environment))
    }

    /// Whether its own settings take work from GitHub or ship to it.
    pub fn works_on_github(&self) -> bool {
        self.config.sources.label.is_some() || self.policy().ship.others
    }

    pub fn uses_github(&self) -> bool {
        self.works_on_github()
            || self.channels().iter().any(|(_, channel)| *channel == Channel::GithubIssue)
    }

    pub fn notify(&self) -> Notify {
        self.config.notify.or(&self.captured.user.notify)
    }

    pub fn channels(&self) -> Vec<(String, Channel)> {
        self.notify().channels(self.captured.has_desktop)
    }

    pub fn secret(&self, name: &str) -> Result<String> {
        self.captured
            .listening
            .get(name)
            .cloned()
            .ok_or_else(|| anyhow::anyhow!("{name} was not set. Export it, then: midwatch run"))
    }

    /// What must be kept out of all that is logged or committed. The longest come first, since one
    /// may hold another.
    pub fn secrets(&self) -> Vec<String> {
        let Captured { environment, agents, copied_secrets, listening, user, .. } = &self.captured;
        let Environment { provider, registries, github, tools, notifying, .. } = environment;
        let variables = [provider, registries, github, tools, &self.config.env]
            .into_iter()
            .chain(agents.values());
        let webhooks = self.config.notify.webhooks().chain(user.notify.webhooks());
        let whole = webhooks
            .flat_map(|hook| hook.secrets(notifying))
            .chain(listening.values().chain(copied_secrets).cloned());
        let mut all: Vec<_> = variables
            .flatten()
            .flat_map(|(name, value)| secrets::in_variable(name, value))
            .chain(whole.flat_map(|value| secrets::lines(&value)))
            .collect();
        all.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        all.dedup();
        all
    }
}
