//! Edits to generated budgets, and policies that overlap, go away or are invalid.

use super::*;
use crate::budgets::world::max_unavailable;

pub async fn an_edit_is_put_back_with_a_warning(site: &Site) {
    let app = Scene::new(site, "edited", json!({})).await;
    app.deployment("web", 1).await;
    let [budget] = app.has(["web-deployment"]).await;
    let name = budget.name_any();
    let kubectl = async |args: &[&str]| warnings(site, &[args, &["-n", "edited"]].concat()).await;
    let advice = "BudgetPolicy edited made this budget and will put it back; edit the policy, or put";

    assert_eq!(kubectl(&["label", "pub", &name, "team=shop"]).await, "");
    let loosen = r#"{"spec": {"maxUnavailable": "100%"}}"#;
    assert!(kubectl(&["patch", "pub", &name, "--type=merge", "-p", loosen]).await.contains(advice));
    app.shows(&budget, "/spec/maxUnavailable", json!("25%")).await;
    assert!(kubectl(&["annotate", "pub", &name, "levee.dev/mode=audit"]).await.contains(advice));
    app.shows(&budget, "/metadata/annotations/levee.dev~1mode", Value::Null).await;
    app.shows(&budget, "/metadata/labels/team", json!("shop")).await;
    assert!(kubectl(&["delete", "--wait=false", "pub", &name]).await.contains(advice));
    let [again] = app.has(["web-deployment"]).await;
    assert!(again.name_any() == name && again.uid() != budget.uid());

    // A copy has the label too, but levee did not make it.
    let copy = app.budget_object("copy", with(&again.data["spec"], json!({"maxUnavailable": 2})), json!({}));
    app.create(with(copy, json!({"metadata": {"labels": again.labels()}}))).await;
    app.tallies([0, 1, 0, 0]).await;
    let [copy] = app.has(["copy"]).await;
    assert_eq!((copy.metadata.generation, copy.annotations().len()), (Some(1), 0));
}

pub async fn the_narrower_policy_wins_and_each_takes_only_its_budgets_along(site: &Site) {
    let broad = Scene::new(site, "overlap", json!({})).await;
    broad.budget("written", max_unavailable("written", 1)).await;
    broad.create(pdb("db", json!({"maxUnavailable": 1}))).await;
    for name in ["db", "web", "written"] {
        broad.deployment(name, 1).await;
    }
    let [_, web, written] = broad.has(["db-pdb", "web-deployment", "written"]).await;

    let narrow = broad.under("overlap-web");
    let only_web = with(json!({"podSelector": fixtures::selector("web")}), setting("mode", " Audit"));
    site.sandbox.apply(&narrow.manifest(only_web).to_string()).await.unwrap();
    assert_eq!(narrow.tallies([1, 0, 0, 0]).await["mode"], "audit");
    let outranked = &broad.tallies([1, 1, 0, 1]).await["conditions"][1];
    assert_eq!(
        [&outranked["status"], &outranked["message"]],
        ["True", "some of its workloads are left to overlap-web"]
    );
    broad.shows(&web, "/metadata/labels/levee.dev~1policy", json!("overlap-web")).await;

    site.kubectl("delete budgetpolicy overlap", &[]).await;
    let left = broad.has(["web-deployment", "written"]).await;
    assert_eq!(left.map(|budget| budget.uid()), [web.uid(), written.uid()]);

    // The namespace's labels decide too.
    narrow.edit_policy(json!({"namespaceSelector": {"matchLabels": {"guarded": "yes"}}})).await;
    broad.has(["written"]).await;
    site.kubectl("label namespace overlap guarded=yes", &[]).await;
    broad.has(["web-deployment", "written"]).await;

    site.kubectl("delete budgetpolicy overlap-web", &[]).await;
    broad.has(["written"]).await;
    assert_eq!(site.kubectl("get -n overlap pdb,deployments -o name", &[]).await.lines().count(), 4);
}

pub async fn an_invalid_policy_is_refused(site: &Site) {
    let app = Scene::new(site, "invalid", json!({})).await;
    app.tallies([0, 0, 0, 0]).await;
    let template = |spec| json!({"template": {"spec": spec}});
    for (changes, field) in [
        (template(json!({"maxUnavailable": "many"})), "spec.template.spec.maxUnavailable"),
        (template(json!({"minAvailable": 1})), "exactly one of maxUnavailable and minAvailable"),
        (template(json!({"selector": fixtures::selector("web")})), "spec.template.spec.selector"),
        (
            json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
            "spec.podSelector",
        ),
        (json!({"groupByLabel": "not a key"}), "spec.groupByLabel"),
        (setting("mode", "loud"), "annotation levee.dev/mode"),
    ] {
        let manifest = serde_json::from_value(app.under("never").manifest(changes)).unwrap();
        let dry_run = kube::api::PostParams { dry_run: true, field_manager: None };
        let is_refused = async || {
            let outcome = app.policies().create(&dry_run, &manifest).await;
            ensure!(outcome.as_ref().is_err_and(|error| error.to_string().contains(field)), "{outcome:?}");
            Ok(true)
        };
        until(&format!("a refusal that names {field}"), is_refused).await.unwrap();
    }
    let long = app.under(&"n".repeat(64)).manifest(json!({})).to_string();
    assert!(format!("{:#}", site.sandbox.apply(&long).await.unwrap_err()).contains("metadata.name"));

    let shut = json!({"spec": template(json!({"maxUnavailable": 0}))}).to_string();
    let warned = warnings(site, &["patch", "budgetpolicy", "invalid", "--type=merge", "-p", &shut]).await;
    assert!(warned.contains("will block node drains"), "{warned}");
}
