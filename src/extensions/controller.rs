//! Keeps each Seed's installations, and the finalizers of Seeds and registrations.

use std::{fmt, sync::Arc};

use tokio::sync::RwLock;

use super::{
    Settings,
    objects::{Installation, Registration},
    observed::Observed,
    plan::{Plan, plan},
    report::Reporter,
    stores::Stores,
};
use crate::runtime::{
    Context,
    controller::{Controller, Lane, Next, Queue},
};

pub struct Extensions {
    pub context: Context,
    pub queue: Queue<Work>,
    pub settings: Settings,
    pub reporter: Reporter,
    pub stores: Stores,
    /// Shared by the reconciles that are writing. Whoever gets it exclusively knows that no plan made
    /// earlier is still being carried out.
    pub writing: RwLock<()>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Work {
    Seed(String),
    Registration(String),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Seed(name) | Self::Registration(name)) = self;
        f.write_str(name)
    }
}

/// Each is `None` if the object is gone.
pub enum Step {
    Seed(Option<Box<SeedPlan>>),
    Registration(Option<Arc<Registration>>),
}

/// The stores are good enough to tell that there is nothing to do: if they are behind, catching up brings
/// another reconcile. Before any write, the plan is made again.
pub struct SeedPlan {
    pub observed: Observed,
    pub installations: Vec<Arc<Installation>>,
    pub plan: Plan,
}

impl Controller for Extensions {
    type Key = Work;
    type Plan = Step;

    fn lane(&self, work: &Work) -> Lane {
        let name = if matches!(work, Work::Seed(_)) { "extensions" } else { "extensions-registrations" };
        Lane { name, concurrency: self.settings.extensions_concurrency.into() }
    }

    async fn watch(&self) {
        self.follow().await;
    }

    async fn ready(&self) {
        self.stores.synced().await;
    }

    fn plan(&self, work: &Work) -> Step {
        match work {
            Work::Registration(name) => Step::Registration(self.stores.registrations.named(name)),
            Work::Seed(name) => Step::Seed(self.stores.observe(name).map(|observed| {
                let installations =
                    self.stores.installations.select(|installation| installation.concerns(name));
                Box::new(SeedPlan { plan: plan(&observed, &installations), observed, installations })
            })),
        }
    }

    async fn apply(&self, work: &Work, step: Step) -> anyhow::Result<Next> {
        match step {
            Step::Seed(planned) => self.apply_to_seed(&work.to_string(), planned).await,
            Step::Registration(Some(registration)) => self.apply_to_registration(&registration.meta).await,
            Step::Registration(None) => Ok(Next::OnChange),
        }
    }
}
