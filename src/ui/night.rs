//! `night-run`: the gate, then one ordinary item that is followed to its end, then the proof.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::arguments::NightRun;
use super::follow::{Followed, Follower};
use super::place::{self, Configured, Place};
use super::preflight::{self, Present};
use super::{control, evening, history, run};
use crate::daemon::client;
use crate::daemon::protocol::{Addition, ItemAction, ProjectAction, Request};
use crate::egregore::gate::{self, Passed, Refusal};
use crate::egregore::proof::{Ending, Proof};
use crate::egregore::walk;
use crate::engine::{Item, ItemId, Status, WaitingOn};
use crate::host::files;
use crate::host::git::Git;
use crate::store::Page;
use crate::text::harmless;

const BROKE: u8 = 5;

pub async fn run(arguments: NightRun) -> Result<ExitCode> {
    let handoff = match gate::check(&arguments.item_dir) {
        Ok(handoff) if !arguments.check => handoff,
        verdict => return show_gate(verdict.err(), &arguments),
    };
    // The gate has the lower codes to itself.
    Ok(walk(&handoff, arguments).await.unwrap_or_else(|error| {
        super::show_error(&error);
        ExitCode::from(BROKE)
    }))
}

fn show_gate(refusal: Option<Refusal>, arguments: &NightRun) -> Result<ExitCode> {
    let (state, code, problems) = refusal
        .map_or(("READY", 0, Vec::new()), |Refusal { tier, problems }| {
            (tier.name(), tier as u8, problems)
        });
    let lines =
        problems.iter().map(|problem| format!("\n  - {}", harmless(problem))).collect::<String>();
    match (arguments.json, arguments.check) {
        (true, _) => super::print_json(
            &serde_json::json!({"state": state, "code": code, "problems": problems}),
        )?,
        (_, true) => say!("{state} ({code}){lines}"),
        _ => eprintln!("{state} ({code}){lines}"),
    }
    Ok(ExitCode::from(code))
}

async fn walk(
    handoff: &Passed,
    NightRun { item_dir, root, model, .. }: NightRun,
) -> Result<ExitCode> {
    let mut place = Place::here()?;
    if let Some(root) = root {
        place.folder =
            root.canonicalize().with_context(|| format!("cannot open {}", root.display()))?;
    }
    let project = Configured::find(&place.folder).await?;
    project.location().require_git()?;
    let ready = preflight::capture(&place.home, &project, Present::No).await?;
    evening::introduce_agents(&project.config, &ready)?;
    let git = Git::in_folder(&project.location().root)?;
    let since = place.store()?.last_event()?;
    let id = queue(&place, &project, &git, handoff, model).await?;

    let store = place.store()?;
    let (known, only) = (place.require_project(&store)?.id, BTreeSet::from([id]));
    let follower = Follower {
        home: &place.home,
        store: &store,
        project: known,
        bounded: true,
        quiet: false,
        only: Some(&only),
    };
    if follower.follow(since, &mut BTreeSet::new()).await? == Followed::Left {
        eprintln!("{id} goes on. Run this again for its proof, or end it: midwatch cancel {id}");
        return Ok(ExitCode::from(run::INTERRUPTED));
    }

    let (item, mut events) = (place::item(&store, id)?.0, Vec::new());
    for version in store.ids_of_sources(known, &walk::key(handoff))? {
        history::read_on(
            &store,
            &mut Page { scope: None, item: Some(version), after: 0 },
            |view| {
                events.push(view.event.clone());
                Ok(())
            },
        )?;
    }
    let commits = match &item.branch {
        Some(branch) => git.commits(&branch.base.commit, &branch.head.commit).await?,
        None => Vec::new(),
    };
    let proof = Proof {
        handoff,
        item: &item,
        events: &events,
        commits: &commits,
        discarded: &discarded(&git, &item).await?,
    };
    let (file, ending) = (std::path::absolute(item_dir)?.join("proof.md"), Ending::of(&item));
    files::replace(&file, proof.write()?)?;
    say!("{}: {}", ending.name(), file.display());
    Ok(ExitCode::from(if matches!(ending, Ending::Broke(_)) { BROKE } else { 0 }))
}

