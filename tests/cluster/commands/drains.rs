//! What `drain-check` says of each kind of pod. It changes nothing, so it may look at shared nodes.

use levee_sandbox::{
    fixtures,
    kubelet::{EXIT_CODE, READY},
    until,
};
use serde_json::{Value, json};

use super::{grant, levee, pdb, pdb_counts, zonal_volume};
use crate::budgets::world::{Space, max_unavailable, min_available, with};

/// A StatefulSet whose pods all start on `node-0`. Their replacements may go anywhere unless `pinned`.
async fn on_first_node(space: &Space, name: &str, replicas: usize, pinned: bool) {
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-0"]}]});
    let spec = match pinned {
        true => json!({"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
        }}}),
        false => json!({"nodeName": "node-0"}),
    };
    let set =
        with(fixtures::stateful_set(name, replicas as i32), json!({"spec": {"template": {"spec": spec}}}));
    space.run(set, replicas).await;
}

pub async fn bare(space: &Space, name: &str, app: &str, node: &str, patch: Value) {
    space.create(with(with(fixtures::pod(name, app), json!({"spec": {"nodeName": node}})), patch)).await;
}

/// The exit code, and `name=fate` for each pod in name order.
pub async fn check(space: &Space, arguments: &str) -> (i32, String, Value) {
    let ran = levee(&space.sandbox, &format!("drain-check {arguments} -n {} -o json", space.name)).await;
    let forecast = ran.json();
    let fate = |pod: &Value| format!("{}={}", pod["name"], pod["fate"]).replace('"', "");
    let mut fates: Vec<_> = forecast["pods"].as_array().unwrap().iter().map(fate).collect();
    fates.sort();
    (ran.code, fates.join(" "), forecast)
}

#[tokio::test]
async fn pods_of_one_budget_wait_for_each_other_unless_nothing_comes_back() {
    let space = Space::shared("check-waits").await;
    on_first_node(&space, "web", 3, false).await;
    space.budget("web", max_unavailable("web", 1)).await;
    let (code, fates, forecast) = check(&space, "node/node-0").await;
    assert_eq!((code, &*fates), (0, "web-0=now web-1=waits web-2=waits"));
    assert_eq!(forecast["pods"][2]["reason"], "it goes in round 3");
    assert_eq!(forecast["pods"][2]["by"], json!(["pub/web"]));

    // With every node cordoned there is nowhere to go, unless the upgrade brings new ones.
    let (code, fates, _) = check(&space, "-l kubernetes.io/os=linux").await;
    assert_eq!((code, &*fates), (3, "web-0=now web-1=never web-2=never"));
    assert_eq!(check(&space, "-l kubernetes.io/os=linux --assume-room").await.0, 0);
    assert_eq!(check(&space, "node-1 node-2").await.1, "");
}

#[tokio::test]
async fn each_reason_why_a_drain_cannot_finish_is_named() {
    let space = Space::shared("check-never").await;
    for (name, replicas, pinned) in
        [("solo", 1, false), ("pinned", 2, true), ("twice", 1, false), ("sick", 2, false)]
    {
        on_first_node(&space, name, replicas, pinned).await;
    }
    bare(&space, "loose-0", "loose", "node-0", json!({})).await;
    bare(&space, "loose-1", "loose", "node-0", json!({})).await;
    bare(&space, "sick-far", "sick", "node-1", json!({"metadata": {"annotations": {READY: "false"}}})).await;
    space.ready("loose", 2).await;
    space.budget("solo", min_available("solo", 1)).await;
    for name in ["loose", "sick"] {
        space.budget(name, max_unavailable(name, 1)).await;
    }
    for (name, app, healthy) in [("pinned", "pinned", 2), ("one", "twice", 1), ("two", "twice", 1)] {
        space.create(pdb(name, max_unavailable(app, 1))).await;
        pdb_counts(&space, name, healthy).await;
    }

    let (code, fates, _) = check(&space, "node-0").await;
    let expected = "loose-0=now loose-1=never pinned-0=now pinned-1=never sick-0=stuck sick-1=stuck solo-0=never twice-0=never";
    assert_eq!((code, &*fates), (3, expected));
    let text = levee(&space.sandbox, "drain-check node-0 -n check-never").await.out;
    for words in [
        "once loose-0 has gone, and no controller will replace it",
        "once pinned-0 has gone, and no node that is left can take its replacement",
        "it is waiting for sick-far",
        "Waiting will not help: scale the workload up",
        "under several PodDisruptionBudgets, here one and two",
        "The drain would not finish. Pods to go: 2 at once, 2 stuck, 4 never.",
    ] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

#[tokio::test]
async fn a_drain_passes_over_daemons_and_mirrors_and_asks_for_its_flags() {
    let space = Space::shared("check-flags").await;
    let only_here =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}}}});
    let daemon = space.run(with(fixtures::daemon_set("agent"), only_here), 1).await.remove(0);
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}});
    bare(&space, "mirror", "static", "node-0", mirror).await;
    bare(&space, "done", "static", "node-0", json!({"metadata": {"annotations": {EXIT_CODE: "0"}}})).await;
    bare(
        &space,
        "scratch",
        "other",
        "node-0",
        json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}}),
    )
    .await;
    let finished = async || Ok(space.pods().get("done").await?.status.unwrap().phase.unwrap() == "Succeeded");
    until("the pod to finish", finished).await.unwrap();
    for app in ["agent", "static"] {
        space.budget(app, max_unavailable(app, 0)).await;
    }

    let (code, fates, forecast) = check(&space, "node-0").await;
    assert_eq!((code, fates), (0, format!("{daemon}=stays done=now mirror=stays scratch=now")));
    assert_eq!(forecast["flags"], json!(["--delete-emptydir-data", "--force", "--ignore-daemonsets"]));
}

