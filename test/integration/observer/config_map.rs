//! The ConfigMap sink, with nothing going wrong but its input.

use std::process::Command;

use machinist_harness::{Crds, eventually_eq, output, scratch_dir, tool};

use super::*;

const ERRORS: &str = "machinist/observation-errors";

#[tokio::test]
async fn the_manuals_example_works() {
    let cluster = Cluster::lease().await;
    let _machinist = observer(&cluster).start().await;
    let page = crate::manual::page("reference/openshift-observer.md");
    let mut blocks = crate::manual::blocks(&page).map(|(_, text)| parse_yaml(&format!("{text}\n")));
    let (example, result) = (blocks.next().unwrap(), blocks.next().unwrap());
    for object in example {
        cluster.apply(object).await;
    }
    cluster.wait_for("ConfigMap", CONFIG_MAP, |object| parse_yaml(text_of(object)) == result).await;
}

#[tokio::test]
async fn each_source_takes_two_requests_and_one_roll_and_a_restart_takes_none() {
    let cluster = Cluster::lease().await;
    create_sink(&cluster, "kind: Config\n").await;
    let mut machinist = observer(&cluster).start().await;
    cluster.assert_at_rest().await;
    let audit = cluster.audit_from_now();

    let mut expected = with_hostname("registry:5000");
    expected["kind"] = json!("Config");
    set_hostname(&cluster, "registry:5000").await;
    wait_rolled(&cluster, &expected).await;
    // A rollout under way must not get in the way of the next.
    cluster.patch_status("Deployment", DEPLOYMENT, json!({"replicas": 1})).await;
    set_build_defaults(&cluster, json!({"resources": {"limits": {"memory": 4294967296u64}}})).await;
    expected["build"] =
        json!({"buildDefaults": {"resources": {"limits": {"memory": "4294967296"}}}});
    wait_rolled(&cluster, &expected).await;
    set_deployer_image(&cluster, "deployer:1").await;
    expected["deployer"] = with_deployer("deployer:1")["deployer"].take();
    wait_rolled(&cluster, &expected).await;

    cluster.assert_at_rest().await;
    assert_eq!(work(&audit), ["patch configmaps 200", "patch deployments 200"].repeat(3));
    machinist.wait_log(r#""internalRegistryHostname": "registry:5000""#).await;

    let audit = cluster.audit_from_now();
    machinist.restart().await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:?}", audit.writes());
    assert_eq!(rolls(&cluster).await, 3);
}

#[tokio::test]
async fn a_key_that_is_no_longer_observed_is_removed_with_one_roll() {
    let cluster = Cluster::lease().await;
    set_hostname(&cluster, "old").await;
    create_sink(&cluster, "dockerPullSecret: {internalRegistryHostname: old}\nkind: Config").await;
    let _machinist = observer(&cluster).start().await;

    set_hostname(&cluster, "").await;
    wait_rolled(&cluster, &json!({"kind": "Config"})).await;
    cluster.assert_at_rest().await;
    assert_eq!((cluster.audit().writes().len(), rolls(&cluster).await), (2, 1));
}

#[tokio::test]
async fn a_roll_changes_nothing_but_the_checksum() {
    let cluster = Cluster::lease().await;
    create_sink(&cluster, "{}").await;
    let mut spec = cluster.get("Deployment", DEPLOYMENT).await["spec"].take();
    set_hostname(&cluster, "new").await;
    let _machinist = observer(&cluster).start().await;

    let text = wait_rolled(&cluster, &with_hostname("new")).await;
    spec["template"]["metadata"]["annotations"]["config-checksum"] = json!(checksum(&text));
    assert_eq!(cluster.get("Deployment", DEPLOYMENT).await["spec"], spec);
    assert_eq!(cluster.get("ConfigMap", CONFIG_MAP).await["data"]["other"], "kept");
}

#[tokio::test]
async fn edits_to_an_owned_key_or_the_checksum_are_repaired() {
    let cluster = Cluster::lease().await;
    create_sink(&cluster, "{}").await;
    set_hostname(&cluster, "right").await;
    let _machinist = observer(&cluster).start().await;
    wait_rolled(&cluster, &with_hostname("right")).await;

    cluster.apply(config_map(&with_hostname("wrong").to_string())).await;
    wait_rolled(&cluster, &with_hostname("right")).await;
    cluster.assert_at_rest().await;
    assert_eq!(rolls(&cluster).await, 1, "the pods already have the repaired text");

    let no_annotations = json!({"spec": {"template": {"metadata": {"annotations": null}}}});
    cluster.patch("Deployment", DEPLOYMENT, no_annotations).await;
    wait_rolled(&cluster, &with_hostname("right")).await;
}

#[tokio::test]
async fn an_empty_or_missing_file_and_a_value_of_the_wrong_type_are_overwritten() {
    let cluster = Cluster::lease().await;
    set_hostname(&cluster, "right").await;
    let _machinist = observer(&cluster).start().await;
    create_sink(&cluster, "").await;
    wait_rolled(&cluster, &with_hostname("right")).await;

    let wrong_type = json!({"config.yaml": "dockerPullSecret: {internalRegistryHostname: 5}"});
    for data in [wrong_type, json!({"config.yaml": "build: 1"}), Value::Null] {
        cluster.patch("ConfigMap", CONFIG_MAP, json!({"data": data})).await;
        wait_rolled(&cluster, &with_hostname("right")).await;
    }
}

