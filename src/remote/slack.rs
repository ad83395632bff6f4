//! Slack's Web API: opening a socket, and posting.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use crate::engine::{ItemId, Letter, Post, Undelivered};
use crate::host::files;
use crate::host::home::Home;
use crate::runner::protocol::Site;
use crate::text;

/// A section holds 3,000 characters, and a button's label 75.
const SECTION_CHARS: usize = 2900;
const MAX_SECTIONS: usize = 12;

pub async fn call(site: &Site, method: &str, body: &Value) -> Result<Value, Undelivered> {
    let slack = site.config.slack.as_ref().context("Slack is no longer configured")?;
    let token = site.secret(if method.starts_with("apps.") {
        &slack.app_token_env
    } else {
        &slack.bot_token_env
    })?;
    let request = super::http_client()?
        .post(format!("{}/{method}", slack.api.trim_end_matches('/')))
        .bearer_auth(token);
    let answer: Value = super::send(request.json(body))
        .await?
        .json()
        .await
        .map_err(|error| anyhow!(error.without_url()))?;
    if answer["ok"] != true {
        return Err(anyhow!("Slack refused {method}: {}", answer["error"]).into());
    }
    Ok(answer)
}

fn thread_file(home: &Home, channel: &str, ts: &str) -> PathBuf {
    home.state().join("threads").join(files::short_hash(format!("{channel} {ts}").as_bytes()))
}

/// The item whose post began this thread.
pub fn item_of(home: &Home, channel: &str, ts: &str) -> Option<ItemId> {
    std::fs::read_to_string(thread_file(home, channel, ts)).ok()?.parse().ok()
}

/// This outlives a killed daemon and leaves a receipt, so the next daemon's try posts nothing.
pub async fn post(
    home: &Home,
    site: &Site,
    letter: &Letter,
    post: &Post,
) -> Result<(), Undelivered> {
    let receipt = home.state().join(format!(
        "slack-{}",
        files::short_hash(site.location.root.as_os_str().as_encoded_bytes())
    ));
    let (_lock, id) = (
        files::lock(&receipt.with_extension("lock")).await?,
        files::short_hash(format!("{letter:?}").as_bytes()),
    );
    if std::fs::read_to_string(&receipt).is_ok_and(|last| last == id) {
        return Ok(());
    }
    let answer = call(
        site,
        "chat.postMessage",
        &message(&format!("{} ({}): {}", letter.first.title, post.item, letter.first.cause), post),
    )
    .await?;
    files::replace(&receipt, id)?;
    if post.ts.is_none() {
        files::replace(
            &thread_file(home, &post.channel, answer["ts"].as_str().unwrap_or_default()),
            post.item.to_string(),
        )?;
    }
    Ok(())
}

fn message(words: &str, post: &Post) -> Value {
    let plain = |words: &str| json!({"type": "plain_text", "text": words, "emoji": false});
    let words = text::harmless(words);
    let letters: Vec<char> = words.chars().collect();
    let sections = letters.chunks(SECTION_CHARS).take(MAX_SECTIONS);
    let mut blocks: Vec<Value> = sections
        .map(|part| json!({"type": "section", "text": plain(&part.iter().collect::<String>())}))
        .collect();
    let is_whole = letters.len() <= SECTION_CHARS * MAX_SECTIONS;
    blocks.extend((!is_whole).then(|| json!({"type": "section", "text": plain(&format!("The rest: midwatch status {}", post.item))})));
    // Nobody approves what they could not read to its end.
    if let Some((number, question)) = post.question.as_ref().filter(|_| is_whole) {
        let choices: Vec<(String, &str)> = match question.approval {
            true => vec![("approve".into(), "Approve"), ("deny".into(), "Deny")],
            false => question
                .options
                .iter()
                .filter(|option| !option.trim().is_empty())
                .take(10)
                .enumerate()
                .map(|(index, option)| (format!("answer-{index}"), option.as_str()))
                .collect(),
        };
        let button = |(id, label): &(String, &str)| json!({"type": "button", "action_id": id, "text": plain(&text::one_line(label, 70)), "value": format!("{} {number} {}", post.item, text::head(label, 1900))});
        blocks.extend((!choices.is_empty()).then(|| json!({"type": "actions", "elements": choices.iter().map(button).collect::<Value>()})));
    }
    let mut message = json!({"channel": post.channel, "text": text::xml(&text::without_mentions(text::head(&words, 3000))), "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});
    post.ts.iter().for_each(|ts| message["thread_ts"] = json!(ts));
    message
}
