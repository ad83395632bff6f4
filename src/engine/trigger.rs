//! What starts a chain: a schedule, or news that the listener has heard.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Audience, Changes, Event, FollowUp, Gathering, Go, Item, ItemId, Mode, Pipeline, ProjectId,
    Refusal, Reply, Schedule, State, Status, Thread, task,
};

/// Slack gives up redelivering within minutes.
const KEPT_KEYS: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub struct Trigger {
    pub schedule: Option<Box<Schedule>>,
    pub target: Target,
    pub task: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Role(String),
    Pipeline(Arc<Pipeline>),
    Meeting { roles: Vec<String>, summary: String, deadline: SignedDuration },
}

/// Something that the listener has heard. One with a key that is known already changes nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub key: String,
    pub cause: Heard,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Heard {
    Trigger {
        name: String,
        data: String,
        is_trusted: bool,
    },
    /// `about` is the item whose post began the thread.
    Chat {
        role: Option<String>,
        router: Option<String>,
        text: String,
        thread: Thread,
        about: Option<ItemId>,
    },
    Button {
        item: ItemId,
        question: u32,
        reply: Reply,
    },
}

impl Firing {
    pub(super) fn names(&self) -> Vec<ItemId> {
        match self.cause {
            Heard::Chat { about, .. } => Vec::from_iter(about),
            Heard::Button { item, .. } => vec![item],
            Heard::Trigger { .. } => Vec::new(),
        }
    }
}

impl State {
    /// A time that was missed, or that came while the last run was still going, fires once.
    pub(super) fn fire_schedules(&mut self, id: ProjectId, now: Timestamp, changes: &mut Changes) {
        let project = &self.projects[&id];
        if project.run.mode != (Mode::Running { bounded: false }) {
            return;
        }
        let schedules = project
            .policy
            .team
            .triggers
            .iter()
            .filter_map(|(name, trigger)| Some((name, trigger.schedule.as_ref()?)));
        let is_due =
            |(name, _): &(&String, _)| project.run.due.get(*name).is_none_or(|time| *time <= now);
        for (name, next) in schedules
            .filter(is_due)
            .map(|(name, schedule)| (name.clone(), schedule.after(now)))
            .collect::<Vec<_>>()
        {
            let is_going = |item: &Item| {
                item.chain.as_ref().is_some_and(|chain| chain.trigger == name)
                    && matches!(item.status, Status::Queued | Status::Running | Status::Quiet)
            };
            if self.projects[&id].run.due.contains_key(&name) && self.of(id).any(is_going) {
                continue;
            }
            if self
                .run(id, changes)
                .due
                .insert(name.clone(), next.unwrap_or(Timestamp::MAX))
                .is_some()
            {
                self.fire(id, &name, ("", None, true), now, changes);
            }
        }
    }

