//! Plays a node's part, through the real API server and registry.

use machinist_harness::Api;
use serde_json::{Value, json};

use crate::job_result;
use crate::pool::name;
use crate::world::World;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const POD: &str = "builder";

pub(crate) async fn run_deployment(api: &Api, name: &str) {
    let deployment = api.get("Deployment", name).await;
    let mut status = json!({"observedGeneration": deployment["metadata"]["generation"]});
    for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
        status[count] = deployment["spec"]["replicas"].clone();
    }
    api.patch_status("Deployment", name, status).await;
}

async fn the_job(api: &Api) -> Value {
    api.list("Job").await.into_iter().find(|job| name(job) != crate::decoy::NAME).unwrap()
}

pub(crate) async fn run_job(world: &World) {
    let (api, job) = (&world.cluster, the_job(&world.cluster).await);
    let mut pod = job["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["name"] = POD.into();
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "batch/v1", "kind": "Job", "name": name(&job), "uid": job["metadata"]["uid"],
    }]);
    api.create(pod).await;
    api.patch_status("Job", &name(&job), json!({"active": 1, "startTime": LONG_AGO})).await;
}

/// Pushes a result that has this file, and reports success.
pub(crate) async fn finish_job(world: &World, file: (&str, &str)) {
    let (api, job) = (&world.cluster, the_job(&world.cluster).await);
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let digest = job_result::push(&world.store().registry, &job, &[file]).await;

    let ended = json!({
        "name": container["name"], "image": "", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"terminated": {"exitCode": 0, "message": digest}},
    });
    api.patch_status("Pod", POD, json!({"containerStatuses": [ended]})).await;
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
    let status =
        json!({"active": 0, "succeeded": 1, "conditions": conditions, "completionTime": LONG_AGO});
    api.patch_status("Job", &name(&job), status).await;
}
