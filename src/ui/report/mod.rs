//! `report`: what needs you, how each item went, and where the night's time and money went.

mod charts;
mod entry;
mod render;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::place::Place;
use super::{account, arguments, describe, history, status};
use crate::daemon::client;
use crate::engine::{Event, ItemId};
use crate::host::home::Home;
use crate::store::{Page, ProjectRow, Store, round_usd};
use entry::Entry;
pub use render::Form;
use timeline::Timeline;

#[derive(Serialize)]
pub struct Report {
    project: String,
    root: PathBuf,
    state: &'static str,
    reason: Option<String>,
    from: Timestamp,
    to: Timestamp,
    headline: String,
    cost_usd: f64,
    tokens: i64,
    needs_you: Vec<Need>,
    items: Vec<Entry>,
    #[serde(flatten)]
    timeline: Timeline,
}

#[derive(Serialize)]
struct Need {
    item: Option<ItemId>,
    title: String,
    cause: String,
    action: String,
}

pub async fn report(place: &Place, arguments: arguments::Report) -> Result<()> {
    let (store, mut reports) = (place.store()?, Vec::new());
    let since = arguments.since.map(|length| Timestamp::now() - length.0);
    for project in place.shown_projects(&store, arguments.all)? {
        reports
            .push(Report::build(&place.home, &store, &project, since.or(project.run.began)).await?);
    }
    super::print(render::render(&reports, arguments.form())?)
}

impl Report {
    /// Covers each item that anything has happened to `since` then, and each that is open or failed.
    pub async fn build(
        home: &Home,
        store: &Store,
        project: &ProjectRow,
        since: Option<Timestamp>,
    ) -> Result<Report> {
        let (mut ids, mut timeline) = (BTreeSet::new(), Timeline::default());
        let mut items = store.snapshot(|| {
            let mut page = Page {
                scope: Some(project.id),
                item: None,
                after: store.last_event_before(since.unwrap_or(Timestamp::MIN))?,
            };
            history::read_on(store, &mut page, |view| {
                ids.extend(view.item.filter(|_| view.event != Event::Collected));
                timeline.read(view);
                Ok(())
            })?;
            ids.extend(store.open_ids(project.id)?);
            ids.extend(
                store.item_views(project.id, "failed", true, 100)?.iter().map(|view| view.id),
            );
            ids.iter().map(|id| Entry::read(home, store, project, *id)).collect::<Result<Vec<_>>>()
        })?;
        entry::measure_diffs(&mut items, &project.location.root).await;
        items.sort_by_key(|entry| {
            crate::store::ItemView::STATUSES.iter().position(|status| *status == entry.view.status)
        });
        let has_daemon = client::daemon_pid(home).is_some();
        let (from, to) = timeline.finish(has_daemon, Timestamp::now());
        let mut needs_you = project_needs(store, project, has_daemon)?;
        needs_you.extend(items.iter().filter_map(Entry::need));
        let cost_usd = round_usd(items.iter().map(|entry| entry.view.cost_usd).sum());
        Ok(Report {
            project: project.location.name(),
            root: project.location.root.clone(),
            state: project.run.mode.name(),
            reason: project.run.reason.clone(),
            from,
            to,
            headline: headline(&items, needs_you.len(), cost_usd),
            cost_usd,
            tokens: items.iter().map(|entry| entry.view.tokens).sum(),
            needs_you,
            items,
            timeline,
        })
    }

    /// For a notification: the headline, what needs the reader, and then what is done.
    pub fn summary(&self) -> String {
        let needs = self.needs_you.iter().map(|need| {
            format!("{}. {}", need.title, crate::text::one_line(&describe::gist(&need.cause), 160))
        });
        let done =
            self.items.iter().filter(|entry| ["done", "paused"].contains(&&*entry.view.status));
        let lines = needs.chain(
            done.map(|entry| format!("{} {}: {}", entry.view.id, entry.result, entry.view.title)),
        );
        let reason =
            self.reason.iter().map(|reason| format!("The project is {}: {reason}.", self.state));
        let mut lines: Vec<String> =
            [self.headline.clone()].into_iter().chain(reason).chain(lines).collect();
        if lines.len() > 12 {
            let more = lines.drain(11..).count();
            lines.push(format!("and {more} more"));
        }
        lines.join("\n")
    }

    pub fn write_files(self, project: &ProjectRow) -> Result<()> {
        let reports = [self];
        for (form, name) in [
            (Form::Json, "report.json"),
            (Form::Markdown, "report.md"),
            (Form::Html, "report.html"),
        ] {
            project.location.write_view(
                &project.location.views().join(name),
                &(render::render(&reports, form)? + "\n"),
            )?;
        }
        Ok(())
    }
}

fn project_needs(store: &Store, project: &ProjectRow, has_daemon: bool) -> Result<Vec<Need>> {
    let run = &project.run;
    let need = |title: &str, cause: &str, action: &str| Need {
        item: None,
        title: title.into(),
        cause: cause.into(),
        action: action.into(),
    };
    let (account, mut needs) = (store.account()?, Vec::new());
    if !has_daemon && run.mode.is_running() {
        needs.push(need(
            "The daemon is not running",
            "nothing goes on, and this report is as it last saw things",
            "midwatch recover, and then midwatch install-watchdog",
        ));
    }
    needs.extend(status::config_error(project).map(|error| {
        need("midwatch.yaml is broken, so the last good one is kept", &error, "correct it")
    }));
    needs.extend(
        run.look.error.iter().map(|error| need("Looking for work fails", error, "midwatch doctor")),
    );
    for cooldown in account::cooldowns(&account).filter(|cooldown| cooldown.outage.needs_person()) {
        needs.push(need(
            "All work is held up",
            &cooldown.outage.explain(),
            "put it right, then: midwatch resume",
        ));
    }
    if let Some(reason) =
        run.reason.as_ref().filter(|_| matches!(run.mode, crate::engine::Mode::Paused { .. }))
    {
        needs.push(need("The project is paused", reason, "midwatch resume"));
    }
    needs.extend(run.disk_low.then(|| {
        need("All work is held up", "the disk is nearly full", "free some space: midwatch gc")
    }));
    for (channel, error) in run.outbox.failures(3) {
        needs.push(need(
            &format!("Notifications by {channel} fail"),
            error,
            "midwatch doctor --notify",
        ));
    }
    Ok(needs)
}

fn headline(items: &[Entry], needs: usize, cost_usd: f64) -> String {
    let mut counts = BTreeMap::new();
    for entry in items {
        let is_unverified = entry.view.is_unverified();
        let name = if is_unverified { "done but unverified" } else { &entry.view.status };
        *counts.entry((!name.starts_with("done"), name)).or_insert(0) += 1;
    }
    let counts: Vec<_> =
        counts.iter().map(|((_, name), count)| format!("{count} {name}")).collect();
    let counts = if counts.is_empty() { "No items".into() } else { counts.join(", ") };
    let needs = match needs {
        0 => "Nothing needs you".into(),
        1 => "1 thing needs you".into(),
        more => format!("{more} things need you"),
    };
    format!("{needs}. {counts}, for {}.", describe::dollars(cost_usd))
}
