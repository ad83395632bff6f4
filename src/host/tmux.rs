//! The private tmux server. No user text goes into its arguments.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tmux_interface::{
    AttachSession, HasSession, KillServer, NewSession, NewWindow, SelectWindow, TmuxCommand,
};
use tokio::process::Command;

use super::home::{self, Home};
use super::panes::Server;
use super::{files, panes, process};
use crate::engine::ProjectId;
use crate::problem::Problem;

const CONFIG: &str = include_str!("../../defaults/tmux.conf");
const OLDEST: (u32, u32) = (3, 2);
pub const INSTALL: &str = "apt install tmux, or brew install tmux";

#[derive(Debug, Clone)]
pub struct Tmux {
    pub program: PathBuf,
    pub home: Home,
}

/// A window to open. Both argument lists are for this same program.
#[derive(Debug, Clone)]
pub struct Window {
    pub session: String,
    pub name: String,
    pub arguments: Vec<String>,
    /// What window 0 runs, if the session has to be made.
    pub overview: Vec<String>,
    /// It is a pane beside the board, if there is room.
    pub beside: bool,
}

pub fn session_name(folder: &str, id: ProjectId) -> String {
    let plain: String = folder.chars().filter(char::is_ascii_alphanumeric).take(20).collect();
    format!("{}-{}", if plain.is_empty() { "project" } else { &plain }, id.0)
}

impl Tmux {
    fn command(&self, action: TmuxCommand) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.arg("-u").arg("-S").arg(self.home.tmux_socket()).arg("-f").arg(self.config_file());
        command.args(action.to_vec().iter().map(AsRef::<str>::as_ref)).env_remove("TMUX");
        command
    }

    fn config_file(&self) -> PathBuf {
        self.home.state().join("tmux.conf")
    }

    async fn run(&self, action: TmuxCommand<'_>) -> Result<String> {
        let mut command = Command::from(self.command(action));
        // The first client's environment becomes the server's, and so every runner's.
        command.env_clear().env(home::VARIABLE, &self.home.root).env("LANG", "C.UTF-8");
        command.current_dir("/").kill_on_drop(true);
        let output =
            tokio::time::timeout(Duration::from_secs(20), process::output(&mut command, b""));
        let output = output.await.context("tmux did not answer")??;
        Ok(String::from_utf8_lossy(&process::successful(output, "tmux")?).trim().into())
    }

    pub async fn check_version(&self) -> Result<String> {
        let version = process::version(&self.program, "-V", &Default::default()).await?;
        if is_too_old(&version) {
            let cause = format!("{} is too old: midwatch needs 3.2 or later", version.trim());
            bail!(Problem::new(cause, format!("upgrade it: {INSTALL}")));
        }
        Ok(version)
    }

    /// Opens the window, with its session and the server if need be. Returns its program's pid.
    pub async fn open(&self, own_program: &Path, window: &Window) -> Result<u32> {
        let running = |mut action: TmuxCommand<'static>, arguments: &[String]| {
            // With more than one word, tmux runs them as they are, with no shell.
            action.push_param(own_program.display().to_string());
            arguments.iter().for_each(|argument| _ = action.push_param(argument.clone()));
            action
        };
        let new_window = NewWindow::new().detached().print().format("#{pane_pid}");
        let new_window = new_window.window_name(window.name.clone());
        let new_window = new_window.target_window(format!("={}:", window.session));
        let new_window = running(new_window.build(), &window.arguments);
        let new_session = NewSession::new().detached().session_name(window.session.clone());
        let new_session = new_session.window_name("board").width(120).height(40);
        let new_session = running(new_session.build(), &window.overview);

        let (board, program) = (format!("={}:0.0", window.session), own_program.to_string_lossy());
        let command: Vec<&str> =
            [&*program].into_iter().chain(window.arguments.iter().map(String::as_str)).collect();
        let open = async || {
            // Asked first, or a session that another launch has just made would get a window.
            if window.beside {
                anyhow::ensure!(
                    self.has_session(&window.session).await,
                    "tmux has no session {}",
                    window.session
                );
            }
            let pid = if window.beside {
                panes::beside(self, &board, &command).await.ok().flatten()
            } else {
                None
            };
            match pid {
                Some(pid) => Ok(pid),
                None => self.run(new_window.clone()).await,
            }
        };
        // Another launch may make the session first, and an emptied server may be on its way out.
        let mut opened = open().await;
        for pause in [0, 20, 200] {
            if opened.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            files::replace(&self.config_file(), CONFIG)?;
            let made = self.run(new_session.clone()).await;
            opened = open().await.or_else(|error| made.and(Err(error)));
        }
        opened?.parse().context("tmux gave no pid for the new pane")
    }

    pub async fn has_session(&self, session: &str) -> bool {
        self.run(HasSession::new().target_session(format!("={session}")).build()).await.is_ok()
    }

    pub async fn show_summary(&self, session: &str, summary: &str) -> Result<()> {
        self.call(&["set-option", "-t", &format!("={session}:"), "@summary", summary])
            .await
            .map(drop)
    }

    pub async fn detach(&self, session: &str) -> Result<()> {
        self.call(&["detach-client", "-s", &format!("={session}")]).await.map(drop)
    }

    pub async fn kill_server(&self) -> Result<()> {
        self.run(KillServer::new().build()).await.map(drop)
    }

    /// The command that shows a session in this terminal, which may be inside the user's own tmux.
    pub async fn attach(&self, session: &str, pane: Option<&str>) -> Result<std::process::Command> {
        if let Some(pane) = pane {
            self.run(SelectWindow::new().target_window(pane).build()).await?;
            self.call(&["select-pane", "-t", pane]).await?;
        }
        Ok(self.command(AttachSession::new().target_session(format!("={session}")).build()))
    }
}

impl Server for Tmux {
    async fn call(&self, words: &[&str]) -> Result<String> {
        let mut action = TmuxCommand::with_name(words[0].to_owned());
        words[1..].iter().for_each(|word| _ = action.push_param(word.to_string()));
        self.run(action).await
    }
}

/// Development builds print no plain number, and are taken to be new.
fn is_too_old(version: &str) -> bool {
    matches!(crate::text::numbers(version)[..], [major, minor, ..] if (major, minor) < OLDEST)
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        for (version, old) in [
            ("3.1c", true),
            ("2.9a", true),
            ("3.2a", false),
            ("3.10", false),
            ("next-3.7", false),
            ("master", false),
        ] {
            assert_eq!(super::is_too_old(&format!("tmux {version}\n")), old, "{version}");
        }
    }
}
