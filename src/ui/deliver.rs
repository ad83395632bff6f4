//! `deliver`: puts one letter into words, and sends it or writes the report.

use anyhow::{Context, Result};

use super::place::{self, Place};
use super::report::Report;
use super::{describe, print_json};
use crate::daemon::courier::Delivery;
use crate::engine::{Letter, Notice, REPORT_FILES, Topic, Undelivered};
use crate::host::files;
use crate::remote::notify::{self, Message};
use crate::runner::protocol::Site;
use crate::text::{self, harmless};

pub async fn deliver(place: &Place) -> Result<()> {
    print_json(&send(place, super::read_json()?).await)
}

async fn send(
    place: &Place,
    Delivery { project, site, channel, letter }: Delivery,
) -> Result<(), Undelivered> {
    if let Some(post) = &letter.first.post {
        return crate::remote::slack::post(&place.home, &site, &letter, post).await;
    }
    let mut message = message(&site, &letter);
    if letter.first.topic.is_report() {
        let store = place.store()?;
        let project = place::project(&store, project)?;
        // Writing would bring a deleted project's folder back.
        if channel == REPORT_FILES && !project.location.root.exists() {
            return Ok(());
        }
        let report = Report::build(&place.home, &store, &project, letter.since).await?;
        if channel == REPORT_FILES {
            return Ok(report.write_files(&project)?);
        }
        (message.cause, message.report) =
            (harmless(&report.summary()), Some(serde_json::json!(report)));
    }
    let found = site.channels().into_iter().find(|(name, _)| *name == channel);
    notify::send(&site, &found.context("it is no longer configured")?.1, &message).await
}

pub fn message(site: &Site, letter: &Letter) -> Message {
    let (first, project) = (&letter.first, site.location.root.display().to_string());
    let cause = |notice: &Notice| {
        let until =
            notice.until.map(|time| format!(", until {}", text::local_time(time, "%a %H:%M %Z")));
        if notice.topic == Topic::Meeting {
            return harmless(&notice.cause);
        }
        text::one_line(&describe::gist(&notice.cause), 500) + &until.unwrap_or_default()
    };
    let others = letter
        .others
        .iter()
        .map(|other| format!("Also {}. {}", text::one_line(&other.title, 120), cause(other)));
    let repeats =
        if letter.count > 1 { format!(" (and {} more)", letter.count - 1) } else { String::new() };
    let rest = if letter.others.is_empty() { "" } else { ". For the rest: midwatch status" };
    Message {
        source: "midwatch",
        id: files::short_hash(format!("{project} {letter:?}").as_bytes()),
        event: first.topic,
        at: letter.at,
        title: text::one_line(
            &format!("midwatch, {}: {}{repeats}", site.location.name(), first.title),
            200,
        ),
        cause: [cause(first)].into_iter().chain(others).collect::<Vec<_>>().join("\n"),
        action: format!("{}{rest}", first.action),
        count: letter.count,
        report: None,
        project,
    }
}
