//! Finds a project's checks and set-up from its files, and writes them as a config.

use std::path::Path;

#[derive(Debug, Default, PartialEq)]
pub struct Detected {
    pub setup: Vec<String>,
    pub checks: Vec<String>,
}

struct Folder<'a>(&'a Path);

impl Folder<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn read(&self, name: &str) -> Option<String> {
        super::read_text(&self.0.join(name), super::MAX_BYTES).ok()
    }

    fn has_python_tests(&self, folder: &str) -> bool {
        crate::host::files::names_in(&self.0.join(folder)).iter().any(|name| {
            name.ends_with("_test.py") || name.starts_with("test_") && name.ends_with(".py")
        })
    }
}

pub fn detect(root: &Path) -> Detected {
    let (folder, mut found) = (Folder(root), Detected::default());
    for toolchain in [cargo, node, python, go, make] {
        toolchain(&folder, &mut found);
    }
    found
}

fn cargo(folder: &Folder, found: &mut Detected) {
    if let Some(manifest) = folder.read("Cargo.toml") {
        let workspace = manifest.lines().any(|line| line.starts_with("[workspace"));
        found.setup.push("cargo fetch".into());
        found.checks.push(if workspace { "cargo test --workspace" } else { "cargo test" }.into());
    }
}

fn node(folder: &Folder, found: &mut Detected) {
    let Some(manifest) = folder.read("package.json") else { return };
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap_or_default();
    let named = manifest["packageManager"].as_str().unwrap_or_default();
    let manager = [("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")]
        .into_iter()
        .find(|(name, lock)| named.starts_with(name) || named.is_empty() && folder.has(lock))
        .map_or("npm", |(name, _)| name);
    found.setup.push(format!("{manager} install"));
    // `npm init` writes a test script that only fails.
    if manifest["scripts"]["test"].as_str().is_some_and(|test| !test.contains("no test specified"))
    {
        found.checks.push(format!("{manager} test"));
    }
}

fn python(folder: &Folder, found: &mut Detected) {
    let lists = [
        "requirements.txt",
        "requirements-dev.txt",
        "requirements-test.txt",
        "dev-requirements.txt",
    ];
    let mut configs = ["pyproject.toml", "setup.cfg", "tox.ini"].iter().chain(&lists);
    let uses_pytest = folder.has("pytest.ini")
        || folder.has("conftest.py")
        || [".", "tests", "test"].iter().any(|name| folder.has_python_tests(name))
        || configs.any(|name| folder.read(name).is_some_and(|text| text.contains("pytest")));
    if !uses_pytest {
        return;
    }
    if let Some(lock) = folder.read("uv.lock") {
        found.setup.push("uv sync --all-extras".into());
        if !lock.contains("name = \"pytest\"") {
            found.setup.push("uv pip install pytest".into());
        }
        return found.checks.push("uv run --no-sync python -m pytest".into());
    }
    let mut install = [".venv/bin/pip", "install", "-q", "pytest"].map(String::from).to_vec();
    for list in lists.iter().filter(|list| folder.has(list)) {
        install.extend(["-r".into(), list.to_string()]);
    }
    install.extend(pyproject_requirements(folder));
    found.setup.push("python3 -m venv .venv".into());
    found.setup.extend(shlex::try_join(install.iter().map(String::as_str)));
    found.checks.push(".venv/bin/python -m pytest".into());
}

/// The package itself, with the extras and dependency groups that tests usually need.
fn pyproject_requirements(folder: &Folder) -> Vec<String> {
    const FOR_TESTS: [&str; 4] = ["dev", "test", "tests", "testing"];
    let text = folder.read("pyproject.toml").unwrap_or_default();
    let file: serde_json::Value = toml::from_str(&text).unwrap_or_default();
    let mut arguments = Vec::new();
    if folder.has("setup.py") || file.get("project").or(file.get("build-system")).is_some() {
        let offered = &file["project"]["optional-dependencies"];
        let extras: Vec<_> =
            FOR_TESTS.into_iter().filter(|name| offered.get(name).is_some()).collect();
        let target =
            if extras.is_empty() { ".".into() } else { format!(".[{}]", extras.join(",")) };
        arguments.extend(["-e".into(), target]);
    }
    let groups = FOR_TESTS.iter().filter_map(|name| file["dependency-groups"][name].as_array());
    arguments.extend(groups.flatten().filter_map(|entry| entry.as_str().map(String::from)));
    arguments
}

