//! The program in a worker's pane.
//!
//! It holds the item's lock, so it is the only one to touch the worktree. It carries out each job
//! once, writes the outcome to its spool, and decides nothing else. It needs no daemon to finish
//! the job in hand.

mod agent;
mod confine;
mod jobs;
mod output;
pub mod protocol;
mod role;
mod session;
mod setup;
mod shell;
pub mod spool;
pub mod transcript;
pub mod trial;
mod turn;
pub mod typed;
mod verify;
mod watch;
mod workspace;

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch::{Receiver, Sender, channel};

use crate::engine::{Ending, LaunchId, OrderId, Record};
use crate::host::files;
use crate::host::home::{Home, ItemKey};
use crate::host::process::Sweep;
use output::Output;
use protocol::{Instruction, Site};
use spool::Spool;
use transcript::Transcript;

/// What the runner has been told so far.
#[derive(Clone, Default)]
struct Told {
    instruction: Option<Arc<Instruction>>,
    signalled: Option<i32>,
    /// The daemon speaks another version of the protocol.
    outdated: bool,
}

struct Runner {
    home: Home,
    key: ItemKey,
    launch: LaunchId,
    spool: Spool,
    out: Output,
    told: Receiver<Told>,
    bell: Sender<()>,
    agent: Option<agent::Agent>,
    /// What the last turn left ready for its commit.
    staged: Option<crate::host::git::Staged>,
    /// When the last job ended.
    idle_since: std::time::Instant,
    workspace: Option<crate::host::workspace::Workspace>,
}

pub async fn run(home: Home, key: ItemKey, launch: LaunchId) -> Result<()> {
    let (tell, told) = channel(Told::default());
    watch_signals(tell.clone())?;
    files::create_private_dir(&home.item(&key))?;
    let _lock = lock_item(&home, &key).await?;
    let spool = Spool::of(&home, &launch);
    let (bell, rung) = channel(());
    let mut out = Output::new(spool.claim()?, bell.clone(), Transcript::open(&home.item(&key))?);
    out.record(&Record::Started {
        pid: std::process::id(),
        pane: std::env::var("TMUX_PANE").ok(),
    })?;
    // Whatever a command leaves behind becomes our child, even with its environment cleared.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;

    let socket = home.runner_socket(&launch);
    tokio::spawn(listen(UnixListener::bind(&socket)?, tell, rung));
    key.id().into_iter().for_each(|id| typed::pass_on(home.clone(), id));
    let mut runner = Runner::new(home, key, launch, spool, out, told, bell);
    let served = runner.serve().await;
    let ended = runner.end_agent().await;
    std::fs::remove_file(socket).ok();
    served.and(ended)
}

/// `recover` and `gc` hold the lock for a moment, and must not be taken for another runner.
async fn lock_item(home: &Home, key: &ItemKey) -> Result<std::fs::File> {
    for _ in 0..20 {
        if let Some(lock) = files::try_lock(&home.item_lock(key))? {
            return Ok(lock);
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    anyhow::bail!("the item already has a runner")
}

/// Ctrl-C and its like do nothing. Losing the pane, or SIGTERM, ends the runner and its tree.
fn watch_signals(tell: Sender<Told>) -> Result<()> {
    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGTERM, SIGINT, SIGQUIT, SIGTSTP])?;
    std::thread::spawn(move || {
        for signal in signals.forever().filter(|signal| [SIGHUP, SIGTERM].contains(signal)) {
            tell.send_modify(|told| told.signalled = Some(signal));
        }
    });
    Ok(())
}

async fn listen(listener: UnixListener, tell: Sender<Told>, rung: Receiver<()>) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(converse(stream, tell.clone(), rung.clone()));
    }
}

