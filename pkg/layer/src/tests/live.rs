use super::*;
use crate::live::{self, Inventory, Reboot, Rule};

const BASE: &[&str] = &[
    "sysroot/",
    "home -> var/home",
    "usr/local -> ../var/usrlocal",
    "etc/passwd = root:x:0:0::/root:/bin/sh\ncore:x:1000:1000::/home/core:/bin/sh",
    "etc/group = root:x:0:\ncore:x:1000:",
    "etc/base.conf = base",
    "etc/base.d/a = base",
    "etc/ssh/sshd_config = UsePAM yes",
    "etc/systemd/system/multi-user.target.wants/on.service -> /usr/lib/systemd/system/on.service",
    "usr/lib/systemd/system/on.service = [Install]\nWantedBy=multi-user.target",
    "usr/lib/systemd/system/off.service = [Install]\nWantedBy=multi-user.target",
];

fn case(mut config: Value) -> Case<'static> {
    let arguments = config.as_object_mut().unwrap().remove("arguments").unwrap_or(json!([]));
    Case { kernel_arguments: serde_json::from_value(arguments).unwrap(), ..Case::new(BASE, config) }
}

fn inventory(config: &Value) -> Inventory {
    let blob = case(config.clone()).layer().blob;
    let read =
        live::read_layer(&mut &*blob, Compression::Gzip, &Inventory::default(), &mut |_, _| Ok(()));
    read.unwrap().unwrap()
}

fn estimate(config: &Value) -> Inventory {
    live::estimate(&case(config.clone()).inputs()).unwrap()
}

/// Rules are `PATH UNIT…; PATH UNIT…`. A `~` before a unit asks for a reload.
fn plan([booted, old, new]: [&Inventory; 3], rules: &str) -> Result<live::Plan, Reboot> {
    let parsed = Vec::from_iter(rules.split_terminator(';').map(|rule| {
        let mut words = rule.split_whitespace();
        let path = words.next().unwrap();
        let (reload, restart): (Vec<_>, Vec<_>) = words.partition(|unit| unit.starts_with('~'));
        let names = |units: Vec<&str>| Vec::from_iter(units.iter().map(|it| it.replace('~', "")));
        (path, names(restart), names(reload))
    }));
    let rules = parsed.iter().map(|(path, restart, reload)| Rule { path, restart, reload });
    live::plan(booted, old, new, &Vec::from_iter(rules))
}

fn one(path: &str, text: &str) -> Value {
    files([file(path, text)])
}

fn unit(unit: Value) -> Value {
    json!({"systemd": {"units": [unit]}})
}

fn keys(user: &str, keys: &[&str]) -> Value {
    json!({"passwd": {"users": [{"name": user, "sshAuthorizedKeys": keys}]}})
}

