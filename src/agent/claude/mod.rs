//! Claude Code, as a resident `claude -p` that speaks stream-json.

pub mod carry;
pub mod login;
mod outage;
pub mod price;
pub mod wire;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Expected, Invocation, report_schema};
use crate::config::{Config, Profile};
use crate::engine::Effort;
use crate::host::environment::Variables;
use crate::host::sandbox::{self, Confinement};
use crate::host::{files, process};
use carry::Carried;

pub const INSTALL: &str = "npm install -g @anthropic-ai/claude-code";

pub const TESTED_VERSION: &str = "2.1.358";

/// Others reach outside the worktree (`EnterWorktree`) or start turns by themselves (`CronCreate`).
const TOOLS: &str = "Bash,Read,Edit,Write,NotebookEdit,Skill,Task";
/// Puts the CLI's own compaction far enough behind the hand-over for a large tool result to fit.
const COMPACTION_HEADROOM: u64 = 60_000;

/// What a role has besides.
pub struct Standing<'a> {
    pub instructions: PathBuf,
    pub project: &'a Path,
}

pub struct Launch<'a> {
    pub program: PathBuf,
    pub config: &'a Config,
    pub checks: &'a [String],
    pub effort: Option<Effort>,
    /// A person has approved one command outside the sandbox.
    pub may_leave_sandbox: bool,
    /// Where it may edit.
    pub workspaces: Vec<PathBuf>,
    pub role: Option<Standing<'a>>,
    pub folder: PathBuf,
    pub confinement: &'a Confinement,
    pub carried: &'a Carried,
    /// What commands get, and what only the CLI itself gets.
    pub tools: Variables,
    pub provider: &'a Variables,
}

impl Launch<'_> {
    pub fn invocation(self) -> Result<Invocation> {
        let (profile, settings) = (self.config.permissions, self.settings());
        let permission_mode = match profile {
            Profile::Sandbox | Profile::Allowlist => "acceptEdits",
            Profile::Auto => "auto",
            Profile::Bypass => "bypassPermissions",
        };
        let flags = "-p --input-format stream-json --output-format stream-json --verbose \
                     --include-partial-messages --forward-subagent-text \
                     --permission-prompt-tool stdio --strict-mcp-config";
        let mut arguments: Vec<String> = flags.split(' ').map(String::from).collect();
        let mut option = |name: &str, value: String| arguments.extend([name.into(), value]);
        option("--permission-mode", permission_mode.into());
        option("--setting-sources", String::new());
        option("--settings", settings.to_string());
        option("--tools", TOOLS.into());
        for folder in &self.workspaces {
            option("--add-dir", folder.display().to_string());
        }
        option(
            "--autocompact",
            (self.config.context.window + COMPACTION_HEADROOM)
                .clamp(100_000, 1_000_000)
                .to_string(),
        );
        option("--json-schema", report_schema()?.to_string());
        for plugin in &self.carried.plugins {
            option("--plugin-dir", plugin.display().to_string());
        }
        if let Some(role) = &self.role {
            option("--append-system-prompt-file", role.instructions.display().to_string());
            // Otherwise a resumed session keeps the instructions that it began with.
            option("--system-prompt-snapshot", "off".into());
        } else if let Some(file) = &self.carried.instructions {
            option("--append-system-prompt-file", file.display().to_string());
        }
        if let Some(effort) = self.effort {
            option("--effort", effort.name().into());
        }

        let command_limit = self.config.timeouts.check.0.as_millis().to_string();
        let fixed = [
            ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"),
            ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
            ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
            // Auto-memory is shared with the user's own sessions, and would carry an author's
            // claims into its review.
            ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("BASH_DEFAULT_TIMEOUT_MS", &command_limit),
            ("BASH_MAX_TIMEOUT_MS", &command_limit),
        ];
        let mut variables = self.provider.clone();
        variables.extend(self.tools);
        if cfg!(target_os = "linux")
            && profile == Profile::Sandbox
            && !self.confinement.ports.is_empty()
        {
            variables
                .insert("CLAUDE_CODE_SHELL_PREFIX".into(), write_shell_prefix(self.confinement)?);
        }
        variables.extend(fixed.map(|(name, value)| (name.into(), value.into())));
        let expected = Expected { permission_mode, sandbox: profile == Profile::Sandbox, settings };
        Ok(Invocation {
            program: self.program,
            arguments,
            variables,
            folder: self.folder,
            expected: Some(expected),
        })
    }

    fn settings(&self) -> Value {
        let rules = |tool: &'static str, paths: &[PathBuf]| -> Vec<String> {
            let both = |path: &PathBuf| {
                ["", "/**"].map(|rest| format!("{tool}(/{}{rest})", pattern(path)))
            };
            paths.iter().flat_map(both).collect()
        };
        let confinement = self.confinement;
        let mut allow =
            [rules("Read", &self.carried.folders), rules("Read", &confinement.writable)].concat();
        allow.extend(self.config.allowed_tools.iter().cloned());
        match self.config.permissions {
            Profile::Sandbox => allow.push("Bash".into()),
            Profile::Allowlist | Profile::Auto => {
                allow.extend(self.checks.iter().map(|check| format!("Bash({check})")));
            }
            Profile::Bypass => {}
        }
        // The sandbox holds only Bash. Without these the CLI itself would read a hidden file for
        // an agent that made CLAUDE.md a link to it.
        let (mut deny, mut ask) = (rules("Read", &confinement.hidden), Vec::new());
        if let Some(role) = &self.role {
            allow.extend(rules("Read", &[role.project.into()]));
            deny.extend(rules("Edit", &confinement.read_only));
        }
        // Asking is possible only in the turn that holds an approval, and the runner then answers.
        let leaving = (self.config.permissions == Profile::Sandbox)
            .then(|| format!("Bash({}:true)", wire::OUTSIDE));
        if self.may_leave_sandbox {
            ask.extend(leaving)
        } else {
            deny.extend(leaving)
        }
        let mut settings = Value::Object(self.carried.settings.clone());
        settings["disableAllHooks"] = json!(true);
        settings["permissions"] = json!({"allow": allow, "ask": ask, "deny": deny});
        if self.config.permissions == Profile::Sandbox {
            let secrets = self.provider.keys().filter(|name| crate::secrets::is_secret(name));
            let secrets: Vec<_> =
                secrets.map(|name| json!({"name": name, "mode": "deny"})).collect();
            let ports = confinement.ports.iter().map(|port| format!("127.0.0.1:{port}"));
            let domains: Vec<_> =
                self.config.sandbox.allow_domains.iter().cloned().chain(ports).collect();
            settings["sandbox"] = json!({
                "enabled": true,
                "failIfUnavailable": true,
                "allowUnsandboxedCommands": self.may_leave_sandbox,
                "network": {
                    "strictAllowlist": true,
                    "allowedDomains": domains,
                    "allowAllUnixSockets": confinement.unix_sockets,
                },
                "credentials": {"envVars": secrets},
                "filesystem": {
                    "allowWrite": confinement.writable,
                    "denyWrite": confinement.read_only,
                    "denyRead": confinement.hidden,
                    "allowRead": confinement.opened,
                },
            });
        }
        settings
    }
}

