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
