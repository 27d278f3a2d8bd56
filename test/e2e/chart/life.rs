//! One release, from `helm install` to `helm uninstall`, under the chart's own RBAC.

use std::cell::Cell;
use std::time::{Duration, Instant};

use machinist_harness::{Crds, condition, eventually_within, timeout};
use tokio::time::sleep;

use super::helm::{Helm, POOL_CRD};
use super::*;
use crate::build::pool::{BUILD, CONFIG, POLICY, POOL, Pool, steps};
use crate::build::{base_with_shell, enforce_pod_security};

#[tokio::test]
async fn a_release_works_from_install_to_uninstall() {
    let node = Node::lease_with(Crds::None).await;
    let (helm, began) = (Helm::new(&node), Instant::now());
    let step = |what: &str| println!("{:>4} s  {what}", began.elapsed().as_secs());

    let (image, builder, base) =
        tokio::join!(node.machinist_image(), node.os_image(), base_with_shell(&node));
    let (repository, digest) = image.split_once('@').unwrap();
    let mut values = json!({
        "image": {"repository": repository, "digest": digest},
        "crds": {"config": true},
        "render": {"baseImage": base},
        "build": {"builderImage": builder, "insecureRegistries": [node.registry().host()], "historyLimit": 1},
        "metrics": monitoring::prepare(&node).await,
        "networkPolicy": {"enabled": true},
    });
    step("install");
    enforce_pod_security(&node, "restricted").await;
    helm.deploy("install", &helm.package_earlier(), &values).await.unwrap();
    assert_eq!(short_name(&node).await, "old");
    let prometheus = monitoring::start(&node).await;

    step("override and observe");
    let apps = enforce_override(&node).await;
    let selective = json!({"podSelector": {"matchLabels": {"a": "b"}}, "podResourceOverride": {}});
    apps.create(overrides::resource_override("some", selective)).await;
    apps.wait_condition("ResourceOverride", "some", "Ignored", "False").await;
    observe(&node).await;
    helm.run("test", &["--logs"]).await.unwrap();

    step("a Job build, and a hand-over in the middle of it");
    enforce_pod_security(&node, "baseline").await;
    let repository = format!("{}/chart", node.registry().host());
    let pool = Pool::create(&node, "worker", "", repository).await;
    build_through_a_hand_over(&node, &pool).await;

    step("upgrade under load");
    // Another name for the image rolls both the manager and the webhook.
    values["image"] = json!({"repository": values["image"]["repository"], "tag": "e2e"});
    let chart = helm.package();
    upgrade_under_load(&node, &pool, &apps, helm.deploy("upgrade", &chart, &values)).await;
    assert_eq!(short_name(&node).await, "mcp");
    step("hand the image to a BootcNodePool");
    assert_followed(&node, &pool).await;

    step("monitor");
    monitoring::check(&node, &prometheus, &apps).await;
    pool.set_file("/run/machine-config-daemon-force", "").await;
    prometheus.wait_alert("MachinistRenderDegraded").await;
    assert!(helm.run("test", &[]).await.is_err(), "helm test passes with a degraded pool");
    node.delete("MachineConfig", "worker-machine-config-daemon-force").await;
    node.wait_condition(POOL, "worker", "RenderDegraded", "False").await;
    pool.wait_ready().await;
    drop(prometheus);

    let mut switched_off = values.clone();
    switched_off["resourceOverride"] = json!({"enabled": false});
    let refusal = helm.deploy("upgrade", &chart, &switched_off).await.unwrap_err();
    assert!(refusal.contains("kubectl delete clusterresourceoverride"), "{refusal}");

    step("uninstall");
    uninstall(&node, &helm, &apps).await;
    assert_nothing_forbidden(&node, node.namespace(), overrides::OPERAND);

    step("install again, over the CRDs that were kept");
    values["replicaCount"] = json!(0);
    helm.deploy("install", &chart, &values).await.unwrap();
    step("done");
}

async fn short_name(node: &Node) -> Value {
    node.get("CustomResourceDefinition", POOL_CRD).await["spec"]["names"]["shortNames"][0].take()
}

async fn build_through_a_hand_over(node: &Node, pool: &Pool) {
    node.wait_condition(POOL, "worker", "RenderDegraded", "False").await;
    let old_leader = leader(node).await;
    let replicas = node.list_labelled("Pod", MANAGERS).await;
    assert_eq!(replicas.len(), 2);

    pool.set_job_inputs(&[]).await;
    node.wait_condition(POLICY, "worker", "Reconciling", "True").await;
    pool.configure(steps("FROM configs AS final\nRUN echo made > /usr/made")).await;
    let job = node.wait_list("Job", |jobs| !jobs.is_empty()).await.remove(0);
    assert_eq!(job["spec"]["template"]["spec"]["serviceAccountName"], "machinist-build");
    node.delete("Pod", &old_leader).await;
    assert_ne!(leader(node).await, old_leader);

    // The node may first have to pull the builder.
    eventually_within(timeout() * 4, "the image is built", async || {
        let ready = condition(&pool.config().await, "Ready").clone();
        assert_ne!(ready["reason"], "BuildFailed", "{ready:#}");
        if ready["status"] == "True" { Ok(()) } else { Err(ready) }
    })
    .await;
    let image = node.registry().pull(&pool.wait_ready().await.image).await;
    assert_eq!([image.text("/usr/made"), image.text("/etc/motd")], ["made\n", "one"]);
}

