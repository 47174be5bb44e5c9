//! What holds for any rule among any objects. Few names and values are used, so that ties and
//! overlaps are the usual case.

use std::collections::BTreeMap;

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use super::*;
use crate::placement::{
    fixtures::{self, parse, seeded},
    identity::{Binding, Principals, Role},
    triggers,
};

const NAMES: &[&str] = &["c-1", "c-10", "c-2", "c-3", "c-4", "c-5"];

/// The new state of one object; `None` deletes it.
#[derive(Clone, Debug)]
enum Event {
    Cluster(&'static str, Option<Arc<Cluster>>),
    Policy(Option<Arc<Policy>>),
    Role(usize, Option<Role>),
    Binding(usize, Option<Binding>),
}

#[derive(Default)]
struct World {
    clusters: BTreeMap<&'static str, Option<Arc<Cluster>>>,
    policy: Option<Arc<Policy>>,
    roles: [Option<Role>; 2],
    bindings: [Option<Binding>; 2],
}

fn policy_key() -> Key {
    Key::new("apps", "baseline")
}

impl World {
    fn after(events: &[Event], rule: &Rule) -> Self {
        let mut world = Self::default();
        events.iter().for_each(|event| _ = world.apply(event, rule));
        world
    }

    /// Whether the event queues the rule.
    fn apply(&mut self, event: &Event, rule: &Rule) -> bool {
        use std::mem::replace;
        match event {
            Event::Cluster(name, new) => {
                let old = self.clusters.insert(name, new.clone()).flatten();
                triggers::cluster(rule, name, [old.as_deref(), new.as_deref()])
            }
            Event::Policy(new) => {
                replace(&mut self.policy, new.clone()) != *new && triggers::policy(rule, &policy_key())
            }
            Event::Role(index, new) => {
                triggers::role(rule, [replace(&mut self.roles[*index], new.clone()).as_ref(), new.as_ref()])
            }
            Event::Binding(index, new) => {
                let old = replace(&mut self.bindings[*index], new.clone());
                triggers::binding(rule, [old.as_ref(), new.as_ref()])
            }
        }
    }

    fn inputs(&self, rule: &Rule) -> Inputs {
        let reach = rule.author.as_ref().map_or(Reach::All, |author| {
            let bound = |role: &&Role| {
                let mut bindings = self.bindings.iter().flatten();
                bindings.any(|binding| binding.role == role.name && binding.subjects.overlap(author))
            };
            self.roles.iter().flatten().filter(bound).fold(Reach::NOTHING, |sum, role| sum.plus(&role.reach))
        });
        let policies = rule.policies.iter().map(|_| Some(policy_key()).zip(self.policy.clone())).collect();
        Inputs { clusters: self.clusters.values().flatten().cloned().collect(), reach, policies }
    }

