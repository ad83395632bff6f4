//! `history`.

use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;

use super::arguments::History;
use super::describe;
use super::place::{self, Place};
use crate::daemon::client::Watch;
use crate::host::project;
use crate::orch::envelope::Envelopes;
use crate::store::{EventView, Page, Store};

/// A display for people takes news in batches, and so keeps off the processor between two steps.
pub const REDRAW: Duration = Duration::from_millis(100);

#[derive(serde::Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a EventView,
    #[serde(skip_serializing_if = "Option::is_none")]
    envelope: Option<serde_json::Value>,
}

pub async fn history(place: &Place, arguments: History) -> Result<()> {
    arguments.id.map(|id| place::item(&place.store()?, id)).transpose()?;
    let everything =
        arguments.all || arguments.id.is_some() || project::root_of(&place.folder).is_none();
    let mut page = Page { scope: None, item: arguments.id, after: arguments.since };
    let (mut watch, mut store, mut envelopes) = (None, place.store()?, Envelopes::new(&place.home));
    loop {
        // Neither the database nor the project need exist yet.
        if store.last_event()? == 0 {
            store = place.store()?;
        }
        page.scope =
            if everything { None } else { place.known_project(&store)?.map(|project| project.id) };
        if everything || page.scope.is_some() {
            let mut out = BufWriter::new(std::io::stdout());
            read_on(&store, &mut page, |view| {
                let line = if arguments.json {
                    serde_json::to_string(&Line {
                        event: view,
                        envelope: envelopes.of(&store, view)?,
                    })?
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
        Watch::news(&place.home, &mut watch).await;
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
