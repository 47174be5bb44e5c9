//! The sizes of gangs and shards.

use std::sync::Arc;

use super::*;
use crate::budgets::{
    api::GroupSizes,
    index::kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
};

const GANGS: &str = "levee.dev/gang-key";
const SHARDS: &str = "levee.dev/shard-key";
const FOLLOWER: bool = false;
const LEADER: bool = true;

/// A namespace whose budget has `maxUnavailable: 1`, and groups its pods by the label `group`.
#[derive(Clone)]
struct Grouped {
    namespace: Namespace,
    changes: Value,
    /// Each pod is created a second after the one before.
    created: i64,
}

impl Grouped {
    fn by(key: &str) -> Self {
        let changes = json!({"metadata": {"annotations": {key: "group"}}});
        Self { namespace: guarded(changes.clone()), changes, created: 0 }
    }

    /// `group` is the label in its template, if that has one.
    fn workload(&mut self, kind: Kind, name: &str, size: u32, group: Option<&str>, changes: Value) {
        let template = json!({"spec": {"template": {"metadata": {"labels": {"group": group}}}}});
        set_workload(&mut self.namespace, kind, name, size, merged(template, &changes));
    }

    /// A Deployment, and its ReplicaSets `<name>0` and so on with these sizes.
    fn deployment(&mut self, name: &str, size: u32, sets: &[u32], group: Option<&str>) {
        self.workload(DEPLOYMENTS, name, size, group, json!({}));
        for (revision, size) in sets.iter().enumerate() {
            let owner = owned_by("apps/v1", "Deployment", name);
            self.workload(REPLICA_SETS, &format!("{name}{revision}"), *size, group, owner);
        }
    }

    /// The name up to its dash is that of the pod's owner, if `kind` is not empty.
    fn pod(&mut self, kind: &str, name: &str, group: &str, changes: Value) {
        self.created += 1;
        let created = Timestamp::from_second(self.created).unwrap();
        let mut object = json!({"metadata": {"labels": {"group": group}, "creationTimestamp": created}});
        if !kind.is_empty() {
            object = merged(object, &owned_by("apps/v1", kind, name.split('-').next().unwrap()));
        }
        set(&mut self.namespace, &pod(name, 1, merged(object, &changes)));
    }

    fn pods(&mut self, kind: &str, owner: &str, groups: &[&str]) {
        for (index, group) in groups.iter().enumerate() {
            self.pod(kind, &format!("{owner}-{index}"), group, json!({}));
        }
    }

    fn lose(&mut self, name: &str) {
        self.namespace.set_pod(name, None);
    }

    /// Stores the leader's status, and returns its sizes, such as `a=3 b=3`.
    fn store(&mut self) -> String {
        self.namespace.touch_all(|_| true);
        let groups = store(&mut self.namespace, view(0), &self.changes, None).groups.unwrap();
        let sizes = groups.sizes.iter().map(|(name, size)| format!("{}={size}", name.replace(';', "")));
        Vec::from_iter(sizes).join(" ")
    }

