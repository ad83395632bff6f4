//! Each is one message with the cause and the next command, before anything is queued or spent.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::api::done;
use crate::support::world::{MIDWATCH, World, finish, write};
use crate::support::{assert_has, sealed};

const RUN: [&str; 3] = ["run", "Task", "--bounded"];

#[track_caller]
fn refused(world: &World, arguments: &[&str], wanted: &[&str]) {
    let ran = world.midwatch(arguments).exits(2);
    assert_has(&ran.err, wanted);
    assert_eq!(ran.err.to_lowercase().matches("error:").count(), 1, "{}", ran.err);
    assert_eq!(world.status()["items"], json!([]));
}

#[test]
fn a_machine_that_is_not_ready() {
    sealed(|| {
        let mut world = World::new(&[]);
        let api = world.serve(|_| done());
        let bin = world.root.join("few");
        std::fs::create_dir(&bin).unwrap();
        let provide = |name: &str| {
            symlink(
                which::which_in(name, Some(&world.variables["PATH"]), "/").unwrap(),
                bin.join(name),
            )
            .unwrap()
        };
        let fake = |name: &str, script: &str| {
            write(&bin.join(name), &format!("#!/bin/sh\n{script}\n"));
            std::fs::set_permissions(bin.join(name), PermissionsExt::from_mode(0o755)).unwrap();
        };
        let refused = |wanted: &[&str]| {
            let ran = finish(world.command(MIDWATCH).args(RUN).env("PATH", &bin), "").exits(2);
            assert_has(&ran.err, wanted);
        };
        refused(&["`git` was not found", "apt install git"]);
        provide("git");
        refused(&["`tmux` was not found", "apt install tmux"]);
        fake("tmux", "echo tmux 3.1c");
        refused(&["`claude` was not found", "npm install -g"]);
        provide("claude");
        refused(&["tmux 3.1c is too old", "upgrade"]);
        fake("tmux", "echo tmux 3.2a");
        refused(&["`bwrap` was not found", "apt install bubblewrap socat"]);
        fake("bwrap", "echo 'No permissions to create new namespace' >&2; exit 1");
        refused(&["`socat` was not found"]);
        provide("socat");
        refused(&["No permissions to create new namespace", "user namespaces"]);

        world.variables.remove("ANTHROPIC_API_KEY");
        self::refused(&world, &RUN, &["not logged in", "claude auth login"]);
        assert!(api.requests().is_empty());
    });
}

#[test]
fn a_folder_that_is_not_ready() {
    sealed(|| {
        let world = World::new(&[]);
        world.sh("rm -rf .git");
        refused(&world, &RUN, &["is not in a git repository", "git init"]);
        refused(&world, &["init"], &["is not in a git repository"]);
        world.sh("git init -q");
        refused(&world, &RUN, &["has no commits yet", "git commit"]);
    });
}

#[test]
fn wrong_config_tasks_and_ids() {
    sealed(|| {
        let world = World::scripted("", "");
        refused(&world, &["add", " \n"], &["the task is empty", "midwatch add"]);
        refused(&world, &["run", "-"], &["the task is empty"]);
        refused(&world, &["add", "Task", "--pipeline", "quik"], &["did you mean `quick`?"]);
        refused(
            &world,
            &["add", "Task", "--after", "9"],
            &["there is no item wrk_009", "midwatch status"],
        );
        refused(&world, &["add", "Task", "--timeout", "soon"], &["like 90s"]);
        for verb in ["status", "logs", "history", "attach", "pause", "resume", "retry", "cancel"] {
            refused(&world, &[verb, "7"], &["there is no item wrk_007"]);
        }
        refused(&world, &["logs", "seven"], &["is not an item id"]);
        let huge =
            finish(world.command(MIDWATCH).args(["add", "-"]), &"x".repeat(3 << 20)).exits(2);
        assert_has(&huge.err, &["limit of 2 MiB"]);

        write(
            &world.root.join("t.yaml"),
            "- Fine\n- {task: A, name: a, after: b}\n- {task: B, name: b, after: a}\n",
        );
        refused(&world, &["run", "--file", "../t.yaml"], &["dependency cycle: a → b → a"]);
        refused(&world, &["run", "--file", "none.md"], &["cannot open none.md"]);

        world.sh("echo 'base: nope' >> midwatch.yaml");
        refused(&world, &RUN, &["the base `nope` does not exist"]);
        write(&world.repo.join("midwatch.yaml"), "workers: 2\nchekcs: [x]\n");
        refused(&world, &RUN, &["midwatch.yaml:2: unknown key `chekcs`", "did you mean `checks`?"]);
        write(&world.repo.join("midwatch.yaml"), "workers: 2\n\nworkers: 3\n");
        refused(&world, &["add", "Task"], &["midwatch.yaml:3: duplicate key `workers`"]);
    });
}
