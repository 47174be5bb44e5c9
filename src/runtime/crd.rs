//! Builds the CustomResourceDefinitions that levee ships, from the Rust types of their objects.

use anyhow::Context as _;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
        CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceStatus,
        CustomResourceSubresources, CustomResourceValidation, JSONSchemaProps,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};

use super::discovery::Kind;

/// Deleting a definition deletes all its objects, so Argo CD and Flux are told never to do that, and the
/// shipped admission policy to refuse it.
const KEEP: [(&str, &str); 3] = [
    ("levee.dev/keep", "true"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// A definition that serves every version of its [`Kind`] with one schema and stores the first.
pub struct Crd {
    kind: Kind,
    schema: JSONSchemaProps,
    namespaced: bool,
    has_status: bool,
    short_names: Vec<String>,
    columns: Vec<CustomResourceColumnDefinition>,
}

impl Crd {
    /// `T` describes the object apart from `apiVersion`, `kind` and `metadata`.
    pub fn of<T: JsonSchema>(kind: Kind) -> anyhow::Result<Self> {
        let schema = SchemaSettings::openapi3()
            .with(|settings| {
                settings.inline_subschemas = true;
                settings.meta_schema = None;
            })
            .with_transform(AddNullable::default())
            .with_transform(kube::core::schema::StructuralSchemaRewriter)
            .into_generator()
            .into_root_schema_for::<T>();
        let schema =
            serde_json::from_value(schema.to_value()).with_context(|| format!("schema of {kind}"))?;
        Ok(Self::with_schema(kind, schema))
    }

    /// Stores whatever it is given: for kinds whose schema belongs to another project.
    pub fn schemaless(kind: Kind) -> Self {
        let schema = JSONSchemaProps {
            type_: Some("object".into()),
            x_kubernetes_preserve_unknown_fields: Some(true),
            ..Default::default()
        };
        Self::with_schema(kind, schema)
    }

    fn with_schema(kind: Kind, schema: JSONSchemaProps) -> Self {
        Self {
            kind,
            schema,
            namespaced: true,
            has_status: false,
            short_names: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn cluster_scoped(self) -> Self {
        Self { namespaced: false, ..self }
    }

    /// Makes `status` a subresource.
    pub fn with_status(self) -> Self {
        Self { has_status: true, ..self }
    }

    /// Makes one field of a [`Self::schemaless`] kind a string, given a path such as `.spec.name`.
    pub fn string_at(mut self, path: &str) -> Self {
        let mut schema = &mut self.schema;
        for field in path.split('.').skip(1) {
            schema.type_ = Some("object".into());
            schema.x_kubernetes_preserve_unknown_fields = Some(true);
            schema = schema.properties.get_or_insert_default().entry(field.to_owned()).or_default();
        }
        schema.type_ = Some("string".into());
        self
    }

    pub fn short_name(mut self, name: &str) -> Self {
        self.short_names.push(name.to_owned());
        self
    }

    /// A column for `kubectl get`. `kind` is `string`, `integer`, `boolean` or `date`.
    pub fn column(mut self, name: &str, kind: &str, json_path: &str) -> Self {
        self.columns.push(CustomResourceColumnDefinition {
            name: name.to_owned(),
            type_: kind.to_owned(),
            json_path: json_path.to_owned(),
            ..Default::default()
        });
        self
    }

    pub fn build(self) -> CustomResourceDefinition {
        let version = |(index, name): (usize, &&str)| CustomResourceDefinitionVersion {
            name: (*name).to_owned(),
            served: true,
            storage: index == 0,
            schema: Some(CustomResourceValidation { open_api_v3_schema: Some(self.schema.clone()) }),
            subresources: self.has_status.then(|| CustomResourceSubresources {
                status: Some(CustomResourceSubresourceStatus(serde_json::Map::new().into())),
                scale: None,
            }),
            additional_printer_columns: Some(self.columns.clone()).filter(|columns| !columns.is_empty()),
            ..Default::default()
        };
        CustomResourceDefinition {
            metadata: ObjectMeta {
                name: Some(self.kind.to_string()),
                annotations: Some(KEEP.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
                ..Default::default()
            },
            spec: CustomResourceDefinitionSpec {
                group: self.kind.group.to_owned(),
                scope: if self.namespaced { "Namespaced" } else { "Cluster" }.to_owned(),
                versions: self.kind.versions.iter().enumerate().map(version).collect(),
                names: CustomResourceDefinitionNames {
                    kind: self.kind.kind.to_owned(),
                    plural: self.kind.plural.to_owned(),
                    singular: Some(self.kind.kind.to_lowercase()),
                    short_names: Some(self.short_names).filter(|names| !names.is_empty()),
                    ..Default::default()
                },
                ..Default::default()
            },
            status: None,
        }
    }
}
