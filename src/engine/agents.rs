//! Which agent takes a turn: the first that the step lists and that can work, and last of all Claude.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Billing, Context, Item, Nudge, Phase, Policy, State};

/// Each has an account, and so cooldowns, of its own.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum AgentName {
    #[default]
    Claude,
    Codex,
    Gemini,
    Command,
}

impl AgentName {
    pub fn name(self) -> &'static str {
        match self {
            AgentName::Claude => "claude",
            AgentName::Codex => "codex",
            AgentName::Gemini => "gemini",
            AgentName::Command => "command",
        }
    }

    pub fn is_claude(&self) -> bool {
        *self == AgentName::Claude
    }

    /// Only Claude says whether it is on a subscription, so the caps in dollars hold for the others.
    pub(super) fn billing(self, policy: &Policy) -> Billing {
        if self.is_claude() { policy.billing } else { Billing::PerToken }
    }
}

impl Item {
    /// Whose the current step's session is.
    pub fn agent(&self) -> AgentName {
        self.step()
            .agent()
            .and_then(|step| self.session_agents.get(&step.session))
            .copied()
            .unwrap_or_default()
    }

    fn listed_agents(&self) -> &[AgentName] {
        self.step().agent().map_or(&[], |step| &step.agents)
    }
}

impl State {
    pub(super) fn agent_for(&self, item: &Item, now: Timestamp) -> AgentName {
        let (policy, listed) = (&self.projects[&item.project].policy, item.listed_agents());
        if listed.is_empty() {
            return AgentName::Claude;
        }
        // One that has begun a step keeps it, since another would have to be told all of it again.
        let has_begun = item.attempts > 0 || matches!(item.phase, Phase::Turn(Some(_)));
        let in_hand = has_begun
            .then(|| item.agent())
            .filter(|agent| agent.is_claude() || listed.contains(agent));
        let can_work = |agent: &AgentName| {
            (agent.is_claude() || policy.agents.contains(agent))
                && self.holding(*agent, item.model().unwrap_or_default(), now).next().is_none()
        };
        in_hand.into_iter().chain(listed.iter().copied()).find(can_work).unwrap_or_default()
    }
}

impl Context<'_> {
    pub(super) fn may_go_elsewhere(&self) -> bool {
        self.item.listed_agents().iter().any(|agent| self.policy.agents.contains(agent))
    }

    /// No agent can resume another's session, so a change of agent starts a fresh one.
    pub(super) fn give_turn_to(&mut self, agent: AgentName) {
        let Some(session) = self.item.step().agent().map(|step| step.session.clone()) else {
            return;
        };
        let (is_new, is_first) = (self.item.agent() != agent, self.item.phase == Phase::Turn(None));
        if is_new {
            self.forget_session();
            self.item.session_agents.insert(session, agent);
            if self.item.phase == Phase::Turn(Some(Nudge::PutOff)) {
                self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
            }
        }
        let listed = self.item.listed_agents();
        if !listed.is_empty() && (is_new || is_first) {
            let passed_over: Vec<_> = listed
                .iter()
                .take_while(|other| **other != agent)
                .map(|other| other.name())
                .collect();
            let why = match &passed_over[..] {
                [] => String::new(),
                names => format!(", in place of {}", names.join(" and ")),
            };
            self.decide("agent", format!("{} takes the step{why}", agent.name()));
        }
    }
}
