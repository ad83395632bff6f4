//! The structured answer that ends every turn. The doc comments are the schema's descriptions,
//! so the agent reads them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub status: ReportStatus,
    /// What you did or found. The step's prompt says what belongs here.
    pub summary: String,
    /// What you ran or read that shows it.
    #[serde(default)]
    pub evidence: String,
    /// Choices you made where the task was unclear.
    #[serde(default)]
    pub decisions: Vec<Decision>,
    /// Only when asked to size the task.
    pub size: Option<Size>,
    /// Only when asked for acceptance criteria.
    pub acceptance: Option<String>,
    /// Only when offered: smaller tasks.
    #[serde(default)]
    #[schemars(length(max = 12))]
    pub parts: Vec<String>,
    /// Only from a review.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// Only when asked for a change and none was needed: the reason.
    pub no_change_needed: Option<String>,
    /// With blocked or approval_needed: what a person must settle.
    pub question: Option<String>,
    #[serde(default)]
    pub options: Vec<String>,
    /// With blocked or approval_needed: what you would do, and why.
    pub recommendation: Option<String>,
    /// With continue: what you will do next.
    pub next: Option<String>,
    /// With reroute: who should take the work.
    pub to: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReportStatus {
    #[default]
    Done,
    Continue,
    Blocked,
    ApprovalNeeded,
    Reroute,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub chose: String,
    pub why: String,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Small,
    Medium,
    Large,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Blocking,
    Warning,
}

impl Size {
    pub fn name(self) -> &'static str {
        match self {
            Size::Small => "small",
            Size::Medium => "medium",
            Size::Large => "large",
        }
    }
}
