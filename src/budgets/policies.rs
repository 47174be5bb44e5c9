//! The machine that keeps the budgets which BudgetPolicies call for, and the policies' statuses.
//!
//! ```text
//! Snapshot -> Workloads -> Assignment -> Plan -> Tally -> a policy's status
//! ```
//!
//! A plan is made afresh from what the cluster shows, and each of its steps is safe on its own. So
//! a leader can be killed between any two.
//!
//! Every replica follows the policies ([`stored`]), and makes the [`handovers`] that its reviews call
//! for. During its [`term`], the leader also plans each namespace that changes. Both get their plans
//! from the [`planner`].

mod assignment;
mod comparison;
mod handovers;
mod heirs;
pub mod io;
mod outbox;
mod overrides;
mod pass;
mod plan;
mod planner;
mod policy;
mod replacing;
mod snapshot;
mod status;
mod stored;
mod subject;
mod term;
#[cfg(test)]
mod tests;
mod wanted;
mod workloads;

use std::{collections::BTreeSet, time::Duration};

pub use self::{
    comparison::Comparison,
    overrides::Complaint,
    plan::Step,
    planner::Job,
    policy::{Policy, Rules},
    stored::StoredPolicy,
};
use self::{
    handovers::Handovers,
    io::{Effect, Input, Reply},
    outbox::{Outbox, Purpose, Requester, Timer},
    planner::{Finished, Planner},
    snapshot::Snapshot,
    status::{Problem, Tally},
    stored::{Change, Stored},
    term::Term,
};
use super::{
    count::view::Now,
    replica::{
        Config, Replica,
        io::{BudgetReview, CallId},
    },
};

pub struct Policies {
    /// The namespaces that levee does not guard, which policies leave out too.
    skipped: BTreeSet<String>,
    stored: Stored,
    planner: Planner,
    handovers: Handovers,
    /// Set while this replica leads.
    term: Option<Term>,
    outbox: Outbox,
}

impl Policies {
    pub fn new(config: &Config, skipped: BTreeSet<String>) -> Self {
        Self {
            skipped,
            stored: Stored::new(config.stale_after),
            planner: Planner::new(config.slice),
            handovers: Handovers::default(),
            term: None,
            outbox: Outbox::new(config.seed),
        }
    }

    /// When [`Input::Timer`] is wanted next.
    pub fn due(&self) -> Option<Duration> {
        self.outbox.timers.due()
    }

    pub fn all(&self) -> &[Policy] {
        self.stored.policies()
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&String, &super::api::policy::PolicyStatus)> {
        self.stored.statuses()
    }

    /// Whether any policy has `keepAfter`. `None` while they are being listed.
    pub fn any_keeps(&self) -> Option<bool> {
        self.stored.any_keeps()
    }

    /// The warning for somebody who writes a budget that a policy's gives way to.
    pub fn warning_about(&self, review: &BudgetReview, replica: &Replica) -> Option<String> {
        if self.skipped.contains(&review.namespace) {
            return None;
        }
        replacing::warning(review, replica.namespaces().get(&review.namespace)?, self.stored.policies())
    }

    pub fn step(&mut self, input: Input, replica: &mut Replica, now: Now) -> Vec<Effect> {
        self.outbox.now = now;
        self.on_input(input, replica);
        if let Some(term) = &mut self.term {
            term.begin_passes(&mut self.planner, &self.stored, &mut self.outbox);
        }
        self.outbox.take_effects()
    }

    fn on_input(&mut self, input: Input, replica: &mut Replica) {
        let Self { skipped, stored, planner, handovers, term, outbox: out } = self;
        match input {
            Input::Watch(event) => match (stored.on_watch(event), term) {
                (Some(Change::Rules), Some(_)) => out.timers.by(Timer::Cluster, out.now.steady),
                (Some(Change::Status(name)), Some(term)) => term.want_status(&name, out),
                _ => {}
            },
            Input::Leader(leads) if leads == term.is_some() => {}
            Input::Leader(true) => {
                *term = Some(Term::new());
                if !stored.policies().is_empty() {
                    out.timers.by(Timer::Cluster, out.now.steady);
                }
            }
            Input::Leader(false) => {
                *term = None;
                planner.cancel_passes();
            }
            Input::Changed(namespace) => {
                handovers.on_change(namespace.as_deref(), replica, out);
                if let Some(term) = term
                    && !stored.policies().is_empty()
                    && namespace.as_ref().is_none_or(|name| !skipped.contains(name))
                {
                    term.on_change(namespace, out);
                }
            }
            Input::OwnerRead(namespace, owner, lookup) => planner.on_owner(&namespace, &owner, &lookup, out),
            Input::Review(id, review) => {
                let is_skipped = skipped.contains(&review.namespace);
                handovers.on_review(id, *review, is_skipped, planner, stored, out);
            }
            Input::Abandoned(id) => handovers.abandon(id, planner, out),
            Input::Reply(call, reply) => self.on_reply(call, reply, replica),
            Input::Timer => {
                // One timer can mean a whole slice of a copy, which is all that a step should take.
                if let Some(timer) = out.timers.take_due(out.now.steady, 1).pop() {
                    self.on_timer(timer, replica);
                }
            }
        }
    }

    fn on_timer(&mut self, timer: Timer, replica: &mut Replica) {
        let Self { skipped, stored, planner, handovers, term, outbox: out } = self;
        match (timer, term) {
            (Timer::Copy(run), _) => {
                if let Some((requester, finished)) = planner.copy_slice(run, stored, replica, out) {
                    self.on_planned(requester, finished, replica);
                }
            }
            (Timer::Handover(id), _) => handovers.on_timer(id, planner, stored, out),
            (Timer::Cluster, Some(term)) => term.plan_every_namespace(skipped, stored, replica, out),
            (Timer::Namespace(name), Some(term)) => term.want_pass(&name),
            (Timer::Status(name), Some(term)) => term.write_status(&name, stored, out),
            // The term is over, or the step is only to begin the passes that have a place.
            _ => {}
        }
    }

    fn on_reply(&mut self, call: CallId, reply: Reply, replica: &Replica) {
        let Self { planner, handovers, term, outbox: out, .. } = self;
        match (out.end_call(call), reply, term) {
            (Some(Purpose::Plan(run)), Reply::Planned(planned), _) => {
                if let Some((requester, finished)) = planner.on_planned(run, *planned, out) {
                    self.on_planned(requester, finished, replica);
                }
            }
            (Some(Purpose::HandoverWrite(id, step)), Reply::Written(result), _) => {
                handovers.on_written(id, step.check(result), replica, out);
            }
            (Some(Purpose::PassWrite(pass, step)), Reply::Written(result), Some(term)) => {
                term.on_written(&pass, &step, step.check(result), out);
            }
            (Some(Purpose::ListPolicies(pass)), Reply::Policies(uids), Some(term)) => {
                term.on_policies_listed(&pass, uids, out);
            }
            (Some(Purpose::Status(name)), Reply::StatusWritten(result), Some(term)) => {
                term.on_status_written(&name, result, out);
            }
            // The term is over.
            _ => {}
        }
    }

    fn on_planned(&mut self, requester: Requester, finished: Finished, replica: &Replica) {
        match (requester, &mut self.term) {
            (Requester::Review(id), _) => self.handovers.on_planned(id, finished, replica, &mut self.outbox),
            (Requester::Pass(pass), Some(term)) => term.on_planned(&pass, finished, &mut self.outbox),
            (Requester::Pass(_), None) => {}
        }
    }
}
