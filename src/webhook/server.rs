//! Accepts TLS connections and serves HTTP/1.1 and HTTP/2 on them.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, response::Response};
use futures::TryFutureExt;
use http::{HeaderValue, Version, header::CONNECTION};
use hyper::{body::Incoming, service::Service};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, warn};

use super::connections::{Connection, Connections};
use crate::runtime::Context;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// No review outlasts the webhook's timeout.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// Through a Service each concurrent review has a connection of its own. The usual backlog of 128
/// would drop some in a burst, and each would be sent again only after a second.
pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

#[derive(Clone)]
pub struct Server {
    acceptor: TlsAcceptor,
    router: Router,
    /// Callers are told not to reuse their connections, but are still served.
    leaving: CancellationToken,
    /// Managed clusters call through agent pods, which a drain evicts. A young connection is less likely to lead
    /// through one that has gone.
    connection_age: Duration,
    closed: CancellationToken,
    tasks: TaskTracker,
    handshakes: Counter,
    failed_handshakes: Counter,
}

impl Server {
    pub(super) fn start(
        context: &Context,
        listener: TcpListener,
        acceptor: TlsAcceptor,
        router: Router,
        max_connections: usize,
        connection_age: Duration,
    ) -> Self {
        let server = Self {
            acceptor,
            router,
            leaving: CancellationToken::new(),
            connection_age,
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
            handshakes: context.metrics.add("tls_handshakes", "TLS handshakes begun"),
            failed_handshakes: context.metrics.add("tls_handshakes_failed", "TLS handshakes that failed"),
        };
        let open: Gauge = context.metrics.add("webhook_connections", "Open connections to the webhook");
        let tasks = server.tasks.clone();
        context.metrics.on_scrape(move || _ = open.set(tasks.len() as i64));
        let accept = server.clone().accept(listener, Connections::new(max_connections));
        context.supervisor.spawn_finite("webhook-listener", accept);
        server
    }

    /// Keeps serving for `delay`, while the Service stops sending callers here, then finishes the
    /// reviews in progress.
    pub async fn drain(self, delay: Duration) {
        self.leaving.cancel();
        tokio::time::sleep(delay).await;
        self.closed.cancel();
        if tokio::time::timeout(DRAIN_LIMIT, self.tasks.wait()).await.is_err() {
            warn!(connections = self.tasks.len(), "closing connections that did not drain");
        }
    }

    async fn accept(self, listener: TcpListener, mut connections: Connections) {
        while let Some(accepted) = self.closed.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((socket, _)) => {
                    if let Some(connection) = connections.admit() {
                        self.tasks.spawn(self.clone().attend(socket, connection));
                    }
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        self.tasks.close();
    }

    async fn attend(self, socket: TcpStream, connection: Arc<Connection>) {
        tokio::select! {
            () = connection.unwanted() => {}
            _ = self.converse(socket, &connection).inspect_err(|error| debug!(%error, "connection failed")) => {}
        }
    }

    async fn converse(&self, socket: TcpStream, connection: &Arc<Connection>) -> Result<(), axum::BoxError> {
        socket.set_nodelay(true)?;
        self.handshakes.inc();
        let handshake = tokio::time::timeout(HANDSHAKE_LIMIT, self.acceptor.accept(socket)).await;
        let handshake = handshake.unwrap_or_else(|late| Err(late.into()));
        let stream = handshake.inspect_err(|_| _ = self.failed_handshakes.inc())?;

        let router = TowerToHyperService::new(self.router.clone());
        let (connection, leaving) = (connection.clone(), self.leaving.clone());
        let too_old = Instant::now() + self.connection_age;
        let service = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(connection.clone());
            let (leaving, version) = (leaving.clone(), request.version());
            router.call(request).map_ok(move |mut response: Response| {
                // HTTP/1.1 has no safe way to close an idle connection: the caller may be writing.
                if (leaving.is_cancelled() || Instant::now() >= too_old) && version == Version::HTTP_11 {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(64 * 1024);
        http.http2().max_concurrent_streams(256);
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        if let Some(ended) = self.closed.run_until_cancelled(serving.as_mut()).await {
            return ended;
        }
        serving.as_mut().graceful_shutdown();
        serving.await
    }
}
