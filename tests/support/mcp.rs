//! A bare MCP client for `midwatch mcp`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::world::{MIDWATCH, World};

pub struct Mcp {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Mcp {
    pub fn start(world: &World) -> Mcp {
        let mut child = world
            .command(MIDWATCH)
            .arg("mcp")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut mcp = Mcp { answers: BufReader::new(child.stdout.take().unwrap()).lines(), child };
        mcp.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}));
        mcp.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        mcp
    }

    fn write(&mut self, message: Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn ask(&mut self, method: &str, params: Value) -> String {
        self.write(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        self.answers.next().unwrap().unwrap()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let answer: Value =
            self.ask("tools/call", json!({"name": tool, "arguments": arguments})).parse().unwrap();
        answer["result"]["content"][0]["text"].as_str().unwrap().parse().unwrap()
    }

    pub fn send(&mut self, to: &str, data: Value) -> Value {
        self.call("ow_send", json!({"channel": "1", "handle": "orch", "body": {"v": 1, "kind": "command", "from": "orch", "to": to, "data": data}}))
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        self.child.wait().ok();
    }
}
