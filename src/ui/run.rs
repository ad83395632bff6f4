//! `run`: check, queue, start, follow, and say how it ended.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail};
use console::style;

use super::arguments::{Run, TaskOptions};
use super::follow::{Followed, Follower};
use super::place::{Configured, Place};
use super::{add, describe, preflight, status};
use crate::config::{FILE_NAME, tasks};
use crate::daemon::client;
use crate::daemon::protocol::{ProjectAction, Request};
use crate::engine::ItemId;
use crate::host::git::Git;
use crate::problem::Problem;
use crate::store::{ItemView, ProjectRow};
use crate::text;

/// What a shell shows for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

pub async fn run(place: &Place, arguments: Run) -> Result<ExitCode> {
    let Run { task, file, bounded, detach, json, options } = arguments;
    let mut tasks = Vec::from_iter(task.map(add::read_task).transpose()?);
    tasks.extend(file.map(|file| tasks::read_file(&file)).transpose()?.unwrap_or_default());
    if tasks.is_empty() && options != TaskOptions::default() {
        bail!(Problem::new(
            "task options were given with no task",
            "give a task or --file, or leave them out"
        ));
    }
    let project = Configured::find(&place.folder).await?;
    let addition =
        (!tasks.is_empty()).then(|| add::request(&project, tasks, options)).transpose()?;
    let base = preflight::capture(&place.home, &project).await?;
    if !json {
        introduce(&project, &base).await?;
    }

    let before = place.store()?;
    let (since, open) = before.snapshot(|| {
        let known = place.known_project(&before)?;
        Ok((before.last_event()?, known.map(|known| before.open_ids(known.id)).transpose()?))
    })?;
    let mut items: BTreeSet<ItemId> = open.into_iter().flatten().collect();
    if let Some(addition) = addition {
        items.extend(client::request(&place.home, &addition).await?.added);
    }
    let start = Request::Project {
        project: project.registration,
        action: ProjectAction::Start { bounded },
    };
    client::request(&place.home, &start).await?;

    let store = place.store()?;
    let project = place.require_project(&store)?;
    let mut followed = Followed::Left;
    if !detach {
        if !json && !bounded {
            say!(
                "Working until `midwatch stop`. `midwatch add` queues more; Ctrl-C only stops following."
            );
        }
        let follower = Follower {
            home: &place.home,
            store: &store,
            project: project.id,
            bounded,
            quiet: json,
        };
        followed = follower.follow(since, &mut items).await?;
    }
    let views = items.iter().filter_map(|id| store.item_view(*id).transpose());
    let views: Vec<ItemView> = views.collect::<Result<_>>()?;
    if json {
        status::print_json(place, &store, &[place.require_project(&store)?], &views)?;
    } else if followed == Followed::ToTheEnd {
        summarise(&project, &views)?;
    } else {
        say!(
            "{} in hand. Work goes on: see `midwatch status` or `midwatch attach`.",
            text::count(views.len(), "item")
        );
    }
    Ok(match followed {
        Followed::Left if !detach && bounded => ExitCode::from(INTERRUPTED),
        Followed::ToTheEnd if bounded && views.iter().any(|view| view.status != "done") => {
            ExitCode::FAILURE
        }
        Followed::Left | Followed::ToTheEnd => ExitCode::SUCCESS,
    })
}

async fn introduce(project: &Configured, base: &str) -> Result<()> {
    let (config, location) = (&project.config, project.location());
    say!(
        "Project {}, from {}",
        style(text::harmless(&location.name())).bold(),
        text::harmless(base)
    );
    if project.detected {
        say!(
            "There is no {FILE_NAME}, so this is what was detected (`midwatch init` writes it down):"
        );
    }
    say!("{}", describe::checks_and_setup(&config.checks, &config.setup));
    if config.agents.scripted.is_some() {
        say!("  agent:  scripted. No model is called");
    }
    if Git::in_folder(&location.root)?.has_uncommitted_edits().await? {
        say!("Your uncommitted changes are left out: workers start from the last commit.");
    }
    Ok(())
}

fn summarise(project: &ProjectRow, views: &[ItemView]) -> Result<()> {
    if views.is_empty() {
        say!("Nothing is queued. Give a task: midwatch run \"your task\" --bounded");
        return Ok(());
    }
    for view in views {
        say!("\n{}", describe::result(view, &project.location));
    }
    if views.len() > 1 {
        let done = views.iter().filter(|view| view.status == "done").count();
        let cost = views.iter().map(|view| view.cost_usd).sum();
        say!("\n{done} of {} done, for {}.", views.len(), describe::dollars(cost));
    }
    Ok(())
}
