//! The part of the user's environment that workers get.
//!
//! It is an allow list: a variable that midwatch does not know to be harmless stays behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::secrets::is_secret;

pub type Variables = BTreeMap<String, String>;

const NAMES: &str = "HOME USER LOGNAME SHELL LANG LANGUAGE TZ CC CXX AR LD GOROOT GOPROXY GOPRIVATE \
    GONOSUMDB GOSUMDB GOTOOLCHAIN SDKROOT DEVELOPER_DIR HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY \
    GIT_SSL_CAINFO GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM NODE_OPTIONS NODE_EXTRA_CA_CERTS";
const PREFIXES: &str = "LC_ RUST CARGO_ NPM_CONFIG_ YARN_ PNPM_ COREPACK_ NVM_ VOLTA_ PIP_ UV_ PYTHON \
    PYENV_ CONDA_ ASDF_ MISE_ NIX_ CGO_ JAVA_ SSL_CERT_ GIT_AUTHOR_ GIT_COMMITTER_";
const SUFFIXES: &str = "PATH _HOME _ROOT FLAGS _CA_BUNDLE";
/// Within those families, these would tie a worker to the caller's shell or to a read-only folder.
const LEFT_BEHIND: &str = "MIDWATCH_ CLAUDE CARGO_TARGET_DIR CARGO_BUILD_TARGET_DIR CARGO_PKG_ \
    CARGO_MANIFEST_ CARGO_MAKEFLAGS MAKEFLAGS MFLAGS RUSTC_WRAPPER UV_PROJECT_ENVIRONMENT \
    GIT_EXEC_PATH NPM_CONFIG_LOCAL_PREFIX GIT_AUTHOR_DATE GIT_COMMITTER_DATE";

/// What `run` captures for a project, so that one daemon can serve different toolchains.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// For git, `setup`, checks and the agent.
    pub tools: Variables,
    /// For the agent's own process only: its provider and login.
    pub provider: Variables,
    /// For `setup` only: the logins of private package registries.
    pub registries: Variables,
    /// For signing a merge.
    pub signing: Variables,
    /// For notifications only: the desktop, and the variables that webhooks name.
    #[serde(default)]
    pub notifying: Variables,
    /// For `gh`, and for git when it talks to a remote.
    #[serde(default)]
    pub github: Variables,
    pub tmux: PathBuf,
}

pub fn current() -> Variables {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    std::env::vars_os().filter_map(text).collect()
}

pub fn for_tools(all: &Variables) -> Variables {
    let wanted = |name: &str| {
        let name = name.to_ascii_uppercase();
        let known = NAMES.split(' ').any(|known| name == known)
            || PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
            || SUFFIXES.split(' ').any(|suffix| name.ends_with(suffix));
        known && !is_secret(&name) && !LEFT_BEHIND.split(' ').any(|prefix| name.starts_with(prefix))
    };
    all.iter().filter(|(name, _)| wanted(name)).map(|(k, v)| (k.clone(), v.clone())).collect()
}

pub fn for_registries(all: &Variables) -> Variables {
    let prefixes = [
        "NPM_",
        "NODE_AUTH_",
        "YARN_NPM_",
        "CARGO_REGISTRIES_",
        "UV_INDEX_",
        "PIP_",
        "POETRY_HTTP_BASIC_",
    ];
    let wanted = |name: &str| {
        is_secret(name)
            && prefixes.iter().any(|prefix| name.to_ascii_uppercase().starts_with(prefix))
    };
    all.iter().filter(|(name, _)| wanted(name)).map(|(k, v)| (k.clone(), v.clone())).collect()
}

