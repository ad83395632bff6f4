//! The tools that read. A crash is inferred here, from a runner that is gone or silent.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::envelope::Envelopes;
use super::{queue_status, task_name};
use crate::engine::{Event, ItemId, Signal};
use crate::host::home::Home;
use crate::runner::spool::Spool;
use crate::store::{EventView, ItemView, Page, ProjectRow, Store, WorkerView};

/// A status goes into a model's context, so it lists what is at work or needs someone, and counts the rest.
const LISTED: u32 = 10;
const LISTED_AT_REST: u32 = 5;
const LISTED_IN_LINE: u32 = 3;
const MAX_IDENTITIES: u32 = 50;

pub struct Channel<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub project: ProjectRow,
}

#[derive(Serialize)]
pub struct Status {
    summary: Value,
    frontmatter: Value,
    tasks: Vec<Task>,
    presence: Vec<String>,
}

#[derive(Serialize)]
struct Task {
    task: String,
    status: String,
    worker: String,
    term_ref: ItemId,
    online: bool,
    step: String,
    title: String,
    verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

impl Channel<'_> {
    pub fn code(&self) -> String {
        self.project.id.0.to_string()
    }

    /// By its alias, or as `w-007`, `T7`, `wrk_007` or `7`.
    pub fn find(&self, handle: &str) -> Result<Option<ItemView>> {
        match handle.trim_start_matches("w-").trim_start_matches('T').parse::<ItemId>() {
            Ok(id) => Ok(self
                .store
                .item_view(id)?
                .filter(|view| view.project == self.project.location.root)),
            Err(_) => self.store.item_with_alias(self.project.id, handle),
        }
    }

    fn worker(&self, id: ItemId) -> Result<Option<WorkerView>> {
        Ok(self.store.workers(Some(self.project.id))?.into_iter().find(|worker| worker.item == id))
    }

    fn is_online(&self, worker: &WorkerView) -> bool {
        !worker.quiet
            && std::os::unix::net::UnixStream::connect(self.home.runner_socket(&worker.launch))
                .is_ok()
    }

    pub fn status(&self) -> Result<Status> {
        let (workers, counts) =
            (self.store.workers(Some(self.project.id))?, self.store.counts(self.project.id)?);
        let online: Vec<ItemId> = workers
            .iter()
            .filter(|worker| self.is_online(worker))
            .map(|worker| worker.item)
            .collect();
        let (mut tasks, mut presence) = (Vec::new(), Vec::new());
        for status in ItemView::STATUSES.into_iter().filter(|status| counts.contains_key(*status)) {
            let limit = match status {
                "running" => u32::MAX,
                "waiting" | "stalled" | "failed" => LISTED,
                "queued" => LISTED_IN_LINE,
                _ => LISTED_AT_REST,
            };
            for view in self.store.item_views(
                self.project.id,
                status,
                ItemView::FINISHED.contains(&status),
                limit,
            )? {
                presence.extend(online.contains(&view.id).then(|| view.handle()));
                tasks.push(Task {
                    task: task_name(view.id),
                    status: queue_status(&view).into(),
                    worker: view.handle(),
                    term_ref: view.id,
                    online: online.contains(&view.id),
                    step: format!("{}/{}", view.stage, view.step),
                    title: view.title,
                    verified: view.verified,
                    branch: view.branch,
                    note: view.reason.map(|why| crate::text::head(&why, 1000).into()),
                    next: view.next,
                });
            }
        }
        let (total, mut named) = (counts.values().sum::<u32>(), serde_json::Map::new());
        for (status, count) in counts {
            let name = match &*status {
                "running" => "in_progress",
                "waiting" => "escalated",
                same => same,
            };
            named.insert(name.into(), json!(count));
        }
        Ok(Status {
            summary: json!({"total_tasks": total, "status_counts": named, "online_workers": presence, "not_listed": total as usize - tasks.len(), "project_state": self.project.run.mode.name()}),
            frontmatter: json!({"topic_id": self.project.id.0, "channel_code": self.code(), "orch_cwd": self.project.location.root, "last_seen_msg_id": self.store.last_event()?}),
            tasks,
            presence,
        })
    }

