//! `base.publicKeys`.

use machinist_harness::{Entry, Image, Registry};

use super::verifiers::Cosign;
use super::*;
use crate::build::pool::BUILD;
use crate::build::site::{PATCHED, Site};
use crate::registry::front::{Act, Front, Seen};

fn verifying(keys: &[&Key]) -> Value {
    json!({"base": {"publicKeys": Vec::from_iter(keys.iter().map(|key| key.public()))}})
}

#[tokio::test]
async fn the_command_takes_either_format_and_reads_no_layer_of_a_base_that_fails() {
    let (registry, key) = tokio::join!(Registry::start(), Key::encrypted());
    let (other, tag) = (Key::plain(), format!("{}/os:1", registry.host()));
    let push = async |name: &str| {
        let image = Image::minimal_os().layer(&[Entry::file("/name", name)]);
        registry.push(&format!("base:{name}"), &image).await
    };
    let (old, new, unsigned) = (push("old").await, push("new").await, push("unsigned").await);
    tokio::join!(key.sign(Cosign::V2, &old), key.sign(Cosign::V3, &new));
    let altered = push("altered").await;
    let (_, signatures) = registry.manifest(&signatures_of(&old)).await.unwrap();
    registry.push_manifest(&signatures_of(&altered), &signatures).await;
    let attested = format!("{}/base:attested", registry.host());
    let attested = build(&unsigned, &attested, "", json!({}), &[&other]).await.unwrap();
    registry.delete(&signatures_of(&attested)).await;

    let (_, manifest) = registry.manifest(&old).await.unwrap();
    let (shared_layer, before) =
        (manifest["layers"][0]["digest"].as_str().unwrap(), registry.requests().len());
    for (base, key, cause) in [
        (&unsigned, &key, "it has no signature"),
        (&old, &other, "none of the public keys has signed it"),
        (&new, &other, "none of the public keys has signed it"),
        (&altered, &key, "none of the public keys has signed it"),
        (&attested, &other, "none of the public keys has signed it"),
    ] {
        assert_refused(build(base, &tag, "", verifying(&[key]), &[]).await, cause);
    }
    let requests = registry.requests().split_off(before);
    assert!(!requests.iter().any(|it| it.contains(shared_layer) || it.contains("/v2/os/")));
    let malformed = json!({"base": {"publicKeys": ["cosign.pub"]}});
    assert_refused(build(&old, &tag, "", malformed, &[]).await, "spec.base.publicKeys[0]");

    // This stands in for a registry that lists referrers itself, and has no tag for them.
    let front = Front::before(registry.host()).await;
    front.rule(|seen| match seen.target.replace("/referrers/sha256:", "/manifests/sha256-") {
        target if target != seen.target => Act::PassAs(Seen { target, ..seen.clone() }),
        target if target.contains("/manifests/sha256-") => Act::status(404),
        _ => Act::Pass,
    });
    let listed = new.replace(registry.host(), &front.host);
    for base in [format!("{}/base:old", registry.host()), new, listed] {
        build(&base, &tag, "", verifying(&[&other, &key]), &[]).await.unwrap();
    }
}

#[tokio::test]
async fn the_controller_never_builds_on_a_base_that_fails() {
    let (mut site, key) = tokio::join!(Site::start(&[]), Key::encrypted());
    let first = site.tagged_base_build().await;
    let assert_unmoved = async |site: &Site, builds: usize, image: &str| {
        let message = site.worker.wait_reason("BaseUnverified").await;
        assert!(message.contains("/base@sha256:"), "{message}");
        assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], image);
        assert_eq!(site.list(BUILD).await.len(), builds);
    };

    site.apply(policy(verifying(&[&key]))).await;
    site.worker.wait_reason("BaseUnverified").await;
    site.worker.set_motd("two").await;
    site.assert_at_rest().await;
    assert_unmoved(&site, 1, &first.image).await;
    key.sign(Cosign::V2, &site.base).await;
    // A restart saves the wait for the next try.
    site.machinist.restart().await;
    let second = site.worker.wait_ready_after(&first).await;

    // What was verified once needs no upstream.
    site.registry.delete(&signatures_of(&site.base)).await;
    site.machinist.restart().await;
    let third = site.worker.edit(&second, "three").await;

    site.patch_base().await;
    site.worker.annotate("rebuild", "").await;
    assert_unmoved(&site, 3, &third.image).await;
    let mended = Image::minimal_os().layer(&[Entry::file(PATCHED, "signed")]);
    key.sign(Cosign::V3, &site.registry.push("base:next", &mended).await).await;
    site.registry.push("base:latest", &mended).await;
    site.machinist.restart().await;
    let rebuilt = site.worker.wait_ready_after(&third).await;
    assert_eq!(site.file(&rebuilt.image, PATCHED).await, "signed");
}
