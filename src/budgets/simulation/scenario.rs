//! Draws the applications, budgets and policies of one run.

use fastrand::Rng;

use super::{
    model::{
        Annotations, App, Choice, Cluster, GroupKey, Grouping, Limit, MAX_APPS, Minutes, Namespace, Pdb,
        Policy, Rules, SECOND, Shape,
    },
    oracle,
    setup::Features,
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

/// The cluster without pods, budgets and policies, and for each namespace the budgets that people write there.
pub fn cluster(dice: &mut Rng, features: Features) -> (Cluster, Vec<Vec<Rules>>) {
    let (mut cluster, mut drafts) = (Cluster::default(), Vec::new());
    for number in 0..dice.usize(2..=3) {
        let mut namespace = Namespace { is_production: number == 0 || dice.bool(), ..Namespace::default() };
        for _ in 0..dice.usize(1..=MAX_APPS - number) {
            namespace.apps.push(app(dice, features));
        }
        let count = dice.usize(1..=3 - number);
        drafts.push((0..count).map(|_| rules(dice, features, &mut namespace)).collect());
        cluster.namespaces.push(namespace);
    }
    (cluster, drafts)
}

fn app(dice: &mut Rng, features: Features) -> App {
    let shape = if let Some(shape) = features.only_shape {
        shape
    } else if features.app_settings && dice.u8(..4) > 0 {
        [Shape::StatefulSet, Shape::Deployment][dice.usize(..2)]
    } else if features.drains && dice.bool() {
        Shape::Deployment
    } else {
        SHAPES[dice.usize(..SHAPES.len())]
    };
    let is_single = features.drains && shape == Shape::Deployment && dice.u8(..4) == 0;
    let mut app = App::new(shape, if is_single { 1 } else { dice.usize(3..=6) });
    if features.app_settings && shape == Shape::StatefulSet && dice.bool() {
        let (size, group_size) = [(4, 2), (4, 4), (6, 2), (8, 4)][dice.usize(..4)];
        app = App { group_size: Some(group_size), is_fixed: true, ..App::new(shape, size) };
    }
    (app.max_surge, app.max_unavailable) = (dice.usize(1..=2), dice.usize(..=1));
    if features.pdbs && shape.states_size() && dice.bool() {
        app.pdb = Some(pdb(dice));
    }
    app
}

pub fn pdb(dice: &mut Rng) -> Pdb {
    Pdb { max_unavailable: [0, 1, 1, 1, 2, 2][dice.usize(..6)], expected: 0, healthy: 0 }
}

/// Fixes the size of an application that the rules count by its slots.
fn rules(dice: &mut Rng, features: Features, namespace: &mut Namespace) -> Rules {
    let index = dice.usize(..namespace.apps.len());
    let app = &namespace.apps[index];
    let choice = match dice.u8(..8) {
        0 | 1 => Choice::All,
        2 if features.app_settings => Choice::All,
        2 | 3 if app.group_size.is_some() => Choice::Even(index),
        2..=4 if app.shape != Shape::Bare => Choice::Target(index),
        5 if app.shape != Shape::Bare => Choice::Replicas(index),
        _ => Choice::App(index),
    };
    let mut rules = Rules::new(choice, Limit::MaxUnavailable(1));
    rules.evictions_only = dice.u8(..12) == 0;
    rules.admits_when_down = dice.u8(..6) == 0;
    rules.frees_rollouts = dice.u8(..5) == 0;
    rules.exempts_operator = dice.u8(..5) == 0;
    if features.app_settings {
        rules.grouping =
            if features.prunes || dice.u8(..4) == 0 { None } else { grouping(dice, namespace, choice) };
        rules.min_ready = if dice.u8(..3) == 0 { 4 * SECOND } else { 0 };
        rules.gate = !matches!(rules.grouping, Some(Grouping::Gangs(_))) && dice.u8(..4) == 0;
    }
    let can_be_zoned = matches!(choice, Choice::App(_) | Choice::Target(_)) && has_ordinals(app);
    rules.by_zone = can_be_zoned && rules.grouping.is_none() && !features.prunes && dice.u8(..3) == 0;
    if features.drains {
        rules.surge = dice.bool();
        rules.deadline = (!features.prunes && dice.u8(..3) > 0).then_some(20 * SECOND);
    }
    let groups_slots = |grouping: Grouping| !matches!(grouping.key(), GroupKey::App | GroupKey::Team);
    namespace.apps[index].is_fixed |= rules.by_zone || rules.grouping.is_some_and(groups_slots);
    (rules.outside_window, rules.freeze) = (minutes(dice, features), minutes(dice, features));
    if features.policies {
        rules.admits_forced_drains = dice.u8(..4) == 0;
        // A tenant who wants no drain ever to touch the application.
        if rules.grouping.is_none() && !rules.by_zone && dice.u8(..4) == 0 {
            return Rules { evictions_only: true, ..Rules::new(choice, Limit::MaxUnavailable(0)) };
        }
    }
    Rules { limit: limit(dice, namespace, &rules), ..rules }
}

fn minutes(dice: &mut Rng, features: Features) -> Option<Minutes> {
    let last = features.schedules_until.filter(|_| dice.bool())?;
    let from = dice.u64(..last);
    Some((from, dice.u64(from + 1..=last.min(from + 3))))
}

pub fn annotations(dice: &mut Rng, features: Features) -> Annotations {
    Annotations {
        max_unavailable: dice.bool().then(|| dice.usize(1..=3)),
        surge: (features.drains && dice.bool()).then(|| dice.bool()),
        audit: (dice.u8(..4) == 0).then(|| dice.bool()),
        freeze: minutes(dice, features),
        is_garbled: dice.u8(..4) == 0,
    }
}

fn has_ordinals(app: &App) -> bool {
    matches!(app.shape, Shape::StatefulSet | Shape::Database)
}

fn grouping(dice: &mut Rng, namespace: &Namespace, choice: Choice) -> Option<Grouping> {
    let mut options = Vec::new();
    let mut apps = namespace.apps.iter().enumerate().filter(|(index, _)| choice.has_app(*index));
    let are_built_in = apps.all(|(_, app)| has_ordinals(app) || app.shape == Shape::Deployment);
    if are_built_in && !matches!(choice, Choice::Replicas(_)) {
        let key = if dice.bool() { GroupKey::App } else { GroupKey::Team };
        options.extend([Grouping::Gangs(key), Grouping::Shards(key)]);
    }
    if let Choice::App(index) | Choice::Target(index) | Choice::Even(index) = choice {
        let app = &namespace.apps[index];
        if has_ordinals(app) {
            options.extend([Grouping::Gangs(GroupKey::Pair), Grouping::Shards(GroupKey::Parity)]);
        }
        if app.group_size.is_some() {
            options.extend([Grouping::Gangs(GroupKey::Announced), Grouping::Gangs(GroupKey::Pair)]);
        }
    }
    dice.choice(options)
}

/// A limit that leaves room for a pod or two, or else only a surge or a deadline does.
pub fn limit(dice: &mut Rng, namespace: &Namespace, rules: &Rules) -> Limit {
    let mut apps = namespace.apps.iter().enumerate().filter(|(index, _)| rules.choice.has_app(*index));
    let only_deployments = apps.all(|(_, app)| app.shape == Shape::Deployment);
    let has_remedy = rules.surge || rules.deadline.is_some();
    match dice.u8(..8) {
        _ if rules.grouping.is_some() => Limit::MaxUnavailable(1),
        _ if rules.by_zone => Limit::MaxUnavailablePercent(100),
        0..=2 if has_remedy && only_deployments => Limit::MaxUnavailable(0),
        0 => Limit::MaxUnavailablePercent(25),
        1 => Limit::MinAvailablePercent(50),
        2 => Limit::MinAvailable(oracle::total(namespace, rules.choice).saturating_sub(2)),
        3 | 4 => Limit::MaxUnavailable(2),
        _ => Limit::MaxUnavailable(1),
    }
}

/// With `only_app`, the policy has a `podSelector`.
pub fn policy(dice: &mut Rng, features: Features, uid: u64, only_app: Option<usize>) -> Policy {
    let template = template(dice, features);
    Policy {
        uid,
        version: 0,
        generation: 1,
        only_production: dice.u8(..3) == 0,
        only_app,
        binding: dice.bool(),
        template,
        status: None,
    }
}

pub fn template(dice: &mut Rng, features: Features) -> Rules {
    let limits = [Limit::MaxUnavailable(1), Limit::MaxUnavailable(2), Limit::MaxUnavailablePercent(25)];
    let frees_rollouts = dice.bool();
    Rules {
        audit: dice.u8(..5) == 0,
        admits_when_down: dice.bool(),
        frees_rollouts,
        is_careful: frees_rollouts && dice.bool(),
        admits_forced_drains: dice.bool(),
        deadline: (features.drains && !features.prunes && dice.u8(..4) > 0).then_some(25 * SECOND),
        outside_window: minutes(dice, features),
        freeze: minutes(dice, features),
        surge: features.drains && dice.bool(),
        ..Rules::new(Choice::All, limits[dice.usize(..limits.len())])
    }
}
