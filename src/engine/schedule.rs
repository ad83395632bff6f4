//! Which items run: dependencies, slots, and the end of a bounded run.

use jiff::Timestamp;

use super::flow::Progress;
use super::{Changes, Item, ItemId, Mode, ProjectId, State, Status, WaitingOn};

impl State {
    /// Runs after every input, and leaves nothing that could move unmoved.
    pub(super) fn schedule(&mut self, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(|item| item.not_before.is_some_and(|time| time <= now)) {
            self.edit(id, now, changes).item.not_before = None;
        }
        loop {
            let before = changes.events.len();
            self.settle_dependants(now, changes);
            for project in self.projects.keys().copied().collect::<Vec<_>>() {
                self.fill_slots(project, now, changes);
            }
            for id in changes.items.clone() {
                self.drive(id, now, changes);
            }
            if changes.events.len() == before {
                break;
            }
        }
        self.end_bounded_runs(now, changes);
        changes.wake_at = self.items.values().filter_map(|item| item.not_before).min();
    }

    fn drive(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        while self.edit(id, now, changes).drive() == Progress::NeedsRival {
            let item = &self.items[&id];
            let rival = self.next_in_line(item.project).filter(|rival| rival.rank() < item.rank());
            let rival = rival.map(|rival| rival.id);
            self.edit(id, now, changes).prioritize(rival);
        }
    }

    /// Tells dependants when what they build on has finished, or is going again.
    fn settle_dependants(&mut self, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(Item::awaits_dependency) {
            let item = &self.items[&id];
            // A parent that is not held finished earlier, and its dependants were told then.
            let Some(parent) = item.after.and_then(|parent| self.items.get(&parent)) else {
                continue;
            };
            let (status, builds_on) = match (&parent.status, &parent.branch) {
                (Status::Done, Some(branch)) => {
                    (Status::Queued, vec![branch.name.clone(), branch.head.commit.clone()])
                }
                (Status::Failed(_) | Status::Cancelled, _) => {
                    let ended = parent.status.name().into();
                    (Status::Waiting(WaitingOn::Dependency { item: parent.id, ended }), Vec::new())
                }
                (Status::Waiting(WaitingOn::Dependency { .. }), _) => {
                    (parent.status.clone(), Vec::new())
                }
                _ => (Status::Queued, Vec::new()),
            };
            if status != item.status || !builds_on.is_empty() {
                let mut context = self.edit(id, now, changes);
                context.item.builds_on = builds_on;
                context.set_status(status);
            }
        }
    }

    fn fill_slots(&mut self, project: ProjectId, now: Timestamp, changes: &mut Changes) {
        let settings = &self.projects[&project];
        if !settings.mode.is_running() {
            return;
        }
        let busy = |item: &&Item| item.status == Status::Running || item.worker.is_some();
        for _ in self.of(project).filter(busy).count()..settings.policy.workers {
            let Some(id) = self.next_in_line(project).map(|item| item.id) else { break };
            self.edit(id, now, changes).set_status(Status::Running);
        }
    }

    fn next_in_line(&self, project: ProjectId) -> Option<&Item> {
        let ready = |item: &&Item| {
            item.status == Status::Queued
                && item.worker.is_none()
                && item.not_before.is_none()
                && !item.awaits_dependency()
        };
        self.of(project).filter(ready).min_by_key(|item| item.rank())
    }

    fn end_bounded_runs(&mut self, now: Timestamp, changes: &mut Changes) {
        let moving = |item: &Item| {
            let sleeps = item.status == Status::Queued && item.not_before.is_some();
            item.status == Status::Running || item.worker.is_some() || sleeps
        };
        for id in self.projects.keys().copied().collect::<Vec<_>>() {
            if self.projects[&id].mode == (Mode::Running { bounded: true })
                && !self.of(id).any(moving)
            {
                self.set_mode(id, Mode::Idle, now, changes);
            }
        }
    }

    fn of(&self, project: ProjectId) -> impl Iterator<Item = &Item> {
        self.items.values().filter(move |item| item.project == project)
    }

    /// The items that waiting ones build on, which the engine may no longer hold.
    pub fn missing_parents(&self) -> Vec<ItemId> {
        let waiting =
            self.items.values().filter(|item| item.after.is_some() && item.builds_on.is_empty());
        let untold = waiting.filter(|item| !matches!(item.status, Status::Waiting(_)));
        untold.filter_map(|item| item.after).filter(|id| !self.items.contains_key(id)).collect()
    }
}

impl Item {
    fn awaits_dependency(&self) -> bool {
        self.after.is_some()
            && self.builds_on.is_empty()
            && matches!(self.status, Status::Queued | Status::Waiting(WaitingOn::Dependency { .. }))
    }
}
