use machinist_harness::{Entry, Image, condition};

use super::Reader;
use super::reader::WALKTHROUGH;

const PAGE: &str = "guides/base-updates.md";

#[tokio::test]
async fn an_update_is_shown_and_taken_and_the_next_waits_for_its_age() {
    let reader = Reader::start(&["--base-poll-interval=1s"]).await;
    reader.follow(WALKTHROUGH, "## Write the configuration").await;
    reader.follow(WALKTHROUGH, "## Build the first image").await;
    let release = async |path: &str| {
        let unit = "/usr/lib/systemd/system/chronyd.service";
        let files =
            [Entry::file(unit, "[Install]\nWantedBy=multi-user.target\n"), Entry::file(path, "")];
        reader.registry.push("os/base:1", &Image::minimal_os().layer(&files)).await;
    };
    let wait_reason = async |reason: &str| {
        let has_it = |config: &_| condition(config, "BaseUpdateAvailable")["reason"] == reason;
        reader.cluster.wait_for("MachineOSConfig", "worker", has_it).await;
    };

    release("/usr/first").await;
    wait_reason("NewerBase").await;
    reader.follow(PAGE, "## See that there is an update").await;
    reader.follow(PAGE, "## Take it once").await;
    reader.wait_image(|image| image.files.contains_key("/usr/first")).await;

    release("/usr/second").await;
    wait_reason("NewerBase").await;
    reader.follow(PAGE, "## Take every update").await;
    wait_reason("WaitingForMinimumAge").await;
}
