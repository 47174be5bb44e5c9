//! Holds the source to the layers that `docs/architecture.md` describes, by the paths that it names.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use syn::{Attribute, Item, ItemMod, UseTree, visit::Visit};

/// Each folder of `budgets` imports only from those before it.
const BUDGET_LAYERS: [&str; 13] = [
    "safeguard",
    "api",
    "index",
    "count",
    "checks",
    "replica",
    "remedies",
    "policies",
    "keep",
    "machines",
    "driver",
    "admission",
    "commands",
];
const FEATURES: [&str; 5] = ["budgets", "control_plane", "placement", "extensions", "chaos"];

/// What reaches the cluster, or anything else outside the process.
const OUTSIDE: [&str; 9] = [
    "kube::Client",
    "kube::Api",
    "kube::api",
    "hyper",
    "std::fs",
    "std::net",
    "crate::runtime::client",
    "crate::runtime::store",
    "crate::runtime::Context",
];
/// What else makes a function impure: tasks, locks, clocks, the log, and random numbers without a seed.
const IMPURE: [&str; 11] = [
    "tokio",
    "futures",
    "parking_lot",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "Timestamp::now",
    "tracing",
    "Rng::new",
    "fastrand::f64",
    "fastrand::u64",
];

/// A path that the code of a module names. One inside the crate begins with `crate`.
#[derive(Debug)]
struct Mention {
    module: Vec<String>,
    path: Vec<String>,
}

/// Collects the mentions of a module and of those below it. Code that only tests have is left out.
struct Collector {
    module: Vec<String>,
    /// Where the files of the module's children are.
    folder: PathBuf,
    mentions: Vec<Mention>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Collector {
    fn read(&mut self, file: &Path) {
        self.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
    }

    fn mention(&mut self, mut path: Vec<String>) {
        if path.first().is_some_and(|first| first == "self" || first == "super") {
            let mut base = self.module.clone();
            for _ in path.iter().take_while(|segment| *segment == "super") {
                base.pop();
            }
            path.retain(|segment| segment != "super" && segment != "self");
            path = [base, path].concat();
        }
        self.mentions.push(Mention { module: self.module.clone(), path });
    }

    fn follow(&mut self, tree: &UseTree, mut prefix: Vec<String>) {
        match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.follow(&path.tree, prefix);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.follow(tree, prefix.clone());
                }
            }
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                prefix.push(ident.to_string());
                self.mention(prefix);
            }
            UseTree::Glob(_) => self.mention(prefix),
        }
    }
}

impl Visit<'_> for Collector {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        let name = item.ident.to_string();
        let file = self.folder.join(format!("{name}.rs"));
        self.folder.push(&name);
        self.module.push(name);
        match &item.content {
            Some(_) => syn::visit::visit_item_mod(self, item),
            None => self.read(&file),
        }
        self.module.pop();
        self.folder.pop();
    }

    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.follow(&import.tree, Vec::new()),
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

/// What is wrong with a mention, if anything.
fn fault(Mention { module, path }: &Mention) -> Option<&'static str> {
    let part = |path: &[String], position: usize| path.get(position).cloned().unwrap_or_default();
    let (from, layer) = (part(module, 1), part(module, 2));
    let to = if part(path, 0) == "crate" { part(path, 1) } else { String::new() };
    if FEATURES.contains(&&*to) && to != from && from != "cli" {
        return Some("only the command line may know a feature");
    }
    if (to == "cli" && !["cli", ""].contains(&&*from)) || (to == "webhook" && from == "runtime") {
        return Some("that module stands above this one");
    }
    if from != "budgets" || layer.is_empty() {
        return None;
    }
    let rank = |name: &str| BUDGET_LAYERS.iter().position(|layer| *layer == name);
    let Some(own_rank) = rank(&layer) else { return Some("this folder is in no layer") };
    if to == "budgets" && rank(&part(path, 2)).is_none_or(|rank| rank > own_rank) {
        return Some("a layer imports only from those before it");
    }
    let text = format!("::{}::", path.join("::"));
    let names = |banned: &[&str]| banned.iter().any(|name| text.contains(&format!("::{name}::")));
    if Some(own_rank) < rank("driver") && (names(&OUTSIDE) || names(&IMPURE) || to == "webhook") {
        return Some("the layers before the driver are pure");
    }
    if layer == "admission" && (names(&OUTSIDE) || names(&IMPURE)) {
        return Some("admission reads and writes nothing");
    }
    None
}

#[test]
fn every_module_keeps_to_its_layer() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut collector =
        Collector { module: vec!["crate".into()], folder: folder.clone(), mentions: Vec::new() };
    collector.read(&folder.join("lib.rs"));
    for layer in &BUDGET_LAYERS[1..] {
        let is_in_layer = |mention: &Mention| mention.module.get(2).is_some_and(|name| name == layer);
        assert!(collector.mentions.iter().any(is_in_layer), "there is no folder {layer}");
    }
    let faults = collector.mentions.iter().filter_map(|mention| {
        Some(format!("{} names {}: {}", mention.module.join("::"), mention.path.join("::"), fault(mention)?))
    });
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_way_to_cross_a_layer_is_found() {
    for (module, code, is_allowed) in [
        ("budgets::count::ledger", "use crate::budgets::{api::Owner, index::pod::Pod};", true),
        ("budgets::count::ledger", "use crate::{budgets::{api::Owner, checks::weigh}};", false),
        ("budgets::count::ledger", "use super::super::replica::*;", false),
        ("budgets::count", "fn f() { super::driver::Driver::start() }", false),
        ("budgets::count", "mod inner { use super::super::checks as c; }", false),
        ("budgets::count", "#[cfg(test)] mod tests { use crate::budgets::checks; }", true),
        ("budgets::policies", "fn f() { let now = jiff::Timestamp::now(); }", false),
        ("budgets::remedies", "use tokio::time::sleep;", false),
        ("budgets::driver", "use tokio::time::sleep;", true),
        ("budgets::admission", "use crate::runtime::client::within;", false),
        ("budgets::elsewhere", "use std::fmt;", false),
        ("placement::plan", "use crate::budgets::api;", false),
        ("runtime::watch", "use crate::chaos::Settings;", false),
    ] {
        let path = Vec::from_iter(["crate"].into_iter().chain(module.split("::")).map(str::to_owned));
        let mut collector = Collector { module: path, folder: PathBuf::new(), mentions: Vec::new() };
        collector.visit_file(&syn::parse_file(code).unwrap());
        assert_eq!(collector.mentions.iter().all(|mention| fault(mention).is_none()), is_allowed, "{code}");
    }
}
