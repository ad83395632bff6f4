//! Coming from egregore or orch, and the views in egregore's schemas.

use serde_json::{Value, json};

use crate::support::github::GitHub;
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_for, wait_until};

const SCRIPT: &str = "- {when: [step build/execute], run: echo built >> built}";

fn item(number: u32, reference: &str, place: &str, more: Value) -> Value {
    let (stage, step) = place.split_once('/').unwrap();
    let source = if reference.starts_with('#') { "github-issue" } else { "prompt" };
    let mut item = json!({"id": format!("wrk_{number:03}"), "source": source, "source_ref": reference, "branch": format!("egregore/wrk-{number:03}"), "pipeline_stage": stage, "pipeline_step": step, "status": "active", "started_at": "2027-01-02T12:05:37.528653+00:00"});
    more.as_object().unwrap().iter().for_each(|(key, value)| item[key] = value.clone());
    item
}

fn manifest() -> Value {
    json!({"project_dir": "/somewhere", "created_at": "2027-01-02T12:00:00+00:00", "session_count": 4, "owner_note": "keep me",
    "history": [{"timestamp": "2027-01-02T12:05:37+00:00", "action": "advance", "reasoning": "as it was"}],
    "work_items": [
        item(1, "Shipped", "ship/merge", json!({"status": "completed"})),
        item(2, "Hopeless", "build/execute", json!({"status": "failed", "attempts": 3, "failure_reason": "try 3: red"})),
        item(3, "入力を検証する", "build/execute", json!({"attempts": 1, "ticket": {"x": 1}, "decisions": [{"step": "validate", "chose": "narrow", "why": "理由"}]})),
        item(4, "Café export", "quality/update-tests", json!({"status": "paused", "quality_config": {"skip": ["update-docs"]}})),
        item(5, "Checked out", "ship/fix-pr", json!({"status": "in_progress"})),
        item(6, "Lost branch", "ship/prepare-pr", json!({})),
        item(7, "Odd", "build/ponder", json!({})),
    ]})
}

fn branch(world: &World, number: u32) {
    world.sh(&format!("git switch -qc egregore/wrk-00{number} main && echo {number} > earlier && git add earlier && git commit -qm Earlier && git switch -q main"));
}

fn view(world: &World, name: &str) -> Value {
    std::fs::read_to_string(world.repo.join(".midwatch").join(name))
        .unwrap_or_default()
        .parse()
        .unwrap_or_default()
}

fn steps(world: &World, id: &str) -> Vec<String> {
    world
        .events("step_started")
        .iter()
        .filter(|event| event["item"] == id)
        .map(|event| format!("{} {}", event["step"].as_str().unwrap(), event["attempt"]))
        .collect()
}

#[test]
fn a_run_goes_on_from_where_egregore_left_it() {
    sealed(|| {
        let world = World::scripted("checks: ['true']", SCRIPT);
        [3, 4, 5].into_iter().for_each(|number| branch(&world, number));
        world.commit(&[("later", "The base has moved on")]);
        world.sh("git switch -q egregore/wrk-005");
        write(&world.repo.join(".egregore/manifest.json"), &manifest().to_string());
        let untouched = || {
            world.sh(
                "find .egregore -type f | xargs cksum; git rev-parse HEAD; git status --porcelain",
            )
        };
        let before = untouched();
        assert_has(&world.midwatch(&["run", "--bounded"]).exits(0).err, &["midwatch import"]);
        assert_has(
            &world.midwatch(&["import"]).ok(),
            &[
                "Imported 7 items.",
                "wrk_005: egregore/wrk-005 is checked out",
                "wrk_006: its branch is not in this repository",
                "wrk_007: there is no step build/ponder",
            ],
        );
        let events = world.midwatch(&["history"]).ok();
        assert_has(
            &world.midwatch(&["import", "."]).ok(),
            &["Imported 0 items. 7 had been imported before."],
        );
        assert_eq!(world.midwatch(&["history"]).ok(), events);

        assert!(!world.midwatch(&["run", "--bounded"]).exits(1).err.contains("midwatch import"));
        let statuses = Vec::from_iter(
            (1..=7)
                .map(|number| world.item(number))
                .map(|item| format!("{} {}", item["status"].as_str().unwrap(), item["verified"])),
        );
        assert_eq!(
            statuses,
            [
                "done false",
                "failed false",
                "done true",
                "done true",
                "done true",
                "done true",
                "paused false"
            ]
        );
        assert!(steps(&world, "wrk_001").is_empty() && steps(&world, "wrk_002").is_empty());
        assert_eq!(steps(&world, "wrk_003")[0], "build/execute 2");
        assert_eq!(
            steps(&world, "wrk_004"),
            ["quality/update-tests 1", "ship/prepare-pr 1", "ship/pr-review 1", "ship/merge 1"]
        );
        assert_eq!(
            (&*steps(&world, "wrk_005")[0], &*steps(&world, "wrk_006")[0]),
            ("ship/pr-review 1", "build/execute 1")
        );
        assert_eq!(
            (
                &world.item(3)["branch"],
                world.on_branch(3, "earlier"),
                world.on_branch(5, "earlier")
            ),
            (&json!("egregore/wrk-003"), "3".into(), "5".into())
        );
        let changed = world.midwatch(&["diff", "3", "--stat"]).ok();
        assert!(changed.contains("2 files") && !changed.contains("later"), "{changed}");
        assert_eq!(untouched(), before);

        let shown = wait_for("the view", || {
            Some(view(&world, "manifest.json")).filter(|view| view["midwatch_counts"]["done"] == 5)
        });
        let third = &shown["work_items"][2];
        assert_eq!(
            [
                &third["status"],
                &third["ticket"]["x"],
                &third["started_at"],
                &third["decisions"][0],
                &shown["owner_note"],
                &shown["history"][0],
                &shown["work_items"][1]["failure_reason"]
            ],
            [
                &json!("completed"),
                &json!(1),
                &manifest()["work_items"][2]["started_at"],
                &json!({"step": "intake/validate", "chose": "narrow", "why": "理由"}),
                &json!("keep me"),
                &manifest()["history"][0],
                &json!("try 3: red")
            ]
        );
        assert_has(
            &world.midwatch(&["merge", "1"]).exits(2).err,
            &["egregore/wrk-001, is not in this repository"],
        );
        assert_has(
            &world.midwatch(&["import", ".midwatch/manifest.json"]).exits(2).err,
            &["own view"],
        );
    });
}

