//! A worker's life as the event log tells it. A crash is never logged as the worker's own word.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Context, Ending, Event, Refusal, SessionId, Status, WorkerState};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "signal", rename_all = "snake_case")]
pub enum Signal {
    /// Its first heartbeat, and the first after a silence. The rest are not stored.
    Alive,
    Identity(Identity),
    Ready {
        session: Option<SessionId>,
    },
    Assign {
        model: String,
    },
    /// Logged only once midwatch has verified it.
    Done {
        summary: String,
        checks: Vec<String>,
        crossed_cancel: bool,
    },
    Close {
        reason: String,
    },
    Cancel,
    Draining,
    Terminated {
        cause: EndCause,
    },
    Ping {
        nonce: String,
    },
    Pong {
        nonce: String,
        state: WorkerState,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub started_at: Timestamp,
    pub model: String,
    pub session_id: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminated_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<EndCause>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    Closed,
    Cancelled,
    /// Its pane could not be opened.
    Dead,
}

impl Context<'_> {
    pub(super) fn signal(&mut self, signal: Signal) {
        self.log(Event::Worker { signal });
    }

    /// The one that it was given, or else the one that builds it.
    fn main_model(&self) -> String {
        let builder = self
            .item
            .pipeline
            .steps
            .iter()
            .filter_map(|step| step.agent())
            .find(|agent| agent.purpose.changes_files());
        self.item
            .spec
            .model
            .clone()
            .or(builder.map(|agent| agent.model.clone()))
            .unwrap_or_default()
    }

    pub(super) fn identify(&mut self, cause: Option<EndCause>) {
        let (model, now) = (self.main_model(), self.now);
        let session_id = self.worker().session.clone().or(self.item.session().cloned());
        let started_at = *self.worker().started_at.get_or_insert(now);
        self.signal(Signal::Identity(Identity {
            started_at,
            model,
            session_id,
            terminated_at: cause.map(|_| now),
            cause,
        }));
    }

    pub(super) fn assign(&mut self) {
        self.signal(Signal::Ready { session: self.item.session().cloned() });
        self.signal(Signal::Assign { model: self.main_model() });
    }

    pub(super) fn close(&mut self, ending: Ending) {
        if self.item.worker.as_ref().is_some_and(|worker| worker.ending.is_none()) {
            self.worker().ending = Some(ending);
            let reason = self.item.status.name().into();
            self.signal(if self.item.status == Status::Cancelled {
                Signal::Cancel
            } else {
                Signal::Close { reason }
            });
            self.signal(Signal::Draining);
        }
    }

    /// Its work is saved. Only now does its pane close.
    pub(super) fn terminated(&mut self) {
        let cause = if self.item.status == Status::Cancelled {
            EndCause::Cancelled
        } else {
            EndCause::Closed
        };
        self.identify(Some(cause));
        self.signal(Signal::Terminated { cause });
    }

    pub(super) fn ping(&mut self, nonce: String) -> Result<(), Refusal> {
        if self.item.worker.is_none() {
            return self.refuse("pinged");
        }
        self.worker().ping = Some(nonce.clone());
        self.signal(Signal::Ping { nonce });
        Ok(())
    }
}
