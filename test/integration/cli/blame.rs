use super::*;

fn layered() -> Vec<Value> {
    let unit = |name: &str, unit: Value| {
        machine_config(name, json!({"config": {"systemd": {"units": [unit]}}}))
    };
    vec![
        pool("worker", &["worker"]),
        machine_config(
            "00-link",
            json!({"config": {"storage": {"links": [{"path": "/etc/motd", "target": "/run/motd"}]}}}),
        ),
        motd("data:,hello"),
        with_file("60-text", json!({"path": "/etc/motd", "contents": {"source": "data:,goodbye"}})),
        unit("70-unit", json!({"name": "a.service", "enabled": true, "contents": "[Unit]\n"})),
        unit(
            "80-unit",
            json!({"name": "a.service", "enabled": false, "dropins": [{"name": "b.conf", "contents": ""}]}),
        ),
    ]
}

#[tokio::test]
async fn each_field_of_a_path_is_traced_in_the_cluster() {
    let cluster = Cluster::lease().await;
    for object in layered() {
        cluster.apply(object).await;
    }
    let desk = Desk::at(&cluster);
    let expected = "\
file /etc/motd
MACHINECONFIG   SUPPLIES   OVERRIDDEN                 SOURCE
60-text         contents   -                          spec.config.storage.files[0]
50-motd         mode       contents                   spec.config.storage.files[0]
00-link         -          the whole link /etc/motd   spec.config.storage.links[0]
";
    for path in ["/etc/motd", "/etc//motd"] {
        assert_eq!(desk.run(&format!("blame --pool worker {path}")).exits(0), expected);
    }
    desk.run("blame --pool worker /etc/hosts")
        .fails(1, "no MachineConfig of pool worker declares /etc/hosts");
    desk.run("blame --pool absent /etc/motd").fails(1, "no MachineConfigPool absent");
}

#[test]
fn a_unit_is_found_by_name_or_path_with_its_drop_ins() {
    let desk = Desk::offline();
    desk.write_yaml("a.yaml", &layered()[4..]);
    let expected = "\
unit a.service
MACHINECONFIG   SUPPLIES   OVERRIDDEN   SOURCE
80-unit         enabled    -            a.yaml:30
70-unit         contents   enabled      a.yaml:13

drop-in a.service.d/b.conf
MACHINECONFIG   SUPPLIES   OVERRIDDEN   SOURCE
80-unit         contents   -            a.yaml:30
";
    for name in ["a.service", "a", "/etc/systemd/system/a.service"] {
        assert_eq!(desk.run(&format!("blame --pool worker -f a.yaml {name}")).exits(0), expected);
    }
}
