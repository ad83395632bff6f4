//! An agent's process and its pipes.

use std::collections::VecDeque;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::protocol::Turn;
use crate::agent::claude::wire;
use crate::agent::{Adapter, Event, Invocation};
use crate::engine::{SessionId, Spend};
use crate::host::lines;
use crate::host::process::{self, LAUNCH_VARIABLE};
use crate::text;

/// A longer line is a tool's output, which midwatch can do without.
const MAX_LINE_BYTES: usize = 16 << 20;
/// Time for the CLI to save its session.
const GRACE: Duration = Duration::from_secs(3);

pub struct Agent {
    pub invocation: Invocation,
    pub model: String,
    /// `None` while the conversation is empty.
    pub session: Option<SessionId>,
    /// How much of the session's cost has been recorded.
    pub session_spend: Spend,
    /// Where the CLI would compact with this model. The outer `None` means not yet asked.
    pub compacts_at: Option<Option<u64>>,
    /// How much dearer the last turn was than the price table said.
    pub price_scale: f64,
    pub has_spoken: bool,
    pub adapter: Box<dyn Adapter>,
    child: Child,
    /// Absent once an agent that is not resident has had its prompt.
    input: Option<mpsc::UnboundedSender<String>>,
    lines: mpsc::Receiver<String>,
    events: VecDeque<Event>,
    stderr: JoinHandle<String>,
}

/// How an agent's process ended.
pub struct Exit {
    /// It refused to go on, and said why. Otherwise it was killed or crashed.
    pub deliberate: bool,
    pub account: String,
    /// How the turn went, if the process was meant to end with it.
    pub ended: Option<crate::agent::Ended>,
}

impl Agent {
    pub fn spawn(
        invocation: Invocation,
        adapter: Box<dyn Adapter>,
        turn: &Turn,
        mark: &str,
    ) -> Result<Agent> {
        let (model, session) = (&turn.model, turn.session.clone());
        let mut command = Command::new(&invocation.program);
        command.args(&invocation.arguments);
        // These two can change while it lives, so they are no part of its invocation.
        if adapter.is_resident() {
            command
                .args(["--model", model])
                .args(session.iter().flat_map(|session| ["--resume", &session.0]));
        }
        command.env_clear().envs(&invocation.variables).env(LAUNCH_VARIABLE, mark);
        command.current_dir(&invocation.folder).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::end_with_us(&mut command);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {}", invocation.program.display()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.context("the agent has no pipes")?;
        let (input, to_write) = mpsc::unbounded_channel();
        let (found, lines) = mpsc::channel(1);
        tokio::spawn(write(stdin, to_write));
        tokio::spawn(read(stdout, found));
        let stderr = tokio::spawn(last_words(stderr));
        Ok(Agent {
            invocation,
            model: model.into(),
            session,
            session_spend: Spend::default(),
            compacts_at: None,
            price_scale: 1.0,
            has_spoken: false,
            adapter,
            child,
            input: Some(input),
            lines,
            events: VecDeque::new(),
            stderr,
        })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn prompt(&mut self, id: &str, text: String) {
        if self.adapter.is_resident() {
            self.send(wire::prompt(id, &text));
        } else if let Some(input) = self.input.take() {
            input.send(text).ok();
        }
    }

    /// A closed pipe shows as the end of the events.
    pub fn send(&self, message: Value) {
        self.input.iter().for_each(|input| _ = input.send(format!("{message}\n")));
    }

    /// `None` once the process has ended.
    pub async fn next(&mut self) -> Option<Event> {
        while self.events.is_empty() {
            let line = tokio::select! {
                biased;
                line = self.lines.recv() => line,
                // Something that it started may hold the pipe open.
                _ = self.child.wait() => {
                    tokio::time::timeout(Duration::from_millis(100), self.lines.recv()).await.ok().flatten()
                }
            };
            self.events.extend(self.adapter.read(&line?));
        }
        self.events.pop_front()
    }

    pub async fn exit(&mut self) -> Exit {
        let status = tokio::time::timeout(GRACE, self.child.wait()).await.ok().and_then(Result::ok);
        let said = tokio::time::timeout(Duration::from_millis(100), &mut self.stderr).await;
        let said = said.ok().and_then(Result::ok).unwrap_or_default();
        let how = status.map_or("closed its output".into(), |status| format!("ended ({status})"));
        Exit {
            ended: self.adapter.exited(status.and_then(|status| status.code()), &said),
            deliberate: status.is_some_and(|status| status.code() == Some(1)) && !said.is_empty(),
            account: format!("the agent {how} {}", text::one_line(&said, 600)).trim().into(),
        }
    }

    /// Asks the process to end. The caller sweeps up what is left.
    pub async fn terminate(mut self) {
        if let Some(pid) = self.child.id() {
            process::signal(pid, Signal::SIGTERM);
        }
        if tokio::time::timeout(GRACE, self.child.wait()).await.is_err() {
            self.child.kill().await.ok();
        }
    }
}

async fn write(mut stdin: ChildStdin, mut messages: mpsc::UnboundedReceiver<String>) {
    while let Some(message) = messages.recv().await
        && stdin.write_all(message.as_bytes()).await.is_ok()
    {}
}

async fn read(stdout: ChildStdout, found: mpsc::Sender<String>) {
    let mut stdout = BufReader::new(stdout);
    while let Ok(Some(line)) = lines::next(&mut stdout, MAX_LINE_BYTES).await
        && found.send(line).await.is_ok()
    {}
}

async fn last_words(stderr: ChildStderr) -> String {
    let (mut stderr, mut said) = (BufReader::new(stderr), String::new());
    while let Ok(Some(line)) = lines::next(&mut stderr, 2000).await {
        said = text::tail(&format!("{said}\n{line}"), 2000);
    }
    said.trim().into()
}
