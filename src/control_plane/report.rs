//! Events and metrics. Each change of a control plane's state is reported once.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use tracing::info;

use super::{
    api::{ControlPlane, POLICY},
    need::Need,
    plan::{Hold, Reason},
    record::{Cause, Record},
};
use crate::runtime::{Context, events::Events, time::between};

const STALLED_AFTER: Duration = Duration::from_secs(2 * 3600);

/// A label whose value is the name of an enum's variant, as in the record and the Events.
type Variant = [(&'static str, String); 1];

fn variant(label: &'static str, value: impl std::fmt::Debug) -> Variant {
    [(label, format!("{value:?}"))]
}

#[derive(Clone)]
pub struct Reporter {
    events: Events,
    triggered: Family<Variant, Counter>,
    finished: Family<Variant, Counter>,
    held: Family<Variant, Gauge>,
    open: Gauge,
}

/// What has been said about one control plane. Dropping it takes it out of the gauges.
#[derive(Default)]
pub struct Reported {
    held: Option<(Reason, Counted)>,
    open: Option<Counted>,
    /// The start of the rollout that was reported as stalled.
    stalled: Option<Timestamp>,
}

struct Counted(Gauge);

impl Counted {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Reporter {
    pub fn new(Context { events, metrics, .. }: &Context) -> Self {
        Self {
            events: events.clone(),
            triggered: metrics.add("rollouts_triggered", "Control-plane rollouts started, by reason"),
            finished: metrics.add("rollouts_finished", "Control-plane rollouts ended, by outcome"),
            held: metrics.add("rollouts_held", "Control planes that need a rollout and must wait, by reason"),
            open: metrics.add("rollouts_open", "Control-plane rollouts that take a slot"),
        }
    }

    /// Reports a start or an end as the watch shows it. That also covers a write whose answer was
    /// lost, and the rollouts that the webhook starts.
    pub fn transition(&self, old: &ControlPlane, new: &ControlPlane) {
        let Some(record) = new.record.as_ref().filter(|_| old.record != new.record) else { return };
        let Record { at, reason, attempt, .. } = record;
        let running = old.open_record().filter(|open| open.at == *at && open.request == record.request);
        if let Some(running) = running.filter(|_| record.is_open()) {
            if record.resumes > running.resumes {
                let note =
                    format!("{reason:?}: the timestamp of the rollout of {at} was undone, and is back");
                self.say(new, "RolloutResumed", &note);
            } else if running.nudges == 0 && record.nudges > 0 {
                let note = format!(
                    "Cluster API found nothing older than {at} to replace, so the timestamp is now {}. \
                     Compare its clock with levee's",
                    record.timestamp()
                );
                self.warn(new, "RolloutNudged", &note);
            }
        } else if record.is_open() {
            self.triggered.get_or_create(&variant("reason", reason)).inc();
            let goal = match reason {
                Cause::Requested => String::new(),
                _ => format!(", to spread them over {} (attempt {attempt})", record.domains.join(", ")),
            };
            self.say(
                new,
                "RolloutTriggered",
                &format!("{reason:?}: replacing the Machines older than {at}{goal}"),
            );
        } else if let Some(outcome) = record.outcome.filter(|_| old.open_record().is_some()) {
            self.finished.get_or_create(&variant("outcome", outcome)).inc();
            self.say(new, "RolloutFinished", &format!("{outcome:?}: the rollout of {at} has ended"));
        }
    }

    pub fn progress(&self, reported: &mut Reported, kcp: &ControlPlane, now: Timestamp) {
        let Some(&Record { at, .. }) = kcp.open_record() else {
            reported.open = None;
            return;
        };
        reported.open.get_or_insert_with(|| Counted::new(&self.open));
        if between(at, now) >= STALLED_AFTER && reported.stalled.replace(at) != Some(at) {
            let note = format!(
                "The rollout of {at} has not ended and keeps its slot. Check the Machines, or set {POLICY}=off"
            );
            self.warn(kcp, "RolloutStalled", &note);
        }
    }

    pub fn hold(&self, reported: &mut Reported, kcp: &ControlPlane, need: &Need, hold: &Hold) {
        let Hold { reason, detail, .. } = hold;
        if reported.held.as_ref().is_some_and(|(before, _)| before == reason) {
            return;
        }
        reported.held = Some((*reason, Counted::new(&self.held.get_or_create(&variant("reason", reason)))));
        let need = format!("{:?}: {}", need.cause, need.detail);
        let note = format!("{reason:?}: {detail} ({need})");
        match reason {
            Reason::DryRun => self.say(kcp, "WouldRollOut", &format!("{need}; {detail}")),
            _ if reason.needs_attention() => self.warn(kcp, "RolloutHeld", &note),
            _ => self.say(kcp, "RolloutHeld", &note),
        }
    }

    fn say(&self, kcp: &ControlPlane, reason: &'static str, note: &str) {
        info!(control_plane = %kcp.key, note, "{reason}");
        self.events.normal(kcp.reference(), reason, note);
    }

    fn warn(&self, kcp: &ControlPlane, reason: &'static str, note: &str) {
        tracing::warn!(control_plane = %kcp.key, note, "{reason}");
        self.events.warning(kcp.reference(), reason, note);
    }
}

impl Reported {
    pub fn release(&mut self) {
        self.held = None;
    }
}
