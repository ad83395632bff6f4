//! One turn: prompt the agent, follow it within its terms, and say how it ended.

use std::time::Duration;

use anyhow::Result;
use uuid::Uuid;

use super::protocol::{Site, Turn};
use super::session::{Cut, unconfirmed};
use super::transcript::Kind;
use super::watch::Watch;
use super::{Runner, stopped};
use crate::agent::claude::wire::{self, Control};
use crate::agent::{Ended, Event, Response};
use crate::engine::{Cause, Outcome, Record, Spend, TurnEnd};
use crate::host::{clock, forward};
use crate::text;

const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
const SHOWN_RESULT_LINES: usize = 6;
const CONTEXT_REQUEST: &str = "context";
const WRAP_UP: &str = include_str!("../../defaults/wrap-up.md");

impl Runner {
    pub(super) async fn turn(&mut self, site: &Site, turn: &Turn) -> Result<Option<Outcome>> {
        let heading = turn.prompt.lines().next().unwrap_or_default();
        let who = match &site.config.agents.scripted {
            _ if !turn.agent.is_claude() => turn.agent.name(),
            Some(_) => "scripted agent",
            None => &turn.model,
        };
        self.out.show(Kind::Heading, &format!("{heading} ({who})"));
        let (prompt, told, mut watch) =
            (Uuid::new_v4().to_string(), self.told.clone(), Watch::new(turn));
        let mut prompted = false;
        if let Some(workspace) = self.workspace.as_ref().filter(|_| !site.config.setup.is_empty()) {
            workspace.watch_packages()?;
        }
        let ports = if turn.agent.is_claude() { &[][..] } else { &site.config.sandbox.ports };
        let _relays = forward::serve(&self.home.relays(&self.key), ports)?;
        let work = async {
            let text = if turn.agent.is_claude() {
                self.make_ready(site, turn, &mut watch).await?;
                turn.prompt.clone()
            } else {
                self.start_other(site, turn).await?
            };
            let memory = if site.role.is_some() && turn.session.is_none() {
                self.recollection()
            } else {
                String::new()
            };
            self.agent()?.prompt(&prompt, text + &memory);
            watch.unanswered.push(prompt.clone());
            prompted = true;
            tokio::select! {
                result = self.follow(&mut watch, true) => result,
                () = clock::until(turn.allowance.deadline) => Err(Cut::Interrupt(Some(TurnEnd::Stopped))),
            }
        };
        let result = tokio::select! {
            result = work => result,
            () = tokio::time::sleep(turn.time_left) => {
                Err(Cut::Interrupt(Some(TurnEnd::Failed(format!("the step ran past its time limit of {:#}", turn.time_limit)))))
            }
            () = stopped(told) => Err(Cut::Interrupt(None)),
        };
        let (end, usable) = match result {
            Ok(TurnEnd::NoReport) if site.role.is_some() => {
                match super::role::report_in(&watch.last_said) {
                    Some(report) => (Ok(Some(TurnEnd::Report(report.into()))), true),
                    None => (Ok(Some(TurnEnd::NoReport)), false),
                }
            }
            Ok(end) => (Ok(Some(end)), true),
            Err(Cut::Interrupt(end)) if prompted && turn.agent.is_claude() => {
                match self.interrupt(&mut watch).await? {
                    // It had just finished.
                    Some(report @ TurnEnd::Report(_)) => (Ok(Some(report)), true),
                    last => (Ok(end), last.is_some()),
                }
            }
            Err(Cut::Interrupt(end)) => (Ok(end), false),
            Err(Cut::End(end)) => (Ok(Some(end)), false),
            Err(Cut::Error(error)) => (Err(error), false),
        };
        if let Some(staging) = watch.staging.take() {
            self.staged = staging.await?.ok().filter(|_| watch.calls_since_staging == 0);
        }
        if let Ok(Some(TurnEnd::Crashed(reason) | TurnEnd::Failed(reason))) = &end {
            self.out.show(Kind::Error, reason);
        }
        if !usable
            || !turn.agent.is_claude()
            || watch.spoils_the_process()
            || !end.as_ref().is_ok_and(|end| end.as_ref().is_some_and(leaves_agent_sound))
        {
            self.end_agent().await?;
        }
        self.out.note(&Record::Worked(watch.worked().try_into()?))?;
        Ok(end?.map(Outcome::Turn))
    }

