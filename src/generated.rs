//! Keeps a file in the repository equal to what a test generates.

use std::{fs, path::Path};

/// With `LEVEE_UPDATE` set, it writes the file first.
pub fn assert_current(file: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("LEVEE_UPDATE").is_some_and(|value| !value.is_empty()) {
        fs::write(&path, expected).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap_or_default();
    let difference = expected.lines().zip(stored.lines()).find(|(expected, stored)| expected != stored);
    assert!(stored == expected, "{file} is stale; run this test with LEVEE_UPDATE=1\n{difference:#?}");
}
