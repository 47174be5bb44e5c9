//! Three pods under a limit of one. `web-0` is disrupted in some way, while a rival tries to evict `web-1`.

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{Patch, WatchEvent, WatchParams},
};
use levee_sandbox::{
    kubelet::recording::{self, Frame, State},
    until_within,
};
use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, is_observed};

const SUBJECT: &str = "web-0";
const RIVAL: &str = "web-1";

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Image,
    Unpullable,
    Resize,
    Revert,
    TwoChanges,
    Starting,
    Eviction,
    Sidecar,
}

impl Case {
    /// The pods keep their sidecars, so that case is the last.
    pub const ALL: [Self; 8] = [
        Self::Image,
        Self::Unpullable,
        Self::Resize,
        Self::Revert,
        Self::TwoChanges,
        Self::Starting,
        Self::Eviction,
        Self::Sidecar,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Unpullable => "unpullable",
            Self::Resize => "resize",
            Self::Revert => "revert",
            Self::TwoChanges => "two-changes",
            Self::Starting => "starting",
            Self::Eviction => "eviction",
            Self::Sidecar => "sidecar",
        }
    }

    /// The request that takes the budget's room.
    async fn begin(self, cluster: &Cluster, before: &Pod) -> Result<()> {
        match self {
            Self::Image | Self::Revert | Self::TwoChanges => {
                set_image(cluster, "app", other_tag(before, 1)).await
            }
            Self::Unpullable => set_image(cluster, "app", "unpullable").await,
            Self::Sidecar => set_image(cluster, "sidecar", "2").await,
            Self::Starting | Self::Eviction => cluster.evict_patiently(SUBJECT).await.map(drop),
            Self::Resize => {
                let app = json!({"name": "app", "resources": {"limits": {"memory": "96Mi"}}});
                let patch = Patch::Strategic(json!({"spec": {"containers": [app]}}));
                Ok(cluster.pods.patch_resize(SUBJECT, &Default::default(), &patch).await.map(drop)?)
            }
        }
    }

    /// The second change, if there is one, made while the kubelet is acting on the first.
    async fn go_on(self, cluster: &Cluster, before: &Pod) -> Result<()> {
        let is_waiting =
            |pod: &Pod| Frame::of(pod).and_then(|it| it.status).is_some_and(|it| it.state == State::Waiting);
        match self {
            Self::Revert | Self::TwoChanges => cluster.pod(SUBJECT, "to be restarting", is_observed).await?,
            Self::Unpullable | Self::Starting => {
                cluster.pod(SUBJECT, "to wait for a container", is_waiting).await?
            }
            _ => return Ok(()),
        };
        let tag = match self {
            Self::TwoChanges => other_tag(before, 2),
            Self::Starting => "2",
            _ => other_tag(before, 0),
        };
        set_image(cluster, "app", tag).await
    }
}

/// The tag that comes `steps` after the pod's own.
fn other_tag(pod: &Pod, steps: usize) -> &'static str {
    let tags = ["1", "2", "3"];
    let own = Frame::of(pod).and_then(|frame| tags.iter().position(|tag| frame.image.ends_with(tag)));
    tags[(own.unwrap_or(0) + steps) % tags.len()]
}

async fn set_image(cluster: &Cluster, container: &str, tag: &str) -> Result<()> {
    let list = if container == "sidecar" { "initContainers" } else { "containers" };
    let patch = json!({"spec": {list: [{"name": container, "image": format!("localhost/app:{tag}")}]}});
    Ok(cluster.pods.patch(SUBJECT, &Default::default(), &Patch::Strategic(patch)).await.map(drop)?)
}

async fn deploy(cluster: &Cluster) -> Result<Vec<Pod>> {
    cluster.sandbox().apply(include_str!("web.yaml")).await?;
    cluster.settled("web", 3).await
}

