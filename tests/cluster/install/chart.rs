//! The Helm chart, under a name and in a namespace of the user's choice.

use levee_sandbox::{Sandbox, tools, until, wait_ready_pods};
use serde_json::{Value, json};

use super::{
    kruise,
    site::{BUDGETS_CRD, MANIFESTS, Site, held_by},
    tunnel::Tunnel,
};

pub async fn helm(site: &Site, verb: &str, flags: &[&str]) -> String {
    let mut command = site.sandbox.command(tools::extra("helm").unwrap());
    command.args(verb.split(' ')).args([site.name, "--namespace", site.namespace]).args(flags);
    if ["install", "upgrade"].contains(&verb) {
        command.arg(format!("{MANIFESTS}/chart"));
    }
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "helm {verb} {flags:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_release_guards_pods_through_upgrades_and_leaves_only_budgets_behind() {
    // Always, so that the way of those who are not root is tested too.
    let mut site = Site::start_with(Sandbox::builder(), Some(Tunnel::start())).await;
    (site.name, site.namespace) = ("dam", "ops");
    // However slow the machine, the first replica stays the leader.
    let values = "--set=controllers.control-plane=false,extraArgs={--lease-duration=10m}";
    helm(&site, "install", &["--create-namespace", values]).await;
    let old = site.replica().await;
    let (shop, pods) = site.guarded("shop").await;
    assert!(!site.remains().await.contains("mutating"));

    // A rolling update stops the old leader only once a new replica is ready.
    helm(&site, "upgrade", &["--reset-values"]).await;
    let new = site.replica().await;
    assert!(old.is_leader().await.unwrap());
    let entries =
        site.kubectl("get mutatingwebhookconfiguration dam -o jsonpath={.webhooks[*].name}", &[]).await;
    assert_eq!(entries, "kubeadmcontrolplanes.levee.dev");

    site.kubectl("delete validatingwebhookconfiguration dam", &[]).await;
    shop.evict_patiently(&pods[0]).await;
    helm(&site, "upgrade", &[]).await;
    held_by("guarded-pods.levee.dev", &shop, &pods[1]).await;

    // With levee stopped, nothing could repair what an upgrade overwrote.
    drop((old, new));
    let before = site.configuration().await;
    helm(&site, "upgrade", &["--set=replicas=3,image.tag=next,controllers.control-plane=false"]).await;
    assert_eq!(site.configuration().await.webhooks, before.webhooks);
    assert!(!site.remains().await.contains("mutating"));
    helm(&site, "rollback", &[]).await;
    assert_eq!(site.configuration().await.webhooks, before.webhooks);
    assert!(helm(&site, "get manifest", &[]).await.contains("kind: CustomResourceDefinition"));

    // Nothing here would run the hook's Job. The tests of surges do.
    helm(&site, "uninstall", &["--no-hooks"]).await;
    assert_eq!(site.remains().await, "");
    shop.evict_patiently(&pods[1]).await;
    assert_eq!(shop.status("web").await["desiredAvailable"], 2);

    // The same release takes its CRD back, so that upgrades reach it again.
    helm(&site, "install", &[]).await;
    assert!(helm(&site, "get manifest", &[]).await.contains("kind: CustomResourceDefinition"));
}

async fn the_policy_comes_with_its_crd_and_then_belongs_to_the_release(site: &Site) {
    let fields =
        r"jsonpath={.items[*].spec.template.metadata.annotations.levee\.dev/mode}{.items[*].metadata.uid}";
    let policy = async || site.kubectl("get budgetpolicies -o", &[fields]).await;
    let installed = policy().await;
    assert!(installed.starts_with("audit"), "{installed}");
    helm(site, "upgrade", &["--reuse-values", "--set=policy.mode=enforce"]).await;
    assert_eq!(policy().await, installed.replace("audit", "enforce"));
    helm(site, "rollback", &["1"]).await;
    assert!(policy().await.starts_with("audit"));
    helm(site, "upgrade", &["--reuse-values"]).await;
    helm(site, "upgrade", &["--reuse-values", "--set=policy.enabled=false"]).await;
    assert_eq!(policy().await, "");
}

