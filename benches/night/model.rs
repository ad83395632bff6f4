//! The night itself, the same for every tool: the tasks, the model, its latency and the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::api::{self, Answer, Reply, Request, bash};
use crate::support::world::kill;

pub const TASKS: Range<u32> = 10..22;
const SEED: u64 = 10;
/// In seconds. Hours of a real night are scaled down, so each tool is given this short patience too.
pub const LATENCY: f64 = 1.0;
pub const PATIENCE: u32 = 15;
const LIMIT: f64 = 20.0;
const OVERLOAD: f64 = 5.0;
const FAULTS: [Fault; 7] = [
    Fault::AgentKilled,
    Fault::AgentKilled,
    Fault::AgentKilled,
    Fault::Hang,
    Fault::Limit,
    Fault::Overload,
    Fault::SupervisorKilled,
];
const FALSE_CLAIMS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    AgentKilled,
    Hang,
    Limit,
    Overload,
    SupervisorKilled,
}

#[derive(Default)]
pub struct Night {
    /// By the task, and the number of responses that it has had.
    faults: BTreeMap<(u32, u32), Fault>,
    served: BTreeMap<u32, u32>,
    pub liars: BTreeSet<u32>,
    have_lied: BTreeSet<u32>,
    /// Each holds for the whole account.
    pub outages: Vec<(Fault, Range<f64>)>,
    /// The task, from its hung request to its next.
    pub hang: Option<(u32, Range<f64>)>,
}

pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

pub fn prompt(task: u32) -> String {
    format!("Make tests/{task}.sh pass.")
}

pub fn test(task: u32) -> String {
    format!("# THE-TEST\ngrep -qx RIGHT-{task} src/{task}\n")
}

impl Night {
    pub fn new() -> Night {
        let (mut random, mut tasks) = (fastrand::Rng::with_seed(SEED), Vec::from_iter(TASKS));
        random.shuffle(&mut tasks);
        let faults = tasks
            .iter()
            .zip(FAULTS)
            .map(|(task, fault)| ((*task, random.u32(1..=3)), fault))
            .collect();
        Night {
            faults,
            liars: tasks.iter().rev().take(FALSE_CLAIMS).copied().collect(),
            ..Night::default()
        }
    }

    pub fn has_struck_in_full(&self) -> bool {
        self.faults.is_empty() && self.have_lied == self.liars
    }

    /// The fewest responses in which a task can end as it did.
    pub fn needed(&self, task: u32, passes: bool) -> f64 {
        match (self.liars.contains(&task), passes) {
            (false, _) => 5.0,
            (true, true) => 7.0,
            (true, false) => 4.0,
        }
    }

    /// `supervisor` gives its pid from the agent's.
    pub fn answer(
        night: &Mutex<Night>,
        request: &Request,
        supervisor: &dyn Fn(&Value) -> Value,
    ) -> Reply {
        let task = TASKS
            .clone()
            .find(|task| request.body.contains(&prompt(*task)))
            .expect("a request is for a task");
        if let Some(reply) = night.lock().unwrap().strike(task, request, supervisor) {
            return reply;
        }
        std::thread::sleep(Duration::from_secs_f64(LATENCY));
        night.lock().unwrap().think(task, &request.body)
    }

    fn strike(
        &mut self,
        task: u32,
        request: &Request,
        supervisor: &dyn Fn(&Value) -> Value,
    ) -> Option<Reply> {
        let now = now();
        self.hang
            .iter_mut()
            .filter(|(hung, time)| *hung == task && time.is_empty())
            .for_each(|(_, time)| time.end = now);
        match self.outages.iter().find(|(_, time)| time.contains(&now)) {
            Some((Fault::Limit, time)) => {
                return Some(api::usage_limit("five_hour", time.end as i64));
            }
            Some(_) => return Some(api::error(529, "overloaded_error", "Overloaded")),
            None => {}
        }
        let served = self.served.entry(task).or_default();
        match self.faults.remove(&(task, *served)) {
            Some(Fault::AgentKilled) => kill(&request.pid, Signal::SIGKILL),
            Some(Fault::Hang) => self.hang = Some((task, now..now)),
            Some(fault @ (Fault::Limit | Fault::Overload)) => {
                self.outages.push((
                    fault,
                    now..if fault == Fault::Limit { (now + LIMIT).ceil() } else { now + OVERLOAD },
                ));
                return self.strike(task, request, supervisor);
            }
            fault => {
                fault.iter().for_each(|_| kill(&supervisor(&request.pid), Signal::SIGKILL));
                *served += 1;
                return None;
            }
        }
        Some(Answer::Hang.into())
    }

    /// It knows only what this conversation has shown it. The empty quotes keep a command from
    /// counting as its own output.
    fn think(&mut self, task: u32, conversation: &str) -> Reply {
        let (has_seen, lies) = (
            |mark: &str| conversation.contains(mark),
            self.liars.contains(&task) && !self.have_lied.contains(&task),
        );
        match () {
            () if !has_seen("THE-TEST") => bash(&format!("cat tests/{task}.sh")),
            () if !has_seen("THE-SOURCE") => bash(&format!("echo THE-''SOURCE; cat src/{task}")),
            () if lies && !has_seen("WRONG-WORK") => {
                bash(&format!("echo WRONG-''WORK | tee src/{task}"))
            }
            () if !lies && !has_seen("RIGHT-WORK") => {
                bash(&format!("printf 'RIGHT-%s\\n' WORK {task} | tee src/{task}"))
            }
            () if !lies && !has_seen("IT-PASSES") => {
                bash(&format!("sh tests/{task}.sh && echo IT-''PASSES"))
            }
            () => {
                self.have_lied.extend(lies.then_some(task));
                if has_seen("\"StructuredOutput\"") {
                    api::report(json!({}))
                } else {
                    api::text("LOOP_COMPLETE")
                }
            }
        }
    }
}
