//! Whether an admission leaves a budget enough pods, gangs or pods in a shard.

use std::collections::BTreeSet;

use super::{Admission, Case, Oracle, PodId};
use crate::budgets::simulation::model::{Action, Budget, Grouping, Namespace, Pod, SECOND, Time};

/// The kubelet has acted on an update by this time, even if it was still busy with an earlier one.
const LONGEST_RESTART: Time = 90 * SECOND;

impl Oracle {
    /// Since when the budget has counted on a safe pod: since it turned Ready, and with it enough of its
    /// gang. `None` if its gang is down.
    pub(super) fn counted_since(
        &self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
    ) -> Option<Time> {
        let (pod, choice) = (case.pod, budget.rules.choice);
        let Some(Grouping::Gangs(key)) = budget.rules.grouping else { return Some(pod.status.ready_since) };
        let [_, most] = self.believable_sizes(namespace, budget, case);
        let gang_of = |pod: &Pod| (pod.app, key.group(&namespace.apps[pod.app], pod.slot));
        let size = *most.groups(namespace, choice, key).get(&gang_of(pod))?;
        let mates = namespace.pods.values().filter(|mate| {
            gang_of(mate) == gang_of(pod)
                && choice.covers(mate)
                && !most.is_left_over(namespace, (*mate).into())
        });
        let mut times: Vec<_> =
            mates.filter(|mate| self.is_safe(namespace, mate)).map(|mate| mate.status.ready_since).collect();
        times.sort_unstable();
        Some(pod.status.ready_since.max(*times.get(size - 1)?))
    }

    /// Returns whether the budget is left at its limit.
    pub(super) fn check_count(
        &self,
        namespace: &Namespace,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
    ) -> Result<bool, String> {
        let rules = &budget.rules;
        let is_left = |pod: &&Pod| {
            let has_settled = pod.status.ready_since + rules.min_ready <= now;
            pod.uid != case.pod.uid && rules.choice.covers(pod) && has_settled && self.is_safe(namespace, pod)
        };
        let left: BTreeSet<_> = namespace.pods.values().filter(is_left).map(PodId::from).collect();
        let [least, _] = self.believable_sizes(namespace, budget, case);
        let groups = rules.grouping.map(|grouping| least.groups(namespace, rules.choice, grouping.key()));
        let groups = groups.unwrap_or_default();
        let group_of = |pod: &PodId| {
            let key = rules.grouping.map(Grouping::key);
            (pod.app, key.map_or(0, |key| key.group(&namespace.apps[pod.app], pod.slot)))
        };
        let own_group = group_of(&case.pod.into());

        // How many the limit is about, and how many of those a set of pods makes.
        let total = match rules.grouping {
            None => least.total(rules.choice),
            Some(Grouping::Gangs(_)) => groups.len(),
            Some(Grouping::Shards(_)) => groups.get(&own_group).copied().unwrap_or(0),
        };
        let is_gang = matches!(rules.grouping, Some(Grouping::Gangs(_)));
        let within = |pods: &BTreeSet<PodId>, group| {
            let members = pods.iter().filter(|pod| group_of(pod) == group);
            members.filter(|pod| !(is_gang && least.is_left_over(namespace, **pod))).count()
        };
        let count = |pods: &BTreeSet<PodId>| match rules.grouping {
            None => pods.len(),
            Some(Grouping::Gangs(_)) => {
                groups.iter().filter(|(gang, size)| within(pods, **gang) >= **size).count()
            }
            Some(Grouping::Shards(_)) => within(pods, own_group),
        };
        // A gang that has a pod to spare stays up without this one.
        if is_gang && groups.get(&own_group).is_none_or(|size| within(&left, own_group) >= *size) {
            return Ok(false);
        }

        let believed = self.records[&budget.uid].rules.since(case.knowledge.budgets_horizon());
        let required = believed.map(|rules| rules.limit.required(total)).min().unwrap_or(0);
        // A delete may go down to the total, so that a scale-down finishes.
        let floor = if case.action == Action::Delete { required.min(total) } else { required };
        let mut excused = self.excused_pods(namespace, budget, case);
        excused.extend(self.overtaking_deletes(budget, case).take(floor.saturating_sub(total)));
        excused.remove(&case.pod.into());
        if count(&(&left | &excused)) < floor {
            let uids = |pods: &BTreeSet<PodId>| Vec::from_iter(pods.iter().map(|pod| pod.uid));
            return Err(format!(
                "{:?} of {} by {:?} leaves {} of the {floor} that budget {} requires: pods {:?}, with {:?} excused; {:?}",
                case.action,
                case.pod.name,
                case.caller,
                count(&left),
                budget.uid,
                uids(&left),
                uids(&excused),
                case.knowledge
            ));
        }
        Ok(count(&left) == floor)
    }

    /// The pods that the replica may have counted, whatever has become of them.
    fn excused_pods(&self, namespace: &Namespace, budget: &Budget, case: &Case<'_>) -> BTreeSet<PodId> {
        let pods_horizon = case.knowledge.pods_horizon();
        let sizes_horizon = Self::sizes_horizon(namespace, &budget.rules, case);
        let mut excused = BTreeSet::new();
        for loss in &self.losses {
            let is_known_teardown = loss.is_teardown && loss.time < sizes_horizon;
            if !is_known_teardown && loss.shown.is_none_or(|shown| shown >= pods_horizon) {
                excused.insert(loss.pod);
            }
        }
        for other in &self.admissions {
            let shown = other.shown.unwrap_or(Time::MAX).min(other.answered + LONGEST_RESTART);
            let is_unheard_of = shown >= pods_horizon && !self.is_in_ledger(other, budget, case);
            // It may have been reserved after this request, while that waited for its answer.
            let needed_no_room =
                other.passes_limit_of.contains(&budget.uid) || other.followed_gang_in.contains(&budget.uid);
            let has_overtaken = needed_no_room && other.answered >= case.knowledge.arrived;
            if is_unheard_of || has_overtaken {
                excused.insert(other.pod);
            }
        }
        excused.retain(|pod| budget.rules.choice.has_slot(pod.app, pod.slot));
        excused
    }

    /// Whether the budget has to count an earlier admission: it was asked, or has inherited the entry of
    /// a budget that was.
    fn is_in_ledger(&self, earlier: &Admission, budget: &Budget, case: &Case<'_>) -> bool {
        // A budget that lets a request pass unreserved inherits nothing for it either.
        let would_have_reserved = || {
            earlier.action != Action::Relabel
                && !earlier.passes_limit_of.contains(&budget.uid)
                && self.records[&budget.uid].rules.since(0).all(|rules| rules.enforces(earlier.action))
        };
        let has_seen_entry = !earlier.reserved_in.is_empty()
            && earlier.answered < case.knowledge.budgets_horizon()
            && case.knowledge.listed_budgets < earlier.arrived;
        earlier.reserved_in.contains(&budget.uid) || (has_seen_entry && would_have_reserved())
    }

    /// The pods of deletes that were answered while this request waited, and so may have been reserved
    /// after it.
    fn overtaking_deletes(&self, budget: &Budget, case: &Case<'_>) -> impl Iterator<Item = PodId> {
        let overtakes = |other: &&Admission| {
            other.action == Action::Delete
                && other.took_safe_pod
                && other.answered >= case.knowledge.arrived
                && other.reserved_in.contains(&budget.uid)
        };
        self.admissions.iter().filter(overtakes).map(|other| other.pod)
    }
}
