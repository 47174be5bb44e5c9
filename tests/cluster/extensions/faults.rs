//! Whatever goes wrong is named in an Event, and costs no installation.

use kube::api::{Patch, PatchParams};
use levee_sandbox::{levee::install_crds, proxy::Requests, until};
use serde_json::{Value, json};

use super::{
    fixtures::*,
    garden::{Garden, logged, reconciles, writes},
    objects::name,
};
use crate::support::LEVEE;

/// `seeds`, each with an installation of `idle` that nothing asks for.
async fn with_leftovers(seeds: &[&str], others: &[Value]) -> Garden {
    let mut objects = vec![provider("aws"), registration("idle", &[])];
    objects.extend(seeds.iter().flat_map(|name| [seed(name), installation("idle", name)]));
    Garden::with(&[&objects[..], others].concat()).await
}

#[tokio::test]
async fn a_fault_holds_the_removals_of_its_own_seed_until_it_is_mended() {
    let unknown = shoot("unknown", "a", "calico").spec(json!({"extensions": [{"type": "nonesuch"}]}));
    let garbled = shoot("garbled", "b", "calico").spec(json!({"provider": {"workers": "three"}}));
    let unreadable = registration("unreadable", &[]).spec(json!({"resources": {"kind": 1}}));
    let others = [serving("Network", "calico"), unknown.clone(), garbled.clone(), unreadable.clone()];
    let garden = with_leftovers(&["a", "b", "c", "sound"], &others).await;
    garden.edit(&seed("c"), json!({"spec": {"extensions": true}})).await;
    let levee = garden.start().await;

    let unserved =
        "no ControllerRegistration serves Extension/nonesuch, which Shoot garden-dev/unknown needs";
    garden.expect_event(&seed("a"), "UnservedType", unserved).await;
    for about in [&seed("b"), &garbled] {
        garden
            .expect_event(about, "Malformed", "Shoot garden-dev/garbled is malformed: spec.provider.workers")
            .await;
    }
    garden.expect_event(&seed("c"), "Malformed", "Seed c is malformed: spec.extensions").await;
    garden.expect_event(&unreadable, "Malformed", "ControllerRegistration unreadable is malformed").await;
    garden.expect("sound", &["aws"]).await;
    garden.expect("a", &["aws", "calico", "idle"]).await;
    garden.expect("b", &["aws", "idle"]).await;
    let levee = garden.settle(levee).await;
    let failing = async |count: f64| {
        let reached = async || Ok(levee.metric("levee_extensions_failing_seeds", &[]).await? == count);
        until("the count of failing Seeds", reached).await.unwrap();
    };
    failing(3.0).await;
    assert_eq!(garden.proxy.count(Requests::any().method("DELETE")), 1);

    garden.add(&serving("Extension", "nonesuch")).await;
    garden.edit(&garbled, json!({"spec": {"provider": {"workers": [{}]}}})).await;
    garden.edit(&seed("c"), json!({"spec": {"extensions": null}})).await;
    garden.expect("a", &["aws", "calico", "nonesuch"]).await;
    garden.expect("b", &["aws", "calico"]).await;
    garden.expect("c", &["aws"]).await;
    failing(0.0).await;
}

#[tokio::test]
async fn a_failed_write_stops_the_removals_but_not_the_other_installs() {
    let garden = with_leftovers(&["a"], &[installation("aws", "a"), by_policy("later", "Always")]).await;
    let refusal = garden.proxy.fail(writes().path("aws-on-a"), 500);
    let _levee = garden.start().await;
    garden.expect_event(&seed("a"), "WriteFailed", "cannot patch ControllerInstallation aws-on-a").await;
    garden.expect("a", &["aws", "idle", "later"]).await;
    let hits = refusal.hits();
    until("two more reconciles", async || Ok(refusal.hits() > hits + 1)).await.unwrap();
    assert_eq!(garden.on("a").await, ["aws", "idle", "later"]);
    refusal.release();
    garden.expect("a", &["aws", "later"]).await;
}

