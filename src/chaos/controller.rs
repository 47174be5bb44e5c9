//! Answers requests and moves runs on, when they or their pods change.

use std::{fmt, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{apply::Chaos, plan::Plan, providers, requests, runs, stores::Stores};
use crate::runtime::{
    controller::{Controller, Lane, Next, Queue},
    meta::Key,
};

pub struct Scenarios {
    pub chaos: Arc<Chaos>,
    pub queue: Queue<Work>,
    pub stores: Stores,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Work {
    TargetRequest(Key),
    ConfigRequest(Key),
    Run(Key),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::TargetRequest(key) | Self::ConfigRequest(key) | Self::Run(key)) = self;
        key.fmt(f)
    }
}

impl Controller for Scenarios {
    type Key = Work;
    type Plan = Plan;

    fn lane(&self, work: &Work) -> Lane {
        let name = match work {
            Work::TargetRequest(_) => "chaos-target-requests",
            Work::ConfigRequest(_) => "chaos-config-requests",
            Work::Run(_) => "chaos-runs",
        };
        Lane { name, concurrency: 4 }
    }

    async fn watch(&self) {
        tokio::join!(self.follow(), providers::serve(&self.chaos, &self.stores.providers));
    }

    async fn ready(&self) {
        self.stores.pods.synced().await;
    }

    fn plan(&self, work: &Work) -> Plan {
        self.stores
            .plan(work, self.chaos.settings.cleanup_age, Timestamp::now())
            .unwrap_or(Plan::Wait(Next::OnChange))
    }

    async fn apply(&self, _: &Work, plan: Plan) -> anyhow::Result<Next> {
        let (chaos, reporter) = (&*self.chaos, &self.chaos.reporter);
        match plan {
            Plan::Wait(next) => Ok(next),
            Plan::AnswerTargets(it) => reporter.explain(&it, requests::answer_targets(chaos, &it).await),
            Plan::AnswerConfig(it) => reporter.explain(&it, requests::answer_config(chaos, &it).await),
            Plan::DeleteTargets(it) => requests::delete_unless_needed(chaos, &it).await,
            Plan::DeleteConfig(it) => Ok(requests::delete(chaos, &it).await),
            Plan::Move(run, pods) => runs::move_on(chaos, &self.stores, &run, &pods).await,
        }
    }
}
