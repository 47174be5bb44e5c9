//! Reviews of pod deletes, evictions, updates and resizes.

use std::{sync::Arc, time::Duration};

use kube::core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use serde::Deserialize;
use tracing::{debug, info};

use super::{Admission, autoscalers};
use crate::{
    budgets::{
        api::Operation,
        checks::{caller::Caller, deadline::Deadline, disruption::Disruption, refusal::Refusal},
        index::pod::PodObject,
        replica::io::{Admitted, Preconditions, Subject},
    },
    runtime::{
        discovery::PODS,
        meta::{Key, null_as_default},
        text::clip,
    },
    webhook::review::{Answer, Malformed, Review, Verb},
};

/// A stuck drain asks every five seconds for every pod.
const EVENT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    #[serde(deserialize_with = "null_as_default")]
    delete_options: DeleteOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    /// `kubectl drain --dry-run=server` says so only here.
    #[serde(deserialize_with = "null_as_default")]
    dry_run: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    preconditions: Preconditions,
}

/// What is asked for, and whether it is a dry run. `None` if the request cannot disrupt a pod.
fn read(review: &Review) -> Result<Option<(Subject, bool)>, Malformed> {
    let change = match (review.operation, review.sub_resource.as_str(), review.kind.kind.as_str()) {
        (Verb::Create, "eviction", _) => {
            let DeleteOptions { dry_run, preconditions } = review.object::<Eviction>()?.delete_options;
            let subject = Subject::Eviction { pod: review.name.clone(), preconditions };
            return Ok(Some((subject, review.dry_run || !dry_run.is_empty())));
        }
        (Verb::Delete, "", "Pod") => {
            let pod = review.old_object::<PodObject>()?;
            (!pod.is_condemned()).then(|| Disruption::new(Operation::Delete, pod.reduce()))
        }
        (Verb::Update, "" | "resize", "Pod") => {
            Disruption::of_update(&review.old_object()?, &review.object()?)
        }
        (Verb::Update, "status", "Pod") => {
            Disruption::of_status_update(&review.old_object()?, &review.object()?)
        }
        _ => None,
    };
    Ok(change.map(|change| (Subject::Change(Box::new(change)), review.dry_run)))
}

pub async fn review(admission: Arc<Admission>, review: Review) -> Answer {
    if admission.exemptions.cover(&review.user_info, &review.namespace) {
        return Answer::default();
    }
    let (subject, dry_run) = match read(&review) {
        Ok(Some(asked)) => asked,
        Ok(None) => return Answer::default(),
        Err(malformed) => {
            let message = clip(&format!("levee cannot read this review: {malformed}"), 512);
            return Answer::refuse(Status::failure(&message, "BadRequest").with_code(400));
        }
    };
    let (driver, namespace, caller) =
        (&admission.driver, review.namespace.as_str(), &review.user_info.username);
    let (operation, pod, doomed_pod) = match &subject {
        Subject::Eviction { pod, .. } => (Operation::Evict, pod.clone(), None),
        Subject::Change(change) => {
            let is_doomed = autoscalers::removes_node(&admission, &review, change).await;
            let reference = || PODS.preferred().reference(namespace, &change.pod.name, &change.pod.uid);
            (change.operation, change.pod.name.to_string(), is_doomed.then(reference))
        }
    };
    let asking = Caller { is_removing_node: doomed_pod.is_some(), ..Caller::named(caller) };
    let decided = driver.review(namespace, subject, asking, dry_run, review.deadline).await;
    if let (Some(doomed), Ok(Admitted::Guarded(_)), false) = (doomed_pod, &decided, dry_run) {
        info!(namespace, pod, caller, "admitted, because its node is being removed");
        let note = format!(
            "{caller} is removing this pod's node, so its delete is admitted whatever its budgets allow"
        );
        driver.context.events.warning(doomed, "NodeRemoved", &note);
    }

    let report = |verdict, reason, refusal: &Refusal| {
        driver.metrics.count_verdict(operation, verdict, refusal.label());
        let (operation, why) = (operation.name(), refusal.to_string());
        info!(namespace, budget = refusal.budget, pod, operation, caller, dry_run, why, "{verdict}");
        if let Some(budget) =
            refusal.budget.as_ref().filter(|_| !dry_run).and_then(|b| driver.reference(namespace, b))
        {
            driver
                .metrics
                .count_refusal(Key::new(namespace, budget.name.as_deref().unwrap_or_default()), verdict);
            let note = format!("{operation} of pod {pod} by {caller}: {why}");
            driver.context.events.warning_every(EVENT_INTERVAL, budget, reason, &note);
        }
    };
    match decided {
        Err(refusal) => {
            report("refused", "DisruptionRefused", &refusal);
            if !dry_run {
                warn_of_deadline(&admission, namespace, &pod, &refusal);
            }
            Answer::refuse(status(operation, &format!("{namespace}/{pod}"), &refusal, driver.cannot_wake()))
        }
        Ok(Admitted::Guarded(audited)) if !audited.is_empty() => {
            audited.iter().for_each(|refusal| report("audited", "WouldRefuse", refusal));
            let warn = |refusal| format!("audit mode: levee would refuse this: {refusal}");
            Answer { warnings: audited.iter().map(warn).collect(), ..Answer::default() }
        }
        Ok(admitted) => {
            let why = match admitted {
                Admitted::Unguarded => "unguarded",
                Admitted::TornDown => "teardown",
                Admitted::Guarded(_) => "within_budget",
            };
            driver.metrics.count_verdict(operation, "admitted", why);
            debug!(namespace, pod, operation = operation.name(), caller, dry_run, why, "admitted");
            Answer::default()
        }
    }
}

