//! `machinist webhook`, called directly.

use machinist_harness::{Cluster, Signal, eventually_eq};
use serde_json::{Value, json};

use super::helpers::*;
use super::operand::{install, review};

const REQUESTS: &str = "controller_runtime_webhook_requests_total";

fn changed(mut review: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    review.pointer_mut(parent).unwrap()[key] = value;
    review
}

#[tokio::test]
async fn overrides_only_new_pods_of_opted_in_namespaces() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    opted_in(&cluster, "apps").await;
    namespace(
        &cluster,
        "relabel",
        &json!({"forceselinuxrelabel.admission.node.openshift.io/enabled": "true"}),
    )
    .await;
    let webhook = Webhook::start(&cluster).await;

    for (pointer, value) in [
        ("/request/operation", "UPDATE"),
        ("/request/subResource", "resize"),
        ("/request/resource/resource", "services"),
        ("/request/namespace", "relabel"),
        ("/request/namespace", "absent"),
    ] {
        assert_eq!(
            webhook.admitted(&cluster, &changed(review("apps"), pointer, value.into())).await,
            "none",
            "{value}"
        );
    }
    for _ in 0..10 {
        assert_eq!(webhook.admitted(&cluster, &review("apps")).await, "500Mi");
    }

    cluster.assert_at_rest().await;
    let (audit, log) = (cluster.audit_from_now(), webhook.process.log());
    assert_eq!(webhook.admitted(&cluster, &review("apps")).await, "500Mi");
    cluster.assert_at_rest().await;
    assert!(audit.requests().iter().all(|request| request.is_upkeep()), "a warm cache is enough");
    assert_eq!(webhook.process.log(), log);

    let metrics = webhook.metrics().await;
    assert_eq!(metrics.value(REQUESTS, &[("code", "200")]), Some(16.0));
    assert_eq!(metrics.value("controller_runtime_webhook_latency_seconds_count", &[]), Some(16.0));
    assert_eq!(metrics.value("controller_runtime_webhook_requests_in_flight", &[]), Some(0.0));
    assert_eq!(
        metrics.value("machinist_webhook_reviews_total", &[("result", "overridden")]),
        Some(11.0)
    );
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    opted_in(&cluster, "apps").await;
    let webhook = Webhook::start(&cluster).await;

    for (body, code, cause) in [
        ("{".into(), 400, "no AdmissionReview"),
        ("{}".into(), 400, "missing field `request`"),
        (format!(r#"{{"x":{}"#, "[".repeat(1 << 20)), 400, "no AdmissionReview"),
        (
            changed(review("apps"), "/request/uid", "u".repeat(257).into()).to_string(),
            400,
            "uid is over",
        ),
        (" ".repeat((7 << 20) + 1), 413, "over 7 MiB"),
    ] {
        let reply = webhook.post(&cluster, body).await;
        assert_eq!(reply.status(), code);
        assert!(reply.text().await.unwrap().contains(cause), "{cause}");
    }
    for (pointer, value, cause) in [
        ("/request/object", json!(null), "cannot read the pod"),
        ("/request/object/spec/containers", json!("x"), "a list of containers"),
        (
            "/request/object/spec/containers",
            json!(vec![json!({}); 5001]),
            "more than 5000 containers",
        ),
        (
            "/request/object/spec/containers/0/resources/limits/cpu",
            json!("lots"),
            "\"lots\": a quantity must",
        ),
        (
            "/request/object/metadata/labels",
            (0..=20_000).map(|key| (key.to_string(), "")).collect(),
            "more than 20000 labels",
        ),
        ("/request/namespace", json!("../secrets"), "not the name of a namespace"),
    ] {
        let answer = webhook.answer(&cluster, &changed(review("apps"), pointer, value)).await;
        assert_eq!((&answer["allowed"], &answer["status"]["code"]), (&json!(false), &json!(400)));
        assert!(answer["status"]["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(webhook.admitted(&cluster, &review("apps")).await, "500Mi");

    let limit = "/request/object/spec/containers/0/resources/limits/memory";
    let answer = webhook.answer(&cluster, &changed(review("apps"), limit, json!("1e99"))).await;
    let warning = "resources were not overridden: a quantity is over 1e27";
    assert_eq!(answer, json!({"uid": answer["uid"], "allowed": true, "warnings": [warning]}));

    let metrics = webhook.metrics().await;
    assert_eq!(metrics.value(REQUESTS, &[("code", "413")]), Some(1.0));
    for (result, count) in [("refused", 6.0), ("skipped", 1.0)] {
        let counted = metrics.value("machinist_webhook_reviews_total", &[("result", result)]);
        assert_eq!(counted, Some(count), "{result}");
    }
}

#[tokio::test]
async fn what_the_caches_have_missed_is_looked_up() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    // Without the right to watch, the caches stay as they were first listed.
    let mut role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "no-watch"}});
    role["rules"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    grant(&cluster, "no-watch", role).await;
    let known = opted_in(&cluster, "known").await;
    let webhook = Webhook::spawn(
        &cluster,
        &cluster.kubeconfig_for_service_account(cluster.namespace(), "no-watch").await,
    );
    webhook.wait_probe("/readyz", 200).await;
    for _ in 0..10 {
        assert_eq!(webhook.admitted(&cluster, &review("known")).await, "500Mi");
    }

    for api in [&opted_in(&cluster, "new").await, &known] {
        let review = review(api.namespace());
        assert_eq!(webhook.admitted(&cluster, &review).await, "500Mi");
        api.create(resource_override(
            "low",
            json!({"podResourceOverride": {"memoryRequestToLimitPercent": 10}}),
        ))
        .await;
        assert_eq!(webhook.admitted(&cluster, &review).await, "100Mi");
        let limits = json!({"limits": [{"type": "Container", "min": {"memory": "200Mi"}}]});
        api.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "min"}, "spec": limits})).await;
        assert_eq!(webhook.admitted(&cluster, &review).await, "200Mi");
    }

    // With no way to look anything up, the cached policy holds for any namespace.
    cluster.delete("ClusterRoleBinding", "no-watch").await;
    eventually_eq("the request", "500Mi", async || {
        webhook.admitted(&cluster, &review("new")).await
    })
    .await;
}

#[tokio::test]
async fn is_ready_only_with_a_certificate_and_answers_while_it_drains() {
    let cluster = Cluster::lease().await;
    let webhook = Webhook::spawn(&cluster, cluster.kubeconfig());
    webhook.wait_probe("/readyz/informer-sync", 200).await;
    webhook.wait_probe("/readyz", 500).await;
    webhook.wait_probe("/healthz", 200).await;
    let _installed = install(&cluster).await;
    webhook.wait_probe("/readyz", 200).await;

    webhook.process.signal(Signal::TERM);
    webhook.wait_probe("/readyz", 500).await;
    let connection = async || {
        webhook
            .post(&cluster, review("default").to_string())
            .await
            .headers()
            .get("connection")
            .cloned()
    };
    eventually_eq("the Connection header", Some("close".parse().unwrap()), connection).await;
    assert!(webhook.process.wait_exit().await.success());
}
