//! `levee.dev/gate`.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{gate::Gate, *};
use crate::budgets::waits::put_to_sleep;

const QUIET: Duration = Duration::from_secs(5);
const BUSY: &str = "as many gates as it may";

#[tokio::test]
async fn a_pod_has_the_last_word() {
    together!(
        a_no_is_quoted_and_a_yes_admits_one_pod(),
        a_pod_is_asked_only_if_it_is_ready_and_all_else_admits(),
        tls_and_a_named_port_work(),
        only_the_pod_itself_can_be_reached(),
        an_odd_answer_is_a_no(),
        a_hanging_gate_gets_few_calls_and_slows_no_other_budget(),
        calls_are_limited_in_rate(),
        a_sleeping_controller_is_woken_once_the_gate_is_green(),
    );
}

/// Pods `<name>-0` and so on behind a gate that hangs. Their budget has room for them all.
async fn gated(app: &Space, name: &str, pods: usize) -> Gate {
    let gate = Gate::start(app).await;
    gate.serve(app, &app.bare_pods(name, pods).await).await;
    app.annotated_budget(name, max_unavailable(name, "100%"), json!({GATE: gate.url()})).await;
    gate
}

async fn a_no_is_quoted_and_a_yes_admits_one_pod() {
    let (app, created) = (Space::shared("gate").await, Instant::now());
    let gate = gated(&app, "web", 3).await;
    gate.say(503, "2 partitions are behind\n");
    comes_to_refuse(&app, "web-0", "gate, which answered 503 \"2 partitions are behind\"").await;
    assert!(gate.calls()[0].at >= created + QUIET, "a new budget knows nothing of the last disruption");

    let ann = app.acting_as("ann", "team");
    refused(ann.evict("web-0").await, 429, "2 partitions are behind");
    refused(ann.delete("web-0").await, 429, "2 partitions are behind");
    refused(ann.set_image("web-0", "app:2").await, 429, "2 partitions are behind");
    for operation in ["evict", "delete", "update"] {
        let lines =
            ["get /safe-to-stop http/1.1", &format!("levee-operation: {operation}"), "levee-caller: ann"];
        let has_all = |head: &str| lines.iter().all(|wanted| head.lines().any(|line| line == *wanted));
        assert!(gate.calls().iter().any(|call| has_all(&call.head)), "{:?}", gate.calls());
    }

    gate.say(204, "");
    comes_to_admit(&app, "web-0").await;
    let first = Instant::now();
    app.evict_patiently("web-0").await;
    app.evict_patiently("web-1").await;
    assert!(gate.calls().last().unwrap().at >= first + QUIET, "the second pod went on an early yes");
}

async fn a_pod_is_asked_only_if_it_is_ready_and_all_else_admits() {
    let app = Space::shared("gate-last").await;
    let gate = gated(&app, "web", 3).await;
    gate.say(503, "no");
    comes_to_refuse(&app, "web-0", "answered 503").await;
    let asked = gate.calls().len();

    app.edit_budget("web", json!({"spec": {"maxUnavailable": 1}})).await;
    set_ready(&app, "web-2", false).await;
    app.counts("web", [3, 2, 2, 0]).await;
    refused(app.could_evict("web-0").await, 429, "no room");
    app.set_image("web-2", "app:2").await.unwrap();
    app.evict("web-2").await.unwrap();
    assert_eq!(gate.calls().len(), asked);
}

async fn tls_and_a_named_port_work() {
    let app = Space::shared("gate-tls").await;
    let gate = Gate::with_tls(&app).await;
    app.create(with(fixtures::pod("named", "web"), gate.named_port())).await;
    app.create(fixtures::pod("nameless", "web")).await;
    gate.serve(&app, &app.ready("web", 2).await).await;
    let url = json!({GATE: " HTTPS://:admin/safe?deep=1 "});
    app.annotated_budget("web", max_unavailable("web", 1), url).await;

    gate.say(409, "compacting");
    comes_to_refuse(&app, "named", "answered 409 \"compacting\"").await;
    assert!(gate.calls()[0].head.starts_with("get /safe?deep=1 "));
    gate.say(200, "");
    refused(app.could_evict("nameless").await, 429, "no port named admin");
    app.evict("named").await.unwrap();
}

async fn only_the_pod_itself_can_be_reached() {
    let app = Space::shared("gate-aim").await;
    let gate = gated(&app, "web", 2).await;
    let other = gate.neighbour(&app).await;
    other.say(200, "");

    let (addr, port) = (other.addr, other.addr.port());
    for url in [format!("http://{addr}/"), format!("http://:{port}@{addr}/"), format!("//{addr}/")] {
        let budget = app.budget_object("bad", max_unavailable("web", 1), json!({GATE: url}));
        let refusal = outcome(app.try_create(budget).await).expect_err(&url).message;
        assert!(refusal.contains("such as http://:8080/"), "{refusal}");
    }

    gate.send(format!("HTTP/1.1 307 -\r\nlocation: http://{addr}/\r\ncontent-length: 0\r\n\r\n"));
    comes_to_refuse(&app, "web-0", "answered 307").await;

    app.create(with(fixtures::pod("on-host", "web"), json!({"spec": {"hostNetwork": true}}))).await;
    app.create(fixtures::pod("no-ip", "web")).await;
    app.ready("web", 4).await;
    other.serve(&app, &["on-host"]).await;
    comes_to_refuse(&app, "on-host", "on its node's network").await;
    comes_to_refuse(&app, "no-ip", "has no IP").await;
    assert!(other.calls().is_empty(), "{:?}", other.calls());

    // Each pod answers for itself.
    other.serve(&app, &["web-1"]).await;
    comes_to_admit(&app, "web-1").await;
    refused(app.could_evict("web-0").await, 429, "answered 307");
}

