//! Reviews that concern BudgetPolicies: of a policy, and of the budgets that it makes or gives way to.

use std::sync::Arc;

use kube::core::Status;
use tokio::time::timeout_at;

use super::Admission;
use crate::{
    budgets::{
        api::{
            POLICY_LABEL, PodUnavailableBudget,
            policy::{BudgetPolicy, POLICIES},
            settings::BudgetSettings,
        },
        policies::Policy,
    },
    runtime::text::clip,
    webhook::{
        hook::{Hook, rule},
        review::{Answer, Review, Verb},
    },
};

pub const PATH: &str = "/validate/policies";

pub fn hook() -> Hook {
    let mut rule = rule(POLICIES, &["CREATE", "UPDATE"], &[POLICIES.plural]);
    rule.scope = Some("Cluster".into());
    Hook { name: "policies.levee.dev", path: PATH, rules: vec![rule], timeout_seconds: 5, ..Hook::default() }
}

pub async fn review(review: Review) -> Answer {
    let check = |policy: BudgetPolicy| Policy::new(&policy);
    let fault = match review.object().map(check) {
        // Whatever is wrong with it, its finalizers must come off.
        Ok(Policy { deleting: true, .. }) => return Answer::default(),
        Ok(Policy { rules: Ok(rules), .. }) => {
            return Answer { warnings: Vec::from_iter(rules.advice()), ..Answer::default() };
        }
        Ok(Policy { rules: Err(fault), .. }) => fault,
        Err(malformed) => clip(&malformed.to_string(), 1000),
    };
    match review.old_object().map(check).is_ok_and(|old| old.rules.err().as_ref() == Some(&fault)) {
        true => {
            Answer { warnings: vec![format!("the policy is still invalid: {fault}")], ..Answer::default() }
        }
        false => {
            Answer::refuse(Status::failure(&format!("invalid policy: {fault}"), "Invalid").with_code(400))
        }
    }
}

/// Does what policies ask for before an edit or a deletion of a budget is admitted. Returns a warning.
pub async fn before_change(admission: &Arc<Admission>, review: &Review) -> Option<String> {
    let settings = |of: &PodUnavailableBudget| BudgetSettings::new(&of.spec, &of.metadata.annotations);
    let old: PodUnavailableBudget = review.old_object().ok()?;
    let new: Option<PodUnavailableBudget> = review.object().ok().filter(|_| review.operation != Verb::Delete);
    let (was, will_be) = (settings(&old), new.as_ref().map(settings));

    if old.metadata.policy().is_some() {
        let policy = old.metadata.labels.get(POLICY_LABEL)?;
        let is_undone = new.is_none_or(|new| {
            new.metadata.policy().is_some()
                && (will_be != Some(was) || new.metadata.labels.get(POLICY_LABEL) != Some(policy))
        });
        return (is_undone && admission.driver.has_policy(policy)).then(|| {
            format!(
                "BudgetPolicy {policy} made this budget and will put it back; to override the policy, \
                 write a budget of your own for the same pods"
            )
        });
    }
    let target = will_be.and_then(|settings| settings.target);
    let is_skipped = admission.exemptions.namespaces.contains(&review.namespace);
    if review.dry_run || is_skipped || target == was.target {
        return None;
    }
    let succession = admission.driver.succeed(&review.namespace, &old.metadata.name, target.as_ref());
    let cause = match timeout_at(review.deadline, succession).await {
        Ok(outcome) => clip(&outcome.err()?.to_string(), 300),
        Err(_) => "that takes too long".to_owned(),
    };
    Some(format!("a BudgetPolicy cannot take over this budget's pods yet, so they may be unguarded: {cause}"))
}
