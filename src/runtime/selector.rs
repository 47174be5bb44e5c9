//! Label selectors, validated as the API server would. kube's own conversion accepts selectors
//! that Kubernetes rejects, and matches only against a `BTreeMap`.

mod index;
mod packed;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub use self::{index::SelectorIndex, packed::PackedLabels};
use super::text::is_dns_part;

/// Anything that can look a label up.
pub trait Labels {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labels for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

/// The default, empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    key: String,
    /// Empty if any value will do.
    values: Vec<String>,
    negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum InvalidSelector {
    #[error("{0:?} is not a valid label key")]
    Key(String),
    #[error("{0:?} is not a valid label value")]
    Value(String),
    #[error("operator {0:?} is not one of In, NotIn, Exists and DoesNotExist")]
    Operator(String),
    #[error("operator {0} needs at least one value")]
    NeedsValues(String),
    #[error("operator {0} takes no values")]
    TakesNoValues(String),
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &impl Labels) -> bool {
        self.0.iter().all(|term| term.matches(labels))
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.0.iter().any(|term| term.key == key)
    }

    /// Labels that everything which it matches has.
    pub fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(Term::equality)
    }

    /// The keys that must have one of some values, each with those.
    pub fn required(&self) -> impl Iterator<Item = (&str, &[String])> {
        let terms = self.0.iter().filter(|term| !term.negated && !term.values.is_empty());
        terms.map(|term| (&*term.key, &*term.values))
    }

    /// Whether it would match once some labels were added, with none changed.
    pub fn could_match(&self, labels: &impl Labels) -> bool {
        self.0.iter().all(|term| term.matches(labels) || labels.label(&term.key).is_none())
    }
}

impl Term {
    fn equality(&self) -> Option<(&str, &str)> {
        match &self.values[..] {
            [value] if !self.negated => Some((&self.key, value)),
            _ => None,
        }
    }

    fn matches(&self, labels: &impl Labels) -> bool {
        let is_listed =
            |value: &str| self.values.is_empty() || self.values.iter().any(|listed| listed == value);
        labels.label(&self.key).is_some_and(is_listed) != self.negated
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = InvalidSelector;

    fn try_from(selector: &LabelSelector) -> Result<Self, InvalidSelector> {
        let mut terms = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            terms.push(Term { key: key.clone(), values: vec![value.clone()], negated: false });
        }
        for expression in selector.match_expressions.iter().flatten() {
            let (operator, values) = (&expression.operator, expression.values.clone().unwrap_or_default());
            let negated = match (operator.as_str(), values.is_empty()) {
                ("In", false) | ("Exists", true) => false,
                ("NotIn", false) | ("DoesNotExist", true) => true,
                ("In" | "NotIn", true) => return Err(InvalidSelector::NeedsValues(operator.clone())),
                ("Exists" | "DoesNotExist", false) => {
                    return Err(InvalidSelector::TakesNoValues(operator.clone()));
                }
                _ => return Err(InvalidSelector::Operator(operator.clone())),
            };
            terms.push(Term { key: expression.key.clone(), values, negated });
        }
        for Term { key, values, .. } in &terms {
            if !is_label_key(key) {
                return Err(InvalidSelector::Key(key.clone()));
            }
            if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
                return Err(InvalidSelector::Value(value.clone()));
            }
        }
        Ok(Self(terms))
    }
}

impl From<&Selector> for LabelSelector {
    fn from(selector: &Selector) -> Self {
        let mut wire = Self::default();
        for term in &selector.0 {
            let is_free = |key: &str| wire.match_labels.iter().all(|labels| !labels.contains_key(key));
            if let Some((key, value)) = term.equality().filter(|(key, _)| is_free(key)) {
                wire.match_labels.get_or_insert_default().insert(key.to_owned(), value.to_owned());
                continue;
            }
            let values = Some(term.values.clone()).filter(|values| !values.is_empty());
            let operator = match (term.negated, &values) {
                (false, Some(_)) => "In",
                (true, Some(_)) => "NotIn",
                (false, None) => "Exists",
                (true, None) => "DoesNotExist",
            };
            let term = LabelSelectorRequirement { key: term.key.clone(), operator: operator.into(), values };
            wire.match_expressions.get_or_insert_default().push(term);
        }
        wire
    }
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    !name.is_empty()
        && is_label_value(name)
        && prefix.is_none_or(|prefix| prefix.len() <= 253 && prefix.split('.').all(is_dns_part))
}

pub fn is_label_value(value: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && value.trim_matches(INNER) == value
        && value.chars().all(|c| c.is_ascii_alphanumeric() || INNER.contains(&c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(key: &str, operator: &str, values: &[&str]) -> Result<Selector, InvalidSelector> {
        let wire = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        Selector::try_from(&serde_json::from_value::<LabelSelector>(wire).unwrap())
    }

    #[test]
    fn negative_terms_accept_a_missing_key() {
        let map = BTreeMap::from([("app".to_owned(), "web".to_owned()), ("ap".to_owned(), String::new())]);
        for (key, operator, values, expected) in [
            ("app", "In", &["db", "web"][..], true),
            ("app", "NotIn", &["web"], false),
            ("tier", "NotIn", &["web"], true),
            ("ap", "In", &[""], true),
            ("a", "Exists", &[], false),
            ("a", "DoesNotExist", &[], true),
        ] {
            let selector = selector(key, operator, values).unwrap();
            assert_eq!(Selector::try_from(&LabelSelector::from(&selector)).as_ref(), Ok(&selector));
            assert_eq!(selector.matches(&map), expected, "{key} {operator}");
            assert_eq!(selector.matches(&PackedLabels::from(&map)), expected, "{key} {operator}");
        }
    }

    #[test]
    fn what_kubernetes_rejects_is_rejected() {
        assert_eq!(selector("a", "In", &[]), Err(InvalidSelector::NeedsValues("In".into())));
        assert_eq!(selector("a", "Exists", &["x"]), Err(InvalidSelector::TakesNoValues("Exists".into())));
        assert_eq!(selector("a", "in", &["x"]), Err(InvalidSelector::Operator("in".into())));
        assert_eq!(selector("A.b/c", "Exists", &[]), Err(InvalidSelector::Key("A.b/c".into())));
        assert_eq!(selector("a", "In", &["x y"]), Err(InvalidSelector::Value("x y".into())));
    }
}
