//! Whether an item's next prompt may go out.

use jiff::Timestamp;

use super::budget::is_used_up;
use super::{AgentName, Allowance, Billing, Cooldown, Held, Item, Permit, Spend, State};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Gate {
    Open(Permit),
    /// Nothing else could run either, so the worker waits where it is.
    Shut(Held),
    /// Only this model is held, so the slot goes to an item that needs another.
    StepAside(Held),
    ItemBudget,
}

impl State {
    pub(super) fn gate(&self, item: &Item, now: Timestamp) -> Gate {
        let item_left = item.budget_usd(&self.projects[&item.project].policy) - item.spent().usd;
        if is_used_up(item_left) {
            return Gate::ItemBudget;
        }
        let allows_overage = self.projects[&item.project].policy.budget.overage;
        let agent = self.agent_for(item, now);
        let holding = self
            .holding(agent, item.model().unwrap_or_default(), now)
            .filter(|cooldown| cooldown.outage.holds(allows_overage));
        if let Some(cooldown) = holding.min_by_key(|cooldown| cooldown.outage.model.is_some()) {
            let held =
                Held { why: cooldown.outage.explain(), until: Some(cooldown.until), at_cap: false };
            return if cooldown.outage.model.is_some() {
                Gate::StepAside(held)
            } else {
                Gate::Shut(held)
            };
        }
        match self.share_of_what_is_left(item, agent, now) {
            Ok(allowance) => Gate::Open(Permit {
                agent,
                epoch: self.account.cooldowns.epoch,
                allowance: Allowance { usd: allowance.usd.min(item_left), ..allowance },
                estimated: Spend::default(),
                charged: Spend::default(),
            }),
            Err(held) => Gate::Shut(held),
        }
    }

    /// The cooldowns on this model whose probe is not due, or is out already.
    pub(super) fn holding<'a>(
        &'a self,
        agent: AgentName,
        model: &'a str,
        now: Timestamp,
    ) -> impl Iterator<Item = &'a Cooldown> {
        let is_probed = |cooldown: &Cooldown| {
            let answers = |item: &Item| item.worker.as_ref().is_some_and(|worker| !worker.quiet);
            self.permits().any(|(item, permit)| {
                answers(item)
                    && cooldown.is_tested_by(
                        permit.agent,
                        item.model().unwrap_or_default(),
                        permit.epoch,
                    )
            })
        };
        let active = self.account.cooldowns.active.iter();
        active.filter(move |cooldown| {
            cooldown.covers(agent, model) && (now < cooldown.probe_at || is_probed(cooldown))
        })
    }

    fn permits(&self) -> impl Iterator<Item = (&Item, &Permit)> {
        self.items.values().filter_map(|item| Some((item, item.worker.as_ref()?.permit.as_ref()?)))
    }

    /// Turns that run side by side never hold more between them than the account has left.
    fn share_of_what_is_left(
        &self,
        item: &Item,
        agent: AgentName,
        now: Timestamp,
    ) -> Result<Allowance, Held> {
        let project = &self.projects[&item.project];
        let on_overage = item.worker.as_ref().is_some_and(|worker| worker.on_overage);
        let billing = if on_overage { Billing::PerToken } else { agent.billing(&project.policy) };
        let all = self.account.ledger.available(
            &project.policy.budget,
            billing,
            project.run.deadline,
            now,
        )?;
        let billed = |item: &Item| {
            item.agent().billing(&self.projects[&item.project].policy)
                == agent.billing(&project.policy)
        };
        let unspent = self
            .permits()
            .filter(|(item, _)| billed(item))
            .map(|(_, permit)| (permit.allowance.usd - permit.estimated.usd).max(0.0));
        let unpromised = all.usd - unspent.sum::<f64>();
        if is_used_up(unpromised) {
            return Err(Held {
                why: "what is left of `budget.day_usd` or `window_usd` is promised to turns that are running".into(),
                until: None, at_cap: false,
            });
        }
        let working = self
            .items
            .values()
            .filter(|item| item.worker.is_some() && !item.is_resting() && billed(item))
            .count();
        Ok(Allowance {
            usd: unpromised.min(all.usd / working.max(project.policy.workers) as f64),
            ..all
        })
    }
}
