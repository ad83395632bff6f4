//! The machine: its folders, processes, git, tmux and sandbox.

pub mod awake;
pub mod clock;
pub mod disk;
pub mod environment;
pub mod files;
pub mod forward;
pub mod git;
pub mod home;
mod installed;
pub mod lines;
pub mod memory;
pub mod panes;
pub mod power;
pub mod process;
pub mod project;
pub mod rolling;
pub mod sandbox;
pub mod service;
pub mod tmux;
pub mod warm;
pub mod workspace;
