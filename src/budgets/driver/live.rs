//! Reads that bypass the caches.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::calls::CALL_LIMIT;
use crate::{
    budgets::{
        api::{Owner, OwnerName},
        index::{
            owners::Lookup,
            pod::PodObject,
            workload::{Failure, Size, Workload, WorkloadObject},
        },
    },
    runtime::{
        client::{ApiError, bounded, found, within},
        discovery::{NAMESPACES, Objects, PODS, segment, served},
        meta::{Key, MetaOnly},
        text::clip,
    },
};

const DISCOVERY_LASTS: Duration = Duration::from_secs(10);

pub struct Live {
    client: Client,
    kinds: Mutex<HashMap<GroupKind, Discovered>>,
}

type GroupKind = (Arc<str>, Arc<str>);
type Discovered = (Option<Arc<Served>>, Instant);

/// Where a custom kind is served.
struct Served {
    api_version: String,
    plural: String,
    namespaced: bool,
    scalable: bool,
}

impl Live {
    pub fn new(client: Client) -> Self {
        Self { client, kinds: Mutex::default() }
    }

    pub async fn pod(&self, pod: &Key) -> Result<Option<Box<PodObject>>, ApiError> {
        PODS.preferred().api(&self.client, &pod.namespace).get(&pod.name).await
    }

    /// Whether the namespace is being deleted, or is gone.
    pub async fn is_terminating(&self, namespace: &str) -> Result<bool, ApiError> {
        let object = NAMESPACES.preferred().api(&self.client, "").get_metadata::<MetaOnly>(namespace).await?;
        Ok(object.is_none_or(|object| object.metadata.is_terminating()))
    }

    pub async fn owner(&self, namespace: &str, owner: &Owner) -> Lookup {
        let read = async {
            let Some(kind) = owner.name.watched_kind() else { return self.custom(namespace, owner).await };
            let object = kind.preferred().api(&self.client, namespace).get(&owner.name.name).await?;
            Ok(object.map(|object: WorkloadObject| object.reduce(kind)))
        };
        match within(CALL_LIMIT, read).await {
            Ok(Some(workload)) if owner.matches_uid(&workload.uid) => Lookup::Found(Box::new(workload)),
            Ok(_) => Lookup::Gone,
            Err(error) => Lookup::Failed(Failure::Error(clip(&error.to_string(), 300).into())),
        }
    }

    /// The scale tells the size and the object tells its owner. Either can be read without the other.
    async fn custom(&self, namespace: &str, owner: &Owner) -> Result<Option<Workload>, ApiError> {
        let mut workload = Workload { uid: owner.uid.clone(), ..Workload::default() };
        let Some(kind) = self.discover(&owner.name).await? else {
            // A target of a kind that is not installed does not exist. A pod's owner may, for all
            // that can be told, and its pods must not go free on a guess.
            workload.hidden = Some(Failure::NotServed);
            return Ok((!owner.uid.is_empty()).then_some(workload));
        };
        let failure = |error: ApiError, subresource: &str| match error.is_forbidden() {
            true => {
                let resource = format!("{}.{}", kind.plural, owner.name.group);
                Failure::Forbidden(format!("{}{subresource}", resource.trim_end_matches('.')).into())
            }
            false => Failure::Error(clip(&error.to_string(), 300).into()),
        };
        let namespace = if kind.namespaced { namespace } else { "" };
        let objects = Objects::new(&self.client, &kind.api_version, &kind.plural, namespace);
        if kind.scalable {
            match objects.get_scale::<WorkloadObject>(&owner.name.name).await {
                Ok(Some(scale)) => workload = scale.reduce_scale(),
                Ok(None) => return Ok(None),
                Err(error) if is_unset_scale(&error) => {}
                Err(error) => workload.size = Size::Unreadable(failure(error, "/scale")),
            }
        }
        let Workload { size, selector, .. } = workload.clone();
        Ok(match objects.get_metadata::<MetaOnly>(&owner.name.name).await {
            Ok(object) => object.map(|MetaOnly { metadata }| Workload {
                size,
                selector,
                generation: metadata.generation,
                ..Workload::of(&metadata)
            }),
            Err(error) => Some(Workload { hidden: Some(failure(error, "")), ..workload }),
        })
    }

    async fn discover(&self, name: &OwnerName) -> Result<Option<Arc<Served>>, ApiError> {
        let key = (name.group.clone(), name.kind.clone());
        if let Some((kind, _)) =
            self.kinds.lock().get(&key).filter(|(_, read)| read.elapsed() < DISCOVERY_LASTS)
        {
            return Ok(kind.clone());
        }
        let mut kind = None;
        for api_version in self.versions(&name.group).await? {
            let resources = served(&self.client, &api_version).await?;
            let Some(main) = resources.iter().find(|r| r.kind == *name.kind && !r.name.contains('/')) else {
                continue;
            };
            let scalable = resources.iter().any(|r| r.name.strip_prefix(&main.name) == Some("/scale"));
            let plural = main.name.clone();
            kind = Some(Arc::new(Served { api_version, plural, namespaced: main.namespaced, scalable }));
            break;
        }
        let mut kinds = self.kinds.lock();
        kinds.retain(|_, (_, read)| read.elapsed() < DISCOVERY_LASTS);
        kinds.insert(key, (kind.clone(), Instant::now()));
        Ok(kind)
    }

    /// The preferred one comes first.
    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError> {
        if group.is_empty() {
            return Ok(vec!["v1".to_owned()]);
        }
        let request = http::Request::get(format!("/apis/{}", segment(group))).body(Vec::new());
        let request = request.map_err(kube::Error::HttpError)?;
        let group = found(bounded(self.client.request::<APIGroup>(request)).await)?.unwrap_or_default();
        Ok(group.versions.into_iter().map(|version| version.group_version).collect())
    }
}

/// The API server answers 500, for good, if the field behind a custom kind's `/scale` is not set.
fn is_unset_scale(error: &ApiError) -> bool {
    error.code() == Some(500) && error.to_string().contains("the spec replicas field")
}
