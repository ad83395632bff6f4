//! What has been spent, and how much a turn may spend.

use std::ops::{AddAssign, Sub};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub const DAY: SignedDuration = SignedDuration::from_hours(24);
const WINDOW: SignedDuration = SignedDuration::from_hours(5);
/// The ledger's resolution, which keeps a day within a few hundred entries.
const BUCKET_SECONDS: i64 = 300;
/// Quota that went between two readings further apart than this was the user's own use.
const CONTINUOUS: SignedDuration = SignedDuration::from_mins(35);
/// Absorbs rounding in sums of prices and shares.
const DUST: f64 = 1e-9;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub usd: f64,
    pub tokens: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Billing {
    #[default]
    PerToken,
    /// Dollars are then list-price equivalents, and quota is what counts.
    Subscription,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Budget {
    pub item_usd: f64,
    pub day_usd: f64,
    pub window_usd: Option<f64>,
    pub weekly_share: f64,
    pub reserve: f64,
    pub overage: bool,
    pub cooldown_padding: SignedDuration,
}

/// A subscription's use, as the provider reports it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub five_hour: Option<Usage>,
    pub week: Option<Usage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// From 0 to 1.
    pub used: f64,
    pub resets: Timestamp,
}

/// The last 24 hours, across all projects.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    entries: Vec<Entry>,
    pub quota: Quota,
    quota_read: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    spend: Spend,
    /// The part of it that is billed per token.
    billed_usd: f64,
    share_of_week: f64,
}

/// What one turn may use. The runner enforces it, so it holds while the daemon is down.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub usd: f64,
    pub share_of_week: f64,
    pub reserve: f64,
    pub overage: bool,
    pub deadline: Option<Timestamp>,
}

/// Why no turn may start, and when to look again. With no time, another turn's end decides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub why: String,
    pub until: Option<Timestamp>,
    /// A limit of `budget` is reached.
    #[serde(default)]
    pub at_cap: bool,
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Spend) {
        self.usd += other.usd;
        self.tokens += other.tokens;
    }
}

impl std::iter::Sum for Spend {
    fn sum<I: Iterator<Item = Spend>>(parts: I) -> Spend {
        let mut total = Spend::default();
        parts.for_each(|part| total += part);
        total
    }
}

impl Sub for Spend {
    type Output = Spend;

    fn sub(self, other: Spend) -> Spend {
        Spend { usd: self.usd - other.usd, tokens: self.tokens - other.tokens }
    }
}

pub fn is_used_up(left: f64) -> bool {
    left <= DUST
}

impl Quota {
    /// The quota that is kept for the user's own day, if more work would eat into it.
    fn reserved(&self, reserve: f64, deadline: Option<Timestamp>, now: Timestamp) -> Option<Held> {
        let outlasts_run = |usage: &Usage| deadline.is_some_and(|deadline| usage.resets > deadline);
        let windows = [("weekly", self.week), ("5-hour", self.five_hour.filter(outlasts_run))];
        windows.into_iter().filter(|_| reserve > 0.0).find_map(|(name, usage)| {
            let usage = usage
                .filter(|usage| usage.resets > now && is_used_up(1.0 - reserve - usage.used))?;
            let why = format!(
                "the last {:.0}% of the {name} quota is kept for you (`budget.reserve`)",
                reserve * 100.0
            );
            Some(Held { why, until: Some(usage.resets), at_cap: true })
        })
    }

    /// How much of the week has gone since an `earlier` reading.
    fn week_used_since(&self, earlier: &Quota) -> f64 {
        self.week.zip(earlier.week).map_or(0.0, |(now, then)| (now.used - then.used).max(0.0))
    }
}

impl Allowance {
    /// `quota` is the turn's first reading and its latest.
    pub fn is_spent(&self, usd: f64, quota: Option<(Quota, Quota)>, now: Timestamp) -> bool {
        is_used_up(self.usd - usd)
            || quota.is_some_and(|(first, latest)| {
                is_used_up(self.share_of_week - latest.week_used_since(&first))
                    || latest.reserved(self.reserve, self.deadline, now).is_some()
            })
    }
}

