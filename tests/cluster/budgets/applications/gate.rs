//! An application's gate, served on an address of the test's own sandbox.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Instant,
};

use kube::api::{Patch, PatchParams};
use levee_sandbox::pki::Authority;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    runtime::{Builder, Runtime},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Space;

/// levee gives a gate two seconds, so gates must not wait for a test's one thread, which its scenes share.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub struct Gate {
    pub addr: SocketAddr,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// Written as it is. While it is empty, the gate hangs.
    response: String,
    calls: Vec<Call>,
    open: usize,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    /// The request line and the headers, in lower case.
    pub head: String,
}

impl Gate {
    /// It hangs until it is told what to say.
    pub async fn start(app: &Space) -> Self {
        Self::listen(app.sandbox.free_addr().unwrap(), None).await
    }

    /// With a certificate for another name, from an authority that nobody trusts.
    pub async fn with_tls(app: &Space) -> Self {
        let identity = Authority::new("unknown").unwrap().issue(&["gate.invalid"]).unwrap();
        let chain = vec![CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).unwrap();
        #[expect(deprecated, reason = "ring is the provider that kube uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key);
        Self::listen(app.sandbox.free_addr().unwrap(), Some(Arc::new(config.unwrap()).into())).await
    }

    /// On the same port of another address in the sandbox's range.
    pub async fn neighbour(&self, app: &Space) -> Self {
        let [a, b, c, _] = app.sandbox.ip().octets();
        Self::listen(([a, b, c, 2], self.addr.port()).into(), None).await
    }

    async fn listen(addr: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let listener = RUNTIME.spawn(TcpListener::bind(addr)).await.unwrap().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(stream).await?, &state).await,
                        None => serve(stream, &state).await,
                    }
                });
            }
        });
        Self { addr, state, _server: AbortOnDropHandle::new(server) }
    }

    /// The value of `levee.dev/gate`.
    pub fn url(&self) -> String {
        format!("http://:{}/safe-to-stop", self.addr.port())
    }

    /// A pod spec's patch that names the gate's port `admin`.
    pub fn named_port(&self) -> Value {
        let ports = json!([{"name": "admin", "containerPort": self.addr.port()}]);
        json!({"spec": {"containers": [{"name": "app", "image": levee_sandbox::fixtures::IMAGE, "ports": ports}]}})
    }

    /// Gives these pods the gate's IP.
    pub async fn serve(&self, app: &Space, pods: &[impl AsRef<str>]) {
        let ip = self.addr.ip();
        let patch = Patch::Merge(json!({"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}));
        for pod in pods {
            app.pods().patch_status(pod.as_ref(), &PatchParams::default(), &patch).await.unwrap();
        }
    }

    pub fn say(&self, code: u16, body: &str) {
        self.send(format!("HTTP/1.1 {code} -\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    pub fn send(&self, response: String) {
        self.state.lock().response = response;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    /// How many calls levee has yet to hang up on.
    pub fn open(&self) -> usize {
        self.state.lock().open
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Mutex<State>) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let response = {
        let mut state = state.lock();
        state.calls.push(Call { at: Instant::now(), head: head.to_lowercase() });
        state.open += 1;
        state.response.clone()
    };
    let exchange = async {
        stream.write_all(response.as_bytes()).await?;
        stream.flush().await?;
        stream.fill_buf().await.map(drop)
    };
    let ended = exchange.await;
    state.lock().open -= 1;
    ended
}
