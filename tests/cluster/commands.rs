//! The commands for people, run as people run them.

mod advice;
mod convert;
mod cures;
mod drains;
mod environment;
mod gates;
mod habits;
mod malformed;
mod outage;
mod random;
mod reports;
mod safety;

use std::{path::Path, process::Output};

use levee_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::{budgets::world::Space, support::LEVEE};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Asserts success, and that each of `words` is in the output, however it is aligned.
    #[track_caller]
    pub fn says(&self, words: &[&str]) {
        assert_eq!(self.code, 0, "{}", self.err);
        let squeezed = Vec::from_iter(self.out.split_whitespace()).join(" ");
        for words in words {
            assert!(squeezed.contains(words), "no {words:?} in:\n{}", self.out);
        }
    }

    /// Asserts that the only output is one line of error.
    #[track_caller]
    fn fails_with(&self, words: &str) {
        assert_eq!((self.code, &*self.out, self.err.lines().count()), (1, "", 1), "{self:?}");
        assert!(self.err.starts_with("error: ") && self.err.contains(words), "{}", self.err);
    }
}

/// `line` is split at spaces.
pub async fn levee(sandbox: &Sandbox, line: &str) -> Ran {
    levee_as(sandbox, sandbox.kubeconfig(), line).await
}

async fn levee_as(sandbox: &Sandbox, kubeconfig: &Path, line: &str) -> Ran {
    let mut command = sandbox.command(LEVEE);
    let ran = Ran::from(command.env("KUBECONFIG", kubeconfig).args(line.split(' ')).output().await.unwrap());
    println!("$ levee {line}\n{}{}", ran.out, ran.err);
    ran
}

/// Gives `subject`, such as `--user=ann`, these verbs on `resources` in a namespace.
pub async fn grant(space: &Space, subject: &str, verb: &str, resources: &[&str]) {
    let name = format!("role-{}", fastrand::u32(..));
    let groups = ["", "apps", "batch", "policy", "policy.kruise.io"];
    let rules = json!([{"apiGroups": groups, "resources": resources, "verbs": [verb]}]);
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules,
    });
    space.create(role).await;
    let bind = ["create", "rolebinding", &name, "--role", &name, subject, "-n", &space.name];
    space.sandbox.kubectl_ok(bind).await.unwrap();
    let (kind, who) = subject.split_once('=').unwrap();
    let (resource, subresource) = resources[0].split_once('/').unwrap_or((resources[0], ""));
    let resource = if resource == "*" { "pods" } else { resource };
    let caller =
        if kind == "--user" { format!("--as={who}") } else { format!("--as=anyone --as-group={who}") };
    let ask = format!("auth can-i {verb} {resource} --subresource={subresource} -n {} {caller}", space.name);
    let holds = async || Ok(space.sandbox.kubectl_ok(ask.split(' ')).await.is_ok());
    levee_sandbox::until("the role to take effect", holds).await.unwrap();
}

/// Binds a claim named `data` to a volume that only `zone` can reach, and returns a pod spec that uses it.
async fn zonal_volume(space: &Space, zone: &str) -> Value {
    let (modes, size) = (["ReadWriteMany"], json!({"storage": "1Gi"}));
    let term = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": space.name},
        "spec": {
            "accessModes": modes, "capacity": size, "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
        },
    });
    space.sandbox.apply(&volume.to_string()).await.unwrap();
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": space.name},
    });
    space.create(claim).await;
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})
}

/// A PodDisruptionBudget with `spec`.
pub fn pdb(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})
}

/// Waits until Kubernetes counts `healthy` pods under a PodDisruptionBudget.
pub async fn pdb_counts(space: &Space, name: &str, healthy: usize) {
    let api = space.api("policy/v1", "PodDisruptionBudget");
    let counted = async || {
        let status = &api.get(name).await?.data["status"];
        Ok(status["observedGeneration"] == 1 && status["currentHealthy"] == healthy)
    };
    levee_sandbox::until("the PodDisruptionBudget to be counted", counted).await.unwrap();
}
