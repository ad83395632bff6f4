use crossterm::event::{KeyCode, KeyEvent};
use jiff::{SignedDuration, Timestamp};
use ratatui::backend::TestBackend;
use ratatui::style::Color;
use serde_json::json;

use super::*;
use crate::config::Config;
use crate::engine::{
    Account, Cause, Epoch, Item, Outage, Quota, Run, Spec, Spend, Status, Usage, WaitingOn, Worker,
};
use crate::host::home::Home;
use crate::host::project::Location;
use crate::store::{ItemView, ProjectRow, WorkerView};

fn night() -> Scene {
    let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::UNIX_EPOCH);
    let (home, pipeline) = (
        Home::at(folder.path()).unwrap(),
        std::sync::Arc::new(Config::default().build_pipeline("full").unwrap()),
    );
    let items = [
        (
            "Move the exporter to the new API",
            Status::Waiting(WaitingOn::Question("Keep v1 working too?".into())),
            6,
        ),
        ("Fix the \x1b[2Jdate parser", Status::Failed("build/execute failed 3 times".into()), 6),
        (
            "日本語のタイトルは二倍の幅を取るので途中で切れます。それでも列は揃ったままです",
            Status::Running,
            9,
        ),
        ("Add a --json flag", Status::Queued, 0),
        ("Update the docs", Status::Done, 15),
    ];
    let mut items = Vec::from_iter((1..).zip(items).map(|(number, (title, status, position))| {
        let spec = Spec { title: title.into(), ..Spec::default() };
        let spend = [(String::new(), Spend { usd: 0.21 * position as f64, tokens: 1 })].into();
        Item {
            status,
            position,
            spend,
            ..Item::new(ItemId(number), ProjectId(1), spec, pipeline.clone())
        }
    }));
    items[0].question = Some(
        serde_json::from_value(
            json!({"text": "", "options": [], "context": "", "approval": false}),
        )
        .unwrap(),
    );
    items[2].worker = Some(Worker {
        opened: true,
        order: Some(crate::engine::Order::Turn),
        action: Some("Bash cargo test".into()),
        context_tokens: 84_000,
        ..Worker::default()
    });
    let (mut account, later) = (Account::default(), now + SignedDuration::from_secs(4025));
    account.ledger.read_quota(
        Quota {
            five_hour: Some(Usage { used: 1.0, resets: later }),
            week: Some(Usage { used: 0.4, resets: later }),
        },
        now,
    );
    let outage = Outage {
        agent: Default::default(),
        cause: Cause::UsageLimit,
        resets: Some(later),
        model: None,
        message: String::new(),
    };
    account.cooldowns.refused(outage, Epoch::default(), SignedDuration::ZERO, now);
    let location =
        Location { root: "/home/you/app".into(), git_dir: "".into(), subfolder: "".into() };
    let run = Run { mode: crate::engine::Mode::Running { bounded: false }, ..Run::default() };
    Scene {
        now,
        project: ProjectRow { id: ProjectId(1), location, run, config: String::new() },
        has_daemon: true,
        account,
        counts: items.iter().map(|item| (item.status.name().into(), 1)).collect(),
        workers: items.iter().filter_map(WorkerView::of).collect(),
        items: items.iter().map(|item| ItemView::of(item, "".into(), &home)).collect(),
        log: (1..40)
            .map(|minute| format!("03:{minute:02}:00 wrk_003 passed in 4.1s: cargo test"))
            .collect(),
        last_event: 0,
    }
}

fn drawn(size: (u16, u16), controls: &mut Controls, colours: bool) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(size.0, size.1)).unwrap();
    terminal.draw(|frame| draw::draw(frame, &night(), controls, colours)).unwrap();
    terminal.backend().clone()
}

fn chosen() -> Controls {
    Controls { selected: Some(ItemId(1)), ..Controls::default() }
}

#[test]
fn a_night_fits_a_small_screen_and_fills_a_large_one() {
    insta::assert_snapshot!("80x24", drawn((80, 24), &mut chosen(), true));
    insta::assert_snapshot!("130x20", drawn((130, 20), &mut chosen(), true));
}

#[test]
fn any_size_draws_and_no_color_leaves_none() {
    let is_coloured =
        |backend: TestBackend| backend.buffer().content.iter().any(|cell| cell.fg != Color::Reset);
    assert!(is_coloured(drawn((80, 24), &mut chosen(), true)));
    for (size, key) in [(0, 0), (1, 1), (5, 3), (20, 6), (80, 24)]
        .into_iter()
        .flat_map(|size| ['j', '?', 'a'].map(|key| (size, key)))
    {
        let mut controls = chosen();
        controls.press(KeyEvent::from(KeyCode::Char(key)), &night());
        assert!(!is_coloured(drawn(size, &mut controls, false)));
    }
}

#[test]
fn nothing_is_approved_before_it_has_all_been_on_the_screen() {
    let page =
        Reading { text: "x".repeat(80 * 30), approves: Some(Act::Leave), ..Reading::default() };
    let mut controls = Controls { mode: Mode::Reading(page), ..chosen() };
    let acts = ['y', ' ', 'y'].map(|key| {
        drawn((80, 24), &mut controls, true);
        controls.press(KeyEvent::from(KeyCode::Char(key)), &night())
    });
    assert_eq!(acts, [None, None, Some(Act::Leave)]);
}
