//! One item's part of the report.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Need;
use crate::engine::{Branch, CheckResult, Event, ItemId, Severity};
use crate::host::git::{DiffSize, Git};
use crate::host::home::Home;
use crate::store::{ItemView, Page, ProjectRow, Store};
use crate::ui::{describe, history};

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub view: ItemView,
    pub result: String,
    pub action: Option<String>,
    /// A role's.
    pub reply: Option<String>,
    pub diff: Option<DiffSize>,
    /// The last run of each check.
    pub check_runs: Vec<CheckResult>,
    pub findings: Vec<Finding>,
    pub decisions: Vec<Decision>,
    pub denied: Vec<Denial>,
    #[serde(skip)]
    branch: Option<Branch>,
}

#[derive(Serialize)]
pub struct Finding {
    pub step: String,
    pub severity: Severity,
    pub text: String,
    /// False once the same review has looked again.
    pub open: bool,
}

#[derive(Serialize)]
pub struct Decision {
    pub step: String,
    pub chose: String,
    pub why: String,
}

#[derive(Serialize)]
pub struct Denial {
    pub tool: String,
    pub input: String,
    pub times: u32,
    /// The setting that would allow it.
    pub allow: String,
}

impl Entry {
    pub fn read(home: &Home, store: &Store, project: &ProjectRow, id: ItemId) -> Result<Entry> {
        let item = store.item(id)?.context("an event's item is missing")?;
        let view = ItemView::of(&item, project.location.root.clone(), home);
        let survey =
            item.survey.as_ref().filter(|survey| Some(&survey.commit) == view.commit.as_ref());
        let decisions = item.choices().into_iter().cloned().map(|(step, d)| Decision {
            step,
            chose: d.chose,
            why: d.why,
        });
        let mut entry = Entry {
            result: describe::verdict(&view),
            action: describe::next_step(&view),
            diff: survey.map(|survey| DiffSize {
                files: survey.files,
                added: survey.added,
                removed: survey.removed,
            }),
            reply: item.role().and(item.notes.last()).map(|(_, reply)| reply.clone()),
            check_runs: Vec::new(),
            findings: Vec::new(),
            decisions: decisions.collect(),
            denied: Vec::new(),
            branch: item.branch.clone(),
            view,
        };
        // One that has never run has nothing to learn from.
        if item.launches == 0 && item.role().is_none() {
            return Ok(entry);
        }
        history::read_on(store, &mut Page { scope: None, item: Some(id), after: 0 }, |view| {
            entry.learn(&view.event);
            Ok(())
        })?;
        Ok(entry)
    }

    fn learn(&mut self, event: &Event) {
        match event {
            Event::Checked(result) => {
                self.check_runs.retain(|earlier| earlier.command != result.command);
                self.check_runs.push(result.clone());
            }
            // They were about another tree.
            Event::Committed { .. } | Event::Integrated { .. } => {
                self.check_runs.retain(|run| self.view.checks.contains(&run.command))
            }
            Event::Reviewed { step, findings } => {
                self.findings.retain(|earlier| {
                    earlier.step != *step
                        || earlier.severity == Severity::Blocking
                            && findings.iter().all(|new| new.text != earlier.text)
                });
                self.findings
                    .iter_mut()
                    .filter(|earlier| earlier.step == *step)
                    .for_each(|earlier| earlier.open = false);
                let open = |found: &crate::engine::Finding| Finding {
                    step: step.clone(),
                    severity: found.severity,
                    text: found.text.clone(),
                    open: true,
                };
                self.findings.extend(findings.iter().map(open));
            }
            Event::Denied { tool, input } => match self
                .denied
                .iter_mut()
                .find(|known| known.tool == *tool && known.input == *input)
            {
                Some(known) => known.times += 1,
                None => self.denied.push(Denial {
                    tool: tool.clone(),
                    input: input.clone(),
                    times: 1,
                    allow: setting_for(tool, input),
                }),
            },
            _ => {}
        }
    }

    pub fn need(&self) -> Option<Need> {
        let (view, action) = (&self.view, self.view.next.clone()?);
        let title = format!("{} {}: {}", view.id, self.result, view.title);
        Some(Need {
            item: Some(view.id),
            title,
            cause: view.reason.clone().unwrap_or_default(),
            action,
        })
    }
}

fn setting_for(tool: &str, input: &str) -> String {
    match (tool, input.split_whitespace().next()) {
        ("Bash", Some(program)) => format!("allowed_tools: [{:?}]", format!("Bash({program}:*)")),
        ("Edit" | "Write" | "NotebookEdit", _) => "sandbox.allow_write".into(),
        _ => format!("allowed_tools: [{tool}]"),
    }
}

/// Asks git about the branches that did not get as far as being surveyed.
pub async fn measure_diffs(entries: &mut [Entry], root: &Path) {
    let Ok(git) = Git::in_folder(root) else { return };
    for entry in entries.iter_mut().filter(|entry| entry.diff.is_none()) {
        if let Some(branch) = entry.branch.as_ref().filter(|branch| branch.head != branch.base) {
            entry.diff = git.diff_size(&branch.base.commit, &branch.head.commit).await.ok();
        }
    }
}
