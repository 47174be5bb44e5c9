//! What people expect of anything that stands beside kubectl.

use kube::api::{Patch, PatchParams};
use levee_sandbox::{fixtures, kubelet::READY, until};
use serde_json::{Value, json};

use super::{Ran, grant, levee, levee_as};
use crate::{
    budgets::world::{Space, World, max_unavailable, with},
    support::LEVEE,
};

#[tokio::test]
async fn kubectl_runs_it_as_a_plugin_in_the_namespace_of_the_context() {
    let space = Space::shared("plugin").await;
    space.budget("mine", max_unavailable("web", 1)).await;
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(LEVEE, folder.path().join("kubectl-levee")).unwrap();
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(space.sandbox.kubeconfig()).unwrap()).unwrap();
    let team = with(&config["contexts"][0], json!({"name": "team", "context": {"namespace": "plugin"}}));
    config["contexts"].as_array_mut().unwrap().push(team);
    let kubeconfig = folder.path().join("config");
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let kubectl = async |line: &str| {
        let mut command = space.sandbox.kubectl(line.split(' '));
        Ran::from(command.env("PATH", folder.path()).env("KUBECONFIG", &kubeconfig).output().await.unwrap())
    };

    kubectl("levee status --context team").await.says(&["mine enforce"]);
    assert!(!kubectl("levee status").await.out.contains("mine"));
    kubectl("levee explain --help").await.says(&["Usage: kubectl levee explain"]);
    kubectl("levee status --context nowhere").await.fails_with("check --context");
}

#[tokio::test]
async fn rights_in_one_namespace_are_enough_for_that_namespace() {
    let space = Space::shared("tenant").await;
    space.stateful_set("web", 2).await;
    space.bare_pods("db", 1).await;
    space.budget("web", max_unavailable("web", 0)).await;
    let zoned = json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"});
    space.annotated_budget("db", max_unavailable("db", 1), zoned).await;
    let object = |kind, rest| {
        with(
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "dev"}}),
            rest,
        )
    };
    let rule = json!({"apiGroups": ["", "apps", "batch", "policy", "policy.kruise.io"], "resources": ["*"], "verbs": ["list"]});
    space.create(object("Role", json!({"rules": [rule]}))).await;
    let subject = json!({"kind": "ServiceAccount", "name": "dev", "namespace": "tenant"});
    space
        .create(object(
            "RoleBinding",
            json!({"roleRef": {"kind": "Role", "name": "dev"}, "subjects": [subject]}),
        ))
        .await;
    let kubeconfig = space.sandbox.service_account_kubeconfig("tenant", "dev").await.unwrap();
    let run = async |line| levee_as(&space.sandbox, &kubeconfig, line).await;
    until("the role to take effect", async || Ok(run("status -n tenant").await.code == 0)).await.unwrap();

    run("status -n tenant").await.says(&["db enforce", "web enforce maxUnavailable: 0 2/2"]);
    run("explain web-0 -n tenant").await.says(&["Evict refused"]);
    run("explain db-0 -n tenant").await.says(&["Evict allowed"]);
    run("status -n tenant --as admin").await.fails_with("you may not act as somebody else");
    run("status -A")
        .await
        .fails_with("you may not list podunavailablebudgets.policy.kruise.io across the cluster");
    run("convert -n default")
        .await
        .fails_with("you may not list poddisruptionbudgets.policy in namespace default");
    run("drain-check node-0").await.fails_with("you may not list nodes");
    let unverified = run("drain-check node-9 -n tenant").await;
    assert!(unverified.code == 0 && unverified.err.contains("assuming that these exist"), "{unverified:?}");
}

