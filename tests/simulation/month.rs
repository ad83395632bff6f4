//! A seeded month of roles, schedules and meetings, across a change of the clocks.
//!
//! Agents fail, hang, compact and pass work round in circles. Runners die, and the daemon is down for hours.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use midwatch::config::Config;
use midwatch::engine::*;
use serde_json::json;

const PROJECT: ProjectId = ProjectId(1);
const CONFIG: &str = "
budget: {day_usd: 100000}
chains: {max_hops: 4}
slack: {users: U1, channel: C1}
roles:
  one: {instructions: x, hands_to: two, max_compactions: 2}
  two: {instructions: x, hands_to: one, mode: resident}
  chair: {instructions: x, mode: per-task}
triggers:
  night: {cron: '30 2 * * *', role: one, task: x}
  often: {cron: '*/20 * * * *', role: two, task: x}
  daily: {cron: '0 9 * * 1-5', task: x, meeting: {roles: [one, two], summary: chair}}
  month-end: {cron: '0 17 L * *', timezone: Asia/Tokyo, role: chair, task: x}
  hook: {command: x, role: one, task: x}";

struct Month {
    state: State,
    now: Timestamp,
    wake_at: Option<Timestamp>,
    random: fastrand::Rng,
    /// When each running turn ends.
    turns: BTreeMap<ItemId, Timestamp>,
    fired: BTreeMap<String, Vec<Timestamp>>,
    /// The latest message that each role has begun.
    begun: BTreeMap<String, ItemId>,
    seen: BTreeMap<String, usize>,
}

impl Month {
    fn apply(&mut self, input: Input) {
        let changes = self.state.apply(input, self.now).unwrap();
        self.wake_at = changes.wake_at;
        for (_, id, event) in &changes.events {
            let item = id.map(|id| &self.state.items[&id]);
            match (event, item) {
                (Event::Fired { trigger }, _) => {
                    self.fired.entry(trigger.clone()).or_default().push(self.now)
                }
                (Event::StepStarted { .. }, Some(item))
                    if item.spec.hands_over.is_none() && item.gathering.is_none() =>
                {
                    let before = self.begun.insert(item.role().unwrap().into(), item.id);
                    assert!(before <= Some(item.id), "{} overtook {}", before.unwrap(), item.id);
                }
                (Event::Added { .. }, Some(item)) => {
                    *self
                        .seen
                        .entry(format!("{:?} {:?}", item.spec.hands_over, item.spec.hold))
                        .or_default() += 1
                }
                (Event::RoleReleased { role }, _) => {
                    *self.seen.entry(format!("released {role}")).or_default() += 1
                }
                _ => {}
            }
        }
        for (_, notice) in
            changes.notices.iter().filter(|(_, notice)| notice.topic == Topic::Meeting)
        {
            *self
                .seen
                .entry(format!("missing {}", notice.cause.contains("No report came")))
                .or_default() += 1;
        }
        self.state.forget_finished();
        for role in ["one", "two", "chair"] {
            let own = || self.state.items.values().filter(|item| item.role() == Some(role));
            assert!(
                own()
                    .filter(|item| item.worker.is_some() || item.status == Status::Running)
                    .count()
                    <= 1,
                "{role} has two agents"
            );
            let is_often = |item: &&Item| {
                item.chain.as_ref().is_some_and(|chain| chain.trigger == "often")
                    && !item.needs_go()
                    && !item.status.is_finished()
            };
            assert!(own().filter(is_often).count() <= 1, "a schedule overlaps itself");
        }
    }

    /// Does one thing that a runner or a channel would do now. Returns whether there was any.
    fn serve(&mut self) -> bool {
        let lanes = &self.state.projects[&PROJECT].run.outbox.lanes;
        if let Some((channel, _)) = lanes.iter().find(|(_, lane)| lane.sending.is_some()) {
            self.apply(Input::Delivered { lane: (PROJECT, channel.clone()), result: Ok(()) });
            return true;
        }
        for (item, worker) in self
            .state
            .items
            .values()
            .filter_map(|item| Some((item.clone(), item.worker.clone()?)))
            .collect::<Vec<_>>()
        {
            let finished = |outcome| Record::Finished { order: worker.last_order, outcome };
            let records = match (worker.ending, &worker.order) {
                _ if worker.closed || self.random.u32(..400) == 0 => {
                    self.turns.remove(&item.id);
                    self.apply(Input::Gone { item: item.id, launch: worker.launch, problem: None });
                    return true;
                }
                (Some(ending), _) => vec![Record::Closed(ending)],
                (_, Some(Order::Open)) => {
                    vec![Record::Started { pid: 1, pane: None }, finished(Outcome::Entered)]
                }
                (_, Some(_)) => {
                    let minutes = if self.random.u32(..60) == 0 { 45 } else { 1 };
                    if *self
                        .turns
                        .entry(item.id)
                        .or_insert(self.now + SignedDuration::from_mins(minutes))
                        > self.now
                    {
                        continue;
                    }
                    self.turns.remove(&item.id);
                    let session = item.session().cloned().unwrap_or(SessionId(item.id.to_string()));
                    let compaction = (self.random.u32(..12) == 0).then_some(Record::Compacted);
                    [Record::Session(session)]
                        .into_iter()
                        .chain(compaction)
                        .chain([finished(Outcome::Turn(self.turn_end(&item)))])
                        .collect()
                }
                (None, None) => continue,
            };
            self.apply(Input::Read {
                item: item.id,
                launch: worker.launch,
                records,
                cursor: worker.cursor + 1,
            });
            return true;
        }
        false
    }

