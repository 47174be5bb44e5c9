//! Replicas agree on one CA and one leader, and the leader keeps the webhook configuration.

use anyhow::ensure;
use futures::future::try_join_all;
use kube::api::{DeleteParams, Patch, PatchParams};
use levee_sandbox::{Levee, Proxy, Requests, Signal, pki::Authority, until};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::installation::*;

/// Each replica here has a URL of its own, so the configuration shows which one acts as the leader.
async fn wait_registered(installation: &Installation, levee: &Levee) {
    let server = format!("https://{}/", levee.webhook_addr());
    let registered = async || {
        let entries = installation.entries().await?;
        Ok(entries[0].client_config.url.as_ref().is_some_and(|url| url.starts_with(&server)))
    };
    until("the leader to register itself", registered).await.unwrap();
}

#[tokio::test]
async fn replicas_that_start_together_share_one_ca_and_one_leader() {
    let installation = Installation::shared("together").await;
    let proxy = Proxy::start(&installation.sandbox).unwrap();
    let creations = || ["/secrets", "/leases"].map(|path| Requests::any().method("POST").path(path));
    let builder = installation.replica().kubeconfig(proxy.kubeconfig()).args(["--lease-duration", "10m"]);
    // All three find no Secret, and each makes a CA of its own.
    let [secret, lease] = creations();
    let held_secrets = proxy.hold_requests(secret);
    let replicas = try_join_all([(); 3].map(|()| builder.clone().spawn())).await.unwrap();
    until("three Secrets to be on their way", async || Ok(held_secrets.hits() == 3)).await.unwrap();
    let held_leases = proxy.hold_requests(lease);
    held_secrets.release();
    until("three Leases to be on their way", async || Ok(held_leases.hits() == 3)).await.unwrap();
    held_leases.release();

    let (mut leaders, mut served) = (0, Vec::new());
    for levee in &replicas {
        levee.wait_ready().await.unwrap();
        leaders += u32::from(levee.is_leader().await.unwrap());
        let https = installation.https(levee.webhook_addr()).await.unwrap();
        served.push(admits(&https, &review()).await.unwrap().peer_certificate);
    }
    served.dedup();
    assert_eq!((leaders, served.len()), (1, 1));
    let bundle = installation.ca_bundle().await.unwrap();
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 1);
    assert_eq!(bundle, installation.secret_part("ca.crt").await.unwrap());
}

#[tokio::test]
async fn sigterm_hands_the_lease_over_at_once_and_finishes_reviews() {
    let installation = Installation::shared("sigterm").await;
    // Neither the lease nor the delay can run out during this test.
    let (first, https) = installation.start(&["--lease-duration", "1h", "--shutdown-delay", "1h"]).await;
    let (second, second_https) = installation.start(&["--lease-duration", "1h"]).await;
    assert!(first.is_leader().await.unwrap() && !second.is_leader().await.unwrap());

    first.signal(Signal::Term).unwrap();
    wait_registered(&installation, &second).await;
    assert!(!first.is_ready().await && !first.is_leader().await.unwrap());
    assert_eq!(admits(&https, &review()).await.unwrap().headers["connection"], "close");

    let body = review().to_string();
    let mut under_way = begin_post(&second_https, "", body.len()).await;
    second.signal(Signal::Term).unwrap();
    let closed = async || Ok(TcpStream::connect(second.webhook_addr()).await.is_err());
    until("the port to close", closed).await.unwrap();
    under_way.write_all(body.as_bytes()).await.unwrap();
    assert!(read_until_closed(&mut under_way).await.contains(r#""allowed":true"#));
    until("levee to exit", async || Ok(!second.is_running())).await.unwrap();
    assert!(second.exit_status().unwrap().success());
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_writes_nothing_more() {
    let installation = Installation::shared("frozen").await;
    let proxy = Proxy::start(&installation.sandbox).unwrap();
    let old = installation.replica().kubeconfig(proxy.kubeconfig()).args(["--lease-duration", "4s"]);
    let old = old.start().await.unwrap();
    old.signal(Signal::Stop).unwrap();
    let (new, _) = installation.start(&["--lease-duration", "1h"]).await;
    wait_registered(&installation, &new).await;

    // It wakes to a configuration that is not what it wants, and cannot learn who holds the Lease.
    let writes = || proxy.count(Requests::writes().path("webhookconfigurations"));
    let before = writes();
    let unanswered = proxy.hold_requests(Requests::any().path("/leases"));
    old.signal(Signal::Cont).unwrap();
    until("two tries at the Lease", async || Ok(unanswered.hits() >= 2)).await.unwrap();
    assert!(!old.is_leader().await.unwrap() && new.is_leader().await.unwrap());
    assert_eq!(writes(), before);
}

#[tokio::test]
async fn the_leader_repairs_its_configuration() {
    let installation = Installation::shared("repairs").await;
    let (_levee, https) = installation.start(&[]).await;
    let (api, intact) = (installation.configurations(), installation.entries().await.unwrap());
    let repaired = async || {
        ensure!(installation.entries().await? == intact, "the entries differ");
        Ok(true)
    };
    let foreign = k8s_openapi::ByteString(Authority::new("foreign").unwrap().pem().into());
    for (path, value) in [
        ("/webhooks/0/failurePolicy", json!("Ignore")),
        ("/webhooks/1/objectSelector", json!({"matchLabels": {"no": "pod"}})),
        ("/webhooks/0/clientConfig/caBundle", json!(foreign)),
        ("/webhooks/2/clientConfig/caBundle", json!("")),
        ("/webhooks", json!([])),
    ] {
        let patch = serde_json::from_value(json!([{"op": "replace", "path": path, "value": value}])).unwrap();
        let edited = api.patch(installation.name, &PatchParams::default(), &Patch::<()>::Json(patch)).await;
        assert_ne!(edited.unwrap().webhooks.as_ref(), Some(&intact));
        until(&format!("{path} to be repaired"), repaired).await.unwrap();
    }
    api.delete(installation.name, &DeleteParams::default()).await.unwrap();
    until("the configuration to come back", repaired).await.unwrap();
    admits(&https, &review()).await.unwrap();
}

#[tokio::test]
async fn a_deleted_secret_comes_back_and_an_emptied_one_starts_afresh() {
    let installation = Installation::shared("secret").await;
    let (levee, https) = installation.start(&[]).await;
    let (secrets, name) = (installation.secrets(), installation.secret_name());
    let data = secrets.get(&name).await.unwrap().data;
    secrets.delete(&name, &DeleteParams::default()).await.unwrap();
    until("the Secret to come back", async || Ok(secrets.get(&name).await?.data == data)).await.unwrap();
    admits(&https, &review()).await.unwrap();

    let old_ca = installation.ca_bundle().await.unwrap();
    let emptied = Patch::Merge(json!({"data": {"ca.crt": ""}}));
    secrets.patch(&name, &PatchParams::default(), &emptied).await.unwrap();
    until("a new CA alone to be trusted and used", async || {
        ensure!(!installation.ca_bundle().await?.contains(&old_ca), "the old CA is trusted");
        admits(&installation.https(levee.webhook_addr()).await?, &review()).await.map(|_| true)
    })
    .await
    .unwrap();
}
