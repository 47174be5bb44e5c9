//! The conformance cases, and the worked example of the docs.

use anyhow::{Context, Result, ensure};
use levee_sandbox::until;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    fixtures::seed,
    garden::{Garden, logged, reconciles, writes},
    objects::{INSTALLATION, name, text},
};
use crate::support::conformance;

#[derive(Deserialize)]
struct Case {
    name: String,
    given: Vec<Value>,
    expect: Expected,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    installations: Vec<Installed>,
    kept: Vec<Named>,
    gone: Vec<Named>,
    details: Vec<Details>,
    finalizers: Vec<Finalizer>,
    failing: Vec<Failing>,
}

#[derive(Deserialize)]
struct Installed {
    registration: String,
    seed: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    kind: String,
    name: String,
}

#[derive(Deserialize)]
struct Finalizer {
    #[serde(flatten)]
    object: Named,
    finalizer: String,
    present: bool,
}

#[derive(Deserialize)]
struct Failing {
    seed: String,
    about: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Details {
    registration: String,
    seed: Option<String>,
    name_prefix: String,
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
    spec: Map<String, Value>,
    absent_labels: Vec<String>,
    absent_annotations: Vec<String>,
    absent_spec: Vec<String>,
    terminating: Option<bool>,
    current_versions: Vec<String>,
}

impl Named {
    async fn find(&self, garden: &Garden) -> Option<Value> {
        garden.list(&self.kind).await.into_iter().find(|object| name(object) == self.name)
    }
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (_, Value::Object(members)) => members.iter().all(|(key, member)| includes(&actual[key], member)),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| includes(a, e))
        }
        _ => actual == expected,
    }
}

impl Details {
    async fn check(&self, garden: &Garden) -> Result<()> {
        let is_it = |it: &Value| {
            it["spec"]["registrationRef"]["name"] == self.registration
                && it["spec"]["seedRef"]["name"] == json!(self.seed)
        };
        let it = garden.list(INSTALLATION).await.into_iter().find(is_it).context("no such installation")?;
        ensure!(name(&it).starts_with(&self.name_prefix), "{it}");
        let terminating = it["metadata"]["deletionTimestamp"].is_string();
        ensure!(self.terminating.is_none_or(|expected| expected == terminating), "{it}");
        for (actual, present, absent) in [
            (&it["metadata"]["labels"], &self.labels, &self.absent_labels),
            (&it["metadata"]["annotations"], &self.annotations, &self.absent_annotations),
            (&it["spec"], &self.spec, &self.absent_spec),
        ] {
            ensure!(includes(actual, &json!(present)), "{actual} lacks {}", json!(present));
            ensure!(absent.iter().all(|key| actual.get(key).is_none()), "{actual} has one of {absent:?}");
        }
        for field in &self.current_versions {
            let references = &it["spec"][field];
            for reference in references.as_array().map_or(std::slice::from_ref(references), Vec::as_slice) {
                let kind = match field.as_str() {
                    "registrationRef" => "ControllerRegistration",
                    "deploymentRef" => "ControllerDeployment",
                    "seedRef" => "Seed",
                    "shootRef" => "Shoot",
                    _ => text(&reference["kind"]),
                };
                let target =
                    garden.get(&json!({"kind": kind, "metadata": reference})).await.context("no target")?;
                ensure!(
                    target["metadata"]["resourceVersion"] == reference["resourceVersion"],
                    "{field} is old"
                );
            }
        }
        Ok(())
    }
}

