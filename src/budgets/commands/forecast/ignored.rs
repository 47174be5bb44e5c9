//! The workloads that a user leaves out of a forecast.

use std::{fmt, str::FromStr};

use crate::budgets::{
    commands::Subject,
    index::{Index, pod::Pod},
};

/// `[NAMESPACE/]KIND/NAME`: a pod, any owner of pods, or a PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignored {
    namespace: Option<String>,
    /// In lower case.
    kind: String,
    name: String,
}

impl FromStr for Ignored {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_lowercase();
        let (namespace, kind, name) = match Vec::from_iter(text.split('/').map(str::trim))[..] {
            ref parts if parts.contains(&"") => return Err(EXPECTED),
            [kind, name] => (None, kind, name),
            [namespace, kind, name] => (Some(namespace.to_owned()), kind, name),
            _ => return Err(EXPECTED),
        };
        let kind = match (format!("{kind}/{name}").parse::<Subject>(), kind.split('.').next()) {
            (Ok(known), _) => known.kind.kind.to_lowercase(),
            (Err(_), Some("pdb")) => PDB.to_owned(),
            (Err(_), without_group) => without_group.unwrap_or(kind).to_owned(),
        };
        Ok(Self { namespace, kind, name: name.to_owned() })
    }
}

const EXPECTED: &str = "expected KIND/NAME or NAMESPACE/KIND/NAME, such as shop/sts/db or pdb/db-primary";
const PDB: &str = "poddisruptionbudget";

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Ignored {
    pub fn covers(&self, namespace: &str, index: &Index, pod: &Pod) -> bool {
        let is = |kind: &str, name: &str| {
            let singular = self.kind.strip_suffix('s').unwrap_or(&self.kind);
            name == self.name
                && (kind.eq_ignore_ascii_case(&self.kind) || kind.eq_ignore_ascii_case(singular))
        };
        self.namespace.as_deref().is_none_or(|own| own == namespace)
            && (is("pod", &pod.name)
                || index
                    .owners
                    .chain(pod.owner.as_deref())
                    .links
                    .iter()
                    .any(|(owner, _)| is(&owner.name.kind, &owner.name.name))
                || index.pdbs.covering(pod).any(|pdb| is(PDB, &pdb.name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_workload_is_named_as_for_kubectl() {
        let owner = json!({"apiVersion": "example.com/v1", "kind": "Cluster", "name": "db", "uid": "u", "controller": true});
        let pod: Pod = from_value(json!({"metadata": {"name": "db-1", "ownerReferences": [owner]}})).unwrap();
        let covers = |text: &str| {
            text.parse::<Ignored>().map(|ignored| ignored.covers("shop", &Index::default(), &pod))
        };
        for text in ["cluster/db", " Shop / Clusters.example.com / db", "po/db-1"] {
            assert_eq!(covers(text), Ok(true), "{text}");
        }
        for text in ["blog/cluster/db", "sts/db", "pdb/db"] {
            assert_eq!(covers(text), Ok(false), "{text}");
        }
        for text in ["db", "cluster/", "a/b/c/d"] {
            assert_eq!(covers(text), Err(EXPECTED), "{text}");
        }
    }
}
