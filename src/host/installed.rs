//! Finds an agent's edits to installed packages. A check could lean on them, and no commit holds them.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const FOLDERS: [&str; 2] = ["node_modules", ".venv"];

/// The files under `folder` that were written after `time`. Tools keep their caches in hidden folders.
pub fn written_since(folder: &Path, time: SystemTime) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_cache = name == "__pycache__"
            || name.as_encoded_bytes().starts_with(b".") && name != ".pnpm" && name != ".bin";
        match entry.metadata() {
            _ if is_cache => {}
            Ok(file) if file.is_dir() => found.extend(written_since(&entry.path(), time)),
            Ok(file) if file.modified().is_ok_and(|written| written > time) => {
                found.push(entry.path())
            }
            _ => {}
        }
    }
    found
}
