//! Each kind of change brings a reconcile to the Seeds that it concerns, and to no other.

use levee_sandbox::{Levee, proxy::Requests};
use serde_json::{Value, json};

use super::{
    fixtures::*,
    garden::{Garden, reconciles},
};

/// The Seeds `a` and `b` with `aws` on each, and levee with no reconcile pending.
async fn settled(others: &[Value]) -> (Garden, Levee) {
    let garden = Garden::with(&[seed("a"), seed("b")]).await;
    let guarded = |object: Value| match object["kind"] == "ControllerRegistration" {
        true => object.meta(json!({"finalizers": [FINALIZER]})),
        false => object,
    };
    let aws = [provider("aws").with(deployed_by("chart")), deployment("chart", &[])];
    for object in aws.iter().chain(others) {
        garden.add(&guarded(object.clone())).await;
    }
    let levee = garden.start().await;
    for seed in ["a", "b"] {
        garden.installation("aws", seed, |_| true).await;
    }
    let levee = garden.settle(levee).await;
    (garden, levee)
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn heartbeat() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

#[tokio::test]
async fn a_seeds_version_is_renewed_by_its_spec_and_metadata_but_not_by_its_status() {
    let (garden, levee) = settled(&[serving("Network", "calico")]).await;
    let before = garden.installation("aws", "a", |_| true).await;
    garden.edit(&seed("a"), heartbeat()).await;
    garden.add(&seed("c")).await;
    garden.expect("c", &["aws"]).await;
    assert_eq!(reconciles(&levee, "a").len(), 1);
    // Nor does a reconcile that has another cause copy the heartbeat's version.
    garden.add(&shoot("s", "a", "calico")).await;
    garden.expect("a", &["aws", "calico"]).await;
    assert_eq!(garden.installation("aws", "a", |_| true).await, before);

    for patch in [
        spec(json!({"zones": ["1"], "size": 2})),
        json!({"metadata": {"labels": {"stage": "dev"}}}),
        json!({"metadata": {"annotations": {"note": "x"}}}),
    ] {
        let renewed = garden.expect_renewal(&seed("a"), patch, "a", "seedRef").await;
        assert_eq!(renewed["metadata"]["labels"], before["metadata"]["labels"]);
    }
    assert_eq!(reconciles(&levee, "b").len(), 1);
}

#[tokio::test]
async fn a_registration_concerns_every_seed_as_it_comes_changes_and_goes() {
    let (garden, _levee) = settled(&[]).await;
    let extra = by_policy("extra", "Always");
    garden.add(&extra).await;
    garden.expect("a", &["aws", "extra"]).await;
    garden.expect("b", &["aws", "extra"]).await;
    garden.edit(&extra, spec(json!({"deployment": {"policy": "OnDemand"}}))).await;
    garden.expect("a", &["aws"]).await;
    garden.expect("b", &["aws"]).await;

    // It is installed nowhere, and its very existence makes another one wanted.
    let served = json!({"kind": "Extension", "type": "audit", "autoEnable": ["seed"]});
    let nowhere = json!({"seedSelector": {"matchLabels": {"no": "seed"}}});
    let enabler = registration("enabler", &[]).spec(json!({"resources": [served], "deployment": nowhere}));
    garden.add(&enabler.clone().terminating(HOLD)).await;
    garden.add(&serving("Extension", "audit")).await;
    garden.expect("a", &["audit", "aws"]).await;
    garden.edit(&enabler, json!({"metadata": {"finalizers": null}})).await;
    garden.expect("a", &["aws"]).await;
}

#[tokio::test]
async fn deployments_and_their_resources_count_only_while_something_refers_to_them() {
    let label = json!({"labels": {"gardener.cloud/role": "resource-reference"}});
    let (secret, settings) = (resource("Secret", "token").meta(label), resource("ConfigMap", "settings"));
    let (garden, levee) = settled(&[secret.clone(), settings.clone()]).await;
    let chart = deployment("chart", &[("Secret", "token"), ("ConfigMap", "settings")]);
    let touch = |value: &str| json!({"metadata": {"annotations": {"touched": value}}});

    garden.add(&deployment("unused", &[("Secret", "token")])).await;
    garden.edit(&secret, touch("unused")).await;
    garden.add(&resource("ConfigMap", "token")).await;
    garden.expect_renewal(&seed("b"), touch("later"), "b", "seedRef").await;
    assert_eq!(reconciles(&levee, "a").len(), 1);

    garden.expect_renewal(&chart, json!({"resources": chart["resources"]}), "a", "deploymentRef").await;
    garden.expect_renewal(&secret, touch("used"), "b", "resourceRefs/0").await;
    garden.expect_renewal(&settings, touch("used"), "a", "resourceRefs/1").await;
    garden.delete(&secret).await;
    garden.expect_event(&seed("a"), "MissingObject", "refers to Secret garden/token").await;

    garden.edit(&provider("aws"), spec(json!({"deployment": null}))).await;
    let bare = garden.installation("aws", "a", |it| it["spec"].get("deploymentRef").is_none()).await;
    assert!(
        bare["spec"].get("resourceRefs").is_none()
            && bare["metadata"]["labels"].get("deployment-hash").is_none()
    );
}

#[tokio::test]
async fn backups_concern_their_old_and_new_seed_and_the_seeds_of_a_buckets_entries() {
    let kinds = [("Bucket", "s3"), ("Bucket", "gcs"), ("Entry", "s3"), ("Entry", "gcs")];
    let named = |(kind, name): (&str, &str)| {
        registration(&format!("{name}-{}", kind.to_lowercase()), &[&format!("Backup{kind}/{name}")])
    };
    let (garden, _levee) = settled(&kinds.map(named)).await;
    let (first, inside) = (bucket("first", "a", "s3"), entry("inside", "b", "first"));
    garden.add(&inside).await;
    garden.add(&first).await;
    garden.expect("a", &["aws", "s3-bucket"]).await;
    garden.expect("b", &["aws", "s3-entry"]).await;
    garden.edit(&first, spec(json!({"provider": {"type": "gcs"}}))).await;
    garden.expect("a", &["aws", "gcs-bucket"]).await;
    garden.expect("b", &["aws", "gcs-entry"]).await;
    garden.edit(&first, spec(json!({"seedName": "b"}))).await;
    garden.expect("a", &["aws"]).await;
    garden.expect("b", &["aws", "gcs-bucket", "gcs-entry"]).await;
    garden.edit(&inside, spec(json!({"seedName": "a"}))).await;
    garden.expect("a", &["aws", "gcs-entry"]).await;
    garden.expect("b", &["aws", "gcs-bucket"]).await;

    garden.add(&bucket("second", "", "s3")).await;
    garden.edit(&inside, spec(json!({"bucketName": "second"}))).await;
    garden.expect("a", &["aws", "s3-entry"]).await;
    garden.delete(&inside).await;
    garden.expect("a", &["aws"]).await;
    garden.add(&entry("later", "a", "first")).await;
    garden.expect("a", &["aws", "gcs-entry"]).await;
    garden.delete(&first).await;
    garden.expect("a", &["aws"]).await;
    garden.expect("b", &["aws"]).await;
}

#[tokio::test]
async fn a_shoots_needs_concern_its_own_seed_and_its_heartbeat_concerns_none() {
    let kinds = [
        ("Network", "calico"),
        ("OperatingSystemConfig", "flatcar"),
        ("Extension", "audit"),
        ("DNSRecord", "bind"),
    ];
    let quiet =
        [shoot("quiet", "b", ""), shoot("managed-seed", "b", "").meta(json!({"namespace": "garden"}))];
    let others = [&kinds.map(|(kind, name)| serving(kind, name))[..], &quiet, &[provider("gcp")]].concat();
    let (garden, levee) = settled(&others).await;
    for shoot in &quiet {
        garden.edit(shoot, heartbeat()).await;
        garden.edit(shoot, spec(json!({"kubernetes": {"version": "1.34.0"}}))).await;
    }

    let busy = shoot("busy", "a", "calico");
    garden.add(&busy).await;
    garden.expect("a", &["aws", "calico"]).await;
    for (change, expected) in [
        (json!({"networking": {"type": null}}), &["aws"][..]),
        (json!({"provider": {"type": "gcp"}}), &["aws", "gcp"]),
        (
            json!({"provider": {"workers": [{"machine": {"image": {"name": "flatcar"}}}]}}),
            &["aws", "gcp", "flatcar"],
        ),
        (json!({"extensions": [{"type": "audit"}]}), &["aws", "gcp", "flatcar", "audit"]),
        (
            json!({"dns": {"providers": [{"type": "bind", "primary": true}]}}),
            &["aws", "gcp", "flatcar", "audit", "bind"],
        ),
    ] {
        garden.edit(&busy, spec(change)).await;
        garden.expect("a", expected).await;
    }
    garden.delete(&busy).await;
    garden.expect("a", &["aws"]).await;
    assert_eq!(reconciles(&levee, "b").len(), 1);
}

#[tokio::test]
async fn a_migrating_shoot_keeps_its_extensions_on_the_source_until_its_status_moves() {
    let (garden, _levee) = settled(&[serving("Network", "calico"), serving("Extension", "probe")]).await;
    let mover = shoot("mover", "a", "calico").with(json!({"status": {"seedName": "a"}}));
    garden.add(&mover).await;
    garden.expect("a", &["aws", "calico"]).await;
    garden.edit(&mover, spec(json!({"seedName": "b"}))).await;
    garden.expect("b", &["aws", "calico"]).await;
    garden.edit(&mover, spec(json!({"extensions": [{"type": "probe"}]}))).await;
    garden.expect("a", &["aws", "calico", "probe"]).await;
    assert_eq!(garden.proxy.count(Requests::any().method("DELETE")), 0);

    garden.edit(&mover, json!({"status": {"seedName": "b"}})).await;
    garden.expect("a", &["aws"]).await;
    garden.expect("b", &["aws", "calico", "probe"]).await;
}

#[tokio::test]
async fn an_installation_concerns_its_seed_when_it_comes_goes_drifts_or_stops_being_required() {
    let held = installation("idle", "a").required();
    let (garden, levee) = settled(&[registration("idle", &[]), held.clone()]).await;
    let aws = garden.installation("aws", "b", |_| true).await;
    garden.edit(&aws, heartbeat()).await;
    garden.edit(&held, required("False")).await;
    garden.expect("a", &["aws"]).await;
    assert_eq!(reconciles(&levee, "b").len(), 1);

    let stray = installation("idle", "b");
    garden.add(&stray).await;
    garden.expect_gone(&stray).await;
    garden.edit(&aws, spec(json!({"deploymentRef": {"name": "other"}}))).await;
    garden.installation("aws", "b", |it| it["spec"] == aws["spec"]).await;
    garden.delete(&aws).await;
    garden.installation("aws", "b", |it| it["metadata"]["uid"] != aws["metadata"]["uid"]).await;
}

#[tokio::test]
async fn domain_secrets_concern_their_seed_and_no_credentials_are_read() {
    let providers = ["inner", "outer", "own"].map(|name| serving("DNSRecord", name));
    let web = shoot("web", "a", "").spec(json!({"dns": {"domain": "web.example.org"}}));
    let (garden, levee) = settled(&[&providers[..], &[web]].concat()).await;
    let (inner, outer) = (
        domain_secret("a", "internal", "inner", "x.org"),
        domain_secret("a", "default", "outer", "example.org"),
    );
    garden.add(&inner).await;
    garden.add(&outer).await;
    garden.expect("a", &["aws", "inner", "outer"]).await;
    garden
        .edit(&outer, json!({"metadata": {"annotations": {"dns.gardener.cloud/domain": "example.net"}}}))
        .await;
    garden.expect("a", &["aws", "inner"]).await;
    garden.delete(&inner).await;
    garden.expect("a", &["aws"]).await;
    let credentials = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "garden", "name": "absent"});
    let own = json!({"type": "own", "domain": "x.org", "credentialsRef": credentials});
    garden.edit(&seed("a"), spec(json!({"dns": {"internal": own}}))).await;
    garden.expect("a", &["aws", "own"]).await;
    assert_eq!(reconciles(&levee, "b").len(), 1);

    // Both lists of Secrets together are smaller than the data of one Secret in either.
    const DATA: usize = 100_000;
    let data = json!({"stringData": {"key": "x".repeat(DATA)}});
    garden.edit(&outer, data.clone()).await;
    garden.add(&resource("Secret", "large").with(data)).await;
    let listed_bytes = async || {
        let metrics =
            garden.sandbox.client().request_text(http::Request::get("/metrics").body(vec![]).unwrap()).await;
        let labels = [("resource", "secrets"), ("verb", "LIST")];
        levee_sandbox::metrics::sum(&metrics.unwrap(), "apiserver_response_sizes_sum", &labels).unwrap()
    };
    let before = listed_bytes().await;
    let _levee = garden.settle(levee).await;
    let listed = listed_bytes().await - before;
    assert!(0.0 < listed && listed < DATA as f64, "{listed} bytes");
    assert_eq!(garden.proxy.count(Requests::any().path("/secrets/")), 0);
    assert_eq!(garden.proxy.count(Requests::any().path("fieldSelector")), 0);
}