#[tokio::test]
async fn an_installation_is_replaced_only_once_the_old_one_has_gone() {
    let old = installation("aws", "a").terminating(HOLD);
    let garden = with_leftovers(&["a"], std::slice::from_ref(&old)).await;
    let _levee = garden.start().await;
    garden.expect_event(&seed("a"), "InstallationTerminating", "aws-on-a").await;
    assert_eq!(garden.proxy.count(writes().path("controllerinstallations")), 0);
    garden.edit(&old, json!({"metadata": {"finalizers": null}})).await;
    garden.installation("aws", "a", |it| name(it) != name(&old)).await;
    garden.expect("a", &["aws"]).await;
}

#[tokio::test]
async fn nothing_is_removed_on_the_word_of_a_silent_watch() {
    let calico = installation("calico", "a").required();
    let garden =
        Garden::with(&[seed("a"), provider("aws"), serving("Network", "calico"), calico.clone()]).await;
    garden.depose().await;
    let levee = garden.replica().await.arg("--extensions-max-staleness=3s").start().await.unwrap();
    garden.expect("a", &["aws", "calico"]).await;

    let silence = garden.proxy.cut_watches(Requests::watches().path("/shoots"));
    let relist = garden.proxy.hold_requests(Requests::discovery());
    garden.add(&shoot("unseen", "a", "calico")).await;
    // The silenced watch may have ended before that, and its end would then pass for news on release.
    relist.wait_hit().await.unwrap();
    let age =
        async || levee.metric("levee_watch_age_seconds", &[("resource", "shoots.core.gardener.cloud")]).await;
    until("the watch to grow old", async || Ok(age().await? > 3.0)).await.unwrap();
    garden.edit(&calico, required("False")).await;
    garden.expect_event(&seed("a"), "StaleWatch", "may be out of date").await;
    let earlier = reconciles(&levee, "a").len();
    silence.release();
    relist.release();
    until("a sound reconcile", async || Ok(reconciles(&levee, "a")[earlier..].contains(&true)))
        .await
        .unwrap();
    assert_eq!(garden.proxy.count(Requests::any().method("DELETE")), 0);
}

#[tokio::test]
async fn an_api_that_is_missing_or_failing_is_not_taken_for_empty() {
    let garden = with_leftovers(&["a"], &[]).await;
    garden.sandbox.kubectl_ok(["delete", "crd", "backupentries.core.gardener.cloud"]).await.unwrap();
    // An aggregated API server that is down.
    let outage = garden.proxy.fail(Requests::reads().path("/shoots"), 503);
    let levee = garden.start().await;
    let waiting = async || Ok(!logged(&levee, "this API is not installed; waiting for it").is_empty());
    until("levee to miss the API", waiting).await.unwrap();
    until("a few retries", async || Ok(outage.hits() > 2)).await.unwrap();
    outage.release();
    until("the Shoots", async || Ok(garden.proxy.count(Requests::watches().path("/shoots")) > 1))
        .await
        .unwrap();
    assert_eq!(garden.proxy.count(writes()), 0);

    install_crds(&garden.sandbox, LEVEE, "extensions").await.unwrap();
    garden.expect("a", &["aws"]).await;
}

#[tokio::test]
async fn a_shoot_that_could_be_on_any_seed_is_refused_or_else_holds_all_removals() {
    let (web, misplace) = (shoot("web", "a", ""), Patch::Merge(json!({"spec": {"seedName": ["a"]}})));
    let garden = with_leftovers(&["a"], std::slice::from_ref(&web)).await;
    let misplace = async || garden.api(&web).patch("web", &PatchParams::default(), &misplace).await;
    assert!(misplace().await.unwrap_err().to_string().contains("spec.seedName"));

    let untyped = r#"[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties"}]"#;
    let loosen = ["patch", "crd", "shoots.core.gardener.cloud", "--type=json", "-p", untyped];
    garden.sandbox.kubectl_ok(loosen).await.unwrap();
    until("the looser schema", async || Ok(misplace().await.map(|_| true)?)).await.unwrap();
    let _levee = garden.start().await;
    garden.expect_event(&web, "Malformed", "spec.seedName").await;
    garden.expect_event(&seed("a"), "Malformed", "Shoot garden-dev/web").await;
    garden.expect("a", &["aws", "idle"]).await;
    garden.delete(&web).await;
    garden.expect("a", &["aws"]).await;
    install_crds(&garden.sandbox, LEVEE, "extensions").await.unwrap();
}
