//! Losing the agent, the runner, tmux or the daemon, with real processes.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::commands::SLOW;
use crate::real_cli::PROJECT;
use crate::support::api::{Answer, bash, done};
use crate::support::world::{MIDWATCH, World, finish, kill, write};
use crate::support::{assert_has, sealed, wait_for, wait_until};

fn recover(world: &World, flags: &[&str]) -> Value {
    serde_json::from_str(&world.midwatch(&[&["recover", "--json"], flags].concat()).ok()).unwrap()
}

fn kinds(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

fn tmux_pid(world: &World) -> Value {
    serde_json::from_str(&world.tmux(&["display", "-p", "#{pid}"]).ok()).unwrap()
}

#[test]
fn the_real_cli_killed_mid_tool_is_resumed_in_its_session() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        let api = world.serve(|request| {
            match (request.prompt.contains("was interrupted"), request.round) {
                (false, _) => {
                    bash("echo good > a.txt; setsid sleep 7001 & sleep 7002").with_tokens(50_000)
                }
                (true, 0) => bash("echo good > b.txt"),
                (true, _) => done(),
            }
        });
        world.midwatch(&["run", "Task", "--detach", "--pipeline", "task"]).ok();
        let worker = world.wait_for_file(1, "a.txt");
        wait_until("the session to be saved", || {
            !world.sh("grep -rl 'sleep 7002' ../user/.claude/projects || true").is_empty()
        });
        kill(&worker["agent_pid"], Signal::SIGKILL);

        let item = world.wait_for_status(1, "done");
        assert_eq!((&item["failures"], api.turns("wrk_001")[1].prompts), (&json!([]), 2));
        assert_eq!(
            world.changed_files(1),
            ["a.txt", "b.txt"],
            "the sandbox's placeholders are not committed"
        );
        // 50,000 tokens in and 10 out were lost with the CLI, and two small responses followed.
        assert_eq!(
            (&item["cost_usd"], &item["cost_estimated"], &item["tokens"]),
            (&json!(0.2014), &json!(true), &json!(50_230))
        );
        wait_until("its tree to end", || world.processes("sleep 700|socat|claude").is_empty());
    });
}

#[test]
fn a_hung_api_is_interrupted_and_resumed() {
    sealed(|| {
        let mut world =
            World::new(&[("midwatch.yaml", "pipeline: task\ntimeouts: {silence: 2s}\n")]);
        let api = world.serve(|request| {
            match (request.prompt.contains("was interrupted"), request.round) {
                // A tool may be silent for longer than the model.
                (false, 0) => bash("sleep 3; echo x > a"),
                (false, _) => Answer::Hang.into(),
                (true, _) => done(),
            }
        });
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).ok(),
            &["restarting: the agent was silent"],
        );
        assert_eq!(
            (api.requests().len(), api.requests()[2].prompts, &world.item(1)["failures"]),
            (3, 2, &json!([]))
        );
        assert_eq!(world.changed_files(1), ["a"]);
    });
}

