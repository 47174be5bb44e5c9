//! Puts generated budgets in place while the deletion of a written one waits for its review.
//!
//! The leader would hear of the deletion only afterwards, and the workloads would be unguarded until
//! it had acted. levee never edits a written budget, so a finalizer cannot do this.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use super::{NotWhole, is_overtaken, owners::OwnerReads};
use crate::budgets::{
    api::settings::Target,
    driver::Driver,
    policies::{Succession, binds},
};

const POLL: Duration = Duration::from_millis(25);

impl Driver {
    /// Returns once the budgets bind that take over what `name` will not cover with `target`.
    pub async fn succeed(&self, namespace: &str, name: &str, target: Option<&Target>) -> Result<()> {
        let heirs = loop {
            match self.write_heirs(namespace, name, target).await {
                Err(error) if is_overtaken(&error) => sleep(POLL * 4).await,
                written => break written?,
            }
        };
        let is_bound = |heir: &String| {
            self.with_namespace(namespace, |known| known.budget(heir).is_some_and(binds)) == Some(true)
        };
        while !heirs.iter().all(is_bound) {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn write_heirs(&self, namespace: &str, name: &str, target: Option<&Target>) -> Result<Vec<String>> {
        let policies = self.policies.current();
        if policies.is_empty() {
            return Ok(Vec::new());
        }
        let snapshot = self.snapshot(namespace, &policies);
        let Some(mut snapshot) =
            snapshot.map_err(|NotWhole| anyhow!("levee is catching up with the cluster"))?
        else {
            return Ok(Vec::new());
        };
        OwnerReads::default().complete(&mut snapshot, &self.live, namespace).await;
        let Succession { steps, heirs } =
            Succession::new(snapshot, &policies, name, target.cloned(), Timestamp::now());
        for step in &steps {
            self.take(namespace, step).await?;
        }
        Ok(Vec::from_iter(heirs))
    }
}
