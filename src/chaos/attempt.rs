//! The objects that one attempt at a scenario is made of. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    ByteString,
    api::core::v1::{
        ConfigMap, ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, LocalObjectReference, Pod,
        PodSecurityContext, PodSpec, Secret, SecretVolumeSource, Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use ring::digest;
use serde::Serialize;
use serde_json::json;

use super::{
    Settings,
    api::{DEFAULT_KUBECONFIG_PATH, File, RUNS, Run},
    apply::owner,
    clusters::decode,
    pod::Origin,
    progress::Pair,
};
use crate::runtime::discovery::{CONFIG_MAPS, Kind, SECRETS};

/// Selects scenario pods.
pub const POD_SELECTOR: &str = "app=krkn-scenario";
const DEFAULT_REPOSITORY: &str = "quay.io/krkn-chaos/krkn-hub";
/// On a run whose `scenarioImage` is a whole image reference.
const GRAPH_RUN_LABEL: &str = "krkn.dev/graph-run";
const KUBECONFIG_KEY: &str = "config";
/// The user and group of krkn's images.
const KRKN_USER: i64 = 1001;

/// An object that must exist before the pod.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Input {
    Secret(Secret),
    ConfigMap(ConfigMap),
}

impl Input {
    pub fn place(&self) -> (Kind, &str) {
        let (kind, metadata) = match self {
            Self::Secret(secret) => (SECRETS, &secret.metadata),
            Self::ConfigMap(map) => (CONFIG_MAPS, &map.metadata),
        };
        (kind, metadata.name.as_deref().unwrap_or_default())
    }
}

pub struct Attempt<'a> {
    pub run: &'a Run,
    pub provider: &'a str,
    pub cluster: &'a str,
    /// The same whoever computes it and whenever, and part of each object's name. That makes the
    /// API server itself refuse a second pod for the attempt.
    pub id: String,
}

