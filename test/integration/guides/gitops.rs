//! test/conformance/build/bootc.rs tests the page's settings for Flux and Argo CD.

use super::Reader;

#[tokio::test]
async fn a_pipeline_applies_the_folder_and_every_object_becomes_ready() {
    let reader = Reader::after_walkthrough().await;
    reader.run("sed -i s/pool.ntp.org/git.example.com/ config/50-chrony.yaml").await;
    reader.follow("guides/gitops.md", "## Wait for a change").await;
    reader.wait_image(|image| image.text("/etc/chrony.conf").contains("git.example.com")).await;
}