fn go(folder: &Folder, found: &mut Detected) {
    if folder.has("go.mod") {
        found.setup.push("go mod download".into());
        found.checks.push("go test ./...".into());
    }
}

/// Only as a last resort: next to a toolchain's own command, it would run the same tests twice.
fn make(folder: &Folder, found: &mut Detected) {
    let makefile =
        ["GNUmakefile", "makefile", "Makefile"].iter().find_map(|name| folder.read(name));
    let Some(makefile) = makefile.filter(|_| found.checks.is_empty()) else { return };
    let rules = makefile.lines().filter(|line| !line.starts_with(['\t', '#']));
    let targets: Vec<&str> = (rules.filter_map(|line| line.split_once(':')))
        .filter(|(names, rest)| !rest.starts_with('=') && !names.contains('='))
        .flat_map(|(names, _)| names.split_whitespace())
        .collect();
    let target = ["test", "check"].into_iter().find(|name| targets.contains(name));
    found.checks.extend(target.map(|name| format!("make {name}")));
}

impl Detected {
    /// The text that `init` writes, and that a project with no file runs on.
    pub fn to_config(&self, proposed: &Proposed) -> String {
        let list = |commands: &[String]| match commands {
            [] => " []".to_owned(),
            // A JSON string is a YAML string too.
            _ => commands.iter().map(|c| format!("\n  - {}", serde_json::json!(c))).collect(),
        };
        format!(
            "# midwatch's settings for this project. Every key is optional.

# midwatch runs these itself after each change. Work is done only when all pass.
checks:{}

# Run in each new worktree, with the network open.
setup:{}

{}# base: main            # default: the repository's default branch
# workers: 3            # items at once
# pipeline: full        # full | quick | task
# max_attempts: 3
# budget: {{item_usd: 25, day_usd: 150}}
# permissions: sandbox  # sandbox | auto | allowlist | bypass
",
            list(&self.checks),
            list(&self.setup),
            proposed.to_config()
        )
    }
}

/// Settings that open something to the agent, so they are written as comments for the user to choose.
#[derive(Debug, Default, PartialEq)]
pub struct Proposed {
    pub copy: Vec<&'static str>,
    pub ports: Vec<u16>,
}

pub fn propose(root: &Path) -> Proposed {
    let folder = Folder(root);
    let sources = ".env .env.test .env.local .env.example compose.yaml compose.yml docker-compose.yaml docker-compose.yml";
    let text: String =
        sources.split(' ').filter_map(|name| folder.read(name)).map(|text| text + "\n").collect();
    let copy =
        [".env", ".env.test", ".env.local"].into_iter().filter(|name| folder.has(name)).collect();
    Proposed { copy, ports: local_ports(&text) }
}

/// The loopback ports that a URL, an error message, a variable or a Compose file names.
pub fn local_ports(text: &str) -> Vec<u16> {
    let pattern = r#"(?m)(?:localhost|127\.0\.0\.1)(?::|\)?,? port )(\d{2,5})\b|^\s*- *["']?(\d{2,5}):\d+|^(?:PG|(?:DB|DATABASE|POSTGRES|MYSQL|REDIS)_)PORT=["']?(\d+)"#;
    let pattern = regex_lite::Regex::new(pattern).expect("the tests use it");
    let found = pattern
        .captures_iter(text)
        .filter_map(|found| found.iter().skip(1).flatten().next()?.as_str().parse().ok());
    found.collect::<std::collections::BTreeSet<u16>>().into_iter().collect()
}

impl Proposed {
    pub fn to_config(&self) -> String {
        let copy = if self.copy.is_empty() { ".env".into() } else { self.copy.join(", ") };
        let ports = if self.ports.is_empty() { vec![5432] } else { self.ports.clone() };
        format!(
            "# Ignored files that a worktree needs. The agent can read them; they are never committed.\n# copy: [{copy}]\n\n\
             # Local services that the agent and the checks may reach.\n# sandbox: {{ports: {ports:?}}}\n\n"
        )
    }
}
