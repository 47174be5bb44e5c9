//! The CEL by which the API server tells the requests that levee has to see.
//!
//! A CEL error counts as a failure of the webhook, so every field is optional here. An eviction has
//! no `oldObject`, and a delete no `object`.

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::Value;

use super::Exemptions;
use crate::budgets::{
    admission::ACCOUNTS,
    api::keep::{KEEP, PROTECTION},
    index::pod::{IN_PLACE_GATE, INVOLUNTARY_REASONS, NO_PROTECT, NO_PROTECT_VALUES},
};

pub fn may_disrupt(exemptions: &Exemptions) -> Vec<MatchCondition> {
    let changed = [
        "metadata.?labels.orValue({})",
        "metadata.?ownerReferences.orValue([])",
        "spec.?containers.orValue([]).map(c, c.?image.orValue(''))",
        "spec.?initContainers.orValue([]).map(c, c.?image.orValue(''))",
    ];
    let changed = changed.map(|field| format!("object.{field} != oldObject.{field}")).join(" || ");
    let closes_gate = format!(
        "{} && !{} && {}",
        has_condition("object", IN_PLACE_GATE, "False", ""),
        has_condition("oldObject", IN_PLACE_GATE, "False", ""),
        has_condition("oldObject", "Ready", "True", ""),
    );
    let reasons = format!(" && c.?reason.orValue('') in {}", list(&INVOLUNTARY_REASONS));
    let is_condemned = has_condition("oldObject", "DisruptionTarget", "True", &reasons);
    let active = format!(
        "oldObject == null || (!has(oldObject.metadata.deletionTimestamp) \
         && !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']) && {})",
        is_protected("oldObject")
    );
    let subresource = "request.?subResource.orValue('')";
    let disrupts = format!(
        "request.operation == 'CREATE' ? true : request.operation == 'DELETE' ? !{is_condemned} \
         : {subresource} == 'status' ? {closes_gate} : {} && ({subresource} == 'resize' || {changed})",
        is_protected("object")
    );
    vec![voluntary(exemptions), named("active-and-protected", active), named("may-disrupt", disrupts)]
}

/// A delete here is of a budget. Anything else is about a pod, or about a workload's template.
pub fn breaks_glass(exemptions: &Exemptions) -> Vec<MatchCondition> {
    let loses_protection = |path: &str| {
        let (new, old) = (is_protected(&format!("object{path}")), is_protected(&format!("oldObject{path}")));
        format!("!{new} && (oldObject == null || {old})")
    };
    let breaks = format!(
        "request.operation == 'DELETE' ? true : request.resource.resource == 'pods' ? {} : {}",
        loses_protection(""),
        loses_protection(".?spec.?template")
    );
    vec![voluntary(exemptions), named("breaks-glass", breaks)]
}

pub fn may_slip(keeps: bool, exemptions: &Exemptions) -> Vec<MatchCondition> {
    let keep =
        |object: &str| format!("{object}.metadata.?annotations[?'{KEEP}'].orValue('').trim().lowerAscii()");
    let (old, new) = (keep("oldObject"), keep("object"));
    let [had_replicas, has_replicas] =
        ["oldObject", "object"].map(|object| format!("{object}.?spec.?replicas.orValue(0) > 0"));
    // The admission policy for CRDs heeds their annotation.
    let mut deletes = format!(
        "oldObject.metadata.?labels[?'{PROTECTION}'].hasValue() \
         || ({old} == 'true' && request.resource.resource != 'customresourcedefinitions')"
    );
    if keeps {
        deletes += &format!(" || request.resource.resource != 'replicasets' || {had_replicas}");
    }
    let slips = format!(
        "has(oldObject.metadata.deletionTimestamp) ? false : request.operation == 'DELETE' ? {deletes} \
         : ({had_replicas} && !({has_replicas})) || ({old} != {new} && ({old} == 'true' || {new} == 'false'))"
    );
    let user = "request.userInfo.?username.orValue('')";
    let is_no_scaler = format!(
        "!({user}.startsWith('{ACCOUNTS}') && {}.exists(name, {user}.endsWith(':' + name)))",
        list(&exemptions.scalers)
    );
    vec![voluntary(exemptions), named("no-scaler", is_no_scaler), named("may-slip", slips)]
}

fn voluntary(Exemptions { users, groups, .. }: &Exemptions) -> MatchCondition {
    let (users, groups) = (list(users), list(groups));
    let expression = format!(
        "!(request.userInfo.?username.orValue('') in {users}) \
         && !request.userInfo.?groups.orValue([]).exists(group, group in {groups})"
    );
    named("voluntary", expression)
}

fn is_protected(pod: &str) -> String {
    let value = format!("{pod}.?metadata.?annotations[?'{NO_PROTECT}'].orValue('').trim().lowerAscii()");
    format!("(!({value} in {}))", list(&NO_PROTECT_VALUES))
}

fn has_condition(pod: &str, name: &str, status: &str, more: &str) -> String {
    format!(
        "{pod}.?status.?conditions.orValue([]).exists(c, \
         c.?type.orValue('') == '{name}' && c.?status.orValue('') == '{status}'{more})"
    )
}

/// A JSON list of strings is a CEL list of the same strings.
fn list(texts: &[impl AsRef<str>]) -> Value {
    texts.iter().map(AsRef::as_ref).collect()
}

fn named(name: &str, expression: String) -> MatchCondition {
    MatchCondition { name: name.to_owned(), expression }
}