/// Finds or adds the item, and sets it going unless it is done or waits for a person.
async fn queue(
    place: &Place,
    project: &Configured,
    git: &Git,
    handoff: &Passed,
    model: Option<String>,
) -> Result<ItemId> {
    let ask = async |request| client::request(&place.home, &request).await;
    ask(Request::Project { project: project.registration.clone(), action: ProjectAction::Refresh })
        .await?;
    let store = place.store()?;
    let (known, key) = (
        place.require_project(&store)?.id,
        walk::plan(handoff, &project.config, model.clone(), &[])?.0.source_key,
    );
    let (mut same, mut branch) = (None, handoff.branch.clone());
    for id in store.ids_of_sources(known, &walk::key(handoff))? {
        let item = place::item(&store, id)?.0;
        same = Some(id).filter(|_| {
            item.spec
                .source_key
                .as_ref()
                .zip(key.as_ref())
                .is_some_and(|(its, key)| its.starts_with(key))
        });
        // If the named branch was checked out, the work went on in another.
        if let Some(own) = item.branch.filter(|own| own.name.starts_with("midwatch/")) {
            branch = own.name;
        }
    }
    let id = match same {
        Some(id) => id,
        None => {
            let earlier = store.ids_of_sources(known, &walk::key(handoff))?;
            // The version before this one must let go of the branch.
            if let Some(id) = earlier.last().copied()
                && place::item(&store, id)?.0.is_open()
            {
                ask(Request::Item { id, action: ItemAction::Cancel }).await.ok();
                control::wait_until(place, || Ok(!place::item(&store, id)?.0.is_open())).await?;
            }
            let (_, base) = git.base(std::slice::from_ref(&handoff.base)).await?;
            let commits =
                match git.earlier_work(&branch, &project.config.github.remote, &base.commit).await?
                {
                    Some((fork, tip)) => git.commits(&fork.commit, &tip.commit).await?,
                    None => Vec::new(),
                };
            let (mut spec, pipeline) = walk::plan(
                handoff,
                &project.config,
                model,
                &Vec::from_iter(commits.into_iter().map(|(_, subject)| subject)),
            )?;
            // An edit that is undone again is a new version too.
            (spec.source_key, spec.branch) =
                (key.map(|key| format!("{key}:{}", earlier.len())), Some(branch));
            let accepted = ask(Request::Add {
                project: project.registration.clone(),
                pipelines: vec![pipeline.into()],
                items: vec![Addition { spec, pipeline: 0, after: None }],
            })
            .await?;
            *accepted
                .added
                .iter()
                .chain(&accepted.known)
                .next()
                .context("the item was not stored")?
        }
    };

    let item = place::item(&store, id)?.0;
    let action = match item.status {
        Status::Queued | Status::Running | Status::Quiet | Status::Paused(_) => ItemAction::Resume,
        Status::Waiting(WaitingOn::Question(_)) if item.question.is_none() => {
            ItemAction::Retry { usd: None }
        }
        Status::Failed(_) | Status::Stalled(_) | Status::Cancelled => {
            ItemAction::Retry { usd: None }
        }
        Status::Done | Status::Waiting(_) => return Ok(id),
    };
    match ask(Request::Item { id, action }).await {
        // It may have ended by itself meanwhile.
        Err(error) if place::item(&store, id)?.0.status == item.status => Err(error),
        _ => Ok(id),
    }
}

/// What a task that did not pass had changed.
async fn discarded(git: &Git, item: &Item) -> Result<String> {
    let (Status::Failed(_), Some(branch), Some(rescue)) =
        (&item.status, &item.branch, &item.rescue)
    else {
        return Ok(String::new());
    };
    git.last_set_aside(rescue, branch).await
}
