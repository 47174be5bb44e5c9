//! Budgets that cannot be counted, have no room, cover nothing or overlap.

use std::collections::BTreeMap;

use super::{Check, Finding, pdbs};
use crate::budgets::{
    api::Operation,
    checks::{
        refusal::{Cause, Refusal},
        shortage::Shortage,
    },
    count::{Count, Counts, budget::Budget, fault::Fault},
    inspect::{
        explain::advice,
        snapshot::{Cluster, Reach, Snapshot, policy_of},
        some_of,
    },
};

pub fn findings(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Finding> {
    let namespace = &snapshot.namespace;
    let examine = |budget: &Budget| {
        let (check, message, remedy) = problem(snapshot, budget, cluster)?;
        Some(check.finding(&namespace.name, vec![format!("pub/{}", budget.name())], message, remedy))
    };
    namespace.budgets().filter_map(examine).chain(overlaps(snapshot)).collect()
}

/// The worst thing that is wrong with a budget, with a message and a remedy.
fn problem(snapshot: &Snapshot, budget: &Budget, cluster: &Cluster) -> Option<(Check, String, String)> {
    let (namespace, name) = (&snapshot.namespace.name, budget.name());
    if matches!(&cluster.reach, Reach::AllBut(skipped) if skipped.contains(namespace)) {
        let remedy = "Use a PodDisruptionBudget here instead";
        return Some((Check::CoversNothing, "levee skips this namespace".into(), remedy.into()));
    }
    let count = Count::new(&snapshot.namespace, budget, cluster.view());
    if let Some(cause) = Snapshot::hidden_from_user(&count) {
        return Some((Check::Unchecked, cause, "Run the report again with that right".into()));
    }
    let remedy = |cause| advice(snapshot, &Refusal { budget: Some(name.to_owned()), ..Refusal::from(cause) });
    if let Some(fault) = &count.fault {
        let remedy = match fault {
            Fault::Invalid(_) => format!("Correct it: kubectl edit -n {namespace} pub/{name}"),
            _ => remedy(Cause::Fault(fault.clone())),
        };
        return Some((Check::BudgetUncountable, fault.to_string(), remedy));
    }
    if let Some(hidden) = count.hidden.first() {
        return Some((
            Check::BudgetUncountable,
            hidden.to_string(),
            remedy(Cause::UnknownMember(hidden.clone())),
        ));
    }

    let (Counts { size, desired, .. }, limit) = (count.agreed, budget.settings.limit);
    if size == 0 && count.active == 0 {
        // A workload that is scaled to zero is still covered, and a policy removes what it does not need.
        let is_meant = !budget.members.workloads.is_empty() || policy_of(budget).is_some();
        let remedy = format!("Correct what it selects, or delete it: kubectl edit -n {namespace} pub/{name}");
        return (!is_meant)
            .then(|| (Check::CoversNothing, "it matches no pod and no workload".into(), remedy));
    }
    let unlabelled = count
        .groups
        .as_ref()
        .and_then(|groups| snapshot.pods_under(budget).find_map(|pod| Some((pod, groups.place(pod).err()?))));
    if let Some((pod, label)) = unlabelled {
        let message = format!("it groups its pods by the label {label}, which {} lacks", pod.name);
        return Some((Check::BudgetNeverAllows, message, remedy(Cause::Unlabelled(label.to_owned()))));
    }
    let is_drainable =
        size <= desired && (snapshot.surges_make_room(&count, cluster) || budget.settings.deadline.is_some());
    if size == 0 || count.allowed() > 0 || is_drainable || mirrors_shut_pdb(snapshot, budget) {
        return None;
    }
    let shortage = Box::new(Shortage::of(&count));
    let lacking = format!("{}; it needs {}", count.agreed, shortage.awaited());
    let cause = Cause::NoRoom { shortage, floor: desired, limit };
    if size <= desired {
        let message = format!("{limit} leaves no room, even with {size} of {size} pods available");
        Some((Check::BudgetNeverAllows, message, remedy(cause)))
    } else if cause.is_hopeless() {
        Some((Check::BudgetNeverAllows, format!("{lacking}, and no controller replaces them"), remedy(cause)))
    } else {
        (!cause.waiting_can_help()).then(|| (Check::BudgetSpent, lacking, remedy(cause)))
    }
}

/// A policy's copy of a PDB that allows nothing adds no harm, and is mended by mending the PDB.
fn mirrors_shut_pdb(snapshot: &Snapshot, budget: &Budget) -> bool {
    policy_of(budget).is_some()
        && budget.settings.operations == [Operation::Evict].into()
        && snapshot.pods_under(budget).all(|pod| pdbs::holds_for_good(snapshot, pod))
}

fn overlaps(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let mut shared = BTreeMap::<Vec<String>, Vec<&str>>::new();
    for pod in snapshot.active_pods() {
        let names: Vec<_> =
            snapshot.budgets_over(pod).map(|budget| format!("pub/{}", budget.name())).collect();
        if names.len() > 1 {
            shared.entry(names).or_default().push(&pod.name);
        }
    }
    shared.into_iter().map(|(budgets, pods)| {
        let message = format!("they all cover {}, so the strictest decides", some_of(&pods));
        let remedy = "This is safe. If it is not meant, narrow or delete all but one".into();
        Check::BudgetsOverlap.finding(&snapshot.namespace.name, budgets, message, remedy)
    })
}
