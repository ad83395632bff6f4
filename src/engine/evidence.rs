//! What a change must keep within, and the command that shows that one step did what it should.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::outcome::NOT_FOUND;
use super::{CheckResult, Context, Event, Phase};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    /// Files and folders, from the project's folder. With none, any may change.
    pub paths: Vec<String>,
    /// These may not, at any depth, or with a leading slash, at the top.
    pub denied: Vec<String>,
    /// Added plus removed: for each step that is one commit, and otherwise for the whole branch.
    pub max_lines: Option<usize>,
}

/// It takes the place of the checks for its step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub command: String,
    pub expect: Expect,
    /// Text that the output must hold.
    pub matches: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    Pass,
    Fail,
}

/// The latest evidence that held, for its judge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proved {
    /// The commit at which its step began.
    pub from: String,
    pub result: CheckResult,
}

impl Expect {
    pub fn name(self) -> &'static str {
        match self {
            Expect::Pass => "pass",
            Expect::Fail => "fail",
        }
    }
}

impl Bounds {
    /// In the form that `paths` holds. `None` if it is the project's folder itself, or leaves it.
    pub fn path(written: &str) -> Option<String> {
        let written = written.trim().trim_end_matches("/**").trim_end_matches("/*");
        let parts = Path::new(written).components().filter(|part| *part != Component::CurDir);
        let names: Option<Vec<_>> = parts
            .map(|part| if let Component::Normal(name) = part { name.to_str() } else { None })
            .collect();
        Some(names?.join("/")).filter(|path| !["", "*", "**"].contains(&&**path))
    }

    pub fn denies(&self, path: &Path) -> bool {
        self.denied.iter().any(|denied| match denied.strip_prefix('/') {
            Some(top) => path.starts_with(top),
            None => path.ancestors().any(|folder| folder.ends_with(denied)),
        })
    }

    pub fn allows(&self, path: &Path) -> bool {
        (self.paths.is_empty() || self.paths.iter().any(|allowed| path.starts_with(allowed)))
            && !self.denies(path)
    }
}

impl Evidence {
    fn objection(&self, result: &CheckResult, matched: bool) -> Option<String> {
        let command = &self.command;
        match (self.expect, result.exit) {
            (Expect::Pass, Some(1..)) | (_, None | Some(NOT_FOUND)) => result.failure(),
            (Expect::Fail, Some(0)) => {
                Some(format!("`{command}` must fail first, but it passes, so it shows nothing"))
            }
            _ => self.matches.as_ref().filter(|_| !matched).map(|wanted| {
                format!("the output of `{command}` lacks {wanted:?}:\n{}", result.output)
            }),
        }
    }
}

impl Context<'_> {
    pub(super) fn proved(&mut self, result: CheckResult, matched: bool) {
        let step = self.item.step().clone();
        let (Some(evidence), Phase::Check(report)) = (step.evidence, self.item.phase.clone())
        else {
            return;
        };
        let objection = evidence.objection(&result, matched);
        self.log(Event::Proved {
            step: step.name.clone(),
            attempt: self.item.attempts + 1,
            command: evidence.command,
            exit: result.exit,
            expect: evidence.expect,
            holds: objection.is_none(),
        });
        match objection {
            None => {
                self.item.proved =
                    Some(Proved { from: self.branch().step_start.commit.clone(), result });
                self.accept(*report);
            }
            // The plan is wrong, and another attempt could only break something to get its red.
            Some(why)
                if step.subject.is_some()
                    && evidence.expect == Expect::Fail
                    && result.exit == Some(0) =>
            {
                self.fail(format!("{}: {why}", step.name))
            }
            Some(why) => self.found_wanting(result.exit, why),
        }
    }
}
