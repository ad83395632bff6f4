//! Which repository on GitHub a project is.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::runner::protocol::Site;

const USUAL_HOST: &str = "github.com";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub host: String,
    pub owner: String,
    pub name: String,
}

impl Repository {
    pub async fn of(site: &Site) -> Result<Repository> {
        let hint = "add it with `git remote add origin URL`, or set `github.repo: OWNER/NAME` in midwatch.yaml";
        let named = match &site.config.github.repo {
            Some(named) => Some(named.clone()),
            None => site.git()?.remote_url(&site.config.github.remote).await?,
        };
        let found = named.as_deref().and_then(Repository::parse);
        Ok(found.ok_or_else(|| Problem::new("the project has no remote on GitHub", hint))?)
    }

    pub fn is(&self, other: &Repository) -> bool {
        self.host == other.host && self.to_string().eq_ignore_ascii_case(&other.to_string())
    }

    /// From a remote's URL in any of git's forms, or from `[HOST/]OWNER/NAME`.
    pub fn parse(text: &str) -> Option<Repository> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
        let parts: Vec<&str> =
            rest.trim_end_matches('/').trim_end_matches(".git").split(['/', ':']).collect();
        let (host, owner, name) = match parts[..] {
            [owner, name] if scheme.is_empty() && !rest.contains(':') => (USUAL_HOST, owner, name),
            [host, owner, name] => (host, owner, name),
            [host, port, owner, name] if port.parse::<u16>().is_ok() => (host, owner, name),
            _ => return None,
        };
        let is_plain = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        // People with two accounts name GitHub by an alias in their SSH config.
        let is_alias = ["github", "ssh.github.com", "www.github.com"].contains(&host)
            || host.starts_with("github-")
            || host.starts_with("github.com-");
        let host = if is_alias { USUAL_HOST } else { host }.to_ascii_lowercase();
        (is_plain(&host) && is_plain(owner) && is_plain(name)).then(|| Repository {
            host,
            owner: owner.into(),
            name: name.into(),
        })
    }
}

impl std::fmt::Display for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_read_from_each_form_of_address() {
        let read = |text| Repository::parse(text).map(|found| format!("{}/{found}", found.host));
        for text in [
            "o/r.js",
            "https://user:token@github.com/o/r.js.git",
            "git@github.com:o/r.js.git",
            "ssh://git@ssh.github.com:443/o/r.js/",
            "git@github-work:o/r.js",
        ] {
            assert_eq!(read(text).as_deref(), Some("github.com/o/r.js"), "{text}");
        }
        assert_eq!(read("code.example.com/o/r").as_deref(), Some("code.example.com/o/r"));
        for text in ["/srv/r.git", "../r.git", "file:///srv/r", "host:r.git", "o/{repo}", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
