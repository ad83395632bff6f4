//! `night-run`, and its rules as options of an ordinary item.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::api::{self, bash, done};
use crate::support::world::{MIDWATCH, World, kill, write};
use crate::support::{assert_has, sealed, wait_until};

const NIGHT: [&str; 3] = ["night-run", "--item-dir", "../item"];
const RED: &str = "mkdir -p tests src && echo 'grep -q hello src/greeting && echo GREETED && seq 5000' > tests/greeting.sh";
const GREEN: &str = "mkdir -p src && echo hello > src/greeting";

fn hand_off(world: &World) {
    world.sh(&format!("cp -r '{}/tests/e2e/handoff' ../item", env!("CARGO_MANIFEST_DIR")));
}

fn scripted(rules: &[(&str, &str)]) -> World {
    let world = World::scripted("ship: merge", "");
    set_rules(&world, rules);
    hand_off(&world);
    world
}

fn set_rules(world: &World, rules: &[(&str, &str)]) {
    write(
        &world.root.join("script.yaml"),
        &json!(Vec::from_iter(rules.iter().map(|(when, run)| json!({"when": [when], "run": run}))))
            .to_string(),
    );
}

fn subjects(world: &World) -> String {
    world.sh("git log --reverse --format=%s main..night/NS-001-greeting")
}

fn proof(world: &World) -> String {
    world.sh("cat ../item/proof.md")
}

#[test]
fn a_walk_with_the_real_cli_leaves_one_commit_for_each_task_and_a_proof() {
    sealed(|| {
        let mut world = World::new(&[]);
        hand_off(&world);
        let api = world.serve(|request| match (&*request.step, request.attempt, request.round) {
("task/T1", 1, 0) => bash(&format!("{RED}; echo x >> README.md; mkdir src/hooks; echo x > src/hooks/a; echo x > 'stray file'")),
("task/T2", 1, 0) => bash("mkdir -p src; seq 21 > src/greeting"),
("task/T2", 2, 0) => bash("echo hi > src/greeting"),
("task/T2", 3, 0) => bash(GREEN),
("judge/T2", ..) => api::report(json!({"findings": [{"severity": "blocking", "text": "Too | terse"}]})),
_ => done() });
        let said = world.midwatch(&NIGHT).ok();
        assert!(
            said.lines()
                .last()
                .is_some_and(|line| line.starts_with("ready: /") && line.ends_with("proof.md")),
            "{said}"
        );
        assert_eq!(
            (subjects(&world), world.changed_files(1)),
            (
                "T1: Test the greeting\nT2: Say hello".into(),
                vec!["src/greeting".into(), "tests/greeting.sh".into()]
            )
        );
        assert_has(
            &proof(&world),
            &[
                "# Ready: NS-001",
                "| T1 | 1 | not run |  |  | FAIL: these are outside the scope, and were reverted: README.md, src/hooks/a, stray file |",
                "| T1 | 2 | sh tests/greeting.sh | 2 | fail | PASS; the judge agrees |",
                "| T2 | 1 | not run |  |  | FAIL: the diff has 21 lines, and the limit is 20 |",
                "| T2 | 2 | sh tests/greeting.sh | 1 | pass | FAIL: ",
                "| T2 | 3 | sh tests/greeting.sh | 0 | pass | PASS; the judge dissents |",
                "- judge/T2: Too \\| terse",
                "- test -s src/greeting: exit 0",
                "- T2: Say hello (",
            ],
        );
        let turns = api.turns("wrk_001");
        assert_has(&turns[1].prompt, &["outside the scope"]);
        let judge = turns.last().unwrap();
        assert!(
            judge.prompts == 1
                && judge.model.contains("haiku")
                && judge.prompt.contains("+hello")
                && judge.prompt.contains("5000")
                && !judge.prompt.contains("+grep"),
            "{}",
            judge.prompt
        );
        assert_eq!(world.item(1)["verified"], true);
        assert_has(&world.midwatch(&["diff", "1", "--stat"]).ok(), &["2 files"]);

        let (before, requests) = (proof(&world), api.requests().len());
        world.midwatch(&NIGHT).ok();
        assert_eq!((proof(&world), api.requests().len()), (before, requests));
    });
}