impl Expected {
    /// `uids` are those that the objects to be kept had at first.
    async fn check(&self, garden: &Garden, uids: &[Value]) -> Result<bool> {
        let pair = |it: &Installed| (it.registration.clone(), it.seed.clone().unwrap_or_default());
        let mut expected: Vec<_> = self.installations.iter().map(pair).collect();
        expected.sort();
        let installed = garden.installed().await;
        ensure!(installed == expected, "installed {installed:?}, not {expected:?}");
        for (kept, uid) in self.kept.iter().zip(uids) {
            let metadata = &kept.find(garden).await.unwrap_or_default()["metadata"];
            ensure!(
                metadata["uid"] == *uid && metadata["deletionTimestamp"].is_null(),
                "{} is lost",
                kept.name
            );
        }
        for gone in &self.gone {
            ensure!(gone.find(garden).await.is_none(), "{} is still there", gone.name);
        }
        for details in &self.details {
            details.check(garden).await.with_context(|| details.registration.clone())?;
        }
        for Finalizer { object, finalizer, present } in &self.finalizers {
            let found = object.find(garden).await.with_context(|| format!("{} is gone", object.name))?;
            let has =
                found["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&json!(finalizer)));
            ensure!(has == *present, "{found}");
        }
        // Until then the garden is not settled, even if the case does not ask about them.
        for object in [garden.list("Seed").await, garden.list("ControllerRegistration").await].concat() {
            ensure!(object["metadata"]["finalizers"].is_array(), "{} has no finalizer", name(&object));
        }
        Ok(true)
    }
}

/// The expected state must be reached, and a new levee must then find nothing to write.
async fn run(Case { name: case, given, expect }: Case) {
    let garden = Garden::with(&given).await;
    let mut uids = Vec::new();
    for kept in &expect.kept {
        uids.push(kept.find(&garden).await.unwrap()["metadata"]["uid"].clone());
    }
    let levee = garden.start().await;
    until(&case, async || expect.check(&garden, &uids).await).await.unwrap();

    let levee = garden.settle(levee).await;
    expect.check(&garden, &uids).await.context(case.clone()).unwrap();
    for seed in garden.list("Seed").await {
        let failing = expect.failing.iter().find(|failing| failing.seed == name(&seed));
        assert_eq!(reconciles(&levee, name(&seed))[0], failing.is_none(), "{case}: {}", name(&seed));
        if let Some(Failing { seed, about }) = failing {
            let says_why = |line: &Value| line["key"] == *seed && text(&line["error"]).contains(about);
            until(about, async || Ok(logged(&levee, "reconcile failed; retrying").iter().any(says_why)))
                .await
                .unwrap();
        }
    }
    assert_eq!(garden.proxy.count(writes().path("/status")), 0, "{case}");
}

#[tokio::test]
#[ignore = "needs LEVEE_CONFORMANCE_DIR"]
async fn every_conformance_case_settles_as_expected() {
    for case in conformance::cases::<Value>("extensions") {
        run(serde_json::from_value(case).unwrap()).await;
    }
}

#[tokio::test]
async fn the_documented_example_works() {
    let garden = Garden::with(&[]).await;
    let _levee = garden.start().await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/examples/extensions.yaml");
    garden.sandbox.kubectl_ok(["apply", "-f", example]).await.unwrap();
    garden.expect("eu-1", &["monitoring", "net-calico", "provider-aws"]).await;
    let page = include_str!("../../../docs/extensions.md");
    let table = garden.sandbox.kubectl_ok(["get", "controllerinstallations"]).await.unwrap();
    for row in table.lines() {
        let (without_age, _) = row.rsplit_once(' ').unwrap();
        assert!(page.contains(without_age), "the docs lack {row:?} of\n{table}");
    }

    let switch_to = async |network: &str| {
        let patch = json!({"spec": {"networking": {"type": network}}}).to_string();
        let command = ["-n", "garden-shop", "patch", "shoot", "web", "--type=merge", "-p", &patch];
        assert!(page.contains(&format!("kubectl {} '{patch}'", command[..7].join(" "))));
        garden.sandbox.kubectl_ok(command).await.unwrap();
    };
    switch_to("weave").await;
    let note = "no ControllerRegistration serves Network/weave, which Shoot garden-shop/web needs";
    assert!(page.contains(note));
    garden.expect_event(&seed("eu-1"), "UnservedType", note).await;
    assert_eq!(garden.on("eu-1").await, ["monitoring", "net-calico", "provider-aws"]);
    switch_to("cilium").await;
    garden.expect("eu-1", &["monitoring", "net-cilium", "provider-aws"]).await;
}
