//! `attach`: this terminal becomes a client of midwatch's tmux server.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail};

use super::place::{self, Place};
use crate::engine::ItemId;
use crate::host::tmux::{self, Tmux};
use crate::problem::Problem;
use crate::runner::protocol::Captured;

pub async fn attach(place: &Place, id: Option<ItemId>) -> Result<()> {
    let store = place.store()?;
    let (project, pane) = match id {
        Some(id) => {
            let (item, project) = place::item(&store, id)?;
            let Some(pane) = item.worker.and_then(|worker| worker.pane) else {
                let cause = format!("{id} is {}, and has no worker", item.status.name());
                bail!(Problem::new(cause, format!("see what it did: midwatch logs {id}")));
            };
            (project, Some(pane))
        }
        None => {
            let mut projects = place.shown_projects(&store, false)?.into_iter();
            let Some(project) = projects.find(|project| project.run.mode.is_running()) else {
                bail!(Problem::new("nothing is running here", "start work: midwatch run"));
            };
            let pane = store.workers(Some(project.id))?.into_iter().find_map(|worker| worker.pane);
            (project, pane)
        }
    };
    if !std::io::stdin().is_terminal() {
        bail!(Problem::new(
            "attach needs a terminal",
            "use `midwatch logs ID` or `midwatch history --follow`"
        ));
    }
    let program = Captured::load(&place.home, &project.location.root)?.environment.tmux;
    let (tmux, session) = (
        Tmux { program, home: place.home.clone() },
        tmux::session_name(&project.location.name(), project.id),
    );
    if !tmux.has_session(&session).await {
        bail!(Problem::new(
            "no worker has started yet",
            "queue a task: midwatch add \"your task\""
        ));
    }
    let error = tmux.attach(&session, pane.as_deref()).await?.exec();
    Err(error).context("cannot start tmux")
}
