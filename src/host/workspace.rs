//! An item's worktree, with the facts about it that are kept where the agent cannot write.
//!
//! Only the holder of the item's lock uses this. It keeps the worktree honest: when checks run, it
//! holds the commit, what `setup` and earlier checks generated, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::git::{Git, Worktree};
use super::home::{Home, ItemKey};
use super::project::Location;
use super::{files, installed, warm};

/// Caches that no project wants committed, whether or not it ignores them.
pub const CACHES: [&str; 8] = [
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".coverage",
    ".venv",
    ".cc-writes",
];

pub struct Workspace {
    pub worktree: Worktree,
    facts: Facts,
    places: Places,
}

#[derive(Debug, Clone)]
pub struct Places {
    pub worktree: PathBuf,
    state: PathBuf,
    aside: PathBuf,
    repository_lock: PathBuf,
    location: Location,
    warm: PathBuf,
}

/// Their absence means that the worktree was never finished.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Facts {
    git_dir: PathBuf,
    branch: String,
    /// Present once `copy` and `setup` have succeeded.
    known: Option<Known>,
    /// They are read-only, because an edit in one would be in no commit.
    submodules: Vec<PathBuf>,
    /// What `setup` last ran as, and the hash of each package manifest after it.
    set_up: Option<(String, BTreeMap<PathBuf, String>)>,
}

/// What is in the worktree and is not the agent's work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    /// Never committed, whatever `.gitignore` says.
    pub copied: Vec<PathBuf>,
    /// Files such as a lock file that `setup` made. One is committed only if it changes.
    pub from_setup: BTreeMap<PathBuf, SystemTime>,
    /// Ignored paths that `setup`, a check or a command step made.
    pub generated: BTreeSet<PathBuf>,
}

impl Places {
    pub fn new(home: &Home, key: &ItemKey, location: &Location) -> Places {
        Places {
            worktree: home.worktree(key),
            state: home.item(key),
            aside: home.aside(key),
            repository_lock: home.repository_lock(&location.git_dir),
            location: location.clone(),
            warm: home.warm(&location.root),
        }
    }

    fn folder(&self) -> PathBuf {
        self.worktree.join(&self.location.subfolder)
    }

    fn facts(&self) -> PathBuf {
        self.state.join("worktree.json")
    }

    /// Its time is when an agent began to work, if the packages have not been looked at since.
    fn watch(&self) -> PathBuf {
        self.state.join("agent-since")
    }

    fn excludes(&self) -> PathBuf {
        self.state.join("excludes")
    }
}

impl Workspace {
    async fn load(places: Places, git: &Git, facts: Facts) -> Workspace {
        let mut worktree =
            Worktree::new(git, &places.worktree, &facts.git_dir, &facts.branch, &places.excludes());
        (worktree.known, worktree.aside) =
            (facts.known.clone().unwrap_or_default(), places.aside.clone());
        let workspace = Workspace { worktree, facts, places };
        workspace.clear_stale_locks().await;
        workspace
    }

    pub async fn clear_stale_locks(&self) {
        self.worktree.clear_stale_locks(&self.places.location.git_dir).await;
    }

    pub async fn existing(places: &Places, git: &Git) -> Result<Option<Workspace>> {
        if !places.facts().exists() || !places.worktree.exists() {
            return Ok(None);
        }
        Ok(Some(Workspace::load(places.clone(), git, files::read_json(&places.facts())?).await))
    }

    pub async fn create(places: Places, git: &Git, branch: &str, start: &str) -> Result<Workspace> {
        std::fs::remove_file(places.facts()).ok();
        places.worktree.parent().map(files::create_private_dir).transpose()?;
        // A kill may have left half a checkout, and a lock on its branch. No agent has been in it.
        std::fs::remove_dir_all(&places.worktree).ok();
        files::remove_if_stale(&places.location.git_dir.join(format!("refs/heads/{branch}.lock")))
            .await;
        let git_dir = {
            // Two `git worktree add` at once read each other's half-written files.
            let _lock = files::lock(&places.repository_lock).await?;
            Worktree::forget_half_made(&places.location.git_dir);
            git.add_worktree(&places.worktree, branch, start).await?
        };
        // Before the files, which makes each of them newer.
        warm::take(&places.warm, &places.folder());
        let facts = Facts {
            git_dir,
            branch: branch.into(),
            known: None,
            submodules: Vec::new(),
            set_up: None,
        };
        let mut workspace = Workspace::load(places, git, facts).await;
        workspace.worktree.fill().await?;
        workspace.fill_submodules(git).await?;
        Ok(workspace)
    }

