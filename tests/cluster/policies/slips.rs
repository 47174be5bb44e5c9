//! `keepAfter` on the real controllers: the commands that have removed whole applications, and those that are meant to.

mod quiet;

use std::fs;

use kube::api::DeleteParams;
use levee_sandbox::{tools, volumes};

use super::*;
use crate::{
    budgets::{
        counting::owned_by,
        owners::{custom_owner, sharded_kind},
        world::{Outcome, max_unavailable, outcome},
    },
    commands::levee,
    support::event_notes,
};

#[tokio::test]
async fn no_slip_removes_a_running_application() {
    let mut site = install().await;
    let _replicas = [site.replica().await, site.replica().await];
    openkruises_label_needs_no_policy(&site).await;
    tokio::join!(
        each_sweep_leaves_the_application_as_it_was(&site),
        helm_uninstall_leaves_it_too(&site),
        an_operators_workload_keeps_its_namespace_and_its_crd(&site),
        quiet::young_dead_and_let_go_workloads_go(&site),
        quiet::a_rename_passes_and_twins_do_not_both(&site),
        quiet::audit_mode_warns_and_is_reported(&site),
        quiet::whoever_scales_on_purpose_passes(&site),
        quiet::ordinary_changes_are_not_held(&site),
    );
}

#[track_caller]
fn kept(outcome: Outcome, words: &str) {
    let status = outcome.expect_err("the request was admitted");
    assert!(
        status.code == 403 && status.message.contains("levee refuses to") && status.message.contains(words),
        "{status:?}"
    );
}

fn service(name: &str, selector: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": selector, "ports": [{"port": 80}]}})
}

impl Scene {
    /// Its policy keeps workloads from their first second on.
    async fn keeping(site: &Site, name: &str, changes: Value) -> Self {
        Self::new(site, name, with(json!({"keepAfter": "0s"}), changes)).await
    }

    /// Runs `kubectl` in the namespace, whether or not it succeeds.
    async fn try_kubectl(&self, line: &str) -> Ran {
        self.sandbox.kubectl(line.split(' ').chain(["-n", &self.name])).output().await.unwrap().into()
    }

    /// Waits until `line` is refused as a dry run, by each replica in turn.
    async fn guards(&self, line: &str) {
        let line = format!("{line} --dry-run=server");
        for _ in 0..2 {
            let is_refused = async || Ok(self.try_kubectl(&line).await.err.contains("levee"));
            until(&format!("levee to object to `{line}`"), is_refused).await.unwrap();
        }
    }

    /// The identity, the size and the address of each workload, Service and claim that is not being deleted.
    async fn inventory(&self) -> String {
        let columns = "U:.metadata.uid,D:.metadata.deletionTimestamp,R:.spec.replicas,A:.spec.clusterIP";
        self.try_kubectl(&format!("get deploy,sts,rs,svc,pvc -o custom-columns={columns}")).await.out
    }

    /// The manifests of a Deployment of 4 with a Service and a written budget, and of a single replica with a claim.
    async fn shop(&self) -> String {
        let node =
            self.sandbox.kubectl_ok(["get", "nodes", "-o=jsonpath={.items[0].metadata.name}"]).await.unwrap();
        let store = volumes::store(&self.sandbox, &self.name, "db", &[node]).await.unwrap();
        let budget = self.budget_object("web", max_unavailable("web", 1), json!({}));
        let objects = [
            budget,
            json!(fixtures::deployment("web", 4)),
            service("web", json!({"app": "web"})),
            json!(store),
        ];
        objects
            .map(|object| with(object, json!({"metadata": {"labels": {"team": "shop"}}})).to_string())
            .join("\n---\n")
    }

    async fn pod_uids(&self) -> Vec<String> {
        let pods = self.pods().list(&ListParams::default()).await.unwrap().items;
        pods.iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .filter_map(ResourceExt::uid)
            .collect()
    }
}

async fn each_sweep_leaves_the_application_as_it_was(site: &Site) {
    let app = Scene::keeping(site, "swept", json!({})).await;
    let [file, other] = ["swept.yaml", "other.yaml"].map(|name| site.sandbox.dir().join(name));
    fs::write(&file, app.shop().await).unwrap();
    // kubectl refuses a set that is quite empty.
    fs::write(&other, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"team": "shop"}}}).to_string()).unwrap();
    assert_eq!(app.try_kubectl(&format!("apply -f {}", file.display())).await.code, 0);
    app.ready("web", 4).await;
    app.ready("db", 1).await;
    app.has(["db-statefulset", "web"]).await;
    app.guards("delete sts db").await;
    app.guards("delete deploy web").await;
    let (before, pods) = (app.inventory().await, app.pod_uids().await);

    app.remove("pub", "web").await;
    for (line, lost) in [
        ("delete namespace swept", "kubectl annotate --overwrite namespace/swept levee.dev/keep=false"),
        (&*format!("apply --prune -l team=shop -f {}", other.display()), "levee refuses to delete"),
        (
            "scale deploy/web --replicas=0",
            "scale Deployment web to zero: Deployment web would stop, with 4 available pods",
        ),
        (r#"patch sts/db -p {"spec":{"replicas":0}}"#, "scale StatefulSet db to zero"),
        ("delete --raw /apis/apps/v1/namespaces/swept/deployments", "delete Deployment web"),
        ("delete rs --all", "kubectl annotate --overwrite -n swept deployment/web levee.dev/keep=false"),
    ] {
        let ran = app.try_kubectl(line).await;
        assert!(ran.code != 0 && ran.err.contains(lost), "{line}: {ran:?}");
        assert_eq!((app.inventory().await, app.pod_uids().await), (before.clone(), pods.clone()), "{line}");
    }

    app.hold_replacements();
    let ran = app.try_kubectl("delete all,pvc --all --wait=false").await;
    for lost in ["Deployment web would lose this address", "StatefulSet db would lose this data"] {
        assert!(ran.err.contains(lost), "{ran:?}");
    }
    assert_eq!(app.inventory().await, before);
    assert_eq!(app.pod_uids().await.iter().filter(|uid| pods.contains(uid)).count(), 3);

    site.kubectl("annotate namespace swept levee.dev/keep=false", &[]).await;
    site.kubectl("delete namespace swept", &[]).await;
    let is_traced = async || {
        Ok(event_notes(&app.client, "default", "swept", "KeepLifted")
            .await
            .concat()
            .contains("admin changed"))
    };
    until("the Event", is_traced).await.unwrap();
}

