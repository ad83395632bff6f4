//! `playbook`: the merged text, or the prompt that a step would get.

use std::sync::Arc;

use anyhow::Result;

use super::place::{self, Configured, Place};
use super::preflight::{Preflight, Present};
use crate::config::{self, playbook::Playbook};
use crate::daemon::prompt;
use crate::engine::{Branch, Item, ItemId, Phase, ProjectId, Snapshot, Spec};
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::text::harmless;

pub async fn playbook(place: &Place, step: Option<String>, id: Option<ItemId>) -> Result<()> {
    let stored = id.map(|id| place::item(&place.store()?, id)).transpose()?;
    let project = Configured::find(
        stored.as_ref().map_or(&place.folder, |(_, project)| &project.location.root),
    )
    .await?;
    let (config, root) = (&project.config, &project.location().root);
    let playbook = Playbook::read(config, root)?;
    let Some(name) = step else {
        return super::print(harmless(
            &playbook.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"),
        ));
    };
    let example = || {
        let spec = Spec { task: "(the task)".into(), ..Spec::default() };
        anyhow::Ok(Item::new(
            ItemId(1),
            ProjectId::default(),
            spec,
            Arc::new(config.build_pipeline(&config.pipeline)?),
        ))
    };
    let run = stored.as_ref().map(|(_, project)| project.run.clone()).unwrap_or_default();
    let mut item = stored.map_or_else(example, |(item, _)| Ok(item))?;
    let position = item
        .pipeline
        .find(&name)
        .filter(|position| item.pipeline.steps[*position].agent().is_some())
        .ok_or_else(|| {
            let names: Vec<_> = item
                .pipeline
                .steps
                .iter()
                .filter(|step| step.agent().is_some())
                .map(|step| &step.name)
                .collect();
            Problem::new(
                format!("pipeline `{}` has no agent step `{name}`", item.pipeline.name),
                config::suggest(&name, &names),
            )
        })?;
    if position != item.position {
        item = Item {
            position,
            attempts: 0,
            phase: Phase::Turn(None),
            feedback: None,
            continuation: None,
            ..item
        };
    }
    // Skills are named in the prompt only if the user has them.
    let mut preflight = Preflight::new(&place.home, config, root, Present::No);
    preflight.agent().ok();
    let mut site = Site {
        location: project.location().clone(),
        config: config.clone(),
        captured: preflight.captured,
        slot: 0,
        role: None,
    };
    site.captured.playbook = Some(playbook);
    let (base_name, base): (_, Snapshot) = site.git()?.base(config.base.as_slice()).await?;
    let fresh = || Branch {
        name: String::new(),
        trunk: base_name.clone(),
        base_name,
        head: base.clone(),
        step_start: base.clone(),
        base,
    };
    super::print(harmless(
        prompt::turn(&item, &item.branch.clone().unwrap_or_else(fresh), &site, &run)?.trim_end(),
    ))
}
