//! A replica that is cut off, and trouble in one namespace, harm nothing else.

use levee_sandbox::{Balancer, Proxy, Requests, fixtures, until};
use serde_json::json;

use super::world::*;

/// Each step cuts a replica off or cordons nodes, so they share a cluster of their own.
#[tokio::test]
async fn trouble_stays_where_it_is() {
    let sandbox = cluster().await;
    let (balancer, proxy) = (Balancer::start(&sandbox).unwrap(), Proxy::start(&sandbox).unwrap());
    let leader = levee(&sandbox).webhook_url(balancer.url()).start().await.unwrap();
    balancer.set_backends([leader.webhook_addr()]);
    leader.wait_leader().await.unwrap();
    let world = World { sandbox, levee: leader };
    a_cut_off_follower_refuses_for_budgets_that_it_has_not_seen(&world, &balancer, &proxy).await;
    a_denial_in_one_namespace_leaves_surges_and_deadlines_on_in_the_others(&world).await;
}

async fn a_cut_off_follower_refuses_for_budgets_that_it_has_not_seen(
    World { sandbox, levee: leader }: &World,
    balancer: &Balancer,
    proxy: &Proxy,
) {
    let audit = json!({"levee.dev/mode": "audit"});
    let mut spaces = Vec::new();
    for name in ["new", "switched", "audited", "beside"] {
        let app = Space::new(sandbox, name).await;
        app.bare_pods("web", 3).await;
        spaces.push(app);
    }
    let [new, switched, audited, beside] = &spaces[..] else { unreachable!() };
    switched.annotated_budget("web", min_available("web", 3), audit.clone()).await;
    audited.annotated_budget("web", min_available("web", 3), audit).await;
    beside.budget("other", min_available("other", 1)).await;

    let follower = levee(sandbox).kubeconfig(proxy.kubeconfig()).webhook_url(balancer.url());
    let follower = follower.arg("--stale-after=3s").start().await.unwrap();
    let cut = (proxy.cut_watches(Requests::watches()), proxy.fail(Requests::any(), 503));
    let is_stale = async || Ok(follower.metric("levee_budget_view_stale", &[]).await? == 1.0);
    until("the follower to be cut off", is_stale).await.unwrap();

    new.budget("web", min_available("web", 3)).await;
    beside.budget("web", min_available("web", 3)).await;
    switched.edit_budget("web", json!({"metadata": {"annotations": {"levee.dev/mode": "enforce"}}})).await;
    switched.status_where("web", |status| status["mode"] == "enforce").await;

    balancer.set_backends([follower.webhook_addr()]);
    balancer.close_connections();
    // The API server may send one request down a connection that has just been closed.
    let is_answered = async || Ok(new.could_evict("web-0").await.is_err_and(|status| status.code == 429));
    until("the follower to be called", is_answered).await.unwrap();
    for app in [new, switched, beside] {
        for pod in ["web-0", "web-1", "web-2"] {
            refused(app.evict(pod).await, 429, "cut off");
            refused(app.delete(pod).await, 429, "cut off");
        }
    }
    audited.evict("web-0").await.unwrap();
    audited.delete("web-1").await.unwrap();

    drop(cut);
    let knows = async || Ok(new.could_evict("web-0").await.is_err_and(|why| why.message.contains("no room")));
    until("the follower to catch up", knows).await.unwrap();
    balancer.set_backends([leader.webhook_addr()]);
    balancer.close_connections();
    follower.stop().await.unwrap();
    until("the leader to be called", knows).await.unwrap();
}

async fn a_denial_in_one_namespace_leaves_surges_and_deadlines_on_in_the_others(world: &World) {
    let World { sandbox, levee } = world;
    let hostile = Space::new(sandbox, "hostile").await;
    hostile.bare_pods("web", 1).await;
    hostile.budget("web", min_available("web", 1)).await;
    forbid_records(&hostile).await;
    refused(hostile.delete("web-0").await, 403, "no room");
    let forbidden = async || levee.metric("levee_budget_remedies_total", &[("result", "forbidden")]).await;
    until("levee's write to be forbidden", async || Ok(forbidden().await? > 0.0)).await.unwrap();
    refused(hostile.delete("web-0").await, 403, "lacks its role for remedies");

    let single = Space::new(sandbox, "single").await;
    let pod = single.deployment("web", 1).await.remove(0);
    single.annotated_budget("web", max_unavailable("web", 1), json!({"levee.dev/surge": "true"})).await;
    let node = single.pods().get(&pod).await.unwrap().spec.unwrap().node_name.unwrap();
    let timed = Space::new(sandbox, "timed").await;
    timed.create(with(fixtures::pod("web-0", "web"), json!({"spec": {"nodeName": node}}))).await;
    timed.ready("web", 1).await;
    timed.annotated_budget("web", min_available("web", 1), json!({"levee.dev/deadline": "2s"})).await;
    sandbox.kubectl_ok(["cordon", &node]).await.unwrap();

    refused(single.evict(&pod).await, 429, "starts a replacement first");
    single.ready("web", 2).await;
    single.evict_patiently(&pod).await;
    timed.evict_patiently("web-0").await;
    timed.event("web", "DeadlinePassed", "beyond the limit").await;
}

/// Has the API server answer 403 to the record of a wait in one namespace, as another webhook might.
async fn forbid_records(app: &Space) {
    let has_record =
        "object.status.?conditions.orValue([]).exists(c, c.type == 'levee.dev/DisruptionPending')";
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "no-records"},
        "spec": {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.name}},
                "resourceRules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]},
                ],
            },
            "validations": [{"expression": format!("!{has_record}"), "reason": "Forbidden"}],
        },
    });
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "no-records"},
        "spec": {"policyName": "no-records", "validationActions": ["Deny"]},
    });
    for object in [policy, binding] {
        app.sandbox.apply(&object.to_string()).await.unwrap();
    }
    let record = json!([{"type": "levee.dev/DisruptionPending", "status": "False"}]);
    let patch = kube::api::Patch::Strategic(json!({"status": {"conditions": record}}));
    let dry_run = kube::api::PatchParams::default().dry_run();
    let is_forbidden = async || {
        Ok(outcome(app.pods().patch_status("web-0", &dry_run, &patch).await)
            .is_err_and(|why| why.code == 403))
    };
    until("the policy to take effect", is_forbidden).await.unwrap();
}

#[tokio::test]
async fn a_written_budget_that_carries_a_policys_label_leaves_a_trace_when_it_is_deleted() {
    let app = Space::shared("labelled").await;
    let budget = app.budget_object("web", max_unavailable("web", 1), json!({}));
    app.create(with(budget, json!({"metadata": {"labels": {"levee.dev/policy": "default"}}}))).await;
    app.status_where("web", |status| !status.is_null()).await;
    app.budgets().delete("web", &Default::default()).await.unwrap();
    app.event("web", "BudgetDeleted", "deleted this budget").await;
}
