//! A document as it was written, with its repeated keys, which matter only in a PodDisruptionBudget.

use std::{collections::BTreeSet, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use super::Flaw;

pub enum Tree {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    /// Empty unless this is a map.
    pub fn entries(&self) -> &[(String, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Each value that `key` has.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Self> {
        self.entries().iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
    }

    /// Each value that `key` has, if it is a string.
    pub fn texts<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.all(key)
            .filter_map(|value| if let Self::Scalar(scalar) = value { scalar.as_str() } else { None })
    }

    /// Whether any key or string, at any depth, contains `word`.
    pub fn mentions(&self, word: &str) -> bool {
        match self {
            Self::Scalar(scalar) => scalar.as_str().is_some_and(|text| text.contains(word)),
            Self::List(items) => items.iter().any(|item| item.mentions(word)),
            Self::Map(entries) => {
                entries.iter().any(|(key, value)| key.contains(word) || value.mentions(word))
            }
        }
    }

    /// Fails if this map itself repeats a key.
    pub fn check_keys(&self) -> Result<(), Flaw> {
        let mut seen = BTreeSet::new();
        let repeated = self.entries().iter().find(|(key, _)| !seen.insert(key));
        repeated.map_or(Ok(()), |(key, _)| Err(Flaw::repeated(key)))
    }

    /// Fails if a key is repeated at any depth.
    pub fn to_value(&self) -> Result<Value, Flaw> {
        self.check_keys()?;
        match self {
            Self::Scalar(scalar) => Ok(scalar.clone()),
            Self::List(items) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| item.to_value().map_err(|flaw| flaw.within(index))).collect()
            }
            Self::Map(entries) => entries
                .iter()
                .map(|(key, value)| Ok((key, value.to_value().map_err(|flaw| flaw.within(key))?)))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! scalars {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Tree, E> {
            Ok(Tree::Scalar(scalar.into()))
        })*
    };
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
