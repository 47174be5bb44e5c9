//! Which budget each kind of workload gets.

use super::*;
use crate::budgets::{
    counting::owned_by,
    owners::{custom_owner, sharded_kind, template_labels},
    world::{max_unavailable, refused},
};

pub async fn each_kind_gets_its_budget(site: &Site) {
    let shop = Scene::new(site, "shop", json!({})).await;
    sharded_kind(&shop, "Herd").await;
    let operator = owned_by(&custom_owner(&shop, "Herd", "operator", json!({})).await);

    let labelled = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "claimed-by-argo"}}});
    let plain = shop.run(with(fixtures::deployment("plain", 4), labelled.clone()), 4).await;
    shop.create(with(fixtures::deployment("long", 0), json!({"metadata": {"name": "l".repeat(253)}}))).await;
    shop.budget("written", max_unavailable("written", 3)).await;
    shop.deployment("written", 1).await;
    let own_pdb = shop.create(with(pdb("quorum", json!({"minAvailable": 2})), labelled)).await;
    let quorum = shop.stateful_set("quorum", 3).await;
    let managed = shop.run(with(fixtures::stateful_set("managed", 2), operator.clone()), 2).await;
    shop.create(with(pdb("kept", json!({"maxUnavailable": 1})), operator)).await;
    shop.stateful_set("kept", 2).await;
    shop.create(pdb("shut", json!({"maxUnavailable": 0}))).await;
    let shut = shop.stateful_set("shut", 1).await;
    shop.create(fixtures::job("job", 1, 1)).await;
    shop.create(fixtures::daemon_set("agent")).await;
    shop.bare_pods("bare", 1).await;
    shop.create(pdb("pets", json!({"minAvailable": 1}))).await;
    let pets = shop.bare_pods("pets", 2).await;

    let long = format!("{}-deployment", "l".repeat(37));
    let stems = [
        "kept-pdb",
        &long,
        "managed-statefulset",
        "pets-pdb",
        "plain-deployment",
        "quorum-pdb",
        "shut-pdb",
        "written",
    ];
    assert_eq!(shop.tallies([8, 1, 3, 0]).await["budgets"], 7);
    let [kept, _, of_managed, of_pets, of_plain, of_quorum, of_shut, _] = shop.has(stems).await;
    let table = site.kubectl("get budgetpolicy shop", &[]).await;
    let row = "NAME MODE COVERED OVERRIDDEN SKIPPED OUTRANKED READY AGE shop enforce 8 1 3 0 True";
    assert!(Vec::from_iter(table.split_whitespace()).join(" ").starts_with(row), "{table}");
    for budget in [&of_plain, &of_quorum] {
        assert_eq!(json!(budget.labels()), json!({"levee.dev/policy": "shop"}));
        assert_eq!(budget.owner_references()[0].kind, "BudgetPolicy");
    }
    for budget in [&kept, &of_managed, &of_shut] {
        assert_eq!(budget.data["spec"]["protectOperations"], json!(["EVICT"]), "{}", budget.name_any());
    }

    // Each budget admits as many deletes as it has room for, and no more.
    shop.hold_replacements();
    for (budget, pods) in [(&of_plain, &plain), (&of_quorum, &quorum), (&of_pets, &pets)] {
        let size = pods.len() as u32;
        shop.counts(&budget.name_any(), [size, size - 1, size, 1]).await;
        until("a delete to pass", async || Ok(shop.delete(&pods[0]).await.map(|()| true)?)).await.unwrap();
        refused(shop.delete(&pods[1]).await, 403, &budget.name_any());
    }
    shop.evict_patiently(&managed[0]).await;
    refused(shop.evict(&managed[1]).await, 429, &of_managed.name_any());
    shop.delete(&managed[1]).await.unwrap();
    shop.delete(&shut[0]).await.unwrap();

    // The PDB is followed, and never edited.
    let stored = shop.api("policy/v1", "PodDisruptionBudget").get("quorum").await.unwrap();
    assert_eq!((&stored.data["spec"], stored.labels()), (&own_pdb.data["spec"], own_pdb.labels()));
    assert!(stored.managed_fields().iter().all(|entry| entry.manager.as_deref() != Some("levee")));
    let loosened = json!({"spec": {"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    shop.edit("policy/v1", "PodDisruptionBudget", "quorum", loosened).await;
    shop.shows(&of_quorum, "/metadata/annotations/levee.dev~1unready-pods", json!("always")).await;
    shop.counts(&of_quorum.name_any(), [3, 1, 2, 1]).await;

    shop.remove("deployment", "plain").await;
    let is_gone = async || Ok(shop.budgets().get_opt(&of_plain.name_any()).await?.is_none());
    until("the budget to go with its workload", is_gone).await.unwrap();
}

/// The shipped account may read any kind's scale, but not the objects of this one.
pub async fn a_custom_workload_gets_a_budget_if_levee_can_tell_its_pods(site: &Site) {
    let app = Scene::new(site, "custom", json!({})).await;
    sharded_kind(&app, "Pack").await;
    let run = async |name: &str| {
        let owner = custom_owner(&app, "Pack", name, json!({"shards": 2})).await;
        for index in 0..2 {
            app.create(with(fixtures::pod(&format!("{name}-{index}"), name), owned_by(&owner))).await;
        }
        app.ready(name, 2).await
    };
    let wolves = run("wolves").await;
    let [budget] = app.has(["wolves-pack"]).await;
    app.counts(&budget.name_any(), [2, 1, 2, 1]).await;
    app.evict_patiently(&wolves[0]).await;
    refused(app.delete(&wolves[1]).await, 403, &budget.name_any());

    // Either pack could own the other, for all that levee can see.
    run("dogs").await;
    assert!(app.troubled("OwnerUnreadable").await.contains("levee may not get packs.example.com"));
    let [kept] = app.has(["wolves-pack"]).await;
    assert_eq!(kept.uid(), budget.uid());
    site.kubectl("create clusterrole packs --verb=get --resource=packs.example.com", &[]).await;
    site.kubectl("label clusterrole packs levee.dev/aggregate-to-owners=true", &[]).await;
    app.has(["dogs-pack", "wolves-pack"]).await;
}

pub async fn the_defaults_are_harmless(site: &Site) {
    let template = json!({"template": {"spec": {"maxUnavailable": null, "minAvailable": "50%"}}});
    let app = Scene::new(site, "harmless", template).await;
    let single = app.deployment("single", 1).await;
    let never_ready = json!({"spec": {"template": {"metadata": {"annotations": {kubelet::READY: "false"}}}}});
    app.create(with(fixtures::stateful_set("crashing", 2), never_ready)).await;
    let all_at_once =
        json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": "100%", "maxSurge": 0}}}});
    app.run(with(fixtures::deployment("web", 2), all_at_once), 2).await;
    app.tallies([3, 0, 0, 0]).await;
    let [_, _, web] = app.has(["crashing-statefulset", "single-deployment", "web-deployment"]).await;
    assert_eq!(web.annotations()["levee.dev/when-down"], "admit");

    for pod in ["crashing-0", "crashing-1"] {
        let is_running = async || Ok(json!(app.pods().get(pod).await?.status)["phase"] == "Running");
        until("the pod to run", is_running).await.unwrap();
    }
    app.hold_replacements();
    for pod in [&*single[0], "crashing-0", "crashing-1"] {
        app.evict_patiently(pod).await;
    }
    // No new pod starts, so only a rollout that is not paced can stop both old ones.
    app.edit("apps/v1", "Deployment", "web", template_labels(json!({"version": "2"}))).await;
    app.ready("web", 0).await;
}

pub async fn a_labels_value_is_one_budget(site: &Site) {
    let rings = Scene::new(site, "rings", json!({"groupByLabel": "ring"})).await;
    for name in ["east", "west"] {
        rings.run(with(fixtures::stateful_set(name, 2), template_labels(json!({"ring": "a"}))), 2).await;
    }
    // An operator labels this one's pods, so the value is gone when they are.
    for pod in rings.stateful_set("late", 1).await {
        rings.update(&pod, json!({"metadata": {"labels": {"ring": "b"}}})).await.unwrap();
    }
    rings.deployment("plain", 1).await;
    rings.tallies([3, 0, 1, 0]).await;
    let [a, b] = rings.has(["ring-a-group", "ring-b-group"]).await;
    rings.counts(&a.name_any(), [4, 3, 4, 1]).await;
    rings.hold_replacements();
    rings.evict_patiently("east-0").await;
    refused(rings.evict("west-0").await, 429, &a.name_any());

    rings.counts(&b.name_any(), [1, 0, 1, 1]).await;
    rings.evict_patiently("late-0").await;
    assert_eq!(rings.tallies([2, 0, 2, 0]).await["budgets"], 2);
    rings.settled(&b.name_any(), [1, 0, 0, 0]).await;
    rings.scale("StatefulSet", "late", 0).await;
    rings.has(["ring-a-group"]).await;
}
