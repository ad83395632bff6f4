//! `import`: takes over egregore's state, orch's queue, or the sessions of resident managers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::place::{Configured, Place};
use super::{describe, print_json};
use crate::config::{self, FILE_NAME};
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::egregore::manifest::{self, Reading};
use crate::egregore::{self, settings};
use crate::engine::{Import, Imported, SessionId, Status};
use crate::host::process;
use crate::orch;
use crate::problem::Problem;
use crate::remote::github::{Fault, GitHub, Trust};
use crate::runner::protocol::Site;
use crate::text::{count, harmless, one_line};

const MAX_QUEUE_BYTES: u64 = 16 << 20;
const SHOWN: usize = 20;
const FETCHED_AT_ONCE: usize = 6;
const WATCHDOGS: [(&str, &str); 2] = [
    (
        ".config/systemd/user/egregore-watchdog.timer",
        "systemctl --user disable --now egregore-watchdog.timer",
    ),
    (
        "Library/LaunchAgents/com.egregore.watchdog.plist",
        "launchctl bootout gui/$UID/com.egregore.watchdog",
    ),
];
const UNREAD_ISSUE: &str = "The issue's text could not be fetched. If the branch and what the user says do not show what is wanted, report `blocked` and ask for it.";

/// For `init` and `run`.
pub fn pointer(root: &Path) -> Option<&'static str> {
    (root.join(egregore::FOLDER).join("manifest.json").exists() && !settings::file(root).exists()).then_some("This project has egregore's state. To take over its items and settings: midwatch import")
}

pub async fn import(place: &Place, path: Option<PathBuf>, json: bool) -> Result<()> {
    let project = Configured::find(&place.folder).await?;
    let (location, site) = (project.location(), project.site_here(&place.home));
    let path =
        path.map_or_else(|| location.root.join(egregore::FOLDER), |path| place.folder.join(path));
    let mut carried = None;
    let Reading { import, mut notes } = match egregore_folder(&path) {
        Some(folder) => {
            let (reading, yaml) = from_egregore(place, &site, &folder).await?;
            carried = Some(yaml);
            reading
        }
        None if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json")) =>
        {
            sessions(&path, &project)?
        }
        None if path.is_file() => {
            location.require_git()?;
            let pipeline = Arc::new(project.config.build_pipeline(&project.config.pipeline)?);
            orch::queue::read(
                &config::read_text(&path, MAX_QUEUE_BYTES)?,
                &path,
                &location.root,
                pipeline,
            )?
        }
        None => bail!(Problem::new(
            format!("there is nothing to import at {}", path.display()),
            "give an .egregore folder with a manifest.json, orch's queue file, or a JSON map of roles to sessions"
        )),
    };

    let mut registration = project.registration.clone();
    if let Some(yaml) = &carried {
        location.write_view(&settings::file(&location.root), yaml)?;
        registration = Configured::find(&place.folder).await?.registration;
    }
    let offered: Vec<_> = import
        .items
        .iter()
        .map(|item| {
            (
                item.spec.uuid,
                item.spec.foreign["imported_id"].as_str().unwrap_or_default().to_owned(),
            )
        })
        .collect();
    let sessions = import.sessions.clone();
    client::request(&place.home, &Request::Import { project: registration, import: import.into() })
        .await?;

    // By their UUIDs, which also holds if a daemon died before it answered and was asked again.
    let store = place.store()?;
    let ids = store.snapshot(|| {
        offered.iter().map(|(uuid, _)| store.id_of(*uuid)).collect::<Result<Vec<_>>>()
    })?;
    let added: Vec<_> =
        ids.iter().zip(&offered).filter_map(|(id, (_, theirs))| Some(((*id)?, theirs))).collect();
    let run = place.require_project(&store)?.run;
    let (resumed, own): (Vec<_>, Vec<_>) = sessions.iter().partition(|(role, session)| {
        run.roles.get(role).is_some_and(|state| state.session.as_ref() == Some(session))
    });
    notes.extend(
        own.iter().map(|(role, _)| (None, format!("{role} has moved on to a session of its own"))),
    );
    let about = |(index, note): (Option<usize>, String)| {
        index.map_or(Some(note.clone()), |index| Some(format!("{}: {note}", ids[index]?)))
    };
    let notes: Vec<String> = notes.into_iter().filter_map(about).collect();
    let known = offered.len() - added.len();
    if json {
        let added: Vec<_> =
            added.iter().map(|(id, theirs)| json!({"id": id, "imported_id": theirs})).collect();
        return print_json(
            &json!({"added": added, "known": known, "roles": Vec::from_iter(resumed.iter().map(|(role, _)| role)), "notes": notes}),
        );
    }

    if sessions.is_empty() {
        say!(
            "Imported {}.{}",
            count(added.len(), "item"),
            if known > 0 { format!(" {known} had been imported before.") } else { String::new() }
        );
    }
    resumed.iter().try_for_each(|(role, session)| {
        super::print(format!("{role} resumes session {}.", session.0))
    })?;
    for (id, theirs) in added.iter().take(SHOWN) {
        let Some(view) = store.item_view(*id)? else { continue };
        let was = if id.to_string() == **theirs {
            String::new()
        } else {
            format!(" (was {})", one_line(theirs, 30))
        };
        say!(
            "  {id}{was} {} at {}/{}: {}",
            describe::status(&view),
            view.stage,
            view.step,
            one_line(&view.title, 72)
        );
    }
    if added.len() > SHOWN {
        say!("  and {} more. `--json` lists them.", added.len() - SHOWN);
    }
    super::account::lines(&store.account()?).into_iter().try_for_each(super::print)?;
    carried.iter().try_for_each(|yaml| show_settings(yaml, project.detected))?;
    if !notes.is_empty() {
        say!("\nNot carried over, or worth a look:");
    }
    notes
        .iter()
        .take(2 * SHOWN)
        .try_for_each(|note| super::print(format!("  - {}", one_line(note, 400))))?;
    if notes.len() > 2 * SHOWN {
        say!("  and {} more.", notes.len() - 2 * SHOWN);
    }
    if !run.mode.is_running() {
        say!(
            "\nNext: midwatch run{}",
            if sessions.is_empty() { " --bounded" } else { " --detach" }
        );
    }
    Ok(())
}

