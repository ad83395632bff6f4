//! Other people's services.

pub mod github;
pub mod notify;
pub mod slack;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use reqwest::header::RETRY_AFTER;

use crate::engine::Undelivered;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// A redirect would turn a POST into a GET, which succeeds and delivers nothing.
fn http_client() -> Result<reqwest::Client> {
    let client =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE);
    Ok(client.user_agent(concat!("midwatch/", env!("CARGO_PKG_VERSION"))).build()?)
}

async fn send(request: reqwest::RequestBuilder) -> Result<reqwest::Response, Undelivered> {
    let response = request.send().await.map_err(|error| anyhow!(error.without_url()))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(Undelivered {
        why: format!("the server answered {}", response.status()),
        retry_after: header.and_then(|header| retry_after(header, Timestamp::now())),
    })
}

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
