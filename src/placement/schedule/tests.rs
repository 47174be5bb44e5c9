use serde_json::{Value, json};

use super::*;
use crate::placement::fixtures::{parse, rule};

const NONE: &[&str] = &[];

fn cluster(name: &str, metadata: Value, status: Value) -> Arc<Cluster> {
    let mut object = json!({"metadata": metadata, "status": status});
    object["metadata"]["name"] = name.into();
    parse(object)
}

fn among(clusters: impl IntoIterator<Item = Arc<Cluster>>) -> Inputs {
    Inputs { clusters: clusters.into_iter().collect(), reach: Reach::All, policies: Vec::new() }
}

fn plain(names: &[&str]) -> Inputs {
    among(names.iter().map(|name| cluster(name, json!({}), json!({}))))
}

fn with_memory(amounts: &[(&str, Value)]) -> Inputs {
    among(
        amounts
            .iter()
            .map(|(name, memory)| cluster(name, json!({}), json!({"allocatable": {"memory": memory}}))),
    )
}

fn chosen(spec: Value, stored: &[&str], inputs: &Inputs) -> Vec<String> {
    schedule(&rule(spec, stored), inputs).unwrap().clusters
}

#[test]
fn an_invalid_selector_fails_unless_it_is_never_looked_at() {
    let invalid = json!({"matchLabels": {"not a key": "x"}});
    let inputs = plain(&["a"]);
    assert!(
        schedule(&rule(json!({"clusterSelector": invalid, "clusterReplicas": -1}), &["a"]), &inputs).is_err()
    );
    assert_eq!(chosen(json!({"clusterSelector": invalid, "clusterReplicas": 0}), &["a"], &inputs), NONE);
    assert_eq!(
        chosen(json!({"clusterSelector": invalid, "clusters": [{"name": "a"}]}), NONE, &inputs),
        ["a"]
    );
}

#[test]
fn a_listed_name_matches_the_name_label_if_there_is_one() {
    let labelled = |name, label| cluster(name, json!({"labels": {"name": label}}), json!({}));
    let inputs = among([
        labelled("x", "edge"),
        labelled("y", "edge"),
        labelled("z", ""),
        cluster("w", json!({}), json!({})),
    ]);
    let listed = json!([{"name": "z"}, {"name": "edge"}, {"name": "w"}, {"name": "w"}]);
    assert_eq!(chosen(json!({"clusters": listed}), NONE, &inputs), ["w", "x", "y"]);
    assert_eq!(chosen(json!({"clusters": []}), NONE, &inputs).len(), 4);
}

#[test]
fn only_a_contradicted_condition_removes_a_cluster() {
    let up = |status| cluster(status, json!({}), json!({"conditions": [{"type": "Up", "status": status}]}));
    let inputs = among([up("True"), up("False"), up("Unknown"), cluster("mute", json!({}), json!({}))]);
    let wanting = |conditions: Value| chosen(json!({"clusterConditions": conditions}), NONE, &inputs);
    assert_eq!(
        wanting(json!([{"type": "Up", "status": "False"}, {"type": "Up", "status": "True"}])),
        ["True", "mute"]
    );
    assert_eq!(wanting(json!([{"type": "Up"}])), ["mute"]);
    assert_eq!(wanting(json!([{"type": "up", "status": "True"}])).len(), 4);
}

#[test]
fn incumbents_get_places_in_stored_order_and_once_each() {
    let inputs = plain(&["c-2", "c-10", "c-3", "c-4"]);
    let places = |replicas: i32, stored| chosen(json!({"clusterReplicas": replicas}), stored, &inputs);
    assert_eq!(places(2, &["c-4", "gone", "c-3", "c-2", "c-4"]), ["c-3", "c-4"]);
    assert_eq!(places(2, &["c-4", "c-4"]), ["c-10", "c-4"]);
    assert_eq!(places(i32::MAX, NONE), ["c-10", "c-2", "c-3", "c-4"]);
    assert_eq!(places(i32::MIN, &["c-4"]), NONE);
}

#[test]
fn a_hint_ranks_by_magnitude_and_what_is_unreported_is_zero() {
    let inputs = with_memory(&[
        ("a", json!("1G")),
        ("b", json!("1Gi")),
        ("c", json!(1_u64 << 40)),
        ("d", Value::Null),
    ]);
    let ranked = |hint: Value| chosen(json!({"resourceHint": hint, "clusterReplicas": 3}), &["a"], &inputs);
    assert_eq!(ranked(json!({"type": "memory", "order": "ASC"})), ["c", "b", "a"]);
    assert_eq!(ranked(json!({"type": "memory", "order": "asc"})), ["d", "a", "b"]);
    assert_eq!(ranked(json!({"type": "Memory"})), ["a", "b", "c"]);
}

