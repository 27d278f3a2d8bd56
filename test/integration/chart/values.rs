//! From values to objects and flags.

use machinist_harness::{Cluster, Machinist};

use super::*;

#[test]
fn the_chart_passes_helm_lint() {
    let everything = repository_root().join("test/data/chart/everything.yaml");
    for values in [chart_path("values.yaml"), everything] {
        let mut helm = Command::new(tool("helm"));
        output(helm.args(["lint", "--strict", "--values"]).args([values, chart_path("")]));
    }
}

#[test]
fn a_mistake_is_refused_by_name() {
    for (values, cause) in [
        (json!({"replicas": 3}), "replicas"),
        (json!({"build": {"enable": false}}), "enable"),
        (json!({"render": {"enabled": "false"}}), "/render/enabled"),
        (json!({"image": {"repository": "example.com/machinist:1"}}), "/image/repository"),
        (json!({"image": {"tag": 1.1}}), "/image/tag"),
        (json!({"build": {"insecureRegistries": ["http://a:1"]}}), "/build/insecureRegistries"),
        (json!({"build": {"registriesConf": "registries.conf"}}), "/build/registriesConf"),
        (json!({"build": {"registryCAs": "ca.crt"}}), "/build/registryCAs"),
        (json!({"build": {"deadline": "2"}}), "/build/deadline"),
        (json!({"resourceOverride": {"operandKind": "pod"}}), "/resourceOverride/operandKind"),
        (json!({"resourceOverride": {"port": 9401}}), "/resourceOverride/port"),
        (json!({"resourceOverride": {"port": 10250, "hostNetwork": true}}), "the kubelet has"),
        (json!({"prune": {"olderThan": 30}}), "/prune/olderThan"),
        (json!({"prune": {"keep": -1}}), "/prune/keep"),
        (json!({"prune": {"schedule": "daily"}}), "/prune/schedule"),
        (json!({"prune": {"enabled": true}, "build": {"enabled": false}}), "needs build.enabled"),
        (json!({"rollout": {"enable": true}}), "enable"),
        (json!({"rollout": {"agent": {"maxUnavailable": 0}}}), "/rollout/agent/maxUnavailable"),
        (json!({"rollout": {"agent": {"maxUnavailable": "5"}}}), "/rollout/agent/maxUnavailable"),
        (
            json!({"rollout": {"enabled": true}, "build": {"enabled": false}}),
            "needs render.enabled",
        ),
        (only("none"), "Every controller is switched off"),
    ] {
        let result =
            helm_template("machinist", "machinist", &values, |helm| helm.output().unwrap());
        let message = String::from_utf8_lossy(&result.stderr);
        assert!(!result.status.success() && message.contains(cause), "{values}: {message}");
    }
}

#[test]
fn values_reach_the_manager_as_flags_that_it_takes() {
    let release = Release::new("machinist", &everything());
    let args = release.manager_args();
    for expected in [
        "--base-image=registry.example.com/os:1",
        "--builder-image=registry.example.com/buildah:1",
        "--insecure-registry=one:5000",
        "--insecure-registry=[fd00::1]:5000",
        "--insecure-registry=extra:5000",
        "--build-history-limit=0",
        "--build-requests=cpu=0.5,memory=2Gi",
        "--build-limits=memory=4294967296",
        r#"--build-security-context={"seccompProfile":{"type":"Unconfined"}}"#,
        "--build-node-selector=node-role.kubernetes.io/infra=",
        r#"--build-toleration={"key":"builder","operator":"Exists"}"#,
        "--reuse-image-for-file-changes=true",
        "--operand-kind=daemonset",
        "--operand-port=9443",
        "--operand-host-network=true",
        "--operand-priority-class=system-cluster-critical",
        "--operand-image-pull-secret=pull",
        "--operand-image-pull-policy=Always",
        "--observer-resource-sink=false",
        "--leader-elect-resource-name=machine-os-builder",
        "--metrics-secure=true",
        "--log-format=json",
    ] {
        assert!(args.contains(&expected), "{expected} is not in {args:#?}");
    }

    let pod = &release.manager_pod()["spec"];
    for flag in
        ["--registry-ca-file=", "--registries-conf=", "--target-kubeconfig=", "--metrics-cert-dir="]
    {
        let path = args.iter().find_map(|arg| arg.strip_prefix(flag)).expect(flag);
        let mut mounts = items(&pod["containers"][0]["volumeMounts"]).iter();
        assert!(mounts.any(|mount| path.starts_with(text(&mount["mountPath"]))), "{path}");
    }
    let env = items(&pod["containers"][0]["env"]);
    assert!(env.contains(&json!({"name": "HTTPS_PROXY", "value": "http://a:b$$(c)@proxy:3128"})));
    assert_eq!(pod["containers"][0]["image"], "registry.example.com:5000/machinist:20260101");

    let started = Machinist::command(BIN).args(args).output().unwrap();
    let message = String::from_utf8_lossy(&started.stderr);
    assert!(message.contains("no cluster to talk to"), "{message}");
}

#[test]
fn new_registry_authorities_or_mirrors_roll_the_pods() {
    for (key, start) in [("registryCAs", "-----BEGIN CERTIFICATE-----"), ("registriesConf", "a=")] {
        let pod = |text: &str| {
            let values = json!({"build": {key: format!("{start}{text}")}});
            Release::new("machinist", &values).manager_pod().clone()
        };
        assert_ne!(pod("1"), pod("2"));
    }
}

#[tokio::test]
async fn the_server_takes_every_object_and_each_pod_but_the_agents_is_restricted() {
    let cluster = Cluster::lease().await;
    cluster.create_namespace("openshift-image-registry").await;
    // Digits alone must stay a string, and the longest name must leave room for suffixes.
    let api = cluster.create_namespace("123").await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch("Namespace", "123", json!({"metadata": {"labels": labels}})).await;

    for (name, values) in [("456".to_owned(), json!({})), ("r".repeat(53), everything())] {
        let mut pods = 0;
        for object in Release::named(&name, "123", &values).0 {
            let kind = text(&object["kind"]);
            let unserved = ["ServiceMonitor", "PrometheusRule", "SecurityContextConstraints"];
            if kind == "CustomResourceDefinition" || unserved.contains(&kind) {
                continue;
            }
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
            let path = api.in_namespace(namespace).collection_path(kind).await;
            let (path, body) =
                (format!("{path}?fieldValidation=Strict"), ("application/json", &object));
            let created = api.request("POST", &path, Some(body)).await;
            created.unwrap_or_else(|error| panic!("{error}: {object:#}"));

            let workload = object.pointer("/spec/jobTemplate").unwrap_or(&object);
            if let Some(spec) = workload.pointer("/spec/template/spec")
                && kind != "DaemonSet"
            {
                let metadata = json!({"name": "sample"});
                let pod =
                    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
                api.dry_run(pod).await.unwrap();
                pods += 1;
            }
        }
        let expected = 2 + usize::from(values["prune"]["enabled"] == true);
        assert_eq!(pods, expected, "the manager's, the cleanup's and the CronJob's");
    }
}
