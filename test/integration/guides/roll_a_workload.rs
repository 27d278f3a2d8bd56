use machinist_harness::{parse_yaml, repository_root};

use super::Reader;
use crate::manual;

const PAGE: &str = "guides/roll-a-workload.md";
const EXAMPLE: &str = "manifests/examples/roll-a-workload.yaml";

#[tokio::test]
async fn the_deployment_rolls_for_the_service_and_for_the_secret() {
    let example = std::fs::read_to_string(repository_root().join(EXAMPLE)).unwrap();
    for block in manual::page(PAGE).split("```yaml\n").skip(1) {
        let shown = parse_yaml(block.split_once("```").unwrap().0).remove(0);
        assert!(parse_yaml(&example).contains(&shown), "the example lacks {shown}");
    }
    let reader = Reader::start(&[]).await;
    reader.write(EXAMPLE, &example);
    reader.follow(PAGE, "## Try it").await;
}
