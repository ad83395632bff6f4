//! Keeps what would otherwise be lost: in the rescue ref, or where git cannot hold it, in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Worktree;
use super::status::Status;
use super::worktree::{STAGE, listing};
use crate::host::files;

impl Worktree {
    pub fn rescue_reference(&self) -> String {
        crate::engine::task::rescue_reference(&self.branch)
    }

    /// Whether it holds nothing at all of the agent's beyond the commit.
    pub async fn is_clean(&self) -> Result<bool> {
        let status = self.status().await?;
        Ok(!status.has_changes() && status.uncommittable().next().is_none())
    }

    pub async fn has_changes(&self) -> Result<bool> {
        Ok(self.status().await?.has_changes())
    }

    /// Saves the worktree as it stands, and leaves it so. Returns its tree and its changed files.
    pub async fn rescue(&self) -> Result<(String, Vec<PathBuf>)> {
        let status = self.status().await?;
        Ok((self.save(&status).await?, status.changed()))
    }

    /// Each rescue has the one before it as a parent, so the ref never loses anything.
    pub(super) async fn save(&self, status: &Status) -> Result<String> {
        let (own, index) = (self.git_dir.join("index"), self.git_dir.join("rescue-index"));
        std::fs::copy(&own, &index).context("cannot copy the worktree's index")?;
        // Git compares an index's age with a file's to notice an edit within the same second.
        std::fs::File::open(&index)?.set_modified(own.metadata()?.modified()?)?;
        let apart = self.git.clone().with_variable("GIT_INDEX_FILE", index.display());
        apart.start(STAGE)?.bytes(&listing(status.changed().iter())).await?;
        // A ref can be pushed, so a file with a secret is kept in the folder instead.
        let secret = self.with_secrets(status.changed(), &status.head).await?;
        if !secret.is_empty() {
            self.put_aside(secret.iter(), |from, to| std::fs::copy(from, to).map(drop))?;
            let unstage =
                ["reset", "--quiet", &status.head, "--pathspec-from-file=-", "--pathspec-file-nul"];
            apart.start(&unstage)?.bytes(&listing(secret.iter())).await?;
        }
        let tree = apart.text(&["write-tree"]).await?;
        let reference = self.rescue_reference();
        let mut parents = vec![status.head.clone()];
        parents.extend(self.git.commit_id(&reference).await?);
        let message = format!("Work saved from {}\n", self.branch);
        let commit = self.commit_tree(&tree, &parents, &message).await?;
        self.git.text(&["update-ref", &reference, &commit]).await?;
        ensure!(
            self.git.snapshot(reference).await?.tree == tree,
            "the rescue ref does not hold the worktree's files"
        );
        Ok(tree)
    }

    /// Moves paths out of the worktree, so that no check can lean on what the commit lacks.
    pub fn set_aside<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<String>> {
        self.put_aside(paths, |from, to| std::fs::rename(from, to))
    }

    fn put_aside<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
        carry: fn(&Path, &Path) -> std::io::Result<()>,
    ) -> Result<Vec<String>> {
        let folder =
            self.aside.join(jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string());
        let relocate = |path: &Path| {
            let target: PathBuf = folder.join(path).components().collect();
            target.parent().map(files::create_private_dir).transpose()?;
            anyhow::Ok(carry(self.git.folder.join(path).components().as_path(), &target)?)
        };
        let moved = |path: &PathBuf| {
            relocate(path).with_context(|| format!("cannot move {} aside", path.display()))?;
            Ok(path.display().to_string())
        };
        paths.map(moved).collect()
    }

    /// Leaves nothing in the worktree that is not safe elsewhere or generated.
    pub async fn empty(&self) -> Result<()> {
        let status = self.status().await?;
        // A person may have committed here after the branch was released.
        let unreachable = self
            .git
            .text(&["for-each-ref", "--count=1", "--contains", &status.head])
            .await?
            .is_empty();
        if status.has_changes() || unreachable {
            self.save(&status).await?;
        }
        self.set_aside(status.uncommittable()).map(drop)
    }
}
