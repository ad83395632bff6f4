//! `views`: writes the readable files in each project's folder.

use anyhow::Result;

use super::place::Place;
use crate::engine::ProjectId;
use crate::host::files;
use crate::orch;

pub async fn write(place: &Place, ids: Vec<ProjectId>) -> Result<()> {
    let (_lock, store) =
        (files::lock(&place.home.state().join("views.lock")).await?, place.store()?);
    // Writing would bring a deleted project's folder back.
    let projects = store
        .projects()?
        .into_iter()
        .filter(|project| ids.contains(&project.id) && project.location.root.exists());
    let results: Vec<_> =
        projects.map(|project| orch::files::write(&place.home, &store, &project)).collect();
    results.into_iter().collect::<Result<()>>()?;
    super::print_json(&())
}
