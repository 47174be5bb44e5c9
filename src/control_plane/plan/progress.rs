//! Sees an open rollout to its end: closes its record, resumes it if its timestamp was undone, and wakes
//! Cluster API if it has not begun.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Plane, Verdict};
use crate::{
    control_plane::{
        api::ControlPlane,
        need::Need,
        record::{Outcome, Record, whole_seconds},
    },
    runtime::time::between,
};

/// If the webhook cannot be reached, whoever undid the timestamp undoes it again, and each round can cost a
/// Machine. So resumptions are spaced out, and end.
const MAX_RESUMES: u32 = 6;
const FIRST_RESUME_PAUSE: Duration = Duration::from_secs(10);
/// The KCP's status can trail its `observedGeneration` by a reconcile, which is no reason for a nudge.
const FIRST_NUDGE_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_NUDGE_PAUSE: Duration = Duration::from_secs(60);

impl Plane {
    /// The KCP's status lags, so the Machines' ages decide how far the rollout is.
    pub(super) fn follow(&self, open: &Record, now: Timestamp) -> Verdict {
        if self.kcp.timestamp > Some(open.at) {
            return Verdict::Close(open.closed(Outcome::Interrupted, now));
        }
        let old = || self.machines.iter().filter(|machine| machine.created < open.timestamp());
        let Some(newest_old) = old().map(|machine| machine.created).max() else {
            return self.finish(open, now);
        };
        if old().all(|machine| machine.deleting) {
            Verdict::Nothing
        } else if open.is_undone(self.kcp.timestamp) {
            self.resume(open, now)
        } else if self.kcp.observed && !self.kcp.outdated {
            nudge(open, newest_old, now)
        } else {
            Verdict::Nothing
        }
    }

    fn finish(&self, open: &Record, now: Timestamp) -> Verdict {
        let need = self.need();
        if self.unobserved().or_else(|| self.scaling()).or_else(|| self.unfit(need.as_ref())).is_some() {
            return Verdict::Nothing;
        }
        Verdict::Close(open.closed(need.map_or(Outcome::Converged, |_| Outcome::NotConverged), now))
    }

    fn resume(&self, open: &Record, now: Timestamp) -> Verdict {
        if open.resumes >= MAX_RESUMES {
            return Verdict::Close(open.closed(Outcome::Interrupted, now));
        }
        // With surge, Cluster API never goes below the number of Machines that it has now.
        let shrinks = !self.kcp.surges && !self.sheds_its_unready_machine(open.timestamp());
        let hold = self.need().and(self.nowhere_to_go()).or(self.unhealthy().filter(|_| shrinks));
        if let Some(hold) = hold {
            let detail = format!("the rollout of {} was undone and is to be resumed", open.at);
            return Verdict::Hold(Need { cause: open.reason, detail }, hold);
        }
        let pause = open.resumes.checked_sub(1).map_or(Duration::ZERO, |n| doubled(FIRST_RESUME_PAUSE, n));
        retry(Record { resumes: open.resumes + 1, ..open.clone() }, pause, now)
    }
}

/// Cluster API has seen the timestamp and finds nothing to replace, so by its clock the timestamp is still
/// in the future. It sets no timer for that. The second after the newest old Machine selects the same
/// Machines and owes nothing to levee's clock, and any write to the KCP makes Cluster API look again.
fn nudge(open: &Record, newest_old: Timestamp, now: Timestamp) -> Verdict {
    let earliest = newest_old.checked_add(SignedDuration::from_secs(1)).unwrap_or(open.at);
    let after = Some(earliest).filter(|earliest| *earliest < open.at);
    let pause = doubled(FIRST_NUDGE_PAUSE, open.nudges).min(LONGEST_NUDGE_PAUSE);
    retry(Record { after, nudges: open.nudges.saturating_add(1), ..open.clone() }, pause, now)
}

/// Stores `record` once `pause` has passed since the last write. A last write that is dated in the future
/// came from a faster clock, which is no reason to wait.
fn retry(record: Record, pause: Duration, now: Timestamp) -> Verdict {
    let last = record.retried_at.unwrap_or(record.at);
    let remaining = pause.saturating_sub(between(last, now));
    if last <= now && !remaining.is_zero() {
        return Verdict::Wait(remaining);
    }
    Verdict::Retry(Record { retried_at: Some(whole_seconds(now)), ..record })
}

fn doubled(pause: Duration, times: u32) -> Duration {
    pause.saturating_mul(2u32.saturating_pow(times))
}

/// The closed record of a rollout that was undone under the opt-out, which is how users abort one. Left
/// open, it would be resumed when the opt-out is lifted.
pub fn aborted(kcp: &ControlPlane, now: Timestamp) -> Option<Record> {
    let open = kcp.open_record().filter(|open| kcp.opted_out && open.is_undone(kcp.timestamp))?;
    Some(open.closed(Outcome::Interrupted, now))
}
