//! Brings an item's runner in line with what is committed about it. Safe to repeat.

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::link::{self, Link, Start, Wanted};
use super::{Daemon, prompt};
use crate::agent::claude;
use crate::engine::{Item, ItemId, Order, Purpose, Run, View, Worker, task};
use crate::host::home::ItemKey;
use crate::host::tmux::{self, Tmux, Window};
use crate::runner::protocol::{Commit, Instruction, Job, Site, Turn, VERSION};
use crate::runner::spool::Spool;

impl Daemon {
    /// A role's worker takes its link along to the next message.
    pub(super) fn move_link(&mut self, id: ItemId) {
        let Some(worker) = &self.state.items[&id].worker else { return };
        let moved = self
            .links
            .extract_if(.., |holder, link| *holder != id && link.launch == worker.launch)
            .next();
        self.links.extend(moved.map(|(_, link)| (id, link)));
    }

    pub(super) fn sync(&mut self, id: ItemId, start: Start) -> Result<()> {
        let item = &self.state.items[&id];
        let launch = item.worker.as_ref().map(|worker| &worker.launch);
        if let Some(link) = self.links.get(&id).filter(|link| Some(&link.launch) != launch) {
            Spool::of(&self.home, &link.launch).remove();
            self.links.remove(&id);
            if self
                .state
                .items
                .values()
                .all(|other| other.project != item.project || other.worker.is_none())
            {
                claude::tidy_checkout(self.projects[&item.project].site.location.top());
            }
        }
        let Some(worker) = &item.worker else { return Ok(()) };
        if !self.links.contains_key(&id) {
            self.links.insert(id, self.link(item, worker, start));
        }
        let link = self.links.get_mut(&id).context("the link was just made")?;
        let told = Some((worker.last_order, worker.ending, item.told.len(), worker.ping.clone()));
        if link.told != told {
            link.told = told;
            let mut site = site_for(item, &self.projects[&item.project].site);
            let run = &self.state.projects[&item.project].run;
            let job =
                worker.order.as_ref().map(|order| job(item, order, &site, run)).transpose()?;
            let job = job.map(|job| (worker.last_order, job));
            let busy = job.is_some() || worker.ending.is_some();
            // A runner that is still loading beats faster, so that a bad start is noticed sooner.
            let heartbeat =
                site.config.timeouts.heartbeat.std() / if worker.opened { 1 } else { 3 };
            // It is in the prompt already.
            site.captured.playbook = None;
            let instruction = Instruction {
                version: VERSION,
                heartbeat,
                site,
                job,
                ending: worker.ending,
                unheard: item.told.iter().cloned().enumerate().skip(item.heard).collect(),
            };
            let line = serde_json::to_string(&instruction)? + "\n";
            link.instruction.send_replace(Wanted {
                line,
                heartbeat: busy.then_some(heartbeat),
                pinged: worker.ping.is_some(),
            });
        }
        Ok(())
    }

    fn link(&self, item: &Item, worker: &Worker, start: Start) -> Link {
        let site = &self.projects[&item.project].site;
        let (key, launch) = (ItemKey::of(item), worker.launch.clone());
        let window = (start == Start::Spawn).then(|| Window {
            session: tmux::session_name(&site.location.name(), item.project),
            name: item.role().map_or_else(|| item.id.to_string(), String::from),
            arguments: vec!["runner".into(), key.0.clone(), launch.0.clone()],
            beside: site.config.layout == crate::config::Layout::Split && !item.thinks(),
            overview: vec!["overview".into(), item.project.0.to_string()],
        });
        let (sender, instruction) = watch::channel(Wanted::default());
        let task = link::Task {
            item: item.id,
            key,
            project: (item.project, site.location.root.clone()),
            spool: Spool::of(&self.home, &launch),
            launch: launch.clone(),
            cursor: worker.cursor,
            tmux: Tmux { program: site.captured.environment.tmux.clone(), home: self.home.clone() },
            instruction,
            quiet: worker.quiet,
            inbox: self.inbox.clone(),
        };
        Link { launch, told: None, instruction: sender, task: tokio::spawn(task.run(window)) }
    }
}

/// The project's site, with this item's slot and the checks that it has pinned.
fn site_for(item: &Item, site: &Site) -> Site {
    // One with no slot is only being closed, and must not tear down another's data.
    let mut site = Site { slot: item.slot.unwrap_or(u32::MAX), ..site.clone() };
    site.role = item.spec.role.clone();
    site.config.base = item.spec.base.clone().or(site.config.base);
    if let Some(role) = site.role().cloned() {
        site.config.permissions = role.permissions.unwrap_or(site.config.permissions);
        site.config.allowed_tools.extend(role.allowed_tools);
    }
    site.config.teardown.retain(|_| item.slot.is_some());
    if let Some(pinned) = item.pinned.clone().filter(|_| site.config.checks.is_empty()) {
        site.config.checks = pinned.checks;
        if site.config.setup.is_empty() {
            site.config.setup = pinned.setup;
        }
    }
    site.config.setup.extend(item.spec.setup.clone());
    site
}