#[test]
fn a_session_that_cannot_be_resumed_goes_on_from_a_continuation() {
    sealed(|| {
        let mut world = World::new(&[("midwatch.yaml", "pipeline: task\n")]);
        let api = world.serve(|request| match request.round {
            _ if request.prompt.contains("Carrying on") => done(),
            0 => bash("echo FIRST-MARK > a"),
            _ => Answer::Hang.into(),
        });
        world.midwatch(&["run", "TASK-MARK", "--detach"]).ok();
        wait_until("the second request", || api.requests().len() == 2);
        world.midwatch(&["stop"]).ok();
        world.sh("rm -r ../user/.claude/projects");
        world.midwatch(&["run", "--bounded"]).ok();
        assert_has(
            &api.requests()[2].prompt,
            &["TASK-MARK", "uncommitted changes to a", "Bash echo FIRST-MARK"],
        );
        assert_has(
            &world.sh("cat .midwatch/items/wrk_001/continuation.json"),
            &[r#""written_by": "midwatch""#],
        );
    });
}

#[test]
fn what_a_worker_or_check_started_ends_with_it_and_nothing_else_does() {
    sealed(|| {
        let escapes = "nohup sleep 7001 >/dev/null 2>&1 & setsid sleep 7002 >/dev/null 2>&1 &";
        let config = format!(
            "pipeline: task\npermissions: allowlist\nchecks: ['{escapes} true', '! pgrep -x -f \"sleep 700[12]\"']"
        );
        let script = "- {write: {a: x}, run: 'setsid sleep 7003 >/dev/null 2>&1 & (env -i setsid sleep 7004 >/dev/null 2>&1 &)'}";
        let world = World::scripted(&config, script);
        let mut bystander = world
            .command("sleep")
            .arg("7009")
            .env("MIDWATCH_LAUNCH", "another-1/agent")
            .spawn()
            .unwrap();
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_eq!(world.processes("sleep 700"), [format!("{} sleep 7009", bystander.id())]);

        // A pid on record that now belongs to another process is told apart by its start time.
        let launch = world.home().join("state/launches/stale-1");
        write(
            &launch.join("agent.json"),
            &json!({"pid": bystander.id(), "started": 1}).to_string(),
        );
        assert_eq!(kinds(&recover(&world, &[])["applied"]), ["orphan"]);
        assert!(!launch.exists() && bystander.try_wait().unwrap().is_none());
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

#[test]
fn a_killed_runner_window_or_tmux_server_is_replaced() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task",
            "- {write: {partial: x}, run: 'setsid sleep 7001 >/dev/null 2>&1 &', wait: 1h}",
        );
        world.midwatch(&["run", "Task", "--detach"]).ok();
        let mut worker = world.wait_for_file(1, "partial");
        for victim in ["runner", "window", "server"] {
            let left = wait_for("the agent's command", || world.processes("^sleep 7001").pop());
            match victim {
                "runner" => kill(&worker["runner_pid"], Signal::SIGKILL),
                "window" => {
                    drop(world.tmux(&["kill-window", "-t", worker["pane"].as_str().unwrap()]).ok())
                }
                _ => kill(&tmux_pid(&world), Signal::SIGKILL),
            }
            let is_new =
                |new: &Value| new["launch"] != worker["launch"] && !new["session_id"].is_null();
            let new =
                wait_for("a new worker", || Some(world.wait_for_file(1, "partial")).filter(is_new));
            assert_eq!(
                (&new["session_id"], world.processes("scripted-agent").len()),
                (&worker["session_id"], 1)
            );
            assert!(!world.processes("^sleep 7001").contains(&left), "{victim}");
            worker = new;
        }
        assert_eq!(world.item(1)["attempts"], 0);
    });
}

#[test]
fn recover_shows_and_mends_a_reboot() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        world.midwatch(&["run", "Task", "--detach"]).ok();
        let (worker, tmux) = (world.wait_for_file(1, "partial"), tmux_pid(&world));
        assert_eq!(
            recover(&world, &["--dry-run"]),
            json!({"detected": [], "applied": [], "warnings": []})
        );
        world.kill_daemon();
        kill(&worker["runner_pid"], Signal::SIGKILL);
        wait_until("the agent to end with its runner", || {
            world.processes("scripted-agent").is_empty()
        });
        kill(&tmux, Signal::SIGKILL);
        std::fs::remove_dir_all(midwatch::host::home::Home::at(&world.home()).unwrap().sockets())
            .unwrap();
        world.sh("touch .git/worktrees/*/index; cd .git/worktrees/* && touch -d '1 minute ago' index.lock");

        let dry = recover(&world, &["--dry-run"]);
        assert_eq!((kinds(&dry["detected"]), &dry["applied"]), (vec!["ghost"], &json!([])));
        assert_eq!(world.status()["daemon"]["running"], false);
        assert_eq!(kinds(&recover(&world, &[])["applied"]), ["ghost"]);
        world.wait_for_status(1, "done");
        assert_eq!(world.changed_files(1), ["whole"]);
    });
}

