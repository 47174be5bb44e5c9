//! Draws the applications and budgets of one run.

use fastrand::Rng;

use super::{
    model::{App, Budget, Choice, Cluster, Grouping, Limit, SECOND, Shape},
    oracle::total,
};

const SHAPES: [Shape; 8] = [
    Shape::StatefulSet,
    Shape::Database,
    Shape::Deployment,
    Shape::Rollout,
    Shape::CloneSet,
    Shape::Sharded,
    Shape::Sizeless,
    Shape::Bare,
];

/// With `drains`, budgets may have surges and deadlines. With `say`, they may have the settings by which
/// an application has a say.
pub fn cluster(dice: &mut Rng, prunes: bool, drains: bool, say: bool) -> Cluster {
    let mut cluster = Cluster::default();
    for _ in 0..dice.usize(1..=3) {
        let (shape, size) = (SHAPES[dice.usize(..SHAPES.len())], dice.usize(3..=6));
        let shape = if drains && dice.bool() { Shape::Deployment } else { shape };
        let shape = if say && dice.bool() { Shape::StatefulSet } else { shape };
        cluster.apps.push(App::new(shape, size));
    }
    for uid in 1..=dice.u64(1..=3) {
        let app = dice.usize(..cluster.apps.len());
        let shape = cluster.apps[app].shape;
        let choice = match dice.u8(..8) {
            0 | 1 => Choice::All,
            2..=4 if shape != Shape::Bare => Choice::Target(app),
            5 if shape != Shape::Bare => Choice::Replicas(app),
            _ => Choice::App(app),
        };
        let can_be_zoned = matches!(choice, Choice::App(_) | Choice::Target(_))
            && shape.reuses_names()
            && shape.states_size();
        let by_zone = can_be_zoned && !prunes && dice.u8(..3) == 0;
        let grouping =
            (say && can_be_zoned && !prunes).then(|| [Grouping::Gangs, Grouping::Shards][dice.usize(..2)]);
        let by_zone = by_zone && grouping.is_none();
        let min_ready = if say && dice.bool() { 4 * SECOND } else { 0 };
        let gate = say && grouping != Some(Grouping::Gangs) && dice.u8(..3) == 0;
        cluster.apps[app].is_fixed |= by_zone || grouping.is_some();
        let limit = Limit::MaxUnavailable(1);
        let (surge, deadline) = (
            drains && dice.bool(),
            (drains && !prunes && !by_zone && dice.u8(..4) > 0).then_some(20 * SECOND),
        );
        let mut budget =
            Budget { by_zone, surge, deadline, min_ready, gate, grouping, ..Budget::new(uid, choice, limit) };
        budget.limit = self::limit(dice, &cluster, &budget);
        cluster.budgets.insert(format!("budget{uid}"), budget);
        cluster.revision = uid;
    }
    cluster
}

/// One that leaves room for a pod or two, or else only a surge does.
pub fn limit(dice: &mut Rng, cluster: &Cluster, budget: &Budget) -> Limit {
    let only_deployments = cluster
        .apps
        .iter()
        .enumerate()
        .all(|(index, app)| !budget.choice.has_app(index) || app.shape == Shape::Deployment);
    match dice.u8(..8) {
        _ if budget.grouping.is_some() => Limit::MaxUnavailable(1),
        _ if budget.by_zone => Limit::MaxUnavailablePercent(100),
        0..=2 if budget.surge && only_deployments => Limit::MaxUnavailable(0),
        0 => Limit::MaxUnavailablePercent(25),
        1 => Limit::MinAvailablePercent(50),
        2 => Limit::MinAvailable(total(cluster, budget, true).saturating_sub(2)),
        3 | 4 => Limit::MaxUnavailable(2),
        _ => Limit::MaxUnavailable(1),
    }
}
