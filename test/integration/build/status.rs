//! A config is ready only if it is true.

use machinist_harness::{condition, eventually_eq};
use serde_json::{Value, json};

use super::pool::{BUILD, CONFIG, MOTD, POOL, text};
use super::site::Site;

fn kstatus(object: &Value) -> [bool; 3] {
    assert_eq!(object["status"]["observedGeneration"], object["metadata"]["generation"]);
    ["Ready", "Reconciling", "Stalled"].map(|type_| condition(object, type_)["status"] == "True")
}

#[tokio::test]
async fn a_config_is_stalled_while_its_pool_refuses_a_machine_config() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    assert_eq!(kstatus(&site.worker.config().await), [true, false, false]);
    site.worker.machine_config("bad", json!({"extensions": ["unknown"]})).await;
    assert!(site.worker.wait_reason("PoolDegraded").await.contains("worker-bad"));
    assert_eq!(kstatus(&site.worker.config().await), [false, false, true]);

    site.delete("MachineConfig", "worker-bad").await;
    assert_eq!(site.worker.wait_ready().await, first);
    site.delete(POOL, "worker").await;
    site.worker.wait_reason("WaitingForPool").await;
    assert_eq!(kstatus(&site.worker.config().await), [false, true, false]);
}

#[tokio::test]
async fn an_image_that_has_lost_a_layer_is_not_ready_until_it_is_whole_again() {
    let site = Site::start(&["--resync-period=1s"]).await;
    let mut build = site.worker.first_build().await;
    let layers =
        site.registry.pull(&build.image).await.manifest["layers"].as_array().unwrap().clone();
    for layer in [&layers[0], layers.last().unwrap()] {
        let path = format!("/v2/os/blobs/{}", text(&layer["digest"]));
        assert!(site.registry.request("DELETE", &path).send().await.unwrap().status().is_success());
        let again = site.worker.wait_ready_after(&build).await;
        assert_eq!((&again.name, &again.image), (&build.name, &build.image));
        assert_eq!(site.file(&again.image, MOTD).await, "one");
        build = again;
    }

    // With nowhere to get the layer from, the status stays true.
    for repository in ["base", "os"] {
        let path = format!("/v2/{repository}/blobs/{}", text(&layers[0]["digest"]));
        site.registry.request("DELETE", &path).send().await.unwrap();
    }
    site.worker.wait_reason("ImageNotFound").await;
    assert_eq!(kstatus(&site.worker.config().await), [false, false, true]);
}

#[tokio::test]
async fn warnings_have_a_condition_of_their_own() {
    let site = Site::start(&[]).await;
    let entry = json!({"containerfileArch": "S390X", "content": "RUN true"});
    site.worker.configure(json!({"containerFile": [entry]})).await;
    let build = site.worker.wait_ready().await;
    for object in [site.worker.config().await, site.get(BUILD, &build.name).await] {
        let warnings = condition(&object, "Warnings");
        assert_eq!(warnings["status"], "True");
        assert!(text(&warnings["message"]).starts_with("spec.containerFile is ignored"));
        assert_eq!(object["status"].to_string().matches("is ignored").count(), 1);
    }
    site.wait_event(&build.name, "ConfigWarning").await;

    site.worker.configure(json!({})).await;
    site.wait_condition(CONFIG, "worker", "Warnings", "False").await;
}

#[tokio::test]
async fn a_source_that_answers_404_is_not_blamed_on_the_registry() {
    let site = Site::start(&[]).await;
    let source = format!("http://{}/absent", site.registry.host());
    let file = json!({"path": "/etc/remote", "contents": {"source": source}});
    site.worker.ignition("remote", json!({"storage": {"files": [file]}})).await;
    site.worker.configure(json!({})).await;
    let message = site.worker.wait_reason("SourceRefused").await;
    assert!(message.starts_with("file /etc/remote") && message.contains("404"), "{message}");
}

#[tokio::test]
async fn kernel_arguments_that_a_host_would_get_wrong_are_refused_with_steps_that_work() {
    let site = Site::start(&[]).await;
    let declare = async |arguments: &[&str]| {
        site.worker.machine_config("arguments", json!({"kernelArguments": arguments})).await;
    };
    let none = site.worker.first_build().await;
    declare(&["a=1", "a=2"]).await;
    let first = site.worker.wait_ready_after(&none).await;
    declare(&["a=2", "a=1"]).await;
    let message = site.worker.wait_reason("KernelArgumentsRefused").await;
    assert!(message.contains(&first.name), "{message}");
    assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], first.image);

    declare(&["a=2"]).await;
    let between = site.worker.wait_ready_after(&first).await;
    site.delete(BUILD, &first.name).await;
    declare(&["a=2", "a=1"]).await;
    site.worker.wait_ready_after(&between).await;
    eventually_eq("the builds", 3, async || site.list(BUILD).await.len()).await;
}
