//! The channels that are programs on this machine.

use anyhow::Result;
use tokio::process::Command;

use super::Message;
use crate::host::environment::Environment;
use crate::host::process;
use crate::runner::protocol::Site;
use crate::text;

const DESKTOP_BYTES: usize = 600;

pub fn has_desktop(environment: &Environment) -> bool {
    let shows =
        ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| environment.notifying.contains_key(*name));
    cfg!(target_os = "macos")
        || shows && which::which_in("notify-send", environment.tools.get("PATH"), "/").is_ok()
}

pub async fn desktop(environment: &Environment, message: &Message) -> Result<()> {
    let (mut command, body) = if cfg!(target_os = "macos") {
        let mut command = Command::new("/usr/bin/osascript");
        command.args([
            "-e",
            "on run argv",
            "-e",
            "display notification (item 2 of argv) with title (item 1 of argv)",
            "-e",
            "end run",
        ]);
        (command, message.body(DESKTOP_BYTES))
    } else {
        let mut command = Command::new("notify-send");
        command.args(["--app-name=midwatch", "--"]);
        // The body is markup, and notify-send reads backslash escapes in it.
        (command, text::escaped(&text::xml(&message.body(DESKTOP_BYTES)), "\\"))
    };
    run(command.args([&message.title, &body]), environment, b"", "the desktop's notifier").await
}

pub async fn command(script: &str, site: &Site, message: &Message) -> Result<()> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(&site.location.root);
    run(
        &mut command,
        &site.captured.environment,
        (serde_json::to_string(message)? + "\n").as_bytes(),
        "`notify.command`",
    )
    .await
}

async fn run(
    command: &mut Command,
    environment: &Environment,
    input: &[u8],
    what: &str,
) -> Result<()> {
    command.env_clear().envs(&environment.tools).envs(&environment.notifying).process_group(0);
    let child = process::start(command)?;
    let group = process::Group::of(&child);
    let output = process::finish(child, input).await?;
    group.spare();
    process::successful(output, what).map(drop)
}
