//! What `status` and `explain` show.

use levee_sandbox::{
    Sandbox,
    capi::{self, Kind, Plane, Version},
    fixtures,
    kubelet::READY,
    levee::install_crds,
};
use serde_json::json;

use super::{levee, pdb, pdb_counts};
use crate::{
    budgets::world::{Space, max_unavailable, min_available},
    support::LEVEE,
};

#[tokio::test]
async fn status_and_explain_show_the_sums_the_pods_in_the_way_and_the_way_out() {
    let space = Space::shared("shop").await;
    for (name, replicas) in [("web", 3), ("cache", 2), ("queue", 1)] {
        space.stateful_set(name, replicas).await;
    }
    space.annotate("web-2", READY, Some("false")).await;
    space.ready("web", 2).await;
    space.budget("web", max_unavailable("web", 1)).await;
    space.budget("queue", min_available("queue", 1)).await;
    space.annotated_budget("cache", min_available("cache", "75%"), json!({"levee.dev/mode": "audit"})).await;
    space.create(pdb("web", min_available("web", 1))).await;
    pdb_counts(&space, "web", 2).await;
    let run = async |line| levee(&space.sandbox, line).await;

    let status = run("status -n shop").await;
    let table = "\
BUDGET   MODE      LIMIT               AVAILABLE   REQUIRED   ALLOWED   WAITING FOR
cache    audit     minAvailable: 75%   2/2         2          0         no room even with every pod available
queue    enforce   minAvailable: 1     1/1         1          0         no room even with every pod available
web      enforce   maxUnavailable: 1   2/3         2          0         web-2 (not Ready)
";
    assert_eq!((&*status.out, &*status.err), (table, ""));
    run("status -A").await.says(&["NAMESPACE BUDGET", "shop web enforce"]);
    let data = run("status -n shop -o json").await.json();
    assert_eq!(data["budgets"][2]["unavailable"][0]["name"], "web-2");
    assert_eq!(
        serde_saphyr::from_str::<serde_json::Value>(&run("status -n shop -o yaml").await.out).unwrap(),
        data
    );

    run("explain pod/web-0 -n shop").await.says(&[
        "part of StatefulSet web",
        "Evict refused by pub/web; waiting can help",
        "Total 3 StatefulSet web: 3",
        "Allowed 0 2 available - 2 required",
        "PodDisruptionBudget web guards EVICT Total 3 Required 1 Available 2 Allowed 1",
        "Wait for, or mend, web-2 (not Ready)",
    ]);
    run("explain web-2 -n shop").await.says(&["Evict allowed Delete allowed Restart allowed"]);
    run("explain cache-0 -n shop")
        .await
        .says(&["Evict allowed pub/cache would refuse, but is in audit mode"]);

    let stuck = run("explain queue-0 -n shop").await;
    stuck.says(&["waiting will not help", "Scale up to 2 replicas"]);
    let (_, emergency) = stuck.out.lines().last().unwrap().split_once("kubectl ").unwrap();
    space.sandbox.kubectl_ok(emergency.split(' ')).await.unwrap();
    run("explain queue-0 -n shop").await.says(&["Evict allowed the pod is annotated no-protect"]);
    run("status -n shop").await.says(&["NO-PROTECT POD BUDGET queue-0 queue"]);
    assert_eq!(
        run("status queue -n shop -o json").await.json()["budgets"][0]["noProtect"],
        json!(["queue-0"])
    );
    let freed = async || Ok(space.could_evict("queue-0").await.map(|()| true)?);
    levee_sandbox::until("levee to see the annotation", freed).await.unwrap();
}

#[tokio::test]
async fn a_workload_or_a_budget_is_explained_pod_by_pod_with_its_settings() {
    let space = Space::shared("explain-many").await;
    let pods = space.deployment("web", 2).await;
    space.bare_pods("other", 1).await;
    let settings = json!({"levee.dev/rollouts": "Free", "levee.dev/when-down": "admit", "levee.dev/exempt-users": "a, b"});
    space.annotated_budget("web", max_unavailable("web", 1), settings).await;
    space.budget("idle", max_unavailable("nobody", 1)).await;
    space.annotate(&pods[0], READY, Some("false")).await;
    space.ready("web", 1).await;
    let run = async |line: &str| levee(&space.sandbox, &format!("{line} -n explain-many")).await;

    let changed = "rollouts=free when-down=admit exempt-users=a,b";
    run("explain deploy/web").await.says(&[
        "Deployment explain-many/web: 2 pods",
        "not Ready allowed allowed allowed",
        "Ready refused refused refused",
        &format!("Settings: {changed}"),
        &format!("pod/{} pub.kruise.io/no-protect=true", pods[1]),
    ]);
    let by_budget = run("explain pub/web -o json").await.json();
    assert_eq!(by_budget["pods"].as_array().unwrap().len(), 2);
    assert_eq!(by_budget["pods"], run("explain deployment.apps/web -o json").await.json()["pods"]);
    run("explain pub/idle").await.says(&["0 pods", "it covers no pods"]);

    space.evict(&pods[1]).await.unwrap_err();
    let pending = async || run(&format!("explain {} -o json", pods[1])).await.json()["pending"].clone();
    levee_sandbox::until("the wait to show", async || Ok(pending().await["operation"] == "EVICT"))
        .await
        .unwrap();
    run("explain deploy/web")
        .await
        .says(&[&format!("still waiting - EVICT of {} by admin, since 2", pods[1])]);

    let one = run("status pub/web").await;
    one.says(&["ALLOWED WAITING FOR", &format!("SETTINGS web {changed}")]);
    assert!(!one.out.contains("idle"));
    let budget = &run("status web -o json").await.json()["budgets"][0];
    assert_eq!([&budget["rollouts"], &budget["whenDown"]], ["free", "admit"]);
    assert_eq!(budget["exemptUsers"], json!(["a", "b"]));
}

