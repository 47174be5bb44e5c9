//! Keeps the kustomize manifests, the chart and the code from drifting apart.
//!
//! After a change to a CRD or to a feature's permissions, run `LEVEE_UPDATE=1 cargo test --lib generated`.

mod generated;
mod grants;
mod monitoring;
mod owners;
mod policies;
mod remedies;
mod render;

use serde_json::json;

use self::render::{Objects, helm, kustomize, try_helm};

/// Each component, and the value of the chart that does the same.
const OPTIONS: [(&str, &str); 5] = [
    ("manifests/components/placement", "controllers.placement=true"),
    ("manifests/components/extensions", "controllers.extensions=true"),
    ("manifests/components/chaos", "controllers.chaos=true"),
    ("manifests/components/monitoring", "monitoring.enabled=true"),
    ("webhook-certs", "certificates.certManager=true"),
];

/// Without what only one of the tools needs.
fn comparable(mut objects: Objects) -> Objects {
    objects.0.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects.0 {
        if object["kind"] == "CustomResourceDefinition" {
            object["metadata"]["annotations"].as_object_mut().unwrap().remove("helm.sh/resource-policy");
        } else if let Some(args) = object.pointer_mut("/spec/template/spec/containers/0/args") {
            args.as_array_mut().unwrap().sort_by_key(ToString::to_string);
        }
    }
    objects
}

#[test]
fn components_compose_and_give_what_the_chart_gives() {
    // Every subset of the controllers, then each other option alone, then everything.
    for subset in (0..8).chain([8, 16, 31]) {
        let chosen = OPTIONS.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
        let (components, values): (Vec<_>, Vec<_>) = chosen.map(|(_, option)| *option).unzip();
        let plain = kustomize("manifests", &components);
        grants::assert_exact(&plain);
        let (plain, chart) = (comparable(plain), comparable(helm("levee", "levee-system", &values)));
        assert_eq!(plain.names(), chart.names(), "with {components:?}");
        for (plain, chart) in plain.0.iter().zip(&chart.0) {
            assert!(plain == chart, "with {components:?}, the chart adds {}", json_patch::diff(plain, chart));
        }
    }
}

#[test]
fn a_controller_alone_gets_its_own_rights_crds_and_webhook_under_any_name() {
    let expected = [
        ("budgets", 1, 0, 2),
        ("control-plane", 0, 1, 0),
        ("placement", 0, 0, 0),
        ("extensions", 0, 0, 0),
        ("chaos", 0, 0, 5),
    ];
    for (controller, validating, mutating, crds) in expected {
        let on = format!("controllers.{controller}=true");
        let off = "controllers.budgets=false,controllers.control-plane=false";
        let objects = helm("dam", "ops", &[off, &on, "chaosNamespace=drills"]);
        grants::assert_exact(&objects);
        let kinds = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "Service"];
        let counts = kinds.map(|kind| objects.of_kind(kind).count());
        assert_eq!(counts, [validating, mutating, validating + mutating], "{controller}");
        assert_eq!(objects.of_kind("CustomResourceDefinition").count(), crds, "{controller}");
        let names = objects.names().concat().replace(".levee.dev", "");
        assert!(!names.contains("levee"), "{names}");
    }
}

#[test]
fn chaos_has_no_right_outside_a_namespace_and_the_defaults_none_to_others_secrets() {
    let only_chaos = "controllers.budgets=false,controllers.control-plane=false,controllers.chaos=true";
    let chaos = grants::shipped(&helm("levee", "levee-system", &[only_chaos]));
    assert!(chaos.iter().all(|grant| grant.namespace.is_some()), "{chaos:#?}");

    for grant in grants::shipped(&kustomize("manifests", &[])) {
        if grant.resource == "secrets" {
            assert_eq!(grant.namespace.as_deref(), Some("levee-system"));
            assert!(grant.verb == "create" || grant.name.is_some(), "{grant:?}");
        }
    }
}

#[test]
fn uninstalling_by_label_takes_everything_but_crds_and_the_namespace() {
    for object in kustomize("manifests", &OPTIONS.map(|(component, _)| component)).0 {
        let stays = object["kind"] == "CustomResourceDefinition" || object["kind"] == "Namespace";
        let labelled = object["metadata"]["labels"]["app.kubernetes.io/name"] == "levee";
        assert_ne!(stays, labelled, "{}", object["metadata"]);
    }
}

#[test]
fn aks_is_asked_to_leave_both_webhook_configurations_alone() {
    let objects = kustomize("manifests", &[]);
    for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
        let annotations = &objects.of_kind(kind).next().unwrap()["metadata"]["annotations"];
        assert_eq!(annotations["admissions.enforcer/disabled"], "true", "{kind}");
    }
}

#[test]
fn argo_cd_flux_and_the_admission_policy_are_told_to_keep_every_crd() {
    let (component, value) = OPTIONS[2];
    for objects in [kustomize("manifests", &[component]), helm("levee", "levee-system", &[value])] {
        assert_eq!(objects.of_kind("CustomResourceDefinition").count(), 7);
        for crd in objects.of_kind("CustomResourceDefinition") {
            let annotations = &crd["metadata"]["annotations"];
            assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
            assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
            assert_eq!(annotations["levee.dev/keep"], "true");
        }
    }
}

#[test]
fn the_budgets_crd_is_protected_whoever_installed_it_unless_levee_has_no_use_for_it() {
    for (values, expected) in [
        ("crds=false", Some(true)),
        ("controllers.budgets=false,controllers.chaos=true", Some(false)),
        ("controllers.budgets=false", None),
        ("protectCrds=false", None),
    ] {
        let objects = helm("dam", "ops", &[values]);
        let mut policies = objects.of_kind("ValidatingAdmissionPolicy");
        let policy = policies.find(|policy| policy["metadata"]["name"] == "dam-keep-crds");
        let names_budgets = policy.map(|policy| policy.to_string().contains("podunavailablebudgets"));
        assert_eq!(names_budgets, expected, "{values}");
    }
}

