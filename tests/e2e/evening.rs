//! Real projects: the trial before bedtime, services, slow and flaky checks, and new projects.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::api::{bash, done, report};
use crate::support::world::{MIDWATCH, World, finish, write};
use crate::support::{assert_has, sealed};

#[test]
fn the_night_is_tried_first_and_a_red_base_holds_the_queue() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nsetup: [touch made]\nchecks: [cat made, cat fix]",
            "- {when: [already_red, 'cat: fix'], write: {fix: x}}",
        );
        let held = world.midwatch(&["run", "Task", "--bounded"]).exits(1);
        assert_has(
            &held.err,
            &["Trying the base: $ touch made", "red on main", "cat: fix", "--allow-red"],
        );
        assert!(!held.out.contains("safe to leave") && world.events("worker_launched").is_empty());
        assert_eq!(
            world.sh("git worktree list | wc -l; git branch; git for-each-ref refs/midwatch"),
            "1\n* main"
        );
        assert_has(
            &world.midwatch(&["run", "--bounded", "--allow-red"]).ok(),
            &["safe to leave", "wrk_001 done"],
        );

        world.midwatch(&["merge", "1"]).ok();
        write(&world.repo.join("README.md"), "Edited");
        assert_has(
            &world.midwatch(&["run", "--bounded"]).ok(),
            &["from main", "uncommitted changes are left out", "The checks pass on main."],
        );
        let again = world.midwatch(&["run", "--bounded"]).exits(0);
        assert!(again.out.contains("as they did on this tree before") && again.err.is_empty());

        for (change, warns) in
            [("git checkout README.md; echo >> midwatch.yaml", false), ("touch new", true)]
        {
            world.sh(change);
            assert_eq!(
                world.midwatch(&["run", "--bounded"]).ok().contains("left out"),
                warns,
                "{change}"
            );
        }

        world.sh("sed -i 's/touch made/no-such-installer/' midwatch.yaml");
        assert_has(
            &world.midwatch(&["run", "Task"]).exits(2).err,
            &["setup failed", "no-such-installer"],
        );
    });
}

#[test]
fn a_check_that_only_the_sandbox_breaks_is_given_its_setting() {
    sealed(|| {
        let world = World::scripted("", "");
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, outside) = (
            service.local_addr().unwrap().port(),
            world.root.join("user/out").display().to_string(),
        );
        let _socket = std::os::unix::net::UnixListener::bind(world.root.join("socket")).unwrap();
        write(&world.repo.join(".env"), &format!("DATABASE_URL=postgres://localhost:{port}/app\n"));
        let agents = world.sh("cat midwatch.yaml");
        for (check, advice, setting) in [
            (
                format!("touch '{outside}'"),
                format!("It writes to {outside}"),
                "allow_write: [~/out]".to_owned(),
            ),
            (
                format!("socat -u /dev/null 'UNIX:{}/socket'", world.root.display()),
                "`sandbox.unix_sockets: true`".into(),
                "unix_sockets: true".into(),
            ),
            (
                format!("socat -u /dev/null TCP:127.0.0.1:{port}"),
                format!("`sandbox.ports: [{port}]`"),
                format!("ports: [{port}]"),
            ),
        ] {
            let config = format!("{agents}\nchecks: [{}]\n", json!(check));
            write(&world.repo.join("midwatch.yaml"), &config);
            assert_has(
                &world.midwatch(&["run", "--bounded"]).exits(1).err,
                &["passes outside the sandbox", &advice],
            );
            write(&world.repo.join("midwatch.yaml"), &format!("{config}sandbox: {{{setting}}}\n"));
            world.midwatch(&["run", "--bounded"]).ok();
        }
        // An open port opens neither another one nor the Unix sockets.
        let other = TcpListener::bind("127.0.0.1:0").unwrap();
        for address in [
            format!("TCP:{}", other.local_addr().unwrap()),
            format!("UNIX:{}/socket", world.root.display()),
        ] {
            let check = json!(format!("socat -u /dev/null '{address}'"));
            write(
                &world.repo.join("midwatch.yaml"),
                &format!("{agents}\nchecks: [{check}]\nsandbox: {{ports: [{port}]}}\n"),
            );
            world.midwatch(&["run", "--bounded"]).exits(1);
        }
        assert_has(
            &world.midwatch(&["init", "--force"]).ok(),
            &["copy: [.env]", &format!("ports: [{port}]")],
        );
    });
}

