//! Names a resource, finds the version in which a cluster serves it, and reads or writes its
//! objects as narrow types that hold only the fields a caller needs.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::APIResource};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::client::{ApiError, bounded, found};

/// Objects in one page of a list. It bounds the memory that a list of any length needs.
pub const PAGE_SIZE: u32 = 250;

/// A resource, with the versions that levee understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    /// The preferred version comes first.
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub plural: &'static str,
}

pub const CONFIG_MAPS: Kind = Kind::core("ConfigMap", "configmaps");
pub const NAMESPACES: Kind = Kind::core("Namespace", "namespaces");
pub const SERVICES: Kind = Kind { kind: "Service", plural: "services", ..PODS };
pub const CLAIMS: Kind = Kind { kind: "PersistentVolumeClaim", plural: "persistentvolumeclaims", ..PODS };
pub const ACCESS_REVIEWS: Kind = Kind {
    group: "authorization.k8s.io",
    versions: &["v1"],
    kind: "SubjectAccessReview",
    plural: "subjectaccessreviews",
};
pub const NODES: Kind = Kind::core("Node", "nodes");
pub const PODS: Kind = Kind::core("Pod", "pods");
pub const SECRETS: Kind = Kind::core("Secret", "secrets");

impl Kind {
    const fn core(kind: &'static str, plural: &'static str) -> Self {
        Self { group: "", versions: &["v1"], kind, plural }
    }

    /// The resource in its preferred version, without asking the cluster.
    pub fn preferred(self) -> Resource {
        Resource { kind: self, version: self.versions.first().copied().unwrap_or("v1") }
    }

    /// The best version that the cluster serves, or `None` if the API is not installed.
    pub async fn discover(self, client: &Client) -> Result<Option<Resource>, ApiError> {
        for version in self.versions {
            let resource = Resource { kind: self, version };
            if served(client, &resource.api_version()).await?.iter().any(|found| found.name == self.plural) {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// What a list of this kind is called in a message. An empty `namespace` means all.
    pub fn listing(self, namespace: &str) -> String {
        match namespace {
            "" => format!("list {self} across the cluster"),
            _ => format!("list {self} in namespace {namespace}"),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// The resources and subresources of an API version; none if it is not served.
pub async fn served(client: &Client, api_version: &str) -> Result<Vec<APIResource>, ApiError> {
    let list = if api_version.contains('/') {
        bounded(client.list_api_group_resources(api_version)).await
    } else {
        bounded(client.list_core_api_resources(api_version)).await
    };
    Ok(found(list)?.map(|list| list.resources).unwrap_or_default())
}

/// A [`Kind`] in one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: Kind,
    pub version: &'static str,
}

impl Resource {
    pub fn api_version(&self) -> String {
        match self.kind.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The objects in `namespace`. An empty one means all namespaces, or a cluster-scoped resource.
    pub fn api(&self, client: &Client, namespace: &str) -> Objects {
        Objects::new(client, &self.api_version(), self.kind.plural, namespace)
    }

    /// What an Event is attached to. `namespace` is empty for a cluster-scoped object.
    pub fn reference(&self, namespace: &str, name: &str, uid: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version()),
            kind: Some(self.kind.kind.to_owned()),
            namespace: Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty()),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            ..Default::default()
        }
    }
}

/// Calls on one collection, each with a deadline. Unlike `kube::Api` it works with any serde type.
/// Ask for [`IgnoredAny`] to discard a reply.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    request: Request,
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Deserialize)]
pub(super) struct Page<T> {
    #[serde(default)]
    pub metadata: PageMeta,
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMeta {
    pub resource_version: String,
    pub r#continue: String,
}

impl Objects {
    pub fn new(client: &Client, api_version: &str, plural: &str, namespace: &str) -> Self {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path = match namespace {
            "" => format!("/{root}/{api_version}/{plural}"),
            _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", segment(namespace)),
        };
        Self { client: client.clone(), request: Request::new(path) }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: Built) -> Result<T, ApiError> {
        // Not `Client::request`, which logs a body that it cannot parse; that may be a Secret.
        let text = bounded(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }

    /// Names come from users' objects. One that no object can have, such as `a/b`, is not found.
    async fn find<T: DeserializeOwned>(&self, request: Built) -> Result<Option<T>, ApiError> {
        match request {
            Err(kube::core::request::Error::Validation(_)) => Ok(None),
            request => found(self.call(request).await),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.find(self.request.get(name, &GetParams::default())).await
    }

    /// Like [`Self::get`], but the API server sends `metadata` alone.
    pub async fn get_metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.find(self.request.get_metadata(name, &GetParams::default())).await
    }

    pub async fn get_scale<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.find(self.request.get_subresource("scale", name)).await
    }

