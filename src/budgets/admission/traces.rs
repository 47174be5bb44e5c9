//! Leaves a trace when somebody takes pods out of levee's hands, or deletes a budget. This entry fails
//! open and never refuses, so breaking glass does not depend on it. Its conditions pick the requests.

use serde::Deserialize;

use super::Admission;
use crate::{
    budgets::{
        api::{Metadata, Owner, OwnerName},
        driver::BrokenGlass,
    },
    webhook::review::{Answer, Review, Verb},
};

/// A pod, a workload or a budget.
#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

pub fn review(Admission { driver, .. }: &Admission, review: &Review) -> Answer {
    let object = if review.operation == Verb::Create { review.object() } else { review.old_object() };
    let Ok(Object { metadata }) = object else { return Answer::default() };
    let breaks_glass = match review.operation {
        Verb::Create | Verb::Update => true,
        // A policy's budgets come and go with their workloads, and one that is deleted is put back.
        Verb::Delete => metadata.policy().is_none(),
        Verb::Other => false,
    };
    if breaks_glass && !review.dry_run {
        let (kind, group) = (review.kind.kind.as_str().into(), review.kind.group.as_str().into());
        driver.report_broken_glass(&BrokenGlass {
            object: Owner {
                name: OwnerName { name: metadata.name.into(), kind, group },
                uid: metadata.uid.into(),
            },
            namespace: &review.namespace,
            caller: &review.user_info.username,
        });
    }
    Answer::default()
}
