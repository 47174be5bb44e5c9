//! The answers of the commands about a namespace that no cluster holds, for tests of what they print.

use serde_json::json;

use super::{
    details::PodDetails,
    explain::{Explanation, explain},
    forecast::{Forecast, Forecaster},
    snapshot::{Cluster, Reach, Snapshot},
};
use crate::budgets::{checks::example::PINNED, count::view::Now, index::pod::Pod};

/// Namespace `shop`, with a budget `web` that has room. Its one pod, `web-0` on node `n`, is pinned.
fn pinned() -> (Snapshot, Cluster) {
    let cluster = Cluster {
        now: Now::default(),
        nodes: Ok(Default::default()),
        drains: Default::default(),
        line: None,
        reach: Reach::AllBut([].into()),
        levee: None,
    };
    let budget = json!({
        "metadata": {"name": "web", "uid": "u", "resourceVersion": "1"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1},
    });
    let pod = json!({
        "metadata": {"name": "web-0", "uid": "p", "labels": {"app": "web", PINNED: "yes"}},
        "spec": {"nodeName": "n"},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let mut snapshot = Snapshot::new("shop");
    snapshot.namespace.set_budget(serde_json::from_value(budget).unwrap(), cluster.now);
    snapshot.namespace.set_pod("web-0", Some(pod));
    std::sync::Arc::make_mut(&mut snapshot.details).insert("web-0".into(), PodDetails::default().into());
    snapshot.namespace.refresh_all(&cluster.view());
    (snapshot, cluster)
}

pub async fn explain_pinned_pod() -> Explanation {
    let (snapshot, cluster) = pinned();
    explain(snapshot, cluster, &"web-0".parse().unwrap(), None).await.unwrap()
}

pub fn drain_pinned_pod() -> Forecast {
    let (snapshot, cluster) = pinned();
    let snapshots = [("shop".to_owned(), snapshot)].into();
    let forecaster = Forecaster {
        snapshots: &snapshots,
        cluster: &cluster,
        nodes: None,
        inventory: None,
        knows_quotas: true,
        ignored: &[],
    };
    forecaster.each([(String::new(), ["n".to_owned()].into())].into(), &|_| {}).unwrap().remove("").unwrap()
}