#[tokio::test]
async fn a_tenant_learns_from_levee_which_zone_a_pod_is_in() {
    let space = Space::shared("tenant-zones").await;
    for (name, node) in [("db-0", "node-0"), ("db-1", "node-0"), ("db-2", "node-1")] {
        space.create(with(fixtures::pod(name, "db"), json!({"spec": {"nodeName": node}}))).await;
    }
    space.ready("db", 3).await;
    let zoned = json!({"levee.dev/topology-key": "topology.kubernetes.io/zone"});
    space.annotated_budget("db", max_unavailable("db", "100%"), zoned).await;
    space.annotate("db-0", READY, Some("false")).await;
    space.status_where("db", |status| status["disruptedDomain"] == "zone-a").await;
    grant(&space, "--group=readers", "list", &["*"]).await;
    for verb in ["create", "delete", "patch"] {
        grant(&space, "--group=writers", verb, &["*"]).await;
    }
    let explain = async |rest: &str| levee(&space.sandbox, &format!("explain -n tenant-zones {rest}")).await;
    let before = space.pods().list(&Default::default()).await.unwrap().items;

    let writer = "--as ann --as-group readers --as-group writers";
    explain(&format!("pub/db {writer}")).await.says(&[
        "db-1 node-0 Ready allowed allowed allowed",
        "db-2 node-1 Ready refused refused refused",
        "is in zone-b and zone-a is disrupted",
    ]);
    let reader = "db-1 --as ann --as-group readers";
    explain(reader).await.says(&["Evict unknown", "zone-a is disrupted", "you may not list nodes"]);
    assert_eq!(explain(&format!("{reader} -o json")).await.json()["evict"]["certain"], false);
    explain("db-1 --as ann").await.fails_with("you may not list");
    assert_eq!(explain("db-1 --as-group readers").await.code, 2);

    // The dry runs have left nothing behind.
    assert_eq!(space.pods().list(&Default::default()).await.unwrap().items, before);
    assert_eq!(space.budgets().list(&Default::default()).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn what_is_missing_gets_one_line_with_the_next_step() {
    let sandbox = &World::shared().await.sandbox;
    for (line, words) in [
        ("explain nobody", "there is no pod nobody in namespace default; check"),
        ("explain deploy/nobody", "there is no Deployment nobody in namespace default; check"),
        ("explain pub/nobody", "there is no budget nobody in namespace default; check"),
        ("status nobody", "there is no budget or control plane nobody in namespace default; check"),
        ("status -n nowhere", "there is no namespace nowhere; check -n"),
        ("drain-check node-0 node-9", "there is no node node-9; see"),
        ("drain-check -l pool=none", "no node matches pool=none; see"),
        ("drain-check -l a=(", "cannot select nodes with -l: "),
        ("convert nothing.yaml", "cannot open nothing.yaml: "),
    ] {
        levee(sandbox, line).await.fails_with(words);
    }
    let stranger = sandbox.kubeconfig_for("wrong", None).unwrap();
    levee_as(sandbox, &stranger, "status").await.fails_with("does not accept your credentials");
    let silent = sandbox.kubeconfig_via(sandbox.free_addr().unwrap()).unwrap();
    levee_as(sandbox, &silent, "status").await.fails_with("cannot reach the cluster");
    assert_eq!(levee(sandbox, "explain service/web").await.code, 2);
}

#[tokio::test]
async fn text_from_the_cluster_cannot_drive_the_terminal() {
    const TEXT: &str = "full\u{1b}[2J\u{9b}2J\r\nerror: forged";
    let space = Space::shared("terminal").await;
    space.create(with(fixtures::pod("web-0", "web"), json!({"spec": {"schedulerName": "none"}}))).await;
    let status =
        json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": TEXT}]}});
    space.pods().patch_status("web-0", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    space.budget("web", max_unavailable("web", 1)).await;
    for format in ["", " -o json", " -o yaml"] {
        let ran = levee(&space.sandbox, &format!("explain web-0 -n terminal{format}")).await;
        ran.says(&["forged"]);
        assert!(!ran.out.contains(|c: char| c.is_control() && c != '\n') && !ran.out.contains("\nerror"));
    }
}

#[test]
fn bash_completes_subcommands_and_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(levee "$@"); COMP_CWORD=$#
        _levee levee "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, expected) in [(&["dr"][..], "drain-check\n"), (&["status", "--all"], "--all-namespaces\n")] {
        let bash = std::process::Command::new("bash").args(["-c", script, LEVEE]).args(typed).output();
        assert_eq!(Ran::from(bash.unwrap()).out, expected);
    }
}
