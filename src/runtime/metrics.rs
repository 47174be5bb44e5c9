//! The Prometheus registry, and the metrics that every controller shares.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::AtomicU64},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};
use tokio::time::Instant;

use super::discovery::Kind;

/// The text for 15,000 budgets has 7 MB. glibc would keep that much for each thread that has served a
/// scrape, but always maps a block this large by itself: only what is written counts, and only until it is sent.
const SCRAPE_CAPACITY: usize = 32 << 20;

/// Labels whose values come from a closed set, so that the number of series is bounded.
pub type Fixed<const N: usize> = [(&'static str, &'static str); N];

type Refresh = Box<dyn Fn() + Send>;
type Tracked = (Kind, Instant, Weak<Mutex<Option<Instant>>>);

/// Clones share the same registry.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    refreshes: Arc<Mutex<Vec<Refresh>>>,
    watches: Arc<Mutex<Vec<Tracked>>>,
    reconciles: Family<Fixed<2>, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            registry: Arc::new(Mutex::new(Registry::with_prefix("levee"))),
            refreshes: Arc::default(),
            watches: Arc::default(),
            reconciles: Family::default(),
        };
        metrics.register("passes", "Reconciles by controller and result", metrics.reconciles.clone());
        let build: Family<Fixed<1>, Gauge> = metrics.add("build_info", "The running version");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);

        let ages: Family<[(&str, String); 1], Gauge<f64, AtomicU64>> =
            metrics.add("watch_age_seconds", "Time since a watch was last proven to have missed nothing");
        let watches = metrics.watches.clone();
        metrics.on_scrape(move || {
            let mut oldest = BTreeMap::<String, f64>::new();
            for (kind, started, proven) in watches.lock().iter() {
                let Some(proven) = proven.upgrade() else { continue };
                let age = oldest.entry(kind.to_string()).or_default();
                *age = age.max(proven.lock().unwrap_or(*started).elapsed().as_secs_f64());
            }
            ages.clear();
            for (resource, age) in oldest {
                ages.get_or_create(&[("resource", resource)]).set(age);
            }
        });
        metrics
    }

    /// Registers a new metric as `levee_<name>`. A counter's name gains `_total`.
    pub fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.register(name, help, metric.clone());
        metric
    }

    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.lock().register(name, help, metric);
    }

    pub fn collect(&self, collector: impl Collector) {
        self.registry.lock().register_collector(Box::new(collector));
    }

    /// Runs `refresh` before each scrape, for gauges that are derived from other state.
    pub fn on_scrape(&self, refresh: impl Fn() + Send + 'static) {
        self.refreshes.lock().push(Box::new(refresh));
    }

    pub fn count_reconcile(&self, controller: &'static str, result: &'static str) {
        self.reconciles.get_or_create(&[("controller", controller), ("result", result)]).inc();
    }

    pub(super) fn track_watch(&self, kind: Kind, proven: &Arc<Mutex<Option<Instant>>>) {
        let mut watches = self.watches.lock();
        watches.retain(|(_, _, proven)| proven.strong_count() > 0);
        watches.push((kind, Instant::now(), Arc::downgrade(proven)));
    }

    /// OpenMetrics text.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        // Held throughout, so that one scrape does not see another's half-refreshed gauges.
        let refreshes = self.refreshes.lock();
        refreshes.iter().for_each(|refresh| refresh());
        let mut text = String::with_capacity(SCRAPE_CAPACITY);
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }
}
