//! How API servers get to the webhook's pods, and what happens when they cannot.

use machinist_harness::{Cluster, condition, eventually_eq};
use serde_json::{Value, json};

use super::helpers::*;
use super::operand::report_available;
use super::operator::wait_message;

#[tokio::test]
async fn a_webhook_out_of_reach_is_not_available_and_refuses_no_pod() {
    let cluster = Cluster::lease().await;
    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    let apps = opted_in(&cluster, "apps").await;
    set_memory_percent(&cluster, 50).await;
    report_available(&cluster, 2).await;

    let is_reported =
        |owner: &Value| condition(owner, FAILURE)["reason"] == "AdmissionWebhookNotAvailable";
    cluster.wait_for(CRO, "cluster", is_reported).await;
    let owner = wait_message(&cluster, "Available", "failed calling webhook").await;
    assert_eq!(condition(&owner, "Available")["status"], "False");
    assert_eq!(admitted(&apps, pod()).await, "1000Mi");

    let webhook = Webhook::serve(&cluster).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    assert_overridden(&apps, &["500Mi"]).await;
    let stored = cluster.get("ConfigMap", "clusterresourceoverride-configuration").await;
    assert_eq!(stored["metadata"]["labels"].get("machinist/probe"), None);

    // The Deployment's status still says that all is well, but a new pod is a new route.
    webhook.process.kill();
    assert!(admitted(&apps, pod()).await.contains("failed calling webhook"));
    let mut replacement = pod();
    replacement["metadata"] =
        cluster.get("Deployment", OPERAND).await["spec"]["template"]["metadata"].take();
    replacement["metadata"]["name"] = "replacement".into();
    cluster.create(replacement).await;
    cluster.wait_condition(CRO, "cluster", "Available", "False").await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn the_port_network_and_priority_follow_the_flags_and_the_service_goes_by_name() {
    let cluster = Cluster::lease().await;
    set_memory_percent(&cluster, 50).await;
    let launcher = operator(&cluster, &["--operand-image", IMAGE]).await;
    let (host, critical) = (json!(true), json!("system-cluster-critical"));
    for (flags, port, expected) in [
        ("--operand-host-network", 9400, json!([host, null, 1])),
        (
            "--operand-port=8443 --operand-priority-class=system-cluster-critical",
            8443,
            json!([null, critical, 0]),
        ),
        ("", 10250, json!([null, null, 0])),
    ] {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let machinist = launcher.clone().args(&flags).start().await;
        let listens =
            |it: &Value| it["spec"].to_string().contains(&format!("--secure-port={port}"));
        let spec = cluster.wait_for("Deployment", OPERAND, listens).await["spec"].take();
        let (pod, roll) = (&spec["template"]["spec"], &spec["strategy"]["rollingUpdate"]);
        assert_eq!(
            json!([pod["hostNetwork"], pod["priorityClassName"], roll["maxUnavailable"]]),
            expected
        );
        assert_eq!(
            pod["containers"][0]["ports"][0],
            json!({"name": "https", "containerPort": port, "protocol": "TCP"})
        );
        assert_eq!(
            cluster.get("Service", OPERAND).await["spec"]["ports"][0]["targetPort"],
            "https"
        );
        machinist.terminate().await;

        // An earlier release gave the number, which would cut off the pods of one side of a roll.
        let numbered = json!([{"op": "add", "path": "/spec/ports/0/targetPort", "value": 9400}]);
        cluster.patch("Service", OPERAND, numbered).await;
    }

    let taken = launcher.args(&["--operand-host-network", "--operand-port=10250"]).spawn();
    taken.wait_log("--operand-port: the kubelet has the port 10250").await;
    let exit = async || taken.exit_status().map(|status| status.success());
    eventually_eq("its success", Some(false), exit).await;
}

#[tokio::test]
async fn a_webhook_that_goes_out_of_reach_with_no_other_change_is_no_longer_available() {
    let cluster = Cluster::lease().await;
    let flags = ["--operand-image", IMAGE, "--webhook-probe-interval=1s"];
    let _machinist = operator(&cluster, &flags).await.start().await;
    set_memory_percent(&cluster, 50).await;
    report_available(&cluster, 2).await;
    let webhook = Webhook::serve(&cluster).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;

    let audit = cluster.audit_from_now();
    let probes =
        async || audit.requests().iter().filter(|it| it.uri.contains("dryRun")).count() >= 2;
    eventually_eq("the probe is repeated", true, probes).await;
    webhook.process.kill();
    wait_message(&cluster, "Available", "failed calling webhook").await;
}
