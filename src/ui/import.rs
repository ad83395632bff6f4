//! `import`: takes over egregore's state, orch's queue, or the sessions of resident managers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use serde_json::json;

use super::place::{Configured, Place};
use super::{describe, print_json};
use crate::config::{self, FILE_NAME};
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::egregore::manifest::Reading;
use crate::egregore::{self, settings, takeover};
use crate::engine::{Import, SessionId};

use crate::orch;
use crate::problem::Problem;

use crate::text::{count, harmless, one_line};

const MAX_QUEUE_BYTES: u64 = 16 << 20;
const SHOWN: usize = 20;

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
            let store = place.store()?;
            let known = place.known_project(&store)?.map(|known| known.id);
            let (reading, yaml) = takeover::read(&folder, &site, &store, known).await?;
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
    if shown.lines().nth(2).is_none() {
        return Ok(());
    }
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
