use super::Reader;
use crate::resource_override::helpers::loopback_url;

const PAGE: &str = "guides/overcommit.md";

#[tokio::test]
async fn the_preview_and_the_pods_are_as_shown() {
    let reader = Reader::start(&["--controllers=resource-override", &loopback_url()]).await;
    reader.follow(PAGE, "## Preview a policy").await;
    reader.follow(PAGE, "## Switch it on").await;
}