#[test]
fn a_quiet_runner_is_stalled_and_goes_on_when_it_returns() {
    sealed(|| {
        let script =
            "- {when: [wrk_001], write: {a: x}, run: 'until [ -e go ]; do sleep 0.02; done'}";
        let world = World::scripted("pipeline: task\ntimeouts: {heartbeat: 600ms}", script);
        world.midwatch(&["run", "Task", "--detach"]).ok();
        let (worker, tmux) = (world.wait_for_file(1, "a"), tmux_pid(&world));
        // tmux wakes a stopped pane by itself, so it is stopped first.
        let both = |signal| [&tmux, &worker["runner_pid"]].map(|pid| kill(pid, signal));
        both(Signal::SIGSTOP);
        assert_has(
            world.wait_for_status(1, "stalled")["reason"].as_str().unwrap(),
            &["stopped answering"],
        );
        assert_has(&world.midwatch(&["recover"]).ok(), &["does not answer"]);
        assert_eq!((world.events("alert").len(), world.processes("scripted-agent").len()), (1, 1));
        both(Signal::SIGCONT);
        world.wait_for_status(1, "running");
        world.sh(&format!("touch {}/go", world.item(1)["worktree"]));
        world.wait_for_status(1, "done");
        assert_eq!(world.events("worker_launched").len(), 1);
    });
}

#[test]
fn a_new_binary_takes_over_and_a_runner_of_another_version_is_replaced() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: quick",
            "- {when: [execute], write: {a: x}, run: 'until [ -e go ]; do sleep 0.02; done'}",
        );
        let installed = world.root.join("bin/midwatch").display().to_string();
        let install = || world.sh(&format!("cp '{MIDWATCH}' ../new && mv ../new '{installed}'"));
        install();
        finish(world.command(&installed).args(["run", "Task", "--detach"]), "").ok();
        let worker = world.wait_for_file(1, "a");
        install();
        finish(world.command(&installed).arg("recover"), "").ok();
        let daemon = &world.status()["daemon"]["pid"];
        assert_eq!(
            std::fs::read_link(format!("/proc/{daemon}/exe")).unwrap().display().to_string(),
            installed
        );
        assert_eq!(world.status()["workers"][0]["agent_pid"], worker["agent_pid"]);

        let socket = midwatch::host::home::Home::at(&world.home())
            .unwrap()
            .sockets()
            .join(worker["launch"].as_str().unwrap());
        world.sh(&format!(
            "echo '{{\"version\": 999}}' | socat - UNIX:{} && touch {}/go",
            socket.display(),
            world.item(1)["worktree"]
        ));
        world.wait_for_status(1, "done");
        assert_eq!(
            (world.events("worker_launched").len(), world.events("reported").len()),
            (2, 2),
            "the turn in hand was kept"
        );
    });
}

#[test]
fn the_machine_is_kept_awake_only_while_there_is_work() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        let inhibit = world.root.join("bin/systemd-inhibit");
        write(&inhibit, "#!/bin/sh\nshift 3; \"$@\"; exit\n");
        std::fs::set_permissions(inhibit, PermissionsExt::from_mode(0o755)).unwrap();
        world.midwatch(&["run", "Task", "--detach"]).ok();
        wait_until("a hold on sleep", || {
            world.processes("systemd-inhibit --what=sleep").len() == 1
        });
        world.midwatch(&["cancel", "1"]).ok();
        wait_until("the holds to end", || world.processes("systemd-inhibit").is_empty());
    });
}

#[test]
fn any_one_git_call_may_be_killed() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: quick\nchecks: ['true']",
            "- {when: [build/execute], write: {a: x}}",
        );
        // Kills the runner's nth call of git. Only a runner's children have it as their parent.
        let real = world.sh("command -v git");
        let wrapper = format!(
            "#!/bin/sh\nif grep -qa runner /proc/$PPID/cmdline; then\n  echo >> ~/calls\n  \
             [ $(wc -l < ~/calls) = $(cat ~/nth) ] && touch ~/killed && kill -9 $$\nfi\nexec {real} \"$@\"\n"
        );
        write(&world.root.join("bin/git"), &wrapper);
        std::fs::set_permissions(world.root.join("bin/git"), PermissionsExt::from_mode(0o755))
            .unwrap();
        for number in 1.. {
            world.sh(&format!("cd && rm -f calls killed && echo {number} > nth"));
            world.midwatch(&["run", "Task", "--bounded"]).ok();
            assert_eq!(
                (world.changed_files(number), &world.item(number)["failures"]),
                (vec!["a".into()], &json!([]))
            );
            assert_eq!(
                world.sh("git worktree list | grep -c '\\[midwatch' || true"),
                "0",
                "call {number}: the branch is not free"
            );
            if !world.root.join("user/killed").exists() && number > 20 {
                break;
            }
        }
    });
}
