//! Which items run: dependencies, slots, holds, and the end of a run.

use jiff::{SignedDuration, Timestamp};

use super::flow::Need;
use super::gate::Gate;
use super::{
    Changes, Event, Item, ItemId, Mode, Notice, Order, ProjectId, Queue, State, Status, Topic,
    WaitingOn, Worker,
};

/// This many items in a row that end for one cause pause the project.
const STREAK: u32 = 3;
const DISK_RECHECK: SignedDuration = SignedDuration::from_secs(5);

impl State {
    /// Runs after every input, and leaves nothing that could move unmoved.
    pub(super) fn schedule(&mut self, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(|item| item.not_before.is_some_and(|time| time <= now)) {
            let mut context = self.edit(id, now, changes);
            context.item.not_before = None;
            if matches!(context.item.status, Status::Waiting(WaitingOn::Checkout(_)))
                && context.run.mode.is_running()
            {
                context.set_status(Status::Queued);
            }
        }
        let projects: Vec<ProjectId> = self.projects.keys().copied().collect();
        loop {
            let before = changes.events.len();
            self.settle_families(now, changes);
            self.settle_chains(now, changes);
            for project in &projects {
                self.halt_if_due(*project, now, changes);
                self.fire_schedules(*project, now, changes);
                self.tend_roles(*project, now, changes);
                self.fill_slots(*project, now, changes);
            }
            let released = self.ids(|item| self.is_released(item, now));
            for id in changes.items.clone().into_iter().chain(released) {
                self.drive(id, now, changes);
            }
            if changes.events.len() == before {
                break;
            }
        }
        for project in projects {
            if self.projects[&project].run.mode == (Mode::Running { bounded: true })
                && !self.can_move(project)
            {
                self.set_mode(project, Mode::Idle, None, now, changes);
                self.tend_roles(project, now, changes);
            }
            self.report_if_due(project, now, changes);
            self.look_if_due(project, now, changes);
        }
        self.post(now, changes);
        changes.wake_at = self.next_wake(now);
    }

    /// Whether what held the item at the gate has changed.
    fn is_released(&self, item: &Item, now: Timestamp) -> bool {
        let waits = item.held.as_ref().filter(|_| item.status == Status::Running);
        waits.is_some_and(|held| self.gate(item, now) != Gate::Shut(held.clone()))
            || item.in_line_for.is_some_and(|queue| self.has_room(item.project, queue))
    }

    fn has_room(&self, project: ProjectId, queue: Queue) -> bool {
        match queue {
            Queue::Merge => !self.of(project).any(|item| item.landing.has_turn),
            Queue::Checks => {
                let checks = |worker: &&Worker| {
                    matches!(worker.order, Some(Order::Check(_) | Order::Prove(_))) && !worker.quiet
                };
                let running =
                    self.of(project).filter_map(|item| item.worker.as_ref()).filter(checks).count();
                running < self.projects[&project].policy.parallel_checks
            }
        }
    }

    fn drive(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        while let Some(need) = self.edit(id, now, changes).drive() {
            let item = &self.items[&id];
            match need {
                Need::Rival => {
                    let rival = self
                        .next_in_line(item.project, now)
                        .filter(|rival| rival.rank() < item.rank());
                    let rival = rival.map(|rival| rival.id);
                    self.edit(id, now, changes).prioritize(rival);
                }
                Need::Slot => {
                    let taken: Vec<u32> =
                        self.of(item.project).filter_map(|other| other.slot).collect();
                    self.edit(id, now, changes).item.slot =
                        (1..).find(|slot| !taken.contains(slot));
                }
                Need::Room(queue) => {
                    let has_room = self.has_room(item.project, queue);
                    self.edit(id, now, changes).queue_for(queue, has_room);
                    if !has_room {
                        return;
                    }
                }
                Need::Permit => {
                    let gate = self.gate(item, now);
                    let waits = matches!(gate, Gate::Shut(_));
                    self.edit(id, now, changes).pass(gate);
                    if waits {
                        return;
                    }
                }
            }
        }
    }

