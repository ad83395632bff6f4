//! Shipping: bringing a branch up to date, and the merge queue.
//!
//! A project's items land one at a time. An item keeps its turn from the moment it is brought up to
//! date until it has landed, fixes included, so that it never resolves the same conflict twice.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::flow::Need;
use super::{
    Branch, Context, Event, Green, Order, Phase, Queue, Snapshot, Status, View, WaitingOn,
};

/// How often a running project looks again at a checkout that is in the way.
const CHECKOUT_RECHECK: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Landing {
    /// `merge` asked for it. `ship: merge` does so for every item.
    pub asked: bool,
    pub has_turn: bool,
    /// The base's commit that the branch is up to date with.
    pub onto: Option<String>,
    pub merged: bool,
    /// The branch of the item that this one builds on, which has moved.
    pub restack: Option<String>,
    /// The same, once taken in. A merge that fails has to do it again.
    pub restacked: Option<String>,
    pub conflict: Option<Conflict>,
    /// The branch as it was before the merge, to which a merge that fails returns.
    pub before: Option<(Branch, Option<Green>)>,
    /// The item that it builds on is in the base, though perhaps as another commit.
    pub parent_merged: bool,
    /// A person asked for the merge while the diff edited `midwatch.yaml`.
    pub config_accepted: bool,
}

/// A merge whose commit holds conflict markers. The agent's resolution replaces that commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub parents: Vec<String>,
    pub files: Vec<String>,
    /// Git's own line about each.
    pub account: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Integration {
    pub onto: Snapshot,
    pub head: Snapshot,
    pub conflict: Option<Conflict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Landed {
    At(String),
    BaseMoved,
    /// Says what in the user's checkout or signing set-up stops it.
    InTheWay(String),
}

impl Context<'_> {
    pub(super) fn lands(&self) -> bool {
        (self.item.landing.asked || self.policy.merges && !self.item.spec.stays_local)
            && self.item.part_of.is_none()
            && self.item.pull.is_none()
    }

    pub(super) fn ship(&mut self) -> Option<Need> {
        let (landing, lands) =
            (self.item.landing.clone(), self.lands() && !self.item.landing.merged);
        let trunk = self.branch().trunk.clone();
        if let Some(parent) = landing.restack {
            self.item.phase = Phase::Integrate(parent);
        } else if lands && !landing.has_turn {
            return Some(Need::Room(Queue::Merge));
        } else if lands && landing.onto.is_none() {
            self.item.phase = Phase::Integrate(trunk);
        } else if !self.is_green() {
            // The checks or the branch may have changed since the last step.
            self.item.phase = Phase::Recheck(Box::default());
        } else if self.needs_survey() {
            self.order(Order::Survey);
        } else if lands && self.item.edits_config() && !landing.config_accepted {
            // Once it had landed, an agent would have chosen the checks for every later item.
            let why = "it edits midwatch.yaml, so read `midwatch diff` first".into();
            self.set_status(Status::Waiting(WaitingOn::Checkout(why)));
        } else if let Some(onto) = landing.onto.filter(|_| lands) {
            self.order(Order::Land { onto });
        } else {
            self.order(Order::Write(View::Description));
        }
        None
    }

    pub(super) fn integrated(&mut self, Integration { onto, head, conflict }: Integration) {
        let Phase::Integrate(name) = self.item.phase.clone() else { return };
        let before = (self.branch().clone(), self.item.green.clone());
        self.item.landing.before.get_or_insert(before);
        if head != self.branch().head {
            self.log(Event::Integrated { onto: name.clone(), commit: head.commit.clone() });
        }
        if self.item.landing.restack.as_ref() == Some(&name) {
            self.item.landing.restacked = self.item.landing.restack.take();
        } else {
            self.item.landing.onto = Some(onto.commit.clone());
        }
        // An item that takes in its own parts is still reviewed as a whole, from its own base.
        let ships = self.item.position + 1 == self.item.pipeline.steps.len();
        self.item.landing.before.take_if(|_| !ships);
        // Commits that people have pushed to its branch are part of the change, and not of its base.
        let is_own =
            self.item.pull.as_ref().is_some_and(|pull| pull.pushed.as_ref() == Some(&name));
        let (branch, commit) = (self.branch(), onto.commit.clone());
        (branch.step_start, branch.head) = (head.clone(), head);
        if ships && !is_own && onto != branch.head {
            branch.base = onto;
        }
        self.item.phase = if ships { Phase::Ship } else { Phase::Enter };
        if let Some(conflict) = conflict {
            let (files, account) = (conflict.files.join(", "), conflict.account.clone());
            let flag = format!("settles conflicts with {name} in {files}");
            if !self.item.conflicts.contains(&flag) {
                self.item.conflicts.push(flag);
            }
            self.item.landing.conflict = Some(conflict);
            self.send_back(format!(
                "{name} has moved on, and merging it left conflicts in: {files}\n{account}\n\
                 Make those files keep the intent of both sides, with no markers left. A binary or deleted \
                 file has no markers, and one side's version now stands in the worktree: compare it with \
                 `git show {commit}:PATH`, and do not undo what was done there without a reason."
            ));
        }
    }

    /// An item that fails in the middle of a merge first gets its own branch back.
    pub(super) fn fail(&mut self, reason: String) {
        match self.item.landing.before {
            Some(_) => self.item.phase = Phase::Abandon(reason),
            None if self.item.step().subject.is_some() => self.item.phase = Phase::Park(reason),
            None => self.set_status(Status::Failed(reason)),
        }
    }

    pub(super) fn abandoned(&mut self, reason: String) {
        if let Some((branch, green)) = self.item.landing.before.take() {
            (self.item.branch, self.item.green) = (Some(branch), green);
        }
        let why = self.item.detour.take().map(|detour| detour.why).unwrap_or_default();
        let what = why.lines().next().unwrap_or_default();
        (self.item.landing.conflict, self.item.landing.asked) = (None, false);
        self.item.conflicts.clear();
        self.item.landing.restack =
            self.item.landing.restack.take().or(self.item.landing.restacked.take());
        self.move_to(self.item.pipeline.steps.len() - 1);
        self.set_status(Status::Failed(format!(
            "it could not be merged, and its branch is as it was. {what}\n{reason}"
        )));
    }

    pub(super) fn landed(&mut self, landed: Landed) {
        match landed {
            Landed::At(commit) => {
                let into = self.branch().trunk.clone();
                self.log(Event::Merged { into, commit });
                self.item.landing = Landing { merged: true, ..Landing::default() };
            }
            Landed::BaseMoved => self.item.landing.onto = None,
            Landed::InTheWay(why) => {
                self.set_status(Status::Waiting(WaitingOn::Checkout(why)));
                self.item.not_before = Some(self.now + CHECKOUT_RECHECK);
            }
        }
    }
}
