//! What must hold before any money is spent.

use anyhow::{Result, bail};

use super::place::Configured;
use crate::agent::claude::carry::{self, Sources};
use crate::agent::{claude, scripted};
use crate::config::Profile;
use crate::engine::{Billing, Snapshot};
use crate::host::environment::{self, Environment, find_program};
use crate::host::git::Git;
use crate::host::home::Home;
use crate::host::tmux::{self, Tmux};
use crate::host::{disk, sandbox};
use crate::problem::Problem;
use crate::runner::protocol::Captured;

/// Whether a person will be there to answer a signing prompt.
#[derive(PartialEq)]
pub enum Present {
    Yes,
    No,
}

pub struct Ready {
    pub base: String,
    pub snapshot: Snapshot,
    pub billing: Billing,
    /// An API key was left out in favour of a subscription.
    pub withheld_key: bool,
}

/// Checks the machine, and saves this shell's environment for the project's workers.
pub async fn capture(home: &Home, project: &Configured, present: Present) -> Result<Ready> {
    let (config, root) = (&project.config, &project.location().root);
    if let Some(name) = config.copy.iter().find(|name| !root.join(name).exists()) {
        bail!(Problem::new(
            format!("`copy` names {name}, which does not exist"),
            "create it, or take it out of midwatch.yaml"
        ));
    }
    if disk::is_low(&[&home.root, &project.location().git_dir]) {
        bail!(Problem::new(
            "the disk is nearly full",
            "free some space; `midwatch gc` frees finished worktrees"
        ));
    }
    let shell = environment::current();
    let tools = environment::for_tools(&shell);
    let tmux = find_program("tmux", &tools, root, tmux::INSTALL)?;
    let mut captured = Captured {
        environment: Environment {
            tools,
            tmux,
            registries: environment::for_registries(&shell),
            signing: environment::for_signing(&shell, present == Present::Yes),
            ..Environment::default()
        },
        ..Captured::default()
    };
    let claude = match &config.agents.scripted {
        Some(agent) => scripted::check_script(&root.join(&agent.script)).map(|()| None)?,
        None => {
            let environment = &mut captured.environment;
            let program = find_program(
                &config.agents.claude.command,
                &environment.tools,
                root,
                claude::INSTALL,
            )?;
            let sources =
                Sources::read(carry::user_folder(&shell, &environment.user_home()), root)?;
            environment.provider = sources.provider(&shell);
            captured.carried = sources.carry(&home.carried(root))?;
            Some(program)
        }
    };

    let environment = &captured.environment.clone();
    let login = async {
        let Some(program) = &claude else { return Ok(Billing::PerToken) };
        if config.permissions == Profile::Bypass
            && nix::unistd::geteuid().is_root()
            && !environment.provider.contains_key("IS_SANDBOX")
        {
            let hint = "run midwatch as an ordinary user, or choose another profile";
            bail!(Problem::new("claude refuses `permissions: bypass` as root", hint));
        }
        claude::login::check(
            program,
            &mut captured.environment,
            &captured.carried,
            config.agents.claude.use_api_key,
        )
        .await
    };
    let confinement = async {
        if config.permissions != Profile::Sandbox {
            return Ok(());
        }

        sandbox::try_out(&environment.tools, root).await
    };
    let (tmux, git) =
        (Tmux { program: environment.tmux.clone(), home: home.clone() }, Git::in_folder(root)?);
    let (version, login, confinement, base) =
        tokio::join!(tmux.check_version(), login, confinement, git.base(config.base.as_slice()));
    captured.billing = version.and(login)?;
    let (base, snapshot) = confinement.and(base)?;
    captured.save(home, root)?;
    Ok(Ready {
        base,
        snapshot,
        billing: captured.billing,
        withheld_key: captured.environment != *environment,
    })
}
