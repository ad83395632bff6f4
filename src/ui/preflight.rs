//! What must hold before any money is spent. `run` stops at the first fault, and `doctor` lists all.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::place::Configured;
use crate::agent::claude::carry::{self, Sources};
use crate::agent::{claude, other, scripted};
use crate::config::playbook::Playbook;
use crate::config::{Config, Profile, UserConfig};
use crate::engine::{AgentName, Billing, Snapshot};
use crate::host::environment::{self, Environment, Variables, find_program};
use crate::host::git::Git;
use crate::host::home::Home;
use crate::host::tmux::{self, Tmux};
use crate::host::{disk, sandbox};
use crate::problem::Problem;
use crate::remote::notify;
use crate::runner::protocol::Captured;

/// Whether a person will be there to answer a signing prompt.
#[derive(PartialEq)]
pub enum Present {
    Yes,
    No,
}

pub struct Ready {
    /// Absent without a repository.
    pub base: Option<(String, Snapshot)>,
    pub billing: Billing,
    /// An API key was left out in favour of a subscription.
    pub withheld_key: bool,
    pub other_agents: Vec<(AgentName, Result<()>)>,
}

/// Each probe fills in its part of what the workers will be given.
pub struct Preflight<'a> {
    home: &'a Home,
    config: &'a Config,
    root: &'a Path,
    shell: Variables,
    pub captured: Captured,
}

/// Checks the machine, and saves this shell's environment for the project's workers.
pub async fn capture(home: &Home, project: &Configured, present: Present) -> Result<Ready> {
    let (config, root) = (&project.config, &project.location().root);
    let mut preflight = Preflight::new(home, config, root, present);
    preflight.settings()?;
    preflight.disk()?;
    if config.triggers.values().any(|trigger| trigger.pipeline.is_some()) {
        project.location().require_git()?;
    }
    let (tmux, agent, git) = (preflight.tmux()?, preflight.agent()?, Git::in_folder(root)?);
    let (version, login, confinement, base) = tokio::join!(
        tmux.check_version(),
        preflight.login(agent.as_deref()),
        preflight.sandbox(),
        async {
            if project.location().has_git() {
                git.base(config.base.as_slice()).await.map(Some)
            } else {
                Ok(None)
            }
        }
    );
    let (billing, environment) = version.and(login)?;
    let base = confinement.and(base)?;
    let other_agents = preflight.other_agents().await;
    let withheld_key = environment != preflight.captured.environment;
    Captured { billing, environment, ..preflight.captured }.save(home, root)?;
    Ok(Ready { base, billing, withheld_key, other_agents })
}

