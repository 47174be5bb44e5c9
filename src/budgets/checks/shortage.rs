//! What a budget is short of, for the refusals that are about its count.

use std::{fmt, sync::Arc};

use super::{
    advice::{Advice, Fix},
    bad_rollout::BadRollout,
    cause::Waiting,
    shell::ShellCommand,
};
use crate::budgets::{
    count::{Count, Counts},
    index::{
        kinds::STATEFUL_SETS,
        pod::{Pod, State},
    },
};

/// A pod that has not been Ready for this many seconds is not just starting. A Deployment gives up then too.
const LONGEST_START: i64 = 600;
/// Missing pods are looked for among this many of a StatefulSet's first ordinals.
const ORDINALS: u32 = 200;
const NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// In gangs if `in_gangs`, and those of one shard if that is named.
    pub counts: Counts,
    pub in_gangs: bool,
    pub shard: Option<String>,
    /// Up to three unavailable pods, each with why it is so.
    named: Vec<String>,
    /// How many pods are unavailable in all.
    unavailable: u32,
    /// How many of the unavailable pods are not on their way to being Ready.
    pub broken: u32,
    /// Pods that should exist and do not.
    pub missing: u32,
    /// Up to three of the missing pods, if they are a StatefulSet's.
    missing_names: Vec<String>,
    /// How many of the missing pods had no owner. Nothing is going to replace those.
    pub ownerless: u32,
    /// The command that forgets pods which are missing from a remembered size, if any are.
    recount: Option<ShellCommand>,
    /// What has made the broken pods, if a rollout has.
    bad_rollout: Option<BadRollout>,
}

impl Shortage {
    pub fn of(count: &Count<'_>) -> Self {
        Self::among(count, count.unready_or_reserved(), count.settling.names())
    }

    /// The shortage of the pod's shard, or of the budget if that has no shards.
    pub fn around(count: &Count<'_>, pod: &Pod) -> Self {
        let Some(groups) = &count.groups else { return Self::of(count) };
        let Some((name, shard)) = groups.shard_of(pod) else { return Self::of(count) };
        let unavailable = count.unready_or_reserved().filter(|(other, _)| groups.share_a_shard(pod, other));
        let mut shortage = Self::among(count, unavailable, count.settling.names_in(&name));
        // A name does not tell a missing pod's shard.
        if shortage.missing != shard.missing_pods {
            shortage.missing_names.clear();
        }
        Self {
            counts: count.around(pod),
            unavailable: shard.unavailable_pods,
            missing: shard.missing_pods,
            ownerless: shortage.ownerless.min(shard.missing_pods),
            shard: Some(name),
            ..shortage
        }
    }

