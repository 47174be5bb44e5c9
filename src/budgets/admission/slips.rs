//! Reviews of the requests that could remove an application. One that cannot be read passes.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::Status;
use serde::Deserialize;

use super::Admission;
use crate::{
    budgets::{
        api::{
            Owner, OwnerName,
            keep::{self, KEEP, PROTECTION},
        },
        index::kinds::{DEPLOYMENTS, STATEFUL_SETS},
        keep::io::{Act, Ruling, Slip},
    },
    runtime::{
        meta::{Meta, null_as_default},
        text::clip,
    },
    webhook::review::{Answer, Review, Verb},
};

/// Any of the kinds, or a `Scale`.
#[derive(Deserialize)]
struct Object<S> {
    metadata: Meta,
    #[serde(default)]
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadSpec {
    replicas: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(deserialize_with = "null_as_default")]
    selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    group: String,
    names: CrdNames,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdNames {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    propagation_policy: Option<String>,
    orphan_dependents: Option<bool>,
}

pub async fn review(admission: Arc<Admission>, review: Review) -> Answer {
    let Admission { driver, exemptions } = &*admission;
    let Ok(old) = review.old_object::<Object<WorkloadSpec>>() else { return Answer::default() };
    let is_namespace = review.kind.kind == "Namespace";
    let namespace = if is_namespace { &old.metadata.name } else { &review.namespace };
    let caller = &review.user_info;
    if exemptions.cover(caller, namespace) || exemptions.is_scaler(caller) || old.metadata.is_terminating() {
        return Answer::default();
    }
    let name = match (&*review.sub_resource, &*review.resource.resource) {
        ("scale", "deployments") => OwnerName::of(DEPLOYMENTS, &old.metadata.name),
        ("scale", _) => OwnerName::of(STATEFUL_SETS, &old.metadata.name),
        _ => OwnerName {
            name: old.metadata.name.as_str().into(),
            kind: review.kind.kind.as_str().into(),
            group: review.kind.group.as_str().into(),
        },
    };
    let object = Owner { name, uid: old.metadata.uid.as_str().into() };
    let mut keep = keep::read(old.metadata.annotation(KEEP));
    let act = if review.operation == Verb::Delete {
        deletion(&review, &old)
    } else {
        let Ok(new) = review.object::<Object<WorkloadSpec>>() else { return Answer::default() };
        let earlier = std::mem::replace(&mut keep, keep::read(new.metadata.annotation(KEEP)));
        if keep != earlier && (earlier == Some(true) || keep == Some(false)) && !review.dry_run {
            driver.report_lifted(&object, if is_namespace { "" } else { namespace }, &caller.username);
        }
        (old.spec.replicas > 0 && new.spec.replicas == 0).then_some(Act::ScaleToZero)
    };
    let Some(act) = act else { return Answer::default() };
    let (namespace, protection) = (namespace.clone(), old.metadata.labels.get(PROTECTION).cloned());
    let slip = Slip { namespace, object, act, caller: caller.username.as_str().into(), keep, protection };
    let warning = match driver.review_slip(slip, review.dry_run).await {
        Ruling::Passes => return Answer::default(),
        Ruling::Unchecked(cause) => {
            format!("levee could not check that this is meant: {}", clip(&cause, 200))
        }
        Ruling::Loses(loss) if loss.audit => loss.to_string(),
        Ruling::Loses(loss) => {
            return Answer::refuse(Status::failure(&loss.to_string(), "Forbidden").with_code(403));
        }
    };
    Answer { warnings: vec![warning], ..Answer::default() }
}

fn deletion(review: &Review, old: &Object<WorkloadSpec>) -> Option<Act> {
    Some(match &*review.kind.kind {
        "Namespace" => Act::DeleteNamespace,
        "PersistentVolumeClaim" => Act::DeleteClaim,
        "Ingress" => Act::DeleteIngress,
        "Service" => {
            Act::DeleteService { selector: review.old_object::<Object<ServiceSpec>>().ok()?.spec.selector }
        }
        "CustomResourceDefinition" => {
            let CrdSpec { group, names } = review.old_object::<Object<CrdSpec>>().ok()?.spec;
            Act::DeleteCrd(OwnerName { name: Arc::default(), kind: names.kind.into(), group: group.into() })
        }
        _ => {
            let DeleteOptions { propagation_policy, orphan_dependents } =
                review.options().unwrap_or_default();
            let orphans_pods =
                propagation_policy.as_deref() == Some("Orphan") || orphan_dependents == Some(true);
            Act::DeleteWorkload { replicas: old.spec.replicas, orphans_pods }
        }
    })
}
