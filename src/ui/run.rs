//! `run`: check, queue, start, follow, and say how it ended.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::civil::Time;
use jiff::{SignedDuration, Timestamp};

use super::arguments::{Run, TaskOptions};
use super::follow::{Followed, Follower};
use super::place::{Configured, Place};
use super::preflight::Present;
use super::{account, add, describe, evening, preflight, status};
use crate::config::{Duration, tasks};
use crate::daemon::client;
use crate::daemon::protocol::{ProjectAction, Request};
use crate::engine::{Billing, CheckResult, ItemId, ProjectId};
use crate::errands;
use crate::problem::Problem;
use crate::runner::protocol::{Captured, Site};
use crate::runner::trial::Verdict;
use crate::store::{ItemView, ProjectRow};
use crate::text;

/// What a shell shows for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

pub async fn run(place: &Place, arguments: Run) -> Result<ExitCode> {
    let Run {
        task,
        issues,
        issues_label,
        file,
        bounded,
        window,
        until,
        allow_red,
        yes,
        detach,
        json,
        options,
    } = arguments;
    let deadline = deadline(window, until)?;
    let may_ask = task.as_deref() != Some("-");
    let mut tasks = Vec::from_iter(task.map(add::read_task).transpose()?);
    tasks.extend(file.map(|file| tasks::read_file(&file)).transpose()?.unwrap_or_default());
    if tasks.is_empty()
        && issues.is_empty()
        && issues_label.is_none()
        && options != TaskOptions::default()
    {
        bail!(Problem::new(
            "task options were given with no task",
            "give a task or --file, or leave them out"
        ));
    }
    if !tasks.is_empty() {
        evening::offer_repository(&place.folder, yes, may_ask).await?;
    }
    let project = Configured::find(&place.folder).await?;
    super::import::pointer(&project.location().root)
        .into_iter()
        .for_each(|pointer| eprintln!("{pointer}"));
    let tasks = add::with_issues(place, &project, tasks, &issues, issues_label.as_deref()).await?;
    let addition =
        (!tasks.is_empty()).then(|| add::request(&project, tasks, options)).transpose()?;
    let ready = preflight::capture(&place.home, &project, Present::No).await?;
    let site = Site {
        captured: Captured::load(&place.home, &project.location().root)?,
        location: project.location().clone(),
        config: project.config.clone(),
        slot: 0,
        role: None,
    };
    evening::check_team(place, &site, bounded).await?;
    if site.works_on_github() {
        errands::check_github(&site, site.config.sources.label.is_some()).await?;
    }
    if !json {
        evening::introduce(&project, &ready, deadline).await?;
    }
    let red: Vec<String> = match evening::try_the_night(place, &site, &ready, json).await? {
        Verdict::Green { .. } => Vec::new(),
        Verdict::Red(results, _) => results.iter().filter_map(CheckResult::failure).collect(),
        Verdict::Interrupted => return Ok(ExitCode::from(INTERRUPTED)),
    };

    let before = place.store()?;
    let (since, open) = before.snapshot(|| {
        let known = place.known_project(&before)?;
        Ok((before.last_event()?, known.map(|known| before.open_ids(known.id)).transpose()?))
    })?;
    let mut items: BTreeSet<ItemId> = open.into_iter().flatten().collect();
    let holds = !red.is_empty() && !allow_red && (bounded || !site.config.sources.failing_checks);
    // A project that is at work already would pick the new items up.
    if let Some(known) =
        place.known_project(&before)?.filter(|known| holds && known.run.mode.is_running())
    {
        client::request(&place.home, &Request::Hold { project: known.id, stop: true }).await?;
    }
    if let Some(addition) = addition {
        items.extend(add::send(place, &addition).await?.added);
    }
    if holds {
        let held = text::count(items.len(), "item");
        eprintln!(
            "The queue is held, with {held} in it. Put that right and `midwatch run`, or start anyway with --allow-red."
        );
        return Ok(ExitCode::FAILURE);
    }
    let start = Request::Project {
        project: project.registration,
        action: ProjectAction::Start {
            bounded,
            deadline: deadline.map(wind_down_time),
            red,
            label: issues_label,
        },
    };
    client::request(&place.home, &start).await?;

    let has_work = !items.is_empty() || !bounded;
    if has_work && !json {
        // What was held before this run has no new event to say so.
        let held = items
            .iter()
            .take(100)
            .filter_map(|id| before.item_view(*id).ok()?)
            .filter(|view| view.until.is_some());
        for view in held {
            say!(
                "{} is held {}",
                view.id,
                text::one_line(&describe::reason(&view).unwrap_or_default(), 200)
            );
        }
        evening::say_good_night()?;
    }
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
            only: None,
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
            "{} in hand. Work goes on: see `midwatch status` or `midwatch attach`, and later `midwatch report`.",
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

/// Follows until each of these items has landed or stopped.
pub async fn follow_merges(
    place: &Place,
    project: ProjectId,
    since: i64,
    ids: BTreeSet<ItemId>,
) -> Result<ExitCode> {
    let store = place.store()?;
    let follower = Follower {
        home: &place.home,
        store: &store,
        project,
        bounded: true,
        quiet: false,
        only: Some(&ids),
    };
    if follower.follow(since, &mut BTreeSet::new()).await? == Followed::Left {
        return Ok(ExitCode::from(INTERRUPTED));
    }
    let views: Vec<ItemView> =
        ids.iter().filter_map(|id| store.item_view(*id).transpose()).collect::<Result<_>>()?;
    let location = super::place::project(&store, project)?.location;
    views
        .iter()
        .try_for_each(|view| super::print(format!("\n{}", describe::result(view, &location))))?;
    say!("\n{} of {} merged.", views.iter().filter(|view| view.merged).count(), views.len());
    Ok(if views.iter().all(|view| view.merged) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
