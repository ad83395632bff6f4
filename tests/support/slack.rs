//! A stand-in for Slack: Socket Mode, and the two Web API methods that midwatch calls.
//!
//! It sends each envelope again on every new connection until that is acknowledged, and it refuses a
//! message that is past Block Kit's limits.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Error, Message};

use super::http::{self, Call, respond};
use super::world::World;
use super::{wait_for, wait_until};

const APP_TOKEN: &str = "xapp-dummy-for-the-stand-in";
const BOT_TOKEN: &str = "xoxb-dummy-for-the-stand-in";

#[derive(Default)]
struct Workspace {
    /// Each with whether it has been acknowledged.
    envelopes: Vec<(Value, bool)>,
    posts: Vec<Value>,
    connections: usize,
}

#[derive(Clone, Default)]
pub struct Slack {
    pub url: String,
    workspace: Arc<Mutex<Workspace>>,
}

impl Slack {
    pub fn start() -> Slack {
        let (slack, sockets) = (Slack::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (serving, calling, address) =
            (slack.clone(), slack.clone(), sockets.local_addr().unwrap());
        std::thread::spawn(move || {
            sockets.incoming().flatten().for_each(|stream| _ = serving.converse(stream))
        });
        let url = http::on_loopback(move |call| {
            let answer = calling.answer(&call, &format!("ws://{address}/link/?ticket=1"));
            Some(respond(200, "application/json", &[], answer.to_string().as_bytes()))
        });
        Slack { url, ..slack }
    }

    pub fn log_in(world: &mut World) {
        world.set("SLACK_APP_TOKEN", APP_TOKEN);
        world.set("SLACK_BOT_TOKEN", BOT_TOKEN);
    }

    fn answer(&self, call: &Call, socket: &str) -> Value {
        let (token, mut post) =
            (call.headers["authorization"].strip_prefix("Bearer "), call.json());
        match (&*call.method, &*call.path, token) {
            ("POST", "/apps.connections.open", Some(APP_TOKEN)) => {
                json!({"ok": true, "url": socket})
            }
            ("POST", "/chat.postMessage", Some(BOT_TOKEN)) if !is_valid(&post) => {
                json!({"ok": false, "error": "invalid_blocks"})
            }
            ("POST", "/chat.postMessage", Some(BOT_TOKEN)) => {
                let posts = &mut self.workspace.lock().unwrap().posts;
                post["ts"] = json!(format!("900.{:06}", posts.len()));
                posts.push(post.clone());
                json!({"ok": true, "channel": post["channel"], "ts": post["ts"]})
            }
            _ => json!({"ok": false, "error": "invalid_auth"}),
        }
    }

    fn converse(&self, stream: TcpStream) -> Option<()> {
        let (mut socket, mut sent) = (tungstenite::accept(stream).ok()?, 0);
        socket.get_ref().set_read_timeout(Some(Duration::from_millis(10))).ok()?;
        socket.send(Message::text(r#"{"type":"hello","num_connections":1}"#)).ok()?;
        self.workspace.lock().unwrap().connections += 1;
        loop {
            let frame = socket.read();
            let envelopes = &mut self.workspace.lock().unwrap().envelopes;
            match frame {
                Ok(Message::Text(text)) => {
                    let ack: Value = serde_json::from_str(&text).unwrap();
                    envelopes[ack["envelope_id"].as_str().unwrap().parse::<usize>().unwrap()].1 =
                        true;
                }
                Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(_) => return None,
                Ok(_) => {}
            }
            for (envelope, is_acknowledged) in
                envelopes[sent..].iter_mut().filter(|(_, done)| !done)
            {
                socket.send(Message::text(envelope.to_string())).ok()?;
                *is_acknowledged = envelope["type"] == "disconnect";
            }
            sent = envelopes.len();
        }
    }

    fn send(&self, kind: &str, payload: Value) {
        let envelopes = &mut self.workspace.lock().unwrap().envelopes;
        let envelope = json!({"type": kind, "envelope_id": envelopes.len().to_string(), "accepts_response_payload": false, "payload": payload});
        envelopes.push((envelope, false));
    }

    pub fn say(&self, user: &str, ts: &str, thread: Option<&str>, text: &str) {
        let event = json!({"type": "message", "channel": "C1", "channel_type": "channel", "user": user, "ts": ts, "thread_ts": thread, "text": text});
        self.send("events_api", json!({"type": "event_callback", "event": event}));
    }

    pub fn press(&self, user: &str, post: &Value, label: &str, ts: &str) {
        let buttons =
            post["blocks"].as_array().unwrap().last().unwrap()["elements"].as_array().unwrap();
        let mut action =
            buttons.iter().find(|button| button["text"]["text"] == label).unwrap().clone();
        action["action_ts"] = json!(ts);
        self.send("interactive", json!({"type": "block_actions", "user": {"id": user}, "channel": {"id": post["channel"]}, "message": post, "actions": [action]}));
    }

    /// As Slack does every few hours.
    pub fn refresh(&self) {
        let before = self.workspace.lock().unwrap().connections;
        self.workspace
            .lock()
            .unwrap()
            .envelopes
            .push((json!({"type": "disconnect", "reason": "refresh_requested"}), false));
        wait_until("a new connection", || self.workspace.lock().unwrap().connections > before);
    }

    #[track_caller]
    pub fn wait_for_acks(&self) {
        wait_until("every acknowledgement", || {
            self.workspace.lock().unwrap().envelopes.iter().all(|(_, done)| *done)
        });
    }

    pub fn posts(&self) -> Vec<Value> {
        self.workspace.lock().unwrap().posts.clone()
    }

    #[track_caller]
    pub fn wait_for_post(&self, words: &str) -> Value {
        wait_for(words, || self.posts().into_iter().find(|post| post.to_string().contains(words)))
    }
}

fn is_valid(post: &Value) -> bool {
    let fits = |text: &Value, most: usize| {
        text.as_str().is_some_and(|text| (1..=most).contains(&text.chars().count()))
    };
    let is_button = |button: &Value| {
        fits(&button["text"]["text"], 75)
            && fits(&button["value"], 2000)
            && fits(&button["action_id"], 255)
    };
    let is_block = |block: &Value| match block["elements"].as_array() {
        Some(buttons) => (1..=25).contains(&buttons.len()) && buttons.iter().all(is_button),
        None => fits(&block["text"]["text"], 3000),
    };
    fits(&post["text"], 40_000)
        && post["blocks"]
            .as_array()
            .is_none_or(|blocks| blocks.len() <= 50 && blocks.iter().all(is_block))
}
