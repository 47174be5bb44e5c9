//! Checks a choice against the API server before it is written.
//!
//! Each store has its own watch, and a watch can lag or be cut without a sign. Someone who labels
//! clusters and then points a selector at the new label has done nothing wrong, even if the second
//! change arrives first.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context as _;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, core::Status};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    api::{BINDINGS, CLUSTERS, POLICIES, ROLES},
    cluster::Cluster,
    identity::{Binding, Reach, Role},
    plan::{Grants, Observed},
    rule::Rule,
    schedule::schedule,
};
use crate::runtime::{client::ApiError, discovery::Kind};

/// For more objects than this, a list is cheaper than a call for each.
const MOST_GETS: usize = 64;
const CONCURRENT_GETS: usize = 8;

/// Schedules again, with fresh copies of the rule's grants and of whatever evicts an incumbent.
/// If that gives another result, a store is behind, which counts as a conflict.
pub async fn confirm(
    client: &Client,
    rule: &Rule,
    Observed { mut inputs, grants, .. }: Observed,
    chosen: &[String],
) -> anyhow::Result<()> {
    if rule.wants_none() {
        return Ok(());
    }
    let staying: BTreeSet<&String> = chosen.iter().collect();
    let mut doubted: BTreeSet<String> =
        rule.decisions.iter().filter(|name| !staying.contains(name)).cloned().collect();

    if let Some(grants) = grants {
        let revokes = doubted.iter().any(|name| !inputs.reach.covers(name));
        inputs.reach = reach(client, grants, revokes).await.context("cannot read RBAC objects")?;
    }
    if !doubted.is_empty() {
        let may_outrank =
            |places: i32| rule.hint.is_some() || i64::from(places) < rule.decisions.len() as i64;
        if rule.replicas.is_some_and(may_outrank) {
            doubted.extend(chosen.iter().cloned());
        }
        let fresh = read(client, CLUSTERS, &doubted, |cluster: &Cluster| &cluster.name).await;
        inputs.clusters.retain(|cluster| !doubted.contains(&cluster.name));
        inputs.clusters.extend(fresh.context("cannot read ManagedClusters")?.into_iter().map(Arc::new));

        for (key, policy) in inputs.policies.iter_mut().flatten() {
            let fresh = POLICIES.preferred().api(client, &key.namespace).get(&key.name).await;
            *policy = fresh.with_context(|| format!("cannot read Policy {key}"))?.unwrap_or_default();
        }
    }

    if schedule(rule, &inputs)?.clusters != chosen {
        let behind = Status::failure("a cache is behind the API server", "Conflict").with_code(409);
        return Err(ApiError::Status(behind.boxed()).into());
    }
    Ok(())
}

/// The known bindings can prove that a grant stands, but it takes all to prove that there is none.
async fn reach(client: &Client, grants: Grants, revokes: bool) -> Result<Reach, ApiError> {
    let applies = |binding: &Binding| binding.subjects.overlap(&grants.author);
    let bindings = match revokes {
        true => BINDINGS.preferred().api(client, "").list_where("", applies).await?,
        false => read(client, BINDINGS, &grants.bindings, |binding: &Binding| &binding.name).await?,
    };
    let names = bindings.into_iter().filter(applies).map(|binding| binding.role).collect();
    let roles = read(client, ROLES, &names, |role: &Role| &role.name).await?;
    Ok(roles.iter().fold(Reach::NOTHING, |sum, role| sum.plus(&role.reach)))
}

/// Those of the named cluster-scoped objects that exist.
async fn read<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    names: &BTreeSet<String>,
    name_of: fn(&T) -> &String,
) -> Result<Vec<T>, ApiError> {
    /// An unrelated object that is malformed must not fail the list.
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Listed<T> {
        Read(T),
        Malformed(IgnoredAny),
    }

    let api = kind.preferred().api(client, "");
    if names.len() > MOST_GETS {
        let is_named = |listed: &Listed<T>| matches!(listed, Listed::Read(it) if names.contains(name_of(it)));
        let object = |listed| if let Listed::Read(object) = listed { Some(object) } else { None };
        return Ok(api.list_where("", is_named).await?.into_iter().filter_map(object).collect());
    }
    let gets: Vec<_> = names.iter().map(|name| api.get::<T>(name)).collect();
    let objects: Vec<Option<T>> = stream::iter(gets).buffer_unordered(CONCURRENT_GETS).try_collect().await?;
    Ok(objects.into_iter().flatten().collect())
}
