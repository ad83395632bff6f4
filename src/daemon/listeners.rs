//! Keeps a listener process for each running project that has HTTP, Slack or polling.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::Daemon;
use crate::engine::Mode;
use crate::host::home::{self, Home};
use crate::host::process;
use crate::listener::Commission;

const RESTART: Duration = Duration::from_secs(3);

/// Dropping it closes the process's stdin, which ends it. So does the daemon's death.
pub struct Listener {
    commission: String,
    _task: JoinSet<()>,
}

impl Daemon {
    pub(super) fn tend_listeners(&mut self) -> Result<()> {
        for (id, project) in &mut self.projects {
            let is_on = matches!(
                self.state.projects[id].run.mode,
                Mode::Running { bounded: false } | Mode::Paused { bounded: false }
            );
            if !is_on || !project.site.config.needs_listener() {
                project.listener = None;
                continue;
            }
            let mut site = project.site.clone();
            // An edit to these need not cut its connections.
            site.config.roles.values_mut().for_each(|role| *role = Default::default());
            site.captured.playbook = None;
            let commission = serde_json::to_string(&Commission { project: *id, site })? + "\n";
            if project.listener.as_ref().is_none_or(|listener| listener.commission != commission) {
                let (mut task, home, line, tools) = (
                    JoinSet::new(),
                    self.home.clone(),
                    commission.clone(),
                    project.site.captured.environment.tools.clone(),
                );
                task.spawn(async move {
                    loop {
                        let ended = keep(&home, &line, &tools).await;
                        tracing::warn!("the listener has ended: {ended:?}");
                        tokio::time::sleep(RESTART).await;
                    }
                });
                project.listener = Some(Listener { commission, _task: task });
            }
        }
        Ok(())
    }
}

async fn keep(
    home: &Home,
    commission: &str,
    tools: &crate::host::environment::Variables,
) -> Result<std::process::ExitStatus> {
    let mut command = Command::new(process::own_program()?);
    command.arg("listen").env_clear().envs(tools).env(home::VARIABLE, &home.root).current_dir("/");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut stdin = child.stdin.take().context("the listener has no stdin")?;
    stdin.write_all(commission.as_bytes()).await?;
    Ok(child.wait().await?)
}
