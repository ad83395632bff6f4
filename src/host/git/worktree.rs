//! An item's worktree: committing it, and putting it back.
//!
//! Only the holder of the item's lock uses this, and only while no tool runs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::status::{Index, MAX_FILE_BYTES, Status};
use super::{Call, Git};
use crate::engine::Snapshot;
use crate::host::files;
use crate::host::workspace::Known;

pub(super) const STAGE: &[&str] =
    &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
const UPDATE_REF: &[&str] = &["update-ref", "-m", "midwatch", "--stdin"];

#[derive(Debug, Clone)]
pub struct Worktree {
    pub(super) git: Git,
    pub(super) git_dir: PathBuf,
    pub(super) branch: String,
    pub known: Known,
    /// Takes what cannot be committed.
    pub aside: PathBuf,
}

pub struct Staged {
    status: Status,
    /// Absent if nothing has changed.
    tree: Option<String>,
}

impl Staged {
    fn content(&self) -> &str {
        self.tree.as_ref().unwrap_or(&self.status.head)
    }

    pub fn changed(&self) -> Vec<PathBuf> {
        self.status.changed()
    }
}

pub enum Committed {
    /// With the paths that were set aside.
    Head(Snapshot, Vec<String>),
    NestedRepository(PathBuf),
}

fn paths(listing: &[u8]) -> Vec<PathBuf> {
    listing
        .split(|byte| *byte == 0)
        .filter(|path| !path.is_empty())
        .map(|path| OsStr::from_bytes(path).into())
        .collect()
}

pub(super) fn listing<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