fn cases() -> Vec<(Value, Value, &'static str, &'static str)> {
    const NONE: &str = "no unit would restart";
    const SSHD: &str = "sshd would reload";
    const UNCOVERED: &str = "no rule in rollout.live covers /etc/a";
    let (nothing, a) = (|| json!({}), |text| one("/etc/a", text));
    let app = |enabled| {
        let contents = "[Install]\nWantedBy=multi-user.target";
        unit(json!({"name": "app.service", "enabled": enabled, "contents": contents}))
    };
    let switch = |name: &str, field: &str, value: bool| unit(json!({"name": name, field: value}));
    let a_with = |key: &str, value: Value| files([with(file("/etc/a", "1"), key, value)]);
    let directory = |path| json!({"storage": {"directories": [{"path": path}]}});
    let own_sshd = |text| with(one("/etc/ssh/sshd_config", text), "passwd", json!({}));
    let own_sshd_and_key =
        |text| with(own_sshd(text), "passwd", keys("core", &["A"])["passwd"].take());
    vec![
        (a("1"), a("2"), "/etc/a a.service; /etc/b b.service", "a.service would restart"),
        (
            a("1"),
            a("2"),
            "/etc/a ~a.service ~b.service; /etc/* a.service",
            "a.service would restart, and b.service would reload",
        ),
        (a("1"), a("2"), "/etc/b", UNCOVERED),
        (a("1"), a_with("mode", 0o600.into()), "", UNCOVERED),
        (a("1"), a_with("user", json!({"name": "core"})), "", UNCOVERED),
        (a("1"), nothing(), "/etc/a", NONE),
        (nothing(), one("/etc/new/deep/a", ""), "/etc/new/deep/a", NONE),
        (nothing(), directory("/etc/a"), "", UNCOVERED),
        (nothing(), one("/etc/base.conf", ""), "/etc", NONE),
        (
            one("/etc/base.conf", ""),
            nothing(),
            "/etc",
            "/etc/base.conf returns to the foundation's version",
        ),
        (a("1"), one("/etc/a/b", ""), "/etc", "/etc/a replaces a directory"),
        (nothing(), one("/etc/a\nb", ""), "/etc", "the name /etc/a\\nb cannot be recorded"),
        (
            nothing(),
            one("/etc/.machinist-live/a", ""),
            "/etc",
            "the name /etc/.machinist-live cannot",
        ),
        (
            nothing(),
            one("/var/lib/app/a", ""),
            "/var/lib/app/* a.service",
            "a.service would restart",
        ),
        (
            nothing(),
            one("/usr/local/bin/a", ""),
            "/etc",
            "no rule in rollout.live covers /var/usrlocal/bin/a",
        ),
        (
            nothing(),
            one("/usr/bin/a", ""),
            "/etc; /var",
            "/usr/bin/a would change, outside /etc and /var",
        ),
        (
            a("1"),
            with(a("2"), "arguments", json!(["quiet"])),
            "/etc",
            "the kernel arguments differ",
        ),
        (a("1"), a("2"), "/etc docker.service", "restarting docker.service would disturb"),
        (a("1"), a("2"), "/etc ostree-finalize-staged.service", "restarting ostree-finalize"),
        (a("1"), a("2"), "/etc --now.service", "rollout.live: \"--now.service\" is not"),
        (a("1"), a("2"), "/etc *.service", "rollout.live: \"*.service\" is not"),
        (a("1"), a("2"), "/etc reboot.target", "rollout.live: \"reboot.target\" is not"),
        (a("1"), a("2"), "/etc/[a", "rollout.live: \"/etc/[a\" is not a valid glob"),
        // Units
        (
            nothing(),
            app(true),
            "/etc/systemd/system/app.service app.service",
            "app.service would start",
        ),
        (
            app(true),
            nothing(),
            "/etc/systemd/system/app.service app.service",
            "app.service would stop",
        ),
        (app(false), app(true), "/etc/systemd/system/app.service", NONE),
        (
            nothing(),
            switch("off.service", "enabled", true),
            "/etc/systemd off.service",
            "off.service would start",
        ),
        (
            nothing(),
            switch("on.service", "enabled", false),
            "/etc/systemd on.service",
            "on.service would stop",
        ),
        (
            nothing(),
            switch("on.service", "mask", true),
            "/etc/systemd on.service",
            "on.service would stop",
        ),
        (
            switch("on.service", "mask", true),
            nothing(),
            "/etc/systemd on.service",
            "on.service would start",
        ),
        (
            switch("on.service", "enabled", false),
            nothing(),
            "/etc",
            "on.service returns to the foundation's",
        ),
        (nothing(), switch("off.service", "enabled", true), "", "no rule in rollout.live covers"),
        // Keys and users
        (keys("core", &["A", "B"]), keys("core", &["A"]), "/etc/[a", NONE),
        (nothing(), keys("core", &["A"]), "", SSHD),
        (keys("core", &["A"]), nothing(), "", SSHD),
        (keys("alice", &["A"]), nothing(), "", SSHD),
        (own_sshd("A 1"), own_sshd_and_key("A 1"), "", SSHD),
        (
            own_sshd("A 1"),
            own_sshd_and_key("A 2"),
            "",
            "no rule in rollout.live covers /etc/ssh/sshd_config",
        ),
        (
            own_sshd_and_key("A 1"),
            nothing(),
            "/etc",
            "sshd_config returns to the foundation's version",
        ),
        (nothing(), keys("alice", &["A"]), "/etc; /var", "a user, a group or a membership is new"),
    ]
}

