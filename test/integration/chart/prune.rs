//! The CronJob that runs `machinist prune`.

use std::collections::BTreeSet;

use machinist_harness::{Machinist, eventually};

use super::rbac::rights_of;
use super::*;
use crate::cli::prune::Shop;

fn container(release: &Release) -> &Value {
    &release.first("CronJob")["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]
}

fn args(release: &Release) -> Vec<&str> {
    items(&container(release)["args"]).iter().map(text).collect()
}

#[test]
fn nothing_prunes_or_may_prune_by_default() {
    let release = Release::new("machinist", &json!({"build": {"openshift": true}}));
    assert!(release.all("CronJob").is_empty());
    assert_eq!(rights_of(&release, "machinist-prune"), BTreeSet::new());
    assert!(!rights_of(&release, "machinist").iter().any(|it| it.contains("imagestreamtags")));
}

#[test]
fn its_account_only_reads_and_its_defaults_are_the_commands() {
    let release = Release::new("machinist", &json!({"prune": {"enabled": true}}));
    let mut rights = rights_of(&release, "machinist-prune");
    rights.retain(|right| !right.starts_with("ClusterRole list "));
    assert_eq!(Vec::from_iter(rights), ["Role get /secrets "]);

    let help = output(Machinist::command(BIN).args(["prune", "--help"]));
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for flag in ["--keep=", "--older-than="] {
        let value =
            args(&release).iter().find_map(|arg| arg.strip_prefix(flag)).unwrap().to_owned();
        assert!(help.contains(&format!("[default: {value}]")), "{flag}{value}");
    }
    let trial = json!({"prune": {"enabled": true, "delete": false}});
    assert!(!args(&Release::new("machinist", &trial)).contains(&"--delete"));
}

#[test]
fn it_reaches_registries_as_the_manager_does() {
    let release = Release::new("home", &everything());
    let (prune, manager) = (container(&release), &release.manager_pod()["spec"]["containers"][0]);
    let expected = [
        "prune",
        "--namespace=home",
        "--keep=0",
        "--older-than=1d12h",
        "--delete",
        "--insecure-registry=one:5000",
        "--insecure-registry=[fd00::1]:5000",
        "--ca-file=/etc/machinist/registry-cas/ca.crt",
        "--pool=worker",
    ];
    assert_eq!(args(&release), expected);
    assert_eq!(items(&prune["env"]), &items(&manager["env"])[1..]);
    assert_eq!(prune["envFrom"], manager["envFrom"]);
    let mounts = items(&prune["volumeMounts"]).iter().map(|mount| text(&mount["mountPath"]));
    assert_eq!(Vec::from_iter(mounts), ["/etc/machinist/registry-cas", "/more"]);
}

#[tokio::test]
async fn it_prunes_on_its_own_rights_and_needs_each_of_them() {
    let shop = Shop::with_images(3).await;
    shop.install_bootc("v1alpha1").await;
    // Pools and MachineOSNodes must be read only where there is a rollout.
    shop.apply(json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy",
        "metadata": {"name": "other"}, "spec": {"rollout": {}},
    }))
    .await;
    let values = json!({
        "build": {"insecureRegistries": [shop.front.host]},
        "prune": {"enabled": true, "keep": 1, "olderThan": "0s"},
    });
    let release = Release::new(shop.namespace(), &values);
    let is_its = |it: &&Value| {
        text(&it["apiVersion"]).starts_with("rbac")
            && text(&it["metadata"]["name"]).ends_with("-prune")
    };
    let account = shop.kubeconfig_for_service_account(shop.namespace(), "machinist-prune").await;
    let command = format!("{} --kubeconfig {}", args(&release).join(" "), account.display());
    let role = release.0.iter().filter(is_its).find(|it| it["kind"] == "ClusterRole").unwrap();
    for object in release.0.iter().filter(is_its).filter(|it| *it != role) {
        shop.apply(object.clone()).await;
    }

    // Each kind in turn is forbidden. The dry run waits for that, so no earlier role is in effect.
    for (rule, granted) in items(&role["rules"]).iter().enumerate() {
        for (position, resource) in items(&granted["resources"]).iter().enumerate() {
            let mut lesser = role.clone();
            lesser["rules"][rule]["resources"][position] = "others".into();
            shop.apply(lesser).await;
            let refusal = format!("cannot list resource {resource}");
            eventually(&refusal, async || {
                let run = shop.run(&command.replace("--delete", "")).await;
                if run.stderr.contains(&refusal) { Ok(()) } else { Err(format!("{run:?}")) }
            })
            .await;
            shop.run(&command).await.fails(1, &refusal);
        }
    }
    assert_eq!(shop.left().await, [0, 1, 2]);

    shop.apply(role.clone()).await;
    eventually("the role to apply", async || {
        let run = shop.run(&command).await;
        if run.code == 0 { Ok(()) } else { Err(run.stderr) }
    })
    .await;
    assert_eq!(shop.left().await, [1, 2]);
}
