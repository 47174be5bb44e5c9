//! A proxy in front of the API server that delays, refuses and loses what a test tells it to.
//!
//! It speaks plain HTTP/1.1 on loopback and adds no credentials: callers bring their own token.

mod forward;
mod rules;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use kube::Client;

use self::rules::{Fault, Rules};
pub use self::rules::{Requests, Rule, Seen};
use crate::{Sandbox, listener::Listener};

/// Each fault lasts until its [`Rule`] is dropped. Of several on one request, the oldest applies; those on a
/// watch's bytes add to that.
pub struct Proxy {
    listener: Listener,
    rules: Arc<Rules>,
    kubeconfig: PathBuf,
}

impl Proxy {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let mut config = sandbox.config();
        config.auth_info.token = None;
        let upstream = {
            let _entered = sandbox.host().runtime().enter();
            Client::try_from(config)?
        };
        let rules = Arc::new(Rules::default());
        let shared = rules.clone();
        let serve = move |stream| forward::serve(stream, upstream.clone(), shared.clone());
        let listener = Listener::start(sandbox, sandbox.free_addr()?, serve)?;
        let url = format!("http://{}", listener.addr());
        Ok(Self { kubeconfig: sandbox.kubeconfig_for(sandbox.admin_token(), Some(&url))?, listener, rules })
    }

    pub fn addr(&self) -> SocketAddr {
        self.listener.addr()
    }

    /// The server to give to [`Sandbox::kubeconfig_for`] for another user than the administrator.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr())
    }

    /// The administrator's kubeconfig through this proxy. Not for `kubectl`, which keeps its token to TLS.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Makes the bytes of matching watches, open or new, arrive this much later.
    pub fn delay_watches(&self, watches: Requests, delay: Duration) -> Rule {
        self.rules.add(watches, Fault::DelayWatch(delay))
    }

    /// Silences matching watches, open or new. They stay open, and on release deliver everything in order.
    pub fn cut_watches(&self, watches: Requests) -> Rule {
        self.rules.add(watches, Fault::CutWatch)
    }

    /// Breaks the connections of the matching watches that are open now. Bytes held back are lost.
    pub fn close_watches(&self, watches: Requests) {
        self.rules.close_watches(&watches);
    }

    /// Breaks every open connection.
    pub fn close_connections(&self) {
        self.listener.close_connections();
    }

    /// Answers with this status code and forwards nothing. A watch gets a 410 as the API server sends it: as
    /// an `ERROR` event, which makes the caller list again.
    pub fn fail(&self, requests: Requests, code: u16) -> Rule {
        self.rules.add(requests, Fault::Fail(code))
    }

    /// Forwards a request, and breaks the connection in place of the reply.
    pub fn drop_replies(&self, requests: Requests) -> Rule {
        self.rules.add(requests, Fault::DropReply)
    }

    /// Keeps a request back until release, and then forwards it even if its caller has given up.
    pub fn hold_requests(&self, requests: Requests) -> Rule {
        self.rules.add(requests, Fault::HoldRequest)
    }

    /// Forwards a request at once, and keeps its reply back until release.
    pub fn hold_replies(&self, requests: Requests) -> Rule {
        self.rules.add(requests, Fault::HoldReply)
    }

    /// The matching requests so far, faulted or not, oldest first.
    pub fn seen(&self, requests: Requests) -> Vec<Seen> {
        self.rules.seen(&requests)
    }

    /// The size of all the bodies that have passed so far, either way.
    pub fn bytes(&self) -> usize {
        self.rules.bytes.load(Ordering::Relaxed)
    }

    /// How many requests [`Self::seen`] would list.
    pub fn count(&self, requests: Requests) -> usize {
        self.seen(requests).len()
    }
}
