//! Cooldowns, budgets, deadlines, hand-overs and quiet runners.

use jiff::SignedDuration;

use super::*;

pub(super) fn minutes(count: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(count)
}

pub(super) fn outage(cause: Cause, resets: Option<Timestamp>, model: Option<&str>) -> Outcome {
    let outage = Outage {
        agent: Default::default(),
        cause,
        resets,
        model: model.map(String::from),
        message: String::new(),
    };
    Outcome::Turn(TurnEnd::Unavailable(outage))
}

impl Night {
    /// That many `task` items, each with its prompt out.
    pub(super) fn at_work(items: usize, change: impl FnOnce(&mut Policy)) -> Night {
        let mut night = Night::new(items);
        let mut policy = night.state.projects[&PROJECT].policy.clone();
        change(&mut policy);
        night.apply(Input::Configured { project: PROJECT, policy: policy.into() });
        (0..items).for_each(|_| night.add("task", Spec::default()));
        night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
        night.settle();
        night
    }

    /// Carries out every order but the turns.
    pub(super) fn settle(&mut self) {
        let pending = |item: &&Item| {
            item.worker.as_ref().is_some_and(|w| {
                w.ending.is_some() || w.order.as_ref().is_some_and(|o| *o != Order::Turn)
            })
        };
        while let Some(item) = self.state.items.values().find(pending).cloned() {
            self.serve(&item, &mut |_, _| None);
        }
    }

    pub(super) fn prompted(&self) -> Vec<u32> {
        let in_turn = |item: &&Item| {
            item.worker.as_ref().is_some_and(|worker| worker.order == Some(Order::Turn))
        };
        self.state.items.values().filter(in_turn).map(|item| item.id.0).collect()
    }

    pub(super) fn end_turn(&mut self, number: u32, outcome: Outcome) {
        let order = self.item(number).worker.as_ref().unwrap().last_order;
        self.record(ItemId(number), Record::Finished { order, outcome });
        self.settle();
    }

    fn spend(&mut self, number: u32, usd: f64) {
        self.record(
            ItemId(number),
            Record::Estimated { spend: Spend { usd, tokens: 1 }, complete: true },
        );
    }

    fn quota(&mut self, week: f64, five_hour: f64) {
        let usage = |used, resets| Some(Usage { used, resets: minutes(resets) });
        let quota = Quota { week: usage(week, 5000), five_hour: usage(five_hour, 300) };
        self.record(ItemId(1), Record::Quota { quota, overage: None });
    }

    /// Sleeps until the engine asked to be woken.
    fn wake(&mut self) -> Timestamp {
        self.now = self.apply(Input::Tick).wake_at.unwrap();
        self.apply(Input::Tick);
        self.settle();
        self.now
    }

    fn count(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        self.events.iter().filter(|(_, event)| wanted(event)).count()
    }
}

const STOPPED: Outcome = Outcome::Turn(TurnEnd::Stopped);

#[test]
fn one_probe_goes_out_every_half_hour_and_at_the_reset() {
    let limit = || outage(Cause::UsageLimit, Some(minutes(70)), None);
    let mut night = Night::at_work(3, |_| {});
    night.end_turn(1, limit());
    // These two began before the cooldown, so they neither lift it nor move it.
    night.spend(2, 0.1);
    night.end_turn(2, outage(Cause::UsageLimit, Some(minutes(999)), None));
    night.end_turn(3, limit());
    assert_eq!(
        night.item(2).held.as_ref().unwrap().until,
        Some(minutes(70) + SignedDuration::from_secs(15))
    );
    for probe in [30, 60] {
        assert_eq!(night.prompted(), [0; 0]);
        assert_eq!((night.wake(), night.prompted()), (minutes(probe), vec![1]));
        night.end_turn(1, limit());
    }
    assert_eq!(
        (night.wake(), night.prompted()),
        (minutes(70) + SignedDuration::from_secs(15), vec![1])
    );
    night.spend(1, 0.1);
    assert_eq!(night.prompted(), [1, 2, 3]);
    assert!(night.state.items.values().all(|item| item.attempts == 0));
}

#[test]
fn resume_forces_a_probe_and_a_reset_that_has_passed_is_probed_soon() {
    let mut night = Night::at_work(1, |_| {});
    night.end_turn(1, outage(Cause::UsageLimit, Some(minutes(-20)), None));
    assert!(night.wake() < minutes(1));
    night.end_turn(1, outage(Cause::UsageLimit, Some(minutes(300)), None));
    night.command(Command::Start { project: PROJECT, bounded: true, deadline: None });
    assert_eq!(night.prompted(), [0; 0]);
    night.command(Command::ResumeProject(PROJECT));
    assert_eq!(night.prompted(), [1]);
}

