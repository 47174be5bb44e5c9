//! Seeded namespaces, and what a slip may do to them. The expectations come from the drawn model, not from the index.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{from_value, json};

use super::{
    io::{Act, Call, Reply},
    *,
};
use crate::budgets::{
    api::{Owner, OwnerName},
    count::namespace::Namespace,
    index::{kinds::STATEFUL_SETS, workload::WorkloadObject},
};

const NOW: i64 = 1_800_000_000;
const HOUR: i64 = 3600;

/// A StatefulSet with the claim template `data`.
#[derive(Clone, Debug)]
struct App {
    name: String,
    /// Apps of one family are behind one Service.
    family: usize,
    age: i64,
    replicas: u32,
    available: u32,
    /// For how long its other pods have had no node.
    stranded_for: i64,
    is_owned: bool,
    keep: Option<bool>,
}

impl App {
    fn draw(name: String, dice: &mut Rng) -> Self {
        let replicas = dice.u32(..4);
        Self {
            name,
            family: dice.usize(..3),
            age: [1, 23, 24, 48, 48, 72][dice.usize(..6)] * HOUR,
            replicas,
            available: dice.u32(..=replicas),
            stranded_for: [599, 600][dice.usize(..2)],
            is_owned: dice.u8(..6) == 0,
            keep: [Some(true), Some(false)].get(dice.usize(..10)).copied().flatten(),
        }
    }

    fn is_old_and_live(&self) -> bool {
        self.age >= 24 * HOUR && self.available > 0
    }

    fn is_kept(&self, namespace_lets_go: bool) -> bool {
        self.keep.unwrap_or(self.is_old_and_live() && !self.is_owned && !namespace_lets_go)
    }
}

struct Shop {
    apps: Vec<App>,
    lets_go: bool,
    namespaces: BTreeMap<String, Namespace>,
    policies: Vec<Policy>,
}

fn time(seconds_ago: i64) -> Timestamp {
    Timestamp::from_second(NOW - seconds_ago).unwrap()
}

fn selector(family: usize) -> BTreeMap<String, String> {
    [("family".to_owned(), family.to_string())].into()
}

impl Shop {
    fn draw(seed: u64, mode: &str) -> Self {
        let mut dice = Rng::with_seed(seed);
        let apps =
            Vec::from_iter((0..dice.usize(1..5)).map(|number| App::draw(format!("db-{number}"), &mut dice)));
        let mut namespace = Namespace::new("shop");
        for app in &apps {
            let owner = |kind: &str, name: &str| {
                let version = if kind == "Database" { "example.com/v1" } else { "apps/v1" };
                json!([{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true}])
            };
            let set = json!({
                "metadata": {
                    "uid": app.name, "creationTimestamp": time(app.age),
                    "ownerReferences": app.is_owned.then(|| owner("Database", "operator")),
                    "annotations": app.keep.map(|keep| json!({"levee.dev/keep": if keep { " True" } else { "FALSE" }})),
                },
                "spec": {
                    "replicas": app.replicas, "template": {"metadata": {"labels": selector(app.family)}},
                    "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
                },
            });
            let set = from_value::<WorkloadObject>(set).unwrap().reduce(STATEFUL_SETS);
            namespace.set_workload(&OwnerName::of(STATEFUL_SETS, &app.name), Some(set));
            for ordinal in 0..app.replicas {
                let name = format!("{}-{ordinal}", app.name);
                let mut pod = json!({"metadata": {
                    "name": name, "labels": selector(app.family), "ownerReferences": owner("StatefulSet", &app.name),
                    "creationTimestamp": time(app.stranded_for),
                }});
                if ordinal < app.available {
                    pod["spec"] = json!({"nodeName": "n"});
                    pod["status"] =
                        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                }
                namespace.set_pod(&name, Some(from_value(pod).unwrap()));
            }
        }
        let annotations = json!({"levee.dev/mode": mode, "levee.dev/exempt-users": "janitor"});
        let spec = json!({"keepAfter": "24H", "template": {"metadata": {"annotations": annotations}, "spec": {"maxUnavailable": 1}}});
        let policy =
            Policy::new(&from_value(json!({"metadata": {"name": "default"}, "spec": spec})).unwrap());
        Self {
            apps,
            lets_go: dice.u8(..8) == 0,
            namespaces: [("shop".to_owned(), namespace)].into(),
            policies: vec![policy],
        }
    }

    /// Only families 0 and 1 have a Service.
    fn loss(&self, slip: &Slip) -> Option<Loss> {
        let now = Now { steady: Duration::ZERO, wall: time(0) };
        let (skipped, served, mut reads) = Default::default();
        let world = World {
            namespaces: &self.namespaces,
            skipped: &skipped,
            policies: &self.policies,
            served: &served,
            now,
        };
        for _ in 0..10 {
            let reply = match rules::judge(slip, &world, &reads) {
                Ok(loss) => return loss,
                Err(Call::IsLetGo(namespace, None)) => Reply::IsLetGo(namespace, None, self.lets_go),
                Err(Call::IsLetGo(namespace, workload)) => Reply::IsLetGo(namespace, workload, false),
                Err(Call::ServiceSelectors(_)) => {
                    Reply::ServiceSelectors(vec![selector(0), selector(1), BTreeMap::new()])
                }
                Err(Call::CountBoundClaims(_)) => Reply::BoundClaims(0),
            };
            reads.add(reply).unwrap();
        }
        panic!("the reads do not end");
    }

