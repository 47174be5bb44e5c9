//! Installing from release downloads, against a local server.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use http_body_util::Full;
use hyper::{Request, Response, body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use levee_sandbox::tools::{Installer, Releases};
use ring::digest::{SHA256, digest};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// Serves every release, with programs whose content is their name.
struct Mirror {
    installer: Installer,
    requests: Arc<AtomicUsize>,
    dir: TempDir,
    _runtime: Runtime,
}

impl Mirror {
    /// The file named `corrupt` does not match its checksum.
    fn start(corrupt: &'static str) -> Self {
        let (dir, runtime) = (TempDir::new().unwrap(), Runtime::new().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicUsize::new(0));
        let (root, counter) = (dir.path().to_owned(), requests.clone());
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let service = service_fn(|request: Request<_>| {
                counter.fetch_add(1, Ordering::SeqCst);
                let name = request.uri().path().rsplit('/').next().unwrap();
                let content = if name == corrupt { b"tampered".to_vec() } else { published(&root, name) };
                std::future::ready(anyhow::Ok(Response::new(Full::new(Bytes::from(content)))))
            });
            while let Ok((stream, _)) = listener.accept().await {
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
        let releases = Releases { kubernetes: url.clone(), etcd: url.clone(), helm: url };
        let installer = Installer {
            assets: None,
            path: Vec::new(),
            cache: dir.path().join("cache"),
            releases,
            version: None,
        };
        Self { installer, requests, dir, _runtime: runtime }
    }
}

fn published(root: &Path, name: &str) -> Vec<u8> {
    let sum = |name| -> String {
        digest(&SHA256, &published(root, name)).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    };
    if let Some(file) = name.strip_suffix(".sha256") {
        return sum(file).into();
    }
    if let Some(file) = name.strip_suffix(".sha256sum") {
        return format!("{}  {file}\n", sum(file)).into();
    }
    if name == "SHA256SUMS" {
        let platforms = ["darwin-amd64", "darwin-arm64", "linux-amd64", "linux-arm64"];
        let files = platforms.map(|platform| format!("etcd-v3.6.5-{platform}.tar.gz"));
        return files.iter().map(|file| format!("{}  {file}\n", sum(file))).collect::<String>().into();
    }
    let Some(stem) = name.strip_suffix(".tar.gz") else { return name.into() };
    if !root.join(name).exists() {
        let (program, rest) = stem.split_once('-').unwrap();
        let folder = if program == "helm" { rest.split_once('-').unwrap().1 } else { stem };
        fs::create_dir(root.join(folder)).unwrap();
        fs::write(root.join(folder).join(program), program).unwrap();
        assert!(
            Command::new("tar").current_dir(root).args(["-czf", name, folder]).status().unwrap().success()
        );
    }
    fs::read(root.join(name)).unwrap()
}

#[test]
fn concurrent_callers_download_each_release_once() {
    let mirror = Mirror::start("nothing");
    let found = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| mirror.installer.control_plane().unwrap()))
            .map(|it| it.join().unwrap())
    });
    for tools in found {
        assert_eq!(fs::read_to_string(tools.etcd).unwrap(), "etcd");
        assert_eq!(fs::read_to_string(tools.scheduler).unwrap(), "kube-scheduler");
    }
    assert_eq!(mirror.requests.load(Ordering::SeqCst), 10, "five programs and their checksums");
    assert_eq!(fs::read_to_string(mirror.installer.extra("helm").unwrap()).unwrap(), "helm");
}

#[test]
fn a_bad_checksum_fails_and_leaves_nothing_that_would_be_used() {
    let mirror = Mirror::start("kubectl");
    for _ in 0..2 {
        let error = mirror.installer.control_plane().unwrap_err().to_string();
        assert!(error.contains("the SHA-256 of kubectl is"), "{error}");
        assert!(error.contains("install micromamba"), "{error}");
    }
}

#[test]
fn assets_are_used_only_if_all_programs_are_there() {
    let mut mirror = Mirror::start("nothing");
    let assets = mirror.dir.path().to_owned();
    mirror.installer.assets = Some(assets.clone());
    let provide = |name: &str| {
        fs::write(assets.join(name), "").unwrap();
        fs::set_permissions(assets.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    };
    ["etcd", "kube-apiserver", "kubectl"].into_iter().for_each(provide);
    assert!(mirror.installer.control_plane().unwrap().etcd.starts_with(&mirror.installer.cache));
    ["kube-controller-manager", "kube-scheduler"].into_iter().for_each(provide);
    assert_eq!(mirror.installer.control_plane().unwrap().etcd, assets.join("etcd"));
}
