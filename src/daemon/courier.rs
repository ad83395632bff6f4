//! Has each outgoing letter delivered by a process of its own, so that no channel, report or TLS
//! library costs the loop time or memory.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Daemon, Message, Task};
use crate::engine::{Input, Letter, ProjectId, Undelivered};
use crate::host::process;
use crate::runner::protocol::Site;

/// What `midwatch deliver` reads. It holds secrets, so it goes by stdin.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub project: ProjectId,
    pub site: Site,
    pub channel: String,
    pub letter: Letter,
}

impl Daemon {
    /// Safe to repeat. A new daemon sends again what the last one had no answer to.
    pub(super) fn send_letters(&mut self) {
        for (id, project) in &self.state.projects {
            for (channel, lane) in &project.run.outbox.lanes {
                let lane_id = (*id, channel.clone());
                let Some(letter) = lane
                    .sending
                    .as_ref()
                    .filter(|_| self.busy.insert(Task::Letter(lane_id.clone())))
                else {
                    continue;
                };
                let (site, home, inbox) =
                    (self.projects[id].site.clone(), self.home.clone(), self.inbox.clone());
                let delivery = Delivery {
                    project: *id,
                    site,
                    channel: channel.clone(),
                    letter: letter.clone(),
                };
                tokio::spawn(async move {
                    let tools = &delivery.site.captured.environment.tools;
                    let answer = process::ask_self::<Result<(), Undelivered>>(
                        &home, "deliver", tools, &delivery,
                    )
                    .await;
                    let (result, channel) =
                        (answer.unwrap_or_else(|error| Err(error.into())), &lane_id.1);
                    match &result {
                        Ok(()) => {
                            tracing::info!(channel, topic = ?delivery.letter.first.topic, "delivered")
                        }
                        Err(failure) => tracing::warn!(channel, "not delivered: {}", failure.why),
                    }
                    inbox.send(Message::Input(Input::Delivered { lane: lane_id, result })).ok();
                });
            }
        }
    }
}
