//! The stream-json format: one JSON object a line, in each direction.
//!
//! Unknown types and fields are passed over. Neither a result's `subtype` nor the exit code tells
//! success, so neither is read.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};

use super::outage;
use crate::agent::{Adapter, Ended, Event, Response, Tokens};
use crate::engine::{AgentName, Call, Cause, Outage, Quota, SessionId, Spend, TurnEnd, Usage};
use crate::text;

/// The tool through which the agent gives its report.
pub const REPORT_TOOL: &str = "StructuredOutput";

/// The field by which a command asks to run outside the sandbox.
pub const OUTSIDE: &str = "dangerouslyDisableSandbox";
const MAX_CALL_BYTES: usize = 8000;

const DENIAL: &str = "midwatch refused this call: the permission profile does not allow it, and nobody is \
    here to ask. Find another way, or report approval_needed.";

#[derive(Debug, Clone, Copy)]
pub enum Control<'a> {
    GetSettings,
    GetUsage,
    GetContextUsage,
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
        Control::GetContextUsage => json!({"subtype": "get_context_usage", "detail": "summary"}),
        Control::SetModel(model) => json!({"subtype": "set_model", "model": model}),
        Control::Interrupt => json!({"subtype": "interrupt"}),
    };
    json!({"type": "control_request", "request_id": id, "request": request})
}

/// With `allowed`, the call runs with that input, this once.
pub fn permission(request: &str, allowed: Option<&Value>) -> Value {
    let response = allowed.map_or(
        json!({"behavior": "deny", "message": DENIAL}),
        |input| json!({"behavior": "allow", "updatedInput": input}),
    );
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": request, "response": response}})
}

/// `None` if it is too long for a person to read before approving it.
pub fn call(tool: &str, input: &Value) -> Option<Call> {
    let mut input = input.as_object()?.clone();
    input.retain(|key, value| {
        !["description", "timeout"].contains(&&**key) && (key != OUTSIDE || *value == true)
    });
    input.sort_keys();
    let (outside_sandbox, exact) = (input.contains_key(OUTSIDE), json!(input).to_string());
    let shown =
        input.get("command").and_then(Value::as_str).filter(|_| tool == "Bash").unwrap_or(&exact);
    let visible = |c: char| {
        if c == '\\' || c == '"' || c == '\'' { c.into() } else { c.escape_debug().to_string() }
    };
    let shown = shown.chars().map(visible).collect();
    (exact.len() <= MAX_CALL_BYTES).then_some(Call {
        tool: tool.into(),
        shown,
        input: exact,
        outside_sandbox,
    })
}

/// What the session has cost, from the answer to [`Control::GetUsage`].
pub fn session_spend(answer: &Value) -> Spend {
    spend(&answer["session"]["total_cost_usd"], &answer["session"]["model_usage"])
}

/// From the answer to [`Control::GetContextUsage`].
pub fn compaction_threshold(answer: &Value) -> Option<u64> {
    answer["autoCompactThreshold"].as_u64()
}

pub struct Reader {
    local: TimeZone,
    /// This turn's last rate-limit notice that refused a request. The result does not repeat it.
    rejection: Value,
    /// The next user line is a compaction's summary.
    has_compacted: bool,
}

impl Reader {
    pub fn new(local: TimeZone) -> Reader {
        Reader { local, rejection: Value::Null, has_compacted: false }
    }

    /// `rejected` alone does not mean stopped: with overage, the request was served.
    fn rate_limit(&mut self, info: &Value) -> Option<Event> {
        let time = |value: &Value| Timestamp::from_second(value["resetsAt"].as_i64()?).ok();
        let overage = (info["isUsingOverage"] == true).then(|| Outage {
            agent: AgentName::Claude,
            cause: Cause::Overage,
            resets: time(info),
            model: None,
            message: String::new(),
        });
        if info["status"] == "rejected" && overage.is_none() {
            self.rejection = info.clone();
            return None;
        }
        let usage = |window: &Value| {
            Some(Usage { used: window["utilization"].as_f64()?, resets: time(window)? })
        };
        let windows = &info["unifiedWindows"];
        let quota =
            Quota { five_hour: usage(&windows["five_hour"]), week: usage(&windows["seven_day"]) };
        // On overage the quota is gone, and there is none left to keep for the user.
        Some(Event::Quota {
            quota: if overage.is_some() { Quota::default() } else { quota },
            overage,
        })
    }
}

impl Adapter for Reader {
    fn is_resident(&self) -> bool {
        true
    }

