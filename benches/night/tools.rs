//! How each tool is set up, started and kept going. A peer runs unconfined, as it does by default.

use serde_json::{Value, json};

use super::model::{PATIENCE, TASKS, prompt};
use crate::support::world::{World, tools_folder, write};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tool {
    Midwatch,
    Ralph,
    Loop,
}

/// At its best, each tool takes all tasks at once, and runs a task's test before it calls it done.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SetUp {
    OneWorker,
    Best,
}

/// What `ralph init --backend claude` sets.
const RALPH: &str = "cli: {backend: claude}\nevent_loop: {completion_promise: LOOP_COMPLETE, max_iterations: 100}\n";
const RALPH_GATE: &str = "hooks: {enabled: true, events: {pre.loop.complete: [{name: test, command: [sh, -c, 'sh tests/$TASK.sh'], on_error: block}]}}\n";

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Tool::Midwatch => "midwatch",
            Tool::Ralph => "ralph-orchestrator",
            Tool::Loop => "shell loop",
        }
    }

    /// In seconds, after a limit's reset.
    pub fn padding(self, set_up: SetUp) -> f64 {
        if (self, set_up) == (Tool::Midwatch, SetUp::OneWorker) { 15.0 } else { 0.0 }
    }

    pub fn prepare(self, world: &mut World, set_up: SetUp) {
        let is_best = set_up == SetUp::Best;
        if self == Tool::Midwatch {
            let workers = if is_best {
                "workers: 12\nparallel_checks: 12\nbudget: {cooldown_padding: 0s}"
            } else {
                "workers: 1"
            };
            write(
                &world.repo.join("midwatch.yaml"),
                &format!("pipeline: task\ntimeouts: {{silence: {PATIENCE}s}}\n{workers}\n"),
            );
            let tasks: Value = TASKS
                .map(|task| json!({"task": prompt(task), "check": format!("sh tests/{task}.sh")}))
                .collect();
            return write(&world.root.join("tasks.yaml"), &tasks.to_string());
        }
        world.set("CLAUDE_CODE_RETRY_WATCHDOG", 1);
        world.set("API_TIMEOUT_MS", PATIENCE * 1000);
        world.set("IS_SANDBOX", 1);
        let agent = r#"claude -p "$PROMPT" --dangerously-skip-permissions </dev/null"#;
        let one = match self {
            Tool::Ralph => {
                write(
                    &world.repo.join("ralph.yml"),
                    &(RALPH.to_owned() + if is_best { RALPH_GATE } else { "" }),
                );
                format!(
                    r#"exec '{}' run --no-tui --no-auto-merge -p "$PROMPT""#,
                    tools_folder().join("ralph/bin/ralph").display()
                )
            }
            _ if is_best => format!(
                "test -d ../$TASK || flock ../lock git worktree add -q ../$TASK; cd ../$TASK\nuntil {agent} && sh tests/$TASK.sh; do :; done"
            ),
            _ => format!("until {agent}; do :; done"),
        };
        write(&world.root.join("one.sh"), &one);
    }

    /// Returns the tasks that it calls done.
    pub fn work(self, world: &World, set_up: SetUp) -> Vec<u32> {
        if self == Tool::Midwatch {
            let ran = world.midwatch(&["run", "--file", "../tasks.yaml", "--bounded", "--json"]);
            let items = ran.out.parse::<Value>().unwrap()["items"].take();
            return TASKS
                .filter(|task| items[(task - TASKS.start) as usize]["status"] == "done")
                .collect();
        }
        let joint = if set_up == SetUp::Best { "&" } else { ";" };
        let each = |task| {
            format!(
                "(export TASK={task} PROMPT='{}'; until sh ../one.sh >>../log 2>&1; do :; done; echo {task}) {joint}\n",
                prompt(task)
            )
        };
        world
            .sh(&(TASKS.map(each).collect::<String>() + "wait"))
            .lines()
            .map(|task| task.parse().unwrap())
            .collect()
    }

    /// midwatch's daemon, or the peer's process that started this agent.
    pub fn supervisor(self, home: &std::path::Path, agent: &Value) -> Value {
        let read = |path| std::fs::read_to_string(path).unwrap();
        match self {
            Tool::Midwatch => read(home.join("state/daemon.lock")).trim().parse().unwrap(),
            _ => read(format!("/proc/{agent}/status").into())
                .lines()
                .find_map(|line| line.strip_prefix("PPid:"))
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
        }
    }
}
