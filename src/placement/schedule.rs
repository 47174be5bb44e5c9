//! Turns a rule into an ordered list of clusters. The result depends on no order among the inputs,
//! and a rule that stores it gets the same again.

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::{cmp::Ordering, collections::HashMap, fmt, sync::Arc};

use super::{
    cluster::Cluster,
    identity::Reach,
    policy::Policy,
    rule::{Hint, InvalidCandidates, Rule},
};
use crate::runtime::meta::Key;

/// What a rule is judged against.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// At least those that the rule selects.
    pub clusters: Vec<Arc<Cluster>>,
    pub reach: Reach,
    /// One for each of the rule's references; `None` if it is unresolved.
    pub policies: Vec<Option<(Key, Arc<Policy>)>>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub clusters: Vec<String>,
    /// The stage that removed the last cluster.
    pub emptied_by: Option<Stage>,
    /// The quantities that should have been ranked and are invalid, described and sorted.
    pub unranked: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Candidates,
    Terminating,
    Conditions,
    Identity,
    Policies,
    Count,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Candidates => "no cluster matches spec.clusters or spec.clusterSelector",
            Self::Terminating => "every matching cluster is terminating",
            Self::Conditions => "spec.clusterConditions removed the last cluster",
            Self::Identity => "the identity filter removed the last cluster: the rule's user may not get it",
            Self::Policies => "spec.policies removed the last cluster",
            Self::Count => "spec.clusterReplicas allows none",
        })
    }
}

/// Each incumbent's first position in the stored list.
type Seniority<'a> = HashMap<&'a str, usize>;

pub fn schedule(rule: &Rule, inputs: &Inputs) -> Result<Choice, InvalidCandidates> {
    let nothing = |stage| Ok(Choice { emptied_by: Some(stage), ..Default::default() });
    if rule.wants_none() {
        return nothing(Stage::Count);
    }
    if let Err(invalid) = &rule.candidates {
        return Err(invalid.clone());
    }
    let seniority: Seniority =
        rule.decisions.iter().enumerate().rev().map(|(place, name)| (name.as_str(), place)).collect();
    let places = rule.replicas.map_or(usize::MAX, |replicas| replicas.try_into().unwrap_or(0));

    let passes = |stage, cluster: &Cluster| match stage {
        Stage::Candidates => rule.selects(cluster),
        Stage::Terminating => !cluster.terminating,
        Stage::Conditions => cluster.conditions.iter().all(|reported| {
            rule.conditions.get(&reported.r#type).is_none_or(|wanted| *wanted == reported.status)
        }),
        Stage::Identity => inputs.reach.covers(&cluster.name),
        Stage::Policies => inputs.policies.iter().all(|policy| {
            let is_incumbent = seniority.contains_key(cluster.name.as_str());
            policy.as_ref().map_or(is_incumbent, |(_, policy)| policy.admits(&cluster.name, is_incumbent))
        }),
        Stage::Count => places > 0,
    };
    let mut survivors: Vec<&Cluster> = inputs.clusters.iter().map(Arc::as_ref).collect();
    for stage in [
        Stage::Candidates,
        Stage::Terminating,
        Stage::Conditions,
        Stage::Identity,
        Stage::Policies,
        Stage::Count,
    ] {
        survivors.retain(|cluster| passes(stage, cluster));
        if survivors.is_empty() {
            return nothing(stage);
        }
    }

    let unranked = unranked(&survivors, rule.hint);
    match rule.hint {
        None => keep_incumbents(&mut survivors, places, &seniority),
        Some(hint) => keep_best(&mut survivors, places, &seniority, hint),
    }
    let clusters = survivors.iter().map(|cluster| cluster.name.clone()).collect();
    Ok(Choice { clusters, emptied_by: None, unranked })
}

fn keep_incumbents(clusters: &mut Vec<&Cluster>, places: usize, seniority: &Seniority) {
    let place = |cluster: &Cluster| seniority.get(cluster.name.as_str()).copied().unwrap_or(usize::MAX);
    clusters.sort_by_cached_key(|&cluster| (place(cluster), &cluster.name));
    clusters.truncate(places);
    clusters.sort_by_key(|&cluster| &cluster.name);
}

fn keep_best(clusters: &mut Vec<&Cluster>, places: usize, seniority: &Seniority, hint: Hint) {
    let is_new = |cluster: &Cluster| !seniority.contains_key(cluster.name.as_str());
    // Bad data is no reason to evict, so an incumbent that cannot be ranked keeps its place.
    let competes = |cluster: &Cluster| {
        hint.resource.is_none_or(|resource| cluster.allocatable(resource).is_ok()) || is_new(cluster)
    };
    if places < clusters.len() {
        clusters.select_nth_unstable_by(places, |a, b| {
            (competes(a).cmp(&competes(b)))
                .then_with(|| rank(a, b, hint))
                .then_with(|| (is_new(a), &a.name).cmp(&(is_new(b), &b.name)))
        });
        clusters.truncate(places);
    }
    // Incumbency must not show in the order, or the next reconcile would change it.
    clusters.sort_by(|a, b| rank(a, b, hint).then_with(|| a.name.cmp(&b.name)));
}

/// The better cluster is the lesser. Invalid quantities come last.
fn rank(a: &Cluster, b: &Cluster, hint: Hint) -> Ordering {
    let Some(resource) = hint.resource else { return Ordering::Equal };
    match (a.allocatable(resource), b.allocatable(resource)) {
        (Ok(a), Ok(b)) if hint.smallest_first => a.cmp(b),
        (Ok(a), Ok(b)) => b.cmp(a),
        (a, b) => a.is_err().cmp(&b.is_err()),
    }
}

fn unranked(clusters: &[&Cluster], hint: Option<Hint>) -> Vec<String> {
    let Some(resource) = hint.and_then(|hint| hint.resource) else { return Vec::new() };
    let describe = |cluster: &&Cluster| {
        let invalid = cluster.allocatable(resource).err()?;
        Some(format!("cluster {}, status.allocatable.{}: {invalid}", cluster.name, resource.name()))
    };
    let mut problems: Vec<String> = clusters.iter().filter_map(describe).collect();
    problems.sort();
    problems
}