    fn halt_if_due(&mut self, id: ProjectId, now: Timestamp, changes: &mut Changes) {
        let run = &self.projects[&id].run;
        let Mode::Running { bounded } = run.mode else { return };
        if run.deadline.is_some_and(|deadline| deadline <= now) {
            self.run(id, changes).report_due = true;
            self.set_mode(
                id,
                Mode::Stopped,
                Some("the run reached its deadline".into()),
                now,
                changes,
            );
        } else if run.streak.as_ref().is_some_and(|(_, count)| *count >= STREAK)
            && (!bounded
                || self.of(id).any(|item| matches!(item.status, Status::Queued | Status::Running)))
        {
            let text = format!(
                "{STREAK} items in a row ended for the same cause. Put it right, then `midwatch resume`"
            );
            changes.events.push((id, None, Event::Alert { text: text.clone() }));
            changes.notices.push((
                id,
                Notice::new(
                    Topic::Stalled,
                    "The project is paused",
                    &text,
                    "See why: midwatch status",
                ),
            ));
            self.set_mode(id, Mode::Paused { bounded }, Some(text), now, changes);
        }
    }

    fn fill_slots(&mut self, project: ProjectId, now: Timestamp, changes: &mut Changes) {
        let settings = &self.projects[&project];
        if !settings.run.mode.is_running() || settings.run.disk_low {
            return;
        }
        for _ in self.of(project).filter(|item| item.role().is_none() && item.is_at_work()).count()
            ..settings.policy.workers
        {
            let Some(id) = self.next_in_line(project, now).map(|item| item.id) else { break };
            self.edit(id, now, changes).set_status(Status::Running);
        }
    }

    fn next_in_line(&self, project: ProjectId, now: Timestamp) -> Option<&Item> {
        let ready = |item: &&Item| {
            item.role().is_none()
                && item.is_in_line()
                && item.worker.is_none()
                && item.not_before.is_none()
        };
        self.of(project)
            .filter(ready)
            .filter(|item| !self.is_model_held(item, now))
            .min_by_key(|item| item.rank())
    }

    pub(super) fn is_model_held(&self, item: &Item, now: Timestamp) -> bool {
        item.model().is_some_and(|model| {
            self.holding(self.agent_for(item, now), model, now)
                .any(|cooldown| cooldown.outage.model.is_some())
        })
    }

    /// Whether anything will move with no help from a person.
    pub fn can_move(&self, project: ProjectId) -> bool {
        self.of(project).any(|item| {
            item.is_at_work()
                || item.is_in_line() && (item.worker.is_none() || item.is_resting())
                || item.status == Status::Queued && (item.has_errand() || item.is_gathering())
        })
    }

    /// Items that only wait for CI leave the workers free for more.
    pub(super) fn has_work_in_line(&self, project: ProjectId) -> bool {
        self.of(project)
            .any(|item| item.role().is_none() && item.is_in_line() && item.not_before.is_none())
    }

    fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let running = || self.projects.iter().filter(|(_, project)| project.run.mode.is_running());
        let deadlines = running().filter_map(|(_, project)| project.run.deadline);
        let disks = self
            .projects
            .values()
            .filter(|project| project.run.disk_low)
            .map(|_| now + DISK_RECHECK);
        let cooldowns = self.account.cooldowns.active.iter().map(|cooldown| cooldown.probe_at);
        let probes = cooldowns.filter(|_| running().any(|(id, _)| self.can_move(*id)));
        let items = self.items.values().flat_map(|item| {
            [
                item.not_before,
                item.held.as_ref().and_then(|held| held.until),
                item.gathering.as_ref().and_then(|gathering| gathering.until),
            ]
        });
        let letters = self
            .projects
            .values()
            .flat_map(|project| project.run.outbox.wake_times().chain(project.run.digest_at));
        let looks = self.projects.keys().filter_map(|id| self.next_look(*id));
        deadlines
            .chain(looks)
            .chain(self.role_wake_times())
            .chain(running().flat_map(|(_, project)| project.run.due.values().copied()))
            .chain(letters)
            .chain(disks)
            .chain(probes)
            .chain(items.flatten())
            .filter(|time| *time > now)
            .min()
    }

    pub(super) fn of(&self, project: ProjectId) -> impl Iterator<Item = &Item> {
        self.items.values().filter(move |item| item.project == project)
    }
}

impl Item {
    /// A quiet worker gives its slot up, so that the night does not wait for it.
    fn is_at_work(&self) -> bool {
        self.status == Status::Running
            || self.worker.as_ref().is_some_and(|worker| !worker.quiet) && !self.is_resting()
    }

    pub(super) fn is_in_line(&self) -> bool {
        self.status == Status::Queued
            && !self.awaits_dependency()
            && !self.has_errand()
            && !self.is_gathering()
    }
}
