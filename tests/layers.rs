//! The house rules of `docs/architecture.md`.

use std::path::{Path, PathBuf};

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files
        .filter(|path| {
            path.extension().is_some_and(|e| e == "rs") && !path.to_string_lossy().contains("tests")
        })
        .collect()
}

#[test]
fn the_code_map_names_every_folder() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let map = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    for folder in
        root.join("src").read_dir().unwrap().flatten().filter(|entry| entry.path().is_dir())
    {
        assert!(
            map.contains(&format!("| `src/{}/` |", folder.file_name().display())),
            "{folder:?}"
        );
    }
}

#[test]
fn each_layer_keeps_to_its_job() {
    std::env::set_current_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
    let impure =
        ["crate::", "tokio", "std::fs", "std::process", "std::env", "std::net", "::now(", "new_v4"];
    let files = sources(Path::new("src"));
    assert!(files.iter().any(|path| path.starts_with("src/engine")));
    for path in files {
        let text = std::fs::read_to_string(&path).unwrap();
        let mut barred = if path.starts_with("src/engine") { impure.to_vec() } else { Vec::new() };
        barred.extend((!path.starts_with("src/store")).then_some("rusqlite"));
        barred.extend((!path.ends_with("tmux.rs")).then_some("tmux_interface"));
        for word in barred {
            assert!(!text.contains(word), "{} must not use {word}", path.display());
        }
    }
}
