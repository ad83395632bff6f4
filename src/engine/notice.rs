//! What a person who is not watching is told. Each notice stands alone.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Changes, Context, Cooldown, Event, ItemId, Mode, ProjectId, Question, State, Status, WaitingOn,
};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Crash,
    Relaunch,
    RateLimit,
    ItemFailed,
    Stalled,
    Question,
    BudgetReached,
    RunComplete,
    Digest,
    Test,
    Meeting,
    /// For Slack alone.
    Post,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub topic: Topic,
    pub title: String,
    pub cause: String,
    pub action: String,
    pub until: Option<Timestamp>,
    /// It tells of a state that is found again and again, so once is enough.
    pub standing: bool,
    #[serde(default)]
    pub post: Option<Box<Post>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Post {
    pub channel: String,
    /// Of the thread.
    pub ts: Option<String>,
    pub item: ItemId,
    /// With its number, which its buttons carry.
    pub question: Option<(u32, Question)>,
}

impl Topic {
    /// Each of the others has words of its own, which a count would lose.
    pub(super) fn folds(self) -> bool {
        !matches!(self, Topic::Meeting | Topic::Post)
    }

    /// Its words are the report's, written when it is sent.
    pub fn is_report(self) -> bool {
        matches!(self, Topic::RunComplete | Topic::Digest)
    }
}

impl Notice {
    pub fn new(topic: Topic, title: &str, cause: &str, action: &str) -> Notice {
        let (title, cause, action) = (title.into(), cause.into(), action.into());
        Notice { topic, title, cause, action, until: None, standing: false, post: None }
    }

    fn report(topic: Topic, title: &str) -> Notice {
        Notice::new(topic, title, "", "Read it all: midwatch report")
    }
}

impl Context<'_> {
    pub(super) fn tell(&mut self, notice: Notice) {
        self.changes.notices.push((self.item.project, notice));
    }

    pub(super) fn notice(&self, topic: Topic, what: &str, cause: &str, action: &str) -> Notice {
        let title = format!("{} {what}: {}", self.item.id, self.item.title());
        Notice::new(topic, &title, cause, action)
    }

    pub(super) fn tell_status(&mut self) {
        let status = &self.item.status.clone();
        let (topic, what) = match status {
            Status::Failed(_) => (Topic::ItemFailed, "failed"),
            Status::Stalled(_) | Status::Quiet => (Topic::Stalled, "is stalled"),
            Status::Waiting(WaitingOn::Budget(_)) => (Topic::BudgetReached, "is out of budget"),
            Status::Waiting(
                WaitingOn::Question(_)
                | WaitingOn::Checkout(_)
                | WaitingOn::Go(_)
                | WaitingOn::Remote(_),
            ) => (Topic::Question, "needs you"),
            // The item that it builds on has been told of.
            Status::Waiting(WaitingOn::Dependency { .. })
            | Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done
            | Status::Cancelled => return,
        };
        let action = self.item.next_step().unwrap_or_default();
        if self.item.chain.is_some() && !status.is_finished() {
            let (who, reason) = (
                self.item.role().unwrap_or("midwatch").to_owned(),
                status.reason().unwrap_or_default(),
            );
            self.post(
                &who,
                &if self.item.question.is_some() {
                    reason
                } else {
                    format!("It {what}: {reason}\n{action}")
                },
            );
        }
        let notice = self.notice(topic, what, &status.reason().unwrap_or_default(), &action);
        self.tell(Notice {
            standing: matches!(
                status,
                Status::Waiting(WaitingOn::Checkout(_) | WaitingOn::Remote(_))
            ),
            ..notice
        });
    }

    pub(super) fn tell_cooldown(&mut self, cooldown: &Cooldown) {
        let cause = cooldown.outage.explain();
        self.tell(if cooldown.outage.needs_person() {
            let action =
                "Put it right. Work goes on by itself then, or at once with: midwatch resume";
            Notice::new(Topic::Stalled, "All work is held up", &cause, action)
        } else {
            let notice = Notice::new(
                Topic::RateLimit,
                "Work is cooling down",
                &cause,
                "Nothing: it goes on by itself",
            );
            Notice { until: Some(cooldown.until), ..notice }
        });
    }
}

impl State {
    pub(super) fn relaunched(&mut self, changes: &mut Changes) {
        for (id, _) in self.projects.iter().filter(|(_, project)| project.run.mode.is_running()) {
            changes.events.push((*id, None, Event::Relaunched));
            let cause = "it had crashed, hung or been killed. Its workers were adopted";
            let action = "Nothing, unless it repeats. Then run: midwatch doctor";
            changes.notices.push((
                *id,
                Notice::new(Topic::Relaunch, "The daemon was started again", cause, action),
            ));
        }
    }

    /// Asks for the report once the work has come to rest, and for a digest when one is due.
    pub(super) fn report_if_due(&mut self, id: ProjectId, now: Timestamp, changes: &mut Changes) {
        let at_rest = self.projects[&id].run.report_due && !self.can_move(id);
        let Some(project) = self.projects.get_mut(&id) else { return };
        let run = &mut project.run;
        if at_rest {
            // The queue is empty, so this is the time to look for more.
            (run.report_due, run.look.at) =
                (false, if run.look.error.is_none() { now } else { run.look.at });
            changes.projects.insert(id);
            let title = match (run.mode, &run.reason) {
                (Mode::Idle | Mode::Running { .. }, _) => Some("The queue has drained"),
                (Mode::Stopped | Mode::Paused { .. }, Some(_)) => Some("The run has ended"),
                // Whoever stopped it is there.
                (Mode::Stopped | Mode::Paused { .. }, None) => None,
            };
            changes
                .notices
                .extend(title.map(|title| (id, Notice::report(Topic::RunComplete, title))));
        }
        // One that was set while the project ran is sent even if the run has ended since.
        if run.digest_at.take_if(|time| *time <= now).is_some() {
            changes.projects.insert(id);
            changes.notices.push((id, Notice::report(Topic::Digest, "Status")));
        }
        if let Some(schedule) = &project.policy.notify.digest
            && run.digest_at.is_none()
            && run.mode.is_running()
        {
            run.digest_at = schedule.after(now);
            changes.projects.extend(run.digest_at.map(|_| id));
        }
    }
}
