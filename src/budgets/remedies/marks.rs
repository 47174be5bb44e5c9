//! Which marks for autoscalers a pod should have.
//!
//! Autoscalers plan by PodDisruptionBudgets, and cannot see budgets. Unmarked, a pod that levee holds for long has them
//! buy a new node and then wait on the old one. A marked pod is never asked for, so its deadline never starts.

use jiff::Timestamp;

use crate::budgets::{
    api::{
        marks::Values,
        schedule,
        settings::{BudgetSettings, Target},
    },
    checks::{binding, closed, surge},
    count::{Count, budget::Budget, namespace::Namespace, view::View},
    index::{kinds::DAEMON_SETS, node::NodeDeadline, pod::Pod},
};

/// Whether some pod of the namespace may need a mark now or later, or has one. It is cheap.
pub fn may_be_needed(namespace: &Namespace) -> bool {
    let may_hold = |budget: &Budget| {
        budget.settings.holds_evictions()
            && (!budget.settings.schedule.is_empty() || may_never_have_room(budget))
    };
    namespace.index().pods.any_is_marked() || namespace.budgets().any(may_hold)
}

/// When a schedule of the namespace next opens or closes.
pub fn next_change(namespace: &Namespace, now: Timestamp) -> Option<Timestamp> {
    let (mut last, mut next) = (None, None);
    for Budget { settings, .. } in namespace.budgets().filter(|budget| budget.settings.holds_evictions()) {
        // A policy gives thousands of budgets the same schedule.
        if last.replace(&settings.schedule) != Some(&settings.schedule) {
            next = next.into_iter().chain(settings.schedule.next_change(now)).min();
        }
    }
    next
}

/// The pod's budgets must be current.
pub fn wanted(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> Values {
    let (drain, now) = (view.drain_of(pod), view.now.wall);
    // No drain evicts a DaemonSet's pod or a static one. On a node that is going anyway, the autoscaler has to ask.
    let is_pinned =
        pod.owner.as_ref().is_some_and(|owner| owner.name.is_a(DAEMON_SETS) || &*owner.name.kind == "Node");
    if pod.started == 0 || pod.no_protect || is_pinned || drain.autoscaler.is_some() || drain.deleting {
        return Values::default();
    }
    let mut opening = None;
    if !is_held_for_good(namespace, view, pod) {
        opening = schedule::opening(&closed::schedules_of(namespace, pod), now);
    }
    let karpenter = match opening {
        Some(opening) if opening <= now => return Values::default(),
        // Karpenter counts from the pod's start, so the mark ends at the opening even if levee is down.
        Some(opening) => format!("{}s", (opening.as_second() - i64::from(pod.started)).max(1)),
        None => "true".to_owned(),
    };
    Values { karpenter: Some(karpenter.into()), cluster_autoscaler: Some("false".into()) }
}

fn may_never_have_room(Budget { settings, sizing, .. }: &Budget) -> bool {
    let BudgetSettings { limit, total, .. } = settings;
    settings.has_groups()
        || (sizing.size() > 0 && limit.desired(total.unwrap_or(sizing.size())) >= sizing.size())
}

/// Whether a budget has no room even with every pod available, and neither a surge nor a deadline gets round it.
fn is_held_for_good(namespace: &Namespace, view: &View<'_>, pod: &Pod) -> bool {
    if matches!(view.drain_of(pod).deadline, NodeDeadline::After(_)) {
        return false;
    }
    namespace.budgets_of(pod).into_iter().any(|budget| {
        let settings = &budget.settings;
        if !settings.holds_eviction_of(&pod.labels) || !may_never_have_room(budget) {
            return false;
        }
        let count = Count::new(namespace, budget, *view);
        let counts = count.around(pod);
        let has_deadline = settings.deadline.is_some()
            || binding::above(budget, namespace, pod).iter().any(|above| above.settings.deadline.is_some());
        count.fault.is_none()
            && count.unread.is_none()
            && (1..=counts.desired).contains(&counts.size)
            && !has_deadline
            && !(counts.size == counts.desired && surge::is_possible(namespace, view, pod))
            && !is_known_from_pdb(namespace, settings, pod)
    })
}

/// Autoscalers see a PodDisruptionBudget that says the same.
fn is_known_from_pdb(namespace: &Namespace, settings: &BudgetSettings, pod: &Pod) -> bool {
    matches!(settings.target, Some(Target::Labels(_)))
        && namespace.index().pdbs.covering(pod).any(|pdb| pdb.limit == settings.limit)
}
