//! `board`, which is also window 0. It wakes for a commit, a key or a countdown, and nothing else.

mod draw;
mod keys;
mod rows;
mod scene;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event, EventStream};
use futures_util::StreamExt;
use ratatui::Terminal;
use ratatui::backend::Backend;
use tokio::process::Command;

use super::place::{self, Place};
use super::{attach, history, reply, split};
use crate::daemon::client::{self, Watch};
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::{ItemId, ProjectId, Reply};
use crate::host::tmux::{self, Tmux};
use crate::host::{home, process};
use crate::problem::Problem;
use crate::runner::protocol::Captured;
use crate::store::Store;
use crate::text::{harmless, head};
use keys::{Act, Controls, Mode, Reading};
use scene::Scene;

const MAX_PAGE_BYTES: usize = 300_000;

#[derive(PartialEq)]
pub enum Seat {
    Terminal,
    /// It ends when the project has stopped working, and the tmux session ends with it.
    WindowZero,
    /// In this pane of the user's own tmux, with a view of each worker beside it.
    Split(String),
}

pub struct Board<'a> {
    place: &'a Place,
    store: Store,
    project: ProjectId,
    seat: Seat,
    controls: Controls,
    scene: Option<Scene>,
    /// What has been put outside the board itself.
    summary: String,
    views: BTreeSet<ItemId>,
}

pub async fn board(place: &Place, project: Option<ProjectId>, seat: Seat) -> Result<()> {
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        bail!(Problem::new(
            "the board needs a terminal",
            "use `midwatch status` or `midwatch history --follow`"
        ));
    }
    let mut board = Board::new(place, project, seat)?;
    loop {
        let mut terminal = ratatui::try_init()?;
        crossterm::execute!(std::io::stdout(), EnableBracketedPaste)?;
        let jump = board.run(&mut terminal).await;
        crossterm::execute!(std::io::stdout(), DisableBracketedPaste).ok();
        terminal.show_cursor().ok();
        ratatui::try_restore()?;
        let Some(mut attach) = jump? else { return Ok(()) };
        attach.status()?;
    }
}

impl<'a> Board<'a> {
    pub fn new(place: &'a Place, project: Option<ProjectId>, seat: Seat) -> Result<Board<'a>> {
        let store = place.store()?;
        let project =
            project.map_or_else(|| place.require_project(&store).map(|project| project.id), Ok)?;
        Ok(Board {
            place,
            store,
            project,
            seat,
            controls: Controls::default(),
            scene: None,
            summary: String::new(),
            views: BTreeSet::new(),
        })
    }

    /// Reads the store and draws.
    pub fn frame<B: Backend<Error: Send + Sync + 'static>>(
        &mut self,
        terminal: &mut Terminal<B>,
    ) -> Result<()> {
        let shown = (terminal.size()?.height as usize * 3 / 4).saturating_sub(3).max(1);
        let chosen = self
            .controls
            .moving_to
            .or(self.scene.as_ref().and_then(|scene| self.controls.position(scene)));
        // One more, in case a new item has pushed the chosen one down.
        let rows = (self.controls.offset + shown).max(chosen.unwrap_or(0) + 2);
        let has_daemon = client::daemon_pid(&self.place.home).is_some();
        let scene = Scene::read(&self.store, self.project, rows, self.scene.take(), has_daemon)?;
        let scene = self.scene.insert(scene);
        self.controls.settle(scene);
        let colours = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        terminal.draw(|frame| draw::draw(frame, scene, &mut self.controls, colours))?;
        Ok(())
    }

