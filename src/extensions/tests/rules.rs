//! One example for each rule.

use serde_json::{Value, json};

use super::World;
use crate::extensions::{
    fixtures::*,
    objects::{Backup, Shoot},
    plan::{Notice, Write},
};

const NOTHING: [&str; 0] = [];

/// The registrations wanted on the one Seed of `objects`, apart from `aws`.
fn wanted(objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let plan = World::new(objects).plan();
    assert_eq!(plan.faults, [].into());
    plan.wanted.into_keys().filter(|name| name != "aws").collect()
}

/// The pairs that `objects` need, apart from those of `aws`: nothing else is registered.
fn needed(objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let pair = |fault: &String| fault.split([' ', ',']).nth(3).unwrap().to_owned();
    World::new(objects).faults().iter().map(pair).collect()
}

#[test]
fn a_seed_needs_its_own_providers_until_it_terminates() {
    let spec = json!({
        "provider": {"type": "gcp"},
        "dns": {"provider": {"type": "bind"}, "internal": {"type": "inner"}},
        "backup": {"provider": "s3"},
        "extensions": [{"type": "on"}, {"type": "off", "disabled": true}],
    });
    let seed = seed("a").spec(spec);
    let own = ["ControlPlane/gcp", "DNSRecord/bind", "Extension/on", "Infrastructure/gcp", "Worker/gcp"];
    assert_eq!(needed([seed.clone()]), own);
    assert_eq!(needed([seed.clone().terminating(HOLD)]), NOTHING);

    let workerless = shoot("s", "a", "calico").spec(json!({"provider": {"workers": null}})).terminating(HOLD);
    let for_a_shoot = ["BackupBucket/s3", "BackupEntry/s3", "ControlPlane/gcp", "DNSRecord/inner"];
    assert_eq!(needed([seed.terminating(HOLD), workerless]), for_a_shoot);
}

#[test]
fn a_shoot_needs_what_its_pools_and_primary_dns_providers_name() {
    let pool =
        json!({"machine": {"image": {"name": "flatcar"}}, "cri": {"containerRuntimes": [{"type": "kata"}]}});
    let providers = json!([{"type": "main", "primary": true}, {"type": "side"}, {"primary": true}, {"type": "unmanaged", "primary": true}]);
    let spec = json!({"provider": {"workers": [{}, pool]}, "dns": {"providers": providers}});
    let pairs =
        ["ContainerRuntime/kata", "DNSRecord/main", "Network/Calico", "OperatingSystemConfig/flatcar"];
    let elsewhere = shoot("t", "b", "cilium");
    assert_eq!(
        needed([seed("a"), shoot("s", "a", "Calico").spec(spec), elsewhere, serving("Network", "calico")]),
        pairs
    );
}

#[test]
fn the_first_default_domain_above_a_shoot_is_its_provider() {
    let ranked = |provider, domain, priority: &str| {
        let annotations = json!({"dns.gardener.cloud/domain-default-priority": priority});
        domain_secret("a", "default", provider, domain).meta(json!({"annotations": annotations}))
    };
    let provider_at = |seed: Value, domain: &str| {
        let secrets =
            [ranked("low", "x.org", "-1"), ranked("mid", "b.x.org", "high"), ranked("top", "c.b.x.org", "3")];
        needed(
            [seed, shoot("s", "a", "").spec(json!({"dns": {"domain": domain}}))].into_iter().chain(secrets),
        )
    };
    assert_eq!(provider_at(seed("a"), "s.c.b.x.org"), ["DNSRecord/top"]);
    assert_eq!(provider_at(seed("a"), "c.b.x.org"), ["DNSRecord/mid"]);
    assert_eq!(provider_at(seed("a"), "sb.x.org"), ["DNSRecord/low"]);
    assert_eq!(provider_at(seed("a"), "x.org"), NOTHING);
    let defaults = json!([{"type": "wide", "domain": "org"}, {"type": "narrow", "domain": "x.org"}]);
    assert_eq!(
        provider_at(seed("a").spec(json!({"dns": {"defaults": defaults}})), "s.x.org"),
        ["DNSRecord/wide"]
    );
}

#[test]
fn bad_domain_secrets_are_faults_only_where_the_spec_leaves_domains_to_them() {
    let secrets = || {
        let blank = domain_secret("a", "default", "blank", "");
        [
            domain_secret("a", "internal", "one", "x.org"),
            domain_secret("a", "internal", "two", "y.org"),
            blank,
        ]
    };
    assert_eq!(
        World::new(secrets().into_iter().chain([seed("a")])).faults(),
        [
            "Secret seed-a/blank is malformed: it lacks the annotation dns.gardener.cloud/domain",
            "Secrets seed-a/one and seed-a/two both claim to be the internal domain",
        ]
    );
    let own = seed("a").spec(json!({"dns": {"internal": {"type": "x"}, "defaults": [{"type": "y"}]}}));
    assert_eq!(World::new(secrets().into_iter().chain([own])).faults(), NOTHING);
}

