use super::Reader;
use super::reader::WALKTHROUGH;

#[tokio::test]
async fn a_machine_config_reaches_a_node_pool_and_each_image_is_tagged_by_its_build() {
    let reader = Reader::after_walkthrough().await;
    reader.follow("guides/troubleshooting.md", "# Troubleshooting").await;
    reader.follow(WALKTHROUGH, "## Preview a change").await;
    let image =
        reader.wait_image(|it| it.text("/etc/chrony.conf").contains("ntp.example.com")).await;
    assert!(
        image.files.contains_key("/etc/systemd/system/multi-user.target.wants/chronyd.service")
    );

    reader.install_node_pool_crd().await;
    reader.follow(WALKTHROUGH, "## Hand the image to the nodes").await;
    let current = format!("{}/os/worker@{}", reader.registry.host(), image.digest);
    let is_current = |pool: &serde_json::Value| pool["spec"]["image"]["ref"] == current;
    reader.cluster.wait_for("BootcNodePool", "worker", is_current).await;

    let builds = reader.cluster.list("MachineOSBuild").await;
    let mut tags = reader.registry.tags("os/worker").await;
    tags.sort();
    assert_eq!(tags, builds.iter().map(crate::build::pool::name).collect::<Vec<_>>());
}
