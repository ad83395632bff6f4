//! `diff`, `revise`, `discard` and the merge queue.

use serde_json::json;

use crate::support::api::{bash, done};
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed};

#[test]
fn ten_items_that_touch_one_file_all_land_and_the_base_is_always_green() {
    sealed(|| {
        // A merge with no conflict can still be wrong: the count must match the list.
        let check = "test $(grep -c . list) = $(cat count) && ! grep -q '^[<=>]' list";
        let config =
            format!("pipeline: task\nship: merge\nworkers: 10\nchecks: [{}]\n", json!(check));
        let mut world =
            World::new(&[("midwatch.yaml", &config), ("list", "start\n"), ("count", "1\n")]);
        let together = std::sync::Barrier::new(10);
        world.serve(move |request| {
            match (request.round, request.attempt, request.prompt.contains("Sent back")) {
                (0, _, false) => {
                    together.wait();
                    bash(&format!("echo {} >> list; echo 2 > count", request.item))
                }
                (0, 1, true) if request.item == "wrk_005" => bash("true"),
                (0, ..) => bash("sed -i '/^[<=>]/d' list; grep -c . list > count"),
                _ => done(),
            }
        });
        write(&world.root.join("tasks.md"), &"- Add a line\n".repeat(10));
        assert_has(
            &world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).ok(),
            &["10 of 10 done", "done, merged"],
        );
        assert_eq!(world.sh("cat count; sort -u list | wc -l; git status --porcelain"), "11\n11");
        assert_eq!(world.events("sent_back").len(), 9, "each item resolved its conflict once");
        let history = world.sh("git rev-list --first-parent main");
        assert_eq!(history.lines().count(), 11);
        for commit in history.lines() {
            world.sh(&format!("git checkout -q {commit} && {check}"));
        }
        assert_eq!(
            world.sh("git log --oneline -G'^<<<<<<<' -m main"),
            "",
            "no commit holds a marker"
        );
    });
}

#[test]
fn a_merge_that_is_red_goes_back_and_the_users_changes_are_waited_for() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nchecks: ['! test -e a -a -e b']",
            "
- {when: [Sent back], run: mv a c}
- {write: {a: x, README.md: New}}
",
        );
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        world.commit(&[("b", "x")]);
        let base = world.sh("git rev-parse main");
        write(&world.repo.join("README.md"), "Mine");
        assert_has(
            &world.midwatch(&["merge", "1"]).exits(1).out,
            &["sent back", "wrk_001 waiting", "uncommitted changes to README.md are"],
        );
        assert_eq!(
            (world.sh("git rev-parse main"), world.sh("cat README.md")),
            (base, "Mine".into())
        );

        world.sh("git checkout README.md && echo mine >> b && git switch -qc elsewhere");
        world.midwatch(&["merge", "--all"]).ok();
        assert_eq!(
            world.sh("git ls-tree --name-only main; git status --porcelain"),
            "README.md\nb\nc\nmidwatch.yaml\n M b"
        );
        assert_has(&world.midwatch(&["revise", "1", "More"]).exits(2).err, &["is merged"]);
        assert_has(&world.midwatch(&["merge", "--all"]).ok(), &["Nothing is waiting"]);
    });
}

#[test]
fn revise_reopens_an_item_and_restacks_what_builds_on_it() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: quick\nchecks: ['true']",
            "
