//! What a binding policy imposes on the other budgets of a pod: its deadline, and its rule for forced drains.

use crate::budgets::{
    api::generated::Role,
    count::{budget::Budget, namespace::Namespace},
    index::pod::Pod,
    safeguard::Safeguard,
};

/// The budgets of binding policies whose settings get `pod` past `budget`. Nothing gets a pod past a floor.
pub fn above<'a>(budget: &Budget, namespace: &'a Namespace, pod: &Pod) -> Vec<&'a Budget> {
    if budget.metadata.role() == Some(Role::Floor) || !Safeguard::Ceilings.holds() {
        return Vec::new();
    }
    let with_role = |role| {
        let mut budgets = namespace.budgets_over([pod]);
        budgets.retain(|other| other.metadata.role() == Some(role) && other.settings.enforces());
        budgets
    };
    // A ceiling's selector is a tenant's, and may reach pods that have a floor.
    let floors = with_role(Role::Floor);
    if floors.is_empty() { with_role(Role::Ceiling) } else { floors }
}

pub fn admits_forced_drains(budget: &Budget, namespace: &Namespace, pod: &Pod) -> bool {
    budget.settings.admits_forced_drains
        || above(budget, namespace, pod).iter().any(|binding| binding.settings.admits_forced_drains)
}
