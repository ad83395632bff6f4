//! An item's way through its pipeline, and the order of the queue.

use jiff::SignedDuration;

use super::*;

#[test]
fn a_small_item_takes_four_turns_and_logs_each_skip() {
    let mut night = one("full");
    night.run(|item, order| {
        at(item, order, "validate").then(|| report(json!({"size": "small"})))?
    });
    assert_eq!(night.steps(), ["validate", "execute", "code-review", "prepare-pr"]);
    assert_eq!(
        night.item(1).decisions.iter().filter(|(_, decision)| decision.chose == "skip").count(),
        9
    );
    assert_eq!((&night.item(1).status, night.item(1).pipeline.steps.len()), (&Status::Done, 16));
}

#[test]
fn checks_do_not_run_twice_on_one_tree() {
    let mut night = one("full");
    night.run(|_, _| None);
    assert_eq!((night.turns.len(), night.checks), (12, 1));
}

#[test]
fn the_users_acceptance_text_wins_then_the_tasks_own() {
    let mut night = Night::new(1);
    night.add("full", Spec { accept: Some("given".into()), ..Spec::default() });
    night.add(
        "full",
        Spec { task: "Do it\n\n**Done when:**\nin the task\n# Notes\nx".into(), ..Spec::default() },
    );
    night.add("full", Spec::default());
    night.run(|item, order| {
        at(item, order, "validate").then(|| report(json!({"acceptance": "written"})))?
    });
    assert_eq!(
        [1, 2, 3].map(|n| night.item(n).acceptance.clone().unwrap()),
        ["given", "in the task", "written"]
    );
}

#[test]
fn items_go_by_priority_then_size_then_age() {
    let mut night = Night::new(1);
    let items =
        [("large", 0), ("medium", 0), ("small", 0), ("medium", 0), ("large", 1), ("small", -1)];
    for (size, priority) in items {
        night.add("full", Spec { task: size.into(), priority, ..Spec::default() });
    }
    night.run(|item, order| {
        at(item, order, "validate").then(|| report(json!({"size": item.spec.task})))?
    });
    let built =
        night.turns.iter().filter(|(_, step, _)| step == "build/execute").map(|(item, ..)| *item);
    assert_eq!(built.collect::<Vec<_>>(), [5, 3, 2, 4, 1, 6]);
}

#[test]
fn no_more_than_workers_run_at_once() {
    let mut night = Night::new(2);
    (0..5).for_each(|_| night.add("task", Spec::default()));
    night.run(|_, _| None);
    let change = |(_, event): &(_, Event)| {
        i32::from(matches!(event, Event::WorkerLaunched { .. }))
            - i32::from(matches!(event, Event::WorkerEnded { .. }))
    };
    let most = night
        .events
        .iter()
        .map(change)
        .fold((0, 0), |(now, most), by| (now + by, most.max(now + by)));
    assert_eq!(most, (0, 2));
}

#[test]
fn a_review_sends_work_back_three_times_then_the_item_fails() {
    let blocking = || report(json!({"findings": [{"severity": "blocking", "text": "wrong"}]}));
    let mut night = one("quick");
    night.run(|item, order| at(item, order, "review").then(blocking)?);
    assert_eq!(night.steps(), ["execute", "code-review"].repeat(4));
    assert!(matches!(night.item(1).status, Status::Failed(_)));
    assert_eq!((night.item(1).failures.len(), night.item(1).attempts), (4, 0));

    let mut night = one("full");
    night.run(|item, order| (at(item, order, "pr-review") && item.rounds == 0).then(blocking)?);
    assert_eq!(night.steps()[11..], ["pr-review", "fix-pr", "pr-review"]);
    assert_eq!((&night.item(1).status, night.checks), (&Status::Done, 2));
}