    fn turn_end(&mut self, item: &Item) -> TurnEnd {
        let (other, circles) = (
            if item.role() == Some("one") { "two" } else { "one" },
            item.chain.as_ref().is_some_and(|chain| chain.trigger == "hook"),
        );
        let status = match self.random.u32(..40) {
            0 => return TurnEnd::Failed("it timed out".into()),
            1 => return TurnEnd::Crashed("killed".into()),
            2 => return TurnEnd::NoReport,
            _ if circles => "reroute",
            3 => "continue",
            _ => "done",
        };
        TurnEnd::Report(
            serde_json::from_value(json!({"status": status, "summary": "x", "to": other})).unwrap(),
        )
    }

    /// What a new daemon would read back.
    fn restart(&mut self) {
        for item in self.state.items.values_mut() {
            *item = Item {
                spec: item.spec.clone(),
                pipeline: item.pipeline.clone(),
                ..serde_json::from_value(json!(item)).unwrap()
            };
        }
        let run = &mut self.state.projects.get_mut(&PROJECT).unwrap().run;
        *run = serde_json::from_value(json!(run)).unwrap();
    }

    /// The daemon is down from noon on the 10th until noon on the 13th.
    fn play(seed: u64, month: i8, zone: &TimeZone) -> Month {
        let at = |day, hour| {
            zone.to_timestamp(jiff::civil::date(2027, month, day).at(hour, 0, 0, 0)).unwrap()
        };
        let mut play = Month {
            state: State::default(),
            now: at(1, 0),
            wake_at: None,
            random: fastrand::Rng::with_seed(seed),
            turns: BTreeMap::new(),
            fired: BTreeMap::new(),
            begun: BTreeMap::new(),
            seen: BTreeMap::new(),
        };
        let config = Config::parse(CONFIG, "".as_ref()).unwrap();
        play.apply(Input::Configured {
            project: PROJECT,
            policy: Policy { team: config.team(zone, false), ..config.policy() }.into(),
        });
        play.apply(Input::Command(Command::Start {
            project: PROJECT,
            bounded: false,
            deadline: None,
        }));
        while play.now < at(31, 23) {
            while play.serve() {}
            play.now = play
                .turns
                .values()
                .copied()
                .chain(play.wake_at)
                .min()
                .expect("nothing would ever wake it");
            if (at(10, 12)..at(13, 12)).contains(&play.now) {
                play.now = at(13, 12);
                play.restart();
            }
            play.apply(Input::Tick);
            if play.random.u32(..200) == 0 {
                let cause =
                    Heard::Trigger { name: "hook".into(), data: String::new(), is_trusted: true };
                play.apply(Input::Command(Command::Fire(
                    PROJECT,
                    Firing { key: play.now.to_string(), cause },
                )));
                play.restart();
            }
        }
        play
    }
}

#[test]
fn a_team_keeps_its_calendar_through_a_month() {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    // 02:30 is skipped on 28 March, and comes twice on 31 October.
    for (seed, month) in (0..6).flat_map(|seed| [(seed, 3), (seed, 10)]) {
        let play = Month::play(seed, month, &zone);
        let times = |name: &str| {
            Vec::from_iter(
                play.fired[name]
                    .iter()
                    .map(|time| zone.to_datetime(*time).strftime("%d %H:%M").to_string()),
            )
        };
        let night = |day| match (month, day) {
            (_, 11 | 12) => None,
            (_, 13) => Some("13 12:00".into()),
            (3, 28) => Some("28 03:00".into()),
            _ => Some(format!("{day:02} 02:30")),
        };
        assert_eq!(times("night"), Vec::from_iter((1..=31).filter_map(night)), "seed {seed}");
        let is_weekday =
            |day: &i8| jiff::civil::date(2027, month, *day).weekday().to_monday_one_offset() <= 5;
        let meetings = (1..=10)
            .filter(is_weekday)
            .map(|day| (day, 9))
            .chain([(13, 12)])
            .chain((14..=31).filter(is_weekday).map(|day| (day, 9)));
        assert_eq!(
            times("daily"),
            Vec::from_iter(meetings.map(|(day, hour)| format!("{day:02} {hour:02}:00"))),
            "seed {seed}"
        );
        assert_eq!(times("month-end"), [if month == 3 { "31 10:00" } else { "31 09:00" }]);
        let count = |name: &str| play.seen.get(name).copied().unwrap_or(0);
        assert_eq!(
            count("missing true") + count("missing false"),
            times("daily").len(),
            "each meeting is summed up once"
        );
        assert!(
            count("None Some(ChainLimit)") + 1 >= times("hook").len(),
            "each circle is stopped"
        );
        assert!(
            ["Some(Age) None", "Some(Compactions) None", "released one"]
                .iter()
                .all(|name| count(name) > 0)
                && count("released two") == 0,
            "{:?}",
            play.seen
        );
    }
}
