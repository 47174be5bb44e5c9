//! What becomes of a rule's status, also when the rule or what it reads is wrong.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use levee_sandbox::{Sandbox, levee::install_crds, proxy::Requests, until};
use serde_json::{Value, json};

use super::{hub::*, objects::*};
use crate::support::{LEVEE, event_notes};

/// Runs the `kubectl` lines of the page's `console` block, and expects the output that it shows.
#[tokio::test]
async fn the_documented_example_works() -> Result<()> {
    let hub = Hub::take().await?;
    let _levee = hub.start().await?;
    let page = include_str!("../../../docs/placement.md");
    let session = page.split("```console\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    for step in session.split("$ kubectl ").skip(1) {
        let (line, shown) = step.split_once('\n').unwrap();
        let args: Vec<_> = line.split(' ').map(|arg| arg.trim_matches('\'')).collect();
        if args[0] != "get" {
            assert_eq!(hub.sandbox.kubectl_ok(&args).await?.trim(), shown.trim());
            continue;
        }
        let prints = async || Ok(hub.sandbox.kubectl_ok(&args).await?.trim() == shown.trim());
        until(&format!("`kubectl {line}` to print {shown}"), prints).await?;
    }
    hub.settles("web", &["lima", "oslo"]).await
}

#[tokio::test]
async fn a_foreign_schedulers_list_is_published_and_never_touched() -> Result<()> {
    let hub = Hub::take().await?;
    let foreign = rule("dr", json!({"schedulerName": "ramen", "clusterReplicas": 1}));
    hub.create([cluster("bonn", json!({})), with(foreign, json!({"status": stored(&["oslo", "gone"])}))])
        .await?;
    let levee = hub.start().await?;
    hub.settles("dr", &["oslo", "gone"]).await?;
    hub.set_status(RULE, "dr", stored(NONE)).await?;
    hub.settles("dr", NONE).await?;
    hub.catch_up().await?;
    assert_eq!(levee.metric("levee_placement_writes_total", &[("kind", RULE)]).await?, 0.0);

    // Whatever the other scheduler left behind, levee can take over.
    hub.set_status(RULE, "dr", stored(&["", "..", "a/b?c", "50%", "x y"])).await?;
    hub.patch(RULE, "dr", json!({"spec": {"schedulerName": "default"}})).await?;
    hub.settles("dr", &["bonn"]).await?;
    assert!(levee.metric("levee_placement_writes_total", &[("kind", RULE)]).await? > 0.0);
    Ok(())
}

