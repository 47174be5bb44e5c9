//! Finds the PodDisruptionBudgets in a file of manifests, and the line of whatever is wrong in one.

mod tree;

use std::{fmt, io::Read};

use serde_json::{Value, json, value::RawValue};
use serde_path_to_error::Segment;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

use self::tree::{Content, Tree};
use crate::budgets::index::pdb::PDBS;

const NO_BREAK_SPACE: char = '\u{a0}';
const MAX_MIB: usize = 128;
const MAX_BYTES: usize = MAX_MIB << 20;
const VERSIONS: [&str; 2] = ["policy/v1", "policy/v1beta1"];
/// The kinds that share those versions with PodDisruptionBudgets.
const OTHER_POLICY_KINDS: [&str; 2] = ["Eviction", "PodSecurityPolicy"];

/// A cause, with its line if it has one.
pub type Failure = (Option<u64>, String);

/// What is wrong with one field of a document.
#[derive(Debug)]
pub struct Flaw {
    /// Keys and indices, from the top.
    path: Vec<String>,
    cause: String,
    /// Whether the last key is at fault, and not its value, which may begin on a later line.
    is_in_key: bool,
}

impl Flaw {
    /// `field` is such as `spec.selector`.
    pub fn at(field: &str, cause: impl Into<String>) -> Self {
        let path = field.split_terminator('.').map(str::to_owned).collect();
        Self { path, cause: cause.into(), is_in_key: false }
    }

    fn repeated(key: &str) -> Self {
        Self { is_in_key: true, ..Self::at("", "duplicate key; remove one, or put --- between two objects") }
            .within(key)
    }

    fn within(mut self, step: impl ToString) -> Self {
        self.path.insert(0, step.to_string());
        self
    }
}

impl From<serde_path_to_error::Error<serde_json::Error>> for Flaw {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            Segment::Enum { .. } | Segment::Unknown => None,
        };
        Self {
            path: error.path().iter().filter_map(step).collect(),
            ..Self::at("", error.inner().to_string())
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.path.join("."), if self.path.is_empty() { "" } else { ": " }, self.cause)
    }
}

/// Calls `visit` for each PodDisruptionBudget in the file, and returns how many there are.
pub fn each_pdb(
    file: impl Read,
    mut visit: impl FnMut(&Value) -> Result<(), Flaw>,
) -> Result<usize, Failure> {
    let text = decode(file)?;
    let mut found = 0;
    let mut count = |pdb: &Value| {
        found += 1;
        // YAML takes an indent of no-break spaces for a part of the key, which would then be passed over.
        let mut keys =
            [pdb, &pdb["metadata"]].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        if let Some(key) = keys.find(|key| key.contains(NO_BREAK_SPACE)) {
            return Err(Flaw::at(key, "unknown field"));
        }
        visit(pdb)
    };
    // JSON values may follow each other with no `---`, as `jq` writes them, which is not YAML.
    let json: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    match json {
        Ok(values) => search_json(&text, &values, &mut count)?,
        // YAML would take the comment for a part of the next key.
        Err(error) if stops_at_comment(&text, &error) => {
            return Err((Some(error.line() as u64), "JSON has no comments; remove this one".to_owned()));
        }
        Err(_) => search_yaml(&text, &mut count).map_err(|failure| name_no_break_space(&text, failure))?,
    }
    Ok(found)
}

fn stops_at_comment(text: &str, error: &serde_json::Error) -> bool {
    let line = text.lines().nth(error.line().saturating_sub(1));
    let rest = line.and_then(|line| line.get(error.column().saturating_sub(1)..));
    rest.is_some_and(|rest| rest.starts_with("//") || rest.starts_with("/*"))
}

/// Web pages leave such spaces in what is copied from them, and the parser only says that something is unexpected.
fn name_no_break_space(text: &str, (line, cause): Failure) -> Failure {
    match text.find(NO_BREAK_SPACE) {
        Some(at) => (
            line,
            format!(
                "{cause} (line {} has a no-break space, which is no plain space)",
                line_at(text.as_bytes(), at)
            ),
        ),
        None => (line, cause),
    }
}

/// `values` are the parts of `text`.
fn search_json(
    text: &str,
    values: &[&RawValue],
    visit: &mut impl FnMut(&Value) -> Result<(), Flaw>,
) -> Result<(), Failure> {
    for source in values.iter().map(|value| value.get()) {
        let first_line = || line_at(text.as_bytes(), source.as_ptr().addr() - text.as_ptr().addr());
        let tree = serde_json::from_str(source).map_err(|error| (Some(first_line()), error.to_string()))?;
        if let Err(flaw) = search(&tree, Implied::default(), visit) {
            // Only the YAML parser tells lines, and one JSON value is YAML too.
            let with_lines = serde_saphyr::from_str_with_options::<Tree>(source, options());
            let line = with_lines.ok().and_then(|tree| tree.line_of(&flaw)).unwrap_or(1);
            return Err((Some(first_line() + line - 1), flaw.to_string()));
        }
    }
    Ok(())
}

fn search_yaml(text: &str, visit: &mut impl FnMut(&Value) -> Result<(), Flaw>) -> Result<(), Failure> {
    let documents: Vec<Tree> =
        serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            (error.location().map(|location| location.line()), cause)
        })?;
    let has_preamble = matches!(&documents[..], [first, _, ..] if is_preamble(first));
    for tree in documents.iter().skip(has_preamble.into()) {
        search(tree, Implied::default(), visit).map_err(|flaw| (tree.line_of(&flaw), flaw.to_string()))?;
    }
    Ok(())
}

