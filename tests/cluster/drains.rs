//! Whole drains on the real controllers: side by side, and against the same drains under PodDisruptionBudgets.

mod forecast;
mod order;
mod paired;

use levee_sandbox::{DEFAULT_CONTROLLERS, Sandbox, levee::install_crds};

use crate::{
    budgets::world::{World, levee},
    support::LEVEE,
};

/// It has no nodes, so that a drain meets only the pods of the test that has added its node.
async fn start(flags: &[&str]) -> World {
    let controllers = [DEFAULT_CONTROLLERS, &["resourcequota"]].concat();
    let sandbox = Sandbox::builder().nodes(0).controllers(&controllers).start().await.unwrap();
    install_crds(&sandbox, LEVEE, "budgets").await.unwrap();
    let levee = levee(&sandbox).args(flags).start().await.unwrap();
    World { sandbox, levee }
}
