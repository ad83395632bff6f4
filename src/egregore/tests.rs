use super::gate::{self, Passed, Refusal, Tier};

const FILES: [(&str, &str); 4] = [
    ("requirements.md", include_str!("../../tests/e2e/handoff/requirements.md")),
    ("design.md", include_str!("../../tests/e2e/handoff/design.md")),
    ("tasks.md", include_str!("../../tests/e2e/handoff/tasks.md")),
    ("handoff.md", include_str!("../../tests/e2e/handoff/handoff.md")),
];

/// `save` gives each file's name and content, or leaves it out.
fn check(mut save: impl FnMut(&str, &str) -> Option<(String, String)>) -> Result<Passed, Refusal> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in FILES.iter().filter_map(|(name, content)| save(name, content)) {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    gate::check(folder.path())
}

fn edited(edits: &[(&str, &str)]) -> Result<Passed, Refusal> {
    assert!(
        edits.iter().all(|(from, _)| FILES.iter().any(|(_, content)| content.contains(from))),
        "{edits:?}"
    );
    check(|name, content| {
        Some((
            name.into(),
            edits
                .iter()
                .fold(content.into(), |content: String, (from, to)| content.replace(from, to)),
        ))
    })
}

#[track_caller]
fn refuses(tier: Tier, rules: &[(&str, &str, &str)]) {
    for (from, to, said) in rules {
        let refusal = edited(&[(from, to)]).expect_err(to);
        assert!(
            refusal.tier == tier && refusal.problems.iter().any(|problem| problem.contains(said)),
            "{to}: {refusal:?}"
        );
    }
}

#[test]
fn a_sound_hand_off_passes_in_dependency_order_however_it_is_saved() {
    let clean = edited(&[]).unwrap();
    assert_eq!(Vec::from_iter(clean.tasks.iter().map(|task| &*task.id)), ["T1", "T2"]);
    let odd = |name: &str, content: &str| {
        Some((
            name.to_uppercase(),
            format!(
                "\u{feff}\n# 見出し\n\n{}",
                content.replace("\ntitle:", "\n\nTitle:").replace("expect: fail", "expect: FAIL")
            )
            .replace("---\n", "--- \n")
            .replace('\n', "\r\n"),
        ))
    };
    assert_eq!(check(odd).unwrap(), clean);
    assert!(
        edited(&[("max_diff_lines: 20", "max_diff_lines: 900\n  spec_ref: docs/spec.md")]).is_ok()
    );
}

#[test]
fn each_missing_file_is_named() {
    let refusal =
        check(|name, content| (name == "tasks.md").then(|| (name.into(), content.into())))
            .unwrap_err();
    assert_eq!((refusal.tier as u8, refusal.problems.len()), (1, 3));
}

#[test]
fn malformed() {
    refuses(
        Tier::Malformed,
        &[
            (
                "---\nschema: nightshift/design",
                "Prose\nschema: nightshift/design",
                "design.md: it has no front matter",
            ),
            ("risk: low", "risk: low\nrisk: high", "design.md: line 5: duplicate key"),
            (
                "schema: nightshift/design@1\nitem: NS-001\nrisk: low\ntraces:\n  A1: [T1, T2]",
                "- a list",
                "not `key: value` lines",
            ),
            ("tasks@1", "tasks@2", "tasks.md: `schema` must be nightshift/tasks@1"),
            ("NS-001\nrisk", "NS-002\nrisk", "different items"),
            ("item: NS-001", "item:", "`item` is empty"),
            ("- id: T2", "- name: T2", "entry 1 has no `id`"),
            ("title: A greeting", "title:", "`title` is empty"),
        ],
    );
    for key in [
        "item",
        "acceptance",
        "risk",
        "traces",
        "tasks",
        "title",
        "base_branch",
        "branch",
        "scope",
        "commands",
        "budget",
        "implementer",
        "babysitter",
    ] {
        refuses(
            Tier::Malformed,
            &[(&format!("\n{key}:"), "\nother:", &format!("`{key}` is missing"))],
        );
    }
}

#[test]
fn unsafe_to_run() {
    refuses(
        Tier::Unsafe,
        &[
            ("[src, tests/]", "[]", "is empty"),
            ("max_diff_lines: 20", "max_diff_lines: 201", "needs a `scope.spec_ref`"),
            ("max_diff_lines: 20", "max_diff_lines: many", "not a whole number"),
            ("max_tasks: 6", "max_tasks: 1.5", "not a whole number"),
            ("expect: fail", "expect: red", "not pass or fail"),
            ("touch .venv", "touch 'a", "cannot be split"),
            ("title: A", "worktree: ../x\ntitle: A", "not inside"),
            ("night/NS-001-greeting", "main", "commit to a base"),
            ("night/NS-001-greeting", "-f", "no name for a branch"),
        ],
    );
    for root in [".", "./", "/", "'**'", "src/..", "/etc"] {
        refuses(
            Tier::Unsafe,
            &[("tests/]", &format!("{root}]"), "whole repository or outside it")],
        );
    }
    for denied in [
        ".github",
        ".github/workflows/ci.yml",
        "a/uv.lock",
        "package-lock.json",
        "poetry.lock",
        "Cargo.lock",
        "yarn.lock",
        "CONSTITUTION.md",
        "a/.claude/settings.json",
        ".claude/settings.local.json",
        ".claude/rules/x.md",
        "a/hooks/**",
    ] {
        refuses(Tier::Unsafe, &[("tests/]", &format!("{denied}]"), "always denied")]);
    }
    for command in [
        "a & b",
        "a; b",
        "a | b",
        "a > b",
        "a < b",
        "a `b`",
        "a $(b)",
        "a\\nb",
        "git commit --no-verify",
        "git commit   -n",
        "git push --force",
        "git push x --force-with-lease",
        "git push -f",
        "rm  -rf x",
        "SKIP=a b",
        "git reset --hard",
    ] {
        let command = format!("\"{command}\"");
        refuses(
            Tier::Unsafe,
            &[
                ("touch .venv", &command, "`commands.setup`"),
                ("sh tests/greeting.sh", &command, "task T1"),
                ("setup: touch .venv", &format!("lint: {command}"), "`commands.lint`"),
            ],
        );
    }
}

#[test]
fn incoherent() {
    refuses(
        Tier::Incoherent,
        &[
            ("max_tasks: 6", "max_tasks: 1", "there are 2 tasks"),
            ("[src/greeting]", "[srcs/greeting]", "is outside"),
            ("[src/greeting]", "[src/../x]", "is outside"),
            ("command: sh tests/greeting.sh, match", "match", "T2 has no evidence"),
            ("depends_on: [T1]", "depends_on: T9", "depends on T9"),
            ("kind: red", "depends_on: [T2]", "cycle of dependencies: T2, T1"),
            (", expect: fail", "", "no task has `expect: fail`"),
            ("A1: [T1, T2]", "A1: []", "traced to no task"),
            ("A1: [T1, T2]", "A1: [T3]", "T3, which is no task"),
            ("id: T2", "id: T1", "two tasks have the id"),
        ],
    );
}

#[test]
fn every_problem_of_the_first_tier_is_listed_and_no_other() {
    let refusal = edited(&[
        ("max_tasks: 6", "max_tasks: x"),
        ("touch .venv", "a; b"),
        ("A1: [T1, T2]", "A1: []"),
    ])
    .unwrap_err();
    assert_eq!((refusal.tier as u8, refusal.problems.len()), (3, 2));
}
