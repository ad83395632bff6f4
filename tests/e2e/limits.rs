//! Usage limits, outages, budgets and full contexts, with the real CLI.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::commands::SLOW;
use crate::support::api::{self, Reply, Request, bash, done, report, unix_time, usage_limit};
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_for, wait_until};

fn world(config: &str) -> World {
    World::new(&[("midwatch.yaml", &format!("pipeline: task\n{config}\n"))])
}

/// Writes a file and reports, whichever prompt it is.
fn work(request: &Request) -> Reply {
    if request.round == 0 { bash("echo x > a") } else { done() }
}

fn cooldown(world: &World) -> Value {
    wait_for("a cooldown", || {
        Some(world.status()["account"]["cooldowns"][0].clone()).filter(|found| !found.is_null())
    })
}

#[test]
fn a_usage_limit_holds_every_worker_across_a_daemon_restart() {
    static RESETS: AtomicI64 = AtomicI64::new(0);
    static REFUSED: AtomicU32 = AtomicU32::new(0);
    sealed(|| {
        let mut world = world("budget: {cooldown_padding: 1s}");
        let together = std::sync::Barrier::new(2);
        let api = world.serve(move |request| {
            if request.prompts == 1 && request.round == 0 {
                together.wait();
                RESETS.compare_exchange(0, unix_time() + 8, SeqCst, SeqCst).ok();
            }
            if unix_time() > RESETS.load(SeqCst) {
                return work(request);
            }
            REFUSED.fetch_add(1, SeqCst);
            usage_limit("five_hour", RESETS.load(SeqCst))
        });
        world.subscribe();
        world.midwatch(&["add", "TASK-MARK one"]).ok();
        world.midwatch(&["run", "TASK-MARK two", "--detach"]).ok();
        let until = cooldown(&world)["until"].clone();
        assert_eq!(until, json!(jiff::Timestamp::from_second(RESETS.load(SeqCst) + 1).unwrap()));
        // A probe that is refused keeps the exact time, though the CLI's text gives only the minute.
        wait_until("both to be held", || world.events("held").len() == 2);
        world.midwatch(&["resume"]).ok();
        wait_until("the probe", || world.events("cooldown").len() == 2);
        world.kill_daemon();
        assert_eq!(world.status()["cooldown_until"], until);
        assert_has(
            &world.midwatch(&["status"]).ok(),
            &["Cooling down until", "You've hit your limit"],
        );

        assert_has(
            &world.midwatch(&["run", "--bounded"]).ok(),
            &["2 of 2 done", "list-price equivalents"],
        );
        assert_eq!(REFUSED.load(SeqCst), 3, "a prompt went out during the cooldown");
        for number in 1..=2 {
            let resumed = api.turns(&format!("wrk_00{number}")).pop().unwrap();
            assert_eq!(
                (resumed.prompts > 1, resumed.body.matches("<task>").count()),
                (true, 1),
                "the same session goes on"
            );
            assert_eq!(world.item(number)["failures"], json!([]));
        }
    });
}

#[test]
fn a_limit_on_one_model_holds_only_its_steps_and_resume_probes() {
    static LIMITED: AtomicBool = AtomicBool::new(true);
    sealed(|| {
        let mut world = world("workers: 1");
        world.serve(|request| match request.model.contains("opus") && LIMITED.load(SeqCst) {
            true => usage_limit("seven_day_opus", unix_time() + 300_000),
            false => work(request),
        });
        world.subscribe();
        world.midwatch(&["add", "Needs opus"]).ok();
        world.midwatch(&["run", "Does not", "--model", "sonnet", "--detach"]).ok();
        world.wait_for_status(2, "done");
        assert_eq!(
            (&cooldown(&world)["model"], &world.item(1)["status"]),
            (&json!("opus"), &json!("queued"))
        );
        LIMITED.store(false, SeqCst);
        world.midwatch(&["resume"]).ok();
        world.wait_for_status(1, "done");
    });
}

#[test]
fn an_overloaded_api_is_waited_out() {
    sealed(|| {
        let mut world = world("");
        world.serve(|request| {
            if request.prompts == 1 {
                api::error(529, "overloaded_error", "Overloaded")
            } else {
                work(request)
            }
        });
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).ok(),
            &["the API is busy", "the cooldown is over"],
        );
        assert_eq!((world.events("alert").len(), &world.item(1)["failures"]), (0, &json!([])));
    });
}

