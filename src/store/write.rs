//! The one transaction in which a decision becomes true.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::params;
use serde_json::to_string as json;

use super::{ItemView, ProjectRow, Store, WorkerView};
use crate::engine::{Changes, Item, Pipeline, State};
use crate::host::files::short_hash;
use crate::host::home::Home;

impl Store {
    /// `projects` holds at least the project of each changed item.
    pub fn commit(
        &self,
        state: &State,
        changes: &Changes,
        projects: &[ProjectRow],
        home: &Home,
        now: Timestamp,
    ) -> Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        for row in projects.iter().filter(|row| changes.projects.contains(&row.id)) {
            self.execute(
                "INSERT INTO projects VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (id) DO UPDATE SET location = ?3, run = ?4, config = ?5",
                params![
                    row.id.0,
                    row.location.root.to_str(),
                    json(&row.location)?,
                    json(&row.run)?,
                    row.config
                ],
            )?;
        }
        if changes.account {
            self.execute(
                "INSERT OR REPLACE INTO accounts VALUES (?1, ?2)",
                params![super::ACCOUNT, json(&state.account)?],
            )?;
        }
        let mut hashes = HashMap::new();
        for item in changes.added.iter().map(|id| &state.items[id]) {
            let hash = match hashes.entry(Arc::as_ptr(&item.pipeline)) {
                Entry::Occupied(known) => &*known.into_mut(),
                Entry::Vacant(new) => new.insert(self.insert_pipeline(&item.pipeline)?),
            };
            self.execute(
                "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, '', 1, '', NULL)",
                params![
                    item.id.0,
                    item.spec.uuid.to_string(),
                    item.project.0,
                    item.spec.source_key,
                    hash
                ],
            )?;
            self.execute(
                "INSERT INTO item_specs VALUES (?1, ?2)",
                params![item.id.0, json(&item.spec)?],
            )?;
        }
        for item in changes.items.iter().map(|id| &state.items[id]) {
            let project = projects
                .iter()
                .find(|row| row.id == item.project)
                .context("an item has no project")?;
            self.update(item, &ItemView::of(item, project.location.root.clone(), home))?;
        }
        for (project, item, event) in &changes.events {
            self.execute(
                "INSERT INTO events (at, project, item, body) VALUES (?1, ?2, ?3, ?4)",
                params![now.to_string(), project.0, item.map(|id| id.0), json(event)?],
            )?;
        }
        Ok(transaction.commit()?)
    }

    fn insert_pipeline(&self, pipeline: &Pipeline) -> Result<String> {
        let body = json(pipeline)?;
        let hash = short_hash(body.as_bytes());
        self.execute("INSERT OR IGNORE INTO pipelines VALUES (?1, ?2)", params![hash, body])?;
        Ok(hash)
    }

    fn update(&self, item: &Item, view: &ItemView) -> Result<()> {
        let worker = WorkerView::of(item).as_ref().map(json).transpose()?;
        self.execute(
            "UPDATE items SET status = ?2, open = ?3, view = ?4, worker = ?5 WHERE id = ?1",
            params![item.id.0, view.status, item.is_open(), json(view)?, worker],
        )?;
        self.execute(
            "INSERT OR REPLACE INTO item_states VALUES (?1, ?2)",
            params![item.id.0, json(item)?],
        )
    }

    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }
}
