//! Metrics of budgets. A series that carries a budget's name goes with that budget.

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
};

use crate::{
    budgets::{
        api::{Operation, Status},
        index::wedge::Wedge,
        remedies::{Outcome, Remedy},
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
    refusals: Family<[(&'static str, String); 3], Counter>,
    /// The budgets that have a series in `refusals`.
    refusing: Mutex<BTreeSet<Key>>,
    pub forced: Counter,
    pub lapsed: Counter,
    pub stale: Gauge,
    per_budget: PerBudget,
}

impl BudgetMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let per_budget = PerBudget::default();
        metrics.collect(per_budget.clone());
        Self {
            verdicts: metrics.add("budget_verdicts", "Answers to pod disruptions"),
            writes: metrics.add("budget_writes", "Writes of a budget's status, by result"),
            remedies: metrics.add("budget_remedies", "Writes that record or end a wait, by result"),
            broken_glass: metrics
                .add("budget_glass_broken", "Pods annotated no-protect, and budgets deleted"),
            refusals: metrics
                .add("budget_refusals", "Requests that a budget refused, or would have in audit mode"),
            refusing: Mutex::default(),
            forced: metrics.add("budget_forced", "Evictions that a deadline let through beyond the limit"),
            lapsed: metrics.add("budget_lapses", "Admitted deletes and evictions that never happened"),
            stale: metrics
                .add("budget_view_stale", "1 while this replica refuses because a watch is cut off"),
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

    pub fn count_remedy(&self, remedy: &Remedy, outcome: Outcome) {
        let remedy = match remedy {
            Remedy::Mark { condition, .. } if condition.status == "True" => "record",
            Remedy::Mark { .. } => "wake",
            Remedy::Unblock(Wedge::AbandonedSet { .. }) => "scale_down",
            Remedy::Unblock(Wedge::BrokenPod(_)) | Remedy::FinishSurge(_) => "evict",
            Remedy::Rehearse(..) => "ask_gate",
            Remedy::Detach { .. } => "detach",
            Remedy::Reattach { .. } => "reattach",
        };
        let result = match outcome {
            Outcome::Done(_) => "done",
            Outcome::Declined => "declined",
            Outcome::Denied => "forbidden",
            Outcome::Failed => "failed",
        };
        self.remedies.get_or_create(&[("remedy", remedy), ("result", result)]).inc();
    }

    pub fn count_broken_glass(&self, how: &'static str) {
        self.broken_glass.get_or_create(&[("how", how)]).inc();
    }

    pub fn count_refusal(&self, budget: Key, verdict: &str) {
        self.refusals.get_or_create(&refusal_labels(&budget, verdict)).inc();
        self.refusing.lock().insert(budget);
    }

    /// Clears the counters of the budgets that are gone.
    pub fn clear_budgets(&self, exists: impl Fn(&Key) -> bool) {
        for gone in self.refusing.lock().extract_if(.., |budget| !exists(budget)) {
            ["refused", "audited"]
                .into_iter()
                .for_each(|verdict| _ = self.refusals.remove(&refusal_labels(&gone, verdict)));
        }
    }

    pub fn set_budget(&self, namespace: &str, name: &str, status: &Status, has_fault: bool) {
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
