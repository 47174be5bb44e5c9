//! The steps of docs/from-openkruise.md that take the CRD out of OpenKruise's Helm release. A stand-in chart
//! holds the CRD as OpenKruise's does: as a template, behind `crds.managed`, and not marked to be kept.

use std::fs;

use levee_sandbox::{Sandbox, tools, until};
use serde_json::json;

use super::{
    crds,
    site::{BUDGETS_CRD, Site},
};
use crate::{
    budgets::world::{Space, max_unavailable},
    support::LEVEE,
};

const CRD: &str = "
{{- if .Values.crds.managed }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podunavailablebudgets.policy.kruise.io}
spec:
  group: policy.kruise.io
  scope: Namespaced
  names: {kind: PodUnavailableBudget, plural: podunavailablebudgets}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
{{- end }}
";

async fn helm(sandbox: &Sandbox, line: &str) {
    let mut command = sandbox.command(tools::extra("helm").unwrap());
    let output = command.current_dir(sandbox.dir()).args(line.split(' ')).output().await.unwrap();
    assert!(output.status.success(), "helm {line}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Installs the stand-in, and returns a namespace with the budget `web`.
pub async fn install(site: &Site) -> Space {
    let chart = site.sandbox.dir().join("kruise");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: kruise, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/crd.yaml"), CRD).unwrap();
    install_release(site).await;

    let space = Space { version: "v1alpha1", ..Space::new(&site.sandbox, "shop").await };
    let budget = space.budget_object("web", max_unavailable("web", 1), json!({}));
    until("the CRD to be served", async || Ok(space.try_create(&budget).await.map(|_| true)?)).await.unwrap();
    space
}

pub async fn install_release(site: &Site) {
    helm(&site.sandbox, "install kruise ./kruise --set crds.managed=true").await;
}

/// With levee installed, and the CRD still in OpenKruise's release. Afterwards there is no such release.
pub async fn a_hasty_uninstall_leaves_the_crd(site: &Site) {
    crds::kept(site, BUDGETS_CRD).await;
    let mut command = site.sandbox.command(tools::extra("helm").unwrap());
    let output = command.args(["uninstall", "kruise"]).output().await.unwrap();
    assert!(!output.status.success(), "{output:?}");
    site.kubectl("delete secret -l owner=helm,name=kruise", &[]).await;
}

pub async fn budgets_outlive_the_release(site: &Site, space: Space) {
    let before = space.budgets().get("web").await.unwrap();
    site.kubectl("annotate crd podunavailablebudgets.policy.kruise.io helm.sh/resource-policy=keep", &[])
        .await;
    helm(&site.sandbox, "upgrade kruise ./kruise --reuse-values --set crds.managed=false").await;

    let patch = r#"--patch={"spec":{"conversion":{"strategy":"None","webhook":null}}}"#;
    site.kubectl("patch crd podunavailablebudgets.policy.kruise.io --type merge", &[patch]).await;
    let crds = site.sandbox.command(LEVEE).args(["crds", "--controllers", "budgets"]).output().await.unwrap();
    let file = site.sandbox.dir().join("crds.yaml");
    fs::write(&file, crds.stdout).unwrap();
    site.kubectl("apply --server-side --force-conflicts -f", &[file.to_str().unwrap()]).await;
    helm(&site.sandbox, "uninstall kruise").await;

    let deleted = "jsonpath={.metadata.deletionTimestamp}";
    assert_eq!(site.kubectl("get crd podunavailablebudgets.policy.kruise.io -o", &[deleted]).await, "");
    let budgets = Space { version: "v1beta1", ..space }.budgets();
    until("levee's version to be served", async || Ok(budgets.get("web").await.map(|_| true)?))
        .await
        .unwrap();
    let after = budgets.get("web").await.unwrap();
    assert_eq!((&after.metadata.uid, &after.data["spec"]), (&before.metadata.uid, &before.data["spec"]));
}
