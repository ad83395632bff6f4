//! `views`: writes the readable files in each project's folder.

use anyhow::Result;

use super::place::Place;
use crate::engine::ProjectId;
use crate::host::files;
use crate::store::ProjectRow;
use crate::{egregore, orch};

pub async fn write(place: &Place, ids: Vec<ProjectId>) -> Result<()> {
    let (_lock, store) =
        (files::lock(&place.home.state().join("views.lock")).await?, place.store()?);
    // Writing would bring a deleted project's folder back.
    let projects = store
        .projects()?
        .into_iter()
        .filter(|project| ids.contains(&project.id) && project.location.root.exists());
    let write = |project: ProjectRow| {
        let edits = egregore::views::write(&store, &project);
        (
            project.id,
            edits.and_then(|edits| {
                orch::files::write(&place.home, &store, &project).map(|()| edits)
            }),
        )
    };
    let mut edits = Vec::new();
    for (id, written) in projects.map(write).collect::<Vec<_>>() {
        edits.extend(written?.into_iter().map(|text| (id, text)));
    }
    super::print_json(&edits)
}