#[test]
fn an_expired_login_or_a_spend_cap_alerts_once_and_resumes_by_itself() {
    let spend_cap = "You have reached your specified API usage limits. You will regain access on 2099-02-01 at 00:00 UTC.";
    sealed(|| {
        for (cause, status, kind, message) in [
            ("login", 401, "authentication_error", "OAuth token has expired."),
            ("billing", 400, "invalid_request_error", spend_cap),
        ] {
            let (mut world, broken) = (world(""), std::sync::Arc::new(AtomicBool::new(true)));
            let is_broken = broken.clone();
            world.serve(move |request| {
                if is_broken.load(SeqCst) {
                    api::error(status, kind, message)
                } else {
                    work(request)
                }
            });
            if cause == "login" {
                world.subscribe();
            }
            world.midwatch(&["run", "Task", "--detach"]).ok();
            assert_eq!(cooldown(&world)["cause"], cause);
            world.midwatch(&["resume"]).ok();
            wait_until("a probe to fail", || world.events("cooldown").len() >= 2);
            broken.store(false, SeqCst);
            if cause == "billing" {
                assert_eq!(world.status()["cooldown_until"], "2099-02-01T00:00:15Z");
                world.midwatch(&["resume"]).ok();
            }
            assert_eq!(
                (&world.wait_for_status(1, "done")["failures"], world.events("alert").len()),
                (&json!([]), 1)
            );
        }
    });
}

#[test]
fn paid_overage_pauses_unless_it_is_allowed_and_warnings_do_not() {
    sealed(|| {
        let mut world = world("");
        let api = world.serve(|request| {
            let (resets, healthy) = (unix_time() + 7200, request.item == "wrk_001");
            let (status, overage) =
                if healthy { ("allowed_warning", "rejected") } else { ("rejected", "allowed") };
            work(request).with_limits(&[
                ("status", &status),
                ("overage-status", &overage),
                ("reset", &resets),
                ("representative-claim", &"five_hour"),
            ])
        });
        world.subscribe();
        world.set("ANTHROPIC_API_KEY", "a-forgotten-key");
        assert_has(
            &world.midwatch(&["run", "Healthy", "--bounded"]).ok(),
            &["your subscription is used"],
        );
        assert_eq!(world.status()["projects"][0]["billing"], "subscription");

        world.midwatch(&["run", "On overage", "--detach"]).ok();
        assert_eq!((&cooldown(&world)["cause"], api.requests().len()), (&json!("overage"), 3));
        write(&world.repo.join("midwatch.yaml"), "budget: {overage: true}\n");
        world.midwatch(&["resume"]).ok();
        world.wait_for_status(2, "done");
    });
}

#[test]
fn the_weekly_reserve_stops_a_turn() {
    sealed(|| {
        let (mut world, resets) = (world(""), unix_time() + 400_000);
        let api = world.serve(move |request| {
            let used = 0.7 + 0.04 * request.round as f64;
            bash("true").with_limits(&[
                ("status", &"allowed"),
                ("7d-utilization", &used),
                ("7d-reset", &resets),
            ])
        });
        world.subscribe();
        world.midwatch(&["run", "Task", "--detach"]).ok();
        let item =
            wait_for("a hold", || Some(world.item(1)).filter(|item| !item["until"].is_null()));
        assert_has(item["reason"].as_str().unwrap(), &["the last 20% of the weekly quota is kept"]);
        assert_eq!(api.requests().len(), 4);
    });
}

