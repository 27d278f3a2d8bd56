use machinist_harness::{Entry, Image, Registry};

use super::Reader;

const PAGE: &str = "guides/disconnected.md";

#[tokio::test]
async fn the_base_comes_from_the_mirror_once_its_own_registry_is_gone() {
    let (mut reader, upstream) = tokio::join!(Reader::after_walkthrough(), Registry::start());
    let base = Image::minimal_os().layer(&[Entry::file("/usr/from-upstream", "")]);
    upstream.push("fedora/fedora-bootc:42", &base).await;
    reader.stand_in("quay.io", upstream.host());
    reader.follow(PAGE, "## Copy the base image").await;
    drop(upstream);

    reader.follow(PAGE, "## Point the pool at the mirror").await;
    let image = reader.wait_image(|image| image.files.contains_key("/usr/from-upstream")).await;
    assert!(image.files.contains_key("/etc/containers/registries.conf.d/50-mirror.conf"));
}
