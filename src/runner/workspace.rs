//! Opening the item's worktree, with `copy` and `setup`, and leaving it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Runner;
use super::protocol::Site;
use super::transcript::Kind;
use crate::engine::{Ending, Outcome};
use crate::host::git::{Git, Worktree};
use crate::host::sandbox::Network;
use crate::host::workspace::{Places, Workspace};
use crate::host::{files, home};

impl Runner {
    pub(super) fn workspace(&mut self) -> Result<&mut Workspace> {
        self.workspace.as_mut().context("the worktree is not open")
    }

    pub(super) fn worktree(&mut self) -> Result<&Worktree> {
        Ok(&self.workspace()?.worktree)
    }

    /// The project's own folder within the worktree.
    pub(super) fn folder(&self, site: &Site) -> PathBuf {
        self.home.worktree(&self.key).join(&site.location.subfolder).components().collect()
    }

    pub(super) async fn open(
        &mut self,
        site: &Site,
        branch: &str,
        start: &str,
    ) -> Result<Option<Outcome>> {
        let (git, places) = (
            site.git()?.with_identity().await?,
            Places::new(&self.home, &self.key, &site.location),
        );
        home::create_owned_dir(&self.home.tmp(&self.key))?;
        self.prepare_cache(site)?;
        self.workspace = Workspace::existing(&places, &git).await?;
        if self.workspace.is_none() {
            self.out.show(Kind::Heading, &format!("making a worktree for {branch}"));
            self.workspace = Some(Workspace::create(places, &git, branch, start).await?);
        }
        let head = self.worktree()?.take_branch().await?;
        let ready = self.workspace()?.is_prepared() || self.prepare(site, &git).await?;
        Ok(ready.then_some(Outcome::Opened { head }))
    }

    /// Copies files in and runs `setup`. Returns false if the runner must stop first.
    async fn prepare(&mut self, site: &Site, git: &Git) -> Result<bool> {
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
        for command in &site.config.setup {
            let Some(result) = self.shell(site, command, Network::Open).await? else {
                return Ok(false);
            };
            if let Some(failure) = result.failure() {
                bail!("setup failed: {failure}");
            }
        }
        let build_output = folder.join("Cargo.toml").exists().then(|| subfolder.join("target/"));
        self.workspace()?.prepared(git, copied, Vec::from_iter(build_output)).await?;
        Ok(true)
    }

    /// Cargo keeps its settings beside its cache, so a private cache needs a link to them.
    fn prepare_cache(&self, site: &Site) -> Result<()> {
        let (cache, environment) =
            (self.home.cache(&site.location.root), &site.captured.environment);
        files::create_private_dir(&cache)?;
        let own = environment
            .tools
            .get("CARGO_HOME")
            .map_or_else(|| environment.user_home().join(".cargo"), PathBuf::from);
        // Only in a folder made just now: an agent could have made an older one a link.
        if std::fs::create_dir(cache.join("cargo")).is_ok() {
            std::os::unix::fs::symlink(own.join("config.toml"), cache.join("cargo/config.toml"))?;
        }
        Ok(())
    }

    pub(super) async fn leave_worktree(&mut self, site: &Site, ending: Ending) -> Result<()> {
        if self.workspace.is_none() {
            let places = Places::new(&self.home, &self.key, &site.location);
            self.workspace =
                Workspace::existing(&places, &site.git()?.with_identity().await?).await?;
        }
        let Some(workspace) = &self.workspace else { return Ok(()) };
        workspace.clear_stale_locks().await;
        if workspace.is_prepared()
            && (ending == Ending::GiveUp || workspace.worktree.has_changes().await?)
        {
            workspace.worktree.rescue().await?;
            self.rescued()?;
        }
        if ending != Ending::Save {
            self.worktree()?.release_branch().await?;
        }
        Ok(())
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
