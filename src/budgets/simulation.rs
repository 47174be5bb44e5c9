//! Runs three real [`Replica`](super::replica::Replica)s against a model of the API server, the
//! controllers and the kubelet, with faults. Everything follows from the seed, so a run replays exactly.
//!
//! [`model`] is the cluster as it really is, and [`oracle`] judges every admission by that alone.
//! Neither uses any of levee's code. [`wire`] and [`peers`] connect them to the replicas.

mod callers;
mod controllers;
mod drains;
mod faults;
mod histories;
mod kubelet;
mod model;
mod oracle;
mod peers;
mod recordings;
mod remedies;
mod scenario;
mod wire;
mod world;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use parking_lot::Mutex;

use self::world::{Flaw, Totals, World};
use super::safeguard::{REMOVED, Safeguard};

/// A run stops once it has found this many.
const MAX_FLAWS: usize = 10;

fn on_every_core(work: impl Fn() + Sync) {
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(&work)));
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// `LEVEE_SIMULATION_SEED` is the first seed, and `LEVEE_SIMULATION_DISRUPTIONS` when to stop. With
/// `LEVEE_SIMULATION_TRACE=1` it runs just that seed, and prints every step.
#[test]
fn no_seed_admits_one_too_many_or_stays_shut() {
    let (first, wanted) =
        (variable("LEVEE_SIMULATION_SEED").unwrap_or(0), variable("LEVEE_SIMULATION_DISRUPTIONS"));
    let (next, totals, began) = (AtomicU64::new(first), Mutex::new(Totals::default()), Instant::now());
    let (flaws, trace) = (Mutex::new(Vec::new()), variable("LEVEE_SIMULATION_TRACE").is_some());
    let work = || {
        while totals.lock().disruptions < wanted.unwrap_or(2000)
            && flaws.lock().len() < MAX_FLAWS
            && (!trace || next.load(Relaxed) == first)
        {
            let seed = next.fetch_add(1, Relaxed);
            match World::new(seed, trace).run() {
                Ok(run) => *totals.lock() += run,
                Err(flaw) => flaws.lock().push(format!("seed {seed}: {flaw}")),
            }
        }
    };
    if wanted.is_some() && !trace {
        on_every_core(work)
    } else {
        work()
    }
    let totals = totals.into_inner();
    println!("seeds {first}..{}, {totals:?}, in {:.0?}", next.into_inner(), began.elapsed());
    let flaws = flaws.into_inner();
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
    let is_sharp = totals.at_the_limit * 10 > totals.disruptions;
    assert!(is_sharp || trace, "the limit was seldom touched: {totals:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| World::new(seed, false).run().unwrap();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

/// Each has a seed that shows it. A change to levee or to the model shifts what a seed does, so the
/// search goes on from there, and prints the seed to write here.
const SAFEGUARDS: [(Safeguard, u64); 19] = [
    (Safeguard::DepartedEntries, 2),
    (Safeguard::ListAfterGap, 339),
    (Safeguard::WholeList, 379),
    (Safeguard::ProvenWatches, 83),
    (Safeguard::ConfirmedPod, 0),
    (Safeguard::StillUnready, 153),
    (Safeguard::ConfirmedTeardown, 8),
    (Safeguard::TornDownPods, 56),
    (Safeguard::UnknownMembers, 73),
    (Safeguard::InheritedEntries, 12),
    (Safeguard::StoredSizes, 46),
    (Safeguard::RememberedDomain, 31),
    (Safeguard::ReliedOnEntries, 0),
    (Safeguard::TimeToLand, 58),
    (Safeguard::FutureVersions, 9),
    (Safeguard::OneForcedPod, 116),
    (Safeguard::Settling, 10),
    (Safeguard::GroupSizes, 10),
    (Safeguard::QuietGate, 4),
];

/// The first seed from `first` on that has the flaw when `run` is told to break something, and has
/// none otherwise.
fn first_failure(
    first: u64,
    is_unsafe: bool,
    run: impl Fn(u64, bool) -> Result<Totals, Flaw>,
) -> Option<u64> {
    let fails = |seed: &u64| run(*seed, true).is_err_and(|flaw| matches!(flaw, Flaw::Unsafe(_)) == is_unsafe);
    (first..first + 500).filter(fails).find(|seed| run(*seed, false).is_ok())
}

#[test]
fn without_any_one_safeguard_it_fails() {
    let (left, needless) = (Mutex::new(SAFEGUARDS.into_iter()), Mutex::new(Vec::new()));
    on_every_core(|| {
        while let Some((safeguard, first)) = { left.lock().next() } {
            // All but this one keep levee from admitting too many, and not from staying shut.
            let seed = first_failure(first, safeguard != Safeguard::FutureVersions, |seed, broken| {
                REMOVED.set(broken.then_some(safeguard));
                World::new(seed, false).run()
            });
            println!("without {safeguard:?} it fails at seed {seed:?}");
            needless.lock().extend(seed.is_none().then_some(safeguard));
        }
    });
    assert_eq!(needless.into_inner(), []);
}

#[test]
fn without_the_precondition_of_the_write_it_fails() {
    let run = |seed, broken| World { ignores_preconditions: broken, ..World::new(seed, false) }.run();
    assert!(first_failure(0, true, run).is_some());
}
