//! Verification, git and scheduling, with the scripted agent.

use serde_json::json;

use crate::support::world::{World, write};
use crate::support::{assert_has, sealed};

#[test]
fn a_polishing_step_that_cannot_stay_green_is_rolled_back() {
    sealed(|| {
        let world = World::scripted(
            "checks: ['! test -e broken']",
            "
- {when: [step build/execute], write: {feature: x}}
- {when: [step quality/unbloat], write: {broken: x}, run: rm feature}
- {when: [step quality/update-docs], write: {docs: x}}
",
        );
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_eq!(world.changed_files(1), ["docs", "feature"]);
        assert_eq!(world.sh("git rev-list --count main..midwatch/wrk-001-task"), "2");
        assert_eq!(world.sh("git show refs/midwatch/rescue/wrk-001-task:broken"), "x");
        assert!(world.events("decision").iter().any(|event| event["chose"] == "roll-back"));
    });
}

#[test]
fn deleted_tests_and_edited_config_are_flagged_to_the_reviewer_and_the_user() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: quick\nchecks: [test -e .github]",
            r#"
- when: [step build/execute]
  write: {.github/workflows/ci.yml: x, midwatch.yaml: "checks: []", lib.py: "def test_kept():\n"}
  run: rm "tests/a b.sh"
- {when: [code-review, "deletes a test file: tests/a b.sh"], report: {findings: [{severity: warning, text: SAW-FLAG}]}}
"#,
        );
        write(&world.repo.join("tests/a b.sh"), "true\n");
        write(&world.repo.join("lib.py"), "def test_kept():\ndef test_lost():\n");
        world.sh("git add -A && git commit -qm Tests");
        let flags = [
            "edits a CI file: .github/workflows/ci.yml",
            "edits midwatch's config: midwatch.yaml",
            "deletes a test file: tests/a b.sh",
            "removes or renames 1 test: def test_lost():",
        ];
        assert_has(&world.midwatch(&["run", "--allow-red", "Task", "--bounded"]).ok(), &flags);
        assert_eq!(world.item(1)["flags"], json!(flags));
        assert_eq!(
            world.item(1)["checks"],
            json!(["test -e .github"]),
            "the worktree's config has no say"
        );
        assert_has(&world.sh("cat .midwatch/items/wrk_001/pr.md"), &[flags[2], "SAW-FLAG"]);
    });
}

#[test]
fn only_the_agents_own_files_are_committed() {
    sealed(|| {
        let config = "copy: [.env]\nsetup: ['echo x > made; echo y >> README.md']\n\
                      checks: ['test -e made -a -e .env && echo x > litter && echo z >> README.md', '! test -e litter']";
        let world = World::scripted(
            config,
            r#"
- when: [step build/execute, attempt 1]
  run: git init -q nested && echo x > nested/file
- when: [step build/execute, git repository of its own]
  write: {"-odd *name\n": x, .gitignore: "!.env"}
  run: rm -rf nested/.git; touch .bashrc; chmod 444 .bashrc
- {when: [step quality/update-docs], write: {docs: x}}
"#,
        );
        write(&world.repo.join(".env"), "SECRET=1\n");
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_eq!(
            world.changed_files(1),
            [r#""-odd *name\n""#, ".gitignore", "docs", "nested/file"]
        );
    });
}

#[test]
fn a_dependant_builds_on_its_parent_or_says_why_not() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nmax_attempts: 1",
            "
- {when: [item wrk_001], run: cat first > second}
- {when: [item wrk_002], report: {status: failed, summary: too hard}}
- {when: [item wrk_003], run: cat second > third}
",
        );
        let tasks = "- {task: Second, name: b, after: a}\n- {task: First, name: a}\n- {task: Third, after: b}\n";
        write(&world.root.join("tasks.yml"), tasks);
        let shown = world.midwatch(&["run", "--file", "../tasks.yml", "--bounded"]).exits(1).out;
        assert_has(
            &shown,
            &["wrk_001 waiting", "wrk_003 waiting", "builds on wrk_002, which ended failed"],
        );

        world.sh("sed -i 's/report: {status: failed, summary: too hard}/write: {first: hello}/' ../script.yaml");
        world.midwatch(&["retry", "2"]).ok();
        world.wait_for_status(3, "done");
        assert_eq!(world.on_branch(3, "third"), "hello");
    });
}

