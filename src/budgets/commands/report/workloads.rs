//! Workloads that nothing covers, single replicas, and pods that no budget holds.

use std::collections::BTreeMap;

use super::{Check, Finding, Severity, Totals, pdbs};
use crate::budgets::{
    api::{Operation, Owner},
    commands::{
        Fix, Presence, ShellCommand, USUALLY_SKIPPED,
        snapshot::{Cluster, Reach, Snapshot},
    },
    count::{Count, budget::Budget},
    index::{
        kinds::{DAEMON_SETS, JOBS},
        pod::{NO_PROTECT, Pod},
    },
};

pub fn findings(snapshot: &Snapshot, cluster: &Cluster, totals: &mut Totals) -> Vec<Finding> {
    let mut findings: Vec<_> =
        snapshot.active_pods().filter(|pod| pod.no_protect).map(|pod| no_protect(snapshot, pod)).collect();
    let (namespace, index) = (&snapshot.namespace.name, snapshot.namespace.index());
    let is_skipped = match &cluster.reach {
        Reach::AllBut(skipped) => skipped.contains(namespace),
        Reach::Nowhere => USUALLY_SKIPPED.contains(&namespace.as_str()),
    };
    for (owner, pods) in by_workload(snapshot) {
        let (name, object) = (&owner.name, owner.name.for_kubectl());
        let finding =
            |check: Check, message, remedy| check.finding(namespace, vec![object.clone()], message, remedy);
        let size = index.owners.link(owner).found().and_then(|workload| workload.size.number());
        let size = size.unwrap_or(pods.len() as u32);
        let is_covered = |pod: &&Pod| {
            index.pdbs.covering(pod).next().is_some()
                || (!is_skipped && snapshot.budgets_over(pod).next().is_some())
        };
        totals.workloads += 1;
        if pods.iter().any(is_covered) {
            totals.covered += 1;
        } else {
            let remedy = match cluster.levee {
                _ if is_skipped => "levee skips this namespace, so write a PodDisruptionBudget",
                Some(Presence::Unregistered) => {
                    "Write a PodDisruptionBudget, or install levee and apply a BudgetPolicy"
                }
                _ if name.watched_kind().is_some() => {
                    "Apply a BudgetPolicy that selects it, or write a budget"
                }
                _ => "Write a budget with it as the targetRef",
            };
            let message = format!("{size} {}", if size == 1 { "replica" } else { "replicas" });
            findings.push(finding(Check::Uncovered, message, remedy.into()));
        }
        if let (1, [pod, ..]) = (size, &pods[..])
            && !is_held(snapshot, cluster, pod)
            && !snapshot.can_surge(pod, cluster)
            && !has_peers(snapshot, owner, pod)
        {
            let message = match &*pod.node {
                "" => "its only pod has no node yet".to_owned(),
                node => format!("its only pod is on {node}"),
            };
            let is_movable = !is_skipped && !snapshot.wants_surge(pod) && snapshot.could_surge(pod);
            let remedy = if is_movable {
                "Run a second replica, or give it an enforcing budget with levee.dev/surge"
            } else {
                "Run a second replica if the application can, or drain at a quiet time"
            };
            findings.push(finding(Check::SingleReplica, message, remedy.into()));
        }
    }
    findings
}

/// The active pods of each workload that is meant to keep running through a drain.
fn by_workload(snapshot: &Snapshot) -> BTreeMap<&Owner, Vec<&Pod>> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for pod in snapshot.active_pods() {
        let chain = snapshot.namespace.index().owners.chain(pod.owner.as_deref());
        let Some((owner, _)) = chain.workload() else { continue };
        let is_mirror = (&*owner.name.group, &*owner.name.kind) == ("", "Node");
        if !(chain.is_torn_down() || owner.name.is_a(JOBS) || owner.name.is_a(DAEMON_SETS) || is_mirror) {
            workloads.entry(owner).or_default().push(pod);
        }
    }
    workloads
}

/// Whether a drain would hang on the pod instead of removing it. Another finding says so then.
fn is_held(snapshot: &Snapshot, cluster: &Cluster, pod: &Pod) -> bool {
    let holds = |budget: &Budget| {
        let counts = Count::new(&snapshot.namespace, budget, cluster.view()).agreed;
        budget.settings.enforces()
            && budget.settings.operations.contains(&Operation::Evict)
            && budget.settings.deadline.is_none()
            && counts.size <= counts.desired
    };
    let is_judged = !pod.no_protect && cluster.out_of_reach(&snapshot.namespace.name).is_none();
    pdbs::holds_for_good(snapshot, pod) || (is_judged && snapshot.budgets_over(pod).any(holds))
}

/// Whether a budget or a PDB counts the pod with another workload's, as with one for each zone.
fn has_peers(snapshot: &Snapshot, workload: &Owner, pod: &Pod) -> bool {
    let index = snapshot.namespace.index();
    let is_peer = |other: &Pod| !index.owners.chain(other.owner.as_deref()).names(&workload.name);
    let mut pdbs = index.pdbs.covering(pod);
    snapshot.budgets_over(pod).any(|budget| budget.pods(index).any(is_peer))
        || pdbs.any(|pdb| snapshot.pods_under_pdb(&pdb.name).any(is_peer))
}

fn no_protect(snapshot: &Snapshot, pod: &Pod) -> Finding {
    let (namespace, object) = (&snapshot.namespace.name, format!("pod/{}", pod.name));
    let budgets: Vec<_> = snapshot.budgets_over(pod).map(|budget| format!("pub/{}", budget.name())).collect();
    let (severity, message) = if budgets.is_empty() {
        (Severity::Low, "no budget covers it yet".to_owned())
    } else {
        (Check::NoProtect.severity(), format!("it escapes {}", budgets.join(" and ")))
    };
    let remedy = Fix::with_command(
        "Take the annotation off, and out of the pod template if it is there",
        ShellCommand::new(["kubectl", "annotate", "-n", namespace, &object, &format!("{NO_PROTECT}-")]),
    );
    Finding { severity, ..Check::NoProtect.finding(namespace, vec![object], message, remedy) }
}
