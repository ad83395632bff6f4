//! The tools that act. They run midwatch's own commands, or send the requests that those send.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::envelope::ORCH;
use super::workers::Channel;
use crate::daemon::protocol::ItemAction;
use crate::engine::{Effort, ItemId, Reply};
use crate::host::home::Home;
use crate::host::{process, project};
use crate::problem::Problem;
use crate::store::{ItemView, Store};

/// A tool's failure, in orch's form.
#[derive(Debug)]
pub struct Failure(pub Value);

#[derive(Deserialize, JsonSchema)]
pub struct Spawn {
    /// A kebab-case name for the worker, which is then its handle.
    alias: String,
    /// The project. It is found from `cwd`.
    channel: Option<String>,
    /// A folder of the repository. The worker gets a worktree and a branch of its own.
    cwd: PathBuf,
    /// haiku, sonnet, opus or a model's full id. `pipeline` leaves the choice to each step.
    model: String,
    #[serde(default)]
    task_title: String,
    /// What done means. Required.
    #[serde(default)]
    acceptance: String,
    /// All that the worker must know. It sees nothing of your conversation.
    #[serde(default)]
    context: String,
    /// Rules for this task, besides the project's playbook.
    #[serde(default)]
    playbook: String,
    /// For each attempt at a step.
    timeout_min: Option<u32>,
    /// high, xhigh or max.
    effort: Option<String>,
    /// full, quick or task. The default is the project's.
    pipeline: Option<String>,
    /// A pane of the user's tmux, beside which to show the worker.
    tmux_target_pane: Option<String>,
    /// These three are accepted and not used. midwatch numbers its own tasks.
    #[serde(rename = "activity_id")]
    _activity_id: Option<Value>,
    #[serde(rename = "topic_id")]
    _topic_id: Option<Value>,
    #[serde(rename = "task_n")]
    _task_n: Option<Value>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

pub fn failure(code: &str, message: impl Into<String>) -> Failure {
    Failure(json!({"code": code, "message": message.into()}))
}

fn precondition(warnings: Vec<String>) -> Failure {
    Failure(
        json!({"code": "SPAWN_PRECONDITION_FAILED", "message": "No worker was started.", "warnings": warnings}),
    )
}

impl Spawn {
    /// Returns the project's folder, and whether it is running.
    fn check(&self, home: &Home) -> Result<(PathBuf, bool)> {
        if self.effort.as_deref().is_some_and(|effort| effort.parse::<Effort>().is_err()) {
            bail!(failure("INVALID_EFFORT", "use high, xhigh or max"));
        }
        if !["haiku", "sonnet", "opus", "fable", "claude", "pipeline"]
            .iter()
            .any(|name| self.model.contains(name))
        {
            bail!(failure(
                "INVALID_MODEL",
                "use haiku, sonnet, opus, a model's full id, or pipeline"
            ));
        }
        let folder = self.cwd.canonicalize().ok();
        let (root, store) =
            (folder.as_deref().and_then(project::root_of), Store::view(&home.database())?);
        let (projects, mut warnings) = (store.projects()?, Vec::new());
        let known = projects.iter().find(|project| Some(&*project.location.root) == root);
        let named = self.channel.as_ref().and_then(|channel| {
            projects.iter().find(|project| super::mcp::is_called(project, channel))
        });
        warnings.extend(crate::config::tasks::alias(&self.alias).err());
        warnings.extend(
            root.is_none()
                .then(|| format!("{} is not a folder in a git repository", self.cwd.display())),
        );
        warnings.extend(
            named.filter(|named| root.is_some_and(|root| root != named.location.root)).map(
                |named| {
                    format!(
                        "that channel is {}, which does not hold cwd",
                        named.location.root.display()
                    )
                },
            ),
        );
        warnings.extend(
            [(&self.task_title, "task_title"), (&self.acceptance, "acceptance")]
                .iter()
                .filter(|(text, _)| text.trim().is_empty())
                .map(|(_, name)| format!("{name} is required")),
        );
        if let Some(view) = known
            .map(|project| store.item_with_alias(project.id, &self.alias))
            .transpose()?
            .flatten()
        {
            warnings.extend(
                (!ItemView::FINISHED.contains(&&*view.status)).then(|| {
                    format!("the alias is in use by {}, which is {}", view.id, view.status)
                }),
            );
        }
        match root.filter(|_| warnings.is_empty()) {
            Some(root) => Ok((
                root.into(),
                known.is_some_and(|project| {
                    !matches!(
                        project.run.mode,
                        crate::engine::Mode::Idle | crate::engine::Mode::Stopped
                    )
                }),
            )),
            None => bail!(precondition(warnings)),
        }
    }

