//! A stand-in for the agent that follows a script. It calls no model and costs nothing.
//!
//! It speaks Claude Code's wire format, so the demo, tests and benchmarks use the real runner.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::claude::wire::REPORT_TOOL;
use crate::config::{self, Duration};

pub const MODEL: &str = "scripted";

/// The first rule whose `when` texts are all in the prompt answers it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    when: Vec<String>,
    /// Refuses the prompt with a usage limit that resets after this long.
    limit: Option<Duration>,
    /// How many tokens the context is said to hold.
    context: u64,
    say: Option<String>,
    write: BTreeMap<PathBuf, String>,
    /// A shell command. It is not confined, as the script is the user's own.
    run: Option<String>,
    /// An interrupt cuts this short.
    wait: Option<Duration>,
    /// A file that gets a line for each message that comes while it waits.
    echo: Option<PathBuf>,
    /// Dies, as if killed.
    crash: bool,
    /// Fields of the report, which is `done` unless they say otherwise.
    report: serde_json::Map<String, Value>,
    no_report: bool,
}

struct Agent {
    script: PathBuf,
    session: String,
    input: Receiver<Value>,
}

pub fn check_script(path: &Path) -> Result<()> {
    read_script(path).map(drop)
}

fn read_script(path: &Path) -> Result<Vec<Rule>> {
    Ok(config::parse_yaml(&config::read_text(path, 1 << 20)?, path)?)
}

pub fn run(script: PathBuf, resume: Option<String>) -> Result<()> {
    let (sender, input) = channel();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        lines
            .filter_map(|line| serde_json::from_str(&line).ok())
            .try_for_each(|line| sender.send(line))
    });
    let session = resume.unwrap_or_else(|| Uuid::new_v4().to_string());
    let mut agent = Agent { script, session, input };
    while let Ok(line) = agent.input.recv() {
        match line["message"]["content"].as_str() {
            Some(prompt) => agent.turn(prompt, &line["uuid"])?,
            None => reply(&line)?,
        }
    }
    Ok(())
}

fn emit(line: Value) -> Result<()> {
    Ok(std::io::stdout().write_all(format!("{line}\n").as_bytes())?)
}

fn reply(request: &Value) -> Result<()> {
    let response =
        json!({"subtype": "success", "request_id": request["request_id"], "response": {}});
    emit(json!({"type": "control_response", "response": response}))
}

fn block(role: &str, block: Value) -> Result<()> {
    emit(json!({"type": role, "message": {"content": [block]}}))
}

fn call(tool: &str, input: Value) -> Result<()> {
    block("assistant", json!({"type": "tool_use", "name": tool, "input": input}))
}

impl Agent {
    /// A message that comes meanwhile joins the turn.
    fn is_interrupted_within(
        &self,
        length: std::time::Duration,
        echo: Option<&Path>,
        joined: &mut Vec<Value>,
    ) -> Result<bool> {
        let until = Instant::now() + length;
        while let Ok(line) =
            self.input.recv_timeout(until.saturating_duration_since(Instant::now()))
        {
            if let Some(said) = line["message"]["content"].as_str() {
                if let Some(file) = echo {
                    crate::host::files::append(file)?
                        .write_all(format!("{said:?}\n").as_bytes())?;
                }
                block(
                    "assistant",
                    json!({"type": "text", "text": format!("[scripted agent] heard: {said}")}),
                )?;
                joined.push(line["uuid"].clone());
                continue;
            }
            reply(&line)?;
            if line["request"]["subtype"] == "interrupt" {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn turn(&mut self, prompt: &str, id: &Value) -> Result<()> {
        let mut result = json!({"type": "result", "is_error": false, "user_message_uuids": [id]});
        if prompt == "/clear" {
            self.session = Uuid::new_v4().to_string();
            return emit(result);
        }
        emit(json!({"type": "system", "subtype": "init", "session_id": self.session}))?;
        let fits = |rule: &Rule| rule.when.iter().all(|text| prompt.contains(text));
        let rule = read_script(&self.script)?.into_iter().find(fits).unwrap_or_default();
        if let Some(length) = rule.limit {
            let resets = (jiff::Timestamp::now() + length.0).as_second() + 1;
            emit(
                json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": resets}}),
            )?;
            (result["is_error"], result["terminal_reason"]) = (json!(true), json!("api_error"));
            (result["api_error"], result["result"]) =
                (json!("usage_limit_reached"), json!("scripted"));
            return emit(result);
        }
        let usage = json!({"input_tokens": rule.context.max(1)});
        emit(
            json!({"type": "assistant", "message": {"id": id, "model": MODEL, "usage": usage, "stop_reason": "tool_use"}}),
        )?;
        act(&rule)?;
        let mut prompts = vec![id.clone()];
        let interrupted = rule
            .wait
            .map(|wait| self.is_interrupted_within(wait.std(), rule.echo.as_deref(), &mut prompts))
            .transpose()?;
        result["user_message_uuids"] = json!(prompts);
        if interrupted == Some(true) {
            (result["is_error"], result["terminal_reason"]) = (json!(true), json!("aborted_tools"));
            return emit(result);
        }
        if rule.crash {
            nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL)?;
        }
        result["terminal_reason"] = json!("completed");
        if !rule.no_report {
            let mut report =
                json!({"status": "done", "summary": "Nothing to add (scripted agent)"});
            rule.report.into_iter().for_each(|(key, value)| report[key] = value);
            call(REPORT_TOOL, report.clone())?;
            result["structured_output"] = report;
        }
        emit(result)
    }
}

fn act(rule: &Rule) -> Result<()> {
    if let Some(text) = &rule.say {
        block("assistant", json!({"type": "text", "text": format!("[scripted agent] {text}")}))?;
    }
    for (path, content) in &rule.write {
        call("Write", json!({"file_path": path}))?;
        path.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::write(path, content)?;
        block("user", json!({"type": "tool_result"}))?;
    }
    if let Some(command) = &rule.run {
        call("Bash", json!({"command": command}))?;
        let output = Command::new("/bin/sh").args(["-c", command]).stdin(Stdio::null()).output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        block(
            "user",
            json!({"type": "tool_result", "content": text, "is_error": !output.status.success()}),
        )?;
    }
    Ok(())
}