    /// The interrupted turn's result carries its true cost.
    async fn interrupt(&mut self, watch: &mut Watch<'_>) -> Result<Option<TurnEnd>> {
        self.agent()?.send(wire::control("interrupt", Control::Interrupt));
        watch.hear(&Event::Retrying(INTERRUPT_GRACE));
        Ok(tokio::time::timeout(INTERRUPT_GRACE, self.follow(watch, false))
            .await
            .ok()
            .and_then(Result::ok))
    }

    /// Follows events until the prompt's result. Once it has been interrupted, `enforce` is off.
    async fn follow(&mut self, watch: &mut Watch<'_>, enforce: bool) -> Result<TurnEnd, Cut> {
        let mut told = self.told.clone();
        told.mark_changed();
        // Any other hears what was said in its next turn.
        let is_resident = self.agent()?.adapter.is_resident();
        loop {
            let event = tokio::select! {
            biased;
            Ok(()) = told.changed(), if enforce && is_resident => { self.pass_on(watch)?; continue; }
            event = self.next_event(watch) => event?,
            };
            match event {
                Event::Began { session, permission_mode, sandbox } => {
                    let agent = self.agent()?;
                    if let Some(expected) = &agent.invocation.expected {
                        expected.confirm_turn(&permission_mode, sandbox).map_err(unconfirmed)?;
                    }
                    agent.session = Some(session.clone());
                    self.out.record(&Record::Session(session))?;
                }
                Event::Response(response) => self.count(&response, watch)?,
                Event::Quota { quota, overage } => {
                    self.out.record(&Record::Quota { quota, overage })?
                }
                Event::Compacted(summary) => self.keep_summary(&summary)?,
                Event::Said(text) if text.is_empty() => {}
                Event::Said(text) => self.out.show(Kind::Said, &text),
                Event::Notice(text) => self.out.show(Kind::Error, &text),
                Event::Retrying(delay) => self
                    .out
                    .show(Kind::Error, &format!("the API failed; trying again in {delay:.0?}")),
                Event::ToolCall { tool, input, is_report } => {
                    self.out.show(
                        Kind::Tool,
                        &format!("{} {input}", if is_report { "Report:" } else { &tool }),
                    );
                    if !is_report {
                        self.out.record(&Record::Doing {
                            action: text::one_line(&format!("{tool} {input}"), 200),
                            context_tokens: watch.fill,
                        })?;
                    }
                    if watch.may_stage() {
                        watch.staging = Some(tokio::spawn(self.worktree()?.clone().stage()));
                    }
                    if enforce && !is_report {
                        self.ask_to_wrap_up(watch)?;
                    }
                }
                Event::ToolResult { text, is_error } => {
                    if !watch.reporting && !text.is_empty() {
                        self.out.show(
                            if is_error { Kind::Error } else { Kind::Output },
                            &first_lines(&text),
                        );
                    }
                }
                Event::Reply { request, answer } if request == CONTEXT_REQUEST => {
                    self.agent()?.compacts_at =
                        Some(answer.ok().as_ref().and_then(wire::compaction_threshold));
                }
                Event::Ended(ended) => {
                    self.settle(&ended, watch)?;
                    let before = watch.unanswered.len();
                    watch.unanswered.retain(|id| is_resident && !ended.prompts.contains(id));
                    let went_well = matches!(ended.end, TurnEnd::Report(_) | TurnEnd::NoReport);
                    if watch.unanswered.is_empty() && went_well && watch.told > 0 {
                        self.out.note(&Record::Heard(watch.told))?;
                    }
                    // A message that came too late to join the turn has started one of its own.
                    if watch.unanswered.len() < before
                        && (watch.unanswered.is_empty() || !went_well || !enforce)
                    {
                        return Ok(ended.end);
                    }
                }
                Event::Alive
                | Event::AsksPermission { .. }
                | Event::Reply { .. }
                | Event::Refused(_) => {}
            }
            if let Some(end) = watch.must_stop().filter(|_| enforce) {
                return Err(Cut::Interrupt(Some(end)));
            }
        }
    }

