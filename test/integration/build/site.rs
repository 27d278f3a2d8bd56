//! A cluster, a registry and a manager. With no kubelet, the test plays the part of a Job's pod.

#![allow(dead_code, reason = "each suite uses a part")]

use std::ops::Deref;

use machinist_harness::{Cluster, Entry, Image, Launcher, Machinist, PulledImage, Registry};
use serde_json::{Value, json};

use super::job_result;
use super::pool::{BUILD, Built, POOL, Pool, key, name, text};

pub(crate) const PATCHED: &str = "/patched";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub(crate) struct Site {
    pub(crate) machinist: Machinist,
    pub(crate) registry: Registry,
    /// By digest. It is also tagged `base:latest`.
    pub(crate) base: String,
    pub(crate) worker: Pool,
    cluster: Cluster,
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub(crate) fn launcher(cluster: &Cluster, controllers: &str) -> Launcher {
    Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), cluster).args(&[
        "--controllers",
        controllers,
        "--leader-elect=false",
    ])
}

/// The build that a Job belongs to.
pub(crate) fn build_of(job: &Value) -> String {
    text(&job["metadata"]["annotations"][key("machine-os-build")])
}

impl Site {
    /// Has the pool `worker`, without a MachineOSConfig.
    pub(crate) async fn start(flags: &[&str]) -> Self {
        Self::on(Cluster::lease().await, Registry::start().await, flags).await
    }

    pub(crate) async fn on(cluster: Cluster, registry: Registry, flags: &[&str]) -> Self {
        let launcher =
            launcher(&cluster, "render,build").args(&["--insecure-registry", registry.host()]);
        Self::with(launcher.args(flags), cluster, registry).await
    }

    pub(crate) async fn with(launcher: Launcher, cluster: Cluster, registry: Registry) -> Self {
        let base = registry.push("base:latest", &Image::minimal_os()).await;
        let worker =
            Pool::create(&cluster, "worker", &base, format!("{}/os", registry.host())).await;
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        cluster.apply(account).await;
        Self { machinist: launcher.start().await, registry, base, worker, cluster }
    }

    pub(crate) async fn file(&self, image: &str, path: &str) -> String {
        self.registry.pull(image).await.text(path).to_owned()
    }

    /// The first build, on the base that `base:latest` names.
    pub(crate) async fn tagged_base_build(&self) -> Built {
        let tag = format!("{}/base:latest", self.registry.host());
        self.worker.machine_config("base", json!({"osImageURL": tag})).await;
        let has_tag = |config: &&Value| config["spec"]["osImageURL"] == tag;
        let both =
            self.wait_list("MachineConfig", |all| all.iter().filter(has_tag).count() == 2).await;
        let render =
            both.iter().filter(has_tag).map(name).find(|it| it.starts_with("rendered-")).unwrap();
        self.wait_for(POOL, "worker", |pool| pool["spec"]["configuration"]["name"] == render).await;
        self.assert_at_rest().await;
        self.worker.first_build().await
    }

    /// Moves `base:latest` to an image that has [`PATCHED`].
    pub(crate) async fn patch_base(&self) {
        self.registry
            .push("base:latest", &Image::minimal_os().layer(&[Entry::file(PATCHED, "")]))
            .await;
    }

    /// The image that a Job's steps start from.
    pub(crate) async fn starting_image(&self, job: &Value) -> PulledImage {
        self.registry
            .pull(&text(&job["metadata"]["annotations"]["machinist/provisional-image"]))
            .await
    }

    pub(crate) async fn wait_builds(&self, expected: &[&str]) {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        self.wait_list(BUILD, |builds| builds.iter().map(name).eq(expected.iter().copied())).await;
    }

    /// Creates a node of the pool `worker` that is moving to `image`.
    pub(crate) async fn node(&self, architecture: &str, image: &str) {
        let labels = json!({key("role"): "worker", "kubernetes.io/arch": architecture});
        let metadata =
            json!({"name": "node", "labels": labels, "annotations": {key("desiredImage"): image}});
        self.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    }

    pub(crate) fn jobs_created(&self) -> usize {
        let writes = self.audit().writes();
        writes
            .iter()
            .filter(|w| w.resource == "jobs" && w.verb == "create" && w.code == 201)
            .count()
    }

    /// Waits until there is just one Job, which is not `earlier`.
    pub(crate) async fn job_after(&self, earlier: &Value) -> Value {
        let is_new = |jobs: &[Value]| matches!(jobs, [job] if job["metadata"]["uid"] != earlier["metadata"]["uid"]);
        self.wait_list("Job", is_new).await.remove(0)
    }

    pub(crate) async fn job(&self) -> Value {
        self.job_after(&Value::Null).await
    }

    /// Creates a pod of the Job whose container is in this state.
    pub(crate) async fn pod(&self, job: &Value, state: Value) {
        let mut pod = job["spec"]["template"].clone();
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": job["metadata"]["uid"]});
        let metadata = json!({"generateName": "build-", "ownerReferences": [owner]});
        json_patch::merge(
            &mut pod,
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
        );
        let container = json!({
            "name": "image-build", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state,
        });
        let pod = name(&self.create(pod).await);
        self.patch_status("Pod", &pod, json!({"containerStatuses": [container]})).await;
    }

    pub(crate) async fn complete(&self, job: &Value) {
        job_result::complete(self, job).await;
    }

    pub(crate) async fn succeed(&self, job: &Value, files: &[(&str, &str)]) {
        let digest = job_result::push(&self.registry, job, files).await;
        self.pod(job, json!({"terminated": {"exitCode": 0, "message": digest}})).await;
        self.complete(job).await;
    }

    pub(crate) async fn fail(&self, job: &Value, last_lines: &str) {
        let end = json!({"exitCode": 1, "reason": "Error", "message": last_lines});
        self.pod(job, json!({"terminated": end})).await;
        let conditions = ["FailureTarget", "Failed"].map(|type_| {
            json!({"type": type_, "status": "True", "reason": "BackoffLimitExceeded", "message": "over"})
        });
        let status =
            json!({"active": 0, "failed": 4, "conditions": conditions, "startTime": LONG_AGO});
        self.patch_status("Job", &name(job), status).await;
    }
}