    /// Asks for each pod's removal in turn, in one batch, and returns those that are admitted.
    fn admits(&mut self, leader: bool, operation: Operation, names: &[&'static str]) -> Vec<&'static str> {
        self.namespace.touch_all(|_| true);
        with_count(&mut self.namespace, View { leader, ..view(0) }, |mut count| {
            let mut admitted = Vec::new();
            for name in names {
                let disruption = Disruption::new(operation, count.index().pods.get(name).unwrap().clone());
                if judge(&count, &disruption).is_none() {
                    count.reserve(&disruption.pod, disruption.reservation(0, [].into()));
                    admitted.push(*name);
                }
            }
            admitted
        })
    }

    fn evicts(&mut self, leader: bool, names: &[&'static str]) -> Vec<&'static str> {
        self.admits(leader, Operation::Evict, names)
    }

    /// What a replica knows that has just started: the objects as they are, and the stored status.
    fn restarted(&self) -> Self {
        let (mut restarted, stored) = (self.clone(), self.namespace.budget(BUDGET).unwrap().stored.clone());
        restarted.namespace.remove_budget(BUDGET);
        restarted.namespace.set_budget(budget(1, &self.changes, stored), at(0));
        restarted
    }
}

fn pending() -> Value {
    json!({"status": {"phase": "Pending"}})
}

const NONE: [&str; 0] = [];

#[test]
fn a_freeze_holds_an_available_pod_of_a_gang_that_is_down() {
    for (freeze, admitted) in
        [("2100-01-01/2100-01-02 UTC", &["a0-1"][..]), ("1970-01-01/2100-01-02 UTC", &[])]
    {
        let changes = json!({"metadata": {"annotations": {GANGS: "group", "levee.dev/freeze": freeze}}});
        let mut app = Grouped { namespace: guarded(changes.clone()), changes, created: 0 };
        app.deployment("a", 3, &[3], Some("a"));
        app.pods("ReplicaSet", "a0", &["a"; 3]);
        app.pod("ReplicaSet", "a0-0", "a", pending());
        app.store();
        assert_eq!(app.evicts(LEADER, &["a0-1"]), admitted, "{freeze}");
    }
}

#[test]
fn a_gang_that_has_rolled_is_no_larger_than_before() {
    for in_template in [true, false] {
        let (mut app, label) = (Grouped::by(GANGS), |group| in_template.then_some(group));
        for name in ["a", "b"] {
            app.deployment(name, 3, &[3], label(name));
            app.pods("ReplicaSet", &format!("{name}0"), &[name; 3]);
        }
        app.pod("ReplicaSet", "a0-0", "a", pending());
        assert_eq!(app.store(), "a=3 b=3");

        for step in 0..3 {
            let (old, new) = (["b0-0", "b0-1", "b0-2"][step], format!("b1-{step}"));
            let wanted = step as u32 + 1;
            app.deployment("b", 3, &[4 - wanted, wanted], label("b"));
            app.pod("ReplicaSet", &new, "b", pending());
            assert_eq!(app.store(), "a=3 b=3");
            assert_eq!(app.evicts(LEADER, &[old]), NONE, "a pending surge pod does not take its gang down");

            app.pod("ReplicaSet", &new, "b", json!({}));
            app.deployment("b", 3, &[3 - wanted, wanted], label("b"));
            assert_eq!(app.store(), "a=3 b=3");
            assert_eq!(app.admits(LEADER, Operation::Delete, &[old, "b1-0"]), [old], "one pod is spare");
            assert_eq!(
                app.admits(LEADER, Operation::Delete, &[old, old]),
                [old, old],
                "a repeat takes no room"
            );
            app.lose(old);
        }
        assert_eq!(app.store(), "a=3 b=3");
        for leader in [LEADER, FOLLOWER] {
            assert_eq!(app.evicts(leader, &["b1-0", "b1-1", "b1-2"]), NONE);
            assert_eq!(app.evicts(leader, &["a0-1", "a0-2"]).len(), 2);
        }
    }
}

#[test]
fn surge_pods_that_cannot_start_do_not_hold_their_shard() {
    for in_template in [true, false] {
        let (mut app, label) = (Grouped::by(SHARDS), |group| in_template.then_some(group));
        app.deployment("a", 8, &[6, 4], label("a"));
        app.pods("ReplicaSet", "a0", &["a"; 8]);
        for index in 0..4 {
            app.pod("ReplicaSet", &format!("a1-{index}"), "a", pending());
        }
        app.deployment("b", 2, &[2], label("b"));
        app.pods("ReplicaSet", "b0", &["b"; 2]);
        app.pod("ReplicaSet", "b0-0", "b", pending());
        assert_eq!(app.store(), "a=8 b=2");
        assert_eq!(app.admits(LEADER, Operation::Delete, &["a0-0", "a0-1", "b0-1"]), ["a0-0"]);
    }
}

#[test]
fn a_surge_pod_does_not_replace_what_another_group_has_lost() {
    let mut app = Grouped::by(SHARDS);
    app.deployment("d", 4, &[4], None);
    app.pods("ReplicaSet", "d0", &["a", "a", "b", "b"]);
    assert_eq!(app.store(), "a=2 b=2");
    app.deployment("d", 4, &[4, 1], None);
    app.lose("d0-3");
    for state in [pending(), json!({})] {
        app.pod("ReplicaSet", "d1-0", "a", state);
        assert_eq!(app.store(), "a=2 b=2");
        assert_eq!(app.evicts(LEADER, &["d0-2"]), NONE);
    }
}

#[test]
fn an_extra_pod_does_not_stand_in_for_one_that_its_gang_lacks() {
    let mut app = Grouped::by(GANGS);
    app.deployment("a", 1, &[1, 1], Some("a"));
    app.pods("ReplicaSet", "a0", &["a"]);
    app.pods("ReplicaSet", "a1", &["a"]);
    // Its pod 0 is gone, and its pod 1 is left over from a scale-down.
    app.workload(STATEFUL_SETS, "db", 1, Some("a"), json!({}));
    app.pod("StatefulSet", "db-1", "a", json!({}));
    app.pods("", "bare", &["b"]);
    assert_eq!(app.store(), "a=2 b=1");
    assert_eq!(app.evicts(LEADER, &["bare-0"]), NONE);
}

#[test]
fn a_pod_that_is_gone_is_missing_from_its_group_for_every_replica() {
    for (key, kind) in [(GANGS, "StatefulSet"), (GANGS, ""), (SHARDS, "StatefulSet"), (SHARDS, "")] {
        let mut app = Grouped::by(key);
        if !kind.is_empty() {
            app.workload(STATEFUL_SETS, "s", 4, None, json!({}));
        }
        app.pods(kind, "s", &["a", "a", "b", "b"]);
        assert_eq!(app.store(), "a=2 b=2");
        app.lose("s-0");
        let admitted = if key == GANGS { "s-1" } else { "s-2" };
        for is_stored in [false, true] {
            if is_stored {
                assert_eq!(app.store(), "a=2 b=2");
            }
            for mut replica in [app.clone(), app.restarted()] {
                for leader in [LEADER, FOLLOWER] {
                    assert_eq!(replica.evicts(leader, &["s-1", "s-2", "s-3"]), [admitted], "{key} {kind}");
                }
            }
        }
    }
}

#[test]
fn a_pod_that_loses_its_label_is_missing_from_the_group_of_its_template() {
    for key in [GANGS, SHARDS] {
        let mut app = Grouped::by(key);
        for name in ["a", "b"] {
            app.workload(STATEFUL_SETS, name, 3, Some(name), json!({}));
            app.pods("StatefulSet", name, &[name; 3]);
        }
        assert_eq!(app.store(), "a=3 b=3");
        app.pod("StatefulSet", "a-0", "a", json!({"metadata": {"labels": {"group": null}}}));
        assert_eq!(app.store(), "a=3 b=3", "{key}");
        let held = if key == GANGS { "b-0" } else { "a-1" };
        for mut replica in [app.clone(), app.restarted()] {
            for leader in [LEADER, FOLLOWER] {
                assert_eq!(replica.evicts(leader, &[held]), NONE, "{key}");
            }
        }
    }
}

#[test]
fn a_gang_has_no_pod_to_spare_while_missing_pods_may_be_its_own() {
    let mut app = Grouped::by(GANGS);
    app.deployment("a", 3, &[3, 2], None);
    app.pods("ReplicaSet", "a0", &["a"; 3]);
    app.pod("ReplicaSet", "a1-0", "a", pending());
    app.deployment("b", 3, &[3], None);
    app.pods("ReplicaSet", "b0", &["b"; 2]);
    // The budget is new, and takes one of the old pods for a surge pod.
    assert_eq!(app.store(), "a=2 b=2");
    assert_eq!(app.evicts(LEADER, &["a0-0"]), NONE);
}

#[test]
fn each_group_falls_by_itself() {
    let mut app = Grouped::by(GANGS);
    app.workload(STATEFUL_SETS, "s", 5, None, json!({}));
    app.pods("StatefulSet", "s", &["a", "a", "b", "b", "b"]);
    app.deployment("c", 3, &[3], Some("c"));
    app.pods("ReplicaSet", "c0", &["c"; 3]);
    assert_eq!(app.store(), "a=2 b=3 c=3");

    app.pod("StatefulSet", "s-0", "a", pending());
    app.lose("c0-0");
    app.workload(STATEFUL_SETS, "s", 4, None, json!({}));
    app.lose("s-4");
    assert_eq!(app.evicts(FOLLOWER, &["s-2"]), NONE, "a gang that has shrunk is not down");
    assert_eq!(app.store(), "a=2 b=2 c=3");

    // A workload's size holds for its group, whatever other groups miss.
    app.lose("s-0");
    app.deployment("c", 2, &[2], Some("c"));
    assert_eq!(app.store(), "a=2 b=2 c=2");
}

#[test]
fn where_one_gang_has_shrunk_and_another_has_lost_a_pod_neither_goes_free() {
    let mut app = Grouped::by(GANGS);
    app.workload(STATEFUL_SETS, "s", 4, None, json!({}));
    app.pods("StatefulSet", "s", &["a", "a", "b", "b"]);
    assert_eq!(app.store(), "a=2 b=2");
    app.workload(STATEFUL_SETS, "s", 3, None, json!({}));
    app.lose("s-0");
    app.lose("s-3");
    assert_eq!(app.evicts(LEADER, &["s-2"]), NONE);
    app.pod("StatefulSet", "s-0", "a", json!({}));
    assert_eq!(app.store(), "a=2 b=1");
}

#[test]
fn a_follower_that_has_not_seen_a_scale_up_goes_by_the_stored_size() {
    let mut app = Grouped::by(SHARDS);
    app.deployment("a", 3, &[3], Some("a"));
    app.pods("ReplicaSet", "a0", &["a"; 2]);
    assert_eq!(app.store(), "a=3");
    app.deployment("a", 2, &[2], Some("a"));
    assert_eq!(app.evicts(FOLLOWER, &["a0-0"]), NONE);
    assert_eq!(app.evicts(LEADER, &["a0-0"]), ["a0-0"]);
}

#[test]
fn the_size_annotation_is_believed_only_where_gangs_are_entire_groups() {
    // Each pod as its group in the LeaderWorkerSet and its gang.
    let evicted = |size: &str, pods: &[(&str, &str)]| {
        let mut app = Grouped::by(GANGS);
        let names = &["p-0", "p-1", "p-2", "p-3", "p-4", "p-5", "p-6", "p-7"][..pods.len()];
        for (name, (set_group, gang)) in names.iter().zip(pods) {
            let labels = json!({"leaderworkerset.sigs.k8s.io/group-key": set_group});
            let annotations = json!({"leaderworkerset.sigs.k8s.io/size": size});
            app.pod("", name, gang, json!({"metadata": {"labels": labels, "annotations": annotations}}));
        }
        app.store();
        app.evicts(LEADER, names)
    };
    let halves = [("0", "a"), ("0", "b"), ("1", "c"), ("1", "d")];
    assert_eq!(evicted("2", &halves), ["p-0"], "the key takes a part");
    let workers = [("0", "a"), ("0", "a"), ("1", "b"), ("1", "b"), ("2", "c"), ("2", "c")];
    assert_eq!(evicted("3", &workers), ["p-0", "p-1"], "the selector takes a part");
    let one_split = [("0", "a"), ("0", "a"), ("1", "b"), ("1", "c")];
    assert_eq!(evicted("2", &one_split), ["p-0", "p-1"], "the key splits one group");
    let one_short = [("0", "a"), ("0", "a"), ("1", "b")];
    assert_eq!(evicted("2", &one_short), ["p-2"], "a gang that has never had all its pods is down");
}

#[test]
fn sizes_that_were_stored_with_surge_pods_let_no_gang_go_free() {
    let mut app = Grouped::by(GANGS);
    for name in ["a", "b"] {
        app.deployment(name, 3, &[3], Some(name));
        app.pods("ReplicaSet", &format!("{name}0"), &[name; 3]);
    }
    app.pod("ReplicaSet", "a0-0", "a", pending());
    let mut status = store(&mut app.namespace, view(0), &app.changes, None);
    let sizes = [(";a".to_owned(), 3), (";b".to_owned(), 5)].into();
    status.groups = Some(Arc::new(GroupSizes { keys: ";group".into(), sizes, stated: [].into() }));
    app.namespace.set_budget(budget(9, &app.changes, Some(status)), at(0));
    for leader in [LEADER, FOLLOWER] {
        assert_eq!(app.restarted().evicts(leader, &["b0-0", "b0-1", "b0-2"]), NONE);
    }
    assert_eq!(app.store(), "a=3 b=3");
}
