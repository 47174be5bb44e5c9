//! Runs levee with just the rights that it asks for, so that a call which needs another one fails a test.

use anyhow::{Context, Result, ensure};
use levee_sandbox::{Levee, LeveeBuilder, Proxy, Sandbox, eventually};
use serde_json::{Value, json};

use super::LEVEE;

/// Starts levee without rights, and returns the RBAC rules with which it gives up, each with its namespace.
pub async fn asked_for(sandbox: &Sandbox, controller: &str) -> Result<Vec<(Option<String>, Value)>> {
    let nobody = sandbox.service_account_kubeconfig("default", "nobody").await?;
    let levee = Levee::builder(sandbox, LEVEE).controllers(controller).kubeconfig(nobody).spawn().await?;
    ensure!(!levee.wait().await.success());
    let rule = |line: &str| {
        let (verbs, what) = line.trim().split_once(" on ")?;
        let what = what.split([' ', ',']).next()?;
        let (what, subresource) = what.split_at(what.find('/').unwrap_or(what.len()));
        let (plural, group) = what.split_once('.').unwrap_or((what, ""));
        let rule = json!({"apiGroups": [group], "resources": [format!("{plural}{subresource}")], "verbs": Value::from_iter(verbs.split(", "))});
        Some((line.split_once(", in namespace ").map(|(_, namespace)| namespace.to_owned()), rule))
    };
    let log = levee.log();
    log.lines()
        .filter(|line| line.starts_with("  "))
        .map(|line| rule(line).context(line.to_owned()))
        .collect()
}

/// Gives the account `levee` in `home` a rule, in a namespace or everywhere.
pub async fn grant(sandbox: &Sandbox, home: &str, namespace: Option<&str>, rules: &[&Value]) -> Result<()> {
    let (group, role) =
        ("rbac.authorization.k8s.io", if namespace.is_some() { "Role" } else { "ClusterRole" });
    let (version, metadata) = (format!("{group}/v1"), json!({"name": "levee"}));
    let binding = json!({
        "apiVersion": version, "kind": format!("{role}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": role, "name": "levee"},
        "subjects": [{"kind": "ServiceAccount", "name": "levee", "namespace": home}],
    });
    let role = json!({"apiVersion": version, "kind": role, "metadata": metadata, "rules": rules});
    sandbox.apply_in(namespace.unwrap_or("default"), &format!("{role}\n---\n{binding}")).await
}

/// Gives the account `levee` in `default` all that `controller` asks for, and waits until that holds.
pub async fn grant_all(sandbox: &Sandbox, controller: &str) -> Result<()> {
    let asked = asked_for(sandbox, controller).await?;
    for namespace in std::collections::BTreeSet::from_iter(asked.iter().map(|(namespace, _)| namespace)) {
        let rules =
            Vec::from_iter(asked.iter().filter(|(other, _)| other == namespace).map(|(_, rule)| rule));
        grant(sandbox, "default", namespace.as_deref(), &rules).await?;
    }
    let account = sandbox.service_account_kubeconfig("default", "levee").await?;
    let levee = Levee::builder(sandbox, LEVEE).controllers(controller).kubeconfig(account);
    eventually("levee to have its rights", async || levee.clone().start().await.map(Some))
        .await?
        .stop()
        .await
        .map(drop)
}

/// levee under the account `levee` in `home`, calling through `proxy`.
pub async fn confined(
    sandbox: &Sandbox,
    proxy: &Proxy,
    home: &str,
    controller: &str,
) -> Result<LeveeBuilder> {
    let token = sandbox.service_account_token(home, "levee").await?;
    let kubeconfig = sandbox.kubeconfig_for(&token, Some(&proxy.url()))?;
    Ok(Levee::builder(sandbox, LEVEE).controllers(controller).kubeconfig(kubeconfig))
}
