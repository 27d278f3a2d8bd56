//! Live changes, from real images through the real skopeo.

use machinist_harness::{Crds, Entry, Image, Registry, Server};

use super::*;
use crate::signing::{Key, build};

const MOTD: &str = "/etc/motd";

/// Asks the agent about the image `reference`, with a rule for [`MOTD`].
async fn ask(node: &Node<'_>, id: &str, action: &str, reference: &str) {
    let live = json!([{"path": MOTD, "restart": ["motd.service"]}]);
    let request = json!({"id": id, "action": action, "live": live, "isRollback": id == "back"});
    node.patch(json!({"request": request, "target": {"reference": reference}})).await;
}

async fn plan(node: &Node<'_>, id: &str, reference: &str) -> Value {
    ask(node, id, "Prepare", reference).await;
    node.succeeds(id).await["attempt"]["plan"].take()
}

async fn booted<'a>(cluster: &'a Cluster, registry: &Registry, image: &str) -> Node<'a> {
    let mut node = Node::new(cluster, "live").await;
    node.host = StandInHost::new(image);
    node.host.install_skopeo();
    node.host.use_old_bootc();
    node.host.add_image(image, &registry.pull(image).await);
    node.start().await;
    node
}

#[tokio::test]
async fn only_an_image_that_the_hosts_policy_accepts_is_applied() {
    let (cluster, registry, key) = (Cluster::lease().await, Registry::start().await, Key::plain());
    let images =
        [Image::minimal_os().architecture("amd64"), Image::minimal_os().architecture("arm64")];
    let base = registry.push_index("base:1", &images).await;
    let push = |tag| format!("{}/os:{tag}", registry.host());
    let trust = || json!({"signing": {"secretName": "unused", "trust": true}});
    let first = build(&base, &push("first"), "first", trust(), &[&key]).await.unwrap();
    let second = build(&base, &push("second"), "second", trust(), &[&key]).await.unwrap();
    let unsigned = build(&base, &push("unsigned"), "unsigned", json!({}), &[]).await.unwrap();
    let node = booted(&cluster, &registry, &first).await;
    node.host.add_image(&second, &registry.pull(&second).await);

    let refusal = plan(&node, "1", &unsigned).await;
    assert_eq!(refusal["isLive"], false);
    assert!(refusal["message"].to_string().contains("signature was required"), "{refusal}");
    ask(&node, "2", "ApplyLive", &unsigned).await;
    assert!(node.fails("2", "NotLive", false).await.contains("signature was required"));
    assert_eq!(node.host.read(MOTD).unwrap(), "first");

    let before = registry.requests().len();
    let expected = json!({"isLive": true, "message": "motd.service would restart"});
    assert_eq!(plan(&node, "3", &second).await, expected);
    ask(&node, "4", "ApplyLive", &second).await;
    let status = node.succeeds("4").await;
    let images = ["booted", "applied", "staged"].map(|it| &status[it]["reference"]);
    assert_eq!(images, [&first, &second, &second]);
    assert_eq!(node.host.read(MOTD).unwrap(), "second");
    assert!(node.host.changes().contains(&"systemctl restart -- motd.service".into()));
    let requests = registry.requests().split_off(before).join("\n");
    let (_, manifest) = registry
        .manifest(&format!("{}/os@{}", registry.host(), node.host.staged().unwrap().digest))
        .await
        .unwrap();
    let layers = manifest["layers"].as_array().unwrap().iter();
    let fetched = layers.map(|layer| requests.contains(layer["digest"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(fetched), [false, true], "only the top layer: {requests}");
}

#[tokio::test]
async fn a_change_is_kept_only_if_it_is_staged_and_the_way_back_needs_no_registry() {
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let other_base = Image::minimal_os().layer(&[Entry::file("/usr/bin/more", "")]);
    let other_base = registry.push("base:2", &other_base).await;
    let host = registry.host().to_owned();
    let image = async |base: &str, motd: &str| {
        build(base, &format!("{host}/os:{motd}"), motd, json!({}), &[]).await.unwrap()
    };
    let (first, second) = (image(&base, "first").await, image(&base, "second").await);
    let mut node = booted(&cluster, &registry, &first).await;

    let rebased = plan(&node, "1", &image(&other_base, "rebased").await).await;
    assert_eq!(rebased, json!({"isLive": false, "message": "the foundation differs"}));
    let foreign = plan(&node, "2", &base).await;
    assert_eq!(foreign["message"], "this release of machinist did not build both images");

    node.host.refuse("bootc switch --quiet", "no space left on device");
    ask(&node, "3", "ApplyLive", &second).await;
    let status = node.answer("3").await;
    assert!(status["attempt"]["failure"].to_string().contains("no space left"), "{status:#}");
    assert_eq!((&status["applied"], &*node.host.read(MOTD).unwrap()), (&Value::Null, "first"));
    node.host.mend();

    node.host.hang("systemctl restart");
    ask(&node, "4", "ApplyLive", &second).await;
    eventually_eq("the file", Some("second".into()), async || node.host.read(MOTD)).await;
    node.agent = None;
    node.host.mend();
    node.spawn();
    node.fails("4", "Interrupted", false).await;
    assert_eq!(node.host.read(MOTD).unwrap(), "first");

    ask(&node, "5", "ApplyLive", &second).await;
    node.succeeds("5").await;
    drop(registry);
    ask(&node, "back", "ApplyLive", &first).await;
    assert_eq!(node.succeeds("back").await["applied"], Value::Null);
    assert_eq!(
        (node.host.read(MOTD).unwrap(), node.host.next_boot().reference),
        ("first".into(), first)
    );
}

#[tokio::test]
async fn a_change_after_which_the_api_server_is_out_of_reach_is_undone() {
    let (cluster, registry) = (Cluster::dedicated(Crds::Ours).await, Registry::start().await);
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let image = async |motd: &str| {
        build(&base, &format!("{}/os:{motd}", registry.host()), motd, json!({}), &[]).await.unwrap()
    };
    let (first, second) = (image("first").await, image("second").await);
    let node = booted(&cluster, &registry, &first).await;
    node.host.hang("systemctl restart");
    let live = json!([{"path": MOTD, "restart": ["motd.service"]}]);
    let request = json!({"id": "1", "action": "ApplyLive", "live": live, "rollBackAfter": "1s"});
    node.patch(json!({"request": request, "target": {"reference": second}})).await;
    eventually_eq("the file", Some("second".into()), async || node.host.read(MOTD)).await;

    cluster.stop(Server::ApiServer);
    node.host.mend();
    eventually_eq("the file", Some("first".into()), async || node.host.read(MOTD)).await;
    cluster.restart(Server::ApiServer).await;
    node.fails("1", "RolledBack", true).await;
    assert_eq!(node.host.staged(), None);
}
