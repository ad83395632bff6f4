//! Reads the CLI's own account of a failed request. Structured fields decide, and its error text
//! is the fallback. The agent's prose and a tool's output never come here.

use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use regex_lite::Regex;
use serde_json::Value;

use crate::engine::{AgentName, Cause, Outage};
use crate::text;

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const FAMILIES: [&str; 4] = ["opus", "sonnet", "haiku", "fable"];
/// A stated time that passed this recently means "about now", and not tomorrow or next year.
const JUST_PASSED: SignedDuration = SignedDuration::from_hours(1);

static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let clock = r"(?i)resets? (?:at )?(?:([a-z]{3})[a-z]* (\d{1,2})(?:, (\d{4}))?(?:,| at)? )?(\d{1,2})(?::(\d\d))? ?(am|pm)(?: \(([^)]+)\))?";
    let patterns = [r"\|(\d{10})\b", r"on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC", clock];
    patterns.map(|pattern| Regex::new(pattern).expect("the tests use each pattern"))
});

/// `rejection` is the turn's last rate-limit notice that refused a request, or null.
/// `None` means that waiting would not help.
pub fn classify(
    result: &Value,
    rejection: &Value,
    now: Timestamp,
    local: &TimeZone,
) -> Option<Outage> {
    let said = result["result"].as_str().unwrap_or_default();
    let (lower, kind) = (said.to_lowercase(), result["api_error"].as_str().unwrap_or_default());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let stated =
        rejection["resetsAt"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
    let status = result["api_error_status"].as_u64();
    let cause = match status {
        _ if kind == "usage_limit_reached" => Cause::UsageLimit,
        _ if kind == "no_credential" => Cause::Login,
        _ if kind == "max_output_tokens" || result["stop_reason"] == "refusal" => return None,
        Some(401 | 403) => Cause::Login,
        Some(429) if stated.is_some() => Cause::UsageLimit,
        Some(402) => Cause::Billing,
        _ if says(&["credit balance", "regain access", "api usage limits", "spend limit"]) => {
            Cause::Billing
        }
        _ if says(&["not your usage limit"]) => Cause::Busy,
        _ if says(&["hit your", "usage limit", "out of extra usage", "limit will reset"]) => {
            Cause::UsageLimit
        }
        Some(408 | 409 | 429 | 500..) | None => Cause::Busy,
        Some(_) => return None,
    };
    let is_limit = cause == Cause::UsageLimit;
    let names = |family: &&str| match rejection["rateLimitType"].as_str() {
        Some(limit) => limit.ends_with(family),
        None => lower.contains(&format!("{family} limit")),
    };
    let resets = match cause {
        Cause::UsageLimit => stated.or_else(|| reset_time(said, now, local)),
        Cause::Billing => reset_time(said, now, local),
        Cause::Overage | Cause::Busy | Cause::Login | Cause::Unusable => None,
    };
    let model = FAMILIES.into_iter().filter(|_| is_limit).find(names).map(String::from);
    Some(Outage {
        agent: AgentName::Claude,
        cause,
        resets,
        model,
        message: text::one_line(said, 200),
    })
}

fn reset_time(said: &str, now: Timestamp, local: &TimeZone) -> Option<Timestamp> {
    let [unix, utc, clock] = &*PATTERNS;
    if let Some(found) = unix.captures(said) {
        return Timestamp::from_second(found[1].parse().ok()?).ok();
    }
    if let Some(found) = utc.captures(said) {
        return format!("{}T{}Z", &found[1], &found[2]).parse().ok();
    }
    let found = clock.captures(said)?;
    let number =
        |group: usize| found.get(group).and_then(|digits| digits.as_str().parse::<i8>().ok());
    let hour = number(4)? % 12 + if found[6].eq_ignore_ascii_case("pm") { 12 } else { 0 };
    let time = Time::new(hour, number(5).unwrap_or(0), 0, 0).ok()?;
    let zone = found.get(7).map_or(Ok(local.clone()), |name| TimeZone::get(name.as_str())).ok()?;
    let today = now.to_zoned_datetime(zone.clone()).date();
    let dates = match found.get(1) {
        None => [-1, 0, 1].map(|days| today.checked_add(days.days())),
        Some(month) => {
            let month =
                MONTHS.split(' ').position(|name| month.as_str().eq_ignore_ascii_case(name))?;
            let (year, day) =
                (found.get(3).and_then(|year| year.as_str().parse().ok()), number(2)?);
            [-1, 0, 1]
                .map(|years| Date::new(year.unwrap_or(today.year() + years), month as i8 + 1, day))
        }
    };
    let times = dates
        .into_iter()
        .flatten()
        .filter_map(|date| zone.to_timestamp(date.to_datetime(time)).ok());
    times.into_iter().find(|time| *time > now - JUST_PASSED)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(result: Value, rejection: Value, now: &str) -> Option<Outage> {
        classify(
            &result,
            &rejection,
            now.parse().unwrap(),
            &TimeZone::get("Europe/Madrid").unwrap(),
        )
    }

    #[test]
    fn reset_times_in_text() {
        let (now, december) = ("2027-03-10T15:20Z", "2027-12-30T12:00Z");
        for (said, now, resets) in [
            ("You've hit your limit · resets 7pm (Europe/Riga)", now, "2027-03-10T17:00Z"),
            ("You've hit your session limit · resets 3:50am", now, "2027-03-11T02:50Z"),
            ("You're out of extra usage · resets 11pm", now, "2027-03-10T22:00Z"),
            (
                "You've hit your weekly limit · resets Mar 15 at 6am (America/Chicago)",
                now,
                "2027-03-15T11:00Z",
            ),
            (
                "You've hit your limit · resets Jan 2, 9am (Europe/Oslo)",
                december,
                "2028-01-02T08:00Z",
            ),
            (
                "You've hit your limit · resets Jan 2, 2028, 12am (UTC)",
                december,
                "2028-01-02T00:00Z",
            ),
            ("You've hit your limit · resets 9:30pm (Asia/Calcutta)", now, "2027-03-10T16:00Z"),
            ("Your limit will reset at 2pm (Etc/GMT+5).", now, "2027-03-10T19:00Z"),
            ("Claude AI usage limit reached|1804701600", now, "2027-03-10T18:00Z"),
            ("You've hit your limit · resets 10am (America/New_York)", now, "2027-03-10T15:00Z"),
            ("You will regain access on 2027-04-01 at 00:00 UTC.", now, "2027-04-01T00:00Z"),
            ("You've hit your org's monthly usage limit", now, ""),
        ] {
            let outage = read(json!({"result": said}), Value::Null, now).unwrap();
            let tells_person = resets.is_empty() || said.contains("regain");
            assert_eq!(
                (outage.resets, outage.needs_person()),
                (resets.parse().ok(), tells_person),
                "{said}"
            );
            assert_ne!(outage.cause, Cause::Busy, "{said}");
        }
    }

    #[test]
    fn fields_decide_before_text() {
        let cause = |status: Value, said: &str| {
            read(
                json!({"api_error_status": status, "result": said}),
                Value::Null,
                "2027-01-01T00:00Z",
            )
            .map(|outage| outage.cause)
        };
        assert_eq!(
            cause(json!(429), "Server is temporarily limiting requests (not your usage limit)"),
            Some(Cause::Busy)
        );
        assert_eq!(cause(json!(529), "Repeated 529 Overloaded errors"), Some(Cause::Busy));
        assert_eq!(cause(Value::Null, "Connection refused"), Some(Cause::Busy));
        assert_eq!(cause(json!(401), "OAuth token has expired"), Some(Cause::Login));
        assert_eq!(cause(json!(400), "Credit balance is too low"), Some(Cause::Billing));
        assert_eq!(cause(json!(400), "messages: text must not be empty"), None);

        let result = json!({"api_error": "usage_limit_reached", "result": "You've hit your Opus limit · resets 7pm (UTC)"});
        let outage = read(
            result,
            json!({"resetsAt": 1804701600, "rateLimitType": "seven_day_opus"}),
            "2027-03-01T00:00Z",
        )
        .unwrap();
        assert_eq!(
            (outage.resets, outage.model.as_deref()),
            ("2027-03-10T18:00Z".parse().ok(), Some("opus"))
        );
    }
}
