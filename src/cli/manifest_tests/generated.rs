//! Writes the CRDs and the RBAC of the manifests and the chart from the code.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use clap::ValueEnum;

use super::{
    grants::{Grant, needed},
    owners::AGGREGATE_LABEL,
    remedies,
    render::checkout,
};
use crate::cli::controllers::Controller;

const UPDATE: &str = "LEVEE_UPDATE=1 cargo test --lib generated";

/// Stand-ins for what differs between installations, with their text in the manifests and in the chart.
const PLACEHOLDERS: [(&str, &str, &str); 4] = [
    ("own-namespace", "levee-system", "{{ quote .Release.Namespace }}"),
    ("own-name", "levee", "{{ .Release.Name }}"),
    ("chaos-namespace", "levee-system", r#"{{ include "levee.chaosNamespace" . | quote }}"#),
    (
        "own-labels",
        "{app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}",
        r#"{{ include "levee.labels" . }}"#,
    ),
];

/// Rights that are granted or withheld together.
struct Part {
    name: String,
    grants: BTreeSet<Grant>,
    /// When the chart grants them.
    condition: Option<String>,
    /// Whether they are in the kustomize base rather than in a component.
    is_default: bool,
}

fn parts() -> Vec<Part> {
    let needs = |flags: &str| {
        let line = format!("run --name=own-name --chaos-namespace=chaos-namespace {flags}");
        needed(&Vec::from_iter(line.split(' ').map(Into::into)), "own-namespace")
    };
    let leader = BTreeSet::from_iter(needs("--cert-dir=.").into_iter().filter(|g| g.resource == "leases"));
    let mut parts = vec![Part {
        name: "certificates".into(),
        grants: &needs("--controllers=budgets") - &needs("--controllers=budgets --cert-dir=."),
        condition: Some(
            r#"and (include "levee.servesWebhooks" .) (not (include "levee.mountedSecret" .))"#.into(),
        ),
        is_default: true,
    }];
    for controller in Controller::value_variants() {
        let name = controller.to_possible_value().unwrap().get_name().to_owned();
        parts.push(Part {
            grants: &needs(&format!("--controllers={name} --cert-dir=.")) - &leader,
            condition: Some(format!("index .Values.controllers {name:?}")),
            is_default: matches!(controller, Controller::Budgets | Controller::ControlPlane),
            name,
        });
    }
    parts.push(Part {
        name: "remedies".into(),
        grants: remedies::grants(),
        condition: Some("and .Values.controllers.budgets .Values.remedies".into()),
        is_default: true,
    });
    parts.push(Part { name: "leader".into(), grants: leader, condition: None, is_default: true });
    parts
}

/// One rule for the resources of a group that have the same verbs.
fn rules<'a>(grants: impl Iterator<Item = &'a Grant>) -> String {
    let mut verbs = BTreeMap::<_, Vec<&str>>::new();
    for Grant { group, name, resource, verb, .. } in grants {
        verbs.entry((group, name, resource)).or_default().push(verb);
    }
    let mut resources = BTreeMap::<_, Vec<&str>>::new();
    for ((group, name, resource), verbs) in verbs {
        resources.entry((group, name, verbs)).or_default().push(resource);
    }
    let rules = resources.into_iter().map(|((group, name, verbs), resources)| {
        let name = name.as_ref().map(|name| format!("    resourceNames: [{name:?}]\n")).unwrap_or_default();
        format!("  - apiGroups: [{group:?}]\n    resources: {resources:?}\n{name}    verbs: {verbs:?}\n")
    });
    rules.collect()
}

/// A role with `body`, and its binding to levee's account.
fn bound_role(name: &str, namespace: Option<&str>, body: &str) -> String {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let name = format!("own-name-{name}");
    let place = namespace.map(|name| format!("  namespace: {name}\n")).unwrap_or_default();
    let head = |kind: &str| {
        format!(
            "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\n\
             metadata:\n  name: {name}\n{place}  labels: own-labels\n"
        )
    };
    format!(
        "{}{body}{}roleRef:\n  apiGroup: rbac.authorization.k8s.io\n  kind: {kind}\n  name: {name}\n\
         subjects:\n  - kind: ServiceAccount\n    name: own-name\n    namespace: own-namespace\n",
        head(kind),
        head(&format!("{kind}Binding")),
    )
}

/// A role for each place where `part` has rights. Budgets also get the role that users add to.
fn rbac(part: &Part) -> String {
    let role = |namespace: &Option<String>| {
        let rules = rules(part.grants.iter().filter(|grant| grant.namespace == *namespace));
        bound_role(&part.name, namespace.as_deref(), &format!("rules:\n{rules}"))
    };
    let places = BTreeSet::from_iter(part.grants.iter().map(|grant| &grant.namespace));
    let aggregation = format!(
        "# Kubernetes fills in the rules. Listing any here would make each upgrade overwrite them.\n\
         aggregationRule:\n  clusterRoleSelectors:\n    - matchLabels: {{{AGGREGATE_LABEL}: \"true\"}}\n"
    );
    let aggregated = (part.name == "budgets").then(|| bound_role("owners", None, &aggregation));
    places.into_iter().map(role).chain(aggregated).collect()
}

/// By path under `manifests/`.
fn files() -> Vec<(String, String)> {
    let notice = format!("Generated by `{UPDATE}`.");
    let mut files = Vec::new();
    for part in parts() {
        let (mut plain, mut chart) = (rbac(&part), rbac(&part));
        for (placeholder, value, template) in PLACEHOLDERS {
            (plain, chart) = (plain.replace(placeholder, value), chart.replace(placeholder, template));
        }
        if let Some(condition) = &part.condition {
            chart = format!("{{{{- if {condition} }}}}\n{chart}{{{{- end }}}}\n");
        }
        let Part { name, is_default, .. } = part;
        let path = if is_default { format!("base/rbac/{name}") } else { format!("components/{name}/rbac") };
        files.push((format!("{path}.yaml"), format!("# {notice}\n{plain}")));
        files.push((format!("chart/templates/rbac/{name}.yaml"), format!("{{{{/* {notice} */}}}}\n{chart}")));
    }
    // The other controllers' CRDs are stand-ins, which must never replace those of a real hub or garden.
    for (name, controller) in [("budgets", Controller::Budgets), ("chaos", Controller::Chaos)] {
        let document = |crd| format!("---\n{}", serde_saphyr::to_string(&crd).unwrap());
        let crds: String = controller.crds().unwrap().into_iter().map(document).collect();
        files.push((format!("chart/files/crds/{name}/crds.yaml"), format!("# {notice}\n{crds}")));
    }
    files
}

#[test]
fn crds_and_rbac_are_those_of_the_code() {
    for (path, wanted) in files() {
        let path = checkout("manifests").join(path);
        if std::env::var_os("LEVEE_UPDATE").is_some() {
            fs::write(&path, &wanted).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == wanted, "{} is stale: run `{UPDATE}`", path.display());
    }
}
