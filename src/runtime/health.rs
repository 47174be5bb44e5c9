//! Readiness, and the plain HTTP port that serves `/metrics`, `/healthz` and `/readyz`.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use axum::{Router, routing::get, serve::Listener};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::AbortHandle};
use tracing::info;

use super::{metrics::Metrics, supervisor::Supervisor, worker::Worker};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_CONNECTIONS: usize = 64;

static SCRAPES: Worker = Worker::new();

/// What this replica still waits for. Once ready it stays so until shutdown: a replica in trouble
/// answers 429, which a drain waits on, while a Service with no endpoint gives 500, which ends one.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeSet<&'static str>>>);

impl Readiness {
    /// Call this during start-up, and [`Self::done`] with the same text later.
    pub fn wait_for(&self, what: &'static str) {
        self.0.lock().insert(what);
    }

    pub fn done(&self, what: &'static str) {
        let mut waiting = self.0.lock();
        if waiting.remove(what) && waiting.is_empty() {
            info!("ready");
        }
    }

    fn report(&self) -> (StatusCode, String) {
        match Vec::from_iter(self.0.lock().iter().copied()).join(", ") {
            waiting if waiting.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
            waiting => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {waiting}\n")),
        }
    }
}

fn liveness(supervisor: &Supervisor) -> (StatusCode, String) {
    match supervisor.dead().join(", ") {
        dead if dead.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        dead => (StatusCode::SERVICE_UNAVAILABLE, format!("dead tasks: {dead}\n")),
    }
}

/// Never ends. The oldest connection makes room for a new one, so that callers of this port can
/// neither fail a probe nor use up the file descriptors that reviews need.
pub async fn serve(
    mut listener: TcpListener,
    metrics: Metrics,
    readiness: Readiness,
    supervisor: Supervisor,
) {
    let service = TowerToHyperService::new(routes(metrics, readiness, supervisor));
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let serving = http1::Builder::new()
            .max_buf_size(16 * 1024)
            .serve_connection(TokioIo::new(socket), service.clone());
        open.push_back(tokio::spawn(serving).abort_handle());
    }
}

fn routes(metrics: Metrics, readiness: Readiness, supervisor: Supervisor) -> Router {
    let scrape = move || async move {
        // The text for thousands of budgets takes too long to make on a thread that answers reviews.
        let Some(Ok(text)) = SCRAPES.run(move || metrics.encode()).await else {
            return Err(StatusCode::INTERNAL_SERVER_ERROR);
        };
        Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(move || async move { liveness(&supervisor) }))
        .route("/readyz", get(move || async move { readiness.report() }))
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use hyper::service::Service;

    use super::*;

    #[tokio::test]
    async fn healthz_names_a_dead_task() {
        let supervisor = Supervisor::default();
        let service =
            TowerToHyperService::new(routes(Metrics::new(), Readiness::default(), supervisor.clone()));
        let healthz = async || {
            let reply =
                service.call(http::Request::get("/healthz").body(Body::empty()).unwrap()).await.unwrap();
            (reply.status().as_u16(), to_bytes(reply.into_body(), 1024).await.unwrap())
        };
        assert_eq!(healthz().await, (200, "ok\n".into()));
        supervisor.spawn_finite("election", async { panic!("on purpose") }).await.unwrap();
        assert_eq!(healthz().await, (503, "dead tasks: election\n".into()));
    }
}
