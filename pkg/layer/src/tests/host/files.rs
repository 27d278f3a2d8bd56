use super::*;

fn cores(entry: Value) -> Value {
    with(with(entry, "user", json!({"name": "core"})), "group", json!({"name": "core"}))
}

#[test]
fn updates_and_rollbacks_converge() {
    let version = |text: &str, only: &str| {
        let list = [
            cores(with(file("/var/app/changed", text), "mode", 0o640)),
            with(file("/var/app/seed", text), "overwrite", false),
            file(only, text),
        ];
        image(json!({"storage": {"files": list, "links": [link("/var/app/link", text)]}}))
    };
    let (host, a, b) = (Host::new(), version("a", "/var/app/x"), version("b", "/var/app/x/y/z"));
    let in_a = ["changed = a", "link -> a", "seed = a", "x = a"];
    host.boot(&a);
    assert_eq!(host.list("var/app"), in_a);
    assert_eq!(host.stat("var/app/changed"), (0o640, host.core));
    host.boot(&b);
    assert_eq!(host.list("var/app"), ["changed = b", "link -> b", "seed = a", "x/y/z = b"]);
    host.boot(&a);
    assert_eq!(host.list("var/app"), in_a);
    host.boot(&image(json!({})));
    assert!(!host.path("var/app").exists());
    assert_eq!(host.list("var/lib/machinist/delivery"), [""; 0]);
}

