//! Any program as an agent: the prompt on stdin, and the report in a file.

use std::path::PathBuf;

use anyhow::Result;

use super::turn::{Turn, report_in};
use super::{Launch, Start};
use crate::agent::{Adapter, Ended, Event};
use crate::config::Profile;
use crate::engine::{AgentName, Cause, TurnEnd};
use crate::host::files;
use crate::host::sandbox;

pub const REPORT: &str = "MIDWATCH_REPORT";
const MAX_REPORT_BYTES: u64 = 1 << 20;
/// `EX_TEMPFAIL`, and the shell's codes for a program that it cannot run.
const LIMITED: i32 = 75;
const MISSING: [i32; 2] = [126, 127];

struct Reader {
    turn: Turn,
    report: PathBuf,
}

pub fn start(launch: Launch) -> Result<Start> {
    let report = PathBuf::from(&launch.tools["TMPDIR"])
        .join(format!("report-{}.json", uuid::Uuid::new_v4().simple()));
    let mut words = match launch.config.permissions {
        Profile::Sandbox => sandbox::words(&launch.confinement.wrapper()?),
        _ => Vec::new(),
    };
    words.extend(
        ["/bin/sh", "-c", launch.config.agents.program(AgentName::Command)].map(String::from),
    );
    let mut variables =
        crate::host::environment::Variables::from([(REPORT.into(), report.display().to_string())]);
    variables.extend(
        launch
            .config
            .agents
            .model(launch.agent)
            .map(|model| ("MIDWATCH_MODEL".into(), model.into())),
    );
    Ok(Start {
        invocation: launch.invocation(&words, variables),
        adapter: Box::new(Reader { turn: Turn::new(launch.agent, ""), report }),
        prompt: launch.prompt.into(),
    })
}

impl Adapter for Reader {
    fn read(&mut self, line: &str) -> Vec<Event> {
        vec![Event::Said(line.into())]
    }

    fn exited(&mut self, code: Option<i32>, stderr: &str) -> Option<Ended> {
        Some(match code? {
            0 => Ended::with(report_in(
                &files::read_plain(&self.report, MAX_REPORT_BYTES).unwrap_or_default(),
            )),
            LIMITED => self.turn.unavailable(Cause::UsageLimit, None, stderr),
            code if MISSING.contains(&code) => self.turn.unavailable(Cause::Unusable, None, stderr),
            // The sandbox passes a signal on as a code.
            129.. => return None,
            code => Ended::with(TurnEnd::Failed(format!(
                "the command agent exited with {code}: {stderr}"
            ))),
        })
    }
}
