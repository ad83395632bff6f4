//! Running short programs, and ending what a launch started.
//!
//! Only a launch's own processes are ever signalled: one with a recorded pid and start time, one
//! whose environment holds the launch's id, and the descendants of those.

use std::collections::{HashMap, HashSet};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use serde::{Deserialize, Serialize};
use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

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

pub fn mark(launch: &LaunchId, part: &str) -> String {
    format!("{launch}/{part}")
}

/// This program's path. After an upgrade Linux reports the old file, as deleted.
pub fn own_program() -> Result<std::path::PathBuf> {
    let path = std::env::current_exe().context("cannot find midwatch's own program")?;
    Ok(path.to_string_lossy().trim_end_matches(" (deleted)").into())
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
