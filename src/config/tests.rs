use super::*;
use crate::engine::{After, ItemId};

fn parse(text: &str) -> Result<Config, Problem> {
    Config::parse(text, Path::new(""))
}

#[test]
fn empty_files_and_values_mean_the_defaults() {
    for text in
        ["", "\n# only a comment\n", "---\n", "checks:\nsetup:\nenv:\nsandbox:\ntimeouts:\n"]
    {
        assert_eq!(parse(text), Ok(Config::default()), "{text:?}");
    }
}

#[test]
fn values_as_people_type_them() {
    let config = parse(
        "checks: cargo test\r\nsetup: [true]\r\nenv: {PORT: 3000}\r\ntimeouts: {step: 1h 30M}\r\n",
    )
    .unwrap();
    assert_eq!(
        (&*config.checks[0], &*config.setup[0], &*config.env["PORT"]),
        ("cargo test", "true", "3000")
    );
    assert_eq!(config.timeouts.step.0.as_mins(), 90);
    // A runner gets the config as JSON.
    assert_eq!(serde_json::from_value::<Config>(serde_json::json!(config)).unwrap(), config);
}

#[test]
fn each_mistake_is_named() {
    let mistakes = [
        "Checks: [x]",
        "sandbox:\n  allow_domain: [x]",
        "permissions: sandboxed",
        "workers: 0",
        "workers: many",
        "timeouts: {step: 60}",
        "checks: ['']",
        "checks:\n\t- x",
        "copy: [../x]",
        "env: {A: 1, A: 2}",
        "pipeline: fast",
        "pipelines: {p: [execute]}",
        "pipelines: {p: [build/exec]}",
        "pipelines: {p: [quality/code-review]}",
        "pipelines: {p: [build/execute, build/execute]}",
        "pipelines: {p: [ship/merge, build/execute]}",
        "pipelines:\n  p:\n    - {name: a/b, promt: x}",
        "pipelines: {p: [{name: a/b, prompt: x, command: y}]}",
        "pipelines: {p: [build/execute, {name: a/b, command: y, back_to: build/exec}]}",
    ];
    insta::assert_snapshot!(
        mistakes.map(|text| format!("{text:?}\n{}\n", parse(text).unwrap_err())).join("\n")
    );
}

#[test]
fn every_pipeline_ends_by_shipping() {
    let config = parse("pipelines: {quick: [{name: build/execute, model: haiku}]}").unwrap();
    for (name, steps) in [("full", 16), ("quick", 2), ("task", 2)] {
        let pipeline = config.build_pipeline(name).unwrap();
        assert_eq!((pipeline.steps.len(), &*pipeline.steps[steps - 1].name), (steps, "ship/merge"));
    }
}

/// A toolchain's files, and the set-up and checks that they call for.
type Case<'a> = (&'a [(&'a str, &'a str)], &'a str, &'a str);

#[test]
fn toolchains_are_detected() {
    let scripts = r#"{"scripts": {"test": "vitest run"}}"#;
    let pyproject = "[project]\nname = 'x'\n[project.optional-dependencies]\ndev = ['pytest']\n[dependency-groups]\ntest = ['mock>=5']\n";
    let cases: [Case; 10] = [
        (
            &[("Cargo.toml", "[workspace]"), ("Makefile", "test:")],
            "cargo fetch",
            "cargo test --workspace",
        ),
        (&[("package.json", scripts), ("pnpm-lock.yaml", "")], "pnpm install", "pnpm test"),
        (&[("package.json", scripts), ("yarn.lock", "")], "yarn install", "yarn test"),
        (
            &[("package.json", r#"{"scripts": {"test": "echo no test specified"}}"#)],
            "npm install",
            "",
        ),
        (
            &[("conftest.py", ""), ("uv.lock", "name = \"pytest\"")],
            "uv sync --all-extras",
            "uv run --no-sync python -m pytest",
        ),
        (
            &[("pyproject.toml", pyproject)],
            "python3 -m venv .venv; .venv/bin/pip install -q pytest -e '.[dev]' 'mock>=5'",
            ".venv/bin/python -m pytest",
        ),
        (&[("go.mod", "")], "go mod download", "go test ./..."),
        (&[("Makefile", "all check: x\r\n")], "", "make check"),
        (&[("Makefile", "test := 1\n.PHONY: test\n# test: x")], "", ""),
        (&[], "", ""),
    ];
    for (files, setup, checks) in cases {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let config =
            parse(&detect::detect(folder.path()).to_config(&detect::propose(folder.path())))
                .unwrap();
        assert_eq!((&*config.setup.join("; "), &*config.checks.join("; ")), (setup, checks));
    }
}

fn task_texts(name: &str, content: &str) -> Result<Vec<String>, String> {
    let text = read_limited(content.as_bytes(), name, 1000).unwrap();
    let tasks = tasks::parse(&text, Path::new(name)).map_err(|problem| problem.cause)?;
    Ok(tasks.into_iter().map(|task| task.task).collect())
}

#[test]
fn task_lists_as_people_write_them() {
    for (name, content) in [
        ("t.md", "- One\n  - detail\n- Two\n"),
        (
            "t.md",
            "\u{feff}# Tonight\r\n\r\nSome words.\r\n\r\n* [ ] One\r\n  - detail\r\n* [x] Old\r\n\r\n## More\r\n\r\n* Two",
        ),
        ("t.txt", "Tonight\n\n1. One\n   - detail\n\n\n2) Two\n-\n"),
        ("t.YAML", "- |-\n  One\n  - detail\n- task: Two # why\n"),
        ("t.yml", "tasks:\n  - \"One\\n- detail\"\n  - Two\n"),
    ] {
        assert_eq!(task_texts(name, content).unwrap(), ["One\n- detail", "Two"], "{content:?}");
    }
}

#[test]
fn a_task_list_that_could_be_misread_is_refused() {
    for (name, content, cause) in [
        ("t.md", "- One\n\nAnd also this.\n", "t.md:3: this text belongs to no task"),
        ("t.md", "-One\n- Two\n", "t.md:1: this is not quite a list item"),
        ("t.md", "- One\n-\u{a0}Two\n", "t.md:2: this is not quite a list item"),
        ("t.md", "Just a sentence.", "t.md holds no open task"),
        ("t.yaml", "- Fix issue #12\n", "t.yaml:1: YAML reads `#12` as a comment"),
        ("t.yaml", "- One\n- {task: Two, afer: x}\n", "t.yaml:2: unknown key `afer`"),
    ] {
        assert_eq!(task_texts(name, content).unwrap_err(), cause);
    }
}

#[test]
fn dependencies_name_a_sibling_or_an_item() {
    let resolve = |text| tasks::dependencies(&tasks::parse(text, Path::new("t.yaml")).unwrap());
    let found = resolve("[{task: x, after: b}, {task: x, name: b, after: 7}]");
    assert_eq!(found, Ok(vec![Some(After::Sibling(1)), Some(After::Item(ItemId(7)))]));
    assert!(
        resolve("[{task: x, after: a}, {task: x, name: a, after: a}]")
            .unwrap_err()
            .cause
            .ends_with(": a → a")
    );
}