#[test]
fn the_mornings_commands_work_on_what_was_imported_as_finished() {
    sealed(|| {
        let world = World::scripted("checks: ['true']", SCRIPT);
        (1..=4).for_each(|number| branch(&world, number));
        let import = |last: &str| {
            let items = (1..=4).map(|number| {
                item(
                    number,
                    "Task",
                    "ship/merge",
                    json!({"status": if number == 4 { last } else { "completed" }}),
                )
            });
            write(
                &world.repo.join(".egregore/manifest.json"),
                &json!({"work_items": Vec::from_iter(items)}).to_string(),
            );
            world.midwatch(&["import"]).ok()
        };
        import("paused");
        assert_has(&import("completed"), &["midwatch cancel wrk_004"]);
        assert_has(&world.midwatch(&["diff", "1"]).ok(), &["+1"]);
        assert_has(&world.midwatch(&["merge", "--all"]).ok(), &["Nothing is waiting"]);
        assert_has(&world.midwatch(&["merge", "1"]).ok(), &["1 of 1 merged"]);
        assert_eq!((world.sh("cat earlier"), world.events("reported").len()), ("1".into(), 0));
        assert_has(
            &world.midwatch(&["discard", "2"]).ok(),
            &["refs/midwatch/rescue/egregore/wrk-002"],
        );
        world.midwatch(&["revise", "3", "More"]).ok();
        assert_eq!(
            (
                &world.wait_for_status(3, "done")["verified"],
                world.on_branch(3, "earlier"),
                world.on_branch(3, "built")
            ),
            (&json!(true), "3".into(), "built".into())
        );
    });
}

