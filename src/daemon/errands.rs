//! Starts the errands and looks that are pending, each in a process of its own. Safe to repeat.

use std::sync::Arc;

use anyhow::Result;

use super::{Daemon, Message, Task, prompt};
use crate::engine::{Errand, Found, Input, ItemId, NewItem, News, ProjectId, Spec};
use crate::errands::{self, look};
use crate::host::process;

/// A network that comes back must not start a process for each of a thousand items.
const MOST_AT_ONCE: usize = 6;

impl Daemon {
    pub(super) fn send_errands(&mut self) -> Result<()> {
        let due = self.state.items.values().filter(|item| {
            item.errand_due().is_some() && !self.busy.contains(&Task::Errand(item.id))
        });
        let running = self.busy.iter().filter(|task| matches!(task, Task::Errand(_))).count();
        for id in
            due.map(|item| item.id).take(MOST_AT_ONCE.saturating_sub(running)).collect::<Vec<_>>()
        {
            self.send_errand(id)?;
        }
        self.state
            .projects
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|project| self.send_look(project));
        Ok(())
    }

    fn send_errand(&mut self, id: ItemId) -> Result<()> {
        let item = &self.state.items[&id];
        let Some((number, errand)) = item.errand_due() else { return Ok(()) };
        let branch = item.branch.as_ref().filter(|_| matches!(errand, Errand::Publish { .. }));
        let commission = errands::Commission {
            site: self.projects[&item.project].site.clone(),
            description: branch
                .map(|branch| prompt::pull_request(item, branch, &self.home))
                .transpose()?
                .unwrap_or_default(),
            item: (item.clone(), (*item.spec).clone(), (*item.pipeline).clone()),
            errand: errand.clone(),
        };
        let (home, inbox) = (self.home.clone(), self.inbox.clone());
        self.busy.insert(Task::Errand(id));
        tokio::spawn(async move {
            let news = process::ask_self(
                &home,
                "errand",
                &commission.site.captured.environment.tools,
                &commission,
            )
            .await;
            let news = news.unwrap_or_else(|error| News::Failed {
                why: format!("{error:#}"),
                retry_after: None,
            });
            inbox
                .send(Message::Input(Input::Errand { item: id, number, news: Box::new(news) }))
                .ok();
        });
        Ok(())
    }

    fn send_look(&mut self, project: ProjectId) {
        let look = &self.state.projects[&project].run.look;
        let Some(scope) = look.out.filter(|_| self.busy.insert(Task::Look(project))) else {
            return;
        };
        let commission = look::Commission {
            project,
            site: self.projects[&project].site.clone(),
            scope,
            label: look.label.clone(),
        };
        let (home, inbox) = (self.home.clone(), self.inbox.clone());
        tokio::spawn(async move {
            let findings = process::ask_self(
                &home,
                "look",
                &commission.site.captured.environment.tools,
                &commission,
            )
            .await;
            let failed = |error| look::Findings {
                failure: Some((format!("{error:#}"), None)),
                ..Default::default()
            };
            inbox.send(Message::Looked(project, findings.unwrap_or_else(failed))).ok();
        });
    }

    pub(super) fn looked(
        &mut self,
        project: ProjectId,
        look::Findings { specs, closed, pulls, failure }: look::Findings,
    ) -> Result<()> {
        let config = &self.projects[&project].site.config;
        let pipeline = Arc::new(config.build_pipeline(&config.pipeline)?);
        let mut items = specs
            .into_iter()
            .map(|spec| NewItem { spec, pipeline: pipeline.clone(), after: None })
            .collect();
        self.drop_known(project, &mut items, |item: &NewItem| &item.spec)?;
        self.handle(Input::Looked { project, found: Found { items, closed, pulls, failure } })
    }

    /// Takes out what has been queued before, by its source, and returns those earlier items.
    pub(super) fn drop_known<T>(
        &self,
        project: ProjectId,
        items: &mut Vec<T>,
        spec: fn(&T) -> &Spec,
    ) -> Result<Vec<ItemId>> {
        let (mut known, mut keys, mut kept) =
            (Vec::new(), std::collections::BTreeSet::new(), Vec::new());
        for item in items.drain(..) {
            let Spec { source_key, issue, foreign, .. } = spec(&item);
            let Some(key) = source_key else {
                kept.push(item);
                continue;
            };
            let mut earlier = self.store.id_of_source(project, key)?;
            // egregore knew an issue by its number alone.
            if let Some(issue) = issue.as_ref().filter(|_| earlier.is_none() && foreign.is_empty())
            {
                earlier = self
                    .store
                    .ids_of_sources(project, &crate::egregore::issue_key(issue.number))?
                    .pop();
            }
            match earlier {
                _ if !keys.insert(key.clone()) => {}
                Some(id) => known.push(id),
                None => kept.push(item),
            }
        }
        *items = kept;
        Ok(known)
    }
}
