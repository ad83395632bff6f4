//! Shipping: bringing a branch up to date, and the merge queue.
//!
//! A project's items land one at a time. An item keeps its turn from the moment it is brought up to
//! date until it has landed, fixes included, so that it never resolves the same conflict twice.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::flow::Need;
use super::{Context, Event, Order, Phase, Queue, Snapshot, Status, View, WaitingOn};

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
    pub conflict: Option<Conflict>,
}

/// A merge whose commit holds conflict markers. The agent's resolution replaces that commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub parents: Vec<String>,
    pub files: Vec<String>,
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
    fn lands(&self) -> bool {
        (self.item.landing.asked || self.policy.merges) && self.item.part_of.is_none()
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
        } else if let Some(onto) = landing.onto.filter(|_| lands) {
            self.order(Order::Land { onto });
        } else {
            self.order(Order::Write(View::Description));
        }
        None
    }

    pub(super) fn integrated(&mut self, Integration { onto, head, conflict }: Integration) {
        let Phase::Integrate(name) = self.item.phase.clone() else { return };
        if head != self.branch().head {
            self.log(Event::Integrated { onto: name.clone(), commit: head.commit.clone() });
        }
        if self.item.landing.restack.take_if(|parent| *parent == name).is_none() {
            self.item.landing.onto = Some(onto.commit.clone());
        }
        // An item that takes in its own parts is still reviewed as a whole, from its own base.
        let ships = self.item.position + 1 == self.item.pipeline.steps.len();
        let branch = self.branch();
        (branch.step_start, branch.head) = (head.clone(), head);
        if ships && onto != branch.head {
            branch.base = onto;
        }
        self.item.phase = if ships { Phase::Ship } else { Phase::Enter };
        if let Some(conflict) = conflict {
            let files = conflict.files.join(", ");
            self.item.landing.conflict = Some(conflict);
            self.send_back(format!(
                "{name} has moved on, and merging it left conflicts in: {files}\n\
                 Edit those files so that they keep the intent of both sides, with no markers left."
            ));
        }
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
