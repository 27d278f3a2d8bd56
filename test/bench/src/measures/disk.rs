//! The disk that a Job uses on a real node, for a base shaped like fedora-bootc.

use std::path::{Path, PathBuf};
use std::process::Command;

use machinist_harness::{Machinist, Node, condition, output, scratch_dir};
use serde_json::json;

use crate::bootc_base::BootcBase;
use crate::figures::Figures;
use crate::{Bench, objects};

/// The base has no shell, so the step is a copy.
const STEPS: &str = "FROM configs AS final\nCOPY --from=configs /etc/passwd /usr/share/copy\n";

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let node = Node::lease().await;
    let (registry, builder) = (node.registry(), node.os_image().await);
    let base = BootcBase::push(registry, &bench.bases.folder, 1).await;
    let unpacked = scratch_dir();
    for layer in &base.first_architecture {
        output(Command::new("tar").arg("-xzf").arg(layer).current_dir(unpacked.path()));
    }
    figures.add("disk.base", disk_use(&[unpacked.path()]));

    // The node pulls the builder's image first, so that it is not counted.
    node.create(super::job::job("warm-up", &builder, "true")).await;
    node.wait_condition("Job", "warm-up", "Complete", "True").await;
    let state = PathBuf::from(std::env::var_os("MACHINIST_NODE").unwrap());
    // The pods' volumes, and the containers' writable layers.
    let folders = [&*state.join("host/var/lib/kubelet/pods"), &*state.join("containerd")];
    let before = disk_use(&folders);

    let launcher = Machinist::launcher(&bench.binary, &node).args(&[
        "--controllers=render,build",
        &format!("--base-image={}", base.reference),
        &format!("--builder-image={builder}"),
        &format!("--insecure-registry={}", registry.host()),
    ]);
    let _manager = launcher.start().await;
    node.create(objects::registry_secret()).await;
    node.create(objects::machine_config("worker", 0, 64)).await;
    node.create(objects::pool("worker")).await;
    let mut config = objects::os_config("worker", registry.host());
    config["spec"]["containerFile"] = json!([{"content": STEPS}]);
    node.create(config).await;

    let mut peak = before;
    loop {
        peak = peak.max(disk_use(&folders));
        let config = node.get("MachineOSConfig", "worker").await;
        assert_ne!(condition(&config, "Stalled")["status"], "True", "{config:#}");
        if objects::image_of(&config).is_some() {
            return figures.add("disk.job", peak - before);
        }
    }
}

/// In bytes. `du` fails if a file vanishes under it, but still prints the total.
fn disk_use(folders: &[&Path]) -> f64 {
    let mut du = Command::new("du");
    du.args(["--summarize", "--total", "--one-file-system", "--block-size=1"]).args(folders);
    let text = String::from_utf8(du.output().unwrap().stdout).unwrap();
    text.split_whitespace().nth_back(1).and_then(|total| total.parse().ok()).expect(&text)
}
