//! Gathers what one rule needs from the stores, and schedules it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    cluster::Cluster,
    identity::{Principals, Reach},
    policy::{Policy, Unresolved},
    rule::Rule,
    schedule::{Choice, Inputs, schedule},
    stores::Stores,
};
use crate::runtime::{
    meta::Key,
    store::{Malformed, State},
};

pub enum Plan {
    /// The rule is gone, or rules are being listed.
    Nothing,
    Malformed(Arc<Malformed>),
    /// Another scheduler decides, and levee only publishes.
    Foreign(Arc<Rule>),
    Scheduled(Arc<Rule>, Result<(Box<Observed>, Choice), Blind>),
}

pub struct Observed {
    pub inputs: Inputs,
    /// `None` if the identity filter does not apply.
    pub grants: Option<Grants>,
    pub unresolved: Vec<Unresolved>,
}

/// Where a rule's reach comes from.
pub struct Grants {
    pub author: Principals,
    pub bindings: BTreeSet<String>,
}

/// Why a rule cannot be judged.
pub enum Blind {
    Unsynced,
    /// An incumbent that cannot be read must not be taken for one that is gone.
    Incumbent(Arc<Malformed>),
    InvalidSelector(String),
}

impl Stores {
    pub fn plan(&self, key: &Key, bypass: &Principals) -> Plan {
        match self.rules.get(key).filter(|_| self.rules.is_synced()) {
            None => Plan::Nothing,
            Some(Err(malformed)) => Plan::Malformed(malformed),
            Some(Ok(rule)) if rule.foreign => Plan::Foreign(rule),
            Some(Ok(rule)) => {
                let scheduled = self.observe(&rule, bypass).and_then(|observed| {
                    let choice = schedule(&rule, &observed.inputs);
                    Ok((Box::new(observed), choice.map_err(|why| Blind::InvalidSelector(why.to_string()))?))
                });
                Plan::Scheduled(rule, scheduled)
            }
        }
    }

    fn observe(&self, rule: &Rule, bypass: &Principals) -> Result<Observed, Blind> {
        if !self.clusters.is_synced() {
            return Err(Blind::Unsynced);
        }
        let inputs = Inputs { clusters: Vec::new(), reach: Reach::All, policies: Vec::new() };
        let mut observed = Observed { inputs, grants: None, unresolved: Vec::new() };
        if rule.wants_none() {
            return Ok(observed);
        }
        observed.inputs.clusters = self.candidates(rule)?;
        if let Some(author) = rule.author.as_ref().filter(|author| !author.overlap(bypass)) {
            let (reach, bindings) = self.grants(author)?;
            observed.inputs.reach = reach;
            observed.grants = Some(Grants { author: author.clone(), bindings });
        }
        for reference in &rule.policies {
            // Unlike the others, this API need not be installed.
            if self.policies.state() == State::Listing {
                return Err(Blind::Unsynced);
            }
            let policy = reference.clone().and_then(|key| self.policy(key));
            observed.inputs.policies.push(policy.map_err(|why| observed.unresolved.push(why)).ok());
        }
        Ok(observed)
    }

    fn candidates(&self, rule: &Rule) -> Result<Vec<Arc<Cluster>>, Blind> {
        self.clusters.scan(|clusters| {
            let candidates = clusters.filter_map(|(key, entry)| match entry {
                Ok(cluster) => rule.selects(cluster).then(|| Ok(cluster.clone())),
                Err(malformed) => {
                    rule.decisions.contains(&key.name).then(|| Err(Blind::Incumbent(malformed.clone())))
                }
            });
            candidates.collect()
        })
    }

    /// The reach of `author`, and the bindings that add to it.
    fn grants(&self, author: &Principals) -> Result<(Reach, BTreeSet<String>), Blind> {
        if !self.bindings.is_synced() || !self.roles.is_synced() {
            return Err(Blind::Unsynced);
        }
        let (mut reach, mut granting) = (Reach::NOTHING, BTreeSet::new());
        self.bindings.scan(|bindings| {
            for binding in bindings.flat_map(|(_, entry)| entry) {
                if binding.subjects.overlap(author)
                    && let Some(role) = self.roles.named(&binding.role)
                    && role.reach != Reach::NOTHING
                {
                    reach = reach.plus(&role.reach);
                    granting.insert(binding.name.clone());
                }
            }
            Ok((reach, granting))
        })
    }

    fn policy(&self, key: Key) -> Result<(Key, Arc<Policy>), Unresolved> {
        match self.policies.get(&key) {
            Some(Ok(policy)) => Ok((key, policy)),
            Some(Err(malformed)) => Err(Unresolved::Malformed(malformed.to_string())),
            None => Err(Unresolved::Missing(key)),
        }
    }
}
