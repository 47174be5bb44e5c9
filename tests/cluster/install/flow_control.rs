//! The priority levels that the API server puts levee's requests in.

use anyhow::{Context, Result, ensure};
use levee_sandbox::until;

use super::site::{ACCOUNT, Site};

/// The API server names the level in every answer, so the request itself need not succeed.
async fn level(site: &Site, user: &str, method: &str, path: &str) -> Result<String> {
    let request = http::Request::builder().method(method).uri(path).body(Vec::new().into())?;
    let client = site.sandbox.client_as(user, &["system:serviceaccounts"]);
    let response = client.send(request).await?;
    let uid = response.headers().get("x-kubernetes-pf-prioritylevel-uid").context("no priority level")?;
    let query = format!("jsonpath={{.items[?(@.metadata.uid=={:?})].metadata.name}}", uid.to_str()?);
    Ok(site.kubectl("get prioritylevelconfigurations -o", &[&query]).await)
}

#[tokio::test]
async fn levee_does_not_share_a_priority_level_with_those_who_wait_for_it() {
    let site = Site::shared().await;
    let status = "/apis/policy.kruise.io/v1beta1/namespaces/shop/podunavailablebudgets/web/status";
    let lease = "/apis/coordination.k8s.io/v1/namespaces/levee-system/leases/levee";
    let eviction = "/api/v1/namespaces/shop/pods/web/eviction";
    for (user, method, path, expected) in [
        (ACCOUNT, "PUT", status, "levee"),
        (ACCOUNT, "GET", "/api/v1/nodes", "levee"),
        (ACCOUNT, "GET", "/apis", "levee"),
        (ACCOUNT, "PUT", lease, "leader-election"),
        ("system:serviceaccount:levee-system:drainer", "POST", eviction, "workload-low"),
    ] {
        let classified = async || {
            let level = level(&site, user, method, path).await?;
            ensure!(level == expected, "it is in {level:?}");
            Ok(true)
        };
        until(&format!("{method} {path} to be in {expected}"), classified).await.unwrap();
    }
}