#[test]
fn three_items_of_an_npm_workspace_share_a_real_postgresql() {
    sealed(|| {
        let test = r#"
const db = `postgres://postgres@localhost:5544/slot${process.env.MIDWATCH_SLOT}`
const said = require('child_process').execFileSync('psql', [db, '-Atc', `select ${require('shared')}, current_database()`])
console.log(`DB says ${said}`)
"#;
        let psql = "psql -h localhost -p 5544 -U postgres -c";
        let config = format!(
            "pipeline: quick\nchecks: [npm test --workspaces --if-present]\nsandbox: {{ports: [5544]}}\n\
             setup: [npm install, '{psql} \"create database slot$MIDWATCH_SLOT\"']\n\
             teardown: ['{psql} \"drop database slot$MIDWATCH_SLOT\"']\n"
        );
        let mut world = World::new(&[
            ("midwatch.yaml", &config),
            ("package.json", r#"{"private": true, "workspaces": ["packages/*"]}"#),
            ("packages/shared/package.json", r#"{"name": "shared", "version": "1.0.0"}"#),
            ("packages/shared/index.js", "module.exports = 42"),
            (
                "packages/app/package.json",
                r#"{"name": "app", "dependencies": {"shared": "1"}, "scripts": {"test": "node test.js"}}"#,
            ),
            ("packages/app/test.js", test),
        ]);
        write(&world.root.join("user/.npmrc"), "audit=false\nupdate-notifier=false\n");
        let data = tempfile::tempdir().unwrap();
        std::fs::set_permissions(data.path(), PermissionsExt::from_mode(0o777)).unwrap();
        // PostgreSQL refuses to run as root.
        let as_user = if nix::unistd::geteuid().is_root() {
            "setpriv --reuid=65534 --regid=65534 --clear-groups"
        } else {
            ""
        };
        let postgres = |command: &str| {
            let bin = "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):/usr/bin:/bin";
            format!("cd {} && {bin} && {as_user} {command} -D db >/dev/null", data.path().display())
        };
        world.sh(&postgres("initdb -U postgres -A trust -N"));
        world.sh(&postgres("pg_ctl start -w -l log -o \"-p 5544 -k '' -F\""));

        let together = std::sync::Barrier::new(3);
        let api = world.serve(move |request| match request.is("build/execute", 0) {
            true => {
                together.wait();
                bash(&format!("echo x > {}; npm test --workspaces --if-present", request.item))
            }
            false => done(),
        });
        write(&world.root.join("tasks.md"), "- One\n- Two\n- Three\n");
        assert_has(
            &world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).ok(),
            &["3 of 3 done"],
        );
        let seen: String = api
            .requests()
            .iter()
            .filter(|request| request.is("build/execute", 1))
            .map(|request| request.results.concat())
            .collect();
        assert_has(&seen, &["DB says 42|slot1", "DB says 42|slot2", "DB says 42|slot3"]);
        assert_has(&world.midwatch(&["logs", "3"]).ok(), &["DB says 42|slot3", "DROP DATABASE"]);
        assert!(!world.sh(&format!("{psql} 'select datname from pg_database'")).contains("slot"));
        world.sh(&postgres("pg_ctl stop -m immediate"));
    });
}

#[test]
fn a_three_minute_command_is_not_killed() {
    sealed(|| {
        let mut world =
            World::new(&[("midwatch.yaml", "pipeline: task\ntimeouts: {silence: 45s}\n")]);
        world.serve(
            |request| if request.round == 0 { bash("sleep 181 && echo x > a") } else { done() },
        );
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_eq!(
            (world.changed_files(1), world.events("restarting").len(), &world.item(1)["failures"]),
            (vec!["a".into()], 0, &json!([]))
        );
    });
}

#[test]
fn a_check_that_fails_one_run_in_three_fails_no_item() {
    sealed(|| {
        let check =
            "echo run >> $XDG_CACHE_HOME.runs; test $(($(wc -l < $XDG_CACHE_HOME.runs) % 3)) != 0";
        let mut world = World::new(&[(
            "midwatch.yaml",
            &format!("pipeline: task\nparallel_checks: 1\nchecks: ['{check}']\n"),
        )]);
        world.serve(|request| if request.round == 0 { bash("echo x > a") } else { done() });
        write(&world.root.join("tasks.md"), &"- Task\n".repeat(6));
        assert_has(
            &world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).ok(),
            &["6 of 6 done", "flaky:"],
        );
        let flaky = world.events("checked").iter().filter(|event| event["flaky"] == true).count();
        assert_eq!((flaky, world.events("attempt_failed").len()), (3, 0));
        assert_has(&world.sh("cat .midwatch/items/*/pr.md"), &["(flaky: it failed, then passed"]);
    });
}

