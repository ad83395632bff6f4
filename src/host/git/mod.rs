//! Every call to git.
//!
//! The agent can edit its worktree, so git never looks there for a repository, and never runs a
//! hook, a file monitor or a signing prompt.

mod merge;
mod remote;
mod rescue;
mod status;
mod submodules;
mod survey;
mod worktree;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tokio::process::{Child, Command};

use super::environment::{self, Variables, find_program};
use super::process;
use crate::engine::{Branch, Snapshot, task};
use crate::problem::Problem;
pub use remote::{Refusal, RemoteGit};
pub use status::MAX_FILE_BYTES;
pub use worktree::{Committed, Staged, Worktree};

const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    // The database will name these commits, so they must be as durable as it is.
    "core.fsync=objects,reference",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

#[derive(Debug, Clone)]
pub struct Git {
    program: PathBuf,
    folder: PathBuf,
    variables: Variables,
    options: Vec<OsString>,
    /// No commit may gain one.
    secrets: Vec<String>,
}

#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct DiffSize {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
}

/// A git that has been started, and waits for its input. Starting is half of a short call's
/// time, so a chain of them starts each early.
struct Call {
    name: String,
    child: Child,
}

impl Call {
    async fn bytes(self, input: &[u8]) -> Result<Vec<u8>> {
        process::successful(process::finish(self.child, input).await?, &self.name)
    }

    async fn text(self, input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(input).await?).trim_end().into())
    }
}

impl Git {
    pub fn new(folder: &Path, variables: Variables) -> Result<Git> {
        let program = find_program("git", &variables, folder, "apt install git")?;
        let options = SETTINGS.iter().flat_map(|setting| ["-c".into(), setting.into()]).collect();
        Ok(Git { program, folder: folder.into(), variables, options, secrets: Vec::new() })
    }

    pub fn with_secrets(self, secrets: Vec<String>) -> Git {
        Git { secrets, ..self }
    }

    /// Git as the user would run it in `folder`.
    pub fn in_folder(folder: &Path) -> Result<Git> {
        Git::new(folder, environment::for_tools(&environment::current()))
    }

