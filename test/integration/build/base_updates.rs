//! A newer digest of the base's tag is reported and, on request, followed.

use std::time::{Duration, Instant};

use machinist_harness::{Entry, Image, condition, eventually, eventually_eq};
use serde_json::{Value, json};

use super::bases::POLL;
use super::pool::{BUILD, CONFIG, Pool, steps, text};
use super::site::{PATCHED, Site};

const UPDATE: &str = "BaseUpdateAvailable";
const VERSION: &str = "/usr/lib/version";

fn follow(interval: &str, minimum_age: &str) -> Value {
    json!({"base": {"follow": {"interval": interval, "minimumAge": minimum_age}}})
}

impl Site {
    /// Moves `base:latest`, and gives the new digest.
    async fn release(&self, version: &str) -> String {
        let image = Image::minimal_os().layer(&[Entry::file(VERSION, version)]);
        let pushed = self.registry.push("base:latest", &image).await;
        pushed.split_once('@').unwrap().1.to_owned()
    }

    /// Waits until a config's condition has this reason, and a message that holds `part`.
    async fn wait_update(&self, pool: &str, reason: &str, part: &str) -> Value {
        let is_it = |config: &Value| {
            let update = condition(config, UPDATE);
            update["reason"] == reason && text(&update["message"]).contains(part)
        };
        self.wait_for(CONFIG, pool, is_it).await
    }

    async fn wait_gauge(&self, name: &str, value: f64) {
        let gauge = async || self.machinist.metrics().await.value(name, &[("pool", "worker")]);
        eventually_eq(name, Some(value), gauge).await;
    }

    fn polls(&self) -> usize {
        let is_poll = |request: &&String| request.starts_with(POLL);
        self.registry.requests().iter().filter(is_poll).count()
    }

    async fn wait_polls(&self, more: usize) {
        let wanted = self.polls() + more;
        eventually("the tag is polled", async || {
            (self.polls() >= wanted).then_some(()).ok_or("not yet")
        })
        .await;
    }
}

#[tokio::test]
async fn a_newer_base_is_reported_by_one_poll_for_all_pools_and_an_outage_changes_nothing() {
    let mut site = Site::start(&["--base-poll-interval=1s"]).await;
    let first = site.tagged_base_build().await;
    let tag = format!("{}/base:latest", site.registry.host());
    for name in ["infra", "edge"] {
        let repository = format!("{}/{name}", site.registry.host());
        Pool::create(&site, name, &tag, repository).await.first_build().await;
    }
    site.wait_update("worker", "UpToDate", &tag).await;
    site.wait_gauge("machinist_base_update_available", 0.0).await;

    let newer = site.release("2").await;
    for pool in ["worker", "infra", "edge"] {
        let config = site.wait_update(pool, "NewerBase", &newer).await;
        assert_eq!(condition(&config, UPDATE)["status"], "True");
    }
    site.wait_gauge("machinist_base_update_available", 1.0).await;
    site.assert_at_rest().await;

    // One poll cannot ask more than once a second, however slow the machine is.
    let (audit, began, requests) =
        (site.audit_from_now(), Instant::now(), site.registry.requests().len());
    site.wait_polls(4).await;
    let requests = site.registry.requests().split_off(requests);
    assert!(requests.len() as u64 <= began.elapsed().as_secs() + 2, "{requests:?}");
    assert!(requests.iter().all(|it| it.starts_with(POLL)), "{requests:?}");

    site.registry.process().kill();
    site.wait_gauge("machinist_base_check_failing", 1.0).await;
    site.machinist.restart().await;
    site.wait_gauge("machinist_base_check_failing", 1.0).await;
    site.wait_gauge("machinist_base_update_available", 1.0).await;
    site.registry.restart().await;
    site.wait_gauge("machinist_base_check_failing", 0.0).await;
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());
    assert_eq!(site.worker.wait_ready().await, first);

    site.worker.annotate("rebuild", "").await;
    site.worker.wait_ready_after(&first).await;
    site.wait_update("worker", "UpToDate", &newer).await;

    site.registry.delete("base:latest").await;
    let config = site.wait_update("worker", "BaseCheckFailed", &tag).await;
    assert_eq!(condition(&config, UPDATE)["status"], "Unknown");
    assert_eq!(condition(&config, "Ready")["status"], "True");
}

