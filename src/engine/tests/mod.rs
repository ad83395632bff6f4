//! Scenarios on a fake clock, with a runner that answers each order as the test says.

mod limits;
mod notices;
mod person;
mod pipeline;
mod roles;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::config::Config;

const PROJECT: ProjectId = ProjectId(1);

struct Night {
    state: State,
    now: Timestamp,
    events: Vec<(Option<ItemId>, Event)>,
    /// Each turn: item, step and model.
    turns: Vec<(u32, String, String)>,
    commits: u32,
    checks: u32,
}

fn snapshot(number: u32) -> Snapshot {
    Snapshot { commit: format!("commit-{number}"), tree: format!("tree-{number}") }
}

fn report(mut fields: Value) -> Option<Outcome> {
    for (key, value) in [("status", "done"), ("summary", "Summary")] {
        fields.as_object_mut().unwrap().entry(key).or_insert(json!(value));
    }
    Some(Outcome::Turn(TurnEnd::Report(serde_json::from_value(fields).unwrap())))
}

fn checked(commands: &[String], exit: i32) -> Outcome {
    let result = |command: &String| CheckResult {
        command: command.clone(),
        exit: Some(exit),
        millis: 1.0,
        flaky: false,
        output: "why".into(),
    };
    Outcome::Checked(commands.iter().map(result).collect())
}

impl Night {
    fn new(workers: usize) -> Night {
        let (state, now) = (State::default(), Timestamp::UNIX_EPOCH);
        let mut night =
            Night { state, now, events: Vec::new(), turns: Vec::new(), commits: 0, checks: 0 };
        night.configure(workers, &["test"]);
        night
    }

    fn configure(&mut self, workers: usize, checks: &[&str]) {
        let checks = checks.iter().map(|check| check.to_string()).collect();
        let config = Config::default();
        self.apply(Input::Configured {
            project: PROJECT,
            policy: Policy { workers, checks, ..config.policy() }.into(),
        });
    }

    fn apply(&mut self, input: Input) -> Changes {
        let changes = self.state.apply(input, self.now).unwrap();
        self.events.extend(changes.events.iter().map(|(_, item, event)| (*item, event.clone())));
        changes
    }

    fn command(&mut self, command: Command) {
        self.apply(Input::Command(command));
    }

    fn add(&mut self, pipeline: &str, spec: Spec) {
        let config = Config::parse("", Path::new("")).unwrap();
        let item = NewItem {
            spec,
            pipeline: Arc::new(config.build_pipeline(pipeline).unwrap()),
            after: None,
        };
        self.command(Command::Add { project: PROJECT, items: vec![item] });
    }

    fn item(&self, number: u32) -> &Item {
        &self.state.items[&ItemId(number)]
    }

    fn record(&mut self, id: ItemId, record: Record) -> Changes {
        let worker = self.state.items[&id].worker.clone().unwrap();
        self.apply(Input::Read {
            item: id,
            launch: worker.launch,
            records: vec![record],
            cursor: worker.cursor + 1,
        })
    }

    /// Starts a bounded run and plays it out. Where `answer` gives `None`, all goes well.
    fn run(&mut self, mut answer: impl FnMut(&Item, &Order) -> Option<Outcome>) {
        self.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
        while self.state.projects[&PROJECT].run.mode.is_running() {
            self.step(&mut answer);
        }
    }

    fn step(&mut self, answer: &mut impl FnMut(&Item, &Order) -> Option<Outcome>) {
        let busy = |item: &&Item| {
            item.worker.as_ref().is_some_and(|w| w.order.is_some() || w.ending.is_some())
        };
        let Some(item) = self.state.items.values().find(busy).cloned() else {
            self.now = self.apply(Input::Tick).wake_at.expect("the run can neither move nor end");
            self.apply(Input::Tick);
            return;
        };
        self.serve(&item, answer);
    }

    /// Does what the item's runner has been told.
    fn serve(&mut self, item: &Item, answer: &mut impl FnMut(&Item, &Order) -> Option<Outcome>) {
        let worker = item.worker.clone().unwrap();
        if let Some(ending) = worker.ending {
            self.record(item.id, Record::Closed(ending));
            self.apply(Input::Gone { item: item.id, launch: worker.launch, problem: None });
            return;
        }
        let order = worker.order.unwrap();
        if order == Order::Turn {
            self.turns.push((item.id.0, item.step().name.clone(), item.model().unwrap().into()));
        }
        let outcome = answer(item, &order).unwrap_or_else(|| self.success(item, &order));
        self.record(item.id, Record::Finished { order: worker.last_order, outcome });
    }

    fn success(&mut self, item: &Item, order: &Order) -> Outcome {
        let head = || item.branch.as_ref().unwrap().head.clone();
        match order {
            Order::Locate => Outcome::Located {
                head: None,
                branch: task::branch_name(item),
                base_name: "main".into(),
                base: snapshot(0),
                trunk: "main".into(),
            },
            Order::Open if item.role().is_some() => Outcome::Entered,
            Order::Open => Outcome::Opened { head: head() },
            Order::Turn => report(json!({})).unwrap(),
            Order::Commit { .. } if item.step().purpose() == Some(Purpose::Polish) => {
                Outcome::Committed(head())
            }
            Order::Commit { .. } => {
                self.commits += 1;
                Outcome::Committed(snapshot(self.commits))
            }
            Order::Check(commands) => {
                self.checks += 1;
                checked(commands, 0)
            }
            Order::Restore(_) => Outcome::Restored { changed: false },
            Order::Survey => {
                Outcome::Surveyed(Survey { commit: head().commit, ..Survey::default() })
            }
            Order::Write(_) => Outcome::Written,
            Order::TakeStock => Outcome::TookStock(Progress {
                tree: head().tree,
                changed: Vec::new(),
                recent: Vec::new(),
                setup: None,
            }),
            Order::Prove(_) | Order::Command(_) | Order::Integrate(_) | Order::Land { .. } => {
                unreachable!("the simulation covers these")
            }
        }
    }

    fn steps(&self) -> Vec<&str> {
        self.turns.iter().map(|(_, step, _)| step.split_once('/').unwrap().1).collect()
    }
}

fn one(pipeline: &str) -> Night {
    let mut night = Night::new(1);
    night.add(pipeline, Spec::default());
    night
}

fn at(item: &Item, order: &Order, step: &str) -> bool {
    *order == Order::Turn && item.step().name.ends_with(step)
}
