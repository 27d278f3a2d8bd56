//! Plays a node's part, through the real API server and registry.

use machinist_harness::Api;
use serde_json::{Value, json};

use crate::job_result;
use crate::pool::name;
use crate::world::World;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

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
    job_result::create_pod(api, &job).await;
    api.patch_status("Job", &name(&job), json!({"active": 1, "startTime": LONG_AGO})).await;
}

/// Pushes a result that has this file, and reports success.
pub(crate) async fn finish_job(world: &World, file: (&str, &str)) {
    let (api, job) = (&world.cluster, the_job(&world.cluster).await);
    let digest = job_result::push(&world.store().registry, &job, &[file]).await;
    job_result::report(api, &job, &digest).await;
}