#[test]
fn extensions_are_enabled_for_each_cluster_by_any_registration() {
    let auto = |name: &str, cluster: &str, workerless: bool| {
        let served = json!({"kind": "Extension", "type": name, "autoEnable": [cluster], "workerlessSupported": workerless});
        registration(name, &[]).spec(json!({"resources": [served]}))
    };
    let with = |clusters: &[Value]| {
        let registered =
            [auto("seeds", "seed", false), auto("nodes", "shoot", false), auto("all", "shoot", true)];
        wanted(clusters.iter().cloned().chain(registered))
    };
    let off = |name: &str| json!({"extensions": [{"type": name, "disabled": true}]});
    assert_eq!(with(&[seed("a")]), ["seeds"]);
    assert_eq!(with(&[seed("a").spec(off("seeds")), shoot("s", "a", "").spec(off("all"))]), ["nodes"]);
    assert_eq!(
        with(&[seed("a"), shoot("s", "a", "").spec(off("all")), shoot("t", "a", "")]),
        ["all", "nodes", "seeds"]
    );
    assert_eq!(
        with(&[seed("a"), shoot("s", "a", "").spec(json!({"provider": {"workers": []}}))]),
        ["all", "seeds"]
    );

    let excluded = json!({"deployment": {"seedSelector": {"matchLabels": {"no": "seed"}}}});
    let enabler = auto("x", "seed", false).spec(excluded).terminating(FINALIZER);
    assert_eq!(wanted([seed("a"), enabler, registration("other", &["Extension/x"])]), ["other"]);
}

#[test]
fn policies_follow_the_state_of_the_seed_and_of_the_registration() {
    let with = |clusters: &[Value]| {
        let retiring = by_policy("retiring", "Always").terminating(FINALIZER);
        let registered = [by_policy("always", "Always"), by_policy("busy", "AlwaysExceptNoShoots"), retiring];
        wanted(clusters.iter().cloned().chain(registered))
    };
    assert_eq!(with(&[seed("a")]), ["always"]);
    assert_eq!(with(&[seed("a").terminating(HOLD)]), NOTHING);
    assert_eq!(with(&[seed("a").terminating(HOLD), shoot("s", "a", "")]), ["busy"]);
}

#[test]
fn a_selector_overrides_need_and_required() {
    let elsewhere = json!({"deployment": {"seedSelector": {"matchLabels": {"stage": "dev"}}}});
    let calico = serving("Network", "calico").spec(elsewhere);
    let mut world =
        World::new([seed("a"), shoot("s", "a", "calico"), calico, installation("calico", "a").required()]);
    assert_eq!(world.reconcile(), ["create aws", "delete calico"]);
}

#[test]
fn a_wanted_registration_that_is_terminating_is_left_as_it_is() {
    let retiring =
        |name| registration(name, &["Worker/aws"]).with(deployed_by("gone")).terminating(FINALIZER);
    let mut world =
        World::new([seed("a"), retiring("here"), retiring("not-here"), installation("here", "a")]);
    assert_eq!(world.faults(), NOTHING);
    assert_eq!(world.reconcile(), ["create aws"]);
}

#[test]
fn nothing_is_replaced_until_its_successor_has_its_finalizer() {
    let successor = by_policy("new", "Always").meta(json!({"finalizers": []}));
    let mut world = World::new([seed("a"), successor, registration("old", &[]), installation("old", "a")]);
    assert_eq!(world.reconcile(), ["create aws"]);
    world.edit("new", json!({"metadata": {"finalizers": [FINALIZER]}}));
    assert_eq!(world.reconcile(), ["create new", "delete old"]);
}

