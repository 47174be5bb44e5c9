//! What is meant passes without a word.

use k8s_openapi::jiff::Timestamp;

use super::*;

impl Scene {
    async fn passes(&self, line: &str) {
        let ran = self.try_kubectl(line).await;
        assert_eq!((ran.code, &*ran.err), (0, ""), "{line}");
    }
}

pub async fn young_dead_and_let_go_workloads_go(site: &Site) {
    let young = Scene::keeping(site, "young", json!({"keepAfter": "24h"})).await;
    young.deployment("web", 1).await;
    young
        .run(
            with(
                fixtures::deployment("dear", 1),
                json!({"metadata": {"annotations": {"levee.dev/keep": "true"}}}),
            ),
            1,
        )
        .await;
    young.guards("delete deploy dear").await;
    young.guards("scale deploy dear --replicas=0").await;
    young.passes("delete deploy web").await;

    let old = Scene::keeping(site, "old", json!({})).await;
    let never_ready = json!({"spec": {"template": {"metadata": {"annotations": {kubelet::READY: "false"}}}}});
    old.create(with(fixtures::deployment("dead", 1), never_ready)).await;
    for name in ["lifted", "orphaned", "preview"] {
        old.deployment(name, 1).await;
        old.guards(&format!("delete deploy {name}")).await;
    }
    old.passes("delete deploy dead").await;
    old.passes("delete deploy orphaned --cascade=orphan").await;
    old.passes("annotate deploy lifted levee.dev/keep=false").await;
    old.event("lifted", "KeepLifted", "admin changed levee.dev/keep").await;
    levee(&site.sandbox, "report -n old").await.says(&["deployment/lifted: it has levee.dev/keep=false"]);
    old.passes("delete deploy lifted").await;
    old.passes("annotate namespace old levee.dev/keep=false").await;
    old.passes("delete deploy preview").await;
}

pub async fn a_rename_passes_and_twins_do_not_both(site: &Site) {
    let app = Scene::keeping(site, "renamed", json!({})).await;
    app.create(service("shop", json!({"part": "shop"}))).await;
    let deployments = app.api("apps/v1", "Deployment");
    for name in ["first", "second", "third"] {
        app.run(
            with(
                fixtures::deployment(name, 2),
                crate::budgets::owners::template_labels(json!({"part": "shop"})),
            ),
            2,
        )
        .await;
        app.guards(&format!("delete deploy {name}")).await;
        let created = deployments.get(name).await.unwrap().creation_timestamp().unwrap().0;
        until("the next second", async || Ok(Timestamp::now().as_second() > created.as_second()))
            .await
            .unwrap();
    }
    app.passes("delete deploy first").await;

    // The balancer gives the two requests to different replicas.
    let params = DeleteParams::default();
    let (second, third) =
        tokio::join!(deployments.delete("second", &params), deployments.delete("third", &params));
    second.unwrap();
    kept(outcome(third), "Deployment third would stop");
}

pub async fn audit_mode_warns_and_is_reported(site: &Site) {
    let app = Scene::keeping(site, "audited", setting("mode", "audit")).await;
    app.deployment("web", 1).await;
    app.guards("delete deploy web").await;
    let ran = app.try_kubectl("delete deploy web --as=pruner --as-group=system:masters").await;
    assert!(
        ran.code == 0 && ran.err.contains("audit mode: levee would refuse to delete Deployment web"),
        "{ran:?}"
    );
    app.event("web", "WouldKeep", "asked by pruner").await;
    levee(&site.sandbox, "report -n audited")
        .await
        .says(&["deployment/web: asked by pruner", "levee.dev/exempt-users"]);
}

pub async fn whoever_scales_on_purpose_passes(site: &Site) {
    let app = Scene::keeping(site, "scaled", setting("exempt-users", "night-shift")).await;
    app.deployment("web", 1).await;
    app.guards("scale deploy web --replicas=0").await;
    let accounts = [
        "keda:keda-operator",
        "knative-serving:controller",
        "green:kube-green-controller-manager",
        "mesh:flagger",
        "argo:argo-rollouts",
        "kube-system:horizontal-pod-autoscaler",
    ];
    for user in accounts
        .map(|account| format!("system:serviceaccount:{account}"))
        .into_iter()
        .chain(["night-shift".into()])
    {
        app.passes(&format!(
            "scale deploy web --replicas=0 --dry-run=server --as={user} --as-group=system:masters"
        ))
        .await;
    }
    let namesake =
        app.try_kubectl("scale deploy web --replicas=0 --as=flagger --as-group=system:masters").await;
    assert!(namesake.err.contains("levee refuses"), "{namesake:?}");
}

pub async fn ordinary_changes_are_not_held(site: &Site) {
    let app = Scene::keeping(site, "ordinary", json!({})).await;
    let recreates = json!({"spec": {"revisionHistoryLimit": 0, "strategy": {"type": "Recreate"}}});
    app.run(with(fixtures::deployment("web", 2), recreates), 2).await;
    app.create(service("web", json!({"app": "web"}))).await;
    app.guards("delete svc web").await;
    app.roll("Deployment", "web", "app:2").await;
    app.rolled("web", 2, "app:2").await;
    let is_tidy =
        async || Ok(app.api("apps/v1", "ReplicaSet").list(&ListParams::default()).await?.items.len() == 1);
    until("the old ReplicaSet to go", is_tidy).await.unwrap();
    app.passes("scale deploy web --replicas=1").await;
    app.passes(r#"patch svc web -p {"spec":{"selector":{"app":"other"}}}"#).await;
    app.passes("delete svc web").await;
}

#[tokio::test]
async fn ordinary_scaling_never_reaches_levee_and_nothing_is_kept_while_it_is_down() {
    let mut site = install().await;
    let replica = site.replica().await;
    let app = Scene::keeping(&site, "shop", json!({})).await;
    app.deployment("web", 1).await;
    app.guards("delete deploy web").await;
    let reviews = async || {
        replica.metric("levee_review_duration_seconds_count", &[("path", "/validate/slips")]).await.unwrap()
    };
    let before = reviews().await;
    for line in [
        "scale deploy web --replicas=3",
        "scale deploy web --replicas=2",
        "set image deploy/web *=app:2",
        "label ns shop a=b",
    ] {
        app.passes(line).await;
    }
    assert!(before > 0.0 && reviews().await == before);
    replica.stop().await.unwrap();
    app.passes("delete deploy web").await;
}
