//! What is worth a warning in a valid budget.

use std::collections::{BTreeMap, BTreeSet};

use crate::budgets::{
    api::{
        Operation, Owner,
        settings::{BudgetSettings, ROLLOUTS, Rollouts, TOPOLOGY_KEY, Target},
    },
    count::{
        groups::values,
        members::Members,
        remembered::Remembered,
        sizing::{Ownerless, Sizer},
    },
    index::{
        Index,
        kinds::DEPLOYMENTS,
        owners::Lookup,
        workload::{Size, Workload},
    },
};

/// The warnings about a budget with a `targetRef`, given a live read of that target.
pub fn on_target(settings: &BudgetSettings, target: &Owner, lookup: &Lookup) -> Vec<String> {
    match lookup {
        Lookup::Found(workload) => {
            let pods = if let Size::Pods(pods) = workload.size { pods } else { 0 };
            on_limit(settings, pods, &[(target, workload)])
        }
        Lookup::Gone => guards_nothing(settings, &format!("{} does not exist", target.name)),
        Lookup::Failed(_) => on_limit(settings, 0, &[]),
    }
}

pub fn on_missing_node_label(key: &str) -> String {
    format!("no node has the label {key}, so with this {TOPOLOGY_KEY} pods go only one at a time")
}

pub fn guards_nothing(settings: &BudgetSettings, cause: &str) -> Vec<String> {
    let mut warnings = vec![format!("{cause}, so this budget guards nothing yet")];
    warnings.extend(on_limit(settings, 0, &[]));
    warnings
}

/// The warnings about a budget with a selector. `None` if that selects nothing.
pub fn on_selector(settings: &BudgetSettings, target: &Target, index: &Index) -> Option<Vec<String>> {
    let members = Some(Members::find(target, index).0).filter(|members| !members.is_empty())?;
    let sizer = Sizer { target, index, members: &members, ownerless: Ownerless::Remembered, falls_at: None };
    let sizing = sizer.size(&mut Remembered::default());
    let workloads =
        sizing.parts.keys().flatten().filter_map(|owner| Some((owner, index.owners.link(owner).found()?)));
    Some(on_limit(settings, if sizing.gap.is_none() { sizing.size() } else { 0 }, &Vec::from_iter(workloads)))
}

/// The warning about a budget with gangs or shards, which goes by the pods that there are now.
pub fn on_groups(settings: &BudgetSettings, index: &Index) -> Option<String> {
    let target = settings.target.as_ref()?;
    let (members, _) = Members::find(target, index);
    // By shard, the names of its gangs or else of its pods.
    let mut shards = BTreeMap::<String, BTreeSet<String>>::new();
    for pod in members.pods(target, index) {
        let (shard, gang) = match (values(&settings.shard_key, pod), values(&settings.gang_key, pod)) {
            (Ok(shard), Ok(gang)) => (shard, gang),
            (Err(label), _) | (_, Err(label)) => {
                return Some(format!(
                    "pod {} lacks the label {label}, so this budget never allows its disruption",
                    pod.name
                ));
            }
        };
        let unit = if settings.gang_key.is_empty() { pod.name.to_string() } else { gang };
        shards.entry(shard).or_default().insert(unit);
    }
    let (limit, unit) = (settings.limit, if settings.gang_key.is_empty() { "pods" } else { "gangs" });
    let mut sizes = shards.iter().map(|(shard, units)| (shard, units.len() as u32));
    let (shard, size) = sizes
        .find(|(_, size)| !limit.never_allows() && limit.desired(settings.total.unwrap_or(*size)) >= *size)?;
    let place = if settings.shard_key.is_empty() { String::new() } else { format!(" in shard {shard}") };
    Some(format!(
        "with {size} {unit}{place}, {limit} never allows a disruption, so it will block node drains"
    ))
}

/// The warnings about the limit itself. `size` is zero if it is not known.
fn on_limit(settings: &BudgetSettings, size: u32, workloads: &[(&Owner, &Workload)]) -> Vec<String> {
    let (limit, mut warnings) = (settings.limit, Vec::new());
    // Gangs and shards have sizes of their own.
    let size = if settings.has_groups() { 0 } else { size };
    let is_shut = limit.never_allows() || (size > 0 && limit.desired(settings.total.unwrap_or(size)) >= size);
    if is_shut {
        let when = if limit.never_allows() { String::new() } else { format!("with {size} replicas, ") };
        warnings.push(format!("{when}{limit} never allows a disruption, so it will block node drains"));
    }
    warnings.extend(settings.schedule.warning());
    let holds_rollouts =
        is_shut && settings.rollouts == Rollouts::Paced && settings.operations.contains(&Operation::Delete);
    for (Owner { name, .. }, workload) in workloads {
        if workload.recreates {
            warnings
                .push(format!("{name} has the Recreate strategy; its rollouts stop every pod regardless"));
        } else if holds_rollouts && workload.rollout.rolls && workload.rollout.max_surge == 0 {
            // A Deployment counts a pod as gone once it has asked for that, and so surges after all.
            let way = if name.is_a(DEPLOYMENTS) { " within maxSurge: 0" } else { "" };
            warnings.push(format!(
                "a rollout of {name} can never finish{way}; set {ROLLOUTS}: free to let it through"
            ));
        }
    }
    warnings
}
