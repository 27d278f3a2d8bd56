use machinist_harness::{PulledImage, free_port};

use super::Reader;

const PAGE: &str = "guides/sign-images.md";

fn policy(image: &PulledImage) -> &str {
    const POLICY: &str = "/etc/containers/policy.json";
    if image.files.contains_key(POLICY) { image.text(POLICY) } else { "" }
}

#[tokio::test]
async fn images_are_signed_and_the_key_is_replaced() {
    let reader = Reader::after_walkthrough().await;
    // cosign must reach nothing but the test's registry.
    let closed = format!("http://127.0.0.1:{}", free_port());
    let confined = format!("TUF_MIRROR={closed} HTTP_PROXY={closed} HTTPS_PROXY={closed}");
    reader.run(&format!("COSIGN_PASSWORD=word; cosign() {{ {confined} cosign3 \"$@\"; }}")).await;

    reader.follow(PAGE, "## Switch signing on").await;
    let first = reader.wait_image(|image| policy(image).contains(r#""keyData""#)).await;
    reader.follow(PAGE, "## Check an image").await;
    reader.follow(PAGE, "## Add a new key").await;
    reader.wait_image(|image| policy(image).contains(r#""keyDatas""#)).await;
    reader.follow(PAGE, "## Remove the old key").await;
    let last = reader.wait_image(|image| policy(image).contains(r#""keyData""#)).await;
    assert_ne!(policy(&last), policy(&first));
    reader.run(r#"cosign verify --key new.pub --insecure-ignore-tlog "$image""#).await;
}