fn job(item: &Item, order: &Order, site: &Site, run: &Run) -> Result<Job> {
    let branch = || item.branch.as_ref().context("the item has no branch");
    Ok(match order.clone() {
        Order::Locate => {
            let pull = item.pull.as_ref().filter(|pull| {
                pull.stacked_on.is_none()
                    && !item.builds_on_local
                    && (item.builds_on.is_empty() || item.landing.parent_merged)
            });
            let bases = match pull {
                Some(pull) => vec![pull.remote.trunk_commit.clone()],
                None if item.builds_on.is_empty() => Vec::from_iter(site.config.base.clone()),
                None => item.builds_on.clone(),
            };
            Job::Locate { branch: task::branch_name(item), named: item.spec.branch.clone(), bases }
        }
        Order::Open if item.role().is_some() => Job::EnterRole,
        Order::Turn if item.role().is_some() => {
            Job::Turn(turn(item, prompt::message(item, site, run)?, site)?)
        }
        Order::Open => {
            Job::Open { branch: branch()?.name.clone(), start: branch()?.head.commit.clone() }
        }
        Order::Turn => Job::Turn(turn(item, prompt::turn(item, branch()?, site, run)?, site)?),
        Order::Command(command) => Job::Command(command),
        Order::Commit { message } => {
            let (branch, is_one_commit) = (branch()?, item.step().subject.is_some());
            let from = if is_one_commit { &branch.step_start } else { &branch.base };
            Job::Commit(Commit {
                message,
                head: branch.head.clone(),
                conflict: item.landing.conflict.clone(),
                parent: is_one_commit.then(|| from.commit.clone()),
                bounds: item.spec.bounds.clone(),
                counted_from: from.tree.clone(),
            })
        }
        Order::Prove(evidence) => Job::Prove { evidence, commit: branch()?.head.commit.clone() },
        Order::Integrate(name) => {
            let landed = Some(branch()?).filter(|branch| {
                item.landing.parent_merged
                    && item.pull.as_ref().map_or(&branch.trunk, |pull| &pull.remote.trunk_commit)
                        == &name
            });
            Job::Integrate {
                head: branch()?.head.clone(),
                landed: landed.map(|branch| branch.base.commit.clone()),
                name,
            }
        }
        Order::Land { onto } => {
            let summary = item.description.clone().unwrap_or_default().replace('\0', "");
            let message =
                format!("{}\n\n{summary}\n\nMidwatch-Item: {}\n", item.spec.title, item.id);
            Job::Land {
                trunk: branch()?.trunk.clone(),
                onto,
                head: branch()?.head.clone(),
                message,
            }
        }
        Order::Check(commands) => Job::Check { commands, commit: branch()?.head.commit.clone() },
        Order::Restore(snapshot) => Job::Restore { commit: snapshot.commit },
        Order::Survey => Job::Survey {
            base: item.diff_start(branch()?).into(),
            head: branch()?.head.commit.clone(),
        },
        Order::TakeStock => Job::TakeStock,
        Order::Write(view) => {
            let content = match view {
                View::Description => prompt::description(item, branch()?)?,
                View::Continuation => prompt::continuation(item)?,
            };
            Job::Write { file: site.location.view_file(item.id, view), content }
        }
    })
}

fn turn(item: &Item, prompt: String, site: &Site) -> Result<Turn> {
    let permit = item.worker.as_ref().and_then(|worker| worker.permit.as_ref());
    let time_limit = item.spec.timeout.unwrap_or(site.config.timeouts.step.0);
    Ok(Turn {
        agent: item.agent(),
        prompt,
        session: item.session().cloned(),
        model: item.model().context("the step has no model")?.into(),
        effort: item.spec.effort,
        checks: if item.role().is_some() {
            Vec::new()
        } else {
            item.checks(&site.config.policy())
                .into_iter()
                .chain(item.step().evidence.clone().map(|evidence| evidence.command))
                .collect()
        },
        commits: item.step().purpose().is_some_and(Purpose::changes_files),
        time_limit,
        time_left: (time_limit - item.worked).try_into().unwrap_or_default(),
        silence: site.config.timeouts.silence.std(),
        allowance: permit.context("the turn has no permit")?.allowance,
        hand_over_at: (item.role().is_none() && item.agent().is_claude())
            .then(|| site.config.context.hand_over_at()),
        told: item.told.len(),
        grant: item.grant.clone(),
        task_tokens: item.spec.task.len() as u64 / 3,
    })
}
