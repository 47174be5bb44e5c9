//! The safeguards that the promise rests on, by name, so that the simulation can take each away and
//! show that it then fails. Outside tests they always hold.
//!
//! Taking one away only leaves a step out. Where a fault needs a wrong algorithm in place of the right
//! one, the simulation brings it about from outside.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// An entry that leaves the status counts until this replica's own cache has caught up.
    DepartedEntries,
    /// Pods are listed again after a gap in the watch of budgets.
    ListAfterGap,
    /// Nothing is judged on half a list.
    WholeList,
    /// Nothing is judged on watches that have proven nothing for too long.
    ProvenWatches,
    /// The pod of an eviction is confirmed by a live read.
    ConfirmedPod,
    /// A pod that needed no room is read again once its reservation is stored.
    StillUnready,
    /// A teardown is confirmed by live reads.
    ConfirmedTeardown,
    /// The pods of a workload that is torn down make no room for others.
    TornDownPods,
    /// A pod whose owners cannot be read may be a member.
    UnknownMembers,
    /// A budget counts what others admitted without asking it.
    InheritedEntries,
    /// Those sizes are read from the status.
    StoredSizes,
    /// The status remembers the domain of a pod that is gone.
    RememberedDomain,
    /// An entry is dropped early only if no request was admitted on it.
    ReliedOnEntries,
    /// A request is admitted only while its entries leave it time to land.
    TimeToLand,
    /// An entry for a pod that is gone ends even if its version lies in the future.
    FutureVersions,
    /// After a deadline, a pod goes beyond the limit only once the last such pod has been replaced.
    OneForcedPod,
    /// A pod adds no room until it has been Ready for `min-ready`.
    Settling,
    /// A pod that is gone is missing from its gang or shard.
    GroupSizes,
    /// Surge pods are taken off the size of their gang or shard.
    SurgePods,
    /// The leader lowers the remembered size of a gang or shard that has shrunk.
    FallingGroups,
    /// A LeaderWorkerSet's size annotation is believed only where the budget's gangs bear it out.
    GangSizeEvidence,
    /// A gate is asked only once the last disruption has had time to show in its answer.
    QuietGate,
    /// A budget keeps its room for the drain that began first.
    OrderedDrains,
    /// A surge begins only for a caller who has just asked, and means it.
    MeantEviction,
    /// levee finishes a surge by itself only for an autoscaler.
    CallerFinishes,
    /// No available pod is evicted outside its window or in a freeze.
    Schedules,
    /// A deadline's clock stops while a schedule of the same author is closed.
    StoppedClocks,
    /// A binding policy's budget stays beside a tenant's.
    Floors,
    /// A binding policy's deadline passes a tenant's budget.
    Ceilings,
}

#[cfg(test)]
thread_local! {
    pub static REMOVED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    pub fn holds(self) -> bool {
        #[cfg(test)]
        if REMOVED.get() == Some(self) {
            return false;
        }
        true
    }
}
