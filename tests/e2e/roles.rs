//! Roles: their sessions, memory, confinement and chains.

use serde_json::{Value, json};

use crate::support::api::{bash, done, report, text, tools};
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_until};

/// Sends a message, and waits for its reply.
fn tell(world: &World, role: &str, words: &str) -> Value {
    let id = world.midwatch(&["add", "--role", role, words]).ok();
    world.wait_for_status(id.trim()[4..].parse().unwrap(), "done")
}

fn agent(world: &World) -> Value {
    world.status()["workers"][0]["agent_pid"].take()
}

#[test]
fn a_role_stays_remembers_and_resumes_with_new_instructions_in_a_folder_with_no_git() {
    sealed(|| {
        let mut world =
            World::new(&[("midwatch.yaml", "roles: {clerk: {instructions: FIRST-RULE}}")]);
        world.sh("rm -rf .git");
        let api = world.serve(|request| match request.prompt.contains("PLAIN") {
            true => text("In words.\nSTATUS: DONE"),
            false => done(),
        });
        world.midwatch(&["doctor"]).ok();
        assert_has(&world.midwatch(&["add", "Code"]).exits(2).err, &["git init"]);
        assert_has(&world.midwatch(&["add", "--role", "clark", "x"]).exits(2).err, &["clerk"]);
        world.midwatch(&["run", "--detach"]).ok();
        tell(&world, "clerk", "The word is HERON");
        let first = agent(&world);
        world.kill_daemon();
        assert_eq!(tell(&world, "clerk", "PLAIN")["notes"][0]["text"], "In words.");
        assert!(first.is_u64() && agent(&world) == first);
        assert_has(&api.turns("wrk_002")[0].body, &["HERON", "FIRST-RULE"]);
        assert!(!world.midwatch(&["status"]).ok().contains("unverified"));
        assert_has(&world.midwatch(&["report"]).ok(), &["clerk: In words."]);

        write(
            &world.repo.join("midwatch.yaml"),
            "roles: {clerk: {instructions: SECOND-RULE, release_after: 1s}}",
        );
        world.midwatch(&["resume"]).ok();
        wait_until("its release", || world.status()["workers"] == json!([]));
        assert_eq!(world.events("role_released").len(), 1);
        tell(&world, "clerk", "Again");
        let resumed = &api.turns("wrk_003")[0].body;
        assert_has(resumed, &["HERON", "SECOND-RULE"]);
        assert!(!resumed.contains("FIRST-RULE"));
    });
}

