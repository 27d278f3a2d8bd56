use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::disk::hash;
use super::*;

const CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
const WANTS: &str = "/etc/systemd/system/multi-user.target.wants";

struct Site {
    _root: TempDir,
    host: Host,
    disk: Disk,
}

impl Site {
    /// A host that has just booted an image with these paths and units.
    fn new(paths: &[&str], units: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path()).unwrap();
        let site = Self { _root: root, disk: Disk::new(&host), host };
        site.ship(CONFIG, &config(paths, units));
        paths.iter().for_each(|path| site.ship(path, "image"));
        site
    }

    fn ship(&self, path: &str, text: &str) {
        self.write(path, text);
        self.write(&format!("/usr{path}"), text);
    }

    fn write(&self, path: &str, text: &str) {
        let full = self.host.path(path);
        fs::create_dir_all(full.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&full);
        match text.strip_prefix("-> ") {
            Some(target) => symlink(target, full).unwrap(),
            None => self.host.write(path, text.as_bytes(), 0o644).unwrap(),
        }
    }

    fn owner(&self) -> (u32, u32) {
        let stat = fs::metadata(self.host.path(CONFIG)).unwrap();
        (stat.uid(), stat.gid())
    }

    fn drift(&mut self, applied: Option<Inventory>) -> Vec<String> {
        let drift = check(&self.host, &mut self.disk, applied.map(Ok)).unwrap_or_default();
        assert_eq!(drift.error, None);
        drift.items.iter().map(|item| format!("{} {:?}", item.name, item.change)).collect()
    }
}

fn config(paths: &[&str], units: &[&str]) -> String {
    let files = Vec::from_iter(paths.iter().map(|path| json!({"path": path})));
    let units = Vec::from_iter(units.iter().map(|name| json!({"name": name})));
    json!({"spec": {"config": {"storage": {"files": files}, "systemd": {"units": units}}}})
        .to_string()
}

#[test]
fn edits_of_configured_files_are_found_and_other_files_are_not() {
    let mut site = Site::new(&["/etc/a", "/etc/b", "/etc/c", "/etc/d", "/etc/same"], &[]);
    site.ship("/etc/other", "image");
    assert_eq!(check(&site.host, &mut site.disk, None), None);

    // Of the same size, and at once.
    fs::write(site.host.path("/etc/a"), "local").unwrap();
    site.host.remove("/etc/b").unwrap();
    fs::set_permissions(site.host.path("/etc/c"), Permissions::from_mode(0o666)).unwrap();
    site.write("/etc/d", "-> same");
    site.write("/etc/same", "image");
    site.write("/etc/other", "local");
    site.write(CONFIG, "{}");
    let expected = ["/etc/a Modified", "/etc/b Deleted", "/etc/c ModeChanged", "/etc/d Modified"];
    assert_eq!(site.drift(None), expected);
}

#[test]
fn units_that_the_host_has_switched_or_overridden_are_found() {
    let units = ["a", "b", "c", "d", "e", "f@", "g", "h"].map(|name| format!("{name}.service"));
    let mut site = Site::new(&[], &units.each_ref().map(String::as_str));
    for unit in ["b", "g"] {
        site.ship(&format!("{WANTS}/{unit}.service"), "-> /usr/lib/unit");
    }
    site.ship("/etc/systemd/system/d.service", "-> /dev/null");
    site.ship("/etc/systemd/system/e.service", "[Unit]");
    assert_eq!(site.drift(None), [""; 0]);

    for unit in ["a", "f@1", "g", "other"] {
        site.write(&format!("{WANTS}/{unit}.service"), "-> /lib/unit");
    }
    site.host.remove(format!("{WANTS}/b.service")).unwrap();
    site.write("/etc/systemd/system/c.service", "-> /dev/null");
    site.host.remove("/etc/systemd/system/d.service").unwrap();
    site.write("/etc/systemd/system/e.service", "[Service]");
    site.write("/etc/systemd/system/e.service.d/override.conf", "[Service]");
    site.write("/run/systemd/system/h.service", "-> /dev/null");
    let expected = [
        "/etc/systemd/system/e.service Modified",
        "/etc/systemd/system/e.service.d/override.conf Added",
        "a.service Enabled",
        "b.service Disabled",
        "c.service Masked",
        "d.service Unmasked",
        "f@1.service Enabled",
        "h.service Masked",
    ];
    assert_eq!(site.drift(None), expected);
}

