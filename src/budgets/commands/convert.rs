//! Turns PodDisruptionBudgets into budgets with the same meaning.

mod documents;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
};

use anyhow::{Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use self::documents::Flaw;
use super::{USUALLY_SKIPPED, Warnings};
use crate::{
    budgets::{
        api::{
            Amount, BUDGETS, Operation, PodUnavailableBudget, Spec,
            settings::{BudgetSettings, Limit, MODE, ROLLOUTS, Share, UNREADY_PODS, every_pod},
        },
        index::pdb::{PDBS, StatusObject},
    },
    runtime::{
        meta::{Key, Meta, MetaOnly, null_as_default},
        selector::{is_label_key, is_label_value},
        text::{dns_label, is_dns_part},
    },
};

/// Labels by which Helm, Argo CD, Flux and kubectl claim an object. They would take a copy that
/// carries one for their own, and prune it.
const CLAIMS: [&str; 3] =
    ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "applyset.kubernetes.io/part-of"];
/// The same, for every label in these domains and below them.
const CLAIMING_DOMAINS: [&str; 3] = ["helm.sh", "argocd.argoproj.io", "fluxcd.io"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    api_version: String,
    kind: &'static str,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Debug, Serialize)]
struct Metadata {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pdb {
    #[serde(default)]
    api_version: String,
    metadata: Meta,
    spec: PdbSpec,
    #[serde(default, deserialize_with = "null_as_default")]
    status: StatusObject,
}

/// Strict, because a misspelt or misplaced field would change the meaning without a word.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PdbSpec {
    selector: Option<PdbSelector>,
    min_available: Option<Value>,
    max_unavailable: Option<Value>,
    unhealthy_pod_eviction_policy: Option<UnhealthyPods>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PdbSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<LabelSelectorRequirement>>,
}

#[derive(Deserialize, PartialEq)]
enum UnhealthyPods {
    IfHealthyBudget,
    AlwaysAllow,
}

/// Collects the budgets made from any number of sources.
pub struct Converter<'a> {
    /// Whether the budgets enforce. If that is not given, a budget that the cluster enforces stays so, and any other audits.
    pub enforce: Option<bool>,
    /// What the budgets guard. A PodDisruptionBudget guards evictions alone.
    pub operations: &'a [Operation],
    pub warnings: &'a mut Warnings,
    pub budgets: Vec<Manifest>,
    /// The operations that each of the cluster's enforcing budgets guards.
    enforced: BTreeMap<Key, BTreeSet<Operation>>,
}

impl<'a> Converter<'a> {
    pub fn new(enforce: Option<bool>, operations: &'a [Operation], warnings: &'a mut Warnings) -> Self {
        Self { enforce, operations, warnings, budgets: Vec::new(), enforced: BTreeMap::new() }
    }

    /// Reads YAML or JSON, and returns how many PDBs it held. `name` is what errors call it.
    pub fn read_file(&mut self, name: &str, file: impl Read) -> Result<usize> {
        documents::each_pdb(file, |pdb| self.add(pdb)).map_err(|(line, cause)| match line {
            Some(line) => anyhow!("{name}:{line}: {cause}"),
            None => anyhow!("{name}: {cause}"),
        })
    }

    /// An empty `namespace` means all. Returns how many PDBs there are.
    pub async fn read_cluster(&mut self, client: &Client, namespace: &str) -> Result<usize> {
        let pdbs = PDBS.preferred().api(client, namespace).list::<Value>("").await;
        let pdbs = pdbs.map_err(|error| error.advice(&PDBS.listing(namespace)))?;
        if !pdbs.is_empty() {
            self.read_enforced(client, namespace).await?;
        }
        for pdb in &pdbs {
            self.add(pdb).map_err(|flaw| {
                let MetaOnly { metadata } = MetaOnly::deserialize(pdb).unwrap_or_default();
                anyhow!("PodDisruptionBudget {}: {flaw}", Key::new(metadata.namespace, metadata.name))
            })?;
        }
        Ok(pdbs.len())
    }

