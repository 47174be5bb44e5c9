//! Single interleavings, played against a whole replica.

use std::collections::VecDeque;

use super::*;
use crate::{
    budgets::{
        api::{BUDGETS, pending::Pending, policy::POLICIES},
        count::ledger::Lapses,
        index::{
            owners::Lookup,
            workload::{Size, Workload},
        },
        machines::{self, Effect, Input, Machines},
        remedies,
        replica::{
            Config,
            io::{Call, CallId, Event, Object, Reply, RequestId, Review, Subject},
        },
    },
    runtime::{discovery::PODS, meta::Key},
};

struct Stage {
    machines: Machines,
    seconds: u64,
    version: u64,
    calls: VecDeque<(CallId, Call)>,
    remedy_calls: VecDeque<(CallId, remedies::io::Call)>,
    answers: BTreeMap<RequestId, Result<(), Refusal>>,
    timer: Option<Duration>,
    /// The namespaces that the last announcement routes. `None` if it has been withdrawn.
    routed: Option<Vec<String>>,
}

fn ready(name: &str) -> PodObject {
    pod(name, 1, json!({}))
}

impl Stage {
    /// A replica that does not lead, with a budget of `limit` over these pods.
    fn new(limit: u32, pods: &[&str]) -> Self {
        let config = Config {
            lapses: Lapses::default(),
            stale_after: Duration::from_secs(3600),
            autoscalers: Vec::new(),
            slice: 128,
            seed: 1,
        };
        let machines = Machines::new(config, Default::default());
        let (calls, remedy_calls, answers) = Default::default();
        let mut stage = Self {
            machines,
            seconds: 0,
            version: 10,
            calls,
            remedy_calls,
            answers,
            timer: None,
            routed: None,
        };
        stage.step(Input::Start);
        stage.step(Input::WatchPolicies(Event::Listing));
        stage.step(Input::WatchPolicies(Event::Listed(1)));
        pods.iter().for_each(|name| stage.set_pod(&ready(name)));
        let budget = budget(2, &json!({"spec": {"maxUnavailable": limit}}), None);
        stage.step(Input::Watch(
            BUDGETS,
            Event::Set(Key::new("shop", BUDGET), 2, Some(Object::Budget(Box::new(budget)))),
        ));
        // By then the API servers have loaded the budget's entries.
        stage.pass_a_second();
        stage
    }

    /// Each list is empty.
    fn step(&mut self, input: Input) {
        for effect in self.machines.step(input, at(self.seconds)) {
            match effect {
                Effect::Watch(POLICIES) => {}
                Effect::Watch(kind) => {
                    self.step(Input::Watch(kind, Event::Listing));
                    self.step(Input::Watch(kind, Event::Listed(1)));
                }
                Effect::Call(id, machines::Call::Replica(Call::Discover(_))) => {
                    self.reply(id, Reply::Exists(Ok(false)))
                }
                Effect::Call(id, machines::Call::Replica(call)) => self.calls.push_back((id, call)),
                Effect::Call(id, machines::Call::Remedy(_, call)) => self.remedy_calls.push_back((id, call)),
                Effect::Answer(id, answer) => _ = self.answers.insert(id, answer.outcome.map(drop)),
                Effect::Routes(None) => self.routed = None,
                Effect::Routes(Some(announcement)) => {
                    self.routed = Some(announcement.routes.into_keys().collect());
                    self.step(Input::Routed(announcement.serial));
                }
                Effect::Timer(time) => self.timer = Some(time),
                _ => {}
            }
        }
    }

    fn reply(&mut self, id: CallId, reply: Reply) {
        self.step(Input::Reply(id, machines::Reply::Replica(reply)));
    }

    fn pass_a_second(&mut self) {
        self.seconds += 1;
        while self.timer.take_if(|time| *time <= at(self.seconds).steady).is_some() {
            self.step(Input::Timer);
        }
    }

    fn set_pod(&mut self, pod: &PodObject) {
        let pod = pod.reduce();
        self.step(Input::Watch(
            PODS,
            Event::Set(Key::new("shop", &*pod.name), pod.version, Some(Object::Pod(pod))),
        ));
    }

    fn ask(&mut self, id: RequestId, subject: Subject) {
        self.ask_in("shop", true, id, subject);
    }

    fn ask_in(&mut self, namespace: &str, fails_closed: bool, id: RequestId, subject: Subject) {
        let deadline = at(self.seconds + 8).steady;
        self.step(Input::Review(
            id,
            Box::new(Review {
                namespace: namespace.into(),
                subject,
                caller: Default::default(),
                credentials: None,
                dry_run: false,
                fails_closed,
                deadline,
            }),
        ));
    }

