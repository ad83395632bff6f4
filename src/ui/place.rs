//! Where a command was typed: the home, and the project that its folder belongs to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::preflight::{Preflight, Present};
use crate::config::{self, Config, detect};
use crate::daemon::protocol::{Registration, unknown_item};
use crate::engine::{Item, ItemId, ProjectId};
use crate::host::home::Home;
use crate::host::project::{self, Location};
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::store::{ProjectRow, Store};

pub struct Place {
    pub home: Home,
    pub folder: PathBuf,
}

/// A project with the config that it has at this moment.
pub struct Configured {
    pub registration: Registration,
    pub config: Config,
    /// There is no `midwatch.yaml`.
    pub detected: bool,
}

pub fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().context("the current folder no longer exists")
}

impl Place {
    pub fn here() -> Result<Place> {
        Ok(Place { home: Home::from_env()?, folder: current_folder()? })
    }

    pub fn store(&self) -> Result<Store> {
        Store::view(&self.home.database())
    }

    /// The project as the daemon has it.
    pub fn site(&self, project: &ProjectRow) -> Result<Site> {
        Site::stored(&self.home, &project.location, &project.config)
    }

    /// This folder's project, if midwatch has seen it.
    pub fn known_project(&self, store: &Store) -> Result<Option<ProjectRow>> {
        let root = project::root_of(&self.folder);
        Ok(store.projects()?.into_iter().find(|project| Some(&*project.location.root) == root))
    }

    pub fn require_project(&self, store: &Store) -> Result<ProjectRow> {
        let Some(project) = self.known_project(store)? else {
            let cause = format!("midwatch has no work in {}", self.folder.display());
            bail!(Problem::new(cause, "cd into the project; `midwatch status --all` lists them"));
        };
        Ok(project)
    }

    /// What a view shows: this folder's project, or outside any, all of them.
    pub fn shown_projects(&self, store: &Store, all: bool) -> Result<Vec<ProjectRow>> {
        if all || project::root_of(&self.folder).is_none() {
            return store.projects();
        }
        Ok(Vec::from_iter(self.known_project(store)?))
    }
}

pub fn project(store: &Store, id: ProjectId) -> Result<ProjectRow> {
    store
        .projects()?
        .into_iter()
        .find(|project| project.id == id)
        .context("the project is not in the database")
}

pub fn item(store: &Store, id: ItemId) -> Result<(Item, ProjectRow)> {
    let item = store.item(id)?.ok_or_else(|| unknown_item(id))?;
    let project = project(store, item.project)?;
    Ok((item, project))
}

impl Configured {
    pub async fn find(folder: &Path) -> Result<Configured> {
        let location = Location::find(folder).await?;
        let written = config::read(&location.root)?;
        let detected = written.is_none();
        let text = written.unwrap_or_else(|| {
            detect::detect(&location.root).to_config(&detect::Proposed::default())
                + &crate::egregore::settings::carried(&location.root)
        });
        let config = Config::parse(&text, &location.root)?;
        Ok(Configured { registration: Registration { location, config: text }, config, detected })
    }

    /// For going on with work in hand, which a broken edit must not hold up.
    pub async fn or_last_good(project: &ProjectRow) -> Result<Configured> {
        let root = &project.location.root;
        if config::read(root)
            .and_then(|text| Config::parse(&text.unwrap_or_default(), root))
            .is_ok()
        {
            return Configured::find(root).await;
        }
        let registration =
            Registration { location: Location::find(root).await?, config: project.config.clone() };
        Ok(Configured {
            config: Config::parse(&project.config, root)?,
            registration,
            detected: false,
        })
    }

    /// With this shell's environment, for a command that itself talks to git or GitHub.
    pub fn site_here(&self, home: &Home) -> Site {
        let captured =
            Preflight::new(home, &self.config, &self.location().root, Present::No).captured;
        Site {
            location: self.location().clone(),
            config: self.config.clone(),
            captured,
            slot: 0,
            role: None,
        }
    }

    pub fn location(&self) -> &Location {
        &self.registration.location
    }
}
