//! SQLite: the only SQL. The daemon writes; views read, whether it is up or not.

mod read;
#[cfg(test)]
mod tests;
mod views;
mod write;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::engine::{Mode, Pipeline, ProjectId};
use crate::host::project::Location;
use crate::problem::Problem;
pub use read::{Page, Scope};
pub use views::{EventView, ItemView, WorkerView};

/// Only ever added to. The stored JSON follows the same rule: a new field needs a default.
const MIGRATIONS: &[M] = &[M::up(include_str!("001.sql"))];

pub struct Store {
    connection: Connection,
    /// Pipelines by their hash.
    pipelines: RefCell<HashMap<String, Arc<Pipeline>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProjectRow {
    pub id: ProjectId,
    pub location: Location,
    pub mode: Mode,
    pub config: String,
}

impl Store {
    /// Opens the database for the daemon, and creates or migrates it.
    pub fn open(path: &Path) -> Result<Store> {
        let open = || {
            let mut connection = Connection::open(path)?;
            is_current(&connection)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
            )?;
            Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
            anyhow::Ok(connection)
        };
        Ok(Store::new(open().with_context(|| format!("cannot open {}", path.display()))?))
    }

    /// Opens the database for a view. A home that has none yet reads as empty.
    pub fn view(path: &Path) -> Result<Store> {
        if path.exists() {
            let open = || {
                // Not read-only: after a crash, the first reader must recover the log.
                let connection =
                    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
                anyhow::Ok(is_current(&connection)?.then_some(connection))
            };
            if let Some(connection) =
                open().with_context(|| format!("cannot open {}", path.display()))?
            {
                return Ok(Store::new(connection));
            }
        }
        Store::open(Path::new(":memory:"))
    }

    fn new(connection: Connection) -> Store {
        Store { connection, pipelines: RefCell::default() }
    }

    /// Runs several reads against one moment's state.
    pub fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = self.connection.unchecked_transaction()?;
        read()
    }
}

fn is_current(connection: &Connection) -> Result<bool> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > MIGRATIONS.len() {
        bail!(Problem::new("the database was written by a newer midwatch", "upgrade this one"));
    }
    Ok(version as usize == MIGRATIONS.len())
}
