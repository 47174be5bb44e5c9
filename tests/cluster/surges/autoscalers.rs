//! Only an autoscaler has its moves finished by levee.

use super::*;

const MARK: &str = "karpenter.sh/do-not-disrupt";

pub async fn all(sandbox: &Sandbox) {
    together!(
        karpenter_is_kept_from_the_detached_pod(sandbox),
        the_mark_goes_with_the_surge_unless_it_is_a_users(sandbox, "unmarked", None),
        the_mark_goes_with_the_surge_unless_it_is_a_users(sandbox, "own-mark", Some("false")),
        the_cluster_autoscaler_gives_up_and_the_move_goes_on(sandbox),
    );
}

/// One replica, detached under the drainer's marks for a replacement that is kept from starting.
async fn midway(sandbox: &Sandbox, name: &str, habit: Habit, own_mark: Option<&str>) -> (Scene, String) {
    let (app, mut pods) = Scene::shut(sandbox, name, 1, json!({})).await;
    app.annotate(&pods[0], MARK, own_mark).await;
    app.hold_replacements();
    app.drainer(habit).mark(&app.node, true).await.unwrap();
    app.ask_in_a_drain(&pods[0]).await;
    app.has(2, 1).await;
    (app, pods.remove(0))
}

async fn mark_of(app: &Scene, pod: &str) -> Option<String> {
    app.pods().get(pod).await.unwrap().annotations().get(MARK).cloned()
}

async fn karpenter_is_kept_from_the_detached_pod(sandbox: &Sandbox) {
    let (app, pod) = midway(sandbox, "karpenter", Habit::Karpenter, None).await;
    assert_eq!(mark_of(&app, &pod).await.as_deref(), Some("true"));
    app.release_replacements();
    app.event(&pod, "SurgeFinished", "an autoscaler wants it moved").await;
    app.has_moved(&pod).await;
}

async fn the_mark_goes_with_the_surge_unless_it_is_a_users(sandbox: &Sandbox, name: &str, own: Option<&str>) {
    let (app, pod) = midway(sandbox, name, Habit::Karpenter, own).await;
    assert_eq!(mark_of(&app, &pod).await.as_deref(), own.or(Some("true")));
    app.time_out(&pod).await;
    app.is_put_back(&pod, "no replacement made room").await;
    assert_eq!(mark_of(&app, &pod).await.as_deref(), own);

    let (app, pod) = midway(sandbox, &format!("{name}-by-hand"), Habit::Karpenter, own).await;
    app.ask("reattach").await.says(&["is back with its ReplicaSet"]);
    assert_eq!(mark_of(&app, &pod).await.as_deref(), own);
}

async fn the_cluster_autoscaler_gives_up_and_the_move_goes_on(sandbox: &Sandbox) {
    let (app, pod) = midway(sandbox, "gave-up", Habit::ClusterAutoscaler, None).await;
    assert_eq!(mark_of(&app, &pod).await, None);
    let pods = app.has(2, 1).await;
    app.drainer(Habit::ClusterAutoscaler).mark(&app.node, false).await.unwrap();
    app.release_replacements();
    app.has_moved(&pod).await;
    assert!(pods.contains(&app.has(1, 0).await[0]), "the first replacement was thrown away");
}
