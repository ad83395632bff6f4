//! The readable account of an item's work, as its pane shows it and `logs` prints it.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use console::style;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::rolling::Rolling;
use crate::text;

/// An item keeps this much twice over: the current file and the one before.
const SEGMENT_BYTES: u64 = 4 << 20;
const FILE: &str = "log.jsonl";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub kind: Kind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// What midwatch itself starts.
    Heading,
    Said,
    Tool,
    Output,
    Error,
}

impl Entry {
    pub fn render(&self) -> String {
        let text = text::harmless(&self.text);
        let indented = |prefix: &str| format!("{prefix}{}", text.replace('\n', "\n    "));
        match self.kind {
            Kind::Heading => {
                let time = text::local_time(self.at, "%H:%M:%S");
                format!("\n{} {}", style(time).dim(), style(text).bold())
            }
            Kind::Said => text,
            Kind::Tool => style(indented("  > ")).cyan().to_string(),
            Kind::Output => style(indented("    ")).dim().to_string(),
            Kind::Error => style(indented("  ! ")).red().to_string(),
        }
    }
}

pub struct Transcript(Rolling);

impl Transcript {
    pub fn file(folder: &Path) -> std::path::PathBuf {
        folder.join(FILE)
    }

    pub fn open(folder: &Path) -> Result<Transcript> {
        Rolling::open(&folder.join(FILE), SEGMENT_BYTES).map(Transcript)
    }

    pub fn write(&mut self, entry: &Entry) -> Result<()> {
        Ok(self.0.write_all((serde_json::to_string(entry)? + "\n").as_bytes())?)
    }

    pub fn remove(folder: &Path) {
        Rolling::files(&folder.join(FILE)).iter().for_each(|file| _ = std::fs::remove_file(file));
    }

    pub fn read(folder: &Path) -> Vec<Entry> {
        let bytes = Rolling::files(&folder.join(FILE))
            .map(|file| std::fs::read(file).unwrap_or_default())
            .concat();
        bytes
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }
}