- {when: [wrk_001, build/execute, REVISION-MARK], write: {a: second}}
- {when: [wrk_001, build/execute], write: {a: first}}
- {when: [build/execute], run: 'echo x > $(basename \"$PWD\" | cut -c-7)'}
",
        );
        world.midwatch(&["add", "Parent"]).ok();
        world.midwatch(&["add", "Child", "--after", "1"]).ok();
        world.midwatch(&["run", "Grandchild", "--after", "2", "--bounded"]).ok();
        assert_has(&world.midwatch(&["diff", "1"]).ok(), &["+first"]);
        world.midwatch(&["revise", "1", "REVISION-MARK"]).ok();
        world.midwatch(&["run", "--bounded"]).ok();
        assert_eq!(
            (world.on_branch(3, "a"), &world.item(3)["verified"]),
            ("second".into(), &json!(true))
        );
        let diff = world.midwatch(&["diff", "3", "--stat"]).ok();
        assert!(diff.contains("wrk_003") && diff.contains("1 file changed"), "{diff}");

        assert_has(
            &world.midwatch(&["merge", "2"]).exits(2).err,
            &["builds on wrk_001", "merge wrk_001 wrk_002"],
        );
        world.sh("git checkout -q midwatch/wrk-003-grandchild");
        assert_has(&world.midwatch(&["discard", "3"]).exits(2).err, &["switch away"]);
        world.commit(&[("mine", "x")]);
        world.sh("git checkout -q main");
        assert_has(
            &world.midwatch(&["discard", "3"]).ok(),
            &["refs/midwatch/rescue/wrk-003-grandchild"],
        );
        assert_eq!(world.sh("git branch --list '*003*'; git show refs/midwatch/rescue/wrk-003-grandchild:mine; ls ../midwatch/worktrees | wc -l"), "x2");
        world.midwatch(&["merge", "--all"]).ok();
        assert_eq!(world.sh("cat a; ls"), "secondREADME.md\na\nmidwatch.yaml\nwrk_002");
    });
}

#[test]
fn signing_is_honoured_and_nothing_lands_unsigned() {
    sealed(|| {
        let world = World::scripted("pipeline: task\nship: merge", "- write: {a: x}");
        world.sh("ssh-keygen -q -t ed25519 -N passphrase -f ~/key && git config gpg.format ssh && git config user.signingKey ~/key && git config commit.gpgSign true");
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).exits(1).out,
            &["must be signed"],
        );
        assert_eq!(world.sh("git rev-list --count main"), "1");
        world.sh("ssh-keygen -q -p -P passphrase -N '' -f ~/key && echo \"test@example.invalid $(cat ~/key.pub)\" > ~/signers");
        world.midwatch(&["merge", "1"]).ok();
        assert_eq!(world.sh("git -c gpg.ssh.allowedSignersFile=\"$HOME/signers\" log --format='%G? %s' main; cat a"), "G Task\nN Start\nx");
    });
}

#[test]
fn a_warm_build_never_stands_in_for_the_tree_that_is_merged() {
    sealed(|| {
        // Like Cargo and Make, this check rebuilds only from a source that is newer.
        let check = "mkdir -p target; if [ ! -e target/built ] || [ source -nt target/built ]; then cp source target/built; fi; cmp source target/built";
        let config = format!(
            "pipeline: task\nworkers: 1\nsetup: ['test -e Cargo.lock || echo 1 > Cargo.lock']\nchecks: [{}]",
            json!(check)
        );
        let world = World::scripted(&config, "
- {when: [wrk_001], write: {source: one}}
- {when: [wrk_002], write: {Cargo.toml: two, Cargo.lock: two}, run: 'test -e target/built && echo WARM'}
");
        world.commit(&[("Cargo.toml", ""), ("source", "base")]);
        world.midwatch(&["add", "One"]).ok();
        world.midwatch(&["run", "Two", "--bounded"]).ok();
        assert_has(&world.midwatch(&["logs", "2"]).ok(), &["\n    WARM"]);
        world.midwatch(&["merge", "2"]).ok();
        world.midwatch(&["merge", "1"]).ok();
        assert_eq!(
            (
                world.sh("cat source Cargo.lock"),
                world.events("attempt_failed").len() + world.events("sent_back").len()
            ),
            ("onetwo".into(), 0)
        );
    });
}

#[test]
fn with_signing_a_dependant_lands_after_its_parent_and_keeps_its_changes() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task",
            "
- {when: [wrk_001], write: {old: x, line: parent}}
- {when: [wrk_002], write: {line: child}, run: mv old new}
",
        );
        world.sh("ssh-keygen -q -t ed25519 -N '' -f ~/key && git config gpg.format ssh && git config user.signingKey ~/key && git config commit.gpgSign true");
        world.midwatch(&["add", "Parent"]).ok();
        world.midwatch(&["run", "Child", "--after", "1", "--priority", "9", "--bounded"]).ok();
        write(&world.repo.join("line"), "In the way");
        assert_has(&world.midwatch(&["merge", "--all"]).exits(1).out, &["0 of 2 merged"]);
        world.sh("rm line");
        assert_has(&world.midwatch(&["merge", "--all"]).ok(), &["2 of 2 merged"]);
        assert_eq!(
            world.sh("git log --format=%s; ls old new 2>/dev/null; cat line"),
            "Child\nParent\nStart\nnew\nchild"
        );
        assert!(world.events("sent_back").is_empty());
    });
}

