//! Items that build on each other: dependants, restacking, and the parts of a split item.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Builtin, Changes, Event, Item, ItemId, Phase, Pipeline, Purpose, Spec, State, Status, Step,
    StepKind, WaitingOn, task,
};

impl State {
    /// The finished items that open ones still have to hear from, or to tell.
    pub fn missing_relatives(&self) -> Vec<ItemId> {
        let untold = |item: &&Item| // A merge must know whether the parent has landed.
 item.builds_on.is_empty() && !matches!(item.status, Status::Waiting(_)) || item.can_be_merged();
        let parents = self.items.values().filter(untold).filter_map(|item| item.after);
        let dependants = self
            .items
            .values()
            .filter(|item| item.revised)
            .flat_map(|item| item.dependants.clone());
        parents.chain(dependants).filter(|id| !self.items.contains_key(id)).collect()
    }

    pub(super) fn settle_families(&mut self, now: Timestamp, changes: &mut Changes) {
        for id in self.ids(|item| !item.parts_to_make.is_empty() && item.status == Status::Queued) {
            self.split(id, now, changes);
        }
        for id in self.ids(|item| item.revised && item.status == Status::Done) {
            self.restack_dependants(id, now, changes);
        }
        for id in self.ids(Item::awaits_dependency) {
            self.hear_from_parent(id, now, changes);
        }
    }

    fn hear_from_parent(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        let item = &self.items[&id];
        // A parent that is not held finished earlier, and its dependants were told then.
        let Some(parent) = item.after.and_then(|parent| self.items.get(&parent)) else { return };
        let (status, builds_on) = match (&parent.status, &parent.branch) {
            (Status::Done, Some(branch)) if parent.landing.merged => {
                (Status::Queued, vec![branch.trunk.clone()])
            }
            (Status::Done, Some(branch)) => {
                (Status::Queued, vec![branch.name.clone(), branch.head.commit.clone()])
            }
            // It was imported as finished.
            (Status::Done, None) => (
                Status::Queued,
                vec![parent.spec.branch.clone().unwrap_or_else(|| task::branch_name(parent))],
            ),
            (Status::Failed(_) | Status::Cancelled, _) => {
                let ended = parent.status.name().into();
                (Status::Waiting(WaitingOn::Dependency { item: parent.id, ended }), Vec::new())
            }
            (Status::Waiting(WaitingOn::Dependency { .. }), _) => {
                (parent.status.clone(), Vec::new())
            }
            _ => (Status::Queued, Vec::new()),
        };
        if status == item.status && builds_on.is_empty() {
            return;
        }
        // Parts run in turn, so each hands what is left of the whole's budget to the next.
        let inherits = !builds_on.is_empty()
            && parent.part_of.is_some_and(|whole| whole == id || item.part_of == Some(whole));
        let left = (parent.budget_usd(&self.projects[&parent.project].policy) - parent.spent().usd)
            .max(0.0);
        let parent_merged = parent.landing.merged;
        let is_local = parent.part_of.is_none()
            && parent.pull.as_ref().is_none_or(|pull| pull.opened.is_none());
        let below = parent
            .pull
            .as_ref()
            .filter(|_| !builds_on.is_empty() && item.part_of.is_none())
            .cloned();
        let mut context = self.edit(id, now, changes);
        context.item.landing.parent_merged = parent_merged;
        if inherits {
            context.item.own_budget_usd = Some(context.item.spent().usd + left);
        }
        if let Some(parts) = builds_on.last().filter(|_| inherits && context.item.part_of.is_none())
        {
            context.item.landing.restack = Some(parts.clone());
            context.item.phase = Phase::Integrate(parts.clone());
        }
        // What builds on a pull request ships as one too.
        if let Some(below) = below {
            context.item.pull.get_or_insert_default().stacked_on = below
                .opened
                .as_ref()
                .filter(|_| !parent_merged)
                .map(|opened| (opened.number, below.remote.branch.clone()));
        }
        context.item.builds_on_local |= is_local && !builds_on.is_empty();
        context.item.builds_on = builds_on;
        context.set_status(status);
    }