fn warn_of_deadline(Admission { driver, .. }: &Admission, namespace: &str, pod: &str, refusal: &Refusal) {
    let Some(Deadline::Running { left, whole }) = refusal.relief.deadline else { return };
    let uid =
        driver.with_namespace(namespace, |found| Some(found.index().pods.get(pod)?.uid.clone())).flatten();
    if let Some(uid) = uid.filter(|_| left <= whole / 2) {
        let note =
            format!("half of its deadline has passed, after which it is evicted beyond the limit: {refusal}");
        driver.context.events.warning_every(
            whole,
            PODS.preferred().reference(namespace, pod, &uid),
            "DeadlineNear",
            &note,
        );
    }
}

/// `kubectl drain` waits on 429 and gives up on anything else. There is no `retryAfterSeconds`,
/// on which client-go would retry ten times without a word.
fn status(operation: Operation, pod: &str, refusal: &Refusal, cannot_wake: bool) -> Status {
    let mut message = match operation {
        // A drain names the pod itself, and Cluster API groups pods by this message.
        Operation::Evict => refusal.to_string(),
        _ => format!("cannot {} pod {pod}: {refusal}", operation.name().to_lowercase()),
    };
    if cannot_wake && operation != Operation::Evict {
        message += ". levee lacks its role for remedies, so a controller may sleep on once there is room; any change to the pod wakes it";
    }
    let (code, reason) = match operation == Operation::Evict || refusal.is_retryable() {
        true => (429, "TooManyRequests"),
        false => (403, "Forbidden"),
    };
    // Some clients print the causes after the message.
    let by = match refusal.names().join(", ") {
        names if names.is_empty() => "levee".to_owned(),
        names => names,
    };
    let cause = StatusCause {
        reason: "DisruptionBudget".into(),
        message: format!("(held by {by})"),
        field: String::new(),
    };
    let (name, group, kind, uid) = Default::default();
    let details = StatusDetails { name, group, kind, uid, causes: vec![cause], retry_after_seconds: 0 };
    Status::failure(&message, reason).with_code(code).with_details(details)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::time::Instant;

    use super::*;

    /// The operation that a review asks for, and whether it is a dry run.
    fn asked(verb: &str, sub_resource: &str, old: Value, new: Value) -> Option<(Operation, bool)> {
        let kind = if sub_resource == "eviction" { "Eviction" } else { "Pod" };
        let request = json!({
            "uid": "u", "kind": {"kind": kind}, "operation": verb, "subResource": sub_resource, "name": "web",
            "oldObject": old, "object": new,
        });
        let body = json!({"request": request}).to_string();
        let review = Review::parse(body.as_bytes(), Instant::now(), Duration::from_secs(10)).unwrap();
        read(&review).unwrap().map(|(subject, dry_run)| match subject {
            Subject::Eviction { .. } => (Operation::Evict, dry_run),
            Subject::Change(change) => (change.operation, dry_run),
        })
    }

    #[test]
    fn a_review_becomes_the_operation_that_it_would_cause() {
        let pod = |image, cpu| json!({"spec": {"containers": [{"name": "app", "image": image, "resources": {"requests": {"cpu": cpu}}}]}});
        let dry_run = json!({"deleteOptions": {"dryRun": ["All"]}});
        assert_eq!(asked("CREATE", "eviction", Value::Null, json!({})), Some((Operation::Evict, false)));
        assert_eq!(asked("CREATE", "eviction", Value::Null, dry_run), Some((Operation::Evict, true)));
        assert_eq!(asked("DELETE", "", pod("a", "1"), Value::Null), Some((Operation::Delete, false)));
        assert_eq!(asked("UPDATE", "", pod("a", "1"), pod("b", "1")), Some((Operation::Update, false)));
        assert_eq!(asked("UPDATE", "resize", pod("a", "1"), pod("a", "2")), Some((Operation::Resize, false)));
        assert_eq!(asked("UPDATE", "", pod("a", "1"), pod("a", "1")), None);
    }
}