/// The CLI's sandbox makes this empty folder in the user's checkout. Only empty folders go.
pub fn tidy_checkout(top: &Path) {
    if std::fs::remove_dir(top.join(".claude/.cc-writes")).is_ok() {
        std::fs::remove_dir(top.join(".claude")).ok();
    }
}

/// Each of the agent's commands has a network of its own, so each needs its own forwarder.
fn write_shell_prefix(confinement: &Confinement) -> Result<String> {
    let (file, program) = (confinement.relays.join("shell"), process::own_program()?);
    let (program, arguments) = (
        shlex::try_quote(&program.to_string_lossy())?.into_owned(),
        sandbox::forward_arguments(&confinement.ports).join(" "),
    );
    files::write_script(
        &file,
        &format!("exec {program} {arguments} -- \"${{SHELL:-bash}}\" -c \"$1\""),
    )?;
    Ok(file.display().to_string())
}

/// A path inside a permission rule, which is a gitignore pattern.
fn pattern(path: &Path) -> String {
    crate::text::escaped(&path.to_string_lossy(), "*?[]\\()")
}

impl Expected {
    /// Checks the answer to `get_settings`. The CLI drops all of `--settings` over one bad value.
    pub fn confirm_settings(&self, answer: &Value) -> Result<(), String> {
        let guarded = ["disableAllHooks", "permissions", "sandbox"];
        match guarded.iter().find(|key| !covers(&answer["effective"][key], &self.settings[key])) {
            Some(key) => Err(format!("its `{key}` setting is not the one that midwatch gave it")),
            None => Ok(()),
        }
    }

    pub fn confirm_turn(&self, permission_mode: &str, sandbox: bool) -> Result<(), String> {
        if permission_mode != self.permission_mode {
            Err(format!(
                "it runs in permission mode `{permission_mode}`, not `{}`",
                self.permission_mode
            ))
        } else if self.sandbox && !sandbox {
            Err("its sandbox is off".into())
        } else {
            Ok(())
        }
    }
}

/// Whether all of `wanted` is in `found`. An organisation's managed settings may add to it.
fn covers(found: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(keys) => keys.iter().all(|(key, value)| covers(&found[key], value)),
        Value::Array(entries) => {
            entries.iter().all(|entry| found.as_array().is_some_and(|list| list.contains(entry)))
        }
        Value::Bool(_) | Value::Number(_) | Value::String(_) => found == wanted,
    }
}
