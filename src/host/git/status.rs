//! How a worktree differs from its head, with each path sorted by what may become of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Call, Worktree};
use crate::host::workspace::CACHES;

/// A larger new file would make the branch hard to push.
pub const MAX_FILE_BYTES: u64 = 50 << 20;

#[derive(Debug, Default)]
pub(super) struct Status {
    pub head: String,
    pub on_branch: bool,
    pub tracked: Vec<PathBuf>,
    pub untracked: Vec<PathBuf>,
    /// These three cannot go into a commit: git ignores them and nothing known generated them;
    /// they are too large; or they are repositories, of which git would record no file.
    pub ignored: Vec<PathBuf>,
    pub oversized: Vec<PathBuf>,
    pub repositories: Vec<PathBuf>,
}

/// Writing back what a status has learned makes later ones faster, and this one slower.
#[derive(PartialEq)]
pub(super) enum Index {
    Refresh,
    Leave,
}

impl Status {
    pub fn changed(&self) -> Vec<PathBuf> {
        [&self.tracked[..], &self.untracked].concat()
    }

    pub fn has_changes(&self) -> bool {
        !self.tracked.is_empty() || !self.untracked.is_empty()
    }

    pub fn uncommittable(&self) -> impl Iterator<Item = &PathBuf> {
        self.ignored.iter().chain(&self.oversized).chain(&self.repositories)
    }
}

impl Worktree {
    pub(super) fn start_status(&self, index: Index) -> Result<Call> {
        let git =
            self.git.clone().with_variable("GIT_OPTIONAL_LOCKS", u8::from(index == Index::Refresh));
        // Looking inside a submodule would run git on a config that the agent can write.
        let flags = "status --porcelain=v2 -z --branch --no-ahead-behind --no-renames \
                     --untracked-files=all --ignored=matching --ignore-submodules=all";
        git.start(&flags.split(' ').collect::<Vec<_>>())
    }

    pub(super) async fn status(&self) -> Result<Status> {
        self.read_status(self.start_status(Index::Refresh)?).await
    }

    pub(super) async fn read_status(&self, call: Call) -> Result<Status> {
        let listing = call.bytes(b"").await?;
        // A trial has no branch to be off.
        let mut status = Status { on_branch: self.branch.is_empty(), ..Status::default() };
        for entry in listing.split(|byte| *byte == 0) {
            let field =
                |n: usize| entry.splitn(n + 1, |byte| *byte == b' ').nth(n).unwrap_or_default();
            let path = |n| PathBuf::from(OsStr::from_bytes(field(n)));
            match entry {
                [b'1', ..] => status.tracked.push(path(8)),
                [b'u', ..] => status.tracked.push(path(10)),
                [kind @ (b'?' | b'!'), ..] => self.sort_new(path(1), *kind == b'!', &mut status),
                _ if entry.starts_with(b"# branch.oid ") => {
                    status.head = String::from_utf8_lossy(field(2)).into()
                }
                _ if entry.starts_with(b"# branch.head ") => {
                    status.on_branch |= field(2) == self.branch.as_bytes()
                }
                _ => {}
            }
        }
        // A large file is welcome where LFS takes it.
        for path in std::mem::take(&mut status.oversized) {
            let filter =
                self.git.text(&["check-attr", "filter", "--", &path.to_string_lossy()]).await?;
            if filter.ends_with(": lfs") {
                status.untracked.push(path)
            } else {
                status.oversized.push(path)
            }
        }
        Ok(status)
    }

    fn is_cargo_output(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| {
            folder.ends_with("target")
                && self.git.folder.join(folder).with_file_name("Cargo.toml").exists()
        })
    }

    fn sort_new(&self, path: PathBuf, ignored: bool, status: &mut Status) {
        let (full, known) = (self.git.folder.join(&path), &self.known);
        let Ok(file) = full.symlink_metadata() else { return };
        if known
            .copied
            .iter()
            .any(|copied| path.starts_with(copied) || ignored && copied.starts_with(&path))
            || known
                .from_setup
                .get(&path)
                .is_some_and(|time| file.modified().is_ok_and(|now| now == *time))
            || self.is_cargo_output(&path)
            || ignored && (known.generated.contains(&path) || is_cache(&path))
        {
            return;
        }
        // While a command runs, the CLI's sandbox stands empty read-only files in for dotfiles
        // that do not exist. A kill leaves them behind.
        let is_dotfile = path.iter().any(|part| part.as_bytes().starts_with(b"."));
        if is_dotfile && file.is_file() && file.len() == 0 && file.mode() & 0o222 == 0 {
            std::fs::remove_file(full).ok();
        } else if ignored {
            status.ignored.extend(holds_a_file(&full).then_some(path));
        } else if file.is_dir() {
            // When told to list every file, git names a folder only if it is a repository.
            status.repositories.push(path);
        } else if file.len() > MAX_FILE_BYTES {
            status.oversized.push(path);
        } else {
            status.untracked.push(path);
        }
    }
}

fn is_cache(path: &Path) -> bool {
    path.iter().any(|part| {
        CACHES.iter().any(|cache| part == *cache) || part.as_bytes().ends_with(b".egg-info")
    })
}

fn holds_a_file(path: &Path) -> bool {
    path.is_symlink()
        || path
            .read_dir()
            .map_or(true, |entries| entries.flatten().any(|entry| holds_a_file(&entry.path())))
}
