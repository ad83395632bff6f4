//! Making, reopening and leaving the item's worktree.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Runner;
use super::protocol::Site;
use super::transcript::Kind;
use crate::engine::{Ending, Outcome};
use crate::host::git::{Git, Worktree};
use crate::host::sandbox::Network;
use crate::host::{files, home};

/// Build output and caches that no project wants committed, whether or not it ignores them.
const LITTER: &str =
    "node_modules/\n__pycache__/\n.pytest_cache/\n.venv/\n*.egg-info/\n.cc-writes/\n";

pub struct Workspace {
    worktree: Worktree,
    facts: Facts,
}

/// Kept where the agent cannot write. Its absence means that the worktree was never finished.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Facts {
    git_dir: PathBuf,
    branch: String,
    /// What `copy` and `setup` left, once they have succeeded.
    prepared: Option<Vec<PathBuf>>,
}

impl Runner {
    pub(super) fn worktree(&self) -> Result<&Worktree> {
        Ok(&self.workspace.as_ref().context("the worktree is not open")?.worktree)
    }

    /// The project's own folder within the worktree.
    pub(super) fn folder(&self, site: &Site) -> PathBuf {
        self.home.worktree(&self.key).join(&site.location.subfolder).components().collect()
    }

    fn facts_file(&self) -> PathBuf {
        self.home.item(&self.key).join("worktree.json")
    }

    fn load(&self, site: &Site, git: &Git, facts: Facts) -> Workspace {
        let (path, excludes) =
            (self.home.worktree(&self.key), self.home.item(&self.key).join("excludes"));
        let mut worktree = Worktree::new(git, &path, &facts.git_dir, &facts.branch, &excludes);
        worktree.keep_out(facts.prepared.clone().unwrap_or_default());
        worktree.clear_stale_locks(&site.location.git_dir);
        Workspace { worktree, facts }
    }

    fn existing(&self, site: &Site, git: &Git) -> Result<Option<Workspace>> {
        if !self.facts_file().exists() || !self.home.worktree(&self.key).exists() {
            return Ok(None);
        }
        Ok(Some(self.load(site, git, files::read_json(&self.facts_file())?)))
    }

    pub(super) async fn open(
        &mut self,
        site: &Site,
        branch: &str,
        start: &str,
    ) -> Result<Option<Outcome>> {
        let git = site.git()?.with_identity().await?;
        home::create_owned_dir(&self.home.tmp(&self.key))?;
        self.prepare_cache(site)?;
        let workspace = match self.existing(site, &git)? {
            Some(workspace) => workspace,
            None => self.create(site, &git, branch, start).await?,
        };
        let head = workspace.worktree.take_branch().await?;
        let mut facts = workspace.facts.clone();
        self.workspace = Some(workspace);
        if facts.prepared.is_none() {
            facts.prepared = self.prepare(site, &git).await?;
            if facts.prepared.is_none() {
                return Ok(None);
            }
            files::replace(&self.facts_file(), serde_json::to_vec(&facts)?)?;
            self.workspace = Some(self.load(site, &git, facts));
        }
        Ok(Some(Outcome::Opened { head }))
    }

    async fn create(
        &mut self,
        site: &Site,
        git: &Git,
        branch: &str,
        start: &str,
    ) -> Result<Workspace> {
        let path = self.home.worktree(&self.key);
        self.out.show(Kind::Heading, &format!("making a worktree for {branch}"));
        std::fs::remove_file(self.facts_file()).ok();
        // A kill may have left half a checkout. No agent has been in it.
        std::fs::remove_dir_all(&path).ok();
        let git_dir = {
            // Two `git worktree add` at once read each other's half-written files.
            let lock = files::append(&self.home.repository_lock(&site.location.git_dir))?;
            let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
            git.add_worktree(&path, branch, start).await?
        };
        let workspace =
            self.load(site, git, Facts { git_dir, branch: branch.into(), prepared: None });
        workspace.worktree.fill().await?;
        files::replace(&self.facts_file(), serde_json::to_vec(&workspace.facts)?)?;
        Ok(workspace)
    }

    /// Copies files in and runs `setup`. What they leave is never committed, and is returned.
    async fn prepare(&mut self, site: &Site, git: &Git) -> Result<Option<Vec<PathBuf>>> {
        let folder = self.folder(site);
        if !folder.is_dir() {
            bail!("the base has no folder {}. Commit it first", site.location.subfolder.display());
        }
        let mut kept_out = Vec::new();
        for name in &site.config.copy {
            let copied = copy(&site.location.root.join(name), &folder.join(name));
            copied.with_context(|| {
                format!("cannot copy {name}, which `copy` in midwatch.yaml names")
            })?;
            kept_out.push(site.location.subfolder.join(name.trim_start_matches("./")));
        }
        for command in &site.config.setup {
            let Some(result) = self.shell(site, command, Network::Open).await? else {
                return Ok(None);
            };
            if let Some(failure) = result.failure() {
                bail!("setup failed: {failure}");
            }
        }
        let excludes = self.home.item(&self.key).join("excludes");
        let mut patterns = git.global_excludes().await? + "\n" + LITTER;
        files::replace(&excludes, &patterns)?;
        let mut made = self.worktree()?.untracked().await?;
        made.extend(
            folder.join("Cargo.toml").exists().then(|| site.location.subfolder.join("target/")),
        );
        patterns.extend(made.iter().chain(&kept_out).map(|path| ignore_pattern(path)));
        files::replace(&excludes, &patterns)?;
        if let Some(workspace) = &mut self.workspace {
            workspace.worktree.keep_out(kept_out.clone());
            workspace.worktree.tidy().await?;
        }
        Ok(Some(kept_out))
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
            self.workspace = self.existing(site, &site.git()?.with_identity().await?)?;
        }
        let Some(workspace) = &self.workspace else { return Ok(()) };
        if workspace.facts.prepared.is_some() && workspace.worktree.rescue().await? {
            self.rescued()?;
        }
        if ending == Ending::Release {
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

/// A gitignore line that matches exactly this path.
fn ignore_pattern(path: &Path) -> String {
    format!("/{}\n", crate::text::escaped(&path.to_string_lossy(), "*?[]\\ ").replace('\n', "?"))
}
