//! Races through two replicas, a stale cache, and a restart.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use futures::future::join_all;

use super::{
    gate::Gate,
    settling::{seconds_left, settled_pods},
    *,
};
use crate::budgets::stage::{Replica, Stage, status_writes, watches_of};

/// The steps share two replicas, and the last one replaces them.
#[tokio::test]
async fn the_settings_hold_across_replicas_and_restarts() {
    let stage = Stage::new("late-gate").await;
    let pair = Pair { leader: stage.replica(&[]).await, follower: stage.replica(&[]).await };
    let space = async |name| Space::new(&stage.sandbox, name).await;
    together!(
        twenty_evictions_against_a_gate_that_turns_red_late_admit_one(&stage.app, &pair),
        four_gangs_of_eight_lose_one_gang(space("gang-race").await, &pair),
        three_shards_lose_one_pod_each(space("shard-race").await, &pair),
    );
    // Its drain would keep room for the other scenes' pods on its node.
    a_deadline_overrides_a_red_gate(space("gate-deadline").await).await;
    a_stale_cache_gives_a_healed_gang_no_free_pass(space("healed-gang").await, &pair).await;
    nor_while_the_other_gang_has_failed(space("failed-gang").await, &pair).await;
    a_restart_forgets_nothing(&stage, pair).await;
}

struct Pair {
    leader: Replica,
    follower: Replica,
}

impl Pair {
    /// Evicts all `pods` at once, through the replicas in turn.
    async fn evict(&self, app: &Space, pods: &[String]) -> Vec<Outcome> {
        let evict = async |(index, pod): (usize, &String)| {
            if index % 2 == 0 {
                return app.evict(pod).await;
            }
            // The API server calls only the leader.
            self.follower.evict(app, pod).await?;
            lose(app, pod).await;
            Ok(())
        };
        join_all(pods.iter().enumerate().map(evict)).await
    }

    /// [`Self::evict`], where both replicas are about to write before either's write lands. Returns the
    /// pods that went.
    async fn race(&self, app: &Space, pods: &[String]) -> Vec<String> {
        for replica in [&self.leader, &self.follower] {
            replica.comes_to_say(app, &pods[0], None).await;
        }
        app.hold_replacements();
        let holds = [&self.leader, &self.follower].map(|one| one.proxy.hold_requests(status_writes(app)));
        let (outcomes, ()) = tokio::join!(self.evict(app, pods), async move {
            join_all(holds.iter().map(|hold| hold.wait_hit())).await.into_iter().for_each(Result::unwrap);
        });
        assert!(
            outcomes.iter().all(|one| one.as_ref().err().is_none_or(|no| no.code == 429)),
            "{outcomes:?}"
        );
        pods.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(pod, _)| pod.clone()).collect()
    }
}

async fn twenty_evictions_against_a_gate_that_turns_red_late_admit_one(app: &Space, pair: &Pair) {
    let (pods, gate) = (app.bare_pods("web", 20).await, Gate::start(app).await);
    gate.say(200, "");
    gate.serve(app, &pods).await;
    app.annotated_budget("web", max_unavailable("web", "100%"), json!({GATE: gate.url()})).await;

    let went = pair.race(app, &pods).await;
    assert_eq!(went.len(), 1, "{went:?}");
    let rest = Vec::from_iter(pods.into_iter().filter(|pod| *pod != went[0]));
    // The callers retry until each replica has heard the no.
    let heard = RefCell::new(BTreeSet::new());
    let retry = async || {
        for (index, outcome) in pair.evict(app, &rest[..4]).await.into_iter().enumerate() {
            let is_red = refused(outcome, 429, "gate").message.contains("a pod is missing");
            heard.borrow_mut().extend(is_red.then_some(index % 2));
        }
        Ok(heard.borrow().len() == 2)
    };
    let (retried, ()) = tokio::join!(until("both replicas to hear the no", retry), async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        gate.say(503, "a pod is missing");
    });
    retried.unwrap();
    app.settled("web", [20, 0, 19, 19]).await;
    // Or later leaders would go on asking for the pods that wait.
    app.budgets().delete("web", &Default::default()).await.unwrap();
}

async fn four_gangs_of_eight_lose_one_gang(app: Space, pair: &Pair) {
    let mut pods = parts(&app, &["a", "b", "c", "d"], 8).await;
    app.annotated_budget("all", all_but(1), json!({GANG_KEY: "app"})).await;
    app.counts("all", [4, 3, 4, 1]).await;
    // Each replica gets half of each gang, and they begin with different ones.
    let mut odd = Vec::from_iter(pods.iter().skip(1).step_by(2).cloned());
    pods.iter_mut().skip(1).step_by(2).for_each(|pod| *pod = odd.pop().unwrap());

    let went = pair.race(&app, &pods).await;
    assert!(went.len() == 8 && went.iter().all(|pod| pod[..1] == went[0][..1]), "{went:?}");
    app.settled("all", [4, 3, 3, 0]).await;
}

