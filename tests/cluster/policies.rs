//! BudgetPolicies on the real controllers, with levee under its shipped account.

mod binding;
mod defaults;
mod handovers;
pub mod kruise;
mod leaders;
mod lifecycle;
mod overrides;
mod slips;
mod windows;
mod workloads;

use anyhow::ensure;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use levee_sandbox::{DEFAULT_CONTROLLERS, Sandbox, eventually, fixtures, kubelet, until};
use serde_json::{Value, json};

use crate::{
    budgets::world::{Space, with},
    commands::Ran,
    install::site::{MANIFESTS, Site},
};

async fn install() -> Site {
    // A namespace with claims ends only once their finalizers are gone.
    let controllers = [DEFAULT_CONTROLLERS, &["persistentvolumeclaim-protection-controller"]].concat();
    let site = Site::start(Sandbox::builder().controllers(&controllers)).await;
    site.kubectl("apply -k", &[MANIFESTS]).await;
    site.kubectl("wait --for=condition=Established crd --all", &[]).await;
    site
}

/// The scenes share a cluster. Each has a namespace, and policies that select only that.
#[tokio::test]
async fn policies_give_each_workload_its_budget_and_keep_it_in_step() {
    let mut site = install().await;
    let _replicas = [site.replica().await, site.replica().await];
    tokio::join!(
        workloads::each_kind_gets_its_budget(&site),
        workloads::a_custom_workload_gets_a_budget_if_levee_can_tell_its_pods(&site),
        workloads::the_defaults_are_harmless(&site),
        workloads::a_labels_value_is_one_budget(&site),
        handovers::a_reservation_passes_from_budget_to_budget(&site),
        lifecycle::an_edit_is_put_back_with_a_warning(&site),
        lifecycle::the_narrower_policy_wins_and_each_takes_only_its_budgets_along(&site),
        lifecycle::an_invalid_policy_is_refused(&site),
    );
}

/// These scenes drain, so each has nodes of its own.
#[tokio::test]
async fn a_policy_harms_nobody_and_can_bind() {
    let mut site = install().await;
    let _replicas = [site.replica().await, site.replica().await];
    tokio::join!(
        defaults::a_copy_of_a_pdb_holds_no_more_than_its_pdb(&site),
        defaults::only_somebody_who_may_patch_the_node_forces_a_drain(&site),
        defaults::a_rollout_waits_for_the_member_that_a_drain_has_taken(&site),
        defaults::kube_system_is_covered_and_never_fails_closed(&site),
        defaults::two_names_with_one_digest_get_a_budget_each(&site),
        overrides::an_annotation_changes_one_thing(&site),
        binding::the_floor_holds_whatever_a_tenant_writes(&site),
        binding::the_deadline_passes_whatever_a_tenant_writes(&site),
        binding::breaking_glass_in_a_template_leaves_a_trace(&site),
        windows::a_drain_waits_for_the_opening_while_a_rollout_passes(&site),
        windows::a_tenants_freeze_yields_to_a_binding_deadline_one_pod_at_a_time(&site),
    );
}

/// A namespace, and the policy of the same name that selects it.
struct Scene {
    space: Space,
    policy: String,
}

impl std::ops::Deref for Scene {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

impl Scene {
    /// The policy enforces `maxUnavailable: 25%`, unless the merge patch `changes` to its spec says otherwise.
    async fn new(site: &Site, name: &str, changes: Value) -> Self {
        let scene = Self { space: Space::new(&site.sandbox, name).await, policy: name.to_owned() };
        scene.sandbox.apply(&scene.manifest(changes).to_string()).await.unwrap();
        scene
    }

    /// The same namespace, for the user `tenant`, who has the role `edit` there.
    async fn tenant(&self) -> Space {
        let bind = ["create", "rolebinding", "edit", "--clusterrole=edit", "--user=tenant", "-n", &self.name];
        self.sandbox.kubectl_ok(bind).await.unwrap();
        let tenant = Space { client: self.sandbox.client_as("tenant", &[]), ..self.space.clone() };
        let may_write = ["auth", "can-i", "create", "pub", "--as=tenant", "-n", &self.name];
        until("the tenant's rights", async || self.sandbox.kubectl_ok(may_write).await.map(|_| true))
            .await
            .unwrap();
        tenant
    }

