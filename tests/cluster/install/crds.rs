//! The admission policy that keeps levee's CRDs from being deleted by accident.

use anyhow::ensure;
use levee_sandbox::until;
use serde_json::{Value, json};

use super::site::{BUDGETS_CRD, MANIFESTS, Site};
use crate::budgets::world::Space;

const ADVICE: &str = "levee.dev/keep=false";

/// Waits until the policy refuses to delete `crd`.
pub async fn kept(site: &Site, crd: &str) {
    let refused = async || {
        let outcome = site.sandbox.kubectl_ok(["delete", "--dry-run=server", crd]).await;
        ensure!(outcome.as_ref().is_err_and(|error| error.to_string().contains(ADVICE)), "{outcome:?}");
        Ok(true)
    };
    until(&format!("{crd} to be kept"), refused).await.unwrap();
}

/// Only the order in which kubectl deletes keeps the policy from going first.
pub async fn deleting_everything_spares_the_budgets(site: &Site, space: &Space) {
    site.kubectl("apply -k", &[MANIFESTS]).await;
    kept(site, BUDGETS_CRD).await;
    let order = site.kubectl("create --dry-run=client -o name -k", &[MANIFESTS]).await;
    assert!(order.rfind("customresourcedefinition").unwrap() < order.find("keep-crds").unwrap(), "{order}");

    let error = site.sandbox.kubectl_ok(["delete", "--wait=false", "-k", MANIFESTS]).await.unwrap_err();
    assert!(error.to_string().contains(ADVICE), "{error}");
    assert_eq!(site.remains().await, "");
    assert_eq!(site.kubectl("get -o jsonpath={.metadata.deletionTimestamp}", &[BUDGETS_CRD]).await, "");
    space.budgets().get("web").await.unwrap();
}

async fn define(site: &Site, group: &str, annotations: Value) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("dikes.{group}"), "annotations": annotations},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": "Dike", "plural": "dikes"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    site.sandbox.apply(&crd.to_string()).await.unwrap();
    format!("crd/dikes.{group}")
}

#[tokio::test]
async fn levees_crds_are_deleted_only_on_purpose_and_others_as_ever() {
    let site = Site::shared().await;
    for (group, annotations) in [("levee.dev", json!({})), ("example.org", json!({"levee.dev/keep": "true"}))]
    {
        let crd = define(&site, group, annotations).await;
        kept(&site, &crd).await;
        site.kubectl("annotate --overwrite", &[&crd, "levee.dev/keep= False"]).await;
        site.kubectl("delete --wait=false", &[&crd]).await;
    }
    site.kubectl("delete --wait=false", &[&define(&site, "example.net", json!({})).await]).await;

    let all = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?dryRun=All";
    let error = site.sandbox.kubectl_ok(["delete", "--raw", all]).await.unwrap_err();
    assert!(error.to_string().contains(ADVICE), "{error}");
}
