//! What a seed stands for: a workload, its budget, and what is done to it.

use std::time::Duration;

use fastrand::Rng;
use levee_sandbox::{fixtures, kubelet};
use serde_json::{Value, json};

use crate::budgets::world::with;

/// The name of every case's workload and budget.
pub const APP: &str = "app";
/// Also the largest size of a workload.
pub const NODES: usize = 8;
pub const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(Debug)]
pub struct Case {
    pub seed: u64,
    pub shape: Shape,
    pub budget: Budget,
    pub size: usize,
    pub template: Template,
    /// Each with the pause before it, which decides how far the one before has got.
    pub steps: Vec<(Duration, Step)>,
    start_delay_ms: u32,
    stop_delay_ms: u32,
    min_ready_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Rolling { surge: Amount, unavailable: Amount },
    Recreate,
    Ordered,
    Parallel,
    Daemon { surge: Amount, unavailable: Amount },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Pods(usize),
    Percent(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    MaxUnavailable(Amount),
    MinAvailable(Amount),
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limit: Limit,
    pub free: bool,
    if_healthy: bool,
    by_target: bool,
}

/// What differs between the revisions of a workload.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub image: String,
    pub restarted: String,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// A new image, a restart or an undo.
    Roll(Template),
    Scale(usize),
    /// Evicts the pods on the node of the pod with this index, modulo their number.
    Drain(usize),
}

#[derive(Clone, Copy)]
enum Action {
    Good,
    Bad,
    Undo,
    Restart,
    Scale,
    Drain,
}

impl Amount {
    fn of(self, size: usize) -> usize {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => (size * percent).div_ceil(100),
        }
    }

    fn json(self) -> Value {
        match self {
            Self::Pods(pods) => json!(pods),
            Self::Percent(percent) => json!(format!("{percent}%")),
        }
    }
}

impl Limit {
    /// How many pods of a workload of this size must stay available.
    pub fn desired(self, size: usize) -> usize {
        match self {
            Self::MaxUnavailable(amount) => size.saturating_sub(amount.of(size)),
            Self::MinAvailable(amount) => amount.of(size),
        }
    }

    /// Whether no pod can go even when all are available.
    pub fn is_shut(self, size: usize) -> bool {
        size > 0 && self.desired(size) >= size
    }
}

impl Template {
    /// The simulated kubelet never makes a `broken` image Ready, and never starts an `unpullable` one.
    fn draw(rng: &mut Rng, is_good: bool, revision: usize) -> Self {
        let name = if is_good { "good" } else { pick(rng, ["broken", "broken", "unpullable"]) };
        Self { image: format!("registry.example/{name}:{revision}"), restarted: "never".into() }
    }

    pub fn is_good(&self) -> bool {
        self.image.contains("good")
    }

    /// A strategic merge patch of a workload.
    pub fn patch(&self) -> Value {
        json!({"spec": {"template": {
            "metadata": {"annotations": {RESTARTED: self.restarted}},
            "spec": {"containers": [{"name": fixtures::CONTAINER, "image": self.image}]},
        }}})
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, options: [T; N]) -> T {
    rng.choice(options).unwrap()
}

impl Shape {
    /// Any twelve seeds in a row have every shape.
    fn of(seed: u64) -> Self {
        use Amount::{Percent, Pods};
        let rolling = |surge, unavailable| Self::Rolling { surge, unavailable };
        let daemon = |surge, unavailable| Self::Daemon { surge, unavailable };
        let shapes = [
            rolling(Percent(25), Percent(25)),
            Self::Parallel,
            rolling(Pods(1), Pods(0)),
            daemon(Pods(0), Pods(1)),
            rolling(Pods(0), Pods(2)),
            Self::Ordered,
            rolling(Pods(1), Percent(50)),
            daemon(Pods(0), Percent(50)),
            rolling(Percent(100), Percent(50)),
            Self::Parallel,
            Self::Recreate,
            daemon(Pods(2), Pods(0)),
        ];
        shapes[seed as usize % shapes.len()]
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Rolling { .. } | Self::Recreate => "Deployment",
            Self::Ordered | Self::Parallel => "StatefulSet",
            Self::Daemon { .. } => "DaemonSet",
        }
    }
}

impl Budget {
    fn draw(rng: &mut Rng, size: usize) -> Self {
        use Amount::{Percent, Pods};
        let limit = match rng.u8(..12) {
            0..5 => Limit::MaxUnavailable(Pods(1)),
            5..8 => Limit::MaxUnavailable(pick(rng, [Pods(0), Pods(2), Percent(20), Percent(34)])),
            8..10 => Limit::MinAvailable(Pods(size.saturating_sub(rng.usize(..3)))),
            _ => Limit::MinAvailable(Percent(pick(rng, [50, 75]))),
        };
        Self { limit, free: rng.u8(..5) == 0, if_healthy: rng.u8(..3) == 0, by_target: rng.bool() }
    }
}

