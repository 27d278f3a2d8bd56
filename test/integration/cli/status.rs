use machinist_harness::{Crds, Image, Process, Registry, eventually, free_port};

use super::*;

fn status(desk: &Desk, cluster: &Cluster) -> Value {
    desk.run(&format!("status -o json -n {}", cluster.namespace())).json()
}

/// Waits until the newest line of a `--watch -o json` has this state at `pointer`, and gives that part.
async fn wait_state(watch: &Process, pointer: &str, state: &str) -> Value {
    eventually(&format!("{pointer} to be {state}"), async || {
        let log = watch.log();
        let newest = log
            .lines()
            .rev()
            .find_map(|line| serde_json::from_str::<Value>(line).ok())
            .unwrap_or_default();
        newest.pointer(pointer).filter(|part| part["state"] == state).cloned().ok_or(log)
    })
    .await
}

#[tokio::test]
async fn a_watch_follows_a_pool_through_its_faults_to_an_image() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start());
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let desk = Desk::at(&cluster);
    let watch = Process::spawn(
        &mut desk.command(&format!("status --watch -o json -n {}", cluster.namespace())),
    );
    let check = || desk.run(&format!("status --check -n {}", cluster.namespace()));
    wait_state(&watch, "/leader", "Idle").await;
    assert_eq!((check().code, &*check().stderr), (1, "error: --check fails on the leader\n"));
    let flags =
        ["--controllers", "render,build", "--base-image", &base, "--insecure-registry", host];
    let manager = Machinist::start(BIN, &cluster, &flags).await;
    let leader = wait_state(&watch, "/leader", "Ready").await;
    assert_eq!(leader["holder"], cluster.get("Lease", "machinist").await["spec"]["holderIdentity"]);

    cluster.apply(with_file("50-motd", json!({"path": "relative"}))).await;
    cluster.apply(pool("worker", &["worker"])).await;
    assert_holds(
        &wait_state(&watch, "/pools/0", "Degraded").await["causes"].to_string(),
        "MachineConfig 50-motd",
    );
    assert_eq!(check().stderr, "error: --check fails on pool worker\n");
    let args = format!("status --check --controllers config-observer -n {}", cluster.namespace());
    assert!(desk.run(&args).exits(0).starts_with("config observer: Idle\nleader: Ready\n"));
    cluster.apply(motd("data:,hello")).await;
    wait_state(&watch, "/pools/0", "Ready").await;
    assert_holds(check().exits(0), "pool worker: Ready");

    cluster.apply(os_config(&format!("{host}/os/worker:latest"))).await;
    assert_holds(&wait_state(&watch, "/pools/0", "Degraded").await["causes"].to_string(), "Secret");
    cluster.apply(push_secret()).await;
    let pool = wait_state(&watch, "/pools/0", "Ready").await;
    let config = cluster.get("MachineOSConfig", "worker").await;
    assert_eq!(pool["image"], config["status"]["currentImagePullSpec"]);
    assert_eq!(pool["build"]["name"], config["status"]["machineOSBuild"]["name"]);
    assert_eq!(
        pool["render"],
        cluster.get("MachineConfigPool", "worker").await["spec"]["configuration"]["name"]
    );

    // The image that the config still names is no longer the one that is asked for.
    manager.terminate().await;
    wait_state(&watch, "/leader", "Degraded").await;
    cluster
        .patch("MachineConfigPool", "worker", json!({"spec": {"configuration": {"name": "newer"}}}))
        .await;
    wait_state(&watch, "/pools/0", "Progressing").await;
}

#[tokio::test]
async fn an_expired_lease_and_a_failing_override_are_shown_with_their_causes() {
    let cluster = Cluster::lease().await;
    let desk = Desk::at(&cluster);
    let spec = json!({"holderIdentity": "gone", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z"});
    cluster.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "machinist"}, "spec": spec})).await;
    let kind = "ClusterResourceOverride";
    cluster.apply(json!({"apiVersion": "operator.autoscaling.openshift.io/v1", "kind": kind, "metadata": {"name": "cluster"}, "spec": {}})).await;
    assert_eq!(status(&desk, &cluster)["resourceOverride"]["state"], "Progressing");
    for (available, generation, state) in
        [("True", 1, "Ready"), ("False", 1, "Idle"), ("True", 0, "Progressing")]
    {
        let conditions = [("Available", available), ("InstallReadinessFailure", "False")]
            .map(|(name, status)| json!({"type": name, "status": status, "observedGeneration": generation}));
        cluster.patch_status(kind, "cluster", json!({"conditions": conditions})).await;
        assert_eq!(status(&desk, &cluster)["resourceOverride"]["state"], state);
    }
    let failure = json!({"type": "InstallReadinessFailure", "status": "True", "reason": "InternalError", "message": "no operand image"});
    cluster.patch_status(kind, "cluster", json!({"conditions": [failure]})).await;

    let expected = "\
pools: none
resource override: Degraded
  cause   no operand image
config observer: Idle
leader: Degraded
  cause   gone has not renewed the Lease since 2020-01-01T00:00:00Z
";
    assert_eq!(desk.run(&format!("status -n {}", cluster.namespace())).exits(0), expected);
}

