//! Sends a GET to a pod's own IP, as a kubelet's probe does. It follows no redirect, uses no proxy and
//! resolves no name, so whoever writes a budget can reach only that budget's pods.

use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    budgets::{api::gate::Port, replica::io::GateCall},
    runtime::{client::within, crypto, discovery::PODS, text::clip},
};

const LIMIT: Duration = Duration::from_secs(2);
/// A no whose body stalls is still a no, and is quoted as far as it came.
const BODY_PAUSE: Duration = Duration::from_millis(250);
/// Of the body, for the refusal.
const QUOTED_BYTES: usize = 200;
/// Of the status line and the headers. hyper allows no less.
const HEAD_BYTES: usize = 8192;

/// The error ends the sentence "the pod's gate ...".
pub async fn ask(client: &Client, call: &GateCall) -> Result<(), String> {
    let pods = PODS.preferred().api(client, &call.pod.namespace);
    let pod = within(LIMIT, pods.get::<Pod>(&call.pod.name)).await.map_err(anyhow::Error::from);
    let address = pod.and_then(|pod| address(&pod.unwrap_or_default(), call));
    let address = address.map_err(|cause| format!("cannot be called: {}", clip(&cause.to_string(), 300)))?;
    match timeout(LIMIT, get(address, call)).await {
        Ok(Ok(None)) => Ok(()),
        Ok(Ok(Some(no))) => Err(format!("answered {no}")),
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => Err(format!("did not answer within {LIMIT:?}")),
    }
}

/// Why a call has failed. A mesh's proxy accepts the connection, and then drops it.
fn describe(error: &anyhow::Error) -> String {
    let cause = clip(&error.root_cause().to_string(), 200);
    let io = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>());
    let is_dropped = error.downcast_ref::<hyper::Error>().is_some_and(|error| !error.is_parse())
        || io.is_some_and(|error| {
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof)
        });
    let what = if error.is::<hyper::Error>() { "gave no valid answer" } else { "cannot be reached" };
    let hint = if is_dropped {
        "; if a mesh requires mutual TLS here, exempt the gate's port from that"
    } else {
        ""
    };
    format!("{what}: {cause}{hint}")
}

fn address(pod: &Pod, call: &GateCall) -> Result<SocketAddr> {
    ensure!(pod.metadata.uid.as_deref() == Some(&*call.uid), "the pod is gone");
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure!(spec.host_network != Some(true), "the pod is on its node's network");
    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
    let ip = ip.context("the pod has no IP")?.to_canonical();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    ensure!(!(is_link_local || ip.is_unspecified() || ip.is_multicast()), "{ip} is no pod's IP");
    let port = match &call.gate.port {
        Port::Number(port) => *port,
        Port::Name(name) => {
            let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
            let mut ports = containers.flat_map(|container| &container.ports).flatten();
            let Some(port) = ports.find(|port| port.name.as_ref() == Some(name)) else {
                bail!("the pod has no port named {name}");
            };
            port.container_port.try_into()?
        }
    };
    Ok((ip, port).into())
}

/// `None` for a yes, or else the status and the start of the body.
async fn get(address: SocketAddr, call: &GateCall) -> Result<Option<String>> {
    let caller: String =
        call.caller.chars().take(512).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let request = Request::get(call.gate.path.as_str())
        .header(header::HOST, address.to_string())
        .header(header::USER_AGENT, concat!("levee/", env!("CARGO_PKG_VERSION")))
        .header(header::CONNECTION, "close")
        .header("Levee-Operation", call.operation.name())
        .header("Levee-Caller", caller.as_bytes())
        .body(Empty::new())?;
    let stream = TcpStream::connect(address).await?;
    if !call.gate.tls {
        return exchange(stream, request).await;
    }
    let connector = TlsConnector::from(Arc::new(crypto::unverified_client()?));
    exchange(connector.connect(address.ip().into(), stream).await?, request).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Option<String>> {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(HEAD_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    let answer = async {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(None);
        }
        let mut start = Vec::new();
        while start.len() < QUOTED_BYTES
            && let Ok(Some(Ok(frame))) = timeout(BODY_PAUSE, body.frame()).await
        {
            start.extend(frame.data_ref().into_iter().flatten());
        }
        Ok(Some(format!(
            "{} \"{}\"",
            head.status.as_u16(),
            clip(String::from_utf8_lossy(&start).trim(), QUOTED_BYTES)
        )))
    };
    // The connection's own end, or its error, shows in the answer.
    let drive = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        budgets::api::{Operation, gate::Gate},
        runtime::meta::Key,
    };

    #[tokio::test]
    async fn a_dropped_connection_names_the_cure_for_a_mesh() {
        let (ours, mut theirs) = tokio::io::duplex(1024);
        let drop_it = async move { tokio::io::AsyncReadExt::read_u8(&mut theirs).await };
        let (answer, _) = tokio::join!(exchange(ours, Request::new(Empty::new())), drop_it);
        assert!(describe(&answer.unwrap_err()).contains("exempt the gate's port"));
        assert!(!describe(&std::io::Error::from(ErrorKind::ConnectionRefused).into()).contains("mesh"));
    }

    #[test]
    fn only_an_ordinary_ip_of_the_very_pod_is_an_address() {
        let gate = Gate::parse("http://:admin/").unwrap();
        let call = GateCall {
            pod: Key::default(),
            uid: "u".into(),
            gate,
            operation: Operation::Evict,
            caller: "".into(),
        };
        let of = |uid: &str, ip: &str, host_network: bool| {
            let spec = json!({"hostNetwork": host_network, "containers": [{"ports": [{"name": "admin", "containerPort": 81}]}]});
            let pod = serde_json::from_value(
                json!({"metadata": {"uid": uid}, "spec": spec, "status": {"podIP": ip}}),
            );
            address(&pod.unwrap(), &call).map(|address| address.to_string()).ok()
        };
        assert_eq!(of("u", "10.0.0.1", false).as_deref(), Some("10.0.0.1:81"));
        assert_eq!([of("other", "10.0.0.1", false), of("u", "10.0.0.1", true)], [None, None]);
        for ip in ["", "example.com", "0.0.0.0", "169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "224.0.0.1"]
        {
            assert_eq!(of("u", ip, false), None, "{ip}");
        }
    }
}