/// With nobody present, a signer is given no way to ask for a passphrase, so it fails at once.
pub fn for_signing(all: &Variables, person_is_present: bool) -> Variables {
    let prompts = [
        "GPG_TTY",
        "TERM",
        "DISPLAY",
        "WAYLAND_DISPLAY",
        "DBUS_SESSION_BUS_ADDRESS",
        "SSH_ASKPASS",
    ];
    let names =
        ["SSH_AUTH_SOCK", "GNUPGHOME"].iter().chain(prompts.iter().filter(|_| person_is_present));
    let mut signing: Variables = [("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]
        .map(|(k, v)| (k.into(), v.into()))
        .into();
    signing.extend(
        nix::unistd::ttyname(std::io::stdin())
            .ok()
            .filter(|_| person_is_present)
            .map(|tty| ("GPG_TTY".into(), tty.display().to_string())),
    );
    signing.extend(names.filter_map(|name| Some((name.to_string(), all.get(*name)?.clone()))));
    signing
}

pub fn for_github(all: &Variables) -> Variables {
    named(
        all,
        "GH_TOKEN GITHUB_TOKEN GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN GH_HOST GH_CONFIG_DIR \
 DBUS_SESSION_BUS_ADDRESS SSH_AUTH_SOCK GIT_SSH GIT_SSH_COMMAND",
    )
}

/// Those of these space-separated names that are set.
pub fn named(all: &Variables, names: &str) -> Variables {
    names
        .split(' ')
        .filter_map(|name| {
            Some((name.into(), all.get(name).filter(|value| !value.is_empty())?.clone()))
        })
        .collect()
}

pub fn zone(variables: &Variables) -> TimeZone {
    variables.get("TZ").and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system)
}

/// Finds a program on the given PATH. `install` completes the hint "install it: …".
pub fn find_program(
    name: &str,
    variables: &Variables,
    folder: &Path,
    install: &str,
) -> Result<PathBuf, Problem> {
    which::which_in(name, variables.get("PATH"), folder).map_err(|_| {
        Problem::new(format!("`{name}` was not found on PATH"), format!("install it: {install}"))
    })
}

impl Environment {
    /// A path from the config: `~` is the user's home, and a relative one starts at `root`.
    pub fn expand(&self, path: &Path, root: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.user_home().join(rest),
            Err(_) => root.join(path),
        }
    }

    pub fn zone(&self) -> TimeZone {
        zone(&self.tools)
    }

    pub fn user_home(&self) -> PathBuf {
        self.tools.get("HOME").map_or("/", String::as_str).into()
    }
}

/// Points package managers at `cache`, since their usual folders are read-only in the sandbox.
pub fn cache_variables(cache: &Path) -> Variables {
    let folders = [
        ("XDG_CACHE_HOME", "xdg"),
        ("CARGO_HOME", "cargo"),
        ("npm_config_cache", "npm"),
        ("PNPM_HOME", "pnpm"),
        ("YARN_GLOBAL_FOLDER", "yarn"),
        ("YARN_CACHE_FOLDER", "yarn-cache"),
        ("PIP_CACHE_DIR", "pip"),
        ("UV_CACHE_DIR", "uv"),
        ("GOPATH", "go"),
        ("GOCACHE", "go-build"),
    ];
    folders.map(|(name, folder)| (name.into(), cache.join(folder).display().to_string())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toolchains_pass_and_secrets_do_not() {
        let kept = ["JAVA_HOME", "PATH", "PIP_INDEX_URL", "RUSTFLAGS", "https_proxy"];
        let dropped = [
            "ANTHROPIC_API_KEY",
            "CARGO_REGISTRY_TOKEN",
            "DATABASE_URL",
            "GH_TOKEN",
            "GIT_DIR",
            "MIDWATCH_HOME",
            "SSH_AUTH_SOCK",
            "TMUX",
            "npm_config__authToken",
            "UV_INDEX_X_PASSWORD",
        ];
        let all = kept.iter().chain(&dropped).map(|name| (name.to_string(), "x".into())).collect();
        assert_eq!(for_tools(&all).into_keys().collect::<Vec<_>>(), kept);
    }
}
