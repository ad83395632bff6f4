//! Objects that a model wrote: keys in any letter case, and numbers or times in any spelling.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::config;
use crate::problem::Problem;

const MAX_BYTES: u64 = 64 << 20;

/// Reading a key takes it out, so what is left is what midwatch does not know.
#[derive(Debug, Clone, Default)]
pub struct Fields(pub Map<String, Value>);

pub fn read_object(path: &Path) -> Result<Map<String, Value>, Problem> {
    serde_json::from_str(&config::read_text(path, MAX_BYTES)?).map_err(|error| {
        let fault = if error.is_eof() { "is cut short" } else { "is not a JSON object" };
        Problem::new(
            format!("{} {fault}: {error}", path.display()),
            "correct it, or restore it. Nothing was imported",
        )
    })
}

/// A scalar that says something, as text.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// One value stands for a list of it.
pub fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(list) => list,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

pub fn number(value: &Value) -> Option<u32> {
    text(value)?.trim_end_matches(".0").parse().ok()
}

pub fn switch(value: &Value) -> Option<bool> {
    match &*text(value)?.to_lowercase() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// With no zone it is UTC, as egregore's own are.
pub fn time(value: &Value) -> Option<Timestamp> {
    let text = text(value)?;
    if let Ok(count) = text.parse::<f64>() {
        // Seconds or milliseconds. Anything less is a date with no dashes.
        let millis = if count > 1e11 { count } else { count * 1000.0 };
        return Timestamp::from_millisecond(millis as i64).ok().filter(|_| count > 1e9);
    }
    let iso = text.replace('/', "-").replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    let civil = || TimeZone::UTC.to_timestamp(iso.parse::<DateTime>().ok()?).ok();
    iso.parse()
        .ok()
        .or_else(civil)
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(&text).ok())
}

impl Fields {
    pub fn of(value: Value) -> Option<Fields> {
        if let Value::Object(keys) = value { Some(Fields(keys)) } else { None }
    }

    /// A missing file means the defaults.
    pub fn of_file(path: &Path) -> Result<Fields, Problem> {
        Ok(Fields(if path.exists() { read_object(path)? } else { Map::new() }))
    }

    pub fn take(&mut self, key: &str) -> Value {
        let spelt = |map: &Map<_, _>| {
            map.keys().find(|written: &&String| written.eq_ignore_ascii_case(key)).cloned()
        };
        self.0.remove(key).or_else(|| self.0.remove(&spelt(&self.0)?)).unwrap_or_default()
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        text(&self.take(key))
    }

    pub fn texts(&mut self, key: &str) -> Vec<String> {
        list(self.take(key)).iter().filter_map(text).collect()
    }

    pub fn section(&mut self, key: &str) -> Fields {
        Fields::of(self.take(key)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_is_the_same_in_each_spelling() {
        let wanted = "2027-01-02T12:45:00Z".parse().ok();
        for spelling in [
            "2027-01-02T12:45:00+00:00",
            "2027-01-02T12:45:00.000000Z",
            "2027-01-02 12:45:00",
            "2027-01-02T12:45",
            "2027/01/02 12:45:00 UTC",
            "2027-01-02 21:45:00 +0900",
            "2027-01-02T07:45:00-05:00",
            "Sat, 02 Jan 2027 12:45:00 GMT",
            "1798893900",
            "1798893900000",
        ] {
            assert_eq!(time(&json!(spelling)), wanted, "{spelling}");
        }
        assert_eq!(time(&json!(1798893900.0)), wanted);
        // Either number could be the month.
        assert_eq!(
            ["01/02/2027 12:45", "soon", "20270102"].map(|text| time(&json!(text))),
            [None; 3]
        );
    }
}
