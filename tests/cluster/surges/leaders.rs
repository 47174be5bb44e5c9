//! Any leader can finish what another began, and an uninstall puts pods back.

use levee_sandbox::{Levee, Requests};

use super::*;
use crate::support::LEVEE;

pub async fn all(site: &Site, levee: &mut Levee, proxy: &Proxy) {
    let mut victim = Victim { site, levee };
    victim.dies_at_each_step_of_a_surge(proxy).await;
    victim.dies_while_a_deadline_runs().await;
    victim.is_uninstalled().await;
}

struct Victim<'a> {
    site: &'a Site,
    levee: &'a mut Levee,
}

impl Victim<'_> {
    async fn dies_at_each_step_of_a_surge(&mut self, proxy: &Proxy) {
        let (app, pods) = Scene::shut(&self.site.sandbox, "killed", 1, json!({})).await;
        let pod = &pods[0];
        let write = |part: &str| Requests::writes().path(&format!("/killed/pods/{pod}{part}"));
        app.hold_replacements();
        app.node_is("cordon").await;

        // Before and after the patch that detaches.
        let (before, after) = (proxy.fail(write("?").times(1), 503), proxy.hold_replies(write("?")));
        let record = proxy.hold_replies(write("/status"));
        let deaths = async {
            for step in [record, before, after] {
                self.levee.die_at(step, None).await.unwrap();
            }
        };
        let drain = async {
            loop {
                app.evict(pod).await.unwrap_err();
                tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            }
        };
        tokio::select! { () = deaths => {}, never = drain => never }
        app.has(2, 1).await;

        let reattach = proxy.hold_replies(write("?"));
        app.node_is("uncordon").await;
        self.levee.die_at(reattach, None).await.unwrap();
        assert_eq!(app.has(1, 0).await, pods);

        app.drainer(Habit::ClusterAutoscaler).mark(&app.node, true).await.unwrap();
        // An ask in the very second in which the last surge ended begins no other.
        let is_detached = async || {
            refused(app.evict(pod).await, 429, "replacement");
            Ok(is_owned_by(&app.pods().get(pod).await?, "Deployment"))
        };
        held_by("first, so try again", &app, pod).await;
        until("another surge", is_detached).await.unwrap();
        app.has(2, 1).await;
        let eviction = proxy.fail(write("/eviction"), 503);
        app.release_replacements();
        self.levee.die_at(eviction, None).await.unwrap();
        app.has_moved(pod).await;
    }

    async fn dies_while_a_deadline_runs(&mut self) {
        let app = deadlines::held(&self.site.sandbox, "deadline-kept", "1h").await;
        app.hold_replacements();
        app.node_is("cordon").await;
        for pod in ["web-0", "web-1"] {
            deadlines::backdate(&app, pod).await;
        }
        // This replica saw the cordon begin just now. The next has only the pods to go by.
        self.levee.fail_over().await.unwrap();
        app.evict_patiently("web-0").await;
        assert_eq!(self.levee.metric("levee_budget_forced_total", &[]).await.unwrap(), 1.0);
        self.levee.fail_over().await.unwrap();
        held_by("Its deadline lets the pod go within 60 min", &app, "web-1").await;
        app.ask("status").await.says(&["deadline=1h", "pod web-0 let go by the deadline"]);
        app.release_replacements();
        app.evict_patiently("web-1").await;
    }

    /// The nodes run no containers, so the test plays the hook's: with its arguments and its account.
    async fn is_uninstalled(&mut self) {
        let sandbox = &self.site.sandbox;
        let (app, pod) = Scene::midway(sandbox, "uninstalled").await;
        self.levee.kill();
        let hook = async {
            let system = Space { name: self.site.namespace.into(), ..app.space.clone() };
            let of_job = ListParams::default().labels("job-name=levee-reattach");
            let runs = async || Ok(system.pods().list(&of_job).await?.into_iter().find(fixtures::is_ready));
            let hook = levee_sandbox::eventually("the hook's pod", runs).await.unwrap();
            let spec = hook.spec.clone().unwrap();
            let account = spec.service_account_name.unwrap();
            let kubeconfig = sandbox.service_account_kubeconfig(&system.name, &account).await.unwrap();
            let mut reattach = sandbox.command(LEVEE);
            reattach.env("KUBECONFIG", kubeconfig).args(spec.containers[0].args.iter().flatten());
            let ran = crate::commands::Ran::from(reattach.output().await.unwrap());
            ran.says(&[&format!("Pod uninstalled/{pod} is back with its ReplicaSet")]);
            system.annotate(&hook.name_any(), kubelet::EXIT_CODE, Some("0")).await;
        };
        together!(helm(self.site, "uninstall", &[]), hook);
        assert_eq!(app.has(1, 0).await, [pod]);
        assert_eq!(self.site.remains().await, "");
    }
}
