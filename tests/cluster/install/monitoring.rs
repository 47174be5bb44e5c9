//! A real Prometheus, with the shipped rules, scrapes levee during a drain.

use std::net::SocketAddr;

use anyhow::ensure;
use levee_sandbox::{fixtures, http, tools, until};
use serde_json::{Value, json};

use super::site::MANIFESTS;
use crate::budgets::world::{Space, World, max_unavailable, min_available, refused, with};

async fn query(prometheus: SocketAddr, expression: &str) -> anyhow::Result<Vec<Value>> {
    let encoded = String::from_iter(form_urlencoded::byte_serialize(expression.as_bytes()));
    let answer = http::get(prometheus, &format!("/api/v1/query?query={encoded}")).await?;
    ensure!(answer.status == 200, "{expression}: {}", answer.body);
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&answer.body)?["data"]["result"].take())?)
}

#[tokio::test]
async fn prometheus_sees_a_drain_wait_and_a_surge_and_no_leader_once_levee_is_down() {
    let World { sandbox, levee } = World::start(&[]).await;
    let read =
        |name: &str| std::fs::read_to_string(format!("{MANIFESTS}/chart/files/monitoring/{name}")).unwrap();
    let (folder, address) = (sandbox.dir(), sandbox.free_addr().unwrap());
    std::fs::write(folder.join("rules.yaml"), read("alerts.yaml").split_once("\nspec:\n").unwrap().1)
        .unwrap();
    let job = json!({"job_name": "levee", "honor_labels": true, "static_configs": [{"targets": [levee.metrics_addr().to_string()]}]});
    let config = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules.yaml"], "scrape_configs": [job]});
    std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = std::process::Command::new(tools::extra("prometheus").unwrap());
    command
        .current_dir(folder)
        .arg(format!("--web.listen-address={address}"))
        .arg("--storage.tsdb.path=prometheus");
    let _prometheus = sandbox.spawn("prometheus", command).unwrap();
    let shows = async |expression: &str| {
        until(expression, async || Ok(!query(address, expression).await?.is_empty())).await.unwrap()
    };
    let dashboard: Value = serde_json::from_str(&read("dashboard.json").replace("$namespace", ".*")).unwrap();
    let panel = |title: &str| {
        let panel =
            dashboard["panels"].as_array().unwrap().iter().find(|panel| panel["title"] == title).unwrap();
        panel["targets"][0]["expr"].as_str().unwrap().to_owned()
    };

    let space = Space::new(&sandbox, "shop").await;
    let mut pods = Vec::new();
    for app in ["shut", "surging"] {
        pods.extend(
            space
                .run(
                    with(
                        fixtures::deployment(app, 1),
                        json!({"spec": {"template": {"spec": {"nodeName": "node-0"}}}}),
                    ),
                    1,
                )
                .await,
        );
    }
    space.deployment("other", 2).await;
    space.budget("shut", max_unavailable("shut", 0)).await;
    space.annotated_budget("surging", min_available("surging", 1), json!({"levee.dev/surge": "true"})).await;
    sandbox.apply(include_str!("../../../manifests/examples/policy.yaml")).await.unwrap();
    shows(&format!("({}) == 1", panel("Leaders"))).await;
    shows(r#"levee_policy_workloads{policy="default", state="overridden"} == 2"#).await;
    shows(r#"levee_budget_allowed{budget="surging"} == 0"#).await;
    let exhausted = r#"ALERTS{alertname="LeveeBudgetExhausted"}"#;
    shows(exhausted).await;
    assert_eq!(
        Vec::from_iter(
            query(address, exhausted).await.unwrap().iter().map(|alert| &alert["metric"]["budget"])
        ),
        ["shut"]
    );

    space.hold_replacements();
    sandbox.kubectl_ok(["cordon", "node-0"]).await.unwrap();
    for pod in &pods {
        refused(space.evict(pod).await, 429, "no room");
    }
    shows(&format!("({}) >= 3", panel("Oldest waiting eviction"))).await;
    shows(&format!("({}) == 1", panel("Surges in flight"))).await;
    sandbox.kubectl_ok(["uncordon", "node-0"]).await.unwrap();
    space.annotate(&pods[0], "pub.kruise.io/no-protect", Some("true")).await;
    for title in ["Failed surges, last hour", "Broken glass, last hour"] {
        shows(&format!("({}) >= 1", panel(title))).await;
    }
    shows(&format!("({}) == 0", panel("Oldest waiting eviction"))).await;

    levee.kill();
    shows(&format!("({}) == 0", panel("Leaders"))).await;
    shows(r#"ALERTS{alertname="LeveeDown"}"#).await;
}
