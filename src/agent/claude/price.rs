//! What tokens should cost. The CLI gives dollars only when a turn ends, so these carry the budget
//! through a turn, and stand for a turn that is killed.

use crate::agent::Tokens;

/// Dollars for a million input tokens, and for a million read from the cache, as the pinned CLI
/// prices them. The first name that the model's contains wins.
const PRICES: [(&str, f64, f64); 8] = [
    (crate::agent::scripted::MODEL, 0.0, 0.0),
    ("haiku-5", 0.1, 0.01),
    ("haiku", 1.0, 0.1),
    ("sonnet-5", 2.0, 0.1),
    ("sonnet", 3.0, 0.3),
    ("opus-5", 4.0, 0.2),
    ("opus", 5.0, 0.5),
    ("fable", 8.0, 0.2),
];
/// An unknown model is taken to be dear, so that a cap errs on the safe side.
const UNKNOWN: (f64, f64) = (8.0, 0.5);

pub fn usd(model: &str, tokens: Tokens) -> f64 {
    let known = PRICES.iter().find(|(name, ..)| model.contains(name));
    let (input, cached) = known.map_or(UNKNOWN, |(_, input, cached)| (*input, *cached));
    let Tokens { input: plain, output, cache_write, cache_write_hour, cache_read } = tokens;
    let as_input = plain as f64
        + 5.0 * output as f64
        + 1.25 * cache_write as f64
        + 0.75 * cache_write_hour as f64;
    (input * as_input + cached * cache_read as f64) / 1e6
}
