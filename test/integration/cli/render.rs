use super::*;

#[tokio::test]
async fn files_get_the_name_that_the_controller_gives_them_once_stored() {
    let cluster = Cluster::lease().await;
    let _manager = renderer(&cluster).await;
    let desk = Desk::at(&cluster);
    let mut extra = machine_config(
        "10-extra",
        json!({"kernelArguments": ["extra"], "fips": null, "osImageUrl": "pruned"}),
    );
    extra["metadata"]["labels"][ROLE] = "extra".into();
    desk.write_yaml(
        "config/all.yaml",
        &[pool("worker", &["worker", "extra"]), extra, motd("data:,hello")],
    );
    let octal =
        std::fs::read_to_string(desk.path("config/all.yaml")).unwrap().replace("420", "0644");
    desk.write("config/all.yaml", octal);

    let from_files = desk.rendered("-f config");
    let name = &from_files["metadata"]["name"];
    desk.kubectl("apply --validate=false -f config");
    wait_render(&cluster, name).await;
    assert_eq!(
        cluster.get("MachineConfig", name.as_str().unwrap()).await["spec"],
        from_files["spec"]
    );

    desk.write(
        "dump.yaml",
        desk.kubectl("get machineconfigs,machineconfigpools -o yaml --show-managed-fields"),
    );
    let from_dump = desk.run("render --pool worker --strict -o json -f dump.yaml").json();
    assert_eq!(&from_dump["metadata"]["name"], name);
}

#[test]
fn every_invalid_machine_config_is_reported_with_file_line_and_field() {
    let desk = Desk::offline();
    desk.write_yaml(
        "a.yaml",
        &[motd("data:,fine"), with_file("relative", json!({"path": "etc/motd"}))],
    );
    desk.write("b.json", format!("{:#}", json!({"kind": "List", "items": [machine_config("tools", json!({"extensions": ["usbguard", "htop"]}))]})));
    desk.write_yaml("c.yaml", &[machine_config("typed", json!({"fips": "yes"}))]);
    let misnamed = machine_config("Odd", json!({"kernelType": "odd"}));
    desk.write("d.yaml", format!("kind: [\n---\n{}", machinist_yaml::to_string(&misnamed)));

    let run = desk.run("render --pool worker -f .");
    assert_eq!(run.exits(1), "");
    let place = |file: &str, text: &str| {
        let line = std::fs::read_to_string(desk.path(file))
            .unwrap()
            .lines()
            .position(|line| line.contains(text));
        format!("error: ./{file}:{}: MachineConfig", line.unwrap() + 1)
    };
    let expected = [
        format!("{} relative: spec.config.storage.files[0].path: ", place("a.yaml", "path: etc")),
        format!("{} tools: spec.extensions[1]: ", place("b.json", "htop")),
        format!("{} typed: spec.fips: ", place("c.yaml", "fips")),
        "error: ./d.yaml:1: ".to_owned(),
        format!("{} Odd: metadata.name: ", place("d.yaml", "Odd")),
        format!("{} Odd: spec.kernelType: ", place("d.yaml", "kernelType")),
    ];
    assert_eq!(run.stderr.lines().count(), expected.len(), "{}", run.stderr);
    run.stderr.lines().zip(expected).for_each(|(line, start)| assert_holds(line, &start));
}

#[test]
fn what_the_controller_would_overlook_is_a_warning_and_fails_strict() {
    let mut foreign = with_file("foreign", json!({"path": "relative"}));
    foreign["metadata"]["labels"][ROLE] = "master".into();
    let mut unlabelled = machine_config("unlabelled", json!({}));
    unlabelled["metadata"]["labels"].take();
    let desk = Desk::offline();
    for (object, warning) in [
        (
            machine_config("typo", json!({"kernelArgs": ["quiet"]})),
            "MachineConfig typo: spec.kernelArgs: unknown field",
        ),
        (
            with_file("typo", json!({"path": "/a", "mod": 420, "contents": {"inline": "a"}})),
            "MachineConfig typo: spec.config.storage.files[0].mod: ",
        ),
        (foreign, "(not in pool worker)"),
        (unlabelled, "no pool takes it"),
    ] {
        desk.write_yaml("all.yaml", &[motd("data:,hello"), object]);
        let run = desk.run("render --pool worker -f all.yaml");
        assert_holds(run.exits(0), "name: rendered-worker-");
        assert_holds(&run.stderr, warning);
        desk.run("render --pool worker --strict -f all.yaml").fails(1, warning);
    }
}

#[test]
fn a_pool_that_the_files_lack_selects_the_role_of_its_name() {
    let desk = Desk::offline();
    let mut infra = machine_config("infra", json!({"kernelArguments": ["infra"]}));
    infra["metadata"]["labels"][ROLE] = "infra".into();
    desk.write_yaml(
        "all.yaml",
        &[infra, machine_config("worker", json!({"kernelArguments": ["worker"]}))],
    );
    desk.write_yaml("pool.yaml", &[pool("infra", &["worker", "infra"])]);

    let alone = desk.run("render --pool infra -o json -f all.yaml");
    assert_eq!(alone.json()["spec"]["kernelArguments"], json!(["infra"]));
    assert_holds(&alone.stderr, "takes the role infra and not worker");
    let with_pool = desk.run("render --pool infra -o json -f .");
    assert_eq!(with_pool.json()["spec"]["kernelArguments"], json!(["worker", "infra"]));
    desk.run("render --pool wroker -f .").fails(1, "no MachineConfigPool wroker");
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let desk = Desk::offline();
    desk.write_yaml("a.yaml", &[motd("data:,hello")]);
    desk.write_yaml("b.yaml", &[motd("data:,goodbye")]);
    for (args, code) in [
        ("render --pool worker -f a.yaml", 0),
        ("blame --pool worker -f a.yaml /etc/motd", 0),
        ("diff a.yaml b.yaml", 1),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = desk.command(args).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(code), Vec::new()), "{args}");
    }
}