    /// Any one of the objects that `params` selects. It needs the right to list, and not that to get.
    pub async fn first<T: DeserializeOwned>(&self, params: ListParams) -> Result<Option<T>, ApiError> {
        let page: Page<T> = self.call(self.request.list(&params.limit(1))).await?;
        Ok(page.items.into_iter().flatten().next())
    }

    /// A consistent list, read in pages. `labels` is a selector; an empty one matches everything.
    pub async fn list<T: DeserializeOwned>(&self, labels: &str) -> Result<Vec<T>, ApiError> {
        self.list_where(labels, |_| true).await
    }

    /// Like [`Self::list`], but what `keep` rejects is dropped page by page.
    pub async fn list_where<T: DeserializeOwned>(
        &self,
        labels: &str,
        keep: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.each(labels, |object| all.extend(Some(object).filter(&keep))).await?;
        Ok(all)
    }

    /// Like [`Self::list`], but no more than a page is held at a time.
    pub async fn each<T: DeserializeOwned>(
        &self,
        labels: &str,
        visit: impl FnMut(T),
    ) -> Result<(), ApiError> {
        self.each_of(ListParams::default().labels(labels), visit).await
    }

    /// Like [`Self::list`], with a selector for fields.
    pub async fn list_by_fields<T: DeserializeOwned>(&self, fields: &str) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.each_of(ListParams::default().fields(fields), |object| all.push(object)).await?;
        Ok(all)
    }

    async fn each_of<T: DeserializeOwned>(
        &self,
        params: ListParams,
        mut visit: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut params = params.limit(PAGE_SIZE);
        loop {
            let page: Page<T> = self.call(self.request.list(&params)).await?;
            page.items.into_iter().flatten().for_each(&mut visit);
            if page.metadata.r#continue.is_empty() {
                return Ok(());
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &impl Serialize) -> Result<T, ApiError> {
        self.call(self.request.create(&PostParams::default(), encode(object)?)).await
    }

    pub async fn replace<T: DeserializeOwned>(
        &self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.call(self.request.replace(name, &PostParams::default(), encode(object)?)).await
    }

    /// Replaces the whole status, if the object is still at the version in its metadata. Send all
    /// of the metadata that users write: whoever applied a field that is left out stops owning it.
    pub async fn replace_status<T: DeserializeOwned>(
        &self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        let params = PostParams::default();
        self.call(self.request.replace_subresource("status", name, &params, encode(object)?)).await
    }

    /// A JSON merge patch. It is conditional if it carries `metadata.resourceVersion`.
    pub async fn merge<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.patch(name, &Patch::Merge(patch)).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &Patch<impl Serialize>,
    ) -> Result<T, ApiError> {
        self.call(self.request.patch(name, &PatchParams::default(), patch)).await
    }

    pub async fn merge_status<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.patch_subresource("status", name, &Patch::Merge(patch)).await
    }

    pub async fn patch_subresource<T: DeserializeOwned>(
        &self,
        subresource: &str,
        name: &str,
        patch: &Patch<impl Serialize>,
    ) -> Result<T, ApiError> {
        self.call(self.request.patch_subresource(subresource, name, &PatchParams::default(), patch)).await
    }

    pub async fn create_subresource<T: DeserializeOwned>(
        &self,
        subresource: &str,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.call(self.request.create_subresource(subresource, name, &PostParams::default(), encode(object)?))
            .await
    }

    /// An object that is already gone counts as deleted.
    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<(), ApiError> {
        self.find::<IgnoredAny>(self.request.delete(name, params)).await.map(drop)
    }
}

fn encode(object: &impl Serialize) -> kube::Result<Vec<u8>> {
    serde_json::to_vec(object).map_err(kube::Error::SerdeError)
}

/// Keeps a namespace or a group from adding to the path or the query. kube does this for names.
pub fn segment(name: &str) -> String {
    // A form writes a space as `+`, which in a path is itself.
    form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20")
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_name_stays_one_segment_of_a_path() {
        assert_eq!(super::segment("read only+a/b?c"), "read%20only%2Ba%2Fb%3Fc");
    }
}