#[tokio::test]
async fn a_followed_base_is_adopted_once_it_is_old_enough_and_a_restart_keeps_its_age() {
    let mut site = Site::start(&[]).await;
    site.worker.set_policy(follow("1s", "1h")).await;
    let first = site.tagged_base_build().await;
    let mut digests = Vec::new();
    for version in ["2", "3", "4"] {
        digests.push(site.release(version).await);
        site.wait_update("worker", "WaitingForMinimumAge", digests.last().unwrap()).await;
    }
    site.wait_gauge("machinist_base_update_waiting", 1.0).await;
    site.assert_at_rest().await;
    assert_eq!(site.worker.wait_ready().await, first);

    // While the manager is down, 2 and 3 reach their age, and the registry drops 3.
    site.machinist.kill();
    let key = "machinist/newer-bases";
    let stored = text(&site.worker.config().await["metadata"]["annotations"][key]);
    let mut stored: Value = serde_json::from_str(&stored).unwrap();
    for position in [0, 1] {
        assert_eq!(stored["digests"][position]["digest"], digests[position]);
        stored["digests"][position]["firstSeen"] = json!("2020-01-01T00:00:00Z");
    }
    let annotations = json!({key: stored.to_string()});
    site.patch(CONFIG, "worker", json!({"metadata": {"annotations": annotations}})).await;
    site.registry.delete(&format!("base@{}", digests[1])).await;
    site.machinist.restart().await;

    let second = site.worker.wait_ready_after(&first).await;
    assert_eq!(second.name, format!("{}-2", first.name));
    assert_eq!(site.file(&second.image, VERSION).await, "2");
    assert!(
        site.get_opt(BUILD, &first.name).await.is_some() && site.registry.has(&first.image).await
    );
    site.wait_event("worker", "BaseUpdated").await;
    let config = site.wait_update("worker", "WaitingForMinimumAge", &digests[2]).await;
    assert!(
        text(&config["metadata"]["annotations"][key]).contains(&stored["digests"][2].to_string())
    );

    site.worker.set_policy(follow("1s", "0s")).await;
    let third = site.worker.wait_ready_after(&second).await;
    assert_eq!(site.file(&third.image, VERSION).await, "4");
    site.wait_update("worker", "UpToDate", &digests[2]).await;

    // The end of the minimum age brings a poll of its own.
    site.worker.set_policy(follow("1s", "1h")).await;
    site.assert_at_rest().await;
    let released = Instant::now();
    let fifth = site.release("5").await;
    site.wait_update("worker", "WaitingForMinimumAge", &fifth).await;
    site.worker.set_policy(follow("1h", "3s")).await;
    let fourth = site.worker.wait_ready_after(&third).await;
    assert!(released.elapsed() >= Duration::from_secs(3));
    assert_eq!(site.file(&fourth.image, VERSION).await, "5");
}

#[tokio::test]
async fn a_running_job_ends_before_the_next_base_and_an_unusable_base_is_passed_over() {
    let site = Site::start(&[]).await;
    site.worker.set_policy(follow("1s", "0s")).await;
    let plain = site.tagged_base_build().await;
    site.worker.configure(steps("RUN make")).await;
    let job = site.job().await;

    site.patch_base().await;
    site.wait_update("worker", "Adopting", "").await;
    site.wait_polls(2).await;
    assert_eq!(site.job().await["metadata"]["uid"], job["metadata"]["uid"]);
    site.succeed(&job, &[("/made", "1")]).await;
    let next = site.job_after(&job).await;
    assert!(site.starting_image(&next).await.files.contains_key(PATCHED));
    let current = text(&site.worker.config().await["status"]["currentImagePullSpec"]);
    assert_eq!(site.file(&current, "/made").await, "1");
    site.succeed(&next, &[("/made", "2")]).await;
    let updated = site.worker.wait_ready_after(&plain).await;

    site.registry.push("base:latest", &Image::minimal_os().architecture("s390x")).await;
    let config = site.wait_update("worker", "BaseUnusable", "it has no image for linux/").await;
    assert_eq!(config["status"]["currentImagePullSpec"], updated.image);
    assert_eq!(condition(&config, "Ready")["status"], "True");
}
