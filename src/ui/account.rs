//! The account's cooldowns, spend and caps, in words and as JSON.

use console::style;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::describe;
use crate::config::Budget;
use crate::engine::{Account, Billing, Cause, Cooldown, Usage};
use crate::store::round_usd;

pub const LIST_PRICES: &str =
    "On a subscription, dollars are list-price equivalents. Only overage is charged.";

/// The cooldowns that still hold. One that has passed is stored until a request shows it is over.
pub fn cooldowns(account: &Account) -> impl Iterator<Item = &Cooldown> {
    let now = Timestamp::now();
    account
        .cooldowns
        .active
        .iter()
        .filter(move |cooldown| cooldown.until > now || cooldown.outage.needs_person())
}

/// Claude's, since work goes on while another agent cools down.
pub fn cooldown_until(account: &Account) -> Option<Timestamp> {
    cooldowns(account)
        .filter(|cooldown| cooldown.outage.agent.is_claude())
        .map(|cooldown| cooldown.until)
        .max()
}

pub fn json(account: &Account) -> Value {
    let cooldown = |cooldown: &Cooldown| {
        let outage = &cooldown.outage;
        json!({"agent": outage.agent, "cause": outage.cause, "model": outage.model, "reason": outage.explain(),
               "until": cooldown.until, "probe_at": cooldown.probe_at})
    };
    let day = account.ledger.last_day(Timestamp::now());
    json!({
        "cooldowns": cooldowns(account).map(cooldown).collect::<Value>(),
        "last_day": {"cost_usd": round_usd(day.usd), "tokens": day.tokens},
        "quota": account.ledger.quota,
    })
}

pub fn lines(account: &Account) -> Vec<String> {
    let (now, mut lines) = (Timestamp::now(), Vec::new());
    let day = account.ledger.last_day(now);
    if day.usd > 0.0 {
        let billed = match account.ledger.billed_usd(now) {
            usd if usd >= day.usd - 1e-6 => "Billed per token.".into(),
            usd if usd > 1e-6 => format!(
                "{} of it is billed per token, and the rest is a subscription's, at list prices.",
                describe::dollars(usd)
            ),
            _ => LIST_PRICES.into(),
        };
        lines.push(format!(
            "Last 24 hours: {}, {} tokens. {billed}",
            describe::dollars(day.usd),
            day.tokens
        ));
    }
    let quota = [("5-hour", account.ledger.quota.five_hour), ("weekly", account.ledger.quota.week)];
    for (name, usage) in quota {
        let shown = |usage: Usage| {
            format!(
                "The {name} quota is {:.0}% used, and resets {}.",
                usage.used * 100.0,
                describe::time(usage.resets)
            )
        };
        lines.extend(usage.filter(|usage| usage.resets > now).map(shown));
    }
    for cooldown in cooldowns(account) {
        let model =
            cooldown.outage.model.iter().map(|model| format!(" for {model}")).collect::<String>();
        let price = if cooldown.outage.cause == Cause::Overage {
            ", which may cost one paid response"
        } else {
            ""
        };
        let why = crate::text::harmless(&describe::waiting(
            &cooldown.outage.explain(),
            Some(cooldown.until),
        ));
        lines.push(
            style(format!("Cooling down{model} {why}. `midwatch resume` tries now{price}."))
                .yellow()
                .to_string(),
        );
    }
    lines
}

pub fn caps(budget: &Budget, billing: Billing) -> String {
    let item = budget.item_usd.0;
    match billing {
        Billing::PerToken => {
            format!("${item} an item and ${} a day, billed per token", budget.day_usd.0)
        }
        Billing::Subscription => format!(
            "${item} an item at list prices, and {:.0}% of your subscription's week a day",
            budget.weekly_share.0 * 100.0
        ),
    }
}
