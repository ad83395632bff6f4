//! How long a night stands still after a kill, a usage limit and a daemon restart.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::api;
use crate::support::world::{MIDWATCH, World, kill, write};
use crate::support::{wait_for, wait_until};
use crate::{median, millis, time, verdict};

/// From the tenth in one step, midwatch takes it for a crash loop.
const KILLS: usize = 9;
/// runit and supervisord both delay a restart when the child was younger than a second.
const AGE: Duration = Duration::from_millis(1300);
const ADOPTED: usize = 20;

/// Each replacement announces itself from a shell, down a FIFO. midwatch's does so only once it has
/// started, been prompted and run its first command.
pub fn restart() {
    let world = World::scripted("pipeline: task", "- {run: 'echo $PPID > ~/midwatch', wait: 1h}");
    let user = world.root.join("user");
    world.sh("cd && mkfifo midwatch runit supervisord");
    for peer in ["runit", "supervisord"] {
        let file = user.join(format!("{peer}.d/run"));
        write(&file, &format!("#!/bin/sh\necho $$ > ~/{peer}\nexec sleep 3600\n"));
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
    }
    write(
        &user.join("supervisord.conf"),
        "[supervisord]\nnodaemon=true\n[program:agent]\ncommand=supervisord.d/run\nautorestart=true\n",
    );
    // Opened for writing too, so that a read waits and never sees an end.
    let open = |name: &str| {
        BufReader::new(
            std::fs::File::options().read(true).write(true).open(user.join(name)).unwrap(),
        )
        .lines()
    };
    let mut fifos = ["runit", "supervisord", "midwatch"].map(open);
    let peers = [("runsv", &["runit.d"][..]), ("supervisord", &["-c", "supervisord.conf"])];
    let peers = peers.map(|(program, arguments)| {
        world
            .command(program)
            .args(arguments)
            .current_dir(&user)
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    });
    world.midwatch(&["run", "Task", "--detach"]).ok();

    let mut next =
        |index: usize| -> Value { fifos[index].next().unwrap().unwrap().parse().unwrap() };
    let (mut pids, mut samples) = ([0, 1, 2].map(&mut next), [const { Vec::new() }; 3]);
    for _ in 0..KILLS {
        for index in 0..3 {
            std::thread::sleep(AGE / 2);
            samples[index].push(time(|| {
                kill(&pids[index], Signal::SIGKILL);
                pids[index] = next(index);
            }));
        }
    }
    for mut peer in peers {
        kill(&json!(peer.id()), Signal::SIGTERM);
        peer.wait().unwrap();
    }
    assert_eq!(world.events("restarting").len(), KILLS, "each restart was committed");
    let [runit, supervisord, ours] = samples.map(|samples| median(&samples));
    println!("\nAgent killed → replacement at work (median of {KILLS}, ms)");
    println!(
        "  {:14} {runit:7.1}\n  {:14} {supervisord:7.1}\n  {:14} {ours:7.1}",
        "runit", "supervisord", "midwatch"
    );
    println!(
        "  {:.1}× runit's time; target at most 10: {}",
        ours / runit,
        verdict(ours <= 10.0 * runit)
    );
    println!(
        "  {:.0}× faster than supervisord; target at least 30: {}",
        supervisord / ours,
        verdict(supervisord >= 30.0 * ours)
    );
}

pub fn reset() {
    const PADDING: f64 = 1000.0;
    let mut world =
        World::new(&[("midwatch.yaml", "pipeline: task\nbudget: {cooldown_padding: 1s}\n")]);
    let (resets, delays) = (Mutex::new(0), Arc::new(Mutex::new(Vec::new())));
    let measured = delays.clone();
    world.serve(move |request| {
        let mut resets = resets.lock().unwrap();
        if request.prompts == 1 {
            *resets = api::unix_time() + 2;
            return api::usage_limit("five_hour", *resets);
        }
        let late = Timestamp::from_second(*resets).unwrap().duration_until(Timestamp::now());
        measured.lock().unwrap().push(late.as_secs_f64() * 1000.0);
        api::report(json!({"no_change_needed": "it is a benchmark"}))
    });
    world.subscribe();
    (0..5).for_each(|_| drop(world.midwatch(&["run", "Task", "--bounded"]).ok()));
    let beyond = median(&delays.lock().unwrap()) - PADDING;
    println!("\nUsage limit resets → first request, real CLI (median of 5, ms)");
    println!(
        "  padding + {beyond:.1}; target padding + 1000: {}",
        verdict((0.0..=1000.0).contains(&beyond))
    );
}

/// While the daemon is down, every agent is killed. A worker counts as adopted when the new daemon
/// has connected to its runner and read that news from its spool.
pub fn adoption() {
    let mut world = World::scripted(&format!("pipeline: task\nworkers: {ADOPTED}"), "- wait: 1h");
    let api = world.serve(|_| api::text("Hello."));
    let (mut ours, mut cli) = (Vec::new(), Vec::new());
    write(&world.root.join("tasks.md"), &"- Task\n".repeat(ADOPTED));
    world.midwatch(&["run", "--file", "../tasks.md", "--detach"]).ok();
    let workers = || world.status()["workers"].as_array().unwrap().clone();
    for round in 1..=7 {
        let at_work = || world.status()["account"]["last_day"]["tokens"] == round * ADOPTED;
        wait_until("every agent to be at work", at_work);
        let before = workers();
        world.kill_daemon();
        before.iter().for_each(|worker| kill(&worker["agent_pid"], Signal::SIGKILL));
        wait_until("every runner to spool the loss", || {
            world.sh("tail -qn1 ../midwatch/state/launches/*/spool.jsonl | grep -c crashed || true")
                == ADOPTED.to_string()
        });
        let started = Timestamp::now();
        world
            .command(MIDWATCH)
            .arg("daemon")
            .stderr(Stdio::null())
            .spawn()
            .map(|mut daemon| std::thread::spawn(move || daemon.wait()))
            .unwrap();
        std::thread::sleep(AGE);
        let last = wait_for("every worker to be adopted", || {
            world.events("restarting").get(round * ADOPTED - 1).cloned()
        });
        ours.push(
            started.duration_until(last["at"].as_str().unwrap().parse().unwrap()).as_secs_f64()
                * 1000.0,
        );
        assert!(
            workers()
                .iter()
                .zip(&before)
                .all(|(now, then)| now["runner_pid"] == then["runner_pid"])
        );

        let started = std::time::Instant::now();
        world.sh("claude -p Hello </dev/null");
        cli.push(millis(api.requests().last().unwrap().at - started));
    }
    let (ours, cli) = (median(&ours), median(&cli));
    println!("\nDaemon started → {ADOPTED} workers adopted (median of 7, ms)");
    println!("  {:44} {cli:7.1}", "one cold start of the CLI, to its request");
    println!(
        "  {:44} {ours:7.1}  {:.2} of that; target under 1: {}",
        "midwatch",
        ours / cli,
        verdict(ours < cli)
    );
}
