//! A cluster that cannot reach the registry of its base image.

use k8s_openapi::ByteString;
use machinist_harness::{Account, scratch_dir};
use serde_json::{Value, json};

use super::pool::{MOTD, secret, steps};
use super::site::Site;

/// Nothing listens here.
const UPSTREAM: &str = "127.0.0.1:1";
const DROP_IN: &str = "/etc/containers/registries.conf.d/lab mirror.conf";

fn conf(mirror: &str) -> String {
    format!("[[registry]]\nlocation = '{UPSTREAM}'\n[[registry.mirror]]\nlocation = '{mirror}'\n")
}

async fn set_drop_in(site: &Site, text: &str) {
    let encoded = json!(ByteString(text.into()));
    let source = format!("data:;base64,{}", encoded.as_str().unwrap());
    let file = json!({"path": DROP_IN, "contents": {"source": source}});
    site.worker.ignition("mirror", json!({"storage": {"files": [file]}})).await;
}

async fn use_upstream_base(site: &Site) {
    site.worker
        .machine_config("base", json!({"osImageURL": format!("{UPSTREAM}/base:latest")}))
        .await;
}

/// The contents of what a Job has mounted at `path`.
async fn mounted(site: &Site, job: &Value, path: &str) -> Value {
    let pod = &job["spec"]["template"]["spec"];
    let find = |list: &Value, field: &str, value: &Value| {
        list.as_array().unwrap().iter().find(|item| item[field] == *value).unwrap().clone()
    };
    let mount = find(&pod["containers"][0]["volumeMounts"], "mountPath", &json!(path));
    let volume = find(&pod["volumes"], "name", &mount["name"]);
    match mount["subPath"].as_str() {
        Some(key) => {
            site.get("ConfigMap", volume["configMap"]["name"].as_str().unwrap()).await["data"][key]
                .clone()
        }
        None => {
            let secret = site.get("Secret", volume["secret"]["secretName"].as_str().unwrap()).await;
            let bytes: ByteString =
                serde_json::from_value(secret["data"][".dockerconfigjson"].clone()).unwrap();
            serde_json::from_slice(&bytes.0).unwrap()
        }
    }
}

#[tokio::test]
async fn a_mirror_in_the_render_is_used_once_it_is_written_correctly() {
    let site = Site::start(&[]).await;
    use_upstream_base(&site).await;
    site.assert_at_rest().await;
    site.worker.configure(json!({})).await;
    assert!(site.worker.wait_reason("RegistryUnavailable").await.contains(UPSTREAM));

    set_drop_in(&site, "[[registry]]\nlocation = quay.io").await;
    let message = site.worker.wait_reason("BuildFailed").await;
    assert!(message.contains(&format!("{DROP_IN}: line 2")), "{message}");

    set_drop_in(&site, &conf(site.registry.host())).await;
    let image = site.registry.pull(&site.worker.wait_ready().await.image).await;
    assert_eq!(image.text(MOTD), "one");
    let base = site.base.replace(site.registry.host(), UPSTREAM);
    assert_eq!(image.config["config"]["Labels"]["machinist.base"], base);
}

#[tokio::test]
async fn the_flag_wins_and_a_job_gets_both_files_and_literal_logins() {
    let (cluster, registry) =
        (machinist_harness::Cluster::lease().await, machinist_harness::Registry::start().await);
    let (folder, own, renders) = (scratch_dir(), conf(registry.host()), conf("127.0.0.1:2"));
    let path = folder.path().join("registries.conf");
    std::fs::write(&path, &own).unwrap();
    let site = Site::on(cluster, registry, &["--registries-conf", path.to_str().unwrap()]).await;
    use_upstream_base(&site).await;
    set_drop_in(&site, &renders).await;
    let host = site.registry.host();
    site.apply(secret("push", &Account::FIRST.docker_config(&host.replacen("127", "*", 1)))).await;
    site.apply(secret("pull", &Account::SECOND.docker_config("*.example"))).await;
    site.assert_at_rest().await;

    let mut spec = steps("COPY --from=tools.example/cli:1 /cli /usr/bin/");
    spec["baseImagePullSecret"] = json!({"name": "pull"});
    site.worker.configure(spec).await;

    let job = site.job().await;
    assert_eq!(mounted(&site, &job, DROP_IN).await, renders);
    assert_eq!(
        mounted(&site, &job, "/etc/containers/registries.conf.d/zz-machinist.conf").await,
        own
    );
    for (role, account, host) in
        [("final", Account::FIRST, host), ("base", Account::SECOND, "tools.example")]
    {
        let config = mounted(&site, &job, &format!("/run/machinist/{role}")).await;
        assert_eq!(
            config["auths"][host]["auth"],
            account.docker_config(host)["auths"][host]["auth"]
        );
    }
}