    pub async fn fill_submodules(&mut self, git: &Git) -> Result<()> {
        self.facts.submodules =
            self.worktree.fill_submodules(git, self.places.location.top()).await?;
        self.save()
    }

    fn save(&self) -> Result<()> {
        files::replace(&self.places.facts(), serde_json::to_vec(&self.facts)?)
    }

    /// For a worktree that has handed its builds on, and is in use again.
    pub async fn warm_up(&self) -> Result<()> {
        if self.facts.set_up.is_some() || !self.facts.submodules.is_empty() {
            return Ok(());
        }
        let folder = self.places.folder();
        // Also when a kill came between the two, which left the folder here.
        if warm::take(&self.places.warm, &folder) || folder.join("target").exists() {
            let paths = self
                .worktree
                .files()
                .await?
                .into_iter()
                .map(|path| self.places.worktree.join(path));
            for path in
                paths.filter(|path| path.symlink_metadata().is_ok_and(|file| file.is_file()))
            {
                std::fs::File::open(path)?.set_modified(SystemTime::now())?;
            }
        }
        Ok(())
    }

    pub fn is_prepared(&self) -> bool {
        self.facts.known.is_some()
    }

    /// Notes what `copy` and `setup` have left. `folders` are further ones to ignore.
    pub async fn prepared(
        &mut self,
        git: &Git,
        copied: Vec<PathBuf>,
        folders: Vec<PathBuf>,
    ) -> Result<()> {
        let mut patterns =
            git.global_excludes().await? + "\n*.egg-info/\n" + &CACHES.join("\n") + "\n";
        patterns.extend(copied.iter().chain(&folders).map(|path| ignore_pattern(path)));
        files::replace(&self.places.excludes(), &patterns)?;
        let mut known =
            Known { copied, generated: folders.into_iter().collect(), ..Known::default() };
        for path in self.worktree.untracked().await? {
            match self.places.worktree.join(&path).symlink_metadata()? {
                file if file.is_file() && path.to_str().is_some() => {
                    _ = known.from_setup.insert(path, file.modified()?)
                }
                _ => patterns += &ignore_pattern(&path),
            }
        }
        files::replace(&self.places.excludes(), &patterns)?;
        self.worktree.known = known;
        self.tidy().await
    }

    /// Undoes what `setup` or a check did to a tree that was fully committed before it ran, except
    /// for ignored files, which keep the next build warm.
    pub async fn tidy(&mut self) -> Result<()> {
        self.worktree.tidy().await?;
        self.remember()
    }

    /// A command step's ignored files are generated too. Its other changes are about to be committed.
    pub async fn keep_generated(&mut self, except: &[PathBuf]) -> Result<()> {
        self.worktree.keep_ignored(except).await?;
        self.remember()
    }

    pub fn submodules(&self) -> &[PathBuf] {
        &self.facts.submodules
    }

    /// Notes that `setup` has just run as `recipe`, or with `None`, that it must run again.
    pub async fn stamp(&mut self, recipe: Option<String>) -> Result<()> {
        let files = if recipe.is_some() { self.worktree.files().await? } else { Vec::new() };
        let made = self.worktree.known.from_setup.keys().cloned();
        let hashes = files
            .into_iter()
            .chain(made)
            .filter(|path| is_manifest(path))
            .map(|path| (path.clone(), self.hash(&path)));
        self.facts.set_up = recipe.zip(Some(hashes.collect()));
        self.save()
    }