    /// Applying the output replaces budgets of the same names, so it must not weaken them unnoticed.
    async fn read_enforced(&mut self, client: &Client, namespace: &str) -> Result<()> {
        let resource = BUDGETS.discover(client).await.map_err(|error| error.advice("reach the cluster"))?;
        let Some(resource) = resource else { return Ok(()) };
        let note = |object: Box<RawValue>| {
            if let Ok(MetaOnly { metadata }) = serde_json::from_str(object.get())
                && let Ok(PodUnavailableBudget { spec, .. }) = serde_json::from_str(object.get())
                && let settings = BudgetSettings::new(&spec, &metadata.annotations)
                && settings.enforces()
            {
                self.enforced.insert(Key::new(metadata.namespace, metadata.name), settings.operations);
            }
        };
        match resource.api(client, namespace).each("", note).await {
            Err(error) if error.is_forbidden() => self.warnings.push(format!(
                "you may not {}: applying this may weaken a budget that is enforced",
                BUDGETS.listing(namespace)
            )),
            listed => listed.map_err(|error| error.advice(&BUDGETS.listing(namespace)))?,
        }
        Ok(())
    }

    fn add(&mut self, pdb: &Value) -> Result<(), Flaw> {
        let Pdb { api_version, metadata, spec, status } = serde_path_to_error::deserialize(pdb)?;
        check_metadata(&metadata)?;
        let key = Key::new(&metadata.namespace, &metadata.name);
        let mut warn = |warning: &str| self.warnings.push(format!("{key}: {warning}"));
        let Some(selector) = selector(spec.selector, &api_version) else {
            warn("left out, because its selector matches no pod");
            return Ok(());
        };
        let (mut max_unavailable, min_available) = (
            amount("spec.maxUnavailable", spec.max_unavailable)?,
            amount("spec.minAvailable", spec.min_available)?,
        );
        if max_unavailable.is_none() && min_available.is_none() {
            warn(
                "it sets neither minAvailable nor maxUnavailable, which Kubernetes takes as maxUnavailable: 0",
            );
            max_unavailable = Some(Amount::Number(0));
        }
        let enforced = self.enforced.get(&key);
        match (enforced, self.enforce) {
            (Some(_), None) => warn("its budget is enforced, and stays so; --mode audit turns it back"),
            (Some(_), Some(false)) => warn("its budget is enforced, and this turns it back to audit"),
            _ => {}
        }
        let dropped = enforced.into_iter().flatten().filter(|operation| !self.operations.contains(operation));
        let dropped: Vec<_> = dropped.map(|operation| operation.name()).collect();
        if !dropped.is_empty() {
            warn(&format!(
                "its budget guards {} too, and this ends that; see --guard-all",
                dropped.join(", ")
            ));
        }
        let mode = if self.enforce.unwrap_or(enforced.is_some()) { "enforce" } else { "audit" };
        let mut annotations = BTreeMap::from([(MODE.to_owned(), mode.to_owned())]);
        // A PodDisruptionBudget never held a rollout.
        if self.operations.contains(&Operation::Delete) {
            annotations.insert(ROLLOUTS.into(), "free".into());
        }
        if spec.unhealthy_pod_eviction_policy != Some(UnhealthyPods::AlwaysAllow) {
            annotations.insert(UNREADY_PODS.into(), "if-healthy".into());
        }
        let mut spec = Spec {
            selector: Some(selector),
            max_unavailable,
            min_available,
            protect_operations: Some(
                self.operations.iter().map(|operation| operation.name().into()).collect(),
            ),
            ..Spec::default()
        };
        let settings = BudgetSettings::new(&spec, &annotations);
        if let Some(fault) = &settings.fault {
            let (field, cause) = fault.split_once(": ").unwrap_or(("spec", fault));
            return Err(Flaw::at(field, cause));
        }
        // Kubernetes takes `050%`, and levee's CRD does not.
        if let Limit::MaxUnavailable(Share::Percent(percent)) | Limit::MinAvailable(Share::Percent(percent)) =
            settings.limit
            && let Some(amount) = spec.max_unavailable.as_mut().or(spec.min_available.as_mut())
        {
            *amount = Amount::Text(format!("{percent}%"));
        }

        if settings.limit.never_allows() {
            warn("it never allows an eviction, and neither will its budget");
        }
        if USUALLY_SKIPPED.contains(&&*metadata.namespace) {
            warn("by default levee skips this namespace, so keep the PodDisruptionBudget");
        }
        if let Some(owner) = metadata.controller() {
            warn(&format!(
                "{} {} manages it, and the budget will not follow its changes",
                owner.kind, owner.name
            ));
        }
        if (status.counts.current_healthy > 0 && status.counts.expected_pods == 0)
            || status.failure().is_some()
        {
            warn(
                "Kubernetes cannot size its pods' workload and lets none go; levee can, and will let some go",
            );
        }
        let is_same =
            |other: &Manifest| other.metadata.name == key.name && other.metadata.namespace == key.namespace;
        if let Some(earlier) = self.budgets.iter().position(is_same) {
            warn("it appears more than once; the last one counts, as with kubectl apply");
            self.budgets.remove(earlier);
        }
        let Meta { name, namespace, mut labels, .. } = metadata;
        labels.retain(|key, _| !is_claim(key));
        self.budgets.push(Manifest {
            api_version: BUDGETS.preferred().api_version(),
            kind: BUDGETS.kind,
            metadata: Metadata { name, namespace, labels, annotations },
            spec,
        });
        Ok(())
    }
}