#[test]
fn every_fault_names_its_object_and_holds_removals_but_not_installs() {
    let always = || by_policy("x", "Always");
    let bad_selector =
        json!({"deployment": {"seedSelector": {"matchExpressions": [{"key": "k", "operator": "Near"}]}}});
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        (
            vec![shoot("s", "a", "weave")],
            "no ControllerRegistration serves Network/weave, which Shoot garden-dev/s needs",
        ),
        (
            vec![shoot("s", "a", "").spec(json!({"provider": {"workers": [{"machine": 7}]}}))],
            "Shoot garden-dev/s is malformed: spec.provider.workers[0].machine: invalid type: integer `7`, expected an object",
        ),
        (
            vec![entry("e", "a", "b"), bucket("b", "other", "").spec(json!({"provider": "s3"}))],
            "BackupBucket b is malformed",
        ),
        (
            vec![entry("e", "a", "").spec(json!({"bucketName": 1}))],
            "BackupEntry garden-dev/e is malformed: spec.bucketName",
        ),
        (
            vec![installation("x", "a")],
            "ControllerInstallation x-on-a refers to ControllerRegistration x, which",
        ),
        (
            vec![always(), installation("x", "a").with(json!({"status": {"conditions": "fine"}}))],
            "ControllerInstallation x-on-a is malformed: status.conditions",
        ),
        (
            vec![always(), installation("x", "a").terminating(HOLD)],
            "ControllerInstallation x-on-a is wanted but",
        ),
        (
            vec![always().spec(bad_selector)],
            "ControllerRegistration x is malformed: spec.deployment.seedSelector",
        ),
        (
            vec![always().spec(json!({"resources": 1})), installation("x", "a")],
            "ControllerRegistration x is malformed",
        ),
        (vec![always().spec(json!({"deep": deep})), installation("x", "a")], "recursion limit exceeded"),
        (vec![by_policy("x", "always"), installation("x", "a")], "policy: \"always\" is not"),
        (
            vec![always().with(deployed_by("d"))],
            "ControllerRegistration x refers to ControllerDeployment d, which",
        ),
        (
            vec![always().with(deployed_by("d")), deployment("d", &[("Secret", "s")])],
            "refers to Secret garden/s, which",
        ),
        (
            vec![always().with(deployed_by("d")), deployment("d", &[("Pod", "p")])],
            "\"Pod\" is not Secret or ConfigMap",
        ),
        (
            vec![always().with(deployed_by("d")), deployment("d", &[]).with(json!({"resources": [{}]}))],
            "ControllerDeployment d is malformed: resources[0]: missing field `resourceRef`",
        ),
    ];
    for (objects, expected) in cases {
        let mut world = World::new(objects.into_iter().chain([
            seed("a"),
            registration("old", &[]),
            installation("old", "a"),
        ]));
        let faults = world.faults();
        assert!(matches!(&faults[..], [only] if only.contains(expected)), "{faults:?} is not {expected:?}");
        assert_eq!(world.reconcile(), ["create aws"], "{expected}");
    }
}

#[test]
fn a_malformed_registration_holds_only_what_it_could_have_asked_for() {
    let with = |old: Value| {
        let malformed = registration("x", &[]).spec(json!({"resources": 1}));
        World::new([seed("a"), malformed, old, installation("old", "a")]).reconcile()
    };
    assert_eq!(with(serving("Network", "old")), ["create aws", "delete old"]);
    assert_eq!(with(serving("Extension", "old")), ["create aws"]);
}

#[test]
fn an_object_that_cannot_be_placed_is_not_read_as_unscheduled() {
    let misplaced = json!({"seedName": ["a"]});
    assert!(serde_json::from_value::<Shoot>(shoot("s", "a", "").spec(misplaced.clone())).is_err());
    assert!(serde_json::from_value::<Shoot>(shoot("s", "a", "").with(json!({"status": misplaced}))).is_err());
    assert!(serde_json::from_value::<Backup>(bucket("b", "a", "s3").spec(misplaced)).is_err());
}

#[test]
fn null_reads_as_absent() {
    let mut shoot = shoot("s", "a", "");
    shoot["spec"]["dns"] = json!({"domain": null, "providers": null});
    shoot["spec"]["provider"]["workers"] =
        json!([{"cri": null, "controlPlane": null, "machine": {"image": null}}]);
    shoot["status"] = Value::Null;
    let mut world = World::new([seed("a")]);
    world.0.push(shoot);
    assert_eq!(world.faults(), NOTHING);
}

#[test]
fn an_update_drops_stale_references_and_keeps_what_a_garden_will_not_change() {
    let shoot_ref = json!({"name": "a", "namespace": "garden"});
    let stale = installation("aws", "a")
        .spec(json!({"deploymentRef": {"name": "d"}, "unknown": 1, "seedRef": {"uid": "u"}, "shootRef": shoot_ref}))
        .meta(json!({"labels": {"deployment-hash": "old", "team": "core"}}));
    let mut world = World::new([stale, seed("a")]);
    world.edit(
        "aws",
        json!({"metadata": {"annotations": {"security.gardener.cloud/pod-security-enforce": ""}}}),
    );
    assert_eq!(world.reconcile(), ["update aws"]);
    let current = |name| json!({"name": name, "resourceVersion": "1"});
    let (metadata, spec) = (&world.0[0]["metadata"], &world.0[0]["spec"]);
    assert_eq!(
        *spec,
        json!({"registrationRef": current("aws"), "seedRef": current("a"), "shootRef": shoot_ref})
    );
    let labels: Vec<_> = metadata["labels"].as_object().unwrap().keys().collect();
    assert_eq!(labels, ["registration-spec-hash", "seed-spec-hash", "team"]);
    assert_eq!(metadata["annotations"]["security.gardener.cloud/pod-security-enforce"], "");
}

