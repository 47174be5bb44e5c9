//! A watch against a scripted API server, which can misbehave in one way at a time.

use std::collections::VecDeque;

use axum::{Router, extract::RawQuery, routing::get};
use http::StatusCode;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc};

use super::*;

const THINGS: Kind = Kind { group: "test.levee.dev", versions: &["v1"], kind: "Thing", plural: "things" };

/// The server's answer to one list or watch.
#[derive(Clone, Copy)]
enum Answer {
    /// An empty list at this version.
    At(u64),
    EndOnTime,
    EndEarly,
    Fail(u16),
}
use Answer::*;

/// What the watch asks and reports, in order, until the script runs out or the API is found absent.
/// Discovery names the resource only the first time, as a server that is starting may.
async fn transcript(script: &[Answer]) -> String {
    let (notes, mut noted) = mpsc::unbounded_channel();
    let (script, asked) = (Arc::new(Mutex::new(VecDeque::from(script.to_vec()))), notes.clone());
    let things = move |RawQuery(query): RawQuery| async move {
        let has = |part| query.iter().flat_map(|query| query.split('&')).any(|each| each == part);
        let request =
            [("watch=true", "watch"), ("limit=1", "check")].into_iter().find(|(part, _)| has(*part));
        let Some(answer) = script.lock().pop_front() else {
            asked.send(None).unwrap();
            return (StatusCode::GONE, String::new());
        };
        asked.send(Some(request.map_or("list", |(_, name)| name))).unwrap();
        match answer {
            At(version) => {
                (StatusCode::OK, json!({"metadata": {"resourceVersion": version.to_string()}}).to_string())
            }
            EndOnTime => {
                sleep(FIRST_PERIOD).await;
                (StatusCode::OK, String::new())
            }
            EndEarly => (StatusCode::OK, String::new()),
            Fail(code) => (StatusCode::from_u16(code).unwrap(), String::new()),
        }
    };
    let thing =
        json!({"name": "things", "singularName": "", "namespaced": false, "kind": "Thing", "verbs": []});
    let undiscovered = Arc::new(Mutex::new(vec![thing]));
    let discovery = move || async move {
        let resources = std::mem::take(&mut *undiscovered.lock());
        json!({"groupVersion": "test.levee.dev/v1", "resources": resources}).to_string()
    };
    let routes = Router::new()
        .route("/apis/test.levee.dev/v1", get(discovery))
        .route("/apis/test.levee.dev/v1/things", get(things));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());

    config.default_retry = false;
    let _ = crate::runtime::crypto::for_client().install_default();
    let client = kube::Client::try_from(config).unwrap();
    let watch = Watch { client, source: Source::new(THINGS), freshness: Freshness::default() };
    let mut absent = false;
    let run = watch.run(|event: Event<IgnoredAny>| match event {
        Event::Proven(_) => {
            notes.send(Some("PROVEN")).unwrap();
            if absent {
                notes.send(None).unwrap();
            }
        }
        Event::Listed(_) => notes.send(Some("LISTED")).unwrap(),
        Event::Absent => {
            absent = true;
            notes.send(Some("ABSENT")).unwrap();
        }
        _ => {}
    });
    let mut all = Vec::new();
    let collect = async {
        while let Some(Some(note)) = noted.recv().await {
            all.push(note);
        }
    };
    tokio::select! {
        () = run => {}
        () = collect => {}
    }
    all.join(" ")
}

#[tokio::test]
async fn a_watch_that_ends_on_time_is_proven_after_the_check() {
    assert_eq!(transcript(&[At(10), EndOnTime, At(10)]).await, "list PROVEN LISTED watch check PROVEN");
}

#[tokio::test]
async fn a_watch_from_the_future_proves_nothing_and_lists_again() {
    for end in [EndOnTime, EndEarly] {
        let notes = transcript(&[At(10), end, At(9), At(9), At(9)]).await;
        assert_eq!(notes, "list PROVEN LISTED watch check check list PROVEN LISTED");
    }
}

#[tokio::test]
async fn a_server_that_trails_for_a_moment_causes_no_list() {
    assert_eq!(
        transcript(&[At(10), EndOnTime, At(9), At(10)]).await,
        "list PROVEN LISTED watch check check PROVEN"
    );
}

#[tokio::test]
async fn a_watch_that_ends_early_resumes_unproven() {
    assert_eq!(
        transcript(&[At(10), EndEarly, At(11), EndEarly]).await,
        "list PROVEN LISTED watch check watch"
    );
}

#[tokio::test]
async fn an_outage_lists_again_though_the_server_has_caught_up() {
    let notes = transcript(&[At(10), Fail(503), At(11)]).await;
    assert_eq!(notes, "list PROVEN LISTED watch list PROVEN LISTED");
    let notes = transcript(&[At(10), EndOnTime, Fail(503), At(11)]).await;
    assert_eq!(notes, "list PROVEN LISTED watch check list PROVEN LISTED");
}

#[tokio::test]
async fn a_throttled_watch_resumes_unproven() {
    let notes = transcript(&[At(10), Fail(429), EndOnTime, Fail(429), EndEarly]).await;
    assert_eq!(notes, "list PROVEN LISTED watch watch check watch");
}

#[tokio::test]
async fn an_api_that_is_gone_is_proven_absent() {
    assert_eq!(transcript(&[At(10), Fail(404)]).await, "list PROVEN LISTED watch ABSENT PROVEN");
}