/// Adds MachineConfigs and creates pods until no pod of the old version is left.
async fn upgrade_under_load(
    node: &Node,
    pool: &Pool,
    apps: &Api,
    upgrade: impl Future<Output = Result<String, String>>,
) {
    let (files, is_done) = (Cell::new(0), Cell::new(false));
    let add_files = async {
        while !is_done.get() {
            pool.set_file(&format!("/etc/load-{}", files.get()), "x").await;
            files.set(files.get() + 1);
            sleep(Duration::from_secs(1)).await;
        }
    };
    let create_pod = async || {
        overrides::assert_overridden(apps, &["500Mi"]).await;
        sleep(Duration::from_millis(50)).await;
    };
    let roll = async {
        upgrade.await.unwrap();
        let is_old = |pod: &Value| {
            text(&pod["spec"]["containers"][0]["image"]).contains("/machinist@")
                && pod["status"]["phase"] != "Succeeded"
        };
        eventually_within(timeout() * 2, "the old pods are gone", async || {
            node.list("Pod").await.into_iter().find(is_old).map_or(Ok(()), |pod| Err(name(&pod)))
        })
        .await;
        is_done.set(true);
    };
    tokio::join!(add_files, overrides::throughout(create_pod, roll));

    println!("added {} MachineConfigs", files.get());
    eventually("the image has every file", async || {
        let render = node.get(POOL, "worker").await["spec"]["configuration"].take();
        let built = pool.wait_ready().await;
        let build = node.get_opt(BUILD, &built.name).await.unwrap_or_default();
        if items(&render["source"]).len() < files.get() + 2
            || build["spec"]["machineConfig"]["name"] != render["name"]
        {
            return Err(format!("{} is not of {}", built.name, render["name"]));
        }
        let image = node.registry().pull(&built.image).await;
        assert_eq!(image.text("/usr/made"), "made\n");
        (0..files.get())
            .for_each(|index| assert_eq!(image.text(&format!("/etc/load-{index}")), "x"));
        Ok(())
    })
    .await;
    // The history has been pruned, which takes rights of its own.
    node.wait_list(BUILD, |builds| builds.len() <= 2).await;
    let writes = node.audit().writes();
    let jobs =
        writes.iter().filter(|it| it.resource == "jobs" && it.verb == "create" && it.code == 201);
    assert_eq!(jobs.count(), 1, "a Job ran again");
}

async fn users_resources(node: &Node) -> Vec<Value> {
    let mut found = Vec::new();
    let kinds = [POOL, "MachineConfig", CONFIG, overrides::CRO, "ResourceOverride", "Build"];
    for kind in kinds {
        let objects = node.in_namespace("").list(kind).await;
        // Old renders may be collected at any time.
        let own = objects.iter().filter(|object| !name(object).starts_with("rendered-"));
        let own: Vec<_> = own.map(|it| json!([it["metadata"]["uid"], it["spec"]])).collect();
        assert!(!own.is_empty(), "there is no {kind}");
        found.extend(own);
    }
    let config = node.get(CONFIG, "worker").await;
    let build = node.get(BUILD, &text(&config["status"]["machineOSBuild"]["name"])).await;
    let render = node.get("MachineConfig", &text(&build["spec"]["machineConfig"]["name"])).await;
    assert!(node.registry().has(&text(&config["status"]["currentImagePullSpec"])).await);
    found.extend([
        build,
        render,
        node.get("ConfigMap", SINK).await,
        node.get("Secret", "push").await,
    ]);
    found
}

async fn uninstall(node: &Node, helm: &Helm<'_>, apps: &Api) {
    let before = users_resources(node).await;
    let create_pod = async || {
        overrides::assert_overridden(apps, &["500Mi", "1000Mi"]).await;
        sleep(Duration::from_millis(50)).await;
    };
    let uninstall = async {
        helm.run("uninstall", &["--wait"]).await.unwrap();
        let is_over =
            |pod: &Value| name(pod) == "machinist-test" || pod["status"]["phase"] == "Succeeded";
        node.wait_list("Pod", |pods| pods.iter().all(is_over)).await;
    };
    overrides::throughout(create_pod, uninstall).await;

    assert_eq!(overrides::memory_request(&apps.create(overrides::pod()).await), "1000Mi");
    for (kind, name) in overrides::INSTALLED {
        assert_eq!(node.get_opt(kind, name).await, None);
    }
    for kind in ["ClusterRole", "ClusterRoleBinding", "Role", "ServiceAccount", "Job"] {
        let left = node.list_labelled(kind, "app.kubernetes.io/name=machinist").await;
        assert_eq!(left.iter().map(name).collect::<Vec<_>>(), [""; 0], "{kind}s are left");
    }
    assert_eq!(users_resources(node).await, before);
}