#[tokio::test]
async fn a_configs_conditions_give_the_pools_state_and_its_warnings() {
    let cluster = Cluster::lease().await;
    let desk = Desk::at(&cluster);
    cluster.apply(pool("worker", &["worker"])).await;
    cluster.apply(os_config("registry.example.com/os/worker:latest")).await;
    for (stalled, warns, expected) in [
        ("False", "False", ("Progressing", json!([]))),
        ("True", "True", ("Degraded", json!(["the cause"]))),
    ] {
        let conditions = [("Ready", "False"), ("Stalled", stalled), ("Warnings", warns)].map(|(name, status)| {
            json!({"type": name, "status": status, "reason": "Test", "message": "the cause", "lastTransitionTime": "2026-01-01T00:00:00Z"})
        });
        cluster.patch_status("MachineOSConfig", "worker", json!({"conditions": conditions})).await;
        let pool = &status(&desk, &cluster)["pools"][0];
        assert_eq!((pool["state"].as_str().unwrap(), pool["warnings"].clone()), expected);
        assert_eq!(pool["causes"], json!(["the cause"]));
    }
    assert_holds(desk.run("status").exits(0), "\n  warning: the cause\n");
}

#[tokio::test]
async fn the_observer_is_followed_through_its_config_map() {
    let cluster = Cluster::lease().await;
    let desk = Desk::at(&cluster);
    let namespace = cluster.namespace();
    let watch =
        Process::spawn(&mut desk.command(&format!("status --watch -o json -n {namespace}")));
    let sink = |text: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "openshift-controller-manager-config"}, "data": {"config.yaml": text}});
    cluster.apply(sink("a: [")).await;
    assert_holds(
        &wait_state(&watch, "/configObserver", "Degraded").await["causes"].to_string(),
        "config.yaml: line 1",
    );

    let name = "openshift-controller-manager";
    desk.kubectl(&format!("-n {namespace} create deployment {name} --image={BASE}"));
    cluster.apply(sink("a: 1\n")).await;
    wait_state(&watch, "/configObserver", "Progressing").await;
    let _manager = Machinist::start(BIN, &cluster, &["--controllers", "config-observer"]).await;
    wait_state(&watch, "/configObserver", "Ready").await;

    let values = json!([{"path": "a", "from": "db", "jsonPath": ".spec["}]);
    cluster.create(json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "ConfigObserver", "metadata": {"name": "app"},
        "spec": {
            "serviceAccountName": "observer", "configMap": {"name": "app", "key": "config.yaml"}, "values": values,
            "sources": [{"name": "db", "apiVersion": "v1", "kind": "Service", "objectName": "db"}],
        },
    }))
    .await;
    machinist_harness::eventually("the stalled observer is shown", async || {
        let health = status(&desk, &cluster)["configObserver"].take();
        if health["state"] == "Degraded" { Ok(health) } else { Err(health) }
    })
    .await;
    let causes = status(&desk, &cluster)["configObserver"]["causes"].to_string();
    assert_holds(&causes, &format!("ConfigObserver {namespace}/app: "));
}

#[tokio::test]
async fn what_is_not_served_is_idle_and_what_is_forbidden_is_unknown() {
    let cluster = Cluster::lease_with(Crds::None).await;
    let mut desk = Desk::at(&cluster);
    let all = status(&desk, &cluster);
    assert_eq!((&all["pools"], &all["poolProblems"]), (&json!([]), &json!([])));
    assert_eq!(all["resourceOverride"]["state"], "Idle");

    let namespace = cluster.namespace();
    desk.kubectl(&format!("-n {namespace} create role leases --verb=list --resource=leases"));
    desk.kubectl(&format!("-n {namespace} create rolebinding leases --role=leases --user=viewer"));
    desk.kubeconfig = Some(cluster.kubeconfig_for_user("viewer"));
    let run = eventually("the role to apply", async || {
        let run = desk.run(&format!("status -o json -n {namespace}"));
        if run.code == 0 { Ok(run) } else { Err(run.stderr) }
    });
    let some = run.await.json();
    assert_eq!(
        (&some["leader"]["state"], &some["configObserver"]["state"]),
        (&json!("Idle"), &json!("Unknown"))
    );
    assert_holds(&some["poolProblems"].to_string(), "forbidden");

    let run = desk.run(&format!("status -o json --controllers render -n {namespace}"));
    assert_eq!(run.json()["configObserver"], Value::Null);
    assert_eq!(run.stdout.matches("is forbidden").count(), 1, "{}", run.stdout);
}

#[tokio::test]
async fn context_chooses_the_cluster() {
    let cluster = Cluster::lease().await;
    let mut desk = Desk::offline();
    desk.write("kubeconfig", std::fs::read(cluster.kubeconfig()).unwrap());
    desk.kubeconfig = Some(desk.path("kubeconfig"));
    let live = desk.kubectl("config current-context");
    let dead = format!("https://127.0.0.1:{}", free_port());
    desk.kubectl(&format!("config set-cluster dead --server={dead}"));
    desk.kubectl("config set-context dead --cluster=dead");
    desk.kubectl("config use-context dead");

    desk.run("status").fails(1, &format!("cannot read machineconfigpools from {dead}"));
    desk.run("status --context absent").fails(1, "absent");
    assert_holds(desk.run(&format!("status --context {live}")).exits(0), "pools: none");
}
