use machinist_api::machineconfiguration::{MachineConfig, OsImageStream, ROLE_LABEL};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::{Defaults, select};

fn files(name: &str, files: Value) -> MachineConfig {
    ignition(name, json!({"storage": {"files": files}}))
}

fn file(path: &str, text: &str) -> Value {
    json!({"path": path, "contents": {"source": format!("data:,{text}")}})
}

#[test]
fn every_invalid_machine_config_is_named_with_its_field() {
    let legacy = json!({"ignition": {"version": "2.2.0"}, "storage": {"files": [
        {"filesystem": "root", "path": "/a", "mode": 644},
        {"filesystem": "root", "path": "/b"},
    ]}});
    let result = first_render(&[
        worker("c", json!({"config": legacy})),
        files("good", json!([file("/a", "")])),
        files("a", json!([file("/a", ""), file("b", "")])),
        worker("b", json!({"kernelType": "rt"})),
    ]);
    assert!(result.clone().unwrap_err().to_string().ends_with("for octal 0644, write 420"));
    let expected = [
        "a spec.config.storage.files[1].path",
        "b spec.kernelType",
        "c spec.config.storage.files[0].mode",
    ];
    assert_eq!(culprits(result), expected);
}

#[test]
fn a_contradiction_between_valid_inputs_is_traced_to_one() {
    let result = first_render(&[
        files("a", json!([file("/x", ""), file("/y", "")])),
        ignition("b", json!({"storage": {"links": [{"path": "/etc/l", "target": "/z"}]}})),
        files("c", json!([file("/etc/l/f", "")])),
    ]);
    assert_eq!(culprits(result), ["c spec.config.storage.files[0].path"]);
}

#[test]
fn only_changes_that_machines_cannot_follow_are_refused() {
    let current = first_render(&[ignition("a", json!({}))]).unwrap().machine_config;
    let users = |user: Value| json!({"passwd": {"users": [user]}});
    let append = json!({"path": "/a", "append": [{"source": "data:,x"}]});
    for allowed in [
        json!({"storage": {"links": [{"path": "/l", "target": "/t"}], "files": [append]}}),
        json!({"storage": {"luks": [{"name": "v", "device": "/dev/sdb"}]}}),
        users(json!({"name": "core", "sshAuthorizedKeys": ["k"]})),
        users(json!({"name": "core", "passwordHash": ""})),
        users(json!({"name": "ada", "uid": 1500, "groups": ["g"], "sshAuthorizedKeys": ["k"]})),
        json!({"passwd": {"groups": [{"name": "g"}]}}),
    ] {
        next_render(&current, &[ignition("a", allowed)]).unwrap();
    }
    let raid = json!([{"name": "r", "level": "raid1", "devices": ["/dev/a", "/dev/b"]}]);
    let force = file("/run/machine-config-daemon-force", "");
    for (refused, field) in [
        (json!({"kernelArguments": {"shouldExist": ["x"]}}), "kernelArguments"),
        (json!({"storage": {"filesystems": [{"device": "/dev/a"}]}}), "storage.filesystems"),
        (json!({"storage": {"raid": raid}}), "storage.raid"),
        (json!({"storage": {"files": [force]}}), "storage.files[0].path"),
    ] {
        let result = next_render(&current, &[ignition("a", json!({})), ignition("b", refused)]);
        assert_eq!(culprits(result), [format!("b spec.config.{field}")]);
    }
}

#[test]
fn accounts_may_change_as_far_as_sysusers_can_follow() {
    let ada = json!({"name": "ada", "uid": 1500, "groups": ["a"], "sshAuthorizedKeys": ["k"]});
    let ops = json!({"name": "ops", "gid": 1600});
    let passwd = |user: &Value, group: &Value| {
        [ignition("a", json!({"passwd": {"users": [user], "groups": [group]}}))]
    };
    let current = first_render(&passwd(&ada, &ops)).unwrap().machine_config;
    let with = |object: &Value, key: &str, value: Value| {
        let mut object = object.clone();
        object[key] = value;
        object
    };
    next_render(&current, &[ignition("a", json!({}))]).unwrap();
    for (key, value) in [
        ("sshAuthorizedKeys", json!(["other"])),
        ("groups", json!(["b", "a"])),
        ("shouldExist", json!(false)),
        ("system", json!(false)),
        ("shell", json!("")),
    ] {
        next_render(&current, &passwd(&with(&ada, key, value), &ops)).expect(key);
    }
    for (key, value, field) in [
        ("uid", json!(1501), "uid"),
        ("uid", Value::Null, "uid"),
        ("name", json!("bob"), "uid"),
        ("groups", json!(["b"]), "groups"),
        ("shell", json!("/bin/zsh"), "shell"),
        ("homeDir", json!("/srv/ada"), "homeDir"),
        ("primaryGroup", json!("ops"), "primaryGroup"),
        ("gecos", json!("Ada"), "gecos"),
        ("system", json!(true), "system"),
        ("noUserGroup", json!(true), "noUserGroup"),
    ] {
        let result = next_render(&current, &passwd(&with(&ada, key, value), &ops));
        assert_eq!(culprits(result), [format!("a spec.config.passwd.users[0].{field}")]);
    }
    let moved = passwd(&with(&ada, "uid", json!(1501)), &ops);
    let keys = json!({"passwd": {"users": [{"name": "ada", "sshAuthorizedKeys": ["l"]}]}});
    let result = next_render(&current, &[moved[0].clone(), ignition("b", keys)]);
    assert_eq!(culprits(result), ["a spec.config.passwd.users[0].uid"]);
    for (key, value, field) in [
        ("gid", json!(1601), "gid"),
        ("name", json!("dev"), "gid"),
        ("system", json!(true), "system"),
    ] {
        let result = next_render(&current, &passwd(&ada, &with(&ops, key, value)));
        assert_eq!(culprits(result), [format!("a spec.config.passwd.groups[0].{field}")]);
    }
}

