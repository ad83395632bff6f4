//! What midwatch costs while nothing happens, beside two supervisors that are idle too.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::proc::{mebibytes, wake_ups};
use crate::support::wait_until;
use crate::support::world::{World, kill, write};
use crate::verdict;

const WORKERS: usize = 3;
/// The daemon's one collection after its start is not idling.
const SETTLE: Duration = Duration::from_secs(75);

pub fn run() {
    let mut world = World::scripted(
        &format!("pipeline: task\nworkers: {WORKERS}"),
        "- {write: {started: x}, wait: 1h}",
    );
    let user = world.root.join("user");
    world.set("XDG_RUNTIME_DIR", user.display());
    write(&user.join("runit/agent/run"), "#!/bin/sh\nexec sleep 3600\n");
    world.sh("chmod +x ~/runit/agent/run");
    let pueued = crate::support::world::tools_folder().join("pueue/bin/pueued");
    let peers = [("runsvdir", &["runit"][..]), (pueued.to_str().unwrap(), &[])];
    let peers = peers.map(|(program, arguments)| {
        world
            .command(program)
            .args(arguments)
            .current_dir(&user)
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    });
    // As under systemd, whose watchdog it must feed.
    let socket = std::os::unix::net::UnixDatagram::bind(user.join("notify")).unwrap();
    let mut daemon = world.command("sh");
    daemon.args([
        "-c",
        "WATCHDOG_PID=$$ WATCHDOG_USEC=60000000 exec \"$0\" daemon",
        crate::support::world::MIDWATCH,
    ]);
    daemon.env("NOTIFY_SOCKET", user.join("notify")).stderr(Stdio::null());
    std::thread::spawn(move || daemon.status());
    socket.recv(&mut [0; 64]).unwrap();
    std::thread::spawn(move || while socket.recv(&mut [0; 64]).is_ok() {});

    let pids = |name: &str| -> Vec<Value> {
        world
            .sh(&format!("pgrep -x '{name}' || true"))
            .lines()
            .map(|pid| pid.parse().unwrap())
            .collect()
    };
    wait_until("runit's service", || pids("runsvdir|runsv").len() == 2);
    world.midwatch(&["run", "--detach", "--window", "8h"]).ok();
    std::thread::sleep(SETTLE);
    let daemon = vec![world.status()["daemon"]["pid"].clone()];
    let minute = |groups: &[&[Value]]| -> Vec<f64> {
        let before: Vec<_> = groups.iter().map(|pids| wake_ups(pids)).collect();
        std::thread::sleep(Duration::from_secs(60));
        groups.iter().zip(before).map(|(pids, before)| wake_ups(pids) - before).collect()
    };
    let (runit, pueue) = (pids("runsvdir|runsv"), pids("pueued"));
    println!("\nIdle for 60 s                                  wake-ups  PSS, MiB  heap, MiB");
    let row = |name: &str, wakes: f64, pids: &[Value], is_ours: bool| {
        let pss = mebibytes(pids, "Pss:");
        let target = if is_ours {
            format!("  target 6 and 8: {}", verdict(wakes <= 6.0 && pss <= 8.0))
        } else {
            String::new()
        };
        println!("  {name:44} {wakes:8} {pss:9.1} {:10.1}{target}", mebibytes(pids, "Pss_Anon:"));
    };
    let wakes = minute(&[&runit, &pueue, &daemon]);
    row("runit", wakes[0], &runit, false);
    row("pueue", wakes[1], &pueue, false);
    row("midwatch's daemon, with an empty queue", wakes[2], &daemon, true);

    (0..WORKERS).for_each(|_| drop(world.midwatch(&["add", "Task"]).ok()));
    let runners: Vec<_> = (1..=WORKERS as u32)
        .map(|number| world.wait_for_file(number, "started")["runner_pid"].clone())
        .collect();
    std::thread::sleep(Duration::from_secs(15));
    row(
        &format!("the same, hearing {WORKERS} busy runners' heartbeats"),
        minute(&[&daemon])[0],
        &daemon,
        false,
    );
    let private = runners
        .iter()
        .map(|pid| mebibytes(std::slice::from_ref(pid), "Private_"))
        .fold(0.0, f64::max);
    println!(
        "  The largest runner's private memory: {private:.2} MiB; target 2: {}",
        verdict(private <= 2.0)
    );
    for (mut peer, signal) in peers.into_iter().zip([Signal::SIGHUP, Signal::SIGTERM]) {
        kill(&json!(peer.id()), signal);
        peer.wait().unwrap();
    }
}
