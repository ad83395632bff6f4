//! One look: closed issues, news of our pull requests, and new work from each source.

use anyhow::Result;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::pull::Shipper;
use super::todos;
use crate::config::tasks::{Origin, Task};
use crate::engine::{Errand, Go, ItemId, News, ProjectId, Scope, Spec};
use crate::host::files;
use crate::host::home::Home;
use crate::remote::github::{Fault, GitHub, Trust};
use crate::runner::protocol::Site;
use crate::runner::trial::{self, Verdict};
use crate::store::Store;

/// What `midwatch look` reads.
#[derive(Serialize, Deserialize)]
pub struct Commission {
    pub project: ProjectId,
    pub site: Site,
    pub scope: Scope,
    pub label: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub specs: Vec<Spec>,
    pub closed: Vec<ItemId>,
    pub pulls: Vec<(ItemId, String, News)>,
    pub failure: Option<(String, Option<SignedDuration>)>,
}

struct Looker<'a> {
    home: &'a Home,
    store: Store,
    commission: &'a Commission,
    site: &'a Site,
    findings: Findings,
}

/// A source that fails keeps no other from being looked at.
pub async fn run(home: &Home, commission: &Commission) -> Result<Findings> {
    let mut looker = Looker {
        home,
        store: Store::view(&home.database())?,
        commission,
        site: &commission.site,
        findings: Findings::default(),
    };
    let mut results = vec![looker.closed_issues().await];
    if commission.scope.pulls {
        results.push(looker.pulls().await);
    }
    if commission.scope.new_work {
        results.extend([
            looker.issues().await,
            looker.failing_checks().await,
            looker.todos().await,
        ]);
    }
    let failure = |error: anyhow::Error| {
        (
            crate::text::one_line(&format!("{error:#}"), 400),
            error.downcast_ref::<Fault>().and_then(|fault| fault.retry_after),
        )
    };
    Ok(Findings {
        failure: results.into_iter().find_map(Result::err).map(failure),
        ..looker.findings
    })
}

impl Looker<'_> {
    fn is_new(&self, key: &str) -> bool {
        self.store.id_of_source(self.commission.project, key).is_ok_and(|id| id.is_none())
    }

    fn propose(&mut self, tasks: Vec<Task>) -> Result<()> {
        // Found work skips no step by name, so any pipeline will do to check it against.
        let pipeline = crate::engine::Pipeline::default();
        for task in tasks {
            let mut spec = task.into_spec(&pipeline)?;
            spec.hold = spec.hold.or(self.site.config.sources.propose.then_some(Go::Proposed));
            self.findings.specs.push(spec);
        }
        Ok(())
    }

    /// An item with a pull request hears of its issue together with that, whose merge closes it.
    async fn closed_issues(&mut self) -> Result<()> {
        let mut items = self.store.open_items()?;
        items.retain(|item| {
            item.project == self.commission.project
                && item.pull.as_ref().is_none_or(|pull| pull.opened.is_none())
        });
        let issues: Vec<_> = items
            .iter()
            .filter_map(|item| Some((item.id, &*item.spec.issue.as_ref()?.id)))
            .collect();
        if !issues.is_empty() {
            let closed = GitHub::of(self.site)
                .await?
                .closed_issues(&issues.iter().map(|(_, id)| *id).collect::<Vec<_>>())
                .await?;
            self.findings.closed = issues
                .iter()
                .filter(|(_, id)| closed.iter().any(|other| other == id))
                .map(|(item, _)| *item)
                .collect();
        }
        Ok(())
    }

    async fn pulls(&mut self) -> Result<()> {
        for item in self
            .store
            .items_with_open_pulls(self.commission.project)?
            .iter()
            .filter(|item| item.is_watched())
        {
            let news = match Shipper::new(self.site, item).await?.run(&Errand::Watch, "").await {
                // What is wrong with one pull request keeps no other from being looked at.
                Err(error)
                    if error
                        .downcast_ref::<Fault>()
                        .is_some_and(|fault| fault.status == Some(404)) =>
                {
                    super::news_of(error)
                }
                news => news?,
            };
            self.findings.pulls.extend(
                item.branch.as_ref().map(|branch| (item.id, branch.head.commit.clone(), news)),
            );
        }
        Ok(())
    }

    async fn issues(&mut self) -> Result<()> {
        let config = &self.site.config;
        let Some(label) = self.commission.label.as_ref().or(config.sources.label.as_ref()) else {
            return Ok(());
        };
        let tasks = GitHub::of(self.site)
            .await?
            .labelled_issues(label, &Trust(&config.github.trust), |key| self.is_new(key))
            .await?;
        self.propose(tasks)
    }

    async fn todos(&mut self) -> Result<()> {
        if !self.site.config.sources.todos {
            return Ok(());
        }
        self.propose(todos::find(self.site, |key| self.is_new(key)).await?)
    }

    /// One item for the whole red spell, since no item can be done until every check is green.
    async fn failing_checks(&mut self) -> Result<()> {
        let config = &self.site.config;
        let key = format!(
            "red:{}",
            files::short_hash(trial::last_green(self.home, self.site).as_bytes())
        );
        if !config.sources.failing_checks || config.checks.is_empty() {
            return Ok(());
        }
        let (base, snapshot) = self.site.git()?.base(config.base.as_slice()).await?;
        let Verdict::Red(results, None) = trial::run(self.home, self.site, &snapshot).await? else {
            return Ok(());
        };
        let failures: Vec<_> = results.iter().filter_map(|result| result.failure()).collect();
        let title = format!("Make the checks pass on {base}");
        let task = Task::plain(format!(
            "{title}. Fix the cause, and do not weaken a check.\n\n{}",
            failures.join("\n\n")
        ));
        let tasks = self.is_new(&key).then(|| Task {
            priority: Some(1),
            origin: Some(Origin { key, title, ..Origin::default() }),
            ..task
        });
        self.propose(Vec::from_iter(tasks))
    }
}
