//! Images for some of a base's architectures.

use machinist_harness::Registry;

use super::*;

#[tokio::test]
async fn an_earlier_image_stands_in_for_the_base_only_if_it_has_what_is_wanted() {
    let registry = Registry::start().await;
    let host = registry.host();
    let images = ["amd64", "arm64", "s390x"].map(|name| Image::minimal_os().architecture(name));
    let base = registry.push_index("base:1", &images).await;
    let base = Remote::new(base.parse().unwrap(), Credentials::default());
    let built = async |wanted: &[&str], copy: Option<&str>, tag: &str| {
        let client = (client(&[host])
            .with_architectures(wanted.iter().map(|it| it.to_string()).collect()))
        .with_base_copies(copy.iter().map(|it| remote(host, it)).collect());
        let built = build(&client, &motd("x"), &base, &remote(host, tag)).await?;
        let (_, index) = registry.manifest(tag).await.unwrap();
        let entries = index["manifests"].as_array().unwrap().iter();
        let names = entries.map(|it| it["platform"]["architecture"].as_str().unwrap());
        Ok::<_, Error>((Vec::from_iter(names).join(" "), built.digest))
    };
    let two = built(&["s390x", "arm64"], None, "os:two").await.unwrap();
    assert_eq!(two.0, "arm64 s390x");
    let one = built(&["arm64"], None, "os:one").await.unwrap();
    let all = built(&[], Some("os:two"), "os:all").await.unwrap();
    assert_eq!(all.0, "amd64 arm64 s390x");
    assert_eq!(built(&["arm64", "s390x"], Some("os:one"), "os:x").await.unwrap(), two);
    let absent = built(&["arm64", "riscv64"], Some("os:all"), "os:x").await;
    assert_fails(absent, ErrorKind::Invalid, "it has no image for linux/riscv64");

    registry.delete("base:1").await;
    assert_eq!(built(&["arm64"], Some("os:two"), "os:x").await.unwrap(), one);
    assert_eq!(built(&["arm64", "s390x"], Some("os:all"), "os:x").await.unwrap(), two);
    assert_fails(built(&[], Some("os:two"), "os:x").await, ErrorKind::NotFound, "base@");
}
