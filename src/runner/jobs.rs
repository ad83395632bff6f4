//! Carries out one job.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Runner;
use super::protocol::{Job, Site};
use super::setup::SetUp;
use super::transcript::{Kind, Transcript};
use crate::engine::{Outcome, Progress, Record, ReportStatus, TurnEnd};
use crate::host::disk;
use crate::host::sandbox::Network;
use crate::text;

/// After a longer gap between two jobs, as when the daemon was down, a person may have been in
/// the worktree, so it is looked at again.
const UNDISTURBED: Duration = Duration::from_secs(1);
const RETRIES: usize = 2;
const RECENT_ACTIONS: usize = 15;
const MAX_LISTED: usize = 100;

impl Runner {
    /// `None` means that the job was given up because the runner must stop.
    pub(super) async fn perform(&mut self, site: &Site, job: &Job) -> Option<Outcome> {
        let mut result = self.try_once(site, job, self.idle_since.elapsed() < UNDISTURBED).await;
        // A git may have been killed or locked out, or a download cut off. Each job is safe to
        // repeat, but a turn costs money.
        for _ in 0..RETRIES {
            if result.is_err() && !matches!(job, Job::Turn(_)) && !self.told.borrow().must_stop() {
                if let Some(workspace) = &self.workspace {
                    workspace.clear_stale_locks().await;
                }
                result = self.try_once(site, job, false).await;
            }
        }
        self.idle_since = Instant::now();
        self.out.end_flood();
        let outcome = result.unwrap_or_else(|error| {
            self.out.show(Kind::Error, &format!("{error:#}"));
            Some(Outcome::Broke(format!("{error:#}")))
        })?;
        let is_bad = match &outcome {
            Outcome::Uncommittable(_)
            | Outcome::Broke(_)
            | Outcome::Turn(TurnEnd::Crashed(_) | TurnEnd::Failed(_)) => true,
            Outcome::Turn(TurnEnd::Report(report)) => report.status != ReportStatus::Done,
            Outcome::Ran(result) | Outcome::Proved { result, .. } => result.exit != Some(0),
            Outcome::Checked(results) => results.iter().any(|result| result.exit != Some(0)),
            _ => false,
        };
        Some(if is_bad && disk::is_low(&[&self.home.root, &site.location.git_dir]) {
            Outcome::DiskFull
        } else {
            outcome
        })
    }

    async fn try_once(
        &mut self,
        site: &Site,
        job: &Job,
        undisturbed: bool,
    ) -> Result<Option<Outcome>> {
        let staged = self.staged.take().filter(|_| undisturbed);
        Ok(Some(match job {
            Job::Locate { branch, named, bases } => {
                let git = site.git()?;
                let (base_name, base) = git.base(bases).await?;
                let trunk = if bases == site.config.base.as_slice() {
                    base_name.clone()
                } else {
                    git.base(site.config.base.as_slice()).await?.0
                };
                let named = named.as_ref().filter(|named| ![&base_name, &trunk].contains(named));
                let earlier = match named {
                    Some(named) => {
                        git.earlier_work(named, &site.config.github.remote, &base.commit).await?
                    }
                    None => None,
                };
                let branch = match named {
                    // One that is checked out is somebody else's to move, so the work goes on beside it.
                    Some(named) if git.checkout_of(named).await?.is_none() => named.clone(),
                    _ => git.free_branch(branch).await?,
                };
                let (base, head) = earlier.map_or((base, None), |(fork, tip)| (fork, Some(tip)));
                Outcome::Located { branch, base_name, base, trunk, head }
            }
            Job::Open { branch, start } => return self.open(site, branch, start).await,
            Job::EnterRole => self.enter_role(site)?,
            Job::Turn(turn) => return self.turn(site, turn).await,
            Job::Command(command) => {
                let result = self.shell(site, command, Network::Closed).await?;
                self.workspace()?.keep_generated(&[]).await?;
                return Ok(result.map(Outcome::Ran));
            }
            Job::Commit(commit) => return self.commit(site, staged, commit).await,
            Job::Integrate { name, head, landed } => {
                let integration = self.worktree()?.integrate(name, head, landed.as_deref()).await?;
                self.workspace()?.fill_submodules(&site.git()?).await?;
                Outcome::Integrated(integration)
            }
            Job::Land { trunk, onto, head, message } => {
                let git = site.git()?.with_identity().await?;
                Outcome::Landed(
                    git.land(trunk, onto, head, message, &site.captured.environment.signing)
                        .await?,
                )
            }
            Job::Check { commands, commit } => {
                if !undisturbed {
                    self.restore(commit).await?;
                }
                return self.check(site, commands).await;
            }
            Job::Prove { evidence, commit } => {
                if !undisturbed {
                    self.restore(commit).await?;
                }
                return self.prove(site, evidence).await;
            }
            Job::Restore { commit } => Outcome::Restored { changed: self.restore(commit).await? },
            Job::Survey { base, head } => {
                Outcome::Surveyed(self.worktree()?.survey(base, head).await?)
            }
            Job::TakeStock => return Ok(self.take_stock(site).await?.map(Outcome::TookStock)),
            Job::Write { file, content } => {
                site.location.write_view(file, content)?;
                Outcome::Written
            }
        }))
    }

    async fn restore(&mut self, commit: &str) -> Result<bool> {
        let changed = self.worktree()?.restore(commit).await?;
        if changed {
            self.rescued()?;
        }
        Ok(changed)
    }

    async fn take_stock(&mut self, site: &Site) -> Result<Option<Progress>> {
        let (tree, changed) = self.worktree()?.rescue().await?;
        let site = &self.with_detected(site)?;
        let setup = match self.set_up_again(site, &changed).await? {
            None => None,
            Some(SetUp::Done) => {
                Some("midwatch has run `setup` again, and the dependencies are installed.".into())
            }
            Some(SetUp::Failed(why)) => {
                Some(format!("midwatch ran `setup` again, and it failed: {why}"))
            }
            Some(SetUp::GivenUp) => return Ok(None),
        };
        let entries = Transcript::read(&self.home.item(&self.key));
        let own =
            entries.iter().rev().filter(|entry| matches!(entry.kind, Kind::Said | Kind::Tool));
        let mut recent: Vec<_> = own
            .take(RECENT_ACTIONS)
            .map(|entry| format!("- {}", text::one_line(&entry.text, 300)))
            .collect();
        recent.reverse();
        let changed =
            changed.iter().take(MAX_LISTED).map(|path| path.display().to_string()).collect();
        Ok(Some(Progress { tree, changed, recent, setup }))
    }

    pub(super) fn rescued(&mut self) -> Result<()> {
        let reference = self.worktree()?.rescue_reference();
        self.out.show(Kind::Heading, &format!("work saved in {reference}"));
        self.out.record(&Record::Rescued { reference })
    }
}
