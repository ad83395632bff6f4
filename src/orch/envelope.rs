//! The event log as version 1 envelopes. An event is one envelope or none, so `seq` is its `msg_id`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::task_name;
use crate::engine::{Event, Item, ItemId, ReportStatus, Signal};
use crate::host::home::{Home, ItemKey};
use crate::store::{EventView, Store};

pub const ORCH: &str = "orch";
/// A follower must not come to hold every item.
const MAX_REMEMBERED: usize = 256;

pub struct Envelopes<'a> {
    home: &'a Home,
    /// Only what never changes is read from these.
    items: BTreeMap<ItemId, Item>,
}

impl<'a> Envelopes<'a> {
    pub fn new(home: &'a Home) -> Envelopes<'a> {
        Envelopes { home, items: BTreeMap::new() }
    }

    pub fn of(&mut self, store: &Store, view: &EventView) -> Result<Option<Value>> {
        let (Some(id), Some(mut data)) = (view.item, data(&view.event)) else { return Ok(None) };
        if !self.items.contains_key(&id) {
            if self.items.len() >= MAX_REMEMBERED {
                self.items.clear();
            }
            self.items.insert(id, store.item(id)?.context("an event's item is missing")?);
        }
        let item = &self.items[&id];
        let (handle, cwd, topic) =
            (item.handle(), self.home.worktree(&ItemKey::of(item)), item.project.0.to_string());
        let fixed = match (data["type"].as_str(), data["state"].as_str()) {
            (Some("assign"), _) => json!({
                "title": item.spec.title, "activity_id": id.0, "topic_id": topic, "cwd": cwd, "playbook": "",
                "context": crate::text::head(&item.spec.task, 4000), "acceptance": item.spec.accept.as_ref().unwrap_or(&item.spec.title),
                "timeout_min": item.spec.timeout.map(|limit| limit.as_mins()),
            }),
            (Some("identity"), _) => {
                json!({"role": "worker", "handle": handle, "alias": handle, "channel_code": topic, "topic_id": topic, "activity_id": id.0, "cwd": cwd})
            }
            (_, Some("ready")) => json!({"alias": handle, "cwd": cwd}),
            _ => json!({}),
        };
        data.as_object_mut()
            .into_iter()
            .for_each(|data| data.extend(fixed.as_object().cloned().unwrap_or_default()));
        let (kind, from, to) = match data["type"].as_str() {
            Some("state") => ("event", &*handle, ORCH),
            Some("identity" | "heartbeat") => ("event", &*handle, "*"),
            _ => ("command", ORCH, &*handle),
        };
        Ok(Some(
            json!({"v": 1, "kind": kind, "from": from, "to": to, "task": task_name(id), "data": data}),
        ))
    }
}

fn state(name: &str, mut payload: Value) -> Value {
    (payload["type"], payload["state"]) = (json!("state"), json!(name));
    payload
}

fn data(event: &Event) -> Option<Value> {
    Some(match event {
        Event::WorkerLaunched { .. } => state("loading", json!({})),
        Event::StepStarted { step, attempt, .. } => {
            state("working", json!({"phase": step, "note": format!("attempt {attempt}")}))
        }
        Event::Reported {
            status: ReportStatus::Blocked | ReportStatus::ApprovalNeeded,
            summary,
            question,
            options,
            ..
        } => state(
            "blocked",
            json!({"question": question.as_ref().unwrap_or(summary), "options": options, "context_refs": []}),
        ),
        Event::Escalated(question) => state("escalated", json!({"report_md": question.explain()})),
        Event::Answered { answer } | Event::Said { text: answer } => {
            json!({"type": "answer", "answer": answer})
        }
        Event::Worker { signal } => match signal {
            Signal::Alive => json!({"type": "heartbeat", "phase": "alive"}),
            Signal::Identity(identity) => {
                let mut data = json!(identity);
                data["type"] = json!("identity");
                data
            }
            Signal::Ready { session } => state("ready", json!({"session_id": session})),
            Signal::Assign { model } => json!({"type": "assign", "model": model}),
            Signal::Done { summary, checks, crossed_cancel } => {
                let evidence = if checks.is_empty() {
                    "unverified".into()
                } else {
                    format!("midwatch ran these, and they passed: {}", checks.join("; "))
                };
                state(
                    "done",
                    json!({"summary": summary, "evidence": evidence, "synced": true, "materials": [], "decision_proposals": [], "cancelled": false, "crossed_cancel": crossed_cancel}),
                )
            }
            Signal::Close { reason } => json!({"type": "close", "reason": reason}),
            Signal::Cancel => json!({"type": "cancel", "reason": "cancelled"}),
            Signal::Draining => state("draining", json!({})),
            Signal::Terminated { cause } => state("terminated", json!({"cause": cause})),
            Signal::Ping { nonce } => json!({"type": "ping", "nonce": nonce}),
            Signal::Pong { nonce, state: now } => {
                state(json!(now).as_str()?, json!({"note": "pong", "in_reply_nonce": nonce}))
            }
        },
        _ => return None,
    })
}
