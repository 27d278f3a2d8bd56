//! Builds that need no Job.

use machinist_harness::{Image, condition, eventually_eq};
use serde_json::json;

use super::pool::{BUILD, CONFIG, MOTD, POOL, key, steps, text};
use super::site::Site;

#[tokio::test]
async fn an_edit_becomes_the_base_plus_one_layer_without_a_job() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let (base, image) =
        (site.registry.pull(&site.base).await, site.registry.pull(&first.image).await);
    assert_eq!(image.layers.len(), base.layers.len() + 1);
    assert_eq!(image.text(MOTD), "one");
    assert_eq!(site.registry.tags("os").await, [first.name.as_str()]);

    let build = site.get(BUILD, &first.name).await;
    assert_eq!(build["status"]["conditions"].as_array().unwrap().len(), 5);
    assert_eq!(condition(&build, "Succeeded")["message"], "Build Ready");
    assert!(build["status"]["builder"].is_null());
    assert!(text(&build["status"]["buildStart"]) < text(&build["status"]["buildEnd"]));
    assert_eq!(site.worker.config().await["status"]["observedGeneration"], 1);
    assert_eq!(site.worker.wait_pool_reason("BuildSuccess").await["status"], "False");

    let second = site.worker.edit(&first, "two").await;
    assert_eq!(site.file(&second.image, MOTD).await, "two");
    site.worker.machine_config("arguments", json!({"kernelArguments": ["nosmt"]})).await;
    let third = site.registry.pull(&site.worker.wait_ready_after(&second).await.image).await;
    let arguments = third.files.keys().find(|path| path.contains("/kargs.d/")).unwrap();
    assert!(third.text(arguments).contains("nosmt"));
    site.wait_event(&second.name, "BuildCompleted").await;
    site.wait_event("worker", "PoolConfigChanged").await;
    site.assert_at_rest().await;
    assert_eq!(site.jobs_created(), 0);

    let metrics = site.machinist.metrics().await;
    assert_eq!(
        metrics.value("ocl_build_total", &[("pool", "worker"), ("state", "succeeded")]),
        Some(3.0)
    );
    assert_eq!(metrics.value("ocl_build_state", &[]), Some(1.0));
    assert_eq!(metrics.value("mco_mosc_count", &[]), Some(1.0));
    assert_eq!(metrics.value("ocl_config_change_total", &[]), Some(2.0));
    site.patch_status(POOL, "worker", json!({"machineCount": 3, "updatedMachineCount": 2})).await;
    eventually_eq("the rollout", [Some(2.0), Some(3.0)], async || {
        let metrics = site.machinist.metrics().await;
        ["updated", "total"].map(|which| metrics.value(&format!("ocl_rollout_{which}_nodes"), &[]))
    })
    .await;
    site.delete(POOL, "worker").await;
    let has_series = async || site.machinist.metrics().await.text.contains("\nocl_");
    eventually_eq("the pool has series", false, has_series).await;
}

#[tokio::test]
async fn a_multi_architecture_base_gives_an_image_for_each() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let architectures = ["amd64", "arm64"];
    let images = architectures.map(|name| Image::minimal_os().architecture(name));
    let base = site.registry.push_index("base:multi", &images).await;
    site.worker.machine_config("base", json!({"osImageURL": base})).await;
    let index = site.worker.wait_ready_after(&first).await.image;
    for architecture in architectures {
        let part = site.registry.pull_architecture(&index, architecture).await;
        assert_eq!((part.text(MOTD), &part.config["architecture"]), ("one", &json!(architecture)));
    }
}

#[tokio::test]
async fn an_invalid_containerfile_degrades_the_pool_and_keeps_the_image() {
    let site = Site::start(&[]).await;
    let good = site.worker.first_build().await;
    site.worker.configure(steps("FROM configs AS final\nINSTALL vim")).await;

    let degraded = site.worker.wait_pool_reason("BuildFailed").await;
    assert_eq!(degraded["status"], "True");
    assert!(
        text(&degraded["message"]).contains("spec.containerFile is invalid at line 2"),
        "{degraded}"
    );
    assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], good.image);
    assert_eq!(site.jobs_created(), 0);

    site.worker.configure(json!({})).await;
    site.worker.wait_pool_reason("BuildSuccess").await;
    site.wait_event("worker", "BuildRecovered").await;
    site.wait_builds(&[&good.name]).await;
}

