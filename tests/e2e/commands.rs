//! The commands and the daemon, with the scripted agent.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::world::{MIDWATCH, World, finish, kill, write};
use crate::support::{assert_has, sealed, wait_until};

/// Works until it is interrupted, and finishes when it is resumed.
pub const SLOW: &str = "
- {when: [This step was], run: mv partial whole}
- {write: {partial: x}, say: working, wait: 1h}
";

#[test]
fn pause_and_resume_keep_the_work_and_the_session() {
    sealed(|| {
        let world = World::scripted("pipeline: task\nworkers: 1", SLOW);
        assert_eq!(world.midwatch(&["add", "One"]).ok(), "wrk_001\n");
        world.midwatch(&["summon", "Two", "--detach"]).ok();
        let worker = world.wait_for_file(1, "partial");
        assert_eq!(worker["state"], "working");
        assert_has(&world.midwatch(&["pause", "wrk_001"]).ok(), &["wrk_001 is paused"]);
        assert_eq!(world.sh("git show refs/midwatch/rescue/wrk-001-one:partial"), "x");
        world.wait_for_file(2, "partial");

        assert_has(&world.midwatch(&["cancel", "2"]).ok(), &["wrk_002 is cancelled"]);
        assert_has(&world.midwatch(&["resume", "2"]).exits(2).err, &["midwatch retry wrk_002"]);
        world.midwatch(&["resume", "1"]).ok();
        assert_eq!(world.wait_for_status(1, "done")["attempts"], 0);
        assert_eq!(world.changed_files(1), ["whole"]);
        world.midwatch(&["retry", "2"]).ok();
        world.wait_for_status(2, "done");
    });
}

#[test]
fn stop_holds_the_project_until_the_next_run() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        let mut following =
            world.command(MIDWATCH).args(["run", "One"]).stdout(Stdio::null()).spawn().unwrap();
        wait_until("the item", || world.status()["items"][0]["id"] == "wrk_001");
        world.wait_for_file(1, "partial");
        world.midwatch(&["add", "Picked up by the running project"]).ok();
        world.wait_for_file(2, "partial");
        assert_has(&world.midwatch(&["dismiss"]).ok(), &["Stopped, with 2 items held"]);
        assert!(following.wait().unwrap().success());
        assert_eq!(world.status()["workers"], json!([]));

        world.midwatch(&["stop", "--daemon"]).ok();
        let status = world.status();
        assert_eq!(
            (&status["daemon"]["running"], &status["items"][1]["status"]),
            (&json!(false), &json!("paused"))
        );
        wait_until("every process to end", || {
            world.sh("pgrep -x 'midwatch|tmux.*' || true").is_empty()
        });
        assert_has(&world.midwatch(&["run", "--bounded"]).ok(), &["2 of 2 done"]);
    });
}

#[test]
fn ctrl_c_only_stops_following() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        world.midwatch(&["add", "One"]).ok();
        let mut following = world
            .command(MIDWATCH)
            .args(["run", "--bounded"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let worker = world.wait_for_file(1, "partial");
        kill(&json!(following.id()), Signal::SIGINT);
        assert_eq!(following.wait().unwrap().code(), Some(130));
        assert_eq!(world.status()["workers"][0]["agent_pid"], worker["agent_pid"]);
    });
}

#[test]
fn a_new_daemon_adopts_the_workers_of_a_killed_one() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nchecks: [test -e a]",
            "- {write: {a: x}, run: 'until [ -e go ]; do sleep 0.02; done; rm go'}",
        );
        world.midwatch(&["run", "--allow-red", "One", "--detach"]).ok();
        let worker = world.wait_for_file(1, "a");
        world.kill_daemon();
        assert_eq!(world.status()["workers"][0]["agent_pid"], worker["agent_pid"]);
        world.sh(&format!("touch {}/go", world.item(1)["worktree"]));
        wait_until("the turn to end with no daemon", || {
            world.midwatch(&["logs", "1"]).ok().contains("Report:")
        });
        world.midwatch(&["run", "--allow-red", "--bounded"]).ok();
        assert_eq!((world.events("worker_launched").len(), world.events("reported").len()), (1, 1));
    });
}

