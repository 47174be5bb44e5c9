//! Confirms a choice and stores it in the rule's status. [`super::publish`] then writes the pages.

use std::sync::Arc;

use anyhow::Context as _;
use tracing::info;

use super::{
    api::{RULES, RuleDecision, RuleStatus, StatusPatch},
    confirm::confirm,
    controller::Placement,
    plan::{Observed, Plan},
    rule::Rule,
    schedule::Choice,
};
use crate::runtime::{
    client::{ApiError, found},
    controller::is_routine,
};

impl Placement {
    pub(super) async fn carry_out(&self, plan: Plan) -> anyhow::Result<()> {
        let (decided, rule) = match plan {
            Plan::Nothing | Plan::Malformed(_) => return Ok(()),
            Plan::Foreign(rule) => (Ok(Some(rule.clone())), rule),
            Plan::Scheduled(rule, Err(_)) => (Ok(None), rule),
            Plan::Scheduled(rule, Ok((observed, choice))) => {
                (self.decide(&rule, *observed, choice).await, rule)
            }
        };
        let published = match &decided {
            Ok(Some(settled)) => self.publish(settled).await,
            // A rule that was restored or recreated has no status yet, but may have pages.
            _ if rule.decisions.is_empty() => Ok(()),
            _ => self.publish(&rule).await,
        };
        let errors = [decided.as_ref().err(), published.as_ref().err()].into_iter().flatten();
        for error in errors.filter(|error| !is_routine(error)) {
            self.reporter.warn(&rule, "PassFailed", &format!("{error:#}"));
        }
        decided.and(published)
    }

    /// The rule with its decisions up to date, or `None` if it is gone.
    async fn decide(
        &self,
        rule: &Arc<Rule>,
        observed: Observed,
        choice: Choice,
    ) -> anyhow::Result<Option<Arc<Rule>>> {
        let mut settled = Some(rule.clone());
        if !rule.stores(&choice.clusters) {
            confirm(&self.context.client, rule, observed, &choice.clusters).await?;
            settled = self.store(rule, &choice.clusters).await.context("cannot write the rule's status")?;
        }
        choice.emptied_by.into_iter().for_each(|stage| self.reporter.emptied(rule, stage));
        Ok(settled)
    }

    /// The rule as it is now stored, or `None` if it is gone.
    async fn store(&self, rule: &Rule, clusters: &[String]) -> Result<Option<Arc<Rule>>, ApiError> {
        let entry =
            |name: &String| RuleDecision { cluster_name: name.clone(), cluster_namespace: name.clone() };
        // In a merge patch, null removes the field.
        let decisions = (!clusters.is_empty()).then(|| clusters.iter().map(entry).collect());
        let patch = StatusPatch::new(&rule.resource_version, RuleStatus { decisions });
        self.reporter.rule_writes.inc();
        let rules = RULES.preferred().api(&self.context.client, &rule.key.namespace);
        let stored = found(rules.merge_status(&rule.key.name, &patch).await)?;
        if stored.is_some() {
            info!(rule = %rule.key, before = rule.decisions.len(), after = clusters.len(), "decisions changed");
        }
        Ok(stored)
    }
}