async fn three_shards_lose_one_pod_each(app: Space, pair: &Pair) {
    let pods = parts(&app, &["a", "b", "c"], 3).await;
    app.annotated_budget("all", all_but(1), json!({SHARD_KEY: POD_INDEX})).await;
    app.counts("all", [9, 6, 9, 3]).await;
    let went = pair.race(&app, &pods).await;
    let mut shards = Vec::from_iter(went.iter().map(|pod| &pod[2..]));
    shards.sort();
    assert_eq!(shards, ["0", "1", "2"], "{went:?}");
    app.settled("all", [9, 6, 6, 0]).await;
}

async fn a_deadline_overrides_a_red_gate(app: Space) {
    let gate = Gate::start(&app).await;
    gate.say(503, "never");
    app.create(with(fixtures::pod("web-0", "web"), json!({"spec": {"nodeName": "node-2"}}))).await;
    gate.serve(&app, &app.ready("web", 1).await).await;
    let settings = json!({GATE: gate.url(), "levee.dev/deadline": "2s"});
    app.annotated_budget("web", max_unavailable("web", 1), settings).await;
    comes_to_refuse(&app, "web-0", "answered 503").await;

    app.sandbox.kubectl_ok(["cordon", "node-2"]).await.unwrap();
    refused(app.evict("web-0").await, 429, "answered 503");
    app.evict_patiently("web-0").await;
    app.sandbox.kubectl_ok(["uncordon", "node-2"]).await.unwrap();
}

async fn a_stale_cache_gives_a_healed_gang_no_free_pass(app: Space, Pair { follower, .. }: &Pair) {
    parts(&app, &["a", "b"], 2).await;
    app.annotated_budget("all", all_but(1), json!({GANG_KEY: "app"})).await;
    app.counts("all", [2, 1, 2, 1]).await;
    app.hold_replacements();
    app.evict("a-0").await.unwrap();
    app.settled("all", [2, 1, 1, 0]).await;
    follower.comes_to_say(&app, "b-0", Some("a-0 (")).await;
    follower.comes_to_say(&app, "a-1", None).await;

    let _cut = follower.proxy.cut_watches(watches_of("pods"));
    app.release_replacements();
    app.counts("all", [2, 1, 2, 1]).await;
    app.hold_replacements();
    app.evict("b-0").await.unwrap();
    app.settled("all", [2, 1, 1, 0]).await;
    for pod in ["a-1", "a-0"] {
        assert_eq!(follower.evict(&app, pod).await.expect_err("both gangs are down").code, 429);
    }
}

/// Nobody else has been admitted, so only a live read can tell that the gang is now the last whole one.
async fn nor_while_the_other_gang_has_failed(app: Space, Pair { follower, .. }: &Pair) {
    parts(&app, &["a", "b"], 2).await;
    let settings = json!({GANG_KEY: "app", "levee.dev/forced-drains": "admit"});
    app.annotated_budget("all", all_but(1), settings).await;
    for pod in ["a-0", "b-0"] {
        set_ready(&app, pod, false).await;
    }
    app.counts("all", [2, 1, 0, 0]).await;
    for pod in ["a-1", "b-1"] {
        follower.comes_to_say(&app, pod, None).await;
    }

    let _cut = follower.proxy.cut_watches(watches_of("pods"));
    set_ready(&app, "a-0", true).await;
    refused(follower.evict(&app, "a-1").await, 429, "gang has just turned Ready");

    // A delete is judged again once its node has turned out not to be in a drain.
    let pod = with(json!(app.pods().get("a-1").await.unwrap()), json!({"spec": {"nodeName": "node-0"}}));
    let delete = json!({"kind": {"kind": "Pod"}, "operation": "DELETE", "name": "a-1", "oldObject": pod});
    let refusal = follower.review(&app, delete).await.expect_err("the gang is the last whole one");
    assert!(refusal.message.contains("gang has just turned Ready"), "{}", refusal.message);
}

async fn a_restart_forgets_nothing(stage: &Stage, pair: Pair) {
    let space = async |name| Space::new(&stage.sandbox, name).await;
    let (shards, gangs, settling) =
        (space("lost-shard").await, space("lost-gang").await, space("new-pod").await);
    let lose_b0 = async |app: &Space, settings, before, after| {
        parts(app, &["a", "b", "c"], 2).await;
        app.annotated_budget("all", all_but(1), settings).await;
        app.counts("all", before).await;
        forbid_new_pods(app).await;
        lose(app, "b-0").await;
        app.gone("b-0").await;
        app.counts("all", after).await;
    };
    let (.., left) = together!(
        lose_b0(&shards, json!({SHARD_KEY: POD_INDEX}), [6, 4, 6, 2], [6, 4, 5, 1]),
        lose_b0(&gangs, json!({GANG_KEY: "app"}), [3, 2, 3, 1], [3, 2, 2, 0]),
        async {
            settled_pods(&settling).await;
            ready_for(&settling, &["web-0"], HOUR / 2).await;
            seconds_left(&settling).await
        },
    );

    for replica in [pair.follower, pair.leader] {
        replica.levee.stop().await.unwrap();
    }
    let _replica = stage.replica(&[]).await;
    comes_to_refuse(&shards, "a-0", "2 of 3 pods available in shard 0").await;
    shards.evict("a-1").await.unwrap();
    refused(gangs.evict("a-0").await, 429, "2 of 3 gangs available");
    gangs.evict("b-1").await.unwrap();
    assert!((left - 300..=left).contains(&seconds_left(&settling).await));
}
