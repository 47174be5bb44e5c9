//! Leaves a trace when somebody takes a pod out of levee's hands, or deletes a budget. This entry fails
//! open and never refuses, so breaking glass does not depend on it.

use serde::Deserialize;

use super::Admission;
use crate::{
    budgets::{api::Metadata, driver::BrokenGlass},
    webhook::review::{Answer, Review, Verb},
};

/// A pod or a budget.
#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

pub fn review(Admission { driver, .. }: &Admission, review: &Review) -> Answer {
    let Ok(Object { metadata }) = review.old_object() else { return Answer::default() };
    let breaks_glass = match review.operation {
        Verb::Update => true,
        // A policy's budgets come and go with their workloads, and one that is deleted is put back.
        Verb::Delete => metadata.policy().is_none(),
        _ => false,
    };
    if breaks_glass && !review.dry_run {
        driver.report_broken_glass(&BrokenGlass {
            is_budget: review.operation == Verb::Delete,
            namespace: &review.namespace,
            name: &metadata.name,
            uid: &metadata.uid,
            caller: &review.user_info.username,
        });
    }
    Answer::default()
}
