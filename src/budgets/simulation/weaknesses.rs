//! Takes away one protection at a time, and requires the oracle to notice.

use parking_lot::Mutex;

use super::{
    faults::Fault::{FailingCalls, Forbidden, Lag},
    model::Shape::{Database, Deployment, Sizeless, StatefulSet},
    on_every_core,
    sabotage::Sabotage,
    scripts::Script::{
        BlindLeader, ForeignStatus, LateRepeats, MissedReservation, StuckDrains, UnseenBudgets, Upgrades,
    },
    setup::Focus,
    world::{Flaw, Totals, World},
};
use crate::budgets::safeguard::{REMOVED, Safeguard};

/// How many seeds are tried for one that shows a protection to be needed.
const SEARCH: u64 = 300;

#[derive(Clone, Copy, Debug)]
enum Weakness {
    Without(Safeguard),
    With(Sabotage),
}

/// The kind of [`Flaw`] that a weakness must lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Harm {
    Unsafe,
    Stuck,
}

/// Each has a seed that shows it. A change to levee or to the model shifts what a seed does, so the search
/// goes on from there, and prints the seed to write here.
const WEAKNESSES: &[(Weakness, Harm, &[Focus], u64)] = {
    use self::{Focus::*, Harm::*, Sabotage::*, Safeguard::*, Weakness::*};
    &[
        (With(EntriesLookOpen), Unsafe, &[Script(UnseenBudgets)], 0),
        (With(DenialsSpread), Stuck, &[Drains, Only(Deployment)], 43),
        (With(DenialsSpread), Unsafe, &[Drains, Only(Deployment)], 42),
        (Without(SurgePods), Unsafe, &[AppSettings, Only(Deployment), Changes], 2),
        (Without(FallingGroups), Stuck, &[AppSettings, Only(Deployment), Changes], 3),
        (Without(GangSizeEvidence), Unsafe, &[AppSettings, Only(StatefulSet)], 12),
        (With(PreconditionsIgnored), Unsafe, &[Only(StatefulSet)], 0),
        (With(LostWritesLookStored), Unsafe, &[Fault(FailingCalls)], 0),
        (With(SteadyClockJumps), Unsafe, &[Only(StatefulSet)], 2),
        (With(ConstantRecounts), Unsafe, &[Only(Sizeless)], 0),
        (With(KubeletClaimsNewestSpec), Unsafe, &[Only(StatefulSet)], 9),
        (Without(DepartedEntries), Unsafe, &[Fault(Lag)], 4),
        (Without(ListAfterGap), Unsafe, &[Script(MissedReservation)], 0),
        (Without(WholeList), Unsafe, &[Script(MissedReservation)], 3),
        (Without(ProvenWatches), Unsafe, &[Script(BlindLeader)], 0),
        (Without(ConfirmedPod), Unsafe, &[Fault(Lag)], 0),
        (Without(StillUnready), Unsafe, &[AppSettings, Fault(Lag), Only(StatefulSet)], 38),
        (Without(ConfirmedTeardown), Unsafe, &[Fault(Lag), Changes], 21),
        (Without(TornDownPods), Unsafe, &[Only(StatefulSet), Changes], 2),
        (Without(UnknownMembers), Unsafe, &[Fault(Forbidden), Only(Database)], 0),
        (Without(InheritedEntries), Unsafe, &[Changes], 39),
        (Without(StoredSizes), Unsafe, &[Fault(Lag), Only(Sizeless)], 143),
        (Without(RememberedDomain), Unsafe, &[Only(StatefulSet)], 5),
        (Without(ReliedOnEntries), Unsafe, &[Only(StatefulSet)], 0),
        (Without(TimeToLand), Unsafe, &[Script(LateRepeats)], 7),
        (Without(FutureVersions), Stuck, &[Script(ForeignStatus)], 0),
        (Without(OneForcedPod), Unsafe, &[Drains, Script(StuckDrains)], 0),
        (Without(Settling), Unsafe, &[AppSettings], 0),
        (Without(GroupSizes), Unsafe, &[AppSettings, Only(StatefulSet)], 0),
        (Without(QuietGate), Unsafe, &[AppSettings], 3),
        (Without(OrderedDrains), Stuck, &[Drains, Script(Upgrades)], 0),
        (Without(MeantEviction), Unsafe, &[Drains, Only(Deployment)], 0),
        (Without(Safeguard::Schedules), Unsafe, &[Focus::Schedules], 0),
        (Without(StoppedClocks), Unsafe, &[Drains, Focus::Schedules], 1),
        (Without(Floors), Unsafe, &[Policies, Changes, Only(StatefulSet)], 0),
        (Without(Ceilings), Stuck, &[Policies, Drains, Only(StatefulSet)], 47),
        (Without(CallerFinishes), Unsafe, &[Drains, Only(Deployment)], 2),
    ]
};

fn run_weakened(mut world: World, weakness: Weakness) -> Result<Totals, Flaw> {
    match weakness {
        Weakness::Without(safeguard) => REMOVED.set(Some(safeguard)),
        Weakness::With(sabotage) => world.sabotage = Some(sabotage),
    }
    let outcome = world.run();
    REMOVED.set(None);
    outcome
}

/// Says in which seed from `first` on the weakness first does its harm. A seed that has a flaw without any
/// weakness is a failure by itself.
fn find_harm(weakness: Weakness, harm: Harm, focus: &[Focus], first: u64) -> Result<String, String> {
    for seed in first..first + SEARCH {
        let Err(flaw) = run_weakened(World::focused(seed, focus), weakness) else { continue };
        if let Err(flaw) = World::focused(seed, focus).run() {
            return Err(format!("{weakness:?}: seed {seed} fails with every protection in place: {flaw}"));
        }
        if matches!((&flaw, harm), (Flaw::Unsafe(_), Harm::Unsafe) | (Flaw::Stuck(_), Harm::Stuck)) {
            return Ok(format!("{weakness:?} shows in seed {seed}: {:.150}", flaw.to_string()));
        }
    }
    Err(format!("{weakness:?} does no harm in {SEARCH} seeds from {first} on"))
}

/// `LEVEE_SIMULATION_WEAKNESS` picks those whose name contains it.
#[test]
fn without_any_one_protection_it_fails() {
    let part = std::env::var("LEVEE_SIMULATION_WEAKNESS").unwrap_or_default();
    let picked = WEAKNESSES.iter().filter(|(weakness, ..)| format!("{weakness:?}").contains(&part));
    let (left, failures) = (Mutex::new(picked), Mutex::new(Vec::new()));
    on_every_core(|| {
        while let Some(&(weakness, harm, focus, first)) = { left.lock().next() } {
            match find_harm(weakness, harm, focus, first) {
                Ok(finding) => println!("{finding}"),
                Err(failure) => failures.lock().push(failure),
            }
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
