//! A webhook's or the event feed's payload, as a trigger hears it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::graphql::text;
use super::trust::{self, Trust};
use super::{Fault, GitHub};
use crate::config::Trigger;
use crate::engine::Heard;

/// GitHub keeps 300 events.
const PAGES: usize = 3;
const SUBJECTS: [&str; 2] = ["issue", "pull_request"];

/// `merged` is an action here, though a webhook calls it `closed`.
pub fn matches(trigger: &Trigger, event: &str, payload: &Value) -> bool {
    let action = text(&payload["action"]);
    let is_wanted = |wanted: &String| {
        wanted == action
            || wanted == "merged" && action == "closed" && payload["pull_request"]["merged"] == true
    };
    trigger.github.as_deref() == Some(event)
        && (trigger.actions.is_empty() || trigger.actions.iter().any(is_wanted))
}

/// An outsider's comment is not heard at all. Their issue or pull request waits for a person.
pub fn heard(name: &str, event: &str, payload: &Value, trust: &Trust) -> Option<Heard> {
    let words = |of: &Value| json!({"body": of["body"], "author": {"login": text(&of["user"]["login"]).trim_end_matches("[bot]")}, "authorAssociation": of["author_association"]});
    let find = |keys: &[&str]| keys.iter().map(|key| &payload[key]).find(|found| found.is_object());
    let (comment, subject) =
        (find(&["comment", "review"]), find(&[&SUBJECTS[..], &["discussion"]].concat()));
    if comment.is_some_and(|comment| !trust.covers(&words(comment)))
        || comment.or(subject).is_some_and(|own| text(&own["body"]).contains(super::OWN_MARK))
    {
        return None;
    }
    // Of other events, only what GitHub itself wrote: a branch's name or a commit's message may be anyone's.
    let about = comment.or(subject).unwrap_or(&payload[event]);
    let facts = [
        &payload["action"],
        &about["html_url"],
        &about["conclusion"],
        &about["state"],
        &payload["after"],
        &payload["head"],
    ];
    let mut parts = vec![format!(
        "GitHub event: {event} {}",
        facts.map(text).join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
    )];
    let is_own = subject.is_none_or(|subject| trust.covers(&words(subject)));
    if let Some(subject) = subject.filter(|_| is_own || comment.is_none()) {
        let by = format!("number={} by={:?}", subject["number"], trust::author(&words(subject)));
        parts.push(trust::data(
            "issue",
            &by,
            &format!("{}\n\n{}", text(&subject["title"]), text(&subject["body"])),
        ));
    }
    parts.extend(comment.and_then(|comment| trust.comment(&words(comment), "")));
    Some(Heard::Trigger {
        name: name.into(),
        data: parts.join("\n\n"),
        is_trusted: is_own || comment.is_some(),
    })
}

impl GitHub {
    /// Oldest first, each with its id and its name as a webhook would have it.
    pub async fn events_since(
        &self,
        since: Timestamp,
    ) -> Result<Vec<(String, String, Value)>, Fault> {
        let mut found = Vec::new();
        for page in 1..=PAGES {
            let mut events: Vec<Value> =
                self.get(&format!("events?per_page=100&page={page}")).await?;
            events.retain(|event| {
                text(&event["created_at"])
                    .parse::<Timestamp>()
                    .is_ok_and(|time| time.as_second() >= since.as_second())
            });
            let is_last = events.len() < 100;
            found.extend(events.into_iter().map(|mut event| {
                let words = text(&event["type"])
                    .trim_end_matches("Event")
                    .chars()
                    .flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
                (
                    text(&event["id"]).to_owned(),
                    words.flatten().skip(1).collect(),
                    event["payload"].take(),
                )
            }));
            if is_last {
                break;
            }
        }
        found.reverse();
        Ok(found)
    }

    /// The feed leaves out what the trust rule needs.
    pub async fn fill_in(&self, payload: &mut Value) -> Result<(), Fault> {
        for key in SUBJECTS.into_iter().chain(["comment"]) {
            let path = text(&payload[key]["url"])
                .split_once("/repos/")
                .map(|(_, path)| format!("/repos/{path}"));
            match path
                .filter(|_| payload[key]["author_association"].is_null())
                .map(|path| async move { self.get(&path).await })
            {
                Some(fetch) => match fetch.await {
                    Ok(whole) => payload[key] = whole,
                    Err(fault) if fault.may_pass() => return Err(fault),
                    // It has been deleted, and then counts as an outsider's.
                    Err(_) => {}
                },
                None => continue,
            }
        }
        Ok(())
    }
}
