//! Karpenter and cluster-autoscaler evict pods, and delete those that are left when their own deadline
//! has passed. The node goes then in any case, so refusing would only take away the pod's grace period.

use kube::api::ListParams;
use tracing::warn;

use super::Admission;
use crate::{
    budgets::{api::Operation, checks::disruption::Disruption, index::node::Node},
    runtime::discovery::NODES,
    webhook::review::Review,
};

/// Whether an autoscaler deletes the pod from a node that is going. If the node cannot be read, the
/// request is judged like any other.
pub async fn removes_node(
    admission: &Admission,
    review: &Review,
    Disruption { operation, pod, .. }: &Disruption,
) -> bool {
    let is_autoscaler = admission.exemptions.autoscalers.contains(&review.user_info.username);
    if !is_autoscaler || *operation != Operation::Delete || pod.node.is_empty() {
        return false;
    }
    let nodes = NODES.preferred().api(&admission.driver.context.client, "");
    let read = nodes.first::<Node>(ListParams::default().fields(&format!("metadata.name={}", pod.node)));
    match tokio::time::timeout_at(review.deadline, read).await {
        Ok(Ok(node)) => node.is_none_or(|node| node.drain.removing),
        Ok(Err(error)) => {
            warn!(node = &*pod.node, %error, "cannot read a node");
            false
        }
        Err(_) => false,
    }
}
