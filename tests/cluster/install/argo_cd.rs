//! The chart under the real Argo CD: its application controller and its repo server.
//!
//! Their metrics ports bind every address, so the test runs itself again in a network namespace that has only loopback.

use std::{path::Path, process::Command, time::Duration};

use anyhow::ensure;
use levee_sandbox::{Process, Sandbox, fixtures, tools, until_within};
use serde_json::{Value, json};

use super::site::{MANIFESTS, Site};
use crate::budgets::world::{Space, min_available};

const TEST: &str =
    "install::argo_cd::argo_cd_installs_changes_and_deletes_the_chart_and_leaves_a_surge_alone";
const IS_ISOLATED: &str = "LEVEE_TEST_IS_ISOLATED";
const PATIENCE: Duration = Duration::from_secs(240);

#[tokio::test]
async fn argo_cd_installs_changes_and_deletes_the_chart_and_leaves_a_surge_alone() {
    if std::env::var_os(IS_ISOLATED).is_some() {
        return story().await;
    }
    // Nothing can be fetched from in there.
    tools::control_plane().unwrap();
    tools::extra("argocd").unwrap();
    let mut again = tokio::process::Command::new("unshare");
    again.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$0" --exact "$1""#,
    ]);
    let output = again
        .arg(std::env::current_exe().unwrap())
        .arg(TEST)
        .env(IS_ISOLATED, "1")
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    let printed =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert!(printed.contains(" 1 passed"), "{printed}");
}

/// A git repository with the chart, and a shop of one replica.
async fn repository(sandbox: &Sandbox) -> String {
    let folder = sandbox.dir().join("repository");
    std::fs::create_dir_all(folder.join("shop")).unwrap();
    std::fs::write(folder.join("shop/web.json"), json!(fixtures::deployment("web", 1)).to_string()).unwrap();
    let script = r#"cp -rL "$0" . && git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first"#;
    let mut shell = sandbox.command("sh");
    assert!(
        shell
            .current_dir(&folder)
            .args(["-c", script, &format!("{MANIFESTS}/chart")])
            .status()
            .await
            .unwrap()
            .success()
    );
    format!("file://{}", folder.display())
}

async fn start_argo_cd(site: &Site) -> Vec<Process> {
    let sandbox = &site.sandbox;
    for (kind, plural) in [("Application", "applications"), ("AppProject", "appprojects")] {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = [json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema})];
        let spec = json!({"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.argoproj.io")});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
        sandbox.apply(&crd.to_string()).await.unwrap();
    }
    site.kubectl("wait --for=condition=Established crd --all", &[]).await;
    let space = Space::new(sandbox, "argocd").await;
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    space.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm")})).await;
    let key = json!({"server.secretkey": fastrand::u128(..).to_string()});
    space.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": key})).await;
    let spec = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "clusterResourceWhitelist": [{"group": "*", "kind": "*"}]});
    space.create(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"}, "spec": spec})).await;

    let helm = tools::extra("helm").unwrap();
    let argo = |role: &str, flags: &str| {
        let mut command = Command::new(tools::extra("argocd").unwrap());
        let path = format!(
            "{}:{}",
            helm.parent().unwrap_or(Path::new(".")).display(),
            std::env::var("PATH").unwrap()
        );
        command.args(flags.split(' ')).args(["--redis", "127.0.0.1:6379"]).env("PATH", path);
        command
            .env("ARGOCD_BINARY_NAME", role)
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .env("ARGOCD_GPG_ENABLED", "false");
        command
            .env("KUBECONFIG", sandbox.kubeconfig())
            .env("HOME", sandbox.dir())
            .env("TMPDIR", sandbox.dir());
        sandbox.spawn(role, command).unwrap()
    };
    let mut redis = Command::new(tools::extra("redis-server").unwrap());
    redis.args(["--bind", "127.0.0.1", "--save", ""]);
    vec![
        sandbox.spawn("redis", redis).unwrap(),
        argo("argocd-repo-server", "--disable-tls"),
        argo(
            "argocd-application-controller",
            "--namespace argocd --repo-server 127.0.0.1:8081 --repo-server-plaintext --app-resync 10 --app-resync-jitter 0",
        ),
    ]
}

