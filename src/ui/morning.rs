//! The morning's commands: `diff`, `revise`, `discard` and `merge`.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use console::style;

use super::place::{self, Place};
use super::preflight::Present;
use super::{add, control, describe, gc, run};
use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::{Branch, Item, ItemId, Status};
use crate::host::git::Git;
use crate::problem::Problem;
use crate::text::harmless;

fn branch_of(item: &Item) -> Result<&Branch, Problem> {
    let not_started = || {
        Problem::new(
            format!("{} has no branch yet", item.id),
            format!("see why: midwatch status {}", item.id),
        )
    };
    item.branch.as_ref().ok_or_else(not_started)
}

pub async fn diff(place: &Place, id: ItemId, stat: bool) -> Result<()> {
    let (item, project) = place::item(&place.store()?, id)?;
    let patch = Git::in_folder(&project.location.root)?.diff(branch_of(&item)?, stat).await?;
    if let Some(rescue) = item.rescue.as_ref().filter(|_| item.status != Status::Done) {
        eprintln!("This is what is committed. Uncommitted work is in {rescue}.");
    }
    if !std::io::stdout().is_terminal() {
        return Ok(std::io::stdout().write_all(&patch)?);
    }
    for line in harmless(&String::from_utf8_lossy(&patch)).lines() {
        say!(
            "{}",
            match line.as_bytes().first() {
                Some(b'+') => style(line).green(),
                Some(b'-') => style(line).red(),
                Some(b'@') => style(line).cyan(),
                Some(b'd') => style(line).bold(),
                _ => style(line),
            }
        );
    }
    Ok(())
}

pub async fn revise(place: &Place, id: ItemId, text: String) -> Result<()> {
    let request = add::read_task(text)?.into_spec()?.task;
    control::item(place, id, ItemAction::Revise(request)).await
}

pub async fn discard(place: &Place, id: ItemId) -> Result<()> {
    let store = place.store()?;
    let (item, project) = place::item(&store, id)?;
    let git = Git::in_folder(&project.location.root)?.with_identity().await?;
    if let Some(branch) = &item.branch
        && git
            .checkout_of(&branch.name)
            .await?
            .is_some_and(|folder| !folder.starts_with(&place.home.root))
    {
        bail!(Problem::new(
            format!("you have {} checked out", branch.name),
            format!("switch away first: git switch {}", branch.trunk)
        ));
    }
    client::request(&place.home, &Request::Item { id, action: ItemAction::Discard }).await?;
    control::wait_until(place, || Ok(store.item(id)?.is_some_and(|item| !item.is_open()))).await?;
    if gc::collect(place, &store, id, &gc::Options { aged: false, dry_run: false }).await? {
        client::request(&place.home, &Request::Collected(vec![id])).await?;
    }
    say!("{id} is discarded.");
    if let Some(branch) = place::item(&store, id)?.0.branch {
        say!("{}", describe::rescue(&git.retire_branch(&branch).await?));
    }
    Ok(())
}

pub async fn merge(place: &Place, ids: Vec<ItemId>, all: bool) -> Result<ExitCode> {
    let store = place.store()?;
    let mut ids: BTreeSet<ItemId> = ids.into_iter().collect();
    if all {
        let project = place.require_project(&store)?.id;
        let views = [
            store.item_views(project, "done", false, u32::MAX)?,
            store.item_views(project, "waiting", false, u32::MAX)?,
        ];
        ids.extend(views.concat().iter().filter(|view| view.mergeable).map(|view| view.id));
    }
    let Some(first) = ids.first() else {
        say!("Nothing is waiting to be merged.");
        return Ok(ExitCode::SUCCESS);
    };
    let (_, project) = place::item(&store, *first)?;
    for id in &ids {
        let (item, _) = place::item(&store, *id)?;
        if item.project != project.id {
            bail!(Problem::new(
                format!("{first} and {id} belong to different projects"),
                "merge them one project at a time"
            ));
        }
        // Its branch holds the other's commits, which would land unasked.
        let parent = item
            .after
            .filter(|parent| !ids.contains(parent))
            .map(|parent| place::item(&store, parent))
            .transpose()?;
        if let Some((parent, _)) =
            parent.filter(|(parent, _)| !parent.landing.merged && parent.part_of != Some(*id))
        {
            let parent = parent.id;
            bail!(Problem::new(
                format!("{id} builds on {parent}, which is not merged"),
                format!("merge both: midwatch merge {parent} {id}")
            ));
        }
    }
    control::refresh(place, &project, Present::Yes).await?;
    let since = store.last_event()?;
    client::request(&place.home, &Request::Merge(ids.iter().copied().collect())).await?;
    run::follow_merges(place, project.id, since, ids).await
}
