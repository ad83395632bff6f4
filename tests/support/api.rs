//! A stand-in for the Messages API on loopback. The test's closure plays the model.
//! It also serves files, to stand in for package registries.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::http::{self, Call, respond};

const HEADER: &str = "[midwatch] item ";

/// One request for a completion.
#[derive(Debug, Clone)]
pub struct Request {
    pub at: Instant,
    pub model: String,
    /// These three are from the last prompt's first line.
    pub item: String,
    pub step: String,
    pub attempt: u32,
    pub prompt: String,
    /// How many times the model has answered since that prompt.
    pub round: usize,
    /// The results of the tools that it called last.
    pub results: Vec<String>,
    /// How many prompts the conversation holds.
    pub prompts: usize,
    pub body: String,
    /// The `x-pid` header, which a test can have the CLI send.
    pub pid: Value,
}

#[derive(Debug, Clone)]
pub enum Answer {
    Blocks(Vec<Value>),
    Error {
        status: u16,
        kind: &'static str,
        message: &'static str,
    },
    /// Accepts the request and never answers.
    Hang,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub answer: Answer,
    pub headers: Vec<(String, String)>,
    pub input_tokens: u64,
}

type Model = dyn Fn(&Request) -> Reply + Send + Sync;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    model: Arc<Model>,
    requests: Arc<Mutex<Vec<Request>>>,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Reply {
        Reply { answer, headers: Vec::new(), input_tokens: 100 }
    }
}

pub fn tools(calls: &[(&str, Value)]) -> Reply {
    let block = |(name, input): &(&str, Value)| json!({"type": "tool_use", "id": format!("toolu_{}", uuid::Uuid::new_v4().simple()), "name": name, "input": input});
    Answer::Blocks(calls.iter().map(block).collect()).into()
}

pub fn bash(command: &str) -> Reply {
    tools(&[("Bash", json!({"command": command}))])
}

pub fn text(text: &str) -> Reply {
    Answer::Blocks(vec![json!({"type": "text", "text": text})]).into()
}

/// A `done` report with these further fields.
pub fn report(mut fields: Value) -> Reply {
    for (key, value) in [("status", "done"), ("summary", "Do the step")] {
        fields.as_object_mut().unwrap().entry(key).or_insert(json!(value));
    }
    tools(&[("StructuredOutput", fields)])
}

pub fn done() -> Reply {
    report(json!({}))
}

pub fn error(status: u16, kind: &'static str, message: &'static str) -> Reply {
    Answer::Error { status, kind, message }.into()
}

impl Request {
    pub fn is(&self, step: &str, round: usize) -> bool {
        self.step == step && self.round == round
    }

    fn read(Call { body, at, headers, .. }: Call, parsed: &Value) -> Request {
        let messages = parsed["messages"].as_array().unwrap();
        let prompts = |message: &Value| -> Vec<String> {
            let texts =
                texts(&message["content"]).into_iter().filter(|_| message["role"] == "user");
            texts.filter(|text| text.starts_with(HEADER)).collect()
        };
        let last = messages.iter().rposition(|message| !prompts(message).is_empty()).unwrap_or(0);
        let prompt = prompts(&messages[last]).pop().unwrap_or_default();
        let words: Vec<_> = prompt.lines().next().unwrap_or_default().split([' ', ',']).collect();
        let word = |n: usize| words.get(n).copied().unwrap_or_default().to_owned();
        let newest = messages.iter().rfind(|message| message["role"] == "user").unwrap();
        let results = newest["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "tool_result");
        Request {
            at,
            model: parsed["model"].as_str().unwrap().into(),
            item: word(2),
            step: word(5),
            attempt: word(8).parse().unwrap_or(0),
            round: messages[last..].iter().filter(|message| message["role"] == "assistant").count(),
            results: results.map(|block| texts(&block["content"]).join("\n")).collect(),
            prompts: messages.iter().map(|message| prompts(message).len()).sum(),
            prompt,
            body,
            pid: headers.get("x-pid").and_then(|pid| pid.parse().ok()).unwrap_or_default(),
        }
    }
}

fn texts(content: &Value) -> Vec<String> {
    match content {
        Value::Array(blocks) => {
            blocks.iter().filter_map(|block| block["text"].as_str()).map(String::from).collect()
        }
        text => Vec::from_iter(text.as_str().map(String::from)),
    }
}

impl Api {
    pub fn start(model: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Api {
        let api = Api {
            url: String::new(),
            model: Arc::new(model),
            requests: Arc::default(),
            files: Arc::default(),
        };
        let serving = api.clone();
        Api { url: http::on_loopback(move |call| serving.serve(call)), ..api }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The first request of each of an item's turns.
    pub fn turns(&self, item: &str) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.item == item && request.round == 0)
            .collect()
    }

