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

pub struct Link {
    pub launch: LaunchId,
    /// What the instruction in `instruction` stands for.
    pub told: Option<(OrderId, Option<Ending>)>,
    /// A JSON line.
    pub instruction: watch::Sender<String>,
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
    pub instruction: watch::Receiver<String>,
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
        }
        let mut pause = Duration::ZERO;
        loop {
            if let Ok(stream) =
                UnixStream::connect(self.tmux.home.runner_socket(&self.launch)).await
            {
                self.converse(stream).await.ok();
                (loading, pause) = (None, pause.min(Duration::from_millis(1)));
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
            pause = (pause * 3 / 2).clamp(Duration::from_micros(500), Duration::from_secs(10));
            tokio::time::sleep(pause).await;
        }
        self.post(Message::Input(Input::Gone {
            item: self.item,
            launch: self.launch.clone(),
            problem,
        }));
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
        let mut rings = [0; 256];
        loop {
            tokio::select! {
                changed = self.instruction.changed() => {
                    changed?;
                    let line = self.instruction.borrow_and_update().clone();
                    stream.write_all(line.as_bytes()).await?;
                }
                count = stream.read(&mut rings) => {
                    anyhow::ensure!(count? > 0, "the runner hung up");
                    self.read_spool().await?;
                }
            }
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
