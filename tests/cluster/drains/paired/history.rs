//! What happens to one workload, from every version of its pods. It reads nothing that levee writes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::watcher::{Event, watcher},
};
use levee_sandbox::fixtures::is_ready;
use serde_json::json;

use crate::budgets::world::Space;

#[derive(Default)]
pub struct History {
    /// The UIDs of the pods that went by an eviction, and of those that were ever owned by a Deployment.
    pub evicted: BTreeSet<String>,
    pub detached: BTreeSet<String>,
    serving: BTreeSet<String>,
    down_since: Option<Instant>,
    outages: Vec<Duration>,
    /// The pods that an eviction or a delete has reached.
    removed: BTreeSet<String>,
}

impl History {
    /// Never returns.
    pub async fn follow(&mut self, space: &Space) {
        let mut events = watcher(space.pods(), Default::default()).boxed();
        while let Some(event) = events.next().await {
            match event.unwrap() {
                Event::InitApply(pod) | Event::Apply(pod) => {
                    self.observe(&pod, is_ready(&pod), Instant::now())
                }
                Event::Delete(pod) => self.observe(&pod, false, Instant::now()),
                Event::Init | Event::InitDone => {}
            }
        }
    }

    fn observe(&mut self, pod: &Pod, serves: bool, now: Instant) {
        let uid = pod.uid().unwrap();
        if json!(pod.status)["conditions"].to_string().contains("EvictionByEvictionAPI") {
            self.evicted.insert(uid.clone());
        }
        if pod.owner_references().iter().any(|owner| owner.kind == "Deployment") {
            self.detached.insert(uid.clone());
        }
        let is_removed = pod.metadata.deletion_timestamp.is_some() && self.removed.insert(uid.clone());
        if is_removed
            && self.down_since.is_some()
            && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
        {
            // The replacement has landed on a node whose turn came before it served. That is the scheduler's luck.
            self.outages.extend(self.down_since.replace(now).map(|since| now - since));
        }
        if serves {
            self.serving.insert(uid);
            self.outages.extend(self.down_since.take().map(|since| now - since));
        } else if self.serving.remove(&uid) && self.serving.is_empty() {
            self.down_since = Some(now);
        }
    }

    /// An outage that still lasts counts, if the workload is of a kind that comes back.
    pub fn end(&mut self, comes_back: bool) {
        self.outages.extend(self.down_since.take().filter(|_| comes_back).map(|since| since.elapsed()));
    }

    pub fn has_moved(&self) -> bool {
        !self.removed.is_empty()
    }

    /// The scheduler decides how often a pod is moved, so only the longest move can be compared between two runs.
    pub fn longest_outage(&self) -> Duration {
        self.outages.iter().copied().max().unwrap_or_default()
    }
}

#[test]
fn an_outage_lasts_from_the_last_pod_that_stops_to_the_first_that_serves() {
    let (mut history, start) = (History::default(), Instant::now());
    for (second, uid, serves) in
        [(0, "a", true), (0, "b", true), (1, "a", false), (3, "b", false), (4, "c", false), (8, "c", true)]
    {
        let pod = serde_json::from_value(json!({"metadata": {"uid": uid}})).unwrap();
        history.observe(&pod, serves, start + Duration::from_secs(second));
    }
    assert_eq!(history.outages, [Duration::from_secs(5)]);
}

#[test]
fn only_the_removal_of_a_replacement_that_had_a_node_begins_another_move() {
    for (node, is_removed, longest) in [(Some("n"), true, 5), (Some("n"), false, 8), (None, true, 8)] {
        let (mut history, start) = (History::default(), Instant::now());
        let removal = is_removed.then_some("2027-01-01T00:00:00Z");
        for (second, uid, serves) in [(0, "a", true), (1, "a", false), (4, "b", false), (9, "c", true)] {
            let metadata = json!({"uid": uid, "deletionTimestamp": removal.filter(|_| !serves)});
            let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": []}});
            history.observe(
                &serde_json::from_value(pod).unwrap(),
                serves,
                start + Duration::from_secs(second),
            );
        }
        assert_eq!(history.longest_outage(), Duration::from_secs(longest), "{node:?} {is_removed}");
    }
}
