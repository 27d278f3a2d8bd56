//! What a Job's pod would push, for the suites in which no pod runs.

#![allow(dead_code, reason = "each suite uses a part")]

use machinist_harness::{Api, Registry, sha256_digest};
use serde_json::{Value, json};

use super::pool::{name, text};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// One of the Job's references, without the host, which may be a proxy's.
fn reference(job: &Value, variable: &str) -> String {
    let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    let value = text(&variables.iter().find(|it| it["name"] == variable).unwrap()["value"]);
    value.split_once('/').unwrap().1.to_owned()
}

/// Pushes the image that the Job starts from, with these files on top, and gives its digest.
pub(crate) async fn push(registry: &Registry, job: &Value, files: &[(&str, &str)]) -> String {
    let mut layer = tar::Builder::new(Vec::new());
    for (path, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        layer.append_data(&mut header, &path[1..], contents.as_bytes()).unwrap();
    }
    let layer = layer.into_inner().unwrap();
    let start = registry.pull(&reference(job, "CONFIGS_IMAGE")).await;
    let (mut manifest, mut config) = (start.manifest, start.config);
    config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(json!(sha256_digest(&layer)));
    config["history"].as_array_mut().into_iter().for_each(|history| history.push(json!({})));

    let tag = reference(job, "TAG");
    let (repository, _) = tag.split_once(':').unwrap();
    let push = async |kind, bytes| {
        registry.push_blob(repository, &format!("application/vnd.oci.image.{kind}"), bytes).await
    };
    manifest["layers"].as_array_mut().unwrap().push(push("layer.v1.tar", layer).await);
    manifest["config"] = push("config.v1+json", config.to_string().into_bytes()).await;
    text(&registry.push_manifest(&tag, &manifest).await["digest"])
}

/// Gives the Job a pod of the same name, unless it has that one.
pub(crate) async fn create_pod(api: &Api, job: &Value) -> Value {
    let mut pod = job["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["name"] = name(job).into();
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": job["metadata"]["uid"],
    }]);
    api.apply(pod).await
}

/// Ends the Job's pod with this digest, and completes the Job.
pub(crate) async fn report(api: &Api, job: &Value, digest: &str) {
    let pod = create_pod(api, job).await;
    let ended = json!({
        "name": pod["spec"]["containers"][0]["name"], "image": "", "imageID": "", "ready": false,
        "restartCount": 0, "state": {"terminated": {"exitCode": 0, "message": digest}},
    });
    api.patch_status("Pod", &name(&pod), json!({"containerStatuses": [ended]})).await;
    complete(api, job).await;
}

/// Gives a Job the status that its controller would, once a pod has succeeded.
pub(crate) async fn complete(api: &Api, job: &Value) {
    let types: &[&str] = match api.minor_version().await {
        ..=30 => &["Complete"],
        _ => &["SuccessCriteriaMet", "Complete"],
    };
    let conditions = Vec::from_iter(types.iter().map(|it| json!({"type": it, "status": "True"})));
    let status = json!({
        "active": 0, "succeeded": 1, "conditions": conditions,
        "startTime": LONG_AGO, "completionTime": LONG_AGO,
    });
    api.patch_status("Job", &name(job), status).await;
}