#[tokio::test]
async fn inputs_that_can_never_build_fail_with_their_cause() {
    let site = Site::start(&[]).await;
    site.worker
        .configure(json!({"renderedImagePushSpec": format!("{}/OS:1", site.registry.host())}))
        .await;
    assert!(site.worker.wait_reason("BuildFailed").await.contains("spec.renderedImagePushSpec"));

    let file = json!({"path": "/etc/owned", "user": {"name": "nobody-here"}});
    site.worker.ignition("owned", json!({"storage": {"files": [file]}})).await;
    site.worker.configure(json!({})).await;
    site.wait_for(CONFIG, "worker", |c| {
        text(&condition(c, "Ready")["message"]).contains("nobody-here")
    })
    .await;
    site.worker.wait_reason("BuildFailed").await;

    site.delete(CONFIG, "worker").await;
    assert_eq!(site.worker.wait_pool_reason("NoMachineOSConfig").await["status"], "False");
}

#[tokio::test]
async fn no_build_is_created_while_the_pool_is_degraded() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.worker.machine_config("bad", json!({"extensions": ["unknown"]})).await;
    site.wait_condition(POOL, "worker", "RenderDegraded", "True").await;
    site.worker
        .configure(json!({"renderedImagePushSpec": format!("{}:other", site.worker.repository)}))
        .await;

    assert!(site.worker.wait_reason("PoolDegraded").await.contains("RenderDegraded"));
    site.wait_builds(&[&first.name]).await;
    site.delete("MachineConfig", "worker-bad").await;
    site.worker.wait_ready_after(&first).await;
}

#[tokio::test]
async fn the_reuse_flag_keeps_the_digest_only_for_file_changes() {
    let site = Site::start(&["--reuse-image-for-file-changes"]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    assert_eq!(second.image, first.image);
    assert!(site.get(BUILD, &second.name).await["status"]["buildStart"].is_null());

    site.worker.machine_config("arguments", json!({"kernelArguments": ["nosmt"]})).await;
    let third = site.worker.wait_ready_after(&second).await;
    assert_ne!(third.image, first.image);

    // An edit of the Containerfile must not hide behind a change of files.
    site.worker.configure(steps("RUN true")).await;
    let superseded = site.job().await;
    site.worker.set_motd("three").await;
    site.succeed(&site.job_after(&superseded).await, &[("/made", "yes")]).await;
    assert_eq!(site.file(&site.worker.wait_ready_after(&third).await.image, "/made").await, "yes");
}

#[tokio::test]
async fn a_seeded_image_is_adopted_as_it_is() {
    let site = Site::start(&[]).await;
    let own = site.registry.push("os:latest", &Image::minimal_os()).await;
    let mut config = site.worker.config_with(steps("RUN true"));
    config["metadata"]["annotations"] = json!({key("pre-built-image"): "example.com/os:latest"});
    site.create(config).await;
    assert!(site.worker.wait_reason("InvalidPreBuiltImage").await.contains("by digest"));
    let too_long = own
        .replace("/os@", &format!("/{}@", "a".repeat(200)))
        .replace("127.0.0.1", &["host"; 45].join("."));
    site.worker.annotate("pre-built-image", &too_long).await;
    site.worker.wait_reason("WriteRefused").await;
    site.worker.annotate("pre-built-image", &own.replace("/os@", "/os:latest@")).await;

    let seeded = site.worker.wait_ready().await;
    assert_eq!(seeded.image, own);
    let (config, build) = (site.worker.config().await, site.get(BUILD, &seeded.name).await);
    assert_eq!(condition(&config, "Seeded")["status"], "True");
    assert!(config["metadata"]["annotations"][key("pre-built-image")].is_null());
    assert_eq!(build["metadata"]["labels"][key("pre-built-image")], "true");
    assert_eq!(condition(&build, "Succeeded")["reason"], "PreBuiltImageSeeded");

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    site.assert_at_rest().await;
    assert_eq!(site.registry.tags("os").await, ["latest"]);
    assert_eq!(site.jobs_created(), 0);
}
