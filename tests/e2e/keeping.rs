//! Work is never lost: not to clean-up, a full disk or a damaged database.

use std::path::Path;

use serde_json::json;

use crate::commands::SLOW;
use crate::support::world::World;
use crate::support::{SMALL_DISK, assert_has, sealed, wait_until};

#[test]
fn gc_frees_finished_worktrees_after_saving_what_is_in_them() {
    sealed(|| {
        let script = "- {when: [wrk_001], write: {a: x}}\n- {when: [wrk_002], write: {b: x}, report: {status: failed}}\n";
        let world = World::scripted(
            "pipeline: task\nmax_attempts: 1\ngc_after: 1h",
            &format!("{script}{SLOW}"),
        );
        world.midwatch(&["add", "Done"]).ok();
        world.midwatch(&["run", "Failed", "--bounded"]).exits(1);
        assert_eq!(world.sh("git show refs/midwatch/rescue/wrk-002-failed:b"), "x");
        world.midwatch(&["run", "Running", "--detach"]).ok();
        world.wait_for_file(3, "partial");
        world.sh(&format!(
            "cd {} && echo mine > edit && git init -q nested && touch nested/file",
            world.item(1)["worktree"]
        ));

        assert_has(&world.midwatch(&["gc", "--aged"]).ok(), &["Freed 0"]);
        assert_has(&world.midwatch(&["gc", "--dry-run"]).ok(), &["Would free 2"]);
        assert_has(&world.midwatch(&["gc"]).ok(), &["Freed 2"]);
        assert_eq!(
            world.sh("ls ../midwatch/worktrees | cut -c-7; git worktree list | wc -l"),
            "wrk_003\n2"
        );
        assert_eq!(
            world.sh(
                "git show refs/midwatch/rescue/wrk-001-done:edit; ls ../midwatch/aside/*/*/nested"
            ),
            "mine\nfile"
        );
        assert_eq!(
            (&world.item(1)["worktree"], world.on_branch(1, "a")),
            (&json!(null), "x".into())
        );

        world.sh("sed -i 's/gc_after: 1h/gc_after: 1ms/' midwatch.yaml; sed -i 's/, report: {status: failed}//' ../script.yaml");
        world.midwatch(&["retry", "2"]).ok();
        world.wait_for_status(2, "done");
        assert_has(&world.midwatch(&["logs", "1"]).ok(), &["Write a"]);
        world.midwatch(&["gc", "--aged"]).ok();
        assert_has(&world.midwatch(&["logs", "1"]).ok(), &["has no log"]);
    });
}

#[test]
fn a_full_disk_pauses_and_recovers_with_no_attempt_spent() {
    sealed(|| {
        let filler = Path::new(SMALL_DISK).join("filler");
        // First nearly full, so that midwatch can still say so, and then full to the last byte.
        for (fill, is_announced) in [("head -c 93M /dev/zero", true), ("cat /dev/zero", false)] {
            let config = format!(
                "pipeline: task\npermissions: allowlist\nchecks: ['! test -e {}']",
                filler.display()
            );
            let script =
                format!("- {{write: {{a: x}}, run: '{fill} > {}; true'}}", filler.display());
            let mut world = World::scripted(&config, &script);
            let home = Path::new(SMALL_DISK).join(is_announced.to_string());
            world.set("MIDWATCH_HOME", home.display());
            world.midwatch(&["run", "Task", "--detach"]).ok();
            wait_until("the disk to fill", || {
                midwatch::host::disk::is_low(&[&home]) && world.processes("/dev/zero").is_empty()
            });
            if is_announced {
                wait_until("the pause", || world.status()["projects"][0]["disk_low"] == true);
                assert_has(&world.midwatch(&["status"]).ok(), &["The disk is nearly full"]);
            } else {
                assert_has(&world.midwatch(&["run", "--detach"]).exits(2).err, &["nearly full"]);
            }
            std::fs::remove_file(&filler).unwrap();
            assert_eq!(world.wait_for_status(1, "done")["failures"], json!([]));
            assert_eq!((world.on_branch(1, "a"), world.events("reported").len()), ("x".into(), 1));
        }
    });
}

#[test]
fn a_damaged_database_is_reported_and_kept() {
    sealed(|| {
        for damage in [
            "echo garbage garbage garbage > state.db; rm state.db-wal",
            ": > state.db",
            "rm state.db",
        ] {
            let world = World::scripted("", "");
            world.midwatch(&["add", "Task"]).ok();
            world.midwatch(&["stop", "--daemon"]).ok();
            let files =
                || world.sh("cd ../midwatch/state; cksum state.db state.db-wal 2>&1 || true");
            world.sh(&format!("cd ../midwatch/state && {damage}"));
            let before = files();
            for command in [&["status"][..], &["add", "Another"], &["daemon"]] {
                assert_has(&world.midwatch(command).exits(2).err, &["is damaged", "left as it is"]);
            }
            assert_eq!(files(), before);
        }
    });
}
