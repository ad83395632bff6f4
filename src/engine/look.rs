//! Looking for work, and for news of work that is at rest. A look calls no model.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::outbox::back_off;
use super::{Changes, Errand, Event, ItemId, Mode, NewItem, News, Notice, ProjectId, State, Topic};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Look {
    /// The pending effect.
    pub out: Option<Scope>,
    pub at: Timestamp,
    /// From `--issues-label`, for this run.
    pub label: Option<String>,
    /// The project has had an item from an issue, or one with a pull request.
    pub has_github_items: bool,
    pub error: Option<String>,
    failures: u32,
}

/// Every look asks whether the issues of open items have been closed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub pulls: bool,
    pub new_work: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Found {
    pub items: Vec<NewItem>,
    pub closed: Vec<ItemId>,
    /// Each with the head that the news is about.
    pub pulls: Vec<(ItemId, String, News)>,
    pub failure: Option<(String, Option<SignedDuration>)>,
}

impl Found {
    pub(super) fn names(&self) -> Vec<ItemId> {
        self.closed.iter().copied().chain(self.pulls.iter().map(|(id, ..)| *id)).collect()
    }
}

impl State {
    /// When the project next looks, if it has anything to look at.
    pub(super) fn next_look(&self, id: ProjectId) -> Option<Timestamp> {
        let (run, policy) = (&self.projects[&id].run, &self.projects[&id].policy);
        let seeks = run.mode == (Mode::Running { bounded: false })
            && (policy.has_sources || run.look.label.is_some());
        (run.mode.is_running() && run.look.out.is_none() && (seeks || run.look.has_github_items))
            .then_some(run.look.at)
    }

    pub(super) fn look_if_due(&mut self, id: ProjectId, now: Timestamp, changes: &mut Changes) {
        if self.next_look(id).is_some_and(|time| time <= now) {
            let pulls = !self.projects[&id].run.mode.is_bounded();
            let new_work = pulls && !self.has_work_in_line(id);
            self.run(id, changes).look.out = Some(Scope { pulls, new_work });
        }
    }

    pub(super) fn looked(
        &mut self,
        id: ProjectId,
        found: Found,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let every = self.projects[&id].policy.look_every;
        let run = self.run(id, changes);
        let (look, is_running) = (&mut run.look, run.mode.is_running());
        (look.out, look.at) = (None, now + every);
        match found.failure {
            None => (look.error, look.failures) = (None, 0),
            Some((why, retry_after)) => {
                look.at = now
                    + back_off(look.failures + 3, None).min(every).max(back_off(0, retry_after));
                (look.error, look.failures) = (Some(why.clone()), look.failures + 1);
                if look.failures == 1 {
                    changes.events.push((
                        id,
                        None,
                        Event::Warning { text: format!("cannot look for work: {why}") },
                    ));
                } else if look.failures == 4 {
                    changes.notices.push((
                        id,
                        Notice::new(
                            Topic::Stalled,
                            "Looking for work keeps failing",
                            &why,
                            "See: midwatch doctor",
                        ),
                    ));
                }
            }
        }
        // Stopped stays stopped.
        if !is_running {
            return;
        }
        for item in found.closed {
            if self.items.get(&item).is_some_and(|item| !item.status.is_finished()) {
                self.edit(item, now, changes).give_up("its issue was closed");
                for part in
                    self.ids(|part| part.part_of == Some(item) && !part.status.is_finished())
                {
                    self.edit(part, now, changes).give_up("its issue was closed");
                }
            }
        }
        for (item, head, news) in found.pulls {
            if self.items.get(&item).is_some_and(|item| {
                item.is_watched()
                    && item.branch.as_ref().is_some_and(|branch| branch.head.commit == head)
            }) {
                self.edit(item, now, changes).hear(Errand::Watch, news);
            }
        }
        self.add(id, found.items, now, changes).ok();
    }
}
