//! What is particular to a role's runner: its folders, its standing instructions and its memory.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Runner;
use super::protocol::Site;
use crate::config::Role;
use crate::engine::{Outcome, Report, ReportStatus};
use crate::host::files;

pub const MEMORY: &str = "MEMORY.md";
const MEMORY_BYTES: u64 = 100_000;
const SUMMARIES: &str = "compactions";

impl Site {
    pub fn role(&self) -> Option<&Role> {
        self.config.roles.get(self.role.as_ref()?)
    }
}

impl Runner {
    /// Where the role works: the folder that it was given, or the one that holds its memory.
    pub(super) fn role_folder(&self, site: &Site) -> Option<PathBuf> {
        let given = site
            .role()
            .and_then(|role| role.dir.as_ref())
            .map(|dir| site.captured.environment.expand(dir, &site.location.root));
        site.role.as_ref().map(|_| {
            given.map_or_else(|| self.home.role(&self.key), |dir| dir.components().collect())
        })
    }

    pub(super) fn enter_role(&mut self, site: &Site) -> Result<Outcome> {
        self.make_scratch()?;
        self.prepare_cache(site)?;
        files::create_private_dir(&self.home.role(&self.key))?;
        let folder = self.folder(site);
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create the role's folder {}", folder.display()))?;
        Ok(Outcome::Entered)
    }

    /// Named by its content, so that a change restarts the agent.
    pub(super) fn role_instructions(&self, site: &Site) -> Result<Option<PathBuf>> {
        let (Some(name), Some(role)) = (&site.role, site.role()) else { return Ok(None) };
        let users = site
            .captured
            .carried
            .instructions
            .as_ref()
            .map(std::fs::read_to_string)
            .transpose()?
            .unwrap_or_default();
        let text = users
            + &crate::daemon::prompt::standing(
                name,
                role,
                site,
                &self.home.role(&self.key).join(MEMORY),
            )?;
        let file = self
            .home
            .item(&self.key)
            .join(format!("instructions-{}.md", files::short_hash(text.as_bytes())));
        if !file.exists() {
            files::replace(&file, text)?;
        }
        Ok(Some(file))
    }

    /// What a fresh session starts from.
    pub(super) fn recollection(&self) -> String {
        let folder = self.home.item(&self.key).join(SUMMARIES);
        let sources = [
            ("memory", Some(self.home.role(&self.key).join(MEMORY))),
            ("last_summary", files::names_in(&folder).pop().map(|name| folder.join(name))),
        ];
        let read = |(tag, file): (&str, Option<PathBuf>)| {
            let text = files::read_plain(&file?, MEMORY_BYTES)?;
            Some(format!(
                "\n<{tag} note=\"From your earlier sessions\">\n{}\n</{tag}>\n",
                text.trim()
            ))
        };
        sources.into_iter().filter_map(read).collect()
    }

    pub(super) fn keep_summary(&mut self, summary: &str) -> Result<()> {
        let name = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f.md").to_string();
        files::replace(
            &self.home.item(&self.key).join(SUMMARIES).join(name),
            self.out.redacted(summary),
        )?;
        self.out.record(&crate::engine::Record::Compacted)
    }
}

/// From text whose last line is like `STATUS: REROUTE auditor`.
pub fn report_in(said: &str) -> Option<Report> {
    let (summary, last) = said.trim().rsplit_once('\n').unwrap_or(("", said.trim()));
    let last = last.replace(['*', '`'], "");
    let (label, rest) = last.trim().split_once(':')?;
    let rest = Some(rest.trim()).filter(|_| label.trim().eq_ignore_ascii_case("status"))?;
    let (word, argument) =
        rest.split_once(|c: char| !c.is_alphabetic() && c != '_').unwrap_or((rest, ""));
    let argument = argument.trim_start_matches([' ', ':', '-', '→', '>']).trim_end_matches('.');
    let (summary, given) =
        (summary.trim().to_owned(), Some(argument.to_owned()).filter(|text| !text.is_empty()));
    Some(match &*word.to_ascii_uppercase() {
        "DONE" => Report { summary, ..Report::default() },
        "CONTINUE" => {
            Report { status: ReportStatus::Continue, summary, next: given, ..Report::default() }
        }
        "REROUTE" => Report {
            status: ReportStatus::Reroute,
            summary,
            to: argument.trim_start_matches("to ").split([' ', ',']).next().map(String::from),
            ..Report::default()
        },
        "APPROVAL_NEEDED" => Report {
            status: ReportStatus::ApprovalNeeded,
            summary,
            question: given,
            ..Report::default()
        },
        "CONSULT" => {
            Report { status: ReportStatus::Blocked, summary, question: given, ..Report::default() }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_status_line_is_a_report() {
        let read = |said| {
            report_in(said).map(|report| {
                (
                    report.status,
                    report.to.or(report.next).or(report.question).unwrap_or(report.summary),
                )
            })
        };
        assert_eq!(
            read("All well.\r\n\r\n**Status: done**\r\n"),
            Some((ReportStatus::Done, "All well.".into()))
        );
        assert_eq!(
            read("x\nSTATUS: REROUTE → oa, please"),
            Some((ReportStatus::Reroute, "oa".into()))
        );
        assert_eq!(
            read("STATUS: CONTINUE: phase two"),
            Some((ReportStatus::Continue, "phase two".into()))
        );
        assert_eq!(
            read("Buy it?\nSTATUS: APPROVAL_NEEDED"),
            Some((ReportStatus::ApprovalNeeded, "Buy it?".into()))
        );
        assert_eq!(read("STATUS: CONSULT Which?"), Some((ReportStatus::Blocked, "Which?".into())));
        assert_eq!(["STATUS: DONE\nor not", "STATUS: DONEISH", ""].map(read), [None, None, None]);
    }
}
