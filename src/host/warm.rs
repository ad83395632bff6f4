//! Hands build output from a finished worktree to the next new one.
//!
//! Only folders whose tools notice stale content are handed on. Moving them costs nothing, and no
//! two worktrees ever share one.

use std::path::Path;

use super::files;

const FOLDERS: [&str; 2] = ["target", "node_modules"];

/// `pool` is the project's. `folder` is the project's own folder within a worktree.
pub fn give(pool: &Path, folder: &Path, is_tracked: impl Fn(&str) -> bool) {
    for name in FOLDERS {
        let (from, shelf) = (folder.join(name), pool.join(name));
        // Maven has a `target` too, and keeps classes whose sources are gone. pnpm writes absolute
        // paths into `node_modules`, and its store makes it fast anyway.
        let is_safe = if name == "target" {
            folder.join("Cargo.toml").exists()
        } else {
            !from.join(".pnpm").exists()
        };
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

/// Returns whether it took anything. Every source file must then be made newer than what was built.
pub fn take(pool: &Path, folder: &Path) -> bool {
    let take_one = |name: &&&str| {
        let (shelf, target) = (pool.join(name), folder.join(name));
        let mut spares = files::names_in(&shelf).into_iter().map(|spare| shelf.join(spare));
        target.symlink_metadata().is_err()
            && spares.any(|spare| {
                std::fs::create_dir_all(folder)
                    .and_then(|()| std::fs::rename(spare, &target))
                    .is_ok()
            })
    };
    FOLDERS.iter().filter(take_one).count() > 0
}
