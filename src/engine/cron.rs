//! A repeating time on the wall clock.

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub cron: Cron,
    pub zone: TimeZone,
}

impl Schedule {
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let next =
            self.cron.find_next_occurrence(&time.to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|next| next.timestamp())
    }
}
