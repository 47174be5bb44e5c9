//! The promise under faults: three replicas guard busy budgets while everything around them fails,
//! and a checker that shares no code with levee judges the pods' history.
//!
//! `docs/testing.md` describes the variables that set the seed and the size.

mod apps;
mod callers;
mod history;
mod replicas;

use std::{collections::BTreeMap, time::Duration};

use anyhow::ensure;
use fastrand::Rng;
use futures::future::join_all;
use levee_sandbox::{Balancer, Sandbox, levee::install_crds, until_within};
use tokio::time::Instant;

use self::{
    apps::App,
    history::Recorder,
    replicas::{Fault, Replica},
};
use crate::{budgets::world::Space, server::installation::Installation, support::LEVEE};

const NAMESPACE: &str = "faults";
/// Client-go backs off for up to a minute after the API server has been away.
const RECOVERY: Duration = Duration::from_secs(180);

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[tokio::test]
async fn no_fault_admits_one_disruption_too_many() {
    let seed = setting("LEVEE_FAULT_SEED", 1);
    let wanted = setting("LEVEE_FAULT_DISRUPTIONS", 150);
    let apps = App::all(setting("LEVEE_FAULT_SCALE", 1));
    let mut rng = Rng::with_seed(seed as u64);

    let builder = Sandbox::builder().controllers(&["deployment", "replicaset", "statefulset"]);
    let sandbox = builder.scheduler(false).http1_webhooks().start().await.unwrap();
    install_crds(&sandbox, LEVEE, "budgets").await.unwrap();
    let space = Space::new(&sandbox, NAMESPACE).await;
    let recorder = Recorder::start(&sandbox, &apps).await;
    let balancer = Balancer::start(&sandbox).unwrap();
    let mut replicas = join_all([(); 3].map(|()| Replica::start(&sandbox, &balancer))).await;
    join_all(apps.iter().map(|app| app.create(&space))).await;
    Installation::named(&sandbox, "levee").wait_failing_closed(NAMESPACE).await;

    let callers = callers::start(&space, &apps, &recorder, &mut rng);
    let (started, mut felt) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    let mut restarts = 0;
    // Every round disrupts something, and has a good chance for each fault to be felt.
    for round in 0..wanted + 20 {
        let mut deck = Fault::ALL;
        rng.shuffle(&mut deck);
        let hands = replicas.iter_mut().zip(deck.chunks(2));
        let suffered = join_all(hands.map(|(replica, hand)| replica.suffer(hand, &balancer, rng.fork())));
        for fault in suffered.await.into_iter().flatten() {
            *felt.entry(fault).or_default() += 1;
        }
        if round % 12 == 0 {
            sandbox.restart_apiserver().await.unwrap();
            restarts += 1;
        }

        let before = recorder.tallies();
        until_within(RECOVERY, "every budget to admit again", async || {
            let now = recorder.tallies();
            ensure!(now.iter().all(|(app, tally)| tally.disruptions > before[app].disruptions), "{now:?}");
            Ok(true)
        })
        .await
        .unwrap();
        println!("seed {seed}, round {round}, {:.0?}: {} disruptions", started.elapsed(), recorder.total());
        if round > 0 && recorder.total() >= wanted && felt.len() == Fault::ALL.len() {
            break;
        }
    }
    callers.stop().await;

    // The pods first, so that a cluster that does not heal is not taken for levee's miscount.
    until_within(RECOVERY, "every pod to be available", async || recorder.ensure_whole().map(|()| true))
        .await
        .unwrap();
    join_all(apps.iter().map(|app| app.wait_whole(&space))).await;
    let tallies = recorder.tallies();
    println!("faults felt: {felt:?}\nAPI server restarts: {restarts}\n{tallies:#?}");
    assert_eq!(felt.len(), Fault::ALL.len());
    assert!(tallies.values().any(|tally| tally.at_the_limit > 0), "no budget was ever spent");
    for replica in &replicas {
        replica.assert_never_crashed();
    }
}
