//! One turn: get the agent into the right session and model, prompt it, and wait for the result.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use uuid::Uuid;

use super::agent::Agent;
use super::protocol::{Site, Turn};
use super::transcript::Kind;
use super::{Runner, stopped};
use crate::agent::claude::wire::{self, Control};
use crate::agent::{Ended, Event, Invocation, claude};
use crate::engine::{Outcome, Record, TurnEnd};
use crate::host::environment::find_program;
use crate::host::process;

const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
const SHOWN_RESULT_LINES: usize = 6;

/// Why a turn ended other than by its prompt's result.
enum Cut {
    End(TurnEnd),
    Error(anyhow::Error),
}

impl From<anyhow::Error> for Cut {
    fn from(error: anyhow::Error) -> Cut {
        Cut::Error(error)
    }
}

fn unconfirmed(why: String) -> Cut {
    Cut::Error(anyhow!(
        "stopped, because the agent did not confirm its permission profile: {why}. \
         Update Claude Code, and look for managed settings that override midwatch's"
    ))
}

impl Runner {
    pub(super) async fn turn(&mut self, site: &Site, turn: &Turn) -> Result<Option<Outcome>> {
        let heading = turn.prompt.lines().next().unwrap_or_default();
        let who =
            if site.config.agents.scripted.is_some() { "scripted agent" } else { &turn.model };
        self.out.show(Kind::Heading, &format!("{heading} ({who})"));
        let (prompt, told) = (Uuid::new_v4().to_string(), self.told.clone());
        let mut prompted = false;
        let work = async {
            self.make_ready(site, turn).await?;
            self.agent()?.send(wire::prompt(&prompt, &turn.prompt));
            prompted = true;
            self.result_of(&prompt).await
        };
        let overtaken = tokio::select! {
            result = work => match result {
                Ok(end) => return Ok(Some(Outcome::Turn(end))),
                Err(cut) => {
                    self.end_agent().await?;
                    return match cut {
                        Cut::End(end) => Ok(Some(Outcome::Turn(end))),
                        Cut::Error(error) => Err(error),
                    };
                }
            },
            () = tokio::time::sleep(turn.time_limit.unsigned_abs()) => {
                Some(TurnEnd::Failed(format!("the step ran past its time limit of {:#}", turn.time_limit)))
            }
            () = stopped(told) => None,
        };
        // The interrupted turn's result carries its cost, or its report if it had just finished.
        let mut last = None;
        if prompted {
            self.agent()?.send(wire::control("interrupt", Control::Interrupt));
            last = tokio::time::timeout(INTERRUPT_GRACE, self.result_of(&prompt))
                .await
                .ok()
                .and_then(Result::ok);
        }
        self.end_agent().await?;
        Ok(last.filter(|end| matches!(end, TurnEnd::Report(_))).or(overtaken).map(Outcome::Turn))
    }

    fn agent(&mut self) -> Result<&mut Agent> {
        self.agent.as_mut().context("no agent is running")
    }

    async fn make_ready(&mut self, site: &Site, turn: &Turn) -> Result<(), Cut> {
        let invocation = self.invocation(site, turn)?;
        let serves = |agent: &mut Agent| {
            agent.invocation == invocation
                && (turn.session.is_none() || turn.session == agent.session)
                && agent.is_alive()
        };
        if !self.agent.as_mut().is_some_and(serves) {
            return self.start(invocation, turn).await;
        }
        if self.agent()?.model != turn.model {
            self.ask(Control::SetModel(&turn.model)).await?;
            self.agent()?.model = turn.model.clone();
        }
        if turn.session.is_none() {
            let id = Uuid::new_v4().to_string();
            self.agent()?.send(wire::clear(&id));
            while !matches!(self.next_event().await?, Event::Ended(ended) if ended.prompts.contains(&id))
            {
            }
            let agent = self.agent()?;
            (agent.session, agent.session_usd) = (None, 0.0);
        }
        Ok(())
    }

    fn invocation(&self, site: &Site, turn: &Turn) -> Result<Invocation> {
        let (tools, folder, root) = (self.variables(site), self.folder(site), &site.location.root);
        if let Some(scripted) = &site.config.agents.scripted {
            let arguments =
                vec!["scripted-agent".into(), root.join(&scripted.script).display().to_string()];
            let program = process::own_program()?;
            return Ok(Invocation { program, arguments, variables: tools, folder, expected: None });
        }
        let environment = &site.captured.environment;
        let launch = claude::Launch {
            program: find_program(
                &site.config.agents.claude.command,
                &environment.tools,
                root,
                claude::INSTALL,
            )?,
            config: &site.config,
            checks: &turn.checks,
            effort: turn.effort,
            worktree: &self.home.worktree(&self.key),
            folder,
            confinement: &self.confinement(site),
            carried: &site.captured.carried,
            tools,
            provider: &environment.provider,
        };
        launch.invocation()
    }