#[test]
fn an_agent_cannot_merge_its_own_choice_of_checks() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nship: merge",
            "- run: echo '# weaker' >> midwatch.yaml",
        );
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).exits(1).out,
            &["wrk_001 waiting", "it edits midwatch.yaml"],
        );
        world.midwatch(&["retry", "1"]).ok();
        world.midwatch(&["run", "--bounded"]).exits(1);
        assert_eq!(world.sh("git rev-list --count main"), "1");
        world.midwatch(&["merge", "1"]).ok();
    });
}

#[test]
fn a_merge_that_fails_leaves_the_branch_as_it_was() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nchecks: ['true']",
            "
- {when: ['CONFLICT (modify/delete): gone'], run: git rm -qf gone}
- {when: [Sent back]}
- {when: [wrk_001], write: {README.md: Theirs}}
- {write: {gone: Edited}}
",
        );
        world.commit(&[("gone", "x")]);
        world.midwatch(&["add", "One"]).ok();
        world.midwatch(&["run", "Two", "--bounded"]).ok();
        world.sh("git rm -q gone");
        world.commit(&[("README.md", "Mine")]);
        let before = world.item(1)["commit"].clone();
        let shown = world.midwatch(&["merge", "--all"]).exits(1).out;
        assert_has(
            &shown,
            &[
                "could not be merged",
                "conflicts in: README.md",
                "settles conflicts with main in gone",
                "1 of 2 merged",
            ],
        );
        assert_eq!(
            (json!(world.sh("git rev-parse midwatch/wrk-001-one")), &world.item(1)["verified"]),
            (before, &json!(true))
        );

        world.sh("git switch -q midwatch/wrk-001-one && git merge -q -X ours main -m Resolved");
        assert_has(&world.midwatch(&["merge", "1"]).exits(2).err, &["switch away"]);
        world.sh("git switch -q main");
        world.midwatch(&["merge", "1"]).ok();
        // A commit that is added after the merge lands with the next one.
        world.sh("git switch -q midwatch/wrk-001-one && touch extra && git add extra && git commit -qm Extra && git switch -q main");
        world.midwatch(&["merge", "1"]).ok();
        assert_eq!(world.sh("ls; cat README.md"), "README.md\nextra\nmidwatch.yaml\nTheirs");
    });
}

#[test]
fn a_parent_is_not_discarded_from_under_its_dependant() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task",
            "- {when: [wrk_001], write: {a: x}}\n- write: {b: x}",
        );
        world.midwatch(&["add", "Parent"]).ok();
        world.midwatch(&["run", "Child", "--after", "1", "--bounded"]).ok();
        assert_has(&world.midwatch(&["discard", "1"]).exits(2).err, &["wrk_002 builds on wrk_001"]);
        world.midwatch(&["add", "Never started"]).ok();
        world.midwatch(&["discard", "3"]).ok();
        world.sh("git merge -q midwatch/wrk-001-parent");
        world.midwatch(&["discard", "1"]).ok();
        assert_has(&world.midwatch(&["merge", "--all"]).ok(), &["1 of 1 merged"]);
    });
}
