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
use crate::problem::Problem;
use crate::store::Page;
use crate::text::harmless;

const BROKE: u8 = 5;
const PROOF: &str = "proof.md";

pub async fn run(arguments: NightRun) -> Result<ExitCode> {
    let handoff = match gate::check(&arguments.item_dir) {
        Ok(handoff) if !arguments.check => handoff,
        verdict => {
            // It is about a hand-off that is no longer there.
            if !arguments.check {
                std::fs::rename(
                    arguments.item_dir.join(PROOF),
                    arguments.item_dir.join("proof.earlier.md"),
                )
                .ok();
            }
            return show_gate(verdict.err(), &arguments);
        }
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
    if let Some(Err(name)) = walk::provider(handoff, &project.config) {
        say!(
            "The hand-off asks for {}, which midwatch.yaml does not list for any step, so it is not used.",
            harmless(&name)
        );
    }
    let git = Git::in_folder(&project.location().root)?.with_identity().await?;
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
                events.push(view.clone());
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
    let (file, ending) = (std::path::absolute(item_dir)?.join(PROOF), Ending::of(&item));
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
    let versions = store.ids_of_sources(known, &walk::key(handoff))?;
    let last =
        versions.last().map(|id| place::item(&store, *id)).transpose()?.map(|(item, _)| item);
    let id = match last {
        Some(item)
            if item
                .spec
                .source_key
                .as_ref()
                .zip(key.as_ref())
                .is_some_and(|(its, key)| its.starts_with(key))
                && !has_lost_its_work(git, &item).await? =>
        {
            item.id
        }
        last => {
            let no_base = |_| {
                Problem::new(
                    format!("the base `{}` does not exist", handoff.base),
                    "correct `base_branch` in handoff.md",
                )
            };
            let (_, base) = git.base(std::slice::from_ref(&handoff.base)).await.map_err(no_base)?;
            let mut branch = handoff.branch.clone();
            if let Some(item) = last {
                supersede(place, git, item.id).await?;
                // If the named branch was checked out, the work went on in another.
                branch = item
                    .branch
                    .map(|own| own.name)
                    .filter(|name| name.starts_with("midwatch/"))
                    .unwrap_or(branch);
            }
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
                &Vec::from_iter(commits.into_iter().map(|(_, message)| message)),
            )?;
            // An edit that is undone again is a new version too.
            (spec.source_key, spec.branch) =
                (key.map(|key| format!("{key}:{}", versions.len())), Some(branch));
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

/// It is done, but neither its branch nor the base holds that any more.
async fn has_lost_its_work(git: &Git, item: &Item) -> Result<bool> {
    let Some(branch) =
        item.branch.as_ref().filter(|_| item.status == Status::Done && !item.landing.merged)
    else {
        return Ok(false);
    };
    let holds = async |name: &str| {
        git.is_ancestor(&branch.head.commit, &format!("refs/heads/{name}")).await
    };
    Ok(!holds(&branch.name).await? && !holds(&branch.trunk).await?)
}

/// Ends an earlier version, and takes off its branch a task that has not been proved and judged.
async fn supersede(place: &Place, git: &Git, id: ItemId) -> Result<()> {
    let store = place.store()?;
    // It is refused for one that is done.
    client::request(&place.home, &Request::Item { id, action: ItemAction::Cancel }).await.ok();
    control::wait_until(place, || Ok(!place::item(&store, id)?.0.is_open())).await?;
    let item = place::item(&store, id)?.0;
    let Some(branch) = &item.branch else { return Ok(()) };
    let start = item.judged().map_or(&branch.step_start.commit, |proved| &proved.from);
    if item.step().agent().is_some()
        && *start != branch.head.commit
        && git.tip(branch).await? == branch.head.commit
    {
        let in_the_way = Problem::new(
            format!("{} is checked out, and its last task is unfinished", branch.name),
            "switch away, and run this again",
        );
        anyhow::ensure!(git.checkout_of(&branch.name).await?.is_none(), in_the_way);
        git.wind_back(branch, start).await?;
    }
    Ok(())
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
