use std::time::Duration;

use machinist_harness::{
    Authority, Cluster, Machinist, eventually_eq, free_port, http_client, scratch_dir,
};
use serde_json::{Value, json};

use super::BIN;

#[tokio::test]
async fn a_standby_is_ready_serves_metrics_and_logs_json() {
    let cluster = Cluster::lease().await;
    let spec = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    cluster.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "machinist"}, "spec": spec})).await;
    let standby = Machinist::launcher(BIN, &cluster)
        .args(&["--controllers=render", "--log-format=json", "--v=6"])
        // Nothing listens there, and a server on loopback is not reached through it.
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port()))
        .start()
        .await;

    let report = "[+]informer-sync ok\n[+]shutdown ok\nhealthz check passed\n";
    assert_eq!(standby.probe("/readyz?verbose").await, Ok((200, report.into())));
    let metrics = standby.metrics().await;
    assert_eq!(metrics.value("leader_election_master_status", &[]), Some(0.0));
    assert_eq!(
        metrics.value("controller_runtime_reconcile_total", &[("controller", "render")]),
        Some(0.0)
    );
    assert!(
        metrics.value("rest_client_requests_total", &[("code", "200"), ("method", "GET")])
            > Some(0.0)
    );
    assert!(metrics.value("process_resident_memory_bytes", &[]) > Some(0.0));

    assert!(standby.terminate().await.success());
    assert!(!standby.log().contains(&cluster.token()));
    assert!(
        standby
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
    assert!(cluster.audit().requests_by("machinist/").iter().all(|request| !request.is_write()));
}

#[tokio::test]
async fn without_an_api_server_the_process_is_alive_but_not_ready() {
    let cluster = Cluster::lease().await;
    let nowhere = cluster
        .kubeconfig_through(&format!("https://127.0.0.1:{}", free_port()), &cluster.ca_pem());
    let machinist = Machinist::launcher(BIN, &cluster)
        .args(&["--controllers=render"])
        .kubeconfig(nowhere)
        .spawn();
    machinist.wait_log("cannot list or watch").await;
    assert_eq!(machinist.probe("/healthz").await, Ok((200, "ok".into())));
    let report = "[-]informer-sync failed: reason withheld\n[+]shutdown ok\nhealthz check failed\n";
    assert_eq!(machinist.probe("/readyz").await, Ok((500, report.into())));
    assert!(machinist.terminate().await.success());
}

#[tokio::test]
async fn secure_metrics_ask_the_api_server_and_follow_a_rotated_certificate() {
    let cluster = Cluster::lease().await;
    let dir = scratch_dir();
    let issue = || {
        let authority = Authority::generate();
        let identity = authority.loopback_server();
        std::fs::write(dir.path().join("tls.crt"), identity.certificate).unwrap();
        std::fs::write(dir.path().join("tls.key"), identity.key).unwrap();
        http_client(Some(&authority.pem()))
    };
    let client = issue();
    let flags = [
        "--controllers=render",
        "--metrics-secure",
        "--metrics-cert-dir",
        dir.path().to_str().unwrap(),
    ];
    let machinist = Machinist::start(BIN, &cluster, &flags).await;
    let scrape = async |client: &reqwest::Client, token: &str| {
        let request = client
            .get(format!("https://{}/metrics", machinist.metrics_address()))
            .bearer_auth(token);
        request
            .timeout(Duration::from_secs(30))
            .send()
            .await
            .ok()
            .map(|response| response.status().as_u16())
    };

    cluster
        .apply(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody"}}),
        )
        .await;
    let path = cluster.path("ServiceAccount", "nobody").await + "/token";
    let issued = cluster
        .request("POST", &path, Some(("application/json", &json!({"spec": {}}))))
        .await
        .unwrap();
    let powerless = issued["status"]["token"].as_str().unwrap();
    for _ in 0..3 {
        for (token, status) in
            [("", 401), ("made-up", 401), (powerless, 403), (&cluster.token(), 200)]
        {
            assert_eq!(scrape(&client, token).await, Some(status));
        }
    }
    let reviews = async || cluster.audit().requests_by("(metrics)").len();
    eventually_eq("three token and two access reviews, the rest remembered", 5, reviews).await;

    let rotated = issue();
    eventually_eq("the new certificate is served", Some(200), async || {
        scrape(&rotated, &cluster.token()).await
    })
    .await;
}

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (flag, cause) in [
        ("--controllers=builder", "render, build, rollout, resource-override and config-observer"),
        ("--controllers=-build", "selects nothing"),
        ("--resync-period=20", "write it as 15s"),
        ("--kubeconfig=/no/such/file", "cannot use the kubeconfig /no/such/file"),
    ] {
        let output = Machinist::command(BIN).args(["start", flag]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(cause), "{flag}: {stderr}");
    }
}
