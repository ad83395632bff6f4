//! Where work comes from, and how it reaches GitHub.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;
use super::yaml::{TextOr, one_or_many};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitHub {
    /// `[HOST/]OWNER/NAME`, where that is not the remote's own repository.
    pub repo: Option<String>,
    pub remote: String,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<TextOr<Vec<String>>>")]
    pub trust: Vec<String>,
    pub merge_method: Option<MergeMethod>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sources {
    pub label: Option<String>,
    pub todos: bool,
    pub failing_checks: bool,
    pub propose: bool,
    pub every: Duration,
}

impl Default for GitHub {
    fn default() -> GitHub {
        GitHub { repo: None, remote: "origin".into(), trust: Vec::new(), merge_method: None }
    }
}

impl Default for Sources {
    fn default() -> Sources {
        Sources {
            label: None,
            todos: false,
            failing_checks: false,
            propose: false,
            every: Duration(SignedDuration::from_mins(15)),
        }
    }
}

impl MergeMethod {
    pub fn name(self) -> &'static str {
        match self {
            MergeMethod::Merge => "merge",
            MergeMethod::Squash => "squash",
            MergeMethod::Rebase => "rebase",
        }
    }
}
