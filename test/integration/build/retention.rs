//! The manager deletes no finished image and moves no tag, whatever happens to its objects.

use machinist_harness::{Cluster, Crds, Entry, Image, Registry, RegistryOptions};
use serde_json::{Value, json};

use super::pool::{BUILD, Built, CONFIG, MOTD, name, steps};
use super::site::Site;

const MADE: (&str, &str) = ("/usr/made", "by the Job");

/// Checks that each build's tag still names its image, and that nothing was deleted.
async fn assert_untouched(site: &Site, builds: &[&Built]) {
    site.assert_at_rest().await;
    for Built { name, image, .. } in builds {
        let (digest, _) = site.registry.manifest(&format!("os:{name}")).await.expect(name);
        assert!(image.ends_with(&digest), "{name} has moved to {digest}");
    }
}

fn deletions(registry: &Registry) -> Vec<String> {
    registry.requests().into_iter().filter(|it| it.starts_with("DELETE")).collect()
}

#[tokio::test]
async fn the_history_limit_removes_the_least_recently_used_objects_and_no_image() {
    let site = Site::start(&["--build-history-limit=2"]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    let (_, manifest) = site.registry.manifest(&second.image).await.unwrap();
    site.registry.push_manifest("os:production", &manifest).await;
    let third = site.worker.edit(&second, "three").await;
    assert_eq!(site.worker.edit(&third, "one").await, first);
    let fourth = site.worker.edit(&first, "four").await;

    site.wait_builds(&[&first.name, &third.name, &fourth.name]).await;
    assert_untouched(&site, &[&first, &second, &third, &fourth]).await;
    assert!(site.registry.has("os:production").await);
    assert_eq!(deletions(&site.registry), [""; 0]);
}

#[tokio::test]
async fn images_outlive_a_rebuild_their_config_and_the_crds() {
    let site = Site::on(Cluster::dedicated(Crds::Ours).await, Registry::start().await, &[]).await;
    let first = site.tagged_base_build().await;
    site.patch_base().await;
    site.worker.annotate("rebuild", "").await;
    let rebuilt = site.worker.wait_ready_after(&first).await;
    assert_eq!(rebuilt.name, format!("{}-2", first.name));
    site.wait_builds(&[&first.name, &rebuilt.name]).await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    site.wait_event("worker", "ConfigDeleted").await;
    // The first name's tag is on the old base, so a new config passes over it.
    let again = site.worker.first_build().await;
    assert_eq!((&again.name, &again.image), (&rebuilt.name, &rebuilt.image));
    site.wait_builds(&[&again.name]).await;

    for plural in ["machineosbuilds", "machineosconfigs"] {
        let crd = format!("{plural}.machineconfiguration.openshift.io");
        site.delete("CustomResourceDefinition", &crd).await;
        site.wait_gone("CustomResourceDefinition", &crd).await;
    }
    assert_untouched(&site, &[&first, &rebuilt]).await;
    assert_eq!(deletions(&site.registry), [""; 0]);
}

#[tokio::test]
async fn another_cluster_on_the_same_repository_keeps_its_images_and_tags() {
    let site = Site::start(&["--build-history-limit=0"]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    site.wait_builds(&[&second.name]).await;
    // The other cluster has the same objects, but got other bytes for them.
    site.registry.delete(&first.image).await;
    let other = Image::minimal_os().layer(&[Entry::file("/theirs", "")]);
    let theirs = Built {
        image: site.registry.push(&format!("os:{}", first.name), &other).await,
        ..first.clone()
    };

    let ours = site.worker.edit(&second, "one").await;
    assert_eq!((&ours.name, &ours.image), (&format!("{}-2", first.name), &first.image));
    site.wait_builds(&[&ours.name]).await;
    assert_untouched(&site, &[&theirs, &second, &ours]).await;
}

#[tokio::test]
async fn a_restored_backup_gets_its_image_back_with_no_job() {
    let mut site = Site::start(&[]).await;
    let first = site.tagged_base_build().await;
    site.patch_base().await;
    site.worker.annotate("rebuild", "v1").await;
    let rebuilt = site.worker.wait_ready_after(&first).await;
    site.worker.configure(steps("RUN make")).await;
    site.succeed(&site.job().await, &[MADE]).await;
    let current = site.worker.wait_ready_after(&rebuilt).await;
    site.wait_list("Job", <[Value]>::is_empty).await;
    site.registry
        .push("base:latest", &Image::minimal_os().layer(&[Entry::file("/newest", "")]))
        .await;

    // Backup tools differ in whether they restore the builds, and their owner references.
    for (with_builds, with_owners) in [(true, false), (true, true), (false, false)] {
        site.assert_at_rest().await;
        site.machinist.kill();
        let (builds, config) = (site.list(BUILD).await, site.worker.config().await);
        site.delete(CONFIG, "worker").await;
        for build in &builds {
            let _ = site
                .try_delete(BUILD, &name(build), json!({"propagationPolicy": "Background"}))
                .await;
        }
        site.wait_builds(&[]).await;
        for mut object in builds.into_iter().filter(|_| with_builds).chain([config]) {
            let mut gone = json!({"uid": null, "resourceVersion": null, "managedFields": null});
            if !with_owners {
                gone["ownerReferences"] = Value::Null;
            }
            json_patch::merge(&mut object, &json!({"metadata": gone, "status": null}));
            site.create(object).await;
        }
        site.machinist.restart().await;

        let restored = site.worker.wait_ready().await;
        assert_eq!((&restored.name, &restored.image), (&current.name, &current.image));
        assert_untouched(&site, &[&first, &rebuilt, &current]).await;
    }
    assert_eq!((site.jobs_created(), site.file(&current.image, MOTD).await), (1, "one".into()));
    assert_eq!(site.registry.tags("os").await.len(), 3);
}

#[tokio::test]
async fn a_registry_that_refuses_deletion_holds_up_no_job() {
    let mut options = RegistryOptions::default();
    options.config.insert("storage".into(), json!({"inmemory": {}}));
    let site = Site::on(Cluster::lease().await, Registry::start_with(options).await, &[]).await;
    site.worker.configure(steps("RUN make")).await;
    site.succeed(&site.job().await, &[MADE]).await;

    site.wait_event(&site.worker.wait_ready().await.name, "PruneFailed").await;
    site.wait_list("Job", <[Value]>::is_empty).await;
}

#[tokio::test]
async fn a_job_cannot_have_a_finished_image_deleted_as_its_scratch() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.worker.configure(steps("RUN make")).await;
    let (job, digest) = (site.job().await, first.image.rsplit('@').next().unwrap());
    site.pod(&job, json!({"terminated": {"exitCode": 0, "message": digest}})).await;
    site.complete(&job).await;

    site.worker.wait_ready_after(&first).await;
    site.wait_list("Job", <[Value]>::is_empty).await;
    assert_untouched(&site, &[&first]).await;
}
