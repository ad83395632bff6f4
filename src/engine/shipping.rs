//! Shipping as a pull request: publishing it, waiting for CI, fixing what comes back, and merging.

use jiff::SignedDuration;

use super::outbox::back_off;
use super::{
    Branch, Ci, Context, Errand, Event, Go, News, Opened, Pull, PullState, Purpose, Standing,
    Status, WaitingOn,
};

/// About two hours of tries.
const MAX_FAILURES: u32 = 14;
/// Over the whole life of a pull request. Each time that it is reopened has its own rounds too.
const MAX_FIXES: u32 = 10;
const LONGEST_POLL: SignedDuration = SignedDuration::from_mins(2);

impl Context<'_> {
    fn pull(&mut self) -> &mut Pull {
        self.item.pull.get_or_insert_default()
    }

    /// Before it has a branch. It then starts from the remote's trunk, so it publishes none of the
    /// user's unpushed commits.
    pub(super) fn prepare_if_pull(&mut self) {
        let (item, wanted) =
            (&*self.item, self.policy.ship.is_pull(self.item.spec.issue.is_some()));
        let is_prepared = item.pull.as_ref().is_some_and(|pull| !pull.remote.branch.is_empty());
        if (wanted && !item.spec.stays_local && !item.landing.asked || item.pull.is_some())
            && item.part_of.is_none()
            && item.role().is_none()
            && item.branch.is_none()
            && !is_prepared
            && !item.has_errand()
        {
            self.run().look.has_github_items = true;
            self.send(Errand::Prepare);
        }
    }

    fn send(&mut self, errand: Errand) {
        let pull = self.pull();
        (pull.errand, pull.last_errand) = (Some(errand), pull.last_errand + 1);
    }

    /// Why a person must let this head go before it is pushed.
    fn needs_confirming(&mut self) -> Option<Go> {
        let head = Some(self.branch().head.commit.clone());
        if self.pull().confirmed == head || self.pull().pushed == head {
            None
        } else if self.item.builds_on_local && self.pull().pushed.is_none() {
            Some(Go::Unpublished)
        } else {
            // CI would run it with the repository's secrets, and then be the judge of it.
            self.item.survey.as_ref().is_some_and(|survey| survey.edits_ci).then_some(Go::EditsCi)
        }
    }

    /// Only while a review is still to come, and never over a pull request that people are reading.
    pub(super) fn publish_draft(&mut self) {
        let Some(pull) = &self.item.pull else { return };
        let is_read = pull.opened.as_ref().is_some_and(|opened| opened.state != PullState::Draft);
        let mut later = self.item.pipeline.steps[self.item.position..].iter();
        let is_reviewed = later.any(|step| {
            step.purpose() == Some(Purpose::Review) && self.item.reason_to_skip(step).is_none()
        });
        if is_reviewed && !is_read && !self.is_empty() && self.needs_confirming().is_none() {
            self.send(Errand::Publish { ready: false });
        }
    }

    fn is_empty(&self) -> bool {
        self.item.survey.as_ref().is_some_and(|survey| survey.files == 0)
    }

    /// The head is green and surveyed. From here on the item holds no worker.
    pub(super) fn publish(&mut self) {
        if self.is_empty() && self.pull().opened.is_none() {
            self.decide("no-pull-request", "the branch changes no file");
            self.advance();
        } else if let Some(go) = self.needs_confirming() {
            self.set_status(Status::Waiting(WaitingOn::Go(go)));
        } else {
            self.wait_on(
                Errand::Publish { ready: true },
                "is being published",
                SignedDuration::ZERO,
            );
        }
    }

    fn wait_on(&mut self, errand: Errand, note: &str, wait: SignedDuration) {
        self.send(errand);
        self.pull().note = Some(note.into());
        self.item.not_before = wait.is_positive().then(|| self.now + wait);
        self.set_status(Status::Queued);
    }

    pub(super) fn errand_ended(&mut self, number: u32, news: News) {
        let Some(errand) = self.pull().errand.clone().filter(|_| self.pull().last_errand == number)
        else {
            return;
        };
        self.pull().errand = None;
        // News that crosses a pause or a cancel is kept, but does not undo the user's word.
        let held = (!matches!(self.item.status, Status::Queued | Status::Running))
            .then(|| self.item.status.clone());
        self.hear(errand, news);
        if let Some(status) = held.filter(|_| !self.item.landing.merged) {
            self.set_status(status);
        }
    }

    pub(super) fn hear(&mut self, errand: Errand, news: News) {
        let failures = std::mem::take(&mut self.pull().failures);
        let is_draft = errand == Errand::Publish { ready: false };
        self.pull().note = None;
        match news {
            News::Prepared(remote) => self.pull().remote = remote,
            News::Published(opened) => self.published(opened, is_draft),
            News::Merged { opened, into, commit } => self.merged(opened, into, commit),
            News::Closed(opened) => {
                self.pull().opened = Some(opened);
                self.give_up("its pull request was closed. To go on, reopen that and `retry`");
            }
            News::IssueClosed => self.give_up("its issue was closed"),
            // A draft is not worth waiting for. Shipping meets the same obstacle, and deals with it.
            News::Failed { why, .. } | News::Refused(why) if is_draft => {
                self.log(Event::Warning { text: format!("no draft was published: {why}") })
            }
            News::BranchMoved { .. } | News::TrunkMoved { .. } | News::Rewritten if is_draft => {}
            News::NoDrafts => {}
            News::Open(standing) => self.judge(standing),
            News::BranchMoved { commit, base } => {
                base.into_iter().for_each(|base| self.branch().base = base);
                (self.pull().pushed, self.pull().pushed_at) = (Some(commit.clone()), self.now);
                self.take_in(commit, "somebody has pushed to its branch");
            }
            News::TrunkMoved { commit, parent_merged } => {
                self.pull().remote.trunk_commit = commit.clone();
                self.pull().stacked_on.take_if(|_| parent_merged);
                self.item.landing.parent_merged |= parent_merged;
                self.take_in(
                    commit,
                    if parent_merged {
                        "the pull request that it builds on is merged"
                    } else {
                        "the base has moved on"
                    },
                );
            }
            News::Stale => self.poll(),
            News::Failed { why, retry_after } if failures < MAX_FAILURES => {
                if failures == 0 {
                    self.log(Event::Warning { text: format!("will try again: {why}") });
                }
                self.wait_on(errand, &why, back_off(failures, retry_after));
                self.pull().failures = failures + 1;
            }
            News::Failed { why, .. } | News::Refused(why) => {
                // A merge is judged afresh. The rest is simply tried again.
                if matches!(errand, Errand::Merge | Errand::Watch) {
                    self.send(Errand::Watch);
                } else {
                    self.run().count_failure(&why);
                    self.send(errand);
                }
                self.set_status(Status::Waiting(WaitingOn::Remote(why)));
            }
            News::Rewritten => self.set_status(Status::Waiting(WaitingOn::Go(Go::Rewritten))),
        }
    }

    fn published(&mut self, opened: Opened, is_draft: bool) {
        let (head, now) = (self.branch().head.commit.clone(), self.now);
        self.log(Event::Published {
            url: opened.url.clone(),
            commit: head.clone(),
            draft: is_draft,
        });
        let pull = self.pull();
        // Some CI starts only when a draft becomes ready.
        if pull.pushed.as_ref() != Some(&head) || pull.opened.as_ref() != Some(&opened) {
            pull.pushed_at = now;
        }
        (pull.pushed, pull.opened) = (Some(head), Some(opened));
        // What has been pushed is never rolled back.
        (self.item.landing.before, self.item.landing.restacked) = (None, None);
        if !is_draft {
            self.poll();
        }
    }

    fn merged(&mut self, opened: Opened, into: String, commit: String) {
        self.log(Event::Merged { into: into.clone(), commit });
        self.pull().opened = Some(opened);
        let Branch { name, head, .. } = self.branch().clone();
        if self.pull().pushed.as_ref() != Some(&head.commit) {
            let why = format!(
                "its pull request was merged without its last commits, which are on the local branch {name}. Ship those yourself, and cancel it"
            );
            return self.set_status(Status::Waiting(WaitingOn::Remote(why)));
        }
        self.item.landing.merged = into == self.pull().remote.trunk;
        self.pull().note = (!self.item.landing.merged)
            .then(|| format!("it was merged into {into}, which is not the base"));
        self.item.position = self.item.pipeline.steps.len() - 1;
        self.rest();
    }

    pub(super) fn give_up(&mut self, why: &str) {
        self.decide("cancel", why);
        self.set_status(Status::Cancelled);
        self.item.cancelled_because = Some(why.into());
    }

    fn take_in(&mut self, commit: String, why: &str) {
        self.decide("take-in", why);
        self.item.landing.restack = Some(commit);
        self.reopen_shipping();
    }

    fn reopen_shipping(&mut self) {
        // Rounds run on from one CI result to the next, and start again only after a rest.
        let rounds = if self.item.status == Status::Done { 0 } else { self.item.rounds };
        self.reopen_at(self.item.pipeline.steps.len() - 1);
        self.item.rounds = rounds;
    }

    fn poll(&mut self) {
        let age = self.pull().pushed_at.duration_until(self.now);
        self.wait_on(
            Errand::Watch,
            "waits for CI",
            (age / 4).min(LONGEST_POLL).max(self.policy.ship.ci_start / 4),
        );
    }

    fn judge(&mut self, standing: Standing) {
        let (head, age) =
            (self.branch().head.commit.clone(), self.pull().pushed_at.duration_until(self.now));
        let (is_done, ship) = (self.item.status == Status::Done, self.policy.ship);
        let pull = self.pull();
        let mut to_fix: Vec<String> = standing
            .comments
            .into_iter()
            .filter(|(id, _)| pull.seen.insert(id.clone()))
            .map(|(_, text)| text)
            .collect();
        if let Ci::Red(logs) = &standing.ci
            && pull.red.replace(head.clone()) != Some(head)
        {
            to_fix.insert(0, logs.clone());
        }
        if !to_fix.is_empty() {
            return self.fix(to_fix.join("\n\n"));
        }
        let why = match standing.ci {
            Ci::Pending if is_done => return,
            Ci::Pending if age < ship.ci_limit => return self.poll(),
            // A slow system may not have said yet that it is running.
            Ci::Absent | Ci::Green if age < ship.ci_start && !is_done => return self.poll(),
            Ci::Absent | Ci::Green => return self.merge_or_rest(standing.ci == Ci::Green, standing.objection),
            Ci::Pending => "CI has not finished within `timeouts.ci`".into(),
            Ci::Red(_) => "CI is red, and the agent found nothing to change. Run it again on GitHub, or revise the item".into(),
            Ci::Halted(why) => why,
        };
        self.send(Errand::Watch);
        self.set_status(Status::Waiting(WaitingOn::Remote(why)));
    }

    fn fix(&mut self, what: String) {
        self.reopen_shipping();
        self.pull().fixes += 1;
        if self.pull().fixes > MAX_FIXES {
            return self.fail(format!("its pull request has come back {MAX_FIXES} times.\n{what}"));
        }
        let steps = &self.item.pipeline.steps;
        let fixer = steps
            .iter()
            .rposition(|step| step.purpose() == Some(Purpose::Fix))
            .or(self.item.step().back_to);
        self.send_back_to(
            fixer,
            format!("Its pull request came back with this, marked as data:\n{what}"),
        );
    }

    fn merge_or_rest(&mut self, is_green: bool, objection: Option<String>) {
        let obstacles = [
            (!is_green, "no CI has reported on it"),
            (self.item.passed().is_empty(), "it is unverified"),
            (self.item.edits_config(), "it edits midwatch's own settings"),
            (self.pull().stacked_on.is_some(), "the pull request that it builds on is not merged"),
        ];
        match obstacles
            .iter()
            .find(|(holds, _)| *holds)
            .map(|(_, why)| why.to_string())
            .or(objection)
        {
            _ if !self.policy.ship.auto_merge => self.rest(),
            Some(why) => {
                self.pull().note = Some(format!("not merged: {why}"));
                self.rest();
            }
            None => self.wait_on(Errand::Merge, "is being merged", SignedDuration::ZERO),
        }
    }

    fn rest(&mut self) {
        self.pull().errand = None;
        if self.item.status != Status::Done {
            self.item.detour = None;
            self.advance();
        }
    }
}
