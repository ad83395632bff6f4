//! Other people's services.

pub mod github;
pub mod notify;

use jiff::{SignedDuration, Timestamp};

/// A `Retry-After` header: seconds, which Discord gives with a fraction, or a date.
pub fn retry_after(header: &str, now: Timestamp) -> Option<SignedDuration> {
    match header.trim().parse::<f64>() {
        Ok(seconds) => SignedDuration::try_from_secs_f64(seconds.clamp(0.0, 1e9)).ok(),
        Err(_) => Some(
            now.duration_until(httpdate::parse_http_date(header.trim()).ok()?.try_into().ok()?),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |header| retry_after(header, Timestamp::UNIX_EPOCH).map(|wait| wait.as_millis());
        let headers = ["3", " 0.5", "Thu, 01 Jan 1970 00:01:00 GMT", "-4", "NaN", "soon"];
        assert_eq!(headers.map(read), [Some(3000), Some(500), Some(60_000), Some(0), None, None]);
    }
}
