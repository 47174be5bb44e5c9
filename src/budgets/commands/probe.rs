//! Asks levee through the API server, with dry runs. They store nothing, need rights in one
//! namespace only, and take the way that real requests take, so any replica may answer them.

use std::time::Duration;

use kube::{
    Client,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams},
    core::{Request, request},
};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    budgets::{
        api::{Operation, settings::MODE},
        index::pod::UNAVAILABLE_PREFIX,
    },
    runtime::{
        client::{ApiError, bounded},
        discovery::{Resource, segment},
    },
};

/// A request can meet a replica that is just stopping, so silence must last this long.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(500);

/// Whether levee answers the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Up,
    Down,
    /// It has no webhook, so nothing asks it.
    Unregistered,
    /// The user's rights do not reach far enough to tell.
    Unknown,
}

/// What became of a dry run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// levee refused it, in these words.
    Denied(String),
    /// The API server failed it, because levee did not answer.
    Unanswered,
    /// levee admitted it, was not asked, or did not answer an entry that fails open.
    Passed,
    /// Something else stopped it, such as a missing right.
    Stopped,
}

impl From<Result<String, ApiError>> for Reply {
    fn from(outcome: Result<String, ApiError>) -> Self {
        let Err(error) = outcome else { return Self::Passed };
        let message = error.to_string();
        let uncalled =
            message.split_once("failed calling webhook \"").and_then(|(_, rest)| rest.split_once('"'));
        match message.split_once(".levee.dev\" denied the request: ") {
            Some((_, words)) => Self::Denied(words.to_owned()),
            None if uncalled.is_some_and(|(name, _)| name.ends_with(".levee.dev")) => Self::Unanswered,
            // An eviction's pod is looked for after the webhooks have been asked.
            None if error.is_not_found() => Self::Passed,
            None => Self::Stopped,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

impl Probe<'_> {
    /// Also returns what became of an eviction, unless levee answered before one was tried.
    /// `evictions_fail_closed` must come from the stored webhook entries.
    pub async fn presence(self, budgets: Option<Resource>, evictions_fail_closed: bool) -> (Presence, Reply) {
        let (began, absent_pod) = (Instant::now(), format!("levee-probe-{:016x}", fastrand::u64(..)));
        loop {
            let is_last = began.elapsed() >= PATIENCE;
            let budget = match budgets {
                Some(resource) => self.create_invalid_budget(resource).await,
                None => Reply::Stopped,
            };
            let eviction = match budget {
                Reply::Denied(_) => Reply::Stopped,
                _ => self.disrupt(Operation::Evict, &absent_pod).await,
            };
            let presence = conclude(&budget, &eviction, evictions_fail_closed);
            // Calls that had to time out are evidence enough, and are slow to repeat.
            if presence != Presence::Down || is_last || began.elapsed() >= PATIENCE * 5 {
                return (presence, eviction);
            }
            sleep(PAUSE).await;
        }
    }

    /// The CRD accepts this budget and levee refuses it, so it passes only if levee is silent.
    async fn create_invalid_budget(self, resource: Resource) -> Reply {
        let api_version = resource.api_version();
        let budget = json!({
            "apiVersion": api_version,
            "kind": resource.kind.kind,
            "metadata": {"generateName": "levee-probe-", "annotations": {MODE: "probe"}},
            "spec": {"selector": {"matchLabels": {"levee.dev/probe": "true"}}, "maxUnavailable": 1},
        });
        let budgets = self.collection(&format!("apis/{api_version}"), resource.kind.plural);
        self.send(budgets.create(&dry_run(), budget.to_string().into())).await
    }

    pub async fn disrupt(self, operation: Operation, pod: &str) -> Reply {
        let pods = self.collection("api/v1", "pods");
        let request = match operation {
            Operation::Evict => {
                pods.evict(pod, &EvictParams { post_options: dry_run(), delete_options: None })
            }
            Operation::Delete => pods.delete(pod, &DeleteParams::default().dry_run()),
            // Budgets take this label as they take a new image, which other webhooks might refuse.
            Operation::Update => {
                let patch = json!({"metadata": {"labels": {format!("{UNAVAILABLE_PREFIX}probe"): "true"}}});
                pods.patch(pod, &PatchParams::default().dry_run(), &Patch::Merge(patch))
            }
            Operation::Resize => return Reply::Stopped,
        };
        self.send(request).await
    }

    fn collection(self, root: &str, plural: &str) -> Request {
        Request::new(format!("/{root}/namespaces/{}/{plural}", segment(self.namespace)))
    }

    async fn send(self, request: Result<http::Request<Vec<u8>>, request::Error>) -> Reply {
        let Ok(request) = request else { return Reply::Stopped };
        bounded(self.client.request_text(request)).await.into()
    }
}

fn dry_run() -> PostParams {
    PostParams { dry_run: true, ..PostParams::default() }
}

fn conclude(budget: &Reply, eviction: &Reply, evictions_fail_closed: bool) -> Presence {
    match (budget, eviction) {
        (Reply::Denied(_), _) | (_, Reply::Denied(_)) => Presence::Up,
        (_, Reply::Passed) if evictions_fail_closed => Presence::Up,
        (Reply::Passed | Reply::Unanswered, _) | (_, Reply::Unanswered) => Presence::Down,
        (Reply::Stopped, _) => Presence::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn only_levees_own_webhooks_tell_of_levee() {
        let reply = |message: &str| {
            Reply::from(Err(ApiError::Status(Box::new(Status::failure(message, "").with_code(500)))))
        };
        let failed = |name| format!("Internal error occurred: failed calling webhook \"{name}\": timeout");
        let denied = |name| format!("admission webhook \"{name}\" denied the request: no room");
        assert_eq!(reply(&failed("guarded-pods.levee.dev")), Reply::Unanswered);
        assert_eq!(reply(&denied("other-pods.levee.dev")), Reply::Denied("no room".into()));
        assert_eq!(reply(&failed("policy.example.com")), Reply::Stopped);
        assert_eq!(reply(&denied("policy.example.com")), Reply::Stopped);
    }

    #[test]
    fn an_eviction_that_passes_proves_something_only_where_it_would_otherwise_fail() {
        assert_eq!(conclude(&Reply::Stopped, &Reply::Passed, true), Presence::Up);
        assert_eq!(conclude(&Reply::Stopped, &Reply::Passed, false), Presence::Unknown);
        assert_eq!(conclude(&Reply::Passed, &Reply::Passed, false), Presence::Down);
        assert_eq!(conclude(&Reply::Passed, &Reply::Denied(String::new()), false), Presence::Up);
    }
}