    /// Returns a command that needs the terminal, or `None` at the end.
    async fn run(
        &mut self,
        terminal: &mut ratatui::DefaultTerminal,
    ) -> Result<Option<std::process::Command>> {
        let (mut events, mut watch, mut redraw) = (EventStream::new(), None, None);
        loop {
            self.frame(terminal)?;
            self.show_outside().await?;
            let Some(scene) = &self.scene else { continue };
            let is_over = !scene.project.run.mode.is_running() && scene.workers.is_empty();
            if self.seat == Seat::WindowZero
                && is_over
                && matches!(self.controls.mode, Mode::Browsing)
            {
                return Ok(None);
            }
            let news = async {
                if redraw.is_none() {
                    Watch::news(&self.place.home, &mut watch).await;
                }
                tokio::time::sleep_until(
                    *redraw.get_or_insert_with(|| tokio::time::Instant::now() + history::REDRAW),
                )
                .await;
                redraw = None;
            };
            let act = tokio::select! {
                () = news => None,
                () = tokio::time::sleep(Duration::from_secs(1)), if scene.counts_down() => None,
                event = events.next() => match event.transpose()? {
                    Some(Event::Key(key)) => self.controls.press(key, scene),
                    Some(Event::Paste(text)) => {
                        self.controls.paste(&text);
                        None
                    }
                    Some(_) => None,
                    None => return Ok(None),
                },
            };
            let done = match act {
                None => continue,
                Some(Act::Leave) if self.seat == Seat::WindowZero => {
                    self.tmux()?.detach(&self.session()?).await
                }
                Some(Act::Leave) => return Ok(None),
                Some(Act::Jump(id)) if self.views.contains(&id) => split::select(id).await,
                Some(Act::Jump(id)) => match attach::client(self.place, Some(id)).await {
                    Ok(command) if self.seat != Seat::WindowZero => return Ok(Some(command)),
                    selected => selected.map(drop),
                },
                Some(Act::Item(id, action)) => self.send(id, action).await,
                Some(Act::Add(task)) => self
                    .command(&["add", "-"], &task)
                    .await
                    .map(|id| self.controls.notice = Some(format!("Queued {}", id.trim()))),
                Some(Act::Diff(id)) => self.open("diff", id, None).await,
                Some(Act::Show { id, approves }) => {
                    self.open("status", id, approves.map(|act| *act)).await
                }
            };
            match done {
                Ok(()) => self.controls.draft.clear(),
                Err(error) => {
                    let kept = if self.controls.draft.is_empty() {
                        ""
                    } else {
                        "\n\nWhat you typed is kept for the next time that you type."
                    };
                    let text = harmless(&format!("{error:#}{kept}"));
                    self.controls.mode = Mode::Reading(Reading {
                        title: "Not done".into(),
                        text,
                        ..Reading::default()
                    });
                }
            }
        }
    }

    async fn send(&mut self, id: ItemId, action: ItemAction) -> Result<()> {
        let item = place::item(&self.store, id)?.0;
        if matches!(action, ItemAction::ReplyTo(_, Reply::Approve)) {
            reply::require_person(&format!("approve {id}"))?;
        } else if matches!(action, ItemAction::Retry { .. }) && item.needs_go() {
            bail!("{id} waits for your approval: press y");
        }
        client::request(&self.place.home, &Request::Item { id, action }).await?;
        self.controls.notice =
            Some(format!("{id} is {}", place::item(&self.store, id)?.0.status.name()));
        Ok(())
    }

    async fn open(&mut self, verb: &str, id: ItemId, approves: Option<Act>) -> Result<()> {
        let said = self.command(&[verb, &id.to_string()], "").await?;
        let limit = if approves.is_some() { usize::MAX } else { MAX_PAGE_BYTES };
        let text = harmless(head(&said, limit))
            + &if said.len() > limit {
                format!("\n[… `midwatch {verb} {id}` has the rest]")
            } else {
                String::new()
            };
        self.controls.mode = Mode::Reading(Reading {
            title: format!("{verb} {id}"),
            text,
            is_diff: verb == "diff",
            approves,
            ..Reading::default()
        });
        Ok(())
    }

    /// In the environment that `run` captured, since window 0 has none of its own.
    async fn command(&self, arguments: &[&str], input: &str) -> Result<String> {
        let (home, root) =
            (&self.place.home, place::project(&self.store, self.project)?.location.root);
        let (environment, mut command) =
            (Captured::load(home, &root)?.environment, Command::new(process::own_program()?));
        command
            .args(arguments)
            .current_dir(root)
            .envs(environment.tools)
            .envs(environment.github)
            .env(home::VARIABLE, &home.root);
        let output = process::output(&mut command, input.as_bytes()).await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn tmux(&self) -> Result<Tmux> {
        attach::server(self.place, &place::project(&self.store, self.project)?)
    }

    fn session(&self) -> Result<String> {
        Ok(tmux::session_name(
            &place::project(&self.store, self.project)?.location.name(),
            self.project,
        ))
    }

    async fn show_outside(&mut self) -> Result<()> {
        let Some(scene) = &self.scene else { return Ok(()) };
        match &self.seat {
            Seat::Terminal => {}
            Seat::WindowZero => {
                let summary =
                    scene.summary() + if scene.counts_down() { " · cooling down" } else { "" };
                if std::mem::replace(&mut self.summary, summary) != self.summary {
                    self.tmux()?.show_summary(&self.session()?, &self.summary).await.ok();
                }
            }
            Seat::Split(pane) => {
                // A view ends when its item comes to rest.
                self.views.retain(|id| {
                    self.store
                        .item_view(*id)
                        .ok()
                        .flatten()
                        .is_some_and(|view| ["queued", "running"].contains(&&*view.status))
                });
                for id in scene.workers.iter().map(|worker| worker.item) {
                    let is_running =
                        self.store.item_view(id)?.is_some_and(|view| view.status == "running");
                    if is_running && self.views.insert(id) {
                        split::open(self.place, id, pane).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
