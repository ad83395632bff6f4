//! Each service's form of a message, in which outside text stays text.

use anyhow::anyhow;
use base64::Engine;
use serde_json::json;

use super::Message;
use crate::config::{Format, Webhook};
use crate::engine::Undelivered;
use crate::host::environment::Variables;
use crate::{remote, text};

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
    let request = remote::http_client()?.post(url);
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
    remote::send(token.into_iter().fold(request, |request, token| request.bearer_auth(token)))
        .await
        .map(drop)
}