#[test]
fn the_current_renders_keys_are_read_in_any_case() {
    let current = ignition("current", json!({"Storage": {"Disks": [{"device": "/dev/a"}]}}));
    let current = MachineConfig::new(&format!("rendered-worker-{}", "0".repeat(32)), current.spec);
    next_render(&current, &[ignition("a", json!({"storage": {"disks": [{"device": "/dev/a"}]}}))])
        .unwrap();
    let removed = next_render(&current, &[ignition("a", json!({}))]);
    assert_eq!(culprits(removed), ["- spec.config.storage.disks"]);
}

#[test]
fn turning_fips_off_is_refused_although_no_input_is_at_fault() {
    let current = first_render(&[worker("a", json!({"fips": true}))]).unwrap().machine_config;
    assert_eq!(culprits(next_render(&current, &[worker("a", json!({}))])), ["- spec.fips"]);
}

#[test]
fn a_tampered_render_does_not_block_its_own_repair() {
    let inputs = [worker("a", json!({}))];
    let mut current = first_render(&inputs).unwrap().machine_config;
    current.spec.fips = true;
    assert!(!next_render(&current, &inputs).unwrap().machine_config.spec.fips);
}

#[test]
fn a_render_over_the_size_limit_names_its_largest_input() {
    let sized =
        |name: &str, size| files(name, json!([file(&format!("/{name}"), &"x".repeat(size))]));
    first_render(&[sized("a", 700_000), sized("b", 800_000)]).unwrap();
    let failure = first_render(&[sized("a", 700_000), sized("b", 900_000)]).unwrap_err();
    assert!(failure.to_string().contains("its largest input is MachineConfig b"), "{failure}");
}

#[test]
fn a_selector_that_kubernetes_would_refuse_is_an_error() {
    let expression = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]});
    for selector in [
        json!(null),
        json!({}),
        json!({"matchLabels": {}}),
        expression("In", &[]),
        expression("NotIn", &[]),
        expression("Exists", &["v"]),
        expression("Equals", &["v"]),
    ] {
        assert!(select(&pool(selector.clone()), []).is_err(), "{selector}");
    }
}

#[test]
fn a_negative_selector_takes_no_render_and_refuses_an_unlabelled_input() {
    let pool = pool(json!({"matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]}));
    let input = worker("a", json!({"kernelArguments": ["quiet"]}));
    let first = render(&pool, [&input], &Default::default()).unwrap().machine_config;
    let second = render(&pool, [&input, &first], &Default::default()).unwrap().machine_config;
    assert_eq!(first, second);

    let bare = MachineConfig::new("bare", Default::default());
    let result = render(&pool, [&input, &bare], &Default::default());
    assert_eq!(culprits(result), ["bare metadata.labels"]);
}

#[test]
fn the_base_image_flag_is_the_last_resort() {
    let config = |image: &str| {
        from_value(json!({"metadata": {}, "spec": {"baseOSContainerImage": image}})).unwrap()
    };
    for (controller_config, own, expected) in [
        (None, "", "flag"),
        (Some(config("")), "", "flag"),
        (Some(config("cc")), "", "cc"),
        (None, "own", "own"),
    ] {
        let defaults = Defaults::new(controller_config.as_ref(), Some("flag"));
        let rendered =
            render(&worker_pool(), [&worker("a", json!({"osImageURL": own}))], &defaults);
        assert_eq!(rendered.unwrap().machine_config.spec.os_image_url, expected);
    }
}

#[test]
fn an_image_stream_excludes_an_image_override() {
    let mut pool = worker_pool();
    pool.spec.os_image_stream = Some(OsImageStream { name: "stable".into() });
    let result = render(&pool, [&worker("a", json!({"osImageURL": "own"}))], &Default::default());
    assert_eq!(culprits(result), ["a spec.osImageURL"]);
}

fn inputs() -> impl Strategy<Value = Vec<MachineConfig>> {
    let input = (any::<bool>(), "/[a-c]", "[a-z]{0,3}", proptest::collection::vec(".{0,12}", 0..3));
    proptest::collection::vec(input, 1..8).prop_map(|inputs| {
        let build =
            |(index, (is_worker, path, text, arguments)): (usize, (_, String, String, _))| {
                let mut input = files(&format!("{index}"), json!([file(&path, &text)]));
                input.spec.kernel_arguments = arguments;
                let role = if is_worker { "worker" } else { "infra" };
                input.metadata.labels = Some([(ROLE_LABEL.into(), role.into())].into());
                input
            };
        inputs.into_iter().enumerate().map(build).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_render_ignores_listing_order_and_is_a_fixed_point(
        (listed, shuffled) in inputs().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle()))
    ) {
        let pool = pool(json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "Exists"}]}));
        let rendered = |inputs| render(&pool, inputs, &Default::default()).unwrap().machine_config;
        let first = rendered(&listed);
        prop_assert_eq!(&first, &rendered(&shuffled));
        let again = vec![worker("again", serde_json::to_value(&first.spec).unwrap())];
        prop_assert_eq!(first, rendered(&again));
    }
}
