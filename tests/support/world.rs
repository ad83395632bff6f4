//! A scratch user, with their own HOME, `MIDWATCH_HOME`, repository and scrubbed environment.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::api::{Api, Reply, Request};
use super::wait_for;

pub const MIDWATCH: &str = env!("CARGO_BIN_EXE_midwatch");
pub const KEY: &str = "dummy-key-for-the-stand-in";

pub struct World {
    _scratch: tempfile::TempDir,
    pub root: PathBuf,
    pub repo: PathBuf,
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn tools_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools")
}

/// Only for a pid that this world's own status reported, inside its pid namespace.
pub fn kill(pid: &Value, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.as_i64().unwrap() as i32), signal).ok();
}

pub fn write(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

pub fn finish(command: &mut Command, input: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).out
    }
}

impl World {
    /// A repository whose first commit holds `files`. Every path in the world has a space in it.
    pub fn new(files: &[(&str, &str)]) -> World {
        World::named("a world ", files)
    }

    pub fn named(prefix: &str, files: &[(&str, &str)]) -> World {
        assert!(super::is_sealed(), "a world may exist only inside `sealed`");
        let claude = tools_folder().join("node_modules/.bin/claude");
        assert!(claude.exists(), "the pinned CLI is missing: run `make test`");
        let scratch = tempfile::Builder::new().prefix(prefix).tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        write(&root.join("user/.gitconfig"), "[user]\nname = Test\nemail = test@example.invalid\n");
        std::fs::create_dir(root.join("bin")).unwrap();
        std::os::unix::fs::symlink(claude, root.join("bin/claude")).unwrap();
        let at = |name: &str| root.join(name).display().to_string();
        let variables = [
            ("PATH", format!("{}:{}", at("bin"), std::env::var("PATH").unwrap())),
            ("HOME", at("user")),
            ("MIDWATCH_HOME", at("midwatch")),
            ("SHELL", "/bin/bash".into()),
            ("LANG", "C.UTF-8".into()),
            ("TERM", "xterm".into()),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).into();
        let world = World { _scratch: scratch, repo: root.join("repo"), root, variables };
        world.create_repository(&world.repo, files);
        world
    }

    /// A world whose agent follows `script`. `config` is the rest of `midwatch.yaml`.
    pub fn scripted(config: &str, script: &str) -> World {
        let config = format!("agents: {{scripted: {{script: ../script.yaml}}}}\n{config}\n");
        let world = World::new(&[("midwatch.yaml", &config)]);
        write(&world.root.join("script.yaml"), script);
        world
    }

    pub fn create_repository(&self, folder: &Path, files: &[(&str, &str)]) {
        write(&folder.join("README.md"), "A project.\n");
        files.iter().for_each(|(name, content)| write(&folder.join(name), content));
        let script = "git init -q -b main && git add -A && git commit -qm Start";
        finish(self.command("sh").args(["-c", script]).current_dir(folder), "").ok();
    }

