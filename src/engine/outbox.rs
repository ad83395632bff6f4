//! Notices on their way out. They commit with their cause, and stay until a channel has taken them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Changes, Event, Notice, ProjectId, Schedule, State, Topic};

/// The channel that writes the report's files. It cannot be switched off.
pub const REPORT_FILES: &str = "report files";
const SLACK: &str = "Slack";
/// A letter counts all its notices, and spells out this many.
const SPELLED_OUT: usize = 5;
const REMIND_AFTER: SignedDuration = SignedDuration::from_hours(12);
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_mins(15);
const LONGEST_RETRY_AFTER: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Routing {
    pub channels: Vec<String>,
    pub muted: Vec<Topic>,
    /// After a letter, others on its topic are gathered for this long.
    pub fold: SignedDuration,
    pub digest: Option<Box<Schedule>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbox {
    pub lanes: BTreeMap<String, Lane>,
    standing: Vec<(Timestamp, Notice)>,
}

/// One channel's letters. A channel that fails holds up no other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lane {
    /// The pending effect: the daemon sends this until it has an answer.
    pub sending: Option<Letter>,
    waiting: Vec<Letter>,
    pub error: Option<String>,
    failures: u32,
    not_before: Timestamp,
    quiet_until: BTreeMap<Topic, Timestamp>,
}

/// One message: a notice, and the repeats that were folded into it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub at: Timestamp,
    pub first: Notice,
    pub others: Vec<Notice>,
    pub count: u32,
    /// When the run began that a report covers.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undelivered {
    pub why: String,
    pub retry_after: Option<SignedDuration>,
}

/// How long to leave a remote service alone after so many failures in a row, besides this one.
pub(super) fn back_off(failures: u32, retry_after: Option<SignedDuration>) -> SignedDuration {
    let own = SignedDuration::from_secs(3_i64.pow(failures.min(10))).min(LONGEST_BACK_OFF);
    own.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER))
}

impl Letter {
    pub fn new(first: Notice, since: Option<Timestamp>, at: Timestamp) -> Letter {
        Letter { at, first, others: Vec::new(), count: 1, since }
    }
}

impl Lane {
    fn post(&mut self, letter: Letter) {
        let topic = letter.first.topic;
        if topic.is_report() {
            // What led up to a report goes out before it.
            self.quiet_until.clear();
        }
        match self.waiting.iter_mut().find(|known| known.first.topic == topic && topic.folds()) {
            None => self.waiting.push(letter),
            Some(known) if topic.is_report() => *known = letter,
            Some(known) => {
                known.count += 1;
                let is_new = known.first != letter.first && !known.others.contains(&letter.first);
                known.others.extend(
                    (is_new && known.others.len() + 1 < SPELLED_OUT).then_some(letter.first),
                );
            }
        }
    }

    fn due(&self, letter: &Letter) -> Timestamp {
        self.not_before.max(self.quiet_until.get(&letter.first.topic).copied().unwrap_or_default())
    }

    /// Returns whether a letter has set out.
    fn dispatch(&mut self, now: Timestamp, fold: SignedDuration) -> bool {
        let next = self
            .waiting
            .iter()
            .position(|letter| self.sending.is_none() && self.due(letter) <= now);
        let Some(letter) = next.map(|position| self.waiting.remove(position)) else { return false };
        if !letter.first.topic.is_report() && letter.first.topic.folds() {
            self.quiet_until.insert(letter.first.topic, now + fold);
        }
        self.sending = Some(letter);
        true
    }

    fn failed(&mut self, letter: Letter, failure: Undelivered, now: Timestamp) {
        self.not_before = now + back_off(self.failures, failure.retry_after);
        (self.failures, self.error) = (self.failures + 1, Some(failure.why));
        self.quiet_until.remove(&letter.first.topic);
        // At the back, so that a letter which the channel will never take blocks no other.
        self.waiting.push(letter);
    }
}

