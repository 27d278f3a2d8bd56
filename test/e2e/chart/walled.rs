//! A release behind a proxy, with a private authority, that observes through a kubeconfig.

use std::fs;

use machinist_harness::{Account, Crds, Registry, RegistryOptions};

use super::helm::Helm;
use super::proxy::{PASSWORD, Proxy};
use super::*;
use crate::build::pool::{CONFIG, Pool, secret, steps};
use crate::build::{base_with_shell, verdict};

#[tokio::test]
async fn the_manager_and_its_job_go_through_a_proxy_and_trust_a_private_authority() {
    let node = Node::lease_with(Crds::None).await;
    let address = Some(node.address());
    let options = RegistryOptions { tls: true, basic_auth: true, address, ..Default::default() };
    let (registry, proxy) = tokio::join!(Registry::start_with(options), Proxy::start(&node));
    let api_server = format!("{}:6443", node.address());
    let kubeconfig = node.kubeconfig_through(&format!("https://{api_server}"), &node.ca_pem());
    let data = json!({
        "proxy": {"HTTPS_PROXY": proxy.url, "NO_PROXY": node.registry().host()},
        "target": {"kubeconfig": fs::read_to_string(kubeconfig).unwrap()},
    });
    for (name, data) in data.as_object().unwrap() {
        let metadata = json!({"name": name});
        node.create(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
    }

    let values = json!({
        "image": {"repository": format!("{}/machinist", node.registry().host()), "tag": "e2e"},
        "replicaCount": 1,
        "log": {"verbosity": 6},
        "crds": {"config": true},
        "resourceOverride": {"enabled": false},
        "build": {
            "builderImage": node.os_image().await,
            "insecureRegistries": [node.registry().host()],
            "registryCAs": registry.ca_pem(),
        },
        "configObserver": {"targetKubeconfig": {"secretName": "target"}},
        "proxy": {"secretName": "proxy"},
    });
    let helm = Helm::new(&node);
    helm.deploy("install", &helm.package(), &values).await.unwrap();
    let manager = node.list_labelled("Pod", MANAGERS).await.remove(0);
    let manager_address = text(&manager["status"]["podIP"]);

    observe(&node).await;
    assert_eq!(proxy.clients_of(&api_server), [manager_address.as_str()]);

    let repository = format!("{}/walled", registry.host());
    let pool = Pool::create(&node, "worker", &base_with_shell(&node).await, repository).await;
    node.apply(secret("push", &Account::FIRST.docker_config(registry.host()))).await;
    pool.configure(steps(
        "FROM configs AS final\nRUN test -n \"$https_proxy\" && echo made > /usr/made",
    ))
    .await;
    let job = node.wait_list("Job", |jobs| !jobs.is_empty()).await.remove(0);
    let ready = verdict(&node).await;
    assert_eq!(ready["status"], "True", "{}", text(&ready["message"]));
    let image = registry.pull(&pool.wait_ready().await.image).await;
    assert_eq!(image.text("/usr/made"), "made\n");

    let clients = proxy.clients_of(registry.host());
    assert!(clients.contains(&manager_address) && clients.len() > 1, "only {clients:?} came");
    for (place, shown) in [
        ("log", node.pod_log(node.namespace(), &name(&manager)).await),
        ("Job", job.to_string()),
        ("MachineOSConfig", node.get(CONFIG, "worker").await.to_string()),
        ("image's config", image.config.to_string()),
    ] {
        assert!(!shown.contains(PASSWORD), "the proxy's password is in the {place}");
    }
}
