//! `say`, `answer`, `approve` and `deny`.

use std::io::Write;

use anyhow::{Context, Result, bail};

use super::place::{self, Configured, Place};
use super::{add, control};
use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::{ItemId, Reply};
use crate::host::process;
use crate::problem::Problem;
use crate::text::{harmless, one_line};

const CHAPTER: &str = "## Answers";

fn words(argument: String) -> Result<String> {
    let text = add::read_task(argument)?.task;
    anyhow::ensure!(
        !text.trim().is_empty(),
        Problem::new("the text is empty", "put it in quotes after the id, or give - to read stdin")
    );
    Ok(text)
}

pub async fn say(place: &Place, id: ItemId, text: String) -> Result<()> {
    let request = Request::Item { id, action: ItemAction::Say(words(text)?) };
    if let replies @ 1.. = client::request(&place.home, &request).await?.added.len() {
        return super::print(format!("Sent to {}.", crate::text::count(replies, "role")));
    }
    super::print(format!("{id} gets it now if a turn is running, and else with its next prompt."))
}

pub async fn answer(place: &Place, id: ItemId, text: String, remember: bool) -> Result<()> {
    let (text, (item, project)) = (words(text)?, place::item(&place.store()?, id)?);
    control::item(place, id, ItemAction::Reply(Reply::Answer(text.clone()))).await?;
    if !remember {
        return Ok(());
    }
    let file =
        Configured::or_last_good(&project).await?.config.playbook_file(&project.location.root);
    let question =
        item.question.map(|question| question.text).or(item.status.reason()).unwrap_or_default();
    // Chapters of one name are read as one, so adding to the end is always right.
    let old = std::fs::read_to_string(&file).unwrap_or_default();
    let is_open = old
        .lines()
        .rfind(|line| line.starts_with("## "))
        .is_some_and(|heading| heading.trim() == CHAPTER);
    let heading = if is_open {
        String::new()
    } else {
        format!("{}{CHAPTER}\n", if old.is_empty() { "" } else { "\n" })
    };
    let entry = format!(
        "{}{heading}- {} **{}**\n",
        if old.is_empty() || old.ends_with('\n') { "" } else { "\n" },
        one_line(&question, 400),
        one_line(&text, 4000)
    );
    let added = std::fs::File::options()
        .create(true)
        .append(true)
        .open(&file)
        .and_then(|mut playbook| playbook.write_all(entry.as_bytes()));
    added.with_context(|| {
        format!("the answer was given, but cannot be added to {}", file.display())
    })?;
    say!("Added to {}.", file.display());
    control::refresh(place, &project, super::preflight::Present::No).await
}

pub async fn approve(place: &Place, id: ItemId) -> Result<()> {
    require_person(&format!("approve {id}"))?;
    let question = place::item(&place.store()?, id)?.0.question;
    control::item(place, id, ItemAction::Reply(Reply::Approve)).await?;
    question.and_then(|question| question.call).iter().try_for_each(|call| {
        super::print(format!("Allowed once: {} {}", call.tool, harmless(&call.shown)))
    })
}

pub async fn deny(place: &Place, id: ItemId, why: Option<String>) -> Result<()> {
    control::item(place, id, ItemAction::Reply(Reply::Deny(why.map(words).transpose()?))).await
}

/// Claude Code marks the commands that its agent runs.
pub fn require_person(command: &str) -> Result<()> {
    if process::is_inside_worker() || std::env::var_os("CLAUDECODE").is_some() {
        bail!(Problem::new(
            "only a person can do this, and it was run by an agent",
            format!("ask the user to run it in a terminal of their own: midwatch {command}")
        ));
    }
    Ok(())
}
