//! Waiting for a time on the wall clock.

use std::time::Duration;

use jiff::Timestamp;

/// The wall clock can jump, and a timer stands still while the machine sleeps.
const RECHECK: Duration = Duration::from_secs(60);

/// With no time, it never resolves.
pub async fn until(time: Option<Timestamp>) {
    let Some(time) = time else { return std::future::pending().await };
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(time)) {
        tokio::time::sleep(left.min(RECHECK)).await;
    }
}
