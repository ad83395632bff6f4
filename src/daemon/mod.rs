//! The one loop that writes state.
//!
//! Each input is applied by the engine and committed, and only then do runners hear of it. The
//! loop sleeps until a command, a runner or a deadline wakes it.

pub mod client;
pub mod courier;
mod errands;
mod instruct;
mod link;
mod listeners;
pub mod prompt;
pub mod protocol;
pub mod reconcile;
mod requests;
mod server;
mod upkeep;
mod views;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};

use crate::config::Config;
use crate::engine::{self, Changes, Input, ItemId, ProjectId, Refusal, State};
use crate::host::home::{self, Home};
use crate::host::tmux::Tmux;
use crate::host::{clock, files, process};
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::store::{self, ProjectRow, Store};
use link::Link;
use protocol::{Request, Response};

const FULL_DISK_RETRY: Duration = Duration::from_millis(500);

/// With an empty queue and no message for this long, it is idle.
const SETTLE: Duration = Duration::from_secs(10);

/// How long a shutdown waits for the letters that are on their way. The rest stay in the outbox.
const LAST_POST: Duration = Duration::from_secs(3);

enum Message {
    Request(Request, oneshot::Sender<Response>),
    Input(Input),
    /// What the project's `midwatch.yaml` holds now.
    ConfigFile(ProjectId, Result<String, Problem>),
    Looked(ProjectId, crate::errands::look::Findings),
    Upkeep,
    Signal,
}

/// What the daemon keeps about a project beside the engine's own state.
struct Project {
    site: Site,
    config_text: String,
    /// The broken edit that has been reported already.
    broken: Option<Result<String, Problem>>,
    listener: Option<listeners::Listener>,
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
    signalled: Arc<AtomicBool>,
    upkeep: upkeep::Upkeep,
    watchdog: watchdog::Watchdog,
    busy: BTreeSet<Task>,
    views: views::Views,
}

/// A pending effect whose process has been started.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Letter((ProjectId, String)),
    Errand(ItemId),
    Look(ProjectId),
}

enum Exit {
    Stop,
    /// The program has been replaced, and this process becomes the new one.
    Upgrade,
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
    let relaunched = lock.metadata()?.len() > 0;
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
    signal_hook::flag::register(SIGTERM, daemon.signalled.clone())?;
    std::fs::remove_file(home.daemon_socket()).ok();
    let listener = UnixListener::bind(home.daemon_socket())?;
    std::fs::set_permissions(
        home.daemon_socket(),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )?;
    tokio::spawn(server::listen(listener, home.clone(), inbox, daemon.committed.subscribe()));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        items = daemon.state.items.len(),
        "started"
    );
    ready();

    sd_notify::notify(&[sd_notify::NotifyState::Ready]).ok();
    let served = daemon.serve(&mut messages, relaunched).await;
    if served.is_ok() {
        lock.set_len(0)?;
    }
    std::fs::remove_file(home.daemon_socket()).ok();
    std::fs::remove_dir(home.sockets()).ok();
    tracing::info!("stopped");
    match served.map_err(|error| store::explain(error, &home.database()))? {
        Exit::Stop => Ok(()),
        Exit::Upgrade => Err(std::process::Command::new(process::own_program()?)
            .args(std::env::args_os().skip(1))
            .exec()
            .into()),
    }
}

