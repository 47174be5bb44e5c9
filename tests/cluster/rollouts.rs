//! Seeded sequences of images, restarts, undos, scale changes and drains, on the real controllers and under
//! the shipped account. Each must finish, and none may break its budget's floor.
//!
//! `docs/testing.md` describes the oracle and the variables.

mod case;
mod history;
mod play;

use futures::{StreamExt, stream};
use levee_sandbox::Sandbox;

use self::{
    case::{Case, NODES},
    history::Tally,
};
use crate::{
    faults::setting,
    install::site::{MANIFESTS, Site},
};

const AT_ONCE: usize = 18;

#[tokio::test]
async fn every_rollout_and_drain_finishes_and_no_floor_is_broken() {
    let first = setting("LEVEE_ROLLOUT_SEED", 1);
    let seeds = first..first + setting("LEVEE_ROLLOUT_CASES", 36);
    let has_budgets = setting("LEVEE_ROLLOUT_BUDGETS", 1) != 0;

    let mut site = Site::start(Sandbox::builder().nodes(NODES)).await;
    site.kubectl("apply -k", &[MANIFESTS]).await;
    let replicas = [site.replica().await, site.replica().await];

    let plays = seeds.clone().map(async |seed| {
        let case = Case::draw(seed as u64);
        let outcome = play::play(&site.sandbox, &case, has_budgets).await;
        outcome
            .inspect_err(|error| println!("\nLEVEE_ROLLOUT_SEED={seed}: {case:?}\n{error:#}"))
            .or(Err(seed))
    });
    let (mut total, mut failed) = (Tally::default(), Vec::new());
    for outcome in stream::iter(plays).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Ok(tally) => total += tally,
            Err(seed) => failed.push(seed),
        }
    }
    println!("\nSeeds {seeds:?}: {total:?}");

    let log = replicas.map(|levee| levee.log()).concat();
    for seed in &failed {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(&play::namespace(*seed as u64))));
        println!("\nlevee on seed {seed}:\n{}", lines[lines.len().saturating_sub(8)..].join("\n"));
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let is_denial = |line: &&str| line.contains("ValidatingAdmissionPolicy") || line.contains("is forbidden");
    assert_eq!(log.lines().find(is_denial), None, "levee asked for what its account may not do");
    if has_budgets && seeds.len() >= AT_ONCE {
        assert!(total.at_the_floor > 0 && total.waits > 0, "no budget was ever in the way");
    }
}
