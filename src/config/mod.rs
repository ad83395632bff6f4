//! `midwatch.yaml`, pipelines and task files, parsed into checked types.

mod agents;
pub mod detect;
mod github;
mod limits;
mod notify;
mod pipelines;
pub mod playbook;
pub mod tasks;
mod team;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::io::Read;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Component, Path, PathBuf};

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Billing, Pipeline, Policy, Shipping, Step};
use crate::problem::Problem;
pub use agents::Agents;
pub use github::{GitHub, Sources};
pub use limits::{Budget, ContextLimit, Dollars, Duration, Timeouts};
pub use notify::{Channel, Format, Notify, UserConfig, Webhook};
pub use pipelines::with_red_step;
pub use team::{Http, Role, Slack, Trigger};
use yaml::{TextOr, one_or_many, or_default};
pub use yaml::{parse as parse_yaml, suggest};

pub const FILE_NAME: &str = "midwatch.yaml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub checks: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub setup: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub copy: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub teardown: Vec<String>,
    pub parallel_checks: NonZeroUsize,
    pub base: Option<String>,
    pub workers: NonZeroUsize,
    pub pipeline: String,
    /// Items carry their own pipeline, so a runner is never sent these.
    #[serde(skip_serializing, deserialize_with = "or_default")]
    pipelines: BTreeMap<String, Vec<TextOr<pipelines::StepEntry>>>,
    pub max_attempts: NonZeroU32,
    pub permissions: Profile,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub allowed_tools: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub sandbox: Sandbox,
    pub ship: Ship,
    #[serde(deserialize_with = "or_default")]
    pub budget: Budget,
    #[serde(deserialize_with = "or_default")]
    pub context: ContextLimit,
    pub gc_after: Duration,
    #[serde(deserialize_with = "or_default")]
    pub timeouts: Timeouts,
    #[serde(deserialize_with = "or_default")]
    pub agents: Agents,
    #[serde(deserialize_with = "or_default")]
    pub notify: Notify,
    #[serde(deserialize_with = "or_default")]
    pub github: GitHub,
    pub auto_merge: bool,
    pub layout: Layout,
    #[serde(deserialize_with = "or_default")]
    pub sources: Sources,
    pub playbook: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub roles: BTreeMap<String, Role>,
    #[serde(deserialize_with = "or_default")]
    pub triggers: BTreeMap<String, Trigger>,
    #[serde(deserialize_with = "or_default")]
    chains: team::Chains,
    pub http: Option<Http>,
    pub slack: Option<Slack>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    Sandbox,
    Auto,
    Allowlist,
    Bypass,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ship {
    Auto,
    Branch,
    Pr,
    Merge,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    pub allow_domains: Vec<String>,
    pub allow_write: Vec<PathBuf>,
    pub allow_read: Vec<PathBuf>,
    pub ports: Vec<u16>,
    pub unix_sockets: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    Windows,
    Split,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            checks: Vec::new(),
            setup: Vec::new(),
            copy: Vec::new(),
            env: BTreeMap::new(),
            teardown: Vec::new(),
            parallel_checks: const { NonZeroUsize::new(2).unwrap() },
            base: None,
            workers: const { NonZeroUsize::new(3).unwrap() },
            pipeline: "full".into(),
            pipelines: BTreeMap::new(),
            max_attempts: const { NonZeroU32::new(3).unwrap() },
            permissions: Profile::Sandbox,
            allowed_tools: Vec::new(),
            sandbox: Sandbox::default(),
            ship: Ship::Auto,
            budget: Budget::default(),
            context: ContextLimit::default(),
            gc_after: Duration(SignedDuration::from_hours(7 * 24)),
            timeouts: Timeouts::default(),
            agents: Agents::default(),
            notify: Notify::default(),
            github: GitHub::default(),
            auto_merge: false,
            layout: Layout::Windows,
            sources: Sources::default(),
            playbook: None,
            roles: BTreeMap::new(),
            triggers: BTreeMap::new(),
            chains: team::Chains::default(),
            http: None,
            slack: None,
        }
    }
}

impl Config {
    /// `root` is the project's folder, and only names the file in messages.
    /// Those in the files that `copy` names.
    pub fn copied_secrets(&self, root: &Path) -> Vec<String> {
        let copied = self.copy.iter().filter_map(|name| read_text(&root.join(name), 1 << 20).ok());
        copied.flat_map(|text| crate::secrets::in_file(&text)).collect()
    }

