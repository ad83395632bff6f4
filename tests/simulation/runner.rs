//! The model of a runner, with its agent, its worktree and the provider behind them.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use midwatch::engine::*;

use crate::night::{Night, PROJECT, Sabotage};

/// No response costs more.
pub const DEAREST_RESPONSE: f64 = 1.0;

#[derive(Default)]
pub struct Runner {
    pub item: ItemId,
    pub alive: bool,
    pub frozen: bool,
    /// Its agent is alive, which it can be after the runner has died.
    pub agent: bool,
    pub spool: Vec<Record>,
    last: OrderId,
    ending: Option<Ending>,
    /// The item as it was when the order in hand was given.
    job: Option<Item>,
    /// What the turn in hand has spent, once it has begun.
    spent: Option<f64>,
}

/// Each version of the files is a number. A commit and its tree have the same one.
#[derive(Default)]
pub struct Worktree {
    pub head: u32,
    pub files: u32,
    pub rescued: Vec<u32>,
    /// Each check that passed, with the version that it ran on.
    pub passed: Vec<(u32, String)>,
}

#[derive(Default)]
pub struct Provider {
    outage: Option<(Outage, Timestamp)>,
    week_used: f64,
}

fn snapshot(version: u32) -> Snapshot {
    Snapshot { commit: version.to_string(), tree: version.to_string() }
}

impl Provider {
    pub fn fail(&mut self, rng: &mut Rng, now: Timestamp) {
        let cause = rng
            .choice([
                Cause::UsageLimit,
                Cause::UsageLimit,
                Cause::Busy,
                Cause::Login,
                Cause::Overage,
            ])
            .unwrap();
        let ends = now + SignedDuration::from_mins(rng.i64(1..200));
        // A limit may lift before the time that it states.
        let resets = matches!(cause, Cause::UsageLimit | Cause::Overage)
            .then(|| ends + SignedDuration::from_mins(rng.i64(0..100)));
        let model = (cause == Cause::UsageLimit && rng.bool()).then(|| "opus".into());
        self.outage = Some((
            Outage { agent: Default::default(), cause, resets, model, message: String::new() },
            ends,
        ));
    }

    fn refusal(&self, model: &str, now: Timestamp) -> Option<Outage> {
        let (outage, ends) = self.outage.clone()?;
        (now < ends && outage.model.as_ref().is_none_or(|held| held == model)).then_some(outage)
    }
}

impl Runner {
    pub fn started(item: ItemId) -> Runner {
        Runner {
            item,
            alive: true,
            spool: vec![Record::Started { pid: 1, pane: None }],
            ..Runner::default()
        }
    }

    pub fn never_started(item: ItemId) -> Runner {
        Runner { item, ..Runner::default() }
    }

    pub fn hang_up(&mut self) {
        self.spool.push(Record::HungUp);
        (self.alive, self.agent) = (false, false);
    }

    pub fn has_work(&self) -> bool {
        self.alive && !self.frozen && (self.job.is_some() || self.ending.is_some())
    }

    pub fn lacks(&self, worker: &Worker) -> bool {
        worker.ending != self.ending || worker.order.is_some() && worker.last_order > self.last
    }

    pub fn tell(&mut self, item: Item) {
        let worker = item.worker.as_ref().unwrap();
        self.ending = worker.ending;
        if worker.order.is_some() && worker.last_order > self.last {
            assert!(self.job.is_none(), "an order overtook another");
            self.last = worker.last_order;
            self.job = Some(item);
        }
    }
}

impl Night {
    /// One small piece of a runner's work.
    pub fn work(&mut self, launch: &LaunchId) {
        let (id, ending, job) = (
            self.runners[launch].item,
            self.runners[launch].ending,
            self.runner(launch).job.take(),
        );
        let finishes_first = job.is_some() && self.one_in(3);
        if let Some(ending) = ending.filter(|_| !finishes_first) {
            let worktree = self.worktrees.entry(id).or_default();
            worktree.rescued.push(worktree.files);
            let runner = self.runner(launch);
            runner.spool.push(Record::Closed(ending));
            (runner.alive, runner.agent) = (false, false);
            return;
        }
        let item = job.unwrap();
        let Some(outcome) = self.perform(launch, &item) else {
            self.runner(launch).job = Some(item);
            return;
        };
        // The work is done and the runner dies before it says so.
        let dies = self.unlucky(50);
        let runner = self.runner(launch);
        (runner.spent, runner.alive) = (None, !dies);
        runner.spool.extend((!dies).then_some(Record::Finished { order: runner.last, outcome }));
    }

