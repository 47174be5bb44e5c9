//! The webhooks: one guards pods, one checks budgets and one policies, one stops slips, and one leaves a
//! trace when glass is broken. Each turns a review into an input of the machines, and their answer into a
//! response. Nothing here reads or writes the cluster.

mod budgets;
mod hooks;
mod pods;
mod policies;
mod slips;
mod traces;

use std::{collections::BTreeSet, sync::Arc};

pub use self::hooks::{TRACES, skipped_namespaces};
use super::driver::{Driver, keep_entries};
use crate::webhook::{Webhooks, review::Caller};

/// The entries for pods that fail closed have a path of their own. A replica can then tell that some
/// budget enforces in the namespace, even if it is cut off and has never seen that budget.
const GUARDED_POD_PATH: &str = "/validate/guarded-pods";
const POD_PATH: &str = "/validate/pods";
const BUDGET_PATH: &str = "/validate/budgets";
const POLICY_PATH: &str = "/validate/policies";
const SLIP_PATH: &str = "/validate/slips";
const TRACE_PATH: &str = "/validate/traces";

/// The names of service accounts begin like this.
const ACCOUNTS: &str = "system:serviceaccount:";

/// Who and what is never held back.
pub struct Exemptions {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub namespaces: BTreeSet<String>,
    /// The namespaces in which nothing is held back while levee is down.
    pub never_closed: BTreeSet<String>,
    /// The service accounts, in any namespace, that may remove a workload which is kept.
    pub scalers: Vec<String>,
}

impl Exemptions {
    fn cover(&self, caller: &Caller, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
            || self.users.contains(&caller.username)
            || caller.groups.iter().any(|group| self.groups.contains(group))
    }

    fn is_scaler(&self, caller: &Caller) -> bool {
        let account = caller.username.strip_prefix(ACCOUNTS).and_then(|account| account.rsplit_once(':'));
        account.is_some_and(|(_, name)| self.scalers.iter().any(|scaler| scaler == name))
    }
}

struct Admission {
    driver: Arc<Driver>,
    exemptions: Exemptions,
}

/// The entries list at most `name_bytes` of namespaces' names.
pub fn register(driver: Arc<Driver>, exemptions: Exemptions, name_bytes: usize, webhooks: &mut Webhooks) {
    let admission = Arc::new(Admission { driver: driver.clone(), exemptions });
    for (path, fails_closed) in [(GUARDED_POD_PATH, true), (POD_PATH, false)] {
        let shared = admission.clone();
        webhooks.route(path, move |review| pods::review(shared.clone(), review, fails_closed));
    }
    let shared = admission.clone();
    webhooks.route(BUDGET_PATH, move |review| budgets::review(shared.clone(), review));
    let shared = admission.clone();
    webhooks.route(TRACE_PATH, move |review| std::future::ready(traces::review(&shared, &review)));
    let shared = admission.clone();
    webhooks.route(SLIP_PATH, move |review| slips::review(shared.clone(), review));
    webhooks.route(POLICY_PATH, |review| std::future::ready(policies::review(&review)));
    keep_entries(driver, webhooks, move |announcement| {
        hooks::all(announcement, &admission.exemptions, name_bytes)
    });
}
