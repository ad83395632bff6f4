//! An item's worktree: committing it, putting it back, and saving what would be lost.
//!
//! Only the holder of the item's lock uses this, and only while no tool runs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Call, Git};
use crate::engine::Snapshot;

const STAGE: &[&str] = &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
const UPDATE_REF: &[&str] = &["update-ref", "-m", "midwatch", "--stdin"];

#[derive(Debug, Clone)]
pub struct Worktree {
    pub(super) git: Git,
    git_dir: PathBuf,
    branch: String,
    /// Paths that stay out of commits whatever `.gitignore` says.
    kept_out: Vec<PathBuf>,
}

pub enum Committed {
    Head(Snapshot),
    /// A folder with a repository of its own. Git would record none of its files.
    NestedRepository(PathBuf),
}

/// How the worktree differs from its head.
#[derive(Debug, Default)]
struct Status {
    head: String,
    on_branch: bool,
    tracked: Vec<PathBuf>,
    untracked: Vec<PathBuf>,
}

impl Status {
    fn is_clean(&self) -> bool {
        self.tracked.is_empty() && self.untracked.is_empty()
    }
}

impl Worktree {
    pub fn new(git: &Git, path: &Path, git_dir: &Path, branch: &str, excludes: &Path) -> Worktree {
        let mut git = Git { folder: path.into(), ..git.clone() };
        let options = [("--git-dir=", git_dir), ("--work-tree=", path)];
        git.options.extend(options.map(|(flag, path)| format!("{flag}{}", path.display()).into()));
        git.options
            .extend(["-c".into(), format!("core.excludesFile={}", excludes.display()).into()]);
        Worktree { git, git_dir: git_dir.into(), branch: branch.into(), kept_out: Vec::new() }
    }