    fn refuses(&self, slip: &Slip) -> bool {
        self.loss(slip).is_some()
    }

    fn is_renamed(&self, app: &App) -> bool {
        let younger = self.apps.iter().filter(|other| other.family == app.family && other.age < app.age);
        app.keep.is_none()
            && app.family < 2
            && younger.map(|other| other.available).sum::<u32>() >= app.available
    }

    /// Each request that could hurt, with whether it has to be refused.
    fn slips(&self) -> Vec<(Slip, bool)> {
        let slip = |object: Owner, act, keep| Slip {
            namespace: "shop".into(),
            object,
            act,
            caller: "ann".into(),
            keep,
            protection: None,
        };
        let core = |kind, name: &str| Owner::new("v1", kind, name, "other");
        let mut slips = Vec::new();
        for app in &self.apps {
            let (set, is_kept) =
                (Owner::new("apps/v1", "StatefulSet", &app.name, &app.name), app.is_kept(self.lets_go));
            let delete = |orphans_pods| Act::DeleteWorkload { replicas: app.replicas, orphans_pods };
            slips.push((slip(set.clone(), delete(false), app.keep), is_kept && !self.is_renamed(app)));
            slips.push((slip(set.clone(), Act::ScaleToZero, None), is_kept && !self.is_renamed(app)));
            slips.push((slip(set, delete(true), app.keep), false));
            for ordinal in 0..4 {
                let is_needed = ordinal < app.available || (ordinal < app.replicas && app.stranded_for < 600);
                let claim = core("PersistentVolumeClaim", &format!("data-{}-{ordinal}", app.name));
                slips.push((slip(claim, Act::DeleteClaim, None), is_kept && is_needed));
            }
        }
        for family in 0..3 {
            let is_used = self.apps.iter().any(|app| app.family == family && app.is_kept(self.lets_go));
            slips.push((
                slip(core("Service", "db"), Act::DeleteService { selector: selector(family) }, None),
                is_used,
            ));
        }
        let has_operators =
            self.apps.iter().any(|app| app.is_owned && app.keep != Some(false) && app.is_old_and_live());
        let has_kept = has_operators || self.apps.iter().any(|app| app.is_kept(false));
        slips.push((
            slip(core("Namespace", "shop"), Act::DeleteNamespace, self.lets_go.then_some(false)),
            has_kept && !self.lets_go,
        ));
        for (kind, is_refused) in [("Database", has_operators && !self.lets_go), ("Other", false)] {
            let act = Act::DeleteCrd(Owner::new("example.com/v1", kind, "", "").name);
            slips.push((Slip { namespace: String::new(), ..slip(core("Crd", "a"), act, None) }, is_refused));
        }
        slips
    }
}

#[test]
fn just_what_a_running_application_needs_is_refused() {
    let mut refused = 0;
    for seed in 0..300 {
        let (shop, audited) = (Shop::draw(seed, "enforce"), Shop::draw(seed, "audit"));
        for (slip, is_refused) in shop.slips() {
            assert_eq!(
                shop.loss(&slip).map(|loss| loss.audit),
                is_refused.then_some(false),
                "{slip:?} among {:#?}",
                shop.apps
            );
            assert_eq!(audited.loss(&slip).map(|loss| loss.audit), is_refused.then_some(true), "seed {seed}");
            assert!(!shop.refuses(&Slip { keep: Some(false), ..slip.clone() }), "seed {seed}");
            for caller in ["janitor", "system:serviceaccount:kube-system:statefulset-controller"] {
                let protection = Some("Always".to_owned());
                assert!(
                    !shop.refuses(&Slip { caller: caller.into(), protection, ..slip.clone() }),
                    "seed {seed}"
                );
            }
            refused += usize::from(is_refused);
        }
    }
    assert!(refused > 500, "{refused}");
}

#[test]
fn old_workloads_behind_one_service_never_all_pass_as_replaced() {
    let mut renames = 0;
    for seed in 0..1000 {
        let shop = Shop::draw(seed, "enforce");
        for family in 0..2 {
            let serving =
                Vec::from_iter(shop.apps.iter().filter(|app| app.family == family && app.available > 0));
            if serving.len() < 2 || !serving.iter().all(|app| app.is_kept(shop.lets_go)) {
                continue;
            }
            let is_theirs = |slip: &Slip| {
                slip.act == Act::ScaleToZero && serving.iter().any(|app| *app.name == *slip.object.uid)
            };
            let staying =
                shop.slips().iter().filter(|(slip, _)| is_theirs(slip) && shop.refuses(slip)).count();
            assert!(staying > 0, "seed {seed}");
            renames += serving.len() - staying;
        }
    }
    assert!(renames > 5, "{renames}");
}
