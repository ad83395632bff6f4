//! The readable account of an item's work, as its pane shows it and `logs` prints it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use console::style;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::text;

/// An item keeps this much twice over: the current file and the one before.
const SEGMENT_BYTES: u64 = 4 << 20;
const FILES: [&str; 2] = ["log.old.jsonl", "log.jsonl"];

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

pub struct Transcript {
    folder: PathBuf,
    file: File,
    length: u64,
}

impl Transcript {
    pub fn open(folder: &Path) -> Result<Transcript> {
        let file = files::append(&folder.join(FILES[1]))?;
        Ok(Transcript { folder: folder.into(), length: file.metadata()?.len(), file })
    }

    pub fn write(&mut self, entry: &Entry) -> Result<()> {
        if self.length > SEGMENT_BYTES {
            std::fs::rename(self.folder.join(FILES[1]), self.folder.join(FILES[0]))?;
            *self = Transcript::open(&self.folder)?;
        }
        let line = serde_json::to_string(entry)? + "\n";
        self.length += line.len() as u64;
        Ok(self.file.write_all(line.as_bytes())?)
    }

    pub fn remove(folder: &Path) {
        FILES.iter().for_each(|name| _ = std::fs::remove_file(folder.join(name)));
    }

    pub fn read(folder: &Path) -> Vec<Entry> {
        let bytes = FILES.map(|name| std::fs::read(folder.join(name)).unwrap_or_default()).concat();
        bytes
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }
}