    fn reconcile(&self, rule: &mut Rule) {
        rule.decisions = schedule(rule, &self.inputs(rule)).unwrap().clusters;
    }
}

fn any_cluster(name: &'static str) -> impl Strategy<Value = Event> {
    let amount = || select(&["1", "1000m", "2", "1k", "1Ki", "broken"][..]);
    let parts = (0..4, 0..8, select(&["True", "True", "False"][..]), option::of(amount()), amount());
    let cluster = parts.prop_map(move |(tier, age, up, cpu, memory)| {
        let deleted = (age == 0).then_some("2025-01-01T00:00:00Z");
        let labels = json!({"tier": if tier == 0 { "dev" } else { "prod" }});
        parse(json!({
            "metadata": {"name": name, "labels": labels, "deletionTimestamp": deleted},
            "status": {
                "conditions": [{"type": "Up", "status": up}],
                "allocatable": {"cpu": cpu, "memory": memory},
            },
        }))
    });
    option::weighted(0.9, cluster).prop_map(move |cluster| Event::Cluster(name, cluster))
}

fn any_policy() -> impl Strategy<Value = Event> {
    let verdicts = vec(select(&["Compliant", "Compliant", "Pending", "NonCompliant"][..]), NAMES.len());
    let policy = (0..5, verdicts).prop_map(|(mode, verdicts)| {
        let item = |(name, verdict)| json!({"clustername": name, "compliant": verdict});
        let items: Vec<Value> = NAMES.iter().zip(verdicts).map(item).collect();
        parse(json!({"spec": {"disabled": mode == 0}, "status": {"status": items}}))
    });
    option::weighted(0.8, policy).prop_map(Event::Policy)
}

fn user(name: &str) -> Principals {
    Principals::new([name.to_owned()], [])
}

fn any_role(index: usize) -> impl Strategy<Value = Event> {
    let only = vec(select(NAMES).prop_map(String::from), 0..6)
        .prop_map(|names| Reach::Only(names.into_iter().collect()));
    let role =
        prop_oneof![Just(Reach::All), only].prop_map(move |reach| Role { name: index.to_string(), reach });
    option::weighted(0.8, role).prop_map(move |role| Event::Role(index, role))
}

fn any_binding(index: usize) -> impl Strategy<Value = Event> {
    let binding = (0..2_usize, select(&["dana", "dana", "eve"][..])).prop_map(move |(role, name)| Binding {
        name: index.to_string(),
        role: role.to_string(),
        subjects: user(name),
    });
    option::weighted(0.8, binding).prop_map(move |binding| Event::Binding(index, binding))
}

/// One event for each object.
fn any_world() -> impl Strategy<Value = Vec<Event>> {
    let mut events: Vec<_> = NAMES.iter().map(|name| any_cluster(name).boxed()).collect();
    events.push(any_policy().boxed());
    events.extend((0..2).flat_map(|index| [any_role(index).boxed(), any_binding(index).boxed()]));
    events
}

/// The same events in two orders.
fn any_two_orders() -> impl Strategy<Value = (Vec<Event>, Vec<Event>)> {
    any_world().prop_flat_map(|events| (Just(events.clone()).prop_shuffle(), Just(events).prop_shuffle()))
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let candidates = prop_oneof![
        Just(json!({})),
        Just(json!({"clusterSelector": {"matchLabels": {"tier": "prod"}}})),
        vec(select(NAMES).prop_map(|name| json!({"name": name})), 3..7)
            .prop_map(|names| json!({"clusters": names})),
    ];
    let hint = (select(&["cpu", "memory", ""][..]), select(&["asc", "desc"][..]));
    let filters = [prop::bool::weighted(0.3); 3];
    (candidates, option::of(hint), option::of(-1..6), filters, vec(select(NAMES), 0..5)).prop_map(
        |(mut spec, hint, replicas, [conditions, policies, identity], stored)| {
            spec["resourceHint"] =
                json!(hint.map(|(resource, order)| json!({"type": resource, "order": order})));
            spec["clusterReplicas"] = json!(replicas);
            spec["clusterConditions"] =
                json!(conditions.then(|| json!({"type": "Up", "status": "True"})).as_slice());
            spec["policies"] = json!(policies.then(|| json!({"name": policy_key().name})).as_slice());
            let mut rule = fixtures::rule(spec, &stored);
            rule.author = identity.then(|| user("dana"));
            rule
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_order_of_objects_does_not_matter(rule in any_rule(), events in any_world(), seed: u64) {
        let inputs = World::after(&events, &rule).inputs(&rule);
        let mut shuffled = inputs.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled.clusters);
        prop_assert_eq!(schedule(&rule, &inputs), schedule(&rule, &shuffled));
    }

    #[test]
    fn a_second_pass_changes_nothing(mut rule in any_rule(), events in any_world()) {
        let world = World::after(&events, &rule);
        world.reconcile(&mut rule);
        let first = rule.decisions.clone();
        world.reconcile(&mut rule);
        prop_assert_eq!(first, rule.decisions);
    }

    #[test]
    fn an_event_that_queues_no_pass_needs_none(
        mut rule in any_rule(),
        before in any_world(),
        events in any_world().prop_shuffle(),
    ) {
        let mut world = World::after(&before, &rule);
        world.reconcile(&mut rule);
        for event in &events {
            let (stored, queued) = (rule.decisions.clone(), world.apply(event, &rule));
            world.reconcile(&mut rule);
            prop_assert!(queued || stored == rule.decisions, "{event:?} was missed");
        }
    }

    /// Incumbency is history by design: it settles who gets a scarce place, and who stays without a
    /// verdict. Other rules forget the reconciles that ran in between.
    #[test]
    fn the_order_of_events_does_not_matter(
        mut rule in any_rule(),
        before in any_world(),
        (one, other) in any_two_orders(),
    ) {
        World::after(&before, &rule).reconcile(&mut rule);
        let has_memory = rule.replicas.is_some() || !rule.policies.is_empty();
        let outcome = |events: &[Event]| {
            let (mut world, mut rule, mut queued) = (World::after(&before, &rule), rule.clone(), false);
            for event in events {
                queued |= world.apply(event, &rule);
                if !has_memory && std::mem::take(&mut queued) {
                    world.reconcile(&mut rule);
                }
            }
            if queued {
                world.reconcile(&mut rule);
            }
            rule.decisions
        };
        prop_assert_eq!(outcome(&one), outcome(&other));
    }
}