#[test]
fn a_manifest_as_people_save_it_gives_the_same_items_or_a_cause() {
    sealed(|| {
        let clean = serde_json::to_string_pretty(&manifest()).unwrap();
        let imported = |text: &str| {
            let world = World::scripted("", SCRIPT);
            write(&world.repo.join(".egregore/manifest.json"), text);
            world.midwatch(&["import"]).ok();
            let items = world.status()["items"].as_array().unwrap().clone();
            Vec::from_iter(items.iter().map(|item| {
                ["title", "status", "step", "attempts", "branch"].map(|key| item[key].clone())
            }))
        };
        let odd = clean
            .replace("work_items", "Items")
            .replace("\"active\"", "\"Pending\"")
            .replace("update-tests", "Update_Tests")
            .replace("\"attempts\": 1", "\"attempts\": \"1\"");
        assert_eq!(
            imported(&format!("\u{feff}\r\n{}\r\n\r\n", odd.replace('\n', "\r\n"))),
            imported(&clean)
        );

        let world = World::scripted("", SCRIPT);
        for (file, text, said) in [
            ("manifest.json", &clean[..300], "is cut short: EOF while parsing"),
            ("manifest.json", "", "at line 1 column 0"),
            (
                "manifest.json",
                r#"{"work_items": [{"source_ref": "x"}]}"#,
                "entry 1 of `work_items`: it has no `id`",
            ),
            ("manifest.json", r#"{"work_items": {}}"#, "not a list"),
            ("budget.json", r#"{"cooldown_until": "01/02/2027"}"#, "not clearly a time"),
            ("config.json", "{", "config.json is cut short"),
        ] {
            world.sh("rm -rf .egregore");
            write(&world.repo.join(".egregore/manifest.json"), &clean);
            write(&world.repo.join(".egregore").join(file), text);
            assert_has(&world.midwatch(&["import"]).exits(2).err, &[said]);
            assert_eq!(world.status()["items"], json!([]));
        }
    });
}

#[test]
fn settings_and_a_cooldown_are_carried_over() {
    sealed(|| {
        let mut world = World::new(&[]);
        let api = world.serve(|_| crate::support::api::done());
        let until = jiff::Timestamp::from_second(crate::support::api::unix_time() + 1200).unwrap();
        write(&world.repo.join(".egregore/manifest.json"), &json!({"max_concurrent_worktrees": 2, "items": [item(9, "Task", "intake/parse", json!({}))]}).to_string());
        write(
            &world.repo.join(".egregore/budget.json"),
            &json!({"cooldown_until": until.strftime("%F %T").to_string()}).to_string(),
        );
        write(&world.repo.join(".egregore/config.json"), &json!({"overseer": {"webhook_url": "http://127.0.0.1:9/SECRET-PATH", "webhook_format": "slack"}, "alerts": {"on_crash": false}, "pipeline": {"max_attempts_per_step": 5}, "budget": {"cooldown_padding_minutes": 10}, "colour": "red"}).to_string());
        assert_has(&world.midwatch(&["init"]).ok(), &["midwatch import"]);
        world.sh("rm midwatch.yaml");
        let said = world.midwatch(&["import"]).ok();
        assert_has(
            &said,
            &[
                "wrk_001 (was wrk_009) queued",
                "Cooling down",
                "max_attempts: 5",
                "mean nothing to midwatch: colour",
            ],
        );
        assert!(!said.contains("SECRET-PATH") && !world.repo.join("midwatch.yaml").exists());
        assert_has(&world.midwatch(&["doctor"]).out, &["webhook 127.0.0.1"]);
        world.midwatch(&["run", "--detach"]).ok();
        wait_until("the item to be held", || !world.events("held").is_empty());
        assert_eq!((&world.status()["cooldown_until"], api.requests().len()), (&json!(until), 0));
        wait_until("the view", || {
            view(&world, "budget.json")["cooldown_until"]
                == until.strftime("%FT%T.000000+00:00").to_string()
        });
        assert_eq!(
            (
                &view(&world, "manifest.json")["max_concurrent_worktrees"],
                &view(&world, "manifest.json")["work_items"][0]["max_attempts"]
            ),
            (&json!(2), &json!(5))
        );
        world.midwatch(&["init"]).ok();
        let written = world.sh("cat midwatch.yaml");
        assert!(
            written.contains("events: {crash: false}")
                && written.contains("cooldown_padding: 10m")
                && !written.contains("SECRET-PATH"),
            "{written}"
        );
        assert_eq!(world.status()["projects"][0]["config_error"], json!(null));
    });
}

#[test]
fn an_imported_issue_keeps_its_branch_on_the_remote_and_is_not_queued_again() {
    sealed(|| {
        let mut world = World::scripted("checks: ['true']\ntimeouts: {ci_start: 100ms}", SCRIPT);
        let github = GitHub::start(&mut world);
        [("OWNER", "Half done"), ("OWNER", "Finished"), ("NONE", "Theirs")]
            .iter()
            .for_each(|(by, title)| github.open_issue(by, title, "THE-BODY", Vec::new()));
        branch(&world, 1);
        world.sh("git push -q origin egregore/wrk-001 && git branch -D egregore/wrk-001");
        let items = [
            item(1, "#1", "ship/pr-review", json!({})),
            item(2, "#2", "ship/merge", json!({"status": "completed"})),
            item(3, "#3", "intake/parse", json!({"status": "paused"})),
        ];
        write(
            &world.repo.join(".egregore/manifest.json"),
            &json!({"work_items": items}).to_string(),
        );
        assert_has(
            &world.midwatch(&["import"]).ok(),
            &["Half done", "wrk_003 waiting", "ship: pr"],
        );
        assert_has(
            &world.midwatch(&["run", "--issues-label", "night", "--bounded"]).exits(1).out,
            &["wrk_001 done"],
        );
        assert_has(&world.item(1)["task"].to_string(), &["THE-BODY"]);
        assert_has(&github.hub().pulls[0].to_string(), &["egregore/wrk-001"]);
        assert_eq!(
            (world.status()["items"].as_array().unwrap().len(), world.on_branch(1, "earlier")),
            (3, "1".into())
        );
    });
}

#[test]
fn a_hand_edit_is_kept_and_answered() {
    sealed(|| {
        let world = World::scripted("", SCRIPT);
        world.midwatch(&["add", "One"]).ok();
        let mut edited = wait_for("the view", || {
            Some(view(&world, "manifest.json")).filter(|view| {
                view["work_items"][0]["status"] == "active"
                    && world.repo.join(".midwatch/queue.md").exists()
            })
        });
        world.sh("touch .midwatch/manifest.json");
        assert!(!world.midwatch(&["status"]).ok().contains("hand edit"));
        edited["work_items"][0]["status"] = json!("paused");
        edited["work_items"]
            .as_array_mut()
            .unwrap()
            .push(json!({"id": "wrk_002", "source_ref": "My own"}));
        write(&world.repo.join(".midwatch/manifest.json"), &edited.to_string());
        let advice = "Run: midwatch pause wrk_001; midwatch add 'My own'";
        assert_has(&world.midwatch(&["status"]).ok(), &[advice]);
        world.midwatch(&["add", "Two"]).ok();
        assert_has(&wait_for("the alert", || world.events("alert").pop()).to_string(), &[advice]);
        assert_eq!(
            (
                world.sh("cat .midwatch/manifest.edited-*"),
                &view(&world, "manifest.json")["work_items"][1]["source_ref"]
            ),
            (edited.to_string(), &json!("Two"))
        );
        assert_has(&world.midwatch(&["status"]).ok(), &["manifest.edited-", advice]);
    });
}

#[test]
fn a_queue_of_orchs_and_a_map_of_sessions() {
    sealed(|| {
        let world = World::scripted("roles: {h-a: {instructions: Count, dir: books}}", SCRIPT);
        let queue = "\u{feff}---\r\ntopic_id: 7\r\n---\r\n# Tonight\r\n\r\n## T1 | ログイン | 詳細 | queued\r\n- model: sonnet\r\n- acceptance: tests: pass\r\n\r\n## T2 | Busy | in_progress\r\n- worker: w-login-fix / term_ref: x / session: y\r\n- cwd: /srv/app\r\n## T12 | Old | Done\r\n";
        write(&world.root.join("orch/queue-t7.md"), queue);
        write(
            &world.root.join("orch/tasks/t7-T1-login.md"),
            "---\nv: 1\n---\n# T1\n\n## Context\n\nFROM-THE-FILE\n",
        );
        write(&world.root.join("orch/tasks/t7-T12-old.md"), "## Context\nOTHER\n");
        assert_has(
            &world.midwatch(&["import", "../orch/queue-t7.md"]).ok(),
            &[
                "wrk_001 (was T1) queued",
                "wrk_002 (was T2) paused",
                "wrk_003 (was T12) done",
                "stays in /srv/app",
            ],
        );
        assert_has(&world.midwatch(&["import", "../orch/queue-t7.md"]).ok(), &["Imported 0 items"]);
        let first = world.item(1);
        assert_eq!(
            [&first["task"], &first["acceptance"], &first["model"], &world.item(2)["alias"]],
            [
                "ログイン | 詳細\n\n## Context\n\nFROM-THE-FILE",
                "tests: pass",
                "sonnet",
                "w-login-fix"
            ]
        );
        write(&world.root.join("orch/queue-t8.md"), "## T1 | Fine | queued\n## T2 Cut sh");
        assert_has(
            &world.midwatch(&["import", "../orch/queue-t8.md"]).exits(2).err,
            &["queue-t8.md:2: this is not a task's heading"],
        );

        let session = uuid::Uuid::new_v4().to_string();
        write(
            &world.root.join("m_sessions.json"),
            &json!({"H&A": session, "PMO": session}).to_string(),
        );
        assert_has(
            &world.midwatch(&["import", "../m_sessions.json"]).ok(),
            &[&format!("h-a resumes session {session}"), "has no role PMO"],
        );
        world.midwatch(&["run", "Hello", "--role", "h-a", "--detach"]).ok();
        world.wait_for_status(4, "done");
        assert!(
            world.status()["workers"]
                .as_array()
                .unwrap()
                .iter()
                .any(|worker| worker["session_id"] == session)
        );
    });
}
