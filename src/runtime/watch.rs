//! Lists and then watches one resource, for ever.
//!
//! kube's `watcher` is not used because controllers here need three things that it hides: how
//! recently the stream was proven whole, the identity of an object that cannot be parsed, and
//! whether the API is installed at all.
//!
//! When etcd is restored from a backup, versions go back. A watch from a version in the future is
//! accepted, sends nothing and ends on time, so two rules guard against it:
//!
//! - After each watch request, a consistent read must show that the server is not behind the watch.
//!   This costs one list of one object's metadata for each watch request.
//! - New writes can carry the server past the old version before that read. But a restore needs the
//!   API servers down, so a broken stream or an unreachable server leads to a new list. This costs
//!   one full list for each outage, or one every few seconds while lists work and watches break.

pub mod protobuf;
#[cfg(test)]
mod tests;
mod wire;

use std::{sync::Arc, time::Duration};

use kube::{
    api::{ListParams, WatchParams},
    core::Status,
};
use parking_lot::Mutex;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use self::protobuf::FromProtobuf;
pub use self::wire::{Reply, Unreadable};
use super::{
    Context,
    client::{ApiError, bounded},
    discovery::{Kind, Objects, PAGE_SIZE, Page, Resource},
    meta::{Key, version_number},
    queue::backoff,
};

/// kine polls its database every second.
const LONGEST_TRAIL: Duration = Duration::from_millis(1500);

/// How often an API that is not installed is looked for.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);
/// How long past its own timeout a watch may stay open before it is taken to be cut.
const OVERDUE: Duration = Duration::from_secs(5);
/// The first watch after a list or an error is this short, so that it is soon proven whole.
const FIRST_PERIOD: Duration = Duration::from_secs(1);

/// What to watch.
#[derive(Clone, Debug)]
pub struct Source {
    kind: Kind,
    namespace: String,
    labels: Option<String>,
    fields: Option<String>,
    metadata_only: bool,
    period: Duration,
}

impl Source {
    /// Every object of `kind`, in all namespaces.
    pub fn new(kind: Kind) -> Self {
        let period = Duration::from_secs(60);
        Self { kind, namespace: String::new(), labels: None, fields: None, metadata_only: false, period }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: Some(selector.to_owned()), ..self }
    }

    /// One object. RBAC can then be limited with `resourceNames`.
    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// How long each watch request lasts, which is how often the stream is proven whole.
    pub fn renewed_every(self, period: Duration) -> Self {
        Self { period: period.clamp(FIRST_PERIOD, Duration::from_secs(290)), ..self }
    }
}

/// Which object an event is about. It can be read even when the object cannot.
#[derive(Clone, Deserialize, prost::Message, PartialEq, Eq)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

impl Identity {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

#[derive(Debug)]
pub enum Event<T> {
    /// A list begins. Changes may have been missed since the last event.
    Listing(Resource),
    Applied(Identity, Result<T, Unreadable>),
    Deleted(Identity),
    /// Nothing that happened before this instant has been missed. It comes at the proven end of a
    /// watch request, each time an absent API is found absent (after [`Self::Absent`]), and with the
    /// start of a list just before [`Self::Listed`], where it holds once that event is handled too.
    Proven(Instant),
    /// The list is whole as of this `resourceVersion`: what it did not name is gone.
    Listed(String),
    /// The API is not installed, so there are no objects.
    Absent,
}

/// When a watch was last known to have missed nothing, for the metric of its age.
#[derive(Clone, Debug, Default)]
struct Freshness(Arc<Mutex<Option<Instant>>>);

impl Freshness {
    fn prove<T>(&self, as_of: Instant, handle: &mut impl FnMut(Event<T>)) {
        *self.0.lock() = Some(as_of);
        handle(Event::Proven(as_of));
    }
}

pub struct Watch {
    client: kube::Client,
    source: Source,
    freshness: Freshness,
}

impl Watch {
    pub fn new(context: &Context, source: Source) -> Self {
        let freshness = Freshness::default();
        context.metrics.track_watch(source.kind, &freshness.0);
        Self { client: context.client.clone(), source, freshness }
    }

    /// Never ends. To force a new list, drop the future and call this again.
    pub async fn run<T: DeserializeOwned>(&self, handle: impl FnMut(Event<T>)) {
        self.run_with(None, handle).await;
    }