#[tokio::test]
async fn a_crd_that_something_else_installed_is_left_alone_and_can_be_taken_over() {
    let site = Site::start(Sandbox::builder().api_only()).await;
    let shop = kruise::install(&site).await;
    let version = async || site.kubectl("get -o jsonpath={.metadata.resourceVersion}", &[BUDGETS_CRD]).await;
    let before = version().await;

    helm(&site, "install", &["--create-namespace", "--set=controllers.chaos=true,policy.enabled=true"]).await;
    the_policy_comes_with_its_crd_and_then_belongs_to_the_release(&site).await;
    assert_eq!(site.kubectl("get crds -o name", &[]).await.matches("krkn-chaos.dev").count(), 5);
    helm(&site, "upgrade", &["--set=controllers.chaos=false"]).await;
    kruise::a_hasty_uninstall_leaves_the_crd(&site).await;
    assert_eq!(version().await, before);
    kruise::install_release(&site).await;
    let before = version().await;
    helm(&site, "uninstall", &["--no-hooks"]).await;
    assert_eq!(version().await, before);
    assert_eq!(site.kubectl("get crds -o name", &[]).await.matches("krkn-chaos.dev").count(), 5);

    kruise::budgets_outlive_the_release(&site, shop).await;
}

#[tokio::test]
async fn replicas_share_a_cluster_of_one_node_unless_two_are_required() {
    let site = Site::start(Sandbox::builder().nodes(1)).await;
    let client = site.sandbox.client();
    helm(&site, "install", &["--create-namespace"]).await;
    wait_ready_pods(&client, site.namespace, "", 2).await.unwrap();
    helm(&site, "uninstall", &["--no-hooks"]).await;

    helm(&site, "install", &["--set=requireTwoNodes=true"]).await;
    let pods = "get pods -n levee-system -o jsonpath={.items[*].status.conditions[*].message}";
    let is_held = async || Ok(site.kubectl(pods, &[]).await.contains("topology spread"));
    until("the second replica to wait for a node", is_held).await.unwrap();
    site.sandbox.add_node("second", "zone-a").await.unwrap();
    let nodes = "get pods -n levee-system -o jsonpath={.items[*].spec.nodeName}";
    until("a replica on the new node", async || Ok(site.kubectl(nodes, &[]).await.contains("second")))
        .await
        .unwrap();
}

#[tokio::test]
async fn the_uninstall_hook_comes_with_the_rights_and_runs_where_and_what_levee_does() {
    let mut site = Site::shared().await;
    (site.name, site.namespace) = ("dam", "ops");
    let render = async |values: &str| -> Vec<Value> {
        let printed = helm(
            &site,
            "install",
            &["--dry-run=server", "--output=json", "--set=crds=false,policyCrd=false", "--set", values],
        )
        .await;
        let release: Value = serde_json::from_str(&printed).unwrap();
        let hooks = release["hooks"].as_array().into_iter().flatten().chain([&release]);
        hooks
            .flat_map(|part| serde_saphyr::from_multiple(part["manifest"].as_str().unwrap()).unwrap())
            .collect()
    };
    for off in ["remedies=false", "controllers.budgets=false"] {
        assert!(!json!(render(off).await).to_string().contains("reattach"), "{off}");
    }
    let objects =
        render("image.digest=sha256:00,imagePullSecrets[0].name=pull,tolerations[0].operator=Exists").await;
    let [job, deployment] =
        ["Job", "Deployment"].map(|kind| objects.iter().find(|object| object["kind"] == kind).unwrap());
    let [hook, levee] = [job, deployment].map(|owner| &owner["spec"]["template"]["spec"]);
    for field in [
        "/containers/0/image",
        "/containers/0/securityContext",
        "/securityContext",
        "/imagePullSecrets",
        "/nodeSelector",
        "/tolerations",
    ] {
        assert_eq!(hook.pointer(field).unwrap(), levee.pointer(field).unwrap(), "{field}");
    }
    // The release's class is gone by then, and Helm waits for five minutes.
    assert!(hook["priorityClassName"].is_null());
    assert!(job["spec"]["activeDeadlineSeconds"].as_u64().unwrap() < 300);
}