    fn delete(&mut self, id: RequestId, pod: &PodObject) {
        self.ask(id, Subject::Change(Box::new(Disruption::new(Operation::Delete, pod.reduce()))));
    }

    fn evict(&mut self, id: RequestId, pod: &str) {
        self.ask(id, Subject::Eviction { pod: pod.into(), preconditions: Default::default() });
    }

    /// Stores every write, until the replica asks for none.
    fn store_writes(&mut self, limit: u32) {
        while let Some(index) =
            self.calls.iter().position(|(_, call)| matches!(call, Call::WriteStatus { .. }))
        {
            let Some((id, Call::WriteStatus { status, .. })) = self.calls.remove(index) else {
                unreachable!()
            };
            self.version += 1;
            let stored = budget(self.version, &json!({"spec": {"maxUnavailable": limit}}), Some(*status));
            self.reply(id, Reply::Written(Ok(Box::new(stored))));
        }
    }

    /// Answers the oldest read, which must be of this pod.
    fn read_shows(&mut self, pod: PodObject) {
        let Some((id, Call::ReadPod(key))) = self.calls.pop_front() else { panic!("no read") };
        assert_eq!(key.name, pod.metadata.name);
        self.reply(id, Reply::Pod(Ok(Some(Box::new(pod)))));
    }

    fn admitted(&self) -> Vec<RequestId> {
        self.answers.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(id, _)| *id).collect()
    }
}

#[test]
fn a_request_during_a_relist_waits_for_the_vanished_pod_to_be_swept() {
    let mut stage = Stage::new(1, &["a", "b", "c"]);
    stage.step(Input::Leader(true));
    stage.pass_a_second();
    stage.store_writes(1);
    // `d` has replaced `c`, which the cache still holds.
    stage.step(Input::Watch(PODS, Event::Listing));
    ["a", "b", "d"].into_iter().for_each(|name| stage.set_pod(&ready(name)));
    stage.delete(1, &ready("a"));
    stage.delete(2, &ready("b"));
    assert!(stage.answers.is_empty() && stage.calls.is_empty());

    stage.step(Input::Watch(PODS, Event::Listed(9)));
    stage.store_writes(1);
    assert_eq!(stage.admitted(), [1]);
    assert!(stage.answers[&2].as_ref().unwrap_err().to_string().contains("2 of 3 pods available"));
}

#[test]
fn a_relist_that_replaces_bare_pods_does_not_inflate_their_total() {
    let mut stage = Stage::new(1, &["a", "b", "c"]);
    stage.step(Input::Leader(true));
    stage.step(Input::Watch(PODS, Event::Listing));
    ["a", "b", "d"].into_iter().for_each(|name| stage.set_pod(&ready(name)));
    stage.pass_a_second();
    stage.step(Input::Watch(PODS, Event::Listed(9)));
    stage.pass_a_second();
    let Some((_, Call::WriteStatus { status, .. })) = stage.calls.pop_front() else { panic!("no write") };
    assert_eq!((status.total_replicas, status.unavailable_allowed), (3, 1));
}

/// That many evictions of pods named by their numbers, all reserved. Each pod up to 20 exists.
fn reserved_evictions(count: RequestId) -> Stage {
    let names = Vec::from_iter((1..=20).map(|id| id.to_string()));
    let mut stage = Stage::new(20, &Vec::from_iter(names.iter().map(String::as_str)));
    (1..=count).for_each(|id| stage.evict(id, &id.to_string()));
    stage.store_writes(20);
    stage
}

#[test]
fn one_read_serves_the_evictions_that_arrived_before_it_and_no_later_one() {
    let mut stage = reserved_evictions(4);
    // The answer to each read starts the next.
    stage.read_shows(ready("1"));
    stage.evict(5, "5");
    stage.store_writes(20);
    stage.read_shows(ready("2"));
    assert_eq!(stage.admitted(), [1, 2]);

    stage.set_pod(&pod("1", 20, json!({})));
    assert_eq!(stage.admitted(), [1, 2], "the read of 1 began before the others arrived");
    stage.set_pod(&ready("2"));
    assert_eq!(stage.admitted(), [1, 2], "that version is no later than the read");
    stage.set_pod(&pod("2", 21, json!({})));
    assert_eq!(stage.admitted(), [1, 2, 4], "3 has a read of its own, and 5 arrived after that of 2 began");
}

