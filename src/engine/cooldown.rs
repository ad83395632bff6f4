//! Cooldowns: stored times before which the account, or one of its models, gets no work.
//!
//! Each ends the same way. When its probe is due, one waiting step's real prompt goes out, and the
//! provider's answer lifts it or renews it.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::AgentName;

/// A limit can lift before its stated time.
const PROBE_EVERY: SignedDuration = SignedDuration::from_mins(30);
const LONGEST_BUSY_WAIT: SignedDuration = SignedDuration::from_mins(5);

/// Why the provider did not serve a request, in its own words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    #[serde(default)]
    pub agent: AgentName,
    pub cause: Cause,
    pub resets: Option<Timestamp>,
    /// The one family of models that it concerns, such as `opus`.
    pub model: Option<String>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    UsageLimit,
    /// Requests are served, but as paid extra usage.
    Overage,
    /// A 429 with no reset, a 5xx or a lost network.
    Busy,
    Login,
    Billing,
    /// An agent other than Claude is missing, or fails in a way that is not known.
    Unusable,
}

/// Counts changes to the cooldowns. A request carries the count from when it began, which tells
/// news from an answer that was already on its way. Unlike a clock, it never jumps.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Epoch(u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub outage: Outage,
    /// The reset plus padding, or the end of the back-off.
    pub until: Timestamp,
    pub probe_at: Timestamp,
    pub changed: Epoch,
    pub renewals: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cooldowns {
    pub active: Vec<Cooldown>,
    pub epoch: Epoch,
    last_lifted: Epoch,
    #[serde(default)]
    pub last_refused: Option<Timestamp>,
}

impl Outage {
    /// Whether it holds work up, and waiting alone may never end it.
    pub fn needs_person(&self) -> bool {
        match self.cause {
            _ if !self.agent.is_claude() => false,
            Cause::Login | Cause::Billing | Cause::Unusable => true,
            Cause::UsageLimit => self.resets.is_none(),
            Cause::Overage | Cause::Busy => false,
        }
    }

    /// Overage is no obstacle to a project that allows it.
    pub fn holds(&self, allows_overage: bool) -> bool {
        self.cause != Cause::Overage || !allows_overage
    }

    pub fn explain(&self) -> String {
        let what = match self.cause {
            Cause::UsageLimit => "a usage limit was reached",
            Cause::Overage => {
                "more work would be paid overage, which `budget.overage` does not allow"
            }
            Cause::Busy => "the API is busy or out of reach",
            Cause::Login if !self.agent.is_claude() => "the login does not work",
            Cause::Unusable => "it cannot be used",
            Cause::Login => "the login does not work; run `claude auth login`",
            Cause::Billing => "the account cannot be billed",
        };
        let whose =
            if self.agent.is_claude() { String::new() } else { format!("{}: ", self.agent.name()) };
        if self.message.is_empty() {
            whose + what
        } else {
            format!("{whose}{what} ({})", self.message)
        }
    }
}

impl Cooldown {
    /// True once for each. A busy API is news only when it has stayed so for about two minutes.
    pub(super) fn is_worth_telling(&self) -> bool {
        self.outage.agent.is_claude()
            && self.renewals == if self.outage.cause == Cause::Busy { 6 } else { 0 }
    }

    pub fn covers(&self, agent: AgentName, model: &str) -> bool {
        self.outage.agent == agent
            && self.outage.model.as_ref().is_none_or(|family| model.to_lowercase().contains(family))
    }

    /// Whether a request that began in epoch `began` is a test of this cooldown.
    pub fn is_tested_by(&self, agent: AgentName, model: &str, began: Epoch) -> bool {
        self.covers(agent, model) && began >= self.changed
    }
}

impl Cooldowns {
    /// A request was refused. Returns the cooldown if that is news, and whether its cause is new.
    pub fn refused(
        &mut self,
        outage: Outage,
        began: Epoch,
        padding: SignedDuration,
        now: Timestamp,
    ) -> Option<(&Cooldown, bool)> {
        let position = self.active.iter().position(|known| {
            known.outage.agent == outage.agent && known.outage.model == outage.model
        });
        let changed = position.map_or(self.last_lifted, |position| self.active[position].changed);
        // Trying again to be sure would be paid for, so overage counts however old the request is.
        let costly = outage.cause == Cause::Overage
            && position.is_none_or(|position| self.active[position].outage.cause != Cause::Overage);
        if began < changed && !costly {
            return None;
        }
        let earlier = position.map(|position| self.active.remove(position));
        let same_cause = earlier.filter(|earlier| earlier.outage.cause == outage.cause);
        let renewals = same_cause.map_or(0, |earlier| earlier.renewals + 1);
        self.epoch.0 += 1;
        self.last_refused = Some(now);
        let stated = outage
            .resets
            .and_then(|time| time.checked_add(padding).ok())
            .filter(|time| *time > now);
        let until = stated.unwrap_or_else(|| now + back_off(outage.cause, renewals, now));
        let probe_at =
            if outage.cause == Cause::Overage { until } else { until.min(now + PROBE_EVERY) };
        self.active.push(Cooldown { outage, until, probe_at, changed: self.epoch, renewals });
        self.active.last().map(|cooldown| (cooldown, renewals == 0))
    }

    /// A request was served. Returns whether that lifted anything.
    pub fn served(
        &mut self,
        agent: AgentName,
        model: &str,
        began: Epoch,
        allows_overage: bool,
    ) -> bool {
        let lifted = self
            .active
            .extract_if(.., |cooldown| {
                cooldown.is_tested_by(agent, model, began) && cooldown.outage.holds(allows_overage)
            })
            .count()
            > 0;
        if lifted {
            self.epoch.0 += 1;
            self.last_lifted = self.epoch;
        }
        lifted
    }

    pub fn probe_now(&mut self, chosen: impl Fn(&Outage) -> bool, now: Timestamp) {
        for cooldown in self.active.iter_mut().filter(|cooldown| chosen(&cooldown.outage)) {
            cooldown.probe_at = now;
        }
    }
}

/// Up to a quarter longer by chance, so that many machines do not return together.
fn back_off(cause: Cause, renewals: u32, now: Timestamp) -> SignedDuration {
    let seconds =
        |first: i64, factor: i64| SignedDuration::from_secs(first * factor.pow(renewals.min(10)));
    let wait = match cause {
        Cause::Busy => seconds(2, 2).min(LONGEST_BUSY_WAIT),
        Cause::UsageLimit | Cause::Login | Cause::Billing | Cause::Unusable => {
            seconds(5, 3).min(PROBE_EVERY)
        }
        Cause::Overage => PROBE_EVERY,
    };
    let mut hasher = DefaultHasher::new();
    now.hash(&mut hasher);
    wait.mul_f64(1.0 + (hasher.finish() % 1000) as f64 / 4000.0)
}
