//! What the commands say while levee is down, held against what the API server then does.

use kube::api::{DeleteParams, Patch, PatchParams};
use levee_sandbox::{Balancer, fixtures, until};
use serde_json::json;

use super::{grant, levee};
use crate::budgets::world::{self, Space, max_unavailable, outcome, with};

/// Compares the three answers for a pod with dry runs, and returns them.
async fn agreed_answers(space: &Space, pod: &str, flags: &str) -> [bool; 3] {
    let image = json!({"spec": {"containers": [{"name": fixtures::CONTAINER, "image": "other"}]}});
    let real = [
        space.could_evict(pod).await,
        outcome(space.pods().delete(pod, &DeleteParams::default().dry_run()).await),
        outcome(space.pods().patch(pod, &PatchParams::default().dry_run(), &Patch::Strategic(image)).await),
    ];
    let line = format!("explain {pod} -n {} -o json{flags}", space.name);
    let explained = levee(&space.sandbox, &line).await.json();
    assert_eq!(explained["levee"], "down");
    for (operation, real) in ["evict", "delete", "restart"].into_iter().zip(&real) {
        assert_eq!(explained[operation]["allowed"], real.is_ok(), "{operation} in {line}: {real:?}");
    }
    real.map(|outcome| outcome.is_ok())
}

#[tokio::test]
async fn an_outage_is_told_from_a_hand_over_and_the_verdicts_stay_true() {
    let sandbox = world::cluster().await;
    let balancer = Balancer::start(&sandbox).unwrap();
    let replica =
        || world::levee(&sandbox).args(["--lease-duration", "10m"]).webhook_url(balancer.url()).start();
    let first = replica().await.unwrap();
    first.wait_leader().await.unwrap();
    let mut second = replica().await.unwrap();
    balancer.set_backends([first.webhook_addr(), second.webhook_addr()]);

    let prepare = async |name, limit: u32, spec, annotations| {
        let space = Space::new(&sandbox, name).await;
        for (pod, app) in [("web-0", "web"), ("web-1", "web"), ("loose", "loose")] {
            space.create(with(fixtures::pod(pod, app), json!({"spec": {"nodeName": "node-0"}}))).await;
        }
        space.ready("web", 2).await;
        space.annotated_budget("web", with(max_unavailable("web", limit), spec), annotations).await;
        grant(&space, "--group=readers", "list", &["*"]).await;
        grant(&space, "--user=editor", "create", &["*"]).await;
        space
    };
    let (closed, evictions, open, audited) = tokio::join!(
        prepare("closed", 2, json!({}), json!({})),
        prepare("evictions", 2, json!({"protectOperations": ["EVICT"]}), json!({})),
        prepare("open", 0, json!({}), json!({"levee.dev/when-down": "admit"})),
        prepare("audited", 0, json!({}), json!({"levee.dev/mode": "audit"})),
    );
    grant(&closed, "--user=drainer", "create", &["pods/eviction"]).await;
    closed.annotate("web-1", "pub.kruise.io/no-protect", Some("true")).await;
    let run = async |line: &str| levee(&sandbox, line).await;
    let presence = async |flags: &str| run(&format!("status -o json {flags}")).await.json()["levee"].clone();
    const EDITOR: &str = " --as editor --as-group readers";
    assert_eq!(presence(&format!("-n audited{EDITOR}")).await, "up");

    // The Lease stays with the dead leader for its whole duration, and the other replica answers.
    first.kill();
    balancer.remove(first.webhook_addr());
    assert_eq!(presence("-A").await, "up");
    assert!(!second.is_leader().await.unwrap());
    run("drain-check node-0 -n closed").await.says(&["would finish"]);

    second.kill();
    let status = run("status -A").await;
    status.says(&[
        "levee is down: DELETE, EVICT, UPDATE requests fail",
        "levee is down: requests pass unjudged",
    ]);
    assert_eq!(status.err, "warning: levee is down: it does not answer the API server\n");
    let compare = async |flags| {
        let cases = [
            (&closed, "web-0", [false; 3]),
            (&closed, "loose", [false; 3]),
            (&closed, "web-1", [false, true, true]),
            (&evictions, "web-0", [false, true, true]),
            (&open, "web-0", [true; 3]),
            (&audited, "web-0", [true; 3]),
        ];
        let answers = cases.map(|(space, pod, _)| agreed_answers(space, pod, flags));
        assert_eq!(futures::future::join_all(answers).await, cases.map(|(.., expected)| expected));
    };
    tokio::join!(compare(""), compare(EDITOR));
    let (explained, stuck, unjudged, drainer, reader) = tokio::join!(
        run("explain web-0 -n closed"),
        run("drain-check node-0 -n closed"),
        run("drain-check node-0 -n audited"),
        presence("-n closed --as drainer --as-group readers"),
        run("status -n closed -o json --as reader --as-group readers"),
    );
    run("report -n audited")
        .await
        .says(&["HIGH: levee is not at work - levee is down", "not safe to enforce"]);
    explained.says(&["Evict refused because levee is down", "Bring levee back"]);
    assert!(stuck.code == 3 && stuck.out.contains("levee is down, so evictions fail"), "{stuck:?}");
    unjudged.says(&["would finish", "levee is down, so it passes unjudged"]);
    assert_eq!([&drainer, &reader.json()["levee"]], ["down", "unknown"]);
    assert!(reader.err.contains("assuming that levee is up"), "{}", reader.err);

    second.restart().await.unwrap();
    until("levee to be up", async || Ok(presence("-A").await == "up")).await.unwrap();
    second.stop().await.unwrap();
    // Nothing takes the namespace out of the webhook entries while levee is down.
    closed.budgets().delete("web", &DeleteParams::default()).await.unwrap();
    assert_eq!(agreed_answers(&closed, "web-0", "").await, [false; 3]);

    sandbox.kubectl_ok(["delete", "validatingwebhookconfiguration", "levee"]).await.unwrap();
    until("the off switch to work", async || Ok(evictions.could_evict("web-0").await.is_ok())).await.unwrap();
    assert_eq!(presence("-A").await, "unregistered");
    assert_eq!(agreed_answers(&evictions, "web-0", EDITOR).await, [true; 3]);
}
