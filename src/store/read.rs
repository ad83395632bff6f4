//! Queries, for the daemon's start and for views.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Params, Row, params};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{EventView, ItemView, ProjectRow, Store, WorkerView};
use crate::engine::{Account, Item, ItemId, Pipeline, ProjectId};

/// One project, or all of them.
pub type Scope = Option<ProjectId>;

/// Which events to read.
#[derive(Debug, Clone, Copy)]
pub struct Page {
    pub scope: Scope,
    pub item: Option<ItemId>,
    pub after: i64,
}

const PAGE_SIZE: u32 = 2000;
const FINISHED_SHOWN: u32 = 50;
const WHOLE_ITEMS: &str = "SELECT item_states.body, item_specs.body, pipeline
                           FROM items JOIN item_states USING (id) JOIN item_specs USING (id)";

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

/// The scope as a range of project ids, which an index can serve.
fn range(scope: Scope) -> (u32, u32) {
    scope.map_or((0, u32::MAX), |id| (id.0, id.0))
}

impl Store {
    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_and_then(parameters, read)?.collect()
    }

    pub fn projects(&self) -> Result<Vec<ProjectRow>> {
        self.rows("SELECT id, location, run, config FROM projects ORDER BY id", [], |row| {
            Ok(ProjectRow {
                id: ProjectId(row.get(0)?),
                location: json(row, 1)?,
                run: json(row, 2)?,
                config: row.get(3)?,
            })
        })
    }

    pub fn account(&self) -> Result<Account> {
        let found =
            self.rows("SELECT body FROM accounts WHERE name = ?1", [super::ACCOUNT], |row| {
                json(row, 0)
            });
        Ok(found?.pop().unwrap_or_default())
    }

    pub fn id_of(&self, uuid: uuid::Uuid) -> Result<Option<ItemId>> {
        Ok(self
            .rows("SELECT id FROM items WHERE uuid = ?1", [uuid.to_string()], |row| {
                Ok(ItemId(row.get(0)?))
            })?
            .pop())
    }

    pub fn id_of_source(&self, project: ProjectId, key: &str) -> Result<Option<ItemId>> {
        let sql = "SELECT id FROM items WHERE project = ?1 AND source_key = ?2";
        Ok(self.rows(sql, params![project.0, key], |row| Ok(ItemId(row.get(0)?)))?.pop())
    }

    /// Of each item whose source key starts so, oldest first.
    pub fn ids_of_sources(&self, project: ProjectId, start: &str) -> Result<Vec<ItemId>> {
        let sql =
            "SELECT id FROM items WHERE project = ?1 AND source_key >= ?2 AND source_key < ?3";
        let mut ids =
            self.rows(sql, params![project.0, start, format!("{start}{}", char::MAX)], |row| {
                Ok(ItemId(row.get(0)?))
            })?;
        ids.sort();
        Ok(ids)
    }

    pub fn created_at(&self, project: ProjectId) -> Result<Option<jiff::Timestamp>> {
        let sql = "SELECT id FROM items NOT INDEXED WHERE project = ?1 ORDER BY id LIMIT 1";
        let first = self.rows(sql, [project.0], |row| Ok(row.get(0)?))?.pop();
        Ok(first.map(|id| self.added_at(ItemId(id))).transpose()?.flatten())
    }

    pub fn added_at(&self, id: ItemId) -> Result<Option<jiff::Timestamp>> {
        let sql = "SELECT at FROM events WHERE item = ?1 ORDER BY seq LIMIT 1";
        Ok(self.rows(sql, [id.0], |row| Ok(row.get_ref(0)?.as_str()?.parse()?))?.pop())
    }

    /// Every unfinished item and the latest of each way of ending, so that a file of them does not
    /// grow with history.
    pub fn current_views(&self, project: ProjectId) -> Result<Vec<ItemView>> {
        let mut views = Vec::new();
        for status in ItemView::STATUSES {
            let is_finished = ItemView::FINISHED.contains(&status);
            views.extend(self.item_views(
                project,
                status,
                is_finished,
                if is_finished { FINISHED_SHOWN } else { u32::MAX },
            )?);
        }
        views.sort_by_key(|view| view.id);
        Ok(views)
    }

    pub fn items_with_open_pulls(&self, project: ProjectId) -> Result<Vec<Item>> {
        let sql = format!(
            "{WHOLE_ITEMS} WHERE project = ?1 AND status IN ('done', 'waiting') AND view ->> '$.pr.state' = 'open'"
        );
        self.rows(&sql, [project.0], |row| self.whole_item(row))
    }

    pub fn items_with_workers(&self) -> Result<Vec<Item>> {
        self.rows(&format!("{WHOLE_ITEMS} WHERE worker IS NOT NULL"), [], |row| {
            self.whole_item(row)
        })
    }

    pub fn last_item(&self) -> Result<u32> {
        Ok(self
            .connection
            .query_row("SELECT coalesce(max(id), 0) FROM items", [], |row| row.get(0))?)
    }

    pub fn last_event(&self) -> Result<i64> {
        Ok(self
            .connection
            .query_row("SELECT coalesce(max(seq), 0) FROM events", [], |row| row.get(0))?)
    }

    /// The last event before this time, or 0.
    pub fn last_event_before(&self, time: jiff::Timestamp) -> Result<i64> {
        let mut newest_first =
            self.connection.prepare("SELECT seq, at FROM events ORDER BY seq DESC")?;
        let mut rows = newest_first.query([])?;
        while let Some(row) = rows.next()? {
            if row.get_ref(1)?.as_str()?.parse::<jiff::Timestamp>()? < time {
                return Ok(row.get(0)?);
            }
        }
        Ok(0)
    }

    pub fn open_items(&self) -> Result<Vec<Item>> {
        self.rows(&format!("{WHOLE_ITEMS} WHERE open"), [], |row| self.whole_item(row))
    }

    pub fn item(&self, id: ItemId) -> Result<Option<Item>> {
        Ok(self
            .rows(&format!("{WHOLE_ITEMS} WHERE id = ?1"), [id.0], |row| self.whole_item(row))?
            .pop())
    }

    fn whole_item(&self, row: &Row) -> Result<Item> {
        Ok(Item { spec: json(row, 1)?, pipeline: self.pipeline(row.get(2)?)?, ..json(row, 0)? })
    }

    fn pipeline(&self, hash: String) -> Result<Arc<Pipeline>> {
        if let Some(known) = self.pipelines.borrow().get(&hash) {
            return Ok(known.clone());
        }
        let found = self
            .rows("SELECT body FROM pipelines WHERE hash = ?1", [&hash], |row| json(row, 0))?
            .pop();
        let pipeline: Arc<Pipeline> = found.context("an item's pipeline is missing")?;
        self.pipelines.borrow_mut().insert(hash, pipeline.clone());
        Ok(pipeline)
    }

    pub fn item_view(&self, id: ItemId) -> Result<Option<ItemView>> {
        Ok(self.rows("SELECT view FROM items WHERE id = ?1", [id.0], |row| json(row, 0))?.pop())
    }

    /// Every item's view as it is stored, for printing without being parsed.
    pub fn raw_item_views(&self, scope: Scope) -> Result<Vec<Box<RawValue>>> {
        let sql = "SELECT view FROM items NOT INDEXED WHERE project BETWEEN ?1 AND ?2 ORDER BY id";
        self.rows(sql, range(scope), |row| json(row, 0))
    }

    /// Up to `limit` of a project's items with this status: the oldest or the newest.
    pub fn item_views(
        &self,
        project: ProjectId,
        status: &str,
        newest: bool,
        limit: u32,
    ) -> Result<Vec<ItemView>> {
        let order = if newest { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT view FROM items WHERE project = ?1 AND status = ?2 ORDER BY id {order} LIMIT ?3"
        );
        self.rows(&sql, params![project.0, status, limit], |row| json(row, 0))
    }

    /// By status. One that no item has is absent.
    pub fn counts(&self, project: ProjectId) -> Result<BTreeMap<String, u32>> {
        let sql = "SELECT status, count FROM counts WHERE project = ?1 AND count > 0";
        Ok(self.rows(sql, [project.0], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
    }

    pub fn count(&self, project: ProjectId, status: &str) -> Result<u32> {
        Ok(self.counts(project)?.get(status).copied().unwrap_or(0))
    }

    pub fn ids_after(&self, project: ProjectId, after: ItemId) -> Result<Vec<ItemId>> {
        let sql = "SELECT id FROM items NOT INDEXED WHERE id > ?2 AND project = ?1 ORDER BY id";
        self.rows(sql, [project.0, after.0], |row| Ok(ItemId(row.get(0)?)))
    }

    /// The newest, since a finished item's alias may be used again.
    pub fn item_with_alias(&self, project: ProjectId, alias: &str) -> Result<Option<ItemView>> {
        let sql = "SELECT view FROM items NOT INDEXED WHERE project = ?1 AND view ->> '$.alias' = ?2 ORDER BY id DESC LIMIT 1";
        Ok(self.rows(sql, params![project.0, alias], |row| json(row, 0))?.pop())
    }

    pub fn other_on_branch(
        &self,
        project: ProjectId,
        id: ItemId,
        branch: &str,
    ) -> Result<Option<ItemId>> {
        let sql = "SELECT id FROM items WHERE project = ?1 AND id != ?2 AND status != 'cancelled' AND view ->> '$.branch' = ?3";
        Ok(self.rows(sql, params![project.0, id.0, branch], |row| Ok(ItemId(row.get(0)?)))?.pop())
    }

    pub fn chain(&self, root: ItemId) -> Result<Vec<ItemView>> {
        let sql =
            "SELECT view FROM items WHERE id >= ?1 AND view ->> '$.chain.root' = ?2 ORDER BY id";
        self.rows(sql, params![root.0, root.to_string()], |row| json(row, 0))
    }

    pub fn open_ids(&self, project: ProjectId) -> Result<Vec<ItemId>> {
        let sql = "SELECT id FROM items WHERE project = ?1 AND status NOT IN ('done', 'failed', 'cancelled')";
        self.rows(sql, [project.0], |row| Ok(ItemId(row.get(0)?)))
    }

    pub fn workers(&self, scope: Scope) -> Result<Vec<WorkerView>> {
        let sql = "SELECT worker FROM items INDEXED BY items_with_workers
                   WHERE worker IS NOT NULL AND project BETWEEN ?1 AND ?2 ORDER BY id";
        self.rows(sql, range(scope), |row| json(row, 0))
    }

    /// The next events, in order. Call again from the last one until none come.
    pub fn events(&self, page: Page) -> Result<Vec<EventView>> {
        let filter = if page.item.is_some() { "item = ?4" } else { "?4 IS NULL" };
        let sql = format!(
            "SELECT seq, at, item, body FROM events
             WHERE seq > ?1 AND project BETWEEN ?2 AND ?3 AND {filter} ORDER BY seq LIMIT {PAGE_SIZE}"
        );
        let (first, last) = range(page.scope);
        self.rows(&sql, params![page.after, first, last, page.item.map(|id| id.0)], |row| {
            Ok(EventView {
                seq: row.get(0)?,
                at: row.get_ref(1)?.as_str()?.parse()?,
                item: row.get::<_, Option<u32>>(2)?.map(ItemId),
                event: json(row, 3)?,
            })
        })
    }
}
