//! The stream-json format: one JSON object a line, in each direction.
//!
//! Unknown types and fields are passed over. Neither a result's `subtype` nor the exit code tells
//! success, so neither is read.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::{Ended, Event};
use crate::engine::{SessionId, TurnEnd};
use crate::text;

/// The tool through which the agent gives its report.
pub const REPORT_TOOL: &str = "StructuredOutput";

const DENIAL: &str = "midwatch refused this call: the permission profile does not allow it, and nobody is \
    here to ask. Find a way that stays inside the worktree, or report approval_needed.";

#[derive(Debug, Clone, Copy)]
pub enum Control<'a> {
    GetSettings,
    GetUsage,
    SetModel(&'a str),
    Interrupt,
}

/// `client_composed` keeps the text as text: without it, `@path` anywhere in a task or in a
/// check's output makes the CLI read that file, whatever the permissions.
pub fn prompt(id: &str, text: &str) -> Value {
    json!({"type": "user", "uuid": id, "client_composed": true, "message": {"role": "user", "content": text}})
}

pub fn clear(id: &str) -> Value {
    json!({"type": "user", "uuid": id, "message": {"role": "user", "content": "/clear"}})
}

pub fn control(id: &str, control: Control) -> Value {
    let request = match control {
        Control::GetSettings => json!({"subtype": "get_settings"}),
        Control::GetUsage => json!({"subtype": "get_usage"}),
        Control::SetModel(model) => json!({"subtype": "set_model", "model": model}),
        Control::Interrupt => json!({"subtype": "interrupt"}),
    };
    json!({"type": "control_request", "request_id": id, "request": request})
}

pub fn deny(request: &str) -> Value {
    let response = json!({"behavior": "deny", "message": DENIAL});
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": request, "response": response}})
}

/// The session's cost, from the answer to [`Control::GetUsage`].
pub fn session_usd(answer: &Value) -> f64 {
    answer["session"]["total_cost_usd"].as_f64().unwrap_or_default()
}

pub fn read(line: &str) -> Vec<Event> {
    let Ok(line) = serde_json::from_str::<Value>(line) else { return Vec::new() };
    let blocks = || list(&line["message"]["content"]);
    match (string(&line["type"]).as_str(), line["subtype"].as_str()) {
        ("system", Some("init")) => vec![Event::Began {
            session: SessionId(string(&line["session_id"])),
            permission_mode: string(&line["permissionMode"]),
            sandbox: line["sandbox_enabled"] == true,
        }],
        ("assistant", _) => blocks().filter_map(said).collect(),
        ("user", _) => blocks().filter_map(tool_result).collect(),
        ("control_request", _) => {
            vec![Event::AsksPermission { request: string(&line["request_id"]) }]
        }
        ("control_response", _) => {
            let reply = &line["response"];
            let answer = match reply["subtype"].as_str() {
                Some("success") => Ok(reply["response"].clone()),
                _ => Err(string(&reply["error"])),
            };
            vec![Event::Reply { request: string(&reply["request_id"]), answer }]
        }
        ("result", _) => vec![result(&line)],
        _ => Vec::new(),
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn said(block: &Value) -> Option<Event> {
    match block["type"].as_str()? {
        "text" => Some(Event::Said(string(&block["text"]))),
        "tool_use" => {
            Some(Event::ToolCall { tool: string(&block["name"]), input: gist(&block["input"]) })
        }
        _ => None,
    }
}

fn tool_result(block: &Value) -> Option<Event> {
    let text = match &block["content"] {
        Value::String(text) => text.clone(),
        parts => list(parts).map(|part| string(&part["text"])).collect::<Vec<_>>().join("\n"),
    };
    (block["type"] == "tool_result")
        .then(|| Event::ToolResult { text, is_error: block["is_error"] == true })
}

/// The part of a tool's input that says what it is about.
fn gist(input: &Value) -> String {
    let keys = ["command", "file_path", "notebook_path", "skill", "summary", "description"];
    let known = keys.iter().find_map(|key| input[key].as_str());
    text::head(&known.map_or_else(|| input.to_string(), String::from), 2000).into()
}

fn result(line: &Value) -> Event {
    let said = list(&line["errors"]).chain([&line["result"]]).filter_map(Value::as_str);
    let said = said.collect::<Vec<_>>().join("; ");
    let failed = line["is_error"] == true;
    let end = match (line["startup_failure_reason"].as_str(), line["terminal_reason"].as_str()) {
        (Some("resume_target_not_found"), _) => TurnEnd::SessionLost,
        (Some(_), _) => return Event::Refused(said),
        (None, Some("completed")) if !failed => {
            let report = Box::deserialize(&line["structured_output"]);
            report.map_or(TurnEnd::NoReport, TurnEnd::Report)
        }
        (None, Some("api_error")) if !is_about_this_turn(line) => TurnEnd::Unavailable(said),
        (None, Some(reason @ ("aborted_tools" | "aborted_streaming"))) => {
            TurnEnd::Crashed(format!("the turn was cut short ({reason})"))
        }
        (None, reason) if failed => TurnEnd::Failed(format!(
            "the turn ended in an error ({}): {said}",
            reason.unwrap_or("unknown")
        )),
        (None, _) => TurnEnd::NoReport,
    };
    let denial = |call: &Value| (string(&call["tool_name"]), gist(&call["tool_input"]));
    Event::Ended(Ended {
        prompts: list(&line["user_message_uuids"]).map(string).collect(),
        end,
        session_usd: line["total_cost_usd"].as_f64().unwrap_or_default(),
        denied: list(&line["permission_denials"]).map(denial).collect(),
    })
}

/// An API error that this conversation caused, so that waiting would not cure it.
fn is_about_this_turn(line: &Value) -> bool {
    line["stop_reason"] == "refusal" || line["api_error"] == "max_output_tokens"
}
