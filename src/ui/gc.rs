//! `gc`: frees finished items' worktrees, and in time their logs. Branches and rescue refs stay.

use anyhow::Result;
use jiff::Timestamp;

use super::place::{self, Place};
use crate::config::Config;
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::engine::ItemId;
use crate::host::environment;
use crate::host::files;
use crate::host::home::ItemKey;
use crate::host::workspace::{Places, Workspace};
use crate::runner::protocol::{Captured, Site};
use crate::runner::transcript::Transcript;
use crate::store::Store;
use crate::text::{count, harmless};

pub struct Options {
    /// Only items that finished more than `gc_after` ago, as the daemon does by itself.
    pub aged: bool,
    pub dry_run: bool,
}

pub async fn gc(place: &Place, options: Options) -> Result<()> {
    let (store, mut freed, mut kept) = (place.store()?, Vec::new(), 0);
    for id in place.home.item_keys().iter().filter_map(ItemKey::id) {
        match collect(place, &store, id, &options).await {
            Ok(collected) => freed.extend(collected.then_some(id)),
            Err(error) => {
                kept += 1;
                eprintln!("Kept the worktree of {id}: {}", harmless(&format!("{error:#}")));
            }
        }
    }
    let names: String = freed.iter().map(|id| format!(" {id}")).collect();
    say!(
        "{} {}.{names}",
        if options.dry_run { "Would free" } else { "Freed" },
        count(freed.len(), "worktree")
    );
    if !options.dry_run && !freed.is_empty() {
        client::request(&place.home, &Request::Collected(freed)).await?;
    }
    anyhow::ensure!(kept == 0, "{} could not be freed safely", count(kept, "worktree"));
    Ok(())
}

/// Returns whether the item's worktree is, or would be, gone by this call.
pub async fn collect(place: &Place, store: &Store, id: ItemId, options: &Options) -> Result<bool> {
    let Some(item) = store.item(id)?.filter(|item| !item.is_open()) else { return Ok(false) };
    let (home, key, project) =
        (&place.home, ItemKey::of(&item), place::project(store, item.project)?);
    let config = Config::parse(&project.config, &project.location.root)?;
    let age = config.gc_after.0;
    let is_aged = item.finished_at.is_some_and(|time| time + age <= Timestamp::now());
    if options.dry_run || options.aged && !is_aged {
        return Ok(item.has_worktree && (is_aged || !options.aged));
    }
    // With the lock, no runner can start. An item that was retried just before is left alone.
    files::create_private_dir(&home.item(&key))?;
    let lock = files::try_lock(&home.item_lock(&key))?;
    if lock.is_none() || store.item(id)?.is_none_or(|item| item.is_open()) {
        return Ok(false);
    }
    if item.has_worktree && home.worktree(&key).exists() {
        let mut captured = Captured::load(home, &project.location.root)?;
        for (name, value) in environment::for_tools(&environment::current()) {
            captured.environment.tools.entry(name).or_insert(value);
        }
        let site =
            Site { location: project.location.clone(), config, captured, slot: 0, role: None };
        let git = site.git()?.with_identity().await?;
        match Workspace::existing(&Places::new(home, &key, &project.location), &git).await? {
            Some(workspace) => workspace.remove().await?,
            // Half made, or half removed: it holds no work either way.
            None => std::fs::remove_dir_all(home.worktree(&key))?,
        }
    }
    if is_aged {
        Transcript::remove(&home.item(&key));
        std::fs::remove_dir_all(home.agents().join(&key.0)).ok();
    }
    Ok(item.has_worktree)
}
