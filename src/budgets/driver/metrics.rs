//! Metrics of budgets. A series that carries a budget's name goes with that budget.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};

use super::gauges::Gauges;
use crate::{
    budgets::{
        api::Operation,
        count::{Count, namespace::lookups::after, view::Now},
        machines::Machines,
    },
    runtime::{
        meta::Key,
        metrics::{Fixed, Metrics},
    },
};

/// The reason of each Event about a surge, with its `result` in the metric.
const SURGE_RESULTS: [(&str, &str); 3] =
    [("SurgeStarted", "started"), ("SurgeDeclined", "declined"), ("SurgeEnded", "put_back")];
const WAYS_TO_BREAK_GLASS: [&str; 3] = ["no_protect", "budget_deleted", "keep_lifted"];

pub struct BudgetMetrics {
    verdicts: Family<Fixed<3>, Counter>,
    writes: Family<Fixed<1>, Counter>,
    remedies: Family<Fixed<2>, Counter>,
    broken_glass: Family<Fixed<1>, Counter>,
    slips: Family<Fixed<1>, Counter>,
    surges: Family<Fixed<1>, Counter>,
    refusals: Family<[(&'static str, String); 3], Counter>,
    /// The budgets that have a series in `refusals`.
    refusing: Mutex<BTreeSet<Key>>,
    pub forced: Counter,
    pub lapsed: Counter,
    stale: Gauge,
    steps: Histogram,
    gauges: Gauges,
}

impl BudgetMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let gauges = Gauges::default();
        metrics.collect(gauges.clone());
        let steps = Histogram::new([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5]);
        metrics.register(
            "budget_step_seconds",
            "How long each step of the budget core kept reviews waiting",
            steps.clone(),
        );
        let all = Self {
            surges: metrics.add("surges", "Surges that began, were declined, or ended with the pod put back"),
            verdicts: metrics.add("budget_verdicts", "Answers to pod disruptions"),
            writes: metrics.add("budget_writes", "Writes of a budget's status, by result"),
            remedies: metrics.add("budget_remedies", "Writes that record or end a wait, by result"),
            broken_glass: metrics.add(
                "budget_glass_broken",
                "Pods annotated no-protect, budgets deleted, and objects no longer kept",
            ),
            slips: metrics.add("slips", "Requests that would have removed a running application"),
            refusals: metrics
                .add("budget_refusals", "Requests that a budget refused, or would have in audit mode"),
            refusing: Mutex::default(),
            forced: metrics
                .add("budget_forced", "Evictions and deletes that a deadline let through beyond the limit"),
            lapsed: metrics.add("budget_lapses", "Admitted deletes and evictions that never happened"),
            stale: metrics
                .add("budget_view_stale", "1 while this replica refuses because a watch is cut off"),
            steps,
            gauges,
        };
        // Prometheus sees no increase in a series that begins at one.
        for (_, result) in SURGE_RESULTS {
            drop(all.surges.get_or_create(&[("result", result)]));
        }
        for how in WAYS_TO_BREAK_GLASS {
            drop(all.broken_glass.get_or_create(&[("how", how)]));
        }
        all
    }

    pub fn count_verdict(&self, operation: Operation, verdict: &'static str, reason: &'static str) {
        self.verdicts
            .get_or_create(&[("operation", operation.name()), ("verdict", verdict), ("reason", reason)])
            .inc();
    }

    pub fn count_write(&self, result: &'static str) {
        self.writes.get_or_create(&[("result", result)]).inc();
    }

    pub fn observe_step(&self, time: Duration) {
        self.steps.observe(time.as_secs_f64());
    }

    pub fn count_remedy(&self, remedy: &'static str, result: &'static str) {
        self.remedies.get_or_create(&[("remedy", remedy), ("result", result)]).inc();
    }

    pub fn count_broken_glass(&self, how: &'static str) {
        self.broken_glass.get_or_create(&[("how", how)]).inc();
    }

    /// Counts an Event with this reason, if it is about a surge.
    pub fn count_surge(&self, reason: &str) {
        if let Some((_, result)) = SURGE_RESULTS.into_iter().find(|(known, _)| *known == reason) {
            self.surges.get_or_create(&[("result", result)]).inc();
        }
    }

    pub fn count_slip(&self, verdict: &'static str) {
        self.slips.get_or_create(&[("verdict", verdict)]).inc();
    }

    pub fn count_refusal(&self, budget: Key, verdict: &str) {
        self.refusals.get_or_create(&refusal_labels(&budget, verdict)).inc();
        self.refusing.lock().insert(budget);
    }

    /// Clears the counters of the budgets that are gone.
    pub fn forget_budgets(&self, exists: impl Fn(&Key) -> bool) {
        let refusing = self.refusing.lock().clone();
        for gone in refusing.iter().filter(|budget| !exists(budget)) {
            self.refusing.lock().remove(gone);
            for verdict in ["refused", "audited"] {
                self.refusals.remove(&refusal_labels(gone, verdict));
            }
        }
    }

    /// Reads the gauges of up to `most` budgets after `last`. Returns where to go on from, if any may be left.
    pub fn read_budgets(&self, machines: &Machines, last: Option<Key>, most: usize, now: Now) -> Option<Key> {
        let replica = machines.replica();
        if last.is_none() {
            self.stale.set(replica.view("", now).stale.into());
            for (name, status) in machines.policy_statuses() {
                self.gauges.read_policy(name, status);
            }
        }
        let first_namespace = last.as_ref().map_or("", |last| last.namespace.as_str());
        let mut read = 0;
        for (name, namespace) in
            replica.namespaces().range::<str, _>((Bound::Included(first_namespace), Bound::Unbounded))
        {
            let last_budget =
                last.as_ref().filter(|last| last.namespace == *name).map(|last| last.name.as_str());
            let view = replica.view(name, now);
            if last_budget.is_none() {
                self.gauges.read_namespace(namespace, &view);
            }
            for budget in namespace.budgets_from(after(last_budget)) {
                if let Some(status) = &budget.stored {
                    self.gauges.read_budget(&Count::new(namespace, budget, view), status);
                }
                read += 1;
                if read >= most {
                    return Some(Key::new(name, budget.name()));
                }
            }
        }
        None
    }
}

fn refusal_labels(Key { namespace, name }: &Key, verdict: &str) -> [(&'static str, String); 3] {
    [("namespace", namespace.clone()), ("budget", name.clone()), ("verdict", verdict.to_owned())]
}