#[test]
fn one_private_daemon_serves_many_projects() {
    sealed(|| {
        let world = World::scripted("pipeline: task", "- write: {a: x}");
        let other = world.root.join("other");
        world.create_repository(&other, &[("midwatch.yaml", &world.sh("cat midwatch.yaml"))]);
        let adds: Vec<_> = (0..6)
            .map(|_| {
                world
                    .command(MIDWATCH)
                    .args(["add", "Racing to start the daemon"])
                    .stdout(Stdio::null())
                    .spawn()
                    .unwrap()
            })
            .collect();
        assert!(adds.into_iter().all(|mut add| add.wait().unwrap().success()));
        let elsewhere = |arguments: &[&str]| {
            finish(world.command(MIDWATCH).args(arguments).current_dir(&other), "")
        };
        assert_has(&elsewhere(&["run", "Other", "--bounded"]).ok(), &["wrk_007 done"]);
        assert_has(
            &elsewhere(&["add", "X", "--after", "1"]).exits(2).err,
            &["belongs to another project"],
        );
        let statuses: Vec<_> = world.status()["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["status"].clone())
            .collect();
        assert_eq!(statuses, ["queued"; 6]);
        assert_has(
            &world.midwatch(&["status", "--all"]).ok(),
            &["wrk_001", "wrk_007  done, unverified"],
        );
        assert_has(&world.midwatch(&["daemon"]).exits(2).err, &["already running"]);

        let home = midwatch::host::home::Home::at(&world.home()).unwrap();
        for path in [home.root.clone(), home.state(), home.sockets(), home.daemon_socket()] {
            assert_eq!(
                path.metadata().unwrap().permissions().mode() & 0o077,
                0,
                "{}",
                path.display()
            );
        }
        let last = world.events("added").pop().unwrap()["seq"].as_i64().unwrap();
        assert_eq!(
            world.midwatch(&["history", "--since", &(last - 1).to_string()]).ok().lines().count(),
            1
        );
    });
}

#[test]
fn a_person_can_fix_a_failed_branch_and_retry_it() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nmax_attempts: 1\nchecks: [test -e fix]",
            "- write: {a: x}",
        );
        world.sh("git branch midwatch/wrk-001-one");
        world.midwatch(&["run", "--allow-red", "One", "--bounded"]).exits(1);
        assert_eq!(
            world.item(1)["branch"],
            "midwatch/wrk-001-one-2",
            "a branch that exists is left alone"
        );
        world.sh("git checkout -q midwatch/wrk-001-one-2 && touch fix && git add fix && git commit -qm Fix");
        world.midwatch(&["retry", "1"]).ok();
        assert_has(
            world.wait_for_status(1, "stalled")["reason"].as_str().unwrap(),
            &["switch away"],
        );
        world.sh("git checkout -q main");
        world.midwatch(&["retry", "1"]).ok();
        assert_eq!(world.wait_for_status(1, "done")["verified"], true);
        assert_eq!(world.changed_files(1), ["a", "fix"]);
    });
}

#[test]
fn init_writes_once_and_the_demo_cleans_up() {
    sealed(|| {
        let mut world = World::new(&[("go.mod", "module x\n")]);
        assert_has(
            &world.midwatch(&["init"]).ok(),
            &["checks: go test ./...", "setup:  go mod download"],
        );
        assert_has(&world.midwatch(&["init"]).exits(2).err, &["already exists"]);

        write(&world.root.join("tmp/.keep"), "");
        world.set("TMPDIR", world.root.join("tmp").display());
        assert_has(
            &world.midwatch(&["demo"]).ok(),
            &[
                "SCRIPTED",
                "attempt 1 failed",
                "sent back",
                "restarting",
                "usage limit",
                "the context is full",
                "3 of 3 done",
            ],
        );
        assert_eq!(world.sh("ls ../tmp"), "");
        wait_until("every process to end", || {
            world.sh("pgrep -x 'midwatch|tmux.*' || true").is_empty()
        });
    });
}
