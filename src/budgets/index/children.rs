//! Leads from an owner to the owners directly below it.

use std::collections::BTreeMap;

use crate::budgets::api::{Owner, OwnerName};

/// By the owner reference that the children have. Each list is sorted. It is no B-tree, because one of
/// those keeps room for eleven, and most owners have one or two children.
#[derive(Clone, Debug, Default)]
pub(super) struct Children(BTreeMap<Owner, Vec<Owner>>);

impl Children {
    pub fn insert(&mut self, parent: &Owner, child: Owner) {
        let children = self.0.entry(parent.clone()).or_insert_with(|| Vec::with_capacity(1));
        if let Err(position) = children.binary_search(&child) {
            children.insert(position, child);
        }
    }

    pub fn remove(&mut self, parent: &Owner, child: &Owner) {
        let Some(children) = self.0.get_mut(parent) else { return };
        if let Ok(position) = children.binary_search(child) {
            children.remove(position);
        }
        if children.is_empty() {
            self.0.remove(parent);
        }
    }

    /// Each reference to an owner of that name, with the children that have it.
    pub fn below<'a>(
        &'a self,
        name: &OwnerName,
    ) -> impl Iterator<Item = (&'a Owner, &'a Vec<Owner>)> + use<'a> {
        let name = name.clone();
        self.0.range(Owner::named(&name)..).take_while(move |(parent, _)| parent.name == name)
    }
}
