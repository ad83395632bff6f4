//! Stand-ins on loopback for the APIs of Codex and Gemini CLI. The test's closure plays the model.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{self, respond};
use super::world::{KEY, World, tools_folder};

#[derive(Debug, Clone)]
pub struct Asked {
    /// The last one.
    pub prompt: String,
    /// What the last tool call gave, if the model has made one since the prompt.
    pub result: Option<String>,
    pub body: String,
}

pub enum Does {
    Runs(String),
    Says(String),
    IsLimited,
    Fails(u16),
}

pub type Log = Arc<Mutex<Vec<Asked>>>;

pub fn reports(fields: Value) -> Does {
    let mut report = json!({"status": "done", "summary": "Do the step"});
    fields.as_object().unwrap().iter().for_each(|(key, value)| report[key] = value.clone());
    Does::Says(format!("Here it is:\n```json\n{report}\n```"))
}

fn install(world: &World, name: &str) {
    std::os::unix::fs::symlink(
        tools_folder().join("node_modules/.bin").join(name),
        world.root.join("bin").join(name),
    )
    .unwrap();
}

fn refusal(status: u16, error: Value) -> Option<Vec<u8>> {
    Some(respond(status, "application/json", &[], json!({"error": error}).to_string().as_bytes()))
}

fn stream(events: &[Value]) -> Option<Vec<u8>> {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    Some(respond(200, "text/event-stream", &[], body.as_bytes()))
}

pub fn codex(world: &mut World, model: impl Fn(&Asked) -> Does + Send + Sync + 'static) -> Log {
    let log = Log::default();
    let kept = log.clone();
    let url = http::on_loopback(move |call| {
        // It tries a WebSocket first.
        if call.method != "POST" {
            return Some(respond(426, "text/plain", &[], b""));
        }
        let body = call.json();
        let input = body["input"].as_array().unwrap();
        let prompt =
            input.iter().rfind(|item| item["role"] == "user").unwrap()["content"][0]["text"]
                .as_str()
                .unwrap()
                .into();
        let asked = Asked {
            prompt,
            result: input.last().unwrap().get("output").map(Value::to_string),
            body: call.body,
        };
        kept.lock().unwrap().push(asked.clone());
        let item = match model(&asked) {
            Does::Runs(command) => {
                json!({"type": "function_call", "call_id": uuid::Uuid::new_v4(), "name": "exec_command", "arguments": json!({"cmd": command, "yield_time_ms": 30000}).to_string()})
            }
            Does::Says(text) => {
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
            }
            Does::IsLimited => {
                return refusal(
                    429,
                    json!({"type": "usage_limit_reached", "message": "Limit", "resets_at": super::api::unix_time() + 7200}),
                );
            }
            Does::Fails(status) => return refusal(status, json!({"message": "Refused"})),
        };
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
        stream(&[
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
        ])
    });
    install(world, "codex");
    world.set("OPENAI_BASE_URL", url + "/v1");
    world.set("CODEX_API_KEY", KEY);
    log
}

pub fn gemini(world: &mut World, model: impl Fn(&Asked) -> Does + Send + Sync + 'static) -> Log {
    let log = Log::default();
    let kept = log.clone();
    let url = http::on_loopback(move |call| {
        let body = call.json();
        let parts: Vec<_> = body["contents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|content| content["role"] == "user")
            .flat_map(|content| content["parts"].as_array().unwrap())
            .collect();
        let prompt = parts.iter().rev().find_map(|part| part["text"].as_str()).unwrap().into();
        let asked = Asked {
            prompt,
            result: parts.last().unwrap().get("functionResponse").map(Value::to_string),
            body: call.body,
        };
        kept.lock().unwrap().push(asked.clone());
        let part = match model(&asked) {
            Does::Runs(command) => {
                json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}})
            }
            Does::Says(text) => json!({"text": text}),
            Does::IsLimited => {
                return refusal(
                    429,
                    json!({"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You have exhausted your capacity on this model. Your quota will reset after 2h0m0s.", "details": [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com"}]}),
                );
            }
            Does::Fails(status) => {
                return refusal(status, json!({"code": status, "message": "Refused"}));
            }
        };
        let usage =
            json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110});
        stream(&[
            json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}], "usageMetadata": usage}),
        ])
    });
    install(world, "gemini");
    world.set("GOOGLE_GEMINI_BASE_URL", url);
    world.set("GEMINI_API_KEY", KEY);
    log
}
