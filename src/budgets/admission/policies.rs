//! Reviews of BudgetPolicies: refuses an invalid one, and warns of a limit that would block drains.

use kube::core::Status;

use crate::{
    budgets::{api::policy::BudgetPolicy, policies::Policy},
    runtime::text::clip,
    webhook::review::{Answer, Review},
};

pub fn review(review: &Review) -> Answer {
    let check = |policy: BudgetPolicy| Policy::new(&policy);
    let fault = match review.object().map(check) {
        // Whatever is wrong with the policy, its finalizers must come off.
        Ok(Policy { deleting: true, .. }) => return Answer::default(),
        Ok(Policy { rules: Ok(rules), .. }) => {
            return Answer { warnings: Vec::from_iter(rules.warning()), ..Answer::default() };
        }
        Ok(Policy { rules: Err(fault), .. }) => fault,
        Err(malformed) => clip(&malformed.to_string(), 1000),
    };
    if review.old_object().map(check).is_ok_and(|old| old.rules.err().as_ref() == Some(&fault)) {
        return Answer {
            warnings: vec![format!("the policy is still invalid: {fault}")],
            ..Answer::default()
        };
    }
    Answer::refuse(Status::failure(&format!("invalid policy: {fault}"), "Invalid").with_code(400))
}
