//! A launch's folder: the spool, which is the truth about what its runner did, and the identity
//! of its agent.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::engine::{LaunchId, Record};
use crate::host::files;
use crate::host::home::Home;
use crate::host::process::{self, Identity, Sweep};

#[derive(Debug, Clone)]
pub struct Spool {
    folder: PathBuf,
    launch: LaunchId,
}

impl Spool {
    pub fn of(home: &Home, launch: &LaunchId) -> Spool {
        Spool::in_folder(home.launches().join(&launch.0), launch)
    }

    pub fn in_folder(folder: PathBuf, launch: &LaunchId) -> Spool {
        Spool { folder, launch: launch.clone() }
    }

    pub fn all(home: &Home) -> Vec<LaunchId> {
        files::names_in(&home.launches()).into_iter().map(LaunchId).collect()
    }

    pub fn is_claimed(&self) -> bool {
        self.file().exists()
    }

    /// The folder's own time is the last heartbeat's.
    pub fn beat(&self) {
        File::open(&self.folder)
            .and_then(|folder| folder.set_modified(std::time::SystemTime::now()))
            .ok();
    }

    pub fn last_beat(&self) -> Option<std::time::SystemTime> {
        self.folder.metadata().ok()?.modified().ok().max(self.written())
    }

    pub fn written(&self) -> Option<std::time::SystemTime> {
        self.file().metadata().ok()?.modified().ok()
    }

    fn file(&self) -> PathBuf {
        self.folder.join("spool.jsonl")
    }

    fn agent_file(&self) -> PathBuf {
        self.folder.join("agent.json")
    }

    /// Lets one runner start for this launch.
    pub fn offer(&self) -> Result<()> {
        files::create_private_dir(&self.folder)
    }

    /// Succeeds once for each offer, so a duplicate or late runner goes no further.
    pub fn claim(&self) -> Result<File> {
        let file = File::options().create_new(true).append(true).mode(0o600).open(self.file());
        file.context("this launch is over, or already has a runner")
    }

    pub fn remove(&self) {
        std::fs::remove_dir_all(&self.folder).ok();
    }

    pub fn record_agent(&self, identity: Option<Identity>) -> Result<()> {
        // Not synced: a power cut ends the agent too.
        Ok(files::append(&self.agent_file())?
            .write_all(format!("{}\n", serde_json::to_string(&identity)?).as_bytes())?)
    }

    /// Finds everything that this launch started.
    pub fn sweep(&self) -> Sweep {
        let agents = std::fs::read_to_string(self.agent_file()).unwrap_or_default();
        let recorded = agents.lines().last().and_then(|line| serde_json::from_str(line).ok());
        Sweep { mark: process::mark(&self.launch, ""), recorded, children: false }
    }

    /// The whole records from `cursor` on, and the offset after them. A torn last line stays unread.
    pub fn read(&self, cursor: u64) -> Result<(Vec<Record>, u64)> {
        let mut bytes = Vec::new();
        if self.file().exists() {
            let mut file = File::open(self.file())?;
            file.seek(SeekFrom::Start(cursor))?;
            file.read_to_end(&mut bytes)?;
        }
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let lines = bytes[..whole].split(|byte| *byte == b'\n');
        let records = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok((records, cursor + whole as u64))
    }
}
