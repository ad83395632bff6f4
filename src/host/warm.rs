//! Hands build output from a finished worktree to the next new one.
//!
//! Only folders whose tools notice stale content are handed on. Moving them costs nothing, and no
//! two worktrees ever share one.

use std::path::{Path, PathBuf};

use super::files;

const FOLDERS: [&str; 2] = ["target", "node_modules"];

/// `pool` is the project's. `folder` is the project's own folder within a worktree.
pub fn give(pool: &Path, folder: &Path, is_tracked: impl Fn(&str) -> bool) {
    for name in FOLDERS {
        let (from, shelf) = (folder.join(name), pool.join(name));
        // Maven has a `target` too, and keeps classes whose sources are gone.
        let is_safe = name != "target" || folder.join("Cargo.toml").exists();
        if is_safe
            && !from.is_symlink()
            && from.is_dir()
            && !is_tracked(name)
            && files::create_private_dir(&shelf).is_ok()
        {
            std::fs::rename(from, shelf.join(uuid::Uuid::new_v4().to_string())).ok();
        }
    }
}

/// Call it before the files are checked out, so that each is newer than anything built before.
pub fn take(pool: &Path, folder: &Path) {
    for name in FOLDERS {
        let shelf = pool.join(name);
        let mut spares =
            files::names_in(&shelf).into_iter().map(|spare| -> PathBuf { shelf.join(spare) });
        _ = spares.any(|spare| {
            std::fs::create_dir_all(folder)
                .and_then(|()| std::fs::rename(spare, folder.join(name)))
                .is_ok()
        });
    }
}
