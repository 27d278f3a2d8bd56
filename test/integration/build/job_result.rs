//! What a Job's pod would push, for the suites in which no pod runs.

use machinist_harness::{Registry, sha256_digest};
use serde_json::{Value, json};

use super::pool::text;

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
