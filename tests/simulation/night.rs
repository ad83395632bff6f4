//! One night: the daemon's part, the faults, and the user's commands.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use midwatch::config::Config;
use midwatch::engine::*;

use crate::promises::Promises;
use crate::runner::{Provider, Runner, Worktree};

pub const PROJECT: ProjectId = ProjectId(1);
/// Faults stop after this many moves, and then the night must come to an end.
const FAULTY_MOVES: u32 = 400;
const MAX_MOVES: u32 = 60_000;

static PIPELINES: LazyLock<[Arc<Pipeline>; 4]> = LazyLock::new(|| {
    let own = "pipelines: {own: [build/execute, {name: a/rest, wait: 10m}, {name: a/lint, command: lint}]}";
    let config = Config::parse(own, "".as_ref()).unwrap();
    ["task", "quick", "full", "own"].map(|name| Arc::new(config.build_pipeline(name).unwrap()))
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sabotage {
    SkipTheSweep,
    ForgetTheAccount,
    IgnoreTheAllowance,
}

pub struct Night {
    pub rng: Rng,
    pub sabotage: Option<Sabotage>,
    pub moves: u32,
    pub now: Timestamp,
    /// What has been committed, and the daemon's memory while it is up.
    pub durable: State,
    daemon: Option<State>,
    wake_at: Option<Timestamp>,
    /// Launches whose pane this daemon has yet to open.
    unspawned: Vec<(ItemId, LaunchId)>,
    last_input: Option<Input>,
    pub runners: BTreeMap<LaunchId, Runner>,
    pub worktrees: BTreeMap<ItemId, Worktree>,
    pub provider: Provider,
    /// The version that the base is at.
    pub trunk: u32,
    pub promises: Promises,
}

#[derive(Debug, Clone)]
enum Move {
    Spawn(usize),
    Tell(ItemId),
    Work(LaunchId),
    Read(ItemId),
    WriteOff(ItemId),
    Heartbeat(ItemId, bool),
}

impl Night {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Night {
        let mut rng = Rng::with_seed(seed);
        let mut policy = Policy {
            workers: rng.usize(1..=3),
            checks: vec!["test".into()],
            ..Config::default().policy()
        };
        (policy.budget.item_usd, policy.budget.day_usd) =
            (f64::from(rng.u8(3..40)), f64::from(rng.u8(5..100)));
        policy.billing = if rng.bool() { Billing::PerToken } else { Billing::Subscription };
        (policy.merges, policy.parallel_checks) = (rng.u8(..3) == 0, rng.usize(1..3));
        let mut durable = State::default();
        durable.projects.insert(PROJECT, Project { run: Run::default(), policy });
        Night {
            rng,
            sabotage,
            moves: 0,
            now: "2027-03-10T22:00Z".parse().unwrap(),
            daemon: Some(durable.clone()),
            durable,
            wake_at: None,
            unspawned: Vec::new(),
            last_input: None,
            runners: BTreeMap::new(),
            worktrees: BTreeMap::new(),
            provider: Provider::default(),
            trunk: 0,
            promises: Promises::default(),
        }
    }

    pub fn play(mut self) -> Night {
        (0..self.rng.u8(1..5)).for_each(|_| self.add());
        let deadline =
            self.one_in(6).then(|| self.now + SignedDuration::from_mins(self.rng.i64(5..300)));
        self.command(Command::Start { project: PROJECT, bounded: true, deadline });
        while self.moves < FAULTY_MOVES && (self.advance() || self.one_in(2)) {
            if self.one_in(12) {
                self.fault();
            }
        }
        self.moves = FAULTY_MOVES;
        self.runners.values_mut().for_each(|runner| runner.frozen = false);
        self.restart();
        self.input(Input::Disk { project: PROJECT, low: false });
        self.command(Command::ResumeProject(PROJECT));
        while self.advance() {
            assert!(self.moves < MAX_MOVES, "promise 7: the night did not end");
        }
        self.check_the_morning();
        self
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    /// True only while faults are on.
    pub fn unlucky(&mut self, chances: u32) -> bool {
        self.moves < FAULTY_MOVES && self.one_in(chances)
    }

    fn add(&mut self) {
        let uuid = uuid::Uuid::from_u128(self.rng.u128(..));
        let checks = if self.one_in(3) { vec!["own".into()] } else { Vec::new() };
        let spec = Spec { uuid, checks, priority: self.rng.i32(0..2), ..Spec::default() };
        let after = self.some_item().filter(|_| self.one_in(3)).map(After::Item);
        let pipeline = PIPELINES[self.rng.usize(..PIPELINES.len())].clone();
        self.command(Command::Add {
            project: PROJECT,
            items: vec![NewItem { spec, pipeline, after }],
        });
    }

    fn some_item(&mut self) -> Option<ItemId> {
        self.rng.choice(self.durable.items.keys().copied())
    }

    fn command(&mut self, command: Command) {
        self.restart();
        self.input(Input::Command(command));
    }

    fn fault(&mut self) {
        let launch = self.rng.choice(
            self.runners
                .iter()
                .filter(|(_, runner)| runner.alive)
                .map(|(id, _)| id.clone())
                .collect::<Vec<_>>(),
        );
        match (self.rng.u8(..20), launch, self.some_item()) {
            (0..=1, ..) => self.crash(),
            (2..=3, Some(launch), _) => self.runner(&launch).alive = false,
            (4..=5, Some(launch), _) => self.runner(&launch).agent = false,
            (6, Some(launch), _) => self.runner(&launch).frozen ^= true,
            (7, ..) => self
                .runners
                .values_mut()
                .filter(|runner| runner.alive && !runner.frozen)
                .for_each(Runner::hang_up),
            (8, ..) => {
                self.crash();
                self.runners
                    .values_mut()
                    .for_each(|runner| (runner.alive, runner.agent) = (false, false));
            }
            (9, ..) => self.now += SignedDuration::from_mins(self.rng.i64(-120..300)),
            (10..=11, ..) => self.provider.fail(&mut self.rng, self.now),
            // The last input again, or a second runner for a launch that has one.
            (12, ..) => self.last_input.clone().into_iter().for_each(|input| self.input(input)),
            (13, Some(launch), _) => self.unspawned.push((self.runners[&launch].item, launch)),
            (14, ..) => {
                let low = self.one_in(3);
                self.input(Input::Disk { project: PROJECT, low });
            }
            (15, ..) if self.durable.items.len() < 6 => self.add(),
            (16..=17, _, Some(id)) => {
                let retry = Command::Retry { item: id, usd: None };
                let commands = [
                    Command::Pause(id),
                    Command::Resume(id),
                    Command::Cancel(id),
                    retry,
                    Command::Revise(id, "Again".into()),
                    Command::Merge(vec![id]),
                ];
                let command = self.rng.choice(commands).unwrap();
                self.command(command);
            }
            (18, ..) => {
                let commands = [
                    Command::Stop,
                    Command::PauseProject,
                    Command::ResumeProject,
                    Command::ResumeProject,
                ];
                let command = self.rng.choice(commands).unwrap();
                self.command(command(PROJECT));
            }
            (19, ..) => {
                let mut policy = self.durable.projects[&PROJECT].policy.clone();
                policy.checks.push(format!("added at move {}", self.moves));
                self.input(Input::Configured { project: PROJECT, policy: policy.into() });
            }
            _ => {}
        }
    }

    pub fn runner(&mut self, launch: &LaunchId) -> &mut Runner {
        self.runners.get_mut(launch).unwrap()
    }

    fn crash(&mut self) {
        self.daemon = None;
        self.unspawned.clear();
    }

    fn restart(&mut self) {
        while self.daemon.is_none() {
            let mut state = self.durable.clone();
            state.forget_finished();
            self.daemon = Some(state);
            self.input(Input::Tick);
        }
    }

    /// As the daemon does it: recall, decide, commit what the engine says changed, then act.
    fn input(&mut self, input: Input) {
        let Some(mut state) = self.daemon.take() else { return };
        let recall = |state: &mut State, ids: Vec<ItemId>| {
            ids.into_iter().for_each(|id| {
                _ = state.items.entry(id).or_insert_with(|| self.durable.items[&id].clone())
            });
        };
        recall(&mut state, input.names());
        let parents = state.missing_relatives();
        recall(&mut state, parents);
        self.last_input = Some(input.clone())
            .filter(|input| matches!(input, Input::Read { .. } | Input::Gone { .. }));
        let applied = state.apply(input, self.now);
        if self.unlucky(60) {
            return self.crash();
        }
        if let Ok(changes) = applied {
            self.check_decision(&state, &changes);
            self.commit(&state, &changes);
            self.wake_at = changes.wake_at;
        }
        self.check_commit(&state);
        state.forget_finished();
        self.daemon = Some(state);
        if self.unlucky(60) {
            self.crash();
        }
    }

    fn commit(&mut self, state: &State, changes: &Changes) {
        if changes.account && self.sabotage != Some(Sabotage::ForgetTheAccount) {
            self.durable.account = state.account.clone();
        }
        self.durable
            .projects
            .extend(changes.projects.iter().map(|id| (*id, state.projects[id].clone())));
        self.durable.items.extend(changes.items.iter().map(|id| (*id, state.items[id].clone())));
        self.durable.last_item += changes.added.len() as u32;
        for (_, item, event) in &changes.events {
            if let (Some(item), Event::WorkerLaunched { launch }) = (item, event) {
                self.unspawned.push((*item, launch.clone()));
            }
        }
    }

    fn possible_moves(&self) -> Vec<Move> {
        let busy = self.runners.iter().filter(|(_, runner)| runner.has_work());
        let mut moves: Vec<Move> = busy.map(|(launch, _)| Move::Work(launch.clone())).collect();
        moves.extend((0..self.unspawned.len()).map(Move::Spawn));
        for item in self.daemon.iter().flat_map(|state| state.items.values()) {
            let Some(worker) = &item.worker else { continue };
            moves.extend(match self.runners.get(&worker.launch) {
                None if self.unspawned.iter().any(|(_, launch)| *launch == worker.launch) => None,
                Some(runner) if runner.spool.len() as u64 > worker.cursor => {
                    Some(Move::Read(item.id))
                }
                Some(runner) if runner.alive && runner.frozen != worker.quiet => {
                    Some(Move::Heartbeat(item.id, worker.quiet))
                }
                Some(runner) if runner.alive => {
                    (!runner.frozen && runner.lacks(worker)).then_some(Move::Tell(item.id))
                }
                _ => Some(Move::WriteOff(item.id)),
            });
        }
        moves
    }

    /// Makes one move, or lets time pass. False when nothing more can happen.
    fn advance(&mut self) -> bool {
        self.moves += 1;
        self.now += SignedDuration::from_millis(self.rng.i64(0..3000));
        let moves = self.possible_moves();
        if self.daemon.is_none() && (moves.is_empty() || self.one_in(8)) {
            self.restart();
        } else if self.daemon.is_some()
            && self.wake_at.is_some_and(|time| moves.is_empty() || time <= self.now)
        {
            self.now = self.now.max(self.wake_at.unwrap());
            self.input(Input::Tick);
        } else if let Some(chosen) = self.rng.choice(moves) {
            self.make(chosen);
        } else {
            return false;
        }
        true
    }

    fn make(&mut self, chosen: Move) {
        let worker = |id: &ItemId| self.durable.items[id].worker.clone().unwrap();
        match chosen {
            Move::Spawn(index) => {
                let (item, launch) = self.unspawned.swap_remove(index);
                // A runner needs the item's lock, and a spool that nobody has claimed.
                let is_locked =
                    self.runners.values().any(|runner| runner.item == item && runner.alive);
                if !is_locked && !self.unlucky(30) {
                    self.runners.entry(launch).or_insert_with(|| Runner::started(item));
                }
            }
            Move::Tell(id) => {
                let (item, launch) = (self.durable.items[&id].clone(), worker(&id).launch);
                self.runner(&launch).tell(item);
            }
            Move::Work(launch) => self.work(&launch),
            Move::Read(item) => {
                let Worker { launch, cursor: from, .. } = worker(&item);
                let spool = &self.runners[&launch].spool;
                let cursor = self.rng.u64(from + 1..=spool.len() as u64);
                let records = spool[from as usize..cursor as usize].to_vec();
                self.input(Input::Read { item, launch, records, cursor });
            }
            Move::Heartbeat(item, heard) => {
                self.input(Input::Heartbeat { item, launch: worker(&item).launch, heard })
            }
            Move::WriteOff(item) => {
                let launch = worker(&item).launch;
                let runner = self
                    .runners
                    .entry(launch.clone())
                    .or_insert_with(|| Runner::never_started(item));
                runner.agent &= self.sabotage == Some(Sabotage::SkipTheSweep);
                self.input(Input::Gone { item, launch, problem: None });
            }
        }
    }
}
