//! Carries out plans: all of this feature's requests are made here.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use kube::api::{DeleteParams, Preconditions};
use serde::de::IgnoredAny;
use tracing::{debug, info};

use super::{
    api::{INSTALLATIONS, REGISTRATIONS, SEEDS},
    controller::{Extensions, SeedPlan},
    desired::Desired,
    fault::Fault,
    finalizer::Due,
    objects::{Installation, Seed},
    observed::Observed,
    plan::{Plan, Request, Write, plan},
};
use crate::runtime::{
    client::ApiError,
    discovery::{Kind, Objects},
    meta::Meta,
    queue::{Next, is_conflict},
    text::clip,
};

const TIME_LIMIT: Duration = Duration::from_secs(180);
/// Events expire, so a deletion that stays stuck is explained again.
const REMIND: Next = Next::After(Duration::from_secs(600));
/// How many names are tried for a new installation, if unrelated ones have them.
const NAME_ATTEMPTS: u8 = 8;
const LOGGED_FAULT_BYTES: usize = 2048;

impl Extensions {
    fn installations(&self) -> Objects {
        INSTALLATIONS.preferred().api(&self.context.client, "")
    }

    async fn observe(&self, seed: &str) -> Option<Observed> {
        self.stores.synced().await;
        self.stores.observe(seed)
    }

    pub(super) async fn apply_to_seed(
        &self,
        name: &str,
        planned: Option<Box<SeedPlan>>,
    ) -> anyhow::Result<Next> {
        let outcome = tokio::time::timeout(TIME_LIMIT, self.converge(name, planned)).await;
        let outcome = outcome.with_context(|| format!("gave up after {TIME_LIMIT:?}")).flatten();
        // A conflict says nothing of whether the Seed is well.
        if !outcome.as_ref().is_err_and(is_conflict) {
            self.reporter.set_failing(name, outcome.is_err());
        }
        debug!(seed = name, ok = outcome.is_ok(), "reconcile ended");
        outcome
    }

    async fn converge(&self, name: &str, planned: Option<Box<SeedPlan>>) -> anyhow::Result<Next> {
        let Some(planned) = planned else { return Ok(Next::OnChange) };
        let SeedPlan { observed: view, installations: cached, mut plan } = *planned;
        let seed = &view.seed.meta;
        if Due::on(seed) == Some(Due::Add) {
            // Nothing is installed on a Seed that could vanish. The write brings the next reconcile.
            return self.write_finalizer(SEEDS, seed, Due::Add).await;
        }

        let mut next = Next::OnChange;
        if !plan.is_idle() {
            plan = self.carry_out(name).await?;
        }
        if plan.is_idle() && self.reporter.holders(&view, &plan, &cached) {
            next = REMIND;
        }
        self.reporter.findings(&view.seed, &plan);

        // Part of the Seed's own reconcile, so that it cannot cross a creation. Faults do not hold it up.
        let names_seed = |installation: &Installation| installation.seed_name() == Some(name);
        let vacant = plan.installs.is_empty() && !cached.iter().any(|cached| names_seed(cached));
        if vacant && Due::on(seed) == Some(Due::Release) {
            next = self.release(SEEDS, seed, names_seed).await?;
        }
        if !plan.faults.is_empty() {
            let faults: Vec<_> = plan.faults.iter().map(Fault::to_string).collect();
            bail!(clip(&faults.join("; "), LOGGED_FAULT_BYTES));
        }
        Ok(next)
    }

    /// Plans again on the installations as the API server has them, and makes the writes. Those that
    /// failed are among the faults of the plan that is returned.
    async fn carry_out(&self, name: &str) -> anyhow::Result<Plan> {
        let _writing = self.writing.read().await;
        let stored = self.list(|installation| installation.concerns(name)).await?;
        let Some(view) = self.observe(name).await else { return Ok(Plan::default()) };
        let mut planned = plan(&view, &stored);

        let mut conflict = None;
        for write in &planned.installs {
            match self.write(&view.seed, write).await {
                Ok(fault) => planned.faults.extend(fault),
                Err(error) => conflict = Some(error),
            }
        }
        if let Some(conflict) = conflict.filter(|_| planned.faults.is_empty()) {
            return Err(conflict.into());
        }
        for write in &planned.removals {
            planned.faults.extend(self.stores.stale(self.settings.extensions_max_staleness));
            if !planned.faults.is_empty() {
                break;
            }
            // The earlier writes took time. Whatever has changed the plan meanwhile brings another reconcile.
            match self.observe(name).await {
                Some(now) if plan(&now, &stored).removals.contains(write) => {
                    planned.faults.extend(self.write(&view.seed, write).await?);
                }
                _ => break,
            }
        }
        Ok(planned)
    }

