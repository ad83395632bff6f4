//! What follows from a message: hand-offs, queued items, meetings' reports and replies.
//!
//! Each item carries what is left of its chain's hops and money, and shares that among those that it
//! makes. So a chain is bounded however it branches.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::budget::is_used_up;
use super::{
    Changes, Context, Go, HandOver, Item, ItemId, Notice, Nudge, Phase, Pipeline, Post, ProjectId,
    Report, ReportStatus, Spec, State, Status, Team, Topic, task,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    /// A trigger's name, `Slack` or `you`.
    pub trigger: String,
    pub root: ItemId,
    pub parent: Option<ItemId>,
    pub hops_left: u32,
    pub usd_left: f64,
    pub thread: Option<Thread>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub channel: String,
    pub ts: String,
}

/// Who hears how an item ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// The role that queued it.
    Role(String),
    /// The item that gathers a meeting's reports.
    Meeting(ItemId),
    /// It is itself a summary, and goes out as it is.
    Person,
}

/// A meeting's summary waits for these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gathering {
    pub length: SignedDuration,
    /// The end of time while no role can answer, and absent once it is over.
    pub until: Option<Timestamp>,
    /// By role. One that is missing has none.
    pub reports: Vec<(String, Option<String>)>,
}

/// An item that is yet to be made: a message to a role, or else work for the pipeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FollowUp {
    pub role: Option<String>,
    pub title: String,
    pub text: String,
    pub audience: Option<Audience>,
}

impl Team {
    pub fn new_chain(&self, trigger: &str, root: ItemId, thread: Option<Thread>) -> Chain {
        Chain {
            trigger: trigger.into(),
            root,
            parent: None,
            hops_left: self.max_hops,
            usd_left: self.chain_usd,
            thread,
        }
    }
}

impl FollowUp {
    pub(super) fn message(role: &str, from: &str, text: &str) -> FollowUp {
        FollowUp {
            role: Some(role.into()),
            title: task::title(text),
            text: format!("From {from}:\n\n{text}"),
            audience: None,
        }
    }
}

