//! Gemini CLI, headless.
//!
//! Its own sandbox lets commands reach the network and the key. So midwatch confines them itself,
//! through a `bash` of its own on the PATH. The CLI keeps its file tools to the worktree.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::turn::{Turn, began};
use super::{Launch, Start};
use crate::agent::claude::wire::{count, gist, string};
use crate::agent::{Adapter, Ended, Event, Tokens};
use crate::engine::{Cause, TurnEnd};
use crate::host::environment::{self, Variables};
use crate::host::files;
use crate::host::process::LAUNCH_VARIABLE;
use crate::host::sandbox::{self, Confinement};

const KEY: &str = "GEMINI_API_KEY";
/// `--skip-trust` lets it work, and comes too late for a worktree's settings to be loaded.
const FLAGS: &str = "--output-format stream-json --skip-trust --approval-mode yolo";
const SHELL_TOOL: &str = "run_shell_command";
const TOOLS: [&str; 7] =
    [SHELL_TOOL, "read_file", "write_file", "replace", "glob", "grep_search", "list_directory"];
/// It would put a file's content in place of `@path`.
const ESCAPING: &str = "\nEach \\@ in this message stands for a plain at sign.\n";

struct Reader {
    turn: Turn,
    /// Made by midwatch's `bash` each time that it runs.
    mark: PathBuf,
    has_begun: bool,
    has_checked: bool,
    result: Option<Value>,
}

pub fn login(shell: &Variables) -> Result<Variables> {
    let login = environment::named(shell, &format!("{KEY} GOOGLE_GEMINI_BASE_URL"));
    ensure!(login.contains_key(KEY), "{KEY} is not set");
    Ok(login)
}

pub fn start(launch: Launch) -> Result<Start> {
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": 2},
        "advanced": {"ignoreLocalEnv": true}, "skills": {"enabled": false},
        "hooksConfig": {"enabled": false}, "experimental": {"enableAgents": false},
        "tools": {"core": TOOLS, "shell": {"enableInteractiveShell": false, "inactivityTimeout": launch.config.timeouts.check.0.as_secs()}},
    });
    files::replace(&launch.private.join(".gemini/settings.json"), settings.to_string())?;
    let mark = launch.private.join("confined");
    std::fs::remove_file(&mark).ok();
    let path = format!(
        "{}:{}",
        write_shell(&launch, &mark)?.display(),
        launch.tools.get("PATH").map_or("", String::as_str)
    );
    let variables = [
        ("PATH", &*path),
        ("NO_COLOR", "1"),
        ("GEMINI_CLI_HOME", &launch.private.to_string_lossy()),
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
        ("GEMINI_CLI_TRUST_WORKSPACE", "false"),
    ];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();

    let mut words = vec![launch.program()?];
    words.extend(FLAGS.split(' ').map(String::from));
    words.extend(launch.config.agents.model(launch.agent).map(|model| format!("--model={model}")));
    words.extend(launch.session.map(|session| format!("--resume={}", session.0)));
    let reader = Reader {
        turn: Turn::new(launch.agent, launch.prompt),
        mark,
        has_begun: false,
        has_checked: false,
        result: None,
    };
    Ok(Start {
        invocation: launch.invocation(&words, variables),
        adapter: Box::new(reader),
        prompt: launch.prompt.replace('@', "\\@") + ESCAPING,
    })
}

/// The CLI takes its own environment from a `.gemini/.env`, which its file tools refuse to write.
fn confinement(launch: &Launch) -> Result<Confinement> {
    let mut confinement = launch.confinement.clone();
    for folder in
        launch.folder.ancestors().take_while(|folder| folder.starts_with(&launch.worktree))
    {
        let own = folder.join(".gemini");
        ensure!(
            !own.is_symlink() && own.join(".env").symlink_metadata().is_err(),
            "the worktree's .gemini could change its environment"
        );
        std::fs::create_dir_all(&own)?;
        confinement.read_only.push(own);
    }
    Ok(confinement)
}

