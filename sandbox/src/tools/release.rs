//! The projects' own release downloads.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

use super::{hex, run};
use crate::watchdog::Watchdog;

const ETCD_VERSION: &str = "3.6.5";
const HELM_VERSION: &str = "3.19.0";

/// The base URLs of the release downloads, without a final slash.
#[derive(Clone, Debug)]
pub struct Releases {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
}

impl Default for Releases {
    fn default() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
        }
    }
}

/// One program, published by itself or in a tarball.
pub(super) struct Download {
    program: &'static str,
    /// The URL of the folder that holds `file` and `checksums`.
    folder: String,
    file: String,
    checksums: String,
    /// The program's folder inside `file`, if that is a tarball.
    within: Option<String>,
}

impl Releases {
    pub(super) fn kubernetes(&self, program: &'static str, version: &str) -> Download {
        let folder = format!("{}/v{version}/bin/{}", self.kubernetes, platform('/'));
        Download {
            program,
            folder,
            file: program.into(),
            checksums: format!("{program}.sha256"),
            within: None,
        }
    }

    pub(super) fn etcd(&self) -> Download {
        let stem = format!("etcd-v{ETCD_VERSION}-{}", platform('-'));
        Download {
            program: "etcd",
            folder: format!("{}/v{ETCD_VERSION}", self.etcd),
            file: format!("{stem}.tar.gz"),
            checksums: "SHA256SUMS".into(),
            within: Some(stem),
        }
    }

    pub(super) fn helm(&self) -> Download {
        let file = format!("helm-v{HELM_VERSION}-{}.tar.gz", platform('-'));
        let checksums = format!("{file}.sha256sum");
        Download { program: "helm", folder: self.helm.clone(), file, checksums, within: Some(platform('-')) }
    }
}

impl Download {
    /// Puts the program in `prefix/bin`. Nothing is unpacked before its checksum has matched.
    pub fn install(&self, prefix: &Path, watchdog: &Watchdog) -> Result<()> {
        let scratch = watchdog.dir();
        let fetch = |name: &str| {
            let url = format!("{}/{name}", self.folder);
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
            curl.args([
                "--retry",
                "2",
                "--connect-timeout",
                "20",
                "--speed-limit",
                "1",
                "--speed-time",
                "60",
            ]);
            run(curl.arg("--output").arg(scratch.join(name)).arg(&url), watchdog).context(url)?;
            anyhow::Ok(fs::read(scratch.join(name))?)
        };
        eprintln!("  downloading {}/{}", self.folder, self.file);
        let checksums = String::from_utf8(fetch(&self.checksums)?)?;
        let expected = checksum_of(&checksums, &self.file)
            .with_context(|| format!("{} has no checksum for {}", self.checksums, self.file))?;
        let actual = hex(digest(&SHA256, &fetch(&self.file)?).as_ref());
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "the SHA-256 of {} is {actual}, not {expected}",
            self.file
        );

        let mut program = scratch.join(&self.file);
        if let Some(folder) = &self.within {
            let member = format!("{folder}/{}", self.program);
            run(Command::new("tar").current_dir(scratch).args(["-xzf", &self.file, &member]), watchdog)?;
            program = scratch.join(member);
        }
        fs::set_permissions(&program, Permissions::from_mode(0o755))?;
        fs::create_dir_all(prefix.join("bin"))?;
        Ok(fs::rename(program, prefix.join("bin").join(self.program))?)
    }
}

/// Reads either a lone checksum or the output of `sha256sum`.
fn checksum_of<'a>(checksums: &'a str, file: &str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file).then_some(checksum)
    })
}

/// This machine's system and architecture, as Go spells them.
fn platform(separator: char) -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}{separator}{arch}")
}
