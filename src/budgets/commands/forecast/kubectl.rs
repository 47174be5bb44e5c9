//! What `kubectl drain` itself does with a pod, apart from evicting it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Fate, Prediction, nodes::NodeInfo};
use crate::budgets::{
    commands::details::PodDetails,
    index::{
        Index,
        kinds::DAEMON_SETS,
        pod::{Pod, State},
    },
};

/// A pod that outlives its grace period by this much is not merely slow.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);

/// Says why a drain leaves the pod alone, if it does. Adds the `flags` without which it would stop at the pod.
pub fn skips(
    index: &Index,
    pod: &Pod,
    details: &PodDetails,
    flags: &mut BTreeSet<&'static str>,
) -> Option<Prediction> {
    if details.is_mirror {
        return Some(Fate::Stays.because("a mirror pod"));
    }
    if pod.state == State::Finished {
        return None;
    }
    match pod.owner.as_deref() {
        Some(owner) if !owner.name.is_a(DAEMON_SETS) => {}
        Some(owner) if !index.owners.needs_lookup(owner) => {
            flags.insert("--ignore-daemonsets");
            return Some(Fate::Stays.because("a DaemonSet's pod"));
        }
        // The pod has no controller, or its DaemonSet is gone.
        _ => {
            flags.insert("--force");
        }
    }
    if details.has_empty_dir {
        flags.insert("--delete-emptydir-data");
    }
    None
}

/// A drain waits until an evicted pod is gone. This says why one would not be.
pub fn hangs_on(
    pod: &Pod,
    details: &PodDetails,
    node: Option<&NodeInfo>,
    now: Timestamp,
) -> Option<Prediction> {
    if pod.state != State::Finished && node.is_some_and(|node| !node.is_ready) {
        let stuck =
            Fate::Stuck.because("its node is not Ready, so no kubelet will confirm that it has stopped");
        return Some(stuck.with_fix("Bring the node back, or delete it once you are sure that it is off"));
    }
    let due = details.deletion_timestamp.filter(|due| now.duration_since(*due) > OVERDUE)?;
    let (cause, fix) = if details.finalizers.is_empty() {
        ("check its kubelet".to_owned(), "Look in the kubelet's log for why the pod does not stop")
    } else {
        let names = details.finalizers.join(", ");
        (format!("it waits for the finalizers {names}"), "Mend the controllers that own those finalizers")
    };
    Some(Fate::Stuck.because(format!("it should have been gone by {due}; {cause}")).with_fix(fix))
}

/// What can go wrong with a pod's replacement that a rehearsal does not show.
pub fn cautions(pod: &Pod, details: &PodDetails) -> Vec<String> {
    let mut cautions = Vec::new();
    if pod.owner.is_none() || !pod.is_active() {
        return cautions;
    }
    if details.needs.tolerates_cordon() {
        cautions.push("it tolerates the cordon, so its replacement can land on the drained node again, which fails managed upgrades".to_owned());
    }
    if details.needs.claims_devices {
        cautions.push("it claims devices, and its replacement is taken to find them on any node".to_owned());
    }
    cautions
}
