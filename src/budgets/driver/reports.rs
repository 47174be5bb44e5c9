//! Tells people what has happened, in the log, in metrics and in Events.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tracing::{debug, info, warn};

use super::metrics::BudgetMetrics;
use crate::{
    budgets::{
        api::{BUDGETS, Operation, Owner, keep},
        checks::refusal::Refusal,
        index::pod::NO_PROTECT,
        keep::{
            Loss,
            io::{Act, Slip},
        },
        machines::Report,
        policies::{self, Complaint},
        remedies,
        remedies::io::ErrorKind,
        replica::io::{Admitted, Answer, Notice, Review, WriteError},
    },
    runtime::{
        Context,
        discovery::{PODS, Resource},
        meta::Key,
    },
};

/// The least time between two Events about a budget's refusals. A stuck drain asks every five seconds
/// for every pod.
const EVENT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Reporter {
    context: Context,
    /// The served version of the budget API.
    budget_api: Arc<Mutex<Resource>>,
    metrics: Arc<BudgetMetrics>,
}

/// What the report of a verdict says of its request.
pub struct Request {
    namespace: String,
    pod: String,
    operation: Operation,
    caller: Box<str>,
    dry_run: bool,
}

impl Request {
    pub fn of(review: &Review) -> Self {
        Self {
            namespace: review.namespace.clone(),
            pod: review.subject.pod_name().to_owned(),
            operation: review.subject.operation(),
            caller: review.caller.clone(),
            dry_run: review.dry_run,
        }
    }
}

/// Somebody has taken pods out of levee's hands, or deleted a written budget.
pub struct BrokenGlass<'a> {
    /// A pod, a workload whose template has changed, or a budget.
    pub object: Owner,
    pub namespace: &'a str,
    pub caller: &'a str,
}

impl Reporter {
    pub fn new(context: Context, budget_api: Arc<Mutex<Resource>>, metrics: Arc<BudgetMetrics>) -> Self {
        Self { context, budget_api, metrics }
    }

    pub fn publish(&self, report: Report) {
        match report {
            Report::Notice(key, uid, notice) => self.notice(&key, &uid, notice),
            Report::Remedy(report) => self.remedy(*report),
            Report::Policy(report) => self.pass(report),
            Report::Complaint(namespace, Complaint { workload, message }) => {
                warn!(namespace, workload = %workload.name, why = message, "an annotation is ignored");
                self.context.events.warning(workload.reference(&namespace), "AnnotationIgnored", &message);
            }
        }
    }

    pub fn verdict(&self, request: &Request, answer: &Answer) {
        let Request { namespace, pod, operation, caller, dry_run } = request;
        if let Some(trail) = &answer.trail {
            info!(
                namespace,
                pod,
                node = &*trail.node,
                operation = operation.name(),
                caller = &**caller,
                room_left = trail.room_left(),
                forced_by = trail.forced_by,
                "admitted a disruption"
            );
        }
        let why = match &answer.outcome {
            Err(refusal) => return self.refusal(request, refusal, "refused", "DisruptionRefused", answer),
            Ok(Admitted::Guarded(audited)) if !audited.is_empty() => {
                for refusal in audited {
                    self.refusal(request, refusal, "audited", "WouldRefuse", answer);
                }
                return;
            }
            Ok(Admitted::Guarded(_)) => "within_budget",
            Ok(Admitted::Unguarded) => "unguarded",
            Ok(Admitted::TornDown) => "teardown",
        };
        self.metrics.count_verdict(*operation, "admitted", why);
        debug!(namespace, pod, operation = operation.name(), caller = &**caller, dry_run, why, "admitted");
    }

    fn refusal(
        &self,
        request: &Request,
        refusal: &Refusal,
        verdict: &'static str,
        reason: &'static str,
        answer: &Answer,
    ) {
        let Request { namespace, pod, operation, caller, dry_run } = request;
        self.metrics.count_verdict(*operation, verdict, refusal.label());
        let (operation, why) = (operation.name(), refusal.to_string());
        info!(
            namespace,
            budget = refusal.budget,
            pod,
            operation,
            caller = &**caller,
            dry_run,
            why,
            "{verdict}"
        );
        if let Some(name) = &refusal.budget
            && let Some(uid) = answer.budget_uids.get(name)
        {
            self.metrics.count_refusal(Key::new(namespace, name), verdict);
            let budget = self.budget_api.lock().reference(namespace, name, uid);
            let note = format!("{operation} of pod {pod} by {caller}: {why}");
            self.context.events.warning_every(EVENT_INTERVAL, budget, reason, &note);
        }
    }

