//! The slips that levee has stopped, or would have, and each `levee.dev/keep=false` that has been left behind.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::events::v1::Event;
use kube::Client;
use serde::de::DeserializeOwned;

use super::{Check, Finding};
use crate::{
    budgets::{
        api::{
            Owner, OwnerName,
            keep::{self, AUDITED, KEEP, REFUSED},
        },
        commands::{Fix, ShellCommand, Warnings},
        index::kinds::{DEPLOYMENTS, STATEFUL_SETS},
    },
    runtime::{
        discovery::{CLAIMS, Kind, NAMESPACES, SERVICES},
        events::EVENTS,
        meta::MetaOnly,
    },
};

/// An empty `namespace` means all.
pub async fn read(client: &Client, namespace: &str, warnings: &mut Warnings) -> Result<Vec<Finding>> {
    let (mut findings, mut seen) = (Vec::new(), BTreeSet::new());
    for (reason, check, remedy) in [
        (
            REFUSED,
            Check::SlipRefused,
            "If it was not meant, call it off: Argo CD and Flux try again, and Helm does not",
        ),
        (
            AUDITED,
            Check::SlipAudited,
            "If this caller removes workloads on purpose, add it to levee.dev/exempt-users",
        ),
    ] {
        for event in list::<Event>(client, EVENTS, namespace, &format!("reason={reason}"), warnings).await? {
            let (Some(about), Some(note)) = (event.regarding, event.note) else { continue };
            let [version, kind, name, place] =
                [about.api_version, about.kind, about.name, about.namespace].map(Option::unwrap_or_default);
            if event.reporting_controller.as_deref() == Some("levee")
                && seen.insert((place.clone(), note.clone()))
            {
                let object = Owner::new(&version, &kind, &name, "").name.for_kubectl();
                findings.push(check.finding(&place, vec![object], note, remedy.into()));
            }
        }
    }
    for kind in [NAMESPACES, DEPLOYMENTS, STATEFUL_SETS, SERVICES, CLAIMS] {
        let (place, fields) = match (kind, namespace) {
            (NAMESPACES, name) if !name.is_empty() => ("", format!("metadata.name={name}")),
            _ => (namespace, String::new()),
        };
        for MetaOnly { metadata } in list(client, kind, place, &fields, warnings).await? {
            if keep::read(metadata.annotation(KEEP)) != Some(false) || metadata.is_terminating() {
                continue;
            }
            let place = if kind == NAMESPACES { &metadata.name } else { &metadata.namespace };
            let object = OwnerName::of(kind, &metadata.name).for_kubectl();
            let command =
                ShellCommand::new(["kubectl", "annotate", "-n", place, &object, &format!("{KEEP}-")]);
            let remedy =
                Fix::with_command("Unless it is meant to be short-lived, take the annotation off", command);
            findings.push(Check::NotKept.finding(
                place,
                vec![object],
                format!("it has {KEEP}=false"),
                remedy,
            ));
        }
    }
    Ok(findings)
}

/// It is empty, with a warning, if the user may not list the kind.
async fn list<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    namespace: &str,
    fields: &str,
    warnings: &mut Warnings,
) -> Result<Vec<T>> {
    match kind.preferred().api(client, namespace).list_by_fields(fields).await {
        Err(error) if error.is_forbidden() => {
            warnings.push(format!(
                "what is kept is not checked in full: you may not {}",
                kind.listing(namespace)
            ));
            Ok(Vec::new())
        }
        listed => listed.map_err(|error| error.advice(&kind.listing(namespace))),
    }
}
