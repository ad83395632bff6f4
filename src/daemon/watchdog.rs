//! Shows systemd that the loop still turns. Without systemd, it does nothing and never wakes.

#[cfg(target_os = "linux")]
mod platform {
    use std::os::fd::AsFd;

    use anyhow::Result;
    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::net::unix::pipe::Receiver;

    /// A timer of the kernel's, because one of tokio's wakes three times on its way to firing.
    pub struct Watchdog(Option<Receiver>);

    impl Watchdog {
        pub fn new() -> Result<Watchdog> {
            let Some(limit) = sd_notify::watchdog_enabled() else { return Ok(Watchdog(None)) };
            let timer = TimerFd::new(
                ClockId::CLOCK_MONOTONIC,
                TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
            )?;
            timer.set(Expiration::Interval((limit / 2).into()), TimerSetTimeFlags::empty())?;
            Ok(Watchdog(Some(Receiver::from_owned_fd_unchecked(
                timer.as_fd().try_clone_to_owned()?,
            )?)))
        }

        pub async fn hungry(&self) {
            let Some(timer) = &self.0 else { return std::future::pending().await };
            while timer.readable().await.is_ok() && timer.try_read(&mut [0; 8]).is_err() {}
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub struct Watchdog;

    impl Watchdog {
        pub fn new() -> anyhow::Result<Watchdog> {
            Ok(Watchdog)
        }

        pub async fn hungry(&self) {
            std::future::pending().await
        }
    }
}

pub use platform::Watchdog;

pub fn feed() {
    sd_notify::notify(&[sd_notify::NotifyState::Watchdog]).ok();
}
