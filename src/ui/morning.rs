//! The morning's commands: `diff`, `revise`, `discard` and `merge`.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use console::style;

use super::place::{self, Place};
use super::preflight::Present;
use super::{add, control, describe, gc, run};
use crate::config::Config;
use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::{Branch, Item, ItemId, Status};
use crate::host::git::Git;
use crate::problem::Problem;
use crate::store::{ProjectRow, Store};
use crate::text::harmless;

/// With the branch that it was imported with, if no worker has taken that up yet.
async fn with_branch(store: &Store, id: ItemId) -> Result<(Item, ProjectRow)> {
    let (mut item, project) = place::item(store, id)?;
    if let (None, Some(name)) = (&item.branch, &item.spec.branch) {
        let (git, config) = (
            Git::in_folder(&project.location.root)?,
            Config::parse(&project.config, &project.location.root)?,
        );
        let (trunk, base) = git.base(config.base.as_slice()).await?;
        let found = git
            .earlier_work(name, &config.github.remote, &base.commit)
            .await?
            .filter(|_| *name != trunk);
        item.branch = found.map(|(base, head)| Branch {
            name: name.clone(),
            base_name: trunk.clone(),
            trunk,
            base,
            step_start: head.clone(),
            head,
        });
    }
    Ok((item, project))
}

fn branch_of(item: &Item) -> Result<&Branch, Problem> {
    let not_started = || {
        Problem::new(
            match &item.spec.branch {
                Some(name) => {
                    format!("the branch of {}, {name}, is not in this repository", item.id)
                }
                None => format!("{} has no branch yet", item.id),
            },
            format!("see why: midwatch status {}", item.id),
        )
    };
    item.branch.as_ref().ok_or_else(not_started)
}

async fn refuse_if_checked_out(place: &Place, git: &Git, item: &Item) -> Result<()> {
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
    Ok(())
}

async fn is_in_base(git: &Git, item: &Item) -> Result<bool> {
    let Some(branch) = &item.branch else { return Ok(false) };
    Ok(item.landing.merged && git.tip(branch).await? == branch.head.commit
        || git.has_landed(branch).await?)
}

pub async fn diff(place: &Place, id: ItemId, stat: bool) -> Result<()> {
    let (item, project) = with_branch(&place.store()?, id).await?;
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
    let request = add::read_task(text)?.into_spec(&Default::default())?.task;
    let (item, project) = with_branch(&place.store()?, id).await?;
    refuse_if_checked_out(place, &Git::in_folder(&project.location.root)?, &item).await?;
    control::item(place, id, ItemAction::Revise(request)).await
}

pub async fn discard(place: &Place, id: ItemId) -> Result<()> {
    let store = place.store()?;
    let (item, project) = with_branch(&store, id).await?;
    let git = Git::in_folder(&project.location.root)?.with_identity().await?;
    refuse_if_checked_out(place, &git, &item).await?;
    for other in item.dependants.iter().filter_map(|id| store.item(*id).transpose()) {
        let other = other?;
        let carries_it =
            other.branch.is_some() && !other.landing.merged && other.status != Status::Cancelled;
        if carries_it && !is_in_base(&git, &item).await? {
            let cause = format!("{} builds on {id}, so its branch holds this work too", other.id);
            bail!(Problem::new(
                cause,
                format!(
                    "discard {} first, or use `midwatch revise {id}`, which restacks it",
                    other.id
                )
            ));
        }
    }
    client::request(&place.home, &Request::Item { id, action: ItemAction::Discard }).await?;
    control::wait_until(place, || Ok(store.item(id)?.is_some_and(|item| !item.is_open()))).await?;
    if gc::collect(place, &store, id, &gc::Options { aged: false, dry_run: false }).await? {
        client::request(&place.home, &Request::Collected(vec![id])).await?;
    }
    say!("{id} is discarded.");
    if let Some(branch) = with_branch(&store, id).await?.0.branch {
        if let Some(other) = store.other_on_branch(project.id, id, &branch.name)? {
            return super::print(format!("Its branch is kept, since {other} is on it too."));
        }
        say!("{}", describe::rescue(&git.retire_branch(&branch).await?));
    }
    Ok(())
}

pub async fn merge(place: &Place, named: Vec<ItemId>, all: bool) -> Result<ExitCode> {
    let store = place.store()?;
    let mut wanted: BTreeSet<ItemId> = named.into_iter().collect();
    let project = match wanted.first() {
        Some(first) => place::item(&store, *first)?.1,
        None => place.require_project(&store)?,
    };
    for status in ["done", "waiting", "queued"].into_iter().filter(|_| all) {
        let views = store.item_views(project.id, status, false, u32::MAX)?;
        wanted.extend(views.iter().filter(|view| view.mergeable).map(|view| view.id));
    }
    let git = Git::in_folder(&project.location.root)?;
    let mut items = Vec::new();
    for id in wanted {
        let (item, _) = with_branch(&store, id).await?;
        if item.project != project.id {
            bail!(Problem::new(
                format!("{id} belongs to another project"),
                "merge one project at a time"
            ));
        }
        match item.landing.merged && is_in_base(&git, &item).await? {
            true => say!("{id} is merged already."),
            false => items.push(item),
        }
    }
    // With `--all`, one that cannot go must not hold up the rest. Its dependants then cannot either.
    let mut left_out = false;
    let mut index = 0;
    while let Some(item) = items.get(index) {
        match check_mergeable(place, &store, &git, item, &items).await {
            Ok(()) => index += 1,
            Err(error) if all && error.is::<Problem>() => {
                eprintln!(
                    "Leaving out {}: {}",
                    items.remove(index).id,
                    harmless(&error.to_string())
                );
                (left_out, index) = (true, 0);
            }
            Err(error) => return Err(error),
        }
    }
    let mut code = ExitCode::SUCCESS;
    if items.is_empty() {
        say!("Nothing is waiting to be merged.");
    } else {
        control::refresh(place, &project, Present::Yes).await?;
        let (since, ids) = (store.last_event()?, items.iter().map(|item| item.id));
        client::request(&place.home, &Request::Merge(ids.clone().collect())).await?;
        code = run::follow_merges(place, project.id, since, ids.collect()).await?;
    }
    Ok(if left_out { ExitCode::FAILURE } else { code })
}

async fn check_mergeable(
    place: &Place,
    store: &Store,
    git: &Git,
    item: &Item,
    together: &[Item],
) -> Result<()> {
    let id = item.id;
    branch_of(item)?;
    if let Some(pull) = &item.pull {
        let place = pull.opened.as_ref().map_or("on GitHub", |opened| &opened.url);
        bail!(Problem::new(
            format!("{id} ships as a pull request"),
            format!("merge it there ({place}), or set `auto_merge: true`")
        ));
    }
    if let Some(whole) = item.part_of {
        bail!(Problem::new(
            format!("{id} is a part of {whole}"),
            format!("merge the whole: midwatch merge {whole}")
        ));
    }
    refuse_if_checked_out(place, git, item).await?;
    let Some(parent) = item.after.filter(|parent| together.iter().all(|other| other.id != *parent))
    else {
        return Ok(());
    };
    // Its branch holds the other's commits, which would land unasked.
    let (other, _) = with_branch(store, parent).await?;
    if other.part_of != Some(id) && !other.landing.merged && !is_in_base(git, &other).await? {
        let hint = match other.can_be_merged() {
            true => format!("merge both: midwatch merge {parent} {id}"),
            false => format!("finish that one first: midwatch status {parent}"),
        };
        bail!(Problem::new(format!("{id} builds on {parent}, which is not merged"), hint));
    }
    Ok(())
}
