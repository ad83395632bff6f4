//! midwatch's own cost as a repository grows, and how warm a build stays from item to item.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::api;
use crate::support::world::{World, write};
use crate::{median, millis, time, verdict};

const ITEMS: u32 = 5;

fn between(from: &Value, to: &Value) -> f64 {
    let at = |event: &Value| event["at"].as_str().unwrap().parse::<Timestamp>().unwrap();
    at(from).duration_until(at(to)).as_secs_f64() * 1000.0
}

/// The real CLI, and a check that does nothing. git's own time for the same files stands beside it.
pub fn repositories() {
    let [small, large] = [100, 20_000].map(|files| {
        let mut world = World::new(&[("midwatch.yaml", "pipeline: task\nchecks: ['true']\n")]);
        (0..files).for_each(|n| {
            write(
                &world.repo.join(format!("src/{}/{n}.txt", n % 200)),
                &format!("File {n}\n").repeat(20),
            )
        });
        world.commit(&[]);
        let api = world.serve(|request| match request.round {
            0 => api::tools(&[("Write", json!({"file_path": request.item, "content": "x"}))]),
            _ => api::done(),
        });
        let starts: Vec<f64> = (1..=ITEMS)
            .map(|number| {
                let started = Instant::now();
                world.midwatch(&["run", "Task", "--bounded"]).ok();
                millis(api.turns(&format!("wrk_00{number}"))[0].at - started)
            })
            .collect();
        let finished = world
            .events("step_finished")
            .into_iter()
            .filter(|event| event["step"] == "build/execute");
        let steps = world.events("reported").into_iter().zip(finished).zip(world.events("checked"));
        let steps: Vec<f64> = steps
            .map(|((reported, finished), check)| {
                between(&reported, &finished) - check["millis"].as_f64().unwrap()
            })
            .collect();
        world.commit(&[("moved", "x")]);
        let since = world.events("worker_launched").len();
        (1..=ITEMS).for_each(|number| drop(world.midwatch(&["merge", &number.to_string()]).ok()));
        let merges = world
            .events("worker_launched")
            .split_off(since)
            .into_iter()
            .zip(world.events("merged"));
        let merges: Vec<f64> =
            merges.map(|(launched, merged)| between(&launched, &merged)).collect();
        let checkout = time(|| drop(world.sh("git worktree add -q --detach ../plain")));
        let commit = median(
            &[(); 5]
                .map(|()| time(|| drop(world.sh("date +%N > a; git add -A; git commit -qm A")))),
        );
        [starts[0], median(&starts[1..]), checkout, median(&steps), commit, median(&merges)]
    });
    println!("\nBy size of repository (ms)                        100 files  20,000 files");
    let rows = [
        "`run` → first request, trying the base",
        "`run` → first request, base tried before",
        "  beside: git worktree add",
        "midwatch's own cost for a step",
        "  beside: git add and commit",
        "a merge, from launch to landing",
    ];
    for (index, row) in rows.iter().enumerate() {
        println!("  {row:44} {:10.0} {:13.0}", small[index], large[index]);
    }
}

/// A Cargo project whose dependency is much larger than itself, as most are.
pub fn builds() {
    let manifest =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    let mut world = World::scripted(
        "pipeline: task\nworkers: 1\nsetup: [cargo fetch]",
        "- run: echo \"// $PWD\" >> src/lib.rs",
    );
    let user_home = std::env::var("HOME").unwrap();
    world
        .set("RUSTUP_HOME", std::env::var("RUSTUP_HOME").unwrap_or(format!("{user_home}/.rustup")));
    let code: String = (0..3000).map(|n| format!("#[derive(Debug, Clone, PartialEq, PartialOrd)] pub struct S{n} {{ a: String, b: Vec<u32> }}\n")).collect();
    let library = world.root.join("library");
    world.create_repository(
        &library,
        &[("Cargo.toml", &manifest("library")), ("src/lib.rs", &code)],
    );
    let url = format!("file://{}", library.display()).replace(' ', "%20");
    world.commit(&[
        (
            "Cargo.toml",
            &format!("{}[dependencies]\nlibrary = {{git = '{url}'}}\n", manifest("app")),
        ),
        ("src/lib.rs", "#[test] fn works() { assert!(size_of::<library::S1>() > 0); }\n"),
    ]);
    // As each item's own check, so that the trial does not build first.
    (0..2).for_each(|_| {
        drop(world.midwatch(&["run", "Task", "--bounded", "--check", "cargo test"]).ok())
    });
    let [first, second] =
        [0, 1].map(|index| world.events("checked")[index]["millis"].as_f64().unwrap());
    println!("\nBuild and test of a Cargo project (ms)");
    println!(
        "  first item {first:.0}, second {second:.0}: {:.2} of the first; target 0.2: {}",
        second / first,
        verdict(second <= first / 5.0)
    );
}
