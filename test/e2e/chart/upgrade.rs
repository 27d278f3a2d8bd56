//! From the last release, with its own chart and binary, to this one.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use machinist_harness::{Crds, condition, eventually_within, timeout};
use tokio::time::sleep;

use super::helm::Helm;
use super::*;
use crate::build::pool::{BUILD, CONFIG, MOTD, POOL, Pool, steps};
use crate::build::{base_with_shell, verdict};

#[tokio::test]
#[ignore = "`make upgrade` runs it, after building the last release"]
async fn nothing_is_rebuilt_rebooted_or_lost_and_pods_are_admitted_throughout() {
    let released = std::env::var_os("MACHINIST_LAST_RELEASE").expect("run `make upgrade`");
    let node = Node::lease_with(Crds::None).await;
    let (helm, host) = (Helm::new(&node), node.registry().host());
    let values = json!({
        "image": {"repository": format!("{host}/machinist"), "tag": "released"},
        "crds": {"config": true},
        "render": {"baseImage": base_with_shell(&node).await},
        "build": {"builderImage": node.os_image().await, "insecureRegistries": [host]},
        "networkPolicy": {"enabled": true},
    });
    let chart = PathBuf::from(released).join("manifests/chart");
    helm.deploy("install", &chart, &values).await.unwrap();

    let apps = enforce_override(&node).await;
    observe(&node).await;
    let worker = Pool::create(&node, "worker", "", format!("{host}/upgrade-worker")).await;
    let _member = Member::of(&node, "worker").await;
    worker.configure(steps("FROM configs AS final\nRUN echo made > /usr/made")).await;
    assert_eq!(verdict(&node).await["status"], "True");
    let plain = Pool::create(&node, "plain", "", format!("{host}/upgrade-plain")).await;
    let built = plain.edit(&plain.first_build().await, "two").await;
    assert_followed(&node, &worker).await;
    node.wait_list("Job", <[Value]>::is_empty).await;
    let (before, audit) = (stored(&node).await, node.audit_from_now());

    // The first keeps the old chart's defaults, and the second takes the new one's.
    let chart = helm.package();
    let upgrade = async |how: &str, value: &str| {
        let args = [chart.to_str().unwrap(), "--wait", how, "--set", value];
        helm.run("upgrade", &args).await.unwrap();
    };
    admit_throughout(&node, &apps, async {
        upgrade("--reuse-values", "image.tag=e2e").await;
        wait_old_pods_gone(&node).await;
        wait_caught_up(&node, &helm).await;
        assert_eq!(stored(&node).await, before);
        upgrade("--reset-then-reuse-values", "rollout.enabled=true").await;
        wait_caught_up(&node, &helm).await;
    })
    .await;

    assert_eq!(stored(&node).await, before);
    assert_eq!(node.list("MachineOSNode").await, [Value::Null; 0]);
    assert_eq!(node.list_labelled("Pod", AGENTS).await, [Value::Null; 0]);
    let mut writes = audit.writes();
    writes.retain(|write| {
        let creates = ["jobs", "machineosbuilds", "machineconfigs"].contains(&&*write.resource);
        (creates && write.verb == "create")
            || ["nodes", "bootcnodepools"].contains(&&*write.resource)
    });
    assert!(writes.is_empty(), "{writes:#?}");

    let edited = plain.edit(&built, "three").await;
    assert_eq!(node.registry().pull(&edited.image).await.text(MOTD), "three");
    let image = node.registry().pull(&worker.wait_ready().await.image).await;
    assert_eq!(image.text("/usr/made"), "made\n");
    assert_nothing_forbidden(&node, node.namespace(), overrides::OPERAND);
}

/// What an upgrade must leave as it is.
async fn stored(node: &Node) -> Vec<String> {
    let mut found = Vec::new();
    for (kind, pointers) in [
        (POOL, &["/spec"][..]),
        ("MachineConfig", &["/spec"]),
        (CONFIG, &["/spec", "/status/currentImagePullSpec", "/status/machineOSBuild"]),
        (BUILD, &["/spec", "/status/digestedImagePushSpec"]),
        ("BootcNodePool", &["/spec"]),
        (overrides::CRO, &["/spec"]),
        ("Node", &["/spec", "/metadata/labels", "/metadata/annotations"]),
    ] {
        let objects = node.list(kind).await;
        assert!(!objects.is_empty(), "there is no {kind}");
        for object in objects {
            let fields = pointers.iter().map(|pointer| object.pointer(pointer).expect(pointer));
            let fields: Vec<_> = fields.collect();
            found.push(json!([kind, name(&object), object["metadata"]["uid"], fields]).to_string());
        }
    }
    found.push(node.get("ConfigMap", SINK).await["data"].to_string());
    found.push(node.get("Deployment", "openshift-controller-manager").await["spec"].to_string());
    for repository in ["upgrade-worker", "upgrade-plain"] {
        for tag in node.registry().tags(repository).await {
            let image = format!("{repository}:{tag}");
            found.push(format!("{image} {}", node.registry().manifest(&image).await.unwrap().0));
        }
    }
    found
}

fn is_old(pod: &Value) -> bool {
    text(&pod["spec"]["containers"][0]["image"]).ends_with(":released")
}

async fn wait_old_pods_gone(node: &Node) {
    eventually_within(timeout() * 2, "the old pods are gone", async || {
        node.list("Pod").await.into_iter().find(is_old).map_or(Ok(()), |pod| Err(name(&pod)))
    })
    .await;
}

/// Waits until a new leader has been through every object.
async fn wait_caught_up(node: &Node, helm: &Helm<'_>) {
    leader(node).await;
    helm.run("test", &["--logs"]).await.unwrap();
    for pool in ["worker", "plain"] {
        node.wait_condition(POOL, pool, "Ready", "True").await;
    }
    // A finished change is handed over after 5 s.
    sleep(Duration::from_secs(8)).await;
}

/// Creates pods during `work`, and requires that some were created while both versions served.
async fn admit_throughout(node: &Node, apps: &Api, work: impl Future<Output = ()>) {
    let beside_each_other = Cell::new(0);
    let create_pod = async || {
        let mut pods = node.list_labelled("Pod", overrides::OPERAND).await;
        pods.retain(|pod| {
            condition(pod, "Ready")["status"] == "True"
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        overrides::assert_overridden(apps, &["500Mi"]).await;
        let is_mixed = pods.iter().any(is_old) && !pods.iter().all(is_old);
        beside_each_other.set(beside_each_other.get() + usize::from(is_mixed));
        sleep(Duration::from_millis(50)).await;
    };
    overrides::throughout(create_pod, work).await;
    println!("{} of those while both versions served", beside_each_other.get());
    assert_ne!(beside_each_other.get(), 0);
}
