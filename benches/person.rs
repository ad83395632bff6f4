//! How fast words reach an agent and events reach a follower, and views of a large state.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use jiff::Timestamp;
use midwatch::host::home::Home;
use midwatch::ui::Place;
use midwatch::ui::board::{Board, Seat};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::{Value, json};

use crate::support::mcp::Mcp;
use crate::support::world::{MIDWATCH, World, write};
use crate::{median, time, verdict};

const RUNS: usize = 101;

pub fn latency() {
    let world =
        World::scripted("pipeline: task", "- {write: {a: x}, echo: ../../../user/agent, wait: 1h}");
    world.sh("cd && mkfifo agent pane");
    let open = |name: &str| {
        BufReader::new(
            std::fs::File::options()
                .read(true)
                .write(true)
                .open(world.root.join("user").join(name))
                .unwrap(),
        )
        .lines()
    };
    let (mut agent, mut pane) = (open("agent"), open("pane"));
    world.sh("tmux -S ../own new-session -d 'cat > ~/pane'");
    world.midwatch(&["run", "Task", "--detach"]).ok();
    world.wait_for_file(1, "a");
    let mut follower = world
        .command(MIDWATCH)
        .args(["history", "--follow", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (lines, (arrived, arrivals)) =
        (BufReader::new(follower.stdout.take().unwrap()).lines(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        for (now, event) in lines
            .map_while(Result::ok)
            .map(|line| (Timestamp::now(), line.parse::<Value>().unwrap()))
            .filter(|(_, event)| event["type"] == "said")
        {
            arrived
                .send(
                    event["at"]
                        .as_str()
                        .unwrap()
                        .parse::<Timestamp>()
                        .unwrap()
                        .duration_until(now)
                        .as_secs_f64()
                        * 1000.0,
                )
                .ok();
        }
    });
    let until_line =
        |program: &str,
         arguments: &[&str],
         lines: &mut dyn Iterator<Item = std::io::Result<String>>| {
            std::thread::sleep(std::time::Duration::from_millis(30));
            let (mut command, mut child) = (world.command(program), None);
            command.args(arguments).stdout(Stdio::null());
            let took = time(|| {
                child = command.spawn().ok();
                lines.next();
            });
            child.unwrap().wait().unwrap();
            took
        };
    let tmux = world.sh("command -v tmux");
    let samples = [(); RUNS].map(|()| {
        [
            until_line(&tmux, &["-S", "../own", "send-keys", "x", "Enter"], &mut pane),
            until_line(MIDWATCH, &["say", "1", "x"], &mut agent),
            arrivals.recv().unwrap(),
        ]
    });
    follower.kill().and_then(|()| follower.wait()).unwrap();
    world.sh("tmux -S ../own kill-server");
    let [keys, say, event] = [0, 1, 2].map(|index| median(&samples.map(|sample| sample[index])));
    println!(
        "\nLatency (median of {RUNS}, ms)\n  {:36} {keys:6.2}",
        "tmux send-keys → the pane's stdin"
    );
    for (name, took) in
        [("say → the agent's stdin", say), ("event, before its commit → follower", event)]
    {
        println!(
            "  {name:36} {took:6.2}  {:.2} of that; target 2: {}",
            took / keys,
            verdict(took <= 2.0 * keys)
        );
    }
}

/// One item at work with the rest queued behind it, and one real event repeated to fill the log.
pub fn crowded(items: usize, events: usize) -> World {
    let world = World::scripted("workers: 1", "- {write: {started: x}, wait: 1h}");
    write(&world.root.join("tasks.md"), &"- A task of the night\n".repeat(items));
    if items == 0 {
        world.midwatch(&["run", "--detach"]).ok();
        return world;
    }
    world.midwatch(&["run", "--file", "../tasks.md", "--detach"]).ok();
    world.wait_for_file(1, "started");
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
        INSERT INTO events (at, project, item, body) SELECT at, project, 1 + i % ?2, body FROM n, (SELECT * FROM events WHERE body LIKE '%step_started%' LIMIT 1)";
    rusqlite::Connection::open(world.home().join("state/state.db"))
        .unwrap()
        .execute(fill, [events as i64, items as i64])
        .unwrap();
    crate::support::wait_until("the views", || {
        world.repo.join(".midwatch/tasks").read_dir().is_ok_and(|files| files.count() == items)
    });
    world
}

/// The two states take turns, so that a slow moment falls on both.
pub fn views() {
    let worlds =
        [(0, 0), (10_000, 1_000_000)].map(|(items, events)| (crowded(items, events), items));
    let places = worlds.each_ref().map(|(world, _)| Place {
        home: Home::at(&world.home()).unwrap(),
        folder: world.repo.clone(),
    });
    let mut boards = places.each_ref().map(|place| {
        (
            Board::new(place, None, Seat::Terminal).unwrap(),
            Terminal::new(TestBackend::new(80, 24)).unwrap(),
        )
    });
    let mut servers = worlds.each_ref().map(|(world, items)| {
        let mut mcp = Mcp::start(world);
        assert_eq!(mcp.call("ow_status", json!({}))["summary"]["total_tasks"], *items);
        mcp
    });
    let frames = [(); RUNS].map(|()| {
        boards.each_mut().map(|(board, terminal)| time(|| board.frame(terminal).unwrap()))
    });
    let calls = [(); RUNS].map(|()| {
        servers
            .each_mut()
            .map(|mcp| time(|| drop(mcp.ask("tools/call", json!({"name": "ow_status"})))))
    });
    let [empty, large] =
        [0, 1].map(|state| [frames, calls].map(|samples| median(&samples.map(|pair| pair[state]))));
    println!("\nViews (median of {RUNS}, ms)       empty  10,000 items and 1,000,000 events");
    for (index, name) in ["a board frame, read and drawn", "ow_status"].into_iter().enumerate() {
        let ratio = large[index] / empty[index];
        println!(
            "  {name:30} {:5.3} {:7.3}  {ratio:.2}×; target 2: {}",
            empty[index],
            large[index],
            verdict(ratio <= 2.0)
        );
    }
}