#[test]
fn a_new_name_is_as_long_as_a_generated_one_and_differs_by_seed_and_attempt() {
    let name = |seed_name: &str, attempt| {
        let plan = World::new([seed(seed_name), by_policy(&"a".repeat(100), "Always")]).plan();
        let Write::Create(desired) = &plan.installs[0] else { panic!("{plan:?}") };
        desired.name(attempt)
    };
    assert_eq!(name("one", 0).len(), 63);
    assert_eq!(name("one", 0), name("one", 0));
    assert_ne!(name("one", 0), name("two", 0));
    assert_ne!(name("one", 0), name("one", 1));
}

#[test]
fn a_self_hosted_seed_leaves_to_the_shoot_what_that_needs() {
    let [seed, shoot] = self_hosted("calico");
    let plane = json!({"backup": {"provider": "s3"}, "exposure": {"extension": {}}});
    let shoots = json!({"shootRef": {"name": "root", "namespace": "garden"}});
    let mut world = World::new([
        seed.spec(json!({"extensions": [{"type": "own"}, {"type": "exposing"}]})),
        shoot.spec(json!({"provider": {"workers": [{"controlPlane": plane}]}})),
        bucket("for-both", "root", "s3"),
        bucket("of-the-shoot", "root", "gcs").spec(shoots.clone()),
        bucket("of-the-seed", "root", "abs"),
        entry("in-the-shoots-bucket", "root", "of-the-shoot").spec(shoots.clone()),
        entry("in-the-seeds-bucket", "root", "of-the-seed").spec(shoots),
        registration("abs", &["BackupBucket/abs", "BackupEntry/abs"]),
        registration("exposing", &["Extension/exposing", "SelfHostedShootExposure/aws"]),
        serving("Extension", "own"),
        by_policy("always", "Always"),
    ]);
    assert_eq!(world.faults(), NOTHING);
    let awaited = ["aws", "exposing"].map(|name| Notice::AwaitsShoot { registration: name.into() });
    assert_eq!(world.plan().notices, awaited);
    assert_eq!(world.reconcile(), ["create abs", "create own"]);
}

#[test]
fn a_self_hosted_seed_waits_for_what_the_shoot_installs_by_a_policy() {
    for policy in ["Always", "AlwaysExceptNoShoots"] {
        let [seed, shoot] = self_hosted("calico");
        let mut world = World::new([
            seed.spec(json!({"extensions": [{"type": "own"}]})),
            shoot,
            serving("Extension", "own").spec(json!({"deployment": {"policy": policy}})),
        ]);
        assert!(
            world.plan().notices.contains(&Notice::AwaitsShoot { registration: "own".into() }),
            "{policy}"
        );
        assert!(!world.reconcile().contains(&"create own".to_owned()), "{policy}");
    }
}

#[test]
fn on_a_self_hosted_seed_ownership_decides_what_is_written() {
    let seeds = |name| {
        let named = json!({"seedRef": {"name": "root"}});
        shoots_installation(name).spec(named).meta(json!({"labels": {"seed-ref-name": "root"}}))
    };
    let shared = |name| seeds(name).meta(json!({"labels": null}));
    let reconciles = |installation: Value| {
        let registered =
            [serving("Network", "calico"), serving("Extension", "own"), registration("idle", &[])];
        let [seed, shoot] = self_hosted("calico");
        let mut world = World::new(registered.into_iter().chain([seed, shoot]));
        if installation["spec"]["registrationRef"]["name"] == "own" {
            world.edit("root", json!({"spec": {"extensions": [{"type": "own"}]}}));
        }
        world.0.push(installation);
        [world.reconcile(), world.reconcile(), world.reconcile()].concat()
    };
    assert_eq!(reconciles(seeds("aws")), ["hand-over aws"]);
    assert_eq!(reconciles(seeds("calico")), ["hand-over calico", "unshare calico"]);
    assert_eq!(reconciles(seeds("own")), ["update own"]);
    assert_eq!(reconciles(seeds("own").spec(json!({"seedRef": {"name": "other"}}))), NOTHING);
    assert_eq!(reconciles(seeds("idle")), ["delete idle"]);
    assert_eq!(reconciles(seeds("idle").required()), ["update idle"]);
    assert_eq!(reconciles(shoots_installation("own")), ["share own"]);
    assert_eq!(reconciles(shoots_installation("idle")), NOTHING);
    assert_eq!(reconciles(shared("idle").required()), ["unshare idle"]);
    assert_eq!(reconciles(shared("idle").terminating(HOLD)), NOTHING);
}