#[tokio::test]
async fn an_invalid_selector_is_named_and_holds_only_its_own_rule() -> Result<()> {
    let hub = Hub::take().await?;
    hub.create([cluster("bonn", json!({})), rule("broken", json!({})), rule("sound", json!({}))]).await?;
    let _levee = hub.start().await?;
    hub.settles("broken", &["bonn"]).await?;

    let selector = json!({"matchExpressions": [{"key": "env", "operator": "Like\u{1b}[2J"}]});
    hub.patch(RULE, "broken", json!({"spec": {"clusterSelector": selector}})).await?;
    hub.explains("broken", "InvalidSelector", r#"operator "Like\u{1b}[2J" is not one of"#).await?;
    hub.create([cluster("oslo", json!({}))]).await?;
    hub.delete(CLUSTER, "bonn").await?;
    hub.settles("sound", &["oslo"]).await?;
    hub.settles("broken", &["bonn"]).await?;

    hub.patch(RULE, "broken", json!({"spec": {"clusterSelector": null}})).await?;
    hub.settles("broken", &["oslo"]).await
}

#[tokio::test]
async fn a_listed_name_that_is_no_label_value_is_named_and_removes_no_cluster() -> Result<()> {
    let hub = Hub::take().await?;
    let listing = |second: &str| json!({"clusters": [{"name": "bonn"}, {"name": second}]});
    hub.create([cluster("bonn", json!({})), cluster("oslo", json!({})), rule("web", listing("oslo"))])
        .await?;
    let _levee = hub.start().await?;
    hub.settles("web", &["bonn", "oslo"]).await?;

    hub.patch(RULE, "web", json!({"spec": listing("oslo ")})).await?;
    hub.explains("web", "InvalidSelector", r#"spec.clusters: "oslo " is not a valid label value"#).await?;
    hub.settles("web", &["bonn", "oslo"]).await?;

    hub.patch(RULE, "web", json!({"spec": listing("lima")})).await?;
    hub.settles("web", &["bonn"]).await
}

#[tokio::test]
async fn an_invalid_quantity_is_named_and_evicts_nobody() -> Result<()> {
    let hub = Hub::take().await?;
    let sized = |name, cpu: u8, memory: u64| {
        with(cluster(name, json!({})), json!({"status": {"allocatable": {"cpu": cpu, "memory": memory}}}))
    };
    let best = |resource| rule(resource, json!({"resourceHint": {"type": resource}, "clusterReplicas": 1}));
    hub.create([sized("bonn", 8, 1 << 40), sized("oslo", 4, 1 << 41), best("cpu"), best("memory")]).await?;
    let _levee = hub.start().await?;
    hub.settles("cpu", &["bonn"]).await?;
    hub.settles("memory", &["oslo"]).await?;

    // Upstream's CRD lets a fractional exponent through.
    hub.set_status(CLUSTER, "bonn", json!({"allocatable": {"cpu": "1e1.5", "memory": "3Ti"}})).await?;
    hub.explains("cpu", "InvalidQuantity", r#"cluster bonn, status.allocatable.cpu: "1e1.5""#).await?;
    hub.settles("memory", &["bonn"]).await?;
    hub.settles("cpu", &["bonn"]).await?;
    assert_eq!(event_notes(&hub.client, "default", "memory", "InvalidQuantity").await, NONE);
    Ok(())
}

#[tokio::test]
async fn an_empty_result_names_its_cause() -> Result<()> {
    let hub = Hub::take().await?;
    let wanted = json!({"clusterConditions": [{"type": AVAILABLE, "status": "True"}]});
    hub.create([cluster("bonn", json!({})), rule("web", wanted)]).await?;
    let _levee = hub.start().await?;
    hub.settles("web", &["bonn"]).await?;
    hub.set_status(CLUSTER, "bonn", json!({"conditions": [condition(AVAILABLE, "Unknown", 0)]})).await?;
    hub.settles("web", NONE).await?;
    hub.explains("web", "NoClusters", "spec.clusterConditions removed the last cluster").await
}

#[tokio::test]
async fn only_the_configured_names_bypass_the_identity_filter() -> Result<()> {
    let hub = Hub::take().await?;
    let groups = json!({"open-cluster-management.io/user-group": STANDARD.encode("qa,system:masters")});
    let master = with(
        with(rule("master", json!({})), authored_by("dana")),
        json!({"metadata": {"annotations": groups}}),
    );
    hub.create([cluster("bonn", json!({})), master, with(rule("admin", json!({})), authored_by("admin"))])
        .await?;
    let levee = hub.start().await?;
    hub.settles("master", &["bonn"]).await?;
    hub.explains("admin", "NoClusters", "the identity filter").await?;
    assert!(!levee.log().contains("dana"));
    assert_eq!(hub.proxy.count(Requests::reads().path("/clusterroles/")), 0);
    drop(levee);

    let _levee =
        hub.start_with(&["--placement-bypass-groups=", "--placement-bypass-users=root,admin"]).await?;
    hub.settles("admin", &["bonn"]).await?;
    // The group has only its grants now, which Kubernetes' own `cluster-admin` binding supplies.
    hub.create([cluster("oslo", json!({}))]).await?;
    hub.settles("master", &["bonn", "oslo"]).await?;
    assert!(hub.proxy.count(Requests::reads().path("/clusterroles/cluster-admin")) > 0);
    Ok(())
}

#[tokio::test]
async fn a_grant_counts_whatever_its_role_and_binding_are_called() -> Result<()> {
    let hub = Hub::take().await?;
    let name = "open-cluster-management:view: erin+ü?#[1]";
    let grant = [role(name, &["bonn"]), binding(name, name, "erin")];
    hub.create(grant).await?;
    hub.create([
        cluster("bonn", json!({})),
        cluster("oslo", json!({})),
        with(rule("web", json!({})), authored_by("erin")),
    ])
    .await?;
    let _levee = hub.start().await?;
    hub.settles("web", &["bonn"]).await
}

#[tokio::test]
async fn apis_may_appear_late_and_hold_malformed_objects() -> Result<()> {
    let hub = Hub::of(Sandbox::builder().api_only().start().await?)?;
    let mut print = hub.sandbox.command(LEVEE);
    let crds = String::from_utf8(print.args(["crds", "--controllers", "placement"]).output().await?.stdout)?;
    let crd = |kind: &str| crds.split("---\n").find(|crd| crd.contains(&format!(" kind: {kind}\n"))).unwrap();
    let levee = hub.start().await?;
    until("levee to miss four APIs", async || Ok(levee.log().matches("not installed").count() == 4)).await?;

    // Without clusters nothing is scheduled, but what is stored is published.
    hub.sandbox.apply(&[crd(RULE), crd(PAGE)].join("---\n")).await?;
    let incumbent = json!({"status": stored(&["oslo"])});
    let guarded = with(rule("guarded", json!({"policies": [{"name": "baseline"}]})), incumbent.clone());
    let idle = with(rule("idle", json!({"clusterReplicas": 0})), incumbent.clone());
    hub.create([with(rule("web", json!({})), incumbent), guarded, idle]).await?;
    for name in ["web", "guarded", "idle"] {
        hub.settles(name, &["oslo"]).await?;
    }

    // Held, so that levee's first list comes after the clusters.
    let held = hub.proxy.hold_requests(Requests::reads().path("/managedclusters"));
    hub.sandbox.apply(crd(CLUSTER)).await?;
    hub.create(["bonn", "oslo"].map(|name| cluster(name, json!({})))).await?;
    held.release();
    hub.settles("web", &["bonn", "oslo"]).await?;
    hub.settles("idle", NONE).await?;
    hub.explains("guarded", "UnresolvedPolicy", r#"Policy "default/baseline" does not exist"#).await?;
    hub.settles("guarded", &["oslo"]).await?;

    install_crds(&hub.sandbox, LEVEE, "placement").await?;
    hub.create([policy("baseline", &[("bonn", "Compliant"), ("oslo", "NonCompliant")])]).await?;
    hub.settles("guarded", &["bonn"]).await?;
    assert_eq!(hub.api(CLUSTER).get("bonn").await?.data["spec"], json!({"hubAcceptsClient": true}));
    assert_eq!(hub.api(RULE).get("web").await?.data["spec"], json!({}), "the CRD fills in no defaults");

    for kind in [CLUSTER, RULE] {
        let mut lax: Value = serde_saphyr::from_str(crd(kind))?;
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything;
        hub.sandbox.apply(&lax.to_string()).await?;
    }
    let damage = async || hub.set_status(CLUSTER, "oslo", json!({"conditions": "fine"})).await.map(|()| true);
    until("the cluster's schema to be gone", damage).await?;
    let damage =
        async || hub.patch(RULE, "idle", json!({"spec": {"clusterReplicas": "two"}})).await.map(|()| true);
    until("the rule's schema to be gone", damage).await?;
    hub.explains("web", "Malformed", "ManagedCluster oslo is malformed").await?;
    hub.explains("idle", "Malformed", "two").await?;
    hub.create([rule("later", json!({}))]).await?;
    hub.settles("later", &["bonn"]).await?;
    hub.settles("web", &["bonn", "oslo"]).await?;
    levee.ensure_running()
}