impl Context<'_> {
    /// A role has reported that it is done with the message, one way or another.
    pub(super) fn replied(&mut self, report: Report) {
        let name = self.item.role().unwrap_or_default().to_owned();
        let (role, team) = (self.policy.team.roles.get(&name), &self.policy.team);
        let (to, next) = (
            report.to.unwrap_or_default().trim().trim_start_matches('@').to_lowercase(),
            report.next.filter(|next| !next.trim().is_empty()),
        );
        let (from, may_hand_on) = (
            format!("the role {name}"),
            self.item.spec.audience.is_none() && self.item.spec.hands_over.is_none(),
        );
        let mut follow_ups = Vec::new();
        match report.status {
            _ if self.item.has_unheard() => {
                return self.item.phase = Phase::Turn(Some(Nudge::Told));
            }
            _ if !may_hand_on => {}
            ReportStatus::Reroute if role.is_some_and(|role| role.hands_to.contains(&to)) => {
                let text = next
                    .map_or(report.summary.clone(), |next| format!("{next}\n\n{}", report.summary));
                follow_ups.push(FollowUp::message(&to, &from, &text));
            }
            ReportStatus::Reroute => {
                let allowed =
                    role.map(|role| role.hands_to.join(", ")).filter(|names| !names.is_empty());
                return self.spend_attempt(format!(
                    "it cannot hand work to `{to}`. It may hand work to: {}",
                    allowed.as_deref().unwrap_or("nobody")
                ));
            }
            ReportStatus::Continue => follow_ups.push(FollowUp::message(
                &name,
                "yourself",
                next.as_ref().unwrap_or(&report.summary),
            )),
            ReportStatus::Done
            | ReportStatus::Blocked
            | ReportStatus::ApprovalNeeded
            | ReportStatus::Failed => {}
        }
        let tasks: Vec<String> = report
            .parts
            .into_iter()
            .filter(|text| may_hand_on && !text.trim().is_empty())
            .collect();
        let may_queue = role.is_some_and(|role| role.queues) && team.pipeline.is_some();
        if !tasks.is_empty() && !may_queue {
            return self.spend_attempt("this role may not queue work, so leave `parts` out".into());
        }
        follow_ups.extend(tasks.into_iter().map(|text| FollowUp {
            role: None,
            title: task::title(&text),
            text,
            audience: Some(Audience::Role(name.clone())),
        }));
        self.item.notes.push((self.item.step().name.clone(), report.summary));
        self.item.follow_ups = follow_ups;
        self.advance();
    }

    /// Runs once each time that an item of a chain finishes. Returns its report for a meeting.
    fn pass_result_on(&mut self) -> Option<(ItemId, String)> {
        let (item, team) = (&*self.item, &self.policy.team);
        let said =
            item.notes.last().map(|(_, note)| note.clone()).filter(|_| item.status == Status::Done);
        let result = said.clone().or(item.status.reason()).unwrap_or_default();
        let (who, thread) = (
            item.role().unwrap_or("midwatch").to_owned(),
            item.chain.as_ref().and_then(|chain| chain.thread.clone()),
        );
        let summariser = team
            .summariser
            .clone()
            .filter(|name| *name != who && thread.is_some() && said.is_some());
        match item.spec.audience.clone() {
            _ if item.spec.hands_over == Some(HandOver::Compactions) => self.drop_role_session(),
            Some(Audience::Meeting(gatherer)) => return said.map(|said| (gatherer, said)),
            Some(Audience::Role(role)) => {
                let branch = item
                    .branch
                    .iter()
                    .map(|branch| format!(" Its branch is {}.", branch.name))
                    .collect::<String>();
                let verified = if item.status == Status::Done && item.passed().is_empty() {
                    ", unverified"
                } else {
                    ""
                };
                let text = format!(
                    "{} ended {}{verified}: {}\n\nYou queued it.{branch}\n\n{result}",
                    item.id,
                    item.status.name(),
                    item.spec.title
                );
                self.item.follow_ups.push(FollowUp::message(&role, "midwatch", &text));
            }
            None if item.follow_ups.iter().any(|next| next.role.is_some()) => {}
            None if summariser.is_some() => {
                let text = format!(
                    "Sum this up for the person who asked, in a few lines. Your summary is posted as the reply.\n\n{result}"
                );
                let message = FollowUp::message(
                    &summariser.unwrap_or_default(),
                    &format!("the role {who}"),
                    &text,
                );
                self.item.follow_ups.push(FollowUp { audience: Some(Audience::Person), ..message });
            }
            None | Some(Audience::Person) => {
                let text = if said.is_some() {
                    result
                } else {
                    format!("{} ended {}. {result}", item.id, item.status.name())
                };
                let missing = item
                    .gathering
                    .iter()
                    .flat_map(|gathering| &gathering.reports)
                    .filter(|(_, report)| report.is_none());
                let missing = missing.map(|(role, _)| role.as_str()).collect::<Vec<_>>().join(", ");
                let text = if missing.is_empty() {
                    text
                } else {
                    format!("{text}\n\nNo report came from: {missing}.")
                };
                if self.item.gathering.is_some() {
                    let action =
                        format!("To reply to every role: midwatch say {} \"…\"", self.item.id);
                    self.tell(Notice::new(
                        Topic::Meeting,
                        &self.item.spec.title.clone(),
                        &text,
                        &action,
                    ));
                }
                if thread.is_some() || self.item.gathering.is_some() {
                    self.post(&who, &text);
                }
            }
        }
        None
    }

    /// To the item's thread, or else to the team's channel. An open question gets buttons.
    pub(super) fn post(&mut self, who: &str, text: &str) {
        let (thread, team) =
            (self.item.chain.as_ref().and_then(|chain| chain.thread.clone()), &self.policy.team);
        let Some(channel) = thread
            .as_ref()
            .map(|thread| thread.channel.clone())
            .or(team.slack_channel.clone())
            .filter(|_| team.has_slack)
        else {
            return;
        };
        let post = Post {
            channel,
            ts: thread.map(|thread| thread.ts),
            item: self.item.id,
            question: self.item.question.clone().map(|question| (self.item.questions, question)),
        };
        self.tell(Notice { post: Some(Box::new(post)), ..Notice::new(Topic::Post, who, text, "") });
    }
}

impl State {
    /// The engine draws no random numbers, so this mixes the daemon's seed with the next id.
    fn next_uuid(&self) -> uuid::Uuid {
        let half = |salt: u8| {
            let mut hasher = DefaultHasher::new();
            (self.seed, self.last_item, salt).hash(&mut hasher);
            hasher.finish()
        };
        uuid::Uuid::from_u64_pair(half(0), half(1))
    }

    /// Not yet inserted, so that the caller can add to it.
    pub(super) fn make(
        &self,
        project: ProjectId,
        next: FollowUp,
        chain: Option<Chain>,
        change: impl FnOnce(&mut Spec),
    ) -> Item {
        let team = &self.projects[&project].policy.team;
        let pipeline = match &next.role {
            Some(name) => team.roles.get(name).map_or_else(
                || Arc::new(Pipeline::of_role(name, "sonnet")),
                |role| role.pipeline.clone(),
            ),
            None => team.pipeline.clone().unwrap_or_default(),
        };
        let mut spec = Spec {
            uuid: self.next_uuid(),
            title: next.title,
            task: next.text,
            role: next.role,
            audience: next.audience,
            ..Spec::default()
        };
        change(&mut spec);
        Item { chain, ..Item::new(ItemId(self.last_item + 1), project, spec, pipeline) }
    }