fn egregore_folder(path: &Path) -> Option<PathBuf> {
    let beside = path.parent().filter(|_| path.ends_with("manifest.json")).map(PathBuf::from);
    [path.into(), path.join(egregore::FOLDER)]
        .into_iter()
        .chain(beside)
        .find(|folder: &PathBuf| folder.join("manifest.json").exists())
}

fn show_settings(yaml: &str, is_in_force: bool) -> Result<()> {
    let shown = settings::without_webhook(yaml);
    say!(
        "\n{}",
        match is_in_force {
            true => format!(
                "These settings are in force, and `midwatch init` writes them to {FILE_NAME}:"
            ),
            false => format!(
                "{FILE_NAME} is yours to edit. To carry egregore's settings over, put these in it:"
            ),
        }
    );
    shown.lines().skip(2).try_for_each(|line| super::print(format!("  {}", harmless(line))))?;
    if shown != yaml && !is_in_force {
        say!("{}", settings::FOR_WEBHOOK);
    }
    Ok(())
}

/// Also returns its settings, as YAML.
async fn from_egregore(place: &Place, site: &Site, folder: &Path) -> Result<(Reading, String)> {
    site.location.require_git()?;
    let Reading { mut import, mut notes } =
        manifest::read(folder, Arc::new(site.config.build_pipeline("full")?))?;
    let github = GitHub::of(site).await;
    let settings = settings::read(
        folder,
        import.facts.as_ref().unwrap_or(&Default::default()),
        github.is_ok(),
    )?;
    let (store, branches) = (place.store()?, site.git()?.branches().await?);
    let known = place.known_project(&store)?;
    let mut unread = Vec::new();
    for (index, item) in import
        .items
        .iter_mut()
        .enumerate()
        .filter(|(_, item)| !matches!(item.status, Status::Done | Status::Cancelled))
    {
        if let Some((project, key)) = known.as_ref().zip(item.spec.source_key.as_ref())
            && store.id_of_source(project.id, key)?.is_some()
        {
            continue;
        }
        let has_built = import.pipeline.builder().is_some_and(|builder| builder < item.position);
        match item.spec.branch.as_ref().map(|name| (name, branches.get(name))) {
Some((name, Some(Some(checkout)))) => notes.push((Some(index), format!("{name} is checked out in {}, and what is not committed there stays there. Unless you switch away before it starts, it goes on in a new branch from the same commit", checkout.display()))),
Some((_, None)) | None if has_built => notes.push((Some(index), "its branch is not in this repository. Unless the remote's copy has been fetched, it is built again".into())),
_ => {} }
        unread.extend(manifest::issue_of(item).map(|number| (index, number, item)));
    }
    let fetch = async |(index, number, item): (usize, u64, &mut Imported)| {
        let missing = match &github {
            Ok(github) => {
                read_issue(github, site, number, item, settings.always_brainstorms).await?
            }
            Err(error) => Some(
                error
                    .downcast_ref::<Problem>()
                    .map_or_else(|| error.to_string(), |problem| problem.cause.clone()),
            ),
        };
        anyhow::Ok(missing.map(|why| {
            item.spec.task += &format!("\n\n{UNREAD_ISSUE}");
            (
                Some(index),
                format!("issue #{number} was not read ({why}). Give its text with `midwatch say`"),
            )
        }))
    };
    let fetched: Vec<_> = futures_util::stream::iter(unread)
        .map(fetch)
        .buffered(FETCHED_AT_ONCE)
        .try_collect()
        .await?;
    notes.extend(fetched.into_iter().flatten());

    let home = site.captured.environment.user_home();
    let live = std::fs::read_to_string(folder.join("pid"))
        .ok()
        .and_then(|pid| process::identify(pid.trim().parse().ok()?));
    let rivals =
        WATCHDOGS.iter().filter(|(file, _)| home.join(file).exists()).map(|(_, command)| {
            format!("egregore's watchdog would start it beside midwatch. Stop it: {command}")
        });
    let rivals = rivals.chain(live.map(|found| {
        format!("egregore may still be at work, as pid {}. Run /egregore:dismiss", found.pid)
    }));
    notes.splice(..0, rivals.map(|note| (None, note)));
    notes.extend(settings.notes.into_iter().map(|note| (None, note)));
    Ok((Reading { import, notes }, settings.yaml))
}