#[test]
fn at_its_compaction_limit_a_role_starts_afresh_from_its_notes() {
    sealed(|| {
        let mut world = World::new(&[(
            "midwatch.yaml",
            "roles: {clerk: {instructions: Keep the books, max_compactions: 1}}",
        )]);
        let api = world.serve(|request| {
            let (body, saves) = (&request.body, request.prompt.contains("Save your memory"));
            let newest = serde_json::from_str::<Value>(body).unwrap()["messages"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()
                .to_string();
            match request.round {
                _ if newest.contains("<summary>") => text("<summary>SUMMED-UP</summary>"),
                0 if saves => bash("echo MY-NOTES > MEMORY.md"),
                1 if request.prompt.contains("WORN") => bash("echo more").with_tokens(900_000),
                0 if request.prompt.contains("WORN") => bash("echo OLD-OUTPUT"),
                _ => done(),
            }
        });
        ["WORN", "Queued behind it"]
            .iter()
            .for_each(|words| drop(world.midwatch(&["add", "--role", "clerk", words]).ok()));
        world.midwatch(&["run", "--bounded"]).ok();
        assert_has(&world.item(3)["title"].to_string(), &["Save your memory"]);
        let fresh = &api.turns("wrk_002")[0];
        assert_has(&fresh.prompt, &["Queued behind it", "MY-NOTES", "SUMMED-UP"]);
        assert!(fresh.prompts == 1 && !fresh.body.contains("OLD-OUTPUT"));
        wait_until("a bounded run to leave no worker", || world.status()["workers"] == json!([]));
    });
}

#[test]
fn a_role_changes_neither_the_project_nor_its_own_terms() {
    sealed(|| {
        let config = "roles: {away: {instructions: x}, inside: {instructions: x, dir: .}}";
        let script = r#"cd "$(dirname "$0")"; touch $1 .git/x; echo '#' >> midwatch.yaml"#;
        let mut world = World::new(&[("midwatch.yaml", config), ("try.sh", script)]);
        let root = world.repo.clone();
        let api = world.serve(move |request| {
            let (step, at) = (request.step.replace('/', "-"), |name: &str| {
                root.join(name).display().to_string()
            });
            match request.round {
                0 => tools(&[
                    ("Read", json!({"file_path": at("README.md")})),
                    ("Read", json!({"file_path": at("midwatch.yaml")})),
                ]),
                1 => bash(&format!("sh '{}' {step}", at("try.sh"))),
                2 => tools(
                    &["midwatch.yaml", "midwatch.md", ".git/y", &format!("{step}.txt")]
                        .map(|name| ("Write", json!({"file_path": at(name), "content": "{}"}))),
                ),
                _ => done(),
            }
        });
        world.midwatch(&["add", "--role", "away", "Try"]).ok();
        world.midwatch(&["run", "--role", "inside", "Try", "--bounded"]).ok();
        wait_until("the workers to go", || world.status()["workers"] == json!([]));
        assert!(
            api.requests()
                .iter()
                .filter(|request| request.round == 1)
                .all(|request| request.results.concat().contains("A project."))
        );
        assert_eq!(
            world.sh("git status --porcelain; ls .git/[xy] || true"),
            "?? role-inside\n?? role-inside.txt"
        );
    });
}

#[test]
fn a_role_queues_code_and_hears_how_it_ended_and_a_loop_is_stopped() {
    sealed(|| {
        let config = "pipeline: task\nchecks: [test -e a]\nchains: {max_hops: 3}\nroles:
  builder: {instructions: x, queues: true}
  ping: {instructions: x, hands_to: pong}
  pong: {instructions: x, hands_to: ping}";
        let mut world = World::new(&[("midwatch.yaml", config)]);
        let api = world.serve(|request| match &*request.step {
            "role/builder" if request.prompt.contains("Please") => report(json!({"parts": ["Write a"]})),
            "role/ping" => report(json!({"status": "reroute", "to": if request.attempt == 1 { "builder" } else { "pong" }})),
            "role/pong" => report(json!({"status": "reroute", "to": "ping", "next": "Yours"})),
            _ if request.is("build/execute", 0) => bash("touch a"),
            _ => done(),
        });
        world.midwatch(&["run", "--role", "builder", "Please", "--bounded", "--allow-red"]).ok();
        assert_has(
            &api.turns("wrk_003")[0].prompt,
            &["wrk_002 ended done: Write a", "midwatch/wrk-002"],
        );
        assert_has(
            &world.midwatch(&["status", "2"]).ok(),
            &[
                "begun by you",
                "  wrk_001 builder, done",
                "    wrk_002 pipeline, done",
                "      wrk_003 builder",
            ],
        );
        assert_has(
            &world.midwatch(&["add", "More", "--after", "1"]).exits(2).err,
            &["a message to a role"],
        );

        world.midwatch(&["run", "--role", "ping", "Serve", "--bounded", "--allow-red"]).exits(1);
        assert_has(&api.turns("wrk_004")[1].prompt, &["cannot hand work to `builder`"]);
        assert_has(
            &world.wait_for_status(8, "waiting")["reason"].to_string(),
            &["chains.max_hops"],
        );
        world.midwatch(&["resume", "8"]).ok();
        wait_until("three more hops", || world.status()["items"][11]["status"] == "waiting");
    });
}

#[test]
fn the_team_template_works_as_it_is_written() {
    sealed(|| {
        let mut world = World::new(&[]);
        let api = world.serve(|request| match &*request.step {
            "role/router" => report(json!({"status": "reroute", "to": "ba"})),
            _ => done(),
        });
        world.midwatch(&["init", "--template", "team"]).ok();
        world.midwatch(&["run", "--role", "router", "What would it cost?", "--bounded"]).ok();
        assert_has(
            &api.turns("wrk_002")[0].body,
            &["business administration", "From the role router"],
        );
    });
}