    async fn start(&mut self, invocation: Invocation, turn: &Turn) -> Result<(), Cut> {
        if self.agent.is_some() {
            self.end_agent().await?;
        }
        let (expected, mark) = (invocation.expected.clone(), process::mark(&self.launch, "agent"));
        let agent =
            self.agent.insert(Agent::spawn(invocation, &turn.model, turn.session.clone(), &mark)?);
        let pid = agent.pid().context("the agent has no pid")?;
        // The agent gets no input until a successor could find it.
        self.spool.record_agent(process::identify(pid))?;
        self.out.record(&Record::AgentStarted { pid })?;
        let settings = self.ask(Control::GetSettings).await?;
        if let Some(expected) = expected {
            expected.confirm_settings(&settings).map_err(unconfirmed)?;
        }
        if turn.session.is_some() {
            self.agent()?.session_usd = wire::session_usd(&self.ask(Control::GetUsage).await?);
        }
        Ok(())
    }

    async fn ask(&mut self, control: Control<'_>) -> Result<Value, Cut> {
        let id = Uuid::new_v4().to_string();
        self.agent()?.send(wire::control(&id, control));
        loop {
            if let Event::Reply { request, answer } = self.next_event().await?
                && request == id
            {
                return Ok(
                    answer.map_err(|error| anyhow!("the agent refused {control:?}: {error}"))?
                );
            }
        }
    }

    /// The next event, unless it is one after which the process is of no more use.
    async fn next_event(&mut self) -> Result<Event, Cut> {
        let agent = self.agent()?;
        match agent.next().await {
            Some(Event::Refused(why)) => Err(anyhow!("the agent refused to start: {why}").into()),
            Some(Event::Ended(Ended { end: TurnEnd::SessionLost, .. })) => {
                Err(Cut::End(TurnEnd::SessionLost))
            }
            Some(event) => {
                agent.has_spoken = true;
                Ok(event)
            }
            None => {
                let exit = agent.exit().await;
                if exit.deliberate && !agent.has_spoken {
                    return Err(anyhow!(exit.account).into());
                }
                self.out.show(Kind::Error, &exit.account);
                Err(Cut::End(TurnEnd::Crashed(exit.account)))
            }
        }
    }

    async fn result_of(&mut self, prompt: &String) -> Result<TurnEnd, Cut> {
        let mut reporting = false;
        loop {
            match self.next_event().await? {
                Event::Began { session, permission_mode, sandbox } => {
                    let agent = self.agent()?;
                    if let Some(expected) = &agent.invocation.expected {
                        expected.confirm_turn(&permission_mode, sandbox).map_err(unconfirmed)?;
                    }
                    agent.session = Some(session.clone());
                    self.out.record(&Record::Session(session))?;
                }
                Event::Said(text) => self.out.show(Kind::Said, &text),
                Event::ToolCall { tool, input } => {
                    reporting = tool == wire::REPORT_TOOL;
                    self.out.show(
                        Kind::Tool,
                        &format!("{} {input}", if reporting { "Report:" } else { &tool }),
                    );
                }
                Event::ToolResult { text, is_error: true } => {
                    self.out.show(Kind::Error, &first_lines(&text))
                }
                Event::ToolResult { text, .. } if !reporting && !text.is_empty() => {
                    self.out.show(Kind::Output, &first_lines(&text));
                }
                Event::Ended(ended) => {
                    self.account_for(&ended)?;
                    if ended.prompts.contains(prompt) {
                        return Ok(ended.end);
                    }
                }
                Event::ToolResult { .. }
                | Event::AsksPermission { .. }
                | Event::Reply { .. }
                | Event::Refused(_) => {}
            }
        }
    }

    fn account_for(&mut self, ended: &Ended) -> Result<()> {
        let agent = self.agent()?;
        let usd = ended.session_usd - agent.session_usd;
        if usd > 0.0 {
            agent.session_usd = ended.session_usd;
            self.out.record(&Record::Spent { usd })?;
        }
        for (tool, input) in ended.denied.iter().cloned() {
            self.out.record(&Record::Denied { tool, input })?;
        }
        Ok(())
    }
}

fn first_lines(text: &str) -> String {
    let mut shown: Vec<String> = text.lines().take(SHOWN_RESULT_LINES).map(String::from).collect();
    let more = text.lines().count() - shown.len();
    shown.extend((more > 0).then(|| format!("… and {}", crate::text::count(more, "more line"))));
    shown.join("\n")
}
