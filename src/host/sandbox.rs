//! What confined code may touch, and the sandbox that holds `setup` and checks to it.
//!
//! The agent's CLI has its own sandbox, which is given the same [`Confinement`].

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tokio::process::Command;

use super::environment::{Variables, find_program};
use super::process;
use crate::problem::Problem;

pub const INSTALL: &str = "apt install bubblewrap socat (or choose another `permissions` profile)";

/// Everything that is not listed can be read and not written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Confinement {
    pub writable: Vec<PathBuf>,
    /// Stays read-only even inside a writable folder.
    pub read_only: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Credentials that the user has opened, which the CLI would hide by itself.
    pub opened: Vec<PathBuf>,
    pub unix_sockets: bool,
    /// Ports on the host's loopback that may be reached, and the folder of their relays.
    pub ports: Vec<u16>,
    pub relays: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Network {
    Open,
    Closed,
}

pub fn forward_arguments(ports: &[u16]) -> Vec<String> {
    ["forward".into()]
        .into_iter()
        .chain(ports.iter().map(|port| format!("--port={port}")))
        .collect()
}

/// A command's program and arguments.
pub fn words(command: &Command) -> Vec<String> {
    let command = command.as_std();
    [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy().into())
        .collect()
}

/// Runs a command in the sandbox, since having the programs does not mean that they work.
pub async fn try_out(variables: &Variables, folder: &Path) -> Result<()> {
    if cfg!(target_os = "linux") {
        find_program("bwrap", variables, folder, INSTALL)?;
        find_program("socat", variables, folder, INSTALL)?;
    }
    let mut command = Confinement::default().shell("true", Network::Closed)?;
    let output = command.env_clear().envs(variables).current_dir(folder).output().await?;
    if let Err(error) = process::successful(output, "the sandbox") {
        let hint = "allow unprivileged user namespaces for bwrap (docs/permissions.md shows how), \
                    or choose another `permissions` profile in midwatch.yaml";
        bail!(Problem::new(error.to_string(), hint));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
impl Confinement {
    fn mounts(&self, network: Network) -> Command {
        let mut command = Command::new("bwrap");
        command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]);
        command.args(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]);
        command.args(["--new-session", "--die-with-parent"]);
        if network == Network::Closed {
            command.arg("--unshare-net");
        }
        for (flag, paths) in [("--bind-try", &self.writable), ("--ro-bind-try", &self.read_only)] {
            for path in paths {
                command.arg(flag).arg(path).arg(path);
            }
        }
        for path in self.hidden.iter().filter_map(|path| path.canonicalize().ok()) {
            if path.is_dir() {
                command.arg("--tmpfs").arg(&path).arg("--remount-ro").arg(path);
            } else {
                command.args(["--ro-bind", "/dev/null"]).arg(path);
            }
        }
        command
    }

    /// A command that runs its further arguments in the sandbox, with no network and its own stdin.
    pub fn wrapper(&self) -> Result<Command> {
        let mut command = self.mounts(Network::Closed);
        // The forwarder needs sockets itself, so it puts the filter on the command alone.
        command.args(["--as-pid-1", "--"]).arg(process::own_program()?);
        command.args(forward_arguments(&self.ports)).arg("--sockets").arg(&self.relays);
        command.args((!self.unix_sockets).then_some("--seal")).arg("--");
        Ok(command)
    }

    /// A command that runs `script` in the sandbox. Its stdin is taken.
    pub fn shell(&self, script: &str, network: Network) -> Result<Command> {
        let forwards = network == Network::Closed && !self.ports.is_empty();
        let mut command = if forwards { self.wrapper()? } else { self.mounts(network) };
        command.stdin(std::process::Stdio::null());
        if !forwards && !self.unix_sockets {
            command.args(["--seccomp", "0"]).stdin(as_pipe(no_unix_sockets()?)?);
        }
        command.args(["/bin/sh", "-c"]).arg(format!("exec </dev/null; {script}"));
        Ok(command)
    }
}

/// A seccomp filter. A read-only mount does not stop `connect`, and behind a
/// socket there may be a tmux, systemd or Docker that runs anything.
#[cfg(target_os = "linux")]
fn no_unix_sockets() -> Result<seccompiler::BpfProgram> {
    use nix::libc;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    let unix =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_UNIX as u64)?;
    let unix = vec![SeccompRule::new(vec![unix])?];
    // io_uring can make a socket with no `socket` call, and the x32 ABI numbers each call anew.
    let calls = [(libc::SYS_socket, unix), (libc::SYS_io_uring_setup, Vec::new())];
    let rules = calls
        .into_iter()
        .flat_map(|(call, rule)| [(call | 0x4000_0000, rule.clone()), (call, rule)]);
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules.collect(), SeccompAction::Allow, refuse, architecture)?;
    Ok(BpfProgram::try_from(filter)?)
}

/// Bars Unix sockets to this thread and what it starts, and bars those from this process's memory.
pub fn seal_this_thread() -> Result<()> {
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_dumpable(false)?;
        seccompiler::apply_filter(&no_unix_sockets()?)?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn as_pipe(filter: seccompiler::BpfProgram) -> Result<std::io::PipeReader> {
    use std::io::Write;

    let mut bytes = Vec::new();
    for instruction in filter {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(&bytes)?;
    Ok(reader)
}

#[cfg(not(target_os = "linux"))]
impl Confinement {
    /// A command that runs `script` in the sandbox. Its stdin is taken.
    pub fn shell(&self, script: &str, network: Network) -> Result<Command> {
        let mut command = self.with_profile(network);
        command.args(["/bin/sh", "-c", script]).stdin(std::process::Stdio::null());
        Ok(command)
    }

    /// A command that runs its further arguments in the sandbox, with no network and its own stdin.
    pub fn wrapper(&self) -> Result<Command> {
        Ok(self.with_profile(Network::Closed))
    }

    fn with_profile(&self, network: Network) -> Command {
        let mut command = Command::new("/usr/bin/sandbox-exec");
        // Later rules win.
        let mut profile = String::from(
            r#"(version 1) (allow default) (deny file-write* network* appleevent-send lsopen)
               (allow file-write* (subpath "/dev"))"#,
        );
        if network == Network::Open {
            profile += r#"(allow network* (remote ip "*:*") (local ip "*:*"))
                          (allow network-outbound (literal "/private/var/run/mDNSResponder"))"#;
        }
        for port in &self.ports {
            profile += &format!(r#"(allow network-outbound (remote ip "localhost:{port}"))"#);
        }
        if self.unix_sockets {
            profile += "(allow network* (remote unix-socket) (local unix-socket))";
        }
        let rules = [
            ("allow file-write*", &self.writable),
            ("deny file-write*", &self.read_only),
            ("deny file-read* file-write* network-outbound", &self.hidden),
        ];
        let paths =
            rules.iter().flat_map(|(rule, paths)| paths.iter().map(move |path| (rule, path)));
        for (number, (rule, path)) in paths.enumerate() {
            command.arg("-D").arg(format!("P{number}={}", path.display()));
            profile += &format!(r#"({rule} (subpath (param "P{number}")))"#);
        }
        command.args(["-p", &profile]);
        command
    }
}