#[tokio::test]
async fn a_budget_in_a_namespace_that_levee_skips_holds_nothing() {
    let space = Space::shared("kube-node-lease").await;
    space.bare_pods("explained", 1).await;
    space.budget("explained", max_unavailable("explained", 0)).await;
    space.could_evict("explained-0").await.unwrap();
    let explained = levee(&space.sandbox, "explain explained-0 -n kube-node-lease").await;
    explained.says(&["Evict allowed levee skips this namespace"]);
    levee(&space.sandbox, "status -n kube-node-lease").await.says(&["explained off"]);
}

#[tokio::test]
async fn a_pdb_that_kubernetes_cannot_count_is_hopeless() {
    let space = Space::shared("explain-job").await;
    let pod = space.run(fixtures::job("batch", 1, 1), 1).await.remove(0);
    space.create(pdb("batch", max_unavailable("batch", 1))).await;
    let api = space.api("policy/v1", "PodDisruptionBudget");
    let failed =
        async || Ok(api.get("batch").await?.data["status"]["conditions"][0]["reason"] == "SyncFailed");
    levee_sandbox::until("the PodDisruptionBudget to fail", failed).await.unwrap();
    space.could_evict(&pod).await.unwrap_err();
    let explained = levee(&space.sandbox, &format!("explain {pod} -n explain-job")).await;
    explained.says(&[
        "Evict refused by pdb/batch; waiting will not help",
        "Delete allowed",
        "Use a whole number",
    ]);
}

#[tokio::test]
async fn status_shows_what_is_installed_as_a_cluster_grows() {
    let sandbox = Sandbox::builder().api_only().start().await.unwrap();
    let run = async |line| levee(&sandbox, line).await;
    run("status").await.fails_with("no PodUnavailableBudget CRD (`levee crds");

    let space = Space::new(&sandbox, "default").await;
    space.create(fixtures::pod("web-0", "web")).await;
    assert!(run("explain web-0").await.err.starts_with("warning: only PodDisruptionBudgets count"));
    install_crds(&sandbox, LEVEE, "budgets").await.unwrap();
    let empty = run("status").await;
    assert_eq!((empty.code, &*empty.out), (0, ""));
    assert_eq!(empty.err, "No budgets found in namespace default; -A looks in all.\n");

    space.create(space.budget_object("web", max_unavailable("web", 1), json!({}))).await;
    let unguarded = run("status").await;
    unguarded.says(&["web off"]);
    assert!(unguarded.err.contains("not registered") && !unguarded.out.contains("CONTROL PLANE"));

    capi::install_crds(&sandbox, Version::V1beta2).await.unwrap();
    let plane = async |name, machines| {
        let plane = Plane::new(&sandbox.client(), Version::V1beta2, "default", name);
        plane.create(&["a", "b", "c"], machines).await.unwrap()
    };
    let even = plane("even", &["a", "b", "c"]).await;
    let lopsided = plane("lopsided", &["a", "a", "b"]).await;
    let paused = plane("paused", &["a", "a", "a"]).await;
    paused.patch(Kind::Cluster, json!({"spec": {"paused": true}})).await.unwrap();
    let sick = plane("sick", &["a", "a", "b"]).await;
    sick.patch(Kind::KubeadmControlPlane, json!({"status": {"readyReplicas": 2}})).await.unwrap();
    run("status").await.says(&[
        &format!("{} 3/3 a=1,b=1,c=1 settled", even.kcp_name()),
        &format!("{} 3/3 a=2,b=1,c=0 due failure domain a holds 2 Machines", lopsided.kcp_name()),
        &format!("{} 3/3 a=3,b=0,c=0 ignored paused", paused.kcp_name()),
        &format!("{} 2/3 a=2,b=1,c=0 held Unhealthy: only 2 of 3", sick.kcp_name()),
    ]);
    let held = &run("status -A -o json").await.json()["controlPlanes"][3];
    assert_eq!([&held["need"], &held["hold"]], ["Imbalanced", "Unhealthy"]);
}
