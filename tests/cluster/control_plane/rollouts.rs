//! Whole rollouts, with the sandbox playing Cluster API's part.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use levee_sandbox::{
    Levee,
    capi::{Kind, PINNED_ZONE, Player, Version},
};
use serde_json::json;

use super::rig::*;

const SETTLE: SignedDuration = SignedDuration::from_secs(2);

#[tokio::test]
async fn a_control_plane_rolls_only_as_often_as_it_helps() -> Result<()> {
    let rig = Rig::faithful(Version::V1beta2).await?;
    let _player = Player::start(&rig.sandbox, rig.version);
    let flapped = a_zone_that_returns_in_time_ends_the_wait(&rig).await?;
    let rehearsed = a_dry_run_only_says_what_it_would_do(&rig).await?;

    let levee = rig.levee(&["settle=2s", "cooldown=1s", "max-active=0"]).start().await?;
    let (withdrawn, spare, pinned, reported, ()) = tokio::try_join!(
        a_withdrawn_zone_is_left(&rig),
        a_spare_zone_is_added(&rig),
        a_provider_that_undoes_the_placement_is_given_up_on(&rig),
        machines_that_only_report_their_zone_are_spread(&rig),
        each_flap_starts_the_settle_time_over(&rig, &levee),
    )?;
    assert_eq!(rehearsed.outcome().await?, "Converged");

    // A rollout of a newcomer takes longer than the settle time and the cooldown.
    rig.plane("newcomer", AB, ABC).await?.outcome().await?;
    rig.barrier(&levee).await?;
    for (subject, rollouts) in [(&withdrawn, 1), (&spare, 0), (&flapped, 0), (&pinned, 2), (&reported, 1)] {
        assert_eq!(subject.rollouts().await?, rollouts, "{}", subject.name);
        assert_eq!(subject.notes("RolloutTriggered").await.len() as i64, rollouts, "{}", subject.name);
    }
    assert_eq!(levee.metric("levee_rollouts_finished_total", &[("outcome", "NotConverged")]).await?, 2.0);
    assert_eq!(levee.metric("levee_rollouts_held", &[("reason", "GaveUp")]).await?, 1.0);
    a_request_ends_giving_up(&pinned).await?;
    gauge_reaches(&levee, "levee_rollouts_held", &[("reason", "GaveUp")], 0.0).await
}

async fn a_zone_that_returns_in_time_ends_the_wait(rig: &Rig) -> Result<Subject> {
    let levee = rig.levee(&[]).start().await?;
    let subject = rig.plane("flapped", ABC, ABC).await?;
    for (zones, waiting) in [(AB, 1.0), (ABC, 0.0)] {
        subject.set_zones(zones).await?;
        gauge_reaches(&levee, "levee_rollouts_held", &[("reason", "Settling")], waiting).await?;
    }
    levee.stop().await?;
    Ok(subject)
}

async fn a_dry_run_only_says_what_it_would_do(rig: &Rig) -> Result<Subject> {
    let levee = rig.levee(&["settle=0", "dry-run"]).start().await?;
    let subject = rig.plane("rehearsed", AB, ABC).await?;
    subject.reported("WouldRollOut", "DomainRemoved: failure domain c").await?;
    rig.barrier(&levee).await?;
    ensure!(subject.rollouts().await? == 0 && record(&subject.kcp().await?).is_null());
    levee.stop().await?;
    Ok(subject)
}

async fn a_withdrawn_zone_is_left(rig: &Rig) -> Result<Subject> {
    let subject = rig.plane("withdrawn", &["a", "b", "c", "d"], &["a", "b", "c", "d", "d"]).await?;
    subject.set_zones(ABC).await?;
    subject.reported("RolloutFinished", "Converged").await?;
    ensure!(subject.spread().await?.keys().eq(ABC) && subject.counts().await? == [1, 2, 2]);

    let managers = subject.kcp().await?.metadata.managed_fields.unwrap_or_default();
    let own = managers.into_iter().find(|entry| entry.manager.as_deref() == Some("levee"));
    let fields = own.and_then(|entry| entry.fields_v1).unwrap().0;
    ensure!(fields["f:spec"] == json!({"f:rollout": {".": {}, "f:after": {}}}), "levee owns {fields}");
    Ok(subject)
}

async fn a_spare_zone_is_added(rig: &Rig) -> Result<Subject> {
    let subject = rig.plane("spare", ABC, ABC).await?;
    subject.set_zones(&["a", "b", "c", "d"]).await?;
    Ok(subject)
}

async fn machines_that_only_report_their_zone_are_spread(rig: &Rig) -> Result<Subject> {
    let subject = rig.plane("reported", &[], &["", "", ""]).await?;
    let status = Patch::Merge(json!({"status": {"failureDomain": "a"}}));
    for machine in subject.machines().await? {
        subject
            .api(Kind::Machine)
            .patch_status(&machine.name_any(), &PatchParams::default(), &status)
            .await?;
    }
    subject.set_zones(ABC).await?;
    subject.reported("RolloutFinished", "Converged").await?;
    ensure!(subject.spread().await?.keys().eq(ABC));
    Ok(subject)
}

async fn a_provider_that_undoes_the_placement_is_given_up_on(rig: &Rig) -> Result<Subject> {
    let subject = rig.plane("pinned", &["a"], &["a", "a", "a"]).await?;
    subject.annotate(Kind::Cluster, PINNED_ZONE, "a").await?;
    subject.set_zones(ABC).await?;
    subject.held("GaveUp").await?;
    let record = record(&subject.kcp().await?);
    ensure!(record["attempt"] == 2 && record["outcome"] == "NotConverged", "{record}");
    Ok(subject)
}

async fn a_request_ends_giving_up(subject: &Subject) -> Result<()> {
    subject.annotate(Kind::Cluster, PINNED_ZONE, ()).await?;
    subject.annotate(KCP, REQUEST, "provider-fixed").await?;
    subject.reported("RolloutTriggered", "Requested").await?;
    ensure!(subject.outcome().await? == "Converged" && subject.counts().await? == [1, 1, 1]);
    Ok(())
}

/// A planned rollout holds the control plane meanwhile, so that a slow test cannot miss its moment.
async fn each_flap_starts_the_settle_time_over(rig: &Rig, levee: &Levee) -> Result<()> {
    let subject = rig.plane("flapping", ABC, ABC).await?;
    subject.patch(KCP, subject.after(minutes_from_now(600))).await?;
    subject.set_zones(AB).await?;
    subject.held("Scheduled").await?;
    rig.plane("clock", AB, ABC).await?.reported("RolloutTriggered", "").await?;

    subject.set_zones(ABC).await?;
    let flapped = Timestamp::now();
    subject.set_zones(AB).await?;
    rig.barrier(levee).await?;
    subject.patch(KCP, subject.after(minutes_from_now(-600))).await?;
    subject.outcome().await?;
    let at = started(&record(&subject.kcp().await?));
    ensure!(at.as_second() >= (flapped + SETTLE).as_second(), "rolled at {at} after a flap at {flapped}");
    Ok(())
}
