//! Opening the item's worktree, and leaving it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::Runner;
use super::protocol::Site;
use super::setup::SetUp;
use super::transcript::Kind;
use crate::engine::{Ending, Outcome};
use crate::host::git::Worktree;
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
        self.role_folder(site).unwrap_or_else(|| {
            self.home.worktree(&self.key).join(&site.location.subfolder).components().collect()
        })
    }

    /// The folders whose files the agent may change.
    pub(super) fn workspaces(&self, site: &Site) -> Vec<PathBuf> {
        let mut folders = self.role_folder(site).map_or_else(
            || vec![self.home.worktree(&self.key)],
            |folder| vec![folder, self.home.role(&self.key)],
        );
        folders.dedup();
        folders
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
        self.make_scratch()?;
        self.prepare_cache(site)?;
        self.workspace = Workspace::existing(&places, &git).await?;
        if self.workspace.is_none() {
            self.out.show(Kind::Heading, "making a fresh worktree");
            self.workspace = Some(Workspace::create(places, &git, branch, start).await?);
        }
        let head = self.worktree()?.take_branch().await?;
        let set_up = match self.workspace()?.is_prepared() {
            false => self.prepare(site, &git).await?,
            true => self.reopen(site).await?,
        };
        match set_up {
            SetUp::Done => Ok(Some(Outcome::Opened { head })),
            SetUp::Failed(why) => bail!("setup failed: {why}"),
            SetUp::GivenUp => Ok(None),
        }
    }

    async fn reopen(&mut self, site: &Site) -> Result<SetUp> {
        let was_clean = self.worktree()?.is_clean().await?;
        if was_clean {
            self.workspace()?.warm_up().await?;
        }
        let result = self.set_up_again(site, &[]).await?;
        if was_clean {
            self.workspace()?.tidy().await?;
        }
        // It may fail because of the agent's unfinished edit, which the agent can put right.
        Ok(result.filter(|result| !matches!(result, SetUp::Failed(_))).unwrap_or(SetUp::Done))
    }

    pub(super) fn make_scratch(&self) -> Result<()> {
        home::create_owned_dir(&self.home.tmp(&self.key))
            .and(home::create_owned_dir(&self.home.relays(&self.key)))
    }

    /// Cargo keeps its settings beside its cache, so a private cache needs a link to them.
    pub(super) fn prepare_cache(&self, site: &Site) -> Result<()> {
        let (cache, environment) =
            (self.home.cache(&site.location.root), &site.captured.environment);
        files::create_private_dir(&cache)?;
        let own = environment
            .tools
            .get("CARGO_HOME")
            .map_or_else(|| environment.user_home().join(".cargo"), PathBuf::from);
        // Only in a folder made just now: an agent could have made an older one a link.
        if std::fs::create_dir(cache.join("cargo")).is_ok() {
            for name in ["config.toml", "credentials.toml"] {
                std::os::unix::fs::symlink(own.join(name), cache.join("cargo").join(name))?;
            }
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
        let is_trial = site.slot == 0;
        if !is_trial
            && workspace.is_prepared()
            && (ending == Ending::GiveUp || workspace.worktree.has_changes().await?)
        {
            workspace.worktree.rescue().await?;
            self.rescued()?;
        }
        if ending != Ending::Save {
            self.worktree()?.release_branch().await?;
        }
        self.make_scratch()?;
        self.tear_down(site).await?;
        if ending == Ending::Release && self.workspace()?.is_prepared() {
            self.workspace()?.hand_on_builds().await?;
        }
        Ok(())
    }
}
