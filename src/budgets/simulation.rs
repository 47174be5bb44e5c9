//! Runs three real replicas, each with all its machines, against a model of the API server, the controllers
//! and the kubelet, with faults. Everything follows from the seed, so a run replays exactly.
//!
//! [`model`] is the cluster as it really is, and [`oracle`] judges by that alone. Neither uses any of levee's
//! code. [`wire`] and [`peers`] connect them to the replicas.

mod budget_reviews;
mod callers;
mod calls;
mod calm;
mod controllers;
mod deployments;
mod drains;
mod faults;
mod kubelet;
mod model;
mod oracle;
mod peers;
mod people;
mod policies;
mod recordings;
mod remedies;
mod routes;
mod sabotage;
mod scenario;
mod scripts;
mod setup;
mod store;
mod stories;
mod upgrades;
mod watches;
mod weaknesses;
mod wire;
mod world;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use parking_lot::Mutex;

use self::world::{Totals, World};

/// A run stops once it has found this many.
const MAX_FLAWS: usize = 20;

fn on_every_core(work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(&work);
        }
    });
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// `LEVEE_SIMULATION_SEED` is the first seed, and `LEVEE_SIMULATION_DISRUPTIONS` when to stop. With
/// `LEVEE_SIMULATION_TRACE=1` it runs just that seed, and prints every step. `LEVEE_SIMULATION_UPGRADES=1`
/// skips the seeds that upgrade no nodes.
#[test]
fn no_seed_admits_one_too_many_or_stays_shut() {
    let first = variable("LEVEE_SIMULATION_SEED").unwrap_or(0);
    if variable("LEVEE_SIMULATION_TRACE").is_some() {
        let mut world = World::new(first);
        world.is_traced = true;
        return println!("{:?}", world.run().unwrap());
    }
    let wanted = variable("LEVEE_SIMULATION_DISRUPTIONS").unwrap_or(2000);
    let only_upgrades = variable("LEVEE_SIMULATION_UPGRADES").is_some();
    let (next, began) = (AtomicU64::new(first), Instant::now());
    let (totals, flaws) = (Mutex::new(Totals::default()), Mutex::new(Vec::new()));
    on_every_core(|| {
        while totals.lock().disruptions < wanted && flaws.lock().len() < MAX_FLAWS {
            let seed = next.fetch_add(1, Relaxed);
            if only_upgrades && scripts::Script::of(seed) != Some(scripts::Script::Upgrades) {
                continue;
            }
            match World::new(seed).run() {
                Ok(run) => *totals.lock() += run,
                Err(flaw) => flaws.lock().push(format!("seed {seed}: {flaw}")),
            }
        }
    });
    let (totals, flaws) = (totals.into_inner(), flaws.into_inner());
    println!("seeds {first}..{}, {totals:?}, in {:.0?}", next.into_inner(), began.elapsed());
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
    assert!(totals.at_the_limit * 10 > totals.disruptions, "the limit was seldom touched: {totals:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| World::new(seed).run().unwrap();
    let first = run(1);
    assert_eq!(first, run(1));
    assert_ne!(first, run(2));
}
