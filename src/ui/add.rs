//! `add`, and the queueing that `run` shares with it.

use std::sync::Arc;

use anyhow::Result;

use super::arguments::{Add, TaskOptions};
use super::place::{Configured, Place};
use super::print_json;
use crate::config;
use crate::config::tasks::{self, MAX_TASK_BYTES, Task};
use crate::daemon::client;
use crate::daemon::protocol::{Addition, Request};
use crate::engine::Pipeline;

pub async fn add(place: &Place, arguments: Add) -> Result<()> {
    let task = read_task(arguments.task)?;
    let project = Configured::find(&place.folder).await?;
    let request = request(&project, vec![task], arguments.options)?;
    for id in client::request(&place.home, &request).await?.added {
        if arguments.json {
            print_json(&serde_json::json!({"id": id}))?;
        } else {
            say!("{id}");
        }
    }
    if console::user_attended_stderr()
        && !place.require_project(&place.store()?)?.run.mode.is_running()
    {
        eprintln!("Queued. Start work with: midwatch run --bounded");
    }
    Ok(())
}

pub fn read_task(argument: String) -> Result<Task> {
    if argument != "-" {
        return Ok(Task::plain(argument));
    }
    Ok(Task::plain(config::read_limited(std::io::stdin(), "the task on stdin", MAX_TASK_BYTES)?))
}

/// Checks every task before any is queued. Flags fill in what a task does not say itself.
pub fn request(project: &Configured, tasks: Vec<Task>, options: TaskOptions) -> Result<Request> {
    let TaskOptions { accept, check, after, priority, pipeline, model, effort, timeout } = options;
    let after = after.map(String::from);
    let defaults = Task {
        accept,
        check,
        after,
        priority,
        pipeline,
        model,
        effort,
        timeout,
        ..Task::default()
    };
    let tasks: Vec<Task> = tasks.into_iter().map(|task| task.or(&defaults)).collect();
    let (mut pipelines, mut items) = (Vec::<Arc<Pipeline>>::new(), Vec::new());
    for (after, task) in tasks::dependencies(&tasks)?.into_iter().zip(tasks) {
        let name = task.pipeline.as_ref().unwrap_or(&project.config.pipeline);
        let pipeline =
            pipelines.iter().position(|known| known.name == *name).unwrap_or(pipelines.len());
        if pipeline == pipelines.len() {
            pipelines.push(Arc::new(project.config.build_pipeline(name)?));
        }
        items.push(Addition { spec: task.into_spec()?, pipeline, after });
    }
    Ok(Request::Add { project: project.registration.clone(), pipelines, items })
}
