//! Committing the agent's work, and running the checks on it.

use anyhow::Result;

use super::Runner;
use super::protocol::{Commit, Site};
use super::setup::SetUp;
use super::transcript::Kind;
use crate::config::detect;
use crate::engine::{CheckResult, Evidence, Outcome, Pinned, Record};
use crate::host::git::{Committed, MAX_FILE_BYTES, Staged};
use crate::host::sandbox::Network;
use crate::text;

impl Runner {
    pub(super) async fn commit(
        &mut self,
        site: &Site,
        staged: Option<Staged>,
        commit: &Commit,
    ) -> Result<Option<Outcome>> {
        let files = commit.conflict.as_ref().map_or(&[][..], |conflict| &conflict.files);
        if let Some(file) = self.worktree()?.unresolved(files) {
            return Ok(Some(Outcome::Uncommittable(format!(
                "{file} still holds conflict markers"
            ))));
        }
        let mut staged = match staged {
            Some(staged) => staged,
            None => self.worktree()?.clone().stage().await?,
        };
        if let Some(objection) = self.hold_to_bounds(site, &staged, commit).await? {
            return Ok(Some(Outcome::Uncommittable(objection)));
        }
        let site = &self.with_detected(site)?;
        match self.set_up_again(site, &staged.changed()).await? {
            None => {}
            Some(SetUp::Done) => staged = self.worktree()?.clone().stage().await?,
            Some(SetUp::Failed(why)) => {
                return Ok(Some(Outcome::Uncommittable(format!("setup failed: {why}"))));
            }
            Some(SetUp::GivenUp) => return Ok(None),
        }
        if let Some(file) =
            self.worktree()?.with_secrets(staged.changed(), &commit.head.commit).await?.first()
        {
            return Ok(Some(Outcome::Uncommittable(format!(
                "{} holds one of the user's secrets, which must not be committed. Take it out, and read it from the environment",
                file.display()
            ))));
        }
        let parents = commit
            .conflict
            .as_ref()
            .map(|conflict| &conflict.parents[..])
            .or(commit.parent.as_ref().map(std::slice::from_ref));
        Ok(Some(
            match self.worktree()?.commit(staged, &commit.message, &commit.head, parents).await? {
                Committed::Head(head, left_out) => {
                    self.left_out(&left_out)?;
                    Outcome::Committed(head)
                }
                Committed::NestedRepository(path) => Outcome::Uncommittable(format!(
                    "{0} holds a git repository of its own, so its files cannot be committed. Remove {0}.git",
                    path.display()
                )),
            },
        ))
    }

    /// Reverts what is out of scope. Returns why the work cannot be committed, if it cannot.
    async fn hold_to_bounds(
        &mut self,
        site: &Site,
        staged: &Staged,
        commit: &Commit,
    ) -> Result<Option<String>> {
        let (bounds, head) = (&commit.bounds, &commit.head.commit);
        if !bounds.paths.is_empty() {
            let mut outside = self.worktree()?.changed_since(staged, head).await?;
            outside.retain(|path| {
                !path.strip_prefix(&site.location.subfolder).is_ok_and(|path| bounds.allows(path))
            });
            if !outside.is_empty() {
                self.worktree()?.revert(&outside, head).await?;
                self.rescued()?;
                let names: Vec<_> = outside.iter().map(|path| path.to_string_lossy()).collect();
                return Ok(Some(format!(
                    "these are outside the scope, and were reverted: {}",
                    text::one_line(&names.join(", "), 1000)
                )));
            }
        }
        let Some(limit) = bounds.max_lines else { return Ok(None) };
        let lines = self.worktree()?.lines_since(staged, &commit.counted_from).await?;
        Ok((lines > limit).then(|| format!("the diff has {lines} lines, and the limit is {limit}")))
    }

    pub(super) async fn prove(
        &mut self,
        site: &Site,
        evidence: &Evidence,
    ) -> Result<Option<Outcome>> {
        let ran = self
            .shell_seeking(site, &evidence.command, Network::Closed, evidence.matches.as_deref())
            .await?;
        self.workspace()?.tidy().await?;
        Ok(ran.map(|(result, matched)| Outcome::Proved { result, matched }))
    }

    /// While a project has no checks, the agent may just have made its first ones.
    pub(super) fn with_detected(&mut self, site: &Site) -> Result<Site> {
        let mut site = site.clone();
        if site.config.checks.is_empty() {
            let found = detect::detect(&self.folder(&site));
            if site.config.setup.is_empty() {
                site.config.setup = found.setup.clone();
            }
            if !found.checks.is_empty() {
                self.out
                    .note(&Record::Detected(Pinned { setup: found.setup, checks: found.checks }))?;
            }
        }
        Ok(site)
    }

    pub(super) async fn check(
        &mut self,
        site: &Site,
        commands: &[String],
    ) -> Result<Option<Outcome>> {
        // A roll-back or a merge may have changed a manifest.
        if let Some(result) = self.set_up_again(site, &[]).await? {
            self.workspace()?.tidy().await?;
            match result {
                SetUp::Done => {}
                SetUp::Failed(why) => {
                    return Ok(Some(Outcome::Uncommittable(format!("setup failed: {why}"))));
                }
                SetUp::GivenUp => return Ok(None),
            }
        }
        let mut results: Vec<CheckResult> = Vec::new();
        for command in commands {
            if results.iter().all(|result| result.exit == Some(0)) {
                let Some(result) = self.check_one(site, command).await? else { return Ok(None) };
                results.push(result);
            }
        }
        Ok(Some(Outcome::Checked(results)))
    }

    /// A red check is run once more before it is believed, unless it ran out of time.
    pub(super) async fn check_one(
        &mut self,
        site: &Site,
        command: &str,
    ) -> Result<Option<CheckResult>> {
        let (mut flaky, limit) = (false, site.config.timeouts.check.0.as_millis_f64());
        loop {
            let result = self.shell(site, command, Network::Closed).await?;
            // Each check judges the commit, and not what an earlier one made of it.
            self.workspace()?.tidy().await?;
            match result {
                Some(CheckResult { exit: Some(1..) | None, millis, .. })
                    if !flaky && millis < limit =>
                {
                    flaky = true
                }
                result => {
                    return Ok(result.map(|result| CheckResult {
                        flaky: flaky && result.exit == Some(0),
                        ..result
                    }));
                }
            }
        }
    }

    pub(super) fn left_out(&mut self, paths: &[String]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let (names, folder) = (text::one_line(&paths.join(", "), 300), self.home.aside(&self.key));
        let why = format!("ignored by git, or over {} MiB", MAX_FILE_BYTES >> 20);
        let text = format!("leaves out {names} ({why}; moved to {})", folder.display());
        self.out.show(Kind::Error, &format!("the commit {text}"));
        self.out.note(&Record::LeftOut(text))
    }
}