impl<'a> Attempt<'a> {
    /// The first launch is `number` 0, and each retry has the `retryCount` that it brings.
    pub fn new(run: &'a Run, (provider, cluster): Pair<'a>, number: i64) -> Self {
        let mut hash = digest::Context::new(&digest::SHA256);
        for part in [&run.metadata.uid, provider, cluster, &number.to_string()] {
            hash.update(format!("{}:{part}", part.len()).as_bytes());
        }
        let mut id = String::new();
        for (index, byte) in hash.finish().as_ref().iter().take(16).enumerate() {
            // The version and variant bits of a custom UUID (RFC 9562).
            let byte = match index {
                6 => byte & 0x0f | 0x80,
                8 => byte & 0x3f | 0x80,
                _ => *byte,
            };
            id += &format!("{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
        }
        Self { run, provider, cluster, id }
    }

    pub fn pod_name(&self) -> String {
        format!("krkn-job-{}", self.id)
    }

    fn kubeconfig_name(&self) -> String {
        format!("{}-kubeconfig", self.pod_name())
    }

    fn file_name(&self, file: &File) -> String {
        let name = file.name.to_ascii_lowercase().replace(['.', '_', '/'], "-");
        format!("{}-file-{name}", self.pod_name())
    }

    fn has_own_registry(&self) -> bool {
        !self.run.spec.registry_url.is_empty() && !self.run.spec.scenario_repository.is_empty()
    }

    fn generated_pull_secret(&self) -> Option<String> {
        (self.has_own_registry() && self.run.spec.registry_name.is_empty())
            .then(|| format!("{}-registry", self.pod_name()))
    }

    /// Where [`Self::inputs`] go, known even when they cannot be made.
    pub fn input_places(&self) -> Vec<(Kind, String)> {
        let secrets = [Some(self.kubeconfig_name()), self.generated_pull_secret()].into_iter().flatten();
        let files = self.run.spec.files.iter().map(|file| (CONFIG_MAPS, self.file_name(file)));
        secrets.map(|name| (SECRETS, name)).chain(files).collect()
    }

    /// Fails, before anything is created, with what is wrong in the run's spec.
    pub fn inputs(&self, kubeconfig: Vec<u8>) -> Result<Vec<Input>, String> {
        let spec = &self.run.spec;
        spec.retry_delay()?;
        let mut inputs = vec![self.secret(self.kubeconfig_name(), "Opaque", KUBECONFIG_KEY, kubeconfig)];
        let mut taken = BTreeSet::new();
        for file in &spec.files {
            if !taken.insert(self.file_name(file)) {
                return Err(format!("file {:?} would share a ConfigMap with another; rename it", file.name));
            }
            inputs.push(self.config_map(file)?);
        }
        if let Some(name) = self.generated_pull_secret() {
            let login = match (spec.token.as_str(), spec.username.as_str(), spec.password.as_str()) {
                ("", "", _) | ("", _, "") => String::new(),
                ("", username, password) => format!("{username}:{password}"),
                (token, ..) => token.to_owned(),
            };
            let config = json!({"auths": {&spec.registry_url: {"auth": BASE64_STANDARD.encode(login)}}});
            let config = config.to_string().into_bytes();
            inputs.push(self.secret(name, "kubernetes.io/dockerconfigjson", ".dockerconfigjson", config));
        }
        Ok(inputs)
    }

    fn secret(&self, name: String, type_: &str, key: &str, value: Vec<u8>) -> Input {
        Input::Secret(Secret {
            metadata: self.metadata(name),
            type_: Some(type_.into()),
            data: Some([(key.into(), ByteString(value))].into()),
            ..Secret::default()
        })
    }

    fn config_map(&self, file: &File) -> Result<Input, String> {
        let (name, key) = (self.file_name(file), file.name.clone());
        // The name is both a ConfigMap's key and a part of its name.
        if key.contains('/') || key.starts_with("..") || !super::api::is_object_name(&name) {
            return Err(format!(
                "file name {key:?} is not usable: it takes letters, digits, '-', '_' and '.', \
                 does not begin with \"..\", ends in a letter or digit, and has at most 202 characters"
            ));
        }
        let content = decode(&file.content)
            .ok_or_else(|| format!("the content of file {key:?} is not valid base64"))?;
        let mut map = ConfigMap { metadata: self.metadata(name), ..ConfigMap::default() };
        match String::from_utf8(content) {
            Ok(text) => map.data = Some([(key, text)].into()),
            Err(binary) => map.binary_data = Some([(key, ByteString(binary.into_bytes()))].into()),
        }
        Ok(Input::ConfigMap(map))
    }

    pub fn pod(&self, settings: &Settings) -> Pod {
        let spec = &self.run.spec;
        let mut metadata = self.metadata(self.pod_name());
        let app = POD_SELECTOR.split_once('=').map(|(key, value)| (key.into(), value.into()));
        metadata.labels.get_or_insert_default().extend(app);
        let origin = [(Origin::PROVIDER, self.provider), (Origin::CLUSTER, self.cluster)];
        metadata.annotations = Some(origin.map(|(key, value)| (key.into(), value.into())).into());

        let (volumes, mounts) = self.volumes().into_iter().unzip();
        let variable = |(name, value): (&String, &String)| EnvVar {
            name: name.clone(),
            value: Some(value.clone()),
            value_from: None,
        };
        let container = Container {
            name: "scenario".into(),
            image: Some(self.image()),
            image_pull_policy: Some("Always".into()),
            env: Some(spec.environment.iter().map(variable).collect()),
            volume_mounts: Some(mounts),
            ..Container::default()
        };
        let named = Some(spec.registry_name.clone()).filter(|name| !name.is_empty());
        let pull_secret = named.or_else(|| self.generated_pull_secret());
        let deadline = settings.scenario_deadline.map(|limit| limit.as_secs().try_into().unwrap_or(i32::MAX));
        let spec = PodSpec {
            restart_policy: Some("Never".into()),
            service_account_name: Some(settings.runner_service_account.clone()),
            security_context: Some(PodSecurityContext {
                run_as_user: Some(KRKN_USER),
                run_as_group: Some(KRKN_USER),
                fs_group: Some(KRKN_USER),
                ..PodSecurityContext::default()
            }),
            image_pull_secrets: pull_secret.map(|name| vec![LocalObjectReference { name }]),
            active_deadline_seconds: deadline.map(i64::from),
            containers: vec![container],
            volumes: Some(volumes),
            ..PodSpec::default()
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn volumes(&self) -> Vec<(Volume, VolumeMount)> {
        let mounted = |name: &str, source: Volume, path: &str, sub_path: Option<&str>| {
            let mount = VolumeMount {
                name: name.into(),
                mount_path: path.into(),
                sub_path: sub_path.map(Into::into),
                ..VolumeMount::default()
            };
            (Volume { name: name.into(), ..source }, mount)
        };
        let path = match self.run.spec.kubeconfig_path.as_str() {
            "" => DEFAULT_KUBECONFIG_PATH,
            path => path,
        };
        let secret =
            Some(SecretVolumeSource { secret_name: Some(self.kubeconfig_name()), ..Default::default() });
        let mut volumes =
            vec![mounted("kubeconfig", Volume { secret, ..Volume::default() }, path, Some(KUBECONFIG_KEY))];
        for (index, file) in self.run.spec.files.iter().enumerate() {
            let config_map = Some(ConfigMapVolumeSource { name: self.file_name(file), ..Default::default() });
            let source = Volume { config_map, ..Volume::default() };
            volumes.push(mounted(&format!("file-{index}"), source, &file.mount_path, Some(&file.name)));
        }
        let scratch = Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
        volumes.push(mounted("tmp", scratch, "/tmp", None));
        volumes
    }

    fn image(&self) -> String {
        let spec = &self.run.spec;
        let tag = &spec.scenario_image;
        if self.run.metadata.labels.contains_key(GRAPH_RUN_LABEL) {
            tag.clone()
        } else if self.has_own_registry() {
            format!("{}/{}:{tag}", spec.registry_url, spec.scenario_repository)
        } else {
            format!("{DEFAULT_REPOSITORY}:{}", tag.strip_prefix("krkn-hub:").unwrap_or(tag))
        }
    }

    fn metadata(&self, name: String) -> ObjectMeta {
        let Run { metadata, spec, .. } = self.run;
        let labels = [
            ("krkn-job-id", self.id.as_str()),
            ("krkn-scenario-run", &metadata.name),
            ("krkn-scenario-name", &spec.scenario_name),
            ("krkn-cluster-name", self.cluster),
            ("krkn-target-request", &spec.target_request_id),
        ];
        let mut labels = BTreeMap::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        if !spec.owner_user_id.is_empty() {
            let user = spec.owner_user_id.to_lowercase().replace(['@', '.'], "-");
            labels.insert("krkn.krkn-chaos.dev/owner-user".into(), user);
        }
        let run = OwnerReference { block_owner_deletion: Some(true), ..owner(RUNS, metadata) };
        ObjectMeta {
            name: Some(name),
            labels: Some(labels),
            owner_references: Some(vec![run]),
            ..ObjectMeta::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::chaos::fixtures::{run, settings};

    fn inputs(spec: Value) -> Result<Value, String> {
        Ok(json!(Attempt::new(&run(spec), ("p", "east"), 0).inputs(b"config".into())?))
    }

    fn file(name: &str, content: &str) -> Value {
        json!({"name": name, "content": content, "mountPath": format!("/{name}")})
    }

    /// A version of levee that computed other ids would launch again what an older one left unrecorded.
    #[test]
    fn ids_never_change_and_tell_attempts_apart() {
        let (one, mut other) = (run(json!({})), run(json!({})));
        other.metadata.uid = "u2".into();
        assert_eq!(Attempt::new(&one, ("p", "east"), 0).id, "01503dc0-6c93-8468-9818-3443777d5626");
        let attempts = [
            (&one, ("p", "east"), 0),
            (&one, ("p", "east"), 1),
            (&one, ("pe", "ast"), 0),
            (&one, ("q", "east"), 0),
            (&other, ("p", "east"), 0),
        ];
        let ids = BTreeSet::from(attempts.map(|(run, pair, number)| Attempt::new(run, pair, number).id));
        assert_eq!(ids.len(), attempts.len());
    }

    #[test]
    fn the_image_is_a_tag_except_in_a_graph_run() {
        let image = |run: &Run| Attempt::new(run, ("p", "east"), 0).image();
        let public = run(json!({"scenarioImage": "krkn-hub:pods", "registryURL": "r.example"}));
        assert_eq!(image(&public), "quay.io/krkn-chaos/krkn-hub:pods");
        let mut private = run(json!({"registryURL": "r.example", "scenarioRepository": "hub"}));
        assert_eq!(image(&private), "r.example/hub:pods");
        private.metadata.labels.insert(GRAPH_RUN_LABEL.into(), String::new());
        assert_eq!(image(&private), "pods");
    }

    #[test]
    fn a_token_outranks_a_password_and_half_a_login_is_none() {
        for (token, username, password, login) in
            [("t", "u", "p", "t"), ("", "u", "p", "u:p"), ("", "u", "", "")]
        {
            let made = inputs(json!({
                "registryURL": "r", "scenarioRepository": "hub",
                "token": token, "username": username, "password": password,
            }));
            let config = decode(made.unwrap()[1]["data"][".dockerconfigjson"].as_str().unwrap()).unwrap();
            let expected = json!({"auths": {"r": {"auth": BASE64_STANDARD.encode(login)}}});
            assert_eq!(serde_json::from_slice::<Value>(&config).unwrap(), expected);
        }
    }

    #[test]
    fn a_named_pull_secret_replaces_the_generated_one() {
        let run = run(json!({"registryURL": "r", "scenarioRepository": "hub", "registryName": "pull"}));
        let attempt = Attempt::new(&run, ("p", "east"), 0);
        assert_eq!(attempt.inputs(Vec::new()).unwrap().len(), 1);
        assert_eq!(json!(attempt.pod(&settings(&[])))["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    }

    #[test]
    fn files_may_be_binary() {
        let made = inputs(json!({"files": [file("a.txt", "aGk="), file("b.bin", "/w==")]})).unwrap();
        assert_eq!(made[1]["data"], json!({"a.txt": "hi"}));
        assert_eq!(made[2]["binaryData"], json!({"b.bin": "/w=="}));
    }

    #[test]
    fn a_file_keeps_its_underscores_and_capitals() {
        let made = inputs(json!({"files": [file("Etcd_kill.yml", "aGk=")]})).unwrap();
        assert_eq!(made[1]["data"], json!({"Etcd_kill.yml": "hi"}));
        assert!(made[1]["metadata"]["name"].as_str().unwrap().ends_with("-file-etcd-kill-yml"));
    }

    #[test]
    fn files_that_cannot_be_stored_are_named() {
        let error = |files: Value| inputs(json!({"files": files})).unwrap_err();
        assert!(error(json!([file("a.b", ""), file("a-b", "")])).starts_with(r#"file "a-b" would share"#));
        assert_eq!(error(json!([file("a", "?")])), r#"the content of file "a" is not valid base64"#);
        for name in ["", "../a", "..a", "a b", "é", "a.", &"a".repeat(203)] {
            assert!(error(json!([file(name, "")])).starts_with(&format!("file name {name:?}")));
        }
        assert!(inputs(json!({"files": [file(&"a".repeat(202), "")]})).is_ok());
    }
}
