//! Until the cache has the pod as a member, the total may lack the pod and its workload.

use std::sync::Arc;

use super::{Count, Disruption, cause::Cause, trouble::Trouble};
use crate::budgets::{count::members::Membership, index::pod::Pod};

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (pod, index) = (&disruption.pod, count.index());
    let is_member =
        |cached: &Pod| cached.uid == pod.uid && count.budget.covers(cached, index) == Membership::In;
    let is_unseen = count.view.position < pod.version && !index.pods.get(&pod.name).is_some_and(is_member);
    is_unseen.then(|| Trouble::behind("its watch has yet to show the pod"))
}