#[test]
fn a_limit_on_one_model_frees_the_slot_for_another() {
    let mut night = Night::at_work(1, |_| {});
    night.add("task", Spec::default());
    night.add("task", Spec { model: Some("sonnet".into()), ..Spec::default() });
    night.end_turn(1, outage(Cause::UsageLimit, Some(minutes(10)), Some("opus")));
    assert_eq!(night.prompted(), [3]);
    night.spend(3, 0.1);
    night.end_turn(3, report(json!({})).unwrap());
    assert_eq!(night.prompted(), [0; 0], "another model's response lifts nothing");
    night.wake();
    assert_eq!(night.prompted(), [1]);
}

#[test]
fn outages_back_off_and_a_lost_login_alerts_once() {
    for (cause, longest, alerts) in
        [(Cause::Busy, 5, 0), (Cause::Login, 30, 1), (Cause::Billing, 30, 1)]
    {
        let (mut night, mut waits) = (Night::at_work(1, |_| {}), Vec::new());
        for _ in 0..12 {
            night.end_turn(1, outage(cause, None, None));
            let before = night.now;
            waits.push(before.duration_until(night.wake()).as_secs_f64());
        }
        let longest = f64::from(longest * 60);
        assert!(
            waits[..5].is_sorted()
                && waits[0] < 7.0
                && (longest..=longest * 1.25).contains(&waits[11]),
            "{waits:?}"
        );
        assert_eq!(
            (night.count(|event| matches!(event, Event::Alert { .. })), night.item(1).attempts),
            (alerts, 0)
        );
    }
}

#[test]
fn an_item_at_its_budget_waits_until_retry_raises_it() {
    let mut night = Night::at_work(1, |_| {});
    night.spend(1, 25.5);
    night.end_turn(1, STOPPED);
    assert_eq!(night.item(1).status, Status::Waiting(WaitingOn::Budget(25.0)));
    let retry = |usd| Input::Command(Command::Retry { item: ItemId(1), usd });
    assert!(matches!(night.state.apply(retry(None), night.now), Err(Refusal::OverBudget { .. })));
    night.apply(retry(Some(30.0)));
    night.settle();
    assert_eq!(night.item(1).worker.as_ref().unwrap().permit.as_ref().unwrap().allowance.usd, 4.5);
}

#[test]
fn the_days_budget_is_shared_out_and_rolls() {
    let mut night = Night::at_work(3, |policy| {
        (policy.budget.day_usd, policy.budget.window_usd) = (12.0, Some(9.0))
    });
    let allowed =
        |item: &Item| item.worker.as_ref().unwrap().permit.as_ref().unwrap().allowance.usd;
    assert_eq!(night.state.items.values().map(allowed).sum::<f64>(), 9.0);
    for (usd, hours) in [(3.0, 5), (1.0, 24)] {
        (1..=3).for_each(|number| night.spend(number, usd));
        (1..=3).for_each(|number| night.end_turn(number, STOPPED));
        assert_eq!(
            (night.prompted().len(), night.wake(), night.prompted().len()),
            (0, minutes(hours * 60), 3)
        );
    }
}

#[test]
fn a_subscription_keeps_to_its_share_and_leaves_a_reserve() {
    let subscribed = || Night::at_work(1, |policy| policy.billing = Billing::Subscription);
    let held_until = |night: &mut Night| {
        night.end_turn(1, STOPPED);
        night.item(1).held.as_ref().and_then(|held| held.until)
    };
    let mut night = subscribed();
    night.quota(0.1, 0.9);
    night.now = minutes(120);
    night.quota(0.35, 0.9);
    night.quota(0.45, 0.9);
    assert_eq!(held_until(&mut night), None, "what went during the gap was the user's own use");
    night.quota(0.65, 0.9);
    assert_eq!(held_until(&mut night), Some(minutes(120 + 24 * 60)));

    let mut night = subscribed();
    night.quota(0.8, 0.0);
    assert_eq!(held_until(&mut night), Some(minutes(5000)));

    // The 5-hour window is kept only if it is still open when the run ends.
    for (deadline, held) in [(400, None), (200, Some(minutes(300)))] {
        let mut night = subscribed();
        night.command(Command::Start {
            project: PROJECT,
            bounded: true,
            deadline: Some(minutes(deadline)),
        });
        night.quota(0.1, 0.85);
        assert_eq!(held_until(&mut night), held);
    }
}

#[test]
fn a_killed_turn_keeps_its_estimate_and_is_marked() {
    let mut night = Night::at_work(2, |_| {});
    (1..=2).for_each(|number| night.spend(number, 1.0));
    night.record(ItemId(1), Record::Settled(Spend { usd: 0.75, tokens: 9 }));
    (1..=2).for_each(|number| {
        night.end_turn(number, Outcome::Turn(TurnEnd::Crashed("killed".into())))
    });
    assert_eq!(
        [1, 2].map(|n| (night.item(n).spent().usd, night.item(n).cost_estimated)),
        [(0.75, false), (1.0, true)]
    );
    assert_eq!(night.state.account.ledger.last_day(night.now), Spend { usd: 1.75, tokens: 10 });
}

