//! Warns somebody who writes a budget of the settings that the workloads lose, once the policy's budget gives way to it.

use std::collections::BTreeMap;

use super::{Policy, policy::put_winner_first};
use crate::{
    budgets::{
        api::settings::{BudgetSettings, MODE, Setting},
        count::{members::Members, namespace::Namespace},
        replica::io::BudgetReview,
    },
    runtime::{selector::PackedLabels, text::clip},
};

/// It goes by the policies and not by their budgets, since a workload and its budget are often applied together.
pub fn warning(review: &BudgetReview, namespace: &Namespace, policies: &[Policy]) -> Option<String> {
    let (written, target, index) =
        (review.newcomer.as_ref()?, review.settings.target.as_ref()?, namespace.index());
    let mut selecting =
        Vec::from_iter(policies.iter().filter_map(|policy| Some((policy, policy.in_force()?))));
    selecting.retain(|(_, rules)| rules.namespaces.matches(&index.labels));
    if selecting.is_empty() {
        return None;
    }
    let (members, _) = Members::find(target, index);
    let workloads =
        Vec::from_iter(members.workloads.iter().filter_map(|name| index.owners.watched().get(name)));
    let mut labels: Vec<&PackedLabels> =
        workloads.iter().filter_map(|found| found.template.as_ref()).collect();
    labels.extend(members.pods(target, index).map(|pod| &pod.labels));
    selecting.retain(|(_, rules)| {
        rules.pods.is_empty() || labels.iter().any(|labels| rules.pods.matches(*labels))
    });
    selecting.sort_by_key(|(policy, _)| policy.rank());
    put_winner_first(&mut selecting, |(_, rules)| *rules);
    let (policy, rules) = selecting.first().filter(|(_, rules)| !rules.binds())?;

    let mut settings: BTreeMap<_, _> = rules.annotations.iter().collect();
    let annotated = workloads.iter().filter_map(|found| found.overrides.as_deref()).flatten();
    settings.extend(
        annotated.filter(|(key, value)| Setting::named(key).is_some_and(|it| it.alone(value).is_ok())),
    );
    let mut lost = Vec::new();
    for (key, value) in settings {
        let alone = Setting::named(key).and_then(|setting| setting.alone(value).ok());
        if key != MODE
            && !written.contains_key(key)
            && alone.is_some_and(|alone| alone != BudgetSettings::default())
        {
            lost.push(format!("{key}={}", clip(value.trim(), 60)));
        }
    }
    (!lost.is_empty()).then(|| {
        format!(
            "this budget replaces that of BudgetPolicy {}, and loses {}; to change one thing, annotate the workload instead",
            policy.name,
            lost.join(", ")
        )
    })
}
