//! Lets go of the program's own code. The kernel maps it in large pieces, of which an idle daemon uses little.

/// The pages stay in the page cache, and are mapped again as they are used.
#[cfg(target_os = "linux")]
pub fn release_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = maps.lines().filter_map(|line| line.split_once(" r-xp ")?.0.split_once('-'));
    let range = |(start, end)| {
        usize::from_str_radix(start, 16).ok().zip(usize::from_str_radix(end, 16).ok())
    };
    if let Some((start, end)) = code
        .filter_map(range)
        .find(|(start, end)| (*start..*end).contains(&(release_code as fn() as usize)))
    {
        #[expect(
            unsafe_code,
            reason = "this mapping is of a file and is never written, so it comes back the same"
        )]
        unsafe {
            nix::libc::madvise(start as *mut _, end - start, nix::libc::MADV_DONTNEED)
        };
    }
}

#[cfg(not(target_os = "linux"))]
pub fn release_code() {}
