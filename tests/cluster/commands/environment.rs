//! The commands on a terminal, and behind a proxy.

use levee_sandbox::kubelet;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::{Ran, levee, levee_as};
use crate::{
    budgets::world::{Space, max_unavailable},
    support::LEVEE,
};

#[tokio::test]
async fn status_and_explain_fit_a_hundred_columns_and_status_can_be_narrowed() {
    const APP: &str = "checkout-service-worker";
    let space = Space::shared("terminal").await;
    let pods = space.deployment(APP, 3).await;
    space.deployment("calm", 2).await;
    let settings = json!({"levee.dev/surge": "true", "levee.dev/deadline": "30m", "levee.dev/rollouts": "careful", "levee.dev/when-down": "admit", "levee.dev/forced-drains": "admit"});
    space
        .annotated_budget(&format!("{APP}-deployment-8f137f7a6fe1"), max_unavailable(APP, 1), settings)
        .await;
    space.budget("calm", max_unavailable("calm", 1)).await;
    for pod in &pods[..2] {
        space.annotate(pod, kubelet::READY, Some("false")).await;
    }
    space.ready(APP, 1).await;
    for line in ["status".to_owned(), format!("explain {}", pods[2]), format!("explain deploy/{APP}")] {
        let mut script = space.sandbox.command("script");
        script.env("NO_COLOR", "1").args([
            "-qec",
            &format!("stty cols 100; '{LEVEE}' {line} -n terminal"),
            "/dev/null",
        ]);
        let ran = Ran::from(script.output().await.unwrap());
        ran.says(&[&pods[0], "deadline=30m"]);
        // A command stays whole, to be copied.
        let too_wide = |line: &&str| line.chars().count() > 100 && !line.trim_start().starts_with("kubectl ");
        assert_eq!(ran.out.lines().find(too_wide), None, "{}", ran.out);
    }
    let mut script = space.sandbox.command("script");
    script.env("TERM", "xterm").args([
        "-qec",
        &format!("'{LEVEE}' drain-check --each --parallel 2 -n default"),
        "/dev/null",
    ]);
    let printed = Ran::from(script.output().await.unwrap()).out;
    assert!(
        printed.contains("\r\x1b[KReading the cluster\r") && printed.contains("Playing the upgrade\r"),
        "{printed:?}"
    );
    for (arguments, name) in [("deploy/calm", "calm"), ("--waiting", APP)] {
        let budgets = levee(&space.sandbox, &format!("status {arguments} -n terminal -o json")).await.json()
            ["budgets"]
            .take();
        assert!(budgets[0]["name"].as_str().unwrap().starts_with(name) && budgets[1].is_null(), "{budgets}");
    }
    levee(&space.sandbox, "status deploy/none -n terminal")
        .await
        .fails_with("no budget covers a Deployment none");
}

#[tokio::test]
async fn a_kubeconfigs_proxy_is_used_and_the_environments_is_no_obstacle() {
    let space = Space::shared("proxied").await;
    let (sandbox, proxy) = (&space.sandbox, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut direct = sandbox.command(LEVEE);
    direct.env("HTTPS_PROXY", &url).env_remove("NO_PROXY").args(["report", "-n", "proxied"]);
    // Nothing answers at the proxy yet, and a cluster on this machine needs none.
    Ran::from(direct.output().await.unwrap()).says(&["Workloads: 0 of 0"]);

    let (api_server, (tunnelled, mut tunnels)) = (sandbox.api_addr(), tokio::sync::mpsc::unbounded_channel());
    let serving = tokio::spawn(async move {
        loop {
            let (mut client, mut head) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            tunnelled.send(head).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(api_server).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let mut config: serde_json::Value =
        serde_saphyr::from_str(&std::fs::read_to_string(sandbox.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = url.into();
    let path = sandbox.dir().join("proxied.kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    levee_as(sandbox, &path, "report -n proxied").await.says(&["Workloads: 0 of 0"]);
    assert!(tunnels.try_recv().unwrap().starts_with(&format!("CONNECT {api_server}")));
    serving.abort();
}
