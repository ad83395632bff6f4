//! Keeps the readable views in each project's folder fresh, from a process of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{Daemon, Message};
use crate::engine::{Input, ProjectId};
use crate::host::home::Home;
use crate::host::process;

const DELAY: Duration = Duration::from_secs(1);
/// A long queue is written less often, so that this never takes more than a twentieth of a core.
const REST: u32 = 20;

#[derive(Default)]
pub struct Views {
    stale: BTreeSet<ProjectId>,
    due: Option<Instant>,
    /// Ends when the next one may start.
    writing: Option<JoinHandle<()>>,
}

impl Views {
    pub fn touch(&mut self, project: ProjectId) {
        self.stale.insert(project);
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
    }

    pub async fn due(&self) {
        match self.due {
            Some(time) => tokio::time::sleep_until(time).await,
            None => std::future::pending().await,
        }
    }
}

/// Returns what is to be said of hand edits.
async fn write(home: Home, projects: BTreeSet<ProjectId>) -> Vec<Input> {
    let edits: Result<Vec<(ProjectId, String)>> =
        process::ask_self(&home, "views", &Default::default(), &projects).await;
    let edits = edits.inspect_err(|error| tracing::warn!("cannot write the views: {error:#}"));
    edits.into_iter().flatten().map(|(project, text)| Input::Alert { project, text }).collect()
}

impl Daemon {
    pub(super) fn write_views(&mut self) {
        let views = &mut self.views;
        views.due = views
            .writing
            .as_ref()
            .filter(|task| !task.is_finished())
            .map(|_| Instant::now() + DELAY);
        if views.due.is_none() {
            let (started, writing) =
                (Instant::now(), write(self.home.clone(), std::mem::take(&mut views.stale)));
            let inbox = self.inbox.clone();
            views.writing = Some(tokio::spawn(async move {
                writing.await.into_iter().for_each(|alert| _ = inbox.send(Message::Input(alert)));
                tokio::time::sleep(started.elapsed() * REST).await;
            }));
        }
    }

    /// The process takes a lock, so this also waits for one that is at work.
    pub(super) async fn write_last_views(&mut self) {
        if !self.views.stale.is_empty()
            || self.views.writing.as_ref().is_some_and(|task| !task.is_finished())
        {
            write(self.home.clone(), std::mem::take(&mut self.views.stale)).await;
        }
    }
}