#[test]
fn a_night_that_is_killed_mid_walk_redoes_no_finished_task() {
    sealed(|| {
        let once = format!("echo T1 >> ~/turns; {RED}");
        let mut world = scripted(&[
            ("step task/T1", &once),
            ("step task/T2", "mkdir -p src; touch src/greeting; sleep 600"),
        ]);
        let mut night = world.command(MIDWATCH).args(NIGHT).stdout(Stdio::null()).spawn().unwrap();
        wait_until("the item", || world.status()["items"] != json!([]));
        let worker = world.wait_for_file(1, "src/greeting");
        night.kill().and_then(|()| night.wait()).unwrap();
        world.kill_daemon();
        ["runner_pid", "agent_pid"]
            .iter()
            .for_each(|process| kill(&worker[process], Signal::SIGKILL));
        set_rules(&world, &[("step task/T1", &once), ("step task/T2", GREEN)]);
        assert_has(&world.midwatch(&NIGHT).ok(), &["ready: "]);
        assert_eq!(
            (
                world.sh("cat ~/turns"),
                subjects(&world).lines().count(),
                world.sh("git rev-list --count main")
            ),
            ("T1".into(), 2, "1".into())
        );

        // With no database at all, the commits say what is finished.
        world.midwatch(&["stop", "--daemon"]).ok();
        world.set("MIDWATCH_HOME", world.root.join("another").display());
        assert_has(&world.midwatch(&NIGHT).ok(), &["ready: "]);
        assert_eq!((world.events("reported").len(), subjects(&world).lines().count()), (0, 2));
    });
}

#[test]
fn a_parked_item_says_so_first_and_an_edited_hand_off_goes_on() {
    sealed(|| {
        let world = scripted(&[
            ("step task/T1", RED),
            ("step task/T2", "mkdir -p src; echo WRONG >> src/greeting"),
        ]);
        assert_has(&world.midwatch(&NIGHT).ok(), &["parked_task: "]);
        assert!(proof(&world).starts_with("# PARKED: NS-001"));
        assert_has(
            &proof(&world),
            &["task/T2 failed 3 times", "| T2 | 3 |", "+WRONG", "Not reached"],
        );
        assert_eq!(subjects(&world), "T1: Test the greeting");

        set_rules(&world, &[("step task/T2", GREEN)]);
        world.sh("sed -i 's/test -s src.greeting/test -s $HOME/' ../item/handoff.md");
        assert_has(&world.midwatch(&NIGHT).exits(5).out, &["full_suite_red: "]);
        assert_has(
            &proof(&world),
            &[
                "# BROKE",
                "| T2 (as wrk_001) | 3 |",
                "from an earlier run",
                "- test -s '$HOME': exit 1",
            ],
        );
        assert_eq!(subjects(&world).lines().count(), 2);
    });
}

