//! Many workers, floods of output, and a long run.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::proc::{descriptors, mebibytes};
use crate::support::world::{World, write};
use crate::support::{wait_for, wait_until};
use crate::{median, time, verdict};

const WORKERS: usize = 100;
const RUNS: usize = 41;
const COMMANDS: [&[&str]; 5] = [
    &["status"],
    &["status", "--json"],
    &["status", "7"],
    &["add", "Task", "--after=1"],
    &["history", "7"],
];
const SOAK_MINUTES: u64 = 20;

/// Each worker changes a file and ends a turn every five seconds, and midwatch saves it each time.
pub fn workers() {
    let world = World::scripted(
        &format!("pipeline: task\nworkers: {WORKERS}"),
        "- {run: date +%N > a, wait: 5s, report: {status: continue}}",
    );
    write(&world.root.join("tasks.md"), &"- Task\n".repeat(WORKERS));
    // Spread over whole turns of the workers, so that no quiet moment is picked.
    let measure = || {
        let rounds = [(); RUNS].map(|()| {
            std::thread::sleep(Duration::from_millis(250));
            COMMANDS.map(|command| time(|| drop(world.midwatch(command).ok())))
        });
        Vec::from_iter((0..COMMANDS.len()).map(|index| median(&rounds.map(|round| round[index]))))
    };
    let at_work = || {
        world.status()["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|worker| !worker["session_id"].is_null())
            .count()
    };
    let start = time(|| {
        world.midwatch(&["run", "--file", "../tasks.md", "--detach"]).ok();
        wait_until("every worker", || at_work() == WORKERS);
    });
    let (busy, status) = (measure(), world.status());
    let runners: Vec<Value> = status["workers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|worker| worker["runner_pid"].clone())
        .collect();
    let memory = mebibytes(&[runners, vec![status["daemon"]["pid"].clone()]].concat(), "Pss:");
    assert!(at_work() == WORKERS && world.events("restarting").is_empty());
    let stop = time(|| drop(world.midwatch(&["stop"]).ok()));
    let idle = measure();
    println!(
        "\n{WORKERS} workers: all at work after {start:.0} ms, stopped in {stop:.0} ms; the daemon and runners hold {memory:.0} MiB"
    );
    println!("  (median of {RUNS}, ms)       idle    busy");
    for ((command, idle), busy) in COMMANDS.iter().zip(idle).zip(busy) {
        println!(
            "  {:22} {idle:7.1} {busy:7.1}  {:.1}×; target 3: {}",
            command.join(" "),
            busy / idle,
            verdict(busy <= 3.0 * idle)
        );
    }
}

pub fn floods() {
    println!(
        "\nFloods                               s  the runner's peak, MiB  the daemon's  on disk"
    );
    let floods = [
        ("1 GB in lines of 100 bytes", "yes $(printf %099d 0) | head -c 1000000000"),
        ("one line of 100 MB", "head -c 100000000 /dev/zero | tr '\\0' x"),
    ];
    for ((what, flood), source) in
        floods.into_iter().flat_map(|flood| [(flood, "check"), (flood, "agent")])
    {
        let flood = format!("touch began; {flood}; touch ended; sleep 600");
        let (agents, task) = match source {
            "agent" => (
                json!({"command": {"command": flood}, "steps": {"build": ["command"]}}),
                json!([{"task": "Task"}]),
            ),
            _ => (json!({}), json!([{"task": "Task", "check": flood}])),
        };
        let (world, mut config) = (
            World::scripted("", "- {write: {a: x}}"),
            json!({"pipeline": "task", "agents": agents}),
        );
        config["agents"]["scripted"] = json!({"script": "../script.yaml"});
        write(&world.repo.join("midwatch.yaml"), &config.to_string());
        write(&world.root.join("tasks.yaml"), &task.to_string());
        world.midwatch(&["run", "--file", "../tasks.yaml", "--detach"]).ok();
        let worker = world.wait_for_file(1, "began");
        let ended = std::path::Path::new(world.item(1)["worktree"].as_str().unwrap()).join("ended");
        let took = time(|| wait_until("the flood's end", || ended.exists()));
        let [runner, daemon] =
            [worker["runner_pid"].clone(), world.status()["daemon"]["pid"].clone()]
                .map(|pid| mebibytes(&[pid], "VmHWM:"));
        println!(
            "  {source}, {what:26} {:5.1} {runner:17.0} {daemon:18.0} {:8.1}",
            took / 1000.0,
            disk(&world, "state")
        );
    }
}

/// In MiB.
fn disk(world: &World, what: &str) -> f64 {
    world
        .sh(&format!("cd \"$MIDWATCH_HOME\"; du -skc {what} 2>/dev/null | tail -n 1 | cut -f 1"))
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// An item a second, each with a crash, a commit and a check. Clean-up is asked for each minute, in
/// place of each six hours.
pub fn soak() {
    let script = "- {when: [This step was interrupted], write: {a: x}}\n- {when: [step build/execute], crash: true}";
    let world = World::scripted(
        "pipeline: quick\nchecks: ['true']\ngc_after: 10s\nnotify: {command: 'true'}",
        script,
    );
    world.midwatch(&["run", "--detach"]).ok();
    let (daemon, mut items) = (world.status()["daemon"]["pid"].clone(), 0);
    println!(
        "\nSoak: minute  items  daemon's heap, MiB  descriptors  processes  database, MiB  other files"
    );
    for minute in 1..=SOAK_MINUTES {
        let started = Instant::now();
        while started.elapsed().as_secs() < 58 {
            world.midwatch(&["add", "Task"]).ok();
            items += 1;
            std::thread::sleep(Duration::from_secs(1));
        }
        wait_for("the queue to drain", || {
            world.status()["items"]
                .as_array()?
                .iter()
                .all(|item| item["status"] == "done")
                .then_some(())
        });
        std::thread::sleep(Duration::from_secs(2));
        world.midwatch(&["gc", "--aged"]).ok();
        if minute == 1 || minute.is_multiple_of(5) {
            let database = disk(&world, "state/state.db*");
            println!(
                "  {minute:10} {items:6} {:19.1} {:12} {:10} {database:14.1} {:12.1}",
                mebibytes(std::slice::from_ref(&daemon), "Pss_Anon:"),
                descriptors(&daemon),
                world.processes("midwatch|tmux").len(),
                disk(&world, ".") - database
            );
        }
    }
}
