//! Plays a node's part, through the real API server and registry.

use machinist_harness::{Api, sha256_digest};
use serde_json::{Value, json};

use crate::pool::{name, text};
use crate::store::{REPOSITORY, local};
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

/// Pushes the image that the Job starts from, with one more file, and reports success.
pub(crate) async fn finish_job(world: &World, (path, contents): (&str, &str)) {
    let (api, registry) = (&world.cluster, &world.store().registry);
    let job = the_job(api).await;
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let variable = |name: &str| {
        let mut all = container["env"].as_array().unwrap().iter();
        local(&text(&all.find(|variable| variable["name"] == name).unwrap()["value"])).to_owned()
    };

    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(contents.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, &path[1..], contents.as_bytes()).unwrap();
    let layer = archive.into_inner().unwrap();

    let mut image = registry.pull(&variable("CONFIGS_IMAGE")).await;
    image.config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(sha256_digest(&layer).into());
    image.config["history"].as_array_mut().into_iter().for_each(|steps| steps.push(json!({})));
    let push = async |kind, bytes| {
        registry.push_blob(REPOSITORY, &format!("application/vnd.oci.image.{kind}"), bytes).await
    };
    image.manifest["layers"].as_array_mut().unwrap().push(push("layer.v1.tar", layer).await);
    image.manifest["config"] = push("config.v1+json", image.config.to_string().into()).await;
    let digest = registry.push_manifest(&variable("TAG"), &image.manifest).await["digest"].take();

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
