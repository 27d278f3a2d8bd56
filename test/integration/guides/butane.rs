use super::Reader;

#[tokio::test]
async fn a_butane_file_and_its_tree_reach_the_image() {
    let reader = Reader::after_walkthrough().await;
    reader.follow("guides/butane.md", "## Keep files as files").await;
    let image = reader.wait_image(|image| image.files.contains_key("/etc/motd")).await;
    assert_eq!(image.text("/etc/motd"), "This node is tuned.\n");
    assert_eq!(
        image.text("/etc/sysctl.d/80-watches.conf"),
        "fs.inotify.max_user_watches = 90000\n"
    );
}
