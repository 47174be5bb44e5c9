//! Seeded random applications on a real cluster. `explain` must agree with the API server's dry
//! runs, and `drain-check` with what `kubectl drain` then does. `LEVEE_SEED` draws other ones.

use std::{collections::BTreeSet, process::Stdio};

use anyhow::ensure;
use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use levee_sandbox::{Sandbox, fixtures, kubelet::READY, levee::install_crds, until};
use serde_json::{Value, json};

use super::{levee, pdb, pdb_counts, zonal_volume};
use crate::{
    budgets::world::{self, Space, max_unavailable, min_available, outcome, with},
    support::LEVEE,
};

const APPS: usize = 24;
const DRAINED: &str = "node-0";

#[derive(Debug)]
struct App {
    /// Also that of its namespace.
    name: String,
    kind: &'static str,
    replicas: usize,
    tie: Option<Tie>,
    /// One pod that the drain does not touch is not Ready, if there is such a pod.
    ailing: bool,
    /// Spec and annotations.
    budgets: Vec<(Value, Value)>,
    pdbs: Vec<Value>,
}

/// What keeps some or all of an application's pods from moving off the drained node.
#[derive(Clone, Copy, Debug)]
enum Tie {
    Selector,
    Volume,
    /// The other node has the resources for one of its pods.
    Resources,
}

