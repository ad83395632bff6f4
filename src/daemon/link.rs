//! The daemon's tie to one launch, from opening its pane until nothing of it is left.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::Message;
use crate::config;
use crate::engine::{Ending, Input, ItemId, LaunchId, OrderId, ProjectId, Record};
use crate::host::home::ItemKey;
use crate::host::tmux::{Tmux, Window};
use crate::host::{files, process};
use crate::runner::spool::Spool;

/// How long a new pane's runner has to start listening.
const LOADING_LIMIT: Duration = Duration::from_secs(30);
/// A runner is pinged after this many missed heartbeats, and is quiet if one more passes.
const MISSED_BEATS: u32 = 3;
const PING_PATIENCE: Duration = Duration::from_secs(5);

/// What a runner should be doing now.
#[derive(Default)]
pub struct Wanted {
    /// An instruction, as a JSON line.
    pub line: String,
    /// Absent while the runner has nothing to do.
    pub heartbeat: Option<Duration>,
    /// Somebody waits to hear that it is alive.
    pub pinged: bool,
}

pub struct Link {
    pub launch: LaunchId,
    /// What the instruction in `instruction` stands for.
    pub told: Option<(OrderId, Option<Ending>, usize, Option<String>)>,
    pub instruction: watch::Sender<Wanted>,
    pub task: tokio::task::JoinHandle<()>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    /// The launch was committed just now.
    Spawn,
    /// An earlier daemon committed it. It is joined if its runner lives, and otherwise written off.
    Adopt,
}

pub struct Task {
    pub item: ItemId,
    pub key: ItemKey,
    pub project: (ProjectId, PathBuf),
    pub launch: LaunchId,
    pub spool: Spool,
    pub cursor: u64,
    pub tmux: Tmux,
    pub instruction: watch::Receiver<Wanted>,
    pub quiet: bool,
    pub inbox: mpsc::UnboundedSender<Message>,
}

impl Task {
    pub async fn run(mut self, window: Option<Window>) {
        let (mut loading, mut problem) = (None, None);
        if let Some(window) = window {
            match self.open(&window).await {
                Ok(pid) => loading = Some((pid, Instant::now() + LOADING_LIMIT)),
                Err(error) => problem = Some(format!("cannot open a pane: {error:#}")),
            }
        } else if let Some(since) = self.idle_since().await {
            self.post(Message::Input(Input::Idled { item: self.item, since }));
        }
        let (mut pause, mut last_seen) = (Duration::ZERO, Instant::now());
        loop {
            if let Ok(stream) =
                UnixStream::connect(self.tmux.home.runner_socket(&self.launch)).await
            {
                self.converse(stream).await.ok();
                (loading, pause, last_seen) = (None, Duration::ZERO, Instant::now());
            }
            loading.take_if(|(pid, limit)| {
                process::identify(*pid).is_none() || Instant::now() > *limit
            });
            if loading.is_none() {
                match self.write_off().await {
                    Ok(true) => break,
                    Ok(false) => {}
                    // Not knowing is not the same as gone, so no successor may start.
                    Err(error) => {
                        tracing::warn!(launch = %self.launch, "cannot end the launch: {error:#}")
                    }
                }
            }
            if last_seen.elapsed() > LOADING_LIMIT {
                self.set_quiet(true);
            }
            pause = (pause * 3 / 2).clamp(Duration::from_micros(500), Duration::from_secs(2));
            tokio::time::sleep(pause).await;
        }
        self.post(Message::Input(Input::Gone {
            item: self.item,
            launch: self.launch.clone(),
            problem,
        }));
    }

    /// When an adopted runner ended its job, or died, if that was a while ago.
    async fn idle_since(&self) -> Option<jiff::Timestamp> {
        let written = self
            .spool
            .written()
            .filter(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 2))?;
        let has_finished =
            matches!(self.spool.read(self.cursor).ok()?.0.last(), Some(Record::Finished { .. }));
        let is_idle = has_finished
            || UnixStream::connect(self.tmux.home.runner_socket(&self.launch)).await.is_err();
        written.try_into().ok().filter(|_| is_idle)
    }

    async fn open(&self, window: &Window) -> Result<u32> {
        crate::host::home::create_owned_dir(&self.tmux.home.sockets())?;
        self.spool.offer()?;
        self.tmux.open(&process::own_program()?, window).await
    }

    /// Until the runner hangs up: sends it each instruction, and reads the spool when it rings.
    async fn converse(&mut self, mut stream: UnixStream) -> Result<()> {
        self.instruction.mark_changed();
        self.read_spool().await?;
        let (mut rings, mut unsent, mut pinged) = ([0; 256], Vec::new(), false);
        let (mut reader, mut writer) = stream.split();
        let mut since = tokio::time::Instant::now();
        loop {
            let period = self.instruction.borrow().heartbeat.filter(|_| !self.quiet);
            let patience = if pinged {
                period.min(Some(PING_PATIENCE))
            } else {
                period.map(|period| period * MISSED_BEATS)
            };
            tokio::select! {
                changed = self.instruction.changed() => {
                    changed?;
                    unsent.extend(self.instruction.borrow_and_update().line.bytes());
                    since = tokio::time::Instant::now();
                }
                // A runner that is stuck does not read either, so a write must not hold up the rest.
                written = writer.write(&unsent), if !unsent.is_empty() => { unsent.drain(..written?); }
                count = reader.read(&mut rings) => {
                    anyhow::ensure!(count? > 0, "the runner hung up");
                    (since, pinged) = (tokio::time::Instant::now(), false);
                    self.quiet |= self.instruction.borrow().pinged;
                    self.set_quiet(false);
                    self.read_spool().await?;
                }
                () = tokio::time::sleep_until(since + patience.unwrap_or_default()), if patience.is_some() => {
                    if std::mem::replace(&mut pinged, true) {
                        self.set_quiet(true);
                    } else {
                        self.instruction.mark_changed();
                        since = tokio::time::Instant::now();
                    }
                }
            }
        }
    }

    fn set_quiet(&mut self, quiet: bool) {
        if std::mem::replace(&mut self.quiet, quiet) != quiet {
            self.post(Message::Input(Input::Heartbeat {
                item: self.item,
                launch: self.launch.clone(),
                heard: !quiet,
            }));
        }
    }

    async fn read_spool(&mut self) -> Result<()> {
        let (records, cursor) = self.spool.read(self.cursor)?;
        if cursor == self.cursor {
            return Ok(());
        }
        // The next step is decided from these records, and must see any edit made before it.
        if records.iter().any(|record| matches!(record, Record::Finished { .. })) {
            let (project, root) = self.project.clone();
            if let Some(text) =
                tokio::task::spawn_blocking(move || config::read(&root)).await?.transpose()
            {
                self.post(Message::ConfigFile(project, text));
            }
        }
        self.cursor = cursor;
        self.post(Message::Input(Input::Read {
            item: self.item,
            launch: self.launch.clone(),
            records,
            cursor,
        }));
        Ok(())
    }

    /// If no runner holds the item: bars a late one, ends the launch's processes, and reads the
    /// spool to its end. Returns whether it could.
    async fn write_off(&mut self) -> Result<bool> {
        let home = &self.tmux.home;
        files::create_private_dir(&home.item(&self.key))?;
        let Some(_lock) = files::try_lock(&home.item_lock(&self.key))? else { return Ok(false) };
        self.spool.claim().ok();
        self.spool.sweep().run().await?;
        std::fs::remove_file(home.runner_socket(&self.launch)).ok();
        self.read_spool().await?;
        Ok(true)
    }

    fn post(&self, message: Message) {
        self.inbox.send(message).ok();
    }
}
