//! Reviews of budgets: refuses an invalid one, and passes on the machines' warnings about any other.

use std::sync::Arc;

use kube::core::Status;

use super::Admission;
use crate::{
    budgets::{
        api::{PodUnavailableBudget, settings::BudgetSettings},
        machines::Input,
        policies::io::BudgetChange,
        replica::io::BudgetReview,
    },
    runtime::text::clip,
    webhook::review::{Answer, Review, Verb},
};

pub async fn review(admission: Arc<Admission>, review: Review) -> Answer {
    let old: Option<PodUnavailableBudget> = review.old_object().ok();
    let (mut answer, mut new) = (Answer::default(), None);
    if review.operation != Verb::Delete {
        let budget = match review.object() {
            Ok(budget) => budget,
            Err(malformed) => return invalid(&malformed.to_string()),
        };
        match warnings_about(&budget, old.as_ref(), &admission, &review).await {
            Ok(warnings) => answer.warnings = warnings,
            Err(fault) => return invalid(&fault),
        }
        new = Some(budget);
    }
    if let Some(old) = old {
        let (driver, Review { namespace, dry_run, deadline, .. }) = (&admission.driver, review);
        let change = BudgetChange { namespace, old, new, dry_run, deadline: driver.steady(deadline) };
        answer.warnings.extend(driver.warnings(|id| Input::ReviewChange(id, Box::new(change))).await);
    }
    answer
}

/// The error is a fault for which the budget is refused.
async fn warnings_about(
    budget: &PodUnavailableBudget,
    old: Option<&PodUnavailableBudget>,
    Admission { driver, exemptions }: &Admission,
    review: &Review,
) -> Result<Vec<String>, String> {
    // Whatever is wrong with the budget, its finalizers must come off.
    if budget.metadata.deletion_timestamp.is_some() {
        return Ok(Vec::new());
    }
    let settings_of = |of: &PodUnavailableBudget| BudgetSettings::new(&of.spec, &of.metadata.annotations);
    let settings = settings_of(budget);
    if let Some(fault) = settings.fault {
        if old.is_some_and(|old| settings_of(old).fault.as_ref() == Some(&fault)) {
            return Ok(vec![format!("the budget is still invalid: {fault}")]);
        }
        return Err(fault);
    }
    // levee writes a policy's budgets by the thousand, and reads no warnings.
    if budget.metadata.policy().is_some() {
        return Ok(Vec::new());
    }

    let namespace = &review.namespace;
    let is_new = old.is_none_or(|old| settings_of(old).target != settings.target);
    let is_left_open =
        exemptions.never_closed.contains(namespace) && settings.enforces() && !settings.admits_when_down;
    let asked = BudgetReview {
        namespace: namespace.clone(),
        settings,
        newcomer: is_new.then(|| budget.metadata.annotations.clone()),
        warnings: Vec::new(),
        deadline: driver.steady(review.deadline),
    };
    let mut warnings = driver.warnings(|id| Input::ReviewBudget(id, Box::new(asked))).await;
    if exemptions.namespaces.contains(namespace) {
        warnings.push(format!(
            "levee does not guard pods in namespace {namespace}, so this budget has no effect"
        ));
    } else if is_left_open {
        warnings.push(format!(
            "requests in namespace {namespace} pass while levee is down, unless it runs with --guard-kube-system"
        ));
    }
    Ok(warnings)
}

fn invalid(fault: &str) -> Answer {
    Answer::refuse(
        Status::failure(&format!("invalid budget: {}", clip(fault, 1000)), "Invalid").with_code(400),
    )
}
