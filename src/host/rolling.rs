//! A log that keeps its newest part: the current file and the one before it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::files;

pub struct Rolling {
    path: PathBuf,
    file: File,
    length: u64,
    segment_bytes: u64,
}

impl Rolling {
    pub fn open(path: &Path, segment_bytes: u64) -> Result<Rolling> {
        let file = files::append(path)?;
        Ok(Rolling { path: path.into(), length: file.metadata()?.len(), file, segment_bytes })
    }

    /// The older first: `name.old.ext`, then `name.ext`.
    pub fn files(path: &Path) -> [PathBuf; 2] {
        [
            path.with_extension(format!("old.{}", path.extension().unwrap_or_default().display())),
            path.into(),
        ]
    }
}

/// Each write stays in one file, so a writer of whole lines never has one split.
impl Write for Rolling {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.length > self.segment_bytes {
            // The user may have deleted it, and then there is nothing to keep.
            std::fs::rename(&self.path, &Rolling::files(&self.path)[0]).ok();
            *self = Rolling::open(&self.path, self.segment_bytes).map_err(std::io::Error::other)?;
        }
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_lines_are_kept_across_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("daemon.log");
        for number in 0..100 {
            Rolling::open(&path, 10)
                .unwrap()
                .write_all(format!("{number:02}\n").as_bytes())
                .unwrap();
        }
        assert_eq!(files::names_in(folder.path()), ["daemon.log", "daemon.old.log"]);
        assert_eq!(
            Rolling::files(&path).map(|file| std::fs::read_to_string(file).unwrap()),
            ["92\n93\n94\n95\n", "96\n97\n98\n99\n"]
        );
    }
}
