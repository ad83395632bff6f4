//! `take`: a person works in the item's own session and worktree, and then hands it back.

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::control;
use super::place::{self, Place};
use crate::agent::claude;
use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::{AgentName, Item, ItemId, Status};
use crate::host::environment::find_program;
use crate::host::files;
use crate::host::home::ItemKey;
use crate::host::workspace::{Places, Workspace};
use crate::problem::Problem;
use crate::runner::protocol::Site;

pub async fn take(place: &Place, id: ItemId) -> Result<()> {
    let store = place.store()?;
    let (item, project) = place::item(&store, id)?;
    if !std::io::stdin().is_terminal() {
        bail!(Problem::new(
            "take needs a terminal",
            format!("to send it words: midwatch say {id} \"…\"")
        ));
    }
    if !item.has_worktree {
        bail!(Problem::new(
            format!("{id} has no worktree"),
            format!("see where it is: midwatch status {id}")
        ));
    }
    client::request(&place.home, &Request::Item { id, action: ItemAction::Take }).await?;
    control::wait_until(place, || Ok(store.item(id)?.is_some_and(|item| item.worker.is_none())))
        .await?;
    // With the lock, no runner can start, so the session never has two agents.
    let lock = files::lock(&place.home.item_lock(&ItemKey::of(&item))).await?;
    let (item, site) = (place::item(&store, id)?.0, place.site(&project)?);
    // Each of these is the session's to act on. This must outlast it, to hand the item back.
    let _signals = [SignalKind::interrupt(), SignalKind::quit(), SignalKind::hangup()].map(signal);
    let folder = place.home.worktree(&ItemKey::of(&item)).join(&site.location.subfolder);
    say!("{id} is paused, and is yours until you exit. Its files are in {}", folder.display());
    let ended = session(&item, &site)?.current_dir(folder).status().await;
    keep_edits(place, &item, &site)
        .await
        .with_context(|| format!("your edits are still in the worktree, and {id} stays paused"))?;
    drop(lock);
    client::request(&place.home, &Request::Item { id, action: ItemAction::HandBack }).await?;
    ended.context("cannot start the session")?;
    let item = place::item(&store, id)?.0;
    super::print(match (item.next_step(), item.status) {
        (Some(next), _) => format!("{id} has your edits, and still needs you: {next}"),
        (None, Status::Paused(_)) => format!(
            "{id} has your edits, and is held with its project. To go on: midwatch resume {id}"
        ),
        (None, _) => format!("{id} goes on, with your edits."),
    })
}

/// With the person's own settings, since they are there to answer for it.
fn session(item: &Item, site: &Site) -> Result<Command> {
    if site.config.agents.scripted.is_some() {
        return Ok(Command::new(std::env::var("SHELL").unwrap_or_else(|_| "/bin/sh".into())));
    }
    let environment = &site.captured.environment;
    let mut command = Command::new(find_program(
        &site.config.agents.claude.command,
        &environment.tools,
        &site.location.root,
        claude::INSTALL,
    )?);
    let own = |name: &str| {
        item.sessions
            .get(name)
            .filter(|_| item.session_agents.get(name).is_none_or(AgentName::is_claude))
    };
    let session = item.step().agent().and_then(|step| own(&step.session)).or(own("build"));
    command.args(session.iter().flat_map(|session| ["--resume", &session.0]));
    // The session belongs to the account that the worker used.
    command.env_remove("ANTHROPIC_API_KEY").envs(&environment.provider);
    Ok(command)
}

/// As a commit, since a step that must change nothing would set loose edits aside.
async fn keep_edits(place: &Place, item: &Item, site: &Site) -> Result<()> {
    let (places, git) = (
        Places::new(&place.home, &ItemKey::of(item), &site.location),
        site.git()?.with_identity().await?,
    );
    let workspace = Workspace::existing(&places, &git)
        .await?
        .filter(|workspace| workspace.is_prepared() && item.landing.conflict.is_none());
    if let Some((workspace, branch)) = workspace.zip(item.branch.as_ref()) {
        let (staged, message) = (
            workspace.worktree.clone().stage().await?,
            format!("Keep the work from `midwatch take`\n\nMidwatch-Item: {}\n", item.id),
        );
        workspace.worktree.commit(staged, &message, &branch.head, None).await?;
    }
    Ok(())
}
