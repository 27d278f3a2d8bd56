//! A Containerfile build on a real node: ours, and plain buildah in a Job.

use machinist_harness::{Machinist, Node, condition};
use serde_json::{Value, json};

use crate::figures::Figures;
use crate::probes::Watch;
use crate::{Bench, objects};

const ROUNDS: usize = 3;
const STEP: &str = "RUN echo built >/etc/built";

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let node = Node::lease().await;
    let (registry, base) = (node.registry(), bench.bases.push(node.registry(), 1).await.reference);
    node.create(objects::registry_secret()).await;
    let launcher = Machinist::launcher(&bench.binary, &node).args(&[
        "--controllers=render,build",
        &format!("--base-image={base}"),
        &format!("--builder-image={base}"),
        &format!("--insecure-registry={}", registry.host()),
    ]);
    let time_job = async |job: Value| {
        let mut jobs = Watch::open(&node, &node.collection_path("Job").await).await;
        let is_complete = |job: &Value| {
            assert!(condition(job, "Failed").is_null(), "{job:#}");
            condition(job, "Complete")["status"] == "True"
        };
        jobs.time(node.create(job), is_complete).await.0
    };
    // Have the node pull the builder's image now, so that the pull is not timed.
    time_job(job("warm-up", &base, "true")).await;

    for round in 0..ROUNDS {
        let pool = format!("pool-{round}-{}", std::process::id());
        let manager = launcher.start().await;
        node.create(objects::machine_config(&pool, 0, 64)).await;
        node.create(objects::pool(&pool)).await;
        node.wait_condition("MachineConfigPool", &pool, "RenderDegraded", "False").await;
        let mut config = objects::os_config(&pool, registry.host());
        config["spec"]["containerFile"] =
            json!([{"content": format!("FROM configs AS final\n{STEP}\n")}]);
        let mut configs = Watch::open(&node, &node.collection_path("MachineOSConfig").await).await;
        let has_image = |config: &Value| objects::image_of(config).is_some();
        figures.add_time("job", configs.time(node.create(config), has_image).await.0);
        node.wait_list("Pod", |pods| pods.len() == round + 1).await;
        manager.terminate().await;

        let image = format!("{}/plain/{pool}:1", registry.host());
        let script = format!(
            "cd $(mktemp -d) && printf '%s\\n' 'FROM {base}' '{STEP}' >Containerfile && \
             buildah build --tls-verify=false --tag {image} . && buildah push --tls-verify=false {image}"
        );
        figures.add_time("buildah", time_job(job(&format!("plain-{round}"), &base, &script)).await);
    }
    let [ours, plain] = ["job", "buildah"].map(|name| figures.median(name).unwrap());
    figures.add("job.extra", ours - plain);
}

/// Unprivileged, with vfs storage: as the Go builder runs buildah.
pub(super) fn job(name: &str, image: &str, script: &str) -> Value {
    let container = json!({
        "name": "build", "image": image, "command": ["sh", "-c", script],
        "env": [{"name": "BUILDAH_ISOLATION", "value": "chroot"}, {"name": "STORAGE_DRIVER", "value": "vfs"}],
        "volumeMounts": [{"name": "storage", "mountPath": "/var/lib/containers"}],
    });
    let volumes = json!([{"name": "storage", "emptyDir": {}}]);
    let pod = json!({"restartPolicy": "Never", "containers": [container], "volumes": volumes});
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    })
}
