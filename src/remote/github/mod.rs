//! GitHub's API, through the user's own `gh` and its login.

mod ci;
pub mod events;
mod graphql;
mod issues;
mod pulls;
mod repository;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::process::Command;

use crate::host::environment::{Variables, find_program};
use crate::host::process;
use crate::problem::Problem;
use crate::runner::protocol::Site;
use crate::text;
pub use issues::IssueName;
pub use pulls::{Sighting, Wanted};
pub use repository::Repository;
pub use trust::{Trust, data};

pub const INSTALL: &str = "apt install gh, or brew install gh";
/// In all that midwatch posts, so that it never takes its own words for work.
pub const OWN_MARK: &str = "<!-- posted by midwatch -->";
const PATIENCE: Duration = Duration::from_secs(25);
/// gh's exit code when it has no login.
const NO_LOGIN: i32 = 4;

#[derive(Debug, Clone)]
pub struct GitHub {
    program: PathBuf,
    variables: Variables,
    pub repository: Repository,
}

/// Why a call did not succeed.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub why: String,
    /// Absent when GitHub did not answer.
    pub status: Option<u16>,
    pub retry_after: Option<SignedDuration>,
}

struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Fault {}

impl Fault {
    pub fn may_pass(&self) -> bool {
        self.retry_after.is_some() || self.status.is_none_or(|status| status >= 500)
    }

    /// For a command, whose user can try again.
    pub fn into_problem(self) -> Problem {
        let hint = match self.retry_after {
            Some(wait) => format!(
                "run it again after {}",
                text::local_time(Timestamp::now() + wait, "%H:%M:%S")
            ),
            None if self.may_pass() => "check the network, and run it again".into(),
            None => "see `gh auth status`, and `github.repo` in midwatch.yaml".into(),
        };
        Problem::new(self.why, hint)
    }

    fn refused(why: String) -> Fault {
        Fault { why, status: Some(404), retry_after: None }
    }

    fn unanswered(why: impl std::fmt::Display) -> Fault {
        Fault { why: text::one_line(&format!("{why:#}"), 300), status: None, retry_after: None }
    }
}

impl GitHub {
    pub async fn of(site: &Site) -> Result<GitHub> {
        let environment = &site.captured.environment;
        let program = find_program("gh", &environment.tools, &site.location.root, INSTALL)?;
        let mut variables = environment.tools.clone();
        variables.extend(environment.github.clone());
        Ok(GitHub { program, variables, repository: Repository::of(site).await? })
    }

    /// `path` starts at the repository, unless it starts with a slash.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<T, Fault> {
        self.call(method, path, body).await?.json()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Fault> {
        self.send("GET", path, &Value::Null).await
    }

    /// A log. Newer versions of gh print one that holds colour codes only when asked to.
    async fn download(&self, path: &str) -> Result<String, Fault> {
        match self.call_with(&["--allow-escape-sequences"], "GET", path, &Value::Null).await {
            Err(fault) if fault.why.contains("unknown flag") => {
                self.call("GET", path, &Value::Null).await
            }
            answer => answer,
        }
        .map(|answer| answer.body)
    }

    async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Answer, Fault> {
        self.call_with(&[], method, path, body).await
    }

    async fn call_with(
        &self,
        flags: &[&str],
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<Answer, Fault> {
        let Repository { host, owner, name } = &self.repository;
        let path = path
            .strip_prefix('/')
            .map_or_else(|| format!("repos/{owner}/{name}/{path}"), String::from);
        let mut command = Command::new(&self.program);
        command.args([
            "api",
            "--include",
            "--hostname",
            host,
            "--method",
            method,
            path.trim_end_matches('/'),
        ]);
        // All outside text goes by stdin, where gh reads no flag, file name or placeholder into it.
        command.args(["--input", "-"].iter().filter(|_| !body.is_null()));
        command.args(flags).env_clear().envs(&self.variables).current_dir("/").kill_on_drop(true);
        command
            .env("GH_PROMPT_DISABLED", "1")
            .env("GH_NO_UPDATE_NOTIFIER", "1")
            .env("GH_TELEMETRY", "0");
        let output = tokio::time::timeout(
            PATIENCE,
            process::output(&mut command, body.to_string().as_bytes()),
        )
        .await;
        let output = output
            .map_err(|_| Fault::unanswered("GitHub did not answer"))?
            .map_err(Fault::unanswered)?;
        let log_in = format!("gh is not logged in to {host}. Run: gh auth login");
        match Answer::read(&String::from_utf8_lossy(&output.stdout)) {
            Some(Answer { status: 401, .. }) => {
                Err(Fault { why: log_in, status: Some(401), retry_after: None })
            }
            Some(answer) if answer.status >= 300 => Err(answer.fault()),
            // gh fails when a query has errors beside its data.
            Some(answer) if output.status.success() || path == "graphql" => Ok(answer),
            _ if output.status.code() == Some(NO_LOGIN) => {
                Err(Fault { why: log_in, status: Some(401), retry_after: None })
            }
            _ => Err(Fault::unanswered(format!(
                "gh failed: {}",
                String::from_utf8_lossy(&output.stderr)
            ))),
        }
    }
}

impl Answer {
    fn read(printed: &str) -> Option<Answer> {
        let (head, body) = printed.split_once("\r\n\r\n")?;
        let status = head.split(' ').nth(1)?.trim().get(..3)?.parse().ok()?;
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers =
            headers.map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect();
        Some(Answer { status, headers, body: body.into() })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let body = if self.body.trim().is_empty() { "null" } else { &self.body };
        serde_json::from_str(body)
            .map_err(|error| Fault::unanswered(format!("GitHub's answer cannot be read: {error}")))
    }

    fn fault(&self) -> Fault {
        let (body, now): (Value, _) = (self.json().unwrap_or_default(), Timestamp::now());
        let details =
            body["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let said: Vec<_> =
            [&body["message"]].into_iter().chain(details).filter_map(Value::as_str).collect();
        let reset = self
            .header("x-ratelimit-reset")
            .filter(|_| self.header("x-ratelimit-remaining") == Some("0"));
        let reset = reset
            .and_then(|time| Timestamp::from_second(time.parse().ok()?).ok())
            .map(|time| now.duration_until(time));
        // A secondary limit may give no time, and GitHub then asks for a minute at least.
        let is_limit = self.status == 429 || said.iter().any(|said| said.contains("rate limit"));
        let stated = self.header("retry-after").and_then(|header| super::retry_after(header, now));
        Fault {
            why: text::one_line(
                &format!("GitHub answered {}: {}", self.status, said.join(". ")),
                400,
            ),
            status: Some(self.status),
            retry_after: stated.or(reset).or(is_limit.then_some(SignedDuration::from_mins(1))),
        }
    }
}
