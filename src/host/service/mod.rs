//! The daemon as a service of the user's own systemd or launchd.

mod definition;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::environment::{self, Variables};
use super::home::Home;
use super::{files, process};
use crate::problem::Problem;

const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    Systemd,
    Launchd,
}

/// Stored in the home, so that a command in any shell finds the manager again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Service {
    pub manager: Manager,
    pub name: String,
    pub file: PathBuf,
    pub program: PathBuf,
    variables: Variables,
}

impl Manager {
    pub const NATIVE: Manager =
        if cfg!(target_os = "macos") { Manager::Launchd } else { Manager::Systemd };
}

impl Service {
    pub fn new(manager: Manager, home: &Home) -> Result<Service> {
        let folders = etcetera::base_strategy::Xdg::new()?;
        let name = format!("midwatch{}", home.suffix());
        let (name, file) = match manager {
            Manager::Systemd => (
                format!("{name}.service"),
                folders.config_dir().join(format!("systemd/user/{name}.service")),
            ),
            Manager::Launchd => (
                format!("local.{name}"),
                folders.home_dir().join(format!("Library/LaunchAgents/local.{name}.plist")),
            ),
        };
        let variables = environment::named(
            &environment::current(),
            "PATH HOME XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS",
        );
        Ok(Service { manager, name, file, program: process::own_program()?, variables })
    }

    pub fn installed(home: &Home) -> Option<Service> {
        files::read_json::<Service>(&home.service()).ok().filter(|service| service.file.exists())
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.variables).kill_on_drop(true);
        let what = format!("`{program} {}`", arguments.join(" "));
        let output = tokio::time::timeout(PATIENCE, process::output(&mut command, b"")).await;
        let output = output.with_context(|| format!("{what} did not answer"))??;
        Ok(String::from_utf8_lossy(&process::successful(output, &what)?).trim().into())
    }

    async fn control(&self, arguments: &[&str]) -> Result<String> {
        match self.manager {
            Manager::Systemd => self.run("systemctl", &[&["--user"], arguments].concat()).await,
            Manager::Launchd => self.run("launchctl", arguments).await,
        }
    }

    fn target(&self) -> String {
        format!("{}/{}", domain(), self.name)
    }

    pub async fn check_manager(&self) -> Result<()> {
        let answer = match self.manager {
            Manager::Systemd => self.control(&["show", "--property=Version"]).await,
            Manager::Launchd => self.control(&["print", &domain()]).await,
        };
        if let Err(error) = answer {
            bail!(Problem::new(
                format!("no service manager answers for this user: {error:#}"),
                "install it from an ordinary login, and not through su or sudo. In a container, make `midwatch daemon` \
                 the main process (with `--init`), or run it under your own supervisor"
            ));
        }
        Ok(())
    }

    /// Starts the service afresh. It takes over from whatever daemon runs, and workers go on.
    pub async fn install(&self, home: &Home) -> Result<()> {
        files::replace(&self.file, self.definition(home)?)?;
        files::replace(&home.service(), serde_json::to_vec(self)?)?;
        if self.manager == Manager::Systemd {
            self.control(&["daemon-reload"]).await?;
            self.control(&["enable", &self.name]).await?;
            return self.control(&["restart", &self.name]).await.map(drop);
        }
        self.boot_out().await;
        self.control(&["enable", &self.target()]).await?;
        self.control(&["bootstrap", &domain(), &self.file.to_string_lossy()]).await.map(drop)
    }

    /// `bootout` may return while the job is still there, and `bootstrap` would then fail.
    async fn boot_out(&self) {
        self.control(&["bootout", &self.target()]).await.ok();
        for _ in 0..100 {
            if self.control(&["print", &self.target()]).await.is_err() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Does nothing if it runs already.
    pub async fn start(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => self.control(&["start", &self.name]).await,
            Manager::Launchd => self.control(&["kickstart", &self.target()]).await,
        }
        .map(drop)
    }

    /// Whether it starts by itself at the next boot or login.
    pub async fn is_enabled(&self) -> bool {
        match self.manager {
            Manager::Systemd => self.control(&["is-enabled", &self.name]).await,
            Manager::Launchd => self.control(&["print", &self.target()]).await,
        }
        .is_ok()
    }

    /// With its file gone the service cannot start, so a manager that does not answer is no obstacle.
    pub async fn uninstall(&self, home: &Home) -> Result<()> {
        match self.manager {
            Manager::Systemd => _ = self.control(&["disable", "--now", &self.name]).await,
            Manager::Launchd => self.boot_out().await,
        }
        std::fs::remove_file(&self.file)
            .with_context(|| format!("cannot remove {}", self.file.display()))?;
        std::fs::remove_file(home.service()).ok();
        if self.manager == Manager::Systemd {
            self.control(&["daemon-reload"]).await.ok();
            self.control(&["reset-failed", &self.name]).await.ok();
        }
        Ok(())
    }

    /// The command that makes the service outlast a logout, if it would not.
    pub async fn linger_command(&self) -> Option<String> {
        let uid = nix::unistd::geteuid().to_string();
        let lingers = self.manager == Manager::Launchd
            || self
                .run("loginctl", &["show-user", &uid, "--property=Linger", "--value"])
                .await
                .is_ok_and(|answer| answer == "yes");
        (!lingers).then(|| format!("sudo loginctl enable-linger {uid}"))
    }

    pub async fn try_to_linger(&self) -> bool {
        self.run(
            "loginctl",
            &["--no-ask-password", "enable-linger", &nix::unistd::geteuid().to_string()],
        )
        .await
        .is_ok()
    }

    /// The command that turns egregore's watchdog off, if that is installed.
    pub fn rival(&self) -> Option<String> {
        let (file, command) = match self.manager {
            Manager::Systemd => (
                "egregore-watchdog.timer",
                "systemctl --user disable --now egregore-watchdog.timer".into(),
            ),
            Manager::Launchd => {
                let target = format!("{}/com.egregore.watchdog", domain());
                (
                    "com.egregore.watchdog.plist",
                    format!("launchctl disable {target}; launchctl bootout {target}"),
                )
            }
        };
        self.file.with_file_name(file).exists().then_some(command)
    }
}

fn domain() -> String {
    format!("gui/{}", nix::unistd::geteuid())
}
