//! Following and pins, in a pool that verifies its base and signs its images.

use machinist_harness::{Entry, Image, condition};

use super::verifiers::Cosign;
use super::*;
use crate::build::pool::{CONFIG, text};
use crate::build::site::{PATCHED, Site};

async fn wait_reason(site: &Site, kind: &str, type_: &str, reason: &str) -> Value {
    let has_reason = |object: &Value| {
        let condition = condition(object, type_);
        condition["reason"] == reason
            && condition["observedGeneration"] == object["metadata"]["generation"]
    };
    site.wait_for(kind, "worker", has_reason).await
}

#[tokio::test]
async fn only_a_signed_base_is_followed_and_only_a_trusted_image_is_pinned() {
    let (mut site, key) = tokio::join!(Site::start(&[]), Key::encrypted());
    key.sign(Cosign::V2, &site.base).await;
    let base = json!({"follow": {"interval": "1s"}, "publicKeys": [key.public()]});
    site.apply(policy(json!({"base": base}))).await;
    let first = site.tagged_base_build().await;
    let recorded = |config: &Value| config["metadata"]["annotations"]["machinist/base"].clone();
    let before = recorded(&site.worker.config().await);

    let image = Image::minimal_os().layer(&[Entry::file(PATCHED, "")]);
    let unsigned = site.registry.push("base:latest", &image).await;
    let config = wait_reason(&site, CONFIG, "BaseUpdateAvailable", "BaseUnverified").await;
    assert!(text(&condition(&config, "BaseUpdateAvailable")["message"]).contains(&unsigned));
    let edited = site.worker.edit(&first, "two").await;
    assert!(!site.registry.pull(&edited.image).await.files.contains_key(PATCHED));
    assert_eq!(recorded(&site.worker.config().await), before);

    key.sign(Cosign::V2, &unsigned).await;
    // A restart saves the wait for the next try.
    site.machinist.restart().await;
    let followed = site.worker.wait_ready_after(&edited).await;
    assert!(site.registry.pull(&followed.image).await.files.contains_key(PATCHED));

    // The signing Secret is missing. That stops builds, but not the way back.
    let signing = json!({"secretName": "os-signing", "trust": true});
    let pin =
        async |image: &str| site.apply(policy(json!({"signing": signing, "pin": image}))).await;
    pin(&first.image).await;
    wait_reason(&site, POLICY, "Pinned", "NoFollower").await;
    pin(&site.base).await;
    wait_reason(&site, POLICY, "Pinned", "SecretMissing").await;
    set_secret(&site, &[("os.key", &Key::plain().private())]).await;
    wait_reason(&site, POLICY, "Pinned", "PinUnverified").await;

    // A pin gets no signature for an image that somebody else has pushed to the repository.
    let strangers = site.registry.push("os:other", &Image::minimal_os()).await;
    pin(&strangers).await;
    wait_reason(&site, POLICY, "Pinned", "PinUnverified").await;
    let untrusted = json!({"signing": {"secretName": "os-signing", "trust": false}});
    site.patch(POLICY, "worker", json!({"spec": untrusted})).await;
    wait_reason(&site, POLICY, "Pinned", "NoFollower").await;
    assert!(!site.registry.has(&signatures_of(&strangers)).await);

    site.wait_for(CONFIG, "worker", |it| {
        it["metadata"]["annotations"]["machinist/signed-with"].is_string()
    })
    .await;
    let ask = async |args: &[&str]| {
        let mut command = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
        command.args(args).args(["-o", "json", "-n", site.namespace()]);
        command.env("KUBECONFIG", site.kubeconfig());
        serde_json::from_str::<Value>(&run(command).await.unwrap()).unwrap()
    };
    let history =
        ask(&["history", "--pool=worker", "--insecure-registry", site.registry.host()]).await;
    for (image, is_signed) in [(&first.image, true), (&strangers, false)] {
        let mut rows = history["images"].as_array().unwrap().iter();
        assert_eq!(rows.find(|row| row["image"] == *image).unwrap()["signed"], is_signed);
    }
    let status = ask(&["status", "--controllers=build"]).await;
    assert!(status["pools"][0]["warnings"].to_string().contains("no BootcNodePool"), "{status:#}");
}