impl Outbox {
    /// The channels whose last tries have failed, so many at least, and why.
    pub fn failures(&self, tries: u32) -> impl Iterator<Item = (&String, &String)> {
        self.lanes
            .iter()
            .filter(move |(_, lane)| lane.failures >= tries)
            .filter_map(|(channel, lane)| Some((channel, lane.error.as_ref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.values().all(|lane| lane.sending.is_none() && lane.waiting.is_empty())
    }

    pub(super) fn flush(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.quiet_until.clear());
    }

    /// Drops the lanes of channels that are gone. Returns whether there were any.
    fn follow(&mut self, channels: &[String], has_slack: bool) -> bool {
        let left_slack = !has_slack && self.lanes.remove(SLACK).is_some();
        let gone: Vec<_> = self
            .lanes
            .extract_if(.., |channel, _| {
                channel != REPORT_FILES && channel != SLACK && !channels.contains(channel)
            })
            .collect();
        let new: Vec<_> = channels
            .iter()
            .filter(|channel| !gone.is_empty() && !self.lanes.contains_key(*channel))
            .collect();
        // One that takes the place of a failing one is its correction.
        if let ([(_, lane)], [channel]) = (&gone[..], &new[..])
            && lane.error.is_some()
        {
            let waiting = lane.sending.iter().chain(&lane.waiting).cloned().collect();
            self.lanes.insert(channel.to_string(), Lane { waiting, ..Lane::default() });
        }
        left_slack || !gone.is_empty()
    }

    pub(super) fn wake_times(&self) -> impl Iterator<Item = Timestamp> {
        let idle = self.lanes.values().filter(|lane| lane.sending.is_none());
        idle.flat_map(|lane| lane.waiting.iter().map(|letter| lane.due(letter)))
    }

    fn is_news(&mut self, notice: &Notice, now: Timestamp) -> bool {
        self.standing.retain(|(told, _)| *told + REMIND_AFTER > now);
        let is_known = self
            .standing
            .iter()
            .any(|(_, known)| (&known.title, &known.cause) == (&notice.title, &notice.cause));
        self.standing.extend((notice.standing && !is_known).then(|| (now, notice.clone())));
        !is_known
    }
}

impl State {
    pub(super) fn post(&mut self, now: Timestamp, changes: &mut Changes) {
        for (id, project) in &mut self.projects {
            let (routing, since, outbox) =
                (&project.policy.notify, project.run.began, &mut project.run.outbox);
            let rerouted = outbox.follow(&routing.channels, project.policy.team.has_slack);
            for (_, notice) in changes.notices.iter().filter(|(project, _)| project == id) {
                changes.projects.insert(*id);
                if !outbox.is_news(notice, now) {
                    continue;
                }
                let wanted = routing
                    .channels
                    .iter()
                    .filter(|_| notice.post.is_none() && !routing.muted.contains(&notice.topic));
                let own = notice
                    .topic
                    .is_report()
                    .then_some(REPORT_FILES)
                    .or(notice.post.as_ref().map(|_| SLACK));
                for channel in wanted.map(String::as_str).chain(own) {
                    let letter = Letter::new(notice.clone(), since, now);
                    outbox.lanes.entry(channel.into()).or_default().post(letter);
                }
            }
            let sent = outbox
                .lanes
                .values_mut()
                .map(|lane| lane.dispatch(now, routing.fold))
                .filter(|sent| *sent)
                .count();
            changes.projects.extend((sent > 0 || rerouted).then_some(*id));
        }
    }

    pub(super) fn delivered(
        &mut self,
        (id, channel): (ProjectId, String),
        result: Result<(), Undelivered>,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let lane = self
            .projects
            .get_mut(&id)
            .and_then(|project| project.run.outbox.lanes.get_mut(&channel));
        let Some((letter, lane)) = lane.and_then(|lane| Some((lane.sending.take()?, lane))) else {
            return;
        };
        changes.projects.insert(id);
        let Err(failure) = result else {
            (lane.failures, lane.error) = (0, None);
            return;
        };
        if lane.failures == 0 {
            let text = format!("cannot notify by {channel}, and will keep trying: {}", failure.why);
            changes.events.push((id, None, Event::Warning { text }));
        }
        lane.failed(letter, failure, now);
    }
}
