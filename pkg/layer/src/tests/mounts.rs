use super::*;

fn config(units: Value) -> Value {
    json!({"systemd": {"units": units}, "storage": {
        "disks": [{"device": "/dev/nvme1n1", "partitions": [{"label": "scratch"}]}],
        "raid": [{"name": "data", "level": "raid1", "devices": ["/dev/vdd", "/dev/vde"]}],
        "luks": [{"name": "vault", "device": "/dev/vdf"}],
        "filesystems": [
            {"device": "/dev/vdg", "format": "xfs", "label": "Big", "path": "/var/big"},
            {"device": "/dev/disk/by-label/root", "format": "xfs"},
        ],
    }})
}

fn required(name: &str, text: &str) -> Value {
    let contents = format!("{text}\n[Install]\nRequiredBy=local-fs.target\n");
    json!({"name": name, "enabled": true, "contents": contents})
}

fn mount(source: &str, target: &str) -> Value {
    let name = format!("{}.mount", target[1..].replace('/', "-"));
    required(&name, &format!("[Mount]\nWhat={source}\nWhere={target}"))
}

/// The links below `/etc/systemd/system`, without their targets.
fn links(layer: &ConfigLayer) -> Vec<String> {
    let name = |line: &String| Some(line.split_once(" -> ")?.0.replace("etc/systemd/system/", ""));
    listing(layer).iter().filter_map(name).collect()
}

#[test]
fn no_target_requires_a_mount_of_what_the_image_leaves_out() {
    for (source, section) in [
        ("/dev/disk/by-partlabel/scratch", "storage.disks"),
        ("PARTLABEL=scratch", "storage.disks"),
        ("/dev/nvme1n1p2", "storage.disks"),
        ("/dev/md/data", "storage.raid"),
        ("/dev/mapper/vault", "storage.luks"),
        ("LABEL=Big", "storage.filesystems"),
    ] {
        let layer = Case::new(&[], config(json!([mount(source, "/var/a")]))).layer();
        assert_eq!(links(&layer), ["local-fs.target.wants/var-a.mount"], "{source}");
        let start = format!("unit var-a.mount needs {section}");
        assert!(layer.warnings.iter().any(|it| it.starts_with(&start)), "{:?}", layer.warnings);
    }
}

#[test]
fn what_depends_on_such_a_mount_is_optional_too_and_other_mounts_are_not() {
    let units = json!([
        mount("/dev/disk/by-path/alias", "/var/big"),
        mount("/var/big/x", "/var/a"),
        mount("tmpfs", "/var/a/b"),
        required("a.service", "[Unit]\nRequires=b.service"),
        required("b.service", "[Unit]\nRequiresMountsFor=/var/a/x"),
        required("c.service", "[Unit]\nBindsTo=dev-md-data.device"),
        mount("/dev/vdz", "/var/other"),
    ]);
    let mut links = links(&Case::new(&[], config(units)).layer());
    assert_eq!(links.len(), 7);
    links.retain(|link| !link.contains(".wants/"));
    assert_eq!(links, ["local-fs.target.requires/var-other.mount"]);
}

#[test]
fn an_fstab_line_gets_nofail_and_keeps_its_order() {
    let kept = "# LABEL=Big /var/x\nLABEL=root / xfs defaults 0 1\n/dev/vdz\t/var/z xfs ro\n\
                /dev/md/data /var/d xfs nofail\n";
    let mut config = config(json!([]));
    config["storage"]["files"] =
        json!([file("/etc/fstab", &format!("{kept}LABEL=Big\t/var/b xfs prjquota 0 2\r\n"))]);
    let layer = Case::new(&[], config).layer();
    assert_eq!(
        text(&layer, "etc/fstab"),
        format!(
            "{kept}LABEL=Big /var/b xfs prjquota,nofail,x-systemd.before=local-fs.target 0 2\n"
        )
    );
    let named = layer.warnings.iter().filter(|it| it.starts_with("/etc/fstab: the mount of"));
    assert_eq!(named.count(), 2, "{:?}", layer.warnings);
}

#[test]
fn a_network_share_is_not_ordered_before_the_local_filesystems() {
    let mut config = config(json!([]));
    let lines = "nas:/a /var/big/a nfs\nLABEL=Big /var/big xfs nofail\n";
    config["storage"]["files"] = json!([file("/etc/fstab", lines)]);
    let fstab = text(&Case::new(&[], config).layer(), "etc/fstab");
    assert!(fstab.contains(" nfs defaults,nofail,x-systemd.before=remote-fs.target\n"), "{fstab}");
}

#[test]
fn an_fstab_that_a_job_changed_must_have_nofail_already() {
    let overridden = ["/etc/fstab".to_owned()].into();
    for (options, is_built) in [("defaults", false), ("nofail", true)] {
        let mut config = config(json!([]));
        config["storage"]["files"] = json!([file("/etc/fstab", "")]);
        let mut case = Case::new(&[&format!("etc/fstab = LABEL=Big /var/b xfs {options}")], config);
        case.stage = Stage::AfterJob { job_layers: 1, overridden: &overridden };
        assert_eq!(case.write().is_ok(), is_built, "{options}");
    }
}

#[test]
fn a_mount_without_which_no_host_boots_is_refused() {
    let error = Case::new(&[], config(json!([mount("/dev/md/data", "/var")]))).error();
    assert!(
        error.starts_with(
            "unit var.mount: it mounts /dev/md/data at /var, which needs storage.raid"
        )
    );
}
