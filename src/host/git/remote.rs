//! Fetching from a remote and pushing to it. No push is ever forced.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Git;
use crate::engine::Snapshot;
use crate::host::environment::Environment;
use crate::host::process;
use crate::text;

const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// Git has no exit code for a fault of the network, and no other of its faults passes by itself.
const PASSING: [&str; 12] = [
    "Could not resolve",
    "timed out",
    "Connection refused",
    "Connection reset",
    "Connection closed",
    "Failed to connect",
    "Network is unreachable",
    "hung up",
    "early EOF",
    "error: 5",
    "error: 429",
    "cannot lock ref",
];

pub struct RemoteGit {
    git: Git,
    name: String,
}

/// The remote said no, and will again.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

impl RemoteGit {
    pub fn new(mut git: Git, name: &str, environment: &Environment) -> RemoteGit {
        git.variables.extend(environment.github.clone());
        git.variables.extend(
            [("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]
                .map(|(name, value)| (name.into(), value.into())),
        );
        // After the user's own helpers, for someone whose only login is gh's.
        git.options.extend(["-c".into(), "credential.helper=!gh auth git-credential".into()]);
        RemoteGit { git, name: name.into() }
    }

    async fn talk(&self, arguments: &[&str]) -> Result<String> {
        let child = process::start(&mut self.git.command(arguments))?;
        let group = process::Group::of(&child);
        let output = tokio::time::timeout(PATIENCE, process::finish(child, b""))
            .await
            .context("the remote did not answer")??;
        group.spare();
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = said.lines().filter(|line| !line.starts_with("hint:")).collect();
        let why = format!(
            "`git {}` failed: {}",
            arguments[0],
            text::one_line(&text::without_url_paths(&lines.join(" ")), 500)
        );
        // Somebody pushed a moment before us, and the next try takes that in.
        let raced = said.contains("(fetch first)") || said.contains("(non-fast-forward)");
        let may_pass = output.status.code().is_none()
            || raced
            || PASSING.iter().any(|words| said.contains(words));
        Err(if may_pass { anyhow::anyhow!(why) } else { Refusal(why).into() })
    }

    /// The branches that match this pattern, each with its commit.
    pub async fn branches(&self, pattern: &str) -> Result<Vec<(String, String)>> {
        let listing = self
            .talk(&["ls-remote", "--heads", "--", &self.name, &format!("refs/heads/{pattern}")])
            .await?;
        Ok(listing
            .lines()
            .filter_map(|line| line.split_once("\trefs/heads/"))
            .map(|(commit, name)| (name.into(), commit.into()))
            .collect())
    }

    /// Into a ref of midwatch's own, so that the user's remote-tracking branches stay as they are.
    pub async fn fetch(&self, branch: &str, keep_as: &str) -> Result<String> {
        let reference = format!("refs/midwatch/remote/{keep_as}");
        let flags = "fetch --quiet --no-tags --no-prune --no-write-fetch-head --no-recurse-submodules --refmap= --";
        self.talk(
            &[
                &flags.split(' ').collect::<Vec<_>>()[..],
                &[&self.name, &format!("+refs/heads/{branch}:{reference}")],
            ]
            .concat(),
        )
        .await?;
        self.git.commit_id(&reference).await?.context("the fetched branch is missing")
    }

    pub async fn push(&self, commit: &str, branch: &str, dry_run: bool) -> Result<()> {
        // Its hook would have done this, and hooks are off.
        if !dry_run
            && self
                .git
                .succeeds(&["grep", "--quiet", "filter=lfs", commit, "--", ".gitattributes"])
                .await?
        {
            self.talk(&["lfs", "push", &self.name, commit]).await?;
        }
        let (mirror, target) =
            (format!("remote.{}.mirror=false", self.name), format!("{commit}:refs/heads/{branch}"));
        let mut remote = RemoteGit { git: self.git.clone(), name: self.name.clone() };
        remote.git.options.extend(["-c".into(), mirror.into()]);
        let mode = if dry_run { "--dry-run" } else { "--quiet" };
        remote
            .talk(&[
                "push",
                mode,
                "--no-follow-tags",
                "--no-signed",
                "--recurse-submodules=no",
                "--",
                &self.name,
                &target,
            ])
            .await
            .map(drop)
    }

    pub async fn contains(&self, newer: &str, older: &str) -> Result<bool> {
        self.git.is_ancestor(older, newer).await
    }

    pub async fn fork_point(&self, one: &str, other: &str) -> Result<Snapshot> {
        self.git.fork_point(one, other).await
    }
}
