//! `report`, in each form.

use serde_json::{Value, json};

use crate::support::api::{self, bash, done, report, tools};
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_until};

const MARKUP: &str = "<script>alert(1)</script> [x](y) **b**";

#[test]
fn the_report_puts_what_needs_you_first_and_is_written_when_the_queue_drains() {
    sealed(|| {
        let mut world = World::new(&[("midwatch.yaml", "pipeline: quick\nchecks: [sleep 0.2]")]);
        assert_has(&world.midwatch(&["report"]).ok(), &["Nothing has run here yet"]);
        let reviewed = std::sync::atomic::AtomicBool::new(false);
        let resets = api::unix_time() + 9000;
        world.serve(move |request| {
            let reply = match (&*request.item, &*request.step, request.round) {
                ("wrk_002", ..) => {
                    report(json!({"status": "blocked", "question": "Tabs or spaces?"}))
                }
                (_, "build/execute", 0) => bash("echo line >> a"),
                (_, "build/execute", 1) => {
                    tools(&[("Write", json!({"file_path": "/etc/elsewhere", "content": ""}))])
                }
                (_, "build/execute", _) => {
                    report(json!({"decisions": [{"chose": "append", "why": "it is simpler"}]}))
                }
                _ if reviewed.swap(true, std::sync::atomic::Ordering::SeqCst) => done(),
                _ => report(
                    json!({"findings": [{"severity": "blocking", "text": "One line is too few"}]}),
                ),
            };
            reply.with_limits(&[
                ("status", &"allowed"),
                ("5h-utilization", &0.25),
                ("5h-reset", &resets),
            ])
        });
        world.subscribe();
        write(&world.root.join("tasks.yaml"), &json!([MARKUP, "Format"]).to_string());
        world.midwatch(&["run", "--file", "../tasks.yaml", "--bounded"]).exits(1);

        let shown = world.midwatch(&["report"]).ok();
        assert_has(
            &shown,
            &[
                "1 thing needs you. 1 done, 1 waiting",
                "1 file, +2 -0",
                "passed in 0.",
                "since resolved: One line is too few",
                "append: it is simpler",
                "Write /etc/elsewhere (2 times)",
            ],
        );
        assert!(shown.find("Tabs or spaces?") < shown.find("wrk_001"), "{shown}");
        let data: Value =
            serde_json::from_str(&world.midwatch(&["report", "--json"]).ok()).unwrap();
        let (data, last) = (
            &data["projects"][0],
            data["projects"][0]["readings"].as_array().unwrap().last().unwrap(),
        );
        assert!(
            (last["usd"].as_f64().unwrap() - data["cost_usd"].as_f64().unwrap()).abs() < 1e-5
                && last["five_hour"] == 0.25,
            "{data}"
        );
        let time = |key: &str| data[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let seconds: f64 =
            data["seconds"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
        assert!((seconds - time("from").duration_until(time("to")).as_secs_f64()).abs() < 1e-3);

        wait_until("the files", || world.repo.join(".midwatch/report.html").exists());
        let page = world.sh("cat .midwatch/report.html");
        assert_has(
            &page,
            &[
                "&lt;script&gt;",
                "worker 2",
                "class=\"checking\" style",
                "Quota used",
                "Spend rises",
            ],
        );
        assert!(!page.contains("<script") && !page.contains("src="));
        assert_has(
            &world.sh("cat .midwatch/report.md"),
            &["\\<script\\>alert(1)\\</script\\> \\[x\\](y) \\*\\*b\\*\\*"],
        );
        assert_eq!(world.sh("git status --porcelain"), "");

        // A later run has a report of its own, which still holds what needs the user.
        world.midwatch(&["run", "--bounded"]).exits(1);
        assert_has(&world.midwatch(&["report"]).ok(), &["1 thing needs you. 1 waiting"]);
        assert_has(&world.midwatch(&["report", "--since", "1h"]).ok(), &["1 done, 1 waiting"]);
    });
}

#[test]
fn the_report_hides_neither_a_dead_daemon_nor_an_old_failure() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nmax_attempts: 1",
            "- {when: [wrk_001], report: {status: failed}}\n- {write: {a: x}, run: 'until test -e ~/go; do sleep 0.05; done'}",
        );
        world.midwatch(&["run", "Fails", "--bounded"]).exits(1);
        world.midwatch(&["run", "Works", "--bounded", "--detach"]).ok();
        world.wait_for_file(2, "a");
        world.kill_daemon();
        assert_has(
            &world.midwatch(&["report"]).ok(),
            &["2 things need you", "The daemon is not running", "wrk_001 failed"],
        );
        assert_has(&world.midwatch(&["doctor"]).exits(1).out, &["FAIL service"]);
        world.sh("touch ~/go");
        wait_until("the runner to have idled", || {
            !world
                .sh("find ../midwatch/state/launches -name spool.jsonl ! -newermt '-4 seconds'")
                .is_empty()
        });
        world.midwatch(&["cancel", "1"]).ok();
        world.wait_for_status(2, "done");
        let data: Value =
            serde_json::from_str(&world.midwatch(&["report", "--json"]).ok()).unwrap();
        assert!(
            data["projects"][0]["seconds"]["idle"].as_f64().unwrap() >= 2.0
                && data["projects"][0]["needs_you"] == json!([]),
            "{data}"
        );
    });
}
