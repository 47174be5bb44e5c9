//! Runs a [`Replica`] under tokio: the watches, reads, writes and timers that it asks for. Nothing
//! here decides anything.

mod gate;
pub mod live;
pub mod metrics;
mod policies;
mod remedies;
pub mod surroundings;
mod watches;

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::{live::Live, metrics::BudgetMetrics};
use super::{
    api::{BUDGETS, Metadata, Status, StatusUpdate, route::Routes},
    checks::{caller::Caller, refusal::Refusal},
    count::{Count, namespace::Namespace, view::Now},
    remedies::Remedies,
    replica::{
        Config, Replica,
        io::{Admitted, Call, Effect, Input, Notice, Reply, RequestId, Review, Subject, WriteError},
    },
};
use crate::runtime::{
    Context,
    client::{ApiError, within},
    discovery::{PODS, Resource},
    meta::Key,
};

const AWAITED: &str = "budgets and pods to be listed";
const CALL_LIMIT: Duration = Duration::from_secs(8);

pub struct Driver {
    pub context: Context,
    pub metrics: BudgetMetrics,
    pub live: Live,
    /// The requests that levee needs to see, with their number. `None` until the budgets are known.
    pub routes: watch::Sender<Option<(u64, Routes)>>,
    policies: policies::Policies,
    config: Config,
    started: Instant,
    state: Mutex<State>,
    /// The served version of the budget API.
    resource: Mutex<Resource>,
    timer: watch::Sender<Option<Instant>>,
    /// The remedies have something new to look at.
    stirred: Notify,
    /// A step or a call has panicked, so the replica's state cannot be trusted.
    broken: CancellationToken,
}

struct State {
    replica: Replica,
    remedies: Remedies,
    last_request: RequestId,
    callers: HashMap<RequestId, oneshot::Sender<Result<Admitted, Refusal>>>,
    /// What makes each running watch list again, by its resource.
    relists: HashMap<&'static str, Arc<Notify>>,
}

impl Driver {
    pub fn start(context: &Context, config: Config) -> Arc<Self> {
        let (remedies, callers, relists) = Default::default();
        let driver = Arc::new(Self {
            context: context.clone(),
            metrics: BudgetMetrics::new(&context.metrics),
            live: Live::new(context.client.clone()),
            routes: watch::Sender::new(None),
            stirred: Notify::new(),
            policies: Default::default(),
            config,
            started: Instant::now(),
            state: Mutex::new(State {
                replica: Replica::new(config),
                remedies,
                last_request: 0,
                callers,
                relists,
            }),
            resource: Mutex::new(BUDGETS.preferred()),
            timer: watch::Sender::new(None),
            broken: CancellationToken::new(),
        });
        context.readiness.wait_for(AWAITED);
        context.spawn("budget replica", driver.clone().keep_time());
        context.spawn("budget leadership", driver.clone().follow_leadership());
        context.spawn("budget remedies", driver.clone().apply_remedies());
        let scraped = driver.clone();
        context.metrics.on_scrape(move || scraped.refresh_gauges());
        driver.step(Input::Start);
        driver
    }

