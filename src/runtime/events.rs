//! Kubernetes Events, published off the caller's path and rate-limited.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::de::IgnoredAny;
use tokio::{sync::mpsc, time::Instant};
use tracing::warn;

use super::{discovery::Kind, metrics::Metrics, permissions::Permission, supervisor::Supervisor, text::clip};

pub const EVENTS: Kind = Kind { group: "events.k8s.io", versions: &["v1"], kind: "Event", plural: "events" };

/// Events that may wait to be written. Beyond this they are dropped, and counted.
const BACKLOG: usize = 2048;
/// The API server's limit.
const NOTE_BYTES: usize = 1024;
/// The same note about the same object is published once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(300);

pub fn permission() -> Permission {
    Permission::new(EVENTS, &["create"])
}

/// What makes two Events the same: the object's UID, the reason, and the note if it counts.
type Sameness = (Option<String>, &'static str, Option<String>);

/// kube's `Recorder` folds a later note into the first one's series, and here the notes carry the
/// explanation. So each distinct note is an Event of its own.
#[derive(Clone)]
pub struct Events {
    backlog: mpsc::Sender<Event>,
    instance: Arc<str>,
    quiet_until: Arc<Mutex<HashMap<Sameness, Instant>>>,
    dropped: Counter,
}

impl Events {
    pub fn start(client: kube::Client, instance: &str, metrics: &Metrics, supervisor: &Supervisor) -> Self {
        let dropped: Counter = metrics.add("events_dropped", "Events that could not be written");
        let (backlog, mut waiting) = mpsc::channel::<Event>(BACKLOG);
        let failed = dropped.clone();
        // It ends once nothing can publish any more, as when start-up fails.
        supervisor.spawn_finite("event-writer", async move {
            while let Some(event) = waiting.recv().await {
                let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
                if let Err(error) =
                    EVENTS.preferred().api(&client, namespace).create::<IgnoredAny>(&event).await
                {
                    failed.inc();
                    warn!(reason = event.reason, namespace, %error, "cannot write an Event");
                }
            }
        });
        Self { backlog, instance: clip(instance, 128).into(), quiet_until: Arc::default(), dropped }
    }

    pub fn normal(&self, about: ObjectReference, reason: &'static str, note: &str) {
        if self.is_due((about.uid.clone(), reason, Some(note.to_owned())), REPEAT_AFTER) {
            self.publish(about, "Normal", reason, note);
        }
    }

    pub fn warning(&self, about: ObjectReference, reason: &'static str, note: &str) {
        if self.is_due((about.uid.clone(), reason, Some(note.to_owned())), REPEAT_AFTER) {
            self.publish(about, "Warning", reason, note);
        }
    }

    /// For what callers can cause at any rate: one Event per object and reason in each `interval`,
    /// whatever the note.
    pub fn warning_every(
        &self,
        interval: Duration,
        about: ObjectReference,
        reason: &'static str,
        note: &str,
    ) {
        if self.is_due((about.uid.clone(), reason, None), interval) {
            self.publish(about, "Warning", reason, note);
        }
    }

    fn is_due(&self, sameness: Sameness, interval: Duration) -> bool {
        let (mut quiet_until, now) = (self.quiet_until.lock(), Instant::now());
        if quiet_until.get(&sameness).is_some_and(|until| now < *until) {
            return false;
        }
        if quiet_until.len() == quiet_until.capacity() {
            quiet_until.retain(|_, until| now < *until);
        }
        quiet_until.insert(sameness, now + interval);
        true
    }

    fn publish(&self, about: ObjectReference, kind: &str, reason: &str, note: &str) {
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", about.name.as_deref().unwrap_or("levee"))),
                namespace: Some(about.namespace.clone().unwrap_or_else(|| "default".into())),
                ..Default::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some("levee".into()),
            reporting_instance: Some(self.instance.to_string()),
            type_: Some(kind.into()),
            action: Some(reason.into()),
            reason: Some(reason.into()),
            note: Some(clip(note, NOTE_BYTES)),
            regarding: Some(about),
            ..Default::default()
        };
        if self.backlog.try_send(event).is_err() {
            self.dropped.inc();
        }
    }
}