    /// Names some of the `unavailable` pods, and then some of the `settling` ones.
    fn among<'a>(
        count: &Count<'_>,
        unavailable: impl Iterator<Item = (&'a Pod, &'static str)>,
        settling: impl Iterator<Item = &'a Arc<str>>,
    ) -> Self {
        let (mut broken, mut starting, mut broken_pods) = (Vec::new(), Vec::new(), 0);
        let mut bad_rollout = None;
        for (pod, why) in unavailable {
            let trouble = trouble(pod, why, count.view.now.wall.as_second());
            if trouble.is_some() && bad_rollout.is_none() && broken.len() < NAMED {
                bad_rollout = BadRollout::behind(pod, &count.namespace.name, count.index());
            }
            broken_pods += u32::from(trouble.is_some());
            let names = if trouble.is_some() { &mut broken } else { &mut starting };
            if names.len() < NAMED {
                names.push(format!("{} ({})", pod.name, trouble.as_deref().unwrap_or(why)));
            }
        }
        starting.extend(settling.take(NAMED).map(|name| format!("{name} (settling)")));
        let parts = &count.budget.sizing.parts;
        let is_remembered = parts.values().any(|part| part.is_peak && part.size > part.selected);
        Self {
            counts: count.own,
            in_gangs: !count.budget.settings.gang_key.is_empty(),
            shard: None,
            named: broken.into_iter().chain(starting).take(NAMED).collect(),
            broken: broken_pods,
            bad_rollout,
            missing_names: missing_names(count).take(NAMED).collect(),
            unavailable: count.active.saturating_sub(count.pods.available),
            missing: count.pods.size.saturating_sub(count.active),
            ownerless: parts.get(&None).map_or(0, |part| part.size.saturating_sub(part.selected)),
            recount: is_remembered.then(|| {
                ShellCommand::new(["levee", "recount", count.budget.name(), "-n", &count.namespace.name])
            }),
        }
    }

    /// How many pods are available once all those that are on their way have come.
    pub fn sound(&self) -> u32 {
        self.counts.size.saturating_sub(self.ownerless + self.broken)
    }

    /// Such as "2 of 3 pods available, 2 required".
    pub fn tally(&self, required: u32) -> String {
        let (Counts { available, total, .. }, unit) =
            (self.counts, if self.in_gangs { "gangs" } else { "pods" });
        let shard = self.shard.as_ref().map(|shard| format!(" in shard {shard}")).unwrap_or_default();
        format!("{available} of {total} {unit} available{shard}, {required} required")
    }

    /// Says which pods the budget waits for, and whether they will come by themselves.
    pub fn summary(&self, waiting: Waiting) -> String {
        if waiting == Waiting::NeedsRepair {
            format!("Waiting alone will not help: it needs {}", self.awaited())
        } else {
            format!("Waiting can help: it is waiting for {}", self.awaited())
        }
    }

    /// Advises `fix`, and a recount if pods are missing from a remembered size. A bad rollout has its own fix.
    pub fn advice(&self, summary: String, fix: String) -> Advice {
        if let Some(rollout) = &self.bad_rollout {
            return Advice { summary: Some(summary), notes: vec![rollout.sentence()], fix: rollout.fix() };
        }
        let Some(command) = &self.recount else { return Advice::new(summary, fix) };
        Advice {
            summary: Some(summary),
            notes: vec![format!("If pods were removed for good, run `{command}`")],
            fix: Fix::with_command(format!("{fix}; if pods were removed for good"), command.clone()),
        }
    }

    /// The pods whose return would help.
    pub fn awaited(&self) -> String {
        let mut awaited = self.named.clone();
        let unnamed = self.unavailable.saturating_sub(awaited.len() as u32);
        if unnamed > 0 {
            awaited.push(format!("{unnamed} more"));
        }
        let names = self.missing_names.iter().take(self.missing as usize);
        let nameless = self.missing - names.len() as u32;
        awaited.extend(names.map(|name| format!("{name} (missing)")));
        if nameless > 0 {
            awaited.push(pods(nameless, "missing"));
        }
        if awaited.is_empty() { "its pods to recover".to_owned() } else { awaited.join(", ") }
    }
}

/// Why an unavailable pod is not just starting or leaving. `now` is in Unix seconds.
pub(super) fn trouble(pod: &Pod, why: &str, now: i64) -> Option<String> {
    if !matches!(pod.state, State::Pending | State::NotReady) {
        return None;
    }
    if let Some(failure) = pod.container_failure {
        return Some(failure.words().to_owned());
    }
    let seconds = now.saturating_sub(pod.state_since);
    if pod.state_since == 0 || seconds < LONGEST_START {
        return None;
    }
    Some(format!("{why} for {} minutes", seconds / 60))
}

/// The names of the pods that the budget's StatefulSets should have and do not.
fn missing_names<'a>(count: &'a Count<'_>) -> impl Iterator<Item = String> + 'a {
    let index = count.index();
    let short = count.budget.sizing.parts.iter().filter(|(_, part)| part.selected < part.size);
    let sets = short.filter_map(|(owner, _)| owner.as_ref().filter(|owner| owner.name.is_a(STATEFUL_SETS)));
    let names =
        sets.filter_map(|set| Some((set, index.owners.link(set).found()?))).flat_map(|(set, workload)| {
            let ordinals = (workload.rollout.first_ordinal..=u32::MAX)
                .take(workload.size.number().unwrap_or(0).min(ORDINALS) as usize);
            ordinals.map(|ordinal| format!("{}-{ordinal}", set.name.name))
        });
    names.filter(|name| !index.pods.get(name).is_some_and(Pod::is_active))
}

/// Such as "2 missing pods".
pub fn pods(number: u32, adjective: &str) -> String {
    format!("{number} {adjective} pod{}", if number == 1 { "" } else { "s" })
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} pods available, {} required", self.available, self.total, self.desired)
    }
}
