//! The gauges that are read from the machines at each scrape. They are kept only while it lasts, since a `Family`
//! would keep each series in memory.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{
    budgets::{
        api::{Status, policy::PolicyStatus},
        checks::surge,
        count::{Count, namespace::Namespace, view::View},
    },
    runtime::{meta::Key, time::between},
};

const PER_BUDGET: [(&str, &str); 6] = [
    ("budget_allowed", "Disruptions that a budget allows now."),
    ("budget_available", "Pods of a budget that are available."),
    ("budget_desired", "Pods of a budget that must stay available."),
    ("budget_reservations", "Admitted disruptions that have yet to show."),
    ("budget_fault", "1 if a budget is invalid, or its size or an owner cannot be read."),
    (
        "budget_shut",
        "1 if a budget has no room, and no surge or deadline would end a drain's wait. Otherwise absent.",
    ),
];
const PER_NAMESPACE: [(&str, &str); 2] = [
    ("eviction_wait_seconds", "How long the oldest eviction of a drain has waited. Absent if none waits."),
    ("surging_pods", "Pods that a surge has detached. Absent if there are none."),
];
const PER_POLICY: (&str, &str) =
    ("policy_workloads", "The workloads that a policy selects, by what they get.");

#[derive(Clone, Debug, Default)]
pub struct Gauges(Arc<Mutex<Values>>);

#[derive(Debug, Default)]
struct Values {
    budgets: Vec<(Key, [Option<i32>; PER_BUDGET.len()])>,
    namespaces: BTreeMap<String, [Option<i64>; PER_NAMESPACE.len()]>,
    policies: BTreeMap<(String, &'static str), i64>,
}

impl Gauges {
    pub fn read_budget(&self, count: &Count<'_>, status: &Status) {
        let reservations = status.disrupted_pods.len() + status.unavailable_pods.len();
        let values = [
            Some(status.unavailable_allowed),
            Some(status.current_available),
            Some(status.desired_available),
            reservations.try_into().ok(),
            Some(count.problem().is_some().into()),
            is_shut(count, status).then_some(1),
        ];
        self.0.lock().budgets.push((count.key(), values));
    }

    pub fn read_namespace(&self, namespace: &Namespace, view: &View<'_>) {
        let pods = &namespace.index().pods;
        let oldest =
            pods.waiting().filter_map(|pod| view.drain_of(pod).asks_since(pod.waiting_eviction()?)).min();
        let waited = oldest.and_then(|since| between(since, view.now.wall).as_secs().try_into().ok());
        let surging = pods.detached().count().try_into().ok().filter(|pods| *pods > 0);
        if waited.or(surging).is_some() {
            self.0.lock().namespaces.insert(namespace.name.clone(), [waited, surging]);
        }
    }

    pub fn read_policy(&self, name: &str, status: &PolicyStatus) {
        let PolicyStatus { covered, overridden, skipped, outranked, .. } = *status;
        for (state, workloads) in
            [("covered", covered), ("overridden", overridden), ("skipped", skipped), ("outranked", outranked)]
        {
            self.0.lock().policies.insert((name.to_owned(), state), workloads.into());
        }
    }
}

fn is_shut(count: &Count<'_>, status: &Status) -> bool {
    let settings = &count.budget.settings;
    let surge_helps = || {
        let mut available = count.budget.pods(count.index()).filter(|pod| pod.is_available());
        status.current_available >= status.desired_available
            && available.next().is_some_and(|pod| surge::is_possible(count.namespace, &count.view, pod))
    };
    status.unavailable_allowed == 0
        && status.desired_available > 0
        && settings.holds_evictions()
        && settings.deadline.is_none()
        && !surge_helps()
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Values { budgets, namespaces, policies } = std::mem::take(&mut *self.0.lock());
        for (column, (name, help)) in PER_BUDGET.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (Key { namespace, name }, values) in &budgets {
                let Some(value) = values[column] else { continue };
                let labels = [("namespace", namespace.as_str()), ("budget", name.as_str())];
                family.encode_family(&labels)?.encode_gauge(&i64::from(value))?;
            }
        }
        for (column, (name, help)) in PER_NAMESPACE.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (namespace, values) in &namespaces {
                let Some(value) = values[column] else { continue };
                family.encode_family(&[("namespace", namespace.as_str())])?.encode_gauge(&value)?;
            }
        }
        let mut family = encoder.encode_descriptor(PER_POLICY.0, PER_POLICY.1, None, MetricType::Gauge)?;
        for ((policy, state), workloads) in &policies {
            family
                .encode_family(&[("policy", policy.as_str()), ("state", state)])?
                .encode_gauge(workloads)?;
        }
        Ok(())
    }
}
