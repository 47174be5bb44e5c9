//! The leader's part: a pass over each namespace that changes, and the policies' statuses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Complaint, Policy, Step, Tally,
    heirs::Heirs,
    io::{Call, Effect, Report},
    outbox::{Outbox, PassId, Purpose, Requester, Timer},
    pass::Pass,
    plan::Plan,
    planner::{Finished, Goal, Planner},
    stored::Stored,
};
use crate::budgets::replica::{Replica, io::WriteError, throttle::Throttle};

/// Changes to a namespace are gathered for this long. That bounds the cost of a busy one, and lets
/// a PDB or a budget arrive that was applied together with its workload.
const GATHER: Duration = Duration::from_millis(500);
/// The wait for another pass, where no event may come to call for one.
const RECHECK: Duration = Duration::from_secs(1);
/// A status sums up what happened in this time.
const STATUS_DELAY: Duration = Duration::from_secs(1);
const PASSES_AT_ONCE: usize = 4;

pub struct Term {
    /// The namespaces whose pass waits for a place.
    queued: BTreeSet<String>,
    throttle: Throttle<()>,
    /// By namespace, the passes that are under way.
    passes: BTreeMap<String, Pass>,
    /// By namespace, how many passes in a row have failed.
    failures: BTreeMap<String, u32>,
    heirs: Heirs,
    /// By namespace, what its last plan has complained of.
    complaints: BTreeMap<String, BTreeSet<Complaint>>,
    progress: Progress,
    /// The names of the policies whose status is being written.
    writing: BTreeSet<String>,
    /// By the policy's name, how many writes of its status in a row have failed.
    status_failures: BTreeMap<String, u32>,
}

/// What the passes have found, which the statuses sum up.
#[derive(Default)]
struct Progress {
    policies: Arc<[Policy]>,
    /// The namespaces that have had no pass yet under those policies. Statuses wait for them.
    unplanned: BTreeSet<String>,
    /// By namespace, and then by the policy's name.
    tallies: BTreeMap<String, BTreeMap<String, Tally>>,
}

impl Term {
    pub fn new() -> Self {
        Self {
            queued: BTreeSet::new(),
            throttle: Throttle::new(PASSES_AT_ONCE),
            passes: BTreeMap::new(),
            failures: BTreeMap::new(),
            heirs: Heirs::default(),
            complaints: BTreeMap::new(),
            progress: Progress::default(),
            writing: BTreeSet::new(),
            status_failures: BTreeMap::new(),
        }
    }

    /// An object has changed in this namespace, or perhaps in every one.
    pub fn on_change(&self, namespace: Option<String>, out: &mut Outbox) {
        out.after(GATHER, namespace.map_or(Timer::Cluster, Timer::Namespace));
    }

    pub fn plan_every_namespace(
        &mut self,
        skipped: &BTreeSet<String>,
        stored: &Stored,
        replica: &Replica,
        out: &mut Outbox,
    ) {
        if !stored.can_plan(replica, out.now) {
            return out.after(GATHER, Timer::Cluster);
        }
        let names = replica.namespaces().keys().chain(self.progress.tallies.keys());
        let names = BTreeSet::from_iter(names.filter(|name| !skipped.contains(*name)).cloned());
        for name in &names {
            self.want_pass(name);
        }
        self.progress.policies = stored.policies().clone();
        self.progress.unplanned = names;
        for policy in self.progress.policies.iter() {
            out.after(STATUS_DELAY, Timer::Status(policy.name.clone()));
        }
        out.emit(report("policies", "every namespace".to_owned(), Ok(())));
    }

    pub fn want_pass(&mut self, namespace: &str) {
        if let Some(pass) = self.passes.get_mut(namespace) {
            pass.is_outdated = true;
        } else if self.queued.insert(namespace.to_owned()) {
            self.throttle.push_back(namespace, ());
        }
    }

    /// Begins the passes that wait, as far as there are places for them.
    pub fn begin_passes(&mut self, planner: &mut Planner, stored: &Stored, out: &mut Outbox) {
        while let Some((place, ())) = self.throttle.next(out.now.steady) {
            let (namespace, policies) = (place.namespace.clone(), stored.policies());
            let id = PassId { namespace: namespace.clone(), number: out.new_id() };
            planner.begin(Requester::Pass(id.clone()), &namespace, Goal::Namespace, policies.clone(), out);
            self.queued.remove(&namespace);
            self.passes.insert(namespace, Pass::new(id, place, policies.clone()));
        }
        if let Some(time) = self.throttle.due(out.now.steady) {
            out.timers.by(Timer::Place, time);
        }
    }

    /// `None` if the pass was of an earlier term.
    fn pass(&mut self, id: &PassId) -> Option<&mut Pass> {
        self.passes.get_mut(&id.namespace).filter(|pass| pass.id == *id)
    }

    pub fn on_planned(&mut self, id: &PassId, finished: Finished, out: &mut Outbox) {
        let Some(pass) = self.passes.get_mut(&id.namespace).filter(|pass| pass.id == *id) else { return };
        let mut plan = match finished {
            Finished::Plan(plan) => plan,
            Finished::NothingToDo => Plan::default(),
            Finished::CatchingUp => return self.give_up(id, None, out),
            Finished::Handover(_) | Finished::Failed => {
                return self.give_up(id, Some("planning has failed".to_owned()), out);
            }
        };
        self.heirs.expire(&id.namespace, &mut plan, out.now.steady);
        let earlier = self.complaints.remove(&id.namespace).unwrap_or_default();
        for complaint in plan.complaints.difference(&earlier) {
            out.emit(Effect::Complaint(id.namespace.clone(), complaint.clone()));
        }
        if !plan.complaints.is_empty() {
            self.complaints.insert(id.namespace.clone(), std::mem::take(&mut plan.complaints));
        }
        pass.set_plan(plan);
        // A cache is not enough to take a policy for gone, and its budgets with it.
        if pass.plan.presumed_deleted.is_empty() {
            self.write(id, out);
        } else {
            out.call(Call::ListPolicies, Purpose::ListPolicies(id.clone()));
        }
    }

