//! midwatch keeps coding agents working through the night. `docs/architecture.md` maps the code.

pub mod agent;
pub mod config;
pub mod daemon;
pub mod egregore;
pub mod engine;
pub mod errands;
pub mod host;
pub mod listener;
pub mod orch;
pub mod problem;
pub mod remote;
pub mod runner;
pub mod secrets;
pub mod store;
pub mod text;
pub mod ui;