#[test]
fn a_projects_own_pipeline_has_command_and_wait_steps() {
    sealed(|| {
        let config = "
checks: [test -e a]
pipeline: mine
pipelines:
  mine:
    - {name: build/write, prompt: 'OWN-PROMPT {{ stays }}'}
    - {name: build/rest, wait: 50ms}
    - {name: quality/format, command: 'cat b && echo formatted > a'}
";
        let world = World::scripted(
            config,
            "
- {when: [Sent back by quality/format, 'cat: b'], write: {b: x}}
- {when: ['OWN-PROMPT {{ stays }}'], write: {a: x}}
",
        );
        world.midwatch(&["run", "--allow-red", "Task", "--bounded"]).ok();
        assert_eq!(world.on_branch(1, "a"), "formatted");
        assert_eq!(world.events("worker_launched").len(), 2, "a wait holds no worker");
    });
}

#[test]
fn an_edited_config_counts_from_the_next_step_and_a_broken_one_is_set_aside() {
    sealed(|| {
        // The scripted agent is not confined, so it can stand in for a user who edits mid-step.
        let world = World::scripted("checks: ['true']", "");
        let config = world.repo.join("midwatch.yaml").display().to_string();
        let script = format!(
            "
- {{when: [step build/execute], write: {{a: x}}, run: \"sed -i 's/true/test -e a/' '{config}'\"}}
- {{when: [step quality/unbloat], write: {{b: x}}, run: \"echo 'wrokers: 2' >> '{config}'\"}}
"
        );
        write(&world.root.join("script.yaml"), &script);
        let shown = world.midwatch(&["run", "Task", "--bounded"]).ok();
        let complaint = "midwatch.yaml:3: unknown key `wrokers` (did you mean `workers`?)";
        assert_has(&shown, &["keeping the last good config", complaint]);
        assert_has(&world.midwatch(&["status"]).ok(), &[complaint]);
        assert_eq!(world.events("config_broken").len(), 1);
        let ran: Vec<_> =
            world.events("checked").iter().map(|event| event["command"].clone()).collect();
        assert_eq!(ran, ["test -e a", "test -e a"]);
    });
}

#[test]
fn time_limits_and_a_missing_check_program() {
    sealed(|| {
        let world = World::scripted(
            "pipeline: task\nmax_attempts: 1\ntimeouts: {check: 300ms}",
            "
- {when: [item wrk_001], wait: 1h}
- {write: {a: x}}
",
        );
        world.midwatch(&["add", "Slow agent", "--timeout", "200ms"]).ok();
        world.midwatch(&["add", "Slow check", "--check", "echo started; sleep 3600"]).ok();
        world.midwatch(&["add", "No program", "--check", "no-such-program"]).ok();
        world.midwatch(&["run", "--bounded"]).exits(1);
        assert_has(world.item(1)["reason"].as_str().unwrap(), &["time limit of 200ms"]);
        assert_has(
            world.item(2)["reason"].as_str().unwrap(),
            &["started", "limit of 300ms: `timeouts.check`"],
        );
        assert_eq!(
            (&world.item(3)["status"], &world.item(3)["attempts"]),
            (&json!("waiting"), &json!(0))
        );
        assert_eq!(world.sh("pgrep -x sleep || true"), "");
    });
}

#[test]
fn a_check_cannot_lean_on_what_the_commit_lacks() {
    sealed(|| {
        let config = "pipeline: task\nsetup: ['echo 1 > lock; echo 1 > other']\n\
                      checks: ['mkdir -p out && echo run >> out/runs', 'test -e lib/util -a -e other', grep 2 lock]";
        let world = World::scripted(
            config,
            "
- {when: [attempt 1], write: {lib/util: x, lock: '2'}, run: truncate -s 51M huge}
- {when: ['The commit leaves out lib/, huge'], write: {lib/util: x, .gitignore: out/}}
",
        );
        write(&world.repo.join(".gitignore"), "lib/\nout/\n");
        world.sh("git add -A && git commit -qm Ignore");
        assert_has(
            &world.midwatch(&["run", "--allow-red", "Task", "--bounded"]).ok(),
            &["look:   leaves out lib/, huge"],
        );
        assert_eq!(world.changed_files(1), [".gitignore", "lib/util", "lock"]);
        assert_eq!(world.sh("cd ../midwatch/aside/*/* && cat lib/util && ls"), "xhuge\nlib");
        assert_eq!(
            world.sh("cat ../midwatch/worktrees/*/out/runs"),
            "run\nrun",
            "a check's own output stays warm"
        );
    });
}
