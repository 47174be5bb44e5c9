//! The short hash that stands for names and images in what levee stores.

use std::hash::Hasher;

/// FNV-1a, folded to 32 bits. Digests are stored in reservations and in the names of generated
/// budgets, so this function must never change.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write(&[0]);
    }
    let wide = hasher.finish();
    (wide ^ (wide >> 32)) as u32
}
