//! The one loop that writes state.
//!
//! Each input is applied by the engine and committed, and only then do runners hear of it. The
//! loop sleeps until a command, a runner or a deadline wakes it.

pub mod client;
mod instruct;
mod link;
mod prompt;
pub mod protocol;
mod requests;
mod server;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};

use crate::config::Config;
use crate::engine::{self, Changes, Input, ItemId, ProjectId, Refusal, State};
use crate::host::files;
use crate::host::home::{self, Home};
use crate::host::tmux::Tmux;
use crate::problem::Problem;
use crate::runner::protocol::{Captured, Site};
use crate::store::{ProjectRow, Store};
use link::Link;
use protocol::{Request, Response};

/// The wall clock can jump, and a timer stands still while the machine sleeps.
const CLOCK_RECHECK: Duration = Duration::from_secs(60);

enum Message {
    Request(Request, oneshot::Sender<Response>),
    Input(Input),
    /// What the project's `midwatch.yaml` holds now.
    ConfigFile(ProjectId, Result<String, Problem>),
    Signal,
}

/// What the daemon keeps about a project beside the engine's own state.
struct Project {
    site: Site,
    config_text: String,
    /// The broken edit that has been reported already.
    broken: Option<Result<String, Problem>>,
}

struct Daemon {
    home: Home,
    store: Store,
    state: State,
    projects: BTreeMap<ProjectId, Project>,
    links: BTreeMap<ItemId, Link>,
    inbox: mpsc::UnboundedSender<Message>,
    committed: watch::Sender<()>,
    wake_at: Option<Timestamp>,
    shutting_down: bool,
}

pub fn already_running() -> Problem {
    Problem::new(
        "a daemon is already running for this home",
        "stop it first: midwatch stop --daemon",
    )
}

/// Runs the daemon. `ready` is called once it takes commands.
pub async fn run(home: Home, ready: impl FnOnce()) -> Result<()> {
    let mut lock = files::try_lock(&home.daemon_lock())?.ok_or_else(already_running)?;
    lock.set_len(0)?;
    writeln!(lock, "{}", std::process::id())?;
    let (inbox, mut messages) = mpsc::unbounded_channel();
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let signalled = inbox.clone();
    std::thread::spawn(move || {
        signals.forever().try_for_each(|_| signalled.send(Message::Signal).map_err(drop))
    });

    home::create_owned_dir(&home.sockets())?;
    let mut daemon = Daemon::load(home.clone(), inbox.clone())?;
    std::fs::remove_file(home.daemon_socket()).ok();
    let listener = UnixListener::bind(home.daemon_socket())?;
    std::fs::set_permissions(
        home.daemon_socket(),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )?;
    tokio::spawn(server::listen(listener, inbox, daemon.committed.subscribe()));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        items = daemon.state.items.len(),
        "started"
    );
    ready();

    let served = daemon.serve(&mut messages).await;
    std::fs::remove_file(home.daemon_socket()).ok();
    std::fs::remove_dir(home.sockets()).ok();
    tracing::info!("stopped");
    served
}

impl Daemon {
    fn load(home: Home, inbox: mpsc::UnboundedSender<Message>) -> Result<Daemon> {
        let store = Store::open(&home.database())?;
        let items = store.open_items()?.into_iter().map(|item| (item.id, item)).collect();
        let mut state = State { items, last_item: store.last_item()?, ..State::default() };
        let mut projects = BTreeMap::new();
        for ProjectRow { id, location, mode, config: config_text } in store.projects()? {
            let config = Config::parse(&config_text, &location.root)?;
            state.projects.insert(id, engine::Project { mode, policy: config.policy() });
            let site = Site { captured: Captured::load(&home, &location.root)?, location, config };
            projects.insert(id, Project { site, config_text, broken: None });
        }
        let committed = watch::Sender::new(());
        let links = BTreeMap::new();
        Ok(Daemon {
            home,
            store,
            state,
            projects,
            links,
            inbox,
            committed,
            wake_at: None,
            shutting_down: false,
        })
    }