/// UTF-8, or UTF-16 with a byte-order mark, which is what PowerShell's `>` writes.
fn decode(file: impl Read) -> Result<String, Failure> {
    let decoder =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut bytes = Vec::new();
    decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| (None, error.to_string()))?;
    if bytes.len() > MAX_BYTES {
        return Err((None, format!("it is larger than {MAX_MIB} MiB; split it")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        (Some(line), "this is not UTF-8; save the file as UTF-8".to_owned())
    })
}

fn line_at(text: &[u8], offset: usize) -> u64 {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() as u64 + 1
}

fn options() -> Options {
    // The parser's own limits suit a configuration file. A whole cluster's manifests are larger.
    let budget = serde_saphyr::budget! {
        max_documents: MAX_BYTES,
        max_events: MAX_BYTES,
        max_nodes: MAX_BYTES / 8,
        max_total_scalar_bytes: MAX_BYTES,
        max_depth: 100,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::options! {
        budget: budget,
        strict_booleans: true,
        // A snippet would quote the neighbouring lines, which may be a Secret's.
        with_snippet: false,
        // The parser must not fail on a repeated key, a key named `null` or a number such as `1e999`,
        // since it does not know whether the document is one to skip.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        null_as_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    }
}

/// Whether a first document is only what a tool printed before its manifests, such as Helm's `Pulled:`
/// and `Digest:` lines. Anything that could be part of an object is not.
fn is_preamble(first: &Tree) -> bool {
    let is_field = |key: &str| {
        ["apiVersion", "kind", "metadata", "spec", "items"]
            .iter()
            .any(|field| key.eq_ignore_ascii_case(field))
    };
    !matches!(first.content, Content::List(_))
        && !first.entries().iter().any(|entry| is_field(&entry.key))
        && !first.mentions(PDBS.kind)
}

/// The items of a typed list name no kind or version, and have those of the list.
#[derive(Clone, Copy, Default)]
struct Implied<'a> {
    kind: Option<&'a str>,
    version: Option<&'a str>,
}

/// Calls `visit` for each PodDisruptionBudget that `tree` is, or holds as a list.
fn search(
    tree: &Tree,
    implied: Implied<'_>,
    visit: &mut impl FnMut(&Value) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    match &tree.content {
        Content::Scalar(Value::Null) => return Ok(()),
        Content::List(items) => {
            for (index, item) in items.iter().enumerate() {
                search(item, implied, visit).map_err(|flaw| flaw.within(index))?;
            }
            return Ok(());
        }
        Content::Scalar(_) | Content::Map(_) => {}
    }
    // Objects that lack a `---` between them read as one with several kinds, and any may be the PDB.
    let mut kinds = Vec::from_iter(tree.texts("kind"));
    if kinds.is_empty() {
        kinds.extend(implied.kind);
    }
    kinds.retain(|kind| !kind.is_empty());
    if kinds.iter().any(|kind| kind.trim().eq_ignore_ascii_case(PDBS.kind)) {
        return visit(&read_pdb(tree, implied)?);
    }
    let item_kind = kinds.iter().find_map(|kind| kind.strip_suffix("List"));
    // kubectl takes anything with items for a list, so a misspelt `List` must not hide a PDB.
    if let Some(items) = tree.all("items").find(|items| item_kind.is_some() || items.mentions(PDBS.kind)) {
        tree.check_keys()?;
        let implied = Implied { kind: item_kind, version: tree.texts("apiVersion").next() };
        return search(items, implied, visit).map_err(|flaw| flaw.within("items"));
    }
    let is_policy = tree.texts("apiVersion").any(|version| VERSIONS.contains(&version));
    match kinds.last() {
        None => Err(Flaw::at("", "this is not a Kubernetes object, since it has no kind")),
        Some(kind)
            if is_policy
                && item_kind.is_none()
                && !kinds.iter().any(|kind| OTHER_POLICY_KINDS.contains(kind)) =>
        {
            Err(Flaw::at("kind", format!("the policy API has no {kind:?}; did you mean {}?", PDBS.kind)))
        }
        Some(_) => Ok(()),
    }
}

fn read_pdb(tree: &Tree, implied: Implied<'_>) -> Result<Value, Flaw> {
    let mut pdb = tree.to_value()?;
    match pdb["apiVersion"].as_str() {
        Some(other) if !VERSIONS.contains(&other) => {
            return Err(Flaw::at("apiVersion", format!("{other:?} is not policy/v1 or policy/v1beta1")));
        }
        None if implied.version == Some("policy/v1beta1") => {
            json_patch::merge(&mut pdb, &json!({"apiVersion": implied.version}));
        }
        _ => {}
    }
    let mut required = pdb["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    if let Some((key, _)) = required.find(|(_, value)| value.is_null()) {
        let cause = format!(
            "{key:?} has no value, which kubectl create reads as \"\" and kubectl apply drops; write \"\" or remove it"
        );
        return Err(Flaw::at("spec.selector.matchLabels", cause));
    }
    // `kubectl create` reads a label or an annotation without a value as an empty string.
    for map in ["/metadata/labels", "/metadata/annotations"] {
        let entries = pdb.pointer_mut(map).and_then(Value::as_object_mut).into_iter().flatten();
        for (_, value) in entries {
            if value.is_null() {
                *value = json!("");
            }
        }
    }
    Ok(pdb)
}
