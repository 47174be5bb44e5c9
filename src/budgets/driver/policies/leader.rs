//! The leader's part: plans each namespace that changes, takes the steps, and keeps the statuses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::{GATHER, Scope, Work, check, is_overtaken, owners::OwnerReads};
use crate::{
    budgets::{
        api::{POLICY_LABEL, policy::POLICIES},
        driver::Driver,
        policies::{Plan, Policy, Problem, Tally},
    },
    runtime::{
        client::found,
        meta::{Key, MetaOnly},
        queue::{Lane, Next},
    },
};

const PLANS: Lane = Lane { name: "policies", concurrency: 4 };
const STATUSES: Lane = Lane { name: "policy-status", concurrency: 1 };
const WRITES_AT_ONCE: usize = 4;
/// A plan goes stale, so after this many steps a new one is made.
const STEPS_PER_PLAN: usize = 200;
/// One budget that cannot be written does not hold up others, but a missing right ends the attempt.
const FAILURES_PER_PLAN: usize = 8;
const RECHECK: Duration = Duration::from_secs(1);
/// A status sums up what happened in this time.
const STATUS_DELAY: Duration = Duration::from_secs(1);

struct Leader {
    driver: Arc<Driver>,
    skipped: BTreeSet<String>,
    work: Work,
    progress: Mutex<Progress>,
    owners: Mutex<BTreeMap<String, OwnerReads>>,
}

#[derive(Default)]
struct Progress {
    policies: Arc<[Policy]>,
    /// The namespaces that have no plan yet under those policies. Statuses wait for them.
    unplanned: BTreeSet<String>,
    /// By namespace, then by policy.
    tallies: BTreeMap<String, BTreeMap<String, Tally>>,
}

/// Runs for one term.
pub async fn lead(driver: Arc<Driver>, skipped: BTreeSet<String>) -> Result<()> {
    let (work, progress, owners) = Default::default();
    let leader = Leader { driver, skipped, work, progress, owners };
    let Leader { driver, work, .. } = &leader;
    *driver.policies.work.lock() = Some(work.clone());
    if !driver.policies.current().is_empty() {
        work.plans.push(Scope::Cluster);
    }
    tokio::join!(
        work.plans.run(&driver.context, async {}, |_| PLANS, |scope| leader.reconcile(scope)),
        work.statuses.run(&driver.context, async {}, |_| STATUSES, |name| leader.write_status(name)),
    );
    Ok(())
}

impl Drop for Leader {
    fn drop(&mut self) {
        *self.driver.policies.work.lock() = None;
    }
}

impl Leader {
    async fn reconcile(&self, scope: Scope) -> Result<Next> {
        let policies = self.driver.policies.current();
        match scope {
            Scope::Cluster => Ok(self.queue_every_namespace(policies)),
            Scope::Namespace(name) if self.skipped.contains(&name) => Ok(Next::OnChange),
            Scope::Namespace(name) => self.reconcile_namespace(&name, &policies).await,
        }
    }

    fn queue_every_namespace(&self, policies: Arc<[Policy]>) -> Next {
        let names =
            self.driver.when_whole(|replica| BTreeSet::from_iter(replica.namespaces().keys().cloned()));
        let Ok(mut names) = names else { return Next::After(GATHER) };
        let mut progress = self.progress.lock();
        names.extend(progress.tallies.keys().cloned());
        names.retain(|name| !self.skipped.contains(name));
        names.iter().for_each(|name| self.work.plans.push(Scope::Namespace(name.clone())));
        policies.iter().for_each(|policy| self.work.statuses.push_after(policy.name.clone(), STATUS_DELAY));
        (progress.policies, progress.unplanned) = (policies, names);
        Next::OnChange
    }

