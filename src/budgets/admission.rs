//! The webhooks: one guards pods, one checks budgets, and one leaves a trace when glass is broken.

mod advice;
mod autoscalers;
mod budgets;
mod hooks;
mod pods;
mod policies;
mod routing;
mod traces;

use std::{collections::BTreeSet, sync::Arc};

pub use self::hooks::skipped_namespaces;
use super::driver::Driver;
use crate::webhook::{Webhooks, review::Caller};

const POD_PATH: &str = "/validate/pods";
const BUDGET_PATH: &str = "/validate/budgets";
const BUDGET_DELETE_PATH: &str = "/validate/budget-deletes";
const TRACE_PATH: &str = "/validate/traces";

/// Who and what is never held back.
pub struct Exemptions {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub namespaces: BTreeSet<String>,
    /// Exempt only when they delete a pod from a node that is going.
    pub autoscalers: Vec<String>,
}

impl Exemptions {
    fn cover(&self, caller: &Caller, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
            || self.users.contains(&caller.username)
            || caller.groups.iter().any(|group| self.groups.contains(group))
    }
}

struct Admission {
    driver: Arc<Driver>,
    exemptions: Exemptions,
}

pub fn register(driver: Arc<Driver>, exemptions: Exemptions, webhooks: &mut Webhooks) {
    let admission = Arc::new(Admission { driver, exemptions });
    let shared = admission.clone();
    webhooks.route(POD_PATH, move |review| pods::review(shared.clone(), review));
    for path in [BUDGET_PATH, BUDGET_DELETE_PATH] {
        let shared = admission.clone();
        webhooks.route(path, move |review| budgets::review(shared.clone(), review));
    }
    let shared = admission.clone();
    webhooks.route(TRACE_PATH, move |review| std::future::ready(traces::review(&shared, &review)));
    webhooks.route(policies::PATH, policies::review);
    routing::start(admission, webhooks);
}