impl<'a> Preflight<'a> {
    pub fn new(
        home: &'a Home,
        config: &'a Config,
        root: &'a Path,
        present: Present,
    ) -> Preflight<'a> {
        let shell = environment::current();
        let environment = Environment {
            tools: environment::for_tools(&shell),
            registries: environment::for_registries(&shell),
            signing: environment::for_signing(&shell, present == Present::Yes),
            github: environment::for_github(&shell),
            ..Environment::default()
        };
        Preflight {
            home,
            config,
            root,
            shell,
            captured: Captured { environment, ..Captured::default() },
        }
    }

    /// What the two config files name must exist.
    pub fn settings(&mut self) -> Result<()> {
        let (file, captured) = (UserConfig::file()?, &mut self.captured);
        (captured.user, captured.user_file) = (UserConfig::read(&file)?, Some(file));
        captured.playbook = Some(Playbook::read(self.config, self.root)?);
        captured.queue_dir = self
            .shell
            .get("OW_QUEUE_DIR")
            .filter(|folder| !folder.is_empty())
            .map(|folder| captured.environment.expand(Path::new(folder), self.root));
        let mut notifying = environment::named(
            &self.shell,
            "DISPLAY WAYLAND_DISPLAY DBUS_SESSION_BUS_ADDRESS XDG_RUNTIME_DIR",
        );
        for hook in self.config.notify.or(&captured.user.notify).webhooks() {
            hook.resolve(&self.shell)?;
            for name in hook.variables() {
                notifying.extend(environment::named(&self.shell, name));
                captured.environment.tools.remove(name);
            }
        }
        // A later command may come from a shell that lacks them.
        let earlier = Captured::load(self.home, self.root)?.listening;
        for name in self.config.listener_variables() {
            let value = self
                .shell
                .get(name)
                .map(|value| value.trim())
                .filter(|value| !value.is_empty())
                .or(earlier.get(name).map(String::as_str));
            let unset = || {
                Problem::new(
                    format!("`http` or `slack` needs the variable {name}, which is not set"),
                    "export it, then run the command again",
                )
            };
            captured.listening.insert(name.clone(), value.ok_or_else(unset)?.into());
            captured.environment.tools.remove(name);
        }
        captured.environment.notifying = notifying;
        captured.copied_secrets = self.config.copied_secrets(self.root);
        captured.has_desktop = notify::has_desktop(&captured.environment);
        if let Some(name) = self.config.copy.iter().find(|name| !self.root.join(name).exists()) {
            bail!(Problem::new(
                format!("`copy` names {name}, which does not exist"),
                "create it, or take it out of midwatch.yaml"
            ));
        }
        Ok(())
    }

    pub fn disk(&self) -> Result<()> {
        if disk::is_low(&[&self.home.root, self.root]) {
            bail!(Problem::new(
                "the disk is nearly full",
                "free some space; `midwatch gc` frees finished worktrees"
            ));
        }
        Ok(())
    }

    pub fn tmux(&mut self) -> Result<Tmux> {
        let environment = &mut self.captured.environment;
        environment.tmux = find_program("tmux", &environment.tools, self.root, tmux::INSTALL)?;
        Ok(Tmux { program: environment.tmux.clone(), home: self.home.clone() })
    }

    /// The agent's program. The scripted agent has none.
    pub fn agent(&mut self) -> Result<Option<PathBuf>> {
        if let Some(agent) = &self.config.agents.scripted {
            return scripted::check_script(&self.root.join(&agent.script)).map(|()| None);
        }
        let environment = &mut self.captured.environment;
        let program = find_program(
            &self.config.agents.claude.command,
            &environment.tools,
            self.root,
            claude::INSTALL,
        )?;
        let sources =
            Sources::read(carry::user_folder(&self.shell, &environment.user_home()), self.root)?;
        environment.provider = sources.provider(&self.shell);
        self.captured.carried = sources.carry(&self.home.carried(self.root))?;
        Ok(Some(program))
    }

    /// Each that the config names, and why it cannot be used if it cannot. Claude then stands in.
    pub async fn other_agents(&mut self) -> Vec<(AgentName, Result<()>)> {
        let mut found = Vec::new();
        for agent in self.config.named_agents() {
            let mut login = other::login(agent, self.config, &self.shell, self.root);
            if login.is_ok() && agent != AgentName::Command && !self.config.uses(Profile::Sandbox) {
                login =
                    sandbox::try_out(&self.captured.environment.tools, self.root).await.and(login);
            }
            found.push((agent, login.map(|login| _ = self.captured.agents.insert(agent, login))));
        }
        found
    }

    /// What is billed, and the environment in which that is so.
    pub async fn login(&self, program: Option<&Path>) -> Result<(Billing, Environment)> {
        let mut environment = self.captured.environment.clone();
        let Some(program) = program else { return Ok((Billing::PerToken, environment)) };
        if self.config.uses(Profile::Bypass)
            && nix::unistd::geteuid().is_root()
            && !environment.provider.contains_key("IS_SANDBOX")
        {
            let hint = "run midwatch as an ordinary user, or choose another profile";
            bail!(Problem::new("claude refuses `permissions: bypass` as root", hint));
        }
        let use_api_key = self.config.agents.claude.use_api_key;
        let billing =
            claude::login::check(program, &mut environment, &self.captured.carried, use_api_key)
                .await?;
        Ok((billing, environment))
    }

    pub async fn sandbox(&self) -> Result<()> {
        if !self.config.uses(Profile::Sandbox) {
            return Ok(());
        }
        sandbox::try_out(&self.captured.environment.tools, self.root).await
    }
}