    fn notice(&self, Key { namespace, name }: &Key, uid: &str, notice: Notice) {
        let events = &self.context.events;
        let pod = || PODS.preferred().reference(namespace, name, uid);
        let (reason, note) = match notice {
            Notice::DeadlineNear(deadline, refusal) => {
                let note = format!(
                    "half of its deadline has passed, after which it is evicted beyond the limit: {refusal}"
                );
                return events.warning_every(deadline, pod(), "DeadlineNear", &note);
            }
            Notice::NodeRemoved(caller) => {
                let note = format!(
                    "{caller} is removing this pod's node, so its delete is admitted whatever its budgets allow"
                );
                return events.warning(pod(), "NodeRemoved", &note);
            }
            Notice::DrainForced(caller) => {
                let note = format!(
                    "{caller} may patch this pod's node, which is being drained, so its delete is admitted beyond the limit"
                );
                return events.warning(pod(), "DrainForced", &note);
            }
            Notice::Problem(reason, message) => (reason, message),
            Notice::OtherWriter(manager) => {
                let note =
                    format!("{manager:?} also writes this status; switch OpenKruise's budget controller off");
                ("AnotherWriter", note)
            }
            Notice::Forced(pod, caller) => {
                self.metrics.forced.inc();
                let note = format!(
                    "the removal of pod {pod} by {caller} was admitted beyond the limit, because its deadline had passed"
                );
                ("DeadlinePassed", note)
            }
            Notice::Lapsed(pod, lapse) => {
                self.metrics.lapsed.inc();
                let note = format!("the removal of pod {pod} was admitted but has not happened in {lapse:?}");
                ("NotDeleted", note + ", so its place is released")
            }
        };
        warn!(namespace, budget = name, reason, note, "a budget needs attention");
        events.warning(self.budget_api.lock().reference(namespace, name, uid), reason, &note);
    }

    fn remedy(&self, report: remedies::io::Report) {
        let remedies::io::Report { namespace, object, remedy, result, is_expected } = report;
        let label = match result.as_ref().map_err(|error| error.kind) {
            Ok(_) => "done",
            Err(ErrorKind::Declined | ErrorKind::Rejected) => "declined",
            Err(ErrorKind::Forbidden) => "forbidden",
            Err(ErrorKind::Failed) => "failed",
        };
        self.metrics.count_remedy(remedy, label);
        match result {
            Ok(None) => {}
            Ok(Some((reason, note))) => {
                info!(namespace, object = %object.name, reason, note, "applied a remedy");
                self.metrics.count_surge(reason);
                let kind = object.name.watched_kind().unwrap_or(PODS);
                let about = kind.preferred().reference(&namespace, &object.name.name, &object.uid);
                self.context.events.normal(about, reason, &note);
            }
            Err(error) if is_expected => {
                debug!(namespace, object = %object.name, remedy, error = error.message, "cannot apply a remedy");
            }
            Err(error) => {
                warn!(namespace, object = %object.name, remedy, error = error.message, "cannot apply a remedy")
            }
        }
    }

    fn pass(&self, policies::io::Report { lane, subject, result }: policies::io::Report) {
        let label = match result {
            Ok(()) => "done",
            Err(WriteError::Conflict) => "conflict",
            Err(WriteError::Unknown(error)) => {
                warn!(controller = lane, key = subject, error, "reconcile failed; retrying");
                "failed"
            }
        };
        self.context.metrics.count_reconcile(lane, label);
    }

    /// Helm 3 reports success though a delete has been refused, so each refusal leaves an Event.
    pub fn loss(&self, loss: &Loss) {
        let Slip { namespace, object, caller, act, .. } = &loss.slip;
        let (verdict, reason) =
            if loss.audit { ("audited", keep::AUDITED) } else { ("refused", keep::REFUSED) };
        warn!(namespace, object = %object.name, caller = &**caller, why = loss.to_string(), "{verdict} a slip");
        self.metrics.count_slip(verdict);
        let about = object.reference(if *act == Act::DeleteNamespace { "" } else { namespace });
        self.context.events.warning(about, reason, &format!("asked by {caller}: {loss}"));
    }

    pub fn lifted(&self, object: &Owner, namespace: &str, caller: &str) {
        warn!(namespace, object = %object.name, caller, "an object is no longer kept");
        self.metrics.count_broken_glass("keep_lifted");
        let note = format!("{caller} changed {}, so that this may be deleted", keep::KEEP);
        self.context.events.warning(object.reference(namespace), "KeepLifted", &note);
    }

    pub fn broken_glass(&self, BrokenGlass { object, namespace, caller }: &BrokenGlass<'_>) {
        let (name, events) = (&*object.name.name, &self.context.events);
        if object.name.is_a(BUDGETS) {
            warn!(namespace, budget = name, caller, "a budget is deleted");
            self.metrics.count_broken_glass("budget_deleted");
            let budget = BUDGETS.preferred().reference(namespace, name, &object.uid);
            return events.warning(budget, "BudgetDeleted", &format!("{caller} deleted this budget"));
        }
        let note = if object.name.is_a(PODS) {
            warn!(namespace, pod = name, caller, "a pod is taken out of its budgets' protection");
            format!("{caller} set {NO_PROTECT}, so no budget holds this pod")
        } else {
            warn!(namespace, workload = %object.name, caller, "a workload is taken out of its budgets' protection");
            format!("{caller} set {NO_PROTECT} in the pod template, so no budget holds its new pods")
        };
        self.metrics.count_broken_glass("no_protect");
        events.warning(object.reference(namespace), "ProtectionRemoved", &note);
    }
}
