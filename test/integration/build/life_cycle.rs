//! Rollbacks, restarts and crashes.

use machinist_harness::{Request, condition, eventually};
use serde_json::{Value, json};

use super::pool::{BUILD, CONFIG, MOTD, Pool, key, steps};
use super::site::Site;

#[tokio::test]
async fn a_rollback_adopts_its_image_and_rebuilds_one_that_left_the_registry() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    assert_eq!(site.worker.edit(&second, "one").await, first);

    site.registry.delete(&second.image).await;
    let again = site.worker.edit(&first, "two").await;
    assert_eq!((&again.name, &again.image), (&second.name, &second.image));
    assert_ne!(again.uid, second.uid);
    assert_eq!(site.file(&again.image, MOTD).await, "two");
}

#[tokio::test]
async fn a_current_image_that_leaves_the_registry_is_built_again_but_an_outage_changes_nothing() {
    let mut site = Site::start(&["--resync-period=1s"]).await;
    let first = site.worker.first_build().await;
    site.assert_at_rest().await;
    let audit = site.audit_from_now();
    site.registry.process().kill();
    eventually("a check has failed", async || {
        site.machinist.log().contains("will be tried again").then_some(()).ok_or("not yet")
    })
    .await;
    site.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());

    site.registry.restart().await;
    site.registry.delete(&first.image).await;
    assert_eq!(site.worker.wait_ready_after(&first).await.image, first.image);
    assert!(site.registry.has(&first.image).await);
}

#[tokio::test]
async fn a_restart_after_a_build_writes_nothing() {
    let mut site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.node("amd64", &first.image).await;
    site.worker.edit(&first, "two").await;
    site.assert_at_rest().await;

    let (audit, requests) = (site.audit_from_now(), site.registry.requests().len());
    site.machinist.restart().await;
    eventually("the controller has synced", async || {
        site.machinist.metrics().await.value("ocl_build_state", &[]).ok_or("not yet")
    })
    .await;
    site.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());
    assert_eq!(site.registry.requests().len(), requests);
}

#[tokio::test]
async fn a_spec_change_while_the_controller_is_down_is_built_at_start() {
    let mut site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.machinist.kill();
    let moved = format!("{}/a/b/c", site.registry.host());
    site.worker.configure(json!({"renderedImagePushSpec": moved})).await;

    site.machinist.restart().await;
    let second = site.worker.wait_ready_after(&first).await;
    assert!(second.image.starts_with(&format!("{moved}@")));
    assert_eq!(site.file(&second.image, MOTD).await, "one");
}

#[tokio::test]
async fn a_rebuild_requested_while_the_controller_is_down_happens_once() {
    let mut site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.machinist.kill();
    site.worker.annotate("rebuild", "now").await;

    let audit = site.audit_from_now();
    site.machinist.restart().await;
    let rebuilt = site.worker.wait_ready_after(&first).await;
    site.assert_at_rest().await;
    let created = audit
        .writes()
        .into_iter()
        .filter(|w| w.resource == "machineosbuilds" && w.verb == "create");
    assert_eq!(created.filter(|write| write.code == 201).count(), 1);
    assert_eq!(rebuilt.name, format!("{}-2", first.name));
    assert_eq!(site.file(&rebuilt.image, MOTD).await, "one");
}

#[tokio::test]
async fn a_wrong_current_build_annotation_converges_on_the_target() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    for wrong in [first.name.as_str(), "deleted-long-ago"] {
        site.worker.annotate("current-machine-os-build", wrong).await;
        assert_eq!(site.worker.wait_ready().await, second);
    }

    site.delete(BUILD, &second.name).await;
    assert_eq!(site.worker.wait_ready_after(&second).await.image, second.image);
    assert!(site.registry.has(&second.image).await);
}

#[tokio::test]
async fn a_config_recreated_unseen_gets_a_build_of_its_own() {
    let mut site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.machinist.kill();
    site.delete(CONFIG, "worker").await;
    site.worker.configure(json!({})).await;

    site.machinist.restart().await;
    let second = site.worker.wait_ready_after(&first).await;
    site.assert_at_rest().await;
    assert_eq!(site.file(&second.image, MOTD).await, "one");
}

/// Kills the manager as soon as it has written anything, until the config passes `reached`.
async fn crash_until(site: &mut Site, reached: impl Fn(&Value, &[Value]) -> bool) {
    let mut audit = site.audit_from_now();
    let changes = |write: &Request| write.code < 300 && !write.uri.contains("dryRun");
    for _ in 0..50 {
        if reached(&site.worker.config().await, &site.list("Job").await) {
            return;
        }
        eventually("the manager writes", async || {
            let is_done = reached(&site.worker.config().await, &site.list("Job").await);
            if is_done || audit.writes().iter().any(changes) { Ok(()) } else { Err("nothing") }
        })
        .await;
        site.machinist.kill();
        audit = site.audit_from_now();
        if let Some(image) = site.worker.config().await["status"]["currentImagePullSpec"].as_str() {
            assert!(site.registry.has(image).await);
        }
        site.machinist.restart().await;
    }
    panic!("the manager keeps writing without getting on: {:#?}", site.audit().writes());
}

#[tokio::test]
async fn repeated_crashes_cause_no_second_job_and_leave_nothing_behind() {
    let mut site = Site::start(&[]).await;
    site.worker.configure(steps("RUN make")).await;
    crash_until(&mut site, |_, jobs| !jobs.is_empty()).await;
    site.succeed(&site.job().await, &[("/made", "1")]).await;
    crash_until(&mut site, |c, jobs| condition(c, "Ready")["status"] == "True" && jobs.is_empty())
        .await;
    let first = site.worker.wait_ready().await;

    site.worker.annotate("rebuild", "").await;
    crash_until(&mut site, |_, jobs| !jobs.is_empty()).await;
    site.succeed(&site.job().await, &[("/made", "2")]).await;
    crash_until(&mut site, |c, jobs| {
        c["status"]["currentImagePullSpec"] != first.image && jobs.is_empty()
    })
    .await;

    let second = site.worker.wait_ready_after(&first).await;
    assert_eq!(site.file(&second.image, "/made").await, "2");
    site.wait_list("Secret", |secrets| secrets.len() == 1).await;
    assert_eq!(site.registry.tags("os").await, [first.name, second.name]);
    // A creation whose client was killed before the answer takes effect, but is not logged as 201.
    assert!(site.jobs_created() <= 2, "{:#?}", site.audit().writes());
}

#[tokio::test]
async fn a_node_wakes_only_the_configs_that_it_concerns() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    for name in ["infra", "edge"] {
        let repository = format!("{}/{name}", site.registry.host());
        Pool::create(&site, name, &site.base, repository).await.first_build().await;
    }
    let syncs_at_rest = async || {
        site.assert_at_rest().await;
        let labels = [("controller", "build"), ("result", "success")];
        site.machinist.metrics().await.value("controller_runtime_reconcile_total", &labels).unwrap()
    };
    site.node("amd64", "").await;

    for (change, syncs) in [
        (json!({"labels": {"rack": "7"}}), 1.0),
        // The images in use decide which builds and signing keys must stay.
        (json!({"annotations": {key("desiredImage"): first.image}}), 1.0),
        (json!({"annotations": {"example.com/note": "a"}}), 0.0),
    ] {
        let before = syncs_at_rest().await;
        site.patch("Node", "node", json!({"metadata": change})).await;
        assert_eq!(syncs_at_rest().await - before, syncs, "{change}");
    }
}
