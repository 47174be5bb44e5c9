//! Plays what levee itself does about a refused eviction: surges and deadlines.

use std::{sync::Arc, time::Duration};

use super::{Fate, Rehearsal, Scheduler, names};
use crate::{
    budgets::{
        api::surge::{Detached, SurgeState, TEMPLATE_HASH},
        checks::{
            closed::Closed,
            deadline::Deadline,
            refusal::Refusal,
            surge::{self, Surge},
        },
        index::pod::Pod,
    },
    runtime::{selector::Labels, time::between},
};

impl Rehearsal<'_> {
    /// Takes `pod` from its ReplicaSet, if that would end all its `refusals` and `maxSurge` allows it.
    pub(super) fn detach_if_due(&mut self, pod: &mut Pod, refusals: &[Refusal]) {
        let index = self.snapshot.namespace.index();
        if !refusals.iter().all(|refusal| refusal.relief.is_surging()) {
            return;
        }
        let Some(Surge::Due(deployment)) = refusals.first().and_then(|first| first.relief.surge.as_ref())
        else {
            return;
        };
        if surge::free_slots(index, deployment) == 0 {
            return;
        }
        let Some(set) = pod.owner.as_deref() else { return };
        let hash = pod.labels.label(TEMPLATE_HASH).unwrap_or_default();
        // The rehearsal's clock stands still, so the time for creating the replacement has to be over already.
        let since = self.cluster.now.wall.saturating_sub(Duration::from_secs(60)).unwrap_or_default();
        let detached = Detached::new(set.clone(), hash, since);
        (pod.owner, pod.surge) =
            (Some(Arc::new(deployment.clone())), Some(Box::new(SurgeState::Detached(detached))));
        self.snapshot.namespace.set_pod(&pod.name, Some(pod.clone()));
        self.detached.push(pod.clone());
    }

    /// Starts the replacements of this round's detached pods, and puts back those that get none.
    pub(super) fn replace_detached(&mut self, mut scheduler: Option<&mut Scheduler<'_>>) {
        for pod in std::mem::take(&mut self.detached) {
            let owner = pod.detached().map(|detached| Arc::new(detached.replica_set.clone()));
            let mut attached = pod.clone();
            (attached.owner, attached.surge) = (owner, None);
            match self.node_for_replacement(&pod, scheduler.as_deref()) {
                Ok(node) => {
                    if let (Some(scheduler), Some(needs)) = (scheduler.as_deref_mut(), self.needs_of(&pod)) {
                        scheduler.add_pod(node, needs);
                    }
                    // It has been Ready for long enough by the next round.
                    attached.state_since = 0;
                    (attached.name, attached.node) =
                        (format!("the replacement of {}", pod.name).into(), node.into());
                    self.snapshot.namespace.set_pod(&attached.name.clone(), Some(attached));
                }
                Err(why) => {
                    self.snapshot.decline_surge(&mut attached, why.reason());
                    if let Some((held, _)) = self.held.iter_mut().find(|(held, _)| held.name == pod.name) {
                        *held = attached.clone();
                    }
                    self.lost.push((attached, why));
                }
            }
        }
    }

    /// Puts the clock forward to the next opening that a held pod waits for, unless its deadline comes first.
    pub(super) fn wait_for_an_opening(&mut self) -> bool {
        let (now, mut openings) = (self.cluster.now.wall, Vec::new());
        for (pod, refusals) in self.held.iter().filter(|(pod, _)| !self.awaited_openings.contains(&pod.name))
        {
            let opening = refusals.iter().filter_map(|refusal| refusal.cause::<Closed>()?.opening).max();
            if let Some(opening) =
                opening.filter(|at| deadline_of(refusals).is_none_or(|left| between(now, *at) < left))
            {
                openings.push((opening, pod.name.clone()));
            }
        }
        let Some(first) = openings.iter().map(|(opening, _)| *opening).min() else { return false };
        self.awaited_openings.extend(openings.into_iter().filter(|(at, _)| *at == first).map(|(_, pod)| pod));
        self.cluster.to_mut().now.wall = first;
        true
    }

    /// Lets one pod go beyond the limit, now that nothing else moves.
    pub(super) fn pass_a_deadline(&mut self, scheduler: Option<&mut Scheduler<'_>>) {
        let first = self
            .held
            .iter()
            .enumerate()
            .find_map(|(place, (_, refusals))| Some((place, deadline_of(refusals)?)));
        let Some((place, left)) = first else { return };
        let (pod, refusals) = self.held.remove(place);
        let mut prediction = Fate::Waits.because(format!(
            "it goes once its deadline has passed, after {} min",
            left.as_secs().div_ceil(60).max(1)
        ));
        prediction.by = names(&refusals);
        prediction
            .warnings
            .push(format!("a deadline lets it go beyond the limit of {}", prediction.by.join(" and ")));
        self.let_go(pod, prediction, scheduler);
    }
}

/// How long it is until deadlines have ended all of these refusals. `None` if they never do.
fn deadline_of(refusals: &[Refusal]) -> Option<Duration> {
    let left = refusals.iter().map(|refusal| match refusal.relief.deadline? {
        Deadline::Running { left, .. } => Some(left),
        Deadline::Powerless | Deadline::Unreadable => None,
    });
    left.collect::<Option<Vec<_>>>()?.into_iter().max()
}
