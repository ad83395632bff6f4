//! Gets an agent into the session, model and settings that a turn needs.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use uuid::Uuid;

use super::Runner;
use super::agent::Agent;
use super::protocol::{Site, Turn};
use super::watch::Watch;
use crate::agent::claude::wire::{self, Control};
use crate::agent::{Adapter, Ended, Event, Invocation, claude, other};
use crate::engine::{Cause, Outage, Record, Spend, TurnEnd};
use crate::host::environment::{self, find_program};
use crate::host::sandbox::Network;
use crate::host::{files, process};

/// Why a turn ends other than by its prompt's result.
pub(super) enum Cut {
    /// The agent is at work and must be stopped. With no ending, the runner itself is stopping.
    Interrupt(Option<TurnEnd>),
    End(TurnEnd),
    Error(anyhow::Error),
}

impl From<anyhow::Error> for Cut {
    fn from(error: anyhow::Error) -> Cut {
        Cut::Error(error)
    }
}

pub(super) fn unconfirmed(why: String) -> Cut {
    Cut::Error(anyhow!(
        "stopped, because the agent did not confirm its permission profile: {why}. \
         Update Claude Code, and look for managed settings that override midwatch's"
    ))
}

impl Runner {
    pub(super) fn agent(&mut self) -> Result<&mut Agent> {
        self.agent.as_mut().context("no agent is running")
    }

    /// Returns the prompt as that agent needs it.
    pub(super) async fn start_other(&mut self, site: &Site, turn: &Turn) -> Result<String, Cut> {
        let started = async {
            let private = self.home.agents().join(&self.key.0).join(turn.agent.name());
            files::create_private_dir(&private)?;
            let launch = other::Launch {
                agent: turn.agent,
                config: &site.config,
                root: &site.location.root,
                worktree: self.home.worktree(&self.key),
                folder: self.folder(site),
                private,
                confinement: self.confinement(site, Network::Closed),
                tools: self.variables(site),
                login: site.captured.agents.get(&turn.agent).context("it has no login")?,
                session: turn.session.as_ref(),
                effort: turn.effort,
                prompt: &turn.prompt,
            };
            let other::Start { invocation, adapter, prompt } = launch.start()?;
            self.spawn_agent(invocation, adapter, turn).await.map(|()| prompt)
        };
        started.await.map_err(|error| {
            Cut::End(TurnEnd::Unavailable(Outage {
                agent: turn.agent,
                cause: Cause::Unusable,
                resets: None,
                model: None,
                message: format!("{error:#}"),
            }))
        })
    }

    pub(super) async fn make_ready(
        &mut self,
        site: &Site,
        turn: &Turn,
        watch: &mut Watch<'_>,
    ) -> Result<(), Cut> {
        let invocation = self.invocation(site, turn)?;
        let serves = |agent: &mut Agent| {
            agent.invocation == invocation
                && (turn.session.is_none() || turn.session == agent.session)
                && agent.is_alive()
        };
        if !self.agent.as_mut().is_some_and(serves) {
            return self.start(invocation, turn, watch).await;
        }
        if self.agent()?.model != turn.model {
            self.ask(Control::SetModel(&turn.model), watch).await?;
            let agent = self.agent()?;
            (agent.model, agent.compacts_at, agent.price_scale) = (turn.model.clone(), None, 1.0);
        }
        if turn.session.is_none() {
            let id = Uuid::new_v4().to_string();
            self.agent()?.send(wire::clear(&id));
            while !matches!(self.next_event(watch).await?, Event::Ended(ended) if ended.prompts.contains(&id))
            {
            }
            let agent = self.agent()?;
            (agent.session, agent.session_spend) = (None, Spend::default());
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
            may_leave_sandbox: turn.grant.as_ref().is_some_and(|call| call.outside_sandbox),
            workspaces: self.workspaces(site),
            role: self
                .role_instructions(site)?
                .map(|instructions| claude::Standing { instructions, project: root }),
            folder,
            confinement: &self.confinement(site, Network::Closed),
            carried: &site.captured.carried,
            tools,
            provider: &environment.provider,
        };
        launch.invocation()
    }

    async fn start(
        &mut self,
        invocation: Invocation,
        turn: &Turn,
        watch: &mut Watch<'_>,
    ) -> Result<(), Cut> {
        let (expected, reader) = (
            invocation.expected.clone(),
            wire::Reader::new(environment::zone(&invocation.variables)),
        );
        self.spawn_agent(invocation, Box::new(reader), turn).await?;
        let settings = self.ask(Control::GetSettings, watch).await?;
        if let Some(expected) = expected {
            expected.confirm_settings(&settings).map_err(unconfirmed)?;
        }
        if turn.session.is_some() {
            self.agent()?.session_spend =
                wire::session_spend(&self.ask(Control::GetUsage, watch).await?);
        }
        Ok(())
    }

    async fn spawn_agent(
        &mut self,
        invocation: Invocation,
        adapter: Box<dyn Adapter>,
        turn: &Turn,
    ) -> Result<()> {
        if self.agent.is_some() {
            self.end_agent().await?;
        }
        let agent = self.agent.insert(Agent::spawn(
            invocation,
            adapter,
            turn,
            &process::mark(&self.launch, "agent"),
        )?);
        let pid = agent.pid().context("the agent has no pid")?;
        // The agent gets no input until a successor could find it.
        self.spool.record_agent(process::identify(pid))?;
        self.out.record(&Record::AgentStarted { pid })
    }

    async fn ask(&mut self, control: Control<'_>, watch: &mut Watch<'_>) -> Result<Value, Cut> {
        let id = Uuid::new_v4().to_string();
        self.agent()?.send(wire::control(&id, control));
        loop {
            if let Event::Reply { request, answer } = self.next_event(watch).await?
                && request == id
            {
                return Ok(
                    answer.map_err(|error| anyhow!("the agent refused {control:?}: {error}"))?
                );
            }
        }
    }

    /// The next event, unless it is one after which the process is of no more use.
    pub(super) async fn next_event(&mut self, watch: &mut Watch<'_>) -> Result<Event, Cut> {
        let agent = self.agent()?;
        let Ok(event) = tokio::time::timeout_at(watch.silent_at(), agent.next()).await else {
            let hang =
                TurnEnd::Crashed("the agent was silent for longer than `timeouts.silence`".into());
            return Err(Cut::Interrupt(Some(hang)));
        };
        match event {
            Some(Event::Refused(why)) => {
                Err(anyhow!("the agent cannot work as configured: {why}").into())
            }
            Some(Event::Ended(Ended { end: TurnEnd::SessionLost, .. })) => {
                Err(Cut::End(TurnEnd::SessionLost))
            }
            // What the profile allows is never asked about, so every request is for more.
            Some(Event::AsksPermission { request, tool, input }) => {
                let is_approved = watch
                    .grant
                    .take_if(|grant| wire::call(&tool, &input).as_ref() == Some(grant))
                    .is_some();
                if is_approved {
                    self.out.record_durably(&Record::Granted)?;
                }
                self.agent()?.send(wire::permission(&request, is_approved.then_some(&input)));
                Ok(Event::Alive)
            }
            Some(event) => {
                agent.has_spoken = true;
                watch.hear(&event);
                Ok(event)
            }
            None => {
                let exit = agent.exit().await;
                if let Some(ended) = exit.ended {
                    watch.hear(&Event::Alive);
                    return Ok(Event::Ended(ended));
                }
                if exit.deliberate && !agent.has_spoken {
                    return Err(anyhow!(exit.account).into());
                }

                Err(Cut::End(TurnEnd::Crashed(exit.account)))
            }
        }
    }
}
