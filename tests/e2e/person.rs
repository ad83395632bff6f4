//! Questions, approvals, `say` and `take`, with the real CLI.

use serde_json::json;

use crate::support::api::{bash, done, report, text, tools};
use crate::support::terminal::Terminal;
use crate::support::world::{KEY, World, write};
use crate::support::{assert_has, sealed, wait_until};

const CONFIG: [(&str, &str); 1] =
    [("midwatch.yaml", "pipeline: task\nworkers: 1\nchecks: ['true']")];

#[test]
fn a_blocked_item_steps_aside_and_is_answered_in_its_session_after_a_restart() {
    sealed(|| {
        let mut world = World::new(&CONFIG);
        let api = world.serve(|request| {
            let asks = ["wrk_001", "wrk_004"].contains(&&*request.item) && !request.prompt.contains("Answer: Use tabs");
            match request.round {
                _ if asks => report(json!({"status": "blocked", "summary": "Both are in use", "question": "Tabs or spaces?", "options": ["tabs", "spaces"], "recommendation": "Tabs, as most files have"})),
                0 => bash("touch a"),
                _ => done(),
            }
        });
        write(&world.root.join("tasks.md"), "- Asks\n- Two\n- Three\n");
        let shown = world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).exits(1).out;
        assert_has(
            &shown,
            &[
                "2 of 3 done",
                "(options: tabs; spaces)",
                "Context: Both are in use",
                "recommends: Tabs, as most",
                "midwatch answer wrk_001",
            ],
        );
        world.kill_daemon();
        assert_has(&world.midwatch(&["approve", "1"]).exits(2).err, &["waits for an answer"]);
        world.midwatch(&["answer", "1", "Use tabs", "--remember"]).ok();
        let item = world.wait_for_status(1, "done");
        let turns = api.turns("wrk_001");
        assert_eq!(
            (turns.len(), turns[1].prompts, &item["decisions"][0]["why"]),
            (2, 2, &json!("Tabs or spaces? → Use tabs"))
        );
        assert_eq!(world.sh("cat midwatch.md"), "## Answers\n- Tabs or spaces? **Use tabs**");

        // The next such question is settled by that answer, with nobody asked.
        world.midwatch(&["run", "Asks again", "--bounded"]).ok();
        assert_has(
            &api.turns("wrk_004")[1].prompt,
            &["Before a person is asked", "<earlier_answer>"],
        );
        assert_eq!(world.events("escalated").len(), 1);
    });
}

#[test]
fn an_approved_call_runs_once_and_another_is_still_refused() {
    sealed(|| {
        let mut world = World::new(&CONFIG);
        let outside = |command: &str, description: &str| {
            (
                "Bash",
                json!({"command": command, "description": description, "dangerouslyDisableSandbox": true}),
            )
        };
        let api = world.serve(move |request| match (request.prompts, request.round) {
            (1, 0) => tools(&[outside("echo ran >> ~/outside", "First")]),
            (2, 0) => tools(&[outside("echo other >> ~/outside", "Another")]),
            (2, 1 | 2) => tools(&[outside("echo ran >> ~/outside", "In other words")]),
            (1 | 2, _) => {
                report(json!({"status": "approval_needed", "question": "May I publish?"}))
            }
            (_, 0) => tools(&[
                outside("echo ran >> ~/outside", "After the denial"),
                ("Bash", json!({"command": "touch a"})),
            ]),
            _ => done(),
        });
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).exits(1).out,
            &["Bash call once, OUTSIDE the sandbox: echo ran >> ~/outside"],
        );
        assert_has(
            &world.midwatch(&["answer", "1", "Yes"]).exits(2).err,
            &["only a person can give"],
        );
        world.set("CLAUDECODE", "1");
        assert_has(&world.midwatch(&["approve", "1"]).exits(2).err, &["run by an agent"]);
        world.variables.remove("CLAUDECODE");
        assert_eq!(world.sh("cat ~/outside || true"), "");

        world.midwatch(&["approve", "1"]).ok();
        wait_until("the second question", || world.events("escalated").len() == 2);
        world.midwatch(&["deny", "1", "Once is enough"]).ok();
        world.wait_for_status(1, "done");
        assert_eq!(
            (
                world.sh("cat ~/outside"),
                world.events("granted").len(),
                world.events("denied").len()
            ),
            ("ran".into(), 1, 4)
        );
        assert_has(&api.turns("wrk_001")[2].prompt, &["Denied. Once is enough"]);
    });
}

