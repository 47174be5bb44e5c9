//! Workloads that are guarded less than their policy would guard them, and annotations that are ignored.

use super::{Check, Finding};
use crate::budgets::{
    commands::{
        Fix, ShellCommand,
        snapshot::{Cluster, Snapshot},
    },
    policies::{Comparison, Complaint, Policy},
};

pub fn findings(snapshot: &mut Snapshot, cluster: &Cluster, policies: &[Policy]) -> Vec<Finding> {
    let (namespace, mut findings) = (snapshot.namespace.name.clone(), Vec::new());
    if cluster.out_of_reach(&namespace).is_some() {
        return findings;
    }
    let Comparison { ignored, guarded_less } =
        Comparison::of(&mut snapshot.namespace, &cluster.view(), policies);
    for Complaint { workload, message } in ignored {
        let object = workload.name.for_kubectl();
        let edit = ShellCommand::new(["kubectl", "edit", "-n", &namespace, &object]);
        let remedy = Fix::with_command("Correct the annotation, or take it off", edit);
        findings.push(Check::AnnotationIgnored.finding(&namespace, vec![object], message, remedy));
    }
    for Complaint { workload, message } in guarded_less {
        let remedy = "If teams should not be able to do that, set spec.binding in the policy".into();
        findings.push(Check::GuardedLess.finding(
            &namespace,
            vec![workload.name.for_kubectl()],
            message,
            remedy,
        ));
    }
    findings
}
