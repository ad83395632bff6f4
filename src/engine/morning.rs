//! What a person does with a finished item: revise, discard or merge it.

use jiff::Timestamp;

use super::{Changes, Context, ItemId, Landing, Refusal, State, Status, WaitingOn};

impl State {
    pub(super) fn merge(
        &mut self,
        ids: &[ItemId],
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        for item in ids.iter().map(|id| &self.items[id]) {
            if !item.can_be_merged() {
                return Err(Refusal::WrongStatus {
                    item: item.id,
                    status: if item.role().is_some() {
                        "a message to a role"
                    } else {
                        item.status.name()
                    },
                    verb: "merged",
                });
            }
        }
        for id in ids {
            let parent = self.items[id].after.and_then(|parent| self.items.get(&parent));
            let follows =
                parent.is_some_and(|parent| parent.landing.merged || ids.contains(&parent.id));
            let mut context = self.edit(*id, now, changes);
            if follows {
                // It waits for its parent again, this time for that one's merge.
                context.item.builds_on.clear();
            }
            let config_accepted = context.item.edits_config();
            context.item.landing = Landing {
                asked: true,
                merged: false,
                config_accepted,
                ..context.item.landing.clone()
            };
            context.reopen_at(context.item.pipeline.steps.len() - 1);
            self.set_going(*id, now, changes);
        }
        Ok(())
    }
}

impl Context<'_> {
    pub(super) fn reopen_at(&mut self, position: usize) {
        self.move_to(position);
        let item = &mut *self.item;
        (item.rounds, item.crashes, item.losses, item.not_before, item.detour) =
            (0, 0, 0, None, None);
        self.set_status(Status::Queued);
    }

    pub(super) fn revise(&mut self, request: String) -> Result<(), Refusal> {
        if self
            .item
            .pull
            .as_ref()
            .is_some_and(|pull| pull.opened.is_some() && pull.live().is_none())
        {
            return Err(Refusal::PullIsOver(self.item.id));
        }
        let change = self.item.pipeline.builder();
        let at_rest = matches!(
            self.item.status,
            Status::Done
                | Status::Failed(_)
                | Status::Cancelled
                | Status::Waiting(
                    WaitingOn::Question(_)
                        | WaitingOn::Checkout(_)
                        | WaitingOn::Remote(_)
                        | WaitingOn::Go(_)
                )
        );
        let Some(change) =
            change.filter(|_| at_rest && self.item.has_branch() && !self.item.landing.merged)
        else {
            return self.refuse("revised");
        };
        self.decide("revise", request.clone());
        self.item.revisions.push(request);
        self.item.landing = Landing {
            asked: false,
            config_accepted: false,
            before: None,
            ..self.item.landing.clone()
        };
        (self.item.revised, self.item.cancelling) = (true, super::Cancelling::No);
        // One that stopped before it built anything goes on from where it was.
        self.reopen_at(change.min(self.item.position));
        Ok(())
    }

    pub(super) fn discard(&mut self) -> Result<(), Refusal> {
        if self.item.landing.merged || self.item.role().is_some() {
            return self.refuse("discarded");
        }
        self.item.cancelling = super::Cancelling::No;
        self.item.rescue =
            self.item.branch.as_ref().map(|branch| super::task::rescue_reference(&branch.name));
        self.set_status(Status::Cancelled);
        Ok(())
    }
}
