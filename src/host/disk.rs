//! Whether there is room to work.

use std::path::Path;

const LEAST_FREE_BYTES: u128 = 256 << 20;

/// True if any of these is on a disk with under 256 MiB free, or on a small one, under a tenth.
pub fn is_low(paths: &[&Path]) -> bool {
    paths.iter().filter_map(|path| nix::sys::statvfs::statvfs(*path).ok()).any(|disk| {
        let bytes = |blocks| u128::from(blocks) * u128::from(disk.fragment_size());
        let no_inodes = disk.files() > 0 && disk.files_available() < 100;
        no_inodes
            || bytes(disk.blocks_available()) < LEAST_FREE_BYTES.min(bytes(disk.blocks()) / 10)
    })
}

pub fn free_bytes(path: &Path) -> u128 {
    nix::sys::statvfs::statvfs(path)
        .map_or(0, |disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()))
}
