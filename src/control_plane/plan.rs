//! What to do about one control plane, given what was observed and the time.

mod health;
mod progress;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

pub use self::progress::aborted;
use super::{
    api::{Cluster, ControlPlane, Machine, REQUEST},
    need::{self, Need},
    record::{Outcome, Record, whole_seconds},
};
use crate::runtime::{text, time::between};

#[derive(clap::Args, Clone, Copy, Debug)]
#[group(id = "control_plane_policy")]
pub struct Policy {
    /// How long a bad placement must last before it is acted on
    #[arg(id = "failure-domain-rollout-settle", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_SETTLE")]
    #[arg(value_name = "DURATION", default_value = "5m", value_parser = text::duration)]
    settle: Duration,

    /// The least time between two rollouts of one control plane
    #[arg(id = "failure-domain-rollout-cooldown", long, env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_COOLDOWN")]
    #[arg(value_name = "DURATION", default_value = "15m", value_parser = text::duration)]
    cooldown: Duration,

    /// Rollouts to try on a placement that does not improve
    #[arg(
        id = "failure-domain-rollout-max-attempts",
        long,
        env = "LEVEE_FAILURE_DOMAIN_ROLLOUT_MAX_ATTEMPTS"
    )]
    #[arg(value_name = "N", default_value = "2")]
    max_attempts: NonZeroU32,
}

/// A KCP that levee may act on, with its Cluster and its Machines.
#[derive(Clone, Debug)]
pub struct Plane {
    pub cluster: Arc<Cluster>,
    pub kcp: Arc<ControlPlane>,
    pub machines: Vec<Arc<Machine>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Nothing,
    /// Store this record in place of the open one.
    Close(Record),
    /// Store this open record in place of the one there, and write its timestamp again.
    Retry(Record),
    Hold(Need, Hold),
    /// The next write is not due yet.
    Wait(Duration),
    /// Start this rollout, if the fleet has room.
    Roll(Need, Record),
}

/// Why a rollout that is needed does not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reason: Reason,
    pub detail: String,
    /// Set if time alone ends it.
    pub remaining: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoEligibleDomain,
    NotObserved,
    Scheduled,
    RollingOut,
    Scaling,
    UpgradePending,
    Unhealthy,
    GaveUp,
    Cooldown,
    Settling,
    FleetLimit,
    DryRun,
}

impl Reason {
    pub fn because(self, detail: impl Into<String>) -> Hold {
        Hold { reason: self, detail: detail.into(), remaining: None }
    }

    /// Whether it is likely to last until someone steps in.
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::NoEligibleDomain | Self::Unhealthy | Self::GaveUp)
    }
}

impl Hold {
    /// The hold, unless its time is up.
    fn lasting(self, remaining: Duration) -> Option<Self> {
        (!remaining.is_zero()).then_some(Self { remaining: Some(remaining), ..self })
    }
}

impl Plane {
    pub fn need(&self) -> Option<Need> {
        let mut staying: Vec<_> = self.machines.iter().filter(|machine| !machine.deleting).collect();
        // One Machine too many is the surge of a rollout, and does not make a domain crowded.
        if staying.len() == self.kcp.replicas as usize + 1 {
            let crowd = |machine: &Machine| {
                staying.iter().filter(|m| self.domain_of(m) == self.domain_of(machine)).count()
            };
            let placed = staying.iter().enumerate().filter(|(_, m)| self.is_eligible(self.domain_of(m)));
            if let Some((surplus, _)) = placed.max_by_key(|(_, machine)| crowd(machine)) {
                staying.swap_remove(surplus);
            }
        }
        need::assess(&self.cluster.domains, self.kcp.replicas, staying.iter().map(|m| self.domain_of(m)))
    }