/// Takes instructions from a daemon, and rings it whenever the spool has grown.
async fn converse(stream: UnixStream, tell: Sender<Told>, mut rung: Receiver<()>) {
    let (reader, writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    loop {
        tokio::select! {
            line = lines.next_line() => {
                // A daemon that is killed mid-line leaves half an instruction.
                let Some(line) = line.ok().flatten().and_then(|line| serde_json::from_str::<Value>(&line).ok()) else {
                    return;
                };
                match serde_json::from_value::<Instruction>(line) {
                    Ok(new) if new.version == protocol::VERSION => tell.send_modify(|told| told.instruction = Some(Arc::new(new))),
                    _ => tell.send_modify(|told| told.outdated = true),
                }
                // An instruction is also a ping.
                rung.mark_changed();
            }
            Ok(()) = rung.changed() => {
                // A full socket means that the daemon has rings yet to hear.
                if writer.writable().await.is_ok() {
                    writer.try_write(b"!").ok();
                }
            }
        }
    }
}

impl Told {
    fn must_stop(&self) -> bool {
        self.signalled.is_some()
            || self.instruction.as_ref().is_some_and(|told| told.ending.is_some())
    }
}

/// Never resolves. Only a busy runner beats, so an idle one never wakes.
async fn beat(bell: Sender<()>, spool: Spool, period: std::time::Duration) {
    loop {
        tokio::time::sleep(period).await;
        spool.beat();
        bell.send_replace(());
    }
}

/// Resolves when the job in hand must be given up.
async fn stopped(mut told: Receiver<Told>) {
    told.wait_for(Told::must_stop).await.ok();
}

impl Runner {
    fn new(
        home: Home,
        key: ItemKey,
        launch: LaunchId,
        spool: Spool,
        out: Output,
        told: Receiver<Told>,
        bell: Sender<()>,
    ) -> Runner {
        let idle_since = std::time::Instant::now();
        Runner {
            home,
            key,
            launch,
            spool,
            out,
            told,
            bell,
            agent: None,
            staged: None,
            idle_since,
            workspace: None,
        }
    }

    fn remove_scratch(&self) {
        for folder in [self.home.tmp(&self.key), self.home.relays(&self.key)] {
            std::fs::remove_dir_all(folder).ok();
        }
    }

    async fn serve(&mut self) -> Result<()> {
        let mut last = OrderId::default();
        loop {
            let is_new =
                |told: &Arc<Instruction>| told.job.as_ref().is_some_and(|(id, _)| *id > last);
            let has_news = |told: &Told| {
                told.must_stop() || told.outdated || told.instruction.as_ref().is_some_and(is_new)
            };
            let Told { instruction, signalled, outdated } =
                self.told.wait_for(has_news).await?.clone();
            let Some(instruction) = instruction.filter(|_| signalled.is_none() && !outdated) else {
                return if signalled == Some(SIGHUP) {
                    self.out.record(&Record::HungUp)
                } else {
                    Ok(())
                };
            };
            self.out.learn_secrets(&instruction.site);
            let heartbeat = beat(self.bell.clone(), self.spool.clone(), instruction.heartbeat);
            let work = async {
                match (instruction.ending, &instruction.job) {
                    (Some(ending), _) => self.close(&instruction.site, ending).await,
                    (None, Some((order, job))) => {
                        last = *order;
                        let outcome = self.perform(&instruction.site, job).await;
                        outcome.map_or(Ok(()), |outcome| {
                            self.out.record(&Record::Finished { order: *order, outcome })
                        })
                    }
                    (None, None) => Ok(()),
                }
            };
            tokio::select! {
                worked = work => worked?,
                () = heartbeat => {}
            }
            if instruction.ending.is_some() {
                return Ok(());
            }
        }
    }

    async fn close(&mut self, site: &Site, ending: Ending) -> Result<()> {
        self.end_agent().await?;
        if site.role.is_none()
            && self.leave_worktree(site, ending).await.is_err()
            && let Err(error) = self.leave_worktree(site, ending).await
        {
            self.out
                .note(&Record::Warning(format!("the worktree was left as it is: {error:#}")))?;
        }
        self.remove_scratch();
        self.out.record(&Record::Closed(ending))
    }

    /// Ends the agent and everything else that this launch has started.
    async fn end_agent(&mut self) -> Result<()> {
        let agent = self.agent.take();
        let had_agent = agent.is_some();
        if let Some(agent) = agent {
            agent.terminate().await;
        }
        Sweep { children: true, ..self.spool.sweep() }.run().await?;
        // With no command running, every child is an adopted orphan that has just been killed.
        while let Ok(status) =
            nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG))
            && status.pid().is_some()
        {}
        if had_agent {
            self.out.record(&Record::AgentEnded)?;
        }
        Ok(())
    }
}
