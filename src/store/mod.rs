//! SQLite: the only SQL. The daemon writes; views read, whether it is up or not.

mod read;
#[cfg(test)]
mod tests;
mod views;
mod write;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::engine::{Pipeline, ProjectId, Run};
use crate::host::files;
use crate::host::project::Location;
use crate::problem::Problem;
pub use read::{Page, Scope};
pub use views::{EventView, ItemView, WorkerView, round_usd};

/// Only ever added to. The stored JSON follows the same rule: a new field needs a default.
const MIGRATIONS: &[M] = &[M::up(include_str!("001.sql")), M::up(include_str!("002.sql"))];

/// A larger database is not read through at each start, which would hold up adoption.
const CHECKED_BYTES: u64 = 64 << 20;
const ACCOUNT: &str = "claude";

pub struct Store {
    connection: Connection,
    /// Pipelines by their hash.
    pipelines: RefCell<HashMap<String, Arc<Pipeline>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProjectRow {
    pub id: ProjectId,
    pub location: Location,
    pub run: Run,
    pub config: String,
}

impl Store {
    /// Opens the database for the daemon, and creates or migrates it.
    pub fn open(path: &Path) -> Result<Store> {
        refuse_if_lost(path)?;
        // SQLite would let all read it, and gives its log the same mode.
        if !path.exists() {
            files::append(path)?;
        }
        let open = || {
            let connection = Connection::open(path)?;
            // A daemon that fails must not write its log into a damaged file as it closes.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            version(&connection)?;
            if path.metadata()?.len() < CHECKED_BYTES {
                let verdict: String =
                    connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
                anyhow::ensure!(verdict == "ok", damaged(path, &verdict));
            }
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
            )?;
            Store::migrated(connection, Some(path))
        };
        let store = open().map_err(|error| explain(error, path))?;
        files::append(&witness(path))?;
        Ok(store)
    }

    /// Opens the database for a view. A home that has none yet reads as empty.
    pub fn view(path: &Path) -> Result<Store> {
        refuse_if_lost(path)?;
        if path.exists() {
            let open = || {
                // Not read-only: after a crash, the first reader must recover the log.
                let connection =
                    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
                // At version 0, the daemon is only just making it.
                (version(&connection)? > 0)
                    .then(|| Store::migrated(connection, Some(path)))
                    .transpose()
            };
            if let Some(store) = open().map_err(|error| explain(error, path))? {
                return Ok(store);
            }
        }
        Store::migrated(Connection::open_in_memory()?, None)
    }

    /// A view migrates too, since it may be the first thing that is run after an upgrade.
    fn migrated(mut connection: Connection, path: Option<&Path>) -> Result<Store> {
        if version(&connection)? < MIGRATIONS.len() {
            let lock =
                path.map(|path| files::append(&path.with_extension("migrating"))).transpose()?;
            lock.as_ref().map(std::fs::File::lock).transpose()?;
            connection.set_transaction_behavior(rusqlite::TransactionBehavior::Immediate);
            Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
            connection.set_transaction_behavior(rusqlite::TransactionBehavior::Deferred);
        }
        // Otherwise a statement with a bound `LIMIT` is compiled again for each use.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Store { connection, pipelines: RefCell::default() })
    }

    /// Runs several reads against one moment's state.
    pub fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = self.connection.unchecked_transaction()?;
        read()
    }
}

fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > MIGRATIONS.len() {
        bail!(Problem::new("the database was written by a newer midwatch", "upgrade this one"));
    }
    Ok(version as usize)
}

/// Exists once a database has. SQLite takes a missing or empty file for a new one.
fn witness(path: &Path) -> PathBuf {
    path.with_extension("created")
}

fn refuse_if_lost(path: &Path) -> Result<()> {
    let is_lost = witness(path).exists() && !path.metadata().is_ok_and(|file| file.len() > 0);
    anyhow::ensure!(!is_lost, damaged(path, "it is missing or empty"));
    Ok(())
}

fn damaged(path: &Path, how: &str) -> Problem {
    let folder = path.parent().unwrap_or(path).display();
    Problem::new(
        format!("the database {} is damaged ({how}). It has been left as it is", path.display()),
        format!(
            "restore it, or try sqlite3's `.recover`. To start afresh, move {folder} away; branches and worktrees stay"
        ),
    )
}

fn code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code())
}

/// Turns SQLite's word that the file is damaged into a message that says what to do.
pub fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    match code(&error) {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            damaged(path, &error.to_string()).into()
        }
        Some(_) => error.context(format!("cannot use {}", path.display())),
        None => error,
    }
}

/// Whether the same commit may succeed once there is room.
pub fn is_out_of_room(error: &anyhow::Error) -> bool {
    matches!(code(error), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
}