    fn perform(&mut self, launch: &LaunchId, item: &Item) -> Option<Outcome> {
        let (red, broken) = (self.one_in(4), self.unlucky(100));
        let worktree = self.worktrees.entry(item.id).or_default();
        let result = |command: &String| CheckResult {
            command: command.clone(),
            exit: Some(red.into()),
            millis: 0.0,
            flaky: false,
            output: String::new(),
        };
        Some(match item.worker.as_ref()?.order.as_ref()? {
            Order::Turn => return self.turn(launch, item).map(Outcome::Turn),
            _ if broken && red => Outcome::Broke("broken".into()),
            _ if broken => Outcome::DiskFull,
            Order::Locate => Outcome::Located {
                head: None,
                branch: "branch".into(),
                base_name: "main".into(),
                base: snapshot(0),
                trunk: "main".into(),
            },
            Order::Open => Outcome::Opened { head: snapshot(worktree.head) },
            Order::Command(command) => Outcome::Ran(result(command)),
            Order::Commit { .. } => {
                worktree.head = worktree.files;
                Outcome::Committed(snapshot(worktree.head))
            }
            Order::Prove(_) => unreachable!("no simulated step has evidence"),
            Order::Check(commands) => {
                assert_eq!(
                    worktree.files, worktree.head,
                    "promise 3: checks ran on uncommitted files"
                );
                worktree.passed.extend(
                    commands
                        .iter()
                        .filter(|_| !red)
                        .map(|command| (worktree.head, command.clone())),
                );
                Outcome::Checked(commands.iter().map(result).collect())
            }
            Order::Restore(to) => {
                worktree.rescued.push(worktree.files);
                worktree.head = to.commit.parse().unwrap();
                Outcome::Restored {
                    changed: std::mem::replace(&mut worktree.files, worktree.head) != worktree.head,
                }
            }
            Order::Survey => Outcome::Surveyed(Survey {
                commit: item.branch.as_ref()?.head.commit.clone(),
                ..Survey::default()
            }),
            Order::TakeStock => Outcome::TookStock(Progress {
                tree: worktree.files.to_string(),
                changed: Vec::new(),
                recent: Vec::new(),
                setup: None,
            }),
            Order::Write(_) => Outcome::Written,
            Order::Integrate(_) => {
                worktree.rescued.push(worktree.files);
                (worktree.head, worktree.files) = (self.moves, self.moves);
                let conflict = (red && item.position + 1 == item.pipeline.steps.len()).then(|| {
                    Conflict { parents: Vec::new(), files: Vec::new(), account: String::new() }
                });
                Outcome::Integrated(Integration {
                    onto: snapshot(self.trunk),
                    head: snapshot(self.moves),
                    conflict,
                })
            }
            Order::Land { .. } if self.trunk == worktree.head => {
                Outcome::Landed(Landed::At(self.trunk.to_string()))
            }
            Order::Land { onto } if *onto != self.trunk.to_string() => {
                Outcome::Landed(Landed::BaseMoved)
            }
            Order::Land { .. } => {
                assert!(
                    worktree.passed.contains(&(worktree.head, "test".into())),
                    "promise 3: the base was moved to an unchecked tree"
                );
                self.trunk = worktree.head;
                Outcome::Landed(Landed::At(self.trunk.to_string()))
            }
        })
    }

    /// Starts the turn, or makes one request. `None` while it goes on.
    fn turn(&mut self, launch: &LaunchId, item: &Item) -> Option<TurnEnd> {
        let Some(spent) = self.runners[launch].spent else {
            if item.session().is_some() && self.unlucky(20) {
                return Some(TurnEnd::SessionLost);
            }
            let session =
                item.session().cloned().unwrap_or_else(|| SessionId(self.moves.to_string()));
            let runner = self.runner(launch);
            (runner.agent, runner.spent) = (true, Some(0.0));
            runner.spool.push(Record::Session(session));
            self.check_one_agent(item.id);
            return None;
        };
        if !self.runners[launch].agent {
            return Some(TurnEnd::Crashed("killed".into()));
        }
        if let Some(outage) = self.provider.refusal(item.model()?, self.now) {
            return Some(TurnEnd::Unavailable(outage));
        }
        let usd = self.rng.f64() * DEAREST_RESPONSE;
        self.check_spend(item.id, usd);
        let mut records =
            vec![Record::Estimated { spend: Spend { usd, tokens: 1 }, complete: true }];
        if self.durable.projects[&PROJECT].policy.billing == Billing::Subscription {
            self.provider.week_used = (self.provider.week_used + usd / 100.0) % 0.9;
            let week = Some(Usage {
                used: self.provider.week_used,
                resets: self.now + SignedDuration::from_hours(48),
            });
            records.push(Record::Quota { quota: Quota { week, five_hour: None }, overage: None });
        }
        if self.one_in(if item.step().purpose()?.changes_files() { 2 } else { 10 }) {
            self.worktrees.get_mut(&item.id)?.files = self.moves;
        }
        let allowance = item.worker.as_ref()?.permit.as_ref()?.allowance;
        let over = allowance.is_spent(spent + usd, None, self.now)
            && self.sabotage != Some(Sabotage::IgnoreTheAllowance);
        let end = if self.one_in(2) {
            Some(self.ending(&mut records))
        } else {
            over.then_some(TurnEnd::Stopped)
        };
        records
            .extend(end.as_ref().map(|_| Record::Settled(Spend { usd: spent + usd, tokens: 1 })));
        self.runner(launch).spent = Some(spent + usd);
        self.runner(launch).spool.extend(records);
        end
    }

    fn ending(&mut self, records: &mut Vec<Record>) -> TurnEnd {
        records.extend(self.one_in(10).then_some(Record::ContextFull));
        let status = match self.rng.u8(..40) {
            0..=1 => return TurnEnd::NoReport,
            2 => return TurnEnd::Failed("refused".into()),
            3 => ReportStatus::Failed,
            4 => ReportStatus::Blocked,
            5..=8 => ReportStatus::Continue,
            _ => ReportStatus::Done,
        };
        let findings = Vec::from_iter(
            self.one_in(3).then(|| Finding { severity: Severity::Blocking, text: String::new() }),
        );
        let size = self.rng.choice([Size::Small, Size::Small, Size::Medium, Size::Large]);
        let parts = vec!["Part".into(); self.rng.usize(..3)];
        TurnEnd::Report(Box::new(Report { status, findings, size, parts, ..Report::default() }))
    }
}
