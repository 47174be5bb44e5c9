//! Every input causes a reconcile, and only for the rules that it concerns.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use levee_sandbox::{Levee, until};
use serde_json::{Value, json};

use super::{hub::*, objects::*};

struct Watched {
    hub: Hub,
    levee: Levee,
}

impl Watched {
    /// Each rule comes with its first decisions.
    async fn start(others: Vec<Value>, rules: &[(Value, &[&str])]) -> Result<Self> {
        let hub = Hub::take().await?;
        hub.create(others.into_iter().chain(rules.iter().map(|(rule, _)| rule.clone()))).await?;
        let levee = hub.start().await?;
        for (rule, clusters) in rules {
            hub.settles(rule["metadata"]["name"].as_str().unwrap(), clusters).await?;
        }
        let watched = Self { hub, levee };
        watched.drain().await?;
        Ok(watched)
    }

    /// Each watch delivers in order, so levee has seen all that came before a new cluster.
    async fn drain(&self) -> Result<()> {
        let (hub, name) = (&self.hub, unique("sentinel"));
        hub.create([cluster(&name, json!({})), rule(&name, json!({"clusters": [{"name": name}]}))]).await?;
        hub.settles(&name, &[&name]).await?;
        hub.catch_up().await
    }

    /// Checks that `change` causes reconciles for these rules alone, and waits for their decisions.
    async fn wakes(
        &self,
        change: impl Future<Output = Result<()>>,
        expected: &[(&str, &[&str])],
    ) -> Result<()> {
        let earlier = self.levee.log().len();
        let woken = || -> BTreeSet<String> {
            let log = self.levee.log();
            let rules = log[earlier..].lines().filter_map(|line| line.split_once(" reconcile rule=default/"));
            rules.map(|(_, rule)| rule.to_owned()).filter(|rule| !rule.starts_with("sentinel")).collect()
        };
        let names: BTreeSet<String> = expected.iter().map(|(name, _)| (*name).to_owned()).collect();
        change.await?;
        let all_woken = until("reconciles", async || Ok(woken().is_superset(&names))).await;
        all_woken.with_context(|| format!("{:?} woke, not {names:?}", woken()))?;
        for (name, clusters) in expected {
            self.hub.settles(name, clusters).await?;
        }
        self.drain().await?;
        assert_eq!(woken(), names);
        Ok(())
    }
}

fn prod(name: &str, more: Value) -> Value {
    rule(name, with(selecting(json!({"env": "prod"})), more))
}

fn bonn_and_oslo() -> Vec<Value> {
    ["bonn", "oslo"].map(|name| cluster(name, json!({"env": "prod"}))).into()
}

#[tokio::test]
async fn a_change_to_a_rule_or_its_page_wakes_that_rule() -> Result<()> {
    let both: &[&str] = &["bonn", "oslo"];
    let watched = Watched::start(bonn_and_oslo(), &[(prod("bystander", json!({})), both)]).await?;
    let hub = &watched.hub;
    let web = [("web", both)];
    watched.wakes(hub.create([prod("web", json!({}))]), &web).await?;
    watched.wakes(hub.set_status(RULE, "web", stored(&["oslo", "lima"])), &web).await?;

    let page = "web-decision-1";
    let reasoned =
        json!({"decisions": [{"clusterName": "bonn", "reason": "x"}, {"clusterName": "oslo", "reason": ""}]});
    watched.wakes(hub.set_status(PAGE, page, reasoned), &web).await?;
    watched.wakes(hub.patch(PAGE, page, json!({"metadata": {"labels": null}})), &web).await?;
    watched.wakes(hub.patch(PAGE, page, json!({"metadata": {"ownerReferences": null}})), &web).await?;
    watched.wakes(hub.delete(PAGE, page), &web).await?;
    watched.wakes(hub.create([object(PAGE, "stranger-decision-1", json!({}))]), &[]).await?;

    watched
        .wakes(hub.patch(RULE, "web", json!({"spec": {"clusterReplicas": 1}})), &[("web", &["bonn"])])
        .await?;
    watched.wakes(hub.patch(RULE, "web", authored_by("stranger")), &[("web", NONE)]).await
}

