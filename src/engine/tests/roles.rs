//! A team, when its settings or its project's state change under it.

use jiff::SignedDuration;

use super::*;

const TEAM: &str = "
chains: {usd: 1}
roles: {one: {instructions: x}, chair: {instructions: x}}
triggers:
  ask: {command: x, task: x, role: one}
  meet: {command: x, task: x, meeting: {roles: [one], summary: chair}}";

impl Night {
    fn with_team(&mut self, text: &str) {
        let config = Config::parse(text, Path::new("")).unwrap();
        let policy =
            Policy { team: config.team(&jiff::tz::TimeZone::UTC, false), ..config.policy() };
        self.apply(Input::Configured { project: PROJECT, policy: policy.into() });
    }

    fn fire(&mut self, name: &str) {
        let cause = Heard::Trigger { name: name.into(), data: String::new(), is_trusted: true };
        self.command(Command::Fire(PROJECT, Firing { key: name.into(), cause }));
    }
}

fn standing() -> Night {
    let mut night = Night::new(1);
    night.with_team(TEAM);
    night.command(Command::Start { project: PROJECT, bounded: false, deadline: None });
    night
}

#[test]
fn a_meetings_time_does_not_run_during_a_pause() {
    let mut night = standing();
    night.command(Command::PauseProject(PROJECT));
    night.fire("meet");
    night.now += SignedDuration::from_hours(9);
    night.apply(Input::Tick);
    night.command(Command::ResumeProject(PROJECT));
    assert_eq!([1, 2].map(|id| night.item(id).status.name()), ["queued", "running"]);
    night.now += SignedDuration::from_mins(30);
    night.apply(Input::Tick);
    assert_eq!(night.item(1).status.name(), "running");
}

#[test]
fn a_role_that_was_removed_gets_no_turn() {
    let mut night = standing();
    night.fire("ask");
    night.with_team("");
    night.settle();
    assert_eq!((night.item(1).status.name(), night.prompted()), ("stalled", vec![]));
}

#[test]
fn a_chain_stops_when_its_money_is_spent() {
    let mut night = standing();
    night.fire("ask");
    for (id, left) in [(1, 1.0), (2, 0.5)] {
        night.settle();
        assert_eq!(
            night.item(id).worker.as_ref().unwrap().permit.as_ref().unwrap().allowance.usd,
            left
        );
        night.record(ItemId(id), Record::Settled(Spend { usd: 0.5, tokens: 1 }));
        night.end_turn(id, report(json!({"status": "continue"})).unwrap());
    }
    assert_eq!(night.item(3).status, Status::Waiting(WaitingOn::Go(Go::ChainLimit)));
}
