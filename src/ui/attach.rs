//! `attach`: this terminal becomes a client of midwatch's tmux server.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail};

use super::place::{self, Place};
use crate::engine::ItemId;
use crate::host::tmux::{self, Tmux};
use crate::problem::Problem;
use crate::runner::protocol::Captured;
use crate::store::ProjectRow;

pub async fn attach(place: &Place, id: Option<ItemId>) -> Result<()> {
    Err(client(place, id).await?.exec()).context("cannot start tmux")
}

pub fn server(place: &Place, project: &ProjectRow) -> Result<Tmux> {
    Ok(Tmux {
        program: Captured::load(&place.home, &project.location.root)?.environment.tmux,
        home: place.home.clone(),
    })
}

/// Selects the item's pane, or the board, and returns the command that shows it.
pub async fn client(place: &Place, id: Option<ItemId>) -> Result<std::process::Command> {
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
                bail!(Problem::new(
                    "nothing is running here",
                    "start work with `midwatch run`, or see `midwatch board`"
                ));
            };
            let pane =
                Some(format!("={}:0.0", tmux::session_name(&project.location.name(), project.id)));
            (project, pane)
        }
    };
    if !std::io::stdin().is_terminal() {
        bail!(Problem::new(
            "attach needs a terminal",
            "use `midwatch logs ID` or `midwatch history --follow`"
        ));
    }
    let (tmux, session) =
        (server(place, &project)?, tmux::session_name(&project.location.name(), project.id));
    if !tmux.has_session(&session).await {
        bail!(Problem::new(
            "no worker has started yet",
            "queue a task: midwatch add \"your task\""
        ));
    }
    tmux.attach(&session, pane.as_deref()).await
}
