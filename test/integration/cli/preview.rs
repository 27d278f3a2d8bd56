//! `machinist preview`. resource_override/validity.rs compares it with real admission.

use super::*;
use crate::resource_override::helpers::{
    grant, opted_in, pod, resource_override, set_memory_percent,
};

const POLICY: &str = "\
apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster}
spec:
  podResourceOverride:
    spec: {memoryRequestToLimitPercent: 50, cpuRequestToLimitPercent: 25}
";

const SHOP: &str = "\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  template:
    spec:
      containers:
        - {name: postgres, resources: {limits: {cpu: 2, memory: 4Gi}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers: [{name: fetch}]
          containers:
            - {name: run, resources: {requests: {memory: 128Mi}, limits: {memory: 1Gi}}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: defaults}
spec:
  limits: [{type: Container, default: {cpu: 0.4}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: proxy, namespace: kube-system}
spec:
  template:
    spec:
      containers: [{name: proxy, resources: {limits: {memory: 1Gi}}}]
";

fn cells(table: &str) -> Vec<String> {
    let line = |line: &str| {
        line.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" | ")
    };
    table.lines().map(line).collect()
}

#[test]
fn files_alone_show_each_change_its_risks_and_the_totals() {
    let desk = Desk::offline();
    desk.write("policy.yaml", POLICY);
    desk.write("shop.yaml", SHOP);
    let run = desk.run("preview -f shop.yaml --policy policy.yaml");
    assert_eq!(
        cells(run.exits(0)),
        [
            "NAMESPACE | WORKLOAD | PODS | CONTAINER | CPU REQUEST | CPU LIMIT | MEMORY REQUEST | MEMORY LIMIT | NOTES",
            "default | CronJob/report | 1 | fetch (init) | 400m -> 100m | 400m | none | none",
            "run | 400m -> 100m | 400m | 128Mi -> 512Mi | 1Gi | memory request rises",
            "default | StatefulSet/db | 3 | postgres | 2 -> 500m | 2 | 4Gi -> 2Gi | 4Gi | QoS Guaranteed -> Burstable",
            "kube-system | DaemonSet/proxy | 1 | proxy | none | none | 1Gi | 1Gi | pods are never overridden in kube-system",
            "",
            "NAMESPACE | OPTED IN | PODS | CPU REQUESTS | CPU FREED | MEMORY REQUESTS | MEMORY FREED",
            "default | unknown | 4 | 6.4 -> 1.6 | 4.8 | 12.1Gi -> 6.5Gi | 5.6Gi",
            "kube-system | unknown | 1 | 0 -> 0 | 0 | 1.0Gi -> 1.0Gi | 0Mi",
            "(total) | 5 | 6.4 -> 1.6 | 4.8 | 13.1Gi -> 7.5Gi | 5.6Gi",
        ]
    );

    let shop = desk.run("preview -f shop.yaml policy.yaml -n shop -o json").json();
    assert_eq!(
        shop["workloads"][1],
        json!({
            "namespace": "shop", "kind": "StatefulSet", "name": "db", "pods": 3, "warnings": [],
            "policy": "ClusterResourceOverride/cluster",
            "qosClass": {"before": "Guaranteed", "after": "Burstable"},
            "containers": [{
                "name": "postgres", "role": "App", "risingRequests": [],
                "before": {"limits": {"cpu": "2", "memory": "4Gi"}, "requests": {"cpu": "2", "memory": "4Gi"}},
                "after": {"limits": {"cpu": "2", "memory": "4Gi"}, "requests": {"cpu": "500m", "memory": "2Gi"}},
            }],
        })
    );
    assert_eq!(
        (&shop["total"]["pods"], &shop["total"]["cpuMillicores"]["freed"]),
        (&json!(4), &json!(4800))
    );
}

#[test]
fn a_job_counts_the_pods_that_it_can_still_run_at_once() {
    let desk = Desk::offline();
    desk.write("policy.yaml", POLICY);
    let spec = |completions: Option<u32>| json!({"parallelism": 5, "completions": completions, "template": {"spec": pod()["spec"]}});
    let job = |name: &str, completions, [type_, status]: [&str; 2]| {
        json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
            "spec": spec(completions), "status": {"conditions": [{"type": type_, "status": status}]},
        })
    };
    let nightly = json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"},
        "spec": {"jobTemplate": {"spec": spec(Some(3))}},
    });
    let objects = [
        nightly,
        job("done", None, ["Complete", "True"]),
        job("failed", None, ["Failed", "True"]),
        job("long", Some(9), ["Failed", "False"]),
        job("short", Some(2), ["Suspended", "False"]),
    ];
    desk.write("jobs.yaml", objects.map(|object| object.to_string()).join("\n---\n"));
    let preview = desk.run("preview -f jobs.yaml --policy policy.yaml -o json").json();
    let workloads = preview["workloads"].as_array().unwrap().iter();
    let counts: Value = workloads.map(|it| json!([it["name"], it["pods"]])).collect();
    assert_eq!(counts, json!([["nightly", 3], ["long", 5], ["short", 2]]));
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_field() {
    let desk = Desk::offline();
    for (right, wrong, message) in [
        (
            "Percent: 50",
            "Percent: 0",
            "policy.yaml:6: ClusterResourceOverride cluster: spec.podResourceOverride.spec.memoryRequestToLimitPercent: 0 is not",
        ),
        (
            "Percent: 50",
            "Percent: 50%",
            "spec.podResourceOverride.spec.memoryRequestToLimitPercent: invalid type",
        ),
        (
            "cpuRequestTo",
            "cpuRequestsTo",
            "spec.podResourceOverride.spec.cpuRequestsToLimitPercent: unknown field",
        ),
        (
            "name: cluster",
            "name: mine",
            "policy.yaml:3: ClusterResourceOverride mine: metadata.name: must be cluster",
        ),
        (
            "memory: 4Gi",
            "memory: 4GB",
            "shop.yaml:9: StatefulSet db: spec.template.spec.containers[0].resources.limits.memory: \"4GB\": a quantity",
        ),
        (
            "replicas: 3",
            "replicas: three",
            "shop.yaml:5: StatefulSet db: spec.replicas: must be a whole number",
        ),
        ("cpu: 0.4", "cpu: half", "LimitRange defaults: spec.limits[0].default.cpu: \"half\""),
    ] {
        desk.write("policy.yaml", POLICY.replace(right, wrong));
        desk.write("shop.yaml", SHOP.replace(right, wrong));
        desk.run("preview -f shop.yaml --policy policy.yaml").fails(1, message);
    }
    desk.write("shop.yaml", SHOP);
    desk.run("preview -f policy.yaml").fails(1, "give it with --policy");
    desk.run("preview --policy shop.yaml").fails(1, "the files hold no ClusterResourceOverride");
    desk.run("preview -f shop.yaml").fails(1, "see --policy");
}

