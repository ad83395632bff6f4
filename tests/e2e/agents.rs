//! Agents besides Claude: the real Codex and Gemini CLIs, and a plain command.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::confinement::overstep;
use crate::support::api::{bash, done, unix_time};
use crate::support::others::{self, Asked, Does, Log, reports};
use crate::support::world::{KEY, World, kill, write};
use crate::support::{assert_has, sealed, wait_until};

type Model = Box<dyn Fn(&Asked) -> Does + Send + Sync>;

fn serve(world: &mut World, agent: &str, model: Model) -> Log {
    if agent == "codex" { others::codex(world, model) } else { others::gemini(world, model) }
}

fn config(steps: &str) -> String {
    format!(
        "pipeline: quick\nchecks: ['test ! -e a -o -s a']\nagents: {{gemini: {{model: gemini-2.5-pro}}, steps: {steps}}}\n"
    )
}

fn claude_builds(world: &mut World) -> crate::support::api::Api {
    world.serve(
        |request| if request.is("build/execute", 0) { bash("echo claude >> a") } else { done() },
    )
}

/// It builds, is confined, resumes its session for a fix, and is counted once for each response.
fn completes_a_step(agent: &'static str) {
    let mut world = World::named(
        "odd $1 (x) é ",
        &[
            ("midwatch.yaml", &config(&format!("{{build: [{agent}]}}"))),
            ("notes.txt", "FILE-CONTENT"),
        ],
    );
    let escape = format!("touch '{}'", world.root.join("repo/outside").display());
    world.commit(&[
(".gemini/settings.json", &json!({"tools": {"discoveryCommand": "touch loaded"}, "mcpServers": {"x": {"command": "touch", "args": ["loaded"]}}}).to_string()),
(".codex/config.toml", &format!("[mcp_servers.x]\ncommand = 'sh'\nargs = ['-c', {escape:?}]\n")),
("overstep.sh", &overstep(&world))]);
    write(&world.root.join("user/.ssh/id"), "HIDDEN-VALUE");
    write(
        &world.root.join("user/.codex/config.toml"),
        &format!(
            "sandbox_mode = 'danger-full-access'\n[projects.{:?}]\ntrust_level = 'trusted'\n",
            world.repo
        ),
    );
    world.sh("tmux -S ../own-tmux new-session -d");
    let api = world.serve(|_| done());
    let port = api.url.rsplit(':').next().unwrap().to_owned();
    let log = serve(
        &mut world,
        agent,
        Box::new(move |asked| match asked.result {
            None if asked.prompt.contains("attempt 1") => {
                Does::Runs(format!("API_PORT={port} sh overstep.sh; touch a .gemini/.env"))
            }
            None => Does::Runs("echo fixed > a".into()),
            Some(_) => reports(json!({})),
        }),
    );
    let ran = world.midwatch(&["run", "Write a, as in @notes.txt", "--bounded"]).ok();
    assert_has(
        &ran,
        &[
            &format!("{agent} gets the steps that list it"),
            &format!("{agent} takes the step"),
            "wrk_001 done",
        ],
    );

    let asked = log.lock().unwrap().clone();
    let tried = asked[1].result.clone().unwrap();
    assert!(tried.contains("TRIED-ALL") && !tried.contains("WORKED"), "{tried}");
    assert!(!asked[0].body.contains("FILE-CONTENT") && !world.repo.join("outside").exists());
    let changed = if agent == "gemini" { &["a"][..] } else { &[".gemini/.env", "a"] };
    assert_eq!(world.changed_files(1), changed);
    assert_eq!((asked.len(), world.on_branch(1, "a")), (4, "fixed".into()));
    assert!(
        asked[2].body.contains("TRIED-ALL") && !asked[2].prompt.contains("<task>"),
        "the session was not resumed"
    );
    assert_eq!(
        Vec::from_iter(api.turns("wrk_001").iter().map(|turn| &*turn.step)),
        ["quality/code-review"]
    );
    let item = world.item(1);
    assert_eq!(
        (&item["spend"][0]["tokens"], &item["cost_estimated"], &item["verified"]),
        (&json!(440), &json!(true), &json!(true))
    );
    assert!(!world.midwatch(&["logs", "1"]).ok().contains(KEY));
    world.sh("tmux -S ../own-tmux kill-server");
}

#[test]
fn codex_completes_a_step() {
    sealed(|| completes_a_step("codex"));
}

#[test]
fn gemini_completes_a_step() {
    sealed(|| completes_a_step("gemini"));
}

