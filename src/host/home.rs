//! Where midwatch keeps things.
//!
//! `state/` is hidden from agents and checks. Sockets and temporary folders live under `/tmp`,
//! because a socket's path may hold only about 100 bytes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};

use super::files::{create_private_dir, names_in, short_hash};
use crate::engine::{Item, ItemId, LaunchId};
use crate::problem::Problem;

pub const VARIABLE: &str = "MIDWATCH_HOME";

#[derive(Debug, Clone)]
pub struct Home {
    pub root: PathBuf,
    hash: String,
}

/// Names an item's folders. The random part keeps a new database out of an old one's worktrees.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ItemKey(pub String);

impl ItemKey {
    pub fn id(&self) -> Option<ItemId> {
        self.0.split_once('-')?.0.parse().ok()
    }

    pub fn of(item: &Item) -> ItemKey {
        ItemKey(match item.role() {
            // All of a role's messages share its runner, lock and log.
            Some(role) => format!("role-{}-{role}", item.project.0),
            None => format!("{}-{:08x}", item.id, item.spec.uuid.as_fields().0),
        })
    }
}

impl Home {
    pub fn from_env() -> Result<Home> {
        if let Some(root) = std::env::var_os(VARIABLE).filter(|root| !root.is_empty()) {
            return Home::at(Path::new(&root));
        }
        Home::at(&usual_root()?)
    }

    /// Tells this home's service from that of the usual one, whose name has none.
    pub fn suffix(&self) -> String {
        let is_usual =
            usual_root().is_ok_and(|root| root.canonicalize().is_ok_and(|root| root == self.root));
        if is_usual { String::new() } else { format!("-{}", &self.hash[..8]) }
    }

    /// Opens a home, and creates its folders if they are missing.
    pub fn at(root: &Path) -> Result<Home> {
        let hint = format!("set {VARIABLE} to a folder that you can write");
        let is_new = !root.exists();
        create_private_dir(&root.join("state"))
            .map_err(|e| Problem::new(format!("{e:#}"), &hint))?;
        if is_new {
            // Keeps a home that lies inside a repository out of its `git status`.
            std::fs::write(root.join(".gitignore"), "*\n")?;
        }
        let root = root.canonicalize()?;
        let Some(text) = root.to_str() else {
            bail!(Problem::new("the home's path is not UTF-8", hint))
        };
        let home = Home { hash: short_hash(text.as_bytes()), root };
        create_owned_dir(&Home::all_sockets())?;
        Ok(home)
    }

    /// Holds the sockets of all of this user's homes.
    pub fn all_sockets() -> PathBuf {
        shared_tmp().join(format!("midwatch-{}", nix::unistd::geteuid()))
    }

    pub fn sockets(&self) -> PathBuf {
        Home::all_sockets().join(&self.hash)
    }

    pub fn daemon_socket(&self) -> PathBuf {
        self.sockets().join("daemon")
    }

    pub fn tmux_socket(&self) -> PathBuf {
        self.sockets().join("tmux")
    }

    pub fn runner_socket(&self, launch: &LaunchId) -> PathBuf {
        self.sockets().join(&launch.0)
    }

    pub fn state(&self) -> PathBuf {
        self.root.join("state")
    }

    pub fn database(&self) -> PathBuf {
        self.state().join("state.db")
    }

    /// Locked by the daemon, and holds its pid until it stops in good order.
    pub fn daemon_lock(&self) -> PathBuf {
        self.state().join("daemon.lock")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.state().join("daemon.log")
    }

    pub fn service(&self) -> PathBuf {
        self.state().join("service.json")
    }

    pub fn launches(&self) -> PathBuf {
        self.state().join("launches")
    }

    pub fn item_keys(&self) -> Vec<ItemKey> {
        names_in(&self.state().join("items")).into_iter().map(ItemKey).collect()
    }

    /// Files that were taken out of the worktree because they cannot be committed.
    pub fn aside(&self, key: &ItemKey) -> PathBuf {
        self.root.join("aside").join(&key.0)
    }

    pub fn item(&self, key: &ItemKey) -> PathBuf {
        self.state().join("items").join(&key.0)
    }

    /// Held by the item's runner for as long as it lives.
    pub fn item_lock(&self, key: &ItemKey) -> PathBuf {
        self.item(key).join("lock")
    }

    pub fn worktree(&self, key: &ItemKey) -> PathBuf {
        self.root.join("worktrees").join(&key.0)
    }

    /// What other agents keep for each item, such as their sessions. It is hidden from commands.
    pub fn agents(&self) -> PathBuf {
        self.root.join("agents")
    }

    /// Holds a role's memory file.
    pub fn role(&self, key: &ItemKey) -> PathBuf {
        self.root.join("roles").join(&key.0)
    }

    pub fn tmp(&self, key: &ItemKey) -> PathBuf {
        shared_tmp().join(format!("mw-{}-{}-{}", nix::unistd::geteuid(), &self.hash[..6], key.0))
    }

    /// The relays to `sandbox.ports`. Unlike `tmp`, it is read-only inside the sandbox.
    pub fn relays(&self, key: &ItemKey) -> PathBuf {
        self.tmp(key).with_extension("ports")
    }

    /// Build output that waits for the project's next worktree.
    pub fn warm(&self, project: &Path) -> PathBuf {
        self.root.join("warm").join(path_hash(project))
    }

    pub fn environment(&self, project: &Path) -> PathBuf {
        self.state().join("environments").join(path_hash(project) + ".json")
    }

    /// The package cache that a project's agents, checks and `setup` share.
    pub fn cache(&self, project: &Path) -> PathBuf {
        self.root.join("cache").join(path_hash(project))
    }

    /// The user's own instructions and skills, laid out for the agent to read.
    pub fn carried(&self, project: &Path) -> PathBuf {
        self.root.join("carried").join(path_hash(project))
    }

    /// Serialises the git commands that add a worktree to one repository.
    pub fn repository_lock(&self, git_dir: &Path) -> PathBuf {
        self.state().join(format!("repository-{}.lock", path_hash(git_dir)))
    }
}

fn usual_root() -> Result<PathBuf> {
    let folders = etcetera::base_strategy::choose_native_strategy()?;
    Ok(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("midwatch"))
}

/// Creates a folder in a place that all users share, and refuses one that another user made.
pub fn create_owned_dir(path: &Path) -> Result<()> {
    create_private_dir(path)?;
    let found =
        path.symlink_metadata().with_context(|| format!("cannot inspect {}", path.display()))?;
    if !found.is_dir()
        || found.uid() != nix::unistd::geteuid().as_raw()
        || found.mode() & 0o077 != 0
    {
        let cause = format!("{} is not a private folder of yours", path.display());
        bail!(Problem::new(cause, "remove it, and run the command again"));
    }
    Ok(())
}

/// Not `$TMPDIR` or `$XDG_RUNTIME_DIR`: a shell and a service must agree, also after a logout.
fn shared_tmp() -> &'static Path {
    Path::new(if cfg!(target_os = "macos") { "/private/tmp" } else { "/tmp" })
}

fn path_hash(path: &Path) -> String {
    short_hash(path.as_os_str().as_encoded_bytes())
}
