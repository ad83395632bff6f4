//! What each finished order means for the item.

use jiff::SignedDuration;

use super::{
    Branch, Cancelling, CheckResult, Context, Epoch, Event, Go, Green, Nudge, Outcome, Phase,
    Purpose, Report, ReportStatus, Severity, Size, Snapshot, Status, Survey, TurnEnd, WaitingOn,
    Why,
};

/// How often one attempt is asked again for a missing report.
const MAX_REMINDERS: u32 = 2;

/// The shell's exit code for a command that it cannot find.
pub(super) const NOT_FOUND: i32 = 127;

impl Context<'_> {
    pub(super) fn finished(&mut self, outcome: Outcome) {
        // A result that crosses a pause or cancel is kept, but does not undo the user's word.
        let mut held = (self.item.status != Status::Running).then(|| self.item.status.clone());
        let claims_done = matches!(&outcome, Outcome::Turn(TurnEnd::Report(report)) if report.status == ReportStatus::Done);
        if self.item.cancelling == Cancelling::DuringTurn {
            self.item.cancelling = Cancelling::No;
            if claims_done && self.must_change() && held == Some(Status::Cancelled) {
                self.decide("verify-before-cancel", "its report of done crossed the cancel");
                (self.item.cancelling, held) = (Cancelling::AfterChecks, Some(Status::Queued));
            }
        }
        if !matches!(outcome, Outcome::Located { .. } | Outcome::Opened { .. } | Outcome::Entered) {
            self.item.losses = 0;
        }
        let permit = self.worker().permit.take();
        self.apply_outcome(outcome, permit.as_ref().map(|permit| permit.epoch).unwrap_or_default());
        self.close_permit(permit);
        if let Some(status) = held
            && !matches!(self.item.status, Status::Done | Status::Failed(_))
        {
            self.set_status(status);
        }
    }

    fn apply_outcome(&mut self, outcome: Outcome, began: Epoch) {
        match outcome {
            Outcome::Located { branch, base_name, base, trunk, head } => {
                self.located(branch, base_name, base, trunk, head)
            }
            Outcome::Proved { result, matched } => self.proved(result, matched),
            Outcome::Integrated(integration) => self.integrated(integration),
            Outcome::Landed(landed) => self.landed(landed),
            Outcome::Opened { head } => self.opened(head),
            Outcome::Entered => {
                self.worker().opened = true;
                self.assign();
            }
            Outcome::Turn(end) => self.turn_ended(end, began),
            Outcome::Ran(result) => {
                if self.passed(&[result]) {
                    self.item.phase = Phase::Commit(Box::default());
                }
            }
            Outcome::Committed(head) => self.committed(head),
            Outcome::Uncommittable(reason) => self.reject(reason),
            Outcome::Checked(results) => {
                if self.passed(&results) {
                    let checks = results.into_iter().map(|result| result.command).collect();
                    self.item.green = Some(Green { tree: self.branch().head.tree.clone(), checks });
                }
            }
            Outcome::Restored { changed } => self.restored(changed),
            Outcome::Surveyed(survey) => self.surveyed(survey),
            Outcome::TookStock(progress) => self.took_stock(progress),
            Outcome::Written if self.item.phase == Phase::HandOver => {
                self.item.phase = Phase::Turn(None)
            }
            Outcome::Written => {
                if let Some(survey) = &mut self.item.survey {
                    survey.patch = None;
                }
                if self.item.pull.is_some() { self.publish() } else { self.advance() }
            }
            Outcome::DiskFull => {
                self.distrust_worktree();
                if let Phase::Turn(nudge) = &mut self.item.phase {
                    *nudge = Some(Nudge::Interrupted);
                }
                // Space may be back already, and then this keeps the order from spinning.
                self.item.not_before = Some(self.now + SignedDuration::from_secs(1));
            }
            Outcome::Broke(reason) => self.set_status(Status::Stalled(reason)),
        }
    }

    fn located(
        &mut self,
        name: String,
        base_name: String,
        base: Snapshot,
        trunk: String,
        head: Option<Snapshot>,
    ) {
        let commit = base.commit.clone();
        let remote = self
            .item
            .pull
            .as_ref()
            .map(|pull| &pull.remote)
            .filter(|remote| remote.trunk_commit == base_name);
        let base_name = remote.map_or(base_name, |remote| format!("the remote's {}", remote.trunk));
        self.log(Event::Branched { branch: name.clone(), base: base_name.clone(), commit });
        let head = head.unwrap_or_else(|| base.clone());
        let is_empty = head.tree == base.tree;
        self.item.branch =
            Some(Branch { name, base_name, trunk, base, step_start: head.clone(), head });
        // Only an imported item can be this far on, and it would end as done with nothing built.
        if let Some(builder) =
            self.item.pipeline.builder().filter(|builder| {
                is_empty && !self.item.landing.asked && *builder < self.item.position
            })
        {
            self.decide("build-again", "its branch is missing, or changes nothing");
            self.move_to(builder);
        }
    }

    fn opened(&mut self, head: Snapshot) {
        self.worker().opened = true;
        self.assign();
        // A commit or restore that was cut short moves the head too; it is simply done again.
        let ours = matches!(
            self.item.phase,
            Phase::Commit(_)
                | Phase::Abandon(_)
                | Phase::Integrate(_)
                | Phase::RollBack
                | Phase::Discard(_)
                | Phase::Park(_)
        );
        if !ours && head != self.branch().head {
            // A person committed while the item was stopped. No roll-back may undo that.
            self.item.landing.before = None;
            if !self.must_change() {
                self.branch().step_start = head.clone();
            }
            self.branch().head = head;
        }
        self.distrust_worktree();
    }

    /// A check that was cut short may have changed files.
    fn distrust_worktree(&mut self) {
        if let Phase::Check(report) = &self.item.phase {
            self.item.phase = Phase::Recheck(report.clone());
        }
    }

    fn must_change(&self) -> bool {
        matches!(self.item.step().purpose(), Some(Purpose::Change | Purpose::Fix))
    }

    fn turn_ended(&mut self, end: TurnEnd, began: Epoch) {
        let full = std::mem::take(&mut self.worker().context_full);
        match end {
            TurnEnd::Report(report) => {
                self.item.crashes = 0;
                if full {
                    self.forget_session();
                }
                self.reported(report, if full { Why::ContextFull } else { Why::Continue });
            }
            TurnEnd::NoReport if full => self.unfinished(Why::ContextFull, None),
            TurnEnd::NoReport if self.item.reminders < MAX_REMINDERS => {
                self.item.reminders += 1;
                self.item.phase = Phase::Turn(Some(Nudge::NoReport));
            }
            TurnEnd::NoReport => {
                self.spend_attempt(format!(
                    "the agent gave no report in {} turns",
                    MAX_REMINDERS + 1
                ));
            }
            TurnEnd::Failed(reason) if self.item.role().is_some() => self.role_failed(reason),
            TurnEnd::SessionLost if self.item.role().is_some() => {
                self.decide("fresh-session", "the role's session cannot be resumed");
                self.drop_role_session();
                self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
            }
            // The session itself may be the cause: too long, or refused.
            TurnEnd::Failed(reason) => {
                self.forget_session();
                self.spend_attempt(reason);
            }
            TurnEnd::Unavailable(outage) => {
                self.item.phase = Phase::Turn(Some(Nudge::PutOff));
                self.refused(outage, began);
            }
            TurnEnd::Stopped => self.item.phase = Phase::Turn(Some(Nudge::PutOff)),
            TurnEnd::Crashed(reason) => {
                self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
                self.crashed(reason);
            }
            TurnEnd::SessionLost => self.unfinished(Why::SessionLost, None),
        }
    }

    pub(super) fn forget_session(&mut self) {
        if let Some(step) = self.item.pipeline.steps[self.item.position].agent() {
            self.item.sessions.remove(&step.session);
        }
    }

    fn reported(&mut self, mut report: Box<Report>, if_unfinished: Why) {
        self.log(Event::Reported {
            step: self.item.step().name.clone(),
            status: report.status,
            summary: report.summary.clone(),
            evidence: report.evidence.clone(),
            question: report.question.clone(),
            options: report.options.clone(),
        });
        let refused = self.item.refused.take();
        // An approval that was not used does not wait for a later chance.
        self.item.grant.take_if(|_| report.status != ReportStatus::Continue);
        for decision in std::mem::take(&mut report.decisions) {
            self.record(decision);
        }
        let role_state = self.role_state().map(|state| state.errors = 0);
        match report.status {
            _ if self.item.spec.hands_over.is_some() => self.replied(*report),
            ReportStatus::Done | ReportStatus::Continue | ReportStatus::Reroute
                if role_state.is_some() =>
            {
                self.replied(*report)
            }
            ReportStatus::Done
                if self.item.step().purpose().is_some_and(Purpose::changes_files) =>
            {
                self.item.phase = Phase::Commit(report);
            }
            ReportStatus::Done => self.item.phase = Phase::Discard(report),
            // A reviewer that says "failed" about the change has still reviewed it.
            ReportStatus::Failed
                if self.item.step().purpose().is_some_and(Purpose::judges)
                    && report
                        .findings
                        .iter()
                        .any(|finding| finding.severity == Severity::Blocking) =>
            {
                self.item.phase = Phase::Discard(report);
            }
            ReportStatus::Continue => {
                self.unfinished(
                    if_unfinished,
                    Some((report.summary, report.next.unwrap_or_default())),
                );
            }
            ReportStatus::Blocked | ReportStatus::ApprovalNeeded => self.blocked(*report, refused),
            ReportStatus::Reroute | ReportStatus::Failed => {
                self.spend_attempt(format!("the agent gave up: {}", report.summary));
            }
        }
    }

    fn committed(&mut self, head: Snapshot) {
        let Phase::Commit(report) = self.item.phase.clone() else { return };
        if head != self.branch().head {
            let step = self.item.step().name.clone();
            self.log(Event::Committed { step, commit: head.commit.clone() });
        }
        let unchanged = head.tree == self.branch().step_start.tree;
        self.branch().head = head;
        self.item.landing.conflict = None;
        if unchanged && self.must_change() {
            match report.no_change_needed.clone().filter(|why| !why.trim().is_empty()) {
                Some(why) => self.decide("no-change-needed", why),
                None => {
                    let scope = match &self.item.spec.bounds.paths[..] {
                        [] => String::new(),
                        paths => format!(" within the scope ({})", paths.join(", ")),
                    };
                    return self.spend_attempt(format!(
                        "the report says done, but no file changed{scope}"
                    ));
                }
            }
        }
        self.item.phase = Phase::Check(report);
    }

    /// Logs the results, and acts on a failure among them.
    fn passed(&mut self, results: &[CheckResult]) -> bool {
        for result in results {
            let output = if result.exit == Some(0) { String::new() } else { result.output.clone() };
            if result.flaky && !self.item.flaky.contains(&result.command) {
                self.item.flaky.push(result.command.clone());
            }
            self.log(Event::Checked(CheckResult { output, ..result.clone() }));
        }
        let Some((exit, reason)) = results.iter().find_map(|r| Some((r.exit, r.failure()?))) else {
            return true;
        };
        self.item.green = self.item.green.take().filter(|green| {
            self.item.branch.as_ref().is_some_and(|branch| branch.head.tree != green.tree)
        });
        self.found_wanting(exit, reason);
        false
    }

    pub(super) fn found_wanting(&mut self, exit: Option<i32>, reason: String) {
        if exit == Some(NOT_FOUND) {
            let fix = match self.item.spec.stays_local {
                true => "correct the hand-off, then run it again.",
                false => {
                    "correct midwatch.yaml, then retry. For a wrong `--check`, cancel the item and add it again."
                }
            };
            let question = format!("a program is missing. Install it or {fix} {reason}");
            self.set_status(Status::Waiting(WaitingOn::Question(question)));
        } else {
            self.reject(reason);
        }
    }

    fn restored(&mut self, changed: bool) {
        match self.item.phase.clone() {
            Phase::Recheck(report) => self.item.phase = Phase::Check(report),
            Phase::Discard(report) => {
                self.branch().head = self.branch().step_start.clone();
                if changed {
                    self.decide("set-aside-changes", "this step must not change files");
                }
                self.accept(*report);
            }
            Phase::Abandon(reason) => self.abandoned(reason),
            Phase::Park(reason) => {
                self.branch().head = self.branch().step_start.clone();
                self.item.begin_attempt();
                self.set_status(Status::Failed(reason));
            }
            Phase::RollBack => {
                self.branch().head = self.branch().step_start.clone();
                self.decide("roll-back", "the step could not keep the checks green");
                self.advance();
            }
            Phase::Enter
            | Phase::Turn(_)
            | Phase::Command
            | Phase::Commit(_)
            | Phase::Check(_)
            | Phase::TakeStock(_)
            | Phase::HandOver
            | Phase::Integrate(_)
            | Phase::Sleep
            | Phase::Ship => {}
        }
    }

    fn surveyed(&mut self, survey: Survey) {
        let known = self.item.survey.take().unwrap_or_default().flags;
        for flag in survey.flags.iter().filter(|flag| !known.contains(flag)) {
            self.log(Event::Flagged { flag: flag.clone() });
        }
        self.item.survey = Some(survey);
    }

    /// The step's report stands: its files are committed and green, or were set aside.
    pub(super) fn accept(&mut self, report: Report) {
        // What was said too late for the turn gets another, or the last step would never hear it.
        if self.item.has_unheard() && self.item.step().agent().is_some() {
            self.item.phase = Phase::Turn(Some(Nudge::Told));
            return;
        }
        let step = self.item.step().name.clone();
        match self.item.step().purpose() {
            Some(Purpose::Assess) => {
                self.item.size = Some(report.size.unwrap_or(Size::Medium));
                let written = report.acceptance.filter(|text| !text.trim().is_empty());
                self.item.acceptance = self.item.acceptance.take().or(written);
            }
            Some(Purpose::Note) if report.parts.len() > 1 && self.item.may_split() => {
                self.item.notes.push((step, report.summary));
                self.item.parts_to_make = report.parts;
                self.item.was_split = true;
                self.set_status(Status::Queued);
            }
            Some(Purpose::Note | Purpose::Change | Purpose::Fix) => {
                self.item.notes.push((step, report.summary));
            }
            Some(Purpose::Describe) => {
                self.item.description = Some(report.summary);
                self.advance();
                return self.publish_draft();
            }
            Some(Purpose::Review | Purpose::Judge) => return self.reviewed(step, report),
            Some(Purpose::Polish) => {}
            None if self.item.position + 1 == self.item.pipeline.steps.len() => {
                self.item.phase = Phase::Ship;
                return;
            }
            None => {}
        }
        if self.item.spec.stop_after_plan
            && self.item.pipeline.last_plan() == Some(self.item.position)
        {
            self.set_status(Status::Waiting(WaitingOn::Go(Go::Plan)));
        }
        self.advance();
    }

    fn reviewed(&mut self, step: String, report: Report) {
        self.log(Event::Reviewed { step: step.clone(), findings: report.findings.clone() });
        self.item.warnings.retain(|(from, _)| *from != step);
        let mut blocking = String::new();
        let is_judge = self.item.step().purpose() == Some(Purpose::Judge);
        // A judge's survey is of one step, and not of the branch.
        self.item.survey.take_if(|_| is_judge);
        for finding in report.findings {
            match finding.severity {
                Severity::Blocking if is_judge => {
                    self.item.warnings.push((step.clone(), format!("Dissent: {}", finding.text)))
                }
                Severity::Blocking => blocking += &format!("\n- {}", finding.text),
                Severity::Warning => self.item.warnings.push((step.clone(), finding.text)),
            }
        }
        if blocking.is_empty() {
            self.advance();
        } else {
            self.send_back(format!("Blocking findings:{blocking}"));
        }
    }
}
