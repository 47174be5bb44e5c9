//! What annotations on workloads change, and who is told when they change nothing.

use super::*;
use crate::budgets::policies::Comparison;

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

impl Cluster {
    /// Each as the workload's name and the message.
    pub fn complaints(&self) -> Vec<String> {
        self.plan().complaints.iter().map(|it| format!("{}: {}", it.workload.name.name, it.message)).collect()
    }

    fn guarded_less(&mut self) -> Vec<String> {
        let found =
            Comparison::of(&mut self.namespace, &View::complete(Now::default(), None), &self.policies);
        found.guarded_less.iter().map(|it| format!("{}: {}", it.workload.name.name, it.message)).collect()
    }
}

#[test]
fn an_annotation_changes_just_its_setting_and_a_bad_one_nothing() {
    let settings =
        json!({"levee.dev/surge": "true", "levee.dev/deadline": "30m", "levee.dev/min-ready": "5s"});
    let mut cluster = Cluster::new(json!({"template": annotated(settings)}));
    let own = json!({
        "Levee.dev/Max-Unavailable": " 50 % ", "levee.dev/deadline": "None", "levee.dev/min-ready": "a while",
        "levee.dev/maxSurge": "1", "levee.dev/keep": "true",
    });
    cluster.workload(DEPLOYMENTS, "web", 4, annotated(own));
    cluster.settle();
    let budget = cluster.budget("web-deployment");
    let expected = json!({
        "levee.dev/surge": "true", "levee.dev/min-ready": "5s", "levee.dev/rollouts": "careful",
        "levee.dev/when-down": "admit", "levee.dev/forced-drains": "admit",
    });
    assert_eq!(
        (&budget["spec"]["maxUnavailable"], &budget["metadata"]["annotations"]),
        (&json!("50%"), &expected)
    );
    let [unknown, garbled] = &cluster.complaints()[..] else { panic!("{:?}", cluster.complaints()) };
    assert!(
        unknown.starts_with("web: annotation levee.dev/maxsurge is ignored: levee accepts only"),
        "{unknown}"
    );
    assert!(garbled.starts_with("web: annotation levee.dev/min-ready is ignored"), "{garbled}");
}

#[test]
fn workloads_that_share_a_budget_must_agree_but_their_freezes_add_up() {
    let mut cluster = Cluster::new(json!({"groupByLabel": "ring"}));
    for (name, limit, day) in [("a", "2", 1), ("b", "3", 2)] {
        let freeze = format!("2027-01-0{day}/2027-01-0{day} UTC");
        let own = json!({"levee.dev/max-unavailable": limit, "levee.dev/freeze": freeze, "levee.dev/min-ready": if day == 1 { "60s" } else { "1m" }});
        let ring = json!({"spec": {"template": {"metadata": {"labels": {"ring": "x"}}}}});
        cluster.workload(DEPLOYMENTS, name, 4, merged(annotated(own), &ring));
    }
    cluster.settle();
    let budget = cluster.budget("ring-x-group");
    let annotations = &budget["metadata"]["annotations"];
    assert_eq!(budget["spec"]["maxUnavailable"], "25%");
    assert_eq!(annotations["levee.dev/min-ready"], "60s");
    assert_eq!(annotations["levee.dev/freeze"], "2027-01-01/2027-01-01 UTC; 2027-01-02/2027-01-02 UTC");
    assert!(cluster.complaints().len() == 2 && cluster.complaints().iter().all(|it| it.contains("disagree")));
}

#[test]
fn each_way_to_be_guarded_less_is_named_and_no_way_to_be_guarded_more() {
    let mut cluster = Cluster::new(json!({"template": annotated(json!({"levee.dev/min-ready": "5s"}))}));
    for name in ["audited", "loose", "partial", "plain", "strict", "unsettled"] {
        cluster.deployment(name, 4);
    }
    cluster.workload(DEPLOYMENTS, "annotated", 4, annotated(json!({"levee.dev/max-unavailable": "2"})));
    cluster.write("audited", annotated(json!({"levee.dev/mode": "audit"})));
    cluster.pdb("loose", json!({"spec": {"maxUnavailable": "100%"}}));
    cluster.write("partial", json!({"spec": {"protectOperations": ["EVICT"]}}));
    cluster.pdb("strict", json!({"spec": {"maxUnavailable": 0}}));
    cluster.write("unsettled", json!({"spec": {"maxUnavailable": 1}}));
    cluster.settle();
    let found = Vec::from_iter(
        cluster.guarded_less().iter().map(|it| it.split(", unlike").next().unwrap().to_owned()),
    );
    let expected = [
        "annotated: maxUnavailable: 2 lets 2 of 4 pods go at once",
        "audited: its budget is in audit mode",
        "loose: maxUnavailable: 100% lets 4 of 4 pods go at once",
        "partial: its budget does not guard DELETE",
        "unsettled: its budget has less of levee.dev/min-ready, or none",
    ];
    assert_eq!(found, expected);
}

#[test]
fn two_workloads_whose_names_have_one_digest_get_a_budget_each_and_keep_it() {
    // The digest has 32 bits, so a pair is found among some 100,000 names.
    let (mut seen, mut dice) = (BTreeMap::new(), fastrand::Rng::with_seed(0));
    let pair = loop {
        let name = format!("{}-{:x}", "long".repeat(10), dice.u64(..));
        if let Some(other) =
            seen.insert(crate::budgets::api::digest([&*name, "Deployment", "apps"]), name.clone())
        {
            break [other.clone().max(name.clone()), other.min(name)];
        }
    };
    let mut cluster = Cluster::new(json!({}));
    let targets = |cluster: &Cluster| {
        BTreeMap::from_iter(
            cluster
                .budgets
                .iter()
                .map(|(name, it)| (it["spec"]["targetRef"]["name"].to_string(), name.clone())),
        )
    };
    cluster.deployment(&pair[0], 2);
    cluster.settle();
    let first = targets(&cluster);
    cluster.deployment(&pair[1], 2);
    cluster.settle();
    let both = targets(&cluster);
    assert!(both.len() == 2 && first.iter().all(|(target, name)| both[target] == *name), "{both:?}");
    assert_eq!(cluster.counts("default"), [2, 0, 0, 0]);

    cluster.namespace.set_workload(&OwnerName::of(DEPLOYMENTS, &pair[0]), None);
    cluster.settle();
    assert!(
        targets(&cluster).iter().all(|(target, name)| both[target] == *name) && cluster.budgets.len() == 1
    );
}