#[test]
fn each_read_serves_eight_more_evictions() {
    let mut stage = reserved_evictions(20);
    ["1", "2", "3"].into_iter().for_each(|name| stage.read_shows(ready(name)));
    stage.set_pod(&pod("2", 20, json!({})));
    assert_eq!(stage.admitted(), Vec::from_iter((1..=3).chain(5..=12)));
    stage.set_pod(&pod("3", 21, json!({})));
    stage.read_shows(ready("4"));
    assert_eq!((stage.admitted().len(), stage.calls.len()), (20, 0));
}

#[test]
fn a_read_that_hangs_holds_up_no_other_eviction_for_long() {
    let mut stage = reserved_evictions(6);
    assert_eq!(stage.calls.len(), 1);
    stage.calls.clear();
    stage.pass_a_second();
    assert_eq!(stage.calls.len(), 3);
    (2..=6).for_each(|id| stage.read_shows(ready(&id.to_string())));
    assert_eq!(stage.admitted(), [2, 3, 4, 5, 6]);
}

#[test]
fn an_unready_pod_that_others_may_have_counted_on_is_read_again_once_reserved() {
    let unready = || pod("c", 2, json!({"status": {"conditions": []}}));
    for (live, is_admitted) in [(unready(), true), (pod("c", 3, json!({})), false)] {
        let mut stage = Stage::new(1, &["a", "b", "c"]);
        stage.delete(1, &ready("a"));
        stage.store_writes(1);
        stage.set_pod(&unready());
        stage.delete(2, &unready());
        stage.store_writes(1);
        stage.read_shows(live);
        assert_eq!(stage.answers[&2].is_ok(), is_admitted);
    }
}

#[test]
fn an_idle_replica_sets_no_timer_but_to_look_for_openkruise() {
    let mut stage = Stage::new(1, &["a", "b", "c"]);
    stage.step(Input::Leader(true));
    stage.pass_a_second();
    stage.store_writes(1);
    stage.pass_a_second();
    assert_eq!((stage.version, stage.timer, stage.calls.len()), (11, Some(Duration::from_secs(10)), 0));
}

#[test]
fn refusals_are_added_to_the_stored_summary_at_most_every_30_seconds() {
    let mut stage = Stage::new(0, &["a", "b"]);
    stage.step(Input::Leader(true));
    let mut versions = Vec::new();
    for id in 0..70 {
        stage.pass_a_second();
        let before = stage.version;
        stage.store_writes(0);
        versions.extend((stage.version != before).then_some(stage.seconds));
        stage.delete(id, &ready("a"));
    }
    assert_eq!(versions, [2, 4, 35, 66]);
    let stored =
        stage.machines.replica().namespaces()["shop"].budget(BUDGET).unwrap().stored.clone().unwrap();
    let counts = stored.refusals.unwrap().tallies.into_iter().map(|tally| (tally.operation, tally.count));
    assert_eq!(Vec::from_iter(counts), [("DELETE".to_owned(), 64)]);
}

#[test]
fn owners_that_are_too_many_to_poll_are_read_again_before_a_verdict() {
    let mut stage = Stage::new(1, &[]);
    let of_shard = |n: u32| pod(&format!("pod-{n}"), 1, owned_by("example.com/v1", "Shard", &n.to_string()));
    (0..400).for_each(|n| stage.set_pod(&of_shard(n)));
    // Every shard wants one pod, but the last may want more.
    let answer_reads = |stage: &mut Stage, last: u32| {
        let mut reads = 0;
        while let Some((id, Call::ReadOwner(_, owner))) = stage.calls.pop_front() {
            let size = Size::Scale(if &*owner.uid == "399" { last } else { 1 });
            let workload = Workload { uid: owner.uid, size, ..Workload::default() };
            stage.reply(id, Reply::Owner(Lookup::Found(Box::new(workload))));
            reads += 1;
        }
        reads
    };
    stage.pass_a_second();
    assert_eq!(answer_reads(&mut stage, 1), 400);
    (0..15).for_each(|_| stage.pass_a_second());
    assert_eq!(answer_reads(&mut stage, 1), 0);

    stage.delete(1, &of_shard(0));
    assert!(stage.answers.is_empty());
    assert_eq!(answer_reads(&mut stage, 2), 400);
    assert_eq!(stage.answers[&1].as_ref().unwrap_err().label(), "exhausted");

    let polls = (0..200).map(|_| {
        stage.pass_a_second();
        answer_reads(&mut stage, 2)
    });
    assert!((1000..2500).contains(&polls.sum::<u32>()));
}

