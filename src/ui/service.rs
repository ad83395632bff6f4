//! `daemon`: in the foreground, or detached on behalf of another command.

use std::io::Write;

use anyhow::Result;

use crate::daemon;
use crate::host::home::Home;
use crate::problem::Problem;

pub async fn daemon(detached: bool) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let home = Home::from_env()?;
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
