//! `status`: every item in a line. It reads the database, so it works while the daemon is down.

use anyhow::Result;
use console::{Alignment, pad_str, style};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::place::Place;
use super::{account, describe};
use crate::config::{self, Config};
use crate::daemon::client;
use crate::engine::{Billing, Mode};
use crate::runner::protocol::Captured;
use crate::store::{ItemView, ProjectRow, Store, WorkerView};
use crate::text::{self, harmless};

const SHOWN_PER_STATUS: u32 = 20;

#[derive(Serialize)]
struct Status<'a, T> {
    daemon: Value,
    cooldown_until: Option<Timestamp>,
    account: Value,
    projects: Vec<Value>,
    items: &'a [T],
    workers: Vec<WorkerView>,
}

pub fn show(place: &Place, all: bool, json: bool) -> Result<()> {
    let store = place.store()?;
    store.snapshot(|| {
        let projects = place.shown_projects(&store, all)?;
        if json {
            let items = match &projects[..] {
                [] => Vec::new(),
                [one] => store.raw_item_views(Some(one.id))?,
                _ => store.raw_item_views(None)?,
            };
            return print_json(place, &store, &projects, &items);
        }
        let pid = client::daemon_pid(&place.home);
        let mut lines = vec![pid.map_or("The daemon is not running.".into(), |pid| {
            format!("The daemon is running (pid {pid}).")
        })];
        if pid.is_none() && !store.workers(None)?.is_empty() {
            lines.push("What follows is as it last saw it. Workers may have gone on since.".into());
        }
        lines.extend(account::lines(&store.account()?));
        for project in &projects {
            lines.extend(project_lines(&store, project, all, pid.is_some())?);
        }
        if projects.is_empty() {
            lines
                .push("No items here yet. Start with: midwatch run \"your task\" --bounded".into());
        }
        super::print(lines.join("\n"))
    })
}

pub fn print_json(
    place: &Place,
    store: &Store,
    projects: &[ProjectRow],
    items: &[impl Serialize],
) -> Result<()> {
    super::print_json(&document(place, store, projects, items)?)
}

pub fn document<T: Serialize>(
    place: &Place,
    store: &Store,
    projects: &[ProjectRow],
    items: &[T],
) -> Result<impl Serialize> {
    let pid = client::daemon_pid(&place.home);
    let mut workers = Vec::new();
    for project in projects {
        workers.extend(store.workers(Some(project.id))?);
    }
    let project = |(row, billing): (&ProjectRow, Billing)| {
        let run = &row.run;
        json!({"root": row.location.root, "state": run.mode.name(), "reason": run.reason, "deadline": run.deadline,
               "disk_low": run.disk_low, "billing": billing, "config_error": config_error(row)})
    };
    let projects = projects.iter().zip(billings(place, projects)?).map(project).collect();
    let (daemon, account) = (json!({"running": pid.is_some(), "pid": pid}), store.account()?);
    let cooldown_until = account::cooldown_until(&account);
    Ok(Status {
        daemon,
        cooldown_until,
        account: account::json(&account),
        projects,
        items,
        workers,
    })
}

fn billings(place: &Place, projects: &[ProjectRow]) -> Result<Vec<Billing>> {
    projects
        .iter()
        .map(|project| Ok(Captured::load(&place.home, &project.location.root)?.billing))
        .collect()
}

pub fn config_error(project: &ProjectRow) -> Option<String> {
    let root = &project.location.root;
    let edited =
        config::read(root).transpose().filter(|text| text.as_ref() != Ok(&project.config))?;
    let problem = edited.and_then(|text| Config::parse(&text, root)).err()?;
    Some(format!("{} ({})", problem.cause, problem.hint))
}