    pub(super) fn ask_for_memory(
        &mut self,
        project: ProjectId,
        role: &str,
        why: HandOver,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let text = "Save your memory before a hand-over\n\nBring your memory file up to date with all that a fresh session of yours would need: \
                    open work, decisions and their reasons, and what you have learned. Then report `done`.";
        self.insert(
            self.make(project, FollowUp::message(role, "midwatch", text), None, |spec| {
                spec.hands_over = Some(why)
            }),
            now,
            changes,
        );
    }

    pub(super) fn settle_chains(&mut self, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(|item| item.has_result) {
            let mut context = self.edit(id, now, changes);
            context.item.has_result = false;
            if let Some((gatherer, report)) = context.pass_result_on()
                && self.items.get(&gatherer).is_some_and(Item::is_gathering)
            {
                let role = self.items[&id].spec.role.clone();
                let reports = self
                    .edit(gatherer, now, changes)
                    .item
                    .gathering
                    .iter_mut()
                    .flat_map(|gathering| &mut gathering.reports);
                reports
                    .filter(|(name, _)| Some(name) == role.as_ref())
                    .for_each(|(_, slot)| *slot = Some(report.clone()));
            }
            self.follow_up(id, now, changes);
        }
        for id in self.ids(Item::is_gathering) {
            let awaited = self.ids(|item| {
                item.spec.audience == Some(Audience::Meeting(id)) && !item.status.is_finished()
            });
            let item = &self.items[&id];
            let Some(Gathering { length, until: Some(before), .. }) = item.gathering else {
                continue;
            };
            let is_held_up = !self.projects[&item.project].run.mode.is_running()
                || item.status != Status::Queued
                || awaited.iter().any(|id| self.items[id].held.is_some());
            let until = if is_held_up { Timestamp::MAX } else { before.min(now + length) };
            if until != before {
                self.edit(id, now, changes)
                    .item
                    .gathering
                    .iter_mut()
                    .for_each(|gathering| gathering.until = Some(until));
            }
            if awaited.is_empty() || until <= now {
                let mut context = self.edit(id, now, changes);
                context.item.gathering.iter_mut().for_each(|gathering| gathering.until = None);
                context.decide(
                    "sum-up",
                    if awaited.is_empty() {
                        "no report is still out"
                    } else {
                        "the deadline has passed"
                    },
                );
                for late in awaited
                    .into_iter()
                    .filter(|late| self.items[late].status != Status::Running)
                    .collect::<Vec<_>>()
                {
                    self.edit(late, now, changes).give_up("its meeting is over");
                }
            }
        }
    }

    fn follow_up(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        let follow_ups = std::mem::take(&mut self.edit(id, now, changes).item.follow_ups);
        let (item, count) = (&self.items[&id], follow_ups.len() as u32);
        let (project, Some(chain)) = (item.project, item.chain.clone()) else { return };
        // That a role hears how its work ended is no hop.
        let (usd_left, hops) =
            (chain.usd_left - item.spent().usd, if item.role().is_some() { count } else { 0 });
        for next in follow_ups {
            // A summary ends its chain, so it is always let through.
            let is_spent = next.audience != Some(Audience::Person)
                && (chain.hops_left < hops || is_used_up(usd_left));
            let share = Chain {
                parent: Some(id),
                hops_left: chain.hops_left.saturating_sub(hops) / count,
                usd_left: usd_left / f64::from(count),
                ..chain.clone()
            };
            self.insert(
                self.make(project, next, Some(share), |spec| {
                    spec.hold = is_spent.then_some(Go::ChainLimit)
                }),
                now,
                changes,
            );
        }
    }

    /// A person's reply to a meeting's summary goes to each role that was invited.
    pub(super) fn reply_to_meeting(
        &mut self,
        id: ItemId,
        text: &str,
        thread: Option<Thread>,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let (project, title) = (self.items[&id].project, self.items[&id].spec.title.clone());
        for (role, _) in
            self.items[&id].gathering.clone().into_iter().flat_map(|gathering| gathering.reports)
        {
            let root = self.items[&id].chain.as_ref().map_or(id, |chain| chain.root);
            let chain = Chain {
                parent: Some(id),
                ..self.projects[&project].policy.team.new_chain("you", root, thread.clone())
            };
            let message =
                FollowUp::message(&role, &format!("the user, in reply to \"{title}\""), text);
            self.insert(self.make(project, message, Some(chain), |_| {}), now, changes);
        }
    }
}

impl Item {
    pub(super) fn is_gathering(&self) -> bool {
        !self.status.is_finished()
            && self.gathering.as_ref().is_some_and(|gathering| gathering.until.is_some())
    }
}
