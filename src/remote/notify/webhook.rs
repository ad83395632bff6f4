//! Each service's form of a message, in which outside text stays text.

use anyhow::anyhow;
use base64::Engine;
use jiff::Timestamp;
use reqwest::header::RETRY_AFTER;
use serde_json::json;

use super::Message;
use crate::config::{Format, Webhook};
use crate::engine::Undelivered;
use crate::host::environment::Variables;
use crate::text;

/// Discord takes 2,000 characters. ntfy turns more than 4,096 bytes into an attachment.
const DISCORD_BYTES: usize = 1500;
const CHAT_BYTES: usize = 3500;
const SUPPRESS_EMBEDS: u32 = 1 << 2;

pub async fn send(
    hook: &Webhook,
    variables: &Variables,
    message: &Message,
) -> Result<(), Undelivered> {
    let (url, format, token) = hook.resolve(variables).map_err(|problem| anyhow!(problem))?;
    let failed = |error: reqwest::Error| anyhow!(error.without_url());
    // A redirect would turn the POST into a GET, which succeeds and delivers nothing.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let request = client
        .user_agent(concat!("midwatch/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(failed)?
        .post(url);
    let title = text::head(&message.title, 300);
    let request = match format {
        Format::Generic => request.json(message),
        Format::Slack => {
            let words = text::xml(&text::without_mentions(&format!(
                "{title}\n{}",
                message.body(CHAT_BYTES)
            )));
            request.json(&json!({"text": words, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false}))
        }
        Format::Discord => {
            // Within a code block, only its own fence has a meaning.
            let words = format!("{title}\n{}", message.body(DISCORD_BYTES)).replace("```", "'''");
            request.json(&json!({"content": format!("```\n{words}\n```"), "allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS}))
        }
        Format::Ntfy => {
            let title = format!("=?UTF-8?B?{}?=", base64::prelude::BASE64_STANDARD.encode(title));
            request.header("X-Title", title).body(message.body(CHAT_BYTES))
        }
    };
    let response = token
        .into_iter()
        .fold(request, |request, token| request.bearer_auth(token))
        .send()
        .await
        .map_err(failed)?;
    if response.status().is_success() {
        return Ok(());
    }
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(Undelivered {
        why: format!("the server answered {}", response.status()),
        retry_after: header.and_then(|header| crate::remote::retry_after(header, Timestamp::now())),
    })
}
