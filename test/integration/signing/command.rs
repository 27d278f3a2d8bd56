//! `machinist build --sign-key`.

use machinist_harness::{Image, Registry};

use super::verifiers::{Cosign, Host};
use super::*;
use crate::registry::front::{Act, Front};

/// The outcomes of skopeo, cosign 2 and cosign 3.
async fn verdicts(key: &Key, image: &str) -> [Result<String, String>; 3] {
    let host = Host::trusting(key);
    tokio::join!(host.pull(image), key.verify(Cosign::V2, image), key.verify(Cosign::V3, image))
        .into()
}

#[tokio::test]
async fn each_verifier_refuses_an_unsigned_image_a_wrong_key_and_an_altered_image() {
    let (registry, key) = tokio::join!(Registry::start(), Key::encrypted());
    let images = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
    let base = registry.push_index("base:1", &images).await;
    let tag = format!("{}/os:1", registry.host());
    let assert_refusals = async |key: &Key, image: &str, causes: [&str; 3]| {
        for (verdict, cause) in verdicts(key, image).await.into_iter().zip(causes) {
            assert_refused(verdict, cause);
        }
    };

    let image = build(&base, &tag, "s3cret", json!({}), &[]).await.unwrap();
    let unsigned = ["no signature exists", "no signatures found", "no signatures found"];
    assert_refusals(&key, &image, unsigned).await;

    assert_eq!(build(&base, &tag, "s3cret", json!({}), &[&key]).await.unwrap(), image);
    for verdict in verdicts(&key, &image).await {
        verdict.unwrap();
    }
    Host::trusting(&key).pull(&tag).await.unwrap();
    let invalid = ["signature verification failed", "invalid signature", "no matching"];
    assert_refusals(&Key::plain(), &image, invalid).await;

    let provenance = key.provenance(&image).await;
    let dependencies = &provenance["buildDefinition"]["resolvedDependencies"];
    assert_eq!(dependencies[0]["digest"]["sha256"], base.rsplit(':').next().unwrap());
    assert_eq!(dependencies[1]["name"], "MachineConfig/50-motd");
    assert!(!provenance.to_string().contains("s3cret"), "{provenance}");

    // Another image takes over the tag, with copies of the first one's signatures.
    let altered = build(&base, &tag, "altered", json!({}), &[]).await.unwrap();
    let with_parts = async |image: &str| {
        let (_, index) = registry.manifest(image).await.unwrap();
        let parts = index["manifests"].as_array().unwrap().iter();
        let parts = parts.map(|part| format!("os@{}", part["digest"].as_str().unwrap()));
        Vec::from_iter(parts.chain([image.to_owned()]))
    };
    for (from, to) in with_parts(&image).await.iter().zip(with_parts(&altered).await) {
        let (_, signatures) = registry.manifest(&signatures_of(from)).await.unwrap();
        registry.push_manifest(&signatures_of(&to), &signatures).await;
    }
    assert_refusals(
        &key,
        &tag,
        ["does not match", "invalid or missing digest", "invalid or missing digest"],
    )
    .await;
}

#[tokio::test]
async fn signing_keeps_other_writers_entries_and_writes_nothing_twice() {
    let (registry, theirs) = tokio::join!(Registry::start(), Key::encrypted());
    let (front, ours) = (Front::before(registry.host()).await, Key::plain());
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let tag = format!("{}/os:1", front.host);
    let image = build(&base, &tag, "one", json!({}), &[]).await.unwrap();
    theirs.sign(Cosign::V2, &image).await;
    theirs.sign(Cosign::V3, &image).await;

    // To the writer this looks as if another had put the earlier manifest back at once.
    front.on("PUT", ".sig", 1, || Act::status(201));
    build(&base, &tag, "one", json!({}), &[&ours]).await.unwrap();
    for key in [&ours, &theirs] {
        for version in [Cosign::V2, Cosign::V3] {
            key.verify(version, &image).await.unwrap();
        }
    }
    front.take();
    build(&base, &tag, "one", json!({}), &[&ours]).await.unwrap();
    assert_eq!(front.count("PUT", "manifests/sha256-"), 0);
    assert_eq!(front.count("GET", "/os/manifests/1"), 1);

    front.on("PUT", ".sig", usize::MAX, || Act::status(403));
    assert_refused(build(&base, &tag, "two", json!({}), &[&ours]).await, "signing ");

    // Some registries take a signature only once they have its image.
    front.on("PUT", ".sig", 1, || Act::status(404));
    let later = build(&base, &tag, "four", json!({}), &[&ours]).await.unwrap();
    Host::trusting(&ours).pull(&later).await.unwrap();

    // A registry that lists referrers itself gets no tag for them.
    front.on("GET", "/referrers/", usize::MAX, || Act::answer(200, &[], r#"{"manifests": []}"#));
    front.take();
    let image = build(&base, &tag, "three", json!({}), &[&ours]).await.unwrap();
    let has_subject = |body: &[u8]| String::from_utf8_lossy(body).contains(r#""subject""#);
    assert!(front.take().iter().any(|it| it.is("PUT", "/manifests/") && has_subject(&it.body)));
    assert!(
        !registry
            .has(
                signatures_of(&image.replace(&front.host, registry.host()))
                    .trim_end_matches(".sig")
            )
            .await
    );
}

#[tokio::test]
async fn a_policy_that_asks_for_trust_needs_a_usable_key() {
    let (registry, mut key) = tokio::join!(Registry::start(), Key::encrypted());
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let tag = format!("{}/os:1", registry.host());
    let trust = || json!({"signing": {"secretName": "os-signing", "trust": true}});
    assert_refused(build(&base, &tag, "one", trust(), &[]).await, "give --sign-key");
    key.password = "wrong";
    assert_refused(build(&base, &tag, "one", trust(), &[&key]).await, "set COSIGN_PASSWORD");
    assert_eq!(registry.tags("os").await, [""; 0]);

    let (a, b) = (Key::plain(), Key::plain());
    let image = build(&base, &tag, "one", trust(), &[&a, &b]).await.unwrap();
    assert_eq!(build(&base, &tag, "one", trust(), &[&b, &a]).await.unwrap(), image);
    let host = Host::running(&registry.pull(&image).await);
    host.pull(&build(&base, &tag, "two", json!({}), &[&b]).await.unwrap()).await.unwrap();
    let unsigned = build(&base, &tag, "three", json!({}), &[]).await.unwrap();
    assert_refused(host.pull(&unsigned).await, "no signature exists");
}