    pub fn parse(text: &str, root: &Path) -> Result<Config, Problem> {
        let path = root.join(FILE_NAME);
        let config = yaml::parse::<Option<Config>>(text, &path)?.unwrap_or_default();
        config.check().map_err(|problem| {
            Problem::new(format!("{}: {}", path.display(), problem.cause), problem.hint)
        })?;
        Ok(config)
    }

    fn check(&self) -> Result<(), Problem> {
        if self.checks.iter().chain(&self.setup).any(|command| command.trim().is_empty()) {
            return Err(Problem::new("a command in `checks` or `setup` is empty", "remove it"));
        }
        let inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        if let Some(path) = self.copy.iter().find(|path| !Path::new(path).components().all(inside))
        {
            let cause = format!("`copy` names {path}, which is outside the project");
            return Err(Problem::new(cause, "use a path relative to the project's folder"));
        }
        if self.context.hand_over_at() < 30_000 {
            let cause =
                "`context` would hand over before 30,000 tokens, which a session needs to start";
            return Err(Problem::new(cause, "raise `context.window` or `context.handoff_at`"));
        }
        if self.budget.weekly_share.0 == 0.0 || self.budget.reserve.0 == 1.0 {
            let hint = "set `weekly_share` above 0, and `reserve` below 1";
            return Err(Problem::new("`budget` leaves no quota to work with", hint));
        }
        if !self.pipelines.contains_key(&self.pipeline) && !pipelines::is_built_in(&self.pipeline) {
            self.build_pipeline(&self.pipeline)?;
        }
        self.pipelines.keys().try_for_each(|name| self.build_pipeline(name).map(drop))?;
        self.check_agents().and_then(|()| self.check_team())
    }

    pub fn build_pipeline(&self, name: &str) -> Result<Pipeline, Problem> {
        let mut pipeline = pipelines::build(name, &self.pipelines)?;
        pipeline.steps.iter_mut().for_each(|step| self.agents.assign(step));
        Ok(pipeline)
    }

    /// Of every pipeline.
    pub fn all_steps(&self) -> Result<Vec<Step>, Problem> {
        let names = self.pipelines.keys().map(String::as_str).chain(["full"]);
        Ok(names
            .map(|name| self.build_pipeline(name))
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flat_map(|pipeline| pipeline.steps)
            .collect())
    }

    pub fn playbook_file(&self, root: &Path) -> PathBuf {
        root.join(self.playbook.as_deref().unwrap_or(Path::new(playbook::FILE_NAME)))
    }

    pub fn policy(&self) -> Policy {
        Policy {
            workers: self.workers.get(),
            max_attempts: self.max_attempts.get(),
            checks: self.checks.clone(),
            budget: self.budget.for_engine(),
            billing: Billing::PerToken,
            parallel_checks: self.parallel_checks.get(),
            merges: self.ship == Ship::Merge,
            ship: Shipping {
                issues: matches!(self.ship, Ship::Auto | Ship::Pr),
                others: self.ship == Ship::Pr,
                auto_merge: self.auto_merge,
                ci_start: self.timeouts.ci_start.0,
                ci_limit: self.timeouts.ci.0,
            },
            has_playbook: false,
            team: Default::default(),
            agents: Default::default(),
            has_sources: self.sources.label.is_some()
                || self.sources.todos
                || self.sources.failing_checks,
            look_every: self.sources.every.0,
            notify: self.notify.routing(false, jiff::tz::TimeZone::UTC),
        }
    }
}

/// The text of the project's config file, if it has one.
pub fn read(root: &Path) -> Result<Option<String>, Problem> {
    let path = root.join(FILE_NAME);
    path.exists().then(|| read_text(&path, MAX_BYTES)).transpose()
}

/// Reads a UTF-8 file of at most `limit` bytes, without its byte order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String, Problem> {
    let name = path.display().to_string();
    let file = std::fs::File::open(path)
        .map_err(|error| Problem::new(format!("cannot open {name}: {error}"), "check the path"))?;
    read_limited(file, &name, limit)
}

pub fn read_limited(source: impl Read, name: &str, limit: u64) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes).map_err(|error| {
        Problem::new(format!("cannot read {name}: {error}"), "give a readable text file")
    })?;
    if bytes.len() as u64 > limit {
        let cause = format!("{name} is larger than the limit of {} MiB", limit >> 20);
        return Err(Problem::new(
            cause,
            "shorten it. Bulky text can go into a file in the repository, for the agent to read",
        ));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').into()),
        _ => Err(Problem::new(format!("{name} is not UTF-8 text"), "save it as UTF-8")),
    }
}
