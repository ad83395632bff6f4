//! End-to-end tests: the real binary, tmux, git, SQLite and sandbox, and the pinned Claude Code
//! against a stand-in API. Each runs sealed, with only loopback. `make test` installs what they need.

mod agents;
mod bad_input;
mod board;
mod chaos;
mod commands;
mod confinement;
mod evening;
mod import;
mod issues;
mod keeping;
mod limits;
mod morning;
mod night;
mod notifications;
mod orch;
mod panes;
mod person;
mod pipelines;
mod pulls;
mod real_cli;
mod report;
mod roles;
mod secrets;
mod service;
#[path = "../support/mod.rs"]
pub mod support;
mod survival;
mod toolchains;
mod triggers;
