//! Carries out the verdict on a control plane, within the fleet's limit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{
    api::ControlPlane,
    controller::ControlPlanes,
    fleet::{Fleet, Rank},
    need::Need,
    plan::{Hold, Plane, Reason, Verdict},
    record::Record,
};
use crate::runtime::{client::ApiError, controller::Next, meta::Key};

/// The longest that a held or rolling control plane goes without a look.
const RECHECK: Duration = Duration::from_secs(120);
/// How soon to look again when the API server is ahead of the store.
const CATCH_UP: Duration = Duration::from_secs(1);
/// How soon to look again if the watch does not show a write. After etcd is restored from a snapshot it may
/// never do so, and nothing else would bring the KCP back to the queue.
const CONFIRM: Duration = Duration::from_secs(5);

impl ControlPlanes {
    pub(super) async fn leave(
        &self,
        key: &Key,
        aborted: Option<(Arc<ControlPlane>, Record)>,
    ) -> anyhow::Result<Next> {
        self.memories.lock().remove(key);
        let Some((kcp, closed)) = aborted else { return Ok(Next::OnChange) };
        Ok(self.write(&kcp, &closed).await?)
    }

    pub(super) async fn carry_out(
        &self,
        plane: &Plane,
        verdict: Verdict,
        since: Instant,
    ) -> anyhow::Result<Next> {
        let kcp = &*plane.kcp;
        self.remember(&kcp.key, |memory| {
            self.reporter.progress(&mut memory.reported, kcp, Timestamp::now());
            memory.needed_since = plane.need().map(|_| since);
        });
        match verdict {
            Verdict::Nothing => {
                self.remember(&kcp.key, |memory| memory.reported.release());
                Ok(kcp.open_record().map_or(Next::OnChange, |_| Next::After(RECHECK)))
            }
            Verdict::Close(record) => Ok(self.write(kcp, &record).await?),
            Verdict::Retry(record) => {
                if !self.stores.is_current(&self.context.client, plane).await? {
                    return Ok(Next::After(CATCH_UP));
                }
                Ok(self.write(kcp, &record).await?)
            }
            // The Machines of levee's own rollout can reach the store before its record does.
            Verdict::Hold(..) if self.fleet.lock().has_claim(&kcp.key, &kcp.resource_version) => {
                Ok(Next::After(CONFIRM))
            }
            Verdict::Hold(need, hold) => Ok(self.hold(kcp, &need, &hold)),
            Verdict::Wait(delay) => Ok(Next::After(delay.min(RECHECK))),
            Verdict::Roll(need, record) => {
                self.roll(plane, &need, &record, Rank::new(need.cause, since)).await
            }
        }
    }

    async fn roll(&self, plane: &Plane, need: &Need, record: &Record, rank: Rank) -> anyhow::Result<Next> {
        let (kcp, key) = (&*plane.kcp, &plane.kcp.key);
        let full = || {
            let detail = format!("the fleet's limit of {} rollouts is reached", self.settings.max_active);
            Ok(self.hold(kcp, need, &Reason::FleetLimit.because(detail)))
        };
        self.fleet.lock().join(key, rank);
        if !self.admitted(&mut self.fleet.lock()).contains(key) {
            return full();
        }
        if self.settings.dry_run {
            self.fleet.lock().leave(key);
            return Ok(self.hold(kcp, need, &Reason::DryRun.because("not started, as this is a dry run")));
        }
        let current = self.stores.is_current(&self.context.client, plane).await;
        if !matches!(current, Ok(true)) {
            // One that cannot use its turn must not keep the others waiting.
            self.fleet.lock().leave(key);
            return current.map(|_| Next::After(CATCH_UP));
        }
        if !self.take_slot(kcp) {
            return full();
        }
        let written = self.write(kcp, record).await;
        self.fleet.lock().written(key, written.as_ref().err());
        Ok(written?)
    }

    fn take_slot(&self, kcp: &ControlPlane) -> bool {
        let mut fleet = self.fleet.lock();
        let admitted = self.admitted(&mut fleet).contains(&kcp.key);
        if admitted {
            fleet.claim(&kcp.key, &kcp.resource_version, Instant::now());
        }
        admitted
    }

    pub(super) fn admitted(&self, fleet: &mut Fleet) -> Vec<Key> {
        let cached = |key: &Key| self.stores.kcps.readable(key).map(|kcp| kcp.resource_version.clone());
        fleet.admitted(cached, || self.stores.rolling(), self.stores.kcps_as_of())
    }

    fn hold(&self, kcp: &ControlPlane, need: &Need, hold: &Hold) -> Next {
        self.remember(&kcp.key, |memory| self.reporter.hold(&mut memory.reported, kcp, need, hold));
        Next::After(hold.remaining.map_or(RECHECK, |remaining| remaining.min(RECHECK)))
    }

    async fn write(&self, kcp: &ControlPlane, record: &Record) -> Result<Next, ApiError> {
        let api = kcp.api.resource().api(&self.context.client, &kcp.key.namespace);
        api.merge::<IgnoredAny>(&kcp.key.name, &kcp.patch(record)).await?;
        Ok(Next::After(CONFIRM))
    }
}
