//! Finds the project that a folder belongs to.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::git::Git;
use crate::config;
use crate::engine::{ItemId, View};
use crate::problem::Problem;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// The nearest folder with a `midwatch.yaml`, or else the top of the checkout.
    pub root: PathBuf,
    /// The repository's common git folder.
    pub git_dir: PathBuf,
    /// `root`, relative to the top of the checkout.
    pub subfolder: PathBuf,
}

/// The project's folder, found without starting git. Views use it to choose what to show.
pub fn root_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|dir| dir.join(config::FILE_NAME).exists() || dir.join(".git").exists())
}

impl Location {
    pub async fn find(folder: &Path) -> Result<Location> {
        let root = root_of(folder).unwrap_or(folder);
        let git = Git::in_folder(root)?;
        let answer =
            git.text(&["rev-parse", "--show-toplevel", "--git-common-dir", "HEAD", "--"]).await;
        let answer = match answer {
            Ok(answer) => answer,
            Err(_) if git.succeeds(&["rev-parse", "--show-toplevel"]).await? => {
                bail!(Problem::new(
                    format!("the repository in {} has no commits yet", root.display()),
                    "make the first one: git add -A && git commit --allow-empty -m \"Start\"",
                ))
            }
            Err(error) if root.join(".git").exists() => {
                bail!(Problem::new(format!("{error:#}"), "make `git status` work in this folder"))
            }
            Err(_) => bail!(Problem::new(
                format!("{} is not in a git repository", folder.display()),
                "cd into your project, or make one here: git init",
            )),
        };
        let mut lines = answer.lines();
        let (top, git_dir) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        Ok(Location {
            root: root.into(),
            git_dir: root.join(git_dir).canonicalize()?,
            subfolder: root.strip_prefix(top)?.into(),
        })
    }

    /// The top of the checkout.
    pub fn top(&self) -> &Path {
        self.root.ancestors().nth(self.subfolder.components().count()).unwrap_or(&self.root)
    }

    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The folder of generated views, which ignores itself in git.
    pub fn views(&self) -> PathBuf {
        self.root.join(".midwatch")
    }

    pub fn view_file(&self, item: ItemId, view: View) -> PathBuf {
        self.views().join("items").join(item.to_string()).join(match view {
            View::Description => "pr.md",
            View::Continuation => "continuation.json",
        })
    }
}