#[test]
fn delivered_files_differ_only_in_what_the_configuration_states() {
    let mut site = Site::new(&[], &[]);
    let ((uid, gid), image) = (site.owner(), hash(b"image"));
    site.write("/etc/passwd", &format!("me:x:{uid}:0::/:\napp:x:{}:0::/:\n", uid + 1));
    let lines = [
        ("directory", "755", "-", "-", "/var/implied", None),
        ("directory", "755", "me", "-", "/var/listed", None),
        ("file", "644", "me", "cmug", "/var/same", Some("image")),
        ("file", "644", "me", "cmug", "/var/edited", Some("local")),
        ("file", "644", "me", "cmug", "/var/gone", None),
        ("file", "600", "me", "cmug", "/var/mode", Some("image")),
        ("file", "644", "app", "cmug", "/var/owner", Some("image")),
        ("file", "600", "app", "-", "/var/seed", Some("local")),
        ("link", "777", "me", "cug", "/var/link", Some("-> image")),
    ];
    let manifest = lines.map(|(action, mode, user, stated, path, text)| {
        text.inspect(|text| site.write(path, text));
        format!("{action}\t-\t{mode}\t{user}\t{gid}\t{stated}\t{image}\t{path}\n")
    });
    site.write("/usr/lib/machinist/manifest", &manifest.concat());
    let expected = [
        "/var/edited Modified",
        "/var/gone Deleted",
        "/var/listed Deleted",
        "/var/mode ModeChanged",
        "/var/owner OwnerChanged",
    ];
    assert_eq!(site.drift(None), expected);
}

#[test]
fn after_a_live_change_the_applied_image_counts() {
    let mut site = Site::new(&["/etc/changed", "/etc/hidden", "/etc/removed"], &[]);
    let ((uid, gid), link) = (site.owner(), format!("{WANTS}/a.service"));
    let entry = |kind: &str, text: &str| -> Value {
        json!({"kind": kind, "mode": 0o644, "uid": uid, "gid": gid, "sha256": hash(text.as_bytes())})
    };
    let (old, new) = (entry("file", "image"), entry("file", "new"));
    let entries = json!({"/etc/changed": old, "/etc/hidden": old, "/etc/removed": old});
    site.write(Inventory::PATH, &json!({"format": 1, "entries": entries}).to_string());
    let stored = config(&["/etc/changed", "/etc/hidden"], &["a.service"]);
    let entries = json!({
        "/etc/changed": new, "/etc/hidden": new, &link: entry("link", "unit"),
        CONFIG: entry("file", &stored),
    });
    site.write(&live::file_path(&hash(stored.as_bytes())), &stored);
    let applied =
        || Inventory::parse(json!({"format": 1, "entries": entries}).to_string().as_bytes());
    // The host has its own copy, which names no unit.
    site.write(CONFIG, "{}");
    site.write("/etc/changed", "new");
    site.host.remove("/etc/removed").unwrap();
    let expected = ["a.service Disabled", "/etc/hidden Modified", &format!("{CONFIG} Modified")];
    assert_eq!(site.drift(applied()), expected);

    site.write(CONFIG, &stored);
    site.write("/etc/hidden", "new");
    site.write(&link, "-> unit");
    assert_eq!(site.drift(applied()), [""; 0]);
}

#[test]
fn the_report_is_bounded_and_says_when_it_is_incomplete() {
    let paths = Vec::from_iter((0..30).map(|number| format!("/etc/{number}")));
    let mut site = Site::new(&Vec::from_iter(paths.iter().map(String::as_str)), &[]);
    paths.iter().for_each(|path| site.host.remove(path).unwrap());
    let drift = check(&site.host, &mut site.disk, None).unwrap();
    assert_eq!((drift.count, drift.items.len()), (30, Drift::MAX_ITEMS));

    site.ship(CONFIG, "{");
    let error = check(&site.host, &mut site.disk, None).unwrap().error;
    assert_eq!(error.unwrap(), format!("/usr{CONFIG} is not a MachineConfig"));
    site.host.remove(format!("/usr{CONFIG}")).unwrap();
    assert_eq!(check(&site.host, &mut site.disk, None), None);

    site.write(Inventory::PATH, &json!({"format": 1, "entries": {CONFIG: {}}}).to_string());
    fs::remove_dir_all(site.host.path("/usr/etc")).unwrap();
    let drift = check(&site.host, &mut site.disk, None).unwrap();
    assert!(drift.count == 0 && drift.error.unwrap().ends_with("in /usr/etc"));
}
