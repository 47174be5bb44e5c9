//! Tells which requests take a pod out of service.

use std::collections::BTreeSet;

use super::{caller::Caller, gang, gate::GateAnswer, surge};
use crate::budgets::{
    api::{
        Operation,
        reservation::{Reservation, Restart},
    },
    count::{Count, Counts},
    index::pod::{Pod, PodObject, State, UNAVAILABLE_PREFIX},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disruption {
    pub operation: Operation,
    pub caller: Caller,
    /// The pod before the request, which may be a little out of date.
    pub pod: Pod,
    pub restarts: Vec<Restart>,
    /// The generation that an update which restarts gives the pod. Zero if pods have none.
    generation: u32,
    /// For an update that changes labels or owners: the pod after it.
    pub after: Option<Pod>,
    /// The update changes nothing else, so it disrupts just the budgets that the pod leaves.
    pub only_relabels: bool,
    /// What the pod has said to this very request.
    pub gate_answers: Vec<GateAnswer>,
    /// Somebody really asks. A dry run does not, nor does a command or levee's own look at a wait.
    pub is_real: bool,
}

impl Disruption {
    pub fn new(operation: Operation, pod: Pod) -> Self {
        let (caller, restarts, gate_answers) = Default::default();
        Self {
            operation,
            caller,
            pod,
            restarts,
            generation: 0,
            after: None,
            only_relabels: false,
            gate_answers,
            is_real: false,
        }
    }

    pub fn by(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }

    /// An update of a pod's status. Only that with which OpenKruise begins an update in place disrupts.
    pub fn of_status_update(old: &PodObject, new: &PodObject) -> Option<Self> {
        let pod = old.reduce();
        (new.is_gate_closed() && pod.state == State::Ready).then(|| Self::new(Operation::Update, pod))
    }

    /// An update of a pod or of its `resize` subresource. `None` if it cannot disrupt.
    pub fn of_update(old: &PodObject, new: &PodObject) -> Option<Self> {
        let (mut pod, after) = (old.reduce(), new.reduce());
        let restarts: Vec<Restart> = (old.containers().map(|container| Restart::of(container, old, &pod)))
            .filter(|restart| restart.differences(new) != (false, false))
            .collect();
        let (had, has) = (&old.metadata.labels, &new.metadata.labels);
        let withdraws = has.keys().any(|key| key.starts_with(UNAVAILABLE_PREFIX) && !had.contains_key(key));
        // Glass can be broken by the very update that needs it.
        pod.no_protect |= after.no_protect;
        let is_relabelled = pod.labels != after.labels || pod.owner != after.owner;
        let only_relabels = !withdraws && restarts.is_empty();
        if only_relabels && !is_relabelled {
            return (!new.has_resources_of(old)).then(|| Self::new(Operation::Resize, pod));
        }
        let counts_generations = old.generation() > 0 && !restarts.is_empty();
        let generation = if counts_generations { old.generation().saturating_add(1) } else { 0 };
        let after = is_relabelled.then_some(after);
        Some(Self { restarts, generation, after, only_relabels, ..Self::new(Operation::Update, pod) })
    }

    /// The versions of the pod whose budgets it disrupts. An update that restarts a pod and relabels it
    /// disrupts the budgets that it enters, too.
    pub fn versions(&self) -> impl Iterator<Item = &Pod> {
        let restarted = if self.restarts.is_empty() { None } else { self.after.as_ref() };
        [&self.pod].into_iter().chain(restarted)
    }

    /// The reservation that admits the request. `budgets` are the digests of the other budgets that have their say.
    pub fn reservation(&self, id: u64, budgets: BTreeSet<u32>) -> Reservation {
        let Self { pod, operation, restarts, generation, .. } = self;
        Reservation {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            version: pod.version,
            removal: operation.removes(),
            restarts: restarts.clone(),
            id,
            generation: *generation,
            // A container that is being created starts from the old spec.
            midway: restarts.iter().any(|restart| !pod.run_of(&restart.container).running),
            budgets,
        }
    }

    /// Whether the update only relabels a pod that is not Ready. Such a pod serves nobody, and moving its
    /// labels is how an operator fails over. The update is conditional on this very version of the pod, so
    /// the cache has no say.
    pub(super) fn relabels_unready_pod(&self) -> bool {
        self.only_relabels && !self.pod.is_available()
    }

    /// Either the request's copy of the pod or the cache's may be the older, so it is enough that one of them says so.
    pub(super) fn is_available(&self, count: &Count<'_>) -> bool {
        let is_cached = || count.index().pods.get(&self.pod.name).is_some_and(|pod| count.is_serving(pod));
        self.pod.is_available() || (!self.only_relabels && is_cached())
    }

    /// Whether the pod serves, so that taking it away needs room.
    pub(super) fn is_in_service(&self, count: &Count<'_>) -> bool {
        self.is_available(count) && !gang::is_down_anyway(count, &self.pod)
    }

    /// Whether `levee.dev/unready-pods: if-healthy` applies to the request. It does not to a built-in
    /// controller, which removes an unready pod only to replace an outdated one or to scale down. Holding that
    /// would keep the fix from a workload whose pods are all broken.
    pub(super) fn is_guarded_while_unready(&self, count: &Count<'_>) -> bool {
        count.budget.settings.guards_unready
            && self.pod.state == State::NotReady
            && !self.only_relabels
            && !self.is_by_own_controller()
    }

    /// Whether the request passes only because its pod or its gang is not available, so that a live read
    /// has to confirm that. The pod itself was seen when the request arrived, and needs another read only if
    /// other requests may have counted on its recovery since. The rest of a gang is known from the cache
    /// alone, and always needs one.
    pub fn rests_on_unreadiness(&self, count: &Count<'_>) -> bool {
        let has_others =
            || count.held.iter().any(|held| !gang::go_together(count, &self.pod, &held.reservation.pod));
        let counts =
            if count.budget.settings.shard_key.is_empty() { count.agreed } else { count.around(&self.pod) };
        !self.relabels_unready_pod()
            && !self.is_in_service(count)
            && self.leaves_too_few(count, counts)
            && (self.pod.is_available() || has_others())
    }

    /// Whether, by `counts`, the other pods or gangs are fewer than must stay.
    pub(super) fn leaves_too_few(&self, count: &Count<'_>, mut counts: Counts) -> bool {
        if self.scales_away_last_of_role(count) {
            counts.size = counts.size.saturating_sub(1);
        }
        counts.available.saturating_sub(count.adds_room(&self.pod).into()) < counts.floor(self.operation)
    }

    /// Whether a ReplicaSet that has all of its workload's pods deletes the only one in the budget. There is then no
    /// surge pod, so it is a scale-down, and the ReplicaSet would choose the same pod for ever.
    fn scales_away_last_of_role(&self, count: &Count<'_>) -> bool {
        let (index, set) = (count.index(), self.pod.owner.as_deref());
        if !self.is_by_own_controller() || !set.is_some_and(|set| set.name.is_set()) {
            return false;
        }
        let Some((workload, _)) = index.owners.chain(set).workload() else { return false };
        let part = count.budget.sizing.parts.get(&Some(workload.clone()));
        let mut others = surge::siblings(index, workload, &self.pod).filter(|other| other.is_active());
        part.is_some_and(|part| part.is_last_of_role) && others.all(|other| other.owner == self.pod.owner)
    }
}