    /// Adds a node that only this scene's pods tolerate, and returns the patch that puts a workload's pods there.
    async fn own_node(&self) -> Value {
        let (name, sandbox) = (&self.name, &self.sandbox);
        let node = with(
            fixtures::node(name, "a"),
            json!({"spec": {"taints": [{"key": name, "effect": "NoSchedule"}]}}),
        );
        sandbox.apply(&node.to_string()).await.unwrap();
        let is_ready = async || {
            Ok(sandbox.kubectl_ok(["get", "node", name, "-o=jsonpath={.spec.taints[*].key}"]).await?.trim()
                == name)
        };
        until("the node to lose its other taints", is_ready).await.unwrap();
        let preferred = json!([{"weight": 100, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}}]);
        let spec = json!({
            "tolerations": [{"key": name, "operator": "Exists"}],
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
            // In place of the scheduler's own, which would outweigh the preference.
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "none", "whenUnsatisfiable": "ScheduleAnyway"}],
        });
        json!({"spec": {"template": {"spec": spec}}})
    }

    /// Runs `kubectl drain` on the scene's own node.
    async fn drain(&self, flags: &[&str]) -> Ran {
        let line =
            [&["drain", &self.name, "--ignore-daemonsets", "--force", "--timeout=150s"], flags].concat();
        self.sandbox.kubectl(line).output().await.unwrap().into()
    }

    /// The same namespace, for another policy.
    fn under(&self, policy: &str) -> Self {
        Self { space: self.space.clone(), policy: policy.to_owned() }
    }

    fn manifest(&self, changes: Value) -> Value {
        let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        let spec = json!({"namespaceSelector": namespace, "template": {"spec": {"maxUnavailable": "25%"}}});
        json!({
            "apiVersion": "levee.dev/v1alpha1", "kind": "BudgetPolicy",
            "metadata": {"name": self.policy}, "spec": with(spec, changes),
        })
    }

    fn policies(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("levee.dev", "v1alpha1", "BudgetPolicy");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk_with_plural(&kind, "budgetpolicies"))
    }

    async fn edit_policy(&self, spec: Value) {
        let patch = Patch::Merge(json!({"spec": spec}));
        self.policies().patch(&self.policy, &PatchParams::default(), &patch).await.unwrap();
    }

    /// Waits for a status of the policy's generation for which `holds`.
    async fn policy_status(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let check = async || {
            let policy = self.policies().get(&self.policy).await?;
            let status = &policy.data["status"];
            ensure!(
                status["observedGeneration"] == json!(policy.metadata.generation) && holds(status),
                "{status}"
            );
            Ok(Some(status.clone()))
        };
        eventually(&format!("the status of policy {}", self.policy), check).await.unwrap()
    }

    /// Waits until the policy is Ready with `[covered, overridden, skipped, outranked]`.
    async fn tallies(&self, expected: [u32; 4]) -> Value {
        let fields = ["covered", "overridden", "skipped", "outranked"];
        let is_ready = |status: &Value| status["conditions"][0]["status"] == "True";
        self.policy_status(|status| {
            is_ready(status) && fields.iter().zip(expected).all(|(f, n)| status[f] == n)
        })
        .await
    }

    /// Waits until the policy is not Ready for `reason`, and returns the message.
    async fn troubled(&self, reason: &str) -> String {
        let status = self.policy_status(|status| status["conditions"][0]["reason"] == reason).await;
        status["conditions"][0]["message"].as_str().unwrap().to_owned()
    }

    async fn all_budgets(&self) -> Vec<DynamicObject> {
        self.budgets().list(&ListParams::default()).await.unwrap().items
    }

    /// Waits until the namespace has just these budgets, each with a status, and returns them. A generated
    /// one is named without its digits.
    async fn has<const N: usize>(&self, stems: [&str; N]) -> [DynamicObject; N] {
        let check = async || {
            let budgets = self.all_budgets().await;
            let names = Vec::from_iter(budgets.iter().map(ResourceExt::name_any));
            let is_counted = |budget: &DynamicObject| {
                budget.data["status"]["observedGeneration"] == json!(budget.metadata.generation)
            };
            ensure!(
                names.iter().map(|name| stem(name)).eq(stems) && budgets.iter().all(is_counted),
                "{names:?}"
            );
            Ok(budgets.try_into().ok())
        };
        eventually(&format!("the budgets {stems:?} in {}", self.name), check).await.unwrap()
    }

    /// Waits until one budget's JSON has `value` at `pointer`.
    async fn shows(&self, budget: &DynamicObject, pointer: &str, value: Value) {
        let check = async || {
            let stored = json!(self.budgets().get(&budget.name_any()).await?);
            ensure!(*stored.pointer(pointer).unwrap_or(&Value::Null) == value, "{stored}");
            Ok(true)
        };
        until(&format!("{pointer} to be {value}"), check).await.unwrap();
    }

    /// Admits a restart that the kubelet does not see, so that only its reservation tells of it.
    async fn reserve(&self, pod: &str) {
        self.annotate(pod, kubelet::HOLD, Some("true")).await;
        let restart = async || Ok(self.set_image(pod, "app:2").await.map(|()| true)?);
        until("the restart to be admitted", restart).await.unwrap();
    }

    async fn remove(&self, kind: &str, name: &str) {
        self.sandbox.kubectl_ok(["delete", "-n", &self.name, kind, name]).await.unwrap();
    }
}

fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|(_, digits)| digits.len() == 12).map_or(name, |(stem, _)| stem)
}

/// A PodDisruptionBudget for the pods labelled `app=<name>`.
fn pdb(name: &str, limit: Value) -> Value {
    let spec = with(json!({"selector": fixtures::selector(name)}), limit);
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})
}

/// A patch for a policy's spec that gives its template one setting.
fn setting(key: &str, value: &str) -> Value {
    json!({"template": {"metadata": {"annotations": {format!("levee.dev/{key}"): value}}}})
}

/// Runs `kubectl`, which must succeed, and returns its warnings.
async fn warnings(site: &Site, args: &[&str]) -> String {
    let output = site.sandbox.kubectl(args).output().await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "kubectl {args:?}: {stderr}");
    stderr
}
