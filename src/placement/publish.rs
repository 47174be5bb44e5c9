//! Carries out the plan for a rule's PlacementDecisions.

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    api::{DeleteParams, Preconditions},
    core::TypeMeta,
};
use serde::Serialize;

use super::{
    api::{PAGES, PageDecision, PageStatus, RULES, StatusPatch},
    controller::Placement,
    pages::{Page, Plan, RULE_LABEL, Step},
    rule::Rule,
};
use crate::runtime::{client::ApiError, discovery::Objects, meta::MetaOnly, selector::is_label_value};

/// A page without its status: what is created, and what a repair is merged from.
#[derive(Serialize)]
struct Header {
    #[serde(flatten)]
    types: TypeMeta,
    metadata: ObjectMeta,
}

impl Header {
    fn new(rule: &Rule, name: &str, stored: Option<&Page>) -> Self {
        let metadata = ObjectMeta {
            name: Some(name.to_owned()),
            resource_version: stored.map(|page| page.resource_version.clone()),
            labels: Some([(RULE_LABEL.to_owned(), rule.key.name.clone())].into()),
            owner_references: Some(stored.unwrap_or(&Page::default()).owners_under(rule)),
            ..Default::default()
        };
        Self {
            types: TypeMeta { api_version: PAGES.preferred().api_version(), kind: PAGES.kind.into() },
            metadata,
        }
    }
}

impl Placement {
    /// Makes the rule's pages mirror its stored list.
    pub(super) async fn publish(&self, rule: &Rule) -> anyhow::Result<()> {
        if !self.stores.pages.is_synced() {
            return Ok(());
        }
        if !is_label_value(&rule.key.name) {
            let note =
                "no PlacementDecisions: the rule's name is their label, and may have 63 characters at most";
            self.reporter.warn(rule, "NameTooLong", note);
            return Ok(());
        }
        let mut plan = Plan::new(rule);
        for entry in self.stores.pages.in_namespace(&rule.key.namespace) {
            match &entry {
                Ok(page) => plan.saw(&page.name, Some(page)),
                Err(malformed) => plan.saw(&malformed.identity.name, None),
            }
        }
        let api = PAGES.preferred().api(&self.context.client, &rule.key.namespace);
        if plan.next_step().is_some() {
            // The stores may not even show the last reconcile's writes yet. A newer rule gets its own reconcile.
            if !self.is_current(rule).await.context("cannot read the rule")? {
                return Ok(());
            }
            reread(&api, &mut plan).await.context("cannot read PlacementDecisions")?;
        }
        for name in plan.blocked() {
            let note =
                format!("PlacementDecision {name} is not this rule's, so its clusters are not published");
            self.reporter.warn(rule, "DecisionNameTaken", &note);
        }
        self.take_steps(&api, rule, plan).await
    }

    async fn is_current(&self, rule: &Rule) -> Result<bool, ApiError> {
        let rules = RULES.preferred().api(&self.context.client, &rule.key.namespace);
        let stored: Option<MetaOnly> = rules.get_metadata(&rule.key.name).await?;
        Ok(stored.is_some_and(|stored| stored.metadata.resource_version == rule.resource_version))
    }

    /// Goes on after a failure, and returns the first.
    async fn take_steps(&self, api: &Objects, rule: &Rule, mut plan: Plan<'_>) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        while let Some(step) = plan.next_step() {
            self.reporter.page_writes.inc();
            let (name, done) = match &step {
                Step::Write { name, stored, clusters } => {
                    let written = write(api, rule, name, stored.clone(), clusters).await;
                    (name, written.map(|page| plan.saw(name, Some(&page))))
                }
                Step::Delete(page) => (&page.name, delete(api, page).await.map(|()| plan.forget(&page.name))),
            };
            if done.is_err() {
                plan.failed(name);
            }
            outcome = outcome.and(done.with_context(|| format!("cannot write PlacementDecision {name}")));
        }
        outcome
    }
}

async fn reread(api: &Objects, plan: &mut Plan<'_>) -> Result<(), ApiError> {
    for name in plan.names() {
        plan.forget(&name);
        if let Some(page) = api.get(&name).await? {
            plan.saw(&name, Some(&page));
        }
    }
    Ok(())
}

async fn write(
    api: &Objects,
    rule: &Rule,
    name: &str,
    stored: Option<Arc<Page>>,
    clusters: &[String],
) -> anyhow::Result<Arc<Page>> {
    let header = Header::new(rule, name, stored.as_deref());
    let mut page: Arc<Page> = match stored {
        None => api.create(&header).await?,
        Some(page) if page.needs_adoption(rule) => api.merge(name, &header).await?,
        Some(page) => page,
    };
    if !page.lists(clusters) {
        let entry = |cluster: &String| PageDecision { cluster_name: cluster.clone(), ..Default::default() };
        let status = PageStatus { decisions: clusters.iter().map(entry).collect() };
        page = api.merge_status(name, &StatusPatch::new(&page.resource_version, status)).await?;
    }
    // Otherwise the plan would ask for the same write for ever.
    ensure!(page.lists(clusters) && !page.needs_adoption(rule), "admission control altered what was written");
    Ok(page)
}

async fn delete(api: &Objects, page: &Page) -> anyhow::Result<()> {
    let unchanged = Preconditions { resource_version: Some(page.resource_version.clone()), uid: None };
    Ok(api.delete(&page.name, &DeleteParams::default().preconditions(unchanged)).await?)
}