impl App {
    fn draw(index: usize, rng: &mut Rng) -> Self {
        let name = format!("app-{index}");
        let kind = rng.choice(["Deployment", "Deployment", "StatefulSet", "StatefulSet", "Pod"]).unwrap();
        let replicas = rng.usize(2..=5);
        let (budgets, pdbs) =
            rng.choice([(1, 0), (1, 0), (1, 0), (2, 0), (0, 1), (0, 1), (1, 1), (0, 2)]).unwrap();
        // A PDB knows evicted pods by name, and can hold a namesake against itself for two minutes.
        let kind = if pdbs > 0 && kind == "StatefulSet" { "Deployment" } else { kind };
        let limit = |rng: &mut Rng| match rng.u8(..8) {
            0 => max_unavailable(&name, rng.usize(0..=2)),
            1 => max_unavailable(&name, "34%"),
            2 => min_available(&name, "50%"),
            3 => min_available(&name, replicas),
            4 => min_available(&name, replicas - 1),
            _ => max_unavailable(&name, 1),
        };
        let budget = |rng: &mut Rng| {
            let target = json!({"apiVersion": "apps/v1", "kind": kind, "name": name});
            let (spec, annotations) = match rng.u8(..9) {
                0 if kind != "Pod" => (json!({"selector": null, "targetRef": target}), json!({})),
                1 => (json!({"protectOperations": ["DELETE"]}), json!({})),
                2 => (json!({}), json!({"levee.dev/mode": "audit"})),
                3 | 4 => (json!({}), json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"})),
                5 => (json!({}), json!({"levee.dev/unready-pods": "if-healthy"})),
                _ => (json!({}), json!({})),
            };
            (with(limit(rng), spec), annotations)
        };
        let budgets = (0..budgets).map(|_| budget(rng)).collect();
        let pdbs = (0..pdbs).map(|_| limit(rng)).collect();
        // Every third is a Deployment that can leave a node only by surges.
        let surging = (min_available(&name, replicas), json!({"levee.dev/surge": "true"}));
        let (kind, budgets) = if index % 3 == 2 { ("Deployment", vec![surging]) } else { (kind, budgets) };
        let tie = match (rng.u8(..6), index % 4) {
            (_, 0) => Some(Tie::Volume),
            (_, 1) => Some(Tie::Resources),
            (0 | 1, _) => Some(Tie::Selector),
            _ => None,
        };
        Self { kind, replicas, tie, ailing: rng.u8(..5) < 2, budgets, pdbs, name }
    }

    async fn create(&self, sandbox: &Sandbox) -> Space {
        let (name, space) = (&self.name, Space::new(sandbox, &self.name).await);
        let spec = match self.tie {
            None => json!({}),
            Some(Tie::Selector) => json!({"nodeSelector": {"kubernetes.io/hostname": DRAINED}}),
            Some(Tie::Volume) => zonal_volume(&space, "zone-a").await,
            Some(Tie::Resources) => {
                let (resource, nodes) = (format!("example.com/{name}"), Api::<Node>::all(sandbox.client()));
                for (node, pods) in [(DRAINED, self.replicas), ("node-1", 1)] {
                    let room = json!({&resource: pods.to_string()});
                    let status = Patch::Merge(json!({"status": {"capacity": room, "allocatable": room}}));
                    nodes.patch_status(node, &PatchParams::default(), &status).await.unwrap();
                }
                let resources = json!({"limits": {resource: "1"}});
                json!({"containers": [{"name": fixtures::CONTAINER, "image": fixtures::IMAGE, "resources": resources}]})
            }
        };
        let template = json!({"spec": {"template": {"spec": spec}}});
        let objects = match self.kind {
            "Deployment" => vec![with(fixtures::deployment(name, self.replicas as i32), template)],
            "StatefulSet" => vec![with(fixtures::stateful_set(name, self.replicas as i32), template)],
            _ => (0..self.replicas)
                .map(|n| with(fixtures::pod(&format!("p{n}"), name), json!({"spec": spec})))
                .collect(),
        };
        for object in objects {
            space.create(object).await;
        }
        space.ready(name, self.replicas).await;
        let pods = space.pods().list(&ListParams::default()).await.unwrap();
        let ailing = pods.iter().find(|pod| self.ailing && !is_drained(pod));
        if let Some(pod) = ailing {
            space.annotate(&pod.name_any(), READY, Some("false")).await;
        }
        let healthy = space.ready(name, self.replicas - usize::from(ailing.is_some())).await.len();
        for (index, (spec, annotations)) in self.budgets.iter().enumerate() {
            space.annotated_budget(&format!("b{index}"), spec.clone(), annotations.clone()).await;
            space.status_where(&format!("b{index}"), |status| status["currentAvailable"] == healthy).await;
        }
        for (index, spec) in self.pdbs.iter().enumerate() {
            space.create(pdb(&format!("pdb{index}"), spec.clone())).await;
            pdb_counts(&space, &format!("pdb{index}"), healthy).await;
        }
        space
    }
}

fn is_drained(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(DRAINED)
}

/// Compares the three answers for every pod, and returns them.
async fn explain_agrees(app: &App, space: &Space) -> Vec<[bool; 3]> {
    let mut verdicts = Vec::new();
    for pod in space.pods().list(&ListParams::default()).await.unwrap().iter().map(Pod::name_any) {
        let image = json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": "other"}]}});
        let real = [
            space.could_evict(&pod).await,
            outcome(space.pods().delete(&pod, &DeleteParams::default().dry_run()).await),
            outcome(
                space.pods().patch(&pod, &PatchParams::default().dry_run(), &Patch::Strategic(image)).await,
            ),
        ];
        let explained = levee(&space.sandbox, &format!("explain {pod} -n {} -o json", app.name)).await.json();
        for (operation, real) in ["evict", "delete", "restart"].into_iter().zip(&real) {
            let answer = &explained[operation];
            assert_eq!(answer["allowed"], real.is_ok(), "{operation} {pod} of {app:?}: {real:?}, {answer}");
            if let Some((_, words)) =
                real.as_ref().err().and_then(|s| s.message.split_once("denied the request: "))
                && words.starts_with("disruption budget")
            {
                let refusals = answer["refusals"].as_array().unwrap();
                assert!(refusals.iter().any(|refused| refused["message"] == words), "{words}: {answer}");
            }
        }
        verdicts.push(real.map(|outcome| outcome.is_ok()));
    }
    verdicts
}

/// Waits until a drain can do no more in `space`, and has left exactly `expected` pods.
async fn drain_leaves(app: &App, space: &Space, expected: usize) {
    let at_rest = async || {
        let pods = space.pods().list(&ListParams::default()).await?.items;
        let left: Vec<_> = pods.iter().filter(|pod| is_drained(pod)).map(Pod::name_any).collect();
        ensure!(left.len() == expected, "{left:?} are left, not {expected} pods, of {app:?}");
        // Everything that can come back has, and has been counted, so a refusal now is for good.
        let has_no_node = |pod: &Pod| json!(pod.status)["conditions"][0]["reason"] == "Unschedulable";
        let is_starting = |pod: &Pod| {
            !fixtures::is_ready(pod) && !pod.annotations().contains_key(READY) && !has_no_node(pod)
        };
        ensure!(app.kind == "Pod" || pods.len() == app.replicas, "a replacement is missing in {app:?}");
        ensure!(!pods.iter().any(is_starting), "a replacement is starting in {app:?}");
        let healthy = pods.iter().filter(|pod| fixtures::is_ready(pod)).count();
        for index in 0..app.pdbs.len() {
            let stored = space.api("policy/v1", "PodDisruptionBudget").get(&format!("pdb{index}")).await?;
            ensure!(
                stored.data["status"]["currentHealthy"] == healthy,
                "a PDB is behind in {app:?}: {}",
                stored.data
            );
        }
        for index in 0..app.budgets.len() {
            ensure!(
                space.status(&format!("b{index}")).await["currentAvailable"] == healthy,
                "a budget is behind in {app:?}"
            );
        }
        for pod in &left {
            ensure!(space.could_evict(pod).await.is_err(), "{pod} of {app:?} can still go");
        }
        Ok(true)
    };
    until("the drain to come to rest", at_rest).await.unwrap();
}

#[tokio::test]
async fn explain_and_drain_check_foretell_what_really_happens() {
    let seed = std::env::var("LEVEE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let apps: Vec<_> = (0..APPS).map(|index| App::draw(index, &mut rng)).collect();
    let sandbox = Sandbox::builder().nodes(2).start().await.unwrap();
    install_crds(&sandbox, LEVEE, "budgets").await.unwrap();
    // An eviction that loses the race for a PDB holds its place in a budget for this long.
    let _levee = world::levee(&sandbox)
        .args(["--delete-lapse", "8s", "--surge-timeout", "15s"])
        .start()
        .await
        .unwrap();
    let spaces = join_all(apps.iter().map(|app| app.create(&sandbox))).await;
    let worlds = || apps.iter().zip(&spaces);

    let verdicts =
        stream::iter(worlds()).map(|(app, space)| explain_agrees(app, space)).buffered(3).concat().await;
    for operation in 0..3 {
        let seen = BTreeSet::from_iter(verdicts.iter().map(|verdict| verdict[operation]));
        assert_eq!(seen.len(), 2, "too dull a world: every verdict is {seen:?}");
    }

    let checked = levee(&sandbox, &format!("drain-check {DRAINED} -o json")).await;
    let forecast = checked.json();
    let pods = forecast["pods"].as_array().unwrap();
    let fates = BTreeSet::from_iter(pods.iter().map(|pod| pod["fate"].as_str().unwrap()));
    assert!(fates.is_superset(&["now", "waits", "never"].into()), "too dull a world: {fates:?}");
    for words in [
        "can reach its volumes",
        "has the resources",
        "once a surge has replaced it",
        "a surge makes no room",
    ] {
        let names_it =
            |pod: &Value| [&pod["reason"], &pod["warnings"]].iter().any(|t| t.to_string().contains(words));
        assert!(pods.iter().any(names_it), "too dull a world: nothing says {words:?}");
    }
    assert_eq!(checked.code, 3);
    let left = |app: &App| {
        let is_left = |pod: &&Value| pod["fate"] == "never" || pod["fate"] == "stuck";
        pods.iter().filter(|pod| pod["namespace"] == app.name).filter(is_left).count()
    };
    let drain = |finishing: bool| {
        let names: Vec<_> =
            apps.iter().filter(|app| (left(app) == 0) == finishing).map(|app| &*app.name).collect();
        let mut drain = sandbox.kubectl(["drain", DRAINED, "--timeout=180s"]);
        drain.args(forecast["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()));
        drain.arg(format!("--pod-selector=app in ({})", names.join(",")));
        drain
    };
    let _endless = drain(false).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let finished = drain(true).output().await.unwrap();
    assert!(finished.status.success(), "{}", String::from_utf8_lossy(&finished.stderr));
    for (app, space) in worlds() {
        drain_leaves(app, space, left(app)).await;
    }
}