#[test]
fn a_task_counts_as_finished_only_while_its_own_judged_commit_is_there() {
    sealed(|| {
        let world = scripted(&[]);
        let rules = json!([{"when": ["step judge/T1", "wrk_001"], "report": {"status": "blocked"}}, {"when": ["step task/T1"], "run": RED}, {"when": ["step task/T2"], "run": format!("{GREEN}; date +%N > src/more")}]);
        write(&world.root.join("script.yaml"), &rules.to_string());
        let turns_after = |edit: &str| {
            world.sh(edit);
            let before = world.events("reported").len();
            world.midwatch(&NIGHT).ok();
            Vec::from_iter(
                world.events("reported")[before..]
                    .iter()
                    .map(|event| event["step"].as_str().unwrap().to_owned()),
            )
            .join(" ")
        };
        let all = "task/T1 judge/T1 task/T2 judge/T2";
        assert_eq!(
            turns_after(
                "git branch night/NS-001-greeting $(git commit-tree -p main -m 'T1: wip' main^{tree})"
            ),
            "task/T1 judge/T1"
        );
        assert_eq!(
            (
                turns_after("sed -i s/GREETED/GREET/ ../item/tasks.md"),
                subjects(&world).lines().count()
            ),
            (all.into(), 3)
        );
        assert_eq!(turns_after("sed -i s/GREET/REET/ ../item/tasks.md"), "task/T2 judge/T2");
        assert_has(&world.midwatch(&["discard", "2"]).ok(), &["kept, since wrk_003 is on it"]);
        assert_eq!(turns_after("git branch -f night/NS-001-greeting main"), all);
        assert_eq!(
            turns_after(
                "git merge -q night/NS-001-greeting && git branch -d night/NS-001-greeting"
            ),
            ""
        );
        world.sh("rm ../item/design.md");
        world.midwatch(&NIGHT).exits(1);
        assert!(!world.root.join("item/proof.md").exists());
    });
}

#[test]
fn what_breaks_or_blocks_the_walk() {
    sealed(|| {
        for (edit, rule, code, said) in [
            (
                "sed -i 's/touch .venv/test -e nothing/' ../item/handoff.md",
                json!({"when": ["NO-PROMPT"]}),
                5,
                "Status: setup_failed",
            ),
            (
                "true",
                json!({"when": ["step task/T1"], "write": {"tests/greeting.sh": "true"}}),
                0,
                "must fail first, but it passes",
            ),
            (
                "true",
                json!({"when": ["step judge/T1"], "report": {"status": "blocked", "question": "Is it safe?"}}),
                0,
                "PASS; the judge blocks",
            ),
            (
                "sed -i s/GREETED/OTHER/ ../item/tasks.md",
                json!({"when": ["NO-PROMPT"]}),
                0,
                "lacks \"OTHER\"",
            ),
        ] {
            let world = scripted(&[]);
            write(&world.root.join("script.yaml"), &json!([rule, {"when": ["step task/T1"], "run": RED}, {"when": ["step task/T2"], "run": GREEN}]).to_string());
            world.sh(edit);
            world.midwatch(&NIGHT).exits(code);
            assert_has(&proof(&world), &[said]);
        }

        let world = scripted(&[]);
        world.sh("rm ../item/design.md");
        assert_has(&world.midwatch(&NIGHT).exits(1).err, &["MISSING (1)", "design.md"]);
        assert!(!world.root.join("item/proof.md").exists() && !world.home().exists());
    });
}

#[test]
fn an_ordinary_item_keeps_to_a_scope_and_a_size_and_fails_first() {
    sealed(|| {
        let world = scripted(&[
            ("step build/red, attempt 1", "mkdir tests; echo true > tests/greeting.sh"),
            ("step build/red", RED),
            ("step build/execute, attempt 1", "git rm -q README.md; git commit -qm Mine"),
            ("step build/execute, attempt 2", "mkdir -p src; seq 3 > src/greeting"),
            ("step build/execute", GREEN),
        ]);
        let options = [
            "--pipeline=quick",
            "--scope=src",
            "--scope=./tests/",
            "--max-diff=3",
            "--fails-first=sh tests/greeting.sh",
        ];
        world.midwatch(&[&["run", "Greet", "--bounded"], &options[..]].concat()).ok();
        assert_has(
            &world.item(1)["failures"].to_string(),
            &["must fail first", "reverted: README.md", "has 4 lines, and the limit is 3"],
        );
        assert_eq!(
            (&world.item(1)["checks"], world.sh("git ls-files")),
            (
                &json!(["sh tests/greeting.sh"]),
                "README.md\nmidwatch.yaml\nsrc/greeting\ntests/greeting.sh".into()
            )
        );
        assert_has(
            &world.midwatch(&["add", "Task", "--scope=../other"]).exits(2).err,
            &["not a file or folder within the project"],
        );
    });
}
