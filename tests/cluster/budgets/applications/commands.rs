//! What `status`, `explain` and `drain-check` show of the four settings.

use super::{gate::Gate, *};
use crate::commands::{Ran, levee};

#[tokio::test]
async fn the_commands_show_gangs_shards_settling_pods_and_gates() {
    together!(gangs(), shards(), settling(), gates());
}

async fn ask(app: &Space, question: &str) -> Ran {
    levee(&app.sandbox, &format!("{question} -n {}", app.name)).await
}

/// Each pod's fate when `node-0` is drained, in name order.
async fn fates(app: &Space) -> String {
    let forecast = ask(app, "drain-check node-0 -o json").await.json();
    let mut pods = forecast["pods"].as_array().unwrap().clone();
    pods.sort_by_key(|pod| pod["name"].to_string());
    Vec::from_iter(pods.iter().map(|pod| pod["fate"].as_str().unwrap())).join(" ")
}

async fn two_sets_on_one_node(name: &str, settings: Value) -> Space {
    let app = Space::shared(name).await;
    for set in ["a", "b"] {
        app.run(with(part(set, 2), json!({"spec": {"template": {"spec": {"nodeName": "node-0"}}}})), 2).await;
    }
    app.annotated_budget("all", all_but(1), settings).await;
    app
}

async fn gangs() {
    let app = two_sets_on_one_node("show-gangs", json!({GANG_KEY: "app"})).await;
    assert_eq!(fates(&app).await, "now now waits waits");
    set_ready(&app, "b-1", false).await;
    ask(&app, "status").await.says(&["1/2 gangs", "gang-key=app", "gang b 1 of 2 pods available"]);
    ask(&app, "explain a-0")
        .await
        .says(&["Total 2 gangs of StatefulSet a: 2", "gang b 1 of 2 pods available"]);
    assert_eq!(fates(&app).await, "waits waits now now");
}

async fn shards() {
    let app = two_sets_on_one_node("show-shards", json!({SHARD_KEY: POD_INDEX})).await;
    assert_eq!(fates(&app).await, "now now waits waits");
    set_ready(&app, "b-0", false).await;
    ask(&app, "status").await.says(&["shard 0 1 of 2 pods available, 1 required"]);
    ask(&app, "explain a-0").await.says(&["Evict refused", "in shard 0", "pods in 2 shards"]);
    let allowed = &ask(&app, "status -o json").await.json()["budgets"][0]["shards"];
    assert_eq!([&allowed[0]["allowed"], &allowed[1]["allowed"]], [0, 1]);
}

async fn settling() {
    let app = two_sets_on_one_node("show-settling", json!({MIN_READY: "1h30m"})).await;
    ready_for(&app, &["a-0", "a-1", "b-0"], 2 * HOUR).await;
    ask(&app, "status").await.says(&["min-ready=1h30m", "b-1 (settling)"]);
    ask(&app, "explain a-0").await.says(&["b-1 node-0 settling for ", "Wait until b-1 has settled"]);
    assert_eq!(fates(&app).await, "waits waits waits now");
}

async fn gates() {
    let app = Space::shared("show-gates").await;
    let gate = Gate::start(&app).await;
    app.run(with(part("a", 1), json!({"spec": {"template": {"spec": {"nodeName": "node-0"}}}})), 1).await;
    gate.serve(&app, &["a-0"]).await;
    app.annotated_budget("all", all_but(1), json!({GATE: gate.url()})).await;
    gate.say(503, "2 partitions are behind");
    comes_to_refuse(&app, "a-0", "answered 503").await;
    ask(&app, "status").await.says(&[&format!("gate={}", gate.url())]);
    ask(&app, "explain a-0").await.says(&["Evict refused", "2 partitions are behind"]);
    ask(&app, "drain-check node-0")
        .await
        .says(&["if its gate says yes", "Not considered: what gates will answer"]);

    gate.say(200, "");
    ask(&app, "explain a-0").await.says(&["Evict allowed", "Delete allowed", "Restart allowed"]);
    crate::commands::grant(&app, "--user=gate-reader", "list", &["*"]).await;
    ask(&app, "explain a-0 --as gate-reader").await.says(&["Evict unknown", "The gate was not asked"]);
}
