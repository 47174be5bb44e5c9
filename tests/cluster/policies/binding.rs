//! A tenant with the role `edit` can add to a binding policy, and cannot shed it.

use k8s_openapi::api::core::v1::Namespace;
use kube::api::DeleteParams;

use super::*;
use crate::budgets::{
    counting::owned_by,
    owners::{custom_owner, sharded_kind},
    world::{max_unavailable, outcome, refused},
};

pub fn binding(changes: Value) -> Value {
    with(json!({"binding": true}), changes)
}

pub async fn the_floor_holds_whatever_a_tenant_writes(site: &Site) {
    let app = Scene::new(site, "floored", binding(json!({}))).await;
    let tenant = app.tenant().await;
    let shedding = json!({"metadata": {"annotations": {"levee.dev/mode": "audit", "levee.dev/max-unavailable": "100%"}}});
    let web = tenant.run(with(fixtures::deployment("web", 4), shedding), 4).await;
    tenant
        .annotated_budget("audit", max_unavailable("web", "100%"), json!({"levee.dev/mode": "audit"}))
        .await;
    tenant.create(pdb("db", json!({"maxUnavailable": "100%"}))).await;
    let db = tenant.stateful_set("db", 4).await;
    let [_, _, of_db, of_web] = app.has(["audit", "db-pdb", "db-statefulset", "web-deployment"]).await;
    app.event("web", "AnnotationIgnored", "its policy is binding").await;

    let (budgets, name) = (tenant.budgets(), of_web.name_any());
    let patches = [
        json!({"spec": {"maxUnavailable": 4}}),
        json!({"metadata": {"labels": null, "ownerReferences": null}}),
    ];
    let mut attempts = vec![outcome(budgets.delete(&name, &DeleteParams::default()).await)];
    for patch in patches {
        attempts.push(outcome(budgets.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await));
    }
    let forged =
        json!({"metadata": {"name": "forged", "resourceVersion": null, "uid": null, "managedFields": null}});
    attempts.push(outcome(tenant.try_create(with(&of_web, forged)).await));
    for attempt in attempts {
        let status = attempt.unwrap_err();
        assert!(
            status.code == 403 && status.message.contains("BudgetPolicy floored is binding"),
            "{status:?}"
        );
    }

    app.hold_replacements();
    for (budget, pods) in [(&of_web, &web), (&of_db, &db)] {
        app.counts(&budget.name_any(), [4, 3, 4, 1]).await;
        until("a delete to pass", async || Ok(tenant.delete(&pods[0]).await.map(|()| true)?)).await.unwrap();
        refused(tenant.delete(&pods[1]).await, 403, &budget.name_any());
    }

    // Kubernetes' own controllers still clear up.
    let namespaces = Api::<Namespace>::all(site.sandbox.client());
    namespaces.delete(&app.name, &DeleteParams::default()).await.unwrap();
    until("the namespace to go", async || Ok(namespaces.get_opt(&app.name).await?.is_none())).await.unwrap();
    let other = Scene::new(site, "collected", binding(json!({}))).await;
    other.deployment("web", 1).await;
    other.has(["web-deployment"]).await;
    site.kubectl("delete budgetpolicy collected --cascade=foreground", &[]).await;
    other.has([]).await;
}

pub async fn the_deadline_passes_whatever_a_tenant_writes(site: &Site) {
    let app = Scene::new(site, "capped", binding(setting("deadline", "3s"))).await;
    let (tenant, on_node) = (app.tenant().await, app.own_node().await);
    tenant.run(with(fixtures::deployment("web", 1), on_node.clone()), 1).await;
    tenant.annotated_budget("web", max_unavailable("web", 0), json!({"levee.dev/deadline": "24h"})).await;
    // These pods have no floor. The shipped account may not read this kind, so levee cannot tell whose they are.
    sharded_kind(&app, "Flock").await;
    let [geese, _] = [
        custom_owner(&app, "Flock", "geese", json!({})).await,
        custom_owner(&app, "Flock", "other", json!({})).await,
    ];
    let pod = |name| with(fixtures::pod(name, name), on_node["spec"]["template"].clone());
    tenant.run(with(pod("goose"), owned_by(&geese)), 1).await;
    let target = json!({"apiVersion": "example.com/v1", "kind": "Flock", "name": "other"});
    tenant.budget("flock", json!({"targetRef": target, "maxUnavailable": 1})).await;
    tenant.run(pod("pet"), 1).await;
    tenant.budget("pet", max_unavailable("pet", 0)).await;
    app.has(["flock", "flock-ceiling", "pet", "pet-ceiling", "web", "web-deployment"]).await;
    refused(app.could_evict("goose").await, 429, "Flock geese");

    let drain = app.drain(&[]).await;
    drain.says(&["drained"]);
    assert!(drain.err.contains("Its deadline lets the pod go"), "{}", drain.err);
    app.event("web", "DeadlinePassed", "by admin was admitted beyond the limit").await;
}

pub async fn breaking_glass_in_a_template_leaves_a_trace(site: &Site) {
    let app = Scene::new(site, "glass", binding(json!({}))).await;
    let tenant = app.tenant().await;
    tenant.deployment("web", 1).await;
    app.has(["web-deployment"]).await;
    let unprotected = json!({"metadata": {"annotations": {"pub.kruise.io/no-protect": "true"}}});
    tenant.edit("apps/v1", "Deployment", "web", json!({"spec": {"template": unprotected}})).await;
    app.event("web", "ProtectionRemoved", "tenant set pub.kruise.io/no-protect in the pod template").await;
    tenant.create(with(fixtures::pod("pet", "pet"), unprotected)).await;
    app.event("pet", "ProtectionRemoved", "tenant set pub.kruise.io/no-protect").await;
}
