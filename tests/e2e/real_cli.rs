//! The main job, with the real CLI under the default profile.

use serde_json::json;

use crate::support::api::{self, bash, done, report};
use crate::support::world::{MIDWATCH, World, finish, write};
use crate::support::{assert_has, sealed};

/// Passes when every `*.txt` holds `good`.
pub const PROJECT: [(&str, &str); 2] = [
    ("Makefile", "test:\n\tsh check.sh\n"),
    (
        "check.sh",
        "for f in *.txt; do [ ! -e \"$f\" ] || grep -qx good \"$f\" || { echo \"$f is not good\"; exit 1; }; done\n",
    ),
];

#[test]
fn three_items_go_through_the_full_pipeline_in_parallel() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        // No item gets past `execute` until all three are in it.
        let together = std::sync::Barrier::new(3);
        let api = world.serve(move |request| match (request.step.as_str(), request.round) {
            ("intake/validate", _) => {
                report(json!({"size": "medium", "acceptance": "ACCEPT-MARK"}))
            }
            ("build/specify", _) => report(json!({"summary": "SPEC-MARK"})),
            ("build/execute", 0) => {
                together.wait();
                bash(&format!("echo good > {}.txt", request.item))
            }
            ("build/execute", _) => report(json!({"summary": "Add the file\n\nIt was missing."})),
            ("quality/update-docs", 0) => bash("echo More. >> README.md"),
            ("ship/prepare-pr", _) => report(json!({"summary": "DESCRIPTION-MARK"})),
            _ => done(),
        });
        write(&world.root.join("tasks.md"), "# Tonight\n\n- One\n- Two\n- Three\n");
        let base = world.sh("git rev-parse main");
        let shown = world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).ok();
        assert_has(
            &shown,
            &[
                "There is no midwatch.yaml",
                "branch: midwatch/wrk-002-two",
                "passed: make test",
                "cost:   $0.0",
            ],
        );

        for number in 1..=3 {
            let (item, id) = (world.item(number), format!("wrk_00{number}"));
            assert_eq!((&item["status"], &item["verified"]), (&json!("done"), &json!(true)));
            assert_eq!(world.changed_files(number), ["README.md".into(), format!("{id}.txt")]);
            let turns = api.turns(&id);
            let walked: Vec<_> = turns
                .iter()
                .map(|turn| (&*turn.step, turn.model.split('-').nth(1).unwrap(), turn.prompts))
                .collect();
            assert_eq!(
                walked,
                [
                    ("intake/validate", "haiku", 1),
                    ("build/brainstorm", "opus", 1),
                    ("build/specify", "opus", 2),
                    ("build/blueprint", "opus", 3),
                    ("build/execute", "opus", 4),
                    ("quality/code-review", "sonnet", 1),
                    ("quality/unbloat", "sonnet", 1),
                    ("quality/code-refinement", "sonnet", 2),
                    ("quality/update-tests", "sonnet", 3),
                    ("quality/update-docs", "sonnet", 4),
                    ("ship/prepare-pr", "sonnet", 5),
                    ("ship/pr-review", "sonnet", 1),
                ]
            );
            assert_has(&turns[5].prompt, &["ACCEPT-MARK", "+good"]);
            assert!(!turns[5].body.contains("SPEC-MARK"), "the reviewer saw the author's notes");
            assert_has(&turns[6].prompt, &["SPEC-MARK"]);
            let description = world.sh(&format!("cat .midwatch/items/{id}/pr.md"));
            assert_has(&description, &["DESCRIPTION-MARK", "- `make test`"]);
        }
        assert_eq!(
            (world.sh("git rev-parse main"), world.sh("git status --porcelain")),
            (base, String::new())
        );
        assert_eq!(world.sh("LC_ALL=C ls -A"), ".git\n.midwatch\nMakefile\nREADME.md\ncheck.sh");
        world.sh("git checkout -q midwatch/wrk-001-one && make test");
        assert_has(
            &world.sh("git log -1 --format=%B HEAD~"),
            &["Add the file\n\nIt was missing.\n\nMidwatch-Item: wrk_001"],
        );
    });
}

