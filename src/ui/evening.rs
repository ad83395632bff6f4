//! What `run` does and says before the user leaves: the new project, the facts, and the trial.

use std::path::Path;

use anyhow::{Result, bail};
use console::style;
use jiff::Timestamp;

use super::place::{Configured, Place};
use super::preflight::Ready;
use super::{account, describe};
use crate::config::{Config, FILE_NAME};
use crate::engine::CheckResult;
use crate::host::git::Git;
use crate::host::{files, power, project};
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::runner::trial::{self, Verdict};
use crate::text;

/// In an empty folder that is in no repository, offers to make one.
pub async fn offer_repository(folder: &Path, agreed: bool, may_ask: bool) -> Result<()> {
    if project::root_of(folder).is_some()
        || files::names_in(folder).iter().any(|name| name != ".DS_Store")
    {
        return Ok(());
    }
    let mut answer = String::new();
    if !agreed && may_ask {
        eprint!(
            "{} is empty. Make a git repository here? [y/N] ",
            text::harmless(&folder.display().to_string())
        );
        std::io::stdin().read_line(&mut answer)?;
    }
    if !agreed && !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        bail!(Problem::new(
            format!("{} is not in a git repository", folder.display()),
            "add --yes to make one, or run: git init"
        ));
    }
    Git::in_folder(folder)?.create_repository("Start the project").await.map(drop)
}

pub async fn introduce(
    project: &Configured,
    ready: &Ready,
    deadline: Option<Timestamp>,
) -> Result<()> {
    let (config, location) = (&project.config, project.location());
    let from = ready
        .base
        .iter()
        .map(|(base, _)| format!(", from {}", text::harmless(base)))
        .collect::<String>();
    say!("Project {}{from}", style(text::harmless(&location.name())).bold());
    if project.detected {
        say!(
            "There is no {FILE_NAME}, so this is what was detected (`midwatch init` writes it down):"
        );
    }
    if location.has_git() {
        say!("{}", describe::checks_and_setup(&config.checks, &config.setup));
    }
    if !config.roles.is_empty() {
        say!(
            "{}",
            describe::field("roles", &Vec::from_iter(config.roles.keys().cloned()).join(", "))
        );
    }

    introduce_agents(config, ready)?;
    if let Some(deadline) = deadline {
        say!("{}", describe::field("until", &describe::time(deadline)));
    }
    let Some((base, _)) = &ready.base else { return Ok(()) };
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

/// Who will work, and what that may cost.
pub fn introduce_agents(config: &Config, ready: &Ready) -> Result<()> {
    if config.agents.scripted.is_some() {
        say!("  agent:  scripted. No model is called");
    } else {
        say!("{}", describe::field("caps", &account::caps(&config.budget, ready.billing)));
    }
    for (agent, usable) in &ready.other_agents {
        let words = usable.as_ref().map_or_else(
            |why| format!("is not used: {why:#}"),
            |()| "gets the steps that list it, and with them your code".into(),
        );
        say!("{}", describe::field("agent", &format!("{} {words}", agent.name())));
    }
    if ready.withheld_key {
        say!(
            "ANTHROPIC_API_KEY is set, but your subscription is used. To bill the key, set `agents.claude.use_api_key`."
        );
    }
    Ok(())
}

/// Whether the triggers will be heard.
pub async fn check_team(place: &Place, site: &Site, bounded: bool) -> Result<()> {
    let (config, known) = (&site.config, place.known_project(&place.store()?)?);
    let standing = known.filter(|known| !known.run.mode.is_bounded());
    if bounded {
        let ends_it =
            standing.is_some() && (config.needs_listener() || !config.triggers.is_empty());
        anyhow::ensure!(
            !ends_it,
            Problem::new(
                "a bounded run would switch off the triggers of the run that is going on",
                "queue it with `midwatch add`, or first: midwatch stop"
            )
        );
        return Ok(());
    }
    let own = standing
        .map(|known| place.site(&known))
        .transpose()?
        .and_then(|site| Some(site.config.http?.port));
    if let Some(http) = config.http.as_ref().filter(|http| own != Some(http.port)) {
        std::net::TcpListener::bind((http.bind, http.port)).map_err(|error| {
            Problem::new(
                format!("cannot listen on port {}: {error}", http.port),
                "give this project another `http.port`",
            )
        })?;
    }
    if config.triggers.values().any(|trigger| trigger.github.is_some() && trigger.poll.is_some()) {
        crate::remote::github::GitHub::of(site).await?;
    }
    Ok(())
}

pub async fn try_the_night(
    place: &Place,
    site: &Site,
    ready: &Ready,
    quiet: bool,
) -> Result<Verdict> {
    let config = &site.config;
    let Some((base, snapshot)) =
        ready.base.as_ref().filter(|_| !config.checks.is_empty() || !config.setup.is_empty())
    else {
        return Ok(Verdict::Green { cached: false });
    };
    let verdict = trial::run(&place.home, site, snapshot).await.map_err(|error| {
        let hint = "correct `setup` or `sandbox` in midwatch.yaml, then run again. Nothing was queued or spent";
        Problem::new(format!("a fresh worktree of {base} does not work: {error:#}"), hint)
    })?;
    let base = text::harmless(base);
    match &verdict {
        Verdict::Green { cached } if !quiet && !site.config.checks.is_empty() => {
            say!(
                "The checks pass on {base}{}.",
                if *cached { " (as they did on this tree before)" } else { "" }
            );
        }
        Verdict::Red(results, advice) => {
            eprintln!("{}", style(format!("The checks are red on {base}:")).for_stderr().red());
            results
                .iter()
                .filter_map(CheckResult::failure)
                .for_each(|failure| eprintln!("{}", text::harmless(&failure)));
            advice.iter().for_each(|advice| {
                eprintln!("It passes outside the sandbox. {}.", text::harmless(advice))
            });
        }
        Verdict::Green { .. } | Verdict::Interrupted => {}
    }
    Ok(verdict)
}

pub fn say_good_night() -> Result<()> {
    power::warnings().into_iter().try_for_each(|warning| super::print(style(warning).yellow()))?;
    super::print(style("It is safe to leave: work goes on when this terminal closes.").bold())
}
