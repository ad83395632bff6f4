//! `copy`, `setup` and `teardown`.
//!
//! `setup` runs in a new worktree, and again whenever a package manifest, its own commands or the
//! worker's slot has changed. That is how an agent with no network adds a dependency.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Runner;
use super::protocol::Site;
use crate::engine::Record;
use crate::host::git::Git;
use crate::host::sandbox::Network;

pub enum SetUp {
    Done,
    Failed(String),
    /// The runner must stop.
    GivenUp,
}

fn recipe(site: &Site) -> String {
    // Only a project with a `teardown` keeps data by slot.
    let slot = if site.config.teardown.is_empty() { 0 } else { site.slot };
    format!("{slot} {:?}", site.config.setup)
}

impl Runner {
    /// The first `setup` of a worktree. What it leaves is not the agent's work.
    pub(super) async fn prepare(&mut self, site: &Site, git: &Git) -> Result<SetUp> {
        let (folder, subfolder) = (self.folder(site), &site.location.subfolder);
        if !folder.is_dir() {
            bail!("the base has no folder {}. Commit it first", subfolder.display());
        }
        let mut copied = Vec::new();
        for name in &site.config.copy {
            let done = copy(&site.location.root.join(name), &folder.join(name));
            done.with_context(|| {
                format!("cannot copy {name}, which `copy` in midwatch.yaml names")
            })?;
            copied.push(subfolder.join(name.trim_start_matches("./")));
        }
        let result = self.run_all(site, &site.config.setup).await?;
        if let SetUp::Done = result {
            let build_output =
                folder.join("Cargo.toml").exists().then(|| subfolder.join("target/"));
            self.workspace()?.prepared(git, copied, Vec::from_iter(build_output)).await?;
            self.workspace()?.stamp(Some(recipe(site))).await?;
        }
        Ok(result)
    }

    /// Runs `setup` again if that is due, and returns `None` if not. What it changes stays, so that
    /// lock files are committed. `changed` are the paths that differ from the head.
    pub(super) async fn set_up_again(
        &mut self,
        site: &Site,
        changed: &[PathBuf],
    ) -> Result<Option<SetUp>> {
        let undone = self.workspace()?.undo_package_edits().await?;
        self.left_out(&undone)?;
        if site.config.setup.is_empty() || self.workspace()?.is_set_up(&recipe(site), changed) {
            return Ok(None);
        }
        let agents_own = self.worktree()?.ignored().await?;
        let result = self.run_all(site, &site.config.setup).await?;
        self.workspace()?.keep_generated(&agents_own).await?;
        self.workspace()?.stamp(matches!(result, SetUp::Done).then(|| recipe(site))).await?;
        Ok(Some(result))
    }

    pub(super) async fn tear_down(&mut self, site: &Site) -> Result<()> {
        if site.config.teardown.is_empty() {
            return Ok(());
        }
        self.workspace()?.stamp(None).await?;
        // The order to stop is what brought us here, so it must not cut this short.
        let (_never, told) = tokio::sync::watch::channel(super::Told::default());
        let told = std::mem::replace(&mut self.told, told);
        let result = self.run_all(site, &site.config.teardown).await;
        self.told = told;
        match result? {
            SetUp::Failed(why) => self.out.note(&Record::Warning(format!("teardown: {why}"))),
            SetUp::Done | SetUp::GivenUp => Ok(()),
        }
    }

    async fn run_all(&mut self, site: &Site, commands: &[String]) -> Result<SetUp> {
        for command in commands {
            let Some(result) = self.shell(site, command, Network::Open).await? else {
                return Ok(SetUp::GivenUp);
            };
            if let Some(failure) = result.failure() {
                return Ok(SetUp::Failed(failure));
            }
        }
        Ok(SetUp::Done)
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return from.read_dir()?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    to.parent().map(std::fs::create_dir_all).transpose()?;
    // The base may have a link there, which a copy would write through.
    std::fs::remove_file(to).ok();
    std::fs::copy(from, to)?;
    Ok(())
}
