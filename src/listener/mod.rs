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
use tokio::sync::watch;

use crate::daemon::client;
use crate::daemon::protocol::{Accepted, Request};
use crate::engine::{Firing, Heard, ProjectId};
use crate::host::home::Home;
use crate::runner::protocol::Site;
use crate::text;

/// A webhook that has been stored is still answered. A stream is cut off after this.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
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
    closing: watch::Sender<bool>,
}

/// Ends when stdin does.
pub async fn run(home: Home) -> Result<()> {
    let Commission { project, site } =
        serde_json::from_str(&std::io::stdin().lines().next().context("no commission")??)?;
    let ear = Arc::new(Ear { home, project, site, closing: watch::Sender::new(false) });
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
    let closing = ear.closing.clone();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(drop);
        closing.send_replace(true)
    });
    let others = async {
        tokio::select! { () = ear.closed() => {} _ = async { tokio::join!(polls, slack) } => {} }
    };
    tokio::select! {
        _ = async { tokio::join!(others, http, ear.closed()) } => {}
        () = async { ear.closed().await; tokio::time::sleep(LAST_ANSWERS).await } => {}
    }
    Ok(())
}

impl Ear {
    async fn closed(&self) {
        self.closing.subscribe().wait_for(|is_closing| *is_closing).await.ok();
    }

    /// Starts the part again whenever it ends, and tells the user if it keeps failing.
    async fn keep<F: Future<Output = Result<()>>>(&self, what: String, part: impl Fn() -> F) {
        let mut failures = 0;
        while !*self.closing.borrow() {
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
