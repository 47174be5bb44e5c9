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

/// The same for the last part of a file, which follows the line `heading`.
pub fn assert_end_current(file: &str, heading: &str, expected: &str) {
    let stored = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let (written, _) =
        stored.split_once(&format!("\n{heading}\n")).unwrap_or_else(|| panic!("{file} lacks {heading}"));
    assert_current(file, &format!("{written}\n{heading}\n\n{expected}"));
}
