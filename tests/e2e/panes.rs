//! What tmux shows, and `attach`.

use crate::commands::SLOW;
use crate::support::world::{MIDWATCH, World};
use crate::support::{assert_has, sealed, wait_until};

#[test]
fn a_pane_shows_the_work_and_obeys_no_escape() {
    sealed(|| {
        let script =
            r#"- {say: "one\e]2;PWNED\a\ekPWNED\e\\\e[2Jtwo", write: {partial: x}, wait: 1h}"#;
        let world = World::scripted("pipeline: task", script);
        world.midwatch(&["run", "#{pid} $(x) ;", "--detach"]).ok();
        let pane = world.wait_for_file(1, "partial")["pane"].as_str().unwrap().to_owned();
        let screen = || world.tmux(&["capture-pane", "-p", "-t", &pane]).ok();
        wait_until("the pane to show the write", || screen().contains("> Write partial"));
        assert_has(
            &screen(),
            &["step build/execute, attempt 1 (scripted agent)", "[scripted agent] one"],
        );
        let windows = world.tmux(&["list-windows", "-a", "-F", "#S #W #{history_limit}"]).ok();
        assert_eq!(windows, "repo-1 board 2000\nrepo-1 wrk_001 2000\n");
        assert!(!world.tmux(&["display", "-p", "-t", &pane, "#T"]).ok().contains("PWNED"));
        assert!(!world.midwatch(&["logs", "1"]).ok().contains('\x1b'));
    });
}

#[test]
fn keys_in_a_pane_stall_nothing() {
    sealed(|| {
        let script = "- {write: {a: x}, run: 'until [ -e go ]; do sleep 0.02; done'}";
        let world = World::scripted("pipeline: task\nchecks: [seq 100000]", script);
        world.midwatch(&["run", "One", "--detach"]).ok();
        let worker = world.wait_for_file(1, "a");
        world
            .tmux(&["send-keys", "-t", worker["pane"].as_str().unwrap(), "C-c", "C-z", "C-s"])
            .ok();
        world.sh(&format!("touch {}/go", world.item(1)["worktree"]));
        world.wait_for_status(1, "done");
        assert_eq!(world.events("worker_launched").len(), 1);
    });
}

#[test]
fn attach_works_inside_and_outside_the_users_own_tmux() {
    sealed(|| {
        let world = World::scripted("pipeline: task", SLOW);
        assert_has(&world.midwatch(&["attach"]).exits(2).err, &["nothing is running"]);
        world.midwatch(&["add", "One"]).ok();
        world.midwatch(&["run", "Two", "--detach"]).ok();
        world.wait_for_file(1, "partial");
        world.wait_for_file(2, "partial");
        // Either way a second tmux is the terminal. Only `TMUX` tells inside from outside.
        for (number, prefix) in [(1, "env -u TMUX"), (2, "env")] {
            let own = format!("tmux -S ../own-{number}");
            world.sh(&format!("{own} new-session -d -x 120 -y 40 \"{prefix} '{MIDWATCH}' attach {number}; echo left \\$?; cat\""));
            let screen = || world.sh(&format!("{own} capture-pane -p"));
            wait_until("the worker's pane", || {
                screen().contains(&format!("item wrk_00{number}, step build/execute"))
            });
            world.sh(&format!("{own} send-keys C-g d"));
            wait_until("attach to return", || screen().contains("left 0"));
            assert_eq!(world.sh(&format!("{own} list-windows -a | wc -l")), "1");
        }
    });
}