    async fn reconcile_namespace(&self, namespace: &str, policies: &Arc<[Policy]>) -> Result<Next> {
        let Ok(snapshot) = self.driver.snapshot(namespace, policies) else {
            return Ok(Next::After(RECHECK));
        };
        let (mut plan, mut owners) =
            (Plan::default(), self.owners.lock().remove(namespace).unwrap_or_default());
        let mut expires = None;
        if let Some(mut snapshot) = snapshot {
            owners.complete(&mut snapshot, &self.driver.live, namespace).await;
            plan = Plan::new(&snapshot, policies, Timestamp::now());
            expires = owners.expires();
            self.owners.lock().extend(expires.map(|_| (namespace.to_owned(), owners)));
        }
        if self.any_exists(&plan.presumed_deleted).await? {
            return Ok(Next::After(RECHECK));
        }
        // Once the last policy is gone, no event leads to another plan.
        let may_be_unfinished = !plan.steps.is_empty() || plan.depends_on_time;
        let taken = self.take_steps(namespace, &mut plan).await;
        self.record(namespace, policies, plan.tallies);
        taken?;
        Ok(match expires {
            _ if may_be_unfinished => Next::After(RECHECK),
            Some(expires) => Next::After(expires.saturating_duration_since(Instant::now())),
            None => Next::OnChange,
        })
    }

    /// Whether a live list has a policy with one of these UIDs.
    async fn any_exists(&self, uids: &BTreeSet<String>) -> Result<bool> {
        if uids.is_empty() {
            return Ok(false);
        }
        let listed = POLICIES.preferred().api(&self.driver.context.client, "").list::<MetaOnly>("").await;
        let listed = found(listed).context("cannot list policies")?.unwrap_or_default();
        Ok(listed.iter().any(|policy| uids.contains(&policy.metadata.uid)))
    }

    /// Returns the last failure.
    async fn take_steps(&self, namespace: &str, plan: &mut Plan) -> Result<()> {
        let steps = stream::iter(std::mem::take(&mut plan.steps)).take(STEPS_PER_PLAN);
        let taken = steps.map(|step| async move { (self.driver.take(namespace, &step).await, step) });
        let mut taken = taken.buffer_unordered(WRITES_AT_ONCE);
        let mut failures = Vec::new();
        while failures.len() < FAILURES_PER_PLAN
            && let Some((result, step)) = taken.next().await
        {
            let Err(error) = result else { continue };
            if is_overtaken(&error) {
                continue;
            }
            if let Some(policy) = step.metadata().labels.get(POLICY_LABEL) {
                plan.tallies
                    .entry(policy.clone())
                    .or_default()
                    .report(Problem::WriteFailed(error.to_string()));
            }
            failures.push(error.context(format!("cannot write budget {}", step.metadata().name)));
        }
        failures.pop().map_or(Ok(()), Err)
    }

    fn record(&self, namespace: &str, policies: &Arc<[Policy]>, tallies: BTreeMap<String, Tally>) {
        let mut progress = self.progress.lock();
        let is_last = Arc::ptr_eq(policies, &progress.policies)
            && progress.unplanned.remove(namespace)
            && progress.unplanned.is_empty();
        let is_changed = progress.tallies.remove(namespace).unwrap_or_default() != tallies;
        progress.tallies.extend((!tallies.is_empty()).then(|| (namespace.to_owned(), tallies)));
        for policy in policies.iter().filter(|_| is_last || is_changed) {
            self.work.statuses.push_after(policy.name.clone(), STATUS_DELAY);
        }
    }

    /// `None` until every namespace has been planned under the policies as they are.
    fn total(&self, name: &str) -> Option<Tally> {
        let (current, progress) = (self.driver.policies.current(), self.progress.lock());
        let mut total = Tally::default();
        for (namespace, tallies) in &progress.tallies {
            tallies.get(name).into_iter().for_each(|tally| total.add(namespace, tally));
        }
        (Arc::ptr_eq(&current, &progress.policies) && progress.unplanned.is_empty()).then_some(total)
    }

    async fn write_status(&self, name: String) -> Result<Next> {
        let entry = self.driver.policies.stored.get(&Key::new("", &name));
        let Some((entry, total)) = entry.zip(self.total(&name)) else { return Ok(Next::OnChange) };
        let (version, stored) = match &entry {
            Ok(policy) => (&policy.metadata.resource_version, policy.status.as_ref()),
            // What cannot be read cannot be compared either, so it would be written for ever.
            Err(_) => return Ok(Next::OnChange),
        };
        let status = total.status(&check(&entry), stored, Timestamp::now());
        if stored != Some(&status) {
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            let api = POLICIES.preferred().api(&self.driver.context.client, "");
            found(api.merge_status::<IgnoredAny>(&name, &patch).await)?;
        }
        Ok(Next::OnChange)
    }
}
