use serde_json::Value;

use super::Reader;
use super::reader::WALKTHROUGH;

const GO_BACK: &str = "guides/go-back.md";

#[tokio::test]
async fn an_image_is_promoted_and_a_pool_goes_back_and_forward_again() {
    let reader = Reader::after_walkthrough().await;
    let wait_given = async |digest: &str| {
        let has_it = |pool: &Value| pool["spec"]["image"]["ref"].to_string().contains(digest);
        reader.cluster.wait_for("BootcNodePool", "worker", has_it).await;
    };
    reader.install_node_pool_crd().await;
    reader.follow(WALKTHROUGH, "## Hand the image to the nodes").await;
    let first = reader.wait_image(|_| true).await.digest;
    let copy = "sed '/role:/!s/worker/production/' config/$file.yaml | kubectl apply -f -";
    reader.run(&format!("for file in pool image; do {copy}; done")).await;
    reader.follow("guides/promote.md", "## Pin production to staging's image").await;
    let policy = reader.cluster.get("MachineOSPolicy", "production").await;
    assert!(policy["spec"]["pin"].to_string().contains(&first), "{policy}");
    wait_given(&first).await;

    reader
        .run("sed -i s/pool.ntp.org/bad.example/ config/50-chrony.yaml; kubectl apply -f config")
        .await;
    let second = reader.wait_image(|image| image.digest != first).await.digest;
    wait_given(&second).await;
    reader.follow(GO_BACK, "## Find the image").await;
    reader.follow(GO_BACK, "## Pin it").await;
    wait_given(&first).await;
    reader.follow(GO_BACK, "## Remove the pin").await;
    wait_given(&second).await;
}
