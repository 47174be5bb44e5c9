//! A document as it was written: with its lines, and with its repeated keys, which matter only in a
//! PodDisruptionBudget.

use std::{collections::BTreeSet, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::Flaw;

pub struct Tree {
    /// The line on which it begins. Zero if the parser does not tell, as that for JSON does not.
    line: u64,
    pub content: Content,
}

pub enum Content {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    /// Where to point if the key is a repeated one.
    key_line: u64,
    value: Tree,
}

impl Tree {
    /// Empty unless this is a map.
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    /// Each value that `key` has.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Self> {
        self.entries().iter().filter(move |entry| entry.key == key).map(|entry| &entry.value)
    }

    /// Each value that `key` has, if it is a string.
    pub fn texts<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.all(key).filter_map(|value| match &value.content {
            Content::Scalar(scalar) => scalar.as_str(),
            _ => None,
        })
    }

    /// Whether any key or string, at any depth, contains `word`.
    pub fn mentions(&self, word: &str) -> bool {
        match &self.content {
            Content::Scalar(scalar) => scalar.as_str().is_some_and(|text| text.contains(word)),
            Content::List(items) => items.iter().any(|item| item.mentions(word)),
            Content::Map(entries) => {
                entries.iter().any(|entry| entry.key.contains(word) || entry.value.mentions(word))
            }
        }
    }

    /// Fails if this map itself repeats a key.
    pub fn check_keys(&self) -> Result<(), Flaw> {
        let mut seen = BTreeSet::new();
        for entry in self.entries() {
            if !seen.insert(&entry.key) {
                return Err(Flaw::repeated(&entry.key));
            }
        }
        Ok(())
    }

    /// Fails if a key is repeated at any depth.
    pub fn to_value(&self) -> Result<Value, Flaw> {
        self.check_keys()?;
        match &self.content {
            Content::Scalar(scalar) => Ok(scalar.clone()),
            Content::List(items) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| item.to_value().map_err(|flaw| flaw.within(index))).collect()
            }
            Content::Map(entries) => {
                let mut map = Map::new();
                for Entry { key, value, .. } in entries {
                    map.insert(key.clone(), value.to_value().map_err(|flaw| flaw.within(key))?);
                }
                Ok(Value::Object(map))
            }
        }
    }

    /// The line of a flaw, or of the nearest field around it that exists. Of a repeated key it takes the last.
    pub fn line_of(&self, flaw: &Flaw) -> Option<u64> {
        let (mut key_line, mut tree) = (0, self);
        for step in &flaw.path {
            let child = match &tree.content {
                Content::Scalar(_) => None,
                Content::List(items) => {
                    let item = step.parse().ok().and_then(|index: usize| items.get(index));
                    item.map(|item| (item.line, item))
                }
                Content::Map(entries) => {
                    let entry = entries.iter().rfind(|entry| entry.key == *step);
                    entry.map(|entry| (entry.key_line, &entry.value))
                }
            };
            let Some(child) = child else { break };
            (key_line, tree) = child;
        }
        let line = if flaw.is_in_key { key_line } else { tree.line };
        (line > 0).then_some(line)
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Content>::deserialize(from)?;
        Ok(Self { line: spanned.referenced.line(), content: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! scalars {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Content, E> {
            Ok(Content::Scalar(scalar.into()))
        })*
    };
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        // In JSON, `Spanned` has read a map's first key already, and hands it on as a bare string. That key
        // needs no line, since it cannot repeat an earlier one.
        let Some((key, value)) = access.next_entry()? else { return Ok(Content::Map(Vec::new())) };
        let mut entries = vec![Entry { key, key_line: 0, value }];
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Tree>()? {
            entries.push(Entry { key_line: key.referenced.line(), key: key.value, value });
        }
        Ok(Content::Map(entries))
    }
}
