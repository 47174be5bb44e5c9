//! One policy for a whole cluster, with a levee that is killed and that lacks rights.

use levee_sandbox::{Levee, Proxy, Requests, proxy::Rule};

use super::*;
use crate::budgets::world::{refused, reserved_pods};

#[tokio::test]
async fn one_policy_guards_a_whole_cluster_whatever_happens_to_its_leader() {
    let mut site = install().await;
    let proxy = Proxy::start(&site.sandbox).unwrap();
    let mut levee = site.replica_via(Some(&proxy.url())).await;
    deleting_every_pod_leaves_each_workload_at_its_floor(&site).await;

    let app = Scene::new(&site, "killed", setting("when-down", "refuse")).await;
    app.stateful_set("db", 3).await;
    let mut victim = Victim { site: &site, levee: &mut levee, app: &app };
    victim.dies_at_each_step(&proxy).await;
    victim.finds_an_invalid_policy().await;
    victim.loses_its_rights().await;
}

/// The README's first steps.
async fn deleting_every_pod_leaves_each_workload_at_its_floor(site: &Site) {
    let scene = async |name| Scene { space: Space::new(&site.sandbox, name).await, policy: "default".into() };
    let (shop, bank) = (scene("shop").await, scene("bank").await);
    let web = shop.deployment("web", 8).await;
    shop.deployment("pair", 2).await;
    bank.stateful_set("db", 5).await;
    bank.create(pdb("quorum", json!({"minAvailable": 2}))).await;
    bank.stateful_set("quorum", 3).await;

    site.kubectl("apply -f", &[&format!("{MANIFESTS}/examples/policy.yaml")]).await;
    site.kubectl("wait --for=condition=Ready --timeout=90s budgetpolicy/default", &[]).await;
    assert_eq!(shop.tallies([4, 0, 0, 0]).await["mode"], "audit");
    assert_eq!(site.kubectl("get pub -n levee-system -o name", &[]).await, "");
    shop.hold_replacements();
    for pod in &web[..3] {
        shop.delete(pod).await.unwrap();
    }
    shop.release_replacements();

    shop.edit_policy(setting("mode", "enforce")).await;
    shop.tallies([4, 0, 0, 0]).await;
    let [pair, web] = shop.has(["pair-deployment", "web-deployment"]).await;
    let [db, quorum] = bank.has(["db-statefulset", "quorum-pdb"]).await;
    let floors = [
        (&shop, pair, "pair", 2, 1),
        (&shop, web, "web", 8, 6),
        (&bank, db, "db", 5, 3),
        (&bank, quorum, "quorum", 3, 2),
    ];
    for (space, budget, _, size, floor) in &floors {
        space.settled(&budget.name_any(), [*size, *floor, *size, size - floor]).await;
    }
    [&shop, &bank].into_iter().for_each(|space| space.hold_replacements());
    let error = site.sandbox.kubectl_ok(["delete", "pods", "--all", "-A", "--wait=false"]).await.unwrap_err();
    assert!(error.to_string().contains("has no room"), "{error}");
    for (space, budget, app, size, floor) in &floors {
        space.settled(&budget.name_any(), [*size, *floor, *floor, 0]).await;
        space.ready(app, *floor as usize).await;
    }

    site.kubectl("delete budgetpolicy default", &[]).await;
    for space in [&shop, &bank] {
        space.has([]).await;
    }
}

struct Victim<'a> {
    site: &'a Site,
    levee: &'a mut Levee,
    app: &'a Scene,
}

