use proptest::{prelude::*, sample::subsequence};
use serde_json::{Value, json};

use super::*;
use crate::placement::{
    fixtures::{self, parse, seeded},
    triggers,
};

type Stored = BTreeMap<String, Arc<Page>>;

fn listing(numbers: impl IntoIterator<Item = usize>) -> Rule {
    fixtures::rule(json!({}), &numbers.into_iter().map(|number| format!("c-{number}")).collect::<Vec<_>>())
}

fn page(rule: &Rule, name: &str, clusters: Vec<String>) -> Arc<Page> {
    let (name, label) = (name.to_owned(), Some(rule.key.name.clone()));
    Arc::new(Page { name, label, owners: vec![owner(rule)], clusters, ..Default::default() })
}

fn pages_of(rule: &Rule) -> Stored {
    let wanted = Plan::new(rule).wanted.into_iter();
    wanted.map(|(name, clusters)| (name.clone(), page(rule, &name, clusters.to_vec()))).collect()
}

/// Runs one reconcile in which the writes to `broken` fail, and checks after each step that no listed
/// cluster has dropped out. Returns the steps, as `2` for a write and `-2` for a deletion.
fn reconcile(rule: &Rule, stored: &mut Stored, broken: &[usize]) -> Vec<String> {
    let published = |stored: &Stored| -> HashSet<String> {
        let ours = stored.values().filter(|page| page.rule() == Some("web"));
        ours.flat_map(|page| page.clusters.clone()).collect()
    };
    let before = published(stored);
    let staying: HashSet<_> = rule.decisions.iter().filter(|name| before.contains(*name)).cloned().collect();
    let mut plan = Plan::new(rule);
    stored.iter().for_each(|(name, page)| plan.saw(name, Some(page)));
    let mut steps = Vec::new();
    while let Some(step) = plan.next_step() {
        let (name, next) = match step {
            Step::Write { name, clusters, .. } => (name.clone(), Some(page(rule, &name, clusters))),
            Step::Delete(page) => (page.name.clone(), None),
        };
        steps.push(name.replace("web-decision-", if next.is_some() { "" } else { "-" }));
        if broken.iter().any(|number| page_name(rule, *number) == name) {
            plan.failed(&name);
        } else if let Some(page) = next {
            assert!(page.clusters.len() <= PAGE_SIZE);
            plan.saw(&name, Some(&page));
            stored.insert(name, page);
        } else {
            plan.forget(&name);
            stored.remove(&name);
        }
        assert!(staying.is_subset(&published(stored)), "a cluster is on no page after {steps:?}");
        assert!(steps.len() < 50, "{steps:?}");
    }
    steps
}

fn steps(from: &Rule, to: &Rule, broken: &[usize]) -> Vec<String> {
    reconcile(to, &mut pages_of(from), broken)
}

#[test]
fn the_page_that_gains_a_cluster_is_written_first() {
    assert_eq!(steps(&listing(1..=200), &listing(0..=200), &[]), ["3", "2", "1"]);
    assert_eq!(steps(&listing(0..=200), &listing(1..=200), &[]), ["1", "2", "-3"]);
    assert_eq!(steps(&listing(0..100), &listing(0..0), &[]), ["-1"]);
}

#[test]
fn pages_that_trade_clusters_use_a_spare() {
    assert_eq!(steps(&listing(0..=100), &listing((0..99).chain([100, 99])), &[]), ["3", "1", "2", "-3"]);
}

#[test]
fn a_failed_page_postpones_deletions_and_no_unrelated_page() {
    assert_eq!(steps(&listing(0..300), &listing(1000..1200), &[1]), ["1", "2"]);
    assert_eq!(steps(&listing(0..300), &listing(0..100), &[2]), ["-2", "-3"]);
}

#[test]
fn a_page_that_waits_for_a_failed_one_still_evicts() {
    let mut stored = pages_of(&listing(10..110));
    assert_eq!(reconcile(&listing((0..50).chain(51..110)), &mut stored, &[2]), ["2", "1"]);
    assert_eq!(stored["web-decision-1"].clusters, listing((10..50).chain(51..110)).decisions);
}

#[test]
fn a_terminating_rule_updates_pages_but_creates_and_adopts_none() {
    let mut rule = listing(0..150);
    rule.terminating = true;
    assert_eq!(steps(&listing(0..5), &rule, &[]), ["1"]);
    assert!(!Page::default().needs_adoption(&rule));
}

fn object(label: Option<&str>, owners: Value) -> Page {
    let labels = label.map(|label| json!({RULE_LABEL: label}));
    parse(json!({"metadata": {"name": "web-decision-1", "labels": labels, "ownerReferences": owners}}))
}

fn owned_by(kind: &str, name: &str, controller: bool) -> Value {
    let version = "apps.open-cluster-management.io/v1";
    json!({"apiVersion": version, "kind": kind, "name": name, "uid": "earlier", "controller": controller})
}

#[test]
fn the_controller_says_whose_a_page_is_and_otherwise_the_label() {
    assert_eq!(object(Some("db"), json!([owned_by("PlacementRule", "web", true)])).rule(), Some("web"));
    assert_eq!(object(Some("web"), json!([owned_by("Placement", "web", true)])).rule(), None);
    assert_eq!(object(Some("web"), json!([owned_by("Backup", "b", false)])).rule(), Some("web"));
    assert_eq!(object(None, json!([owned_by("PlacementRule", "web", false)])).rule(), None);
}

#[test]
fn adoption_replaces_an_earlier_rule_and_keeps_other_owners() {
    let (rule, backup) = (listing(0..1), owned_by("Backup", "b", false));
    let page = object(Some("web"), json!([owned_by("PlacementRule", "web", true), backup]));
    assert!(page.needs_adoption(&rule));
    assert_eq!(page.owners_under(&rule), [parse(backup), owner(&rule)]);
}

#[test]
fn a_name_that_is_taken_is_never_written_and_only_its_release_queues_the_rule() {
    let other = object(Some("web"), json!([owned_by("Placement", "web", true)]));
    let mut stored = Stored::from([(other.name.clone(), Arc::new(other.clone()))]);
    assert_eq!(reconcile(&listing(0..101), &mut stored, &[]), ["2"]);
    assert_eq!(reconcile(&listing(0..0), &mut stored, &[]), ["-2"]);
    assert_eq!(triggers::page(&other.name, [Some(&other), Some(&other)]), [].into());
    assert_eq!(triggers::page(&other.name, [Some(&other), None]), ["web"].into());
}

fn any_list() -> impl Strategy<Value = Vec<usize>> {
    let sorted = || subsequence(Vec::from_iter(0..350), 0..350);
    prop_oneof![sorted(), sorted().prop_shuffle()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..seeded() })]

    #[test]
    fn no_failure_unpublishes_a_cluster_and_one_good_pass_settles_everything(
        lists in [any_list(), any_list(), any_list()],
        broken in subsequence(vec![1, 2, 3, 4, 5], 0..3),
    ) {
        let [first, second, third] = lists.map(listing);
        let mut stored = pages_of(&first);
        reconcile(&second, &mut stored, &broken);
        reconcile(&third, &mut stored, &[]);
        prop_assert_eq!(&stored, &pages_of(&third));
        prop_assert!(reconcile(&third, &mut stored, &[]).is_empty());
    }
}
