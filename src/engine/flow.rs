//! An item's way through its pipeline: what it needs next, and how it moves between steps.

use super::gate::Gate;
use super::{
    Branch, Builtin, Cancelling, Context, Detour, Ending, Event, Failure, Held, Hold, ItemId,
    Notice, Order, Phase, Purpose, Queue, Status, StepKind, Topic, View, WaitingOn, task,
};

/// How often one review or command may send work back.
const MAX_ROUNDS: u32 = 3;

/// A decision that needs a look beyond the item itself.
#[derive(Debug, PartialEq)]
pub(super) enum Need {
    /// Whether a queued item should go first.
    Rival,
    /// Whether the account can take a prompt.
    Permit,
    /// A number that no other worker of the project has.
    Slot,
    Room(Queue),
}

impl Context<'_> {
    /// Moves the item on until it waits for its runner, a time, a person or a wider decision.
    pub(super) fn drive(&mut self) -> Option<Need> {
        while self.item.status == Status::Running {
            self.prepare_if_pull();
            let ready =
                self.item.not_before.is_none() && !self.run.disk_low && !self.item.has_errand();
            match &self.item.worker {
                None if ready && self.item.slot.is_none() && self.item.role().is_none() => {
                    return Some(Need::Slot);
                }
                None if ready => self.launch(),
                Some(worker) if ready && worker.order.is_none() && worker.ending.is_none() => {
                    if let Some(need) = self.next() {
                        return Some(need);
                    }
                }
                None | Some(_) => return None,
            }
        }
        if self.item.status != Status::Quiet && !self.may_rest() {
            self.wind_down();
        }
        None
    }

    fn wind_down(&mut self) {
        let needed = self.item.ending_needed();
        self.item.slot.take_if(|_| needed.is_none() && self.item.worker.is_none());
        // A sleeping step is no reason to put off freeing the branch; a lost runner's back-off is.
        let backing_off = self.item.losses > 0 && self.item.not_before.is_some();
        if self.item.worker.is_none() && needed.is_some() && !backing_off && !self.run.disk_low {
            self.launch();
        }
        self.close(needed.unwrap_or(Ending::Save));
    }

    pub(super) fn pass(&mut self, gate: Gate) {
        match gate {
            Gate::Open(permit) => {
                if self.item.held.take().is_some() {
                    self.log(Event::Released);
                }
                self.give_turn_to(permit.agent);
                self.order(Order::Turn);
                self.worker().permit = Some(permit);
            }
            Gate::Shut(held) => self.hold(held),
            Gate::StepAside(held) => {
                self.set_status(Status::Queued);
                self.hold(held);
            }
            Gate::ItemBudget => {
                self.set_status(Status::Waiting(WaitingOn::Budget(
                    self.item.budget_usd(self.policy),
                )));
            }
        }
    }

    pub(super) fn queue_for(&mut self, queue: Queue, has_room: bool) {
        self.item.in_line_for = (!has_room).then_some(queue);
        match queue {
            _ if !has_room => {}
            Queue::Checks => {
                let evidence = self.item.step().evidence.clone();
                self.order(
                    evidence
                        .map_or_else(|| Order::Check(self.item.checks(self.policy)), Order::Prove),
                )
            }
            Queue::Merge => self.item.landing.has_turn = true,
        }
    }

    fn hold(&mut self, held: Held) {
        if self.item.held.as_ref().is_none_or(|before| before.why != held.why) {
            self.log(Event::Held { reason: held.why.clone(), until: held.until });
            if held.at_cap {
                let action = "Nothing, or raise it in midwatch.yaml and run: midwatch resume";
                let notice =
                    Notice::new(Topic::BudgetReached, "A budget is reached", &held.why, action);
                self.tell(Notice { until: held.until, standing: true, ..notice });
            }
        }
        self.item.held = Some(held);
    }

    fn next(&mut self) -> Option<Need> {
        if self.item.role().is_some() {
            return self.next_for_role();
        }
        if self.item.branch.is_none() {
            self.order(Order::Locate);
            return None;
        }
        if !self.worker().opened {
            (self.item.hold, self.item.has_worktree) = (Hold::Unsaved, true);
            self.order(Order::Open);
            return None;
        }
        let only_verifies = match self.item.phase {
            Phase::Enter => self.item.step().kind == StepKind::Builtin(Builtin::Ship),
            Phase::Ship => !self.lands() && self.item.pull.is_none(),
            ref phase => matches!(phase, Phase::Commit(_) | Phase::Check(_) | Phase::Recheck(_)),
        };
        if self.item.cancelling == Cancelling::AfterChecks && !only_verifies {
            self.item.cancelling = Cancelling::No;
            self.set_status(Status::Cancelled);
            return None;
        }
        let (head, start) = (self.branch().head.clone(), self.branch().step_start.clone());
        match self.item.phase.clone() {
            Phase::Enter => return self.enter(),
            Phase::Turn(_) if self.needs_survey() => self.order(Order::Survey),
            Phase::Turn(_) => return Some(Need::Permit),
            Phase::TakeStock(_) => self.order(Order::TakeStock),
            Phase::HandOver => self.order(Order::Write(View::Continuation)),
            Phase::Command => {
                if let StepKind::Command(command) = &self.item.step().kind {
                    self.order(Order::Command(command.clone()));
                }
            }
            Phase::Commit(report) => {
                self.order(Order::Commit { message: task::commit_message(self.item, &report) });
            }
            Phase::Check(report) if self.is_green() && self.item.step().evidence.is_none() => {
                self.accept(*report)
            }
            Phase::Check(_) => return Some(Need::Room(Queue::Checks)),
            Phase::Integrate(name) => self.order(Order::Integrate(name)),
            Phase::Recheck(_) => self.order(Order::Restore(head)),
            Phase::Discard(_) | Phase::RollBack | Phase::Park(_) => {
                self.order(Order::Restore(start))
            }
            Phase::Abandon(_) => {
                let before =
                    self.item.landing.before.as_ref().map(|(branch, _)| branch.head.clone());
                self.order(Order::Restore(before.unwrap_or(head)));
            }
            Phase::Sleep => self.advance(),
            Phase::Ship => return self.ship(),
        }
        None
    }

    fn enter(&mut self) -> Option<Need> {
        let step = self.item.step().clone();
        if let Some(why) = self.item.reason_to_skip(&step) {
            self.decide("skip", why);
            self.move_to(self.item.position + 1);
            return None;
        }
        self.announce();
        match step.kind {
            StepKind::Agent(agent) => {
                if agent.purpose.judges() {
                    self.forget_session();
                }
                self.item.survey.take_if(|_| agent.purpose == Purpose::Judge);
                self.item.phase = Phase::Turn(None);
            }
            StepKind::Command(_) => self.item.phase = Phase::Command,
            StepKind::Builtin(Builtin::Parse) => self.parse(),
            StepKind::Builtin(Builtin::Prioritize) => return Some(Need::Rival),
            StepKind::Builtin(Builtin::Ship) => self.item.phase = Phase::Ship,
            StepKind::Wait(duration) => {
                self.item.phase = Phase::Sleep;
                self.item.not_before = self.now.checked_add(duration).ok();
                self.set_status(Status::Queued);
            }
        }
        None
    }

    pub(super) fn announce(&mut self) {
        self.log(Event::StepStarted {
            step: self.item.step().name.clone(),
            attempt: self.item.attempts + 1,
            model: self.item.model().filter(|_| !self.may_go_elsewhere()).map(String::from),
        });
    }

    fn parse(&mut self) {
        if self.item.acceptance.is_none()
            && let Some(criteria) = task::acceptance_section(&self.item.spec.task)
        {
            self.item.acceptance = Some(criteria);
            self.decide("acceptance-from-task", "the task has its own acceptance section");
        }
        self.advance();
    }

    /// Gives up the slot if, now that the item has a size, a queued one should go first.
    pub(super) fn prioritize(&mut self, rival: Option<ItemId>) {
        if let Some(rival) = rival {
            self.decide("yield", format!("{rival} goes first, by priority, size and age"));
            self.set_status(Status::Queued);
        }
        self.advance();
    }

    pub(super) fn branch(&mut self) -> &mut Branch {
        self.item.branch.as_mut().expect("the branch is located before any other order")
    }

    pub(super) fn is_green(&self) -> bool {
        self.item.checks(self.policy).iter().all(|check| self.item.passed().contains(check))
    }

    pub(super) fn needs_survey(&self) -> bool {
        let head = self.item.branch.as_ref().map(|branch| &branch.head.commit);
        self.item.step().purpose().is_none_or(Purpose::reads_diff)
            && self.item.survey.as_ref().map(|survey| &survey.commit) != head
    }

    /// Finishes the current step.
    pub(super) fn advance(&mut self) {
        self.log(Event::StepFinished { step: self.item.step().name.clone() });
        if let Some(detour) = self.item.detour.take() {
            return self.move_to(detour.return_to);
        }
        self.item.rounds = 0;
        if self.item.position + 1 < self.item.pipeline.steps.len() {
            self.move_to(self.item.position + 1);
        } else {
            (self.item.landing.before, self.item.landing.restacked) = (None, None);
            self.set_status(Status::Done);
        }
    }

    pub(super) fn move_to(&mut self, position: usize) {
        self.item.branch.iter_mut().for_each(|branch| branch.step_start = branch.head.clone());
        let item = &mut *self.item;
        (item.position, item.attempts) = (position, 0);
        (item.feedback, item.continuation, item.last_tree) = (None, None, None);
        if let Some(pull) = &mut item.pull {
            (pull.errand, pull.note) = (None, None);
        }
        item.begin_attempt();
    }

    /// The current step's work is not good enough. An agent that can change files tries again;
    /// any other step sends the work back.
    pub(super) fn reject(&mut self, reason: String) {
        match self.item.step().agent() {
            Some(_) => self.spend_attempt(reason),
            None => self.send_back(reason),
        }
    }

    pub(super) fn spend_attempt(&mut self, reason: String) {
        self.item.attempts += 1;
        let (step, attempt) = (self.item.step().name.clone(), self.item.attempts);
        self.item.failures.push(Failure { step: step.clone(), attempt, reason: reason.clone() });
        self.log(Event::AttemptFailed { step: step.clone(), attempt, reason: reason.clone() });
        self.item.feedback = Some(reason.clone());
        if attempt < self.item.max_attempts(self.policy) {
            self.item.begin_attempt();
        } else if self.item.step().purpose() == Some(Purpose::Polish) {
            self.item.phase = Phase::RollBack;
        } else {
            let times = if attempt == 1 { "once".into() } else { format!("{attempt} times") };
            self.fail(format!("{step} failed {times}. Last: {reason}"));
        }
    }

    pub(super) fn send_back(&mut self, why: String) {
        self.send_back_to(self.item.step().back_to, why);
    }

    pub(super) fn send_back_to(&mut self, target: Option<usize>, why: String) {
        let step = self.item.step().name.clone();
        let round = self.item.rounds + 1;
        self.item.failures.push(Failure {
            step: step.clone(),
            attempt: round,
            reason: why.clone(),
        });
        let Some(target) = target else {
            return self.fail(format!("{step}: {why}"));
        };
        if round > MAX_ROUNDS {
            let reason = format!("{step} still objects after {MAX_ROUNDS} rounds of fixes. {why}");
            return self.fail(reason);
        }
        let to = self.item.pipeline.steps[target].name.clone();
        self.log(Event::SentBack { step, to, round, reason: why.clone() });
        self.item.rounds = round;
        self.item.detour = Some(Detour { return_to: self.item.position, why });
        self.move_to(target);
    }
}
