-- So that a summary costs the same however many items there are.
CREATE TABLE counts (
    project INTEGER NOT NULL,
    status  TEXT NOT NULL,
    count   INTEGER NOT NULL,
    PRIMARY KEY (project, status)
) STRICT, WITHOUT ROWID;

INSERT INTO counts SELECT project, status, count(*) FROM items GROUP BY project, status;

CREATE TRIGGER items_are_counted AFTER UPDATE OF status ON items WHEN old.status != new.status
BEGIN
    UPDATE counts SET count = count - 1 WHERE project = old.project AND status = old.status;
    INSERT INTO counts VALUES (new.project, new.status, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
