//! Runs the [`Machines`] under tokio: the watches, calls and timers that they ask for. Nothing here
//! decides anything, or remembers anything of the cluster.

mod calls;
mod entries;
mod gate;
mod gauges;
mod keep;
pub mod live;
mod metrics;
mod policies;
mod remedies;
mod reports;
pub mod surroundings;
mod watches;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use self::{
    calls::Api,
    metrics::BudgetMetrics,
    reports::{Reporter, Request},
};
pub use self::{entries::keep_entries, reports::BrokenGlass};
use super::{
    api::BUDGETS,
    api::Owner,
    checks::refusal::Refusal,
    count::view::Now,
    keep::io::{Ruling, Slip},
    machines::{Effect, Input, Machines},
    replica::{
        Config,
        io::{Announcement, Answer, RequestId, Review},
    },
};
use crate::runtime::{Context, discovery::Resource};

const AWAITED: &str = "budgets and pods to be listed";

pub struct Driver {
    context: Context,
    config: Config,
    started: Instant,
    state: Mutex<State>,
    api: Api,
    reporter: Reporter,
    metrics: Arc<BudgetMetrics>,
    /// The served version of the budget API.
    budget_api: Arc<Mutex<Resource>>,
    routes: watch::Sender<Option<Announcement>>,
    timer: watch::Sender<Option<Instant>>,
    /// A step or a call has panicked, so the machines' state cannot be trusted.
    broken: CancellationToken,
}

struct State {
    machines: Machines,
    last_request: RequestId,
    /// Where the answer to each open review goes.
    waiting: HashMap<RequestId, Waiting>,
    /// By its resource, what makes each running watch list again.
    relists: HashMap<&'static str, Arc<Notify>>,
}

enum Waiting {
    Answer(oneshot::Sender<Answer>),
    Warnings(oneshot::Sender<Vec<String>>),
    Ruling(oneshot::Sender<Ruling>),
}

impl Driver {
    /// levee does not guard the `skipped` namespaces.
    pub fn start(context: &Context, config: Config, skipped: BTreeSet<String>) -> Arc<Self> {
        let metrics = Arc::new(BudgetMetrics::new(&context.metrics));
        let budget_api = Arc::new(Mutex::new(BUDGETS.preferred()));
        let state = State {
            machines: Machines::new(config.clone(), skipped),
            last_request: 0,
            waiting: HashMap::new(),
            relists: HashMap::new(),
        };
        let driver = Arc::new(Self {
            context: context.clone(),
            config,
            started: Instant::now(),
            state: Mutex::new(state),
            api: Api::new(context.client.clone(), budget_api.clone(), metrics.clone()),
            reporter: Reporter::new(context.clone(), budget_api.clone(), metrics.clone()),
            metrics,
            budget_api,
            routes: watch::Sender::new(None),
            timer: watch::Sender::new(None),
            broken: CancellationToken::new(),
        });
        context.readiness.wait_for(AWAITED);
        context.spawn("budget replica", driver.clone().keep_time());
        context.spawn("budget leadership", driver.clone().follow_leadership());
        let scraped = driver.clone();
        context.metrics.on_scrape(move || scraped.refresh_gauges());
        driver.step(Input::Start);
        driver
    }

    /// A deadline as the machines count time.
    pub fn steady(&self, instant: Instant) -> std::time::Duration {
        instant - self.started
    }

    /// Gets the verdict on a disruption, and reports it. Dropping the future withdraws the request.
    pub async fn review(self: &Arc<Self>, review: Review) -> Answer {
        let request = Request::of(&review);
        let answer = self.ask(Waiting::Answer, |id| Input::Review(id, Box::new(review))).await;
        let answer = answer.unwrap_or_else(|| Answer {
            outcome: Err(Refusal::trouble("it has failed")),
            budget_uids: Default::default(),
            trail: None,
        });
        self.reporter.verdict(&request, &answer);
        answer
    }

    /// Gets the warnings for the review of a budget that `input` makes of a request's ID.
    pub async fn warnings(self: &Arc<Self>, input: impl FnOnce(RequestId) -> Input) -> Vec<String> {
        self.ask(Waiting::Warnings, input).await.unwrap_or_default()
    }

    /// Gets the ruling on a request that could remove an application, and reports it unless it is a dry run.
    pub async fn review_slip(self: &Arc<Self>, slip: Slip, dry_run: bool) -> Ruling {
        let ruling = self.ask(Waiting::Ruling, |id| Input::ReviewSlip(id, Box::new(slip))).await;
        if let (Some(Ruling::Loses(loss)), false) = (&ruling, dry_run) {
            self.reporter.loss(loss);
        }
        ruling.unwrap_or_else(|| Ruling::Unchecked("it has failed".to_owned()))
    }

