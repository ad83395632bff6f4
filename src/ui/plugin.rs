//! The Claude Code plugin: `plugin` lays it out, and `hook` is its SessionStart hook.

use anyhow::Result;

use super::place::Place;
use crate::host::{files, process};

macro_rules! plugin_files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../hooks/", $name)))),*] };
}

const FILES: [(&str, &str); 9] = plugin_files!(
    ".claude-plugin/plugin.json" ".claude-plugin/marketplace.json" ".mcp.json" "hooks/hooks.json"
    "commands/summon.md" "commands/status.md" "commands/dismiss.md" "commands/install-watchdog.md" "commands/orch.md"
);

pub fn plugin(place: &Place) -> Result<()> {
    let folder = place.home.root.join("plugin");
    FILES.iter().try_for_each(|(name, content)| files::replace(&folder.join(name), content))?;
    super::print(folder.display())
}

/// Says only ids and statuses, so that no agent's or outsider's words enter the user's session.
pub fn hook(place: &Place) -> Result<()> {
    let store = place.store()?;
    let Some(project) = place.known_project(&store)?.filter(|_| !process::is_inside_worker())
    else {
        return Ok(());
    };
    let mut parts = Vec::new();
    for status in ["waiting", "stalled", "failed"] {
        let ids: Vec<_> = store
            .item_views(project.id, status, true, 5)?
            .iter()
            .map(|view| view.id.to_string())
            .collect();
        parts.extend((!ids.is_empty()).then_some(format!(
            "{} {status} ({})",
            store.count(project.id, status)?,
            ids.join(", ")
        )));
    }
    if parts.is_empty() {
        return Ok(());
    }
    let words = format!(
        "midwatch has items here that need the user: {}. `midwatch status` shows why.",
        parts.join(", ")
    );
    super::print_json(
        &serde_json::json!({"systemMessage": words, "hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": words}}),
    )
}
