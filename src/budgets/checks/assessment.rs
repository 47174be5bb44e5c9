//! What all the budgets of a namespace make of one disruption, before anything is reserved.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Pass,
    caller::Standing,
    cause::Cause,
    closed::Closed,
    deadline::Deadline,
    disruption::Disruption,
    pdb::{self, HeldByPdb, PdbProblem},
    refusal::Refusal,
    relief::Relief,
    room_taken::RoomTaken,
    surge, weigh,
};
use crate::{
    budgets::{
        api::{Operation, Owner, settings::Target},
        count::{Count, budget::Budget, members::Membership, namespace::Namespace, view::View},
        index::{Index, node::NodeDeadline, owners::Link, pod::Pod},
    },
    runtime::selector::Labels,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assessment {
    /// No budget has a say.
    Unguarded,
    /// Read this owner, record it and ask again.
    LookUp(Owner),
    /// The namespace or the workload is going away. A cache alone is not enough to act on this.
    TornDown,
    Judged(Judgement),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    /// The verdict of each budget that guards the request, in name order.
    pub verdicts: Vec<Verdict>,
    /// The digests of all the budgets that cover the pod, whether or not they guard the request.
    pub consulted: BTreeSet<u32>,
    /// A native PodDisruptionBudget that is sure to refuse the eviction.
    pub pdb: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub budget: String,
    /// The budget does not hold the request: it only reports, or exempts the caller.
    pub audit: bool,
    /// It admits the request only because its deadline has passed.
    pub forced: bool,
    pub refusal: Option<Refusal>,
}

impl Judgement {
    /// The refusal that the caller gets, since all enforcing budgets must agree. Of several it is the one that
    /// will last longest. A PodDisruptionBudget's outlasts a deadline, and the edit that a shut budget advises.
    pub fn refusal(&self) -> Option<&Refusal> {
        let enforced = self.verdicts.iter().filter(|verdict| !verdict.audit);
        let refusals = enforced.filter_map(|verdict| verdict.refusal.as_ref()).chain(&self.pdb);
        refusals.min_by_key(|refusal| {
            (
                refusal.awaits_gate(),
                refusal.is_behind(),
                refusal.waiting_can_help(),
                refusal.cause::<Closed>().is_none(),
                refusal.relief.is_surging(),
                refusal.budget.is_some() && (refusal.is_hopeless() || refusal.relief.has_running_deadline()),
            )
        })
    }

    /// A budget whose gate is to be asked, because nothing else is in the way.
    pub fn unasked_gate(&self) -> Option<&str> {
        let verdict = self
            .verdicts
            .iter()
            .find(|verdict| verdict.refusal.as_ref().is_some_and(Refusal::awaits_gate))?;
        self.refusal().is_none_or(Refusal::awaits_gate).then_some(&verdict.budget)
    }

    /// What budgets in audit mode would have refused.
    pub fn audited(&self) -> impl Iterator<Item = &Refusal> {
        let audits = self.verdicts.iter().filter(|verdict| verdict.audit);
        audits.filter_map(|verdict| verdict.refusal.as_ref()).filter(|refusal| !refusal.is_passing())
    }
}

/// Asks every budget that guards the disruption, except those for which `has_agreed` is true.
pub fn assess(
    namespace: &mut Namespace,
    disruption: &Disruption,
    view: View<'_>,
    has_agreed: impl Fn(&Budget) -> bool,
) -> Assessment {
    let (pod, index) = (&disruption.pod, namespace.index());
    if !pod.is_active() || pod.no_protect {
        return Assessment::Unguarded;
    }
    let covering = namespace.budgets_over(disruption.versions());
    if let Some(owner) = unread_owner(&covering, disruption, index) {
        return Assessment::LookUp(owner.clone());
    }
    let consulted = covering.iter().map(|budget| budget.digest()).collect();
    let guarding: Vec<_> = covering.into_iter().filter(|budget| guards(budget, disruption, index)).collect();
    if guarding.is_empty() {
        return Assessment::Unguarded;
    }
    let names: Vec<_> = guarding.iter().map(|budget| budget.name().to_owned()).collect();
    for name in &names {
        namespace.refresh(name, &view);
    }

    let (budgets, index) = (|| names.iter().filter_map(|name| namespace.budget(name)), namespace.index());
    let is_torn_down = index.owners.chain(pod.owner.as_deref()).is_torn_down()
        && !budgets().any(|budget| budget.doubts_scale_of(pod, index));
    if index.terminating || is_torn_down {
        return Assessment::TornDown;
    }
    let verdicts = budgets().filter(|budget| !has_agreed(budget)).map(|budget| {
        let weighed = weigh(&Count::new(namespace, budget, view), disruption);
        Verdict {
            budget: budget.name().to_owned(),
            audit: budget.settings.audit || disruption.standing_in(budget, namespace) == Standing::Exempt,
            forced: matches!(weighed, Ok(Pass::Forced(_))),
            refusal: weighed.err(),
        }
    });
    let verdicts: Vec<_> = verdicts.collect();
    let mut pdb = None;
    if verdicts.iter().any(|verdict| !verdict.audit) {
        pdb = by_pdbs(namespace, &view, disruption).filter(|refusal| !awaits_pdb_count(refusal));
    }
    Assessment::Judged(Judgement { verdicts, consulted, pdb })
}

/// The API server itself waits a while for a PodDisruptionBudget to be counted, so it may yet admit such an eviction.
fn awaits_pdb_count(refusal: &Refusal) -> bool {
    refusal.cause::<HeldByPdb>().is_some_and(|held| matches!(held.problem, PdbProblem::Uncounted(_)))
}

/// Why the pod's native PodDisruptionBudgets do not let it be evicted.
pub fn by_pdbs(namespace: &Namespace, view: &View<'_>, disruption: &Disruption) -> Option<Refusal> {
    let pod = &disruption.pod;
    if disruption.operation != Operation::Evict {
        return None;
    }
    let cause: Arc<dyn Cause> = match pdb::check(namespace, pod, view.now.wall) {
        Some(held) => Arc::new(held),
        None => Arc::new(RoomTaken { moving: pdb::room_kept_for(namespace.index(), pod)?.name.clone() }),
    };
    let mut relief =
        Relief { surge: surge::after(&*cause, namespace, view, disruption), ..Relief::default() };
    let has_deadline = || namespace.budgets_of(pod).iter().any(|budget| budget.settings.deadline.is_some());
    let drain = view.drain_of(pod);
    if drain.is_on() && (matches!(drain.deadline, NodeDeadline::After(_)) || has_deadline()) {
        relief.deadline = Some(Deadline::Powerless);
    }
    Some(Refusal::new(cause, relief))
}

/// An owner that has to be read before the pod's membership or its workload is known.
fn unread_owner<'a>(covering: &[&Budget], disruption: &'a Disruption, index: &'a Index) -> Option<&'a Owner> {
    [&disruption.pod].into_iter().chain(&disruption.after).find_map(|pod| {
        let chain = index.owners.chain(pod.owner.as_deref());
        let (owner, None) = chain.break_point()? else { return None };
        let hides_workload = !covering.is_empty() && matches!(chain.workload(), Some((_, Link::Unread)));
        let hides_target = covering.iter().any(|budget| budget.covers(pod, index) == Membership::Unknown);
        (hides_workload || hides_target).then_some(owner)
    })
}

/// Whether a budget that covers the pod has a say in this disruption.
fn guards(budget: &Budget, disruption: &Disruption, index: &Index) -> bool {
    let (settings, pod) = (&budget.settings, &disruption.pod);
    let is_ignored = settings.ignored.as_ref().is_some_and(|ignored| ignored.matches(&pod.labels));
    if is_ignored || !settings.operations.contains(&disruption.operation) {
        return false;
    }
    match &disruption.after {
        Some(after) if disruption.only_relabels => leaves(budget, pod, after, index),
        _ => true,
    }
}

/// Whether a change of labels or owners takes a pod out of a budget. A change of role does not count.
fn leaves(budget: &Budget, before: &Pod, after: &Pod, index: &Index) -> bool {
    struct WithOldRoles<'a> {
        before: &'a Pod,
        after: &'a Pod,
        index: &'a Index,
    }
    impl Labels for WithOldRoles<'_> {
        fn label(&self, key: &str) -> Option<&str> {
            let pod = if self.index.is_role(self.before, key) { self.before } else { self.after };
            pod.labels.label(key)
        }
    }
    budget.covers(after, index) != Membership::In
        && match &budget.settings.target {
            Some(Target::Labels(selector)) => !selector.matches(&WithOldRoles { before, after, index }),
            _ => before.owner != after.owner,
        }
}
