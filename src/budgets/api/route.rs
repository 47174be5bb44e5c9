//! Which requests in a namespace the API server has to send to levee.

use std::collections::{BTreeMap, BTreeSet};

use super::{Operation, settings::BudgetSettings};

/// The cluster cannot recover without its pods, so by default nothing is refused there while levee is down.
pub const KUBE_SYSTEM: &str = "kube-system";

/// By namespace. A namespace without budgets has no route, and never calls levee.
pub type Routes = BTreeMap<String, Route>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The operations that some budget guards, if only in audit mode.
    pub guarded: BTreeSet<Operation>,
    /// The operations that must fail while levee is down.
    pub closed: BTreeSet<Operation>,
}

impl Route {
    /// `None` if there are no budgets.
    pub fn of<'a>(budgets: impl IntoIterator<Item = &'a BudgetSettings>) -> Option<Self> {
        let mut route = None;
        for settings in budgets {
            let route: &mut Self = route.get_or_insert_default();
            if settings.target.is_some() {
                route.guarded.extend(&settings.operations);
            }
            if settings.enforces() && !settings.admits_when_down {
                route.closed.extend(&settings.operations);
            }
        }
        route
    }

    /// The route of the budgets of both.
    pub fn join(mut self, other: &Self) -> Self {
        self.guarded.extend(&other.guarded);
        self.closed.extend(&other.closed);
        self
    }
}
