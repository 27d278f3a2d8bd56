//! Each example, and what the manager makes of it.

use std::fs;
use std::path::Path;

use machinist_harness::{
    Api, EntryKind, Machinist, RegistryClient, output, parse_yaml, repository_root,
};
use serde_json::Value;

use crate::heading;

const SINK: &str = "openshift-controller-manager";

pub(crate) async fn os_image(api: &Api, registry: &RegistryClient) {
    heading("1. MachineConfigs become an OS image (manifests/examples/os-image.yaml)");
    api.apply_yaml(&example("os-image.yaml").replace("registry.example.com", registry.host()))
        .await;
    let config = api.wait_condition("MachineOSConfig", "worker", "Ready", "True").await;
    let pool = api.get("MachineConfigPool", "worker").await;
    let reference = text(&config["status"]["currentImagePullSpec"]);
    println!("rendered:  {}", text(&pool["spec"]["configuration"]["name"]));
    println!("build:     {}", text(&config["status"]["machineOSBuild"]["name"]));
    println!("image:     {reference}");

    let image = registry.pull(reference).await;
    println!("\nRead back from the registry, it has this layer on top of the base:");
    for entry in image.layers.last().unwrap() {
        match &entry.kind {
            EntryKind::File(contents) => {
                println!("    {} ({:04o}, {} bytes)", entry.path, entry.mode, contents.len())
            }
            EntryKind::Symlink(target) => println!("    {} -> {target}", entry.path),
            _ => {}
        }
    }
    show("Its /etc/motd", image.text("/etc/motd"));
}

pub(crate) async fn resource_override(api: &Api, binary: &Path) {
    heading("2. A pod's requests follow its limits (manifests/examples/resource-override.yaml)");
    let arguments = "preview -f sample-pod.yaml --policy resource-override.yaml";
    let mut preview = Machinist::command(fs::canonicalize(binary).unwrap());
    preview.args(arguments.split(' ')).current_dir(repository_root().join("manifests/examples"));
    show(&format!("Before anything is applied, `machinist {arguments}`"), &output(&mut preview));

    api.apply_yaml(&example("resource-override.yaml")).await;
    api.wait_condition("ClusterResourceOverride", "cluster", "Available", "True").await;

    let pod = parse_yaml(&example("sample-pod.yaml")).remove(0);
    let resources = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    show("As written in sample-pod.yaml", &machinist_yaml::to_string(&resources(&pod)));
    show("As admitted", &machinist_yaml::to_string(&resources(&api.create(pod).await)));
}

pub(crate) async fn config_observer(api: &Api) {
    heading("3. Cluster settings reach a component (manifests/examples/config-observer.yaml)");
    let applied = api.apply_yaml(&example("config-observer.yaml")).await;
    let config = |config_map: &Value| text(&config_map["data"]["config.yaml"]).to_string();
    show("config.yaml as written", &config(&applied[0]));

    let observed = api
        .wait_for("ConfigMap", &format!("{SINK}-config"), |sink| config(sink).contains("GOFLAGS"))
        .await;
    show("With the Build settings observed", &config(&observed));
    let checksum = |deployment: &Value| {
        deployment["spec"]["template"]["metadata"]["annotations"]["config-checksum"].clone()
    };
    let deployment =
        api.wait_for("Deployment", SINK, |deployment| checksum(deployment).is_string()).await;
    println!("\nDeployment {SINK} rolls, with config-checksum {}", text(&checksum(&deployment)));
}

pub(crate) async fn declared_observer(api: &Api) {
    heading("4. Any workload follows its sources (manifests/examples/roll-a-workload.yaml)");
    api.apply_yaml(&example("roll-a-workload.yaml")).await;
    let shop = api.in_namespace("shop");
    shop.wait_condition("ConfigObserver", "app", "Ready", "True").await;
    let config_map = shop.get("ConfigMap", "app").await;
    show("config.yaml, with the Service's address", text(&config_map["data"]["config.yaml"]));

    let checksums = |deployment: &Value| {
        machinist_yaml::to_string(&deployment["spec"]["template"]["metadata"]["annotations"])
    };
    let before = checksums(&shop.get("Deployment", "app").await);
    show("The annotations of the Deployment's pods", &before);
    shop.patch("Secret", "db-login", serde_json::json!({"stringData": {"password": "new"}})).await;
    let rolled = shop.wait_for("Deployment", "app", |it| checksums(it) != before).await;
    show("After a change of the Secret's password, which rolls them", &checksums(&rolled));
}

fn example(name: &str) -> String {
    fs::read_to_string(repository_root().join("manifests/examples").join(name)).expect(name)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected text, not {value}"))
}

fn show(title: &str, text: &str) {
    println!("\n{title}:");
    text.lines().for_each(|line| println!("    {line}"));
}
