//! Runs one of the project's commands: `setup`, a check or a command step.

use std::collections::VecDeque;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::output::Output;
use super::protocol::Site;
use super::transcript::Kind;
use super::{Runner, stopped};
use crate::config::Profile;
use crate::engine::CheckResult;
use crate::host::process::{self, LAUNCH_VARIABLE, Sweep};
use crate::host::sandbox::Network;
use crate::host::{forward, lines};
use crate::text;

/// How much of a command's output goes back to the agent.
const TAIL_BYTES: usize = 6000;
const LINE_BYTES: usize = 1000;
const SEARCHED_BYTES: usize = 1 << 20;
/// How long output may go on after the command and its tree have ended.
const DRAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    bytes: usize,
    /// Text that is looked for in all of the output, until it is found.
    sought: Option<String>,
}

impl Runner {
    /// `None` means that the command was ended because the runner must stop.
    pub(super) async fn shell(
        &mut self,
        site: &Site,
        script: &str,
        network: Network,
    ) -> Result<Option<CheckResult>> {
        Ok(self.shell_seeking(site, script, network, None).await?.map(|(result, _)| result))
    }

    /// Also says whether the output held `sought`.
    pub(super) async fn shell_seeking(
        &mut self,
        site: &Site,
        script: &str,
        network: Network,
        sought: Option<&str>,
    ) -> Result<Option<(CheckResult, bool)>> {
        self.out.show(Kind::Heading, &format!("$ {script}"));
        let confined = site.config.permissions == Profile::Sandbox;
        let mark = process::mark(&self.launch, "command");
        let ports = if confined && network == Network::Closed {
            &site.config.sandbox.ports[..]
        } else {
            &[]
        };
        let _relays = forward::serve(&self.home.relays(&self.key), ports)?;
        let started = Instant::now();
        let (mut child, output) = self.spawn(site, script, network, &mark)?;
        let recorded = if confined { None } else { child.id().and_then(process::identify) };
        let (limit, told) = (site.config.timeouts.check, self.told.clone());
        let wait = async {
            let exit = tokio::select! {
                status = child.wait() => Some(status?.code()),
                () = tokio::time::sleep(limit.std()) => Some(None),
                () = stopped(told) => None,
            };
            let millis = started.elapsed().as_secs_f64() * 1000.0;
            // On Linux the sandbox's processes end with its first one.
            if !(confined && cfg!(target_os = "linux") && exit.flatten().is_some()) {
                Sweep { mark, recorded, children: false }.run().await?;
                child.wait().await?;
            }
            anyhow::Ok(exit.map(|exit| (exit, millis)))
        };
        let mut tail = Tail { sought: sought.map(String::from), ..Tail::default() };
        let ended = {
            let read = tail.read(output, &mut self.out);
            tokio::pin!(wait, read);
            tokio::select! {
                ended = &mut wait => {
                    tokio::time::timeout(DRAIN, read).await.ok();
                    ended?
                }
                () = &mut read => wait.await?,
            }
        };
        let Some((exit, millis)) = ended else { return Ok(None) };
        if exit.is_none() && started.elapsed() >= limit.std() {
            tail.lines.push_back(format!(
                "[midwatch ended it at the limit of {:#}: `timeouts.check`]",
                limit.0
            ));
        }
        let output = text::harmless(&text::tail(
            &self.out.redacted(&Vec::from(tail.lines).join("\n")),
            TAIL_BYTES,
        ));
        // Text of several lines can be found only in the end that is kept.
        let matched = tail.sought.is_none_or(|sought| output.contains(&sought));
        let result = CheckResult { command: script.into(), exit, millis, flaky: false, output };
        if let Some(failure) = (CheckResult { output: String::new(), ..result.clone() }).failure() {
            self.out.show(Kind::Error, &failure);
        }
        Ok(Some((result, matched)))
    }

    fn spawn(
        &self,
        site: &Site,
        script: &str,
        network: Network,
        mark: &str,
    ) -> Result<(Child, pipe::Receiver)> {
        let mut command = if site.config.permissions == Profile::Sandbox {
            self.confinement(site, network).shell(script, network)?
        } else {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script]).stdin(Stdio::null());
            command
        };
        // One pipe for both streams keeps them in order.
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        command.env_clear().envs(self.variables(site)).env(LAUNCH_VARIABLE, mark);
        if network == Network::Open {
            command.envs(&site.captured.environment.registries);
        }
        let child = command.current_dir(self.folder(site)).process_group(0).spawn();
        let child = child.with_context(|| format!("cannot start `{script}`"))?;
        Ok((child, pipe::Receiver::from_owned_fd(reader.into())?))
    }
}

impl Tail {
    async fn read(&mut self, output: pipe::Receiver, out: &mut Output) {
        let mut output = BufReader::new(output);
        while let Ok(Some(mut line)) = lines::next(&mut output, SEARCHED_BYTES).await {
            self.sought.take_if(|sought| console::strip_ansi_codes(&line).contains(&**sought));
            if line.len() > LINE_BYTES {
                // A secret that is cut in two would no longer be known.
                line = text::head(&out.redacted(&line), LINE_BYTES).into();
            }
            out.show(Kind::Output, &line);
            self.bytes += line.len() + 1;
            self.lines.push_back(line);
            while self.bytes > 2 * TAIL_BYTES {
                self.bytes -= self.lines.pop_front().unwrap_or_default().len() + 1;
            }
        }
    }
}