fn is_claim(label: &str) -> bool {
    let prefix = format!(".{}", label.split_once('/').map_or("", |(prefix, _)| prefix));
    CLAIMS.contains(&label) || CLAIMING_DOMAINS.iter().any(|domain| prefix.ends_with(&format!(".{domain}")))
}

/// What the cluster would refuse is refused here, where the line is still known. A
/// PodDisruptionBudget may have names that no custom resource can.
fn check_metadata(Meta { name, namespace, labels, .. }: &Meta) -> Result<(), Flaw> {
    if name.is_empty() {
        return Err(Flaw::at("metadata", "name is missing"));
    }
    if name.len() > 253 || !name.split('.').all(is_dns_part) {
        let cause = format!("{name:?}: a budget's name has only lower-case letters, digits, dashes and dots");
        return Err(Flaw::at("metadata.name", cause));
    }
    if !namespace.is_empty() {
        dns_label(namespace)
            .map_err(|cause| Flaw::at("metadata.namespace", format!("{namespace:?}: {cause}")))?;
    }
    match labels.iter().find(|(key, value)| !(is_label_key(key) && is_label_value(value))) {
        Some((key, value)) => {
            Err(Flaw::at("metadata.labels", format!("{key:?}: {value:?} is not a valid label")))
        }
        None => Ok(()),
    }
}

/// `None` if it matches no pod. An empty one did so until `policy/v1`, where it matches all.
fn selector(selector: Option<PdbSelector>, api_version: &str) -> Option<LabelSelector> {
    let PdbSelector { match_labels, match_expressions } = selector?;
    let match_labels = match_labels.filter(|labels| !labels.is_empty());
    let match_expressions = match_expressions.filter(|terms| !terms.is_empty());
    if match_labels.is_none() && match_expressions.is_none() {
        return (api_version != "policy/v1beta1").then(every_pod);
    }
    Some(LabelSelector { match_labels, match_expressions })
}

fn amount(field: &str, value: Option<Value>) -> Result<Option<Amount>, Flaw> {
    let read = |value: Value| match (&value, value.as_f64()) {
        (Value::String(text), _) if text.parse::<u32>().is_ok() => {
            Err(Flaw::at(field, format!("{value} needs a % sign, or no quotes")))
        }
        (Value::String(text), _) => Ok(Amount::Text(text.clone())),
        // kubectl takes `2.0` as 2.
        (_, Some(number)) if number.fract() == 0.0 => Ok(Amount::Number(number as i64)),
        _ => Err(Flaw::at(field, format!("{value} is not an integer or a percentage"))),
    };
    value.map(read).transpose()
}
