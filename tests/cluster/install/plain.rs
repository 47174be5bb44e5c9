//! `kubectl apply -k manifests`, and the runbook's commands for it.

use levee_sandbox::{Sandbox, evict, until, wait_ready_pods};
use serde_json::json;

use super::{
    crds,
    site::{MANIFESTS, Site, held_by},
    user_roles,
};
use crate::budgets::world::{Space, outcome};

/// A workload kind that the shipped RBAC does not name.
const FLOCKS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: flocks.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Flock, plural: flocks}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}
";

#[tokio::test]
async fn the_manifests_guard_pods_through_upgrades_until_they_are_switched_off_or_removed() {
    let mut site = Site::start(Sandbox::builder()).await;
    site.kubectl("apply -k", &[MANIFESTS]).await;
    let replicas = [site.replica().await, site.replica().await];
    let (shop, pods) = site.guarded("shop").await;
    shop.event("web", "DisruptionRefused", &pods[0]).await;
    its_own_pods_are_spread_and_leave_one_at_a_time(&site).await;
    a_custom_workload_can_be_sized(&shop).await;
    user_roles::tenants_manage_budgets_but_not_their_status(&site).await;

    site.kubectl("delete validatingwebhookconfiguration levee", &[]).await;
    shop.evict_patiently(&pods[0]).await;
    for levee in &replicas {
        let entries = async || levee.metric("levee_webhook_entries", &[("stage", "validating")]).await;
        until("levee to see the switch", async || Ok(entries().await? == 0.0)).await.unwrap();
    }
    shop.counts("web", [3, 2, 1, 0]).await;
    assert!(!site.remains().await.contains("validatingwebhookconfiguration"));
    site.kubectl("apply -k", &[MANIFESTS]).await;
    held_by("guarded-pods.levee.dev", &shop, &pods[1]).await;

    // With levee stopped, nothing could repair what an upgrade overwrote.
    drop(replicas);
    let before = site.configuration().await;
    for upgrade in
        ["apply -k", "apply --server-side -k", "apply --server-side --force-conflicts -k", "apply -k"]
    {
        site.kubectl(upgrade, &[MANIFESTS]).await;
        assert_eq!(site.configuration().await.webhooks, before.webhooks, "{upgrade}");
    }
    site.kubectl("diff -k", &[MANIFESTS]).await;
    held_by("failed calling webhook", &shop, &pods[1]).await;

    site.kubectl("delete -l app.kubernetes.io/name=levee -k", &[MANIFESTS]).await;
    assert_eq!(site.remains().await, "");
    shop.evict_patiently(&pods[1]).await;
    assert_eq!(shop.status("web").await["desiredAvailable"], 2);

    crds::deleting_everything_spares_the_budgets(&site, &shop).await;
}

/// That they exist at all shows that the namespace's restricted profile admits them.
async fn its_own_pods_are_spread_and_leave_one_at_a_time(site: &Site) {
    let (client, namespace) = (site.sandbox.client(), site.namespace);
    let own = wait_ready_pods(&client, namespace, "app.kubernetes.io/name=levee", 2).await.unwrap();
    let [first, second] = [0, 1].map(|index| own[index].metadata.name.clone().unwrap());
    assert_ne!(own[0].spec.as_ref().unwrap().node_name, own[1].spec.as_ref().unwrap().node_name);
    site.sandbox.kubelet().hold_starts(namespace);
    until("the PDB to allow one", async || Ok(evict(&client, namespace, &first).await.is_ok()))
        .await
        .unwrap();
    assert_eq!(outcome(evict(&client, namespace, &second).await).unwrap_err().code, 429);
}

async fn a_custom_workload_can_be_sized(space: &Space) {
    space.sandbox.apply(FLOCKS).await.unwrap();
    let (api_version, kind) = ("example.com/v1", "Flock");
    let metadata = json!({"name": "geese"});
    space
        .create(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {"replicas": 7}}),
        )
        .await;
    let target = json!({"apiVersion": api_version, "kind": kind, "name": "geese"});
    space.budget("geese", json!({"targetRef": target, "maxUnavailable": 2})).await;
    space.counts("geese", [7, 5, 0, 0]).await;
}
