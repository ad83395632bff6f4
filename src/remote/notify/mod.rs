//! Sends one message down one channel. No error here holds a webhook's address.

mod local;
mod webhook;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::PATIENCE;
use super::github::{self, GitHub};
use crate::config::Channel;
use crate::engine::{Topic, Undelivered};
use crate::runner::protocol::Site;
use crate::text;

pub use local::has_desktop;

/// What a command and a generic webhook get.
#[derive(Debug, Serialize)]
pub struct Message {
    pub source: &'static str,
    /// The same for each try at one message.
    pub id: String,
    pub event: Topic,
    pub at: Timestamp,
    pub project: String,
    pub title: String,
    pub cause: String,
    pub action: String,
    /// How many occurrences were folded into it.
    pub count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Value>,
}

impl Message {
    /// The cause is what gets cut, so that what to do always arrives.
    fn body(&self, bytes: usize) -> String {
        let cause = text::head(&self.cause, bytes.saturating_sub(self.action.len() + 20));
        format!(
            "{cause}{}\nWhat to do: {}",
            if cause.len() < self.cause.len() { "…" } else { "" },
            self.action
        )
    }
}

impl From<anyhow::Error> for Undelivered {
    fn from(error: anyhow::Error) -> Undelivered {
        Undelivered {
            why: text::one_line(&text::without_url_paths(&format!("{error:#}")), 300),
            retry_after: None,
        }
    }
}

pub async fn send(site: &Site, channel: &Channel, message: &Message) -> Result<(), Undelivered> {
    let environment = &site.captured.environment;
    let sent = async {
        match channel {
            Channel::Webhook(hook) => webhook::send(hook, &environment.notifying, message).await,
            Channel::Desktop => Ok(local::desktop(environment, message).await?),
            Channel::Command(command) => Ok(local::command(command, site, message).await?),
            Channel::GithubIssue => issue(site, message).await,
        }
    };
    let late = || anyhow::anyhow!("there was no answer in {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, sent).await.map_err(|_| late())?
}

async fn issue(site: &Site, message: &Message) -> Result<(), Undelivered> {
    let body = format!("{}\n{}", github::OWN_MARK, text::fenced(&message.body(30_000)));
    let issue = json!({"title": text::without_mentions(&text::one_line(&message.title, 200)), "body": body});
    let sent = GitHub::of(site).await?.send::<Value>("POST", "issues", &issue).await;
    sent.map(drop).map_err(|fault| Undelivered { retry_after: fault.retry_after, why: fault.why })
}