    pub fn on_policies_listed(&mut self, id: &PassId, uids: Result<Vec<String>, String>, out: &mut Outbox) {
        let Some(pass) = self.pass(id) else { return };
        match uids {
            Ok(uids) if uids.iter().any(|uid| pass.plan.presumed_deleted.contains(uid)) => {
                self.give_up(id, None, out)
            }
            Ok(_) => self.write(id, out),
            Err(error) => self.give_up(id, Some(format!("cannot list policies: {error}")), out),
        }
    }

    pub fn on_written(&mut self, id: &PassId, step: &Step, result: Result<(), WriteError>, out: &mut Outbox) {
        if let Some(pass) = self.pass(id) {
            pass.on_written(step, result);
            self.write(id, out);
        }
    }

    /// Goes on with a pass's writes, and ends the pass after the last.
    fn write(&mut self, id: &PassId, out: &mut Outbox) {
        if self.pass(id).is_some_and(|pass| pass.write(out))
            && let Some(mut pass) = self.passes.remove(&id.namespace)
        {
            self.progress.record(&id.namespace, &pass.policies, std::mem::take(&mut pass.plan.tallies), out);
            self.end(pass, out);
        }
    }

    /// Ends a pass whose plan cannot be acted on, and has another follow.
    fn give_up(&mut self, id: &PassId, failure: Option<String>, out: &mut Outbox) {
        if let Some(mut pass) = self.passes.remove(&id.namespace) {
            pass.may_be_unfinished = true;
            pass.last_failure = failure;
            self.end(pass, out);
        }
    }

    fn end(&mut self, pass: Pass, out: &mut Outbox) {
        let namespace = pass.id.namespace;
        self.throttle.release(&pass.place);
        let earlier_failures = self.failures.remove(&namespace).unwrap_or(0);
        if pass.last_failure.is_some() {
            self.failures.insert(namespace.clone(), earlier_failures.saturating_add(1));
            out.retry(earlier_failures, Timer::Namespace(namespace.clone()));
        } else if pass.may_be_unfinished {
            out.after(RECHECK, Timer::Namespace(namespace.clone()));
        }
        if pass.is_outdated {
            self.want_pass(&namespace);
        }
        let result = pass.last_failure.map_or(Ok(()), |failure| Err(WriteError::Unknown(failure)));
        out.emit(report("policies", format!("namespace {namespace}"), result));
    }

    pub fn want_status(&self, policy: &str, out: &mut Outbox) {
        out.after(GATHER, Timer::Status(policy.to_owned()));
    }

    /// Writes a policy's status, if every namespace has had its pass and the stored one differs.
    pub fn write_status(&mut self, name: &str, stored: &Stored, out: &mut Outbox) {
        if self.writing.contains(name) {
            return self.want_status(name, out);
        }
        let Some(policy) = stored.get(name) else {
            self.status_failures.remove(name);
            return;
        };
        // What cannot be read cannot be compared either, so it would be written for ever.
        let (Some(version), Some(total)) = (&policy.version, self.progress.total(name, stored.policies()))
        else {
            return;
        };
        let status = total.status(&policy.policy, policy.status.as_ref(), out.now.wall);
        if policy.status.as_ref() != Some(&status) {
            self.writing.insert(name.to_owned());
            let call = Call::WriteStatus {
                name: name.to_owned(),
                version: version.clone(),
                status: Box::new(status),
            };
            out.call(call, Purpose::Status(name.to_owned()));
        }
    }

    pub fn on_status_written(&mut self, name: &str, result: Result<(), WriteError>, out: &mut Outbox) {
        self.writing.remove(name);
        let earlier_failures = self.status_failures.remove(name).unwrap_or(0);
        if result.is_err() {
            self.status_failures.insert(name.to_owned(), earlier_failures.saturating_add(1));
            out.retry(earlier_failures, Timer::Status(name.to_owned()));
        }
        out.emit(report("policy-status", name.to_owned(), result));
    }
}

impl Progress {
    /// Takes in the tallies of a pass that was planned under `policies`.
    fn record(
        &mut self,
        namespace: &str,
        policies: &Arc<[Policy]>,
        tallies: BTreeMap<String, Tally>,
        out: &mut Outbox,
    ) {
        let is_last = Arc::ptr_eq(policies, &self.policies)
            && self.unplanned.remove(namespace)
            && self.unplanned.is_empty();
        let has_changed = self.tallies.remove(namespace).unwrap_or_default() != tallies;
        if !tallies.is_empty() {
            self.tallies.insert(namespace.to_owned(), tallies);
        }
        if is_last || has_changed {
            for policy in policies.iter() {
                out.after(STATUS_DELAY, Timer::Status(policy.name.clone()));
            }
        }
    }

    /// A policy's tally over all namespaces. `None` until each has had its pass under `current`.
    fn total(&self, policy: &str, current: &Arc<[Policy]>) -> Option<Tally> {
        if !Arc::ptr_eq(current, &self.policies) || !self.unplanned.is_empty() {
            return None;
        }
        let mut total = Tally::default();
        for (namespace, tallies) in &self.tallies {
            if let Some(tally) = tallies.get(policy) {
                total.add(namespace, tally);
            }
        }
        Some(total)
    }
}

fn report(lane: &'static str, subject: String, result: Result<(), WriteError>) -> Effect {
    Effect::Report(Report { lane, subject, result })
}
