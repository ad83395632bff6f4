//! Triggers that have to ask: GitHub's events, and a command whose output changes.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::Ear;
use crate::config::Trigger;
use crate::engine::{Heard, ItemId};
use crate::host::{clock, files, process};
use crate::remote::github::{GitHub, Trust, data, events};
use crate::store::Store;
use crate::text;

const EVERY: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);
const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const SHOWN_BYTES: usize = 20_000;

/// Written only after its firing is stored, so that a crash in between repeats the same key.
#[derive(Serialize, Deserialize)]
struct Seen {
    since: Timestamp,
    output: Option<String>,
    /// What its last firing made.
    item: Option<ItemId>,
}

/// The first poll only notes how things stand.
pub async fn run(ear: &Ear, name: &str, trigger: &Trigger) -> Result<()> {
    let file = ear.home.state().join(format!("polls/{}-{name}.json", ear.project.0));
    if !file.exists() {
        files::replace(
            &file,
            serde_json::to_vec(&Seen { since: Timestamp::now(), output: None, item: None })?,
        )?;
    }
    loop {
        let seen: Seen = files::read_json(&file)?;
        match &trigger.command {
            Some(_) if is_at_work(ear, seen.item)? => {}
            Some(script) => {
                let (output, mut item) = (output(ear, script).await?, None);
                let hash = Some(files::short_hash(output.as_bytes()));
                if seen.output != hash {
                    if seen.output.is_some() {
                        let data = data(
                            "payload",
                            "from=\"the command, whose output has changed\"",
                            &text::tail(&output, SHOWN_BYTES),
                        );
                        let accepted = ear
                            .fire(
                                format!("poll:{name}:{}", seen.since),
                                Heard::Trigger { name: name.into(), data, is_trusted: true },
                            )
                            .await?;
                        item = accepted.added.iter().chain(&accepted.known).next().copied();
                    }
                    files::replace(
                        &file,
                        serde_json::to_vec(&Seen { since: Timestamp::now(), output: hash, item })?,
                    )?;
                }
            }
            None => github(ear, name, trigger, seen.since).await?,
        }
        clock::until(Some(Timestamp::now() + trigger.poll.map_or(EVERY, |every| every.0))).await;
    }
}

/// Output that changes at every poll must not pile up messages.
fn is_at_work(ear: &Ear, root: Option<ItemId>) -> Result<bool> {
    let chain = root.map(|root| Store::view(&ear.home.database())?.chain(root)).transpose()?;
    Ok(chain.iter().flatten().any(|view| ["queued", "running", "paused"].contains(&&*view.status)))
}

/// Its exit status is part of it, so a command that begins to fail is news too.
async fn output(ear: &Ear, script: &str) -> Result<String> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script])
        .current_dir(&ear.site.location.root)
        .envs(&ear.site.config.env)
        .process_group(0);
    let child = process::start(&mut command)?;
    let group = process::Group::of(&child);
    let output = tokio::time::timeout(COMMAND_LIMIT, process::finish(child, b""))
        .await
        .context("its command ran for over a minute")??;
    group.spare();
    anyhow::ensure!(
        output.status.code() != Some(127),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned()
        + &if output.status.success() { String::new() } else { format!("\n[{}]", output.status) })
}

async fn github(ear: &Ear, name: &str, trigger: &Trigger, since: Timestamp) -> Result<()> {
    let (github, store) = (GitHub::of(&ear.site).await?, Store::view(&ear.home.database())?);
    for (id, event, mut payload) in github.events_since(since).await? {
        let key = format!("event:{name}:{id}");
        if events::matches(trigger, &event, &payload)
            && store.id_of_source(ear.project, &key)?.is_none()
        {
            github.fill_in(&mut payload).await?;
            if let Some(heard) =
                events::heard(name, &event, &payload, &Trust(&ear.site.config.github.trust))
            {
                ear.fire(key, heard).await?;
            }
        }
    }
    Ok(())
}
