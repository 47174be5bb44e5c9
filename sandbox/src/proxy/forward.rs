//! Passing requests to the API server and replies back, through the rules.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, channel::mpsc, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::{Client, core::Status};
use serde_json::json;
use tokio::{net::TcpStream, time::Instant};
use tokio_util::sync::DropGuard;

use super::rules::{Fault, Rules, Seen};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// Serves one connection. An error, such as an API server that is down, breaks it.
pub(super) async fn serve(stream: TcpStream, upstream: Client, rules: Arc<Rules>) {
    let service = service_fn(|request: Request<Incoming>| {
        let (upstream, rules) = (upstream.clone(), rules.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            rules.bytes.fetch_add(body.len(), Relaxed);
            let request = Request::from_parts(head, body.into());
            // In its own task, a request lives on when its caller hangs up.
            tokio::spawn(answer(request, upstream, rules)).await?
        }
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn answer(
    mut request: Request<kube::client::Body>,
    upstream: Client,
    rules: Arc<Rules>,
) -> Result<Response<Body>> {
    let seen = Seen { method: request.method().to_string(), path: request.uri().to_string() };
    let watch = seen.is_watch().then(|| rules.open_watch(&seen).drop_guard());
    let rule = rules.admit(&seen);
    let fault = rule.as_ref().map(|rule| (rule.fault, &rule.released));
    match fault {
        Some((Fault::Fail(code), _)) => return failure(code, &seen),
        Some((Fault::HoldRequest, released)) => released.cancelled().await,
        _ => {}
    }
    request.headers_mut().remove(header::HOST);
    let (mut head, body) = upstream.send(request).await?.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    let counted = rules.clone();
    let body = body.map_frame(move |frame| {
        counted.bytes.fetch_add(frame.data_ref().map_or(0, Bytes::len), Relaxed);
        frame
    });
    let body = body.map_err(Into::into).boxed_unsync();
    let body = match watch {
        Some(open) => watch_body(body, seen, open, rules),
        None => whole(body.collect().await?.to_bytes()),
    };
    match fault {
        Some((Fault::DropReply, _)) => bail!("the reply is dropped"),
        Some((Fault::HoldReply, released)) => released.cancelled().await,
        _ => {}
    }
    Ok(Response::from_parts(head, body))
}

fn watch_body(body: Body, watch: Seen, open: DropGuard, rules: Arc<Rules>) -> Body {
    // Reading on while bytes are held back keeps the API server from dropping a slow watcher, and dates each
    // frame by its arrival, so that delays do not add up. `None` is the end, which is held back too.
    let (queue, frames) = mpsc::unbounded();
    let arrivals = BodyStream::new(body).map(Some).chain(stream::iter([None]));
    let read = arrivals.map(|frame| Ok((Instant::now(), frame))).forward(queue);
    tokio::spawn(open.token().clone().run_until_cancelled_owned(read));

    let frames = stream::unfold((frames, watch, open, rules), |(mut frames, watch, open, rules)| async {
        let next = async {
            let (arrived, frame) = frames.next().await?;
            rules.clear(&watch, arrived).await;
            frame
        };
        let frame = tokio::select! {
            biased;
            () = open.token().cancelled() => Err(anyhow!("the watch is closed")),
            frame = next => frame?,
        };
        Some((frame, (frames, watch, open, rules)))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn failure(code: u16, request: &Seen) -> Result<Response<Body>> {
    let http_status = StatusCode::from_u16(code)?;
    let reason = match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        504 => "Timeout".to_owned(),
        _ => http_status.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let status = Status::failure("injected by the sandbox's proxy", &reason).with_code(code);
    let (http_status, body) = if code == 410 && request.is_watch() {
        (StatusCode::OK, json!({"type": "ERROR", "object": status}))
    } else {
        (http_status, json!(status))
    };
    let response = Response::builder().status(http_status).header(header::CONTENT_TYPE, "application/json");
    Ok(response.body(whole(format!("{body}\n").into()))?)
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}
