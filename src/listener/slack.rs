//! Slack's Socket Mode. An envelope is acknowledged once it is stored, so a lost one comes again.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::Ear;
use crate::config::Slack;
use crate::engine::{Heard, Reply, Thread};
use crate::problem::Problem;
use crate::remote::slack;

/// After this much silence the socket is pinged, and after as much again it is given up.
const SILENCE: Duration = Duration::from_secs(30);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns when Slack asks for a new connection.
pub async fn run(ear: &Ear, config: &Slack) -> Result<()> {
    let opened = slack::call(&ear.site, "apps.connections.open", &json!({}))
        .await
        .map_err(|failure| anyhow!(failure.why))?;
    let (mut socket, _) =
        tokio::time::timeout(SILENCE, tokio_tungstenite::connect_async(text(&opened["url"])))
            .await??;
    let mut is_pinged = false;
    loop {
        let Ok(frame) = tokio::time::timeout(SILENCE, socket.next()).await else {
            anyhow::ensure!(!std::mem::replace(&mut is_pinged, true), "the socket has gone silent");
            socket.send(Message::Ping(Default::default())).await?;
            continue;
        };
        is_pinged = false;
        let Message::Text(frame) = frame.context("the socket was closed")?? else { continue };
        let envelope: Value = serde_json::from_str(&frame)?;
        let payload = &envelope["payload"];
        let heard = match text(&envelope["type"]) {
            "disconnect" => return Ok(()),
            "events_api" => chat(ear, config, &payload["event"]),
            "interactive" => button(config, payload),
            _ => None,
        };
        let refusal = match heard {
            Some((key, heard, thread)) => ear
                .fire(key, heard)
                .await
                .err()
                .map(|error| error.downcast::<Problem>().map(|problem| (problem, thread)))
                .transpose()?,
            None => None,
        };
        if envelope["envelope_id"].is_string() {
            socket
                .send(Message::text(json!({"envelope_id": envelope["envelope_id"]}).to_string()))
                .await?;
        }
        if let Some((problem, thread)) = refusal {
            let (site, words) = (
                ear.site.clone(),
                crate::text::xml(&format!("{}: {}", problem.cause, problem.hint)),
            );
            tokio::spawn(async move {
                slack::call(
                    &site,
                    "chat.postMessage",
                    &json!({"channel": thread.channel, "thread_ts": thread.ts, "text": words}),
                )
                .await
            });
        }
    }
}

fn thread_of(channel: &Value, message: &Value) -> Thread {
    Thread {
        channel: text(channel).into(),
        ts: message["thread_ts"].as_str().unwrap_or(text(&message["ts"])).into(),
    }
}

fn chat(ear: &Ear, config: &Slack, event: &Value) -> Option<(String, Heard, Thread)> {
    let is_listed =
        config.users.iter().any(|user| event["user"] == **user) && event["bot_id"].is_null();
    let is_new = ["", "thread_broadcast", "file_share"].contains(&text(&event["subtype"]));
    let is_for_us = event["type"] == "app_mention"
        || event["type"] == "message"
            && (event["channel_type"] == "im"
                || config.channel.as_deref() == event["channel"].as_str());
    let words = text(&event["text"]).trim();
    // A mention of the app comes first, as `<@U…>`.
    let words = words
        .strip_prefix("<@")
        .and_then(|rest| rest.split_once('>'))
        .map_or(words, |(_, rest)| rest.trim());
    let named = words
        .strip_prefix('@')
        .map(|rest| rest.split_once([' ', '\n', ':', ',']).unwrap_or((rest, "")));
    let named = named
        .map(|(name, rest)| (name.to_lowercase(), rest.trim()))
        .filter(|(name, _)| ear.site.config.roles.contains_key(name));
    let (role, words) = named.map_or((None, words), |(name, rest)| (Some(name), rest));
    let (thread, words) = (
        thread_of(&event["channel"], event),
        words.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"),
    );
    if !(is_listed && is_new && is_for_us) || words.is_empty() {
        return None;
    }
    let about = slack::item_of(&ear.home, &thread.channel, &thread.ts);
    // A mention arrives twice, as two kinds of event with one `ts`.
    let key = format!("slack:{}:{}", thread.channel, text(&event["ts"]));
    Some((
        key,
        Heard::Chat {
            role,
            router: config.router.clone(),
            text: words,
            thread: thread.clone(),
            about,
        },
        thread,
    ))
}

fn button(config: &Slack, payload: &Value) -> Option<(String, Heard, Thread)> {
    config
        .users
        .iter()
        .find(|user| payload["user"]["id"] == **user && payload["type"] == "block_actions")?;
    let action = &payload["actions"][0];
    let mut words = text(&action["value"]).splitn(3, ' ');
    let (item, question, label) =
        (words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?);
    let reply = match text(&action["action_id"]) {
        "approve" => Reply::Approve,
        "deny" => Reply::Deny(None),
        _ => Reply::Answer(label.into()),
    };
    let key = format!("button:{item}:{}", text(&action["action_ts"]));
    Some((
        key,
        Heard::Button { item, question, reply },
        thread_of(&payload["channel"]["id"], &payload["message"]),
    ))
}
