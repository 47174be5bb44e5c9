//! Metrics of budgets. A series that carries a budget's name goes with that budget.

use std::{collections::BTreeSet, fmt, ops::Bound, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
};

use crate::{
    budgets::{
        api::{Operation, Status},
        count::{Count, namespace::lookups::after, view::Now},
        replica::Replica,
    },
    runtime::{
        meta::Key,
        metrics::{Fixed, Metrics},
    },
};

const PER_BUDGET: [(&str, &str); 5] = [
    ("budget_allowed", "Disruptions that a budget allows now."),
    ("budget_available", "Pods of a budget that are available."),
    ("budget_desired", "Pods of a budget that must stay available."),
    ("budget_reservations", "Admitted disruptions that have yet to show."),
    ("budget_fault", "1 if a budget is invalid, or its size or an owner cannot be read."),
];

/// The values of those gauges, kept only while a scrape lasts. A `Family` would keep each series in memory.
#[derive(Clone, Debug, Default)]
struct PerBudget(Arc<Mutex<Vec<Gauges>>>);

type Gauges = (Key, [i64; PER_BUDGET.len()]);

impl Collector for PerBudget {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let budgets = std::mem::take(&mut *self.0.lock());
        for (column, (name, help)) in PER_BUDGET.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (Key { namespace, name }, values) in &budgets {
                let labels = [("namespace", namespace.as_str()), ("budget", name.as_str())];
                family.encode_family(&labels)?.encode_gauge(&values[column])?;
            }
        }
        Ok(())
    }
}

pub struct BudgetMetrics {
    verdicts: Family<Fixed<3>, Counter>,
    writes: Family<Fixed<1>, Counter>,
    remedies: Family<Fixed<2>, Counter>,
    broken_glass: Family<Fixed<1>, Counter>,
    slips: Family<Fixed<1>, Counter>,
    refusals: Family<[(&'static str, String); 3], Counter>,
    /// The budgets that have a series in `refusals`.
    refusing: Mutex<BTreeSet<Key>>,
    pub forced: Counter,
    pub lapsed: Counter,
    stale: Gauge,
    steps: Histogram,
    per_budget: PerBudget,
}

impl BudgetMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let per_budget = PerBudget::default();
        metrics.collect(per_budget.clone());
        let steps = Histogram::new([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5]);
        metrics.register(
            "budget_step_seconds",
            "How long each step of the budget core kept reviews waiting",
            steps.clone(),
        );
        Self {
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
            per_budget,
        }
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
    pub fn read_budgets(&self, replica: &Replica, last: Option<Key>, most: usize, now: Now) -> Option<Key> {
        self.stale.set(replica.view("", now).stale.into());
        let first_namespace = last.as_ref().map_or("", |last| last.namespace.as_str());
        let mut read = 0;
        for (name, namespace) in
            replica.namespaces().range::<str, _>((Bound::Included(first_namespace), Bound::Unbounded))
        {
            let last_budget =
                last.as_ref().filter(|last| last.namespace == *name).map(|last| last.name.as_str());
            for budget in namespace.budgets_from(after(last_budget)) {
                if let Some(status) = &budget.stored {
                    let has_fault =
                        Count::new(namespace, budget, replica.view(name, now)).problem().is_some();
                    self.set_budget(name, budget.name(), status, has_fault);
                }
                read += 1;
                if read >= most {
                    return Some(Key::new(name, budget.name()));
                }
            }
        }
        None
    }

    fn set_budget(&self, namespace: &str, name: &str, status: &Status, has_fault: bool) {
        let values = [
            status.unavailable_allowed.into(),
            status.current_available.into(),
            status.desired_available.into(),
            (status.disrupted_pods.len() + status.unavailable_pods.len()) as i64,
            has_fault.into(),
        ];
        self.per_budget.0.lock().push((Key::new(namespace, name), values));
    }
}

fn refusal_labels(Key { namespace, name }: &Key, verdict: &str) -> [(&'static str, String); 3] {
    [("namespace", namespace.clone()), ("budget", name.clone()), ("verdict", verdict.to_owned())]
}