async fn helm_uninstall_leaves_it_too(site: &Site) {
    let (app, chart) = (Scene::keeping(site, "released", json!({})).await, site.sandbox.dir().join("shop"));
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/all.yaml"), app.shop().await).unwrap();
    let helm = async |line: &str| {
        let mut command = site.sandbox.command(tools::extra("helm").unwrap());
        Ran::from(
            command
                .current_dir(site.sandbox.dir())
                .args(line.split(' '))
                .args(["-n", "released"])
                .output()
                .await
                .unwrap(),
        )
    };
    helm("install shop ./shop").await.says(&[]);
    app.ready("web", 4).await;
    app.ready("db", 1).await;
    app.guards("delete sts db").await;
    app.guards("delete deploy web").await;
    let (before, pods) = (app.inventory().await, app.pod_uids().await);
    helm("uninstall shop").await;
    assert_eq!((app.inventory().await, app.pod_uids().await), (before, pods));
    app.event("db", "Kept", "asked by admin: levee refuses to delete StatefulSet db").await;
    levee(&site.sandbox, "report -n released").await.says(&["statefulset/db: asked by admin"]);
}

async fn an_operators_workload_keeps_its_namespace_and_its_crd(site: &Site) {
    let app = Scene::keeping(site, "operated", json!({})).await;
    sharded_kind(&app, "Pride").await;
    let owner = owned_by(&custom_owner(&app, "Pride", "main", json!({})).await);
    app.run(with(fixtures::stateful_set("db", 1), owner), 1).await;
    app.guards("delete namespace operated").await;
    let ran = app.try_kubectl("delete crd prides.example.com").await;
    assert!(ran.err.contains("StatefulSet db in namespace operated would stop"), "{ran:?}");
    // The operator itself, and the garbage collector, go on as ever.
    app.try_kubectl("delete sts db --dry-run=server").await.says(&["deleted"]);
    app.remove("prides", "main").await;
    app.emptied("db").await;
    site.kubectl("delete crd prides.example.com", &[]).await;
}

async fn openkruises_label_needs_no_policy(site: &Site) {
    let app = Scene { space: Space::new(&site.sandbox, "labelled").await, policy: String::new() };
    sharded_kind(&app, "Swarm").await;
    app.deployment("web", 1).await;
    app.create(fixtures::stateful_set("idle", 0)).await;
    app.create(service("web", json!({"app": "web"}))).await;
    app.try_kubectl("create ingress web --default-backend=web:80").await.says(&[]);
    volumes::claim(&site.sandbox, "labelled", "data", &["none".to_owned()]).await.unwrap();
    let refuses = async |object: &str, value: &str| {
        app.try_kubectl(&format!("label --overwrite {object} policy.kruise.io/delete-protection={value}"))
            .await
            .says(&[]);
        let ran = app.try_kubectl(&format!("delete {object} --dry-run=server")).await;
        assert_eq!(ran.code != 0, ran.err.contains("policy.kruise.io/delete-protection-"), "{ran:?}");
        ran.code != 0
    };
    until("the entry", async || Ok(refuses("deploy/web", "Always").await)).await.unwrap();
    for (object, when_cascading) in [
        ("deploy/web", true),
        ("sts/idle", false),
        ("svc/web", false),
        ("ingress/web", false),
        ("crd/swarms.example.com", true),
        ("ns/labelled", true),
    ] {
        assert_eq!(
            [refuses(object, "Always").await, refuses(object, "Cascading").await],
            [true, when_cascading],
            "{object}"
        );
    }
    app.scale("Deployment", "web", 0).await;
    app.emptied("web").await;
    app.try_kubectl(r#"patch pvc/data --subresource=status -p {"status":{"phase":"Bound"}}"#).await.says(&[]);
    let has_claims = async || {
        Ok(app.try_kubectl("delete ns/labelled --dry-run=server").await.err.contains("bound claims"))
    };
    until("only the claim to hold the namespace", has_claims).await.unwrap();

    // Without keepAfter nothing else reaches levee.
    let entries = site.configuration().await.webhooks.unwrap();
    assert!(
        !json!(entries.iter().find(|entry| entry.name == "keep.levee.dev").unwrap().rules)
            .to_string()
            .contains("UPDATE")
    );
    app.try_kubectl("annotate svc/web levee.dev/keep=true").await.says(&[]);
    kept(
        outcome(app.api("v1", "Service").delete("web", &DeleteParams::default()).await),
        "it has levee.dev/keep=true",
    );
}
