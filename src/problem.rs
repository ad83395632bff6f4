//! An error that the user can put right: its cause, and what to do next.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Wrong usage, config or set-up. Exits with 2; any other error exits with 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub cause: String,
    pub hint: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, hint: impl Into<String>) -> Problem {
        Problem { cause: cause.into(), hint: hint.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nHint: {}", self.cause, self.hint)
    }
}

impl std::error::Error for Problem {}