    /// Visits each envelope after `after`, for as long as `visit` returns true.
    fn read(
        &self,
        item: Option<ItemId>,
        after: i64,
        mut visit: impl FnMut(&EventView, Value) -> bool,
    ) -> Result<()> {
        let (mut page, mut envelopes) =
            (Page { scope: Some(self.project.id), item, after }, Envelopes::new(self.home));
        while let events = self.store.events(page)?
            && let Some(last) = events.last()
        {
            page.after = last.seq;
            for view in &events {
                if envelopes.of(self.store, view)?.is_some_and(|envelope| !visit(view, envelope)) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn history(&self, since: i64, limit: usize) -> Result<Value> {
        let mut messages = Vec::new();
        self.read(None, since, |view, body| {
            messages.push(json!({"msg_id": view.seq, "handle": body["from"], "created_at": view.at, "body": body}));
            messages.len() < limit
        })?;
        Ok(json!({"messages": messages}))
    }

    pub fn identity(&self, id: ItemId) -> Result<Value> {
        let (mut identity, mut is_draining, mut has_ended) = (Value::Null, false, false);
        self.read(Some(id), 0, |view, mut envelope| {
            match &view.event {
                Event::Worker { signal: Signal::Identity(found) } => {
                    (identity, has_ended) = (envelope["data"].take(), found.cause.is_some());
                    (identity["msg_id"], identity["identity_at"]) =
                        (json!(view.seq), json!(view.at));
                }
                Event::Worker { signal: Signal::Draining } => is_draining = true,
                Event::WorkerLaunched { .. } => is_draining = false,
                _ => {}
            }
            true
        })?;
        if identity.is_object() && !has_ended {
            match self.worker(id)?.filter(|worker| self.is_online(worker)) {
                Some(worker) => identity["session_id"] = json!(worker.session_id),
                None => {
                    identity["inferred_cause"] = json!(if is_draining {
                        "crashed-during-drain (inferred)"
                    } else {
                        "crashed (inferred)"
                    })
                }
            }
        }
        Ok(identity)
    }

    /// Of every worker there is, and the newest of those that have gone.
    pub fn identities(&self, alive_only: bool) -> Result<Value> {
        let mut ids: Vec<ItemId> =
            self.store.workers(Some(self.project.id))?.iter().map(|worker| worker.item).collect();
        for status in ItemView::STATUSES.into_iter().filter(|_| !alive_only) {
            ids.extend(
                self.store
                    .item_views(self.project.id, status, true, MAX_IDENTITIES)?
                    .iter()
                    .filter(|view| view.branch.is_some())
                    .map(|view| view.id),
            );
        }
        ids.sort();
        ids.dedup();
        let all = ids.into_iter().map(|id| self.identity(id)).collect::<Result<Vec<_>>>()?;
        let is_alive =
            |identity: &Value| identity["cause"].is_null() && identity["inferred_cause"].is_null();
        Ok(all
            .into_iter()
            .filter(|identity| identity.is_object() && (!alive_only || is_alive(identity)))
            .collect())
    }

    pub fn presence(&self, handle: &str) -> Result<Value> {
        let view = self.find(handle)?;
        let worker = view.as_ref().map(|view| self.worker(view.id)).transpose()?.flatten();
        let status = match &worker {
            Some(worker) if self.is_online(worker) => "online",
            _ if view.is_some_and(|view| view.branch.is_some()) => "offline",
            _ => "unknown",
        };
        let beat = worker.as_ref().and_then(|worker| {
            jiff::Timestamp::try_from(Spool::of(self.home, &worker.launch).last_beat()?).ok()
        });
        Ok(
            json!({"handle": handle, "status": status, "last_heartbeat_at": beat, "phase": worker.map(|worker| worker.state)}),
        )
    }

    /// A worker that waits for a person has no process, and is escalated all the same.
    pub fn workload(&self, view: &ItemView) -> Result<Value> {
        let mut found = Value::Null;
        self.read(Some(view.id), 0, |event, envelope| {
            let (data, stays) = (&envelope["data"], view.status == "waiting" && found["state"] == "escalated");
            if data["type"] == "state" && data["state"] != "done" && data["note"] != "pong" && !stays {
                found = json!({"handle": view.handle(), "state": data["state"], "cause": data["cause"], "msg_id": event.seq, "state_at": event.at, "task_status": queue_status(view)});
            }
            true
        })?;
        Ok(found)
    }
}
