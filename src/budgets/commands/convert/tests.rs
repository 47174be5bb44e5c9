use serde_json::{Value, json};

use super::*;

const WEB: &str = "\
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
  namespace: shop
spec:
  maxUnavailable: 25%
  selector:
    matchLabels:
      app: web
";

/// The budgets and the warnings, or the error.
fn convert(file: impl AsRef<[u8]>) -> Result<(Value, Warnings), String> {
    let mut warnings = Warnings::new();
    let mut converter = Converter::new(None, &[Operation::Evict], &mut warnings);
    converter.read_file("pdb.yaml", file.as_ref()).map_err(|error| error.to_string())?;
    Ok((json!(converter.budgets), warnings))
}

fn web() -> Value {
    serde_saphyr::from_str(WEB).unwrap()
}

#[test]
fn a_no_break_space_and_a_comment_in_json_are_named() {
    for (key, line) in [("namespace", 5), ("maxUnavailable", 7)] {
        let error = convert(WEB.replace(&format!("  {key}"), &format!("\u{a0}\u{a0}{key}"))).unwrap_err();
        assert!(error.contains(&format!("line {line} has a no-break space")), "{error}");
    }
    let commented =
        serde_json::to_string_pretty(&web()).unwrap().replacen("{\n", "{\n  // for the shop\n", 1);
    assert_eq!(convert(commented).unwrap_err(), "pdb.yaml:2: JSON has no comments; remove this one");
}

#[test]
fn a_pdb_becomes_an_audit_budget_on_evictions() {
    let budget = json!({
        "apiVersion": "policy.kruise.io/v1beta1",
        "kind": "PodUnavailableBudget",
        "metadata": {
            "name": "web",
            "namespace": "shop",
            "annotations": {"levee.dev/mode": "audit", "levee.dev/unready-pods": "if-healthy"},
        },
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": "25%", "protectOperations": ["EVICT"]},
    });
    assert_eq!(convert(WEB), Ok((json!([budget]), Vec::new())));
    let (always, _) = convert(format!("{WEB}  unhealthyPodEvictionPolicy: AlwaysAllow\n")).unwrap();
    assert_eq!(always[0]["metadata"]["annotations"], json!({"levee.dev/mode": "audit"}));
}

#[test]
fn labels_by_which_a_tool_claims_the_pdb_are_not_copied() {
    let kept = json!({"app.kubernetes.io/name": "web", "team": "a", "nothelm.sh/chart": "a", "helm.sh": "a"});
    let mut pdb = web();
    pdb["metadata"]["labels"] = kept.clone();
    for claim in [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "helm.sh/chart",
        "argocd.argoproj.io/instance",
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/namespace",
    ] {
        pdb["metadata"]["labels"][claim] = json!("shop");
    }
    assert_eq!(convert(pdb.to_string()).unwrap().0[0]["metadata"]["labels"], kept);
}

#[test]
fn a_blank_namespace_is_none() {
    let without = convert(WEB.replace("  namespace: shop\n", "")).unwrap();
    assert_eq!(convert(WEB.replace("namespace: shop", "namespace:")), Ok(without));
}

