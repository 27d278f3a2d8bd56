use super::*;

const SYSUSERS: &str = "usr/lib/sysusers.d/00-machinist.conf";
const BASE: &[&str] = &[
    "home -> var/home",
    "bin/bash = ",
    "etc/passwd = root:x:0:0::/root:/bin/bash\ncore:x:1000:1000::/home/core:/bin/bash",
    "etc/group = root:x:0:\ncore:x:1000:\nusers:x:100:",
    "usr/lib/group = wheel:x:10:",
    "usr/lib/sysusers.d/web.conf = # A server\nu web - \"Web server\"\nu db 26",
];

fn users(users: Value) -> Value {
    json!({"passwd": {"users": users}})
}

#[test]
fn new_accounts_become_lines_and_the_images_own_do_not() {
    let mut config = users(json!([
        {"name": "core", "uid": 1000, "homeDir": "/var/home/core", "groups": ["ops"]},
        {"name": "web"},
        {"name": "ada", "uid": 1500, "gecos": "A \"%h\" \\", "groups": ["wheel"]},
        {"name": "bob", "uid": 100, "shell": "/bin/zsh", "homeDir": "/var/srv/b b/"},
        {"name": "eve", "uid": 1502, "noUserGroup": true},
        {"name": "kim", "uid": 1503, "primaryGroup": "1600"},
        {"name": "gone", "shouldExist": false},
    ]));
    config["passwd"]["groups"] = json!([{"name": "ops", "gid": 1600}, {"name": "wheel"}]);
    let layer = Case::new(BASE, config).layer();
    let expected = r#"g ada 1500
g bob 22712
g ops 1600
m ada wheel
m core ops
u ada 1500:ada "A \"%%h\" \\" "/var/home/ada" "/bin/bash"
u bob 100:bob "" "/var/srv/b b" "/bin/zsh"
u eve 1502:users "" "/var/home/eve" "/bin/bash"
u kim 1503:ops "" "/var/home/kim" "/bin/bash"
"#;
    assert_eq!(text(&layer, SYSUSERS), expected);
    assert_eq!(layer.warnings, ["user bob: the image has no shell \"/bin/zsh\""]);
}

#[test]
fn a_default_id_depends_on_the_name_alone() {
    let owner = |name: &str, all: Value| {
        let mut config = files([with(file("/etc/a", ""), "user", json!({"name": name}))]);
        config["passwd"] = json!({"users": all});
        let line =
            listing(&Case::new(&[], config).layer()).into_iter().find(|l| l.starts_with("etc/a "));
        line.unwrap().split(':').nth(1).unwrap().parse::<u32>().unwrap()
    };
    // Hosts keep these IDs, so they must never change.
    assert_eq!(owner("ada", json!([{"name": "ada"}])), 30381);
    assert_eq!(owner("ada", json!([{"name": "zoe"}, {"name": "ada"}, {"name": "abe"}])), 30381);
    assert_eq!(owner("ada", json!([{"name": "ada", "system": true}])), 681);
    assert_eq!(owner("core", json!([{"name": "core"}])), 1000);
    assert_eq!(owner("ada", json!([{"name": "ada"}, {"name": "zoe", "uid": 30381}])), 30382);
}

#[test]
fn what_sysusers_cannot_apply_is_refused() {
    for (user, expected) in [
        (json!({"name": "core", "uid": 5}), "user core: uid is \"1000\" in the image"),
        (json!({"name": "db", "uid": 5}), "user db: uid is \"26\" in the image"),
        (json!({"name": "core", "shell": "/bin/zsh"}), "user core: shell is \"/bin/bash\" in"),
        (json!({"name": "core", "homeDir": "/srv"}), "user core: homeDir is \"/var/home/core\""),
        (json!({"name": "core", "primaryGroup": "wheel"}), "user core: primaryGroup is \"1000\""),
        (json!({"name": "ada", "uid": 0}), "user ada: uid 0 belongs to the user root"),
        (json!({"name": "ada", "uid": 65535}), "user ada: uid 65535 is reserved"),
        (json!({"name": "ada", "gecos": "a\nu b 0"}), "user ada: gecos holds a colon or a control"),
        (json!({"name": "ada", "homeDir": "/a:b"}), "user ada: homeDir holds a colon"),
        (json!({"name": "ada", "shell": "bash"}), "user ada: shell must be an absolute path"),
        (json!({"name": "ada", "groups": ["a b"]}), "user ada: groups: \"a b\": systemd-sysusers"),
        (json!({"name": "a.b", "uid": 1500}), "user a.b: systemd-sysusers needs a name"),
    ] {
        let error = Case::new(BASE, users(json!([user]))).error();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn what_may_surprise_gets_a_warning() {
    for (user, expected) in [
        (json!({"name": "ada", "groups": ["whel"]}), "group whel is neither in the image nor"),
        (json!({"name": "a.b", "sshAuthorizedKeys": ["k"]}), "user a.b is not created"),
        (json!({"name": "core", "shouldExist": false}), "user core: shouldExist does not remove"),
        (json!({"name": "core", "gecos": "Core"}), "user core: gecos stays as the image has it"),
    ] {
        let warnings = Case::new(BASE, users(json!([user]))).layer().warnings;
        assert!(matches!(&*warnings, [only] if only.starts_with(expected)), "{warnings:?}");
    }
}

#[test]
fn a_user_without_a_fixed_id_owns_only_paths_under_var() {
    let owned = |path| files([with(file(path, ""), "user", json!({"name": "web"}))]);
    assert!(
        text(&Case::new(BASE, owned("/var/a")).layer(), MANIFEST).contains("\t644\tweb\troot\t")
    );
    assert!(Case::new(BASE, owned("/etc/a")).error().contains("gets its ID on each host"));
}
