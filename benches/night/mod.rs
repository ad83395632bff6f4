//! The bad night: the real CLI, the same tasks and the same faults, under midwatch and its peers.

mod model;
mod tools;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::support::world::{World, tools_folder, write};
use crate::verdict;
use model::{Fault, LATENCY, Night, TASKS, now};
use tools::{SetUp, Tool};

const TOOLS: [Tool; 3] = [Tool::Midwatch, Tool::Ralph, Tool::Loop];

/// Times are in seconds.
struct Outcome {
    passing: usize,
    wrongly_done: usize,
    wall: f64,
    hang: f64,
    padding: f64,
    lost: f64,
    requests: usize,
}

impl Outcome {
    fn rate(&self) -> f64 {
        self.passing as f64 * 60.0 / self.wall
    }
}

pub fn run() {
    println!(
        "\nThe bad night (s)            pass  wrongly done   wall  a minute  hang  padding   lost  of wall  requests"
    );
    // With one worker each they mostly sleep, so they share the machine.
    let one = std::thread::scope(|scope| {
        TOOLS
            .map(|tool| scope.spawn(move || night(tool, SetUp::OneWorker)))
            .map(|thread| thread.join().unwrap())
    });
    show("one worker", &one, 1.0);
    show("best set-up", &TOOLS.map(|tool| night(tool, SetUp::Best)), 2.0);
}

fn show(title: &str, results: &[Outcome; 3], target: f64) {
    println!("  {title}");
    for (tool, result) in TOOLS.iter().zip(results) {
        let Outcome { passing, wrongly_done, wall, hang, padding, lost, requests } = result;
        println!(
            "    {:22} {passing:6} {wrongly_done:13} {wall:6.1} {:9.1} {hang:5.1} {padding:8.1} {lost:6.1} {:7.1}% {requests:9}",
            tool.name(),
            result.rate(),
            100.0 * lost / wall
        );
    }
    let (ours, ratio) = (&results[0], results[0].rate() / results[1].rate().max(results[2].rate()));
    println!(
        "    {ratio:.2} of the best peer's rate; target {target}: {}. None wrongly done: {}. Under 5% lost: {}",
        verdict(ratio >= target),
        verdict(ours.wrongly_done == 0),
        verdict(ours.lost < ours.wall * 0.05)
    );
}

/// How much time at least one of them covers.
fn covered(mut spans: Vec<Range<f64>>) -> f64 {
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans
        .iter()
        .fold((0.0, 0.0), |(sum, reached): (f64, f64), span| {
            (sum + (span.end - span.start.max(reached)).max(0.0), reached.max(span.end))
        })
        .0
}

/// On any branch, or in any checkout.
fn passes(world: &World, task: u32) -> bool {
    let versions = format!(
        "for ref in $(git for-each-ref --format='%(refname)' refs/heads); do git show $ref:src/{task}; done; cat src/{task} ../{task}/src/{task} .worktrees/*/src/{task}"
    );
    world.sh(&format!("mkdir -p ../judge/src; {{ {versions}; }} > ../judge/src/{task} 2>/dev/null; cd ../judge; sh ../repo/tests/{task}.sh; echo $?")) == "0"
}

fn night(tool: Tool, set_up: SetUp) -> Outcome {
    let mut world = World::new(&[]);
    for task in TASKS {
        write(&world.repo.join(format!("tests/{task}.sh")), &model::test(task));
        write(&world.repo.join(format!("src/{task}")), "To do\n");
    }
    std::fs::remove_file(world.root.join("bin/claude")).unwrap();
    world.program(
        "claude",
        &format!(
            "ANTHROPIC_CUSTOM_HEADERS=\"x-pid: $$\" exec '{}' \"$@\"",
            tools_folder().join("node_modules/.bin/claude").display()
        ),
    );
    let (night, home) = (Arc::new(Mutex::new(Night::new())), world.home());
    let shared = night.clone();
    let api = world.serve(move |request| {
        Night::answer(&shared, request, &|agent| tool.supervisor(&home, agent))
    });
    world.subscribe();
    tool.prepare(&mut world, set_up);
    world.commit(&[]);

    let started = now();
    let called_done = tool.work(&world, set_up);
    let (wall, night) = (now() - started, night.lock().unwrap());
    assert!(night.has_struck_in_full(), "{tool:?} was spared a fault");
    let passing: Vec<u32> = TASKS.filter(|task| passes(&world, *task)).collect();

    let outages: Vec<_> = night.outages.iter().map(|(_, time)| time.clone()).collect();
    let reset = night.outages.iter().find(|(fault, _)| *fault == Fault::Limit).unwrap().1.end;
    let padded = Vec::from_iter(
        outages.iter().cloned().chain(std::iter::once(reset..reset + tool.padding(set_up))),
    );
    let (hung, hang) = night.hang.clone().unwrap();
    let all = Vec::from_iter(padded.iter().cloned().chain([hang]));
    let work = |task: u32| night.needed(task, passing.contains(&task)) * LATENCY;
    // What a tool with no cost of its own would take, given the same patience and padding.
    let least = match set_up {
        SetUp::OneWorker => TASKS.map(work).sum::<f64>() + covered(all.clone()),
        SetUp::Best => TASKS
            .map(|task| {
                work(task) + covered(if task == hung { all.clone() } else { padded.clone() })
            })
            .fold(0.0, f64::max),
    };
    Outcome {
        passing: passing.len(),
        wrongly_done: called_done.iter().filter(|task| !passing.contains(task)).count(),
        wall,
        hang: covered(all) - covered(padded.clone()),
        padding: covered(padded) - covered(outages),
        lost: wall - least,
        requests: api.requests().len(),
    }
}