#[tokio::test]
async fn a_clusters_pods_are_grouped_and_weighed_against_its_nodes_with_no_write() {
    let cluster = Cluster::lease().await;
    let mut desk = Desk::at(&cluster);
    desk.write("policy.yaml", POLICY);
    desk.run("preview").fails(1, "there is no ClusterResourceOverride named cluster");
    set_memory_percent(&cluster, 10).await;
    let room = json!({"cpu": "10", "memory": "10000Mi"});
    cluster.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one"}, "status": {"capacity": room}})).await;

    let (shop, lab) = (opted_in(&cluster, "shop").await, cluster.create_namespace("lab").await);
    let mut replica = pod();
    replica["metadata"]["labels"] = json!({"pod-template-hash": "5d9"});
    let template = json!({"metadata": replica["metadata"], "spec": replica["spec"]});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": replica["metadata"]["labels"]}, "template": template});
    let owner = shop.create(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web-5d9"}, "spec": spec})).await;
    replica["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9", "uid": owner["metadata"]["uid"], "controller": true},
    ]);
    for name in ["a", "b", "done"] {
        replica["metadata"]["name"] = name.into();
        shop.create(replica.clone()).await;
    }
    shop.patch_status("Pod", "done", json!({"phase": "Succeeded"})).await;
    lab.create(pod()).await;
    lab.create(resource_override(
        "own",
        json!({"podResourceOverride": {"memoryRequestToLimitPercent": 80}}),
    ))
    .await;

    let audit = cluster.audit_from_now();
    let run = desk.run("preview --policy policy.yaml");
    let table = cells(run.exits(0));
    assert!(table[2].starts_with("shop | Deployment/web | 2 | app | 1 -> 250m"), "{table:#?}");
    assert_eq!(
        table[5..],
        [
            "lab | no | 1 | 1 -> 1 | 0 (0.0% of nodes) | 1000Mi -> 800Mi | 200Mi (2.0% of nodes)",
            "shop | yes | 2 | 2 -> 0.5 | 1.5 (15.0% of nodes) | 2.0Gi -> 1000Mi | 1000Mi (10.0% of nodes)",
            "(total) | 3 | 3 -> 1.5 | 1.5 (15.0% of nodes) | 2.9Gi -> 1.8Gi | 1.2Gi (12.0% of nodes)",
        ]
    );
    assert_holds(&run.stderr, "shown as if they had");
    let freed = |args: &str| {
        desk.run(&format!("preview -o json {args}")).json()["total"]["memoryBytes"]["freed"].take()
    };
    assert_eq!(freed("--opted-in-only"), 1800 << 20);
    let is_paged_list =
        |it: &machinist_harness::Request| it.verb == "list" && it.uri.contains("limit=");
    assert!(audit.requests().iter().all(is_paged_list), "{:#?}", audit.requests());

    // An export has the ReplicaSet and its pods, which are the same two.
    desk.write("export.yaml", desk.kubectl("get replicasets,pods -n shop -o yaml"));
    assert_eq!(freed("-f export.yaml"), 1800 << 20);

    let rule = json!({"apiGroups": ["", "autoscaling.openshift.io"], "resources": ["pods", "limitranges", "resourceoverrides"], "verbs": ["list"]});
    cluster.create(pod()).await;
    grant(&cluster, "tenant", json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "tenant"}, "rules": [rule]})).await;
    desk.kubeconfig =
        Some(cluster.kubeconfig_for_service_account(cluster.namespace(), "tenant").await);
    let run = desk.run(&format!("preview --policy policy.yaml -o json -n {}", cluster.namespace()));
    let memory = &run.json()["total"]["memoryBytes"];
    assert_eq!(
        (&memory["freed"], &memory["freedPercentOfAllocatable"]),
        (&json!(500 << 20), &Value::Null)
    );
    assert_holds(&run.stderr, "warning: cannot read nodes");
}
