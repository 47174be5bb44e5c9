//! PodDisruptionBudgets that collide, cannot be counted, never allow an eviction or cover nothing.

use std::collections::BTreeMap;

use super::{Check, Finding};
use crate::budgets::{
    checks::{
        cause::{Cause, Waiting},
        pdb::{self, HeldByPdb, PdbProblem},
        surge,
    },
    commands::{Fix, ShellCommand, snapshot::Snapshot, some_of},
    index::{
        pdb::Pdb,
        pod::{Pod, State},
    },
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
    pdb::check(&snapshot.namespace, &pod).is_some_and(|held| held.waiting() == Waiting::Hopeless)
}

fn problem(snapshot: &Snapshot, pdb: &Pdb) -> Option<(Check, String, Fix)> {
    let namespace = &snapshot.namespace.name;
    if !snapshot.active_pods().any(|pod| pdb.covers(pod)) {
        let workloads = snapshot.namespace.index().owners.watched().values();
        let is_meant = workloads.filter_map(|w| w.template.as_ref()).any(|template| pdb.selects(template));
        let edit = ShellCommand::new(["kubectl", "edit", "-n", namespace, &format!("pdb/{}", pdb.name)]);
        let remedy = Fix::with_command("Correct its selector, or delete it", edit);
        return (!is_meant)
            .then(|| (Check::CoversNothing, "it matches no pod and no workload".into(), remedy));
    }
    let held = HeldByPdb::one(namespace, pdb)?;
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
            if held.surge_would_help() && pdb.manager.is_none() && can_all_surge(snapshot, pdb) {
                fix.text = format!("A budget with levee.dev/surge in its place cures that. {}", fix.text);
            }
            return Some((Check::PdbNeverAllows, message, fix));
        }
        _ => return None,
    };
    Some((Check::PdbUncountable, message, fix))
}

fn can_all_surge(snapshot: &Snapshot, pdb: &Pdb) -> bool {
    let mut pods = snapshot.active_pods().filter(|pod| pdb.covers(pod));
    pods.all(|pod| surge::deployment(&snapshot.namespace, pod.owner.as_deref(), pod).is_ok())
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