    fn read(&mut self, line: &str) -> Vec<Event> {
        let Ok(line) = serde_json::from_str::<Value>(line) else { return Vec::new() };
        let (message, is_main) = (&line["message"], line["parent_tool_use_id"].is_null());
        let blocks = || list(&message["content"]);
        match (string(&line["type"]).as_str(), line["subtype"].as_str()) {
            ("system", Some("init")) => vec![Event::Began {
                session: SessionId(string(&line["session_id"])),
                permission_mode: string(&line["permissionMode"]),
                sandbox: line["sandbox_enabled"] == true,
            }],
            ("system", Some("api_retry")) => {
                vec![Event::Retrying(std::time::Duration::from_millis(
                    line["retry_delay_ms"].as_f64().unwrap_or(0.0) as u32 as u64,
                ))]
            }
            ("system", Some("compact_boundary")) => {
                self.has_compacted |= is_main;
                vec![Event::Alive]
            }
            ("user", _) if is_main && std::mem::take(&mut self.has_compacted) => {
                vec![Event::Compacted(content(&message["content"]))]
            }
            ("system", Some("task_progress")) | ("tool_progress", _) => {
                vec![Event::Alive]
            }
            ("system", Some("status")) if line["status"] == "compacting" => vec![Event::Alive],
            ("stream_event", _) => vec![streamed(&line["event"], is_main)],
            ("assistant", _) if message["model"] == "<synthetic>" => {
                // A limit that has not changed since the last turn gets no notice of its own.
                if let Some(info) = line["api_error_params"].get("rate_limit_info") {
                    self.rejection = info.clone();
                }
                blocks().map(|block| Event::Notice(string(&block["text"]))).collect()
            }
            ("assistant", _) => {
                let counted = message.get("usage").map(|_| response(message, is_main));
                blocks().filter_map(said).chain(counted).collect()
            }
            ("user", _) => blocks().filter_map(tool_result).collect(),
            ("rate_limit_event", _) => Vec::from_iter(self.rate_limit(&line["rate_limit_info"])),
            ("control_request", _) => {
                let asked = &line["request"];
                vec![Event::AsksPermission {
                    request: string(&line["request_id"]),
                    tool: string(&asked["tool_name"]),
                    input: asked["input"].clone(),
                }]
            }
            ("control_response", _) => {
                let reply = &line["response"];
                let answer = match reply["subtype"].as_str() {
                    Some("success") => Ok(reply["response"].clone()),
                    _ => Err(string(&reply["error"])),
                };
                vec![Event::Reply { request: string(&reply["request_id"]), answer }]
            }
            ("result", _) => vec![result(&line, &self.rejection.take(), &self.local)],
            _ => Vec::new(),
        }
    }
}

fn streamed(event: &Value, is_main: bool) -> Event {
    match event["type"].as_str() {
        Some("message_start") => response(&event["message"], is_main),
        Some("message_delta") if is_main => Event::Response(Response {
            name: None,
            tokens: tokens(&event["usage"]),
            is_main,
            is_complete: true,
        }),
        _ => Event::Alive,
    }
}

/// A sub-agent's responses are not streamed, and their output counts are from the stream's start.
fn response(message: &Value, is_main: bool) -> Event {
    let written =
        Tokens { output: message["content"].to_string().len() as u64 / 4, ..Tokens::default() };
    Event::Response(Response {
        name: Some((string(&message["id"]), string(&message["model"]))),
        tokens: tokens(&message["usage"]).at_least(if is_main {
            Tokens::default()
        } else {
            written
        }),
        is_main,
        is_complete: !is_main || !message["stop_reason"].is_null(),
    })
}

fn tokens(usage: &Value) -> Tokens {
    Tokens {
        input: count(&usage["input_tokens"]),
        output: count(&usage["output_tokens"]),
        cache_write: count(&usage["cache_creation_input_tokens"]),
        cache_write_hour: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
        cache_read: count(&usage["cache_read_input_tokens"]),
    }
}

fn spend(usd: &Value, by_model: &Value) -> Spend {
    let kinds = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
    let models = by_model.as_object().into_iter().flat_map(|models| models.values());
    let tokens = models.flat_map(|model| kinds.map(|kind| count(&model[kind]) as i64)).sum();
    Spend { usd: usd.as_f64().unwrap_or_default(), tokens }
}

/// Small enough that no sum of them overflows.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(1 << 40)
}

pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn said(block: &Value) -> Option<Event> {
    match block["type"].as_str()? {
        "text" => Some(Event::Said(string(&block["text"]))),
        "tool_use" => Some(Event::ToolCall {
            tool: string(&block["name"]),
            input: gist(&block["input"]),
            is_report: block["name"] == REPORT_TOOL,
        }),
        _ => None,
    }
}

fn content(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => list(parts).map(|part| string(&part["text"])).collect::<Vec<_>>().join("\n"),
    }
}

fn tool_result(block: &Value) -> Option<Event> {
    (block["type"] == "tool_result").then(|| Event::ToolResult {
        text: content(&block["content"]),
        is_error: block["is_error"] == true,
    })
}

/// The part of a tool's input that says what it is about.
pub fn gist(input: &Value) -> String {
    let keys = ["command", "file_path", "notebook_path", "skill", "summary", "description"];
    let known = keys.iter().find_map(|key| input[key].as_str());
    text::head(&known.map_or_else(|| input.to_string(), String::from), 2000).into()
}

fn result(line: &Value, rejection: &Value, local: &TimeZone) -> Event {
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
        // An unknown model is the config's fault, and another attempt would not cure it.
        (None, Some("api_error")) if line["api_error_status"] == 404 => {
            return Event::Refused(said);
        }
        (None, Some("api_error")) => {
            match outage::classify(line, rejection, Timestamp::now(), local) {
                Some(outage) => TurnEnd::Unavailable(outage),
                None => TurnEnd::Failed(said),
            }
        }
        (None, Some(reason @ ("aborted_tools" | "aborted_streaming"))) => {
            TurnEnd::Crashed(format!("the turn was cut short ({reason})"))
        }
        (None, reason) if failed => TurnEnd::Failed(format!(
            "the turn ended in an error ({}): {said}",
            reason.unwrap_or("unknown")
        )),
        (None, _) => TurnEnd::NoReport,
    };
    let denial = |call: &Value| (string(&call["tool_name"]), call["tool_input"].clone());
    Event::Ended(Ended {
        prompts: list(&line["user_message_uuids"]).map(string).collect(),
        end,
        session_spend: Some(spend(&line["total_cost_usd"], &line["modelUsage"])),
        denied: list(&line["permission_denials"]).map(denial).collect(),
    })
}
