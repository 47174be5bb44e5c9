//! Does to a copy of a namespace what Kubernetes' controllers and levee would do while pods move.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    needs::Needs,
    scheduler::{NoReplacement, Scheduler, Tenant},
};
use crate::{
    budgets::{
        api::{
            Operation, Owner,
            surge::{Detached, SurgeState, TEMPLATE_HASH},
        },
        checks::{
            disruption::Disruption,
            pdb::{HeldByPdb, PdbProblem},
            refusal::Refusal,
            surge::{self, Surge},
        },
        commands::snapshot::Snapshot,
        count::{Count, ledger::Ledger, view::View},
        index::{
            kinds::{DAEMON_SETS, JOBS},
            node::NodeDeadline,
            pod::{Pod, State},
        },
    },
    runtime::selector::Labels,
};

/// Whether a PodDisruptionBudget counts the pod as healthy. Kubernetes knows nothing of labels that declare a pod unavailable.
pub fn is_healthy(pod: &Pod) -> bool {
    matches!(pod.state, State::Ready | State::Updating)
}

/// The one budget or PodDisruptionBudget whose pods a refusal waits for, as `kubectl get` would take it.
pub fn guard_of(refusal: &Refusal) -> Option<String> {
    match refusal.cause::<HeldByPdb>().map(|held| &held.problem) {
        Some(PdbProblem::Spent { .. }) | None => refusal.names().pop(),
        Some(_) => None,
    }
}

/// A StatefulSet waits for a pod to be gone. Other controllers replace it as soon as it begins to stop.
pub fn is_replaced_once_gone(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(|owner| &*owner.name.kind == "StatefulSet")
}

pub fn tenant<'a>(namespace: &'a str, pod: &'a Pod, needs: &'a Needs) -> Tenant<'a> {
    Tenant { namespace, labels: &pod.labels, owner: pod.owner.as_ref().map(|owner| &*owner.uid), needs }
}

impl Snapshot {
    /// The pod's budgets and PodDisruptionBudgets, as `kubectl get` would take them.
    pub(super) fn guards_over(&self, pod: &Pod) -> Vec<String> {
        let pdbs = self.namespace.index().pdbs.covering(pod).map(|pdb| format!("pdb/{}", pdb.name));
        pdbs.chain(self.budgets_over(pod).map(|budget| format!("pub/{}", budget.name()))).collect()
    }

    /// The workload for which the pod is meant to keep running.
    pub(super) fn served_by<'a>(&'a self, pod: &'a Pod) -> Option<&'a Owner> {
        let chain = self.namespace.index().owners.chain(pod.owner.as_deref());
        let (workload, _) = chain.workload().filter(|_| !chain.is_torn_down())?;
        (!workload.name.is_a(JOBS) && !workload.name.is_a(DAEMON_SETS)).then_some(workload)
    }

    pub(super) fn is_torn_down(&self, pod: &Pod) -> bool {
        self.namespace.index().owners.chain(pod.owner.as_deref()).is_torn_down()
    }

    /// Whether the pod's replacement would turn Ready. If no pod of its owner is Ready, the fault is likely to
    /// be in what they share.
    pub(super) fn would_start(&self, pod: &Pod) -> bool {
        is_healthy(pod) || pod.owner.iter().any(|owner| self.namespace.index().pods.of(owner).any(is_healthy))
    }

    /// How long a new pod in this one's place has to be Ready before it makes room.
    pub(super) fn warm_up(&self, pod: &Pod) -> Duration {
        match self.served_by(pod) {
            Some(workload) if surge::is_wanted(&self.namespace, pod) => {
                surge::warm_up(&self.namespace, workload, pod)
            }
            _ => {
                let enforcing = self.budgets_over(pod).filter(|budget| budget.settings.enforces());
                enforcing.map(|budget| budget.settings.min_ready).max().unwrap_or_default()
            }
        }
    }

