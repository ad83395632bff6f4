//! `demo`: the real daemon, tmux, git and checks on a scratch project, with the scripted agent.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use console::style;

use super::arguments::Run;
use super::place::Place;
use super::run;
use crate::config::FILE_NAME;
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::host::git::Git;
use crate::host::home::{self, Home};
use crate::host::{environment, sandbox};

macro_rules! demo_files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../defaults/demo/", $name)))),*] };
}

const FILES: [(&str, &str); 5] =
    demo_files!("greet.sh" "test.sh" "midwatch.yaml" "tasks.yaml" "script.yaml");

pub async fn demo() -> Result<ExitCode> {
    // Ctrl-C must not skip the clean-up, even before the run is being followed.
    let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let scratch = tempfile::Builder::new().prefix("midwatch-demo-").tempdir()?;
    let root = scratch.path().canonicalize()?;
    let place = Place { home: Home::at(&root.join("home"))?, folder: root.join("greeter") };
    let shown = show(&place).await;
    if place.home.database().exists() {
        client::request(&place.home, &Request::Shutdown).await?;
    }
    scratch.close()?;
    let code = shown?;
    say!("\nThe scratch project, its daemon and its tmux server have been removed.");
    say!("For real work, in your repository: midwatch run \"your task\" --bounded");
    Ok(code)
}

async fn show(place: &Place) -> Result<ExitCode> {
    say!(
        "{}",
        style("This demo's agent is SCRIPTED: no model is called, and nothing is spent.").bold()
    );
    say!(
        "The daemon, tmux, git and the checks are real. To watch the panes from another terminal:"
    );
    say!(
        "  cd / && {}={} midwatch attach\n",
        home::VARIABLE,
        shlex::try_quote(&place.home.root.to_string_lossy())?
    );
    let git = create_project(&place.folder).await?;
    let arguments =
        Run { file: Some(place.folder.join("tasks.yaml")), bounded: true, ..Run::default() };
    let code = run::run(place, arguments).await?;
    say!("\n{}", git.text(&["log", "--graph", "--branches", "--format=%h %s%d"]).await?);
    Ok(code)
}

async fn create_project(folder: &Path) -> Result<Git> {
    std::fs::create_dir(folder)?;
    let confined = sandbox::try_out(&environment::for_tools(&environment::current()), folder).await;
    for (name, content) in FILES {
        let profile =
            if name == FILE_NAME && confined.is_err() { "permissions: allowlist\n" } else { "" };
        std::fs::write(folder.join(name), [content, profile].concat())?;
    }
    if let Err(error) = confined {
        say!("The demo's checks run unconfined, because there is no sandbox here: {error}\n");
    }
    Git::in_folder(folder)?.create_repository("Say hello").await
}
