//! Whole commands, from start to exit, with a short queue and a long one.

use crate::support::world::{World, write};
use crate::{median, time};

const RUNS: usize = 41;
const COMMANDS: [&[&str]; 7] = [
    &["report"],
    &["report", "--html"],
    &["status"],
    &["status", "--json"],
    &["status", "7"],
    &["history", "7"],
    &["add", "One more task"],
];

pub fn run() {
    let [few, many] = [10, 10_000].map(|items| {
        let world = World::scripted("", "");
        let tasks: String = (1..items)
            .map(|n| format!("- {{task: Task number {n} of the night, after: first}}\n"))
            .collect();
        write(&world.root.join("tasks.yaml"), &format!("- {{task: First, name: first}}\n{tasks}"));
        // The first item stays at work, and the rest queue behind it.
        write(&world.root.join("script.yaml"), "- {write: {started: x}, wait: 1h}");
        world.sh("echo 'workers: 1' >> midwatch.yaml");
        world.midwatch(&["run", "--file", "../tasks.yaml", "--detach"]).ok();
        world.wait_for_file(1, "started");
        COMMANDS.map(|command| {
            median(&[(); RUNS].map(|()| time(|| drop(world.midwatch(command).ok()))))
        })
    });
    println!("\nCommands (median of {RUNS}, ms)         10 items  10,000 items");
    for (index, command) in COMMANDS.iter().enumerate() {
        println!("  {:34} {:8.1} {:13.1}", command.join(" "), few[index], many[index]);
    }
}