#[test]
fn a_check_added_late_runs_before_shipping() {
    let mut night = one("quick");
    night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
    while night.item(1).step().purpose() != Some(Purpose::Review) {
        night.step(&mut |_, _| None);
    }
    night.configure(1, &["test", "lint"]);
    night.run(|item, order| match order {
        Order::Check(commands) if item.detour.is_none() => Some(checked(commands, 1)),
        _ => None,
    });
    assert_eq!(night.steps(), ["execute", "code-review", "execute"]);
    assert_eq!(
        (&night.item(1).status, night.item(1).passed()),
        (&Status::Done, &["test".into(), "lint".into()][..])
    );
}

#[test]
fn done_with_no_change_needs_a_reason() {
    for (fields, done) in [
        (json!({"evidence": "it works"}), false),
        (json!({"no_change_needed": "it was there"}), true),
    ] {
        let mut night = one("task");
        night.run(|_, order| match order {
            Order::Turn => report(fields.clone()),
            Order::Commit { .. } => Some(Outcome::Committed(snapshot(0))),
            _ => None,
        });
        assert_eq!((night.item(1).status == Status::Done, night.checks), (done, u32::from(done)));
    }
}

#[test]
fn a_blocked_item_steps_aside() {
    let mut night = one("task");
    night.add("task", Spec::default());
    let blocked =
        || report(json!({"status": "blocked", "question": "Which?", "options": ["a", "b"]}));
    night.run(|item, order| (item.id.0 == 1 && *order == Order::Turn).then(blocked)?);
    assert_eq!(night.item(1).status.reason().unwrap(), "Which? (options: a; b)\nContext: Summary");
    assert_eq!(night.item(2).status, Status::Done);
}

#[test]
fn a_crash_loop_backs_off_and_stalls_with_no_attempt_spent() {
    let mut night = one("task");
    night.run(|_, order| {
        (*order == Order::Turn).then(|| Outcome::Turn(TurnEnd::Crashed("killed".into())))
    });
    assert_eq!((night.turns.len(), night.item(1).attempts), (5, 0));
    assert_eq!(night.item(1).status, Status::Stalled("killed (5 times in one step)".into()));
    assert_eq!(night.now, Timestamp::UNIX_EPOCH + SignedDuration::from_secs(42));
}

#[test]
fn a_report_that_crosses_a_pause_is_kept_and_a_repeated_one_is_not() {
    let (mut night, id) = (one("task"), ItemId(1));
    night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
    while night.item(1).worker.as_ref().unwrap().order != Some(Order::Turn) {
        night.step(&mut |_, _| None);
    }
    let order = night.item(1).worker.as_ref().unwrap().last_order;
    night.command(Command::Pause(id));
    let finished = Record::Finished { order, outcome: report(json!({})).unwrap() };
    assert_eq!(night.record(id, finished.clone()).events.len(), 1);
    assert_eq!(night.record(id, finished).events.len(), 0);
    assert_eq!(night.item(1).status, Status::Paused(PausedBy::Item));
    night.command(Command::Resume(id));
    night.run(|_, _| None);
    assert_eq!((&night.item(1).status, night.turns.len()), (&Status::Done, 0));
}

#[test]
fn names_from_a_task() {
    for (text, title, branch) in [
        ("\n# Fix the parser\nmore", "Fix the parser", "midwatch/wrk-001-fix-the-parser"),
        ("#42 is back", "#42 is back", "midwatch/wrk-001-42-is-back"),
        ("日本語\x1b", "日本語 ", "midwatch/wrk-001"),
        (
            "Add a --json flag to the export command",
            "Add a --json flag to the export command",
            "midwatch/wrk-001-add-a-json-flag-to-the-export",
        ),
    ] {
        let item = Item::new(
            ItemId(1),
            PROJECT,
            Spec { title: task::title(text), ..Spec::default() },
            Arc::default(),
        );
        assert_eq!((&*item.spec.title, &*task::branch_name(&item)), (title, branch));
    }
    assert_eq!(
        ["7", "wrk_007", "WRK-7", "wrk7"].map(|id| id.parse()),
        [const { Ok(ItemId(7)) }; 4]
    );
}