    /// A failure is a fault, except for a conflict: that only calls for another look.
    async fn write(&self, seed: &Seed, write: &Write) -> Result<Option<Fault>, ApiError> {
        let request = write.request(&seed.meta.name);
        let outcome = match &request {
            Request::Create(desired) => self.create(seed, desired).await,
            Request::Patch(target, patch) => {
                self.installations().merge(&target.meta.name, patch).await.map(|IgnoredAny| ())
            }
            Request::Delete(Installation { meta, .. }) => {
                // `Required` may have been set since the list.
                let (uid, resource_version) = (Some(meta.uid.clone()), Some(meta.resource_version.clone()));
                let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
                self.installations().delete(&meta.name, &params).await
            }
        };
        match outcome {
            Ok(()) => {
                self.reporter.count(write.action());
                info!(seed = seed.meta.name, action = write.action(), "done: {request}");
                Ok(None)
            }
            Err(error) if error.is_conflict() => Err(error),
            Err(error) => Ok(Some(Fault::Write { write: request.to_string(), cause: error.to_string() })),
        }
    }

    async fn create(&self, seed: &Seed, desired: &Desired) -> Result<(), ApiError> {
        let mut attempt = 0;
        loop {
            let name = desired.name(attempt);
            let taken = match self.installations().create(&desired.object(&name)).await {
                Err(error) if error.is_conflict() => error,
                created => return created.map(|IgnoredAny| ()),
            };
            let holder = self.installations().get::<Installation>(&name).await?;
            let unrelated =
                |it: Installation| it.registration != desired.registration() || !it.belongs_to(seed);
            attempt += 1;
            if attempt == NAME_ATTEMPTS || !holder.is_some_and(unrelated) {
                return Err(taken);
            }
        }
    }

    pub(super) async fn apply_to_registration(&self, meta: &Meta) -> anyhow::Result<Next> {
        match Due::on(meta) {
            None => return Ok(Next::OnChange),
            Some(Due::Add) => return self.write_finalizer(REGISTRATIONS, meta, Due::Add).await,
            Some(Due::Release) => {}
        }
        let names_it = |installation: &Installation| installation.registration == meta.name;
        let holders = self.stores.installations.select(names_it);
        if holders.is_empty() {
            // A reconcile that saw the registration alive may be about to create one.
            drop(self.writing.write().await);
            return self.release(REGISTRATIONS, meta, names_it).await;
        }
        // The others are explained by their Seeds' reconciles, which know why they are wanted.
        for holder in
            holders.iter().filter(|it| !it.seeds().any(|seed| self.stores.seeds.named(seed).is_some()))
        {
            self.reporter.held(REGISTRATIONS, meta, holder, "on no existing Seed, so levee leaves it alone");
        }
        Ok(REMIND)
    }

    /// Lets a terminating object go, unless the API server has an installation that `holds` it.
    async fn release(
        &self,
        kind: Kind,
        meta: &Meta,
        holds: impl Fn(&Installation) -> bool,
    ) -> anyhow::Result<Next> {
        match self.list(holds).await?.is_empty() {
            true => self.write_finalizer(kind, meta, Due::Release).await,
            // The store is behind, and a relist could miss both its coming and its going.
            false => Ok(Next::After(Duration::from_secs(5))),
        }
    }

    async fn write_finalizer(&self, kind: Kind, meta: &Meta, due: Due) -> anyhow::Result<Next> {
        match due.write(&kind.preferred().api(&self.context.client, ""), meta).await {
            Ok(true) => self.reporter.count(due.action()),
            Ok(false) => {}
            Err(error) if error.is_conflict() => return Err(error.into()),
            Err(error) => {
                let fault = Fault::Write { write: "change the finalizers".into(), cause: error.to_string() };
                self.reporter.warn(kind, meta, fault.reason(), &fault.to_string());
                bail!(fault);
            }
        }
        Ok(Next::OnChange)
    }

    async fn list(&self, keep: impl Fn(&Installation) -> bool) -> anyhow::Result<Vec<Arc<Installation>>> {
        let installations = self.installations();
        let listed = installations.list_where("", |installation: &Arc<Installation>| keep(installation));
        listed.await.context("cannot list the ControllerInstallations")
    }
}
