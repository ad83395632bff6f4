//! What users ask for.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Changes, Context, Event, Item, ItemId, Mode, PausedBy, Phase, Pipeline, ProjectId, Spec, State,
    Status, WaitingOn,
};

#[derive(Debug, Clone)]
pub enum Command {
    Add { project: ProjectId, items: Vec<NewItem> },
    Start { project: ProjectId, bounded: bool },
    PauseProject(ProjectId),
    ResumeProject(ProjectId),
    Stop(ProjectId),
    Pause(ItemId),
    Resume(ItemId),
    Retry(ItemId),
    Cancel(ItemId),
}

#[derive(Debug, Clone)]
pub struct NewItem {
    pub spec: Spec,
    pub pipeline: Arc<Pipeline>,
    pub after: Option<After>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum After {
    Item(ItemId),
    /// Another of the items that are added together, by its position among them.
    Sibling(usize),
}

/// Why a command cannot be carried out.
#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    Unknown(ItemId),
    OtherProject(ItemId),
    WrongStatus { item: ItemId, status: &'static str, verb: &'static str },
    Dependency { item: ItemId, on: ItemId },
}

impl Command {
    /// The existing items that this command reads, finished ones included.
    pub fn names(&self) -> Vec<ItemId> {
        match self {
            Command::Add { items, .. } => (items.iter())
                .filter_map(|new| match new.after? {
                    After::Item(id) => Some(id),
                    After::Sibling(_) => None,
                })
                .collect(),
            Command::Pause(id) | Command::Resume(id) | Command::Retry(id) | Command::Cancel(id) => {
                vec![*id]
            }
            Command::Start { .. }
            | Command::PauseProject(_)
            | Command::ResumeProject(_)
            | Command::Stop(_) => Vec::new(),
        }
    }
}

impl State {
    pub(super) fn command(
        &mut self,
        command: Command,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        if let Some(id) = command.names().into_iter().find(|id| !self.items.contains_key(id)) {
            return Err(Refusal::Unknown(id));
        }
        match command {
            Command::Add { project, items } => self.add(project, items, now, changes)?,
            Command::Start { project, bounded } => {
                self.set_mode(project, Mode::Running { bounded }, now, changes);
            }
            Command::PauseProject(project) => {
                let bounded =
                    self.projects[&project].mode.resumed() == Mode::Running { bounded: true };
                self.set_mode(project, Mode::Paused { bounded }, now, changes);
            }
            Command::ResumeProject(project) => {
                let paused = |item: &Item| matches!(item.status, Status::Paused(_));
                for id in self.ids(|item| item.project == project && paused(item)) {
                    self.edit(id, now, changes).set_status(Status::Queued);
                }
                self.set_mode(project, self.projects[&project].mode.resumed(), now, changes);
            }
            Command::Stop(project) => self.set_mode(project, Mode::Stopped, now, changes),
            Command::Pause(id) => self.edit(id, now, changes).pause()?,
            Command::Cancel(id) => self.edit(id, now, changes).cancel()?,
            Command::Resume(id) => {
                self.edit(id, now, changes).resume()?;
                self.set_going(id, now, changes);
            }
            Command::Retry(id) => {
                self.edit(id, now, changes).retry()?;
                self.set_going(id, now, changes);
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        project: ProjectId,
        items: Vec<NewItem>,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        for new in &items {
            if let Some(After::Item(id)) = new.after
                && self.items[&id].project != project
            {
                return Err(Refusal::OtherProject(id));
            }
        }
        let first = self.last_item + 1;
        for new in items {
            self.last_item += 1;
            let id = ItemId(self.last_item);
            let title = new.spec.title.clone();
            let mut item = Item::new(id, project, new.spec, new.pipeline);
            item.after = new.after.map(|after| match after {
                After::Item(id) => id,
                After::Sibling(position) => ItemId(first + position as u32),
            });
            self.items.insert(id, item);
            changes.added.push(id);
            self.edit(id, now, changes).log(Event::Added { title });
        }
        Ok(())
    }

    /// Starts the item's project for its sake, and leaves the other paused items as they are.
    fn set_going(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        let project = self.items[&id].project;
        let held = Status::Paused(PausedBy::Project);
        for other in self.ids(|item| item.project == project && item.status == held) {
            self.edit(other, now, changes).item.status = Status::Paused(PausedBy::Item);
        }
        self.set_mode(project, self.projects[&project].mode.resumed(), now, changes);
    }

    pub(super) fn set_mode(
        &mut self,
        id: ProjectId,
        mode: Mode,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        if let Some(project) = self.projects.get_mut(&id).filter(|project| project.mode != mode) {
            project.mode = mode;
            changes.projects.insert(id);
            changes.events.push((id, None, Event::Project { mode: mode.name().into() }));
        }
        let held = Status::Paused(PausedBy::Project);
        let (from, to) = match mode {
            Mode::Idle => return,
            Mode::Running { .. } => (vec![held], Status::Queued),
            Mode::Paused { .. } | Mode::Stopped => (vec![Status::Queued, Status::Running], held),
        };
        for item in self.ids(|item| item.project == id && from.contains(&item.status)) {
            self.edit(item, now, changes).set_status(to.clone());
        }
    }
}

impl Context<'_> {
    fn refuse(&self, verb: &'static str) -> Result<(), Refusal> {
        let item = self.item.id;
        Err(match self.item.status {
            Status::Waiting(WaitingOn::Dependency { item: on, .. }) => {
                Refusal::Dependency { item, on }
            }
            ref status => Refusal::WrongStatus { item, status: status.name(), verb },
        })
    }

    fn pause(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Queued | Status::Running | Status::Paused(_) => {
                self.set_status(Status::Paused(PausedBy::Item));
                Ok(())
            }
            Status::Waiting(_)
            | Status::Stalled(_)
            | Status::Done
            | Status::Failed(_)
            | Status::Cancelled => self.refuse("paused"),
        }
    }

    fn resume(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Paused(_) => self.set_status(Status::Queued),
            Status::Queued | Status::Running => {}
            Status::Waiting(_)
            | Status::Stalled(_)
            | Status::Done
            | Status::Failed(_)
            | Status::Cancelled => return self.refuse("resumed"),
        }
        Ok(())
    }

    fn cancel(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Done | Status::Failed(_) => return self.refuse("cancelled"),
            Status::Queued
            | Status::Running
            | Status::Waiting(_)
            | Status::Stalled(_)
            | Status::Paused(_)
            | Status::Cancelled => self.set_status(Status::Cancelled),
        }
        Ok(())
    }

    fn retry(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Failed(_) => {
                self.item.phase = Phase::Enter;
                (self.item.attempts, self.item.nudges, self.item.rounds) = (0, 0, 0);
            }
            Status::Waiting(WaitingOn::Question(_)) | Status::Stalled(_) | Status::Cancelled => {}
            Status::Waiting(WaitingOn::Dependency { .. })
            | Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done => return self.refuse("retried"),
        }
        (self.item.crashes, self.item.not_before) = (0, None);
        self.set_status(Status::Queued);
        Ok(())
    }
}
