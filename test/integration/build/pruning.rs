//! What is removed from the registry, and what never is.

use machinist_harness::{Cluster, Image, Registry, RegistryOptions};
use serde_json::json;

use super::pool::{BUILD, CONFIG, MOTD};
use super::site::Site;

#[tokio::test]
async fn history_is_bounded_without_a_route_api_but_keeps_what_a_node_uses() {
    let site = Site::start(&["--build-history-limit=0"]).await;
    let first = site.worker.first_build().await;
    site.node("amd64", &first.image).await;
    let second = site.worker.edit(&first, "two").await;
    let third = site.worker.edit(&second, "three").await;
    site.wait_builds(&[&first.name, &third.name]).await;
    assert!(!site.registry.has(&second.image).await);
    assert!(site.registry.has(&first.image).await);

    site.node("amd64", &third.image).await;
    site.wait_builds(&[&third.name]).await;
    assert_eq!(site.registry.tags("os").await, [third.name]);
}

#[tokio::test]
async fn a_multi_architecture_image_is_built_and_pruned_with_its_parts() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let architectures = ["amd64", "arm64"];
    let images = architectures.map(|name| Image::minimal_os().architecture(name));
    let base = site.registry.push_index("base:multi", &images).await;
    site.worker.machine_config("base", json!({"osImageURL": base})).await;
    let index = site.worker.wait_ready_after(&first).await.image;
    let mut parts = Vec::new();
    for architecture in architectures {
        let part = site.registry.pull_architecture(&index, architecture).await;
        assert_eq!((part.text(MOTD), &part.config["architecture"]), ("one", &json!(architecture)));
        parts.push(format!("{}@{}", site.worker.repository, part.digest));
    }

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    for image in parts.iter().chain([&index]) {
        assert!(!site.registry.has(image).await, "{image}");
    }
    assert!(site.registry.has(&base).await);
}

#[tokio::test]
async fn a_deleted_config_leaves_the_image_that_a_node_is_moving_to() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    site.node("amd64", &second.image).await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    assert_eq!(site.registry.tags("os").await, [second.name]);
    site.wait_event("worker", "ConfigDeleted").await;
}

#[tokio::test]
async fn an_image_stays_while_another_build_shares_it() {
    let site = Site::start(&["--reuse-image-for-file-changes"]).await;
    let first = site.worker.first_build().await;
    let sharing = site.worker.edit(&first, "two").await;
    site.worker.machine_config("arguments", json!({"kernelArguments": ["nosmt"]})).await;
    site.worker.wait_ready_after(&sharing).await;

    site.delete(BUILD, &first.name).await;
    site.wait_gone(BUILD, &first.name).await;
    assert!(site.registry.has(&sharing.image).await);
    site.delete(BUILD, &sharing.name).await;
    site.wait_pruned(&sharing.image).await;
}

#[tokio::test]
async fn an_image_that_is_marked_or_was_not_built_here_stays() {
    let site = Site::start(&[]).await;
    let marked = site.worker.first_build().await;
    let forged = site.worker.edit(&marked, "two").await;
    site.worker.edit(&forged, "three").await;
    let foreign = site.registry.push("os:mine", &Image::minimal_os()).await;
    site.patch(
        BUILD,
        &marked.name,
        json!({"metadata": {"annotations": {"machinist/keep-image": ""}}}),
    )
    .await;
    site.patch_status(BUILD, &forged.name, json!({"digestedImagePushSpec": foreign})).await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    assert!(site.registry.has(&marked.image).await);
    assert!(site.registry.has(&foreign).await);
}

#[tokio::test]
async fn a_marked_image_outlives_every_later_build_of_the_same_digest() {
    let site = Site::start(&[]).await;
    let marked = site.worker.first_build().await;
    let mark = json!({"metadata": {"annotations": {"machinist/keep-image": ""}}});
    site.patch(BUILD, &marked.name, mark).await;
    site.worker.annotate("rebuild", "").await;
    assert_eq!(site.worker.wait_ready_after(&marked).await.image, marked.image);

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    assert!(site.registry.has(&marked.image).await);
    let tag = format!("kept-sha256-{}", marked.image.rsplit(':').next().unwrap());
    assert!(site.registry.tags("os").await.contains(&tag));
}

#[tokio::test]
async fn a_registry_that_refuses_deletion_holds_up_no_build() {
    let mut options = RegistryOptions::default();
    options.config.insert("storage".into(), json!({"inmemory": {}}));
    let site = Site::on(Cluster::lease().await, Registry::start_with(options).await, &[]).await;
    let built = site.worker.first_build().await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    site.wait_event(&built.name, "PruneFailed").await;
    assert!(site.registry.has(&built.image).await);
}

#[tokio::test]
async fn in_openshifts_internal_registry_the_image_stream_tag_is_deleted_instead() {
    let site = Site::start(&[]).await;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    site.install_crds(&[json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "routes.route.openshift.io"},
        "spec": {
            "group": "route.openshift.io", "scope": "Namespaced", "names": {"kind": "Route", "plural": "routes"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })])
    .await;
    let (host, metadata) = (site.registry.host(), json!({"name": "default-route"}));
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": {"host": host}});
    site.create_namespace("openshift-image-registry").await.create(route).await;
    site.worker.configure(json!({"renderedImagePushSpec": format!("{host}/team/os")})).await;
    let built = site.worker.wait_ready().await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    let deleted = site.audit().writes().into_iter().filter(|w| w.resource == "imagestreamtags");
    let deleted: Vec<_> = deleted.map(|w| [w.verb, w.namespace, w.name].join(" ")).collect();
    assert_eq!(deleted, [format!("delete team os:{}", built.name)]);
    assert!(site.registry.has(&built.image).await);
}
