//! Leaves a trace when somebody takes a pod out of levee's hands, or deletes a budget. This entry fails
//! open and never refuses, so breaking glass does not depend on it.

use tracing::warn;

use super::Admission;
use crate::{
    budgets::{
        api::{BUDGETS, POLICY_LABEL},
        index::pod::NO_PROTECT,
    },
    runtime::{discovery::PODS, meta::MetaOnly},
    webhook::review::{Answer, Review, Verb},
};

pub fn review(Admission { driver, .. }: &Admission, review: &Review) -> Answer {
    let Ok(MetaOnly { metadata }) = review.old_object() else { return Answer::default() };
    let (namespace, name, caller) = (&review.namespace, &metadata.name, &review.user_info.username);
    let (how, kind, reason, note) = match review.operation {
        _ if review.dry_run => return Answer::default(),
        Verb::Update => {
            warn!(namespace, pod = name, caller, "a pod is taken out of its budgets' protection");
            (
                "no_protect",
                PODS,
                "ProtectionRemoved",
                format!("{caller} set {NO_PROTECT}, so no budget holds this pod"),
            )
        }
        // A policy's budgets come and go with their workloads, and one that is deleted is put back.
        Verb::Delete if !metadata.labels.contains_key(POLICY_LABEL) => {
            warn!(namespace, budget = name, caller, "a budget is deleted");
            ("budget_deleted", BUDGETS, "BudgetDeleted", format!("{caller} deleted this budget"))
        }
        _ => return Answer::default(),
    };
    driver.metrics.count_broken_glass(how);
    driver.context.events.warning(kind.preferred().reference(namespace, name, &metadata.uid), reason, &note);
    Answer::default()
}
