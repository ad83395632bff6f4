//! Lines from another program, in bounded memory.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The next line without its ending, cut to `limit` bytes. `None` at the end of the stream.
pub async fn next(
    source: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> std::io::Result<Option<String>> {
    let mut line = Vec::new();
    if (&mut *source).take(limit as u64).read_until(b'\n', &mut line).await? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_none() {
        let mut excess = Vec::new();
        while (&mut *source).take(1 << 16).read_until(b'\n', &mut excess).await? > 0
            && !excess.ends_with(b"\n")
        {
            excess.clear();
        }
    }
    Ok(Some(String::from_utf8_lossy(&line).into_owned()))
}