    /// `namespace` is empty for an object that has none.
    pub fn report_lifted(&self, object: &Owner, namespace: &str, caller: &str) {
        self.reporter.lifted(object, namespace, caller);
    }

    pub fn report_broken_glass(&self, broken: &BrokenGlass<'_>) {
        self.reporter.broken_glass(broken);
    }

    /// `None` if the machines are broken.
    async fn ask<T>(
        self: &Arc<Self>,
        waiting: fn(oneshot::Sender<T>) -> Waiting,
        input: impl FnOnce(RequestId) -> Input,
    ) -> Option<T> {
        /// Tells the machines when a caller hangs up before its answer.
        struct Withdrawal<'a>(&'a Arc<Driver>, RequestId);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                let was_waiting = self.0.state.lock().waiting.remove(&self.1).is_some();
                if was_waiting {
                    self.0.step(Input::Abandoned(self.1));
                }
            }
        }
        let (sender, receiver) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            state.last_request += 1;
            state.waiting.insert(state.last_request, waiting(sender));
            state.last_request
        };
        let _withdrawal = Withdrawal(self, id);
        self.step(input(id));
        let answer = self.broken.run_until_cancelled(receiver).await?.ok();
        if self.broken.is_cancelled() { None } else { answer }
    }

    fn now(&self) -> Now {
        Now { steady: self.started.elapsed(), wall: Timestamp::now() }
    }

    /// Effects are started under the lock, so that they keep their order. Reports write to the log,
    /// so they wait until it is released.
    fn step(self: &Arc<Self>, input: Input) {
        let _guard = BreaksOnPanic(&self.broken);
        let mut reports = Vec::new();
        let mut guard = self.state.lock();
        let (state, now) = (&mut *guard, self.now());
        for effect in state.machines.step(input, now) {
            match effect {
                Effect::Watch(kind) => match state.relists.get(kind.plural) {
                    Some(relist) => relist.notify_one(),
                    None => {
                        let relist = state.relists.entry(kind.plural).or_default().clone();
                        self.context.spawn(kind.plural, watches::run(self.clone(), kind, relist));
                    }
                },
                Effect::Call(id, call) => {
                    let driver = self.clone();
                    tokio::spawn(async move {
                        let _guard = BreaksOnPanic(&driver.broken);
                        driver.step(Input::Reply(id, driver.api.call(call).await));
                    });
                }
                Effect::Answer(id, answer) => {
                    if let Some(Waiting::Answer(caller)) = state.waiting.remove(&id) {
                        _ = caller.send(answer);
                    }
                }
                Effect::Warnings(id, warnings) => {
                    if let Some(Waiting::Warnings(caller)) = state.waiting.remove(&id) {
                        _ = caller.send(warnings);
                    }
                }
                Effect::Ruling(id, ruling) => {
                    if let Some(Waiting::Ruling(caller)) = state.waiting.remove(&id) {
                        _ = caller.send(ruling);
                    }
                }
                Effect::Timer(time) => _ = self.timer.send_replace(self.started.checked_add(time)),
                Effect::Ready => self.context.readiness.done(AWAITED),
                Effect::Routes(routes) => _ = self.routes.send_replace(routes),
                Effect::Report(report) => reports.push(report),
            }
        }
        drop(guard);
        self.metrics.observe_step(self.started.elapsed().saturating_sub(now.steady));
        for report in reports {
            self.reporter.publish(report);
        }
    }

    /// Ends only if the machines are broken, which fails `/healthz`.
    async fn keep_time(self: Arc<Self>) {
        let (mut timer, mut next) = (self.timer.subscribe(), None);
        timer.mark_changed();
        loop {
            tokio::select! {
                () = self.broken.cancelled() => return,
                _ = timer.changed() => next = *timer.borrow_and_update(),
                () = wait_until(next.unwrap_or(self.started)), if next.is_some() => {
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

    /// Reads the gauges of a slice of budgets at a time, so that reviews go on during a scrape.
    fn refresh_gauges(&self) {
        let mut last = None;
        loop {
            let state = self.state.lock();
            last = self.metrics.read_budgets(&state.machines, last, self.config.slice, self.now());
            parking_lot::MutexGuard::unlock_fair(state);
            if last.is_none() {
                break;
            }
        }
        self.metrics.forget_budgets(|key| {
            let state = self.state.lock();
            let namespace = state.machines.replica().namespaces().get(&key.namespace);
            namespace.is_some_and(|namespace| namespace.budget(&key.name).is_some())
        });
    }
}

/// A time that has come only lets other tasks go first. tokio's timer would round it up to its next tick.
async fn wait_until(time: Instant) {
    if time <= Instant::now() { tokio::task::yield_now().await } else { sleep_until(time).await }
}

struct BreaksOnPanic<'a>(&'a CancellationToken);

impl Drop for BreaksOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.cancel();
        }
    }
}