    /// Where a Machine is. A reported name that the Cluster does not list may be a part of a listed domain,
    /// so it is not taken for one that was removed.
    pub fn domain_of<'a>(&self, machine: &'a Machine) -> Option<&'a str> {
        let reported = machine.reported_domain.as_deref();
        machine.domain.as_deref().or(reported.filter(|domain| self.cluster.domains.contains_key(*domain)))
    }

    fn is_eligible(&self, domain: Option<&str>) -> bool {
        domain.and_then(|domain| self.cluster.domains.get(domain)) == Some(&true)
    }

    /// `needed_for` is how long there has been a need with today's eligible domains.
    pub fn judge(&self, policy: &Policy, needed_for: Duration, now: Timestamp) -> Verdict {
        if let Some(open) = self.kcp.open_record() {
            return self.follow(open, now);
        }
        let Some(need) = self.need() else { return Verdict::Nothing };
        if let Some(hold) = self.hold(&need, policy, needed_for, now) {
            return Verdict::Hold(need, hold);
        }
        // A timestamp spares the Machines that were created in its own second.
        let second = whole_seconds(now);
        if let Some(newest) = self.machines.iter().map(|machine| machine.created).max()
            && second <= newest
        {
            return Verdict::Wait((between(second, newest) + Duration::from_secs(1)) - between(second, now));
        }
        let record = Record {
            domains: self.cluster.eligible(),
            attempt: self.failed_attempts().saturating_add(1),
            ..Record::open(second, need.cause, self.kcp.replicas, self.kcp.record.as_ref())
        };
        Verdict::Roll(need, record)
    }

    fn hold(&self, need: &Need, policy: &Policy, needed_for: Duration, now: Timestamp) -> Option<Hold> {
        self.nowhere_to_go()
            .or_else(|| self.unobserved())
            .or_else(|| self.scheduled(now))
            .or_else(|| self.rolling())
            .or_else(|| self.scaling())
            .or_else(|| self.upgrade_pending())
            .or_else(|| self.unfit(Some(need)))
            .or_else(|| self.gave_up(policy))
            .or_else(|| self.cooling_down(policy, now))
            .or_else(|| {
                let hold = Reason::Settling.because(format!("this must last for {:?} first", policy.settle));
                hold.lasting(policy.settle.saturating_sub(needed_for))
            })
    }

    fn nowhere_to_go(&self) -> Option<Hold> {
        let nowhere = self.cluster.eligible().is_empty();
        nowhere.then(|| Reason::NoEligibleDomain.because("no failure domain takes control planes"))
    }

    fn unobserved(&self) -> Option<Hold> {
        let observed = self.cluster.observed && self.kcp.observed;
        (!observed).then(|| Reason::NotObserved.because("Cluster API has not caught up with the latest spec"))
    }

    fn scheduled(&self, now: Timestamp) -> Option<Hold> {
        let planned = self.kcp.timestamp?;
        Reason::Scheduled
            .because(format!("a rollout is planned for {planned}"))
            .lasting(between(now, planned))
    }

    pub fn rolling(&self) -> Option<Hold> {
        self.kcp.outdated.then(|| Reason::RollingOut.because("a rollout is under way"))
    }

    pub fn scaling(&self) -> Option<Hold> {
        if self.machines.iter().any(|machine| machine.deleting) {
            return Some(Reason::Scaling.because("a Machine is being deleted"));
        }
        let (count, wanted) = (self.machines.len(), self.kcp.replicas as usize);
        (count != wanted)
            .then(|| Reason::Scaling.because(format!("there are {count} Machines, not {wanted}")))
    }

    fn upgrade_pending(&self) -> Option<Hold> {
        let next =
            self.cluster.topology_version.as_ref().filter(|next| **next != self.kcp.kubernetes_version)?;
        Some(Reason::UpgradePending.because(format!("the upgrade to {next} will replace the Machines")))
    }

    /// A control plane may flee a domain while it is unhealthy, provided that it loses no ready Machine.
    fn unfit(&self, need: Option<&Need>) -> Option<Hold> {
        let urgent = need.is_some_and(|need| need.cause.is_urgent());
        self.unhealthy().filter(|_| !(urgent && self.sheds_its_unready_machine(Timestamp::MAX)))
    }

    fn gave_up(&self, policy: &Policy) -> Option<Hold> {
        let failed = self.failed_attempts();
        (failed >= policy.max_attempts.get()).then(|| {
            Reason::GaveUp.because(format!(
                "attempt {failed} did not mend this; find out why, then set {REQUEST} to a new value"
            ))
        })
    }

    fn cooling_down(&self, policy: &Policy, now: Timestamp) -> Option<Hold> {
        let last = self.kcp.timestamp.max(self.kcp.record.as_ref().and_then(|record| record.ended_at))?;
        let hold = Reason::Cooldown.because(format!("the last rollout was as recent as {last}"));
        hold.lasting(policy.cooldown.saturating_sub(between(last, now)))
    }

    /// Other domains or another size make it a new problem.
    fn failed_attempts(&self) -> u32 {
        let failed = self.kcp.record.as_ref().filter(|last| {
            last.outcome != Some(Outcome::Converged)
                && last.replicas == self.kcp.replicas
                && last.domains == self.cluster.eligible()
        });
        failed.map_or(0, |last| last.attempt)
    }
}

#[cfg(test)]
mod tests;