#[tokio::test]
async fn a_zone_stays_disrupted_until_its_pods_are_back() {
    let space = Space::shared("check-zones").await;
    for (name, node) in [("db-0", "node-0"), ("db-1", "node-0"), ("db-2", "node-1")] {
        bare(&space, name, "db", node, json!({})).await;
    }
    space.ready("db", 3).await;
    let zoned = json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"});
    space.annotated_budget("db", max_unavailable("db", "100%"), zoned).await;
    assert_eq!(check(&space, "node-0 node-1").await.1, "db-0=now db-1=now db-2=never");
}

#[tokio::test]
async fn zonal_volumes_keep_a_drain_from_finishing_and_each_node_or_zone_can_be_checked() {
    let space = Space::shared("check-volumes").await;
    let template = json!({"spec": {"template": {"spec": zonal_volume(&space, "zone-a").await}}});
    space.run(with(fixtures::stateful_set("db", 2), template), 2).await;
    on_first_node(&space, "solo", 1, false).await;
    space.budget("db", max_unavailable("db", 1)).await;

    let (code, fates, forecast) = check(&space, "node-0").await;
    assert_eq!((code, &*fates), (3, "db-0=now db-1=never solo-0=now"));
    let pods = &forecast["pods"];
    assert_eq!(
        pods[0]["warnings"],
        json!(["it would not come back: no node that is left can reach its volumes"])
    );
    assert_eq!(
        pods[1]["warnings"],
        json!(["StatefulSet solo has no available pod until a replacement is Ready"])
    );
    assert!(pods[2]["remedy"].as_str().unwrap().starts_with("Add a node that can reach the volumes"));

    let run =
        async |flags: &str| levee(&space.sandbox, &format!("drain-check -n check-volumes {flags}")).await;
    let each = run("--each").await;
    assert_eq!(each.code, 3);
    for line in [
        "node-0   would not finish   2 at once, 1 never",
        "node-1   would finish       none",
        "1 of 3 drains",
    ] {
        assert!(each.out.contains(line), "{}", each.out);
    }
    run("--each node-1 node-2").await.says(&["Every drain would finish."]);
    let zones = run("--each-by topology.kubernetes.io/zone -o json").await.json();
    assert_eq!([&zones["finishes"], &zones["drains"]["zone-b"]["finishes"]], [false, true]);
    assert_eq!(zones["drains"]["zone-a"], forecast);
    run("--each-by rack").await.fails_with("no chosen node has the label rack");

    // Whoever may list nodes and only one namespace is told what is left out.
    grant(&space, "--user=node-reader", "list", &["*"]).await;
    for line in [
        "create clusterrole node-reader --verb list --resource nodes",
        "create clusterrolebinding node-reader --clusterrole node-reader --user node-reader",
    ] {
        space.sandbox.kubectl_ok(line.split(' ')).await.unwrap();
    }
    until("the role to take effect", async || Ok(run("node-0 --as node-reader").await.code == 0))
        .await
        .unwrap();
    run("node-0 --as node-reader")
        .await
        .says(&["Not considered: free resources (you may not list all pods), volumes ("]);
}

#[tokio::test]
async fn a_spread_constraint_is_held_against_the_drained_zone_too() {
    let space = Space::shared("check-spread").await;
    let constraint = json!({
        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": fixtures::selector("web"),
    });
    let template = json!({"spec": {"template": {"spec": {"topologySpreadConstraints": [constraint]}}}});
    space.run(with(fixtures::stateful_set("web", 6), template), 6).await;
    space.budget("web", max_unavailable("web", 1)).await;
    let (code, _, forecast) = check(&space, "node-0").await;
    assert_eq!(code, 3);
    assert!(forecast["pods"][1]["reason"].as_str().unwrap().contains("its spread constraints rule out"));
}