    pub fn is_set_up(&self, recipe: &str, changed: &[PathBuf]) -> bool {
        self.facts.set_up.as_ref().is_some_and(|(ran, hashes)| {
            ran == recipe
                && hashes.iter().all(|(path, hash)| self.hash(path) == *hash)
                && changed.iter().all(|path| !is_manifest(path) || hashes.contains_key(path))
        })
    }

    /// Only of a plain file: a link or a pipe could lead anywhere, or never end.
    fn hash(&self, path: &Path) -> String {
        let file = self.places.worktree.join(path);
        let content = file
            .symlink_metadata()
            .ok()
            .filter(|found| found.is_file())
            .and_then(|_| std::fs::read(file).ok());
        files::short_hash(&content.unwrap_or_default())
    }

    pub fn watch_packages(&self) -> Result<()> {
        files::append(&self.places.watch()).map(drop)
    }

    /// Sets an agent's edits to installed packages aside, and has `setup` install those afresh.
    pub async fn undo_package_edits(&mut self) -> Result<Vec<String>> {
        let Ok(since) = self.places.watch().metadata().and_then(|file| file.modified()) else {
            return Ok(Vec::new());
        };
        let (top, mut undone) = (self.places.worktree.clone(), Vec::new());
        for name in installed::FOLDERS
            .map(|name| self.places.location.subfolder.join(name))
            .iter()
            .filter(|name| !top.join(name).is_symlink())
        {
            let edited = installed::written_since(&top.join(name), since);
            if edited.is_empty()
                || self.worktree.files().await?.iter().any(|path| path.starts_with(name))
            {
                continue;
            }
            self.stamp(None).await?;
            let edited: Vec<PathBuf> = edited
                .iter()
                .filter_map(|path| path.strip_prefix(&top).ok())
                .map(PathBuf::from)
                .collect();
            undone.extend(self.worktree.set_aside(edited.iter())?);
            std::fs::remove_dir_all(top.join(name))?;
        }
        std::fs::remove_file(self.places.watch())?;
        Ok(undone)
    }

    /// Passes the build output on to the project's next worktree.
    pub async fn hand_on_builds(&mut self) -> Result<()> {
        self.undo_package_edits().await?;
        self.stamp(None).await?;
        let (tracked, subfolder) = (self.worktree.files().await?, &self.places.location.subfolder);
        let is_tracked =
            |name: &str| tracked.iter().any(|path| path.starts_with(subfolder.join(name)));
        warm::give(&self.places.warm, &self.places.folder(), is_tracked);
        Ok(())
    }

    fn remember(&mut self) -> Result<()> {
        if self.facts.known.as_ref() != Some(&self.worktree.known) {
            self.facts.known = Some(self.worktree.known.clone());
            self.save()?;
        }
        Ok(())
    }

    /// Frees the worktree, once all that is not generated is in a verified rescue ref or set aside.
    pub async fn remove(self) -> Result<()> {
        if self.is_prepared() {
            self.worktree.empty().await?;
        }
        self.delete()
    }

    /// With nothing saved. Only for a worktree that no agent has been in.
    pub fn delete(self) -> Result<()> {
        std::fs::remove_file(self.places.facts())?;
        let remove = |path: &Path| {
            std::fs::remove_dir_all(path)
                .with_context(|| format!("cannot remove {}", path.display()))
        };
        remove(&self.places.worktree).and(remove(&self.facts.git_dir))
    }
}

/// A gitignore line that matches exactly this path.
fn ignore_pattern(path: &Path) -> String {
    format!("/{}\n", crate::text::escaped(&path.to_string_lossy(), "*?[]\\ ").replace('\n', "?"))
}

fn is_manifest(path: &Path) -> bool {
    let names = "Cargo.toml Cargo.lock package.json package-lock.json pnpm-lock.yaml pnpm-workspace.yaml yarn.lock \
                 pyproject.toml uv.lock poetry.lock setup.py setup.cfg go.mod go.sum Gemfile composer.json pom.xml";
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_list = path.to_string_lossy().contains("requirements") && name.ends_with(".txt");
    path.to_str().is_some() && (is_list || names.split(' ').any(|known| name == known))
}
