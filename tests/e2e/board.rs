//! The board and the layouts, in a real tmux.

use crate::commands::SLOW;
use crate::support::terminal::Terminal;
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_until};

#[test]
fn the_choice_reaches_the_end_of_a_long_queue_and_outlasts_a_resize() {
    sealed(|| {
        let world = World::scripted("workers: 1", "- {wait: 1h}");
        write(&world.root.join("tasks.md"), &"- Task\n".repeat(120));
        world.midwatch(&["run", "--file", "../tasks.md", "--detach"]).ok();
        let board = Terminal::open(&world, (80, 40), "board");
        board.press("", ">wrk_001");
        board.press("End", ">wrk_120");
        board.press("PageUp", ">wrk_110");
        board.tmux(&["resize-window", "-y", "12"]);
        board.press("c", "Cancel wrk_110?");
        board.press("n Home", ">wrk_001");
    });
}

#[test]
fn every_key_of_the_board_does_its_job() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task",
            "
- {when: ['Answer: blue'], write: {colour: blue}}
- {when: [Colour], report: {status: blocked, question: Which colour?}}
- {when: [Denied], write: {a: x}, wait: 1h}
- {when: ['Asked: And again'], report: {status: approval_needed, question: A third time?}}
- {when: [Approved], report: {status: approval_needed, question: And again?}}
- report: {status: approval_needed, question: May I?}",
        );
        world.midwatch(&["run", "Colour", "--detach"]).ok();
        let board = Terminal::open(&world, (80, 24), "board");
        board.press("", "wrk_001 [r] Which colour?");
        board.press("?", "Answer its question");
        board.press("q r blux BSpace e", "Answer wrk_001: blue");
        board.press("Enter", "1 done");
        board.press("d", "diff wrk_001");
        board.press("", "+blue");
        board.press("q Enter", "status wrk_001");
        board.press("Escape", "? help");
        board.press("a 日本語 Enter", "wrk_002 [y/n] May I?");
        board.press("Home y", "y approve  Esc back");
        world.midwatch(&["approve", "2"]).ok();
        wait_until("its next question", || world.events("escalated").len() == 3);
        board.press("y", "no longer asks what you read");
        board.press("Escape", "[y/n] And again?");
        board.press("y", "status wrk_002");
        board.press("End", "y approve  Esc back");
        board.press("y", "[y/n] A third time?");
        board.press("n no Enter", "Write a");
        board.press("r hello Enter", "was told: hello");
        board.press("g", "heard: The user says: hello");
        board.press("C-g 0", "1 running · 1 done · C-g n");
        board.press("q", ">wrk_002");
        wait_until("window 0's q to detach", || world.tmux(&["list-clients"]).ok().is_empty());
        board.press("p", "wrk_002   paused");
        board.press("p", "wrk_002   running");
        board.press("c", "Cancel wrk_002?");
        board.press("y", "wrk_002   cancelled");
        board.press("t", "wrk_002   running");
        board.press("j", ">wrk_001");
        board.press("p", "cannot be paused");
        board.press("q n mine Enter", "What you typed is kept");
        board.press("q r", "Revise wrk_001: mine");
        board.press("C-c k", ">wrk_002");
        board.press("q", "left 0");
    });
}

/// Five workers beside a pane 120 columns wide: four in 30% of it, and one in a window.
fn assert_split(panes: impl Fn(&[&str]) -> String, windows: usize) {
    let listing = || panes(&["list-panes", "-a", "-F", "#I #{pane_width}"]);
    wait_until("every pane", || listing().lines().count() == 4 + windows);
    // Until someone attaches, tmux 3.2 keeps a first window at 80 by 24.
    let size = |what| panes(&["display", "-p", "-t", ":0", what]).trim().parse::<usize>().unwrap();
    let (width, height) = (size("#{window_width}"), size("#{window_height}"));
    let (side, stack) = (width * 3 / 10, format!("0 {}\n", width * 3 / 10).repeat(4));
    assert_has(&listing(), &[&format!("0 {}\n{stack}1 120\n", width - side - 1)]);
    wait_until("an even stack", || {
        panes(&["list-panes", "-t", ":0", "-F", "#{pane_height}"])
            .lines()
            .skip(1)
            .all(|rows| (height / 4).abs_diff(rows.parse().unwrap()) <= 2)
    });
}

#[test]
fn workers_and_their_views_go_beside_the_board_and_thinkers_get_a_window() {
    sealed(|| {
        let world = World::scripted("pipeline: task\nworkers: 6\nlayout: split", SLOW);
        world.midwatch(&["add", "Thinks", "--effort", "ultratink"]).ok();
        write(&world.root.join("tasks.md"), &"- Task\n".repeat(5));
        world.midwatch(&["run", "--file", "../tasks.md", "--detach"]).ok();
        world.wait_for_file(1, "partial");
        assert_split(|arguments| world.tmux(arguments).ok(), 3);
        assert_has(&world.tmux(&["list-windows", "-F", "#W"]).ok(), &["wrk_001"]);

        let terminal = Terminal::open(&world, (200, 50), "attach");
        let widths = || world.tmux(&["list-panes", "-t", ":0", "-F", "#{pane_width}"]).ok();
        wait_until("30% of a wide terminal", || widths().trim().ends_with("60"));
        terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]);
        wait_until("30% of a narrow one", || widths().trim().ends_with("24"));
        drop(terminal);

        let terminal = Terminal::open(&world, (120, 40), "attach --split");
        assert_split(|arguments| terminal.tmux(arguments), 3);
        terminal.press("", ">wrk_001");
        terminal.press("g", "wrk_001. A line that you type here");
        terminal.tmux(&["send-keys", "from a view", "Enter"]);
        wait_until("the view to show it", || {
            terminal
                .tmux(&["capture-pane", "-p", "-t", ":wrk_001"])
                .contains("heard: The user says: from a view")
        });
        world.midwatch(&["stop"]).ok();
        wait_until("the views to close", || {
            terminal.tmux(&["list-panes", "-a"]).lines().count() == 1
        });
    });
}
