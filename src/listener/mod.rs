//! Hears the outside for one project: HTTP, Slack and polling. What it hears is stored by the daemon
//! before anyone is answered.

mod http;
mod pages;
mod poll;
mod slack;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::daemon::client;
use crate::daemon::protocol::{Accepted, Request};
use crate::engine::{Firing, Heard, ProjectId};
use crate::host::home::Home;
use crate::runner::protocol::Site;
use crate::text;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The line that `midwatch listen` reads.
#[derive(Serialize, Deserialize)]
pub struct Commission {
    pub project: ProjectId,
    pub site: Site,
}

struct Ear {
    home: Home,
    project: ProjectId,
    site: Site,
}

/// Ends when stdin does.
pub async fn run(home: Home) -> Result<()> {
    let Commission { project, site } =
        serde_json::from_str(&std::io::stdin().lines().next().context("no commission")??)?;
    let ear = Arc::new(Ear { home, project, site });
    let config = &ear.site.config;
    let polls = config
        .triggers
        .iter()
        .filter(|(_, trigger)| trigger.poll.is_some() || trigger.command.is_some());
    let polls = futures_util::future::join_all(polls.map(|(name, trigger)| {
        ear.keep(format!("trigger `{name}`"), || poll::run(&ear, name, trigger))
    }));
    let http = futures_util::future::join_all(
        config.http.iter().map(|http| ear.keep("`http`".into(), || http::serve(ear.clone(), http))),
    );
    let slack = futures_util::future::join_all(
        config.slack.iter().map(|slack| ear.keep("Slack".into(), || slack::run(&ear, slack))),
    );
    let (closed, is_closed) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || closed.send(std::io::stdin().lines().count()));
    tokio::select! {
        _ = is_closed => Ok(()),
        _ = async { tokio::join!(polls, http, slack) } => Ok(()),
    }
}

impl Ear {
    /// Starts the part again whenever it ends, and tells the user if it keeps failing.
    async fn keep<F: Future<Output = Result<()>>>(&self, what: String, part: impl Fn() -> F) {
        let mut failures = 0;
        loop {
            let (started, result) = (Instant::now(), part().await);
            failures = if result.is_ok() || started.elapsed() > 2 * LONGEST_PAUSE {
                0
            } else {
                failures + 1
            };
            if let Some(error) = result.as_ref().err().filter(|_| failures == 4) {
                let text = text::one_line(
                    &text::without_url_paths(&format!(
                        "{what} does not work, and is tried again: {error:#}"
                    )),
                    400,
                );
                client::ask(&self.home, &Request::Trouble(self.project, text)).await.ok();
            }
            let asked = result.err().and_then(|error| {
                error.downcast_ref::<crate::remote::github::Fault>()?.retry_after
            });
            let pause =
                (Duration::from_millis(100) * 3_u32.pow(failures.min(8))).min(LONGEST_PAUSE);
            tokio::time::sleep(
                pause.max(asked.and_then(|wait| wait.try_into().ok()).unwrap_or_default()),
            )
            .await;
        }
    }

    async fn fire(&self, key: String, cause: Heard) -> Result<Accepted> {
        client::ask(&self.home, &Request::Fire(self.project, Firing { key, cause })).await
    }
}