#[test]
fn names_and_targets_stay_text() {
    let long = "n".repeat(255);
    let names =
        ["-rf", " a  b ", "$(touch x)`touch y`;", r#"%s\n\ "q" 'r'"#, "*", "[a]?", "é 名", &long];
    let mut list: Vec<_> =
        names.iter().map(|name| file(&format!("/var/d/{name}/{name}"), name)).collect();
    list.push(file("/var/d/empty", ""));
    let links = [link("/var/d/link", "-n $x *\n\n")];
    let host = Host::new();
    host.write(&format!("var/d/{long}/{long}"), "mine");
    host.boot(&image(json!({"storage": {"files": list, "links": links}})));
    for name in names {
        assert_eq!(host.read(&format!("var/d/{name}/{name}")), name);
    }
    assert_eq!(fs::read_link(host.path("var/d/link")).unwrap().as_os_str(), "-n $x *\n\n");
    assert_eq!(host.list("var/d").len(), names.len() + 3);
    host.boot(&image(json!({})));
    assert_eq!(host.list("var/d"), [format!("{long}/{long} = mine")]);
}

#[test]
fn what_is_in_the_way_is_kept_and_later_put_back() {
    let host = Host::new();
    for path in ["var/d/file", "var/d/parent", "var/d/to-file/db", "var/d/to-link/db"] {
        host.write(path, "mine");
    }
    host.write("var/d/same", "new");
    host.chmod("var/d/same", 0o644);
    let own = host.list("var/d");
    let list =
        ["file", "parent/a", "same", "to-file"].map(|it| file(&format!("/var/d/{it}"), "new"));
    let log = host
        .boot(&image(json!({"storage": {"files": list, "links": [link("/var/d/to-link", "t")]}})));
    assert!(
        log.contains("/var/d/file: the host's file is kept beside it as .machinist-original.file")
    );
    let expected = [
        ".machinist-original.file = mine",
        ".machinist-original.parent = mine",
        ".machinist-original.to-file/db = mine",
        ".machinist-original.to-link/db = mine",
        "file = new",
        "parent/a = new",
        "same = new",
        "to-file = new",
        "to-link -> t",
    ];
    assert_eq!(host.list("var/d"), expected);
    host.boot(&image(json!({})));
    assert_eq!(host.list("var/d"), own);
}

#[test]
fn a_hosts_changes_are_never_lost() {
    let host = Host::new();
    let with_directory = image(files([file("/var/d/x/conf", "new"), file("/var/d/edited", "new")]));
    host.boot(&with_directory);
    for edit in ["1", "2", "1"] {
        host.write("var/d/edited", edit);
        host.boot(&with_directory);
    }
    host.write("var/d/edited", "3");
    host.write("var/d/x/db", "mine");
    host.boot(&image(files([file("/var/d/x", "old")])));
    let edits = [".machinist-saved.1.edited = 1", ".machinist-saved.2.edited = 2"];
    let expected = [".machinist-original.x/db = mine", edits[0], edits[1], "edited = 3", "x = old"];
    assert_eq!(host.list("var/d"), expected);
    host.boot(&with_directory);
    assert_eq!(host.list("var/d/x"), ["conf = new", "db = mine"]);
}

#[test]
fn what_the_config_does_not_state_stays_as_the_host_has_it() {
    let host = Host::new();
    for path in ["var/d/private", "var/d/opened", "var/d/listed/db"] {
        host.write(path, "mine");
    }
    for path in ["var/d/private", "var/d/opened", "var/d/listed", "var/d"] {
        host.chmod(path, 0o700);
        host.give_to_core(path);
    }
    let seed = |path| with(file(path, &"x".repeat(70_000)), "overwrite", false);
    let list = [
        seed("/var/d/private"),
        with(seed("/var/d/opened"), "mode", 0o640),
        file("/var/d/e/f", ""),
    ];
    host.boot(&image(
        json!({"storage": {"files": list, "directories": [{"path": "/var/d/listed"}]}}),
    ));
    assert_eq!(
        host.list("var/d"),
        ["e/f = ", "listed/db = mine", "opened = mine", "private = mine"]
    );
    for (path, mode) in
        [("", 0o700), ("private", 0o700), ("listed", 0o700), ("opened", 0o640), ("e", 0o755)]
    {
        assert_eq!(host.stat(&format!("var/d/{path}")), (mode, host.core), "{path}");
    }
}

#[test]
fn only_links_that_root_made_are_followed() {
    let host = Host::new();
    host.write("etc/target/secret", "secret");
    host.chmod("etc/target/secret", 0o600);
    host.make_directory("var/disk/app");
    host.make_directory("var/shared");
    host.chmod("var/shared", 0o777);
    symlink("/var/disk/../disk/app", host.path("var/app")).unwrap();
    for name in ["parent", "listed", ".machinist-staging"] {
        symlink(host.path("etc/target"), host.path(&format!("var/shared/{name}"))).unwrap();
    }
    for name in ["file", "seed"] {
        symlink("../../etc/target/secret", host.path(&format!("var/shared/{name}"))).unwrap();
    }
    let seed = |path| with(with(file(path, ""), "overwrite", false), "mode", 0o666);
    let paths = ["/var/app/conf", "/var/shared/parent/secret", "/var/shared/file"];
    let mut list = Vec::from(paths.map(|path| file(path, "new")));
    list.push(seed("/var/shared/seed"));
    let directories = [json!({"path": "/var/shared/listed", "mode": 0o777})];
    host.boot(&image(json!({"storage": {"files": list, "directories": directories}})));
    assert_eq!(host.list("var/disk"), ["app/conf = new"]);
    assert_eq!(host.list("var/shared/parent"), ["secret = new"]);

    // The same link, planted again, must not lead a removal to a file with the same contents.
    fs::remove_dir_all(host.path("var/shared/parent")).unwrap();
    host.write("etc/other/secret", "new");
    symlink("../../etc/other", host.path("var/shared/parent")).unwrap();
    fs::hard_link(host.path("etc/target/secret"), host.path("var/shared/hard")).unwrap();
    host.deploy(&image(files([seed("/var/shared/hard")])));
    assert!(host.run("all").unwrap_err().contains("/var/shared/hard: it is a hard link"));
    assert_eq!(host.list("etc/other"), ["secret = new"]);
    assert_eq!(host.list("etc/target"), ["secret = secret"]);
    assert_eq!((host.stat("etc/target").0, host.stat("etc/target/secret").0), (0o755, 0o600));
}

#[test]
fn a_failure_names_the_path_and_the_cause_and_the_rest_is_delivered() {
    let host = Host::new();
    host.write("etc/group", &host.read("etc/group").replace("core", "other"));
    symlink("unmounted/disk", host.path("var/b")).unwrap();
    host.deploy(&image(files([
        cores(file("/var/a", "")),
        file("/var/b/f", ""),
        file("/var/c", "1"),
    ])));
    let log = host.run("all").unwrap_err();
    assert!(log.starts_with("/var/a: this host has no group core\n"), "{log}");
    assert!(log.contains("/var/b: a link there leads to no directory\n"), "{log}");
    assert_eq!(host.list("var"), ["b -> unmounted/disk", "c = 1"]);
}

#[test]
fn the_early_pass_delivers_what_early_units_need() {
    let mut config = files([file("/usr/local/bin/tool", "1"), file("/var/late", "2")]);
    let unit = "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/local/bin/tool";
    config["systemd"] = json!({"units": [{"name": "a.service", "contents": unit}]});
    let host = Host::new();
    host.deploy(&image(config));
    host.run("early").unwrap();
    assert_eq!(host.list("var"), ["usrlocal/bin/tool = 1"]);
    host.run("all").unwrap();
    assert_eq!(host.list("var"), ["late = 2", "usrlocal/bin/tool = 1"]);
}

#[test]
fn the_special_bits_of_ignition_3_6_reach_the_host() {
    let version = |mode: u32| {
        let files = [cores(with(file("/var/app/tool", "a"), "mode", mode))];
        let directories = [json!({"path": "/var/app/drop", "mode": 0o3777})];
        let storage = json!({"files": files, "directories": directories});
        image(json!({"ignition": {"version": "3.6.0"}, "storage": storage}))
    };
    let host = Host::new();
    for mode in [0o6755, 0o755, 0o4750] {
        host.boot(&version(mode));
        assert_eq!(host.stat("var/app/tool"), (mode, host.core));
        assert_eq!(host.stat("var/app/drop").0, 0o3777);
    }
    host.boot(&image(json!({})));
    assert!(!host.path("var/app").exists());
}

#[test]
fn a_directory_has_the_setgid_bit_only_while_the_config_gives_it() {
    let host = Host::new();
    for mode in [0o2775, 0o775, 0o6770, 0o1770] {
        let inner = format!("var/app/{mode:o}");
        let directories = json!([
            {"path": "/var/app", "mode": mode},
            {"path": format!("/{inner}"), "mode": 0o750},
        ]);
        let storage = json!({"directories": directories});
        host.boot(&image(json!({"ignition": {"version": "3.6.0"}, "storage": storage})));
        assert_eq!([host.stat("var/app").0, host.stat(&inner).0], [mode, 0o750]);
    }
}