#[tokio::test]
async fn a_change_to_a_cluster_wakes_the_rules_that_select_it() -> Result<()> {
    let healthy = prod("prod", json!({"clusterConditions": [{"type": AVAILABLE, "status": "True"}]}));
    let rules = [(healthy, &["bonn", "oslo"][..]), (rule("dev", selecting(json!({"env": "dev"}))), NONE)];
    let watched = Watched::start(bonn_and_oslo(), &rules).await?;
    let hub = &watched.hub;
    let report = |conditions: Value| hub.set_status(CLUSTER, "bonn", json!({"conditions": conditions}));
    watched.wakes(report(json!([condition(AVAILABLE, "True", 0)])), &[("prod", &["bonn", "oslo"])]).await?;
    watched.wakes(report(json!([condition(AVAILABLE, "False", 0)])), &[("prod", &["oslo"])]).await?;
    watched.wakes(report(json!([])), &[("prod", &["bonn", "oslo"])]).await?;

    watched
        .wakes(hub.label("bonn", json!({"env": "dev"})), &[("prod", &["oslo"]), ("dev", &["bonn"])])
        .await?;
    let lima = with(
        cluster("lima", json!({"env": "dev"})),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    watched.wakes(hub.create([lima]), &[("dev", &["bonn", "lima"])]).await?;
    watched.wakes(hub.delete(CLUSTER, "lima"), &[("dev", &["bonn"])]).await?;
    watched.wakes(hub.delete(CLUSTER, "oslo"), &[("prod", NONE)]).await
}

#[tokio::test]
async fn capacity_wakes_the_rules_that_rank_by_it_and_a_heartbeat_wakes_none() -> Result<()> {
    let best = |resource| prod(resource, json!({"resourceHint": {"type": resource}, "clusterReplicas": 1}));
    let conditions = |beat| [condition(AVAILABLE, "True", beat), condition("Joined", "True", beat)];
    let reporting =
        bonn_and_oslo().into_iter().map(|it| with(it, json!({"status": {"conditions": conditions(0)}})));
    let rules = [
        (best("cpu"), &["bonn"][..]),
        (best("memory"), &["bonn"]),
        (prod("all", json!({})), &["bonn", "oslo"]),
    ];
    let watched = Watched::start(reporting.collect(), &rules).await?;
    let hub = &watched.hub;
    let offer = |allocatable: Value| hub.set_status(CLUSTER, "oslo", json!({"allocatable": allocatable}));
    watched.wakes(offer(json!({"cpu": "2"})), &[("cpu", &["oslo"])]).await?;
    watched.wakes(offer(json!({"memory": "1Gi"})), &[("memory", &["oslo"])]).await?;

    let writes = || ["cpu", "memory", "all"].map(|rule| hub.writes(rule));
    let before = writes();
    let heartbeat = async {
        let reordered: Value = conditions(1).into_iter().rev().collect();
        hub.set_status(CLUSTER, "oslo", json!({"conditions": reordered, "capacity": {"cpu": "64"}})).await?;
        offer(json!({"cpu": "2000m", "pods": "110"})).await?;
        let edit = json!({"metadata": {"annotations": {"seen": "now"}}, "spec": {"hubAcceptsClient": false}});
        hub.patch(CLUSTER, "oslo", edit).await
    };
    watched.wakes(heartbeat, &[]).await?;
    assert_eq!(writes(), before);
    Ok(())
}

#[tokio::test]
async fn a_change_to_a_policy_wakes_the_rules_that_refer_to_it() -> Result<()> {
    let under = |policy| (prod(policy, json!({"policies": [{"name": policy}]})), NONE);
    let watched = Watched::start(bonn_and_oslo(), &[under("cis"), under("pci")]).await?;
    let hub = &watched.hub;
    watched.wakes(hub.create([policy("cis", &[("bonn", "Compliant")])]), &[("cis", &["bonn"])]).await?;
    let verdicts = compliance(&[("bonn", "NonCompliant"), ("oslo", "Compliant")]);
    watched.wakes(hub.set_status(POLICY, "cis", verdicts), &[("cis", &["oslo"])]).await?;
    let one_without_effect = async {
        hub.set_status(POLICY, "cis", json!({"compliant": "Pending"})).await?;
        hub.create([policy("pci", &[("oslo", "Compliant")])]).await
    };
    watched.wakes(one_without_effect, &[("pci", &["oslo"])]).await?;
    let both: &[&str] = &["bonn", "oslo"];
    watched.wakes(hub.patch(POLICY, "cis", json!({"spec": {"disabled": true}})), &[("cis", both)]).await?;
    watched.wakes(hub.delete(POLICY, "cis"), &[("cis", both)]).await
}

#[tokio::test]
async fn a_change_to_rbac_wakes_only_rules_with_an_identity() -> Result<()> {
    let by = |user| (with(prod(user, json!({})), authored_by(user)), NONE);
    let both: &[&str] = &["bonn", "oslo"];
    let watched =
        Watched::start(bonn_and_oslo(), &[by("dana"), by("eve"), (prod("anonymous", json!({})), both)])
            .await?;
    let hub = &watched.hub;
    watched.wakes(hub.create([binding("grant", "viewer", "dana")]), &[("dana", NONE)]).await?;
    watched.wakes(hub.create([role("viewer", &["bonn"])]), &[("dana", &["bonn"]), ("eve", NONE)]).await?;
    watched.wakes(hub.patch(ROLE, "viewer", role("viewer", &[])), &[("dana", both), ("eve", NONE)]).await?;
    let moved = hub.patch(BINDING, "grant", binding("grant", "viewer", "eve"));
    watched.wakes(moved, &[("dana", NONE), ("eve", both)]).await?;
    watched.wakes(hub.create([binding("second", "viewer", "dana")]), &[("dana", both)]).await?;
    watched.wakes(hub.delete(BINDING, "grant"), &[("eve", NONE)]).await?;
    watched.wakes(hub.delete(ROLE, "viewer"), &[("dana", NONE), ("eve", NONE)]).await
}
