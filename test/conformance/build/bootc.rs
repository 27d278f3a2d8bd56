//! The hand-over to BootcNodePools, on bootc-operator's CRD.

use std::time::{Duration, Instant};

use machinist_harness::{Crds, consistently, eventually};
use serde_json::{Value, json};

use super::conformance_path;
use super::pool::{POOL, steps, text};
use super::site::Site;

const BOOTC: &str = "BootcNodePool";
const SETTLING_TIME: Duration = Duration::from_secs(5);

fn spec(image: &str) -> Value {
    json!({"image": {"ref": image}, "nodeSelector": {"matchLabels": {"a": "b"}}, "rollout": {"maxUnavailable": 2}})
}

/// A site whose manager was running before the CRD came, with one BootcNodePool that follows.
async fn site() -> Site {
    let site = Site::start(&[]).await;
    site.install_crds(&Crds::Folder(conformance_path("crds/bootc")).load()).await;
    for (name, annotations) in
        [("follower", json!({"machinist/follows": "worker"})), ("other", json!({}))]
    {
        let metadata = json!({"name": name, "annotations": annotations});
        let api_version = "node.bootc.dev/v1alpha1";
        site.create(json!({"apiVersion": api_version, "kind": BOOTC, "metadata": metadata, "spec": spec("old")})).await;
    }
    site
}

async fn wait_follows(site: &Site, image: &str) {
    site.wait_for(BOOTC, "follower", |pool| pool["spec"] == spec(image)).await;
}

async fn assert_stays(site: &Site, image: &str) {
    consistently(
        SETTLING_TIME + Duration::from_secs(2),
        "the follower keeps its image",
        async || {
            let actual = site.get(BOOTC, "follower").await["spec"].clone();
            if actual == spec(image) { Ok(()) } else { Err(actual) }
        },
    )
    .await;
}

#[tokio::test]
async fn only_the_image_follows_and_only_once_it_has_settled() {
    let site = site().await;
    let start = Instant::now();
    let built = site.worker.first_build().await;
    wait_follows(&site, &built.image).await;
    assert!(start.elapsed() >= SETTLING_TIME);
    assert_eq!(site.get(BOOTC, "other").await["spec"], spec("old"));
    site.assert_at_rest().await;

    site.worker.configure(steps("INVALID")).await;
    site.worker.wait_reason("BuildFailed").await;
    assert_stays(&site, &built.image).await;
}

#[tokio::test]
async fn a_paused_pool_holds_the_follower_back() {
    let site = site().await;
    let first = site.worker.first_build().await;
    wait_follows(&site, &first.image).await;
    site.patch(POOL, "worker", json!({"spec": {"paused": true}})).await;
    let second = site.worker.edit(&first, "two").await;
    assert_stays(&site, &first.image).await;

    site.patch(POOL, "worker", json!({"spec": {"paused": false}})).await;
    wait_follows(&site, &second.image).await;
}

#[tokio::test]
async fn half_of_a_change_is_never_handed_over() {
    let site = site().await;
    let first = site.worker.first_build().await;
    wait_follows(&site, &first.image).await;

    // The second half is invalid.
    let half = site.worker.edit(&first, "deny-all").await;
    site.worker.machine_config("allow", json!({"extensions": ["unknown"]})).await;
    assert_stays(&site, &first.image).await;
    // The second half is slow to build.
    site.worker.machine_config("allow", json!({"extensions": ["sysstat"]})).await;
    let job = site.job().await;
    assert_stays(&site, &first.image).await;

    site.succeed(&job, &[("/made", "")]).await;
    wait_follows(&site, &site.worker.wait_ready_after(&half).await.image).await;
}

#[tokio::test]
async fn an_image_is_handed_over_only_once_the_registry_has_confirmed_it() {
    let mut site = site().await;
    let built = site.worker.first_build().await;
    site.patch(POOL, "worker", json!({"spec": {"paused": true}})).await;
    site.registry.delete(&built.image).await;
    site.registry.process().kill();
    site.patch(POOL, "worker", json!({"spec": {"paused": false}})).await;
    site.wait_event("follower", "ImageNotConfirmed").await;
    assert_eq!(site.get(BOOTC, "follower").await["spec"], spec("old"));

    site.registry.restart().await;
    wait_follows(&site, &built.image).await;
    assert!(site.registry.has(&built.image).await);
}

#[tokio::test]
async fn a_missing_config_and_a_refused_hand_over_are_reported_on_the_follower() {
    let site = site().await;
    site.wait_event("follower", "MachineOSConfigMissing").await;
    site.apply_yaml(
        r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [node.bootc.dev], apiVersions: ["*"], operations: [UPDATE], resources: [bootcnodepools]}]
  validations: [{expression: "false", message: not this week}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"#,
    )
    .await;
    eventually("the policy is in force", async || {
        let outcome = site.try_patch(BOOTC, "other", json!({"spec": spec("new")})).await;
        outcome.err().ok_or("not yet")
    })
    .await;

    let built = site.worker.first_build().await;
    let event = site.wait_event("follower", "HandOverRefused").await;
    assert!(text(&event["message"]).contains("not this week"), "{event}");
    site.delete("ValidatingAdmissionPolicyBinding", "freeze").await;
    wait_follows(&site, &built.image).await;
}

/// Flux's `spec.ignore` and Argo CD's `RespectIgnoreDifferences` both copy the live value into
/// what they apply.
#[tokio::test]
async fn a_pool_in_git_keeps_its_image_if_the_tool_ignores_that_field() {
    let site = site().await;
    let manual =
        std::fs::read_to_string(machinist_harness::repository_root().join("docs/guides/gitops.md"))
            .unwrap();
    let block = |text: &str| {
        let blocks = manual.split("```yaml\n").filter_map(|rest| rest.split("```").next());
        machinist_harness::parse_yaml(blocks.skip(1).find(|block| block.contains(text)).unwrap())
            .remove(0)
    };
    let mut in_git = block("machinist/follows");
    let ignored = text(&block("ignore:")["spec"]["ignore"][0]["paths"][0]);
    assert_eq!(
        block("ignoreDifferences:")["spec"]["ignoreDifferences"][0]["jsonPointers"][0],
        ignored
    );
    site.apply(in_git.clone()).await;
    let built = site.worker.first_build().await;
    let handed_over = async || {
        site.wait_for(BOOTC, "worker", |pool| pool["spec"]["image"]["ref"] == built.image).await
    };
    handed_over().await;

    // Without the setting, each sync takes the image away until machinist puts it back.
    assert_eq!(site.apply(in_git.clone()).await["spec"], in_git["spec"]);
    let live = handed_over().await;

    *in_git.pointer_mut(&ignored).unwrap() = live.pointer(&ignored).unwrap().clone();
    in_git["spec"]["rollout"] = json!({"maxUnavailable": 3});
    let synced = site.apply(in_git).await;
    assert_eq!(synced["spec"]["image"]["ref"], built.image);
    site.assert_at_rest().await;
    assert_eq!(site.get(BOOTC, "worker").await["spec"], synced["spec"]);
}
