//! What pausing, taking, resuming, cancelling and retrying do to one item.

use super::budget::is_used_up;
use super::{Cancelling, Context, Go, Mode, Order, PausedBy, Refusal, Status, WaitingOn};

impl Context<'_> {
    pub(super) fn refuse(&self, verb: &'static str) -> Result<(), Refusal> {
        let item = self.item.id;
        Err(match self.item.status {
            Status::Waiting(WaitingOn::Dependency { item: on, .. }) => {
                Refusal::Dependency { item, on }
            }
            Status::Done if self.item.role().is_some() => {
                Refusal::WrongStatus { item, status: "a finished message", verb }
            }
            Status::Done if !self.item.has_branch() || self.item.pipeline.builder().is_none() => {
                Refusal::WrongStatus { item, status: "finished for good", verb }
            }
            _ if self.item.landing.merged => Refusal::WrongStatus { item, status: "merged", verb },
            ref status => Refusal::WrongStatus { item, status: status.name(), verb },
        })
    }

    pub(super) fn pause(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Paused(PausedBy::Take) => Ok(()),
            Status::Queued | Status::Running | Status::Quiet | Status::Paused(_) => {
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

    pub(super) fn take(&mut self) -> Result<(), Refusal> {
        if self.item.status.is_finished()
            || self.item.needs_go()
            || self.item.status == Status::Quiet
        {
            return self.refuse("taken");
        }
        self.set_status(Status::Paused(PausedBy::Take));
        Ok(())
    }

    /// Whether it goes on. The end of a session undoes no `stop` or `pause`.
    pub(super) fn hand_back(&mut self) -> bool {
        if self.item.status != Status::Paused(PausedBy::Take) {
            return false;
        }
        self.go_ahead();
        if self.item.status == Status::Queued
            && matches!(self.run.mode, Mode::Paused { .. } | Mode::Stopped)
        {
            self.set_status(Status::Paused(PausedBy::Project));
        }
        self.item.status == Status::Queued
    }

    pub(super) fn resume(&mut self) -> Result<(), Refusal> {
        match self.item.status {
            Status::Paused(_) | Status::Waiting(WaitingOn::Go(_) | WaitingOn::Remote(_)) => {
                self.go_ahead()
            }
            Status::Queued | Status::Running | Status::Quiet => {}
            Status::Waiting(_)
            | Status::Stalled(_)
            | Status::Done
            | Status::Failed(_)
            | Status::Cancelled => return self.refuse("resumed"),
        }
        Ok(())
    }

    pub(super) fn go_ahead(&mut self) {
        if self.item.status == Status::Paused(PausedBy::Take) {
            self.take_back();
        }
        // Having been in its session is no answer.
        if let Some(question) = &self.item.question {
            return self.set_status(Status::Waiting(WaitingOn::Question(question.explain())));
        }
        let head = self.item.branch.as_ref().map(|branch| branch.head.commit.clone());
        let item = &mut *self.item;
        if let Some(pull) = &mut item.pull {
            pull.failures = 0;
            if matches!(
                item.status,
                Status::Waiting(WaitingOn::Go(Go::EditsCi | Go::Rewritten | Go::Unpublished))
            ) {
                pull.confirmed = head;
            }
        }
        if let Some(chain) = item
            .chain
            .as_mut()
            .filter(|_| item.status == Status::Waiting(WaitingOn::Go(Go::ChainLimit)))
        {
            (chain.hops_left, chain.usd_left) =
                (self.policy.team.max_hops, self.policy.team.chain_usd);
        }
        item.released |= matches!(item.status, Status::Waiting(WaitingOn::Go(_)));
        self.set_status(Status::Queued);
    }

    pub(super) fn cancel(&mut self) -> Result<(), Refusal> {
        let in_turn = self.item.status == Status::Running
            && self.item.worker.as_ref().is_some_and(|worker| worker.order == Some(Order::Turn));
        self.item.cancelling = if in_turn { Cancelling::DuringTurn } else { Cancelling::No };
        match self.item.status {
            Status::Done => return self.refuse("cancelled"),
            Status::Failed(_)
            | Status::Queued
            | Status::Running
            | Status::Waiting(_)
            | Status::Stalled(_)
            | Status::Quiet
            | Status::Paused(_)
            | Status::Cancelled => self.set_status(Status::Cancelled),
        }
        Ok(())
    }

    pub(super) fn retry(&mut self, usd: Option<f64>) -> Result<(), Refusal> {
        let spent = self.item.spent().usd;
        match self.item.status {
            Status::Waiting(WaitingOn::Budget(_))
                if is_used_up(usd.unwrap_or(self.item.budget_usd(self.policy)) - spent) =>
            {
                return Err(Refusal::OverBudget { item: self.item.id, spent });
            }
            Status::Waiting(WaitingOn::Go(_) | WaitingOn::Remote(_)) => self.go_ahead(),
            // Cancelling it is no way round its hold.
            Status::Cancelled if !self.item.released && self.item.spec.hold.is_some() => {
                self.set_status(Status::Waiting(WaitingOn::Go(
                    self.item.spec.hold.unwrap_or(Go::Proposed),
                )));
                return Ok(());
            }
            Status::Failed(_) => {
                if let Some(pull) = &mut self.item.pull {
                    (pull.fixes, pull.red) = (0, None);
                }
                self.item.begin_attempt();
                (self.item.attempts, self.item.rounds) = (0, 0);
            }
            Status::Waiting(
                WaitingOn::Question(_) | WaitingOn::Checkout(_) | WaitingOn::Budget(_),
            )
            | Status::Stalled(_)
            | Status::Quiet
            | Status::Cancelled => {}
            Status::Waiting(WaitingOn::Dependency { .. })
            | Status::Queued
            | Status::Running
            | Status::Paused(_)
            | Status::Done => return self.refuse("retried"),
        }
        (self.item.crashes, self.item.losses, self.item.not_before) = (0, 0, None);
        (self.item.restarts, self.item.cancelling) = (0, Cancelling::No);
        self.item.own_budget_usd = usd.or(self.item.own_budget_usd);
        self.set_status(Status::Queued);
        Ok(())
    }
}