    pub async fn run(self, home: &Home) -> Result<Value> {
        let (root, has_run) = self.check(home)?;
        // A run that is going on, or is paused, keeps its own terms.
        let start = if has_run { "add - --json" } else { "run - --json --bounded --detach" };
        let options = [
            ("alias", Some(self.alias.clone())),
            ("accept", Some(self.acceptance)),
            ("model", Some(self.model).filter(|model| model != "pipeline")),
            ("effort", self.effort),
            ("pipeline", self.pipeline),
            ("timeout", self.timeout_min.map(|minutes| format!("{minutes}m"))),
        ];
        let options =
            options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let arguments: Vec<String> = start.split(' ').map(String::from).chain(options).collect();
        let task = [self.task_title, self.context, self.playbook].join("\n\n");
        let output = process::run_self(home, &root, &arguments, task.trim()).await?;
        if !output.status.success() {
            bail!(precondition(
                String::from_utf8_lossy(&output.stderr)
                    .lines()
                    .filter(|line| !line.starts_with("Trying the base"))
                    .map(String::from)
                    .collect()
            ));
        }
        let mut spawned = spawned(home, &root, &self.alias)?;
        // A bounded run may have ended between the look at it and the `add`.
        if has_run && spawned["project_state"] == "idle" {
            process::run_self(home, &root, &["run", "--bounded", "--detach"].map(String::from), "")
                .await?;
            spawned = self::spawned(home, &root, &self.alias)?;
        }
        if let Some(pane) = self.tmux_target_pane {
            let arguments = [
                "attach".into(),
                spawned["term_ref"].as_str().unwrap_or_default().into(),
                "--split".into(),
                format!("--beside={pane}"),
            ];
            process::run_self(home, &root, &arguments, "").await?;
        }
        Ok(spawned)
    }
}

fn spawned(home: &Home, root: &Path, alias: &str) -> Result<Value> {
    let store = Store::view(&home.database())?;
    let channel = super::mcp::channel(home, &store, root.to_str())?;
    let Some(item) = channel.find(alias)?.map(|view| store.item(view.id)).transpose()?.flatten()
    else {
        bail!("the item was not stored")
    };
    let folder = crate::runner::protocol::Captured::load(home, root)?
        .queue_dir
        .unwrap_or_else(|| channel.project.location.views());
    Ok(json!({
        "term_ref": item.id, "task": super::task_name(item.id), "task_file": super::files::task_file(&folder.join("tasks"), &item),
        "spawning": "ok", "alias": alias, "channel": channel.code(), "project_state": channel.project.run.mode.name(),
    }))
}

/// What a command's envelope asks for. With `None`, it is so already.
pub fn action(
    channel: &Channel,
    sender: &str,
    body: &Value,
) -> Result<(ItemId, Option<ItemAction>)> {
    let invalid = |message: &str| failure("INVALID_MESSAGE", message);
    if body["v"] != 1
        || body["kind"] != "command"
        || sender != ORCH
        || body["from"].as_str().is_some_and(|from| from != sender)
    {
        bail!(invalid(
            r#"send {"v": 1, "kind": "command", "from": "orch", "to": HANDLE, "data": {"type": …}}, with the handle `orch`"#
        ));
    }
    let Some(view) = body["to"].as_str().map(|to| channel.find(to)).transpose()?.flatten() else {
        bail!(invalid("`to` names no worker of this channel"))
    };
    if body["task"].as_str().is_some_and(|task| task != super::task_name(view.id)) {
        bail!(invalid("`task` is not the task of the worker that `to` names"));
    }
    let (data, is_finished) = (&body["data"], ItemView::FINISHED.contains(&&*view.status));
    let action = match (
        data["type"].as_str().unwrap_or_default(),
        data["answer"].as_str().filter(|text| !text.trim().is_empty()),
    ) {
        // The spawn has assigned it. Anything more that this says is passed on.
        ("assign", _) => {
            let task = channel
                .store
                .item(view.id)?
                .map(|item| format!("{}{:?}", item.spec.task, item.spec.accept))
                .unwrap_or_default();
            let news: Vec<_> = ["acceptance", "context", "playbook"]
                .iter()
                .filter_map(|key| data[key].as_str())
                .filter(|text| !task.contains(text.trim()))
                .collect();
            (!news.is_empty()).then(|| ItemAction::Say(news.join("\n\n")))
        }
        ("close", _) => close(&view),
        ("cancel", _) => Some(ItemAction::Cancel),
        ("ping", _) => Some(ItemAction::Ping(data["nonce"].as_str().unwrap_or_default().into())),
        ("answer", None) if data["escalate"] == true => None,
        // Revising would set it going, which is a person's to do.
        ("answer", Some(_))
            if view.status == "waiting" && view.question.is_none()
                || view.status == "cancelled" =>
        {
            bail!(Problem::new(
                format!("{} needs the user", view.id),
                view.next.unwrap_or_else(|| "ask them".into())
            ))
        }
        ("answer", Some(text)) if view.question.is_some() => {
            Some(ItemAction::Reply(Reply::Answer(text.into())))
        }
        ("answer", Some(text)) if is_finished => Some(ItemAction::Revise(text.into())),
        ("answer", Some(text)) => Some(ItemAction::Say(text.into())),
        _ => bail!(invalid(
            "`data.type` is assign, close, cancel, ping, or answer with `answer` or `escalate`"
        )),
    };
    Ok((view.id, action))
}

/// Unfinished work is saved and paused. A worker at rest has closed by itself.
pub fn close(view: &ItemView) -> Option<ItemAction> {
    ["queued", "running"].contains(&&*view.status).then_some(ItemAction::Pause)
}

/// `recover --json`, by orch's names.
pub fn recovery(found: &Value, dry_run: bool) -> Value {
    let names = [
        ("ghost_active", "ghost"),
        ("pending_spawn", "pending_spawn"),
        ("stalled_done", "finished_but_alive"),
        ("orphans", "orphan"),
    ];
    let of_kind = |kind: &str| {
        found["detected"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|finding| finding["kind"] == kind)
            .cloned()
            .collect::<Value>()
    };
    let detected: Value = names.into_iter().map(|(name, kind)| (name, of_kind(kind))).collect();
    json!({"detected": detected, "applied": {"queue_updates": found["applied"], "pings_sent": []}, "warnings": found["warnings"], "dry_run": dry_run})
}