impl Daemon {
    fn load(home: Home, inbox: mpsc::UnboundedSender<Message>) -> Result<Daemon> {
        let store = Store::open(&home.database())?;
        let items = store.open_items()?.into_iter().map(|item| (item.id, item)).collect();
        let mut state = State {
            items,
            last_item: store.last_item()?,
            account: store.account()?,
            seed: uuid::Uuid::new_v4().as_u64_pair().0,
            ..State::default()
        };
        let mut projects = BTreeMap::new();
        for ProjectRow { id, location, run, config: config_text } in store.projects()? {
            let site = Site::stored(&home, &location, &config_text)?;
            state.projects.insert(id, engine::Project { run, policy: site.policy() });
            projects.insert(id, Project { site, config_text, broken: None, listener: None });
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
            signalled: Arc::default(),
            upkeep: upkeep::Upkeep::new(),
            watchdog: watchdog::Watchdog::new()?,
            busy: BTreeSet::new(),
            views: views::Views::default(),
        })
    }

    async fn serve(
        &mut self,
        messages: &mut mpsc::UnboundedReceiver<Message>,
        relaunched: bool,
    ) -> Result<Exit> {
        self.adopt()?;
        if relaunched {
            self.handle(Input::Relaunched)?;
        }
        let (mut busy_at, mut has_settled) = (tokio::time::Instant::now(), false);
        while !self.shutting_down
            || self
                .state
                .items
                .values()
                .any(|item| item.worker.as_ref().is_some_and(|worker| !worker.quiet))
        {
            self.keep_awake();
            let message = tokio::select! {
                () = tokio::time::sleep_until(busy_at + SETTLE), if !has_settled && self.state.items.is_empty() => {
                    crate::host::memory::release_code();
                    has_settled = true;
                    continue;
                }
                Some(message) = messages.recv() => message,
                () = clock::until(self.wake_at) => Message::Input(Input::Tick),
                () = tokio::time::sleep_until(self.next_upkeep()) => Message::Upkeep,
                () = self.views.due() => {
                    self.write_views();
                    continue;
                }
                () = self.watchdog.hungry() => {
                    watchdog::feed();
                    continue;
                }
            };
            (busy_at, has_settled) = (tokio::time::Instant::now(), false);
            // The message is not lost: a command asks again, and the rest is read again.
            if !self.shutting_down
                && !matches!(message, Message::Signal)
                && self.upkeep.program_was_replaced()
            {
                return Ok(Exit::Upgrade);
            }
            self.check_disks()?;
            if matches!(
                message,
                Message::Input(Input::Tick) | Message::Request(Request::Fire(..), _)
            ) {
                self.reread_teams()?;
            }
            match message {
                Message::Request(request, reply) => _ = reply.send(self.request(request)?),
                Message::Input(input) => self.handle(input)?,
                Message::ConfigFile(project, text) => self.config_file(project, text)?,
                Message::Looked(project, findings) => self.looked(project, findings)?,
                Message::Upkeep => self.do_upkeep()?,
                // Workers go on, and the next daemon adopts them.
                Message::Signal => return Ok(Exit::Stop),
            }
        }
        self.handle(Input::Flush)?;
        self.write_last_views().await;
        let last_post = tokio::time::Instant::now() + LAST_POST;
        while self.busy.iter().any(|task| matches!(task, Task::Letter(_)))
            && let Ok(Some(message)) = tokio::time::timeout_at(last_post, messages.recv()).await
        {
            if let Message::Input(input @ Input::Delivered { .. }) = message {
                self.handle(input)?;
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
        Ok(Exit::Stop)
    }

    /// Applies an input that nobody can refuse.
    fn handle(&mut self, input: Input) -> Result<()> {
        self.apply(input).map(drop)
    }

    /// Decide, commit, act. An error here ends the daemon, since its memory is then ahead of the
    /// database; the next one starts from what was committed.
    fn apply(&mut self, input: Input) -> Result<Result<Changes, Refusal>> {
        match &input {
            Input::Delivered { lane, .. } => _ = self.busy.remove(&Task::Letter(lane.clone())),
            Input::Errand { item, .. } => _ = self.busy.remove(&Task::Errand(*item)),
            Input::Looked { project, .. } => _ = self.busy.remove(&Task::Look(*project)),
            _ => {}
        }
        self.recall(input.names())?;
        self.recall(self.state.missing_relatives())?;
        let now = Timestamp::now();
        let applied = self.state.apply(input, now);
        if let Ok(changes) = &applied {
            self.wake_at = changes.wake_at;
            self.commit(changes, now)?;
            changes.events.iter().for_each(|(project, ..)| self.views.touch(*project));
            if !changes.events.is_empty() || !changes.items.is_empty() {
                self.committed.send_replace(());
            }
            changes.items.iter().for_each(|id| self.move_link(*id));
            for id in &changes.items {
                self.sync(*id, link::Start::Spawn)?;
            }
            if !changes.projects.is_empty() {
                self.tend_listeners()?;
            }
            self.send_letters();
            self.send_errands()?;
        }
        self.state.forget_finished();
        Ok(applied)
    }

    /// With no room to record anything, nothing may be decided, so the loop waits here.
    fn commit(&self, changes: &Changes, now: Timestamp) -> Result<()> {
        loop {
            match self.store.commit(&self.state, changes, &self.rows(), &self.home, now) {
                Err(error)
                    if store::is_out_of_room(&error) && !self.signalled.load(Ordering::Relaxed) =>
                {
                    watchdog::feed();
                    std::thread::sleep(FULL_DISK_RETRY);
                }
                result => return result,
            }
        }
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
            run: self.state.projects[id].run.clone(),
            config: project.config_text.clone(),
        };
        self.projects.iter().map(row).collect()
    }

    /// A standing team may be idle for hours, and its next message must see any edit.
    fn reread_teams(&mut self) -> Result<()> {
        let teams = self.projects.iter().filter(|(id, project)| {
            !project.site.config.roles.is_empty() && self.state.projects[id].run.mode.is_running()
        });
        let texts: Vec<_> = teams
            .filter_map(|(id, project)| {
                Some((*id, crate::config::read(&project.site.location.root).transpose()?))
            })
            .collect();
        texts.into_iter().try_for_each(|(id, text)| self.config_file(id, text))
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
                (project.site.config, project.config_text) = (config, text);
                let policy = project.site.policy();
                self.handle(Input::Configured { project: id, policy: policy.into() })
            }
            Err(problem) => {
                project.broken = Some(text);
                let problem = format!("{} ({})", problem.cause, problem.hint);
                self.handle(Input::ConfigBroken { project: id, problem })
            }
        }
    }
}
