//! Which requests and runs a change concerns.

use super::{
    api::{CONFIG_REQUESTS, PROVIDERS, RUNS, Run, TARGET_REQUESTS},
    attempt::POD_SELECTOR,
    controller::{Scenarios, Work},
    pod::Pod,
    stores::Stores,
};
use crate::runtime::{discovery::PODS, meta::Key, store::Change, watch::Source};

impl Scenarios {
    pub(super) async fn follow(&self) {
        let Stores { providers, target_requests, config_requests, runs, pods } = &self.stores;
        let (context, source) =
            (&self.chaos.context, |kind| Source::new(kind).within(self.chaos.namespace()));
        let on_config_request = |Change { key, .. }| self.queue.push(Work::ConfigRequest(key));
        tokio::join!(
            providers.follow(context, source(PROVIDERS), |_| self.on_provider()),
            target_requests.follow(context, source(TARGET_REQUESTS), |it| self.on_target_request(it.key)),
            config_requests.follow(context, source(CONFIG_REQUESTS), on_config_request),
            runs.follow(context, source(RUNS), |change| self.on_run(&change)),
            pods.follow(context, source(PODS).labelled(POD_SELECTOR), |change| self.on_pod(change)),
        );
    }

    fn on_provider(&self) {
        let targets =
            self.stores.target_requests.keys(|it| !it.is_completed()).into_iter().map(Work::TargetRequest);
        let configs =
            self.stores.config_requests.keys(|it| !it.is_completed()).into_iter().map(Work::ConfigRequest);
        targets.chain(configs).for_each(|work| self.queue.push(work));
    }

    fn on_target_request(&self, key: Key) {
        self.stores
            .runs
            .keys(|run| run.needs(&key.name))
            .into_iter()
            .for_each(|run| self.queue.push(Work::Run(run)));
        self.queue.push(Work::TargetRequest(key));
    }

    fn on_run(&self, change: &Change<Run>) {
        let work = Work::Run(change.key.clone());
        match change.versions() {
            [Some(old), Some(new)] if !new.has_new_orders(old) => {
                self.queue.push_after(work, new.batch_window())
            }
            _ => self.queue.push(work),
        }
    }

    fn on_pod(&self, change: Change<Pod>) {
        let Some(Ok(pod)) = change.new.or(change.old) else { return };
        let Some(key) = pod.owner().map(|run| Key::new(self.chaos.namespace(), &run.name)) else { return };
        if let Some(run) = self.stores.runs.readable(&key) {
            self.queue.push_after(Work::Run(key), run.batch_window());
        }
    }
}
