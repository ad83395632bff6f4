//! The general playbook and a project's own, merged by chapter.

use std::path::Path;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};

use super::{Config, yaml};
use crate::engine::Step;
use crate::problem::Problem;

pub const FILE_NAME: &str = "midwatch.md";
const GENERAL: &str = include_str!("../../defaults/playbook.md");
const MAX_BYTES: u64 = 1 << 20;
/// Readers that are not steps: every agent step, and the session that directs the workers.
const ALL: &str = "all";
pub const ORCH: &str = "orch";
/// For a project's chapter that does not say.
const USUAL_READERS: [&str; 3] = ["build", "quality", "ship"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Playbook(pub Vec<Chapter>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chapter {
    pub name: String,
    /// Stages, steps or purposes. With none, it concerns every step after intake.
    readers: Vec<String>,
    pub text: String,
}

impl Playbook {
    pub fn read(config: &Config, root: &Path) -> Result<Playbook, Problem> {
        let file = config.playbook_file(root);
        let own = (config.playbook.is_some() || file.exists())
            .then(|| super::read_text(&file, MAX_BYTES))
            .transpose()?;
        let (playbook, mut known) =
            (Playbook::merged(&own.unwrap_or_default()), vec![ALL.to_owned(), ORCH.into()]);
        known.extend(config.all_steps()?.iter().flat_map(names));
        let general = Playbook::merged("");
        known.extend(general.0.into_iter().flat_map(|chapter| chapter.readers));
        known.sort();
        known.dedup();
        match playbook
            .0
            .iter()
            .flat_map(|chapter| &chapter.readers)
            .find(|reader| !known.contains(reader))
        {
            Some(unknown) => Err(Problem::new(
                format!(
                    "{}: `Steps:` names `{unknown}`, which is no stage, step or purpose",
                    file.display()
                ),
                yaml::suggest(unknown, &known),
            )),
            None => Ok(playbook),
        }
    }

    /// A project's chapter takes the place of the general one of its name. An empty one removes it.
    pub fn merged(own: &str) -> Playbook {
        let mut all = chapters(GENERAL);
        all.retain(|chapter| !chapter.text.is_empty());
        for chapter in chapters(own) {
            match all.iter_mut().find(|known| known.is_named(&chapter.name)) {
                Some(known) if chapter.readers.is_empty() => known.text = chapter.text,
                Some(known) => *known = chapter,
                None => all.push(chapter),
            }
        }
        all.retain(|chapter| !chapter.text.is_empty());
        Playbook(all)
    }

    /// The project's own chapters that this step has not been given.
    pub fn others(&self, step: &Step) -> Vec<&Chapter> {
        let (general, given) = (Playbook::merged(""), self.for_step(step));
        self.0
            .iter()
            .filter(|chapter| !general.0.contains(chapter) && !given.contains(chapter))
            .collect()
    }

    pub fn for_step(&self, step: &Step) -> Vec<&Chapter> {
        let names = names(step);
        let reads = |chapter: &&Chapter| match &chapter.readers[..] {
            [] => step.stage_and_step().0 != "intake",
            readers => readers.iter().any(|reader| reader == ALL || names.contains(reader)),
        };
        self.0.iter().filter(reads).collect()
    }
}

impl Chapter {
    fn is_named(&self, name: &str) -> bool {
        let words = |name: &str| {
            name.to_lowercase().split(|c: char| !c.is_alphanumeric()).collect::<String>()
        };
        words(&self.name) == words(name)
    }
}

impl std::fmt::Display for Chapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let readers = if self.readers.is_empty() {
            USUAL_READERS.join(", ")
        } else {
            self.readers.join(", ")
        };
        write!(f, "## {}\nSteps: {readers}\n\n{}", self.name, self.text)
    }
}

/// All that a chapter may call this step.
fn names(step: &Step) -> Vec<String> {
    let (stage, name) = step.stage_and_step();
    let purpose = serde_json::json!(step.purpose());
    [stage, name, &step.name].into_iter().chain(purpose.as_str()).map(str::to_lowercase).collect()
}

