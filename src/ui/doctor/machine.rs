//! The findings about the machine and its programs.

use std::path::Path;

use anyhow::Result;

use super::{Finding, fail, ok, warn};
use crate::agent::claude;
use crate::config::{Config, Profile};
use crate::daemon::client;
use crate::host::environment;
use crate::host::git::Git;
use crate::host::home::Home;
use crate::host::service::{Manager, Service};
use crate::host::{awake, power, process};
use crate::store::Store;
use crate::text;
use crate::ui::account;
use crate::ui::preflight::Preflight;

pub async fn tmux(preflight: &mut Preflight<'_>) -> Result<Finding> {
    ok(preflight.tmux()?.check_version().await?)
}

pub async fn git(root: &Path) -> Result<Finding> {
    let git = Git::in_folder(root)?;
    let Some(identity) = git.identity().await? else {
        return warn(
            "it does not know who you are, so commits are made as midwatch",
            "git config --global user.name NAME, and user.email",
        );
    };
    if !git.signs().await? {
        return ok(format!("commits as {identity}, unsigned"));
    }
    match git.try_signing(&environment::for_signing(&environment::current(), false)).await {
        Ok(()) => ok(format!("commits as {identity}, and can sign merges unattended")),
        Err(error) => warn(
            format!(
                "commits as {identity}, but cannot sign unattended, so `ship: merge` would wait for you ({error:#})"
            ),
            "unlock the key in ssh-agent or gpg-agent, or run `midwatch merge` yourself",
        ),
    }
}

pub async fn agent(preflight: &Preflight<'_>, program: &Path) -> Result<Finding> {
    let version =
        process::version(program, "--version", &preflight.captured.environment.tools).await?;
    if text::numbers(&version) < text::numbers(claude::TESTED_VERSION) {
        return warn(
            format!(
                "{version} is older than {}, which midwatch is tested with",
                claude::TESTED_VERSION
            ),
            "claude update",
        );
    }
    ok(format!("{version} at {}", program.display()))
}

pub async fn login(preflight: &Preflight<'_>, program: &Path, config: &Config) -> Result<Finding> {
    let (billing, environment) = preflight.login(Some(program)).await?;
    let key = if environment == preflight.captured.environment {
        ""
    } else {
        ". ANTHROPIC_API_KEY is withheld"
    };
    ok(format!("logged in, with caps of {}{key}", account::caps(&config.budget, billing)))
}

pub fn profile(config: &Config) -> Result<Finding> {
    match config.permissions {
        Profile::Sandbox => ok("a confined command ran"),
        Profile::Auto | Profile::Allowlist | Profile::Bypass => {
            warn("off, by `permissions` in midwatch.yaml", "remove that key")
        }
    }
}

pub async fn service(home: &Home) -> Result<Finding> {
    if let Some(mut daemon) = client::Watch::connect(home).await {
        tokio::time::timeout(std::time::Duration::from_secs(3), daemon.changed())
            .await
            .map_err(|_| client::silent(home))?;
    } else if Store::view(&home.database())?
        .projects()?
        .iter()
        .any(|project| project.run.mode.is_running())
    {
        return fail("a project is running, and the daemon is not", "midwatch recover");
    }
    let Some(service) = Service::installed(home) else {
        let (service, found) = (
            Service::new(Manager::NATIVE, home)?,
            "not installed, so nothing starts the daemon after a crash or a reboot",
        );
        let has_manager = service.check_manager().await.is_ok();
        return warn(
            found,
            if has_manager {
                "midwatch install-watchdog"
            } else {
                "there is no service manager here, so run `midwatch daemon` under your own supervisor"
            },
        );
    };
    let name = &service.name;
    if !service.program.exists() {
        return fail(
            format!("{name} cannot start, because {} is gone", service.program.display()),
            "midwatch install-watchdog",
        );
    }
    if service.program != process::own_program()? {
        return warn(
            format!("{name} runs another copy of midwatch, {}", service.program.display()),
            "midwatch install-watchdog",
        );
    }
    if !service.is_enabled().await {
        return warn(
            format!("{name} is not enabled, or its manager does not answer"),
            "midwatch install-watchdog",
        );
    }
    if let Some(command) = service.linger_command().await {
        return warn(format!("{name} stops when you log out"), command);
    }
    if let Some(command) = service.rival() {
        return warn("egregore's watchdog is installed too", command);
    }
    ok(format!(
        "{name} is enabled, and {}",
        if client::daemon_pid(home).is_some() { "running" } else { "starts when it is needed" }
    ))
}

pub async fn sleep() -> Result<Finding> {
    let risks = power::warnings();
    if !risks.is_empty() {
        return warn("this machine may sleep in the night", risks.join(" "));
    }
    match awake::can_hold(&environment::for_tools(&environment::current())).await {
        true => ok("midwatch keeps this machine awake while there is work"),
        false => warn(
            "midwatch cannot keep this machine awake",
            "if it suspends when idle, turn that off for the night",
        ),
    }
}
