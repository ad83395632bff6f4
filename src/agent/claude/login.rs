//! Asks the CLI whether it is logged in, which costs nothing.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::process::Command;

use super::INSTALL;
use super::carry::Carried;
use crate::host::environment::Environment;
use crate::host::process;
use crate::problem::Problem;
use crate::text;

/// Runs in the environment that workers will have, so a login that they cannot reach fails here.
pub async fn check(program: &Path, environment: &Environment, carried: &Carried) -> Result<()> {
    if carried.settings.contains_key("apiKeyHelper") {
        return Ok(());
    }
    let mut command = Command::new(program);
    command.args(["auth", "status"]).current_dir("/").kill_on_drop(true);
    command.env_clear().envs(&environment.tools).envs(&environment.provider);
    let name = program.display();
    let Ok(output) =
        tokio::time::timeout(Duration::from_secs(30), process::output(&mut command, b"")).await
    else {
        bail!(Problem::new(
            format!("`{name} auth status` did not answer"),
            "run it yourself to see why"
        ));
    };
    let output = output?;
    match serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["loggedIn"].as_bool()
    {
        Some(true) => Ok(()),
        Some(false) => bail!(Problem::new(
            "claude is not logged in",
            "log in: claude auth login (or set ANTHROPIC_API_KEY)"
        )),
        None => {
            let said = text::one_line(&String::from_utf8_lossy(&output.stderr), 300);
            let cause =
                format!("`{name} auth status` gave no usable answer ({}) {said}", output.status);
            bail!(Problem::new(cause.trim(), format!("install a current version: {INSTALL}")))
        }
    }
}
