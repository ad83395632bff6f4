//! Fills a worktree's submodules from the user's own checkout, with no network and no change to
//! the repository's config.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Git, Worktree};
use crate::host::files::short_hash;

impl Worktree {
    /// Returns their folders. One that the user has not initialised stays empty, as it is for them.
    pub async fn fill_submodules(&self, plain: &Git, checkout: &Path) -> Result<Vec<PathBuf>> {
        let (mut filled, mut pending) = (Vec::new(), vec![(self.git.clone(), PathBuf::new())]);
        while let Some((git, prefix)) = pending.pop() {
            if !git.folder.join(".gitmodules").exists() {
                continue;
            }
            let listing = git.text(&["ls-tree", "-r", "-z", "HEAD"]).await?;
            for (commit, path) in listing
                .split('\0')
                .filter_map(|entry| entry.strip_prefix("160000 commit ")?.split_once('\t'))
            {
                let path = prefix.join(path);
                let (source, target) = (checkout.join(&path), self.git.folder.join(&path));
                if !source.join(".git").exists() {
                    continue;
                }
                // Its git folder lies where the agent cannot write.
                let git_dir = self
                    .git_dir
                    .join(format!("module-{}", short_hash(path.as_os_str().as_encoded_bytes())));
                let [git_dir, from, to] =
                    [&git_dir, &source, &target].map(|path| path.display().to_string());
                if !Path::new(&git_dir).exists() {
                    plain
                        .text(&[
                            "clone",
                            "--quiet",
                            "--shared",
                            "--no-checkout",
                            "--separate-git-dir",
                            &git_dir,
                            "--",
                            &from,
                            &to,
                        ])
                        .await?;
                }
                let mut inside = Git { folder: target.clone(), ..plain.clone() };
                inside.options.extend([
                    format!("--git-dir={git_dir}").into(),
                    format!("--work-tree={to}").into(),
                ]);
                let taken = inside.text(&["checkout", "--quiet", "--detach", commit]).await;
                taken.with_context(|| {
                    format!(
                        "the submodule {} lacks {commit}. Run `git submodule update`",
                        path.display()
                    )
                })?;
                pending.push((inside, path));
                filled.push(target);
            }
        }
        Ok(filled)
    }
}