#[test]
fn a_slow_write_leaves_no_moment_in_which_a_repeat_renews_its_reservation() {
    let mut stage = Stage::new(1, &["a", "b", "c"]);
    stage.delete(1, &ready("a"));
    stage.pass_a_second();
    stage.store_writes(1);
    (0..13).for_each(|_| stage.pass_a_second());
    stage.delete(2, &ready("a"));
    stage.pass_a_second();
    stage.delete(3, &ready("a"));
    stage.store_writes(1);
    assert_eq!(stage.admitted(), [1, 2]);
    assert_eq!(stage.answers[&3].as_ref().unwrap_err().label(), "yielding");
}

#[test]
fn a_wait_ends_though_a_restore_has_undone_the_last_write_to_its_pod() {
    let mut stage = Stage::new(1, &["b", "c"]);
    stage.step(Input::Leader(true));
    let wait = Pending::new(Operation::Delete, "", at(0).wall);
    let conditions = json!([{"type": "Ready", "status": "True"}, wait.condition("no room")]);
    stage.set_pod(&pod("a", 1, json!({"status": {"conditions": conditions}})));

    // Each write is reported as stored, and the watch never shows it.
    let mut woken_at = Vec::new();
    for _ in 0..100 {
        stage.pass_a_second();
        stage.store_writes(1);
        while let Some((id, remedies::io::Call::Mark { condition, .. })) = stage.remedy_calls.pop_front() {
            assert_eq!(condition.reason.as_deref(), Some("Allowed"));
            woken_at.push(stage.seconds);
            stage.step(Input::Reply(id, machines::Reply::Remedy(remedies::io::Reply::Written(Ok(900)))));
        }
    }
    assert_eq!(woken_at, [2, 62]);
}

#[test]
fn a_cut_off_replica_refuses_what_fails_closed_and_withdraws_its_routes() {
    let mut stage = Stage::new(1, &["a", "b", "c"]);
    let delete = |pod: PodObject| Subject::Change(Box::new(Disruption::new(Operation::Delete, pod.reduce())));
    stage.step(Input::Watch(BUDGETS, Event::Proven(at(1).steady)));
    stage.ask_in("unseen", true, 1, delete(ready("a")));
    assert_eq!(stage.routed, Some(vec!["shop".to_owned()]));

    stage.seconds += 3600;
    stage.pass_a_second();
    assert_eq!(stage.routed, None);
    stage.ask_in("unseen", true, 2, delete(ready("a")));
    stage.ask_in("unseen", false, 3, delete(ready("a")));
    let glass_broken = json!({"metadata": {"annotations": {"pub.kruise.io/no-protect": "true"}}});
    stage.ask_in("unseen", true, 4, delete(pod("a", 1, glass_broken)));
    assert_eq!(stage.admitted(), [1, 3, 4]);
    assert_eq!(stage.answers[&2], Err(Refusal::cut_off()));

    stage.step(Input::Watch(BUDGETS, Event::Proven(at(stage.seconds).steady)));
    assert_eq!(stage.routed, Some(vec!["shop".to_owned()]));
}

#[test]
fn a_forbidden_record_turns_the_remedies_off_in_its_namespace_alone_and_not_for_ever() {
    use remedies::io::{CallError, ErrorKind};
    let mut stage = Stage::new(0, &["a"]);
    let has_remedies = |stage: &Stage| {
        ["shop", "other"].map(|name| stage.machines.replica().view(name, at(stage.seconds)).has_remedies)
    };
    let answer_record = |stage: &mut Stage, kind| {
        while stage.remedy_calls.is_empty() {
            stage.pass_a_second();
        }
        let (id, _) = stage.remedy_calls.pop_front().unwrap();
        let error = CallError { kind, message: String::new() };
        stage.step(Input::Reply(id, machines::Reply::Remedy(remedies::io::Reply::Written(Err(error)))));
    };
    stage.delete(1, &ready("a"));
    answer_record(&mut stage, ErrorKind::Forbidden);
    assert_eq!(has_remedies(&stage), [false, true]);
    answer_record(&mut stage, ErrorKind::Failed);
    assert_eq!(has_remedies(&stage), [false, true], "a failure says nothing of levee's rights");
    stage.seconds += 60;
    assert_eq!(has_remedies(&stage), [true, true]);
}