impl Ledger {
    fn entry(&mut self, now: Timestamp) -> &mut Entry {
        self.entries.retain(|entry| entry.at + DAY > now);
        let bucket = |time: Timestamp| time.as_second() / BUCKET_SECONDS;
        // After the clock is set back, the last entry takes everything, so that they stay in order.
        if self.entries.last().is_none_or(|last| bucket(last.at) < bucket(now)) {
            self.entries.push(Entry::default());
        }
        let last = self.entries.len() - 1;
        self.entries[last].at = self.entries[last].at.max(now);
        &mut self.entries[last]
    }

    pub fn spend(&mut self, spend: Spend, billing: Billing, now: Timestamp) {
        let entry = self.entry(now);
        entry.spend += spend;
        if billing == Billing::PerToken {
            entry.billed_usd += spend.usd;
        }
    }

    pub fn read_quota(&mut self, quota: Quota, now: Timestamp) {
        // Workers report out of order, and within one window use only grows.
        let newest = |new: Option<Usage>, old: Option<Usage>| match (new, old) {
            (Some(new), Some(old))
                if old.resets > now && old.resets == new.resets && old.used > new.used =>
            {
                Some(old)
            }
            _ => new.or(old),
        };
        let quota = Quota {
            five_hour: newest(quota.five_hour, self.quota.five_hour),
            week: newest(quota.week, self.quota.week),
        };
        if self.quota_read.is_some_and(|read| read + CONTINUOUS > now) {
            self.entry(now).share_of_week += quota.week_used_since(&self.quota);
        }
        (self.quota, self.quota_read) = (quota, Some(now));
    }

    pub fn last_day(&self, now: Timestamp) -> Spend {
        self.within(DAY, now).map(|entry| entry.spend).sum()
    }

    /// When the last five hours' spending began, and what it comes to.
    pub fn last_window(&self, now: Timestamp) -> (Option<Timestamp>, Spend) {
        (
            self.within(WINDOW, now).next().map(|entry| entry.at),
            self.within(WINDOW, now).map(|entry| entry.spend).sum(),
        )
    }

    /// The part of the last day that is really charged.
    pub fn billed_usd(&self, now: Timestamp) -> f64 {
        self.within(DAY, now).map(|entry| entry.billed_usd).sum()
    }

    fn within(&self, period: SignedDuration, now: Timestamp) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.at + period > now)
    }

    /// What is left of a rolling cap, or when enough will have rolled out of it.
    fn left(
        &self,
        cap: f64,
        period: SignedDuration,
        amount: fn(&Entry) -> f64,
        now: Timestamp,
    ) -> Result<f64, Option<Timestamp>> {
        let mut left = cap - self.within(period, now).map(amount).sum::<f64>();
        if !is_used_up(left) {
            return Ok(left);
        }
        let freeing = self.within(period, now).find(|entry| {
            left += amount(entry);
            !is_used_up(left)
        });
        Err(freeing.map(|entry| entry.at + period))
    }

    /// What all of the account's turns together may still use.
    pub fn available(
        &self,
        budget: &Budget,
        billing: Billing,
        deadline: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<Allowance, Held> {
        let (reserve, overage) = (budget.reserve, budget.overage);
        let mut allowance =
            Allowance { usd: f64::MAX, share_of_week: 1.0, reserve, overage, deadline };
        let caps =
            [(Some(budget.day_usd), DAY, "day_usd"), (budget.window_usd, WINDOW, "window_usd")];
        for (cap, period, key) in caps.into_iter().filter(|_| billing == Billing::PerToken) {
            let Some(cap) = cap else { continue };
            let left =
                self.left(cap, period, |entry| entry.billed_usd, now).map_err(|until| Held {
                    why: format!(
                        "the cap of ${cap:.2} in {} hours is reached (`budget.{key}`)",
                        period.as_hours()
                    ),
                    until,
                    at_cap: true,
                })?;
            allowance.usd = allowance.usd.min(left);
        }
        if billing == Billing::Subscription {
            self.quota.reserved(reserve, deadline, now).map_or(Ok(()), Err)?;
            let share = budget.weekly_share;
            allowance.share_of_week = self.left(share, DAY, |entry| entry.share_of_week, now).map_err(|until| Held {
                why: format!("{:.0}% of the weekly quota was used within 24 hours (`budget.weekly_share`)", share * 100.0),
                until, at_cap: true,
            })?;
        }
        Ok(allowance)
    }
}
