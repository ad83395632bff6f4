//! The HTML page's geometry, in percent, so that it fits any width with no script.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Report;
use super::timeline::Reading;
use crate::text;
use crate::ui::describe;

/// More points than this cannot be told apart.
const MAX_POINTS: usize = 600;

pub fn charts(report: &Report) -> Value {
    let length = report.from.duration_until(report.to);
    let x = |time: Timestamp| {
        100.0 * report.from.duration_until(time).as_secs_f64() / length.as_secs_f64().max(1e-3)
    };
    let rounded = |percent: f64| (percent * 1000.0).round() / 1000.0;
    let mut lanes: BTreeMap<_, Vec<Value>> = BTreeMap::new();
    for span in &report.timeline.spans {
        let (left, width, seconds) = (
            rounded(x(span.from)),
            rounded(x(span.to) - x(span.from)),
            span.from.duration_until(span.to).as_secs_f64(),
        );
        let bar = json!({"item": span.item, "activity": span.activity, "left": left, "width": width, "seconds": seconds});
        lanes.entry(span.worker.unwrap_or(usize::MAX)).or_default().push(bar);
    }
    let lane = |(worker, bars): (usize, _)| json!({"name": if worker == usize::MAX { "held".into() } else { format!("worker {worker}") }, "bars": bars});
    let format = match length.as_mins() {
        ..10 => "%H:%M:%S",
        10..1440 => "%H:%M",
        1440.. => "%a %H:%M",
    };
    let readings = &report.timeline.readings;
    let line = |value: fn(&Reading) -> Option<f64>, top: f64, from_zero: bool| {
        let sample =
            readings.chunks(readings.len().div_ceil(MAX_POINTS).max(1)).filter_map(<[_]>::last);
        let mut points: Vec<(f64, f64)> = sample
            .filter_map(|reading| {
                Some((x(reading.at), 100.0 - 100.0 * (value(reading)? / top).min(1.0)))
            })
            .collect();
        let last = points.last()?.1;
        points.splice(..0, from_zero.then_some((0.0, 100.0)));
        points.push((100.0, last));
        // A figure holds until the next turn ends.
        let steps: String = points[1..].iter().map(|(x, y)| format!("H{x:.2}V{y:.2}")).collect();
        Some(format!("M{:.2} {:.2}{steps}", points[0].0, points[0].1))
    };
    let spent = readings.last().map_or(0.0, |last| last.usd);
    json!({
        "lanes": lanes.into_iter().map(lane).collect::<Value>(),
        "ticks": (0..=4).map(|quarter| text::local_time(report.from + length * quarter / 4, format)).collect::<Value>(),
        "spent": describe::dollars(spent),
        "spend": line(|reading| Some(reading.usd), spent.max(1e-9), true),
        "five_hour": line(|reading| reading.five_hour, 1.0, false),
        "week": line(|reading| reading.week, 1.0, false),
    })
}