#[test]
fn an_empty_folder_and_one_sentence_end_as_a_verified_branch() {
    sealed(|| {
        let mut world = World::new(&[]);
        world.serve(|request| match (request.step.as_str(), request.attempt, request.round) {
            ("intake/validate", ..) => report(json!({"size": "small"})),
            ("build/execute", 1, 0) => bash(r#"echo '{"scripts": {"test": "node test.js"}}' > package.json; echo 'process.exit(1)' > test.js"#),
            ("build/execute", 2, 0) => bash("echo 'process.exit(0)' > test.js; echo '{\"scripts\": {\"test\": \"node test.js\"}, \"name\": \"x\"}' > package.json"),
            _ => done(),
        });
        write(&world.root.join("user/.npmrc"), "audit=false\nupdate-notifier=false\n");
        world.sh("rm -rf .git README.md");
        let run = |answer| {
            finish(
                world.command(MIDWATCH).args(["run", "Make a greeter with tests", "--bounded"]),
                answer,
            )
        };
        assert_has(&run("\n").exits(2).err, &["Make a git repository here?", "--yes"]);
        assert_has(&run("y\n").ok(), &["pin-checks", "attempt 1 failed", "passed: npm test"]);
        assert_eq!(world.changed_files(1), ["package-lock.json", "package.json", "test.js"]);
    });
}

#[test]
fn a_large_item_is_built_in_parts_and_reviewed_whole() {
    sealed(|| {
        let mut world =
            World::new(&[("midwatch.yaml", "checks: ['true']\nbudget: {item_usd: 1}\n")]);
        let api = world.serve(|request| match (request.step.as_str(), request.round) {
            ("intake/validate", _) => report(json!({"size": "large"})),
            ("build/blueprint", _) => {
                report(json!({"summary": "PLAN-MARK", "parts": ["First half", "Second half"]}))
            }
            ("build/execute", 0) => bash(&format!("ls > {}", request.item)).with_tokens(150_000),
            _ => done(),
        });
        // Each part costs $0.60, so the second passes the whole's budget.
        assert_has(
            &world.midwatch(&["run", "Whole", "--bounded"]).exits(1).out,
            &["wrk_002 done", "wrk_003 waiting"],
        );
        assert_has(&api.turns("wrk_002")[0].prompt, &["First half", "part 1 of 2", "PLAN-MARK"]);
        world.midwatch(&["retry", "3", "--usd", "2"]).ok();
        world.wait_for_status(1, "done");
        assert_eq!(world.changed_files(1), ["wrk_002", "wrk_003"]);
        let turns = api.turns("wrk_001");
        assert!(
            turns[4].step == "quality/code-review"
                && turns[4].prompt.contains("+++ b/wrk_002")
                && turns[4].prompt.contains("+++ b/wrk_003")
        );
        world.midwatch(&["merge", "--all"]).ok();
        assert_eq!(world.events("merged").len(), 1);
    });
}

#[test]
fn submodules_lfs_files_and_a_monorepo_subfolder() {
    sealed(|| {
        let config = "pipeline: task\nchecks: [cat ../vendor/README.md, grep -q large data.bin]\n";
        let mut world = World::new(&[("app/midwatch.yaml", config)]);
        world.create_repository(&world.root.join("library"), &[]);
        world.sh("git lfs install && git lfs track '*.bin' && git -c protocol.file.allow=always submodule add -q ../library vendor");
        world.commit(&[("app/data.bin", "large\n")]);
        let settings = world.sh("cat .git/config");
        let api = world.serve(|request| match request.round {
            0 => bash("pwd; cat data.bin ../vendor/README.md; echo x > ../vendor/README.md; echo larger > data.bin; truncate -s 51M new.bin"),
            _ => done(),
        });
        world.repo = world.repo.join("app");
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_has(
            &api.requests()[1].results[0],
            &["/app\nlarge\nA project.", "Read-only file system"],
        );
        assert_eq!(world.changed_files(1), ["app/data.bin", "app/new.bin"]);
        assert_has(&world.on_branch(1, "app/new.bin"), &["oid sha256:"]);
        // The base moves its submodule on, and the merge must neither undo nor miss that.
        world.sh("cd ../vendor && echo Newer > README.md && git commit -qam Newer && cd .. && git commit -qam Bump");
        world.midwatch(&["merge", "1"]).ok();
        assert_has(&world.midwatch(&["logs", "1"]).ok(), &["Newer"]);
        world.midwatch(&["gc"]).ok();
        assert_eq!(
            (world.sh("cat data.bin; git status --porcelain"), world.sh("cat ../.git/config")),
            ("larger".into(), settings)
        );
    });
}