fn project_lines(
    store: &Store,
    project: &ProjectRow,
    all: bool,
    daemon_runs: bool,
) -> Result<Vec<String>> {
    let root = harmless(&project.location.root.display().to_string());
    let mut lines = vec![format!("\n{} ({})", style(root).bold(), project.run.mode.name())];
    lines.extend(project.run.reason.iter().map(|reason| format!("Why: {reason}.")));
    lines.extend(
        project.run.deadline.map(|deadline| format!("Winds down at {}.", describe::time(deadline))),
    );
    lines.extend(
        project
            .run
            .disk_low
            .then(|| "The disk is nearly full. Work waits until there is room.".into()),
    );
    lines.extend(project.run.look.error.iter().map(|error| {
        style(format!("Cannot look for work: {}", harmless(error))).yellow().to_string()
    }));
    for (channel, error) in project.run.outbox.failures(1) {
        lines.push(
            style(format!("Cannot notify by {channel}: {}", harmless(error))).yellow().to_string(),
        );
    }
    lines.extend(
        crate::egregore::views::edits(&project.location)
            .iter()
            .map(|edit| style(harmless(edit)).yellow().to_string()),
    );
    if let Some(error) = config_error(project) {
        lines.push(
            style(format!("Keeping the last good config: {}", harmless(&error))).red().to_string(),
        );
    }
    let (mut views, mut hidden) = (Vec::new(), Vec::new());
    for status in ItemView::STATUSES {
        let newest = ItemView::FINISHED.contains(&status);
        let limit = if all { u32::MAX } else { SHOWN_PER_STATUS };
        let mut found = store.item_views(project.id, status, newest, limit)?;
        if found.len() as u32 == limit
            && let more @ 1.. = store.count(project.id, status)? - limit
        {
            hidden.push(format!("{more} {status}"));
        }
        found.sort_by_key(|view| view.id);
        views.extend(found);
    }
    lines.extend(
        project
            .run
            .due
            .iter()
            .map(|(name, time)| format!("{name} next fires at {}", describe::time(*time))),
    );
    lines.extend(table(&views));
    if !hidden.is_empty() {
        lines.push(format!("Not shown: {}. See them with --all.", hidden.join(", ")));
    }
    let has_work =
        views.iter().any(|view| ["queued", "running", "paused"].contains(&&*view.status));
    if has_work && !(daemon_runs && project.run.mode.is_running()) {
        let verb = match project.run.mode {
            Mode::Idle | Mode::Stopped => "run",
            Mode::Paused { .. } => "resume",
            Mode::Running { .. } => "recover",
        };
        lines.push(format!("Nothing new starts until: midwatch {verb}"));
    } else if views.iter().any(|view| view.status == "paused" && view.reason.is_none()) {
        lines.push("What is paused waits for: midwatch resume".into());
    }
    Ok(lines)
}

fn table(views: &[ItemView]) -> Vec<String> {
    let cells = |view: &ItemView| {
        let step = match view.status.as_str() {
            "done" if view.role.is_none() => view
                .pr
                .as_ref()
                .map(|pr| harmless(&pr.url))
                .or(view.branch.clone())
                .unwrap_or_default(),
            _ => format!("{}/{}", view.stage, view.step),
        };
        [view.id.to_string(), describe::status(view).to_string(), describe::cost(view), step]
    };
    let rows: Vec<_> = views.iter().map(cells).collect();
    let widths = [0, 1, 2, 3]
        .map(|n| rows.iter().map(|row| console::measure_text_width(&row[n])).max().unwrap_or(0));
    let screen =
        console::Term::stdout().size_checked().map_or(200, |(_, columns)| columns as usize);
    let mut lines = Vec::new();
    for (view, row) in views.iter().zip(&rows) {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None) + "  ");
        let room = screen.saturating_sub(widths.iter().sum::<usize>() + 8).max(24);
        lines.push(padded.collect::<String>() + &text::one_line(&view.title, room));
        let after = view.after.filter(|_| view.status == "queued" && view.branch.is_none());
        let notes = describe::reason(view)
            .map(|reason| describe::gist(&reason))
            .into_iter()
            .chain(after.map(|id| format!("after {id}")))
            .chain(view.chain.iter().filter_map(|chain| {
                Some(format!("from {}, begun by {}", chain.parent?, chain.trigger))
            }));
        let notes =
            notes.chain(view.flags.iter().map(|flag| format!("look twice: the diff {flag}")));
        lines.extend(
            notes.map(|note| format!("         {}", text::one_line(&note, screen.max(40) - 9))),
        );
    }
    lines
}
