//! What is told, and when the outbox lets it go.

use jiff::SignedDuration;

use super::limits::{minutes, outage};
use super::*;

const HOOK: &str = "hook";

fn listening(items: usize, change: impl FnOnce(&mut Policy)) -> Night {
    Night::at_work(items, |policy| {
        (policy.notify.channels, policy.max_attempts) = (vec![HOOK.into()], 1);
        change(policy);
    })
}

impl Night {
    fn deliver(&mut self, result: Result<(), Undelivered>) -> Option<Letter> {
        self.apply(Input::Tick);
        let letter = self.state.projects[&PROJECT].run.outbox.lanes.get(HOOK)?.sending.clone()?;
        self.apply(Input::Delivered { lane: (PROJECT, HOOK.into()), result });
        Some(letter)
    }

    fn told(&mut self) -> Vec<(Topic, u32)> {
        std::iter::from_fn(|| self.deliver(Ok(())))
            .map(|letter| (letter.first.topic, letter.count))
            .collect()
    }
}

fn blocked() -> Outcome {
    report(json!({"status": "blocked"})).unwrap()
}

#[test]
fn each_kind_of_trouble_is_told_once_unless_it_is_switched_off() {
    let troubles = [
        (Outcome::Turn(TurnEnd::Crashed("killed".into())), Some(Topic::Crash)),
        (outage(Cause::UsageLimit, Some(minutes(60)), None), Some(Topic::RateLimit)),
        (outage(Cause::Busy, None, None), None),
        (outage(Cause::Login, None, None), Some(Topic::Stalled)),
        (Outcome::Broke("setup failed".into()), Some(Topic::Stalled)),
        (report(json!({"status": "failed"})).unwrap(), Some(Topic::ItemFailed)),
        (blocked(), Some(Topic::Question)),
    ];
    for (outcome, topic) in troubles {
        for muted in [vec![], Vec::from_iter(topic)] {
            let expected =
                Vec::from_iter(topic.filter(|_| muted.is_empty()).map(|topic| (topic, 1)));
            let mut night = listening(2, |policy| policy.notify.muted = muted);
            night.end_turn(1, outcome.clone());
            assert_eq!(night.told(), expected, "{outcome:?}");
        }
    }
}

#[test]
fn a_cap_that_holds_many_items_is_told_once() {
    let mut night = listening(3, |policy| policy.budget.day_usd = 3.0);
    night.record(ItemId(1), Record::Settled(Spend { usd: 3.0, tokens: 1 }));
    (1..=3).for_each(|number| night.end_turn(number, Outcome::Turn(TurnEnd::Stopped)));
    assert_eq!(night.told(), [(Topic::BudgetReached, 1)]);
    night.now = minutes(30);
    assert_eq!(night.told(), []);
}

#[test]
fn repeats_are_gathered_and_go_out_together() {
    let mut night = listening(5, |_| {});
    (1..=4).for_each(|number| night.end_turn(number, blocked()));
    assert_eq!(night.told(), [(Topic::Question, 1)]);
    night.now = night.apply(Input::Tick).wake_at.unwrap();
    assert_eq!((night.now, night.told()), (minutes(5), vec![(Topic::Question, 3)]));
    night.end_turn(5, blocked());
    night.settle();
    assert_eq!(night.told(), [(Topic::Question, 1), (Topic::RunComplete, 1)]);
}

#[test]
fn a_failed_letter_is_tried_for_ever_and_blocks_no_other() {
    let mut night = listening(3, |_| {});
    night.end_turn(1, blocked());
    night.end_turn(2, Outcome::Broke(String::new()));
    let (mut waits, mut topics) = (Vec::new(), Vec::new());
    for stated in [0, 100, 0, 0, 0, 0, 0, 0, 0] {
        let failure =
            Undelivered { why: "500".into(), retry_after: Some(SignedDuration::from_secs(stated)) };
        topics.push(night.deliver(Err(failure)).unwrap().first.topic);
        let next = night.apply(Input::Tick).wake_at.unwrap();
        waits.push(std::mem::replace(&mut night.now, next).duration_until(next).as_secs());
    }
    assert_eq!(waits, [1, 100, 9, 27, 81, 243, 729, 900, 900]);
    assert_eq!(topics[..2], [Topic::Question, Topic::Stalled]);
    assert_eq!(night.told().len(), 2);
}

#[test]
fn a_deadline_is_reported_once_work_is_saved_and_a_stop_is_not() {
    let mut night = listening(1, |_| {});
    night.command(Command::Start { project: PROJECT, bounded: false, deadline: Some(minutes(9)) });
    night.now = minutes(9);
    assert_eq!(night.told(), []);
    night.settle();
    assert_eq!(night.told(), [(Topic::RunComplete, 1)]);

    let mut night = listening(1, |_| {});
    night.command(Command::Stop(PROJECT));
    night.settle();
    assert_eq!(night.told(), []);
}

#[test]
fn digests_follow_their_schedule_and_end_after_the_run() {
    let config = Config::parse("notify: {digest: '07:00'}", Path::new("")).unwrap();
    let mut night = listening(1, |policy| policy.notify.digest = config.policy().notify.digest);
    assert_eq!(night.apply(Input::Tick).wake_at, Some(minutes(7 * 60)));
    // Those that were missed in a long sleep come as one.
    night.now = minutes(72 * 60);
    assert_eq!(night.told(), [(Topic::Digest, 1)]);
    night.command(Command::Stop(PROJECT));
    night.now = night.apply(Input::Tick).wake_at.unwrap();
    assert_eq!((night.now, night.told()), (minutes(79 * 60), vec![(Topic::Digest, 1)]));
    assert_eq!(night.apply(Input::Tick).wake_at, None);
}

#[test]
fn letters_stay_with_their_channel_unless_it_is_corrected() {
    for (channels, expected) in [
        (["new", HOOK].as_slice(), vec![HOOK]),
        (&["new"], vec!["new"]),
        (&["new", "other"], vec![]),
    ] {
        let mut night = listening(2, |_| {});
        night.end_turn(1, blocked());
        night.deliver(Err(Undelivered { why: "404".into(), retry_after: None }));
        let mut policy = night.state.projects[&PROJECT].policy.clone();
        policy.notify.channels = channels.iter().map(|name| name.to_string()).collect();
        night.now = minutes(1);
        night.apply(Input::Configured { project: PROJECT, policy: policy.into() });
        let lanes = &night.state.projects[&PROJECT].run.outbox.lanes;
        assert_eq!(
            Vec::from_iter(
                lanes.iter().filter(|(_, lane)| lane.sending.is_some()).map(|(name, _)| name)
            ),
            expected
        );
    }
}