/// Returns the folder to put first on the PATH. The sandbox's first process shows its environment
/// to the rest, so that is cleared before it starts.
fn write_shell(launch: &Launch, mark: &std::path::Path) -> Result<PathBuf> {
    let mut words: Vec<String> =
        launch.tools.iter().map(|(name, value)| format!("{name}={value}")).collect();
    words.extend(sandbox::words(&confinement(launch)?.wrapper()?));
    let (folder, sandbox) =
        (launch.confinement.relays.join("bin"), shlex::try_join(words.iter().map(String::as_str))?);
    // It searches with git, which a repository that the agent has made could tell to run anything.
    for (name, first) in [
        ("bash", format!(": > {}\n", shlex::try_quote(&mark.to_string_lossy())?)),
        ("git", String::new()),
    ] {
        files::write_script(
            &folder.join(name),
            &format!(
                "{first}exec /usr/bin/env -i {LAUNCH_VARIABLE}=\"${LAUNCH_VARIABLE}\" {sandbox} {name} \"$@\""
            ),
        )?;
    }
    Ok(folder)
}

impl Adapter for Reader {
    fn read(&mut self, line: &str) -> Vec<Event> {
        let line: Value = serde_json::from_str(line).unwrap_or_default();
        match &*string(&line["type"]) {
            "init" => {
                self.has_begun = true;
                vec![began(&string(&line["session_id"]))]
            }
            "message" if line["role"] == "assistant" => {
                self.turn.last_said += &string(&line["content"]);
                vec![Event::Alive]
            }
            "tool_use" => {
                let said = Event::Said(self.turn.last_said.clone());
                [vec![said], self.turn.call(&string(&line["tool_name"]), gist(&line["parameters"]))]
                    .concat()
            }
            "tool_result" => {
                let is_error = line["status"] != "success";
                if !is_error
                    && string(&line["tool_id"]).starts_with(SHELL_TOOL)
                    && !std::mem::replace(&mut self.has_checked, true)
                    && !self.mark.exists()
                {
                    return vec![Event::Refused(
                        "this version of Gemini CLI ran a command outside midwatch's sandbox"
                            .into(),
                    )];
                }
                vec![self.turn.result(string(&line["output"]), is_error)]
            }
            "error" => vec![Event::Notice(string(&line["message"]))],
            "result" => {
                let is_served = line["status"] == "success";
                self.result = Some(line);
                if is_served {
                    vec![Event::Said(self.turn.last_said.clone()), self.turn.answered()]
                } else {
                    Vec::new()
                }
            }
            _ => Vec::new(),
        }
    }

    fn exited(&mut self, code: Option<i32>, stderr: &str) -> Option<Ended> {
        if stderr.contains("Error resuming session") {
            return Some(Ended::with(TurnEnd::SessionLost));
        }
        let Some(result) = self.result.take() else {
            return (!self.has_begun && code.is_some_and(|code| code < 128))
                .then(|| self.turn.unavailable(Cause::Unusable, None, stderr));
        };
        let count = |kind: &str| count(&result["stats"][kind]);
        let said = string(&result["error"]["message"]);
        // Its exit code is the low byte of the HTTP status.
        let cause = match code? + 256 {
            _ if result["status"] == "success" => {
                // Thinking is billed as output, and is only in the total.
                let output = count("total_tokens").saturating_sub(count("input_tokens"));
                return Some(self.turn.finished(Tokens {
                    input: count("input"),
                    output,
                    cache_read: count("cached"),
                    ..Tokens::default()
                }));
            }
            429 if !said.contains("Suggested retry") => Cause::UsageLimit,
            401 | 403 => Cause::Login,
            429 | 500.. => Cause::Busy,
            _ => Cause::Unusable,
        };
        let wait = said.split_once("reset after ").and_then(|(_, rest)| {
            rest.split(['.', ']', ' ']).next()?.parse::<SignedDuration>().ok()
        });
        Some(self.turn.unavailable(
            cause,
            wait.and_then(|wait| Timestamp::now().checked_add(wait).ok()),
            &said,
        ))
    }
}
