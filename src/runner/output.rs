//! Everything that leaves a runner: spool, transcript and pane. Secrets are taken out here.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::mpsc::{SyncSender, sync_channel};

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;

use super::protocol::Site;
use super::transcript::{Entry, Kind, Transcript};
use crate::engine::Record;
use crate::{secrets, text};

const MAX_ENTRY_BYTES: usize = 8000;
const PANE_QUEUE: usize = 512;
/// Past this in one second, only the end of what is printed is kept. A flood would otherwise be
/// slowed by its log, and push all else out of it.
const ENTRIES_A_SECOND: usize = 2000;
const BYTES_A_SECOND: usize = 1 << 20;
const KEPT_OF_A_FLOOD: usize = 40;

pub struct Output {
    spool: File,
    bell: watch::Sender<()>,
    transcript: Transcript,
    pane: SyncSender<Entry>,
    secrets: Vec<String>,
    headings_only: bool,
    flood: Flood,
}

struct Flood {
    since: Instant,
    entries: usize,
    bytes: usize,
    left_out: usize,
    last: VecDeque<(Kind, String)>,
}

impl Flood {
    fn new() -> Flood {
        Flood { since: Instant::now(), entries: 0, bytes: 0, left_out: 0, last: VecDeque::new() }
    }
}

impl Output {
    pub fn new(spool: File, bell: watch::Sender<()>, transcript: Transcript) -> Output {
        // Ctrl-S blocks a writer to the pane, so only this thread writes, and a full queue drops.
        let (pane, entries) = sync_channel::<Entry>(PANE_QUEUE);
        std::thread::spawn(move || {
            entries.iter().try_for_each(|entry| writeln!(std::io::stdout(), "{}", entry.render()))
        });
        Output {
            spool,
            bell,
            transcript,
            pane,
            secrets: Vec::new(),
            headings_only: false,
            flood: Flood::new(),
        }
    }

    /// For a runner in the user's own terminal, which shows only what it is doing.
    pub fn with_headings_only(self) -> Output {
        Output { headings_only: true, ..self }
    }

    pub fn learn_secrets(&mut self, site: &Site) {
        for value in site.secrets() {
            if !self.secrets.contains(&value) {
                self.secrets.push(value);
            }
        }
    }

    pub fn record(&mut self, record: &Record) -> Result<()> {
        self.note(record)?;
        self.bell.send_replace(());
        Ok(())
    }

    /// For what must not be forgotten even in a power cut.
    pub fn record_durably(&mut self, record: &Record) -> Result<()> {
        self.record(record)?;
        Ok(self.spool.sync_data()?)
    }

    /// Spools a record that can wait for the next ring.
    pub fn note(&mut self, record: &Record) -> Result<()> {
        let mut line = serde_json::to_string(record)? + "\n";
        for secret in &self.secrets {
            let quoted = serde_json::to_string(secret)?;
            line = line.replace(&quoted[1..quoted.len() - 1], secrets::REDACTED);
        }
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match self.spool.write(rest) {
                Ok(written) => rest = &rest[written..],
                // Nothing may go unrecorded. While this waits, a full pipe holds the agent too.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(500));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub fn redacted(&self, text: &str) -> String {
        secrets::redacted(text, &self.secrets)
    }

    pub fn show(&mut self, kind: Kind, text: &str) {
        if kind == Kind::Heading || self.flood.since.elapsed().as_secs() > 0 {
            self.end_flood();
        }
        let flood = &mut self.flood;
        (flood.entries, flood.bytes) =
            (flood.entries + 1, flood.bytes + text.len().min(MAX_ENTRY_BYTES));
        if flood.entries <= ENTRIES_A_SECOND && flood.bytes <= BYTES_A_SECOND {
            return self.write(kind, text);
        }
        if flood.last.len() == KEPT_OF_A_FLOOD {
            flood.last.pop_front();
            flood.left_out += 1;
        }
        // Twice what is shown, so that a secret at the cut is still whole when it is taken out.
        flood.last.push_back((kind, text::head(text, 2 * MAX_ENTRY_BYTES).into()));
    }

    /// Shows what has been held back. A job calls it as it ends.
    pub fn end_flood(&mut self) {
        let Flood { left_out, last, .. } = std::mem::replace(&mut self.flood, Flood::new());
        if left_out > 0 {
            self.write(Kind::Error, &format!("[{} left out]", text::count(left_out, "line")));
        }
        last.into_iter().for_each(|(kind, text)| self.write(kind, &text));
    }

    fn write(&mut self, kind: Kind, text: &str) {
        let text = self.redacted(text);
        let entry = Entry {
            at: Timestamp::now(),
            kind,
            text: text::head(text.trim_end(), MAX_ENTRY_BYTES).into(),
        };
        // Work goes on without its transcript.
        self.transcript.write(&entry).ok();
        if !self.headings_only {
            self.pane.try_send(entry).ok();
        } else if kind == Kind::Heading {
            writeln!(std::io::stderr(), "Trying the base: {}", text::one_line(&entry.text, 100))
                .ok();
        }
    }
}
