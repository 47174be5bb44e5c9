//! Reviews of pod deletes, evictions, updates and resizes.

use std::sync::Arc;

use kube::core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use serde::Deserialize;

use super::Admission;
use crate::{
    budgets::{
        api::Operation,
        checks::{disruption::Disruption, refusal::Refusal},
        index::pod::PodObject,
        replica::io::{self, Credentials, Preconditions, Subject},
    },
    runtime::{meta::null_as_default, text::clip},
    webhook::review::{Answer, Caller, Malformed, Review, Verb},
};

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

/// `fails_closed` is whether the entry does that the review came through.
pub async fn review(admission: Arc<Admission>, review: Review, fails_closed: bool) -> Answer {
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
    let (operation, pod) = (subject.operation(), format!("{}/{}", review.namespace, subject.pod_name()));
    let Caller { username, groups, uid, extra } = review.user_info;
    let asked = io::Review {
        namespace: review.namespace,
        subject,
        caller: username.as_str().into(),
        credentials: (operation == Operation::Delete).then(|| Box::new(Credentials { uid, groups, extra })),
        dry_run,
        fails_closed,
        deadline: admission.driver.steady(review.deadline),
    };
    let io::Answer { outcome, trail, .. } = admission.driver.review(asked).await;
    if let Err(refusal) = &outcome {
        return Answer::refuse(status(operation, &pod, refusal));
    }
    let warn = |refusal| format!("audit mode: levee would refuse this: {refusal}");
    let mut answer =
        Answer { warnings: io::refusals(&outcome).iter().map(warn).collect(), ..Answer::default() };
    if let Some(trail) = trail {
        answer.audit_annotations.extend([
            ("pod", pod),
            ("node", trail.node.to_string()),
            ("caller", username),
            ("operation", operation.name().to_owned()),
            ("room-left", trail.room_left()),
        ]);
        answer.audit_annotations.extend(trail.forced_by.map(|cause| ("forced-by", cause.to_owned())));
    }
    answer
}

/// `kubectl drain` waits on 429 and gives up on anything else. There is no `retryAfterSeconds`,
/// on which client-go would retry ten times without a word.
fn status(operation: Operation, pod: &str, refusal: &Refusal) -> Status {
    let message = match operation {
        // A drain names the pod itself, and Cluster API groups pods by this message.
        Operation::Evict => refusal.to_string(),
        _ => format!("cannot {} pod {pod}: {refusal}", operation.name().to_lowercase()),
    };
    let is_retried = operation == Operation::Evict || refusal.is_retryable();
    let (code, reason) = if is_retried { (429, "TooManyRequests") } else { (403, "Forbidden") };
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
    use std::time::Duration;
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
        read(&review).unwrap().map(|(subject, dry_run)| (subject.operation(), dry_run))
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
