//! `make bench`, or `make bench ONLY=name`. Each figure stands beside its peer from the same run.

mod commands;
mod github;
mod idle;
mod import;
mod load;
mod night;
mod person;
mod proc;
mod projects;
mod recovery;
mod roles;
#[path = "../tests/support/mod.rs"]
pub mod support;
mod turnaround;

use std::time::{Duration, Instant};

const BENCHMARKS: [(&str, fn()); 17] = [
    ("night", night::run),
    ("repositories", projects::repositories),
    ("builds", projects::builds),
    ("turnaround", turnaround::run),
    ("commands", commands::run),
    ("restart", recovery::restart),
    ("reset", recovery::reset),
    ("adoption", recovery::adoption),
    ("github", github::run),
    ("latency", person::latency),
    ("views", person::views),
    ("roles", roles::run),
    ("import", import::run),
    ("workers", load::workers),
    ("floods", load::floods),
    ("idle", idle::run),
    ("soak", load::soak),
];

fn main() {
    let only: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(mut sealed) = support::seal(&only) {
        std::process::exit(sealed.status().unwrap().code().unwrap_or(1));
    }
    for (name, run) in BENCHMARKS {
        if only.is_empty() || only.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn time(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    millis(started.elapsed())
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