#[test]
fn an_items_budget_holds_during_a_turn_with_the_daemon_down() {
    static DAEMON_IS_DOWN: AtomicBool = AtomicBool::new(false);
    sealed(|| {
        let mut world = world("budget: {item_usd: 1}");
        // Each of these costs $0.4002, and the model would go on for ever.
        let api = world.serve(|request| {
            wait_until("the daemon to be killed", || DAEMON_IS_DOWN.load(SeqCst));
            if request.prompts == 1 { bash("echo x >> a").with_tokens(100_000) } else { done() }
        });
        world.midwatch(&["run", "Task", "--detach"]).ok();
        wait_until("the first request", || !api.requests().is_empty());
        world.kill_daemon();
        DAEMON_IS_DOWN.store(true, SeqCst);
        wait_until("the runner to stop the turn", || {
            world.sh("cat ../midwatch/state/launches/*/spool.jsonl").contains("stopped")
        });

        assert_has(
            &world.midwatch(&["run", "--bounded"]).exits(1).out,
            &["wrk_001 waiting", "budget of $1"],
        );
        assert_eq!((api.requests().len(), &world.item(1)["cost_usd"]), (3, &json!(1.2006)));
        assert_has(&world.midwatch(&["retry", "1"]).exits(2).err, &["--usd 3"]);
        world.midwatch(&["retry", "1", "--usd", "3"]).ok();
        let item = world.wait_for_status(1, "done");
        assert_eq!(
            item["spend"],
            json!([{"step": "build/execute", "cost_usd": 1.2012, "tokens": 300_140}])
        );
        assert_eq!(
            (&item["cost_estimated"], &world.status()["account"]["last_day"]["cost_usd"]),
            (&json!(false), &json!(1.2012))
        );
    });
}

#[test]
fn a_full_context_is_handed_over_at_80_percent() {
    sealed(|| {
        let mut world = world("");
        let api = world.serve(|request| match request.round {
            _ if request.prompt.contains("Carrying on") => work(request),
            _ if request.body.contains("nearly full") => {
                report(json!({"status": "continue", "summary": "DONE-MARK", "next": "NEXT-MARK"}))
                    .with_tokens(165_000)
            }
            0 => bash("echo x > first").with_tokens(159_000),
            _ => bash("true").with_tokens(161_000),
        });
        world.midwatch(&["run", "TASK-MARK", "--bounded"]).ok();
        let requests = api.requests();
        let asked: Vec<_> =
            requests.iter().map(|request| request.body.contains("nearly full")).collect();
        assert_eq!((asked, requests[3].prompts), (vec![false, false, true, false, false], 1));
        assert_has(&requests[3].prompt, &["attempt 1", "TASK-MARK", "DONE-MARK", "NEXT-MARK"]);
        let file: Value =
            serde_json::from_str(&world.sh("cat .midwatch/items/wrk_001/continuation.json"))
                .unwrap();
        let fields = ["item", "stage", "step", "commit", "done", "next"]
            .map(|key| file[key].as_str().unwrap());
        assert_eq!(
            fields,
            [
                "wrk_001",
                "build",
                "execute",
                &world.sh("git rev-parse main"),
                "DONE-MARK",
                "NEXT-MARK"
            ]
        );
        assert_eq!(
            (&world.item(1)["continuations"], world.changed_files(1)),
            (&json!(1), vec!["a".into(), "first".into()])
        );
    });
}

#[test]
fn a_smaller_model_is_handed_over_before_it_compacts_even_if_it_ignores_the_request() {
    sealed(|| {
        let mut world = world("");
        // This model compacts at 167,000, so its hand-over comes at 127,000.
        let api = world.serve(|request| match request.prompt.contains("Carrying on") {
            true => done(),
            false => bash(&format!("echo {} > a", request.round))
                .with_tokens(if request.round < 2 { 126_000 } else { 128_000 }),
        });
        world.midwatch(&["run", "Task", "--bounded", "--model", "claude-haiku-4-5"]).ok();
        assert_eq!(
            api.requests().iter().position(|request| request.body.contains("nearly full")),
            Some(3)
        );
        assert_has(&api.requests().pop().unwrap().prompt, &["left no note", "Bash echo 5 > a"]);
    });
}

#[test]
fn a_deadline_winds_down_and_saves_the_work() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        let shown = world.midwatch(&["run", "Task", "--bounded", "--window", "4s"]).exits(1).out;
        assert_has(
            &shown,
            &[
                "wrk_001 paused",
                "refs/midwatch/rescue/wrk-001-task",
                "the run reached its deadline",
            ],
        );
        world.midwatch(&["run", "--bounded", "--until", "7am"]).ok();
        assert_eq!(world.changed_files(1), ["whole"]);
    });
}
