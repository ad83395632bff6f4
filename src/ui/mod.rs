//! The command line.

macro_rules! say {
    ($($argument:tt)*) => {
        $crate::ui::print(format!($($argument)*))?
    };
}

mod account;
mod add;
mod arguments;
mod attach;
pub mod board;
mod control;
mod deliver;
mod demo;
mod describe;
mod detail;
mod doctor;
mod evening;
mod follow;
mod gc;
mod history;
mod import;
mod init;
mod manual;
mod morning;
mod night;
mod place;
mod playbook;
mod plugin;
mod preflight;
mod recover;
mod reply;
mod report;
mod run;
mod service;
mod split;
mod status;
mod take;
mod views;
mod watchdog;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use console::style;

use crate::daemon::protocol::ItemAction;
use crate::engine::{LaunchId, ProjectId};
use crate::host::home::ItemKey;
use crate::problem::Problem;
use crate::{agent, errands, runner, text};
use arguments::{Arguments, Verb};
use board::Seat;
pub use manual::public as commands;
pub use place::Place;

pub fn main() -> ExitCode {
    let verb = Arguments::parse().verb;
    let result = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result =
        result.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(dispatch(verb)));
    result.unwrap_or_else(|error| {
        let closed_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(closed_pipe) {
            // What a shell shows for SIGPIPE. The command did not finish, so this is not 0.
            return ExitCode::from(141);
        }
        show_error(&error);
        ExitCode::from(if error.is::<Problem>() { 2 } else { 1 })
    })
}

fn show_error(error: &anyhow::Error) {
    eprintln!(
        "{} {}",
        style("Error:").for_stderr().red().bold(),
        text::harmless(&format!("{error:#}"))
    );
}

async fn dispatch(verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Run(arguments) => return run::run(&Place::here()?, arguments).await,
        Verb::Merge { ids, all } => return morning::merge(&Place::here()?, ids, all).await,
        Verb::Forward { port, sockets, seal, command } => {
            return crate::host::forward::run(&port, sockets, seal, &command);
        }
        Verb::Diff { id, stat } => morning::diff(&Place::here()?, id, stat).await,
        Verb::Revise { id, text } => morning::revise(&Place::here()?, id, text).await,
        Verb::Discard { id } => morning::discard(&Place::here()?, id).await,
        Verb::Import { path, json } => import::import(&Place::here()?, path, json).await,
        Verb::NightRun(arguments) => return night::run(arguments).await,
        Verb::Demo => return demo::demo().await,
        Verb::Init { force, template } => init::init(force, template.is_some()).await,
        Verb::Listen => crate::listener::run(Place::here()?.home).await,
        Verb::Add(arguments) => add::add(&Place::here()?, arguments).await,
        Verb::Status { id: Some(id), json, .. } => detail::show(&Place::here()?, id, json),
        Verb::Status { id: None, all, json } => status::show(&Place::here()?, all, json),
        Verb::Logs { id, json } => detail::logs(&Place::here()?, id, json),
        Verb::History(arguments) => history::history(&Place::here()?, arguments).await,
        Verb::Attach { id, split: false, .. } => attach::attach(&Place::here()?, id).await,
        Verb::Attach { id: None, beside, .. } => {
            board::board(&Place::here()?, None, Seat::Split(split::own_pane(beside)?)).await
        }
        Verb::Attach { id: Some(id), beside, .. } => {
            split::open(&Place::here()?, id, &split::own_pane(beside)?).await
        }
        Verb::Board => board::board(&Place::here()?, None, Seat::Terminal).await,
        Verb::View { id } => split::view(&Place::here()?, id).await,
        Verb::Views => views::write(&Place::here()?, read_json()?).await,
        Verb::Say { id, text } => reply::say(&Place::here()?, id, text).await,
        Verb::Answer { id, text, remember } => {
            reply::answer(&Place::here()?, id, text, remember).await
        }
        Verb::Approve { id } => reply::approve(&Place::here()?, id).await,
        Verb::Deny { id, why } => reply::deny(&Place::here()?, id, why).await,
        Verb::Take { id } => take::take(&Place::here()?, id).await,
        Verb::Mcp => crate::orch::mcp::serve(Place::here()?.home).await,
        Verb::Plugin => plugin::plugin(&Place::here()?),
        Verb::Hook => plugin::hook(&Place::here()?),
        Verb::Pause { id: Some(id) } => control::item(&Place::here()?, id, ItemAction::Pause).await,
        Verb::Pause { id: None } => control::hold(&Place::here()?, false).await,
        Verb::Resume { id: Some(id) } => {
            control::item(&Place::here()?, id, ItemAction::Resume).await
        }
        Verb::Resume { id: None } => control::resume(&Place::here()?).await,
        Verb::Retry { id, usd } => {
            control::item(&Place::here()?, id, ItemAction::Retry { usd: usd.map(|usd| usd.0) })
                .await
        }
        Verb::Recover { dry_run, json } => recover::recover(&Place::here()?, dry_run, json).await,
        Verb::Gc { dry_run, aged } => gc::gc(&Place::here()?, gc::Options { aged, dry_run }).await,
        Verb::Cancel { id } => control::item(&Place::here()?, id, ItemAction::Cancel).await,
        Verb::Stop { daemon: false } => control::hold(&Place::here()?, true).await,
        Verb::Stop { daemon: true } => control::stop_daemon(&Place::here()?).await,
        Verb::Daemon { detached, service } => service::daemon(detached, service).await,
        Verb::InstallWatchdog { print, manager } => {
            return watchdog::install(&Place::here()?, manager, print).await;
        }
        Verb::UninstallWatchdog => watchdog::uninstall(&Place::here()?).await,
        Verb::Doctor { notify, json } => {
            return doctor::doctor(&Place::here()?, notify, json).await;
        }
        Verb::SelfTest => doctor::self_test(Place::here()?).await,
        Verb::Report(arguments) => report::report(&Place::here()?, arguments).await,
        Verb::Deliver => deliver::deliver(&Place::here()?).await,
        Verb::Completions { shell } => manual::completions(shell),
        Verb::Playbook { step, item } => playbook::playbook(&Place::here()?, step, item).await,
        Verb::Errand => print_json(&errands::run(&Place::here()?.home, read_json()?).await),
        Verb::Look => print_json(&errands::look::run(&Place::here()?.home, &read_json()?).await?),
        Verb::Man => manual::man(),
        Verb::Runner { item, launch } => {
            runner::run(Place::here()?.home, ItemKey(item), LaunchId(launch)).await
        }
        Verb::Overview { project } => {
            board::board(&Place::here()?, Some(ProjectId(project)), Seat::WindowZero).await
        }
        Verb::ScriptedAgent { script, resume, .. } => agent::scripted::run(script, resume),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Prints a line, and passes a closed pipe up as an error where `println!` would panic.
fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// What the daemon asks of a hidden command.
fn read_json<T: serde::de::DeserializeOwned>() -> Result<T> {
    Ok(serde_json::from_reader(std::io::stdin().lock())?)
}