    fn fire(
        &mut self,
        project: ProjectId,
        name: &str,
        (data, key, is_trusted): (&str, Option<String>, bool),
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let team = &self.projects[&project].policy.team;
        let Some(Trigger { target, task, .. }) = team.triggers.get(name).cloned() else { return };
        let (chain, hold) = (
            team.new_chain(name, ItemId(self.last_item + 1), None),
            (!is_trusted).then_some(Go::Outsider),
        );
        changes.events.push((project, None, Event::Fired { trigger: name.into() }));
        let (title, text) = (
            task::title(&format!("{name}: {task}")),
            format!("{task}\n\n{data}").trim_end().to_owned(),
        );
        let message = |role: &str, text: &str| FollowUp {
            title: title.clone(),
            ..FollowUp::message(role, &format!("the trigger {name}"), text)
        };
        let first = |spec: &mut super::Spec| (spec.source_key, spec.hold) = (key, hold);
        match target {
            Target::Role(role) => {
                _ = self.insert(
                    self.make(project, message(&role, &text), Some(chain), first),
                    now,
                    changes,
                )
            }
            Target::Pipeline(pipeline) => {
                let item = self.make(
                    project,
                    FollowUp { role: None, title, text, audience: None },
                    Some(chain),
                    first,
                );
                self.insert(Item { pipeline, ..item }, now, changes);
            }
            Target::Meeting { roles, summary, deadline } => {
                let asked = format!(
                    "Sum up this meeting's reports for the user: what needs their decision first. The agenda was:\n\n{text}"
                );
                let mut item = self.make(
                    project,
                    FollowUp { audience: Some(Audience::Person), ..message(&summary, &asked) },
                    Some(chain.clone()),
                    first,
                );
                item.gathering = Some(Gathering {
                    length: deadline,
                    until: Some(now + deadline),
                    reports: roles.iter().map(|role| (role.clone(), None)).collect(),
                });
                let gatherer = self.insert(item, now, changes);
                for role in roles {
                    let agenda = message(
                        &role,
                        &format!(
                            "This is a meeting's agenda. Give your report in `summary`, and start no new work.\n\n{text}"
                        ),
                    );
                    let (agenda, chain) = (
                        FollowUp {
                            audience: Some(Audience::Meeting(gatherer)),
                            title: format!("Agenda of {name}"),
                            ..agenda
                        },
                        super::Chain { parent: Some(gatherer), ..chain.clone() },
                    );
                    self.insert(
                        self.make(project, agenda, Some(chain), |spec| spec.hold = hold),
                        now,
                        changes,
                    );
                }
            }
        }
    }

    pub(super) fn hear(
        &mut self,
        project: ProjectId,
        Firing { key, cause }: Firing,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let run = &self.projects[&project].run;
        if matches!(run.mode, Mode::Idle | Mode::Stopped) {
            return Err(Refusal::NotRunning);
        } else if run.heard.contains(&key) {
            return Ok(());
        }
        match cause {
            Heard::Trigger { name, .. }
                if !self.projects[&project].policy.team.triggers.contains_key(&name) =>
            {
                return Err(Refusal::NoTrigger);
            }
            Heard::Trigger { name, data, is_trusted } => {
                self.fire(project, &name, (&data, Some(key), is_trusted), now, changes);
                return Ok(());
            }
            // A button of an earlier question must not settle a later one.
            Heard::Button { item, question, .. }
                if self.items[&item].questions != question
                    || self.items[&item].project != project =>
            {
                return Err(Refusal::Settled(item));
            }
            Heard::Button { item, .. } if self.items[&item].question.is_none() => {
                return Err(Refusal::Settled(item));
            }
            Heard::Button { item, reply, .. } => self.edit(item, now, changes).reply(reply)?,
            Heard::Chat { role, router, text, thread, about } => {
                let is_here = |item: &Item| {
                    Some(item.id) == about
                        || item
                            .chain
                            .as_ref()
                            .is_some_and(|chain| chain.thread.as_ref() == Some(&thread))
                };
                let asks = self.of(project).find(|item| {
                    role.is_none()
                        && is_here(item)
                        && item.question.as_ref().is_some_and(|question| !question.approval)
                });
                let meeting =
                    about.filter(|id| role.is_none() && self.items[id].gathering.is_some());
                match (asks.map(|item| item.id), meeting, role.or(router)) {
                    (Some(id), ..) => self.edit(id, now, changes).reply(Reply::Answer(text))?,
                    (None, Some(id), _) => {
                        self.reply_to_meeting(id, &text, Some(thread), now, changes)
                    }
                    (None, None, Some(role)) => {
                        let chain = self.projects[&project].policy.team.new_chain(
                            "Slack",
                            ItemId(self.last_item + 1),
                            Some(thread),
                        );
                        let item = self.make(
                            project,
                            FollowUp::message(&role, "the user, in Slack", &text),
                            Some(chain),
                            |spec| spec.source_key = Some(key.clone()),
                        );
                        self.insert(item, now, changes);
                    }
                    (None, None, None) => return Err(Refusal::NoReceiver),
                }
            }
        }
        let heard = &mut self.run(project, changes).heard;
        heard.push(key);
        heard.drain(..heard.len().saturating_sub(KEPT_KEYS));
        Ok(())
    }
}
