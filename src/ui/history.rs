//! `history`, and the overview in a session's window 0.

use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;

use super::arguments::History;
use super::describe;
use super::place::{self, Place};
use crate::daemon::client::Watch;
use crate::engine::ProjectId;
use crate::host::project;
use crate::store::{EventView, Page, Store};

/// With no daemon there is nobody to ring, so a follower looks for one this often.
const DAEMON_RECHECK: Duration = Duration::from_secs(2);
/// A display for people takes news in batches, and so keeps off the processor between two steps.
pub const REDRAW: Duration = Duration::from_millis(100);
const OVERVIEW_BACKLOG: i64 = 100;

pub async fn history(place: &Place, arguments: History) -> Result<()> {
    arguments.id.map(|id| place::item(&place.store()?, id)).transpose()?;
    let everything =
        arguments.all || arguments.id.is_some() || project::root_of(&place.folder).is_none();
    let mut page = Page { scope: None, item: arguments.id, after: arguments.since };
    let mut watch = None;
    loop {
        // Opened each time, since neither the database nor the project need exist yet.
        let store = place.store()?;
        page.scope =
            if everything { None } else { place.known_project(&store)?.map(|project| project.id) };
        if everything || page.scope.is_some() {
            let mut out = BufWriter::new(std::io::stdout());
            read_on(&store, &mut page, |view| {
                let line = if arguments.json {
                    serde_json::to_string(view)?
                } else {
                    describe::history(view)
                };
                Ok(writeln!(out, "{line}")?)
            })?;
            out.flush()?;
        }
        if !arguments.follow {
            return Ok(());
        }
        news(place, &mut watch).await;
    }
}

/// Ends when the project has stopped working, and its tmux session ends with it.
pub async fn overview(place: &Place, project: ProjectId) -> Result<()> {
    let store = place.store()?;
    let mut page =
        Page { scope: Some(project), item: None, after: store.last_event()? - OVERVIEW_BACKLOG };
    let mut watch = None;
    let keep_open = std::sync::Arc::default();
    signal_hook::flag::register(signal_hook::consts::SIGINT, keep_open)?;
    while place::project(&store, project)?.run.mode.is_running()
        || !store.workers(Some(project))?.is_empty()
    {
        read_on(&store, &mut page, |view| describe::progress(view).map_or(Ok(()), super::print))?;
        news(place, &mut watch).await;
        tokio::time::sleep(REDRAW).await;
    }
    Ok(())
}

/// Waits until there may be new events. It never starts a daemon.
pub async fn news(place: &Place, watch: &mut Option<Watch>) {
    if let Some(connected) = watch
        && connected.changed().await
    {
        return;
    }
    let had_daemon = watch.is_some();
    *watch = Watch::connect(&place.home).await;
    if watch.is_none() && !had_daemon {
        tokio::time::sleep(DAEMON_RECHECK).await;
    }
}

/// Visits every event after the page's cursor, and moves the cursor on.
pub fn read_on(
    store: &Store,
    page: &mut Page,
    mut visit: impl FnMut(&EventView) -> Result<()>,
) -> Result<()> {
    loop {
        let events = store.events(*page)?;
        let Some(last) = events.last() else { return Ok(()) };
        page.after = last.seq;
        events.iter().try_for_each(&mut visit)?;
    }
}
