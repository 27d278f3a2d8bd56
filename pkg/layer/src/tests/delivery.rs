//! What the layer holds for delivery at boot. The tests in `host` run it.

use super::*;

const BASE: &[&str] = &["usr/local -> ../var/usrlocal"];
const EARLY: &str = "[Unit]\nDefaultDependencies=no\n";

fn paths(manifest: &str) -> Vec<&str> {
    manifest.lines().map(|line| line.rsplit('\t').next().unwrap()).collect()
}

fn with_units(units: &[(&str, String)]) -> Case<'static> {
    let paths = ["/usr/local/bin/tool", "/usr/local/etc/rc", "/var/lib/a-b/env", "/var/late"];
    let mut config = files(paths.map(|path| file(path, "")));
    let units: Vec<_> =
        units.iter().map(|(name, text)| json!({"name": name, "contents": text})).collect();
    config["systemd"] = json!({"units": units});
    Case::new(BASE, config)
}

#[test]
fn a_bootable_image_has_nothing_under_var() {
    let config = files([file("/var/lib/a", "1")]);
    let layer = Case::new(&["sysroot/"], config.clone()).layer();
    assert_eq!(listing(&layer), [""; 0]);
    assert_eq!(paths(&text(&layer, MANIFEST)), ["/var/lib", "/var/lib/a"]);
    assert_eq!(listing(&Case::new(&[], config).layer()), ["var/lib/", "var/lib/a = 1"]);
}

#[test]
fn only_a_bootable_image_has_the_rollback_timer() {
    let timer = |base| {
        let lines = members(&Case::new(base, json!({})).layer());
        let paths = lines.iter().filter_map(|line| line.split(' ').next());
        paths.filter(|path| path.contains("rollback")).map(String::from).collect::<Vec<_>>()
    };
    let expected = [
        "usr/lib/systemd/system/emergency.target.wants/machinist-rollback.service",
        "usr/lib/systemd/system/machinist-rollback.service",
        "usr/lib/systemd/system/sysinit.target.wants/machinist-rollback.service",
        "usr/libexec/machinist/rollback",
    ];
    assert_eq!(timer(&["sysroot/"]), expected);
    assert_eq!(timer(&[]), [""; 0]);
}

#[test]
fn paths_that_the_boot_step_cannot_handle_are_refused() {
    for (path, expected) in [
        ("/var/a\nb", "control characters"),
        ("/var/a\tb", "control characters"),
        ("/var/.machinist-staging/a", "names that start with .machinist-"),
        ("/var/lib/machinist/delivery/records/a", "uses /var/lib/machinist/delivery"),
        ("/var/lib/machinist/rollback/armed", "keep their state in /var/lib/machinist/rollback"),
    ] {
        let error = Case::new(&[], files([file(path, "")])).error();
        assert!(error.contains(expected), "{error}");
    }
    let many = files((0..10_001).map(|index| file(&format!("/var/{index}"), "")));
    assert!(Case::new(&[], many).error().contains("over 10000"));
}

#[test]
fn an_early_service_waits_for_the_files_that_it_names() {
    let service = "Before=var-data.mount\n[Service]\nExecStart=-tool \\\n --env=/var/lib/a-b/env";
    let layer = with_units(&[
        ("early.service", format!("{EARLY}{service}")),
        ("unrelated.service", format!("{EARLY}Description=/var/late\nBefore=local-fs-pre.target")),
        ("usual.service", "[Service]\nExecStart=/var/late".into()),
    ])
    .layer();
    let mut drop_ins = listing(&layer);
    drop_ins.retain(|line| line.contains("/00-machinist.conf"));
    let unit = "machinist-deliver-early.service";
    let directory = "usr/lib/systemd/system/early.service.d";
    assert_eq!(
        drop_ins,
        [format!("{directory}/00-machinist.conf = [Unit]\nWants={unit}\nAfter={unit}\n")]
    );
    let early = text(&layer, "usr/lib/machinist/manifest-early");
    let all = text(&layer, MANIFEST);
    assert_eq!(paths(&early), paths(&all)[1..]);
    assert_eq!(paths(&all)[0], "/var/late");
}

#[test]
fn an_early_service_of_the_base_waits_too_once_the_config_enables_it() {
    let unit = format!("{EARLY}[Service]\nExecStart=/var/tool\n[Install]\nWantedBy=a.target");
    let mut config = files([file("/var/tool", "")]);
    config["systemd"] = json!({"units": [{"name": "b.service", "enabled": true}]});
    let layer = Case::new(&[&format!("usr/lib/systemd/system/b.service = {unit}")], config).layer();
    assert_eq!(paths(&text(&layer, "usr/lib/machinist/manifest-early")), ["/var/tool"]);
}

#[test]
fn a_service_that_starts_before_var_is_mounted_is_refused() {
    let service = |order: &str| format!("{EARLY}{order}\n[Service]\nExecStart=/var/lib/a-b/env");
    let other = |order: &str| format!("{EARLY}{order}");
    for (units, cause) in [
        (
            vec![("a.service", service("Before=x.target local-fs-pre.target"))],
            "local-fs-pre.target",
        ),
        (vec![("a.service", service("Before=var.mount"))], "var.mount"),
        (vec![("a.service", service(r"Before=var-lib-a\x2db.mount"))], r"var-lib-a\x2db.mount"),
        (vec![("a.service", service("")), ("var.mount", other("After=a.service"))], "var.mount"),
        (
            vec![
                ("a.service", service("Before=b.service")),
                ("b.service", other("Before=cryptsetup.target")),
            ],
            "cryptsetup.target",
        ),
    ] {
        let error = with_units(&units).error();
        let expected =
            format!("unit a.service: it needs /var/lib/a-b/env, but starts no later than {cause},");
        assert!(error.starts_with(&expected), "{error}");
    }
}

#[test]
fn a_unit_that_would_be_delivered_after_systemd_has_read_it_is_refused() {
    let config = files([file("/usr/local/lib/systemd/system/a.service", "")]);
    let error = Case::new(BASE, config.clone()).error();
    assert!(
        error.contains("/usr/local/lib/systemd") && error.ends_with("use /etc/systemd"),
        "{error}"
    );
    let in_usr = listing(&Case::new(&["sysroot/"], config).layer());
    assert!(in_usr.iter().any(|line| line.starts_with("usr/local/lib/systemd/system/a.service")));
}
