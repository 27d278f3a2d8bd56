use super::Reader;
use super::reader::WALKTHROUGH;

const PAGE: &str = "guides/check-a-pull-request.md";

#[tokio::test]
async fn a_mistake_is_found_and_the_fixed_change_is_shown() {
    let reader = Reader::start(&[]).await;
    reader.follow(WALKTHROUGH, "## Write the configuration").await;
    reader.follow(PAGE, "## Check the files").await;
    reader.follow(PAGE, "## Show the change").await;
}
