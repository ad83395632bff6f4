//! Asks the CLI whether it is logged in, which costs nothing.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::process::Command;

use super::INSTALL;
use super::carry::Carried;
use crate::engine::Billing;
use crate::host::environment::Environment;
use crate::host::process;
use crate::problem::Problem;
use crate::text;

const API_KEY: &str = "ANTHROPIC_API_KEY";

/// Finds out what is billed. A key that is lying around would win over a subscription and bill
/// every token, so it is taken out of `environment` unless the config asks for it.
pub async fn check(
    program: &Path,
    environment: &mut Environment,
    carried: &Carried,
    use_api_key: bool,
) -> Result<Billing> {
    if carried.settings.contains_key("apiKeyHelper") {
        return Ok(Billing::PerToken);
    }
    let mut keyless = environment.clone();
    let may_withhold = keyless.provider.remove(API_KEY).is_some() && !use_api_key;
    let without = async {
        may_withhold
            && status(program, &keyless).await.is_ok_and(|billing| billing == Billing::Subscription)
    };
    let (billing, withhold) = tokio::join!(status(program, environment), without);
    if withhold {
        *environment = keyless;
        return Ok(Billing::Subscription);
    }
    billing
}

/// Runs in the environment that workers will have, so a login that they cannot reach fails here.
async fn status(program: &Path, environment: &Environment) -> Result<Billing> {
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
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    // A gateway's token counts as OAuth too. What is not known to be a subscription gets the dollar caps.
    let subscribed =
        ["claude.ai", "oauth_token"].iter().any(|method| answer["authMethod"] == *method)
            && answer["apiProvider"] == "firstParty"
            && answer["apiKeySource"].is_null()
            && !environment.provider.contains_key("ANTHROPIC_AUTH_TOKEN");
    match answer["loggedIn"].as_bool() {
        Some(true) => Ok(if subscribed { Billing::Subscription } else { Billing::PerToken }),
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
