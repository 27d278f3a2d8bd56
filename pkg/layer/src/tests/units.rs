use super::*;

const PRESET: &str = "etc/systemd/system-preset/20-ignition.preset";
const WANTED: &str = "[Install]\nWantedBy=m.target\n";

fn vendor(name: &str, text: &str) -> String {
    format!("usr/lib/systemd/system/{name} = {text}")
}

fn case(base: &[String], units: Value) -> Case<'static> {
    let base: Vec<_> = base.iter().map(String::as_str).collect();
    Case::new(&base, json!({"systemd": {"units": units}}))
}

fn switch(name: &str, enabled: bool) -> Value {
    json!({"name": name, "enabled": enabled})
}

/// Links and whiteouts, without the usual directories.
fn links(layer: &ConfigLayer) -> Vec<String> {
    let lines = listing(layer).into_iter().filter(|l| l.contains(" -> ") || l.contains(".wh."));
    let short = |line: String| {
        line.replace("/usr/lib/systemd/system", "LIB").replace("etc/systemd/system/", "")
    };
    lines.map(short).collect()
}

#[test]
fn an_enabled_unit_gets_links_and_not_only_a_preset() {
    let own = with(
        switch("a.service", true),
        "contents",
        "[Install]\nRequiredBy=m.target\nAlias=b.service\nAlso=c.socket",
    );
    let base = [vendor("c.socket", "[Install]\nUpheldBy=%p.target\nAlso=a.service")];
    let layer = case(&base, json!([own])).layer();
    assert_eq!(
        links(&layer),
        [
            "b.service -> /a.service",
            "c.target.upholds/c.socket -> LIB/c.socket",
            "m.target.requires/a.service -> /a.service"
        ]
    );
    assert_eq!(text(&layer, PRESET), "enable a.service\n");
    assert_eq!(layer.warnings, [""; 0]);
}

#[test]
fn instances_link_to_their_template_and_share_a_preset_line() {
    let base = [
        vendor("a@.service", "[Install]\nWantedBy=%i.target\nDefaultInstance=d"),
        format!("{PRESET} = enable old.service"),
    ];
    let units = json!([
        switch(r"a@y\x2d.service", true),
        switch("a@x.service", true),
        switch("a@.service", true),
        switch("0.timer", false)
    ]);
    let layer = case(&base, units).layer();
    assert_eq!(
        links(&layer),
        [
            "d.target.wants/a@d.service -> LIB/a@.service",
            "x.target.wants/a@x.service -> LIB/a@.service",
            r"y\x2d.target.wants/a@y\x2d.service -> LIB/a@.service",
        ]
    );
    assert_eq!(
        text(&layer, PRESET),
        "enable old.service\ndisable 0.timer\nenable a@.service x y\\x2d\nenable a@.service\n"
    );
}

#[test]
fn disabling_removes_a_units_links_and_no_others() {
    let link =
        |path: &str, unit: &str| format!("etc/systemd/system/{path} -> /lib/systemd/system/{unit}");
    let base = [
        vendor("a.service", "[Install]\nAlias=dm.service\nAlso=a.socket"),
        vendor("b.service", "[Install]\nAlias=dm.service"),
        link("dm.service", "a.service"),
        link("m.target.wants/a.service", "a.service"),
        link("m.target.wants/a.socket", "a.socket"),
        link("m.target.wants/other.service", "other.service"),
        link("m.target.wants/t@1.service", "t@.service"),
        link("m.target.wants/t@2.service", "t@.service"),
        link("m.target.requires/u@1.service", "u@.service"),
        "etc/systemd/system/masked.service -> /dev/null".into(),
        "etc/systemd/system/linked.service -> /opt/linked.service".into(),
    ];
    let off = ["a.service", "t@1.service", "u@.service", "masked.service", "linked.service"];
    let units = off.map(|name| switch(name, false)).into_iter().chain([switch("b.service", true)]);
    assert_eq!(
        links(&case(&base, units.collect()).layer()),
        [
            "dm.service -> LIB/b.service",
            "m.target.requires/.wh.u@1.service = ",
            "m.target.wants/.wh.a.service = ",
            "m.target.wants/.wh.a.socket = ",
            "m.target.wants/.wh.t@1.service = ",
        ]
    );
}

#[test]
fn also_does_not_undo_a_units_own_setting() {
    let base = [vendor("a.service", "[Install]\nAlso=a.socket"), vendor("a.socket", WANTED)];
    let layer = case(&base, json!([switch("a.service", true), switch("a.socket", false)])).layer();
    assert_eq!(links(&layer), [""; 0]);
}

#[test]
fn a_unit_that_cannot_be_switched_is_reported() {
    let etc = |rest: &str| format!("etc/systemd/system/{rest}");
    let cases = [
        (vec![], true, "unit a.service cannot be enabled: it has no contents and is not in the"),
        (vec![vendor("a.service", "[Service]")], true, "has no [Install] section"),
        (vec![vendor("a.service", WANTED), etc("a.service -> /dev/null")], true, "it is masked"),
        (vec![vendor("a.service", "[Install]\nAlso=b.socket")], true, "b.socket, which is not in"),
        (vec![vendor("a.service", "[Install]\nWantedBy=../../x.target")], true, "not a unit name"),
        (vec![vendor("a.service", "[Install]\nWantedBy=%H.target")], true, "only the host can"),
        (vec![vendor("a.service", "[Install]\nAlias=a.socket")], true, "of another type"),
        (
            vec![vendor("a.service", "[Install]\nAlias=b.service"), etc("b.service = x")],
            true,
            "is taken",
        ),
        (
            vec![vendor("a.service", "[Install]\nAlso=t@.service"), vendor("t@.service", WANTED)],
            true,
            "no DefaultInstance=",
        ),
        (
            vec![vendor("a.service", WANTED), vendor("m.target.wants/a.service", "x")],
            false,
            "only a mask stops it",
        ),
    ];
    for (base, enabled, expected) in cases {
        let layer = case(&base, json!([switch("a.service", enabled)])).layer();
        assert!(
            matches!(&*layer.warnings, [one] if one.contains(expected)),
            "{:?}",
            layer.warnings
        );
        assert_eq!(links(&layer), [""; 0], "{expected}");
    }
}

#[test]
fn endless_units_fail() {
    let error = |base: &[String], name| case(base, json!([switch(name, true)])).error();
    assert!(
        error(
            &[vendor("a@.service", "[Install]\nAlso=a@%i0.service a@%i1.service")],
            "a@x.service"
        )
        .contains("over 100 units")
    );
    assert!(
        error(&["etc/systemd/system/a.service -> a.service".into()], "a.service")
            .contains("too many levels")
    );
}

#[test]
fn names_cannot_leave_their_directory_or_their_preset_line() {
    for name in ["../../a.service", "a\nenable b.service", "*.service", "a b.service"] {
        let mut case = case(&[], json!([switch("a.service", false)]));
        case.config.systemd.units[0].name = name.into();
        assert!(case.error().contains("is not a unit name"), "{name}");
    }
    let mut case =
        case(&[], json!([{"name": "a.service", "dropins": [{"name": "a.conf", "contents": ""}]}]));
    case.config.systemd.units[0].dropins[0].name = "../a.conf".into();
    assert!(case.error().contains("holds a slash"));
}