/// Returns why it could not be read, if that will stay so.
async fn read_issue(
    github: &GitHub,
    site: &Site,
    number: u64,
    item: &mut Imported,
    brainstorms: bool,
) -> Result<Option<String>> {
    let found = github
        .imported_issue(number, &Trust(&site.config.github.trust))
        .await
        .map_err(Fault::into_problem)?;
    let Some((task, origin)) = found.and_then(|task| Some((task.task, task.origin?))) else {
        return Ok(Some("GitHub has no such issue".into()));
    };
    let spec = &mut item.spec;
    (spec.title, spec.task, spec.issue, spec.hold) =
        (crate::engine::task::title(&origin.title), task, origin.issue, origin.hold);
    spec.skip.extend(origin.skip.into_iter().filter(|_| !brainstorms));
    // It waits for a person, which nothing that the manifest says may get round.
    if spec.hold.is_some() {
        item.status = Status::Queued;
    }
    Ok(None)
}

fn sessions(file: &Path, project: &Configured) -> Result<Reading> {
    let (mut import, mut notes) = (Import::default(), Vec::new());
    for (name, id) in egregore::read_object(file)? {
        let Some(id) = id.as_str().and_then(|id| uuid::Uuid::parse_str(id.trim()).ok()) else {
            if id.is_null() || id == "" {
                continue;
            }
            bail!(Problem::new(
                format!("{}: the value of {name:?} is not a session id", file.display()),
                "give a map such as {\"auditor\": \"<UUID>\"}. Nothing was imported"
            ));
        };
        let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let roles = &project.config.roles;
        let Some((role, settings)) = roles
            .get_key_value(&name)
            .or_else(|| roles.iter().find(|(role, _)| letters(role) == letters(&name)))
        else {
            notes.push((None, format!("{FILE_NAME} has no role {name}. Add it, and import again")));
            continue;
        };
        notes.extend(settings.dir.is_none().then(|| (None, format!("{role} has no `dir`. Set that to the folder in which its session began, or it may start afresh"))));
        import.sessions.push((role.clone(), SessionId(id.to_string())));
    }
    Ok(Reading { import, notes })
}