    fn pass_on(&mut self, watch: &mut Watch) -> Result<()> {
        let instruction = self.told.borrow().instruction.clone();
        for (number, said) in instruction.iter().flat_map(|instruction| &instruction.unheard) {
            if *number >= watch.told {
                let id = Uuid::new_v4().to_string();
                self.agent()?.send(wire::prompt(
                    &id,
                    &format!(
                        "The user says: {said}\n\nAct on that, and end with your report as before."
                    ),
                ));
                self.out.show(Kind::Heading, &format!("you said: {said}"));
                watch.told = number + 1;
                watch.unanswered.push(id);
            }
        }
        Ok(())
    }

    fn count(&mut self, response: &Response, watch: &mut Watch) -> Result<()> {
        let agent = self.agent()?;
        // Asked only now, so that it costs no time between two steps.
        if agent.compacts_at.is_none() {
            agent.compacts_at = Some(None);
            agent.send(wire::control(CONTEXT_REQUEST, Control::GetContextUsage));
        }
        let spend = watch.count(response, agent.price_scale);
        if spend == Spend::default() && !response.is_complete {
            return Ok(());
        }
        let record = Record::Estimated { spend, complete: response.is_complete };
        // A response's start may lift a cooldown. Its end can wait for the next ring.
        if response.is_complete && response.is_main {
            self.out.note(&record)
        } else {
            self.out.record(&record)
        }
    }

    /// Sent while a tool runs, it joins the turn with that tool's result.
    fn ask_to_wrap_up(&mut self, watch: &mut Watch) -> Result<()> {
        let agent = self.agent()?;
        if watch.wrapping_up.is_none() && watch.is_full(agent.compacts_at.flatten()) {
            watch.wrapping_up = Some(0);
            agent.send(wire::prompt(&Uuid::new_v4().to_string(), WRAP_UP));
            self.out.show(
                Kind::Heading,
                &format!("the context holds {} tokens; asking the agent to wrap up", watch.fill),
            );
        }
        Ok(())
    }

    fn settle(&mut self, ended: &Ended, watch: &Watch) -> Result<()> {
        let agent = self.agent()?;
        let Some(session_spend) = ended.session_spend else { return Ok(()) };
        let spend = session_spend - agent.session_spend;
        if spend.usd > 0.0 && watch.estimated_usd() > 0.0 {
            // Prices change, and the CLI knows them better than the table does.
            agent.price_scale =
                (agent.price_scale * spend.usd / watch.estimated_usd()).clamp(1.0, 20.0);
        }
        if spend.usd >= 0.0 && spend.tokens >= 0 {
            agent.session_spend = session_spend;
            self.out.note(&Record::Settled(spend))?;
        }
        for (tool, input) in &ended.denied {
            self.out.note(&Record::Denied {
                tool: tool.clone(),
                input: wire::gist(input),
                call: wire::call(tool, input),
            })?;
        }
        if watch.wrapping_up.is_some() || watch.is_full(self.agent()?.compacts_at.flatten()) {
            self.out.note(&Record::ContextFull)?;
        }
        Ok(())
    }
}

fn leaves_agent_sound(end: &TurnEnd) -> bool {
    match end {
        // A new process reads the login afresh.
        TurnEnd::Unavailable(outage) => outage.cause != Cause::Login,
        TurnEnd::Report(_) | TurnEnd::NoReport | TurnEnd::Stopped => true,
        TurnEnd::Failed(_) | TurnEnd::Crashed(_) | TurnEnd::SessionLost => false,
    }
}

fn first_lines(text: &str) -> String {
    let mut shown: Vec<String> = text.lines().take(SHOWN_RESULT_LINES).map(String::from).collect();
    let more = text.lines().count() - shown.len();
    shown.extend((more > 0).then(|| format!("… and {}", crate::text::count(more, "more line"))));
    shown.join("\n")
}
