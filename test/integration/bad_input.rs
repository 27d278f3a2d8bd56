//! Bad input that reaches several controllers of one process at once.

use machinist_harness::{Cluster, Crds, Registry, http_client, timeout};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::build::pool::{CONFIG, POOL, key};
use crate::build::site::{Site, launcher};
use crate::resource_override::helpers::*;

/// Our CRDs with no schemas, so that the API server stores anything.
fn schemaless_crds() -> Vec<Value> {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut crds = Crds::Ours.load();
    for crd in &mut crds {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything.clone();
    }
    crds
}

#[tokio::test]
async fn an_object_that_cannot_be_read_gets_an_event_and_stops_no_other() {
    let (cluster, registry) = (Cluster::lease_with(Crds::None).await, Registry::start().await);
    cluster.install_crds(&schemaless_crds()).await;
    let flags = ["--insecure-registry", registry.host(), &loopback_url()];
    let site = Site::with(launcher(&cluster, "*").args(&flags), cluster, registry).await;
    site.worker.configure(json!({})).await;
    let first = site.worker.wait_ready().await;

    let named = |kind, name, spec| json!({"apiVersion": key("v1"), "kind": kind, "metadata": {"name": name}, "spec": spec});
    let nested = (0..1000).fold(json!(0), |inner, _| json!([inner]));
    let bad = [
        (named(POOL, "paused", json!({"paused": "yes"})), "spec.paused"),
        (
            named(POOL, "deep", json!({"machineConfigSelector": {"matchLabels": {"a": nested}}})),
            "spec.machineConfigSelector",
        ),
        (named(CONFIG, "steps", json!({"containerFile": "FROM configs"})), "spec.containerFile"),
        (cluster_override(json!({"podResourceOverride": 50})), "spec.podResourceOverride"),
        (resource_override("mine", json!({"podSelector": 1})), "spec.podSelector"),
    ];
    for (object, field) in bad {
        let (kind, name) =
            (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        // The reply is not read, since the test's own JSON reader has a limit on nesting too.
        let path = site.collection_path(kind).await;
        let request = http_client(Some(&site.ca_pem())).post(format!("{}{path}", site.url()));
        assert_eq!(
            request.bearer_auth(site.token()).json(&object).send().await.unwrap().status(),
            201
        );

        let event = site.wait_event(name, "InvalidObject").await;
        assert_eq!(
            (&event["type"], &event["involvedObject"]["kind"]),
            (&json!("Warning"), &json!(kind))
        );
        assert!(
            event["message"].as_str().unwrap().contains(&format!("{name}: {field}")),
            "{event}"
        );
        if name == "deep" {
            let request =
                http_client(Some(&site.ca_pem())).delete(format!("{}{path}/deep", site.url()));
            assert_eq!(request.bearer_auth(site.token()).send().await.unwrap().status(), 200);
        }
    }

    site.worker.edit(&first, "two").await;
    site.machinist.wait_ready().await;
    site.assert_at_rest().await;
}

#[tokio::test]
async fn slow_clients_are_dropped_from_every_port_while_pods_are_admitted() {
    let cluster = Cluster::lease().await;
    let (machinist, apps) = start_in_process(&cluster).await;
    let registration = cluster.get(MWC, WEBHOOK).await;
    let url = registration["webhooks"][0]["clientConfig"]["url"].as_str().unwrap();
    let webhook = url.split('/').nth(2).unwrap();

    let (half_a_request, half_a_handshake) = (&b"GET /healthz HT"[..], &[0x16, 3, 1, 0, 200][..]);
    let mut slow_clients = Vec::new();
    for (address, opening) in [
        (machinist.health_address(), half_a_request),
        (machinist.metrics_address(), half_a_request),
        (webhook, half_a_handshake),
    ] {
        for _ in 0..50 {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(opening).await.unwrap();
            slow_clients.push(stream);
        }
    }
    let endless =
        reqwest::Body::wrap_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
    let review = http_client(Some(&ca_bundle(&registration))).post(url).body(endless).send();

    let review = tokio::spawn(review);

    assert_eq!(admitted(&apps, pod()).await, "500Mi");
    assert_eq!(machinist.probe("/readyz").await, Ok((200, "ok".into())));
    assert!(machinist.metrics().await.value("process_open_fds", &[]) > Some(0.0));

    assert_eq!(review.await.unwrap().unwrap().status(), 408);
    for mut stream in slow_clients {
        let closed = tokio::time::timeout(timeout(), stream.read_to_end(&mut Vec::new())).await;
        assert_eq!(closed.expect("the slow client is dropped").unwrap(), 0);
    }
}
