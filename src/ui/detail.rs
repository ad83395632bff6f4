//! One item in full: `status ID` and `logs ID`.

use std::io::{BufWriter, Write};

use anyhow::Result;
use console::style;
use serde_json::json;

use super::place::{self, Place};
use super::{account, describe, print_json, status};
use crate::engine::{ItemId, Status, WaitingOn};
use crate::host::home::ItemKey;
use crate::runner::transcript::Transcript;
use crate::store::{ItemView, round_usd};
use crate::text::{self, harmless};

const TASK_BYTES: usize = 2000;

pub fn show(place: &Place, id: ItemId, json: bool) -> Result<()> {
    let store = place.store()?;
    let (item, project) = place::item(&store, id)?;
    let view = ItemView::of(&item, project.location.root.clone(), &place.home);
    if json {
        let by_step = |list: &[(String, String)]| -> Vec<_> {
            list.iter().map(|(step, text)| json!({"step": step, "text": text})).collect()
        };
        let decisions = item
            .decisions
            .iter()
            .map(|(step, d)| json!({"step": step, "chose": d.chose, "why": d.why}));
        let mut full = serde_json::to_value(&view)?;
        full["task"] = json!(item.spec.task);
        full["told"] = json!(item.told);
        full["acceptance"] = json!(item.acceptance);
        full["pipeline"] = json!(item.pipeline.name);
        full["spend"] = item.spend.iter().map(|(step, spend)| json!({"step": step, "cost_usd": round_usd(spend.usd), "tokens": spend.tokens})).collect();
        full["failures"] = json!(item.failures);
        full["decisions"] = decisions.collect();
        (full["notes"], full["warnings"]) =
            (json!(by_step(&item.notes)), json!(by_step(&item.warnings)));
        let mut document =
            serde_json::to_value(status::document(place, &store, &[project], &[full])?)?;
        document["workers"] = json!(crate::store::WorkerView::of(&item).as_slice());
        return print_json(&document);
    }
    say!("{}", describe::result(&view, &project.location));
    if let Some(worktree) = &view.worktree {
        say!("{}", describe::field("files", &worktree.display().to_string()));
    }
    if item.status == Status::Queued {
        account::lines(&store.account()?).into_iter().try_for_each(super::print)?;
    }
    // Whoever lets it go must be able to read all of it.
    let shown = if matches!(item.status, Status::Waiting(WaitingOn::Go(_))) {
        usize::MAX
    } else {
        TASK_BYTES
    };
    let cut = if item.spec.task.len() > shown { "\n[… `--json` has it all]" } else { "" };
    section("Task", [format!("{}{cut}", text::head(&item.spec.task, shown))])?;
    if let Some(chain) = &view.chain {
        section(
            &format!("Chain, begun by {}", chain.trigger),
            branches(&store.chain(chain.root)?, None),
        )?;
    }
    section("Acceptance", item.acceptance.clone())?;
    section("What it has been told", item.told.clone())?;
    section(
        if view.role.is_some() { "Reply" } else { "Notes" },
        item.notes.iter().map(|(step, note)| {
            format!(
                "{step}: {}",
                text::head(note, if view.role.is_some() { usize::MAX } else { shown })
            )
        }),
    )?;
    section(
        "Cost",
        item.spend.iter().map(|(step, spend)| {
            format!("{step}: {}, {} tokens", describe::dollars(spend.usd), spend.tokens)
        }),
    )?;
    section(
        "Failures",
        item.failures.iter().map(|f| format!("{} ({}): {}", f.step, f.attempt, f.reason)),
    )?;
    section("Review warnings", item.warnings.iter().map(|(step, text)| format!("{step}: {text}")))?;
    section(
        "Decisions",
        item.decisions.iter().map(|(step, d)| format!("{step}: {}: {}", d.chose, d.why)),
    )
}

/// What followed from `parent`, each item under its own.
fn branches(chain: &[ItemView], parent: Option<ItemId>) -> Vec<String> {
    let own: Vec<_> = chain
        .iter()
        .filter(|view| view.chain.as_ref().is_some_and(|link| link.parent == parent))
        .collect();
    let lines = |view: &&ItemView| {
        let (who, title) =
            (view.role.as_deref().unwrap_or("pipeline"), text::one_line(&view.title, 60));
        let line = format!(
            "{} {who}, {}, {}: {title}",
            view.id,
            describe::verdict(view),
            describe::cost(view)
        );
        [line]
            .into_iter()
            .chain(branches(chain, Some(view.id)).into_iter().map(|line| format!("  {line}")))
    };
    own.iter().flat_map(lines).collect()
}

fn section(title: &str, entries: impl IntoIterator<Item = String>) -> Result<()> {
    for (index, entry) in entries.into_iter().enumerate() {
        if index == 0 {
            say!("\n{}", style(title).bold());
        }
        say!("  {}", harmless(entry.trim_end()).replace('\n', "\n    "));
    }
    Ok(())
}

pub fn logs(place: &Place, id: ItemId, json: bool) -> Result<()> {
    let (item, _) = place::item(&place.store()?, id)?;
    let entries = Transcript::read(&place.home.item(&ItemKey::of(&item)));
    if entries.is_empty() && !json {
        say!("{id} has no log. It is {}.", item.status.name());
    }
    let mut out = BufWriter::new(std::io::stdout());
    for entry in entries {
        writeln!(out, "{}", if json { serde_json::to_string(&entry)? } else { entry.render() })?;
    }
    Ok(out.flush()?)
}
