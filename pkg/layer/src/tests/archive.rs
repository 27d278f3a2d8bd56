use super::*;

#[test]
fn existing_parents_are_listed_first_with_the_foundations_metadata() {
    let base =
        ["etc/p/ @2750:1:2", "etc/p/rules.d/ @750:0:114", "etc/q/ @700:3:3", "etc/q/old = 1"];
    let mut config = files([file("/etc/p/rules.d/a", "1"), file("/etc/p/rules.d/new/b", "2")]);
    config["storage"]["directories"] = json!([{"path": "/etc/q", "overwrite": true}]);
    let mut members = members(&Case::new(&base, config).layer());
    members.retain(|line| line == "etc/" || line.starts_with("etc/p") || line.starts_with("etc/q"));
    assert_eq!(
        members,
        [
            "etc/",
            "etc/p/ @2750:1:2",
            "etc/p/rules.d/ @750:0:114",
            "etc/p/rules.d/a = 1",
            "etc/p/rules.d/new/",
            "etc/p/rules.d/new/b = 2",
            "etc/q/",
            "etc/q/.wh.old = ",
        ]
    );
}

#[test]
fn a_file_or_link_replaces_a_directory_without_a_whiteout() {
    let mut config = files([file("/etc/.config", "1")]);
    config["storage"]["links"] = json!([{"path": "/etc/-a", "target": "b", "overwrite": true}]);
    let layer = Case::new(&["etc/.config/x = 1", "etc/-a/x = 1"], config).layer();
    assert_eq!(listing(&layer), ["etc/-a -> b", "etc/.config = 1"]);
}

#[test]
fn boot_and_a_directorys_new_mode_get_a_warning_on_any_base() {
    let mut config = files([file("/boot/grub2/user.cfg", "")]);
    config["storage"]["directories"] = json!([{"path": "/etc/a", "mode": 0o700}]);
    assert_eq!(
        Case::new(&["etc/a/"], config).layer().warnings,
        [
            "/boot does not reach a host: another filesystem is mounted there",
            "/etc/a: ostree keeps the mode and owner that the base gives it",
        ]
    );
}
