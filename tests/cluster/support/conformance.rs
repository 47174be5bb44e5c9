//! Other projects' CRDs (`upstream-crds/`) and the conformance cases (`cases/`), from the folder that
//! `LEVEE_CONFORMANCE_DIR` names. Without it, suites run on CRDs that they generate.

use std::{fs, path::PathBuf};

use anyhow::Result;
use levee_sandbox::Sandbox;
use serde::de::DeserializeOwned;

pub fn dir() -> Option<PathBuf> {
    let dir = PathBuf::from(std::env::var_os("LEVEE_CONFORMANCE_DIR").filter(|dir| !dir.is_empty())?);
    assert!(dir.join("cases").is_dir(), "LEVEE_CONFORMANCE_DIR has no cases/: {}", dir.display());
    Some(dir)
}

/// It fails without the folder, so a test that needs these is `#[ignore]`d.
pub fn cases<T: DeserializeOwned>(feature: &str) -> Vec<T> {
    let file = dir().expect("LEVEE_CONFORMANCE_DIR is not set").join(format!("cases/{feature}.yaml"));
    let options = serde_saphyr::options! { strict_booleans: true };
    let cases: Vec<T> =
        serde_saphyr::from_str_with_options(&fs::read_to_string(file).unwrap(), options).unwrap();
    assert!(!cases.is_empty());
    cases
}

/// Returns whether they are at hand.
pub async fn install_crds(sandbox: &Sandbox, folder: &str) -> Result<bool> {
    let Some(dir) = dir() else { return Ok(false) };
    for file in fs::read_dir(dir.join("upstream-crds").join(folder))? {
        if let Some(path) =
            Some(file?.path()).filter(|path| path.extension().is_some_and(|end| end == "yaml"))
        {
            sandbox.apply(&fs::read_to_string(path)?).await?;
        }
    }
    Ok(true)
}