    pub fn keep_out(&mut self, paths: Vec<PathBuf>) {
        self.kept_out = paths;
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Removes the locks that a killed git left on this worktree and its own refs.
    pub fn clear_stale_locks(&self, common_dir: &Path) {
        let own =
            ["index.lock", "HEAD.lock", "rescue-index.lock"].map(|name| self.git_dir.join(name));
        let refs =
            [self.reference(), self.rescue_reference()].map(|r| common_dir.join(r + ".lock"));
        for lock in own.iter().chain(&refs) {
            std::fs::remove_file(lock).ok();
        }
    }

    pub async fn fill(&self) -> Result<()> {
        self.git.text(&["read-tree", "--reset", "-u", "HEAD"]).await.map(drop)
    }

    /// Checks the branch out, with any commits that a person has added, and returns its head.
    pub async fn take_branch(&self) -> Result<Snapshot> {
        let status = self.status().await?;
        if status.on_branch {
            return self.git.snapshot(status.head).await;
        }
        if self.git.commit_id(&self.reference()).await?.is_none() {
            self.git.text(&["update-ref", &self.reference(), &status.head, ""]).await?;
        }
        let taken = self.git.text(&["checkout", "--quiet", &self.branch, "--"]).await;
        taken.with_context(|| {
            format!("cannot check out {}; if you have it out, switch away", self.branch)
        })?;
        self.git.snapshot(self.git.text(&["rev-parse", "HEAD"]).await?).await
    }

    /// Lets the user check the branch out. The files stay as they are.
    pub async fn release_branch(&self) -> Result<()> {
        self.git.text(&["update-ref", "--no-deref", "HEAD", "HEAD"]).await.map(drop)
    }

    fn start_status(git: &Git) -> Result<Call> {
        // Looking inside a submodule would run git on a config that the agent can write.
        let flags = "status --porcelain=v2 -z --branch --no-ahead-behind --no-renames \
                     --untracked-files=all --ignore-submodules=dirty";
        git.start(&flags.split(' ').collect::<Vec<_>>())
    }

    async fn status(&self) -> Result<Status> {
        self.read_status(Worktree::start_status(&self.git)?).await
    }

    async fn read_status(&self, call: Call) -> Result<Status> {
        let listing = call.bytes(b"").await?;
        let mut status = Status::default();
        for entry in listing.split(|byte| *byte == 0) {
            let field =
                |n: usize| entry.splitn(n + 1, |byte| *byte == b' ').nth(n).unwrap_or_default();
            let path = |n| PathBuf::from(OsStr::from_bytes(field(n)));
            match entry {
                [b'1', ..] => status.tracked.push(path(8)),
                [b'u', ..] => status.tracked.push(path(10)),
                [b'?', ..] => status.untracked.push(path(1)),
                _ if entry.starts_with(b"# branch.oid ") => {
                    status.head = String::from_utf8_lossy(field(2)).into()
                }
                _ if entry.starts_with(b"# branch.head ") => {
                    status.on_branch = field(2) == self.branch.as_bytes()
                }
                _ => {}
            }
        }
        let kept_out = |path: &PathBuf| self.kept_out.iter().any(|kept| path.starts_with(kept));
        status.untracked.retain(|path| !kept_out(path) && !self.remove_placeholder(path));
        Ok(status)
    }

    /// While a command runs, the CLI's sandbox stands empty read-only files in for dotfiles that
    /// do not exist. A kill leaves them behind.
    fn remove_placeholder(&self, path: &Path) -> bool {
        let file = self.git.folder.join(path);
        path.iter().any(|part| part.as_bytes().starts_with(b"."))
            && file
                .symlink_metadata()
                .is_ok_and(|f| f.is_file() && f.len() == 0 && f.mode() & 0o222 == 0)
            && std::fs::remove_file(file).is_ok()
    }

    /// Files and folders that git neither tracks nor ignores.
    pub async fn untracked(&self) -> Result<Vec<PathBuf>> {
        let flags = [
            "ls-files",
            "-z",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
        ];
        let listing = self.git.start(&flags)?.bytes(b"").await?;
        let paths = listing.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    async fn write_tree(git: &Git, stage: Call, status: &Status) -> Result<String> {
        let paths =
            status.tracked.iter().chain(&status.untracked).filter(|path| !is_repository(path));
        let list: Vec<u8> =
            paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        stage.bytes(&list).await?;
        git.text(&["write-tree"]).await
    }

    async fn commit_tree(&self, tree: &str, parents: &[String], message: &str) -> Result<String> {
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        self.git.start(&arguments)?.text(message.as_bytes()).await
    }

    async fn move_branch(&self, update: Call, status: &Status, commit: &str) -> Result<()> {
        update.bytes(format!("update {} {commit}\n", self.reference()).as_bytes()).await?;
        if !status.on_branch {
            self.git.text(&["symbolic-ref", "HEAD", &self.reference()]).await?;
        }
        Ok(())
    }

    /// Commits whatever has changed. `known` saves a call when the head has not moved.
    pub async fn commit(&self, message: &str, known: &Snapshot) -> Result<Committed> {
        // The second call takes the index's lock as it starts, so the first must not.
        let status =
            Worktree::start_status(&self.git.clone().with_variable("GIT_OPTIONAL_LOCKS", 0))?;
        let (stage, update) = (self.git.start(STAGE)?, self.git.start(UPDATE_REF)?);
        let status = self.read_status(status).await?;
        if let Some(path) = status.untracked.iter().find(|path| is_repository(path)) {
            stage.bytes(b"").await?;
            return Ok(Committed::NestedRepository(path.clone()));
        }
        let mut head = if status.head == known.commit {
            known.clone()
        } else {
            self.git.snapshot(status.head.clone()).await?
        };
        if status.is_clean() {
            stage.bytes(b"").await?;
        } else {
            let tree = Worktree::write_tree(&self.git, stage, &status).await?;
            if tree != head.tree {
                head = Snapshot {
                    commit: self.commit_tree(&tree, &[head.commit], message).await?,
                    tree,
                };
            }
        }
        if head.commit != status.head || !status.on_branch {
            self.move_branch(update, &status, &head.commit).await?;
        }
        Ok(Committed::Head(head))
    }

    pub fn rescue_reference(&self) -> String {
        format!("refs/midwatch/rescue/{}", self.branch.trim_start_matches("midwatch/"))
    }

    /// Saves uncommitted work in the rescue ref. Returns whether there was any.
    pub async fn rescue(&self) -> Result<bool> {
        let status = self.status().await?;
        if !status.is_clean() {
            self.save(&status).await?;
        }
        Ok(!status.is_clean())
    }

    /// Each rescue has the one before it as a parent, so the ref never loses anything.
    async fn save(&self, status: &Status) -> Result<()> {
        let (own, index) = (self.git_dir.join("index"), self.git_dir.join("rescue-index"));
        std::fs::copy(&own, &index).context("cannot copy the worktree's index")?;
        // Git compares an index's age with a file's to notice an edit within the same second.
        std::fs::File::open(&index)?.set_modified(own.metadata()?.modified()?)?;
        let aside = self.git.clone().with_variable("GIT_INDEX_FILE", index.display());
        let tree = Worktree::write_tree(&aside, aside.start(STAGE)?, status).await?;
        let reference = self.rescue_reference();
        let mut parents = vec![status.head.clone()];
        parents.extend(self.git.commit_id(&reference).await?);
        let message = format!("Work saved from {}\n", self.branch);
        let commit = self.commit_tree(&tree, &parents, &message).await?;
        self.git.text(&["update-ref", &reference, &commit]).await?;
        let saved = self.git.snapshot(reference).await?;
        anyhow::ensure!(saved.tree == tree, "the rescue ref does not hold the worktree's files");
        Ok(())
    }

    /// Makes the branch and the files match `commit`, after saving whatever differs.
    /// Returns whether anything did.
    pub async fn restore(&self, commit: &str) -> Result<bool> {
        // Putting a `.gitignore` back can bring more files to light, hence the second pass.
        for pass in 0..2 {
            let status = self.status().await?;
            if status.is_clean() && status.head == commit {
                return Ok(pass > 0);
            }
            self.save(&status).await?;
            self.reset(&status, commit).await?;
        }
        Ok(true)
    }

    /// Undoes what `setup` or a check did to a tree that was fully committed before it ran.
    pub async fn tidy(&self) -> Result<()> {
        let status = self.status().await?;
        if status.is_clean() { Ok(()) } else { self.reset(&status, &status.head).await }
    }

    async fn reset(&self, status: &Status, commit: &str) -> Result<()> {
        for path in &status.untracked {
            let file = self.git.folder.join(path);
            if is_repository(path) {
                std::fs::remove_dir_all(&file)
            } else {
                std::fs::remove_file(&file)
            }
            .with_context(|| format!("cannot remove {}", file.display()))?;
        }
        self.git.text(&["read-tree", "--reset", "-u", commit]).await?;
        if status.head != commit || !status.on_branch {
            self.move_branch(self.git.start(UPDATE_REF)?, status, commit).await?;
        }
        Ok(())
    }
}

/// When told to list every file, git names a folder only if it is a repository.
fn is_repository(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}