    /// Stores a pod or removes it, and takes the change to its PodDisruptionBudgets, its quotas and the scheduler.
    pub(super) fn change_pod(
        &mut self,
        name: &str,
        new: Option<Pod>,
        needs: &Needs,
        scheduler: &mut Scheduler<'_>,
    ) {
        let old = self.namespace.index().pods.get(name).cloned();
        let stays_put = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| {
            (old.is_active(), &old.node, &old.labels, &old.owner)
                == (new.is_active(), &new.node, &new.labels, &new.owner)
        });
        for (pod, change) in [(&old, -1), (&new, 1)] {
            let Some(pod) = pod.as_ref().filter(|pod| pod.is_active()) else { continue };
            if !stays_put {
                scheduler.count_pods(&pod.node, &tenant(&self.namespace.name, pod, needs), change);
                self.quotas.charge(needs, change.into());
            }
            if is_healthy(pod) {
                self.count_healthy(pod, change);
            }
        }
        self.namespace.set_pod(name, new);
    }

    fn count_healthy(&mut self, pod: &Pod, change: i32) {
        for name in Vec::from_iter(self.namespace.index().pdbs.covering(pod).map(|pdb| pdb.name.clone())) {
            let Some(status) =
                self.namespace.pdbs_mut().status_mut(&name).filter(|status| status.expected_pods > 0)
            else {
                continue;
            };
            status.current_healthy = status.current_healthy.saturating_add(change);
            let most = status.current_healthy.saturating_sub(status.desired_healthy).max(0);
            status.disruptions_allowed = status.disruptions_allowed.saturating_add(change).clamp(0, most);
        }
    }

    /// Ends what was under way when the namespace was read: reservations, and evictions that a PodDisruptionBudget
    /// still expects.
    pub(super) fn end_disruptions(&mut self) {
        for name in self.budget_names() {
            if let Some(budget) = self.namespace.budget_mut(&name) {
                budget.ledger = Ledger::default();
            }
        }
        let mut counts =
            BTreeMap::from_iter(self.namespace.index().pdbs.keys().map(|name| (name.clone(), 0_i32)));
        for pod in self.active_pods().filter(|pod| is_healthy(pod)) {
            for pdb in self.namespace.index().pdbs.covering(pod) {
                *counts.entry(pdb.name.clone()).or_default() += 1;
            }
        }
        for (name, healthy) in counts {
            if let Some(status) =
                self.namespace.pdbs_mut().status_mut(&name).filter(|status| status.expected_pods > 0)
            {
                status.current_healthy = healthy;
                status.disruptions_allowed = healthy.saturating_sub(status.desired_healthy).max(0);
            }
        }
    }

    /// A pod like `model` on the node that it would get, or why none would come.
    pub(super) fn place(
        &self,
        model: &Pod,
        needs: &Needs,
        scheduler: &Scheduler<'_>,
    ) -> Result<Pod, NoReplacement> {
        if model.owner.is_none() || self.is_torn_down(model) {
            return Err(NoReplacement::NoController);
        }
        if let Some(lack) = self.quotas.refusal(needs) {
            return Err(NoReplacement::Quota(lack));
        }
        let mut pod = model.clone();
        // A new node that a platform adds is like the one that it replaces.
        if let Some(node) = scheduler.find_node(&tenant(&self.namespace.name, model, needs))? {
            pod.node = node.into();
        }
        (pod.withdrawn, pod.no_protect, pod.pending, pod.surge, pod.container_failure) =
            (false, false, None, None, None);
        Ok(pod)
    }

    /// Where the replacement of a pod that is still there would go once it had gone.
    pub(super) fn place_instead(
        &mut self,
        pod: &Pod,
        needs: &Needs,
        scheduler: &mut Scheduler<'_>,
    ) -> Result<Pod, NoReplacement> {
        let present = i32::from(pod.is_active());
        scheduler.count_pods(&pod.node, &tenant(&self.namespace.name, pod, needs), -present);
        self.quotas.charge(needs, (-present).into());
        let placed = self.place(pod, needs, scheduler);
        self.quotas.charge(needs, present.into());
        scheduler.count_pods(&pod.node, &tenant(&self.namespace.name, pod, needs), present);
        placed
    }

    /// The pod as a surge would leave it, if that would end all its `refusals` and `maxSurge` allows it.
    pub(super) fn detached(&self, pod: &Pod, refusals: &[Refusal], now: Timestamp) -> Option<Pod> {
        let Some(Surge::Due(deployment)) = &refusals.first()?.relief.surge else { return None };
        let would_help = refusals.iter().all(|refusal| refusal.relief.is_surging());
        if !would_help || surge::free_slots(self.namespace.index(), deployment) == 0 {
            return None;
        }
        // The time in which the ReplicaSet has to create the replacement is over already.
        let since = now.saturating_sub(Duration::from_secs(30)).unwrap_or_default();
        let state = Detached::new(pod.owner.as_deref()?.clone(), pod.labels.label(TEMPLATE_HASH)?, since);
        let labels = pod.labels.iter().filter(|(key, _)| *key != TEMPLATE_HASH);
        let mut detached = pod.clone();
        detached.labels =
            (&BTreeMap::from_iter(labels.map(|(key, value)| (key.to_owned(), value.to_owned())))).into();
        detached.owner = Some(Arc::new(deployment.clone()));
        detached.surge = Some(Box::new(SurgeState::Detached(state)));
        Some(detached)
    }

    /// Stores what later verdicts need of the statuses of a pod's budgets: the disrupted domain, the sizes of
    /// groups, and the pod that a deadline has let go. With `leaving`, the pod is about to be evicted, and those
    /// budgets admit that only by a deadline.
    pub(super) fn store_statuses(&mut self, pod: &Pod, leaving: Option<&[String]>, view: View<'_>) {
        let forced = leaving.unwrap_or_default();
        let stateful = self.budgets_over(pod).filter(|budget| {
            budget.settings.topology_key.is_some()
                || budget.settings.has_groups()
                || budget.stored.as_ref().is_some_and(|stored| stored.forced.is_some())
                || forced.iter().any(|name| name == budget.name())
        });
        for name in Vec::from_iter(stateful.map(|budget| budget.name().to_owned())) {
            let namespace = &mut self.namespace;
            namespace.refresh(&name, &view);
            let Some(mut count) = namespace.budget(&name).map(|budget| Count::new(namespace, budget, view))
            else {
                continue;
            };
            if leaving.is_some() && pod.is_active() {
                count.reserve(pod, Disruption::new(Operation::Evict, pod.clone()).reservation(0, [].into()));
            }
            if forced.contains(&name) {
                let of_node = match view.drain_of(pod).deadline {
                    NodeDeadline::After(deadline) => Some(deadline),
                    NodeDeadline::Absent | NodeDeadline::Unreadable => None,
                };
                let deadline = count.budget.settings.deadline.into_iter().chain(of_node).min();
                count.force(pod, deadline.unwrap_or_default());
            }
            let Some((status, budget)) = count.status().zip(namespace.budget_mut(&name)) else { continue };
            let is_counted = budget.counted().is_some();
            match &mut budget.stored {
                Some(stored) if is_counted => {
                    stored.disrupted_domain = status.disrupted_domain;
                    stored.disrupted_domain_pods = status.disrupted_domain_pods;
                    (stored.groups, stored.forced) = (status.groups, status.forced);
                }
                _ => budget.stored = Some(status),
            }
        }
    }
}