#[test]
fn a_plan_names_the_units_or_the_cause_of_a_reboot() {
    for (old, new, rules, expected) in cases() {
        let [before, after] = [&old, &new].map(inventory);
        let outcome = plan([&before, &before, &after], rules);
        let text = outcome.map_or_else(|cause| cause.to_string(), |plan| plan.to_string());
        assert!(text.contains(expected), "{old} to {new}: {text}");
    }
}

#[test]
fn an_estimate_without_doubts_is_the_plan() {
    let mut certain = 0;
    for (old, new, rules, _) in cases() {
        let ([before, after], guesses) = ([&old, &new].map(inventory), [&old, &new].map(estimate));
        let real = plan([&before, &before, &after], rules);
        match plan([&guesses[0], &guesses[0], &guesses[1]], rules) {
            Ok(guess) if guess.doubts.is_empty() => {
                assert_eq!(Ok(guess), real, "{old} to {new}");
                certain += 1;
            }
            Ok(_) => {}
            Err(cause) => assert!(real.is_err(), "{old} to {new}: {cause}"),
        }
    }
    assert!(certain >= 10, "only {certain} estimates were certain");
}

#[test]
fn an_estimate_sees_a_change_of_what_it_cannot_fetch() {
    let remote = |url: &str| files([json!({"path": "/etc/a", "contents": {"source": url}})]);
    let [old, new] =
        ["https://example.com/1", "https://example.com/2"].map(|it| estimate(&remote(it)));
    assert_eq!(plan([&old, &old, &new], ""), Err(Reboot::Uncovered(vec!["/etc/a".into()])));
}

#[test]
fn a_host_can_go_back_to_whatever_it_has_booted() {
    let booted = inventory(&keys("alice", &["A"]));
    let applied = inventory(&one("/etc/base.conf", "mine"));
    plan([&booted, &booted, &applied], "/etc").unwrap();
    plan([&booted, &applied, &booted], "/etc").unwrap();
    assert_eq!(plan([&applied, &applied, &booted], "/etc"), Err(Reboot::Accounts));
}

#[test]
fn a_large_change_needs_a_reboot_and_a_large_unchanged_file_does_not() {
    let large = |other| {
        let text = "x".repeat(live::MAX_BYTES as usize + 1);
        let large = json!({"path": "/etc/large", "contents": {"source": format!("data:,{text}")}});
        case(files([large, file("/etc/small", other)])).layer().blob
    };
    let read = |blob: &[u8], booted: &Inventory| {
        let mut kept = Vec::new();
        let inventory =
            live::read_layer(&mut &*blob, Compression::Gzip, booted, &mut |_, bytes| {
                kept.push(bytes.to_vec());
                Ok(())
            });
        (inventory.unwrap().unwrap(), kept)
    };
    let empty = inventory(&json!({}));
    let (old, _) = read(&large("1"), &empty);
    assert_eq!(plan([&empty, &empty, &old], "/etc"), Err(Reboot::TooLarge));
    let (new, kept) = read(&large("2"), &old);
    plan([&old, &old, &new], "/etc").unwrap();
    assert_eq!(kept, [b"2"]);
}

#[test]
fn an_inventory_of_another_format_or_with_a_stray_name_is_not_read() {
    assert!(Inventory::parse(br#"{"format": 1, "entries": {"/etc/a": {}}, "later": 1}"#).is_some());
    for json in [
        r#"{"format": 2}"#,
        r#"{"format": 1, "entries": {"/etc/../a": {}}}"#,
        r#"{"format": 1, "entries": {"/etc/a": {"sha256": "../a"}}}"#,
        r#"{"format": 1, "keys": {"../a": ""}}"#,
    ] {
        assert_eq!(Inventory::parse(json.as_bytes()), None, "{json}");
    }
}
