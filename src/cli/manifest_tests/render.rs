//! What `kubectl kustomize` and `helm template` make of the shipped files. Neither is given a cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use levee_sandbox::tools;
use serde_json::{Value, json};

pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// In the order of their [`Self::names`].
pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(name).collect()
    }

    pub fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn deployment(&self) -> &Value {
        self.of_kind("Deployment").next().unwrap()
    }

    pub fn args(&self) -> Vec<String> {
        let container = &self.deployment()["spec"]["template"]["spec"]["containers"][0];
        serde_json::from_value(container["args"].clone()).unwrap()
    }
}

fn name(object: &Value) -> String {
    let parts = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
    parts.map(|part| part.as_str().unwrap_or_default()).join("/")
}

/// An overlay of `base` and `components`, as a user would write it.
pub fn kustomize(base: &str, components: &[&str]) -> Objects {
    let dir = tempfile::tempdir().unwrap();
    // kustomize takes no absolute paths.
    std::os::unix::fs::symlink(checkout(""), dir.path().join("levee")).unwrap();
    let linked = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| format!("levee/{path}")));
    let overlay = json!({"resources": linked(&[base]), "components": linked(components)});
    fs::write(dir.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    render(Command::new(tools::control_plane().unwrap().kubectl).arg("kustomize").arg(dir.path())).unwrap()
}

pub fn helm(release: &str, namespace: &str, values: &[&str]) -> Objects {
    try_helm(release, namespace, values).unwrap()
}

pub fn try_helm(release: &str, namespace: &str, values: &[&str]) -> Result<Objects, String> {
    // Helm comes with the control plane, unless that was found elsewhere.
    tools::control_plane().unwrap();
    let mut command = Command::new(tools::extra("helm").unwrap());
    command.args(["template", release]).arg(checkout("manifests/chart")).args(["--namespace", namespace]);
    command.args(["--kube-version", tools::KUBERNETES_VERSION]);
    render(command.args(values.iter().flat_map(|value| ["--set", value])))
}

fn render(command: &mut Command) -> Result<Objects, String> {
    let output = command.env_clear().env("KUBECONFIG", "/dev/null").output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let options = serde_saphyr::options! { strict_booleans: true };
    let text = String::from_utf8(output.stdout).unwrap();
    let mut objects: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options).unwrap();
    objects.retain(|object| !object.is_null());
    objects.sort_by_key(name);
    Ok(Objects(objects))
}