    /// Points the real CLI at a stand-in API, with a dummy key.
    pub fn serve(&mut self, model: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Api {
        let api = Api::start(model);
        self.set("ANTHROPIC_BASE_URL", &api.url);
        self.set("ANTHROPIC_API_KEY", KEY);
        self.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        api
    }

    /// Swaps the dummy key for a dummy subscription, stored as `claude auth login` stores one.
    pub fn subscribe(&mut self) {
        self.variables.remove("ANTHROPIC_API_KEY");
        let login = serde_json::json!({"claudeAiOauth": {
            "accessToken": KEY, "expiresAt": 4_102_444_800_000_u64, "scopes": ["user:inference"], "subscriptionType": "max",
        }});
        write(&self.root.join("user/.claude/.credentials.json"), &login.to_string());
    }

    /// The live processes in this test's pid namespace whose command line matches.
    pub fn processes(&self, pattern: &str) -> Vec<String> {
        finish(self.command("pgrep").args(["-a", "-r", "R,S,D,T", "-f", pattern]), "")
            .out
            .lines()
            .map(String::from)
            .collect()
    }

    /// Puts a shell script of this name first on the PATH.
    pub fn program(&self, name: &str, script: &str) {
        write(&self.root.join("bin").join(name), &format!("#!/bin/sh\n{script}\n"));
        self.sh(&format!("chmod +x ../bin/{name}"));
    }

    /// Gives the real `gh` a dummy login, and returns the socket to which it then sends every call.
    pub fn use_gh(&mut self) -> PathBuf {
        let socket = self.root.join("github.sock");
        write(
            &self.root.join("user/.config/gh/config.yml"),
            &format!("version: \"1\"\nhttp_unix_socket: {socket:?}\n"),
        );
        self.set("GH_TOKEN", "dummy-token-for-the-stand-in");
        self.set("GH_HOST", "github.localhost");
        socket
    }

    pub fn kill_daemon(&self) {
        kill(&self.status()["daemon"]["pid"], Signal::SIGKILL);
        super::wait_until("the daemon to be down", || self.status()["daemon"]["running"] == false);
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.variables.insert(name.into(), value.to_string());
    }

    pub fn home(&self) -> PathBuf {
        self.variables["MIDWATCH_HOME"].clone().into()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.repo);
        command
    }

    pub fn midwatch(&self, arguments: &[&str]) -> Ran {
        finish(self.command(MIDWATCH).args(arguments), "")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        finish(self.command("sh").args(["-c", script]), "").ok().trim_end().into()
    }

    /// A command for midwatch's own tmux server.
    pub fn tmux(&self, arguments: &[&str]) -> Ran {
        let socket = midwatch::host::home::Home::at(&self.home()).unwrap().tmux_socket();
        finish(self.command("tmux").arg("-S").arg(socket).args(arguments), "")
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.midwatch(&["status", "--json"]).ok()).unwrap()
    }

    /// An item in full, by its number.
    pub fn item(&self, number: u32) -> Value {
        let shown = self.midwatch(&["status", &number.to_string(), "--json"]).ok();
        serde_json::from_str::<Value>(&shown).unwrap()["items"][0].take()
    }

    /// A file as it is on the item's branch.
    pub fn on_branch(&self, number: u32, file: &str) -> String {
        self.sh(&format!("git show {}:{file}", self.item(number)["branch"]))
    }

    pub fn changed_files(&self, number: u32) -> Vec<String> {
        self.sh(&format!("git diff --name-only main {}", self.item(number)["branch"]))
            .lines()
            .map(String::from)
            .collect()
    }

    /// Commits these files on the checked-out branch.
    pub fn commit(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, content)| write(&self.repo.join(name), content));
        self.sh("git add -A && git commit -qm More");
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.midwatch(&["history", "--json"]).ok();
        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["type"] == kind).collect()
    }

    #[track_caller]
    pub fn wait_for_status(&self, number: u32, status: &str) -> Value {
        wait_for(&format!("item {number} to be {status}"), || {
            Some(self.item(number)).filter(|item| item["status"] == status)
        })
    }

    /// Waits until the item's agent has written `file`, and returns its worker.
    #[track_caller]
    pub fn wait_for_file(&self, number: u32, file: &str) -> Value {
        wait_for(&format!("item {number} to write {file}"), || {
            let item = self.item(number);
            let written = Path::new(item["worktree"].as_str()?).join(file).exists();
            let mut workers = self.status()["workers"].as_array()?.clone().into_iter();
            workers.find(|worker| {
                written && worker["item"] == item["id"] && !worker["agent_pid"].is_null()
            })
        })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.midwatch(&["history", "--all"]).out);
            eprintln!("{}", self.midwatch(&["logs", "1"]).out);
            eprintln!(
                "{}",
                std::fs::read_to_string(self.home().join("state/daemon.log")).unwrap_or_default()
            );
        }
        self.midwatch(&["stop", "--daemon"]);
    }
}
