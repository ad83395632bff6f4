//! A checked pipeline. Each item keeps its own copy, so an edit never moves a running item.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{AgentName, Evidence, Size};

/// Model aliases, from the cheapest up.
const TIERS: [&str; 3] = ["haiku", "sonnet", "opus"];

/// The last step is always [`Builtin::Ship`], except in a role's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: String,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// `stage/step`.
    pub name: String,
    pub kind: StepKind,
    /// Sizes of item that skip this step.
    pub skip: Vec<Size>,
    /// The position of the step that fixes what this one finds.
    pub back_to: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// With this, the step is one commit however many attempts it takes, and none if it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// A further trailer for that commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Agent(AgentStep),
    Command(String),
    Builtin(Builtin),
    Wait(SignedDuration),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentStep {
    pub purpose: Purpose,
    pub prompt: String,
    pub model: String,
    pub skill: Option<String>,
    /// Steps with the same name here share a session.
    pub session: String,
    /// Those that are asked before Claude, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AgentName>,
}

/// What midwatch does with an agent step's report and files.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Gives the size and the acceptance criteria.
    Assess,
    /// Leaves a note for later steps.
    Note,
    /// Must change files, and pass the checks.
    Change,
    /// A change that runs only when another step sends work to it.
    Fix,
    /// May change files, and is rolled back if it cannot stay green.
    Polish,
    /// Judges the diff in a fresh session.
    Review,
    /// Judges the step before it in a fresh session. What it finds is kept as a dissent.
    Judge,
    /// Writes the pull request's description.
    Describe,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Builtin {
    Parse,
    Prioritize,
    Ship,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    #[serde(alias = "ultratink")]
    Max,
}

impl Pipeline {
    /// A message is one step, whose report is the reply.
    pub fn of_role(name: &str, model: &str) -> Pipeline {
        let (name, session) = (format!("role/{name}"), super::role::SESSION.into());
        let kind = StepKind::Agent(AgentStep {
            purpose: Purpose::Note,
            prompt: String::new(),
            model: model.into(),
            skill: None,
            session,
            agents: Vec::new(),
        });
        Pipeline { name: name.clone(), steps: vec![Step::new(name, kind)] }
    }

    /// By `stage/step`, or by the step's name alone.
    pub fn find(&self, name: &str) -> Option<usize> {
        let name = name.trim();
        self.steps.iter().position(|step| {
            step.name.eq_ignore_ascii_case(name)
                || step.stage_and_step().1.eq_ignore_ascii_case(name)
        })
    }

    /// The step that builds the item, which is not one that has evidence of its own.
    pub fn builder(&self) -> Option<usize> {
        self.steps
            .iter()
            .position(|step| step.purpose() == Some(Purpose::Change) && step.evidence.is_none())
    }

    pub fn insert(&mut self, position: usize, step: Step) {
        self.steps
            .iter_mut()
            .flat_map(|step| &mut step.back_to)
            .filter(|target| **target >= position)
            .for_each(|target| *target += 1);
        self.steps.insert(position, step);
    }

    /// The last step that leaves a note before anything is built.
    pub fn last_plan(&self) -> Option<usize> {
        let before = self.steps.iter().take_while(|step| step.purpose() != Some(Purpose::Change));
        before
            .enumerate()
            .filter(|(_, step)| step.purpose() == Some(Purpose::Note))
            .map(|(position, _)| position)
            .last()
    }
}

impl Step {
    pub fn new(name: String, kind: StepKind) -> Step {
        Step {
            name,
            kind,
            skip: Vec::new(),
            back_to: None,
            evidence: None,
            subject: None,
            mark: None,
        }
    }

    pub fn agent(&self) -> Option<&AgentStep> {
        match &self.kind {
            StepKind::Agent(agent) => Some(agent),
            StepKind::Command(_) | StepKind::Builtin(_) | StepKind::Wait(_) => None,
        }
    }

    pub fn purpose(&self) -> Option<Purpose> {
        self.agent().map(|agent| agent.purpose)
    }

    pub fn stage_and_step(&self) -> (&str, &str) {
        self.name.split_once('/').unwrap_or(("", &self.name))
    }
}

impl AgentStep {
    /// One tier up for each failed attempt. A model that is not a tier stays as it is.
    pub fn model_after(&self, failures: u32) -> &str {
        match TIERS.iter().position(|tier| *tier == self.model) {
            Some(tier) => TIERS[(tier + failures as usize).min(TIERS.len() - 1)],
            None => &self.model,
        }
    }
}

impl Purpose {
    pub fn changes_files(self) -> bool {
        matches!(self, Purpose::Change | Purpose::Fix | Purpose::Polish)
    }

    pub fn reads_diff(self) -> bool {
        self.judges() || self == Purpose::Describe
    }

    pub fn judges(self) -> bool {
        matches!(self, Purpose::Review | Purpose::Judge)
    }
}

impl std::str::FromStr for Effort {
    type Err = &'static str;

    /// orch spells the last one so, to keep its own session from thinking harder.
    fn from_str(name: &str) -> Result<Effort, &'static str> {
        Effort::ALL
            .into_iter()
            .find(|effort| effort.name() == name)
            .or((name == "ultratink").then_some(Effort::Max))
            .ok_or("unknown effort")
    }
}

impl Effort {
    pub const ALL: [Effort; 5] =
        [Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh, Effort::Max];

    pub fn name(self) -> &'static str {
        match self {
            Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
            Effort::Xhigh => "xhigh",
            Effort::Max => "max",
        }
    }
}
