//! Bringing a branch up to date, and fast-forwarding the base to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{Git, Worktree};
use crate::engine::{Branch, Conflict, Integration, Landed, Snapshot};
use crate::host::environment::Variables;
use crate::host::process;
use crate::text;

/// Long enough for a person to type a passphrase.
const SIGNING_PATIENCE: Duration = Duration::from_secs(90);

impl Git {
    pub async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", older, newer]).await
    }

    /// Whether the base holds all of the branch, as it does after a merge by hand.
    pub async fn has_landed(&self, branch: &Branch) -> Result<bool> {
        self.is_ancestor(&self.tip(branch).await?, &format!("refs/heads/{}", branch.trunk)).await
    }

    /// The checkout that has this branch out, if any.
    pub async fn checkout_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let listing = self
            .text(&["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")])
            .await?;
        Ok(Some(PathBuf::from(listing)).filter(|path| path.is_dir()))
    }

    /// Moves `trunk` from `onto` to `head`, and with it the checkout that has it out.
    pub async fn land(
        &self,
        trunk: &str,
        onto: &str,
        head: &Snapshot,
        message: &str,
        signing: &Variables,
    ) -> Result<Landed> {
        let reference = format!("refs/heads/{trunk}");
        let now = self
            .commit_id(&reference)
            .await?
            .with_context(|| format!("the base {trunk} is not a local branch"))?;
        // A repeat of a landing that worked finds it there.
        if self.is_ancestor(&head.commit, &now).await?
            || self.snapshot(now.clone()).await?.tree == head.tree
        {
            return Ok(Landed::At(now));
        }
        if now != onto {
            return Ok(Landed::BaseMoved);
        }
        if self.is_being_rebased(&reference).await? {
            return Ok(Landed::InTheWay(format!("you are rebasing {trunk}")));
        }
        let commit = match self.signed(head, onto, message, signing).await {
            Ok(commit) => commit,
            Err(error) => {
                return Ok(Landed::InTheWay(format!(
                    "the commit must be signed, and that failed: {error:#}"
                )));
            }
        };
        let Some(checkout) = self.checkout_of(trunk).await? else {
            let moved = self
                .succeeds(&["update-ref", "-m", "midwatch: merge", &reference, &commit, onto])
                .await?;
            return Ok(if moved { Landed::At(commit) } else { Landed::BaseMoved });
        };
        let flags =
            "merge --ff-only --quiet --no-autostash --no-overwrite-ignore --no-verify-signatures";
        let arguments: Vec<&str> = flags.split(' ').chain([commit.as_str()]).collect();
        let mut command = Git { folder: checkout.clone(), ..self.clone() }.command(&arguments);
        // Killed halfway, it would leave the user's own checkout torn, so it is let finish.
        let output = process::output(&mut command, b"").await?;
        if output.status.success() {
            return Ok(Landed::At(commit));
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let files =
            said.lines().filter_map(|line| line.strip_prefix('\t')).collect::<Vec<_>>().join(", ");
        Ok(Landed::InTheWay(match text::one_line(&files, 200).as_str() {
            "" => {
                format!("git cannot update {}: {}", checkout.display(), text::one_line(&said, 300))
            }
            files => format!("your uncommitted changes to {files} are in the way"),
        }))
    }

    async fn is_being_rebased(&self, reference: &str) -> Result<bool> {
        let git_dir = PathBuf::from(self.text(&["rev-parse", "--absolute-git-dir"]).await?);
        let names = |folder| {
            std::fs::read_to_string(git_dir.join(folder).join("head-name"))
                .is_ok_and(|name| name.trim() == reference)
        };
        Ok(names("rebase-merge") || names("rebase-apply"))
    }

    /// Where commits must be signed, the branch's unsigned ones land as one signed commit with the
    /// very tree that was checked.
    async fn signed(
        &self,
        head: &Snapshot,
        onto: &str,
        message: &str,
        signing: &Variables,
    ) -> Result<String> {
        if !self.signs().await? {
            return Ok(head.commit.clone());
        }
        self.sign(&[&head.tree, "-p", onto], message, signing).await
    }

    pub async fn signs(&self) -> Result<bool> {
        Ok(self.ask(&["config", "--bool", "commit.gpgSign"]).await?.as_deref() == Some("true"))
    }

    /// Signs a commit in a scratch object folder, so that the repository gains nothing.
    pub async fn try_signing(&self, signing: &Variables) -> Result<()> {
        if !self.succeeds(&["rev-parse", "--git-dir"]).await? {
            bail!("it can be tried only in a repository");
        }
        let scratch = tempfile::tempdir()?;
        let git = self.clone().with_variable("GIT_OBJECT_DIRECTORY", scratch.path().display());
        git.sign(&[&git.text(&["mktree"]).await?], "A test", signing).await.map(drop)
    }

    async fn sign(
        &self,
        tree_and_parents: &[&str],
        message: &str,
        signing: &Variables,
    ) -> Result<String> {
        let mut git = self.clone();
        git.variables.extend(signing.clone());
        let mut command = git.command(&[&["commit-tree", "-S"], tree_and_parents].concat());
        let output = tokio::time::timeout(
            SIGNING_PATIENCE,
            process::output(command.kill_on_drop(true), message.as_bytes()),
        );
        let commit =
            process::successful(output.await.context("nobody gave the passphrase")??, "signing")?;
        Ok(String::from_utf8_lossy(&commit).trim().into())
    }
}

