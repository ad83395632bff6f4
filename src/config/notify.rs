//! `notify`, and the user-wide `config.yaml` that holds its defaults.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use croner::parser::{CronParser, Seconds, Year};
use etcetera::BaseStrategy;
use jiff::SignedDuration;
use jiff::tz::TimeZone;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::Padding;
use super::yaml::{self, TextOr, or_default};
use crate::engine::{Routing, Schedule, Topic};
use crate::host::environment::Variables;
use crate::problem::Problem;

const FOLD: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserConfig {
    #[serde(deserialize_with = "or_default")]
    pub notify: Notify,
}

/// A key that a project leaves out is taken from the user's file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    enabled: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    events: BTreeMap<Topic, bool>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<Webhook>>>")]
    webhooks: Option<Vec<Webhook>>,
    desktop: Option<bool>,
    command: Option<String>,
    github_issue: Option<bool>,
    fold: Option<Padding>,
    #[schemars(with = "Option<String>")]
    digest: Option<Cron>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<WebhookEntry>")]
pub struct Webhook(WebhookEntry);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct WebhookEntry {
    url: Option<String>,
    url_env: Option<String>,
    token_env: Option<String>,
    format: Option<Format>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Generic,
    Slack,
    Discord,
    Ntfy,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Channel {
    Webhook(Webhook),
    Desktop,
    Command(String),
    GithubIssue,
}

/// Five cron fields, or a daily time such as `07:00`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cron(croner::Cron);

impl UserConfig {
    pub fn file() -> Result<PathBuf> {
        Ok(etcetera::base_strategy::choose_native_strategy()?
            .config_dir()
            .join("midwatch/config.yaml"))
    }

    pub fn read(file: &Path) -> Result<UserConfig, Problem> {
        let text = file.exists().then(|| super::read_text(file, super::MAX_BYTES)).transpose()?;
        Ok(yaml::parse::<Option<_>>(&text.unwrap_or_default(), file)?.unwrap_or_default())
    }
}

impl Notify {
    pub fn or(&self, user: &Notify) -> Notify {
        let (own, user) = (self.clone(), user.clone());
        Notify {
            enabled: own.enabled.or(user.enabled),
            events: user.events.into_iter().chain(own.events).collect(),
            webhooks: own.webhooks.or(user.webhooks),
            desktop: own.desktop.or(user.desktop),
            command: own.command.or(user.command),
            github_issue: own.github_issue.or(user.github_issue),
            fold: own.fold.or(user.fold),
            digest: own.digest.or(user.digest),
        }
    }

    /// By names that stay the same when the list is reordered.
    pub fn channels(&self, has_desktop: bool) -> Vec<(String, Channel)> {
        let webhooks = self.webhooks().map(|hook| (hook.name(), Channel::Webhook(hook.clone())));
        let command = self.command.clone().filter(|command| !command.trim().is_empty());
        let others = [
            ("desktop", (has_desktop && self.desktop != Some(false)).then_some(Channel::Desktop)),
            ("command", command.map(Channel::Command)),
            ("GitHub issue", (self.github_issue == Some(true)).then_some(Channel::GithubIssue)),
        ];
        let others = others.into_iter().filter_map(|(name, channel)| Some((name.into(), channel?)));
        webhooks.chain(others).filter(|_| self.enabled != Some(false)).collect()
    }

    pub fn webhooks(&self) -> impl Iterator<Item = &Webhook> {
        self.webhooks.iter().flatten().filter(|_| self.enabled != Some(false))
    }

    pub fn routing(&self, has_desktop: bool, zone: TimeZone) -> Routing {
        Routing {
            channels: self.channels(has_desktop).into_iter().map(|(name, _)| name).collect(),
            muted: self.events.iter().filter(|(_, on)| !**on).map(|(topic, _)| *topic).collect(),
            fold: self.fold.map_or(FOLD, |fold| fold.0),
            digest: self.digest.clone().map(|cron| cron.in_zone(zone)),
        }
    }
}

impl Webhook {
    /// Safe to log.
    fn name(&self) -> String {
        let Some(url) = self.0.url.as_deref().and_then(|url| web_address(url).ok()) else {
            return format!("webhook ${}", self.0.url_env.as_deref().unwrap_or_default());
        };
        format!(
            "webhook {} ({})",
            url.host_str().unwrap_or_default(),
            &crate::host::files::short_hash(url.as_str().as_bytes())[..6]
        )
    }

    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.0.url_env.iter().chain(&self.0.token_env)
    }

