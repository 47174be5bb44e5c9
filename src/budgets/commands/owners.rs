//! Reads the owners that a command's snapshots lack, through the resolver that the webhook uses.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};

use super::snapshot::Snapshot;
use crate::budgets::{
    count::view::View,
    driver::live::Live,
    index::{owners::Link, pod::Pod},
    replica::lookups::Resolver,
};

/// A command reads each owner once, so for its resolver no time passes.
const NOW: Duration = Duration::ZERO;

/// Reads the owners that the budgets depend on, and the workloads of the pods that are `asked_about`.
/// Each round reads one more link of every chain.
pub async fn resolve(
    snapshots: &mut BTreeMap<String, Snapshot>,
    live: &Live,
    view: &View<'_>,
    asked_about: impl Fn(&Pod) -> bool,
) {
    let mut resolver = Resolver::new(0);
    let mut unfinished = Vec::from_iter(snapshots.keys().cloned());
    while !unfinished.is_empty() {
        unfinished.retain(|name| {
            snapshots
                .get_mut(name)
                .is_some_and(|snapshot| queue_reads(snapshot, &mut resolver, view, &asked_about))
        });
        let mut reads = FuturesUnordered::new();
        loop {
            while let Some(read) = resolver.next_read(NOW) {
                reads.push(async move { (live.owner(read.namespace(), &read.owner).await, read) });
            }
            let Some((lookup, read)) = reads.next().await else { break };
            if let Some(snapshot) = snapshots.get_mut(read.namespace()) {
                let lookup = snapshot.as_levee_reads(&read.owner, lookup);
                resolver.on_read(&read, lookup, &mut snapshot.namespace, NOW);
            }
        }
    }
}

/// Queues a read for each owner that the snapshot needs and lacks. Returns whether there is any.
fn queue_reads(
    Snapshot { namespace, .. }: &mut Snapshot,
    resolver: &mut Resolver,
    view: &View<'_>,
    asked_about: impl Fn(&Pod) -> bool,
) -> bool {
    if !namespace.has_budgets() {
        return false;
    }
    let mut wanted = namespace.wanted_lookups(view);
    let index = namespace.index();
    for pod in index.pods.iter().filter(|pod| asked_about(pod)) {
        if let Some((workload, _)) = index.owners.chain(pod.owner.as_deref()).workload() {
            wanted.insert(workload.clone());
        }
    }
    wanted.retain(|owner| matches!(index.owners.link(owner), Link::Unread));
    let lacks_any = !wanted.is_empty();
    for owner in wanted {
        resolver.read_once(&namespace.name, owner);
    }
    lacks_any
}