    fn with_variable(mut self, name: &str, value: impl ToString) -> Git {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.options).args(arguments).current_dir(&self.folder);
        command.env_clear().envs(&self.variables).process_group(0);
        command
            .env("LC_ALL", "C")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_LITERAL_PATHSPECS", "1");
        command
    }

    fn start(&self, arguments: &[&str]) -> Result<Call> {
        Ok(Call {
            name: format!("`git {}`", arguments[0]),
            child: process::start(&mut self.command(arguments))?,
        })
    }

    pub async fn text(&self, arguments: &[&str]) -> Result<String> {
        self.start(arguments)?.text(b"").await
    }

    /// The output of a question that git answers "no" to by failing.
    async fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = process::output(&mut self.command(arguments), b"").await?;
        // A git that was killed has not said no.
        anyhow::ensure!(
            output.status.code().is_some(),
            "`git {}` was ended ({})",
            arguments[0],
            output.status
        );
        let answer = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        Ok(output.status.success().then_some(answer))
    }

    pub async fn succeeds(&self, arguments: &[&str]) -> Result<bool> {
        Ok(self.ask(arguments).await?.is_some())
    }

    async fn commit_id(&self, revision: &str) -> Result<Option<String>> {
        let commit = format!("{revision}^{{commit}}");
        self.ask(&["rev-parse", "--quiet", "--verify", "--end-of-options", &commit]).await
    }

    async fn snapshot(&self, commit: String) -> Result<Snapshot> {
        Ok(Snapshot {
            tree: self.text(&["rev-parse", &format!("{commit}^{{tree}}")]).await?,
            commit,
        })
    }

    /// The first of `candidates` that exists, or with none, the local default branch.
    pub async fn base(&self, candidates: &[String]) -> Result<(String, Snapshot)> {
        let mut names = candidates.to_vec();
        if names.is_empty() {
            let remote = self.ask(&["symbolic-ref", "--short", "refs/remotes/origin/HEAD"]).await?;
            names.extend(remote.and_then(|name| Some(name.strip_prefix("origin/")?.to_owned())));
            names.extend(["main", "master", "trunk"].map(String::from));
            let current = self.ask(&["symbolic-ref", "--short", "HEAD"]).await?;
            names.push(current.unwrap_or_else(|| "HEAD".into()));
        }
        for name in &names {
            // A branch wins over a tag of the same name.
            for revision in [&format!("refs/heads/{name}"), name] {
                if let Some(commit) = self.commit_id(revision).await? {
                    return Ok((name.clone(), self.snapshot(commit).await?));
                }
            }
        }
        let cause = format!("the base `{}` does not exist", names[0]);
        bail!(Problem::new(cause, "set `base` in midwatch.yaml to a name from `git branch`"))
    }

    /// `wanted`, or a numbered form of it if that is taken. Other homes use the same item ids.
    pub async fn free_branch(&self, wanted: &str) -> Result<String> {
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while self.commit_id(&format!("refs/heads/{name}")).await?.is_some() {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        Ok(name)
    }

    /// Where a branch that exists, here or as last fetched, left `base`, and its tip.
    pub async fn earlier_work(
        &self,
        branch: &str,
        remote: &str,
        base: &str,
    ) -> Result<Option<(Snapshot, Snapshot)>> {
        for reference in [format!("refs/heads/{branch}"), format!("refs/remotes/{remote}/{branch}")]
        {
            if let Some(tip) = self.commit_id(&reference).await? {
                return Ok(Some((self.fork_point(base, &tip).await?, self.snapshot(tip).await?)));
            }
        }
        Ok(None)
    }

    pub async fn fork_point(&self, one: &str, other: &str) -> Result<Snapshot> {
        self.snapshot(self.text(&["merge-base", one, other]).await?).await
    }

    /// The abbreviated id and the message of each commit after `from`, oldest first.
    pub async fn commits(&self, from: &str, to: &str) -> Result<Vec<(String, String)>> {
        let listing = self
            .text(&[
                "log",
                "-z",
                "--reverse",
                "--first-parent",
                "--no-show-signature",
                "--format=%h %B",
                &format!("{from}..{to}"),
                "--",
            ])
            .await?;
        Ok(listing
            .split('\0')
            .filter_map(|entry| entry.split_once(' '))
            .map(|(id, message)| (id.into(), message.into()))
            .collect())
    }

    /// Takes a branch that is not checked out back to `commit`. The rescue ref keeps what it held.
    pub async fn wind_back(&self, branch: &Branch, commit: &str) -> Result<()> {
        self.retire_branch(branch).await?;
        self.text(&["update-ref", &format!("refs/heads/{}", branch.name), commit, ""])
            .await
            .map(drop)
    }

    /// Each local branch, with the checkout that has it out.
    pub async fn branches(&self) -> Result<std::collections::BTreeMap<String, Option<PathBuf>>> {
        let listing = self
            .text(&["for-each-ref", "--format=%(refname:lstrip=2) %(worktreepath)", "refs/heads"])
            .await?;
        let entry = |line: &str| {
            let (name, path) = line.split_once(' ').unwrap_or((line, ""));
            (name.into(), Some(PathBuf::from(path)).filter(|path| path.is_dir()))
        };
        Ok(listing.lines().map(entry).collect())
    }

    /// Reads the user's checkout without refreshing its index.
    pub async fn has_uncommitted_edits(&self) -> Result<bool> {
        let status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=normal"];
        // The config is read from the checkout, so it counts whether or not it is committed.
        let is_left_out = |line: &str| !line.ends_with(crate::config::FILE_NAME);
        Ok(self.ask(&status).await?.is_some_and(|changes| changes.lines().any(is_left_out)))
    }

    pub async fn commits_ahead_of(&self, base: &str) -> Result<usize> {
        let count = self
            .ask(&["rev-list", "--count", "--end-of-options", &format!("{base}..HEAD"), "--"])
            .await?;
        Ok(count.and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    /// Makes a repository whose first commit holds whatever is in the folder.
    pub async fn create_repository(self, message: &str) -> Result<Git> {
        self.text(&["init", "--quiet", "--initial-branch=main"]).await?;
        let git = self.with_identity().await?;
        git.text(&["add", "--all"]).await?;
        git.text(&["commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message", message])
            .await?;
        Ok(git)
    }

    /// The branch as it is now, with any commits of the user's, or as it was last seen.
    pub async fn tip(&self, branch: &Branch) -> Result<String> {
        Ok(self
            .commit_id(&format!("refs/heads/{}", branch.name))
            .await?
            .unwrap_or_else(|| branch.head.commit.clone()))
    }

    pub async fn diff(&self, branch: &Branch, stat: bool) -> Result<Vec<u8>> {
        let form = if stat { "--stat" } else { "--patch" };
        self.start(&["diff-tree", "-r", "-M", form, &branch.base.commit, &self.tip(branch).await?])?
            .bytes(b"")
            .await
    }

    /// The diff from the branch to the newest of the last two rescues that differs from it.
    pub async fn last_set_aside(&self, rescue: &str, branch: &Branch) -> Result<String> {
        for commit in [rescue.to_owned(), format!("{rescue}^2")] {
            match self.ask(&["diff-tree", "-r", "--patch", &branch.head.commit, &commit]).await? {
                Some(patch) if !patch.is_empty() => return Ok(patch),
                _ => {}
            }
        }
        Ok(String::new())
    }

    /// Deletes a branch, once the rescue ref is seen to hold it. Returns that ref.
    pub async fn retire_branch(&self, branch: &Branch) -> Result<String> {
        let (rescue, tip) = (task::rescue_reference(&branch.name), self.tip(branch).await?);
        let keeps = match self.commit_id(&rescue).await? {
            Some(earlier) if self.is_ancestor(&tip, &earlier).await? => earlier,
            Some(earlier) => {
                self.text(&[
                    "commit-tree",
                    "--no-gpg-sign",
                    "-m",
                    "Discarded",
                    "-p",
                    &tip,
                    "-p",
                    &earlier,
                    &format!("{tip}^{{tree}}"),
                ])
                .await?
            }
            None => tip.clone(),
        };
        self.text(&["update-ref", &rescue, &keeps]).await?;
        anyhow::ensure!(
            self.is_ancestor(&tip, &rescue).await?,
            "{rescue} does not hold the branch"
        );
        self.ask(&["update-ref", "-d", &format!("refs/heads/{}", branch.name), &tip]).await?;
        Ok(rescue)
    }

    /// `Name <address>`, if git has been told them.
    pub async fn identity(&self) -> Result<Option<String>> {
        let line =
            self.ask(&["-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"]).await?;
        Ok(line.and_then(|line| line.split_inclusive('>').next().map(String::from)))
    }

    /// As it is configured, before any rewriting.
    pub async fn remote_url(&self, remote: &str) -> Result<Option<String>> {
        self.ask(&["config", "--get", &format!("remote.{remote}.url")]).await
    }

    /// The path, number and text of each line in the commit that holds one of these words.
    pub async fn grep(&self, commit: &str, words: &str) -> Result<Vec<(String, String, String)>> {
        let listing = self
            .ask(&[
                "grep",
                "-z",
                "-n",
                "-I",
                "-w",
                "-E",
                "--no-color",
                "--no-column",
                words,
                commit,
            ])
            .await?
            .unwrap_or_default();
        let hit = |line: &str| {
            let mut fields = line.strip_prefix(commit)?.get(1..)?.splitn(3, '\0').map(String::from);
            Some((fields.next()?, fields.next()?, fields.next()?))
        };
        Ok(listing.lines().filter_map(hit).collect())
    }

    pub async fn diff_size(&self, from: &str, to: &str) -> Result<DiffSize> {
        let listing = self.text(&["diff-tree", "-r", "-M", "--numstat", from, to]).await?;
        let sum = |column| {
            listing
                .lines()
                .filter_map(|line| line.split('\t').nth(column)?.parse::<usize>().ok())
                .sum()
        };
        Ok(DiffSize { files: listing.lines().count(), added: sum(0), removed: sum(1) })
    }

    /// Commits as the user, or as midwatch where git has not been told who that is.
    pub async fn with_identity(mut self) -> Result<Git> {
        if self.identity().await?.is_none() {
            let identity = ["-c", "user.name=midwatch", "-c", "user.email=midwatch@localhost"];
            self.options.extend(identity.map(OsString::from));
        }
        Ok(self)
    }

    /// The user's own ignore patterns, which a worktree's must include.
    pub async fn global_excludes(&self) -> Result<String> {
        let configured = self.ask(&["config", "--path", "core.excludesFile"]).await?;
        let usual = match (self.variables.get("XDG_CONFIG_HOME"), self.variables.get("HOME")) {
            (Some(config), _) => format!("{config}/git/ignore"),
            (None, home) => format!("{}/.config/git/ignore", home.map_or("", String::as_str)),
        };
        Ok(std::fs::read_to_string(self.folder.join(configured.unwrap_or(usual)))
            .unwrap_or_default())
    }

    /// Makes an empty worktree on `branch`, and the branch at `start` if it is missing.
    /// Returns the worktree's own git folder.
    pub async fn add_worktree(&self, path: &Path, branch: &str, start: &str) -> Result<PathBuf> {
        // A trial has no branch.
        let reference =
            if branch.is_empty() { start.into() } else { format!("refs/heads/{branch}") };
        if self.commit_id(&reference).await?.is_none() {
            self.text(&["update-ref", &reference, start, ""]).await?;
        }
        let target = path.display().to_string();
        // Twice forced, because a kill can leave this same path registered and locked.
        self.text(&["worktree", "add", "-ff", "--no-checkout", "--detach", &target, &reference])
            .await?;
        let inside = Git { folder: path.into(), ..self.clone() };
        Ok(inside.text(&["rev-parse", "--absolute-git-dir"]).await?.into())
    }
}