    fn restack_dependants(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        let parent = self.edit(id, now, changes).item;
        parent.revised = false;
        let (branch, dependants) =
            (parent.branch.as_ref().map(|branch| branch.name.clone()), parent.dependants.clone());
        let has_built = |item: &Item| {
            dependants.contains(&item.id) && item.branch.is_some() && !item.landing.merged
        };
        for dependant in self.ids(has_built) {
            let mut context = self.edit(dependant, now, changes);
            (context.item.landing.restack, context.item.revised) = (branch.clone(), true);
            if context.item.status == Status::Done || context.item.is_watched() {
                context.decide("restack", format!("{id} was revised"));
                context.reopen_at(context.item.pipeline.steps.len() - 1);
            }
        }
    }

    /// Queues the parts as a chain. The whole then waits for the last, and goes on to its review.
    fn split(&mut self, id: ItemId, now: Timestamp, changes: &mut Changes) {
        let tasks = std::mem::take(&mut self.edit(id, now, changes).item.parts_to_make);
        let whole = self.items[&id].clone();
        let builds = |step: &&Step| {
            step.purpose() == Some(Purpose::Change) || step.kind == StepKind::Builtin(Builtin::Ship)
        };
        let steps = whole.pipeline.steps.iter().filter(builds).map(|step| Step {
            back_to: Some(0),
            skip: Vec::new(),
            ..step.clone()
        });
        let pipeline = Arc::new(Pipeline {
            name: format!("{} (part)", whole.pipeline.name),
            steps: steps.collect(),
        });
        let mut last = None;
        for (index, text) in tasks.iter().enumerate() {
            let task = format!(
                "{text}\n\nThis is part {} of {}. Do only this part. The whole task is:\n\n{}",
                index + 1,
                tasks.len(),
                whole.spec.task
            );
            let (high, low) = whole.spec.uuid.as_u64_pair();
            let uuid = uuid::Uuid::from_u64_pair(high.wrapping_add((index as u64 + 1) << 32), low);
            // The item's own checks and criteria are about the whole.
            let spec = Spec {
                uuid,
                title: task::title(text),
                task,
                source_key: None,
                alias: None,
                issue: None,
                hold: None,
                branch: None,
                foreign: Default::default(),
                stop_after_plan: false,
                accept: None,
                checks: Vec::new(),
                ..(*whole.spec).clone()
            };
            let mut part =
                Item::new(ItemId(self.last_item + 1), whole.project, spec, pipeline.clone());
            (part.part_of, part.after, part.notes) = (Some(id), last, whole.notes.clone());
            part.told = whole.told.clone();
            if last.is_none() {
                part.builds_on = whole.branch.iter().map(|branch| branch.name.clone()).collect();
                part.own_budget_usd = Some(
                    whole.budget_usd(&self.projects[&whole.project].policy) - whole.spent().usd,
                );
            }
            last = Some(self.insert(part, now, changes));
        }
        let mut context = self.edit(id, now, changes);
        (context.item.after, context.item.builds_on) = (last, Vec::new());
        context.decide("split", format!("it is built in {} parts", tasks.len()));
    }

    pub(super) fn insert(&mut self, item: Item, now: Timestamp, changes: &mut Changes) -> ItemId {
        let (id, title) = (item.id, item.title());
        self.last_item += 1;
        self.items.insert(id, item);
        changes.added.push(id);
        let mut context = self.edit(id, now, changes);
        context.log(Event::Added { title });
        if let Some(go) = context.item.spec.hold {
            context.set_status(Status::Waiting(WaitingOn::Go(go)));
        }
        if context.item.spec.issue.is_some() && !context.run.look.has_github_items {
            context.run().look.has_github_items = true;
        }
        id
    }
}

impl Item {
    pub(super) fn awaits_dependency(&self) -> bool {
        self.after.is_some()
            && self.builds_on.is_empty()
            && matches!(self.status, Status::Queued | Status::Waiting(WaitingOn::Dependency { .. }))
    }
}
