//! What must hold before any money is spent.

use anyhow::{Result, bail};

use super::place::Configured;
use crate::agent::claude::carry::{self, Sources};
use crate::agent::{claude, scripted};
use crate::config::Profile;
use crate::host::environment::{self, Environment, find_program};
use crate::host::git::Git;
use crate::host::home::Home;
use crate::host::sandbox;
use crate::host::tmux::{self, Tmux};
use crate::problem::Problem;
use crate::runner::protocol::Captured;

/// Checks the machine, and saves this shell's environment for the project's workers.
/// Returns the name of the base.
pub async fn capture(home: &Home, project: &Configured) -> Result<String> {
    let (config, root) = (&project.config, &project.location().root);
    let shell = environment::current();
    let tools = environment::for_tools(&shell);
    let tmux = find_program("tmux", &tools, root, tmux::INSTALL)?;
    let mut captured = Captured {
        environment: Environment { tools, tmux, ..Environment::default() },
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

    let environment = &captured.environment;
    let login = async {
        let Some(program) = &claude else { return Ok(()) };
        if config.permissions == Profile::Bypass
            && nix::unistd::geteuid().is_root()
            && !environment.provider.contains_key("IS_SANDBOX")
        {
            let hint = "run midwatch as an ordinary user, or choose another profile";
            bail!(Problem::new("claude refuses `permissions: bypass` as root", hint));
        }
        claude::login::check(program, environment, &captured.carried).await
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
    let (base, _) = version.and(login).and(confinement).and(base)?;
    captured.save(home, root)?;
    Ok(base)
}
