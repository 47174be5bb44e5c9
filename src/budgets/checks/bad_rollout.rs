//! Tells a rollout whose new pods do not start from pods that have merely failed.

use super::{advice::Fix, shell::ShellCommand, surge};
use crate::{
    budgets::{
        api::{OwnerName, digest},
        index::{
            Index,
            kinds::{DEPLOYMENTS, STATEFUL_SETS},
            pod::Pod,
        },
    },
    runtime::selector::Labels,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRollout {
    namespace: String,
    workload: OwnerName,
    /// A StatefulSet's controller waits for this pod even after an undo.
    stuck_pod: Option<String>,
}

impl BadRollout {
    /// The unfinished rollout that has made a `broken` pod, if none of its new pods is available.
    pub fn behind(broken: &Pod, namespace: &str, index: &Index) -> Option<Self> {
        let owner = broken.owner.as_deref()?;
        let (workload, link) = index.owners.chain(Some(owner)).workload()?;
        let rollout =
            Self { namespace: namespace.to_owned(), workload: workload.name.clone(), stuck_pod: None };
        if workload.name.is_a(DEPLOYMENTS) {
            let (newest, _) = index.owners.revisions_of(workload).pop()?;
            let is_bad = newest == owner
                && surge::is_rolling(index, workload, Some(owner))
                && !index.pods.of(owner).any(Pod::is_available);
            return is_bad.then_some(rollout);
        }
        let revision = link.found().filter(|_| workload.name.is_a(STATEFUL_SETS))?.rollout.revision;
        let is_new = |pod: &Pod| {
            pod.labels.label("controller-revision-hash").is_some_and(|hash| digest([hash]) == revision)
        };
        let is_bad = is_new(broken)
            && index.pods.of(owner).any(|pod| !is_new(pod))
            && !index.pods.of(owner).any(|pod| is_new(pod) && pod.is_available());
        is_bad.then(|| Self { stuck_pod: Some(broken.name.to_string()), ..rollout })
    }

    pub fn sentence(&self) -> String {
        format!("The new pods of a rollout of {} do not start", self.workload)
    }

    pub fn fix(&self) -> Fix {
        let undo = ShellCommand::new([
            "kubectl",
            "rollout",
            "undo",
            "-n",
            &self.namespace,
            &self.workload.for_kubectl(),
        ]);
        let then = self
            .stuck_pod
            .as_ref()
            .map(|pod| format!(", and then delete pod {pod} if it stays"))
            .unwrap_or_default();
        Fix::with_command(format!("Mend or undo the rollout of {}{then}", self.workload), undo)
    }
}
