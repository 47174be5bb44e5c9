//! Who may connect, and what slow or idle callers can cost.

use levee_sandbox::{Sandbox, pki::Authority, until};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::installation::*;

#[tokio::test]
async fn a_caller_that_also_offers_p384_gets_the_cheaper_key_exchange() {
    let (_levee, https) = Installation::shared("curves").await.start(&[]).await;
    let stream = https.connect().await.unwrap();
    let group = stream.get_ref().1.negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name(), rustls::NamedGroup::X25519);
}

#[tokio::test]
async fn idle_and_slow_connections_make_room_for_reviews() {
    let installation = Installation::shared("crowd").await;
    let (levee, https) = installation.start(&["--webhook-max-connections", "12"]).await;
    let (mut silent, mut secured) = (Vec::new(), Vec::new());
    for _ in 0..10 {
        silent.push(TcpStream::connect(levee.webhook_addr()).await.unwrap());
        let mut half_a_head = https.connect().await.unwrap();
        half_a_head.write_all(b"POST /validate/pods HTTP/1.1\r\nHo").await.unwrap();
        secured.extend([https.connect().await.unwrap(), half_a_head, begin_post(&https, "", 1000).await]);
        admits(&https, &review()).await.unwrap();
    }
    // Left alone, this one would stay open for two minutes.
    assert_eq!(read_until_closed(&mut secured[0]).await, "");
    let bounded = async || Ok((1.0..=12.0).contains(&levee.metric("levee_webhook_connections", &[]).await?));
    until("the connections to be bounded", bounded).await.unwrap();

    let mut scrapers = Vec::new();
    for _ in 0..100 {
        scrapers.push(TcpStream::connect(levee.metrics_addr()).await.unwrap());
    }
    assert!(levee.is_ready().await);
    assert_eq!(read_until_closed(&mut scrapers[0]).await, "");
}

#[tokio::test]
async fn stalled_bodies_make_room_for_reviews() {
    let (_levee, https) = Installation::shared("stalled").await.start(&[]).await;
    // Together they are more than the 48 MiB that arriving bodies may hold.
    let part = vec![b' '; 13 << 20];
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let mut stream = begin_post(&https, "", part.len() + 1).await;
        stream.write_all(&part).await.unwrap();
        stream.flush().await.unwrap();
        stalled.push(stream);
        admits(&https, &review()).await.unwrap();
    }
    let answer = read_until_closed(&mut stalled[0]).await;
    assert!(answer.contains("had to make room"), "{answer}");
    admits(&https, &review()).await.unwrap();
}

#[tokio::test]
async fn a_client_ca_lets_in_the_api_server_and_no_stranger() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new("callers").unwrap());
    let identity = authority.issue(&["kube-apiserver"]).unwrap();
    let user = json!({
        "client-certificate": write(dir.path(), "client.crt", &identity.cert_pem),
        "client-key": write(dir.path(), "client.key", &identity.key_pem),
    });
    let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]});
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ValidatingAdmissionWebhook", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": write(dir.path(), "webhooks.kubeconfig", &kubeconfig.to_string()),
        }}],
    });
    let admission = write(dir.path(), "admission.json", &admission.to_string());
    let flag = format!("--admission-control-config-file={}", admission.display());
    let sandbox = Sandbox::builder().api_only().apiserver_arg(flag).start().await.unwrap();
    let guarded = Guarded::create(&sandbox).await;
    let ca = write(dir.path(), "callers.crt", &authority.pem());
    let (levee, https) =
        Installation::named(&sandbox, "levee").start(&["--client-ca", ca.to_str().unwrap()]).await;

    guarded.wait_reviewed().await;
    admits(&https.clone().client_certificate(identity), &review()).await.unwrap();
    let forged = Authority::new("callers").unwrap().issue(&["kube-apiserver"]).unwrap();
    for stranger in [https.clone(), https.client_certificate(forged)] {
        stranger.post(PATH, review().to_string()).await.unwrap_err();
    }
    let counted = async || Ok(levee.metric("levee_tls_handshakes_failed_total", &[]).await? >= 2.0);
    until("the strangers to be counted", counted).await.unwrap();
}

#[tokio::test]
async fn a_caller_is_told_to_leave_a_connection_once_that_is_old() {
    let (_levee, https) = Installation::shared("age").await.start(&["--webhook-connection-age", "1s"]).await;
    let (mut stream, began) = (https.connect().await.unwrap(), std::time::Instant::now());
    let body = review().to_string();
    let request =
        format!("POST {PATH} HTTP/1.1\r\nHost: levee\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let is_told = async || {
        stream.write_all(request.as_bytes()).await?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"}}") {
            anyhow::ensure!(stream.read_buf(&mut answer).await? > 0, "closed with no word");
        }
        Ok(String::from_utf8_lossy(&answer).contains("connection: close"))
    };
    until("the connection to be old", is_told).await.unwrap();
    assert!(began.elapsed().as_millis() > 500);
}
