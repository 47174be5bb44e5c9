//! The limit on rollouts across many Clusters.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use levee_sandbox::{
    Proxy, Requests,
    capi::{Kind, Plane, Player, Version},
};
use serde_json::json;

use super::rig::*;

const CLUSTERS: usize = 200;
const MAX_ACTIVE: usize = 3;
/// The player lists a namespace's Machines in each reconcile, so it is quicker with few in each.
const NAMESPACES: usize = 50;

#[tokio::test]
async fn two_hundred_clusters_leave_a_zone_three_at_a_time() -> Result<()> {
    let rig = Rig::minimal(Version::V1beta2).await?;
    let create = async |index: usize| {
        let namespace = format!("team-{}", index % NAMESPACES);
        rig.sandbox.create_namespace(&namespace).await?;
        Plane::new(&rig.client, rig.version, &namespace, &format!("cluster-{index}")).create(ABC, ABC).await
    };
    let planes: Vec<Plane> = stream::iter(0..CLUSTERS).map(create).buffer_unordered(8).try_collect().await?;
    let _player = Player::start(&rig.sandbox, rig.version);
    let mut levee = rig.levee(&["settle=0"]).env("LEVEE_LEASE_DURATION", "4s").start().await?;

    let withdraw = stream::iter(&planes).map(Ok).try_for_each_concurrent(8, |plane| plane.set_zones(AB));
    // One watch shows every state that the KCPs were ever in together.
    let observe = async {
        let kcps = Api::<DynamicObject>::all_with(rig.client.clone(), &rig.version.resource(KCP));
        let mut changes = watcher(kcps, watcher::Config::default()).applied_objects().boxed();
        let (mut open, mut converged, mut most) = (BTreeSet::new(), BTreeSet::new(), 0);
        while converged.len() < CLUSTERS {
            let change = tokio::time::timeout(Duration::from_secs(90), changes.try_next()).await;
            let kcp =
                change.with_context(|| format!("stuck at {} with {open:?}", converged.len()))??.unwrap();
            let (name, record) = (kcp.name_any(), record(&kcp));
            ensure!(kcp.metadata.generation <= Some(2), "{name} was rolled twice");
            _ = if is_open(&record) { open.insert(name.clone()) } else { open.remove(&name) };
            most = most.max(open.len());
            // A new leader must count the rollouts of the old one.
            if record["outcome"] == "Converged" && converged.insert(name) && converged.len() == CLUSTERS / 2 {
                levee.respawn()?;
            }
        }
        Ok(most)
    };
    let (most, ()) = tokio::try_join!(observe, withdraw)?;
    assert_eq!(most, MAX_ACTIVE);
    for plane in &planes {
        let spread = plane.spread().await?;
        assert!(spread.keys().eq(AB) && spread.values().sum::<usize>() == 3, "{}: {spread:?}", plane.name);
    }
    gauge_reaches(&levee, "levee_rollouts_open", &[], 0.0).await?;
    gauge_reaches(&levee, "levee_rollouts_held", &[], 0.0).await
}

#[tokio::test]
async fn a_slot_is_kept_until_its_rollout_ends_and_then_goes_to_the_most_urgent() -> Result<()> {
    let rig = Rig::minimal(Version::V1beta1).await?;
    let proxy = Proxy::start(&rig.sandbox)?;
    let levee = rig.levee(&["settle=0", "max-active=1"]).kubeconfig(proxy.kubeconfig()).start().await?;
    let first = rig.plane("first", ABC, ABC).await?;
    let lopsided = rig.plane("lopsided", &["a"], &["a", "a", "a"]).await?;
    let (sooner, later) = (rig.plane("sooner", ABC, ABC).await?, rig.plane("later", ABC, ABC).await?);
    rig.barrier(&levee).await?;

    // levee learns of its first write neither from the answer nor from the watch.
    let blind = proxy.cut_watches(Requests::watches().path("kubeadmcontrolplanes"));
    let relist = proxy.hold_requests(Requests::discovery());
    let unanswered = proxy.drop_replies(Requests::writes().path("kubeadmcontrolplanes").times(1));
    first.set_zones(AB).await?;
    first.opened().await?;
    for waiting in [&lopsided, &sooner, &later] {
        waiting.set_zones(AB).await?;
        waiting.held("FleetLimit").await?;
    }
    assert_eq!(unanswered.hits(), 1);
    blind.release();
    relist.release();
    first.reported("RolloutTriggered", "DomainRemoved").await?;

    first.play().await?;
    sooner.opened().await?;
    assert_eq!([first.rollouts().await?, later.rollouts().await?, lopsided.rollouts().await?], [1, 0, 0]);
    sooner.annotate(Kind::Cluster, POLICY, "off").await?;
    later.opened().await?;

    let at = minutes_from_now(-121);
    let mut stalled = later.after(at);
    let state = json!({"at": at, "reason": "DomainRemoved"}).to_string();
    stalled["metadata"] = json!({"annotations": {STATE: state, POLICY: "off"}});
    // The webhook lets a record be rewound only under the opt-out, which frees the slot for a moment.
    lopsided.annotate(KCP, POLICY, "off").await?;
    later.patch(KCP, stalled).await?;
    later.annotate(KCP, POLICY, ()).await?;
    lopsided.annotate(KCP, POLICY, ()).await?;
    later.reported("RolloutStalled", "").await?;
    rig.barrier(&levee).await?;
    assert_eq!(lopsided.rollouts().await?, 0);

    later.patch(KCP, later.after(minutes_from_now(600))).await?;
    later.reported("RolloutFinished", "Interrupted").await?;
    lopsided.opened().await?;
    assert_eq!(later.notes("RolloutStalled").await.len(), 1);
    Ok(())
}