    pub fn publish(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.files.lock().unwrap().insert(path.into(), content.into());
    }

    fn serve(&self, call: Call) -> Option<Vec<u8>> {
        match &*call.path {
            "/v1/messages" => self.complete(call),
            "/v1/messages/count_tokens" => {
                Some(respond(200, "application/json", &[], br#"{"input_tokens":100}"#))
            }
            path => Some(match self.files.lock().unwrap().get(path) {
                Some(file) if path.ends_with('/') => respond(200, "text/html", &[], file),
                Some(file) => respond(200, "application/octet-stream", &[], file),
                None => respond(404, "text/plain", &[], b""),
            }),
        }
    }

    fn complete(&self, call: Call) -> Option<Vec<u8>> {
        let parsed: Value = call.json();
        let request = Request::read(call, &parsed);
        self.requests.lock().unwrap().push(request.clone());
        let Reply { answer, headers, input_tokens } = (self.model)(&request);
        let (status, kind, body) = match answer {
            Answer::Hang => return None,
            Answer::Error { status, kind, message } => (
                status,
                "application/json",
                json!({"type": "error", "error": {"type": kind, "message": message}}).to_string(),
            ),
            Answer::Blocks(blocks) => {
                let calls = blocks.iter().any(|block| block["type"] == "tool_use");
                let message = json!({
                    "id": format!("msg_{}", uuid::Uuid::new_v4().simple()), "type": "message", "role": "assistant",
                    "model": request.model, "content": blocks, "stop_sequence": null,
                    "stop_reason": if calls { "tool_use" } else { "end_turn" },
                    "usage": {"input_tokens": input_tokens, "output_tokens": 10},
                });
                match parsed["stream"] == true {
                    true => (200, "text/event-stream", events(message)),
                    false => (200, "application/json", message.to_string()),
                }
            }
        };
        Some(respond(status, kind, &headers, body.as_bytes()))
    }
}

fn events(mut message: Value) -> String {
    let (blocks, stop_reason, usage) =
        (message["content"].take(), message["stop_reason"].take(), message["usage"].clone());
    (message["content"], message["usage"]["output_tokens"]) = (json!([]), json!(1));
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, mut block) in blocks.as_array().unwrap().iter().cloned().enumerate() {
        let delta = if block["type"] == "text" {
            json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
        } else {
            let input = std::mem::replace(&mut block["input"], json!({}));
            json!({"type": "input_json_delta", "partial_json": input.to_string()})
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
    );
    events.push(json!({"type": "message_stop"}));
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}

impl Reply {
    /// Adds subscription headers, each without its `anthropic-ratelimit-unified-` prefix.
    pub fn with_limits(mut self, headers: &[(&str, &dyn ToString)]) -> Reply {
        let named = |(name, value): &(&str, &dyn ToString)| {
            (format!("anthropic-ratelimit-unified-{name}"), value.to_string())
        };
        self.headers.extend(headers.iter().map(named));
        self
    }

    pub fn with_tokens(self, input_tokens: u64) -> Reply {
        Reply { input_tokens, ..self }
    }
}

/// The refusal that a subscriber gets. `claim` is the limit, such as `five_hour`.
pub fn usage_limit(claim: &str, resets: i64) -> Reply {
    let refusal = error(429, "rate_limit_error", "Rate limited");
    refusal.with_limits(&[
        ("status", &"rejected"),
        ("reset", &resets),
        ("representative-claim", &claim),
        ("overage-status", &"rejected"),
    ])
}

pub fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}