#[test]
fn a_tie_goes_to_incumbents_by_name_and_is_published_by_name() {
    let inputs = plain(&["a", "b", "c", "d"]);
    let tied = |replicas: i32| {
        chosen(json!({"resourceHint": {}, "clusterReplicas": replicas}), &["d", "c"], &inputs)
    };
    assert_eq!(tied(1), ["c"]);
    assert_eq!(tied(3), ["a", "c", "d"]);
}

#[test]
fn an_invalid_quantity_neither_evicts_nor_wins() {
    let inputs = with_memory(&[("a", json!("1e1.5")), ("b", json!("2")), ("c", json!("3"))]);
    for (order, best) in [("desc", "c"), ("asc", "b")] {
        let spec = json!({"resourceHint": {"type": "memory", "order": order}, "clusterReplicas": 2});
        assert!(!chosen(spec.clone(), NONE, &inputs).contains(&"a".to_owned()));
        let choice = schedule(&rule(spec, &["a"]), &inputs).unwrap();
        assert_eq!(choice.clusters, [best, "a"]);
        assert_eq!(
            choice.unranked,
            [r#"cluster a, status.allocatable.memory: "1e1.5" is not a valid quantity"#]
        );
    }
    let by_cpu = schedule(&rule(json!({"resourceHint": {"type": "cpu"}}), NONE), &inputs).unwrap();
    assert_eq!(by_cpu.unranked, NONE);
}

#[test]
fn joining_takes_compliance_and_eviction_takes_a_violation() {
    let policy = |disabled: bool| {
        let item = |name, verdict| json!({"clustername": name, "compliant": verdict});
        let items = [
            item("good", "Compliant"),
            item("bad", "NonCompliant"),
            item("bad", "Compliant"),
            item("late", "Pending"),
        ];
        Some((Key::default(), parse(json!({"spec": {"disabled": disabled}, "status": {"status": items}}))))
    };
    let all = ["bad", "good", "late", "unlisted"];
    let under = |policies, stored| chosen(json!({}), stored, &Inputs { policies, ..plain(&all) });
    assert_eq!(under(vec![policy(false), policy(true)], NONE), ["good"]);
    assert_eq!(under(vec![policy(false)], &all), ["good", "late", "unlisted"]);
    assert_eq!(under(vec![policy(true)], NONE), all);
    assert_eq!(under(vec![None, policy(false)], &["bad", "late"]), ["late"]);
}

#[test]
fn an_empty_result_names_the_stage_that_removed_the_last_cluster() {
    let leaving = cluster("old", json!({"deletionTimestamp": "2025-01-01T00:00:00Z"}), json!({}));
    let inputs = among([
        leaving,
        cluster("down", json!({}), json!({"conditions": [{"type": "Up", "status": "False"}]})),
    ]);
    let stage = |spec, inputs: &Inputs| schedule(&rule(spec, NONE), inputs).unwrap().emptied_by;
    assert_eq!(stage(json!({}), &inputs), None);
    assert_eq!(stage(json!({"clusters": [{"name": "x"}]}), &inputs), Some(Stage::Candidates));
    assert_eq!(stage(json!({"clusters": [{"name": "old"}]}), &inputs), Some(Stage::Terminating));
    assert_eq!(stage(json!({"clusterConditions": [{"type": "Up"}]}), &inputs), Some(Stage::Conditions));
    assert_eq!(stage(json!({}), &Inputs { reach: Reach::NOTHING, ..inputs.clone() }), Some(Stage::Identity));
    assert_eq!(stage(json!({}), &Inputs { policies: vec![None], ..inputs.clone() }), Some(Stage::Policies));
    assert_eq!(stage(json!({"clusterReplicas": -1}), &inputs), Some(Stage::Count));
}

#[test]
fn a_wrong_cluster_namespace_needs_a_write() {
    let stored: Rule = parse(json!({"status": {"decisions": [{"clusterName": "a"}]}}));
    assert!(!stored.stores(&["a".into()]));
    assert!(rule(json!({}), &["a"]).stores(&["a".into()]));
    assert!(parse::<Rule>(json!({})).stores(&[]));
}
