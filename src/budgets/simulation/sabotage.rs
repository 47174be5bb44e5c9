//! Ways to undo one of levee's protections from outside, so that a test can show that the oracle notices.
//! Those that are undone inside levee are [safeguards](crate::budgets::safeguard).

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The API server stores a status whatever version the write names.
    PreconditionsIgnored,
    /// The API server reports a write as stored that it has lost.
    LostWritesLookStored,
    /// The clock by which reservations lapse jumps ahead, as a wall clock may.
    SteadyClockJumps,
    /// Budgets are made to forget their remembered sizes all the time.
    ConstantRecounts,
    /// The kubelet reports the newest spec as seen while it is still starting a container from an earlier one.
    KubeletClaimsNewestSpec,
    /// No review says that it came through an entry that fails closed.
    EntriesLookOpen,
    /// A write that is denied in one namespace makes its replica believe the same of all.
    DenialsSpread,
}
