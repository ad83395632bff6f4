PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
INSERT INTO "accounts" VALUES('claude','{"cooldowns":{"active":[],"epoch":0,"last_lifted":0},"ledger":{"entries":[{"at":"2027-01-02T17:11:08.331930762Z","spend":{"usd":0.0,"tokens":0},"billed_usd":0.0,"share_of_week":0.0}],"quota":{"five_hour":null,"week":null},"quota_read":null}}');
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    at      TEXT NOT NULL,
    project INTEGER NOT NULL REFERENCES projects,
    item    INTEGER REFERENCES items,
    body    TEXT NOT NULL
) STRICT;
INSERT INTO "events" VALUES(1,'2027-01-02T17:11:08.013806389Z',1,NULL,'{"type":"config_loaded"}');
INSERT INTO "events" VALUES(2,'2027-01-02T17:11:08.014654003Z',1,1,'{"type":"added","title":"Works"}');
INSERT INTO "events" VALUES(3,'2027-01-02T17:11:08.027696065Z',1,2,'{"type":"added","title":"Asks"}');
INSERT INTO "events" VALUES(4,'2027-01-02T17:11:08.119086563Z',1,3,'{"type":"added","title":"Slow"}');
INSERT INTO "events" VALUES(5,'2027-01-02T17:11:08.123085352Z',1,NULL,'{"type":"project","mode":"running","reason":null}');
INSERT INTO "events" VALUES(6,'2027-01-02T17:11:08.123085352Z',1,1,'{"type":"status","status":"running","reason":null}');
INSERT INTO "events" VALUES(7,'2027-01-02T17:11:08.123085352Z',1,2,'{"type":"status","status":"running","reason":null}');
INSERT INTO "events" VALUES(8,'2027-01-02T17:11:08.123085352Z',1,3,'{"type":"status","status":"running","reason":null}');
INSERT INTO "events" VALUES(9,'2027-01-02T17:11:08.123085352Z',1,1,'{"type":"worker_launched","launch":"94a8804c9abd4528-1"}');
INSERT INTO "events" VALUES(10,'2027-01-02T17:11:08.123085352Z',1,2,'{"type":"worker_launched","launch":"e47cece759e44a90-1"}');
INSERT INTO "events" VALUES(11,'2027-01-02T17:11:08.123085352Z',1,3,'{"type":"worker_launched","launch":"446a7b0740fd4573-1"}');
INSERT INTO "events" VALUES(12,'2027-01-02T17:11:08.203082351Z',1,2,'{"type":"branched","branch":"midwatch/wrk-002-asks","base":"main","commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59"}');
INSERT INTO "events" VALUES(13,'2027-01-02T17:11:08.211693064Z',1,1,'{"type":"branched","branch":"midwatch/wrk-001-works","base":"main","commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59"}');
INSERT INTO "events" VALUES(14,'2027-01-02T17:11:08.215144261Z',1,3,'{"type":"branched","branch":"midwatch/wrk-003-slow","base":"main","commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59"}');
INSERT INTO "events" VALUES(15,'2027-01-02T17:11:08.267366736Z',1,2,'{"type":"step_started","step":"build/execute","attempt":1,"model":"opus"}');
INSERT INTO "events" VALUES(16,'2027-01-02T17:11:08.295193039Z',1,2,'{"type":"reported","step":"build/execute","status":"blocked","summary":"Nothing to add (scripted agent)","evidence":""}');
INSERT INTO "events" VALUES(17,'2027-01-02T17:11:08.295193039Z',1,2,'{"type":"status","status":"waiting","reason":"Which?"}');
INSERT INTO "events" VALUES(18,'2027-01-02T17:11:08.299365171Z',1,3,'{"type":"step_started","step":"build/execute","attempt":1,"model":"opus"}');
INSERT INTO "events" VALUES(19,'2027-01-02T17:11:08.312315746Z',1,2,'{"type":"worker_ended","launch":"e47cece759e44a90-1"}');
INSERT INTO "events" VALUES(20,'2027-01-02T17:11:08.32011198Z',1,1,'{"type":"step_started","step":"build/execute","attempt":1,"model":"opus"}');
INSERT INTO "events" VALUES(21,'2027-01-02T17:11:08.344443304Z',1,1,'{"type":"reported","step":"build/execute","status":"done","summary":"Nothing to add (scripted agent)","evidence":""}');
INSERT INTO "events" VALUES(22,'2027-01-02T17:11:08.354225975Z',1,1,'{"type":"committed","step":"build/execute","commit":"6cbc59abe708000ee17622c026a5739238cd12f7"}');
INSERT INTO "events" VALUES(23,'2027-01-02T17:11:08.370016452Z',1,1,'{"type":"checked","command":"true","exit":0,"millis":9.491838,"flaky":false,"output":""}');
INSERT INTO "events" VALUES(24,'2027-01-02T17:11:08.370016452Z',1,1,'{"type":"step_finished","step":"build/execute"}');
INSERT INTO "events" VALUES(25,'2027-01-02T17:11:08.370016452Z',1,1,'{"type":"step_started","step":"ship/merge","attempt":1,"model":null}');
INSERT INTO "events" VALUES(26,'2027-01-02T17:11:08.380592525Z',1,1,'{"type":"step_finished","step":"ship/merge"}');
INSERT INTO "events" VALUES(27,'2027-01-02T17:11:08.380592525Z',1,1,'{"type":"status","status":"done","reason":null}');
INSERT INTO "events" VALUES(28,'2027-01-02T17:11:08.400925287Z',1,1,'{"type":"worker_ended","launch":"94a8804c9abd4528-1"}');
CREATE TABLE item_specs (
    id   INTEGER PRIMARY KEY REFERENCES items,
    body TEXT NOT NULL
) STRICT;
INSERT INTO "item_specs" VALUES(1,'{"uuid":"94a8804c-9abd-4528-b6cc-5f6cf6dfbb1b","source_key":null,"title":"Works","task":"Works","accept":null,"checks":[],"priority":0,"model":null,"effort":null,"timeout":null}');
INSERT INTO "item_specs" VALUES(2,'{"uuid":"e47cece7-59e4-4a90-a1e2-4297dabee068","source_key":null,"title":"Asks","task":"Asks","accept":null,"checks":[],"priority":0,"model":null,"effort":null,"timeout":null}');
INSERT INTO "item_specs" VALUES(3,'{"uuid":"446a7b07-40fd-4573-a9db-cb950a5a8261","source_key":null,"title":"Slow","task":"Slow","accept":null,"checks":[],"priority":0,"model":null,"effort":null,"timeout":null}');
CREATE TABLE item_states (
    id   INTEGER PRIMARY KEY REFERENCES items,
    body TEXT NOT NULL
) STRICT;
INSERT INTO "item_states" VALUES(1,'{"id":"wrk_001","project":1,"after":null,"builds_on":[],"dependants":[],"part_of":null,"parts_to_make":[],"was_split":false,"revisions":[],"revised":false,"landing":{"asked":false,"has_turn":false,"onto":null,"merged":false,"restack":null,"restacked":null,"conflict":null,"before":null,"parent_merged":false,"config_accepted":false},"pinned":null,"flaky":[],"slot":null,"in_line_for":null,"status":"done","not_before":null,"worker":null,"launches":1,"crashes":0,"losses":0,"restarts":0,"held":null,"has_worktree":true,"finished_at":"2027-01-02T17:11:08.380592525Z","hold":"nothing","position":1,"phase":"ship","attempts":0,"worked":"PT0S","reminders":0,"idle_turns":0,"last_tree":null,"continuation":null,"continuations":0,"rounds":0,"detour":null,"feedback":null,"sessions":{"build":"d906268e-82f7-4aec-956b-84e29d93b38e"},"branch":{"name":"midwatch/wrk-001-works","base_name":"main","trunk":"main","base":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"},"head":{"commit":"6cbc59abe708000ee17622c026a5739238cd12f7","tree":"aebda9dc3ba9fcf157d984e4875052d313f51a60"},"step_start":{"commit":"6cbc59abe708000ee17622c026a5739238cd12f7","tree":"aebda9dc3ba9fcf157d984e4875052d313f51a60"}},"green":{"tree":"aebda9dc3ba9fcf157d984e4875052d313f51a60","checks":["true"]},"survey":{"commit":"6cbc59abe708000ee17622c026a5739238cd12f7","files":1,"added":1,"removed":0,"flags":[],"edits_config":false,"patch":null},"left_out":[],"conflicts":[],"rescue":null,"size":null,"acceptance":null,"notes":[["build/execute","Nothing to add (scripted agent)"]],"decisions":[],"warnings":[],"failures":[],"description":null,"spend":{"build/execute":{"usd":0.0,"tokens":0}},"cost_estimated":false,"own_budget_usd":null}');
INSERT INTO "item_states" VALUES(2,'{"id":"wrk_002","project":1,"after":null,"builds_on":[],"dependants":[],"part_of":null,"parts_to_make":[],"was_split":false,"revisions":[],"revised":false,"landing":{"asked":false,"has_turn":false,"onto":null,"merged":false,"restack":null,"restacked":null,"conflict":null,"before":null,"parent_merged":false,"config_accepted":false},"pinned":null,"flaky":[],"slot":null,"in_line_for":null,"status":{"waiting":{"question":"Which?"}},"not_before":null,"worker":null,"launches":1,"crashes":0,"losses":0,"restarts":0,"held":null,"has_worktree":true,"finished_at":null,"hold":"branch","position":0,"phase":{"turn":"interrupted"},"attempts":0,"worked":"PT0.013634255S","reminders":0,"idle_turns":0,"last_tree":null,"continuation":null,"continuations":0,"rounds":0,"detour":null,"feedback":null,"sessions":{"build":"6b35a607-353c-40fe-bf16-b4919d0f3a4e"},"branch":{"name":"midwatch/wrk-002-asks","base_name":"main","trunk":"main","base":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"},"head":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"},"step_start":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"}},"green":null,"survey":null,"left_out":[],"conflicts":[],"rescue":null,"size":null,"acceptance":null,"notes":[],"decisions":[],"warnings":[],"failures":[],"description":null,"spend":{"build/execute":{"usd":0.0,"tokens":0}},"cost_estimated":false,"own_budget_usd":null}');
INSERT INTO "item_states" VALUES(3,'{"id":"wrk_003","project":1,"after":null,"builds_on":[],"dependants":[],"part_of":null,"parts_to_make":[],"was_split":false,"revisions":[],"revised":false,"landing":{"asked":false,"has_turn":false,"onto":null,"merged":false,"restack":null,"restacked":null,"conflict":null,"before":null,"parent_merged":false,"config_accepted":false},"pinned":null,"flaky":[],"slot":3,"in_line_for":null,"status":"running","not_before":null,"worker":{"launch":"446a7b0740fd4573-1","cursor":502,"last_order":3,"order":"turn","permit":{"epoch":0,"allowance":{"usd":25.0,"share_of_week":1.0,"reserve":0.2,"overage":false,"deadline":null},"estimated":{"usd":0.0,"tokens":0}},"ending":null,"opened":true,"closed":false,"hung_up":false,"quiet":false,"context_full":false,"on_overage":false,"pane":"%3","runner_pid":69,"agent_pid":143,"session":"a8930c99-d9f8-43e4-994e-06bba0e26d4e"},"launches":1,"crashes":0,"losses":0,"restarts":0,"held":null,"has_worktree":true,"finished_at":null,"hold":"unsaved","position":0,"phase":{"turn":null},"attempts":0,"worked":"PT0S","reminders":0,"idle_turns":0,"last_tree":null,"continuation":null,"continuations":0,"rounds":0,"detour":null,"feedback":null,"sessions":{"build":"a8930c99-d9f8-43e4-994e-06bba0e26d4e"},"branch":{"name":"midwatch/wrk-003-slow","base_name":"main","trunk":"main","base":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"},"head":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"},"step_start":{"commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904"}},"green":null,"survey":null,"left_out":[],"conflicts":[],"rescue":null,"size":null,"acceptance":null,"notes":[],"decisions":[],"warnings":[],"failures":[],"description":null,"spend":{},"cost_estimated":false,"own_budget_usd":null}');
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
INSERT INTO "items" VALUES(1,'94a8804c-9abd-4528-b6cc-5f6cf6dfbb1b',1,NULL,'83cc2a7f752a15b4','done',0,'{"id":"wrk_001","project":"/home/you/repo","title":"Works","status":"done","stage":"ship","step":"merge","position":2,"steps":2,"attempts":0,"rounds":0,"continuations":0,"verified":true,"checks":["true"],"branch":"midwatch/wrk-001-works","commit":"6cbc59abe708000ee17622c026a5739238cd12f7","worktree":"/home/you/mw/worktrees/wrk_001-94a8804c","cost_usd":0.0,"tokens":0,"cost_estimated":false,"reason":null,"until":null,"rescue":null,"flaky":[],"merged":false,"mergeable":true,"part_of":null,"flags":[],"size":null,"priority":0,"after":null}',NULL);
INSERT INTO "items" VALUES(2,'e47cece7-59e4-4a90-a1e2-4297dabee068',1,NULL,'83cc2a7f752a15b4','waiting',1,'{"id":"wrk_002","project":"/home/you/repo","title":"Asks","status":"waiting","stage":"build","step":"execute","position":1,"steps":2,"attempts":0,"rounds":0,"continuations":0,"verified":false,"checks":[],"branch":"midwatch/wrk-002-asks","commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","worktree":"/home/you/mw/worktrees/wrk_002-e47cece7","cost_usd":0.0,"tokens":0,"cost_estimated":false,"reason":"Which?","until":null,"rescue":null,"flaky":[],"merged":false,"mergeable":false,"part_of":null,"flags":[],"size":null,"priority":0,"after":null}',NULL);
INSERT INTO "items" VALUES(3,'446a7b07-40fd-4573-a9db-cb950a5a8261',1,NULL,'83cc2a7f752a15b4','running',1,'{"id":"wrk_003","project":"/home/you/repo","title":"Slow","status":"running","stage":"build","step":"execute","position":1,"steps":2,"attempts":0,"rounds":0,"continuations":0,"verified":false,"checks":[],"branch":"midwatch/wrk-003-slow","commit":"ad865642d74dea8dcfc83007aefbf7c8be267c59","worktree":"/home/you/mw/worktrees/wrk_003-446a7b07","cost_usd":0.0,"tokens":0,"cost_estimated":false,"reason":null,"until":null,"rescue":null,"flaky":[],"merged":false,"mergeable":false,"part_of":null,"flags":[],"size":null,"priority":0,"after":null}','{"item":"wrk_003","launch":"446a7b0740fd4573-1","state":"working","quiet":false,"pane":"%3","runner_pid":69,"agent_pid":143,"session_id":"a8930c99-d9f8-43e4-994e-06bba0e26d4e"}');
CREATE TABLE pipelines (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
INSERT INTO "pipelines" VALUES('83cc2a7f752a15b4','{"name":"task","steps":[{"name":"build/execute","kind":{"agent":{"purpose":"change","prompt":"Implement the task, following the plan if there is one.\n\n- Meet every acceptance criterion, in the project''s own style, and change nothing unrelated.\n- Add or update tests that would fail without your change.\n- Fix causes. Do not delete, skip or weaken a test, or special-case its inputs, to get a pass.\n- Leave no stubs, debugging output or scratch files.","model":"opus","skill":"attune:project-execution","session":"build"}},"skip":[],"back_to":null},{"name":"ship/merge","kind":{"builtin":"ship"},"skip":[],"back_to":0}]}');
CREATE TABLE projects (
    id       INTEGER PRIMARY KEY,
    root     TEXT NOT NULL UNIQUE,
    location TEXT NOT NULL,
    run      TEXT NOT NULL,
    config   TEXT NOT NULL -- The last good midwatch.yaml.
) STRICT;
INSERT INTO "projects" VALUES(1,'/home/you/repo','{"root":"/home/you/repo","git_dir":"/home/you/repo/.git","subfolder":""}','{"mode":{"mode":"running","bounded":false},"reason":null,"deadline":null,"streak":null,"disk_low":false,"red":[]}','pipeline: task
checks: ["true"]
agents: {scripted: {script: ../s.yaml}}
');
CREATE INDEX items_by_status ON items (project, status);
CREATE INDEX items_with_workers ON items (id) WHERE worker IS NOT NULL;
CREATE INDEX events_by_item ON events (item);
CREATE TRIGGER events_are_never_changed BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
COMMIT;
PRAGMA user_version = 1;