#[test]
fn a_false_done_is_sent_back_and_one_that_is_never_fixed_fails() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        let api =
            world.serve(|request| match (request.item.as_str(), request.attempt, request.round) {
                ("wrk_001", 2, 0) => bash("echo good > a.txt"),
                (_, attempt, 0) => bash(&format!("echo bad{attempt} > a.txt")),
                _ => report(json!({"evidence": "all tests pass"})),
            });
        write(
            &world.repo.join("midwatch.yaml"),
            "checks: [make test]\nworkers: 1\npipelines:\n  cheap: [{name: build/execute, model: haiku}]\n",
        );
        world.midwatch(&["add", "Fixed later", "--pipeline", "cheap"]).ok();
        world.midwatch(&["add", "Never fixed", "--pipeline", "cheap", "--priority", "1"]).ok();
        let shown = world.midwatch(&["run", "--bounded"]).exits(1).out;
        assert_has(&shown, &["wrk_001 done", "wrk_002 failed", "1 of 2 done"]);

        let fixed = api.turns("wrk_001");
        assert_has(&fixed[1].prompt, &["attempt 2", "a.txt is not good"]);
        assert_eq!(
            (fixed.len(), fixed[1].prompts),
            (2, 2),
            "the failure goes back to the same session"
        );
        assert_eq!(world.on_branch(1, "a.txt"), "good");

        let models: Vec<_> = api
            .turns("wrk_002")
            .iter()
            .map(|turn| turn.model.split('-').nth(1).unwrap().to_owned())
            .collect();
        assert_eq!(models, ["haiku", "sonnet", "opus"]);
        let failed = world.item(2);
        assert_eq!(
            (&failed["verified"], failed["failures"].as_array().unwrap().len()),
            (&json!(false), 3)
        );
    });
}

#[test]
fn findings_go_back_to_the_authors_session_and_costs_add_up() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        let api = world.serve(|request| match (request.step.as_str(), request.round) {
            ("build/execute", 0) if request.prompt.contains("FINDING-MARK") => {
                bash("echo good > b.txt")
            }
            ("build/execute", 0) => bash("echo good > a.txt"),
            ("quality/code-review", 0) => bash("echo scribble > README.md; echo x > stray"),
            ("quality/code-review", _) if !request.prompt.contains("b.txt") => {
                report(json!({"findings": [{"severity": "blocking", "text": "FINDING-MARK"}]}))
            }
            _ => done(),
        });
        world
            .midwatch(&["run", "Task", "--bounded", "--pipeline", "quick", "--model", "opus"])
            .ok();
        let sessions: Vec<_> = api.turns("wrk_001").iter().map(|turn| turn.prompts).collect();
        assert_eq!(sessions, [1, 1, 2, 1]);
        assert_eq!(world.changed_files(1), ["a.txt", "b.txt"], "a review changes nothing");
        assert_eq!(world.sh("git show refs/midwatch/rescue/wrk-001-task:stray"), "x");
        // The CLI prices each of these responses at $0.0006, across `/clear` and `--resume`.
        assert_eq!((api.requests().len(), &world.item(1)["cost_usd"]), (8, &json!(0.0048)));
    });
}

#[test]
fn a_turn_is_judged_by_its_report() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        let api = world.serve(|request| match request.item.as_str() {
            "wrk_001" => api::text("All done!"),
            _ => api::error(404, "not_found_error", "No such model"),
        });
        write(&world.repo.join("midwatch.yaml"), "pipeline: task\nmax_attempts: 1\n");
        world.midwatch(&["run", "Never reports", "--bounded"]).exits(1);
        assert_has(
            world.item(1)["reason"].as_str().unwrap(),
            &["the agent gave no report in 3 turns"],
        );
        assert_has(&api.requests().last().unwrap().prompt, &["ended with no report"]);

        // The CLI calls this a success too.
        world.midwatch(&["run", "Is never served", "--bounded"]).exits(1);
        let item = world.item(2);
        assert_has(item["reason"].as_str().unwrap(), &["issue with the selected model"]);
        assert_eq!((&item["status"], &item["attempts"]), (&json!("stalled"), &json!(0)));
    });
}