impl Case {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let size = pick(rng, [1, 2, 3, 4, 5, 6, 6, NODES, NODES, NODES]);
        let starts_well = rng.u8(..8) > 0;
        let template = Template::draw(rng, starts_well, 0);
        Self {
            seed,
            shape: Shape::of(seed),
            budget: Budget::draw(rng, size),
            size,
            steps: steps(rng, &template),
            template,
            start_delay_ms: pick(rng, [0, 100, 400]),
            stop_delay_ms: pick(rng, [0, 0, 300]),
            min_ready_seconds: pick(rng, [0, 0, 0, 0, 0, 1]),
        }
    }

    /// The label of the nodes that a DaemonSet runs on. Their number is its size.
    pub fn node_label(&self) -> String {
        format!("example.com/seed-{}", self.seed)
    }

    pub fn workload(&self) -> Value {
        let strategy = |surge: Amount, unavailable: Amount| json!({"rollingUpdate": {"maxSurge": surge.json(), "maxUnavailable": unavailable.json()}});
        let deployment = json!(fixtures::deployment(APP, self.size as i32));
        let stateful_set = json!(fixtures::stateful_set(APP, self.size as i32));
        let (base, spec) = match self.shape {
            Shape::Rolling { surge, unavailable } => {
                (deployment, json!({"strategy": strategy(surge, unavailable)}))
            }
            Shape::Recreate => (deployment, json!({"strategy": {"type": "Recreate"}})),
            Shape::Ordered => (stateful_set, json!({"podManagementPolicy": "OrderedReady"})),
            Shape::Parallel => (stateful_set, json!({"podManagementPolicy": "Parallel"})),
            Shape::Daemon { surge, unavailable } => {
                let template = json!({"spec": {"nodeSelector": {self.node_label(): "true"}}});
                let spec = json!({"updateStrategy": strategy(surge, unavailable), "template": template});
                (json!(fixtures::daemon_set(APP)), spec)
            }
        };
        let delays = json!({
            kubelet::START_DELAY_MS: self.start_delay_ms.to_string(),
            kubelet::STOP_DELAY_MS: self.stop_delay_ms.to_string(),
        });
        let pace = json!({"minReadySeconds": self.min_ready_seconds, "template": {"metadata": {"annotations": delays}}});
        [json!({"spec": spec}), json!({"spec": pace}), self.template.patch()].into_iter().fold(base, with)
    }

    /// The budget's spec and annotations.
    pub fn budget(&self) -> (Value, Value) {
        let Budget { limit, free, if_healthy, by_target } = self.budget;
        let pods = match by_target {
            true => json!({"targetRef": {"apiVersion": "apps/v1", "kind": self.shape.kind(), "name": APP}}),
            false => json!({"selector": fixtures::selector(APP)}),
        };
        let limit = match limit {
            Limit::MaxUnavailable(amount) => json!({"maxUnavailable": amount.json()}),
            Limit::MinAvailable(amount) => json!({"minAvailable": amount.json()}),
        };
        let annotations = json!({
            "levee.dev/rollouts": if free { "free" } else { "paced" },
            "levee.dev/unready-pods": if if_healthy { "if-healthy" } else { "always" },
        });
        (with(pods, limit), annotations)
    }
}

/// They end on a good template, so that there is something to finish. Most cases have to recover from a bad one.
fn steps(rng: &mut Rng, first: &Template) -> Vec<(Duration, Step)> {
    use Action::{Bad, Drain, Good, Restart, Scale, Undo};
    let any = [Good, Good, Bad, Bad, Bad, Undo, Undo, Restart, Scale, Scale, Drain, Drain, Drain];
    let mut actions = Vec::from_iter((0..rng.usize(1..=5)).map(|_| pick(rng, any)));
    if rng.u8(..3) > 0 {
        actions.insert(actions.len() - rng.usize(..2), Bad);
    }
    let (mut current, mut previous) = (first.clone(), first.clone());
    let mut steps = Vec::new();
    while steps.len() < actions.len() || !current.is_good() {
        let revision = steps.len() + 1;
        let pause = pick(rng, if current.is_good() { [0, 100, 400, 1500] } else { [100, 1000, 2000, 3000] });
        let step = match actions.get(steps.len()).copied().unwrap_or_else(|| pick(rng, [Good, Good, Undo])) {
            Good => Step::Roll(Template::draw(rng, true, revision)),
            Bad => Step::Roll(Template::draw(rng, false, revision)),
            Undo => Step::Roll(previous.clone()),
            Restart => Step::Roll(Template { restarted: revision.to_string(), ..current.clone() }),
            Scale => Step::Scale(rng.usize(..=NODES)),
            Drain => Step::Drain(rng.usize(..NODES)),
        };
        if let Step::Roll(next) = &step {
            previous = std::mem::replace(&mut current, next.clone());
        }
        steps.push((Duration::from_millis(pause), step));
    }
    steps
}