async fn apply_application(site: &Site, name: &str, namespace: &str, source: Value) {
    let sync = json!({"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"], "retry": {"limit": 10}});
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": namespace});
    let application = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name, "finalizers": ["resources-finalizer.argocd.argoproj.io"]},
        "spec": {"project": "default", "source": source, "destination": destination, "syncPolicy": sync},
    });
    site.sandbox.apply_in("argocd", &application.to_string()).await.unwrap();
}

/// Waits until `kubectl get` with these words prints `expected`.
async fn shows(site: &Site, words: &str, expected: &str) {
    let check = async || {
        let printed = site.sandbox.kubectl_ok(["get"].into_iter().chain(words.split(' '))).await?;
        ensure!(
            printed == expected,
            "{printed}\n{}",
            site.sandbox
                .kubectl_ok([
                    "get",
                    "applications",
                    "-A",
                    "-o=jsonpath={.items[*].status.conditions}{.items[*].status.operationState.message}"
                ])
                .await?
        );
        Ok(true)
    };
    until_within(PATIENCE, &format!("{words} to show {expected:?}"), check).await.unwrap();
}

async fn story() {
    const STATE: &str = "-n argocd -o=jsonpath={.status.sync.status},{.status.health.status}";
    const MODE: &str = "budgetpolicy/default -o=jsonpath={.status.mode}";
    let mut site = Site::start(Sandbox::builder()).await;
    let (url, _argo_cd) = (repository(&site.sandbox).await, start_argo_cd(&site).await);
    let chart = |mode| json!({"repoURL": url, "path": "chart", "helm": {"valuesObject": {"policy": {"enabled": true, "mode": mode}}}});
    apply_application(&site, "levee", "levee-system", chart("audit")).await;
    apply_application(&site, "shop", "shop", json!({"repoURL": url, "path": "shop"})).await;
    shows(&site, &format!("application/levee {STATE}"), "Synced,Healthy").await;
    let _levee = site.replica().await;
    shows(&site, MODE, "audit").await;
    apply_application(&site, "levee", "levee-system", chart("enforce")).await;
    shows(&site, MODE, "enforce").await;

    // Neither the surge nor the entries that levee writes make anything out of sync.
    shows(&site, &format!("application/shop {STATE}"), "Synced,Healthy").await;
    let shop = Space {
        sandbox: site.sandbox.clone(),
        client: site.sandbox.client(),
        name: "shop".into(),
        version: "v1beta1",
    };
    shop.annotated_budget("web", min_available("web", 1), json!({"levee.dev/surge": "true"})).await;
    let old = shop.ready("web", 1).await.remove(0);
    let node = shop.pods().get(&old).await.unwrap().spec.unwrap().node_name.unwrap();
    site.kubectl("cordon", &[&node]).await;
    assert!(shop.evict(&old).await.is_err());
    shop.ready("web", 2).await;
    site.kubectl("annotate applications --all -n argocd argocd.argoproj.io/refresh=hard", &[]).await;
    shows(
        &site,
        r"applications -n argocd -o=jsonpath={.items[*].metadata.annotations.argocd\.argoproj\.io/refresh}",
        "",
    )
    .await;
    for application in ["shop", "levee"] {
        shows(&site, &format!("application/{application} {STATE}"), "Synced,Healthy").await;
    }
    assert!(shop.ready("web", 2).await.contains(&old));
    shop.evict_patiently(&old).await;

    site.kubectl("delete application/levee -n argocd --wait=false", &[]).await;
    shows(&site, "applications -n argocd -o=jsonpath={.items[*].metadata.name}", "shop").await;
    assert_eq!(site.remains().await, "");
    assert_eq!(shop.status("web").await["desiredAvailable"], 1);
}