async fn an_odd_answer_is_a_no() {
    let app = Space::shared("gate-odd").await;
    let gate = gated(&app, "web", 1).await;
    gate.say(500, "one\r\ntwo \x1b[31mred");
    let refusal = comes_to_refuse(&app, "web-0", "answered 500").await;
    assert!(refusal.contains("two") && !refusal.contains(char::is_control), "{refusal:?}");

    let unfinished =
        |code, body: &str| format!("HTTP/1.1 {code} -\r\ncontent-length: 999999999\r\n\r\n{body}");
    gate.send(unfinished(503, &"#".repeat(100_000)));
    let quoted = comes_to_refuse(&app, "web-0", "answered 503").await.matches('#').count();
    assert!((150..=200).contains(&quoted), "{quoted} bytes");
    gate.send(unfinished(502, "stalled"));
    comes_to_refuse(&app, "web-0", "answered 502 \"stalled\"").await;

    gate.send(format!("HTTP/1.1 200 -\r\nx: {}\r\n\r\n", "#".repeat(100_000)));
    comes_to_refuse(&app, "web-0", "gate, which gave no valid answer").await;
    gate.say(404, "");
    comes_to_refuse(&app, "web-0", "answered 404").await;
    gate.send("+OK\r\n\r\n".into());
    comes_to_refuse(&app, "web-0", "gate, which gave no valid answer").await;
    drop(gate);
    comes_to_refuse(&app, "web-0", "gate, which cannot be reached").await;
}

async fn a_hanging_gate_gets_few_calls_and_slows_no_other_budget() {
    let app = Space::shared("gate-hangs").await;
    let (hanging, green) = (gated(&app, "slow", 1).await, gated(&app, "quick", 1).await);
    green.say(200, "");
    comes_to_admit(&app, "quick-0").await;
    comes_to_refuse(&app, "slow-0", "did not answer within 2s").await;

    // A busy machine can spread a round over more than a call lasts, so there may be several.
    let round = async || {
        let crowd = join_all((0..9).map(|_| app.could_evict("slow-0")));
        let (outcomes, open_meanwhile) = tokio::join!(crowd, async {
            until("the gate to be called", async || Ok(hanging.open() > 0)).await.unwrap();
            app.could_evict("quick-0").await.unwrap();
            hanging.open()
        });
        let refusals = Vec::from_iter(outcomes.into_iter().map(|outcome| refused(outcome, 429, "gate")));
        let turned_away = refusals.iter().filter(|status| status.message.contains(BUSY)).count();
        anyhow::ensure!((turned_away, open_meanwhile) == (5, 4), "{turned_away} and {open_meanwhile}");
        Ok(true)
    };
    until("four calls to hang while another budget admits", round).await.unwrap();
}

async fn calls_are_limited_in_rate() {
    let app = Space::shared("gate-rate").await;
    let gate = gated(&app, "web", 1).await;
    gate.say(503, "no");
    comes_to_refuse(&app, "web-0", "answered 503").await;

    // Three at a time are too few to meet the limit on calls in flight.
    let (start, before) = (Instant::now(), gate.calls().len());
    // Each caller asks again at once: with a pause, a busy machine would never reach the rate.
    let caller = async || {
        for _ in 0..20 {
            if refused(app.could_evict("web-0").await, 429, "gate").message.contains(BUSY) {
                return true;
            }
        }
        false
    };
    let is_turned_away = async || Ok(join_all([caller(), caller(), caller()]).await.contains(&true));
    until("the rate to be reached", is_turned_away).await.unwrap();
    assert!((gate.calls().len() - before) as u64 <= 10 * (start.elapsed().as_secs() + 1));
}

async fn a_sleeping_controller_is_woken_once_the_gate_is_green() {
    let app = Space::shared("gate-wakes").await;
    put_to_sleep(&app).await;
    let (gate, uid) = (Gate::start(&app).await, app.uid("db-1").await);
    gate.say(503, "no");
    gate.serve(&app, &["db-1"]).await;
    let patch = json!({"metadata": {"annotations": {GATE: gate.url()}}, "spec": {"maxUnavailable": 1}});
    app.edit_budget("db", patch).await;

    until("levee to ask by itself", async || Ok(!gate.calls().is_empty())).await.unwrap();
    assert!(gate.calls()[0].head.contains("statefulset-controller"), "{:?}", gate.calls());
    app.pending("db-1", "True", "DELETE").await;
    gate.say(200, "");
    replaced(&app, "db-1", &uid).await;
}
