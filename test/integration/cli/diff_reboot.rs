//! What `machinist diff` says of a reboot.

use machinist_harness::{Entry, Image, Registry};

use super::*;

const RESTARTS: &str = "No reboot: motd.service would restart.";

fn live_policy() -> Value {
    os_policy(json!({"rollout": {"live": [{"path": "/etc/motd", "restart": ["motd.service"]}]}}))
}

/// The line before the last, which must be the JSON's message too.
fn said(desk: &Desk, arguments: &str) -> String {
    let text = desk.run(&format!("diff {arguments}")).exits(1).to_owned();
    let json = desk.run(&format!("diff {arguments} -o json"));
    let json: Value = serde_json::from_str(json.exits(1)).unwrap();
    let (line, reboot) = (text.lines().nth_back(1).unwrap(), &json["pools"][0]["reboot"]);
    assert_eq!(reboot["message"].as_str().unwrap_or_default(), line);
    let needed = [("No reboot", "no"), ("A reboot is", "yes"), ("A reboot may", "maybe")];
    let needed = needed.into_iter().find(|(start, _)| line.starts_with(start));
    assert_eq!(reboot["needed"].as_str(), needed.map(|(_, word)| word));
    assert_eq!(reboot["restart"] == json!(["motd.service"]), line == RESTARTS);
    line.into()
}

#[test]
fn files_are_judged_by_the_policy_that_comes_with_them() {
    let desk = Desk::offline();
    let spec = |spec| machine_config("60-more", spec);
    let keys = |keys: &[&str]| {
        let users = json!([{"name": "core", "sshAuthorizedKeys": keys}]);
        machine_config("99-ssh", json!({"config": {"passwd": {"users": users}}}))
    };
    let (old, edited, both) = (motd("data:,a"), motd("data:,b"), keys(&["A", "B"]));
    desk.write_yaml("old.yaml", &[live_policy(), old.clone(), both.clone()]);
    let other = with_file("60-other", json!({"path": "/etc/other", "contents": {"inline": "a"}}));
    let mut with_job = os_config("registry.example.com/os/worker:latest");
    with_job["spec"]["containerFile"] = json!([{"content": "FROM configs\nRUN true\n"}]);
    for (objects, expected) in [
        (vec![edited.clone(), both.clone()], RESTARTS),
        (vec![old.clone(), keys(&["A"])], "No reboot: no unit would restart."),
        (vec![old.clone()], "No reboot: sshd would reload."),
        (
            vec![edited.clone(), both.clone(), other],
            "A reboot is needed: no rule in rollout.live covers /etc/other.",
        ),
        (
            vec![edited.clone(), both.clone(), spec(json!({"kernelArguments": ["quiet"]}))],
            "A reboot is needed: the kernel arguments differ.",
        ),
        (
            vec![edited.clone(), both.clone(), spec(json!({"osImageURL": "example.com/other"}))],
            "A reboot is needed: the foundation differs.",
        ),
        (
            vec![edited.clone(), both.clone(), with_job],
            "A reboot is needed: the foundation differs.",
        ),
        (
            vec![both.clone()],
            "A reboot may be needed: /etc/motd leaves the config, and the base may have a version of its own.",
        ),
    ] {
        desk.write_yaml("new.yaml", &[&[live_policy()], &objects[..]].concat());
        assert_eq!(said(&desk, "--pool worker old.yaml new.yaml"), expected);
    }
    desk.write_yaml("new.yaml", &[edited.clone(), both.clone()]);
    let expected = "A reboot is needed: the pool's policy has no rollout.";
    assert_eq!(said(&desk, "--pool worker old.yaml new.yaml"), expected);

    // The image stays as it is.
    desk.write_yaml("new.yaml", &[os_policy(json!({"rollout": {}})), old.clone(), both]);
    assert_eq!(said(&desk, "--pool worker old.yaml new.yaml"), "");

    desk.write_yaml("old.yaml", &[old]);
    desk.write_yaml("new.yaml", &[edited]);
    assert_holds(&said(&desk, "old.yaml new.yaml"), "its rollout.live must cover /etc/motd");
}

#[tokio::test]
async fn a_cluster_supplies_the_policy_and_what_its_nodes_run() {
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let host = registry.host();
    let pool =
        crate::build::pool::Pool::create(&cluster, "worker", &base, format!("{host}/os")).await;
    let _manager = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), &cluster)
        .args(&["--controllers=render,build", "--leader-elect=false", "--insecure-registry", host])
        .start()
        .await;
    let render = async || {
        let pool = cluster.get("MachineConfigPool", "worker").await;
        pool["spec"]["configuration"]["name"].as_str().unwrap().to_owned()
    };
    let first = pool.first_build().await;
    let old = render().await;
    let second = pool.edit(&first, "second").await;
    let new = render().await;
    cluster.apply(live_policy()).await;

    let desk = Desk::at(&cluster);
    assert_eq!(said(&desk, &format!("{old} {new}")), RESTARTS);
    let images = format!("{} {} --insecure-registry {host}", first.image, second.image);
    assert_eq!(said(&desk, &format!("{images} --pool worker")), RESTARTS);
    assert_holds(&said(&desk, &images), "its rollout.live must cover /etc/motd");

    let mut edit = motd("data:,third");
    edit["metadata"]["name"] = "zz-motd".into();
    desk.write_yaml("new.yaml", &[edit]);
    assert_eq!(said(&desk, "-f new.yaml --pool worker"), RESTARTS);
    let node = json!({"apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSNode",
        "metadata": {"name": "node-1"}, "spec": {"pool": "worker"}});
    cluster.create(node).await;
    let runs = |field: &str, image: &str| json!({field: {"reference": image}});
    cluster.patch_status("MachineOSNode", "node-1", runs("booted", &first.image)).await;
    let expected = "A reboot may be needed: the pool's image is not yet on node-1.";
    assert_eq!(said(&desk, "-f new.yaml --pool worker"), expected);
    cluster.patch_status("MachineOSNode", "node-1", runs("applied", &second.image)).await;
    assert_eq!(said(&desk, "-f new.yaml --pool worker"), RESTARTS);
}

#[tokio::test]
async fn images_are_judged_for_each_architecture() {
    let (desk, registry) = (Desk::offline(), Registry::start().await);
    let host = registry.host();
    let arm = Image::minimal_os().architecture("arm64").layer(&[Entry::file("/etc/motd", "arm")]);
    let base = registry.push_index("base:1", &[Image::minimal_os(), arm]).await;
    for (tag, config) in
        [("with", motd("data:,a")), ("without", machine_config("50-none", json!({})))]
    {
        desk.write_yaml("config.yaml", &[config]);
        let flags =
            format!("--base-image {base} --push {host}/os:{tag} --insecure-registry {host}");
        desk.run(&format!("build -f config.yaml --pool worker {flags}")).exits(0);
    }
    let between =
        |old, new| said(&desk, &format!("{host}/{old} {host}/{new} --insecure-registry {host}"));
    let expected = "A reboot is needed: on arm64, /etc/motd returns to the foundation's version.";
    assert_eq!(between("os:with", "os:without"), expected);
    let expected = "A reboot is needed: this release of machinist did not build both images.";
    assert_eq!(between("base:1", "os:with"), expected);
}
