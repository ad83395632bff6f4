//! `daemon`: in the foreground, as the service, or detached on behalf of another command.

use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use tracing_subscriber::fmt::writer::MakeWriterExt;

use crate::daemon;
use crate::host::home::Home;
use crate::host::rolling::Rolling;
use crate::host::{files, process};
use crate::problem::Problem;

/// The log keeps this much twice over.
const LOG_BYTES: u64 = 2 << 20;

pub async fn daemon(detached: bool, service: bool) -> Result<()> {
    let home = Home::from_env()?;
    let log = Mutex::new(Rolling::open(&home.daemon_log(), LOG_BYTES)?);
    tracing_subscriber::fmt()
        .with_writer(log.and(std::io::stderr.with_filter(move |_| !detached)))
        .with_target(false)
        .log_internal_errors(false)
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    if service {
        take_over(&home).await?;
    }
    serve(home, detached).await.inspect_err(|error| tracing::error!("{error:#}"))
}

/// Ends a daemon that was started on demand. Its workers go on, and this one adopts them.
async fn take_over(home: &Home) -> Result<()> {
    for round in 0..200 {
        if files::try_lock(&home.daemon_lock())?.is_some() {
            break;
        }
        let signal = if round < 100 { Signal::SIGTERM } else { Signal::SIGKILL };
        process::signal_listener(&home.daemon_socket(), signal).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn serve(home: Home, detached: bool) -> Result<()> {
    if !detached {
        return daemon::run(home, || {}).await;
    }
    // It fails only in a daemon that has replaced itself, which leads its session already.
    nix::unistd::setsid().ok();
    let result = daemon::run(home, || tell_starter(Ok(true))).await;
    match &result {
        // Two commands started one at the same moment, and the other's won.
        Err(error) if error.downcast_ref() == Some(&daemon::already_running()) => {
            tell_starter(Ok(false));
            return Ok(());
        }
        Err(error) => {
            let hint = "put that right, and run the command again";
            let other = || Problem::new(format!("the daemon could not start: {error:#}"), hint);
            tell_starter(Err(error.downcast_ref().cloned().unwrap_or_else(other)));
        }
        Ok(()) => {}
    }
    result
}

/// The starter reads one line, and may be long gone.
fn tell_starter(serving: Result<bool, Problem>) {
    writeln!(std::io::stdout(), "{}", serde_json::json!(serving)).ok();
}
