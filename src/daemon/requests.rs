//! Turns a command's request into the engine's input, and a refusal into a message.

use anyhow::Result;

use super::protocol::{self, Accepted, ItemAction, ProjectAction, Registration, Request, Response};
use super::{Daemon, Project};
use crate::config::Config;
use crate::config::tasks::MAX_TASK_BYTES;
use crate::engine::{Command, Input, Mode, NewItem, PausedBy, ProjectId, Refusal, Reply, Status};
use crate::host::files;
use crate::host::home::ItemKey;
use crate::problem::Problem;
use crate::runner::protocol::{Captured, Site};

impl Daemon {
    pub(super) fn request(&mut self, request: Request) -> Result<Response> {
        // A command that lost its answer sends the same request again.
        if let Request::Add { items, .. } = &request {
            let repeated =
                items.iter().filter_map(|item| self.store.id_of(item.spec.uuid).transpose());
            let added: Vec<_> = repeated.collect::<Result<_>>()?;
            if !added.is_empty() {
                return Ok(Ok(Accepted { added, ..Accepted::default() }));
            }
        }
        if let Request::Fire(project, firing) = &request
            && let Some(id) = self.store.id_of_source(*project, &firing.key)?
        {
            return Ok(Ok(Accepted { known: vec![id], ..Accepted::default() }));
        }
        // `take` holds the item's lock for as long as a person is in its session.
        if let Request::Item { id, .. } = &request
            && let Some(item) = self.state.items.get(id).filter(|item| {
                item.status == Status::Paused(PausedBy::Take) && item.worker.is_none()
            })
            && files::try_lock(&self.home.item_lock(&ItemKey::of(item)))
                .is_ok_and(|lock| lock.is_none())
        {
            return Ok(Err(Problem::new(
                format!("{id} has been taken, in another terminal"),
                "exit that session, and it goes on",
            )));
        }
        let mut command = match self.command(request) {
            Ok(Some(command)) => command,
            Ok(None) => return Ok(Ok(Accepted::default())),
            Err(error) => return error.downcast::<Problem>().map(Err),
        };
        let known = match &mut command {
            Command::Add { project, items } => {
                self.drop_known(*project, items, |item| &item.spec)?
            }
            Command::Import(project, import) => {
                self.drop_known(*project, &mut import.items, |item| &item.spec)?
            }
            _ => Vec::new(),
        };
        let applied = self.apply(Input::Command(command))?;
        Ok(applied
            .map(|changes| Accepted { added: changes.added, known, ..Accepted::default() })
            .map_err(explain))
    }

