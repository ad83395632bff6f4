//! Running short programs, and ending what a launch started.
//!
//! Only a launch's own processes are ever signalled: one with a recorded pid and start time, one
//! whose environment holds the launch's id, and the descendants of those.

use std::collections::{HashMap, HashSet};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::environment::Variables;
use super::home::{self, Home};
use crate::engine::LaunchId;

/// Holds `<launch>/<part>` in everything that a runner starts.
pub const LAUNCH_VARIABLE: &str = "MIDWATCH_LAUNCH";

/// Tells a process from a later one with the same pid.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub started: u64,
}

/// Which processes a sweep ends, along with their descendants.
#[derive(Debug, Default)]
pub struct Sweep {
    /// The start of [`LAUNCH_VARIABLE`]'s value.
    pub mark: String,
    pub recorded: Option<Identity>,
    /// Also every child of this process, which includes the orphans that it has adopted.
    pub children: bool,
}

pub fn is_inside_worker() -> bool {
    std::env::var_os(LAUNCH_VARIABLE).is_some()
}

pub fn mark(launch: &LaunchId, part: &str) -> String {
    format!("{launch}/{part}")
}

/// This program's path. After an upgrade Linux reports the old file, as deleted.
pub fn own_program() -> Result<std::path::PathBuf> {
    let path = std::env::current_exe().context("cannot find midwatch's own program")?;
    Ok(path.to_string_lossy().trim_end_matches(" (deleted)").into())
}

/// Has one of this program's hidden commands answer a question, with JSON both ways.
pub async fn ask_self<T: DeserializeOwned>(
    home: &Home,
    verb: &str,
    variables: &Variables,
    question: &impl Serialize,
) -> Result<T> {
    let mut command = Command::new(own_program()?);
    command.arg(verb).env_clear().envs(variables).env(home::VARIABLE, &home.root).current_dir("/");
    let output = output(&mut command, &serde_json::to_vec(question)?).await?;
    Ok(serde_json::from_slice(&successful(output, &format!("`midwatch {verb}`"))?)?)
}

/// Ends a child's process group if the wait for it is given up.
pub struct Group(Option<u32>);

impl Group {
    /// The child must lead a group of its own. While that has a member, no process gets its id.
    pub fn of(child: &Child) -> Group {
        Group(child.id())
    }

    pub fn spare(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            nix::sys::signal::killpg(nix::unistd::Pid::from_raw(id as i32), Signal::SIGKILL).ok();
        }
    }
}

/// The first line that a program prints when given `flag`.
pub async fn version(
    program: &std::path::Path,
    flag: &str,
    variables: &Variables,
) -> Result<String> {
    let (mut command, what) = (Command::new(program), format!("`{} {flag}`", program.display()));
    command.arg(flag).env_clear().envs(variables).kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(20), output(&mut command, b"")).await;
    let said = successful(output.with_context(|| format!("{what} did not answer"))??, &what)?;
    Ok(String::from_utf8_lossy(&said).lines().next().unwrap_or_default().into())
}

/// Runs a program to its end, with `input` on its stdin.
pub async fn output(command: &mut Command, input: &[u8]) -> Result<Output> {
    finish(start(command)?, input).await
}

/// Starts a program whose input is not known yet. Dropping the child closes its stdin.
pub fn start(command: &mut Command) -> Result<Child> {
    let name = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().with_context(|| format!("cannot start {name}"))
}

pub async fn finish(mut child: Child, input: &[u8]) -> Result<Output> {
    let stdin = child.stdin.take();
    let feed = async {
        // A program that stops reading says why in its exit status.
        if let Some(mut stdin) = stdin {
            stdin.write_all(input).await.ok();
        }
    };
    Ok(tokio::join!(feed, child.wait_with_output()).1?)
}

/// The stdout of a program that succeeded, or an error that holds its stderr.
pub fn successful(output: Output, what: &str) -> Result<Vec<u8>> {
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("{what} failed ({}): {}", output.status, said.trim());
    }
    Ok(output.stdout)
}

/// Has the kernel end the program if this process is killed, so that it cannot go on spending
/// with nobody to hold it to its allowance. Elsewhere than Linux, the daemon's sweep must serve.
pub fn end_with_us(command: &mut Command) {
    let on_death = || {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
        Ok(())
    };
    // SAFETY: the closure makes one system call and allocates nothing.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(on_death);
    }
}

/// `None` if the process has ended.
pub fn identify(pid: u32) -> Option<Identity> {
    let (mut system, id) = (System::new(), Pid::from_u32(pid));
    let detail = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, detail);
    let process = system.process(id).filter(|process| is_live(process))?;
    Some(Identity { pid, started: process.start_time() })
}

/// Only for a process that is known, at this moment, to be ours.
pub fn signal(pid: u32, signal: Signal) {
    kill(nix::unistd::Pid::from_raw(pid as i32), signal).ok();
}

/// Only for a socket of midwatch's own, whose listener is known by that to be ours.
pub async fn signal_listener(socket: &std::path::Path, sent: Signal) {
    let peer = tokio::net::UnixStream::connect(socket).await.and_then(|stream| stream.peer_cred());
    if let Some(pid) = peer.ok().and_then(|peer| peer.pid()).filter(|pid| *pid > 0) {
        signal(pid as u32, sent);
    }
}

fn is_live(process: &Process) -> bool {
    !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)
}

impl Sweep {
    /// Kills until nothing is left. Fails if something outlives SIGKILL for five seconds.
    pub async fn run(&self) -> Result<()> {
        for round in 0..64 {
            let found = self.find();
            if found.is_empty() {
                return Ok(());
            }
            found.into_iter().for_each(|pid| signal(pid.as_u32(), Signal::SIGKILL));
            tokio::time::sleep(Duration::from_millis((round * round / 4).min(100))).await;
        }
        bail!("processes {:?} did not end", self.find())
    }

    fn find(&self) -> Vec<Pid> {
        let mut system = System::new();
        let detail = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, detail);
        let me = Pid::from_u32(std::process::id());
        let entry = format!("{LAUNCH_VARIABLE}={}", self.mark);
        let is_root = |process: &Process| {
            let identity = Identity { pid: process.pid().as_u32(), started: process.start_time() };
            self.recorded == Some(identity)
                || self.children && process.parent() == Some(me)
                || process
                    .environ()
                    .iter()
                    .any(|e| e.as_encoded_bytes().starts_with(entry.as_bytes()))
        };
        let live =
            system.processes().values().filter(|process| is_live(process) && process.pid() != me);
        let (mut pending, mut children) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for process in live {
            children.entry(process.parent()).or_default().push(process.pid());
            pending.extend(is_root(process).then(|| process.pid()));
        }
        let mut found = HashSet::new();
        while let Some(pid) = pending.pop() {
            found.insert(pid);
            pending.extend(children.remove(&Some(pid)).unwrap_or_default());
        }
        found.into_iter().collect()
    }
}

/// Runs one of midwatch's own commands in a folder.
pub async fn run_self(
    home: &super::home::Home,
    folder: &std::path::Path,
    arguments: &[String],
    input: &str,
) -> Result<Output> {
    let mut command = Command::new(own_program()?);
    output(
        command.args(arguments).current_dir(folder).env(super::home::VARIABLE, &home.root),
        input.as_bytes(),
    )
    .await
}
