//! Windows and freezes, by the real clock.

use k8s_openapi::jiff::{SignedDuration, Timestamp, Unit, tz::TimeZone};

use super::{binding::binding, *};
use crate::{budgets::world::refused, commands::levee};

const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const CLUSTER_AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Waits until each pod of `app` has the mark for cluster-autoscaler, or until none has.
async fn marked(space: &Space, app: &str, is_marked: bool) {
    let check = async || {
        let pods = space.pods().list(&ListParams::default().labels(&format!("app={app}"))).await?;
        Ok(pods.iter().all(|pod| pod.annotations().contains_key(CLUSTER_AUTOSCALER) == is_marked))
    };
    until(&format!("the marks of {app} to be {is_marked}"), check).await.unwrap();
}

pub async fn a_drain_waits_for_the_opening_while_a_rollout_passes(site: &Site) {
    let app = Scene::new(site, "windowed", json!({})).await;
    let (tenant, on_node) = (app.tenant().await, app.own_node().await);
    let own_mark = json!({"spec": {"template": {"metadata": {"annotations": {KARPENTER: "1h"}}}}});
    tenant.run(with(fixtures::deployment("own", 1), own_mark), 1).await;
    tenant.run(with(fixtures::deployment("web", 1), on_node), 1).await;
    let window = |from: Timestamp| {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let [from, to] = [from, from + SignedDuration::from_hours(3)].map(|time| time.to_zoned(zone.clone()));
        (
            from.strftime("%H:%M Europe/Berlin").to_string(),
            format!("{}-{} europe/berlin", from.strftime("%H:%M"), to.strftime("%H:%M")),
        )
    };
    let in_minutes =
        |seconds| (Timestamp::now() + SignedDuration::from_secs(seconds)).round(Unit::Minute).unwrap();

    // It is closed for hours at first, so that nothing here races with the clock.
    let opening = in_minutes(5 * 3600);
    let (shown, closed) = window(opening);
    app.edit_policy(setting("window", &closed)).await;
    marked(&app, "web", true).await;
    tenant.roll("Deployment", "web", "app:2").await;
    app.rolled("web", 1, "app:2").await;
    marked(&app, "web", true).await;
    marked(&app, "own", true).await;
    let pod = app.pods().get(&app.ready("web", 1).await[0]).await.unwrap();
    let seconds: i64 = pod.annotations()[KARPENTER].trim_end_matches('s').parse().unwrap();
    assert_eq!(
        pod.status.as_ref().unwrap().start_time.as_ref().unwrap().0 + SignedDuration::from_secs(seconds),
        opening
    );
    let held = async || Ok(app.could_evict(&pod.name_any()).await.is_err());
    until("every replica to know of the window", held).await.unwrap();
    for command in ["status -n windowed", "report -n windowed", "explain -n windowed deploy/web"] {
        levee(&site.sandbox, command).await.says(&["closed until", &shown]);
    }
    levee(&site.sandbox, "drain-check windowed").await.says(&[
        "all pods may go from",
        &shown,
        "once evictions are open",
    ]);
    let later = levee(&site.sandbox, &format!("drain-check windowed --at {opening} -o json")).await.json();
    assert_eq!((&later["closed"], &later["pods"][0]["fate"]), (&Value::Null, &json!("now")));

    let opening = in_minutes(45);
    let (shown, soon) = window(opening);
    app.edit_policy(setting("window", &soon)).await;
    let drain = app.drain(&[]).await;
    drain.says(&["drained"]);
    assert!(Timestamp::now() >= opening && drain.err.contains(&shown), "{}", drain.err);
    marked(&app, "own", false).await;
    let own = app.pods().get(&app.ready("own", 1).await[0]).await.unwrap();
    assert_eq!(json!(own.annotations()), json!({KARPENTER: "1h"}));
}

pub async fn a_tenants_freeze_yields_to_a_binding_deadline_one_pod_at_a_time(site: &Site) {
    let limit = json!({"template": {"spec": {"maxUnavailable": "100%"}}});
    let app = Scene::new(site, "frozen", binding(with(setting("deadline", "20s"), limit))).await;
    let (tenant, on_node) = (app.tenant().await, app.own_node().await);
    let freeze = json!({"metadata": {"annotations": {"levee.dev/freeze": "2020-01-01/2120-01-01 UTC"}}});
    let pods = tenant.run(with(with(fixtures::deployment("web", 2), on_node), freeze), 2).await;
    app.has(["web-deployment", "web-team"]).await;
    marked(&app, "web", true).await;
    app.hold_replacements();
    site.kubectl("cordon frozen", &[]).await;
    for pod in &pods {
        refused(app.evict(pod).await, 429, "is in a freeze, and evictions open at Tue 2120-01-02 00:00 UTC");
    }
    app.evict_patiently(&pods[0]).await;
    refused(app.evict(&pods[1]).await, 429, "is in a freeze");
    app.release_replacements();
    app.evict_patiently(&pods[1]).await;
}

#[tokio::test]
async fn reattach_takes_the_marks_off_and_audit_mode_sets_none() {
    let world = crate::budgets::world::World::start(&[]).await;
    let space = Space::new(&world.sandbox, "shut").await;
    for (app, mode) in [("audited", "audit"), ("web", "enforce")] {
        space.stateful_set(app, 1).await;
        let spec = crate::budgets::world::max_unavailable(app, 0);
        space.annotated_budget(app, spec, json!({"levee.dev/mode": mode})).await;
    }
    marked(&space, "web", true).await;
    assert_eq!(space.pods().get("web-0").await.unwrap().annotations()[KARPENTER], "true");
    world.levee.stop().await.unwrap();
    let ran = levee(&world.sandbox, "reattach -A").await;
    assert_eq!(ran.out, "Pod shut/web-0 has lost levee's marks for autoscalers.\n");
    assert!(space.pods().get("web-0").await.unwrap().annotations().is_empty());
}
