//! What the kernel, ostree and systemd make of the config layer.

use serde_json::{Value, json};

use crate::harness::{Host, Site, file, file_with};

const MOUNT_UNIT: &str = "[Mount]
What=/dev/disk/by-partlabel/scratch
Where=/var/scratch
[Install]
RequiredBy=local-fs.target
";
const FSTAB: &str = "LABEL=archive /var/archive xfs defaults 0 0\n";

fn spec_with_mounts(kernel_arguments: &str) -> Value {
    let replacing = json!({"overwrite": true});
    json!({
        "kernelArguments": [kernel_arguments],
        "config": {
            "storage": {
                "files": [
                    file_with("/etc/fstab", FSTAB, replacing.clone()),
                    file("/etc/polkit-1/rules.d/60-demo.rules", ""),
                    file_with("/etc/skel/.config", "a file", replacing),
                ],
            },
            "systemd": {"units": [
                {"name": "var-scratch.mount", "enabled": true, "contents": MOUNT_UNIT},
                {"name": "absent.service", "enabled": true},
            ]},
        },
    })
}

/// The numbers of 2 MiB and of 1 GiB pages, the default size in KiB, and the primary console.
async fn kernel_state(host: &mut Host) -> String {
    let script = "cd /sys/kernel/mm/hugepages
        echo $(cat hugepages-{2048,1048576}kB/nr_hugepages) \
            $(grep Hugepagesize /proc/meminfo | tr -dc 0-9) \
            $(grep -o '[^ ]*$' /sys/class/tty/console/active)";
    host.run(script).await
}

async fn assert_layer_applied(host: &mut Host) {
    host.assert_healthy().await;
    assert_eq!(host.read("/etc/skel/.config").await.as_deref(), Some("a file"));
    assert_eq!(host.stat("/etc/polkit-1/rules.d").await, "750 root:polkitd");
    // The boot tried both mounts, and went on without them.
    let journal = host.run("journalctl --boot --output cat").await;
    for path in ["/var/scratch", "/var/archive"] {
        let is_report = |line: &str| line.starts_with("Dependency failed") && line.contains(path);
        assert!(journal.lines().any(is_report), "{path}: {journal}");
    }
}

#[tokio::test]
async fn a_host_gets_what_the_layer_declares_after_an_install_and_updates() {
    // The guest has none of these disks.
    let site = Site::start_with(json!({"storage": {
        "disks": [{"device": "/dev/vdc", "partitions": [{"label": "scratch"}]}],
        "filesystems": [{"device": "/dev/vdd", "format": "xfs", "label": "archive"}],
    }}))
    .await;
    let build = async |arguments| site.build(spec_with_mounts(arguments)).await;
    let first =
        build("hugepagesz=2M hugepages=1 hugepagesz=1G hugepages=1 console=tty0 console=ttyS0")
            .await;
    let second =
        build("hugepagesz=2M hugepages=8 hugepagesz=1G hugepages=1 console=tty1 console=ttyS0")
            .await;
    let third =
        build("default_hugepagesz=1G hugepagesz=2M hugepages=0:4 console=ttyS0 console=tty1").await;

    let mut host = Host::install(&site, &first).await;
    assert_eq!(kernel_state(&mut host).await, "1 1 2048 ttyS0");
    assert_layer_applied(&mut host).await;

    host.update(&second).await;
    assert_eq!(kernel_state(&mut host).await, "8 1 2048 ttyS0");
    assert_layer_applied(&mut host).await;

    host.update(&third).await;
    assert_eq!(kernel_state(&mut host).await, "4 0 1048576 tty1");
}