#[test]
fn what_is_said_or_typed_reaches_the_running_turn_and_is_never_too_late() {
    sealed(|| {
        let mut world = World::new(&[(
            "midwatch.yaml",
            "pipeline: task\nchecks: ['touch $TMPDIR/checking; until test -e ~/checked; do sleep 0.05; done']",
        )]);
        world.sh("touch ~/checked");
        let api = world.serve(|request| match (request.prompts, request.round) {
            (1, 0) => bash("touch a; until test -e go; do sleep 0.05; done"),
            _ => done(),
        });
        world.midwatch(&["run", "Task", "--detach"]).ok();
        world.sh("rm ~/checked");
        let worker = world.wait_for_file(1, "a");
        world.midwatch(&["say", "1", "SAID @/etc/passwd"]).ok();
        world.tmux(&["send-keys", "-t", worker["pane"].as_str().unwrap(), "TYPED", "Enter"]).ok();
        wait_until("both to be sent", || {
            world.midwatch(&["logs", "1"]).ok().contains("you said: TYPED")
        });
        world.sh(&format!("touch {}/go", world.item(1)["worktree"]));
        wait_until("the checks", || {
            world.status()["workers"][0]["action"]
                .as_str()
                .is_some_and(|action| action.starts_with("checking"))
        });
        assert_has(&api.requests()[1].body, &["SAID", "TYPED"]);
        assert!(!api.requests()[1].body.contains("root:x:0"));

        world.midwatch(&["say", "1", "LATE"]).ok();
        world.sh("touch ~/checked");
        world.wait_for_status(1, "done");
        let last = api.requests().pop().unwrap().prompt;
        assert!(last.contains("LATE") && !last.contains("TYPED"), "{last}");
        assert_has(&world.midwatch(&["say", "1", "More"]).exits(2).err, &["midwatch revise"]);
    });
}

#[test]
fn take_opens_the_session_and_the_item_goes_on_with_the_persons_edits() {
    sealed(|| {
        let mut world = World::new(&CONFIG);
        let api = world.serve(|request| match request.round {
            _ if request.prompt.contains("A person has worked") => done(),
            _ if request.body.contains("BY-HAND") => text("HEARD-YOU"),
            _ => bash("touch a; sleep 1000"),
        });
        let settings = json!({
            "hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [KEY[KEY.len() - 20..]], "rejected": []},
            "projects": {world.repo.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        write(&world.root.join("user/.claude.json"), &settings.to_string());
        world.midwatch(&["run", "Task", "--detach"]).ok();
        world.wait_for_file(1, "a");
        let terminal = Terminal::open(&world, (120, 50), "take 1");
        terminal.press("", "shift+tab");
        terminal.press("BY-HAND", "BY-HAND");
        terminal.press("Enter", "HEARD-YOU");
        assert_has(&world.midwatch(&["resume", "1"]).exits(2).err, &["has been taken"]);
        world.midwatch(&["resume"]).ok();
        world.sh(&format!("echo mine > {}/b", world.item(1)["worktree"]));
        terminal.press("/exit", "/exit");
        terminal.press("Enter", "left 0");
        world.wait_for_status(1, "done");
        assert_eq!(
            (world.on_branch(1, "b"), world.events("worker_launched").len()),
            ("mine".into(), 2)
        );
        assert_has(&api.requests().pop().unwrap().body, &["BY-HAND", "sleep 1000"]);
    });
}