impl Worktree {
    /// Merges `name` into the branch, and commits the result even if it holds conflict markers.
    /// `landed` is a commit of the branch whose content `name` has already, as a signed copy.
    pub async fn integrate(
        &self,
        name: &str,
        head: &Snapshot,
        landed: Option<&str>,
    ) -> Result<Integration> {
        self.restore(&head.commit).await?;
        let (_, onto) = self.git.base(&[name.into()]).await?;
        // The base may by now have its own copy of a lock file that `setup` made here.
        for path in self.known.from_setup.keys().filter_map(|path| path.to_str()) {
            let has = async |commit: &str| {
                self.git.succeeds(&["cat-file", "-e", &format!("{commit}:{path}")]).await
            };
            if has(&onto.commit).await? && !has(&head.commit).await? {
                std::fs::remove_file(self.git.folder.join(path)).ok();
            }
        }
        let (mut conflict, mut result) = (None, head.clone());
        let mut bases = self.git.text(&["merge-base", "--all", &head.commit, &onto.commit]).await?;
        if let Some(landed) = landed.filter(|_| bases != onto.commit)
            && self.git.is_ancestor(&bases, landed).await?
        {
            bases = landed.into();
        }
        if bases == head.commit {
            result = onto.clone();
        } else if bases != onto.commit {
            let arguments: Vec<&str> = ["merge-recursive"]
                .into_iter()
                .chain(bases.lines())
                .chain(["--", "HEAD", &onto.commit])
                .collect();
            let output = process::output(&mut self.git.command(&arguments), b"").await?;
            let files = self
                .git
                .text(&[
                    "diff-files",
                    "--name-only",
                    "-z",
                    "--diff-filter=U",
                    "--ignore-submodules",
                ])
                .await?;
            let files: Vec<String> = files.split_terminator('\0').map(String::from).collect();
            if !output.status.success() && files.is_empty() {
                bail!("cannot merge {name}: {}", String::from_utf8_lossy(&output.stderr));
            }
            // The base comes first, so that its own history runs through checked commits only.
            let parents = vec![onto.commit.clone(), head.commit.clone()];
            self.clone().stage().await?;
            let tree = self.git.text(&["write-tree"]).await?;
            result = Snapshot {
                commit: self.commit_tree(&tree, &parents, &self.merge_message()).await?,
                tree,
            };
            let said = String::from_utf8_lossy(&output.stdout);
            let account = said
                .lines()
                .filter(|line| line.starts_with("CONFLICT"))
                .take(50)
                .collect::<Vec<_>>()
                .join("\n");
            conflict = (!files.is_empty()).then_some(Conflict { parents, files, account });
        }
        if result != *head {
            self.reset_to(&result.commit).await?;
        }
        Ok(Integration { onto, head: result, conflict })
    }

    pub(super) fn merge_message(&self) -> String {
        format!("Merge {}\n", self.branch)
    }

    /// The first of these files that still holds a conflict marker.
    pub fn unresolved<'a>(&self, files: &'a [String]) -> Option<&'a String> {
        let is_marker =
            |line: &[u8]| line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> ");
        files.iter().find(|file| {
            let path = self.git.folder.join(file);
            !path.is_symlink()
                && std::fs::read(path)
                    .is_ok_and(|content| content.split(|byte| *byte == b'\n').any(is_marker))
        })
    }
}
