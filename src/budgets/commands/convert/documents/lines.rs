//! Finds the line of a flaw.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::{Flaw, options};

/// The line of a flaw in the document with that index. Lines are only worth a second parse once
/// something is wrong.
pub fn locate(text: &str, index: usize, flaw: &Flaw) -> Option<u64> {
    let documents: Vec<Spanned<Outline>> = serde_saphyr::from_multiple_with_options(text, options()).ok()?;
    let (mut key_line, mut node) = (0, documents.get(index)?);
    for step in &flaw.path {
        let Some((line, child)) = node.value.0.get(step) else { break };
        (key_line, node) = (*line, child);
    }
    Some(if flaw.is_in_key { key_line } else { node.referenced.line() }).filter(|line| *line > 0)
}

/// The children of a node by key or index, each with the line of its key. Of a repeated key it keeps the last.
#[derive(Default)]
struct Outline(BTreeMap<String, (u64, Spanned<Outline>)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, _>()? {
            self.0.insert(key.value, (key.referenced.line(), value));
        }
        Ok(self)
    }
}