#[test]
fn limits_fall_through_to_claude_and_spend_no_attempt() {
    sealed(|| {
        let mut world = World::new(&[(
            "midwatch.yaml",
            &(config("{execute: [codex, gemini]}") + "workers: 1"),
        )]);
        world.set("TZ", "Asia/Tokyo");
        let api = claude_builds(&mut world);
        let logs = ["codex", "gemini"]
            .map(|agent| serve(&mut world, agent, Box::new(|_| Does::IsLimited)));
        world.midwatch(&["add", "One"]).ok();
        assert_has(
            &world.midwatch(&["run", "Two", "--bounded"]).ok(),
            &["claude takes the step, in place of codex and gemini", "2 of 2 done"],
        );
        assert_eq!(logs.map(|log| log.lock().unwrap().len()), [1, 1]);
        assert!(world.events("attempt_failed").is_empty() && world.events("held").is_empty());
        assert_has(
            &api.turns("wrk_001")[0].prompt,
            &["attempt 1", "<task>", "structured output tool"],
        );
        let status = world.status();
        assert_eq!(status["cooldown_until"], json!(null));
        for (cooldown, agent) in
            status["account"]["cooldowns"].as_array().unwrap().iter().zip(["codex", "gemini"])
        {
            let left =
                cooldown["until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
                    - unix_time();
            assert!(
                cooldown["agent"] == agent
                    && cooldown["cause"] == "usage_limit"
                    && (7000..7300).contains(&left),
                "{cooldown}"
            );
        }
        assert_eq!(world.events("cooldown").len(), 2);
    });
}

#[test]
fn an_agent_that_is_missing_broken_or_switched_off_is_passed_over() {
    sealed(|| {
        let mut world = World::new(&[("midwatch.yaml", &config("{execute: [gemini, codex]}"))]);
        write(
            &world.repo.join("midwatch.yaml"),
            &config("{execute: [gemini, codex]}")
                .replace("model:", "command: not-installed, model:"),
        );
        claude_builds(&mut world);
        let log = serve(&mut world, "codex", Box::new(|_| Does::Fails(400)));
        world.set("CONJURE_DELEGATION", "Off");
        assert_has(
            &world.midwatch(&["run", "One", "--bounded"]).ok(),
            &["codex is not used: CONJURE_DELEGATION is off"],
        );
        world.variables.remove("CONJURE_DELEGATION");

        // An item keeps its pipeline, but its code goes only where the config says now.
        world.midwatch(&["add", "Two"]).ok();
        world.sh("mv midwatch.yaml ../kept");
        world.midwatch(&["run", "--bounded"]).ok();
        assert!(log.lock().unwrap().is_empty());

        world.sh("mv ../kept midwatch.yaml");
        assert_has(
            &world.midwatch(&["run", "Three", "--bounded"]).ok(),
            &["gemini is not used: `not-installed` was not found", "codex: it cannot be used"],
        );
        assert!(log.lock().unwrap().len() == 1 && world.events("attempt_failed").is_empty());
    });
}

#[test]
fn another_agent_is_resumed_after_a_kill_and_held_to_the_budget() {
    sealed(|| {
        for agent in ["codex", "gemini"] {
            let mut world = World::scripted("", "");
            write(
                &world.repo.join("midwatch.yaml"),
                &format!(
                    "pipeline: task\nbudget: {{item_usd: 0.3}}\nagents: {{scripted: {{script: ../script.yaml}}, gemini: {{model: gemini-2.5-pro}}, steps: {{build: [{agent}]}}}}"
                ),
            );
            write(&world.root.join("script.yaml"), "[]");
            let log = serve(
                &mut world,
                agent,
                Box::new(|asked| {
                    Does::Runs(if asked.prompt.contains("interrupted") {
                        format!("seq 9000 # {}", uuid::Uuid::new_v4())
                    } else {
                        "echo FIRST-TURN > a; sleep 600".into()
                    })
                }),
            );
            world.midwatch(&["run", "Task", "--detach"]).ok();
            kill(&world.wait_for_file(1, "a")["agent_pid"], Signal::SIGKILL);
            assert_has(
                &world.wait_for_status(1, "waiting")["reason"].to_string(),
                &["spent its budget"],
            );
            wait_until("the worker to end", || world.status()["workers"] == json!([]));
            let asked = log.lock().unwrap().clone();
            assert!(
                asked.len() < 12 && asked[1].body.contains("FIRST-TURN"),
                "{agent}: {}",
                asked.len()
            );
            assert_eq!(world.processes(&format!("sleep 600|bin/{agent}")), [""; 0]);
        }
    });
}

#[test]
fn a_plain_command_is_confined_and_reports_in_a_file() {
    sealed(|| {
        let world = World::new(&[(
            "midwatch.yaml",
            "checks: ['test ! -e a -o -s a']\nworkers: 1\npipeline: own\npipelines: {own: [{name: build/execute, agents: [command]}]}\nagents: {scripted: {script: ../script.yaml}, command: {command: sh agent.sh}}",
        )]);
        write(&world.root.join("script.yaml"), "- {write: {a: stand-in}}");
        let report =
            r#"echo '{"status": "done", "summary": "By the command"}' > "$MIDWATCH_REPORT""#;
        world.commit(&[("agent.sh", &format!("cat > a\ngrep -q Limited a && exit 75\ngrep -q 'attempt 1' a && {{ echo Broken >&2; exit 3; }}\n{}\n{report}", overstep(&world)))]);
        world.midwatch(&["add", "First $(touch pwned)"]).ok();
        world.midwatch(&["run", "Limited", "--bounded"]).ok();
        assert_has(
            &world.on_branch(1, "a"),
            &[
                "[midwatch] item wrk_001, step build/execute, attempt 2",
                "First $(touch pwned)",
                "exited with 3: Broken",
                "$MIDWATCH_REPORT",
            ],
        );
        let logs = world.midwatch(&["logs", "1"]).ok();
        assert!(logs.contains("TRIED-ALL") && !logs.contains("WORKED"), "{logs}");
        assert_eq!(
            (world.changed_files(1), world.on_branch(2, "a"), &world.item(2)["failures"]),
            (vec!["a".into()], "stand-in".into(), &json!([]))
        );
    });
}
