//! No secret gets into anything that midwatch writes, and no check leans on an edited package.

use serde_json::json;

use crate::support::api::{self, bash};
use crate::support::github::GitHub;
use crate::support::world::{KEY, World, write};
use crate::support::{assert_has, sealed};

const COPIED: &str = "a-secret-from-the-env-file";
const IN_URL: &str = "a-password-in-an-address";
const REGISTRY: &str = "a-login-to-a-registry";

#[test]
fn no_secret_reaches_a_log_view_report_commit_or_pull_request() {
    sealed(|| {
        let config = "pipeline: task\ncopy: [.env]\ntimeouts: {ci_start: 100ms}\nsetup: [grep -q authToken ~/.npmrc]\nchecks: ['cat .env; printf %0990d 0; cat .env; ! grep -s authToken ~/.npmrc && npm --version']";
        let mut world = World::new(&[
            ("midwatch.yaml", config),
            (".gitignore", ".env\n"),
            (".env.example", "DEV_KEY=the-same-in-the-example\n"),
        ]);
        write(
            &world.repo.join(".env"),
            &format!(
                "API_TOKEN={COPIED}\r\nexport DB='postgres://app:{IN_URL}@db/x'\r\nDEV_KEY=the-same-in-the-example\r\n"
            ),
        );
        write(
            &world.root.join("user/.npmrc"),
            &format!("//registry.invalid/:_authToken={REGISTRY}\n"),
        );
        world.sh("mkdir -m 755 \"$MIDWATCH_HOME\"");
        let github = GitHub::start(&mut world);
        github.open_issue("OWNER", "Task", "Do it", Vec::new());
        let api = world.serve(|request| match (request.attempt, request.round) {
(1, 0) => bash("cat .env > settings; echo 'cat ~/.npmrc' | sh; echo x > ignored.env; echo ignored.env >> .gitignore"),
(_, 0) => bash("cp .env.example settings"),
_ => api::report(json!({"summary": format!("Use {COPIED} and {KEY}"), "decisions": [{"chose": IN_URL, "why": COPIED}]})) });
        world.midwatch(&["run", "#1", "--bounded"]).ok();
        assert_has(
            &world.item(1)["failures"].to_string(),
            &["settings holds one of the user's secrets"],
        );
        assert!(api.requests().iter().all(|request| !request.body.contains(REGISTRY)));
        world.midwatch(&["stop", "--daemon"]).ok();

        // Only the worktree's copy of .env and the captured environment may hold any.
        let stored = world.sh("find \"$MIDWATCH_HOME/state\" .midwatch -type f ! -path '*/environments/*' -exec cat {} + | tr -cd '[:print:]\\n'; git log --all -p");
        let written =
            [stored, world.midwatch(&["report", "--json"]).ok(), github.hub().pulls[0].to_string()]
                .concat();
        assert_has(&written, &["Use [redacted] and [redacted]", "API_TOKEN=[redacted]"]);
        for secret in [COPIED, IN_URL, REGISTRY, KEY, "dummy-token-for-the-stand-in"] {
            assert!(!written.contains(&secret[..secret.len() - 6]), "{secret}");
        }
        assert_eq!(world.sh("find \"$MIDWATCH_HOME\" .midwatch -mindepth 1 -maxdepth 1 -perm /077; find .midwatch \"$MIDWATCH_HOME\"/state/state.db* -perm /077"), "");
    });
}

#[test]
fn a_secret_is_kept_out_of_tasks_errors_and_the_rescue_ref() {
    sealed(|| {
        let script = "- {run: 'cp .env leak; cat .env >> README.md; echo x > harmless'}";
        let world = World::scripted("pipeline: task\nmax_attempts: 1\ncopy: [.env]", script);
        world.sh(&format!("echo DB_PASS={COPIED} > .env; echo .env >> .git/info/exclude"));
        let refusal = world.midwatch(&["add", &format!("Rotate {COPIED}")]).err;
        assert_has(&refusal, &["\"Rotate [redacted]\" holds one of your secrets"]);

        assert_eq!(world.midwatch(&["run", "Task", "--bounded"]).code, 1);
        world.midwatch(&["gc"]).ok();
        let history = world.sh("git log --all -p");
        assert!(history.contains("b/harmless") && !history.contains(COPIED), "{history}");
        let kept = world.sh("cat \"$MIDWATCH_HOME\"/aside/*/*/leak | sort -u");
        assert_eq!(kept, format!("DB_PASS={COPIED}"));

        write(&world.repo.join("midwatch.yaml"), &format!("env: {{API_TOKEN: {COPIED}, X: [}}"));
        assert_has(&world.midwatch(&["add", "Task"]).err, &["`env: {API_TOKEN: …`"]);
    });
}

#[test]
fn an_edit_to_an_installed_package_is_undone_before_the_checks() {
    sealed(|| {
        let config = "pipeline: task\nsetup: ['test -d node_modules || { mkdir -p node_modules/lib; echo broken > node_modules/lib/index; }; echo >> ~/installs']\nsandbox: {allow_write: ['~']}";
        let script = "- {when: [attempt 1], write: {node_modules/lib/index: fixed, a: x}}\n- {write: {own: fixed, node_modules/.cache/x: y}}";
        let world = World::scripted(config, script);
        world
            .midwatch(&[
                "run",
                "Task",
                "--bounded",
                "--check",
                "grep -qs fixed node_modules/lib/index own",
            ])
            .ok();
        let item = world.item(1);
        assert_eq!(
            (item["failures"].as_array().unwrap().len(), world.changed_files(1)),
            (1, vec!["a".into(), "own".into()])
        );
        assert_has(&item["flags"].to_string(), &["leaves out node_modules/lib/index"]);
        assert_eq!(world.sh("cd \"$MIDWATCH_HOME\"; cat aside/*/*/node_modules/lib/index warm/*/*/*/lib/index; wc -l < ~/installs"), "fixedbroken\n3");
    });
}

#[test]
fn a_flood_of_output_keeps_its_end_and_the_rest_of_the_log() {
    sealed(|| {
        let world = World::scripted("pipeline: task", "- {say: BEFORE, write: {a: x}}");
        world
            .midwatch(&[
                "run",
                "Task",
                "--bounded",
                "--check",
                "seq 500000; head -c 3000000 /dev/zero | tr '\\0' x; echo; echo LAST-LINE",
            ])
            .ok();
        let logs = world.midwatch(&["logs", "1"]).ok();
        assert_has(&logs, &["BEFORE", "lines left out]", "\n    500000\n", "\n    LAST-LINE"]);
    });
}