    /// Like [`Self::run`]. Given a way to read protobuf, it prefers that to JSON.
    pub async fn run_with<T: DeserializeOwned>(
        &self,
        protobuf: Option<FromProtobuf<T>>,
        mut handle: impl FnMut(Event<T>),
    ) {
        let resource = self.source.kind;
        let (mut failures, mut absent, mut served, mut position) = (0, false, None, None);
        loop {
            let started = Instant::now();
            let step = match &mut position {
                Some(position) => self.follow(position, protobuf, &mut handle).await.map(|()| failures = 0),
                None => match self.list(&mut served, protobuf, &mut handle).await {
                    Ok(None) => {
                        if !std::mem::replace(&mut absent, true) {
                            info!(%resource, "this API is not installed; waiting for it");
                            handle(Event::Absent);
                        }
                        self.freshness.prove(started, &mut handle);
                        failures = 0;
                        sleep(DISCOVERY_INTERVAL).await;
                        continue;
                    }
                    listed => listed.map(|listed| (absent, position) = (false, listed)),
                },
            };
            let Err(error) = step else { continue };
            if !may_resume_after(&error) {
                position = None;
            }
            if error.is_not_found() {
                served = None;
            }
            let expired = matches!(error.code(), Some(404 | 410));
            // The first few failures are logged, then about one a minute.
            if !expired && (failures < 3 || failures % 30 == 0) {
                warn!(%resource, %error, "watch failed; retrying");
            }
            sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(3))).await;
            failures += 1;
        }
    }

    /// `served` is the version of the API that was last found. An API server that is starting leaves
    /// custom resources out of discovery for a moment, so only its own "not found" makes it absent.
    async fn list<T: DeserializeOwned>(
        &self,
        served: &mut Option<Resource>,
        protobuf: Option<FromProtobuf<T>>,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<Option<Position>, ApiError> {
        *served = self.source.kind.discover(&self.client).await?.or(*served);
        let Some(resource) = *served else { return Ok(None) };
        let objects = resource.api(&self.client, &self.source.namespace);
        let mut params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            limit: Some(PAGE_SIZE),
            ..Default::default()
        };
        let started = Instant::now();
        handle(Event::Listing(resource));
        loop {
            let request = match self.source.metadata_only {
                true => objects.request().list_metadata(&params),
                false => objects.request().list(&params),
            };
            let request = request.map_err(kube::Error::BuildRequest)?;
            let page =
                bounded(async { Reply::to(&self.client, request, protobuf).await?.page(handle).await })
                    .await?;
            if page.r#continue.is_empty() {
                let version = page.resource_version;
                self.freshness.prove(started, handle);
                handle(Event::Listed(version.clone()));
                return Ok(Some(Position { objects, version, period: FIRST_PERIOD }));
            }
            params.continue_token = Some(page.r#continue);
        }
    }

    /// One watch request. A connection can be cut without a sign, so silence proves nothing; but a
    /// stream that the server ends at the agreed time has carried what the server sent until then,
    /// provided that the server has reached the version that the stream is at.
    async fn follow<T: DeserializeOwned>(
        &self,
        position: &mut Position,
        protobuf: Option<FromProtobuf<T>>,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        let seconds = std::mem::replace(&mut position.period, FIRST_PERIOD).as_secs();
        let period = Duration::from_secs(seconds);
        let ends = Instant::now() + period;
        let streamed = timeout_at(ends + OVERDUE, self.stream(position, seconds, protobuf, handle)).await;
        let ended = Instant::now();
        match streamed {
            // A process that was frozen finds an end that came long ago, with an outage since perhaps.
            Ok(streamed) if ended <= ends + OVERDUE => streamed?,
            _ => return Err(ApiError::NoAnswer("the watch went silent".into())),
        }
        self.check_not_ahead(position).await?;
        if ended >= ends {
            self.freshness.prove(ends, handle);
            position.period = self.source.period;
        } else {
            // Do not spin on a server that ends every watch at once.
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Fails if the server's current version is older than the watch's, and stays so. Where several API servers share
    /// an SQL database through kine, one can trail another for a moment.
    async fn check_not_ahead(&self, position: &Position) -> Result<(), ApiError> {
        match self.compare_versions(position).await {
            Err(error) if error.is_conflict() => {
                sleep(LONGEST_TRAIL).await;
                self.compare_versions(position).await
            }
            compared => compared,
        }
    }

    async fn compare_versions(&self, position: &Position) -> Result<(), ApiError> {
        // With a label selector the server would read on until it found a match. The field selector
        // stays, because the right to list may be limited to that one name.
        let params =
            ListParams { field_selector: self.source.fields.clone(), limit: Some(1), ..Default::default() };
        let page: Page<IgnoredAny> =
            position.objects.call(position.objects.request().list_metadata(&params)).await?;
        let (server, watch) = (&page.metadata.resource_version, &position.version);
        if version_number(server) < version_number(watch) {
            let message =
                format!("the server went back from version {watch} to {server}, as after an etcd restore");
            return Err(ApiError::Status(Status::failure(&message, "Conflict").with_code(409).boxed()));
        }
        Ok(())
    }

    async fn stream<T: DeserializeOwned>(
        &self,
        position: &mut Position,
        seconds: u64,
        protobuf: Option<FromProtobuf<T>>,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        let params = WatchParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            timeout: u32::try_from(seconds).ok(),
            ..Default::default()
        };
        let request = match self.source.metadata_only {
            true => position.objects.request().watch_metadata(&params, &position.version),
            false => position.objects.request().watch(&params, &position.version),
        };
        let reply = Reply::to(&self.client, request.map_err(kube::Error::BuildRequest)?, protobuf).await?;
        reply.events(&mut position.version, handle).await
    }
}

struct Position {
    objects: Objects,
    version: String,
    period: Duration,
}

/// A server that denies or throttles a request is up, and a full list would only be refused as well.
/// Any other failure may hide a restore.
fn may_resume_after(error: &ApiError) -> bool {
    matches!(error.code(), Some(403 | 429))
}
