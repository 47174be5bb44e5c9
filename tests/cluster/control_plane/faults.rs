//! Crashes, stale caches, missing APIs and objects that make no sense.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use levee_sandbox::{
    Proxy, Requests,
    capi::{self, Kind, Version},
    until,
};
use serde_json::json;

use super::rig::*;

/// Three creations and three deletions.
const ACTIONS: usize = 6;

#[tokio::test]
async fn a_kill_at_any_step_neither_repeats_nor_loses_a_rollout() -> Result<()> {
    let rig = Rig::minimal(Version::V1beta2).await?;
    let proxy = Proxy::start(&rig.sandbox)?;
    let levee = rig.levee(&["settle=0", "cooldown=0", "max-active=0"]).kubeconfig(proxy.kubeconfig());
    let mut levee = levee.start().await?;
    let writes_to = |name: &str| Requests::writes().path(&format!("kubeadmcontrolplanes/{name}-cp"));

    // Each control plane is brought to a different step, so that one kill meets them all.
    let mut faults =
        vec![proxy.fail(writes_to("start-unsent"), 503), proxy.hold_replies(writes_to("start-unanswered"))];
    let delayed = proxy.hold_requests(writes_to("start-delayed").times(1));
    let mut subjects = Vec::new();
    for name in ["start-unsent", "start-unanswered", "start-delayed"] {
        subjects.push((rig.plane(name, AB, ABC).await?, 0));
    }
    let advance = async |name: String, actions: usize| {
        let subject = rig.plane(&name, AB, ABC).await?;
        subject.opened().await?;
        for _ in 0..actions {
            subject.step().await?;
        }
        anyhow::Ok((subject, actions))
    };
    subjects.extend(try_join_all((0..=ACTIONS).map(|step| advance(format!("step-{step}"), step))).await?);
    for (name, answered) in [("end-unsent", false), ("end-unanswered", true)] {
        let (subject, actions) = advance(name.into(), ACTIONS - 1).await?;
        let writes = writes_to(name);
        faults.push(if answered { proxy.hold_replies(writes) } else { proxy.fail(writes, 503) });
        subject.step().await?;
        subjects.push((subject, actions + 1));
    }
    let (unattended, _) = advance("unattended".into(), 0).await?;
    try_join_all(faults.iter().chain([&delayed]).map(|fault| fault.wait_hit())).await?;

    levee.kill();
    drop(faults);
    let actions = unattended.play().await?;
    subjects.extend([(unattended, actions), (rig.plane("unseen", AB, ABC).await?, 0)]);
    levee.fail_over().await?;
    let finish = async |(subject, actions): &(Subject, usize)| {
        until("the rollout to start", async || Ok(subject.rollouts().await? > 0)).await?;
        assert_eq!(actions + subject.play().await?, ACTIONS, "{}", subject.name);
        assert_eq!(subject.outcome().await?, "Converged", "{}", subject.name);
        anyhow::Ok(())
    };
    try_join_all(subjects.iter().map(finish)).await?;
    // The dead leader's write arrives only now.
    delayed.release();
    rig.barrier(&levee).await?;
    for (subject, _) in &subjects {
        let record = record(&subject.kcp().await?);
        assert_eq!((subject.rollouts().await?, is_open(&record)), (1, false), "{}", subject.name);
        assert_eq!(subject.counts().await?, [1, 2], "{}", subject.name);
    }

    // A zone comes back, and the watch that would say so is silent.
    let subject = rig.plane("returned", ABC, ABC).await?;
    subject.patch(KCP, json!({"status": {"readyReplicas": 2}})).await?;
    subject.set_zones(AB).await?;
    subject.held("Unhealthy").await?;
    let _silence = proxy.cut_watches(Requests::watches().path("/clusters"));
    let _no_relist = proxy.hold_requests(Requests::discovery());
    subject.set_zones(ABC).await?;
    subject.step().await?;
    let looks = || proxy.count(Requests::reads().path("/clusters/returned"));
    until("levee to look twice", async || Ok(looks() >= 2)).await?;
    assert_eq!(subject.rollouts().await?, 0);
    Ok(())
}

#[tokio::test]
async fn levee_follows_cluster_api_as_it_comes_and_goes_and_works_around_malformed_objects() -> Result<()> {
    let mut rig = Rig::bare(Version::V1beta2).await?;
    // levee asks for no right to an API that is not installed.
    rig.sandbox.apply(include_str!("../../../manifests/base/rbac/control-plane.yaml")).await?;
    let binding =
        "create clusterrolebinding capi --clusterrole=levee-control-plane --serviceaccount=default:levee";
    rig.sandbox.kubectl_ok(binding.split(' ')).await?;
    crate::support::rights::grant_all(&rig.sandbox, "control-plane").await?;
    let account = rig.sandbox.service_account_kubeconfig("default", "levee").await?;
    let levee = rig.levee(&["settle=0", "max-active=0"]).kubeconfig(account).start().await?;
    let waits = || levee.log().matches("not installed; waiting").count();
    until("levee to miss all three kinds", async || Ok(waits() == 3)).await?;
    let log = levee.log();
    assert!(levee.is_ready().await && !log.contains("WARN") && !log.contains("ERROR"), "{log}");

    capi::install_crds(&rig.sandbox, rig.version).await?;
    rig.plane("first", AB, ABC).await?.opened().await?;
    assert_eq!(waits(), 3);

    let bad_cluster = rig.plane("bad-cluster", ABC, ABC).await?;
    bad_cluster.patch(Kind::Cluster, json!({"status": {"failureDomains": "a and b"}})).await?;
    let bad_kcp = rig.plane("bad-kcp", ABC, ABC).await?;
    bad_kcp.patch(KCP, json!({"spec": {"rollout": {"after": "teatime"}}})).await?;
    let bad_record = rig.plane("bad-record", ABC, ABC).await?;
    bad_record.annotate(KCP, STATE, r#"{"at": 7"#).await?;
    rig.barrier(&levee).await?;
    for subject in [&bad_kcp, &bad_record] {
        subject.set_zones(AB).await?;
    }

    assert_eq!(bad_record.opened().await?["attempt"], 1);
    rig.plane("neighbour", AB, ABC).await?.opened().await?;
    for subject in [&bad_cluster, &bad_kcp] {
        assert!(record(&subject.kcp().await?).is_null(), "{}", subject.name);
    }
    assert!(levee.log().contains("failureDomains is neither"));
    bad_cluster.set_zones(AB).await?;
    bad_cluster.opened().await?;

    // Cluster API goes, and comes back in another version.
    let crds = Api::<CustomResourceDefinition>::all(rig.client.clone());
    // Deleting them as a collection would leave their objects in etcd.
    for crd in crds.list_metadata(&Default::default()).await? {
        crds.delete(&crd.metadata.name.unwrap(), &Default::default()).await?;
    }
    until("levee to miss all three kinds again", async || Ok(waits() == 6)).await?;
    gauge_reaches(&levee, "levee_rollouts_open", &[], 0.0).await?;
    rig.version = Version::V1beta1;
    capi::install_crds(&rig.sandbox, rig.version).await?;
    rig.plane("first", AB, ABC).await?.opened().await?;
    Ok(())
}
