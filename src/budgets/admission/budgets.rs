//! Reviews of budgets: refuses an invalid one, and passes on the advice about a valid one.

use std::sync::Arc;

use kube::core::Status;

use super::{Admission, advice, policies};
use crate::{
    budgets::api::{PodUnavailableBudget, settings::BudgetSettings},
    runtime::text::clip,
    webhook::review::{Answer, Review, Verb},
};

fn settings(budget: &PodUnavailableBudget) -> BudgetSettings {
    BudgetSettings::new(&budget.spec, &budget.metadata.annotations)
}

fn invalid(fault: &str) -> Answer {
    Answer::refuse(
        Status::failure(&format!("invalid budget: {}", clip(fault, 1000)), "Invalid").with_code(400),
    )
}

pub async fn review(admission: Arc<Admission>, review: Review) -> Answer {
    let mut answer = match review.operation {
        Verb::Delete => Answer::default(),
        _ => check(&admission, &review).await,
    };
    if answer.refusal.is_none() {
        answer.warnings.extend(policies::before_change(&admission, &review).await);
    }
    answer
}

async fn check(admission: &Admission, review: &Review) -> Answer {
    let budget: PodUnavailableBudget = match review.object() {
        Ok(budget) => budget,
        Err(malformed) => return invalid(&malformed.to_string()),
    };
    // Whatever is wrong with it, its finalizers must come off.
    if budget.metadata.deletion_timestamp.is_some() {
        return Answer::default();
    }
    let wanted = settings(&budget);
    if let Some(fault) = &wanted.fault {
        return match review.old_object().is_ok_and(|old| settings(&old).fault == wanted.fault) {
            true => Answer {
                warnings: vec![format!("the budget is still invalid: {fault}")],
                ..Answer::default()
            },
            false => invalid(fault),
        };
    }

    // levee writes these by the thousand, and reads no advice.
    if budget.metadata.policy().is_some() {
        return Answer::default();
    }

    let advice = advice::on(admission, &review.namespace, &wanted);
    let warnings = tokio::time::timeout_at(review.deadline, advice).await.unwrap_or_default();
    Answer { warnings, ..Answer::default() }
}
