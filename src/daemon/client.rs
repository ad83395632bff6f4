//! A command's side of the daemon's socket. It starts the daemon when there is none.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::protocol::{Accepted, Request, Response};
use crate::host::home::{self, Home};
use crate::host::service::Service;
use crate::host::{disk, process};
use crate::problem::Problem;

/// With no daemon there is nobody to ring, so a follower looks for one this often.
const DAEMON_RECHECK: Duration = Duration::from_secs(2);
const TRIES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);

/// The daemon's pid, if one is listening.
pub fn daemon_pid(home: &Home) -> Option<u32> {
    std::os::unix::net::UnixStream::connect(home.daemon_socket()).ok()?;
    std::fs::read_to_string(home.daemon_lock()).ok()?.trim().parse().ok()
}

/// Sends the request again if the daemon dies before it answers. The daemon queues nothing twice.
pub async fn request(home: &Home, request: &Request) -> Result<Accepted> {
    for _ in 0..TRIES {
        let exchange = async { anyhow::Ok(exchange(connect_or_start(home).await?, request).await) };
        if let Some(response) =
            tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| silent(home))??
        {
            return Ok(response?);
        }
        // A daemon that is replacing itself after an upgrade needs a moment.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    bail!(
        "the daemon ended before it answered. See `midwatch status` and {}",
        home.daemon_log().display()
    )
}

/// For the listener, which must never start a daemon that the user has stopped.
pub async fn ask(home: &Home, request: &Request) -> Result<Accepted> {
    let stream =
        UnixStream::connect(home.daemon_socket()).await.context("the daemon is not running")?;
    Ok(exchange(stream, request).await.context("the daemon ended before it answered")??)
}

async fn exchange(stream: UnixStream, request: &Request) -> Option<Response> {
    let (mut stream, mut line) = (send(stream, request).await.ok()?, String::new());
    stream.read_line(&mut line).await.ok()?;
    if matches!(request, Request::Shutdown) {
        // It may exit before it answers.
        stream.read_to_end(&mut Vec::new()).await.ok();
        return Some(Ok(Accepted::default()));
    }
    serde_json::from_str(&line).ok()
}

pub fn silent(home: &Home) -> Problem {
    if disk::is_low(&[&home.root]) {
        let cause = format!("the disk that holds {} is full", home.root.display());
        return Problem::new(cause, "free some space; work then goes on by itself");
    }
    let pid = std::fs::read_to_string(home.daemon_lock()).unwrap_or_default();
    let hint =
        format!("end it with `kill {}`; its workers go on. Then see `midwatch status`", pid.trim());
    Problem::new("the daemon does not answer", hint)
}

fn line(request: &Request) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(request)? + "\n").into_bytes())
}

async fn send(mut stream: UnixStream, request: &Request) -> Result<BufReader<UnixStream>> {
    stream.write_all(&line(request)?).await?;
    Ok(BufReader::new(stream))
}

async fn connect_or_start(home: &Home) -> Result<UnixStream> {
    let mut service = Service::installed(home);
    // Another daemon may hold the lock because it is just starting, or just stopping.
    for pause in (0..24).map(|round| Duration::from_millis(1 << round.min(10))) {
        if let Ok(stream) = UnixStream::connect(home.daemon_socket()).await {
            return Ok(stream);
        }
        let serves = match &service {
            None => start(home).await?,
            Some(installed) => {
                if let Err(error) = installed.start().await {
                    // The night's work matters more than who starts it.
                    eprintln!(
                        "The service did not start, so the daemon runs without it: {}",
                        crate::text::one_line(&format!("{error:#}"), 300)
                    );
                    service = None;
                }
                false
            }
        };
        if !serves {
            tokio::time::sleep(pause).await;
        }
    }
    bail!(silent(home))
}

/// Returns whether the new daemon is the one that now serves.
async fn start(home: &Home) -> Result<bool> {
    let mut command = Command::new(process::own_program()?);
    command.args(["daemon", "--detached"]).current_dir("/");
    command.env_clear().env(home::VARIABLE, &home.root);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let stdout = command.spawn().context("cannot start the daemon")?.stdout.take();
    let mut said = String::new();
    BufReader::new(stdout.context("the daemon has no stdout")?).read_line(&mut said).await?;
    match serde_json::from_str::<Result<bool, Problem>>(&said) {
        Ok(Ok(serving)) => Ok(serving),
        Ok(Err(problem)) => bail!(problem),
        Err(_) => Ok(false),
    }
}

/// Hears of each commit, so that a follower reads the database only when there is news.
pub struct Watch(BufReader<UnixStream>);

impl Watch {
    /// `None` if no daemon is running.
    pub async fn connect(home: &Home) -> Option<Watch> {
        let stream = UnixStream::connect(home.daemon_socket()).await.ok()?;
        send(stream, &Request::Watch).await.ok().map(Watch)
    }

    pub async fn connect_or_start(home: &Home) -> Result<Watch> {
        let mut stream = connect_or_start(home).await?;
        // If that daemon has died already, the first wait says so.
        stream.write_all(&line(&Request::Watch)?).await.ok();
        Ok(Watch(BufReader::new(stream)))
    }

    /// Waits until there may be news. It never starts a daemon.
    pub async fn news(home: &Home, watch: &mut Option<Watch>) {
        if let Some(connected) = watch
            && connected.changed().await
        {
            return;
        }
        let had_daemon = watch.is_some();
        *watch = Watch::connect(home).await;
        if watch.is_none() && !had_daemon {
            tokio::time::sleep(DAEMON_RECHECK).await;
        }
    }

    /// Waits for a commit. `false` means that the daemon has gone.
    pub async fn changed(&mut self) -> bool {
        self.0.read(&mut [0; 256]).await.is_ok_and(|count| count > 0)
    }
}
