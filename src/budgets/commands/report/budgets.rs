//! Budgets that cannot be counted, have no room, cover nothing or overlap.

use std::collections::BTreeMap;

use super::{Check, Finding, pdbs};
use crate::budgets::{
    api::{Operation, route::Route},
    checks::{
        budget_fault::BudgetFault,
        cause::{Cause, Waiting},
        no_room::NoRoom,
        pdb::PdbProblem,
        shortage::Shortage,
        unknown_member::UnknownMember,
        unlabelled::Unlabelled,
    },
    commands::{
        Fix, ShellCommand, outage,
        snapshot::{Cluster, Reach, Snapshot},
        some_of,
        status::Closure,
    },
    count::{Count, Counts, budget::Budget},
    index::pod::State,
};

pub fn findings(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Finding> {
    let namespace = &snapshot.namespace;
    let examine = |budget: &Budget| {
        let (check, message, remedy) = problem(snapshot, budget, cluster)?;
        Some(check.finding(&namespace.name, vec![format!("pub/{}", budget.name())], message, remedy))
    };
    let closed = |budget: &Budget| {
        let Closure { message, .. } = Closure::of(&budget.settings, cluster.now.wall)?;
        let check = ShellCommand::new(["levee", "drain-check", "--each"]);
        let remedy = Fix::with_command("Before an upgrade, see when each node can be drained", check);
        Some(Check::Closed.finding(&namespace.name, vec![format!("pub/{}", budget.name())], message, remedy))
    };
    namespace
        .budgets()
        .filter_map(examine)
        .chain(namespace.budgets().filter_map(closed))
        .chain(routing(snapshot, cluster))
        .chain(overlaps(snapshot))
        .collect()
}

/// What the webhook entries lack for the namespace's budgets.
fn routing(snapshot: &Snapshot, cluster: &Cluster) -> Option<Finding> {
    let (namespace, routed) = (&snapshot.namespace, snapshot.routed.as_ref()?);
    let needed = Route::of(namespace.budgets().map(|budget| &budget.settings))?;
    if cluster.out_of_reach(&namespace.name).is_some() || cluster.is_down() {
        return None;
    }
    let (check, message, remedy) = if !needed.guarded.is_subset(routed) {
        let remedy =
            "Unless its budgets are only seconds old, see levee's log for why it cannot store its entries";
        (Check::NotRouted, "the API server does not send levee what its budgets guard", remedy)
    } else if !outage::by_settings(namespace).is_subset(&snapshot.fails_closed) {
        let remedy = "The webhook configuration has no room for its name. Set levee.dev/when-down to admit in other \
                      namespaces, or raise --webhook-name-bytes if etcd allows";
        (
            Check::FailsOpen,
            "its requests pass while levee is down, though a budget says to refuse them",
            remedy,
        )
    } else {
        return None;
    };
    let object = format!("namespace/{}", namespace.name);
    Some(check.finding(&namespace.name, vec![object], message.to_owned(), remedy.into()))
}

/// The worst thing that is wrong with a budget, with a message and a remedy.
fn problem(snapshot: &Snapshot, budget: &Budget, cluster: &Cluster) -> Option<(Check, String, Fix)> {
    let (namespace, name) = (&snapshot.namespace.name, budget.name());
    if matches!(&cluster.reach, Reach::AllBut(skipped) if skipped.contains(namespace)) {
        let remedy = "Use a PodDisruptionBudget here instead";
        return Some((Check::CoversNothing, "levee skips this namespace".into(), remedy.into()));
    }
    let count = Count::new(&snapshot.namespace, budget, cluster.view());
    if let Some(cause) = Snapshot::hidden_from_user(&count) {
        return Some((Check::Unchecked, cause, "Run the report again with that right".into()));
    }
    if let Some((fault, cause)) = count.fault.as_ref().zip(BudgetFault::of(&count)) {
        return Some((Check::BudgetUncountable, fault.to_string(), cause.advice().fix));
    }
    if let Some(hidden) = count.hidden.first() {
        let fix = UnknownMember(hidden.clone()).advice().fix;
        return Some((Check::BudgetUncountable, hidden.to_string(), fix));
    }

    let (Counts { size, desired, .. }, limit) = (count.agreed, budget.settings.limit);
    if size == 0 && count.active == 0 {
        // A workload that is scaled to zero is still covered, and a policy removes what it does not need.
        let is_meant = !budget.members.workloads.is_empty() || budget.metadata.policy().is_some();
        let edit = ShellCommand::new(["kubectl", "edit", "-n", namespace, &format!("pub/{name}")]);
        let remedy = Fix::with_command("Correct what it selects, or delete it", edit);
        return (!is_meant)
            .then(|| (Check::CoversNothing, "it matches no pod and no workload".into(), remedy));
    }
    for pod in snapshot.pods_under(budget) {
        if let Some(cause) = Unlabelled::of(&count, pod) {
            let message =
                format!("it groups its pods by the label {}, which {} lacks", cause.label, pod.name);
            return Some((Check::BudgetNeverAllows, message, cause.advice().fix));
        }
    }
    let is_drainable =
        size <= desired && (snapshot.surges_make_room(&count, cluster) || budget.settings.deadline.is_some());
    if size == 0 || count.allowed() > 0 || is_drainable || mirrors_shut_pdb(snapshot, budget) {
        return None;
    }
    let cause = NoRoom::new(&count, Shortage::of(&count), desired);
    let lacking = format!("{}; it needs {}", count.agreed, cause.shortage.awaited());
    let (check, message) = match cause.waiting() {
        _ if size <= desired => (
            Check::BudgetNeverAllows,
            format!("{limit} leaves no room, even with {size} of {size} pods available"),
        ),
        Waiting::Hopeless => {
            (Check::BudgetNeverAllows, format!("{lacking}, and no controller replaces them"))
        }
        Waiting::NeedsRepair if holds_a_pod(snapshot, budget) => (Check::BudgetSpent, lacking),
        Waiting::NeedsRepair | Waiting::Brief | Waiting::CanHelp => return None,
    };
    Some((check, message, cause.advice().fix))
}

/// Whether a budget without room holds anything that Kubernetes would let go.
fn holds_a_pod(snapshot: &Snapshot, budget: &Budget) -> bool {
    let only_evictions = budget.settings.operations == [Operation::Evict].into();
    snapshot.pods_under(budget).any(|pod| {
        (pod.is_available() || (budget.settings.guards_unready && pod.state == State::NotReady))
            && !(only_evictions && PdbProblem::holding(snapshot.namespace.index(), pod).is_some())
    })
}

/// A policy's copy of a PDB that allows nothing adds no harm, and is mended by mending the PDB.
fn mirrors_shut_pdb(snapshot: &Snapshot, budget: &Budget) -> bool {
    budget.metadata.policy().is_some()
        && budget.settings.operations == [Operation::Evict].into()
        && snapshot.pods_under(budget).all(|pod| pdbs::holds_for_good(snapshot, pod))
}

fn overlaps(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let mut shared = BTreeMap::<Vec<String>, Vec<&str>>::new();
    for pod in snapshot.active_pods() {
        // A binding policy's budgets are meant to stand beside others.
        let budgets = snapshot.budgets_over(pod).filter(|budget| budget.metadata.role().is_none());
        let names: Vec<_> = budgets.map(|budget| format!("pub/{}", budget.name())).collect();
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
