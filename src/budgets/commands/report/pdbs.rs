//! PodDisruptionBudgets that collide, cannot be counted, have no room or cover nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Finding};
use crate::budgets::{
    checks::{
        cause::{Cause, Waiting},
        pdb::{HeldByPdb, PdbProblem},
    },
    commands::{
        Fix, ShellCommand,
        snapshot::{Cluster, Snapshot},
        some_of,
    },
    index::{
        pdb::Pdb,
        pod::{Pod, State},
    },
};

pub fn findings(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Finding> {
    let (namespace, index) = (&snapshot.namespace, snapshot.namespace.index());
    let templates = index.owners.watched().values().filter_map(|workload| workload.template.as_ref());
    let meant = BTreeSet::from_iter(
        templates.flat_map(|template| index.pdbs.selecting(template)).map(|pdb| &pdb.name),
    );
    let examine = |pdb: &Pdb| {
        let (check, message, remedy) = problem(snapshot, cluster, pdb, meant.contains(&pdb.name))?;
        Some(check.finding(&namespace.name, vec![format!("pdb/{}", pdb.name)], message, remedy))
    };
    namespace.index().pdbs.values().filter_map(examine).chain(collisions(snapshot)).collect()
}

/// Whether Kubernetes would not evict the pod even if it and all others were Ready.
pub fn holds_for_good(snapshot: &Snapshot, pod: &Pod) -> bool {
    let mut pod = pod.clone();
    pod.state = State::Ready;
    PdbProblem::holding(snapshot.namespace.index(), &pod).is_some_and(|problem| problem.is_hopeless())
}

/// `is_meant` says that the PodDisruptionBudget selects some workload's template.
fn problem(
    snapshot: &Snapshot,
    cluster: &Cluster,
    pdb: &Pdb,
    is_meant: bool,
) -> Option<(Check, String, Fix)> {
    let namespace = &snapshot.namespace.name;
    // A pod that is not Ready has a cure of its own, so that is asked about first.
    let pods = snapshot.pods_under_pdb(&pdb.name);
    let Some(pod) = pods.min_by_key(|pod| (!pdb.charges_for(pod), pod.state != State::NotReady)) else {
        let edit = ShellCommand::new(["kubectl", "edit", "-n", namespace, &format!("pdb/{}", pdb.name)]);
        let remedy = Fix::with_command("Correct its selector, or delete it", edit);
        return (!is_meant)
            .then(|| (Check::CoversNothing, "it matches no pod and no workload".into(), remedy));
    };
    let held = HeldByPdb::one(&snapshot.namespace, pdb, pod, cluster.now.wall)?;
    let mut fix = held.advice().fix;
    let message = match &held.problem {
        PdbProblem::Failed { cause, .. } => format!("Kubernetes cannot count it: {cause}"),
        PdbProblem::Uncounted(_) => "Kubernetes has yet to count it".into(),
        PdbProblem::Spent { status, .. } if status.expected_pods == 0 => {
            "Kubernetes finds no workload to size it by".into()
        }
        PdbProblem::Spent { status, .. } if held.waiting() == Waiting::Hopeless => {
            let message = format!(
                "it requires {} of {} pods, so Karpenter and cluster-autoscaler do not start on its nodes either",
                status.desired_healthy, status.expected_pods
            );
            if held.surge_would_help()
                && pdb.manager.is_none()
                && snapshot.pods_under_pdb(&pdb.name).all(|pod| snapshot.could_surge(pod))
            {
                fix.text = format!("A budget with levee.dev/surge in its place cures that. {}", fix.text);
            }
            return Some((Check::PdbNeverAllows, message, fix));
        }
        PdbProblem::Spent { .. } if held.waiting() == Waiting::NeedsRepair && pdb.charges_for(pod) => {
            return Some((Check::PdbSpent, format!("it has no room without {}", held.broken_pods()), fix));
        }
        _ => return None,
    };
    Some((Check::PdbUncountable, message, fix))
}

fn collisions(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let mut shared = BTreeMap::<Vec<String>, Vec<&str>>::new();
    for pod in snapshot.active_pods() {
        let pdbs = snapshot.namespace.index().pdbs.covering(pod);
        let names: Vec<_> = pdbs.map(|pdb| pdb.name.clone()).collect();
        if names.len() > 1 {
            shared.entry(names).or_default().push(&pod.name);
        }
    }
    shared.into_iter().map(|(names, pods)| {
        let held = HeldByPdb::several(&snapshot.namespace.name, names);
        let message =
            format!("they all cover {}, and Kubernetes evicts no pod that is under several", some_of(&pods));
        Check::PdbsCollide.finding(
            &snapshot.namespace.name,
            held.objects().to_vec(),
            message,
            held.advice().fix,
        )
    })
}
