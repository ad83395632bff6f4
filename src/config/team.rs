//! `roles`, `triggers`, `http` and `slack`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::notify::Cron;
use super::yaml::{TextOr, one_or_many, suggest};
use super::{Config, Dollars, Duration, Profile};
use crate::engine::{self, Pipeline, Target, Team};
use crate::problem::Problem;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub instructions: String,
    pub dir: Option<PathBuf>,
    model: String,
    pub permissions: Option<Profile>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub allowed_tools: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub hands_to: Vec<String>,
    pub queues: bool,
    mode: Residence,
    release_after: Duration,
    hand_over_after: Duration,
    max_compactions: NonZeroU32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Residence {
    Hybrid,
    Resident,
    PerTask,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    #[schemars(with = "Option<String>")]
    cron: Option<Cron>,
    timezone: Option<String>,
    pub webhook: bool,
    pub github: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub actions: Vec<String>,
    pub command: Option<String>,
    pub poll: Option<Duration>,
    role: Option<String>,
    pub pipeline: Option<String>,
    meeting: Option<Meeting>,
    task: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Meeting {
    roles: Vec<String>,
    summary: String,
    deadline: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chains {
    max_hops: u32,
    usd: Dollars,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub port: u16,
    pub bind: IpAddr,
    pub token_env: String,
    pub github_secret_env: String,
    pub per_minute: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Slack {
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub users: Vec<String>,
    pub router: Option<String>,
    pub channel: Option<String>,
    #[serde(alias = "summarize")]
    summarise: bool,
    pub app_token_env: String,
    pub bot_token_env: String,
    pub api: String,
}

impl Default for Role {
    fn default() -> Role {
        Role {
            instructions: String::new(),
            dir: None,
            model: "sonnet".into(),
            permissions: None,
            allowed_tools: Vec::new(),
            hands_to: Vec::new(),
            queues: false,
            mode: Residence::Hybrid,
            release_after: Duration(SignedDuration::from_hours(2)),
            hand_over_after: Duration(SignedDuration::from_hours(12)),
            max_compactions: const { NonZeroU32::new(5).unwrap() },
        }
    }
}

impl Default for Chains {
    fn default() -> Chains {
        Chains { max_hops: 20, usd: Dollars(50.0) }
    }
}

impl Default for Http {
    fn default() -> Http {
        let (token_env, github_secret_env) =
            ("MIDWATCH_TOKEN".into(), "GITHUB_WEBHOOK_SECRET".into());
        Http {
            port: 8787,
            bind: Ipv4Addr::LOCALHOST.into(),
            token_env,
            github_secret_env,
            per_minute: 2000,
        }
    }
}

impl Default for Slack {
    fn default() -> Slack {
        let (app_token_env, bot_token_env, api) =
            ("SLACK_APP_TOKEN".into(), "SLACK_BOT_TOKEN".into(), "https://slack.com/api".into());
        Slack {
            users: Vec::new(),
            router: None,
            channel: None,
            summarise: false,
            app_token_env,
            bot_token_env,
            api,
        }
    }
}

impl Trigger {
    pub fn takes_github_hooks(&self) -> bool {
        self.github.is_some() && self.poll.is_none()
    }

    fn check(&self, config: &Config) -> Result<(), Problem> {
        let count = |given: &[bool]| given.iter().filter(|is_given| **is_given).count();
        let faults = [
            (
                count(&[
                    self.cron.is_some(),
                    self.webhook,
                    self.github.is_some(),
                    self.command.is_some(),
                ]) != 1,
                "give it one of `cron`, `webhook`, `github` and `command`",
            ),
            (
                count(&[self.role.is_some(), self.pipeline.is_some(), self.meeting.is_some()]) != 1,
                "give it one of `role`, `pipeline` and `meeting`",
            ),
            (self.task.trim().is_empty(), "say what to do in `task`"),
            (
                self.timezone.as_ref().is_some_and(|name| TimeZone::get(name).is_err()),
                "write `timezone` like Europe/Berlin",
            ),
            (
                self.poll.is_some() && (self.cron.is_some() || self.webhook),
                "`poll` goes only with `github` or `command`",
            ),
            (
                (self.webhook || self.takes_github_hooks()) && config.http.is_none(),
                "a webhook needs `http: {port: 8787}`. GitHub can also be polled: `poll: 5m`",
            ),
            (
                self.meeting.as_ref().is_some_and(|meeting| meeting.roles.is_empty()),
                "list the meeting's `roles`",
            ),
        ];
        if let Some((_, hint)) = faults.iter().find(|(holds, _)| *holds) {
            return Err(Problem::new("it cannot work as it is written", *hint));
        }
        // GitHub keeps adding events, so only a near miss is refused.
        let common = [
            "issues",
            "issue_comment",
            "pull_request",
            "pull_request_review",
            "push",
            "release",
            "workflow_run",
        ];
        if let Some(event) = &self.github
            && let Some(meant) = common.iter().find(|name| {
                *name != event && strsim::levenshtein(name, &event.to_lowercase()) <= 1
            })
        {
            return Err(Problem::new(
                format!("GitHub has no event `{event}`"),
                format!("did you mean `{meant}`?"),
            ));
        }
        self.pipeline.iter().try_for_each(|name| config.build_pipeline(name).map(drop))?;
        let invited =
            self.meeting.iter().flat_map(|meeting| meeting.roles.iter().chain([&meeting.summary]));
        self.role.iter().chain(invited).try_for_each(|name| config.role(name).map(drop))
    }
}

impl Config {
    pub fn role(&self, name: &str) -> Result<&Role, Problem> {
        let hint = || {
            if self.roles.is_empty() {
                "add it under `roles` in midwatch.yaml".into()
            } else {
                suggest(name, &Vec::from_iter(self.roles.keys()))
            }
        };
        self.roles
            .get(name)
            .ok_or_else(|| Problem::new(format!("there is no role `{name}`"), hint()))
    }

    pub fn role_pipeline(&self, name: &str) -> Result<Pipeline, Problem> {
        Ok(Pipeline::of_role(name, &self.role(name)?.model))
    }

    /// The variables that hold the listener's secrets.
    pub fn listener_variables(&self) -> Vec<&String> {
        let signs = self.triggers.values().any(Trigger::takes_github_hooks);
        let http = self
            .http
            .iter()
            .flat_map(|http| [Some(&http.token_env), signs.then_some(&http.github_secret_env)])
            .flatten();
        http.chain(self.slack.iter().flat_map(|slack| [&slack.app_token_env, &slack.bot_token_env]))
            .collect()
    }

    pub fn uses(&self, profile: Profile) -> bool {
        self.permissions == profile
            || self.roles.values().any(|role| role.permissions == Some(profile))
    }

    pub fn needs_listener(&self) -> bool {
        self.http.is_some()
            || self.slack.is_some()
            || self
                .triggers
                .values()
                .any(|trigger| trigger.poll.is_some() || trigger.command.is_some())
    }

    pub(super) fn check_team(&self) -> Result<(), Problem> {
        let within = |place: String| {
            move |problem: Problem| {
                Problem::new(format!("{place}: {}", problem.cause), problem.hint)
            }
        };
        for name in self.roles.keys().chain(self.triggers.keys()) {
            let hint =
                "write it in lower case with hyphens and at most 30 letters, such as month-end";
            super::tasks::alias(name).ok().filter(|name| name.len() <= 30).ok_or_else(|| {
                Problem::new(format!("`{name}` cannot name a role or a trigger"), hint)
            })?;
        }
        for (name, role) in &self.roles {
            if role.instructions.trim().is_empty() {
                return Err(Problem::new(
                    format!("role `{name}` has no `instructions`"),
                    "say what its job is",
                ));
            }
            role.hands_to
                .iter()
                .try_for_each(|other| self.role(other).map(drop))
                .map_err(within(format!("role `{name}`")))?;
        }
        for (name, trigger) in &self.triggers {
            trigger.check(self).map_err(within(format!("trigger `{name}`")))?;
        }
        let Some(slack) = &self.slack else { return Ok(()) };
        let is_id = |id: &String| id.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
        if slack.users.is_empty() || !slack.users.iter().chain(&slack.channel).all(is_id) {
            return Err(Problem::new(
                "`slack.users` and `slack.channel` take ids, and `users` needs at least one",
                "copy them from Slack. They look like U024BE7LH and C024BE91L",
            ));
        }
        if slack.summarise && slack.router.is_none() {
            return Err(Problem::new(
                "`slack.summarise` is the router's job, and there is none",
                "set `slack.router`",
            ));
        }
        slack.router.iter().try_for_each(|name| self.role(name).map(drop))
    }

    /// A runner's copy of the config has no pipelines, and needs none of those here.
    pub fn team(&self, zone: &TimeZone, has_git: bool) -> Team {
        let role = |(name, role): (&String, &Role)| {
            let rests = match role.mode {
                Residence::Hybrid => Some(role.release_after.0),
                Residence::Resident => None,
                Residence::PerTask => Some(SignedDuration::ZERO),
            };
            let (pipeline, hands_to) =
                (Arc::new(Pipeline::of_role(name, &role.model)), role.hands_to.clone());
            (
                name.clone(),
                engine::Role {
                    pipeline,
                    hands_to,
                    queues: role.queues,
                    rests,
                    max_age: role.hand_over_after.0,
                    max_compactions: role.max_compactions.get(),
                },
            )
        };
        let trigger = |(name, trigger): (&String, &Trigger)| {
            let target = match (&trigger.role, trigger.meeting.clone()) {
                (Some(role), _) => Target::Role(role.clone()),
                (_, Some(Meeting { roles, summary, deadline })) => Target::Meeting {
                    roles,
                    summary,
                    deadline: deadline.map_or(SignedDuration::from_mins(30), |length| length.0),
                },
                (None, None) => Target::Pipeline(Arc::new(
                    self.build_pipeline(trigger.pipeline.as_ref()?).ok()?,
                )),
            };
            let zone = trigger
                .timezone
                .as_ref()
                .and_then(|name| TimeZone::get(name).ok())
                .unwrap_or_else(|| zone.clone());
            Some((
                name.clone(),
                engine::Trigger {
                    schedule: trigger.cron.clone().map(|cron| cron.in_zone(zone)),
                    target,
                    task: trigger.task.clone(),
                },
            ))
        };
        let queues = has_git && self.roles.values().any(|role| role.queues)
            || self.triggers.values().any(|trigger| trigger.pipeline.is_some());
        Team {
            roles: self.roles.iter().map(role).collect::<BTreeMap<_, _>>(),
            triggers: self.triggers.iter().filter_map(trigger).collect(),
            pipeline: queues
                .then(|| self.build_pipeline(&self.pipeline).ok().map(Arc::new))
                .flatten(),
            max_hops: self.chains.max_hops,
            chain_usd: self.chains.usd.0,
            has_slack: self.slack.is_some(),
            slack_channel: self.slack.as_ref().and_then(|slack| slack.channel.clone()),
            summariser: self
                .slack
                .as_ref()
                .filter(|slack| slack.summarise)
                .and_then(|slack| slack.router.clone()),
        }
    }
}
