//! `doctor`: whether a night would work here. It starts no daemon, and spends nothing.

mod machine;
mod project;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use console::style;
use serde::{Deserialize, Serialize};

use super::place::{Configured, Place};
use super::preflight::{Preflight, Present};
use super::print_json;
use crate::config::Config;
use crate::host::project::root_of;
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::text::one_line;

#[derive(Serialize, Deserialize)]
pub struct Line {
    name: String,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    level: Level,
    found: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warn,
    /// A night would fail.
    Fail,
}

#[derive(PartialEq)]
enum Depth {
    /// Only what can differ inside the service.
    SelfTest,
    Full {
        sends: bool,
    },
}

fn ok(found: impl Into<String>) -> Result<Finding> {
    Ok(Finding { level: Level::Ok, found: found.into(), fix: None })
}

fn warn(found: impl Into<String>, fix: impl Into<String>) -> Result<Finding> {
    Ok(Finding { level: Level::Warn, found: found.into(), fix: Some(fix.into()) })
}

fn fail(found: impl Into<String>, fix: impl Into<String>) -> Result<Finding> {
    Err(Problem::new(found, fix).into())
}

/// For a fault that the night can do without.
fn softened(result: Result<Finding>) -> Result<Finding> {
    let finding = Finding::from(result);
    Ok(Finding {
        level: if finding.level == Level::Fail { Level::Warn } else { finding.level },
        ..finding
    })
}

impl From<Result<Finding>> for Finding {
    fn from(result: Result<Finding>) -> Finding {
        result.unwrap_or_else(|error| match error.downcast::<Problem>() {
            Ok(Problem { cause, hint }) => {
                Finding { level: Level::Fail, found: cause, fix: Some(hint) }
            }
            Err(error) => Finding { level: Level::Fail, found: format!("{error:#}"), fix: None },
        })
    }
}

pub async fn doctor(place: &Place, sends: bool, json: bool) -> Result<ExitCode> {
    let lines = examine(place, Depth::Full { sends }).await;
    if json {
        print_json(&serde_json::json!({"ok": passes(&lines), "findings": lines}))?;
    } else {
        show(&lines)?;
        say!(
            "\n{}",
            if passes(&lines) {
                "Nothing here would stop a night."
            } else {
                "A night would fail here."
            }
        );
    }
    Ok(if passes(&lines) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The daemon runs this on behalf of `install-watchdog`.
pub async fn self_test(place: Place) -> Result<()> {
    let folder: PathBuf = super::read_json()?;
    print_json(&examine(&Place { folder, ..place }, Depth::SelfTest).await)
}

pub fn passes(lines: &[Line]) -> bool {
    lines.iter().all(|line| line.finding.level != Level::Fail)
}

pub fn show(lines: &[Line]) -> Result<()> {
    for Line { name, finding: Finding { level, found, fix } } in lines {
        let mark = match level {
            Level::Ok => style("ok  ").green(),
            Level::Warn => style("warn").yellow(),
            Level::Fail => style("FAIL").red().bold(),
        };
        let fix =
            fix.iter().map(|fix| format!(". Fix: {}", one_line(fix, 400))).collect::<String>();
        say!("{mark} {name:8} {}{fix}", one_line(found, 400).trim_end_matches('.'));
    }
    Ok(())
}

async fn examine(place: &Place, depth: Depth) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |name: &str, result: Result<Finding>| {
        lines.push(Line { name: name.into(), finding: result.into() })
    };
    let root = root_of(&place.folder);
    let found = if root.is_some() { Some(Configured::find(&place.folder).await) } else { None };
    let (project, broken) = found.map_or((None, None), |found| {
        found.map_or_else(|error| (None, Some(error)), |project| (Some(project), None))
    });
    let (root, config) = (
        root.unwrap_or(&place.folder),
        project.as_ref().map_or_else(Config::default, |project| project.config.clone()),
    );
    let mut preflight = Preflight::new(&place.home, &config, root, Present::No);
    let settings = broken.map_or(Ok(()), Err).and(preflight.settings());
    add("config", settings.and_then(|()| project::config(project.as_ref())));
    add("tmux", machine::tmux(&mut preflight).await);
    if project.as_ref().is_none_or(|project| project.location().has_git()) {
        add("git", machine::git(root).await);
    }
    match preflight.agent() {
        Ok(None) => add("agent", ok("scripted, so no model is called")),
        Ok(Some(program)) => {
            add("agent", machine::agent(&preflight, &program).await);
            add("login", machine::login(&preflight, &program, &config).await);
        }
        Err(error) => add("agent", Err(error)),
    }
    for (agent, usable) in preflight.other_agents().await {
        add(
            agent.name(),
            usable.map_or_else(
                |why| {
                    warn(
                        format!("{why:#}"),
                        "until that is put right, the next agent takes its steps",
                    )
                },
                |()| ok("is installed, and has a login"),
            ),
        );
    }
    let sandbox = preflight.sandbox().await;
    let confines = sandbox.is_ok();
    add("sandbox", sandbox.and_then(|()| machine::profile(&config)));
    let Depth::Full { sends } = depth else { return lines };
    let disk = preflight.disk().and_then(|()| {
        ok(format!(
            "{:.1} GiB free",
            crate::host::disk::free_bytes(&place.home.root) as f64 / f64::from(1 << 30)
        ))
    });
    if let Some(project) = project {
        let site = Site {
            location: project.location().clone(),
            config: config.clone(),
            captured: preflight.captured,
            slot: 0,
            role: None,
        };
        add("gh", project::gh(&site).await);
        add(
            "checks",
            if confines {
                project::checks(place, &site).await
            } else {
                warn("not tried", "put the sandbox right first")
            },
        );
        add("notify", project::notify(place, &site, sends).await);
    } else if sends {
        add("notify", fail("no message was sent", "run this in a project whose config is sound"));
    }
    add("disk", disk);
    add("service", machine::service(&place.home).await);
    add("sleep", machine::sleep().await);
    lines
}
