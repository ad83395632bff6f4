//! Turns that end with the step unfinished, and the note from which a fresh session carries on.

use serde::{Deserialize, Serialize};

use super::{Context, Event, Nudge, Phase, Progress};

/// How many unfinished turns in a row may leave the files as they were.
const MAX_IDLE_TURNS: u32 = 3;

/// What `continuation.json` holds, besides the item and its step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub commit: String,
    pub done: String,
    pub next: String,
    /// The files that differ from the step's start.
    pub changed: Vec<String>,
    pub written_by: Author,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Agent,
    Midwatch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub why: Why,
    /// What is done and what is next, if the agent said.
    pub note: Option<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    /// The agent asked for another turn, and its session has room.
    Continue,
    ContextFull,
    SessionLost,
}

impl Context<'_> {
    pub(super) fn unfinished(&mut self, why: Why, note: Option<(String, String)>) {
        if why != Why::Continue {
            self.forget_session();
        }
        self.item.phase = Phase::TakeStock(Unfinished { why, note });
    }

    pub(super) fn took_stock(&mut self, progress: Progress) {
        let Phase::TakeStock(Unfinished { why, note }) = self.item.phase.clone() else { return };
        let setup = progress.setup.clone();
        let start = self.branch().head.tree.clone();
        let before = self.item.last_tree.replace(progress.tree.clone()).unwrap_or(start);
        if why != Why::SessionLost {
            self.item.idle_turns =
                if before == progress.tree { self.item.idle_turns + 1 } else { 0 };
        }
        if why != Why::Continue {
            self.write_continuation(why, note.clone(), progress);
        }
        if self.item.idle_turns > MAX_IDLE_TURNS {
            self.spend_attempt(format!(
                "{} turns in a row ended unfinished and changed nothing",
                self.item.idle_turns
            ));
        } else if why == Why::Continue {
            let next =
                [Some(note.unwrap_or_default().1), setup].into_iter().flatten().collect::<Vec<_>>();
            self.item.phase = Phase::Turn(Some(Nudge::Continue(next.join("\n\n"))));
        } else {
            self.item.phase = Phase::HandOver;
        }
    }

    fn write_continuation(&mut self, why: Why, note: Option<(String, String)>, progress: Progress) {
        let written_by = if note.is_some() { Author::Agent } else { Author::Midwatch };
        let (done, next) = note.unwrap_or_else(|| {
            // An earlier hand-over's note still holds, and the last actions add to it.
            let earlier = self
                .item
                .continuation
                .as_ref()
                .filter(|earlier| earlier.written_by == Author::Agent);
            let earlier =
                earlier.map(|earlier| format!("{}\n\n", earlier.done)).unwrap_or_default();
            let done = format!(
                "{earlier}The last session left no note. It ended with:\n{}",
                progress.recent.join("\n")
            );
            (done, "Read `git diff HEAD` to see how far it got, then finish the step.".into())
        });
        let commit = self.branch().head.commit.clone();
        self.item.continuation =
            Some(Continuation { commit, done, next, changed: progress.changed, written_by });
        self.item.continuations += 1;
        self.run().continuations += 1;
        self.log(Event::HandedOver { step: self.item.step().name.clone(), why, written_by });
    }
}
