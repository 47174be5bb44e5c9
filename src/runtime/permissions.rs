//! The RBAC that the process needs, declared by each part and checked once at start-up.

use anyhow::Context as _;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};

use super::{
    client::{ApiError, bounded},
    discovery::Kind,
};

pub const READ: &[&str] = &["get", "list", "watch"];
pub const FOLLOW: &[&str] = &["list", "watch"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    pub kind: Kind,
    pub subresource: Option<&'static str>,
    pub verbs: &'static [&'static str],
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Permission {
    pub fn new(kind: Kind, verbs: &'static [&'static str]) -> Self {
        Self { kind, subresource: None, verbs, namespace: None, name: None }
    }

    pub fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Describes what is missing, if anything. An API that is not installed needs nothing yet.
    async fn missing(self, client: Client) -> Result<Option<String>, ApiError> {
        let mut denied = Vec::new();
        for verb in self.verbs {
            let attributes = ResourceAttributes {
                verb: Some((*verb).to_owned()),
                group: Some(self.kind.group.to_owned()),
                resource: Some(self.kind.plural.to_owned()),
                subresource: self.subresource.map(str::to_owned),
                namespace: self.namespace.clone(),
                name: self.name.clone(),
                ..Default::default()
            };
            let spec =
                SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let answer = bounded(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                denied.push(*verb);
            }
        }
        if denied.is_empty() || self.kind.discover(&client).await?.is_none() {
            return Ok(None);
        }
        let subresource = self.subresource.map(|name| format!("/{name}")).unwrap_or_default();
        let name = self.name.map(|name| format!(" named {name}")).unwrap_or_default();
        let place =
            self.namespace.map_or("cluster-wide".to_owned(), |namespace| format!("in namespace {namespace}"));
        Ok(Some(format!("{} on {}{subresource}{name}, {place}", denied.join(", "), self.kind)))
    }
}

/// Each permission that is missing, in words.
#[derive(Debug, thiserror::Error)]
#[error("missing permissions:")]
pub struct Missing(Vec<String>);

impl Missing {
    /// The lines to show below the error itself.
    pub fn details(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.0.iter().map(|permission| format!("  {permission}")));
        lines.push("Grant them, or leave the controller that needs them out of --controllers".to_owned());
        lines
    }
}

/// Fails with everything that is missing, so that one edit can mend it.
pub async fn check(client: &Client, needed: Vec<Permission>) -> anyhow::Result<()> {
    let answers = stream::iter(needed).map(|permission| permission.missing(client.clone())).buffered(4);
    let answers: Vec<_> = answers.try_collect().await.context("cannot use the cluster")?;
    let missing: Vec<String> = answers.into_iter().flatten().collect();
    if !missing.is_empty() {
        return Err(Missing(missing).into());
    }
    Ok(())
}