#[test]
fn hand_overs_are_bounded_only_when_they_make_no_progress() {
    for (progresses, status) in [(true, "done"), (false, "failed")] {
        let (mut night, mut turns) = (one("task"), 0);
        night.run(|_, order| match order {
            Order::Turn if turns < 20 => {
                turns += 1;
                report(json!({"status": "continue"}))
            }
            Order::TakeStock if progresses => Some(Outcome::TookStock(Progress {
                tree: turns.to_string(),
                changed: Vec::new(),
                recent: Vec::new(),
                setup: None,
            })),
            _ => None,
        });
        assert_eq!(
            (night.item(1).status.name(), night.turns.len()),
            (status, if progresses { 21 } else { 12 })
        );
    }
}

#[test]
fn a_quiet_runner_is_stalled_and_left_alone_and_goes_on_if_it_returns() {
    let mut night = Night::at_work(1, |_| {});
    night.add("task", Spec::default());
    let worker = night.item(1).worker.clone().unwrap();
    let beat = |heard| Input::Heartbeat { item: ItemId(1), launch: worker.launch.clone(), heard };
    night.apply(beat(false));
    night.settle();
    assert_eq!((night.item(1).status.name(), night.prompted()), ("stalled", vec![1, 2]));
    night.apply(beat(true));
    assert_eq!((&night.item(1).status, &night.item(1).worker), (&Status::Running, &Some(worker)));
}

#[test]
fn losing_tmux_never_stalls_an_item() {
    let mut night = Night::at_work(1, |_| {});
    for _ in 0..50 {
        night.record(ItemId(1), Record::HungUp);
        let launch = night.item(1).worker.as_ref().unwrap().launch.clone();
        night.apply(Input::Gone { item: ItemId(1), launch, problem: None });
        night.settle();
        assert_eq!(night.prompted(), [1]);
    }
}

#[test]
fn three_items_in_a_row_that_end_for_one_cause_pause_the_project() {
    for (same, paused) in [(true, 2), (false, 0)] {
        let mut night = Night::new(1);
        (0..5).for_each(|_| night.add("task", Spec::default()));
        let cause = |item: &Item| {
            if same { format!("no npm in {}", item.id) } else { "x".repeat(item.id.0 as usize) }
        };
        night.run(|item, order| (*order == Order::Open).then(|| Outcome::Broke(cause(item))));
        assert_eq!(
            night.state.items.values().filter(|item| item.status.name() == "paused").count(),
            paused
        );
    }
}

#[test]
fn an_agent_that_dies_after_each_response_is_a_crash_loop_too() {
    let (mut night, mut turns) = (Night::at_work(1, |_| {}), 0);
    while night.item(1).status == Status::Running {
        if night.prompted().is_empty() {
            night.wake();
        }
        night.spend(1, 0.01);
        night.end_turn(1, Outcome::Turn(TurnEnd::Crashed("killed".into())));
        turns += 1;
    }
    assert_eq!((turns, night.item(1).status.name(), night.item(1).attempts), (14, "stalled", 0));
}

#[test]
fn overage_holds_only_the_projects_that_forbid_it() {
    let mut night = Night::at_work(1, |_| {});
    night.end_turn(1, outage(Cause::Overage, Some(minutes(300)), None));
    let (other, mut policy) = (ProjectId(2), night.state.projects[&PROJECT].policy.clone());
    policy.budget.overage = true;
    night.apply(Input::Configured { project: other, policy: policy.into() });
    let item =
        NewItem { spec: Spec::default(), pipeline: night.item(1).pipeline.clone(), after: None };
    night.command(Command::Add { project: other, items: vec![item] });
    night.command(Command::ResumeProject(other));
    night.settle();
    night.spend(2, 0.1);
    assert_eq!(night.prompted(), [2]);
}

#[test]
fn only_so_many_checks_run_at_once() {
    let mut night = Night::at_work(3, |policy| policy.parallel_checks = 2);
    for number in 1..=3 {
        for _ in ["turn", "commit"] {
            night.serve(&night.item(number).clone(), &mut |_, _| None);
        }
    }
    let checking = |night: &Night| {
        [1, 2, 3]
            .map(|n| matches!(night.item(n).worker.as_ref().unwrap().order, Some(Order::Check(_))))
    };
    assert_eq!(checking(&night), [true, true, false]);
    night.serve(&night.item(1).clone(), &mut |_, _| None);
    assert_eq!(checking(&night), [false, true, true]);
}