    fn command(&mut self, request: Request) -> Result<Option<Command>> {
        if self.shutting_down && !matches!(request, Request::Shutdown) {
            return Err(Problem::new(
                "the daemon is stopping",
                "run the command again in a moment",
            )
            .into());
        }
        Ok(Some(match request {
            Request::Add { project, pipelines, items } => {
                let new = |item: protocol::Addition| NewItem {
                    spec: item.spec,
                    pipeline: pipelines[item.pipeline].clone(),
                    after: item.after,
                };
                Command::Add {
                    project: self.register(project)?,
                    items: items.into_iter().map(new).collect(),
                }
            }
            Request::Import { project, import } => Command::Import(self.register(project)?, import),
            Request::Project { project, action } => {
                let project = self.register(project)?;
                self.reload_captured(project)?;
                match action {
                    ProjectAction::Start { bounded, deadline, red, label } => {
                        self.handle(Input::Command(Command::Label(project, label)))?;
                        self.handle(Input::Command(Command::Red(project, red)))?;
                        Command::Start { project, bounded, deadline }
                    }
                    ProjectAction::Resume => Command::ResumeProject(project),
                    ProjectAction::Refresh => return Ok(None),
                }
            }
            Request::Hold { project, stop: true } => Command::Stop(project),
            Request::Hold { project, stop: false } => Command::PauseProject(project),
            Request::Item {
                action:
                    ItemAction::Say(text)
                    | ItemAction::Revise(text)
                    | ItemAction::Reply(Reply::Answer(text))
                    | ItemAction::ReplyTo(_, Reply::Answer(text)),
                ..
            } if text.trim().is_empty() || text.len() > MAX_TASK_BYTES as usize => {
                return Err(Problem::new(
                    "the text is empty, or over 2 MiB",
                    "say it in a few words",
                )
                .into());
            }
            Request::Item { id, action } => match action {
                ItemAction::ReplyTo(read, _)
                    if self.state.items.get(&id).and_then(|item| item.status.reason()) != read =>
                {
                    return Err(Problem::new(
                        format!("{id} no longer asks what you read, so it was told nothing"),
                        format!("see where it is: midwatch status {id}"),
                    )
                    .into());
                }
                ItemAction::Reply(reply) | ItemAction::ReplyTo(_, reply) => {
                    Command::Reply(id, reply)
                }
                ItemAction::HandBack => Command::HandBack(id),
                ItemAction::Say(text) => Command::Say(id, text),
                ItemAction::Ping(nonce) => Command::Ping(id, nonce),
                ItemAction::Take => Command::Take(id),
                ItemAction::Pause => Command::Pause(id),
                ItemAction::Resume => Command::Resume(id),
                ItemAction::Retry { usd } => Command::Retry { item: id, usd },
                ItemAction::Cancel => Command::Cancel(id),
                ItemAction::Revise(request) => Command::Revise(id, request),
                ItemAction::Discard => Command::Discard(id),
            },
            Request::Shutdown => {
                self.shutting_down = true;
                let active = self
                    .state
                    .projects
                    .iter()
                    .filter(|(_, project)| project.run.mode != Mode::Idle);
                for project in active.map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.handle(Input::Command(Command::Stop(project)))?;
                }
                return Ok(None);
            }
            Request::Fire(project, firing) => Command::Fire(project, firing),
            Request::Trouble(project, text) => {
                return self.handle(Input::Trouble { project, text }).map(|()| None);
            }
            Request::Merge(ids) => Command::Merge(ids),
            Request::Reconcile => return self.adopt().map(|()| None),
            Request::Collected(ids) => {
                return ids
                    .into_iter()
                    .try_for_each(|id| self.handle(Input::Collected(id)))
                    .map(|()| None);
            }
            Request::Watch | Request::SelfTest { .. } => return Ok(None),
        }))
    }

    /// Finds or adds the project, and takes the config that the command saw.
    fn register(
        &mut self,
        Registration { location, config: text }: Registration,
    ) -> Result<ProjectId> {
        let known =
            self.projects.iter().find(|(_, project)| project.site.location.root == location.root);
        let (id, captured) = match known {
            Some((id, project))
                if project.config_text == text && project.site.location == location =>
            {
                return Ok(*id);
            }
            Some((id, project)) => (*id, project.site.captured.clone()),
            None => (
                ProjectId(self.projects.keys().last().map_or(1, |last| last.0 + 1)),
                Captured::default(),
            ),
        };
        let config = Config::parse(&text, &location.root)?;
        let site = Site { location, config, captured, slot: 0, role: None };
        let policy = site.policy();
        let listener = self.projects.remove(&id).and_then(|project| project.listener);
        self.projects.insert(id, Project { site, config_text: text, broken: None, listener });
        self.handle(Input::Configured { project: id, policy: policy.into() })?;
        Ok(id)
    }

    /// A command that sets work going has just captured the user's environment again.
    fn reload_captured(&mut self, id: ProjectId) -> Result<()> {
        let Some(project) = self.projects.get_mut(&id) else { return Ok(()) };
        project.site.captured = Captured::load(&self.home, &project.site.location.root)?;
        match project.site.policy() {
            policy if policy == self.state.projects[&id].policy => self.tend_listeners(),
            policy => self.handle(Input::Configured { project: id, policy: policy.into() }),
        }
    }
}

fn explain(refusal: Refusal) -> Problem {
    match refusal {
        Refusal::Unknown(id) => protocol::unknown_item(id),
        Refusal::NotRunning => Problem::new("the project is not running", "start it: midwatch run"),
        Refusal::Settled(id) => {
            Problem::new("that question is no longer open", format!("see midwatch status {id}"))
        }
        Refusal::NoTrigger => {
            Problem::new("that trigger has just been removed", "see `triggers` in midwatch.yaml")
        }
        Refusal::NoReceiver => Problem::new(
            "there is no router to pick a role",
            "begin the message with @ and a role's name",
        ),
        Refusal::PullIsOver(id) => Problem::new(
            format!("the pull request of {id} is closed or merged"),
            format!("reopen it and `midwatch retry {id}`, or queue a new task"),
        ),
        Refusal::WrongReply { item, is_approval: true } => Problem::new(
            format!("{item} asks for an approval, which only a person can give"),
            format!("midwatch approve {item}, or midwatch deny {item}"),
        ),
        Refusal::WrongReply { item, is_approval: false } => Problem::new(
            format!("{item} waits for an answer"),
            format!("midwatch answer {item} \"…\""),
        ),
        Refusal::OtherProject(id) => Problem::new(
            format!("{id} belongs to another project, so nothing here can build on its branch"),
            "use an id from `midwatch status` in this project",
        ),
        Refusal::Dependency { item, on } => Problem::new(
            format!("{item} is waiting for {on}, which did not finish"),
            format!("run `midwatch retry {on}`, or `midwatch cancel {item}`"),
        ),
        Refusal::OverBudget { item, spent } => Problem::new(
            format!("{item} has spent ${spent:.2}, so that budget leaves it nothing"),
            format!("give a larger total: midwatch retry {item} --usd {}", (spent * 2.0).ceil()),
        ),
        Refusal::WrongStatus { item, status, verb } => {
            let hint = match status {
                "paused" => format!("set it going: midwatch resume {item}"),
                "failed" | "cancelled" | "stalled" => {
                    format!("set it going: midwatch retry {item}")
                }
                "done" => format!("to change it: midwatch revise {item} \"…\""),
                "a finished message" => "send another: midwatch add --role NAME \"…\"".into(),
                "merged" | "finished for good" => {
                    "queue the change as a new task: midwatch add \"…\"".into()
                }
                _ => format!("see where it is: midwatch status {item}"),
            };
            Problem::new(format!("{item} is {status}, so it cannot be {verb}"), hint)
        }
    }
}
