//! Finding or installing the programs that a sandbox runs.
//!
//! They come from the first of these that has them all:
//! 1. the folder `KUBEBUILDER_ASSETS`, or `PATH`, unless a version is asked for;
//! 2. an earlier installation in the user's cache folder;
//! 3. conda-forge, through `micromamba`, `mamba` or `conda`;
//! 4. the projects' release downloads, through `curl` and `tar`, checked against their published SHA-256.

mod release;

use std::{
    env,
    fs::{self, File, TryLockError},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::release::Download;
pub use self::release::Releases;
use crate::watchdog::Watchdog;

/// The version of Kubernetes that is installed, unless [`VERSION_VARIABLE`] names another.
pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const VERSION_VARIABLE: &str = "LEVEE_KUBERNETES_VERSION";

const CONTROL_PLANE: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

/// Written last, so that an interrupted installation is never used.
const COMPLETE: &str = ".complete";

/// The paths of a control plane's programs.
#[derive(Clone, Debug)]
pub struct Tools {
    pub etcd: PathBuf,
    pub apiserver: PathBuf,
    pub controller_manager: PathBuf,
    pub scheduler: PathBuf,
    pub kubectl: PathBuf,
}

/// Finds or installs a control plane. Blocks, and reports an installation's progress on standard error.
pub fn control_plane() -> Result<Tools> {
    Installer::from_env()?.control_plane()
}

/// Finds or installs `helm`, `prometheus`, `argocd` or `redis-server` like [`control_plane`]. Any other program, such as
/// `promtool`, must be on `PATH`.
pub fn extra(program: &str) -> Result<PathBuf> {
    Installer::from_env()?.extra(program)
}

/// Where programs are looked for, fetched from and kept.
#[derive(Clone, Debug)]
pub struct Installer {
    pub assets: Option<PathBuf>,
    /// Searched for the programs themselves and for a conda client.
    pub path: Vec<PathBuf>,
    pub cache: PathBuf,
    pub releases: Releases,
    /// The Kubernetes to install, whatever `assets` and `path` have.
    pub version: Option<String>,
}

/// Programs that are installed together.
struct Bundle {
    name: String,
    programs: &'static [&'static str],
    conda_packages: Vec<String>,
    downloads: Vec<Download>,
}

impl Installer {
    pub fn from_env() -> Result<Self> {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Ok(Self {
            assets: folder("KUBEBUILDER_ASSETS"),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            cache: std::path::absolute(cache.context("set HOME or XDG_CACHE_HOME")?.join("levee"))?,
            releases: Releases::default(),
            version: env::var(VERSION_VARIABLE).ok().filter(|version| !version.is_empty()),
        })
    }

    pub fn control_plane(&self) -> Result<Tools> {
        let bundle = self.control_plane_bundle();
        let folders =
            if self.version.is_some() { vec![self.cached(&bundle)?] } else { self.provide(&bundle)? };
        let [etcd, apiserver, controller_manager, scheduler, kubectl] =
            CONTROL_PLANE.map(|program| find(&folders, program));
        Ok(Tools {
            etcd: etcd?,
            apiserver: apiserver?,
            controller_manager: controller_manager?,
            scheduler: scheduler?,
            kubectl: kubectl?,
        })
    }

    pub fn extra(&self, program: &str) -> Result<PathBuf> {
        let mut folders = self.path.clone();
        folders.extend(self.installed(&self.control_plane_bundle()));
        find(&folders, program).or_else(|_| match program {
            "helm" => {
                let bundle = Bundle {
                    name: program.to_owned(),
                    programs: &["helm"],
                    conda_packages: vec!["kubernetes-helm".into()],
                    downloads: vec![self.releases.helm()],
                };
                find(&self.provide(&bundle)?, program)
            }
            "prometheus" => self.conda_only("prometheus", &["prometheus"], &["prometheus"], program),
            "argocd" | "redis-server" => self.conda_only(
                "argocd-3.3.6",
                &["argocd", "redis-server"],
                &["argocd-cli=3.3.6", "redis-server"],
                program,
            ),
            // conda-forge's `prometheus` package leaves it out.
            "promtool" => {
                bail!("promtool is not on PATH. Debian has it in `promtool`, or up to 12 in `prometheus`")
            }
            _ => bail!("{program} is not on PATH"),
        })
    }

