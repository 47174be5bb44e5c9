//! PodDisruptionBudgets that collide, cannot be counted, never allow an eviction or cover nothing.

use std::collections::BTreeMap;

use super::{Check, Finding};
use crate::budgets::{
    checks::{
        pdb::{self, PdbCause},
        refusal::{Cause, Refusal},
        surge,
    },
    index::{
        pdb::Pdb,
        pod::{Pod, State},
    },
    inspect::{explain::advice, snapshot::Snapshot, some_of},
};

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let namespace = &snapshot.namespace;
    let examine = |pdb: &Pdb| {
        let (check, message, remedy) = problem(snapshot, pdb)?;
        Some(check.finding(&namespace.name, vec![format!("pdb/{}", pdb.name)], message, remedy))
    };
    namespace.index().pdbs.values().filter_map(examine).chain(collisions(snapshot)).collect()
}

/// Whether Kubernetes would not evict the pod even if it and all others were Ready.
pub fn holds_for_good(snapshot: &Snapshot, pod: &Pod) -> bool {
    let mut pod = pod.clone();
    pod.state = State::Ready;
    pdb::check(snapshot.namespace.index(), &pod).is_some_and(|cause| cause.is_hopeless())
}

fn problem(snapshot: &Snapshot, pdb: &Pdb) -> Option<(Check, String, String)> {
    let (namespace, name) = (&snapshot.namespace.name, pdb.name.clone());
    if !snapshot.active_pods().any(|pod| pdb.covers(pod)) {
        let workloads = snapshot.namespace.index().owners.watched().values();
        let is_meant = workloads.filter_map(|w| w.template.as_ref()).any(|template| pdb.selects(template));
        let remedy = format!("Correct its selector, or delete it: kubectl edit -n {namespace} pdb/{name}");
        return (!is_meant)
            .then(|| (Check::CoversNothing, "it matches no pod and no workload".into(), remedy));
    }
    let remedy = |cause| advice(snapshot, &Cause::Pdb(cause).into());
    let (message, cause) = match (&pdb.failure, pdb.status) {
        (Some(cause), _) => {
            (format!("Kubernetes cannot count it: {cause}"), PdbCause::Failed { name, cause: cause.clone() })
        }
        (None, None) => ("Kubernetes has yet to count it".into(), PdbCause::Uncounted(name)),
        (None, Some(status)) if status.expected_pods == 0 && status.disruptions_allowed == 0 => {
            ("Kubernetes finds no workload to size it by".into(), PdbCause::Spent { name, status })
        }
        (None, Some(status))
            if status.disruptions_allowed == 0 && status.expected_pods <= status.desired_healthy =>
        {
            let message = format!(
                "it requires {} of {} pods, so Karpenter and cluster-autoscaler do not start on its nodes either",
                status.desired_healthy, status.expected_pods
            );
            let is_movable =
                |pod: &Pod| surge::deployment(&snapshot.namespace, pod.owner.as_deref(), pod).is_ok();
            let is_managed = snapshot.pdb_details.get(&name).is_some_and(|details| details.manager.is_some());
            let has_cure = status.expected_pods == status.desired_healthy
                && !is_managed
                && snapshot.active_pods().filter(|pod| pdb.covers(pod)).all(is_movable);
            let cure = if has_cure { "A budget with levee.dev/surge in its place cures that. " } else { "" };
            return Some((
                Check::PdbNeverAllows,
                message,
                format!("{cure}{}", remedy(PdbCause::Spent { name, status })),
            ));
        }
        _ => return None,
    };
    Some((Check::PdbUncountable, message, remedy(cause)))
}

fn collisions(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let mut shared = BTreeMap::<Vec<String>, Vec<&str>>::new();
    for pod in snapshot.active_pods() {
        let pdbs = snapshot.namespace.index().pdbs.values().filter(|pdb| pdb.covers(pod));
        let names: Vec<_> = pdbs.map(|pdb| pdb.name.clone()).collect();
        if names.len() > 1 {
            shared.entry(names).or_default().push(&pod.name);
        }
    }
    shared.into_iter().map(|(names, pods)| {
        let refusal = Refusal::from(Cause::Pdb(PdbCause::Several(names)));
        let message =
            format!("they all cover {}, and Kubernetes evicts no pod that is under several", some_of(&pods));
        Check::PdbsCollide.finding(
            &snapshot.namespace.name,
            refusal.names(),
            message,
            advice(snapshot, &refusal),
        )
    })
}