impl Victim<'_> {
    /// Kills levee while it waits for the reply to a write. Its successor is rid of `obstacle`.
    async fn dies_at(&mut self, step: Rule, obstacle: Option<Rule>) {
        self.levee.die_at(step, obstacle).await.unwrap();
        let budgets = self.app.all_budgets().await;
        let is_reserved = |budget: &DynamicObject| reserved_pods(&budget.data["status"]) == ["db-0"];
        assert!(budgets.iter().any(is_reserved), "no budget has the reservation: {budgets:?}");
        let dry_run = kube::api::DeleteParams::default().dry_run();
        assert!(self.app.pods().delete("db-1", &dry_run).await.is_err(), "a second pod could be deleted");
    }

    async fn dies_at_each_step(&mut self, proxy: &Proxy) {
        let app = self.app;
        let [budget] = app.has(["db-statefulset"]).await;
        app.counts(&budget.name_any(), [3, 2, 3, 1]).await;
        app.reserve("db-0").await;
        let writes = |method| Requests::any().method(method).path("/killed/podunavailablebudgets");

        // Each later step is held back from the start, or it could be taken just before the kill.
        let first_status = || writes("PUT").path("db-pdb").path("/status");
        let (create, no_status) = (proxy.hold_replies(writes("POST")), proxy.fail(first_status(), 503));
        let (status, no_delete) = (proxy.hold_replies(first_status()), proxy.fail(writes("DELETE"), 503));
        let delete = proxy.hold_replies(writes("DELETE"));
        app.create(pdb("db", json!({"maxUnavailable": 1}))).await;
        self.dies_at(create, Some(no_status)).await;
        self.dies_at(status, Some(no_delete)).await;
        self.dies_at(delete, None).await;
        let [budget] = app.has(["db-pdb"]).await;

        let update = proxy.hold_replies(writes("PUT"));
        app.edit("policy/v1", "PodDisruptionBudget", "db", json!({"spec": {"maxUnavailable": "30%"}})).await;
        self.dies_at(update, None).await;
        app.shows(&budget, "/spec/maxUnavailable", json!("30%")).await;

        app.tallies([1, 0, 0, 0]).await;
        let status = app.counts(&budget.name_any(), [3, 2, 2, 0]).await;
        assert_eq!(reserved_pods(&status), ["db-0"]);
        refused(app.delete("db-1").await, 403, &budget.name_any());
    }

    /// Its webhook fails open, so anything can be stored while levee is down.
    async fn finds_an_invalid_policy(&mut self) {
        let app = self.app;
        let [before] = app.has(["db-pdb"]).await;
        self.levee.kill();
        app.edit_policy(setting("mode", "loud")).await;
        app.remove("pdb", "db").await;
        self.levee.fail_over().await.unwrap();
        assert!(app.troubled("Invalid").await.contains("annotation levee.dev/mode"));
        let [after] = app.has(["db-pdb"]).await;
        assert_eq!((after.uid(), after.metadata.generation), (before.uid(), before.metadata.generation));

        app.edit_policy(setting("mode", "enforce")).await;
        app.has(["db-statefulset"]).await;
    }

    async fn loses_its_rights(&mut self) {
        let (site, app) = (self.site, self.app);
        let older = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/b2db4bb/install/budgets.yaml");
        site.kubectl("apply -f", &[older]).await;
        self.levee.kill();
        self.levee.fail_over().await.unwrap();
        let missing = r#"cannot list resource \"budgetpolicies\""#;
        until("the log to name the right", async || Ok(self.levee.log_tail(50).contains(missing)))
            .await
            .unwrap();
        let [budget] = app.has(["db-statefulset"]).await;
        crate::install::site::held_by(&budget.name_any(), app, "db-1").await;

        site.kubectl("create clusterrole reader --verb=list,watch,patch --resource=budgetpolicies,budgetpolicies/status", &[]).await;
        site.kubectl(
            "create clusterrolebinding reader --clusterrole=reader --serviceaccount=levee-system:levee",
            &[],
        )
        .await;
        app.deployment("web", 1).await;
        assert!(
            app.troubled("WriteFailed").await.contains(r#"cannot create resource "podunavailablebudgets""#)
        );
        site.kubectl("apply -k", &[MANIFESTS]).await;
        app.tallies([2, 0, 0, 0]).await;
    }
}
