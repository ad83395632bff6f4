use jiff::Timestamp;

use super::*;
use crate::config::Config;
use crate::engine::{Command, Input, NewItem, Spec, State};
use crate::host::home::Home;

/// A home whose database holds one running item.
fn stored() -> (tempfile::TempDir, Home, State) {
    let folder = tempfile::tempdir().unwrap();
    let (home, config, project) =
        (Home::at(folder.path()).unwrap(), Config::default(), ProjectId(1));
    let store = Store::open(&home.database()).unwrap();
    let spec = Spec { task: "'); DROP TABLE items; --".into(), ..Spec::default() };
    let item =
        NewItem { spec, pipeline: Arc::new(config.build_pipeline("full").unwrap()), after: None };
    let location = Location { root: "/p".into(), git_dir: "/p/.git".into(), subfolder: "".into() };
    let rows = [ProjectRow { id: project, location, run: Run::default(), config: String::new() }];
    let mut state = State::default();
    for input in [
        Input::Configured { project, policy: config.policy().into() },
        Input::Command(Command::Add { project, items: vec![item] }),
        Input::Command(Command::Start { project, bounded: true, deadline: None }),
    ] {
        let changes = state.apply(input, Timestamp::UNIX_EPOCH).unwrap();
        store.commit(&state, &changes, &rows, &home, Timestamp::UNIX_EPOCH).unwrap();
    }
    (folder, home, state)
}

#[test]
fn an_item_comes_back_as_it_went_in() {
    let (_folder, home, state) = stored();
    let store = Store::view(&home.database()).unwrap();
    assert_eq!(store.open_items().unwrap(), state.items.into_values().collect::<Vec<_>>());
    assert_eq!(store.workers(None).unwrap().len(), 1);
}

#[test]
fn the_event_log_is_append_only() {
    let (_folder, home, _) = stored();
    let store = Store::open(&home.database()).unwrap();
    for sql in ["DELETE FROM events", "UPDATE events SET body = ''"] {
        assert!(store.connection.execute(sql, []).unwrap_err().to_string().contains("append-only"));
    }
}

#[test]
fn a_newer_database_is_refused() {
    let (_folder, home, _) = stored();
    Store::open(&home.database())
        .unwrap()
        .connection
        .pragma_update(None, "user_version", 999)
        .unwrap();
    for opened in [Store::open(&home.database()), Store::view(&home.database())] {
        assert!(format!("{:#}", opened.err().unwrap()).contains("newer midwatch"));
    }
}

/// Written by the first release: one item that is done, one that waits, and one at work.
#[test]
fn a_database_of_format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    Connection::open(&path).unwrap().execute_batch(include_str!("format-1.sql")).unwrap();
    let (store, project) = (Store::view(&path).unwrap(), ProjectId(1));
    assert_eq!(
        store.counts(project).unwrap(),
        ["done", "running", "waiting"].map(|status| (status.into(), 1)).into()
    );
    assert_eq!(store.item_views(project, "done", false, 9).unwrap()[0].title, "Works");
    assert_eq!((store.open_items().unwrap().len(), store.workers(None).unwrap().len()), (2, 1));
    assert_eq!(
        store.events(Page { scope: None, item: None, after: 0 }).unwrap().len() as i64,
        store.last_event().unwrap()
    );
    assert!(store.projects().unwrap()[0].run.mode.is_running() && store.account().is_ok());
}
