//! Codex, as `codex exec --json` in its own sandbox.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::turn::{Turn, began};
use super::{Launch, Start};
use crate::agent::claude::wire::{count, string};
use crate::agent::{Adapter, Ended, Event, Tokens};
use crate::engine::{Cause, Effort, TurnEnd};
use crate::host::environment::{self, Variables};
use crate::host::files;
use crate::host::sandbox::Confinement;

const KEY: &str = "CODEX_API_KEY";
const BASE_URL: &str = "OPENAI_BASE_URL";
/// Its config and rules can run commands outside the sandbox, and a worktree can hold both.
const FLAGS: &str = "exec --json --ignore-user-config --ignore-rules";
const SETTINGS: [&str; 11] = [
    "approval_policy='never'",
    "web_search='disabled'",
    "notify=[]",
    "analytics.enabled=false",
    "feedback.enabled=false",
    "check_for_update_on_startup=false",
    "agents.enabled=false",
    "allow_login_shell=false",
    "shell_environment_policy.exclude=['CODEX_API_KEY']",
    "default_permissions='midwatch'",
    "cli_auth_credentials_store='file'",
];
const FEATURES_OFF: &str = "plugins apps hooks multi_agent shell_snapshot unbounded_connection_retries image_generation goals memories";

struct Reader {
    turn: Turn,
    zone: TimeZone,
    /// Holds each session's last token counts, which run on from one turn to the next.
    counts: PathBuf,
    session: String,
    ended: Option<Ended>,
}

fn own_folder(variables: &Variables) -> PathBuf {
    variables.get("CODEX_HOME").map_or_else(
        || Path::new(variables.get("HOME").map_or("/", String::as_str)).join(".codex"),
        PathBuf::from,
    )
}

pub fn login(shell: &Variables) -> Result<Variables> {
    let (folder, login) =
        (own_folder(shell), environment::named(shell, &format!("{KEY} {BASE_URL}")));
    // With no login it would still send the code.
    ensure!(
        login.contains_key(KEY) || folder.join("auth.json").exists(),
        "it has no login in a file: run `codex login`, or set {KEY}"
    );
    let config: toml::Table =
        std::fs::read_to_string(folder.join("config.toml")).unwrap_or_default().parse()?;
    let elsewhere =
        config.get("model_provider").is_some_and(|name| name.as_str() != Some("openai"))
            || config.contains_key("openai_base_url");
    ensure!(
        !elsewhere || login.contains_key(BASE_URL),
        "its config.toml, which is not loaded, chooses another provider: set {BASE_URL}"
    );
    Ok(login)
}

/// As a TOML table. A JSON string is a TOML string too.
fn permissions(confinement: &Confinement, own: PathBuf) -> Result<String> {
    let hidden = [&confinement.hidden[..], &[own.join("auth.json")]].concat();
    // It cannot start with one hidden path inside another.
    let outermost = hidden
        .iter()
        .filter(|path| !hidden.iter().any(|other| other != *path && path.starts_with(other)));
    let mut rules = std::collections::BTreeMap::from([(Path::new(":root"), "read")]);
    rules.extend(confinement.writable.iter().map(|path| (&**path, "write")));
    rules.extend(confinement.read_only.iter().map(|path| (&**path, "read")));
    rules.extend(outermost.map(|path| (&**path, "deny")));
    for path in rules.keys().map(|path| path.to_string_lossy()) {
        ensure!(!path.contains(['*', '?', '[']), "its sandbox would take {path} for a pattern");
    }
    let rules: Vec<_> =
        rules.iter().map(|(path, access)| format!("{}='{access}'", json!(path))).collect();
    Ok(format!("{{filesystem={{{}}},network={{enabled=false}}}}", rules.join(",")))
}

pub fn start(launch: Launch) -> Result<Start> {
    let mut settings: Vec<String> = SETTINGS.map(String::from).into();
    settings.extend(FEATURES_OFF.split(' ').map(|feature| format!("features.{feature}=false")));
    settings.push(format!(
        "permissions.midwatch={}",
        permissions(&launch.confinement, own_folder(&launch.tools))?
    ));
    settings
        .extend(launch.login.get(BASE_URL).map(|url| format!("openai_base_url={}", json!(url))));
    settings.extend(launch.effort.map(|effort| {
        format!(
            "model_reasoning_effort='{}'",
            if effort == Effort::Max { Effort::Xhigh } else { effort }.name()
        )
    }));

    let mut words = vec![launch.program()?];
    words.extend(FLAGS.split(' ').map(String::from));
    words.extend(settings.into_iter().flat_map(|setting| ["-c".into(), setting]));
    words.extend(launch.config.agents.model(launch.agent).map(|model| format!("--model={model}")));
    words.extend(launch.session.iter().flat_map(|session| ["resume".into(), session.0.clone()]));
    words.push("-".into());
    let reader = Reader {
        turn: Turn::new(launch.agent, launch.prompt),
        zone: environment::zone(&launch.tools),
        counts: launch.private.clone(),
        session: String::new(),
        ended: None,
    };
    Ok(Start {
        invocation: launch.invocation(&words, Variables::new()),
        adapter: Box::new(reader),
        prompt: launch.prompt.into(),
    })
}

