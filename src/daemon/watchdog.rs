//! Shows systemd that the loop still turns. Without systemd, it does nothing and never wakes.

use std::cell::Cell;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::Instant;

pub struct Watchdog {
    period: Option<Duration>,
    fed: Cell<Instant>,
}

impl Watchdog {
    pub fn new() -> Watchdog {
        Watchdog {
            period: sd_notify::watchdog_enabled().map(|limit| limit / 2),
            fed: Cell::new(Instant::now()),
        }
    }

    pub fn feed(&self) {
        if self.period.is_some_and(|period| self.fed.get().elapsed() >= period) {
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
            self.fed.set(Instant::now());
        }
    }

    pub async fn hungry(&self) {
        match self.period {
            Some(period) => tokio::time::sleep_until(self.fed.get() + period).await,
            None => std::future::pending().await,
        }
    }
}