#[test]
fn an_empty_selector_means_what_the_version_of_its_list_says() {
    let budgets = ["policy/v1", "policy/v1beta1"].map(|version| {
        let item = json!({"metadata": {"name": "web"}, "spec": {"selector": {}, "minAvailable": 1}});
        let list = json!({"apiVersion": version, "kind": "PodDisruptionBudgetList", "items": [item]});
        convert(list.to_string()).unwrap().0.as_array().unwrap().len()
    });
    assert_eq!(budgets, [1, 0]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let service = "kind: Service\nspec: {selector: {app: web}, ports: [{port: 80}], on: yes, 1: 2}\n";
    let mut item = web();
    item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let texts = [
        WEB.replace('\n', "\r\n"),
        WEB.replace('\n', "  # why\n"),
        WEB.replace("25%", "'025%'"),
        format!("\u{feff}{WEB}"),
        format!("---\n# Source: chart/empty.yaml\n---\n{service}---\n{WEB}...\n---\n"),
        format!("{}{WEB}", format!("{service}---\n").repeat(1500)),
        format!("{:#}", web()).replace("  ", "\t"),
        format!("\u{feff}{}\r\n{}", json!({"kind": "Service"}), web()),
        json!([web()]).to_string(),
        json!({"kind": "PodDisruptionBudgetList", "items": [item]}).to_string(),
        serde_saphyr::to_string(&json!({"kind": "List", "items": [{"kind": "Service"}, web()]})).unwrap(),
    ];
    for text in texts {
        assert_eq!(convert(&text), convert(WEB), "{text:.400}");
    }
    assert_eq!(convert(WEB.replace("25%", "2.0")).unwrap().0[0]["spec"]["maxUnavailable"], 2);
    let utf16: Vec<u8> = format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(convert(utf16), convert(WEB));
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let list = json!({"kind": "List", "items": [web()]});
    for (text, expected) in [
        (WEB.replace("25%", "125%"), "pdb.yaml:7: spec.maxUnavailable: \"125%\" is not"),
        (WEB.replace("25%", "'2'"), "pdb.yaml:7: spec.maxUnavailable: \"2\" needs a % sign, or no quotes"),
        (WEB.replace("name: web", "name: Web"), "pdb.yaml:4: metadata.name: \"Web\": a budget's name"),
        (WEB.replace("shop", "' shop '"), "pdb.yaml:5: metadata.namespace: \" shop \": expected"),
        (
            WEB.replace("namespace: shop", "labels: {a: b.}"),
            "pdb.yaml:5: metadata.labels: \"a\": \"b.\" is not",
        ),
        (WEB.replace("25%", "1.5"), "pdb.yaml:7: spec.maxUnavailable: 1.5 is not"),
        (WEB.replace("maxUnavailable", "maxUnavailabel"), "pdb.yaml:7: spec.maxUnavailabel: unknown field"),
        (WEB.replace("    matchLabels:\n", ""), "pdb.yaml:9: spec.selector.app: unknown field"),
        (WEB.replace("app: web", "app: 1.10"), "pdb.yaml:10: spec.selector.matchLabels.app: invalid type"),
        (WEB.replace("  name: web\n", ""), "pdb.yaml:4: metadata: name is missing"),
        (WEB.replace("policy/v1", "apps/v1"), "pdb.yaml:1: apiVersion: \"apps/v1\" is not"),
        (WEB.replace("  name: ", "\tname: "), "pdb.yaml:4: tabs disallowed"),
        (format!("{WEB}  minAvailable: 1\n"), "pdb.yaml:7: spec: set exactly one"),
        (format!("{WEB}{WEB}"), "pdb.yaml:11: apiVersion: duplicate key"),
        (format!("---\n---\n{WEB}---\n{}", WEB.replace("25%", "-1")), "pdb.yaml:20: spec.maxUnavailable: -1"),
        (format!("{WEB}---\nreplicas: 3\n"), "pdb.yaml:12: this is not a Kubernetes object"),
        (
            format!("{}\n{}", web(), list.to_string().replace("25%", "x")),
            "pdb.yaml:2: items.0.spec.maxUnavailable",
        ),
    ] {
        let error = convert(&text).unwrap_err();
        assert!(error.starts_with(expected), "{error}\n{text}");
    }
    assert!(convert(b"kind: List\n# caf\xe9\n").unwrap_err().starts_with("pdb.yaml:2: this is not UTF-8"));
}

#[test]
fn an_empty_selector_keeps_the_meaning_of_its_api_version() {
    let empty = WEB.replace("\n    matchLabels:\n      app: web", " {}");
    let (all, _) = convert(&empty).unwrap();
    assert_eq!(all[0]["spec"]["selector"]["matchExpressions"][0]["operator"], "DoesNotExist");
    for none in [empty.replace("policy/v1", "policy/v1beta1"), empty.replace("  selector: {}\n", "")] {
        let left_out = vec!["shop/web: left out, because its selector matches no pod".to_owned()];
        assert_eq!(convert(none), Ok((json!([]), left_out)));
    }
}

#[test]
fn what_will_not_carry_over_is_warned_about() {
    let owned = "  ownerReferences: [{kind: Kafka, name: events, controller: true}]\nspec:";
    for (text, expected) in [
        (WEB.replace("shop", "levee-system"), "skips this namespace"),
        (WEB.replace("25%", "0"), "never allows an eviction"),
        (WEB.replace("  maxUnavailable: 25%\n", ""), "takes as maxUnavailable: 0"),
        (WEB.replace("spec:", owned), "Kafka events manages it"),
        (format!("{WEB}status: {{currentHealthy: 2, expectedPods: 0}}"), "cannot size"),
        (format!("{WEB}---\n{WEB}"), "more than once"),
    ] {
        let (budgets, warnings) = convert(text).unwrap();
        assert_eq!(budgets.as_array().unwrap().len(), 1);
        assert!(warnings[0].contains(expected), "{warnings:?}");
    }
}

const PULLED: &str = "Pulled: registry.example/charts/shop:1.2.0\nDigest: sha256:0123abcd\n";
const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: '1'\n  a: '2'\n";

#[test]
fn flaws_in_what_is_skipped_do_not_matter() {
    let texts = [
        format!("{SETTINGS}---\n{WEB}---\n{SETTINGS}"),
        format!("{SETTINGS}{SETTINGS}---\n{WEB}"),
        format!("{PULLED}---\n# Source: shop/templates/pdb.yaml\n{WEB}"),
        format!("{PULLED}{PULLED}---\n{WEB}"),
        format!("Saving 1 charts\nDeleting outdated charts\n---\n{WEB}"),
        format!(
            "{SETTINGS}  null: 1e999\n  b: .nan\n  c: !Ref d\n  e: 123456789012345678901234567890\n---\n{WEB}"
        ),
        format!("kind: List\nitems:\n- {{kind: ConfigMap, data: {{a: b, a: c}}}}\n- {}\n", web()),
        format!(r#"{{"kind": "ConfigMap", "data": {{"a": "b", "a": "c"}}}} {}"#, web()),
        format!("apiVersion: policy/v1beta1\nkind: PodSecurityPolicy\n---\n{WEB}"),
        format!("kind: list\nitems:\n- {}\n", web()),
        format!("kind: Basket\nitems: [apple]\n---\n{WEB}"),
        // A key that overrides a merged one is not repeated.
        WEB.replace("  name: web", "  <<: {name: base}\n  name: web"),
    ];
    let expected = convert(WEB).unwrap();
    for text in texts {
        assert_eq!(convert(&text).as_ref(), Ok(&expected), "{text}");
    }
}

#[test]
fn a_flawed_pdb_is_never_skipped() {
    let list = format!("kind: List\nitems:\n- {}\n", web());
    let pretty = format!("{:#}", web());
    for (text, expected) in [
        (format!("{WEB}  maxUnavailable: 1\n"), "11: spec.maxUnavailable: duplicate key"),
        (format!("{WEB}      app: db\n"), "11: spec.selector.matchLabels.app: duplicate key"),
        (format!("{WEB}spec:\n  minAvailable: 1\n"), "11: spec: duplicate key"),
        (format!("{WEB}{SETTINGS}"), "11: apiVersion: duplicate key"),
        (format!("{SETTINGS}{WEB}"), "6: apiVersion: duplicate key"),
        (format!("{list}items: []\n"), "4: items: duplicate key"),
        (format!("{list}{SETTINGS}"), "5: kind: duplicate key"),
        (pretty.replacen('{', "{\n\"kind\": \"Service\",", 1), "4: kind: duplicate key"),
        (format!("{PULLED}---\n{SETTINGS}---\n{}", WEB.replace("25%", "x")), "16: spec.maxUnavailable"),
        (format!("{}---\n{WEB}", WEB.replace("kind:", "Kind:")), "1: this is not a Kubernetes object"),
        (format!("pdb: {}\n---\n{WEB}", web()), "1: this is not a Kubernetes object"),
        (WEB.replace("app: web", "app:"), "10: spec.selector.matchLabels: \"app\" has no value"),
        (WEB.replace("Budget", "Bugdet"), "2: kind: the policy API has no \"PodDisruptionBugdet\""),
    ] {
        let error = convert(&text).unwrap_err();
        assert!(error.starts_with(&format!("pdb.yaml:{expected}")), "{error}\n{text}");
    }
}

#[test]
fn a_label_or_annotation_without_a_value_is_empty() {
    let blanks = "  labels:\n    canary:\n  annotations:\n    note:\n    other: ~\nspec:";
    let (budgets, _) = convert(WEB.replace("spec:", blanks)).unwrap();
    assert_eq!(budgets[0]["metadata"]["labels"], json!({"canary": ""}));
}