impl Adapter for Reader {
    fn read(&mut self, line: &str) -> Vec<Event> {
        let line: Value = serde_json::from_str(line).unwrap_or_default();
        let item = &line["item"];
        match (&*string(&line["type"]), &*string(&item["type"])) {
            ("thread.started", _) => {
                self.session = string(&line["thread_id"]);
                vec![began(&self.session)]
            }
            ("item.started", "command_execution") => {
                self.turn.call("Bash", string(&item["command"]))
            }
            ("item.completed", "command_execution") => {
                vec![self.turn.result(string(&item["aggregated_output"]), item["exit_code"] != 0)]
            }
            ("item.completed", "file_change") => {
                let mut events = self.turn.call("Edit", item["changes"].to_string());
                events.push(self.turn.result(String::new(), item["status"] == "failed"));
                events
            }
            ("item.completed", "agent_message") => {
                self.turn.last_said = string(&item["text"]);
                vec![Event::Said(string(&item["text"])), self.turn.answered()]
            }
            ("item.completed", "error") => vec![Event::Notice(string(&item["message"]))],
            ("error", _) => vec![Event::Notice(string(&line["message"]))],
            ("turn.completed", _) => {
                self.ended = Some(self.turn.finished(self.added(&line["usage"])));
                Vec::new()
            }
            ("turn.failed", _) => {
                self.ended =
                    Some(self.failure(&string(&line["error"]["message"]), Timestamp::now()));
                Vec::new()
            }
            _ => vec![Event::Alive],
        }
    }

    fn exited(&mut self, code: Option<i32>, stderr: &str) -> Option<Ended> {
        if stderr.contains("no rollout found") {
            return Some(Ended::with(TurnEnd::SessionLost));
        }
        let never_began = self.session.is_empty() && code.is_some();
        self.ended
            .take()
            .or_else(|| never_began.then(|| self.turn.unavailable(Cause::Unusable, None, stderr)))
    }
}

impl Reader {
    fn added(&self, usage: &Value) -> Tokens {
        let file = self.counts.join(files::short_hash(self.session.as_bytes()));
        let before: Value = files::read_json(&file).unwrap_or_default();
        // If this fails, the next turn is counted too high, which is the safe side.
        files::replace(&file, usage.to_string()).ok();
        let added = |kind: &str| count(&usage[kind]).saturating_sub(count(&before[kind]));
        let cache_read = added("cached_input_tokens");
        Tokens {
            input: added("input_tokens").saturating_sub(cache_read),
            output: added("output_tokens"),
            cache_read,
            ..Tokens::default()
        }
    }

    /// Its failures come only as words.
    fn failure(&self, said: &str, now: Timestamp) -> Ended {
        let lower = said.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let cause = match () {
            () if says(&["context window"]) => return Ended::with(TurnEnd::SessionLost),
            () if says(&["usage limit"]) => Cause::UsageLimit,
            () if says(&["quota exceeded"]) => Cause::Billing,
            () if says(&["status 401", "status 403"]) => Cause::Login,
            () if says(&[
                "429",
                "rate limit",
                "high demand",
                "status 5",
                "at capacity",
                "connection failed",
            ]) =>
            {
                Cause::Busy
            }
            () => Cause::Unusable,
        };
        self.turn.unavailable(cause, reset_time(said, now, &self.zone), said)
    }
}

/// It prints a local time with no seconds, and the date only if that is not today.
fn reset_time(said: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let when = said.rsplit_once("ry again at ")?.1.trim_end_matches('.');
    let when = ["st,", "nd,", "rd,", "th,"]
        .iter()
        .fold(when.to_owned(), |when, suffix| when.replace(suffix, ","));
    let today = |time| zone.to_datetime(now).date().to_datetime(time);
    let local = DateTime::strptime("%b %d, %Y %I:%M %p", &when)
        .or_else(|_| Time::strptime("%I:%M %p", &when).map(today));
    zone.to_timestamp(local.ok()?).ok()?.checked_add(SignedDuration::from_mins(1)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reset_times_are_local_and_rounded_up() {
        let (now, zone) =
            ("2027-01-04T12:00Z".parse().unwrap(), TimeZone::get("Europe/Madrid").unwrap());
        for (said, resets) in [
            ("You’ve hit your usage limit. Try again at 3:08 PM.", "2027-01-04T14:09Z"),
            ("Purchase more credits or try again at Jan 7th, 2027 11:08 PM.", "2027-01-07T22:09Z"),
            ("Try again at Aug 1st, 2027 12:00 AM.", "2027-07-31T22:01Z"),
            ("You’ve hit your usage limit. Try again later.", ""),
        ] {
            assert_eq!(reset_time(said, now, &zone), resets.parse().ok(), "{said}");
        }
    }
}
