//! A person's word, when it crosses the agent's.

use super::*;

#[test]
fn a_done_that_crosses_a_cancel_is_verified_and_buys_no_further_turn() {
    for (pipeline, exit, status) in
        [("task", 0, "done"), ("quick", 0, "cancelled"), ("task", 1, "cancelled")]
    {
        let mut night = one(pipeline);
        night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
        night.settle();
        night.command(Command::Cancel(ItemId(1)));
        let order = night.item(1).worker.as_ref().unwrap().last_order;
        night.record(ItemId(1), Record::Finished { order, outcome: report(json!({})).unwrap() });
        night.run(|_, order| {
            if let Order::Check(commands) = order { Some(checked(commands, exit)) } else { None }
        });
        assert_eq!(
            (night.item(1).status.name(), night.item(1).passed().len(), night.turns.len()),
            (status, usize::from(exit == 0), 0)
        );
    }
}

#[test]
fn a_question_gets_one_try_at_the_playbook_and_then_waits_for_days() {
    let mut night = Night::at_work(1, |policy| policy.has_playbook = true);
    for _ in 0..2 {
        assert_eq!(night.prompted(), [1]);
        night.end_turn(1, report(json!({"status": "blocked"})).unwrap());
    }
    night.settle();
    assert_eq!(night.apply(Input::Tick).wake_at, None);
    night.now += jiff::SignedDuration::from_hours(24 * 9);
    night.command(Command::Reply(ItemId(1), Reply::Answer("This one".into())));
    night.settle();
    // An agent that is lost may not have kept the answer, so it is told again.
    night.end_turn(1, Outcome::Turn(TurnEnd::Crashed(String::new())));
    assert_eq!(
        (night.prompted(), night.item(1).has_unheard(), night.item(1).attempts),
        (vec![1], true, 0)
    );
}

fn asking(status: &str) -> Night {
    let mut night = Night::at_work(1, |_| {});
    night.add("task", Spec::default());
    let call =
        Call { tool: "Bash".into(), input: "{}".into(), shown: "x".into(), outside_sandbox: true };
    night.record(
        ItemId(1),
        Record::Denied { tool: "Bash".into(), input: "x".into(), call: Some(call) },
    );
    night.end_turn(1, report(json!({"status": status})).unwrap());
    night.settle();
    night
}

#[test]
fn an_approval_does_not_outlive_a_cancel() {
    let mut night = asking("approval_needed");
    night.command(Command::Reply(ItemId(1), Reply::Approve));
    assert!(night.item(1).grant.is_some());
    night.command(Command::Cancel(ItemId(1)));
    assert_eq!(night.item(1).grant, None);
}

#[test]
fn handing_back_neither_answers_a_question_nor_undoes_a_stop() {
    let mut night = asking("blocked");
    let asked = night.item(1).status.clone();
    [1, 2].into_iter().for_each(|id| night.command(Command::Take(ItemId(id))));
    night.command(Command::Stop(PROJECT));
    [1, 2].into_iter().for_each(|id| night.command(Command::HandBack(ItemId(id))));
    assert_eq!((&night.item(1).status, night.item(2).status.name()), (&asked, "paused"));
    assert_eq!(night.state.projects[&PROJECT].run.mode, Mode::Stopped);
}

#[test]
fn an_answer_starts_only_its_own_item_and_run_starts_the_rest() {
    let mut night = asking("blocked");
    night.command(Command::PauseProject(PROJECT));
    night.settle();
    night.command(Command::Reply(ItemId(1), Reply::Answer("Yes".into())));
    assert_eq!([1, 2].map(|id| night.item(id).status.name()), ["running", "paused"]);
    night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
    assert_eq!(night.item(2).status.name(), "queued");
}
