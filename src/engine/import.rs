//! Work that another tool has begun. Each part is taken once, however often it is offered.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    AgentName, Cause, Changes, Decision, Event, Item, ItemId, Outage, Pipeline, ProjectId,
    SessionId, Spec, State, Status,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Import {
    pub pipeline: Arc<Pipeline>,
    pub items: Vec<Imported>,
    /// A manifest's other keys, and its history.
    pub facts: Option<Map<String, Value>>,
    pub history: Vec<Value>,
    pub cooldown_until: Option<Timestamp>,
    /// By role.
    pub sessions: Vec<(String, SessionId)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Imported {
    pub spec: Spec,
    pub status: Status,
    pub position: usize,
    pub attempts: u32,
    pub decisions: Vec<(String, Decision)>,
}

/// What a project has taken so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taken {
    pub facts: Map<String, Value>,
    history: usize,
    cooldown_until: Option<Timestamp>,
    sessions: Vec<SessionId>,
}

impl State {
    pub(super) fn import(
        &mut self,
        project: ProjectId,
        import: Import,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let run = self.run(project, changes);
        for (role, session) in import.sessions {
            let state = run.roles.entry(role).or_default();
            if state.session.is_none() && !run.taken.sessions.contains(&session) {
                run.taken.sessions.push(state.session.insert(session).clone());
            }
        }
        let taken = &mut run.taken;
        if let Some(facts) = import.facts {
            let known = if facts.get("created_at") == taken.facts.get("created_at") {
                taken.history
            } else {
                0
            };
            (taken.facts, taken.history) = (facts, known.max(import.history.len()));
            changes.events.extend(
                import
                    .history
                    .into_iter()
                    .skip(known)
                    .map(|entry| (project, None, Event::Imported { entry })),
            );
        }
        if let Some(until) = import
            .cooldown_until
            .filter(|until| *until > now && taken.cooldown_until.replace(*until) != Some(*until))
        {
            self.import_cooldown(project, until, now, changes);
        }
        for Imported { spec, status, position, attempts, decisions } in import.items {
            let item =
                Item::new(ItemId(self.last_item + 1), project, spec, import.pipeline.clone());
            let id = self.insert(Item { position, attempts, decisions, ..item }, now, changes);
            // Not `set_status`: what ended under another tool is no news, and no failure in a row.
            if status != Status::Queued {
                let mut context = self.edit(id, now, changes);
                context
                    .log(Event::Status { status: status.name().into(), reason: status.reason() });
                (context.item.finished_at, context.item.status) =
                    (status.is_finished().then_some(now), status);
            }
        }
    }

    fn import_cooldown(
        &mut self,
        project: ProjectId,
        until: Timestamp,
        now: Timestamp,
        changes: &mut Changes,
    ) {
        let cooldowns = &mut self.account.cooldowns;
        if cooldowns
            .active
            .iter()
            .any(|known| known.covers(AgentName::Claude, "") && known.until >= until)
        {
            return;
        }
        let outage = Outage {
            agent: AgentName::Claude,
            cause: Cause::UsageLimit,
            resets: Some(until),
            model: None,
            message: "imported".into(),
        };
        changes.events.push((
            project,
            None,
            Event::Cooldown { cause: outage.cause, reason: outage.explain(), until },
        ));
        cooldowns.refused(outage, cooldowns.epoch, SignedDuration::ZERO, now);
        changes.account = true;
    }
}
