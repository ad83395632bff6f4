//! `run`: check, queue, start, follow, and say how it ended.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail};
use console::style;
use jiff::civil::Time;
use jiff::{SignedDuration, Timestamp};

use super::arguments::{Run, TaskOptions};
use super::follow::{Followed, Follower};
use super::place::{Configured, Place};
use super::preflight::Ready;
use super::{account, add, describe, preflight, status};
use crate::config::{Duration, FILE_NAME, tasks};
use crate::daemon::client;
use crate::daemon::protocol::{ProjectAction, Request};
use crate::engine::{Billing, ItemId};
use crate::host::git::Git;
use crate::problem::Problem;
use crate::store::{ItemView, ProjectRow};
use crate::text;

/// What a shell shows for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

pub async fn run(place: &Place, arguments: Run) -> Result<ExitCode> {
    let Run { task, file, bounded, window, until, detach, json, options } = arguments;
    let deadline = deadline(window, until)?;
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
    let ready = preflight::capture(&place.home, &project).await?;
    if !json {
        introduce(&project, &ready, deadline).await?;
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
        action: ProjectAction::Start { bounded, deadline: deadline.map(wind_down_time) },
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
        summarise(&place.require_project(&store)?, &views, ready.billing)?;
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

fn deadline(window: Option<Duration>, until: Option<Time>) -> Result<Option<Timestamp>> {
    let now = Timestamp::now();
    let next = |time: Time| {
        let zone = jiff::tz::TimeZone::system();
        let today = now.to_zoned_datetime(zone.clone()).date();
        let on = |date: jiff::civil::Date| zone.to_timestamp(date.to_datetime(time));
        anyhow::Ok(if on(today)? > now { on(today)? } else { on(today.tomorrow()?)? })
    };
    Ok(until.map(next).transpose()?.into_iter().chain(window.map(|window| now + window.0)).min())
}

/// Early enough for agents to be interrupted and their work saved by the deadline.
fn wind_down_time(deadline: Timestamp) -> Timestamp {
    deadline - SignedDuration::from_secs(15).min(Timestamp::now().duration_until(deadline) / 5)
}

async fn introduce(project: &Configured, ready: &Ready, deadline: Option<Timestamp>) -> Result<()> {
    let base = &ready.base;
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
    } else {
        say!("{}", describe::field("caps", &account::caps(&config.budget, ready.billing)));
    }
    if ready.withheld_key {
        say!(
            "ANTHROPIC_API_KEY is set, but your subscription is used. To bill the key, set `agents.claude.use_api_key`."
        );
    }
    if let Some(deadline) = deadline {
        say!("{}", describe::field("until", &describe::time(deadline)));
    }
    let git = Git::in_folder(&location.root)?;
    if let ahead @ 1.. = git.commits_ahead_of(base).await? {
        let (commits, base) = (text::count(ahead, "commit"), text::harmless(base));
        say!(
            "Workers start from {base}, which lacks {commits} of your current branch. `base` in {FILE_NAME} changes that."
        );
    }
    if git.has_uncommitted_edits().await? {
        say!("Your uncommitted changes are left out: workers start from the last commit.");
    }
    Ok(())
}

fn summarise(project: &ProjectRow, views: &[ItemView], billing: Billing) -> Result<()> {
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
    if billing == Billing::Subscription {
        say!("{}", account::LIST_PRICES);
    }
    if let Some(reason) = &project.run.reason {
        say!("\nThe project is {}: {reason}.", project.run.mode.name());
    }
    Ok(())
}