    /// All of it that no log may hold.
    pub fn secrets(&self, variables: &Variables) -> Vec<String> {
        self.variables()
            .filter_map(|name| variables.get(name))
            .chain(&self.0.url)
            .cloned()
            .collect()
    }

    /// Its address, its format and its bearer token.
    pub fn resolve(&self, variables: &Variables) -> Result<(Url, Format, Option<String>), Problem> {
        let value = |name: &String| {
            let unset = || {
                Problem::new(
                    format!("`notify` names the variable {name}, which is not set"),
                    "export it, then run the command again",
                )
            };
            variables
                .get(name)
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
                .ok_or_else(unset)
        };
        let text = self.0.url_env.as_ref().map(value).transpose()?.or(self.0.url.clone());
        let url = web_address(&text.unwrap_or_default())
            .map_err(|cause| Problem::new(cause, "correct the variable that `url_env` names"))?;
        let format = self.0.format.unwrap_or(match url.host_str().unwrap_or_default() {
            "hooks.slack.com" => Format::Slack,
            "discord.com" | "discordapp.com" | "ptb.discord.com" | "canary.discord.com" => {
                Format::Discord
            }
            "ntfy.sh" => Format::Ntfy,
            _ => Format::Generic,
        });
        Ok((url, format, self.0.token_env.as_ref().map(value).transpose()?))
    }
}

fn one_or_many<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<Webhook>>, D::Error> {
    Ok(match Option::<TextOr<Vec<Webhook>>>::deserialize(deserializer)? {
        None => None,
        Some(TextOr::Text(url)) => {
            Some(vec![Webhook::try_from(TextOr::Text(url)).map_err(serde::de::Error::custom)?])
        }
        Some(TextOr::Full(many)) => Some(many),
    })
}

fn web_address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("a webhook's address must be a whole http or https URL")
}

impl TryFrom<TextOr<WebhookEntry>> for Webhook {
    type Error = &'static str;

    fn try_from(entry: TextOr<WebhookEntry>) -> Result<Webhook, &'static str> {
        let entry = match entry {
            TextOr::Text(url) => WebhookEntry { url: Some(url), ..WebhookEntry::default() },
            TextOr::Full(entry) => entry,
        };
        if entry.url.is_some() == entry.url_env.is_some() {
            return Err("a webhook needs one of `url` and `url_env`");
        }
        let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !entry.url_env.iter().chain(&entry.token_env).all(is_name) {
            return Err("`url_env` and `token_env` take a variable's name, with no `$`");
        }
        entry.url.as_deref().map(web_address).transpose()?;
        Ok(Webhook(entry))
    }
}

impl Cron {
    pub fn in_zone(self, zone: TimeZone) -> Box<Schedule> {
        Box::new(Schedule { cron: self.0, zone })
    }
}

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(text: String) -> Result<Cron, String> {
        let daily = jiff::civil::Time::strptime("%H:%M", text.trim());
        let fields =
            daily.map_or(text.clone(), |time| format!("{} {} * * *", time.minute(), time.hour()));
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let comes = |cron: &croner::Cron| {
            Schedule { cron: cron.clone(), zone: TimeZone::UTC }
                .after(jiff::Timestamp::UNIX_EPOCH)
                .is_some()
        };
        parser.parse(&fields).ok().filter(comes).map(Cron).ok_or_else(|| format!("{text:?} is not a time that ever comes: write it like 07:00, or as five cron fields"))
    }
}

impl From<Cron> for String {
    fn from(cron: Cron) -> String {
        cron.0.to_string()
    }
}
