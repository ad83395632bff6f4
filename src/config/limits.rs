//! The limits on money, context and time, and the units that they are written in.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub item_usd: Dollars,
    pub day_usd: Dollars,
    pub window_usd: Option<Dollars>,
    pub weekly_share: Share,
    pub reserve: Share,
    pub overage: bool,
    pub cooldown_padding: Padding,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ContextLimit {
    pub window: u64,
    pub handoff_at: Share,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub silence: Duration,
    pub step: Duration,
    pub check: Duration,
    pub heartbeat: Duration,
    pub ci_start: Duration,
    pub ci: Duration,
}

/// Above zero.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

/// From 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

/// A length of time above zero, written as `90s`, `30m` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Duration(#[schemars(with = "String")] pub SignedDuration);

/// A length of time that may be zero.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Padding(#[schemars(with = "String")] pub SignedDuration);

impl Default for Budget {
    fn default() -> Budget {
        Budget {
            item_usd: Dollars(25.0),
            day_usd: Dollars(150.0),
            window_usd: None,
            weekly_share: Share(0.3),
            reserve: Share(0.2),
            overage: false,
            cooldown_padding: Padding(SignedDuration::from_secs(15)),
        }
    }
}

impl Budget {
    pub fn for_engine(&self) -> engine::Budget {
        engine::Budget {
            item_usd: self.item_usd.0,
            day_usd: self.day_usd.0,
            window_usd: self.window_usd.map(|usd| usd.0),
            weekly_share: self.weekly_share.0,
            reserve: self.reserve.0,
            overage: self.overage,
            cooldown_padding: self.cooldown_padding.0,
        }
    }
}

impl Default for ContextLimit {
    fn default() -> ContextLimit {
        ContextLimit { window: 200_000, handoff_at: Share(0.8) }
    }
}

impl ContextLimit {
    pub fn hand_over_at(&self) -> u64 {
        (self.window as f64 * self.handoff_at.0) as u64
    }
}

impl Default for Timeouts {
    fn default() -> Timeouts {
        let [silence, step, check, heartbeat, ci_start, ci] = [240, 3600, 1800, 30, 60, 7200]
            .map(|seconds| Duration(SignedDuration::from_secs(seconds)));
        Timeouts { silence, step, check, heartbeat, ci_start, ci }
    }
}

impl TryFrom<f64> for Dollars {
    type Error = String;

    fn try_from(usd: f64) -> Result<Dollars, String> {
        (usd > 0.0 && usd.is_finite())
            .then_some(Dollars(usd))
            .ok_or(format!("{usd} is not an amount above zero"))
    }
}

impl std::str::FromStr for Dollars {
    type Err = String;

    fn from_str(text: &str) -> Result<Dollars, String> {
        text.trim_start_matches('$')
            .parse::<f64>()
            .map_err(|_| "write it like 40 or 7.50")?
            .try_into()
    }
}

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Share, String> {
        (0.0..=1.0)
            .contains(&share)
            .then_some(Share(share))
            .ok_or(format!("{share} is not from 0 to 1: write 30% as 0.3"))
    }
}

impl TryFrom<String> for Padding {
    type Error = String;

    fn try_from(text: String) -> Result<Padding, String> {
        let is_zero =
            text == "0" || text.parse::<SignedDuration>().is_ok_and(|length| length.is_zero());
        Ok(Padding(if is_zero { SignedDuration::ZERO } else { text.parse::<Duration>()?.0 }))
    }
}

impl std::str::FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Duration, String> {
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        let span = text.trim().to_ascii_lowercase().parse::<jiff::Span>();
        match span.and_then(|span| span.to_duration(days_are_24_hours)) {
            Ok(length) if length.is_positive() && length.as_hours() <= 24 * 366 => {
                Ok(Duration(length))
            }
            _ => Err(format!("{text:?} is not a length of time: write it like 90s, 30m or 2h")),
        }
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Duration, String> {
        text.parse()
    }
}

impl Duration {
    pub fn std(self) -> std::time::Duration {
        self.0.unsigned_abs()
    }
}