impl Worktree {
    pub fn new(git: &Git, path: &Path, git_dir: &Path, branch: &str, excludes: &Path) -> Worktree {
        let mut git = Git { folder: path.into(), ..git.clone() };
        let options = [("--git-dir=", git_dir), ("--work-tree=", path)];
        git.options.extend(options.map(|(flag, path)| format!("{flag}{}", path.display()).into()));
        git.options
            .extend(["-c".into(), format!("core.excludesFile={}", excludes.display()).into()]);
        Worktree {
            git,
            git_dir: git_dir.into(),
            branch: branch.into(),
            known: Known::default(),
            aside: PathBuf::new(),
        }
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Removes the locks that a killed git left on this worktree and its own refs.
    pub async fn clear_stale_locks(&self, common_dir: &Path) {
        let own =
            ["index.lock", "HEAD.lock", "rescue-index.lock"].map(|name| self.git_dir.join(name));
        let refs =
            [self.reference(), self.rescue_reference()].map(|name| common_dir.join(name + ".lock"));
        for lock in own.iter().chain(&refs) {
            files::remove_if_stale(lock).await;
        }
    }

    /// A `git worktree add` of ours that was killed as it wrote these makes every later one fail.
    pub fn forget_half_made(common_dir: &Path) {
        for entry in common_dir.join("worktrees").read_dir().into_iter().flatten().flatten() {
            let is_torn =
                entry.path().join("commondir").metadata().is_ok_and(|file| file.len() == 0);
            if is_torn && entry.file_name().as_bytes().starts_with(b"wrk_") {
                std::fs::remove_dir_all(entry.path()).ok();
            }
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

    /// Files and folders that git neither tracks nor ignores.
    pub async fn untracked(&self) -> Result<Vec<PathBuf>> {
        self.list(&["--others", "--directory", "--no-empty-directory"]).await
    }

    async fn list(&self, which: &[&str]) -> Result<Vec<PathBuf>> {
        let flags = [&["ls-files", "-z", "--exclude-standard"], which].concat();
        let listing = self.git.start(&flags)?.bytes(b"").await?;
        Ok(paths(&listing))
    }

    pub(super) async fn commit_tree(
        &self,
        tree: &str,
        parents: &[String],
        message: &str,
    ) -> Result<String> {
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

    /// The first half of a commit. It changes only the index, so it may be done in vain.
    pub async fn stage(self) -> Result<Staged> {
        // The second call takes the index's lock as it starts, so the first must not.
        let status = self.start_status(Index::Leave)?;
        let stage = self.git.start(STAGE)?;
        let status = self.read_status(status).await?;
        if !status.has_changes() {
            stage.bytes(b"").await?;
            return Ok(Staged { status, tree: None });
        }
        stage.bytes(&listing(status.changed().iter())).await?;
        Ok(Staged { tree: Some(self.git.text(&["write-tree"]).await?), status })
    }

    /// Of what is staged, and of any commit that the agent has made itself.
    pub async fn changed_since(&self, staged: &Staged, commit: &str) -> Result<Vec<PathBuf>> {
        let listing = self
            .git
            .start(&[
                "diff-tree",
                "-r",
                "-z",
                "--name-only",
                "--no-renames",
                commit,
                staged.content(),
            ])?
            .bytes(b"")
            .await?;
        Ok(paths(&listing))
    }

    pub async fn lines_since(&self, staged: &Staged, tree: &str) -> Result<usize> {
        let size = self.git.diff_size(tree, staged.content()).await?;
        Ok(size.added + size.removed)
    }

    /// Those that hold a secret. One that `head` holds already, such as an example's, is none.
    pub async fn with_secrets(&self, paths: Vec<PathBuf>, head: &str) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in paths.into_iter().filter(|_| !self.git.secrets.is_empty()) {
            let content =
                files::read_plain(&self.git.folder.join(&path), MAX_FILE_BYTES).unwrap_or_default();
            for secret in self.git.secrets.iter().filter(|secret| content.contains(*secret)) {
                let search = self.git.start(&["grep", "-qF", "-f", "-", head])?;
                if search.bytes(secret.as_bytes()).await.is_err() {
                    found.push(path);
                    break;
                }
            }
        }
        Ok(found)
    }

    /// Puts staged paths back as `commit` has them, after saving the worktree.
    pub async fn revert(&self, paths: &[PathBuf], commit: &str) -> Result<()> {
        self.rescue().await?;
        let restore = [
            "restore",
            "--staged",
            "--worktree",
            "--source",
            commit,
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
        ];
        self.git.start(&restore)?.bytes(&listing(paths.iter())).await.map(drop)
    }

    /// `known` saves a call when the head has not moved. With `parents`, the commit takes the place
    /// of what follows them: a merge that held conflict markers, or an earlier attempt.
    pub async fn commit(
        &self,
        Staged { status, tree }: Staged,
        message: &str,
        known: &Snapshot,
        parents: Option<&[String]>,
    ) -> Result<Committed> {
        if let Some(path) = status.repositories.first() {
            return Ok(Committed::NestedRepository(path.clone()));
        }
        let mut head = if status.head == known.commit {
            known.clone()
        } else {
            self.git.snapshot(status.head.clone()).await?
        };
        let tree = tree.filter(|tree| *tree != head.tree);
        if tree.is_some() || !status.on_branch {
            let commit = async {
                if let Some(tree) = tree {
                    let parents = parents.unwrap_or(std::slice::from_ref(&head.commit));
                    let message = if parents.len() > 1 {
                        format!("{}\n{message}", self.merge_message())
                    } else {
                        message.into()
                    };
                    let commit = self.commit_tree(&tree, parents, &message).await?;
                    head = Snapshot { commit, tree };
                }
                anyhow::Ok(())
            };
            let (committed, update) =
                tokio::join!(biased; commit, async { self.git.start(UPDATE_REF) });
            self.move_branch(committed.and(update)?, &status, &head.commit).await?;
        }
        Ok(Committed::Head(head, self.set_aside(status.uncommittable())?))
    }

    /// Makes the branch and the files match `commit`, after saving whatever differs.
    /// Returns whether the rescue ref took anything.
    pub async fn restore(&self, commit: &str) -> Result<bool> {
        // Putting a `.gitignore` back can bring more files to light, hence the second pass.
        for pass in 0..2 {
            let status = self.status().await?;
            self.set_aside(status.uncommittable())?;
            if !status.has_changes() && status.head == commit {
                return Ok(pass > 0);
            }
            self.save(&status).await?;
            self.reset(&status, commit).await?;
        }
        Ok(true)
    }

    pub async fn tidy(&mut self) -> Result<()> {
        let status = self.read_status(self.start_status(Index::Leave)?).await?;
        self.learn_generated(&status);
        for path in status.oversized.iter().chain(&status.repositories) {
            self.delete(path)?;
        }
        if status.has_changes() { self.reset(&status, &status.head).await } else { Ok(()) }
    }

    pub async fn ignored(&self) -> Result<Vec<PathBuf>> {
        Ok(self.status().await?.ignored)
    }

    /// Every file that is tracked, or would be.
    pub async fn files(&self) -> Result<Vec<PathBuf>> {
        self.list(&["--cached", "--others"]).await
    }

    pub(super) async fn reset_to(&self, commit: &str) -> Result<()> {
        self.reset(&self.status().await?, commit).await
    }

    pub async fn keep_ignored(&mut self, except: &[PathBuf]) -> Result<()> {
        let mut status = self.status().await?;
        status.ignored.retain(|path| !except.contains(path));
        self.learn_generated(&status);
        Ok(())
    }

    fn learn_generated(&mut self, status: &Status) {
        self.known
            .generated
            .extend(status.ignored.iter().filter(|path| path.to_str().is_some()).cloned());
    }

    async fn reset(&self, status: &Status, commit: &str) -> Result<()> {
        // A file from `setup` is still needed, even if a check has written it again.
        let mut new =
            status.untracked.iter().filter(|path| !self.known.from_setup.contains_key(*path));
        new.try_for_each(|path| self.delete(path))?;
        for (path, time) in
            status.untracked.iter().filter_map(|path| self.known.from_setup.get_key_value(path))
        {
            let file = self.git.folder.join(path);
            if file.is_symlink() {
                self.delete(path)?
            } else {
                std::fs::File::open(file)?.set_modified(*time)?
            }
        }
        self.git.text(&["read-tree", "--reset", "-u", commit]).await?;
        if status.head != commit || !status.on_branch {
            self.move_branch(self.git.start(UPDATE_REF)?, status, commit).await?;
        }
        Ok(())
    }

    fn delete(&self, path: &Path) -> Result<()> {
        let file = self.git.folder.join(path);
        let removed = std::fs::remove_file(&file).or_else(|_| std::fs::remove_dir_all(&file));
        removed.with_context(|| format!("cannot remove {}", file.display()))
    }
}