    async fn serve(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) -> Result<()> {
        for id in self.state.items.keys().copied().collect::<Vec<_>>() {
            self.sync(id, link::Start::Adopt)?;
        }
        self.handle(Input::Tick)?;
        while !(self.shutting_down && self.links.is_empty()) {
            let until = |time: Timestamp| {
                Timestamp::now().duration_until(time).try_into().unwrap_or_default()
            };
            let pause: Option<Duration> = self.wake_at.map(until);
            let message = tokio::select! {
                Some(message) = messages.recv() => message,
                () = tokio::time::sleep(pause.unwrap_or_default().min(CLOCK_RECHECK)), if pause.is_some() => {
                    Message::Input(Input::Tick)
                }
            };
            match message {
                Message::Request(request, reply) => _ = reply.send(self.request(request)?),
                Message::Input(input) => self.handle(input)?,
                Message::ConfigFile(project, text) => self.config_file(project, text)?,
                // Workers go on, and the next daemon adopts them.
                Message::Signal => return Ok(()),
            }
        }
        for project in self.projects.values().filter(|_| self.home.tmux_socket().exists()) {
            let tmux = Tmux {
                program: project.site.captured.environment.tmux.clone(),
                home: self.home.clone(),
            };
            if tmux.kill_server().await.is_ok() {
                break;
            }
        }
        std::fs::remove_file(self.home.tmux_socket()).ok();
        Ok(())
    }

    /// Applies an input that nobody can refuse.
    fn handle(&mut self, input: Input) -> Result<()> {
        self.apply(input).map(drop)
    }

    /// Decide, commit, act. An error here ends the daemon, since its memory is then ahead of the
    /// database; the next one starts from what was committed.
    fn apply(&mut self, input: Input) -> Result<Result<Changes, Refusal>> {
        if let Input::Command(command) = &input {
            self.recall(command.names())?;
        }
        self.recall(self.state.missing_parents())?;
        let now = Timestamp::now();
        let applied = self.state.apply(input, now);
        if let Ok(changes) = &applied {
            self.wake_at = changes.wake_at;
            self.store.commit(&self.state, changes, &self.rows(), &self.home, now)?;
            if !changes.events.is_empty() {
                self.committed.send_replace(());
            }
            for id in &changes.items {
                self.sync(*id, link::Start::Spawn)?;
            }
        }
        self.state.forget_finished();
        Ok(applied)
    }

    /// Hands finished items back to the engine for one input.
    fn recall(&mut self, ids: Vec<ItemId>) -> Result<()> {
        for id in ids {
            if !self.state.items.contains_key(&id) {
                self.state.items.extend(self.store.item(id)?.map(|item| (id, item)));
            }
        }
        Ok(())
    }

    fn rows(&self) -> Vec<ProjectRow> {
        let row = |(id, project): (&ProjectId, &Project)| ProjectRow {
            id: *id,
            location: project.site.location.clone(),
            mode: self.state.projects[id].mode,
            config: project.config_text.clone(),
        };
        self.projects.iter().map(row).collect()
    }

    /// Takes a good edit, and reports a broken one once.
    fn config_file(&mut self, id: ProjectId, text: Result<String, Problem>) -> Result<()> {
        let Some(project) = self.projects.get_mut(&id) else { return Ok(()) };
        project.broken.take_if(|broken| *broken != text);
        if project.broken.is_some() || text.as_ref() == Ok(&project.config_text) {
            return Ok(());
        }
        let root = &project.site.location.root;
        match text.clone().and_then(|text| Ok((Config::parse(&text, root)?, text))) {
            Ok((config, text)) => {
                let policy = config.policy();
                (project.site.config, project.config_text) = (config, text);
                self.handle(Input::Configured { project: id, policy })
            }
            Err(problem) => {
                project.broken = Some(text);
                let problem = format!("{} ({})", problem.cause, problem.hint);
                self.handle(Input::ConfigBroken { project: id, problem })
            }
        }
    }
}