    /// Dropping the future withdraws the request.
    pub async fn review(
        self: &Arc<Self>,
        namespace: &str,
        subject: Subject,
        caller: Caller,
        dry_run: bool,
        deadline: Instant,
    ) -> Result<Admitted, Refusal> {
        struct Withdrawal<'a>(&'a Arc<Driver>, RequestId);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                let state = &mut *self.0.state.lock();
                if state.callers.remove(&self.1).is_some() {
                    self.0.step_locked(state, Input::Abandoned(self.1));
                }
            }
        }
        let review = Review {
            namespace: namespace.to_owned(),
            subject,
            caller,
            dry_run,
            deadline: deadline - self.started,
        };
        let (caller, answer) = oneshot::channel();
        let _withdrawal = {
            let state = &mut *self.state.lock();
            state.last_request += 1;
            let id = state.last_request;
            state.callers.insert(id, caller);
            self.step_locked(state, Input::Review(id, Box::new(review)));
            Withdrawal(self, id)
        };
        let answer = self.broken.run_until_cancelled(answer).await.and_then(Result::ok);
        answer
            .filter(|_| !self.broken.is_cancelled())
            .unwrap_or_else(|| Err(Refusal::trouble("it has failed")))
    }

    /// The API server follows the routes with this number.
    pub fn routed(self: &Arc<Self>, serial: u64) {
        self.step(Input::Routed(serial));
    }

    /// Lends a namespace to `read`, if levee knows of anything in it.
    pub fn with_namespace<T>(&self, name: &str, read: impl FnOnce(&Namespace) -> T) -> Option<T> {
        self.state.lock().replica.namespaces().get(name).map(read)
    }

    /// What an Event about a budget is attached to.
    pub fn reference(&self, namespace: &str, name: &str) -> Option<ObjectReference> {
        let uid =
            self.with_namespace(namespace, |namespace| Some(namespace.budget(name)?.metadata.uid.clone()))??;
        Some(self.resource.lock().reference(namespace, name, &uid))
    }

    fn now(&self) -> Now {
        Now { steady: self.started.elapsed(), wall: Timestamp::now() }
    }

    fn step(self: &Arc<Self>, input: Input) {
        self.step_locked(&mut self.state.lock(), input);
    }

    /// Effects are started under the lock, so that they keep their order.
    fn step_locked(self: &Arc<Self>, state: &mut State, input: Input) {
        let _guard = BreaksOnPanic(&self.broken);
        for effect in state.replica.step(input, self.now()) {
            match effect {
                Effect::Watch(kind) => match state.relists.get(kind.plural) {
                    Some(relist) => relist.notify_one(),
                    None => {
                        let relist = state.relists.entry(kind.plural).or_default().clone();
                        self.context.spawn(kind.plural, self.clone().watch(kind, relist));
                    }
                },
                Effect::Call(id, call) => {
                    let driver = self.clone();
                    tokio::spawn(async move {
                        let _guard = BreaksOnPanic(&driver.broken);
                        driver.step(Input::Reply(id, driver.call(call).await));
                    });
                }
                Effect::Answer(id, outcome) => {
                    _ = state.callers.remove(&id).map(|caller| caller.send(outcome))
                }
                Effect::Timer(time) => _ = self.timer.send_replace(self.started.checked_add(time)),
                Effect::Ready => self.context.readiness.done(AWAITED),
                Effect::Routes(serial, routes) => _ = self.routes.send_replace(Some((serial, routes))),
                Effect::Refused(namespace, refused) => {
                    self.stir(&mut state.remedies, |remedies| {
                        remedies.refused(&namespace, &refused.0, &refused.1, self.now())
                    });
                }
                Effect::Waiting(namespace) => {
                    self.stir(&mut state.remedies, |remedies| remedies.changed(&namespace))
                }
                Effect::Notice(budget, uid, notice) => self.publish(&budget, &uid, notice),
            }
        }
    }

    /// Ends only if the replica is broken, which fails `/healthz`.
    async fn keep_time(self: Arc<Self>) {
        let (mut timer, mut next) = (self.timer.subscribe(), None);
        timer.mark_changed();
        loop {
            tokio::select! {
                () = self.broken.cancelled() => return,
                _ = timer.changed() => next = *timer.borrow_and_update(),
                () = sleep_until(next.unwrap_or(self.started)), if next.is_some() => {
                    next = None;
                    self.step(Input::Timer);
                }
            }
        }
    }

    async fn follow_leadership(self: Arc<Self>) {
        loop {
            self.context.leadership.acquired().await;
            self.step(Input::Leader(true));
            self.context.leadership.lost().await;
            self.step(Input::Leader(false));
        }
    }

    async fn call(&self, call: Call) -> Reply {
        let text = |error: ApiError| error.to_string();
        match call {
            Call::ReadPod(pod) => Reply::Pod(within(CALL_LIMIT, self.live.pod(&pod)).await.map_err(text)),
            Call::ReadOwner(namespace, owner) => Reply::Owner(self.live.owner(&namespace, &owner).await),
            Call::ReadNamespace(name) => {
                Reply::Terminating(within(CALL_LIMIT, self.live.is_terminating(&name)).await.map_err(text))
            }
            Call::ListPods(namespace, labels) => {
                let pods = PODS.preferred().api(&self.context.client, &namespace);
                Reply::Pods(within(CALL_LIMIT, pods.list(&labels)).await.map_err(text))
            }
            Call::AskGate(call) => Reply::Gate(gate::ask(&self.context.client, &call).await),
            Call::WriteStatus { namespace, metadata, status } => {
                self.write(&namespace, &metadata, &status).await
            }
        }
    }

    async fn write(&self, namespace: &str, metadata: &Metadata, status: &Status) -> Reply {
        let resource = *self.resource.lock();
        let update =
            StatusUpdate { api_version: resource.api_version(), kind: BUDGETS.kind, metadata, status };
        let api = resource.api(&self.context.client, namespace);
        let (label, result) = match within(CALL_LIMIT, api.replace_status(&metadata.name, &update)).await {
            Ok(stored) => ("stored", Ok(stored)),
            Err(error) if error.is_conflict() || error.is_not_found() => {
                ("conflict", Err(WriteError::Conflict))
            }
            Err(error) => {
                warn!(namespace, budget = metadata.name, %error, "cannot write the budget's status");
                ("failed", Err(WriteError::Unknown(error.to_string())))
            }
        };
        self.metrics.count_write(label);
        Reply::Written(result)
    }

    fn publish(&self, Key { namespace, name }: &Key, uid: &str, notice: Notice) {
        let (reason, note) = match notice {
            Notice::Problem(reason, message) => (reason, message),
            Notice::OtherWriter(manager) => (
                "AnotherWriter",
                format!("{manager:?} also writes this status; switch OpenKruise's budget controller off"),
            ),
            Notice::Forced(pod) => {
                self.metrics.forced.inc();
                (
                    "DeadlinePassed",
                    format!(
                        "the eviction of pod {pod} was admitted beyond the limit, because its deadline had passed"
                    ),
                )
            }
            Notice::Lapsed(pod) => {
                self.metrics.lapsed.inc();
                let lapse = self.config.lapses.removal;
                let note = format!("the removal of pod {pod} was admitted but has not happened in {lapse:?}");
                ("NotDeleted", note + ", so its place is released")
            }
        };
        warn!(namespace, budget = name, reason, note, "a budget needs attention");
        self.context.events.warning(self.resource.lock().reference(namespace, name, uid), reason, &note);
    }

    fn refresh_gauges(&self) {
        let replica = &self.state.lock().replica;
        let view = replica.view(self.now());
        self.metrics.stale.set(view.stale.into());
        self.metrics.clear_budgets(|key| {
            replica.namespaces().get(&key.namespace).is_some_and(|n| n.budget(&key.name).is_some())
        });
        for (name, namespace) in replica.namespaces() {
            for (budget, status) in
                namespace.budgets().filter_map(|budget| Some((budget, budget.stored.as_ref()?)))
            {
                let has_fault = Count::new(namespace, budget, view).problem().is_some();
                self.metrics.set_budget(name, budget.name(), status, has_fault);
            }
        }
    }
}

struct BreaksOnPanic<'a>(&'a CancellationToken);

impl Drop for BreaksOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.cancel();
        }
    }
}
