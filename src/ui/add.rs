//! `add`, and the queueing that `run` shares with it.

use std::sync::Arc;

use anyhow::Result;

use super::arguments::{Add, TaskOptions};
use super::place::{Configured, Place};

use super::print_json;
use crate::config::tasks::{self, MAX_TASK_BYTES, Task};
use crate::daemon::client;
use crate::daemon::protocol::{Accepted, Addition, Request};
use crate::engine::Pipeline;
use crate::remote::github::{Fault, GitHub, IssueName, Trust};

use crate::host::environment;
use crate::problem::Problem;
use crate::{config, errands, secrets};

pub async fn add(place: &Place, arguments: Add) -> Result<()> {
    let tasks = vec![read_task(arguments.task)?];
    let project = Configured::find(&place.folder).await?;
    let tasks = with_issues(place, &project, tasks, &[], None).await?;
    let accepted = send(place, &request(&project, tasks, arguments.options)?).await?;
    for id in accepted.added.iter().chain(&accepted.known) {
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
    Ok(Task::plain(config::read_limited(std::io::stdin(), "the text on stdin", MAX_TASK_BYTES)?))
}

/// Fetches each task that only names an issue, and adds the `named` and the labelled ones.
pub async fn with_issues(
    place: &Place,
    project: &Configured,
    mut tasks: Vec<Task>,
    named: &[IssueName],
    label: Option<&str>,
) -> Result<Vec<Task>> {
    let in_tasks: Vec<_> = tasks.iter().map(|task| IssueName::in_task(&task.task)).collect();
    if in_tasks.iter().all(Option::is_none) && named.is_empty() && label.is_none() {
        return Ok(tasks);
    }
    let config = &project.config;
    let site = project.site_here(&place.home);
    let (github, trust) = (GitHub::of(&site).await?, Trust(&config.github.trust));
    let fetch = async {
        for (task, name) in tasks.iter_mut().zip(in_tasks) {
            if let Some(name) = name {
                let issue = github.named_issue(&name, &trust).await?;
                (task.task, task.origin) = (issue.task, issue.origin);
            }
        }
        for name in named {
            tasks.push(github.named_issue(name, &trust).await?);
        }
        if let Some(label) = label {
            let found = github
                .labelled_issues(label, &trust, |_| true)
                .await
                .map_err(Fault::into_problem)?;
            if found.is_empty() {
                eprintln!("No open issue of {} has the label {label:?}.", github.repository);
            }
            tasks.extend(found);
        }
        anyhow::Ok(())
    };
    let (checked, fetched) = tokio::join!(errands::check_github(&site, true), fetch);
    checked.and(fetched).map(|()| tasks)
}

/// Checks every task before any is queued. Flags fill in what a task does not say itself.
pub fn request(project: &Configured, tasks: Vec<Task>, options: TaskOptions) -> Result<Request> {
    let defaults = Task {
        accept: options.accept,
        check: options.check,
        after: options.after.map(String::from),
        priority: options.priority,
        pipeline: options.pipeline,
        model: options.model,
        effort: options.effort,
        timeout: options.timeout,
        skip: options.skip,
        only: options.only,
        stop_after_plan: options.stop_after_plan,
        alias: options.alias,
        scope: options.scope,
        max_diff: options.max_diff,
        fails_first: options.fails_first,
        role: options.role,
        ..Task::default()
    };
    let tasks: Vec<Task> = tasks.into_iter().map(|task| task.or(&defaults)).collect();
    refuse_secrets(project, &tasks)?;
    let (mut pipelines, mut positions, mut items) =
        (Vec::<Arc<Pipeline>>::new(), std::collections::BTreeMap::new(), Vec::new());
    for (after, task) in tasks::dependencies(&tasks)?.into_iter().zip(tasks) {
        let role = task.role.as_ref().map(|role| project.config.role_pipeline(role)).transpose()?;
        let name = role
            .as_ref()
            .map(|role| &role.name)
            .or(task.pipeline.as_ref())
            .unwrap_or(&project.config.pipeline)
            .clone();
        if role.is_none() {
            project.location().require_git()?;
        }
        anyhow::ensure!(
            role.is_none() || after.is_none(),
            Problem::new("a role takes its messages in order", "leave `after` out")
        );
        let pipeline =
            *positions.entry((name.clone(), task.fails_first.clone())).or_insert(pipelines.len());
        if pipeline == pipelines.len() {
            let plain = role.map_or_else(|| project.config.build_pipeline(&name), Ok)?;
            pipelines.push(Arc::new(
                task.fails_first
                    .iter()
                    .try_fold(plain, |plain, test| config::with_red_step(plain, test))?,
            ));
        }
        items.push(Addition { spec: task.into_spec(&pipelines[pipeline])?, pipeline, after });
    }
    Ok(Request::Add { project: project.registration.clone(), pipelines, items })
}

/// A task is quoted in a branch name, a pull request and every view. An issue is on GitHub already.
fn refuse_secrets(project: &Configured, tasks: &[Task]) -> Result<(), Problem> {
    let mut known = project.config.copied_secrets(&project.location().root);
    for (name, value) in environment::current().iter().chain(&project.config.env) {
        known.extend(secrets::in_variable(name, value));
    }
    let is_clean = |task: &&Task| known.iter().all(|secret| !task.task.contains(secret));
    let Some(task) = tasks.iter().filter(|task| task.origin.is_none()).find(|task| !is_clean(task))
    else {
        return Ok(());
    };
    let title = crate::engine::task::title(&secrets::redacted(&task.task, &known));
    Err(Problem::new(
        format!("the task {title:?} holds one of your secrets, which would be published with it"),
        "name its variable instead",
    ))
}

/// Says which of the issues were queued before.
pub async fn send(place: &Place, request: &Request) -> Result<Accepted> {
    let accepted = client::request(&place.home, request).await?;
    for id in accepted.known.iter().take(10) {
        let Some(view) = place.store()?.item_view(*id)? else { continue };
        eprintln!(
            "Issue #{} is not queued again: it is {id}, which is {}.",
            view.issue.unwrap_or_default(),
            view.status
        );
    }
    if accepted.known.len() > 10 {
        eprintln!("The same goes for {} more.", accepted.known.len() - 10);
    }
    Ok(accepted)
}