#[test]
fn no_crd_is_installed_from_the_base_or_when_the_chart_is_told_not_to() {
    let base = kustomize("manifests/base", &[OPTIONS[0].0, OPTIONS[1].0]);
    for objects in
        [base, helm("levee", "levee-system", &["crds=false,policyCrd=false,controllers.chaos=true"])]
    {
        assert_eq!(objects.of_kind("CustomResourceDefinition").count(), 0);
        grants::assert_exact(&objects);
    }
}

#[test]
fn beside_openkruise_the_chart_still_brings_the_crd_of_policies() {
    let objects = helm("dam", "ops", &["crds=false"]);
    let names = objects.of_kind("CustomResourceDefinition").map(|crd| &crd["metadata"]["name"]);
    assert_eq!(Vec::from_iter(names), ["budgetpolicies.levee.dev"]);
}

#[test]
fn a_chart_that_is_only_rendered_has_no_hook() {
    let objects = helm("dam", "ops", &["policy.enabled=true"]);
    assert_eq!(objects.of_kind("BudgetPolicy").count(), 1);
    assert!(!json!(objects.0).to_string().contains("helm.sh/hook"));
}

#[test]
fn on_the_host_network_the_ports_can_be_chosen() {
    let objects = helm("dam", "ops", &["hostNetwork=true,ports.webhook=10260,ports.metrics=10261"]);
    let pod = &objects.of_kind("Deployment").next().unwrap()["spec"]["template"]["spec"];
    let (ports, args) = (&pod["containers"][0]["ports"], pod["containers"][0]["args"].as_array().unwrap());
    assert_eq!(
        json!([pod["hostNetwork"], ports[0]["containerPort"], ports[1]["containerPort"]]),
        json!([true, 10260, 10261])
    );
    assert!(args.contains(&json!("--webhook-port=10260")) && args.contains(&json!("--metrics-port=10261")));
}

#[test]
fn flow_schemas_follow_the_release_and_can_be_left_out() {
    let objects = helm("dam", "ops", &[]);
    let schemas = objects.of_kind("FlowSchema").map(|schema| &schema["spec"]).map(|spec| {
        json!([spec["priorityLevelConfiguration"]["name"], spec["rules"][0]["subjects"][0]["serviceAccount"]])
    });
    let account = json!({"name": "dam", "namespace": "ops"});
    assert_eq!(Vec::from_iter(schemas), [json!(["dam", account]), json!(["leader-election", account])]);

    let names = helm("dam", "ops", &["flowControl=false"]).names().concat();
    assert!(!names.contains("FlowSchema") && !names.contains("PriorityLevel"), "{names}");
}

#[test]
fn users_get_rights_only_while_budgets_are_on_and_the_chart_is_not_told_otherwise() {
    for (value, expected) in [("userRoles=true", 2), ("userRoles=false", 0), ("controllers.budgets=false", 0)]
    {
        let objects = helm("dam", "ops", &[value]);
        let roles = objects.of_kind("ClusterRole").filter(|role| grants::is_for_users(role));
        assert_eq!(roles.count(), expected, "{value}");
    }
}

#[test]
fn values_reach_the_pod() {
    let values = [
        "image.repository=registry.example/levee,image.digest=sha256:00,imagePullSecrets[0].name=pull",
        "certificates.secretName=mine,certificates.clientCaConfigMap=callers,priorityClassName=high",
        "extraArgs={--exempt-groups=a: b},env[0].name=RUST_LOG,env[0].value=debug",
        "tolerations[0].operator=Exists,podAnnotations.team=core",
    ];
    let objects = helm("levee", "levee-system", &values);
    grants::assert_exact(&objects);
    assert_eq!(objects.of_kind("PriorityClass").count(), 0);
    let template = &objects.deployment()["spec"]["template"];
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(template["metadata"]["annotations"], json!({"team": "core"}));
    assert_eq!(pod["priorityClassName"], "high");
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "mine");
    assert_eq!(pod["volumes"][1]["configMap"]["name"], "callers");
    assert_eq!(container["image"], format!("registry.example/levee:{}@sha256:00", env!("CARGO_PKG_VERSION")));
    assert_eq!(container["env"], json!([{"name": "RUST_LOG", "value": "debug"}]));
    let mount = |index: usize| container["volumeMounts"][index]["mountPath"].as_str().unwrap();
    let last = [
        format!("--cert-dir={}", mount(0)),
        format!("--client-ca={}/ca.crt", mount(1)),
        "--exempt-groups=a: b".to_owned(),
    ];
    assert!(objects.args().ends_with(&last), "{:?}", objects.args());
}

#[test]
fn the_chart_names_what_is_wrong_with_its_values() {
    let cases = [
        ("levee", "controllers.budget=true", "budget"),
        ("levee", "policy.enabled=true,controllers.budgets=false", "needs controllers.budgets"),
        ("levee", "replicas=0", "replicas"),
        ("levee", "controllers.budgets=false,controllers.control-plane=false", "at least one"),
        ("levee", "certificates.certManager=true,certificates.secretName=mine", "not both"),
        ("levee.prod", "replicas=2", "no dot"),
    ];
    for (release, values, words) in cases {
        let error = try_helm(release, "levee-system", &[values]).map(drop).unwrap_err();
        assert!(error.contains(words), "{values}: {error}");
    }
}