    /// Finds `program` in a bundle that has no release download.
    fn conda_only(
        &self,
        name: &str,
        programs: &'static [&'static str],
        packages: &[&str],
        program: &str,
    ) -> Result<PathBuf> {
        let conda_packages = packages.iter().map(ToString::to_string).collect();
        find(
            &self.provide(&Bundle {
                name: name.to_owned(),
                programs,
                conda_packages,
                downloads: Vec::new(),
            })?,
            program,
        )
    }

    fn control_plane_bundle(&self) -> Bundle {
        let version =
            self.version.as_deref().map_or(KUBERNETES_VERSION, |it| it.trim().trim_start_matches('v'));
        Bundle {
            name: format!("kubernetes-{version}"),
            programs: &CONTROL_PLANE,
            conda_packages: vec![
                format!("kubernetes-server={version}"),
                format!("kubernetes-client={version}"),
                "etcd".into(),
                "kubernetes-helm".into(),
            ],
            downloads: CONTROL_PLANE
                .map(|name| {
                    if name == "etcd" {
                        self.releases.etcd()
                    } else {
                        self.releases.kubernetes(name, version)
                    }
                })
                .into(),
        }
    }

    /// Returns folders that hold all of a bundle's programs.
    fn provide(&self, bundle: &Bundle) -> Result<Vec<PathBuf>> {
        let present = [self.assets.as_slice(), &self.path].into_iter().find(|folders| bundle.is_in(folders));
        if let Some(folders) = present {
            return Ok(folders.to_vec());
        }
        Ok(vec![self.cached(bundle)?])
    }

    fn cached(&self, bundle: &Bundle) -> Result<PathBuf> {
        self.installed(bundle).map_or_else(|| self.install(bundle), Ok)
    }

    fn installed(&self, bundle: &Bundle) -> Option<PathBuf> {
        let prefix = self.cache.join(&bundle.name);
        (prefix.join(COMPLETE).exists() && bundle.is_in(&[prefix.join("bin")])).then(|| prefix.join("bin"))
    }

    fn install(&self, bundle: &Bundle) -> Result<PathBuf> {
        let _lock = self.lock().with_context(|| format!("locking {}", self.cache.display()))?;
        if let Some(folder) = self.installed(bundle) {
            return Ok(folder);
        }
        let prefix = self.cache.join(&bundle.name);
        let watchdog = Watchdog::start(&self.cache)?;
        let attempt = |fill: &dyn Fn() -> Result<()>| {
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            fill()?;
            bundle.programs.iter().try_for_each(|program| find(&[prefix.join("bin")], program).map(drop))?;
            fs::write(prefix.join(COMPLETE), "")?;
            anyhow::Ok(prefix.join("bin"))
        };
        eprintln!("Installing {} into {}, once", bundle.name, prefix.display());
        attempt(&|| self.install_from_conda(bundle, &prefix, &watchdog)).or_else(|conda| {
            let download = || bundle.downloads.iter().try_for_each(|each| each.install(&prefix, &watchdog));
            attempt(&download).map_err(|download| {
                anyhow!(
                    "could not install {}. Put {} on PATH, or install micromamba, or install curl and tar.\n\
                     From conda-forge: {conda:#}\nFrom release downloads: {download:#}",
                    bundle.name,
                    bundle.programs.join(", "),
                )
            })
        })
    }

    fn install_from_conda(&self, bundle: &Bundle, prefix: &Path, watchdog: &Watchdog) -> Result<()> {
        let client = ["micromamba", "mamba", "conda"].iter().find_map(|name| find(&self.path, name).ok());
        let mut command = Command::new(client.context("none of micromamba, mamba and conda is on PATH")?);
        eprintln!("  fetching {} from conda-forge", bundle.conda_packages.join(" "));
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
        run(command.arg("--prefix").arg(prefix).args(&bundle.conda_packages), watchdog).map(drop)
    }

    /// The kernel releases the lock when its holder ends, however it does.
    fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.cache)?;
        let file = File::create(self.cache.join("install.lock"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another installation into {}", self.cache.display());
                file.lock()?;
            }
            result => result?,
        }
        Ok(file)
    }
}

impl Bundle {
    fn is_in(&self, folders: &[PathBuf]) -> bool {
        self.programs.iter().all(|program| find(folders, program).is_ok())
    }
}

fn find(folders: &[PathBuf], program: &str) -> Result<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let path = folders.iter().map(|folder| folder.join(program)).find(is_executable);
    Ok(std::path::absolute(path.with_context(|| format!("{program} is missing"))?)?)
}

/// Returns a command's standard output, or fails with its standard error.
fn run(command: &mut Command, watchdog: &Watchdog) -> Result<String> {
    watchdog.adopt(command);
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("running {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, stderr.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
