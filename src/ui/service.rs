//! `daemon`: in the foreground, or detached on behalf of another command.

use std::io::Write;

use anyhow::Result;

use crate::daemon;
use crate::host::home::Home;

pub async fn daemon(detached: bool) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let home = Home::from_env()?;
    if !detached {
        return daemon::run(home, || {}).await;
    }
    nix::unistd::setsid()?;
    let result = daemon::run(home, || tell_starter(Ok(true))).await;
    match &result {
        // Two commands started one at the same moment, and the other's won.
        Err(error) if error.downcast_ref() == Some(&daemon::already_running()) => {
            tell_starter(Ok(false));
            return Ok(());
        }
        Err(error) => tell_starter(Err(format!("{error:#}"))),
        Ok(()) => {}
    }
    result
}

/// The starter reads one line, and may be long gone.
fn tell_starter(serving: Result<bool, String>) {
    writeln!(std::io::stdout(), "{}", serde_json::json!(serving)).ok();
}
