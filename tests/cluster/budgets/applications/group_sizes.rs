//! How large levee takes a gang or a shard to be.

use super::*;

#[tokio::test]
async fn gangs_and_shards_have_their_true_sizes() {
    together!(
        a_gang_that_has_rolled_is_not_down(),
        a_shard_rolls_though_its_surge_pods_cannot_start(),
        a_shard_rolls_while_another_has_an_unready_pod(),
        a_size_annotation_is_not_believed_of_a_part_of_its_group(),
    );
}

/// Runs a Deployment whose pods are labelled `app=<name>` and `part-of=all`.
async fn deployment(app: &Space, name: &str, size: usize) -> Vec<String> {
    let labelled = with(fixtures::deployment(name, size as i32), template_labels(json!({"part-of": "all"})));
    app.run(labelled, size).await
}

async fn a_gang_that_has_rolled_is_not_down() {
    let app = Space::shared("gang-rolled").await;
    let (a, _) = tokio::join!(deployment(&app, "a", 3), deployment(&app, "b", 3));
    app.annotated_budget("all", all_but(1), json!({GANG_KEY: "app"})).await;
    set_ready(&app, &a[0], false).await;
    app.counts("all", [2, 1, 1, 0]).await;

    app.roll("Deployment", "b", "app:2").await;
    app.rolled("b", 3, "app:2").await;
    app.settled("all", [2, 1, 1, 0]).await;
    assert_eq!(app.status("all").await["groups"]["sizes"], json!({";a": 3, ";b": 3}));
    for pod in app.ready("b", 3).await {
        refused(app.evict(&pod).await, 429, "1 of 2 gangs available, 1 required");
    }
}

async fn a_shard_rolls_though_its_surge_pods_cannot_start() {
    let app = Space::shared("shard-full").await;
    deployment(&app, "a", 8).await;
    app.annotated_budget("all", all_but(2), json!({SHARD_KEY: "app"})).await;
    app.counts("all", [8, 6, 8, 2]).await;

    // As on a full node, no new pod starts until old ones have gone.
    app.hold_replacements();
    app.roll("Deployment", "a", "app:2").await;
    let has_made_room = async || {
        let pods = app.pods().list(&Default::default()).await?.items;
        Ok((pods.len(), pods.iter().filter(|pod| fixtures::is_ready(pod)).count()) == (10, 6))
    };
    until("two old pods to go", has_made_room).await.unwrap();
    app.settled("all", [8, 6, 6, 0]).await;
    app.release_replacements();
    app.rolled("a", 8, "app:2").await;
}

async fn a_shard_rolls_while_another_has_an_unready_pod() {
    let app = Space::shared("shard-apart").await;
    let (_, b) = tokio::join!(deployment(&app, "a", 4), deployment(&app, "b", 2));
    app.annotated_budget("all", all_but(1), json!({SHARD_KEY: "app"})).await;
    set_ready(&app, &b[0], false).await;
    app.counts("all", [6, 4, 5, 1]).await;
    app.roll("Deployment", "a", "app:2").await;
    app.rolled("a", 4, "app:2").await;
    app.settled("all", [6, 4, 5, 1]).await;
    refused(app.evict(&b[1]).await, 429, "1 of 2 pods available in shard b");
}

async fn a_size_annotation_is_not_believed_of_a_part_of_its_group() {
    // Four gangs of two workers. They are the halves of two groups, or four groups without their leaders.
    for (name, gangs_in_group, size) in [("gang-halves", 2, "4"), ("gang-workers", 1, "3")] {
        let app = Space::shared(name).await;
        for (gang, worker) in (0..4).flat_map(|gang| [(gang, 0), (gang, 1)]) {
            let labels = json!({
                "part-of": "all",
                "gang": gang.to_string(),
                "leaderworkerset.sigs.k8s.io/name": "model",
                "leaderworkerset.sigs.k8s.io/group-key": (gang / gangs_in_group).to_string(),
            });
            let metadata =
                json!({"labels": labels, "annotations": {"leaderworkerset.sigs.k8s.io/size": size}});
            let pod = fixtures::pod(&format!("web-{gang}-{worker}"), "web");
            app.create(with(pod, json!({"metadata": metadata}))).await;
        }
        let pods = app.ready("web", 8).await;
        app.annotated_budget("all", all_but(1), json!({GANG_KEY: "gang"})).await;
        app.counts("all", [4, 3, 4, 1]).await;
        let mut evicted = Vec::new();
        for pod in pods {
            if app.evict(&pod).await.is_ok() {
                evicted.push(pod);
            }
        }
        assert_eq!(evicted, ["web-0-0", "web-0-1"]);
    }
}
