use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, from_value, json};

use super::{
    super::inventory::{Resident, Residents},
    *,
};

fn node(name: &str, zone: &str, ready: &str, spec: Value, cpu: &str) -> (String, NodeInfo) {
    let status =
        json!({"conditions": [{"type": "Ready", "status": ready}], "allocatable": {"cpu": cpu, "pods": "9"}});
    let metadata = json!({"name": name, "labels": {"zone": zone, "letters": zone.len().to_string()}});
    (
        name.to_owned(),
        from_value::<Node>(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap().into(),
    )
}

fn resident(namespace: &str, app: &str, node: &str, mut spec: Value) -> Resident {
    spec["nodeName"] = node.into();
    let pod = json!({"metadata": {"namespace": namespace, "labels": {"app": app}}, "spec": spec});
    Resident::of(from_value(pod).unwrap()).unwrap()
}

fn scheduler<'a>(nodes: &'a NodeInfos, residents: &[&Resident]) -> Scheduler<'a> {
    let namespaces = [("shop".to_owned(), [("team".to_owned(), "sales".to_owned())].into())].into();
    let inventory = Inventory { residents: Residents::InSnapshots, namespaces, ..Inventory::default() };
    Scheduler::new(nodes, &inventory, &Vec::from_iter(residents.iter().map(|pod| (&*pod.node, pod.tenant()))))
}

/// Where a pod of `app=api` in `shop` lands if it has `spec`, while `rival` runs.
fn landing(spec: Value, rival: &Resident) -> Option<String> {
    let taint = |effect| json!({"taints": [{"key": "gpu", "value": "1", "effect": effect}]});
    let nodes = NodeInfos::from([
        node("a", "west", "Unknown", json!({}), "0"),
        node("b", "west", "True", json!({"unschedulable": true}), "0"),
        node("c", "west", "True", taint("NoSchedule"), "0"),
        node("d", "east", "True", taint("PreferNoSchedule"), "0"),
        node("e", "east", "True", json!({}), "0"),
        node("f", "north", "True", json!({}), "0"),
    ]);
    let pod = resident("shop", "api", "gone", spec);
    scheduler(&nodes, &[rival, &pod]).find_node(&pod.tenant()).ok().flatten().map(str::to_owned)
}

fn required(kind: &str, terms: Value) -> Value {
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
}

fn apart_from(app: &str, mut term: Value) -> Value {
    json_patch::merge(
        &mut term,
        &json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "zone"}),
    );
    required("podAntiAffinity", json!([term]))
}

#[test]
fn a_replacement_lands_only_where_its_spec_lets_it() {
    let on_nodes = |term| required("nodeAffinity", json!({"nodeSelectorTerms": [term]}));
    let term = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
    let in_team = |team| json!({"namespaceSelector": {"matchLabels": {"team": team}}});
    for (spec, expected) in [
        (json!({}), Some("d")),
        (json!({"nodeSelector": {"zone": "west"}}), None),
        (json!({"tolerations": [{"key": "gpu", "value": "1"}]}), Some("c")),
        (json!({"tolerations": [{"key": "gpu", "value": "2"}]}), Some("d")),
        (json!({"tolerations": [{"operator": "Exists"}]}), Some("b")),
        (on_nodes(json!({"matchExpressions": term("zone", "NotIn", "east")})), Some("f")),
        (on_nodes(json!({"matchFields": term("metadata.name", "In", "b")})), None),
        (on_nodes(json!({"matchExpressions": term("letters", "Gt", "4")})), Some("f")),
        (on_nodes(json!({"matchExpressions": term("letters", "Lt", "4")})), None),
        (apart_from("web", json!({})), Some("f")),
        (apart_from("db", json!({})), Some("d")),
        (apart_from("web", json!({"namespaces": ["shop"]})), Some("f")),
        (apart_from("web", json!({"namespaces": ["blog"]})), Some("d")),
        (apart_from("web", json!({"namespaceSelector": {}})), Some("f")),
        (apart_from("web", in_team("sales")), Some("f")),
        (apart_from("web", in_team("other")), Some("d")),
    ] {
        assert_eq!(
            landing(spec.clone(), &resident("shop", "web", "d", json!({}))).as_deref(),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn the_anti_affinity_of_a_running_pod_counts_too() {
    let beside = |namespace, term| {
        landing(json!({}), &resident(namespace, "web", "d", apart_from("api", term))).unwrap()
    };
    assert_eq!(beside("shop", json!({})), "f");
    assert_eq!(beside("blog", json!({})), "d");
    assert_eq!(beside("blog", json!({"namespaces": ["shop"]})), "f");
}

/// Places up to four pods with `spec`, one after another, while `a` is drained and a like pod runs on `b`.
fn landings(spec: Value) -> (String, Option<NoReplacement>) {
    let nodes = NodeInfos::from(
        [("a", "8"), ("b", "2"), ("c", "1")].map(|(name, cpu)| node(name, name, "True", json!({}), cpu)),
    );
    let like =
        resident("shop", "web", "b", json!({"containers": [{"resources": {"requests": {"cpu": "0"}}}]}));
    let pod = resident("shop", "web", "gone", spec);
    let mut scheduler = scheduler(&nodes, &[&like, &pod]);
    let place_four = |scheduler: &mut Scheduler<'_>| {
        let mut names = String::new();
        for _ in 0..4 {
            match scheduler.find_node(&pod.tenant()) {
                Ok(node) => {
                    scheduler.count_pods(node.unwrap(), &pod.tenant(), 1);
                    names += node.unwrap();
                }
                Err(why) => return (names, Some(why)),
            }
        }
        (names, None)
    };
    let drained = ["a".to_owned()];
    let first = scheduler.trial(&drained, place_four);
    assert_eq!(scheduler.trial(&drained, place_four), first, "a trial leaves nothing behind");
    first
}

#[test]
fn replacements_use_up_what_is_free() {
    let asking = |requests| landings(json!({"containers": [{"resources": {"requests": requests}}]}));
    assert_eq!(asking(json!({"cpu": "1"})), ("bcb".into(), Some(NoReplacement::Resources)));
    assert_eq!(asking(json!({"example.com/gpu": "1"})), (String::new(), Some(NoReplacement::Resources)));
    assert_eq!(asking(json!({"example.com/gpu": "0"})).1, None);
}

#[test]
fn a_drained_domain_limits_the_others_unless_taints_are_honoured() {
    let spread = |changes: Value| {
        let mut constraint = json!({
            "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        json_patch::merge(&mut constraint, &changes);
        landings(json!({"topologySpreadConstraints": [constraint]}))
    };
    assert_eq!(spread(json!({})), ("c".into(), Some(NoReplacement::Spread)));
    assert_eq!(spread(json!({"maxSkew": 2})), ("bcc".into(), Some(NoReplacement::Spread)));
    assert_eq!(spread(json!({"nodeTaintsPolicy": "Honor"})), ("cbcb".into(), None));
    assert_eq!(
        spread(json!({"nodeTaintsPolicy": "Honor", "minDomains": 3})),
        ("c".into(), Some(NoReplacement::Spread))
    );
    assert_eq!(spread(json!({"whenUnsatisfiable": "ScheduleAnyway"})).1, None);
    assert_eq!(spread(json!({"topologyKey": "rack"})), (String::new(), Some(NoReplacement::Spread)));
}