/// Text above the first chapter is one too, so that no instruction is dropped unseen. A title is not.
fn chapters(text: &str) -> Vec<Chapter> {
    let text = crate::text::with_plain_newlines(text);
    let (mut parts, mut depth) = (vec![("General".to_owned(), 0..text.len())], 0);
    for (event, range) in
        Parser::new_ext(&text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter()
    {
        let is_on_top = parts.len() == 1
            && text[parts[0].1.start..range.start.max(parts[0].1.start)].trim().is_empty();
        match event {
            Event::Start(Tag::Heading { level: HeadingLevel::H1, .. } | Tag::MetadataBlock(_))
                if is_on_top =>
            {
                parts[0].1.start = range.end
            }
            Event::Start(Tag::Heading { level: HeadingLevel::H2, .. }) if depth == 0 => {
                let name = text[range.clone()]
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .trim_matches('#')
                    .trim();
                parts.last_mut().into_iter().for_each(|(_, before)| before.end = range.start);
                parts.push((name.into(), range.end..text.len()));
            }
            Event::Start(Tag::BlockQuote(_) | Tag::Item) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::Item) => depth -= 1,
            _ => {}
        }
    }
    let mut found: Vec<Chapter> = Vec::new();
    for (name, range) in parts {
        let body = text[range].trim();
        let (first, rest) = body.split_once('\n').unwrap_or((body, ""));
        let listed = first
            .to_lowercase()
            .replace(['*', '`'], "")
            .strip_prefix("steps:")
            .map(String::from)
            .filter(|list| !list.trim().is_empty());
        let readers = listed
            .iter()
            .flat_map(|list| list.split([',', ' ']))
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect();
        let chapter = Chapter {
            name,
            readers,
            text: if listed.is_some() { rest.trim() } else { body }.into(),
        };
        match found.iter_mut().find(|known| known.is_named(&chapter.name)) {
            Some(known) => {
                known.text = format!("{}\n\n{}", known.text, chapter.text).trim().into();
                known.readers.extend(chapter.readers);
            }
            None => found.push(chapter),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_by(playbook: &Playbook, step: &str) -> Vec<String> {
        let steps = Config::default().all_steps().unwrap();
        let chapters = playbook.for_step(steps.iter().find(|known| known.name == step).unwrap());
        chapters
            .iter()
            .map(|chapter| format!("{}: {}", chapter.name, chapter.text))
            .filter(|text| text.contains("OWN") || text.starts_with("Subagents"))
            .collect()
    }

    #[test]
    fn a_projects_chapters_win_and_reach_only_their_steps() {
        let own = "# Title\n\nOWN above\n\n## troubleshooting ##\nOWN fix\n```\n## not a chapter\n```\n\n## Subagents\n\n## PRs\nSteps: prepare-pr\nOWN pr\n";
        let playbook = Playbook::merged(own);
        assert_eq!(
            read_by(&playbook, "build/execute"),
            ["Troubleshooting: OWN fix\n```\n## not a chapter\n```", "General: OWN above"]
        );
        assert_eq!(read_by(&playbook, "ship/prepare-pr"), ["General: OWN above", "PRs: OWN pr"]);
        assert_eq!(read_by(&playbook, "intake/validate"), [""; 0]);
        assert_eq!(Playbook::merged(&format!("\r\n{}", own.replace('\n', "\r\n"))), playbook);
    }

    #[test]
    fn any_text_merges_and_loses_no_word() {
        let pieces =
            ["## ", "# ", "\n", "\n\n", "```\n", "> ", "- ", "---\n", "é", "Autonomy", "WORD "];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let own: String =
                (0..random.usize(..20)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let merged = Playbook::merged(&format!("{own}\n\nLAST"));
            assert!(merged.0.iter().any(|chapter| chapter.text.contains("LAST")), "{own:?}");
        }
    }
}
