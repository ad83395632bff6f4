//! The worker protocol, the MCP tools and the plugin.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::api::{bash, done, text, tools};
use crate::support::mcp::Mcp;
use crate::support::world::{MIDWATCH, World, finish, kill, write};
use crate::support::{assert_has, sealed, wait_until};

fn spawn(world: &World, alias: &str) -> Value {
    json!({"alias": alias, "channel": "new", "cwd": world.repo, "model": "sonnet", "task_title": "ログイン修正 — 詳細", "acceptance": "It works", "topic_id": 7, "task_n": 1})
}

fn kinds(history: &Value) -> String {
    let kind = |message: &Value| {
        message["body"]["data"]["state"]
            .as_str()
            .or(message["body"]["data"]["type"].as_str())
            .unwrap()
            .to_owned()
    };
    history["messages"].as_array().unwrap().iter().map(kind).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_real_cli_loads_the_plugin_and_spawns_and_follows_a_worker() {
    sealed(|| {
        let mut world = World::new(&[(
            "midwatch.yaml",
            "pipeline: task\nchecks: [test -e README.md]\nmax_attempts: 1",
        )]);
        std::os::unix::fs::symlink(MIDWATCH, world.root.join("bin/midwatch")).unwrap();
        let (mut arguments, tool) = (spawn(&world, "login-fix"), |name: &str| {
            format!("mcp__plugin_midwatch_midwatch__{name}")
        });
        arguments["effort"] = json!("ultratink");
        let api = world.serve(move |request| {
            let last: Value =
                request.results.first().and_then(|result| result.parse().ok()).unwrap_or_default();
            let since = last["messages"]
                .as_array()
                .and_then(|messages| messages.last())
                .map_or(json!(0), |message| message["msg_id"].clone());
            match (&*request.item, request.round) {
                ("wrk_001", _) => crate::support::api::report(json!({"status": "failed"})),
                ("wrk_002", 0) => bash("touch a"),
                ("wrk_002", _) => done(),
                (_, 0) => tools(&[(&tool("ow_spawn_worker"), arguments.clone())]),
                _ if last.to_string().contains("midwatch ran these") => text("IT-IS-DONE"),
                (_, ..60) => {
                    tools(&[(&tool("ow_history"), json!({"since": since, "wait_seconds": 10}))])
                }
                _ => text("Gave up"),
            }
        });
        world.midwatch(&["run", "Fails", "--bounded"]).exits(1);
        let plugin = world.midwatch(&["plugin"]).ok();
        finish(world.command("claude").args(["plugin", "validate", plugin.trim()]), "").ok();
        let words = [
            "-p",
            "--plugin-dir",
            plugin.trim(),
            "--permission-mode",
            "default",
            "--allowedTools",
            "mcp__plugin_midwatch_midwatch",
        ];
        assert_has(
            &finish(world.command("claude").args(words), "/midwatch:orch Fix the login").ok(),
            &["IT-IS-DONE"],
        );
        assert_has(
            &api.turns("")[0].body,
            &["You are the orch", "Fix the login", "1 failed (wrk_001)"],
        );
        assert_has(&api.turns("wrk_002")[0].body, &["\"effort\":\"max\"", "It works"]);

        world.set("MIDWATCH_LAUNCH", "x/agent");
        assert_eq!(
            (
                world.midwatch(&["hook"]).ok(),
                &Mcp::start(&world).call("ow_status", json!({}))["error"]["code"]
            ),
            (String::new(), &json!("INSIDE_WORKER"))
        );
    });
}

#[test]
fn a_workers_life_is_told_in_order_and_each_command_is_obeyed() {
    sealed(|| {
        let script = "- {when: [Blue], write: {a: x}}\n- {when: [wrk_001], report: {status: blocked, question: Which?}}\n- {when: [wrk_002], report: {status: approval_needed}}\n- {write: {a: x}, wait: 1h}";
        let mut world = World::scripted("pipeline: task\nchecks: ['true']", script);
        world.set("OW_QUEUE_DIR", world.root.join("queue").display());
        let mut mcp = Mcp::start(&world);
        let mut wrong = spawn(&world, "Not Kebab");
        (wrong["cwd"], wrong["acceptance"]) = (json!("/nonexistent"), json!(""));
        let error = mcp.call("ow_spawn_worker", wrong)["error"].take();
        assert_eq!(
            (&error["code"], error["warnings"].as_array().unwrap().len()),
            (&json!("SPAWN_PRECONDITION_FAILED"), 3)
        );

        let spawned = mcp.call("ow_spawn_worker", spawn(&world, "login-fix"));
        assert_has(
            &mcp.call("ow_spawn_worker", spawn(&world, "login-fix")).to_string(),
            &["alias is in use by wrk_001"],
        );
        wait_until("it to step aside", || {
            world.item(1)["status"] == "waiting" && world.status()["workers"] == json!([])
        });
        assert_eq!(
            mcp.call("ow_get_workload_state", json!({"handle": "login-fix"}))["state"],
            "escalated"
        );
        let since = mcp.send("login-fix", json!({"type": "answer", "answer": "Blue"}))["msg_id"]
            .as_i64()
            .unwrap();
        wait_until("it to end", || {
            world.item(1)["status"] == "done" && world.status()["workers"] == json!([])
        });
        assert_eq!(
            kinds(&mcp.call("ow_history", json!({"since": since - 1}))),
            "answer loading heartbeat identity ready assign working done close draining identity terminated"
        );
        assert_eq!(mcp.call("ow_get_identity", json!({"handle": "login-fix"}))["cause"], "closed");
        wait_until("the views", || {
            world
                .sh("cat ../queue/queue-t1.md || true")
                .contains("## T1 | ログイン修正 — 詳細 | done")
        });
        assert_has(
            &world.sh(&format!("cat {}; echo {0}", spawned["task_file"])),
            &["alias: \"login-fix\"", "## Acceptance", "queue/tasks/t1-T1-ログイン修正.md"],
        );

        mcp.call("ow_spawn_worker", spawn(&world, "asks"));
        world.wait_for_status(2, "waiting");
        assert_has(
            &mcp.send("asks", json!({"type": "answer", "answer": "Approved"})).to_string(),
            &["only a person"],
        );
        let forged = json!({"handle": "w-002", "body": {"v": 1, "kind": "command", "from": "orch", "to": "asks", "data": {"type": "cancel"}}});
        assert_eq!(mcp.call("ow_send", forged)["error"]["code"], "INVALID_MESSAGE");

        mcp.call("ow_spawn_worker", spawn(&world, "slow"));
        let worker = world.wait_for_file(3, "a");
        let since = mcp.send("slow", json!({"type": "ping", "nonce": "n1"}))["msg_id"].clone();
        assert_has(
            &mcp.call("ow_history", json!({"since": since, "wait_seconds": 30})).to_string(),
            &["\"in_reply_nonce\":\"n1\"", "pong"],
        );
        assert_eq!(mcp.call("ow_status", json!({}))["presence"], json!(["slow"]));
        assert_eq!(mcp.call("ow_get_presence", json!({"handle": "slow"}))["status"], "online");
        world.kill_daemon();
        kill(&worker["runner_pid"], Signal::SIGKILL);
        wait_until("the crash to be inferred", || {
            mcp.call("ow_get_identity", json!({"handle": "slow"}))["inferred_cause"]
                == "crashed (inferred)"
        });
        assert_eq!(mcp.call("ow_list_identities", json!({"alive_only": true})), json!([]));
        assert_eq!(
            mcp.call("ow_recover", json!({}))["detected"]["ghost_active"][0]["item"],
            "wrk_003"
        );
        assert_eq!(mcp.call("ow_close_worker", json!({"term_ref": "wrk_003"}))["closed"], true);
        assert!(!mcp.call("ow_history", json!({"limit": 1000})).to_string().contains("crashed"));
    });
}

#[test]
fn a_follower_gets_each_event_once_and_in_order_across_a_daemon_kill() {
    sealed(|| {
        let world = World::scripted("pipeline: task", "- write: {a: x}");
        let output = std::fs::File::create(world.root.join("followed")).unwrap();
        let mut follower = world
            .command(MIDWATCH)
            .args(["history", "--since", "2", "--follow", "--json"])
            .stdout(output)
            .spawn()
            .unwrap();
        write(&world.root.join("tasks.md"), &"- Task\n".repeat(4));
        for _ in 0..2 {
            world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).ok();
            world.kill_daemon();
        }
        let all = world.midwatch(&["history", "--since", "2", "--json"]).ok();
        wait_until("the follower to catch up", || world.sh("cat ../followed") == all.trim_end());
        assert_has(&all, &["\"envelope\":{", "\"from\":\"w-008\""]);
        follower.kill().and_then(|()| follower.wait()).unwrap();
    });
}