#[tokio::test]
async fn a_file_that_does_not_parse_is_reported_and_left_alone() {
    let cluster = Cluster::lease().await;
    create_sink(&cluster, "{}").await;
    cluster.apply(config_map("kind: Config\n  broken: [\n")).await;
    set_hostname(&cluster, "new").await;
    let machinist = observer(&cluster).start().await;

    let event = cluster.wait_event(CONFIG_MAP, DEGRADED).await;
    assert!(event["message"].as_str().unwrap().contains("config.yaml: line 2"), "{event}");
    assert!(cluster.audit().writes().iter().all(|write| write.resource == "events"));
    wait_gauge(&machinist, 1.0).await;

    cluster.apply(config_map("")).await;
    wait_rolled(&cluster, &with_hostname("new")).await;
    wait_gauge(&machinist, 0.0).await;
}

#[tokio::test]
async fn strings_that_look_like_other_types_are_still_strings_to_kubectl() {
    let cluster = Cluster::lease().await;
    let values =
        ["yes", "on", "n", "0644", "1e3", "0x1F", "1_000", "~", "12:30", "2026-01-01", "a: b\n#c"];
    let env = values.map(|value| json!({"name": "V", "value": value}));
    set_build_defaults(&cluster, json!({"env": env})).await;
    cluster
        .create(config_map("apiVersion: example/v1\nkind: Config\nmode: 0644\nflag: yes\n"))
        .await;
    let _machinist = observer(&cluster).start().await;
    let written = cluster.wait_for("ConfigMap", CONFIG_MAP, |o| text_of(o).contains("build")).await;

    let dir = scratch_dir();
    let file = dir.path().join("config.yaml");
    std::fs::write(&file, text_of(&written)).unwrap();
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl.arg("--kubeconfig").arg(cluster.kubeconfig());
    kubectl.args(["patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename"]);
    let read: Value = output(kubectl.arg(file)).parse().unwrap();
    assert_eq!(read["build"]["buildDefaults"]["env"], json!(env));
    assert_eq!([&read["mode"], &read["flag"]], [&json!(0o644), &json!(true)]);
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_an_absent_source_until_it_appears() {
    let cluster = Cluster::lease_with(Crds::None).await;
    create_sink(&cluster, &with_hostname("old").to_string()).await;
    set_deployer_image(&cluster, "deployer:1").await;
    let _machinist = observer(&cluster).start().await;
    let mut expected = with_deployer("deployer:1");
    wait_rolled(&cluster, &expected).await;
    cluster.assert_at_rest().await;

    install_schemaless(&cluster, &["Image"]).await;
    set_hostname(&cluster, "new").await;
    expected["dockerPullSecret"] = json!({"internalRegistryHostname": "new"});
    wait_rolled(&cluster, &expected).await;

    cluster.delete("CustomResourceDefinition", "images.config.openshift.io").await;
    wait_rolled(&cluster, &with_deployer("deployer:1")).await;
}

#[tokio::test]
async fn a_source_that_does_not_decode_holds_only_its_own_paths() {
    let cluster = Cluster::lease_with(Crds::None).await;
    install_schemaless(&cluster, &["Image"]).await;
    set_hostname(&cluster, 5).await;
    set_deployer_image(&cluster, "deployer:1").await;
    create_sink(&cluster, &with_hostname("old").to_string()).await;
    let _machinist = observer(&cluster).start().await;

    let mut expected = with_deployer("deployer:1");
    expected["dockerPullSecret"] = json!({"internalRegistryHostname": "old"});
    wait_rolled(&cluster, &expected).await;
    let errors = async || {
        cluster.get("ConfigMap", CONFIG_MAP).await["metadata"]["annotations"][ERRORS].take()
    };
    let error = "Image cluster: status.internalRegistryHostname: invalid type: integer `5`, expected a string";
    assert_eq!(errors().await, error);
    assert_eq!(cluster.wait_event(CONFIG_MAP, DEGRADED).await["message"], error);
    cluster.assert_at_rest().await;

    set_hostname(&cluster, "old").await;
    eventually_eq("the errors", Value::Null, errors).await;
    assert_eq!(rolls(&cluster).await, 1);
}

#[tokio::test]
async fn a_config_map_whose_data_may_not_change_says_so() {
    let cluster = Cluster::lease().await;
    create_sink(&cluster, "{}").await;
    cluster.patch("ConfigMap", CONFIG_MAP, json!({"immutable": true})).await;
    set_hostname(&cluster, "new").await;
    let machinist = observer(&cluster).start().await;
    let errors = |it: &Value| it["metadata"]["annotations"]["machinist/observation-errors"].clone();
    cluster
        .wait_for("ConfigMap", CONFIG_MAP, |it| errors(it).to_string().contains("immutable"))
        .await;
    wait_gauge(&machinist, 1.0).await;

    cluster.delete("Image", "cluster").await;
    cluster.wait_for("ConfigMap", CONFIG_MAP, |it| errors(it).is_null()).await;
    wait_gauge(&machinist, 0.0).await;
}

#[tokio::test]
async fn the_resource_sink_can_be_left_to_its_own_operator() {
    let cluster = Cluster::lease().await;
    install_schemaless(&cluster, &[OPERATOR]).await;
    let theirs = cluster.create(operator(&with_hostname("theirs"))).await;
    create_sink(&cluster, "{}").await;
    set_hostname(&cluster, "hosted").await;
    let _machinist = observer(&cluster).args(&["--observer-resource-sink=false"]).start().await;
    wait_rolled(&cluster, &with_hostname("hosted")).await;
    cluster.assert_at_rest().await;
    assert_eq!(cluster.get(OPERATOR, "cluster").await, theirs);
}