async fn add_sidecars(cluster: &Cluster) -> Result<()> {
    cluster.sandbox().apply(include_str!("web.yaml")).await?;
    cluster.kubectl("scale statefulset/web --replicas=0").await?;
    until_within(PATIENCE, "the pods to go", async || {
        Ok(cluster.pods.list(&Default::default()).await?.items.is_empty())
    })
    .await?;
    cluster
        .sandbox()
        .kubectl_ok(["patch", "statefulset/web", "--patch", include_str!("sidecar.yaml")])
        .await?;
    Ok(())
}

pub async fn with_a_rival(cluster: &Cluster, case: Case, record: bool) -> Result<String> {
    if case == Case::Sidecar {
        add_sidecars(cluster).await?;
    }
    let before = deploy(cluster).await?.swap_remove(0);
    let census = if case == Case::Sidecar { "guest census 8000 8001" } else { "guest census 8000" };
    let play = async {
        case.begin(cluster, &before).await?;
        let rival = async {
            anyhow::Ok((cluster.evict_patiently(RIVAL).await?, subjects_run(cluster, census).await?))
        };
        let (admitted, ()) = tokio::try_join!(rival, case.go_on(cluster, &before))?;
        cluster.settled("web", 3).await?;
        Ok(admitted)
    };
    let first_run = subjects_run(cluster, census).await?;
    let ((refusals, run), counts) = cluster.observing(census, play).await?;
    if record && !matches!(case, Case::Eviction | Case::Sidecar) {
        recording::save(case.name(), &history(cluster, &before).await?)?;
    }

    let (fewest, names) = fewest(&counts)?;
    ensure!(fewest >= 2, "only these served: {names}");
    ensure!(run != first_run, "the rival was admitted before {SUBJECT} had restarted");
    ensure!(run == subjects_run(cluster, census).await?, "{SUBJECT} restarted after the rival was admitted");
    Ok(format!(
        "at least {fewest} of 3 served in {} counts; the rival was refused {refusals} times",
        counts.len()
    ))
}

/// Shows that the count can fail.
pub async fn without_a_budget(cluster: &Cluster) -> Result<String> {
    let before = deploy(cluster).await?;
    cluster.kubectl("delete pub web").await?;
    let play = async {
        tokio::try_join!(cluster.evict_patiently(SUBJECT), cluster.evict_patiently(RIVAL))?;
        cluster.pod(RIVAL, "to be replaced", |pod| before.iter().all(|old| old.uid() != pod.uid())).await
    };
    let (_, counts) = cluster.observing("guest census 8000", play).await?;
    let (fewest, _) = fewest(&counts)?;
    ensure!(fewest < 2, "the count missed an outage");
    Ok(format!("only {fewest} of 3 served, as expected"))
}

fn fewest(counts: &[String]) -> Result<(usize, &String)> {
    counts.iter().map(|line| (line.matches("web-").count(), line)).min().context("nothing was counted")
}

/// The process that answers for the subject now. It is an error if none does.
async fn subjects_run(cluster: &Cluster, census: &str) -> Result<String> {
    let line = cluster.node.follow(census).await?.next_line().await?.unwrap_or_default();
    let run = line.split(' ').find(|answer| answer.starts_with(SUBJECT));
    Ok(run.with_context(|| format!("{SUBJECT} does not serve, only {line}"))?.to_owned())
}

/// Every version of the subject from `before` on, or from its creation if it was replaced.
async fn history(cluster: &Cluster, before: &Pod) -> Result<Vec<Frame>> {
    let now = cluster.pods.get(SUBJECT).await?;
    let params = WatchParams::default().fields(&format!("metadata.name={SUBJECT}"));
    let mut events =
        Box::pin(cluster.pods.watch(&params, &before.resource_version().unwrap_or_default()).await?);
    let mut versions = vec![before.clone()];
    while versions.last().map(Pod::resource_version) != Some(now.resource_version()) {
        if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) =
            events.try_next().await?.context("the watch ended")?
        {
            versions.push(pod);
        }
    }
    let mut frames =
        Vec::from_iter(versions.iter().filter(|pod| pod.uid() == now.uid()).filter_map(Frame::of));
    frames.dedup();
    Ok(frames)
}
