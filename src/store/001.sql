CREATE TABLE projects (
    id       INTEGER PRIMARY KEY,
    root     TEXT NOT NULL UNIQUE,
    location TEXT NOT NULL,
    run      TEXT NOT NULL,
    config   TEXT NOT NULL -- The last good midwatch.yaml.
) STRICT;

-- Cooldowns, and the last day's spend.
CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- Items with the same pipeline share a row, which never changes.
CREATE TABLE pipelines (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- Small rows, so that listing 10,000 items reads no task and no note.
CREATE TABLE items (
    id         INTEGER PRIMARY KEY,
    uuid       TEXT NOT NULL UNIQUE,
    project    INTEGER NOT NULL REFERENCES projects,
    source_key TEXT,
    pipeline   TEXT NOT NULL REFERENCES pipelines,
    status     TEXT NOT NULL,
    open       INTEGER NOT NULL,
    view       TEXT NOT NULL,
    worker     TEXT,
    UNIQUE (project, source_key)
) STRICT;
CREATE INDEX items_by_status ON items (project, status);
CREATE INDEX items_with_workers ON items (id) WHERE worker IS NOT NULL;

CREATE TABLE item_specs (
    id   INTEGER PRIMARY KEY REFERENCES items,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE item_states (
    id   INTEGER PRIMARY KEY REFERENCES items,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    at      TEXT NOT NULL,
    project INTEGER NOT NULL REFERENCES projects,
    item    INTEGER REFERENCES items,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_item ON events (item);

CREATE TRIGGER events_are_never_changed BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