#[test]
fn instructions_and_skills_reach_the_model() {
    sealed(|| {
        let skill = |mark: &str| format!("---\ndescription: {mark}-LISTED\n---\n{mark}-BODY\n");
        let mut world = World::new(&[
            ("CLAUDE.md", "PROJECT-RULE"),
            (".claude/skills/local/SKILL.md", &skill("LOCAL")),
        ]);
        let notes = world.root.join("user/.claude/skills/mine/notes.md");
        write(&notes, "SKILL-FILE");
        write(&world.root.join("user/.claude/CLAUDE.md"), "USER-RULE");
        write(&world.root.join("user/.claude/skills/mine/SKILL.md"), &skill("MINE"));
        write(
            &world.root.join("market/attune/skills/project-execution/SKILL.md"),
            &skill("PLUGIN"),
        );
        write(
            &world.root.join("market/attune/.claude-plugin/plugin.json"),
            r#"{"name": "attune", "version": "1.0.0"}"#,
        );
        let market = json!({"name": "market", "owner": {"name": "test"}, "plugins": [{"name": "attune", "source": "./attune"}]});
        write(&world.root.join("market/.claude-plugin/marketplace.json"), &market.to_string());
        let api = world.serve(move |request| match (request.step.as_str(), request.round) {
            ("build/execute", 0) => api::tools(&[
                ("Skill", json!({"skill": "attune:project-execution"})),
                ("Skill", json!({"skill": "user:mine"})),
                ("Read", json!({"file_path": notes})),
            ]),
            _ => report(json!({"no_change_needed": "it is a test"})),
        });
        world.sh("claude plugin marketplace add ../market && claude plugin install attune@market");
        let shown = world.midwatch(&["run", "Task", "--bounded", "--pipeline", "quick"]).ok();
        assert_has(&shown, &["done, unverified"]);

        let requests = api.requests();
        assert_has(&requests[0].prompt, &["Use the skill `attune:project-execution`"]);
        assert_has(&requests[1].body, &["PLUGIN-BODY", "MINE-BODY", "SKILL-FILE"]);
        for request in [&requests[0], requests.last().unwrap()] {
            assert_has(
                &request.body,
                &["PROJECT-RULE", "USER-RULE", "LOCAL-LISTED", "MINE-LISTED", "PLUGIN-LISTED"],
            );
        }
        assert!(
            !requests.last().unwrap().prompt.contains("Use the skill"),
            "the review's skill is not installed"
        );
    });
}

#[test]
fn a_huge_hostile_task_arrives_unchanged_in_a_very_long_home() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        world.set(
            "MIDWATCH_HOME",
            world.root.join("a long name".repeat(20)).join("é#S;".repeat(30)).display(),
        );
        let api = world
            .serve(|request| if request.round == 0 { bash("echo good > a.txt") } else { done() });
        let line = "/clear -x $(touch ../pwned) `id` #{pane_id} #S \\; '\"; {{ 7*7 }} {% raw %} 日本語 עברית 🌙 \x1b[2J @README.md\r\n";
        let task = line.repeat(1_000_000 / line.len() + 1) + "  ";
        finish(
            world.command(MIDWATCH).args(["run", "-", "--bounded", "--pipeline", "task"]),
            &task,
        )
        .ok();
        assert!(api.requests()[0].prompt.contains(&format!("<task>\n{task}\n</task>")));
        assert_eq!(world.item(1)["task"], task);
        assert_eq!(world.changed_files(1), ["a.txt"]);
        assert!(!world.midwatch(&["status", "1"]).ok().contains('\x1b'));
    });
}

#[test]
fn a_tool_that_is_called_beside_the_report_is_in_the_commit() {
    sealed(|| {
        let mut world = World::new(&[("midwatch.yaml", "pipeline: task\nmax_attempts: 1\n")]);
        world.serve(|request| {
            let mut calls = [
                ("Bash", json!({"command": "sleep 0.3; echo x > late"})),
                ("StructuredOutput", json!({"status": "done", "summary": "Late"})),
            ];
            calls.rotate_left(usize::from(request.item == "wrk_002"));
            if request.round == 0 { api::tools(&calls) } else { done() }
        });
        for number in 1..=2 {
            world.midwatch(&["run", "Task", "--bounded"]).ok();
            assert_eq!(world.changed_files(number), ["late"]);
        }
    });
}
