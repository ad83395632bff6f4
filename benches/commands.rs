//! Every command, MCP tool and HTTP route that needs no terminal, on a small state and a large one.

use std::process::Stdio;

use serde_json::json;

use crate::person::crowded;
use crate::support::http::ask;
use crate::support::mcp::Mcp;
use crate::support::world::{World, tools_folder};
use crate::support::{wait_for, wait_until};
use crate::{median, time, verdict};

const RUNS: usize = 11;
const TOKEN: (&str, &str) = ("authorization", "Bearer a-token-for-the-bench");
/// Those in one row run in turn, so that each finds the state that it needs.
const COMMANDS: [&[&str]; 19] = [
    &["status"],
    &["status --json"],
    &["status --all"],
    &["status 7"],
    &["history 7"],
    &["history --since LAST"],
    &["logs 1"],
    &["diff 1"],
    &["report"],
    &["report --html"],
    &["playbook"],
    &["recover --dry-run"],
    &["gc"],
    &["doctor"],
    &["add Task"],
    &["say 1 Hello"],
    &["pause 7", "resume 7"],
    &["cancel 8", "retry 8"],
    &["stop", "run --detach"],
];
const TOOLS: [&str; 9] = [
    "ow_status",
    "ow_history",
    "ow_get_identity",
    "ow_list_identities",
    "ow_get_presence",
    "ow_get_workload_state",
    "ow_recover",
    "ow_send",
    "ow_spawn_worker",
];
const ROUTES: [&str; 5] =
    ["GET /health", "GET /metrics", "GET /history", "GET /", "POST /hooks/hook"];

type Times = Vec<(String, f64)>;

/// A slow one is run three times.
fn sample<const N: usize>(mut once: impl FnMut() -> [f64; N]) -> [f64; N] {
    let mut samples = vec![once()];
    let runs = if samples[0].iter().sum::<f64>() > 500.0 { 3 } else { RUNS };
    samples.extend((1..runs).map(|_| once()));
    std::array::from_fn(|index| median(&Vec::from_iter(samples.iter().map(|sample| sample[index]))))
}

fn commands(world: &World, events: usize) -> Times {
    let once = |command: &str| {
        let words = command.replace("LAST", &events.saturating_sub(100).to_string());
        time(|| drop(world.midwatch(&Vec::from_iter(words.split(' '))).ok()))
    };
    let row = |row: &[&str]| {
        let times =
            sample(|| [0, 1].map(|index| row.get(index).map_or(0.0, |command| once(command))));
        Vec::from_iter(row.iter().map(|command| command.to_string()).zip(times))
    };
    COMMANDS.into_iter().flat_map(row).collect()
}

fn tools(world: &World) -> Times {
    let (mut mcp, mut spawned) = (Mcp::start(world), 0);
    let mut call = |tool: &str| {
        spawned += 1;
        let ping = json!({"v": 1, "kind": "command", "to": "w-001", "data": {"type": "ping"}});
        let arguments = json!({"handle": if tool == "ow_send" { "orch" } else { "w-001" }, "body": ping, "alias": format!("task-{spawned}"), "cwd": world.repo, "model": "sonnet", "task_title": "Task", "acceptance": "It works"});
        time(|| assert!(mcp.call(tool, arguments).get("error").is_none(), "{tool}"))
    };
    let mut times = Vec::from_iter(TOOLS.map(|tool| (tool.to_owned(), sample(|| [call(tool)])[0])));
    times.push((
        "ow_close_worker".into(),
        sample(|| {
            [time(|| {
                assert_eq!(mcp.call("ow_close_worker", json!({"term_ref": "9"}))["closed"], true)
            })]
        })[0],
    ));
    times
}

fn routes(world: &mut World) -> Times {
    world.set("MIDWATCH_TOKEN", &TOKEN.1[7..]);
    world.sh("printf 'http: {}\\ntriggers: {hook: {webhook: true, pipeline: task, task: Look}}\\n' >> midwatch.yaml");
    world.midwatch(&["run", "--detach"]).ok();
    ROUTES
        .map(|route| {
            (
                route.to_owned(),
                sample(|| [time(|| assert!(ask(route, &[TOKEN], "").0 < 300, "{route}"))])[0],
            )
        })
        .into()
}

/// `pueue status` with 1,000 tasks, most of them queued.
fn pueue() -> f64 {
    let mut world = World::new(&[]);
    let (user, programs) = (world.root.join("user"), tools_folder().join("pueue/bin"));
    world.set("XDG_RUNTIME_DIR", user.display());
    let mut daemon = world
        .command(programs.join("pueued").to_str().unwrap())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let pueue = |arguments: &[&str]| {
        crate::support::world::finish(
            world.command(programs.join("pueue").to_str().unwrap()).args(arguments),
            "",
        )
    };
    wait_until("pueued", || pueue(&["status"]).code == 0);
    pueue(&["pause"]).ok();
    (0..1000).for_each(|_| drop(pueue(&["add", "sleep 3600"]).ok()));
    let [status] = sample(|| [time(|| drop(pueue(&["status"]).ok()))]);
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    status
}

pub fn run() {
    let [small, large] = [(10, 1000), (10_000, 1_000_000)].map(|(items, events)| {
        let mut world = crowded(items, events);
        let mut times = commands(&world, events);
        wait_for("the worker", || world.status()["workers"][0]["session_id"].as_str().map(drop));
        times.extend(tools(&world));
        times.extend(routes(&mut world));
        times
    });
    println!(
        "\nEach interface (median of {RUNS}, ms)   10 items  10,000 items and 1,000,000 events"
    );
    for ((name, small), (_, large)) in small.iter().zip(&large) {
        println!("  {name:32} {small:8.1} {large:13.1}");
    }
    let (ours, theirs) = (large[0].1, pueue());
    println!(
        "  pueue's status with 1,000 tasks: {theirs:.1}. The large state's is {:.2} of that; target 0.5: {}",
        ours / theirs,
        verdict(ours <= theirs / 2.0)
    );
}
