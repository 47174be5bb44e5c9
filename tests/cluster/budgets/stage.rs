//! Replicas whose view of the cluster a test can hold back.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use levee_sandbox::{Levee, Loan, Pool, Proxy, Requests, Sandbox, http::Https, until};
use serde_json::{Value, json};

use super::world::*;

/// A cluster with no levee, for one test at a time. Each has its own namespace and replicas.
pub struct Stage {
    pub sandbox: Sandbox,
    pub app: Space,
    _loan: Loan,
}

/// A replica whose view of the cluster can be held back.
pub struct Replica {
    pub levee: Levee,
    pub proxy: Proxy,
    https: Https,
}

pub fn watches_of(resource: &str) -> Requests {
    Requests::watches().path(&format!("/{resource}?"))
}

pub fn status_writes(app: &Space) -> Requests {
    Requests::writes().path(&format!("/namespaces/{}/podunavailablebudgets/", app.name))
}

impl Stage {
    pub async fn new(namespace: &str) -> Self {
        static CLUSTERS: Pool = Pool::new(3);
        let loan = CLUSTERS.borrow(async || Ok(cluster().await)).await.unwrap();
        let sandbox = loan.clone();
        let leftovers = ["validatingwebhookconfiguration/levee", "lease/levee"];
        let delete = ["delete", "--ignore-not-found", "-n=levee-system"];
        sandbox.kubectl_ok(delete.iter().chain(&leftovers)).await.unwrap();
        Self { app: Space::new(&sandbox, namespace).await, sandbox, _loan: loan }
    }

    /// The API server calls whichever replica leads. Watches may lag for long before it refuses.
    pub async fn replica(&self, flags: &[&str]) -> Replica {
        let proxy = Proxy::start(&self.sandbox).unwrap();
        let levee = levee(&self.sandbox).kubeconfig(proxy.kubeconfig()).env("LEVEE_STALE_AFTER", "10m");
        let levee = levee.args(flags).start().await.unwrap();
        // The first watch after a list is short. If it were cut, levee would soon list again.
        let is_renewed = |resource| proxy.count(watches_of(resource)) > 1;
        let renewed =
            async || Ok(["pods", "podunavailablebudgets", "statefulsets"].into_iter().all(is_renewed));
        until("the watches to be renewed", renewed).await.unwrap();
        let secret =
            Api::<Secret>::namespaced(self.sandbox.client(), "levee-system").get("levee-tls").await.unwrap();
        let https = Https::new(levee.webhook_addr(), &secret.data.unwrap()["ca.crt"].0);
        Replica { levee, proxy, https }
    }

    /// Gives the lease to nobody who will ever act.
    pub async fn depose(&self, leader: &Replica) {
        let lease = json!({"spec": {"holderIdentity": "nobody", "leaseDurationSeconds": 3600}}).to_string();
        self.sandbox
            .kubectl_ok(["patch", "lease/levee", "-n=levee-system", "--type=merge", "-p", &lease])
            .await
            .unwrap();
        until("the leader to notice", async || Ok(!leader.levee.is_leader().await?)).await.unwrap();
    }
}

impl Replica {
    /// Posts a review as the API server would, and leaves the pod alone.
    pub async fn review(&self, app: &Space, request: Value) -> Outcome {
        let common = json!({"uid": fastrand::u64(..).to_string(), "namespace": app.name, "userInfo": {"username": "me"}});
        let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": with(common, request)});
        let reply = self.https.post("/validate/pods?timeout=10s", body.to_string()).await.unwrap();
        let response = &serde_json::from_str::<Value>(&reply.body).unwrap()["response"];
        match response["allowed"].as_bool().unwrap() {
            true => Ok(()),
            false => Err(serde_json::from_value(response["status"].clone()).unwrap()),
        }
    }

    pub async fn review_eviction(&self, app: &Space, pod: &str, dry_run: bool) -> Outcome {
        let request = json!({
            "kind": {"kind": "Eviction"}, "operation": "CREATE", "subResource": "eviction", "name": pod,
            "object": {"metadata": {"name": pod}}, "dryRun": dry_run,
        });
        self.review(app, request).await
    }

    pub async fn evict(&self, app: &Space, pod: &str) -> Outcome {
        self.review_eviction(app, pod, false).await
    }

    /// Waits until a dry run is refused with `words` or, without them, admitted.
    pub async fn comes_to_say(&self, app: &Space, pod: &str, words: Option<&str>) {
        let says = async || match (self.review_eviction(app, pod, true).await, words) {
            (Ok(()), None) => Ok(true),
            (Err(status), Some(words)) if status.message.contains(words) => Ok(true),
            (other, _) => anyhow::bail!("{other:?}"),
        };
        until("the replica to catch up", says).await.unwrap();
    }
}
