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
mod shell;
pub mod spool;
pub mod transcript;
mod turn;
mod workspace;

use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use crate::engine::{Ending, LaunchId, OrderId, Outcome, Record};
use crate::host::files;
use crate::host::home::{Home, ItemKey};
use crate::host::process::Sweep;
use output::Output;
use protocol::{Instruction, Site};
use spool::Spool;
use transcript::{Kind, Transcript};

/// What the runner has been told so far.
#[derive(Default)]
struct Told {
    instruction: Option<Arc<Instruction>>,
    signalled: bool,
}

struct Runner {
    home: Home,
    key: ItemKey,
    launch: LaunchId,
    spool: Spool,
    out: Output,
    told: watch::Receiver<Told>,
    agent: Option<agent::Agent>,
    workspace: Option<workspace::Workspace>,
}

pub async fn run(home: Home, key: ItemKey, launch: LaunchId) -> Result<()> {
    files::create_private_dir(&home.item(&key))?;
    let _lock = files::try_lock(&home.item_lock(&key))?.context("the item already has a runner")?;
    let spool = Spool::of(&home, &launch);
    let (bell, rung) = watch::channel(());
    let mut out = Output::new(spool.claim()?, bell, Transcript::open(&home.item(&key))?);
    out.record(&Record::Started {
        pid: std::process::id(),
        pane: std::env::var("TMUX_PANE").ok(),
    })?;
    // Whatever a command leaves behind becomes our child, even with its environment cleared.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;

    let (tell, told) = watch::channel(Told::default());
    watch_signals(tell.clone())?;
    let socket = home.runner_socket(&launch);
    tokio::spawn(listen(UnixListener::bind(&socket)?, tell, rung));
    let mut runner = Runner { home, key, launch, spool, out, told, agent: None, workspace: None };
    let served = runner.serve().await;
    let ended = runner.end_agent().await;
    std::fs::remove_file(socket).ok();
    served.and(ended)
}

/// Keys typed in the pane do nothing. Losing the pane, or SIGTERM, ends the runner and its tree.
fn watch_signals(tell: watch::Sender<Told>) -> Result<()> {
    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGTERM, SIGINT, SIGQUIT, SIGTSTP])?;
    std::thread::spawn(move || {
        for _ in signals.forever().filter(|signal| [SIGHUP, SIGTERM].contains(signal)) {
            tell.send_modify(|told| told.signalled = true);
        }
    });
    Ok(())
}

async fn listen(listener: UnixListener, tell: watch::Sender<Told>, rung: watch::Receiver<()>) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(converse(stream, tell.clone(), rung.clone()));
    }
}

/// Takes instructions from a daemon, and rings it whenever the spool has grown.
async fn converse(stream: UnixStream, tell: watch::Sender<Told>, mut rung: watch::Receiver<()>) {
    let (reader, writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    loop {
        tokio::select! {
            line = lines.next_line() => {
                // A daemon that is killed mid-line leaves half an instruction.
                let Some(instruction) = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) else {
                    return;
                };
                tell.send_modify(|told| told.instruction = Some(Arc::new(instruction)));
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
        self.signalled || self.instruction.as_ref().is_some_and(|told| told.ending.is_some())
    }
}

/// Resolves when the job in hand must be given up.
async fn stopped(mut told: watch::Receiver<Told>) {
    told.wait_for(Told::must_stop).await.ok();
}

impl Runner {
    async fn serve(&mut self) -> Result<()> {
        let mut last = OrderId::default();
        loop {
            let is_new =
                |told: &Arc<Instruction>| told.job.as_ref().is_some_and(|(id, _)| *id > last);
            let told = self
                .told
                .wait_for(|told| told.must_stop() || told.instruction.as_ref().is_some_and(is_new))
                .await?;
            let Some(instruction) = told.instruction.clone().filter(|_| !told.signalled) else {
                return Ok(());
            };
            drop(told);
            self.out.learn_secrets(&instruction.site);
            if let Some(ending) = instruction.ending {
                return self.close(&instruction.site, ending).await;
            }
            let Some((order, job)) = &instruction.job else { continue };
            last = *order;
            let outcome = self.perform(&instruction.site, job).await.unwrap_or_else(|error| {
                self.out.show(Kind::Error, &format!("{error:#}"));
                Some(Outcome::Broke(format!("{error:#}")))
            });
            if let Some(outcome) = outcome {
                self.out.record(&Record::Finished { order: last, outcome })?;
            }
        }
    }

    async fn close(&mut self, site: &Site, ending: Ending) -> Result<()> {
        self.end_agent().await?;
        let problem = self.leave_worktree(site, ending).await.err();
        let problem = problem.map(|error| format!("the worktree was left as it is: {error:#}"));
        std::fs::remove_dir_all(self.home.tmp(&self.key)).ok();
        self.out.record(&Record::Closed { ending, problem })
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
