//! The accounts that all projects share, and what their workers' turns tell about them.

use serde::{Deserialize, Serialize};

use super::{
    AgentName, Allowance, Billing, Context, Cooldowns, Epoch, Event, Ledger, Outage, Quota, Spend,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub cooldowns: Cooldowns,
    pub ledger: Ledger,
}

/// The terms on which a turn was let go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    #[serde(default)]
    pub agent: AgentName,
    pub epoch: Epoch,
    pub allowance: Allowance,
    /// Reckoned from token counts, until the turn's result gives the true figure.
    pub estimated: Spend,
    #[serde(default)]
    pub charged: Spend,
}

impl Context<'_> {
    fn account(&mut self) -> &mut Account {
        self.changes.account = true;
        self.account
    }

    fn charge(&mut self, spend: Spend) {
        *self.item.spend.entry(self.item.step().name.clone()).or_default() += spend;
        self.worker().permit.iter_mut().for_each(|permit| permit.charged += spend);
        // Paid overage is billed like tokens, so the caps in dollars count it.
        let billing = if self.item.worker.as_ref().is_some_and(|worker| worker.on_overage) {
            Billing::PerToken
        } else {
            self.item.agent().billing(self.policy)
        };
        let now = self.now;
        self.account().ledger.spend(spend, billing, now);
    }

    pub(super) fn estimated(&mut self, spend: Spend) {
        self.charge(spend);
        let model = self.item.model().unwrap_or_default().to_owned();
        let Some(permit) = &mut self.worker().permit else { return };
        permit.estimated += spend;
        let (agent, began) = (permit.agent, permit.epoch);
        let allows_overage = self.policy.budget.overage;
        if self.account().cooldowns.served(agent, &model, began, allows_overage) {
            // This turn is as fresh as the lift that it caused, so its next refusal is news.
            let epoch = self.account.cooldowns.epoch;
            self.worker().permit.iter_mut().for_each(|permit| permit.epoch = epoch);
            self.log(Event::CooldownLifted);
        }
    }

    pub(super) fn settled(&mut self, spend: Spend) {
        let estimated =
            self.worker().permit.as_mut().map(|permit| std::mem::take(&mut permit.estimated));
        self.charge(spend - estimated.unwrap_or_default());
    }

    pub(super) fn quota(&mut self, quota: Quota, overage: Option<Outage>) {
        let now = self.now;
        self.account().ledger.read_quota(quota, now);
        self.worker().on_overage = overage.is_some();
        // The turn may end well, so this cannot wait for its outcome.
        if let Some(overage) = overage.filter(|_| !self.policy.budget.overage) {
            self.refused(overage, Epoch::default());
        }
    }

    /// The turn is over. If no result settled its cost, the estimate stands.
    pub(super) fn close_permit(&mut self, permit: Option<Permit>) {
        let Some(Permit { agent, estimated, charged: Spend { usd, tokens }, .. }) = permit else {
            return;
        };
        self.item.cost_estimated |= estimated.tokens > 0 || !agent.is_claude() && tokens > 0;
        if usd > 0.0 {
            self.log(Event::Spent { usd, tokens, quota: self.account.ledger.quota });
        }
    }

    pub(super) fn refused(&mut self, outage: Outage, began: Epoch) {
        let (padding, now) = (self.policy.budget.cooldown_padding, self.now);
        let Some((cooldown, is_new)) =
            self.account().cooldowns.refused(outage, began, padding, now)
        else {
            return;
        };
        let cooldown = cooldown.clone();
        if cooldown.is_worth_telling() {
            self.tell_cooldown(&cooldown);
        }
        let (outage, until) = (cooldown.outage, cooldown.until);
        self.log(Event::Cooldown { cause: outage.cause, reason: outage.explain(), until });
        if is_new && outage.needs_person() {
            self.log(Event::Alert { text: outage.explain() });
        }
    }
}
