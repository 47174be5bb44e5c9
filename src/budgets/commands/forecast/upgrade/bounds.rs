//! How long each budget makes an upgrade last at the least, in any order of the nodes and at any parallelism.
//!
//! Each of a budget's pods is unavailable for a while, and only so many may be at once.

use std::{collections::BTreeMap, time::Duration};

use super::cast::{Cast, Guard, Pace, Role};
use crate::budgets::count::Count;

#[derive(Clone, Copy, Default)]
pub struct Bound {
    pub time: Duration,
    /// How many of its pods may be unavailable at once.
    pub room: u32,
}

/// How long a pod's move keeps room taken.
pub fn absence(cast: &Cast<'_>, role: &Role, node_time: Duration) -> Duration {
    let away = if role.is_pinned { node_time } else { Duration::ZERO };
    away + cast.start_up(role, Pace::Fast) + role.warm_up
}

/// By guard.
pub fn of_guards(cast: &Cast<'_>, node_time: Duration) -> Vec<Bound> {
    // Each shard of a budget has room of its own.
    let mut by_shard = BTreeMap::<(usize, String), Bound>::new();
    for role in &cast.roles {
        if !role.pod.is_available() || !cast.node_numbers.contains_key(&*role.pod.node) {
            continue;
        }
        for guard in &role.guards {
            let Some(share) = share_of(cast, &cast.guards[*guard], role) else { continue };
            let bound = by_shard.entry((*guard, share.shard)).or_default();
            bound.room = share.room;
            bound.time += absence(cast, role, node_time).min(share.deadline) / share.room.max(1);
        }
    }
    let mut bounds = vec![Bound { time: Duration::ZERO, room: u32::MAX }; cast.guards.len()];
    for ((guard, _), bound) in by_shard {
        if bound.time >= bounds[guard].time {
            bounds[guard] = bound;
        }
    }
    bounds
}

/// The part of a guard that a pod is in.
struct Share {
    shard: String,
    room: u32,
    /// After this time the next pod goes anyway.
    deadline: Duration,
}

/// `None` if the guard does not hold the pod's eviction.
fn share_of(cast: &Cast<'_>, guard: &Guard, role: &Role) -> Option<Share> {
    let (snapshot, pod) = (&cast.snapshots[guard.namespace], &role.pod);
    let index = snapshot.namespace.index();
    let deployment = snapshot.served_by(pod).filter(|_| snapshot.can_surge(pod, cast.cluster));
    let surge = deployment
        .and_then(|owner| index.owners.link(owner).found())
        .map_or(0, |found| found.rollout.max_surge);
    let Some(name) = guard.budget() else {
        let status = index.pdbs.covering(pod).next()?.status?;
        let room = u32::try_from(status.expected_pods.saturating_sub(status.desired_healthy)).unwrap_or(0);
        return Some(Share {
            shard: String::new(),
            room: room.saturating_add(surge),
            deadline: Duration::MAX,
        });
    };
    let budget = snapshot.namespace.budget(name).filter(|budget| budget.settings.holds_evictions())?;
    // The PodDisruptionBudget is what a user would change.
    if pod.no_protect
        || snapshot.is_copy_of_pdb(budget, pod)
        || cast.cluster.out_of_reach(&snapshot.namespace.name).is_some()
    {
        return None;
    }
    let count = Count::new(&snapshot.namespace, budget, cast.cluster.view());
    let (counts, groups) = (count.around(pod), count.groups.as_ref());
    let gang_size = groups
        .filter(|groups| groups.has_gangs())
        .and_then(|groups| groups.gang_of(pod))
        .map_or(1, |gang| gang.size);
    Some(Share {
        shard: groups.and_then(|groups| groups.shard_of(pod)).map(|(name, _)| name).unwrap_or_default(),
        room: counts.size.saturating_sub(counts.desired).saturating_mul(gang_size).saturating_add(surge),
        deadline: budget.settings.deadline.unwrap_or(Duration::MAX),
    })
}
