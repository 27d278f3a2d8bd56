use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;
use kube::core::{ApiResource, PartialObjectMeta};
use machinist_harness::{Api, Cluster, Crds, eventually, eventually_eq};
use machinist_runtime::{
    CacheState, ContextOptions, ControllerContext, Event, Informer, Key, Object,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context;
use super::relay::Relay;

#[derive(Clone, Debug, Deserialize, Serialize, kube::CustomResource)]
#[kube(group = "test.example", version = "v1", kind = "Widget", schema = "disabled")]
struct WidgetSpec {
    size: u32,
}

fn widget_crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.test.example"},
        "spec": {
            "group": "test.example", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn put(api: &Api, name: &str, labels: Value) -> Value {
    api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})).await
}

async fn holds<K: Object>(informer: &Informer<K>, names: &[&str]) {
    informer.settled().await;
    let cached =
        async || informer.list().iter().map(|object| object.name_any()).collect::<Vec<_>>();
    eventually_eq("the cached names", names.to_vec(), cached).await;
}

fn is_list(request: &str) -> bool {
    request.contains("limit=50")
}

#[tokio::test]
async fn factories_share_informers_and_keep_to_their_scopes() {
    let cluster = Cluster::lease().await;
    let openshift_config = cluster.create_namespace("openshift-config").await;
    put(&openshift_config, "theirs", json!({"scope": "x"})).await;
    put(&cluster, "plain", json!({})).await;
    put(&cluster, "labelled", json!({"scope": "x"})).await;
    let mut managed = widget_crd();
    managed["metadata"]["labels"] = json!({"openshift.io/operator-managed": ""});
    cluster.install_crds(&[managed]).await;

    let relay = Relay::to(&cluster).await;
    let context = context(relay.config(), cluster.namespace());
    let factories = context.factories();
    let ours = factories.kube_namespaced.informer::<ConfigMap>();
    let same = factories.kube.in_namespace(cluster.namespace()).informer::<ConfigMap>();
    let started = tokio::spawn({
        let context = context.clone();
        async move { context.informers_started().await }
    });
    assert_eq!((ours.state(), started.is_finished()), (CacheState::Pending, false));
    let _first = context.start_informers();
    started.await.unwrap();
    holds(&ours, &["labelled", "plain"]).await;
    holds(&same, &["labelled", "plain"]).await;
    assert_eq!(relay.take_requests().iter().filter(|request| is_list(request)).count(), 1);

    type Crd = k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
    let theirs = factories.openshift_config.informer::<ConfigMap>();
    let labelled = factories.kube.having_label("scope").informer::<ConfigMap>();
    let named = factories.kube_namespaced.named("plain").informer::<ConfigMap>();
    let cluster_scoped =
        factories.kube_namespaced.named("default").informer::<PartialObjectMeta<Namespace>>();
    let crds = factories.api_extensions.with_label("openshift.io/operator-managed", "overridden");
    let crds = crds.informer::<PartialObjectMeta<Crd>>();
    let _second = context.start_informers();
    holds(&theirs, &["theirs"]).await;
    holds(&labelled, &["theirs", "labelled"]).await;
    assert_eq!(labelled.list_in("openshift-config").len(), 1);
    holds(&named, &["plain"]).await;
    holds(&cluster_scoped, &["default"]).await;
    holds(&crds, &["widgets.test.example"]).await;

    put(&cluster, "labelled", json!({})).await;
    holds(&labelled, &["theirs"]).await;
}

#[tokio::test]
async fn a_long_list_comes_in_pages_and_a_resync_makes_no_request() {
    let cluster = Cluster::lease().await;
    futures::future::join_all(
        (0..70).map(async |index| put(&cluster, &format!("map-{index}"), json!({})).await),
    )
    .await;
    let relay = Relay::to(&cluster).await;
    let mut options = ContextOptions::new("library", "1.0", cluster.namespace());
    options.resync_period = Duration::from_millis(50);
    let context = ControllerContext::new(relay.config(), options).unwrap();
    let informer = context.factories().kube_namespaced.informer::<ConfigMap>();
    let resynced = Arc::new(Mutex::new(0));
    let count = Arc::clone(&resynced);
    let _subscription = informer
        .subscribe(move |event| *count.lock() += usize::from(matches!(event, Event::Resynced(_))));
    let _informers = context.start_informers();

    eventually_eq("three resyncs", true, async || *resynced.lock() >= 3 * 70).await;
    assert_eq!(informer.list().len(), 70);
    let requests = relay.take_requests();
    let lists: Vec<_> = requests.iter().filter(|request| !request.contains("watch=true")).collect();
    assert!(matches!(lists[..], [_, second] if second.contains("continue=")), "{requests:?}");
}

#[tokio::test]
async fn a_kind_is_awaited_without_polling_and_one_bad_object_stops_nothing() {
    let cluster = Cluster::lease().await;
    let context = context(cluster.kube_config().await, cluster.namespace());
    let widgets = context.factories().custom.informer::<Widget>();
    let _informers = context.start_informers();
    let is_served = async || {
        context.available_resources().is_served(&ApiResource::erase::<Widget>(&())).await.unwrap()
    };
    widgets.settled().await;
    assert_eq!((widgets.state(), is_served().await), (CacheState::NotServed, false));
    cluster.assert_at_rest().await;

    cluster.install_crds(&[widget_crd()]).await;
    for (name, size) in [("bad", json!("large")), ("good", json!(1))] {
        let metadata = json!({"name": name});
        cluster.apply(json!({"apiVersion": "test.example/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": size}})).await;
    }
    holds(&widgets, &["good"]).await;
    assert!(is_served().await);
    let error = widgets.get(&Key::cluster("bad")).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"Widget bad: spec.size: invalid type: string "large", expected u32"#
    );

    cluster.delete("CustomResourceDefinition", "widgets.test.example").await;
    eventually_eq("the kind is gone", CacheState::NotServed, async || widgets.state()).await;
    assert!(widgets.list().is_empty() && widgets.undecodable().is_empty());
}

#[tokio::test]
async fn changes_are_found_after_an_outage_a_silent_watch_and_an_expired_version() {
    let cluster = Cluster::lease().await;
    let relay = Relay::to(&cluster).await;
    let context = context(relay.config(), cluster.namespace());
    let informer = context.factories().kube_namespaced.informer::<ConfigMap>();
    let _informers = context.start_informers();
    put(&cluster, "first", json!({})).await;
    holds(&informer, &["first"]).await;

    relay.cut();
    eventually_eq("the break is known", false, async || informer.is_current()).await;
    cluster.delete("ConfigMap", "first").await;
    put(&cluster, "second", json!({})).await;
    holds(&informer, &["first"]).await;
    relay.take_requests();
    relay.connect(&cluster).await;
    holds(&informer, &["second"]).await;
    assert!(informer.is_current());
    assert!(
        !relay.take_requests().iter().any(|request| is_list(request)),
        "the watch resumes without a relist"
    );

    relay.silence_open_watches();
    put(&cluster, "third", json!({})).await;
    holds(&informer, &["second", "third"]).await;

    relay.expire_watches();
    cluster.delete("ConfigMap", "second").await;
    holds(&informer, &["third"]).await;
    // The delay doubles from 100 ms although every list succeeds; without that there would be hundreds.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let lists = relay.take_requests().iter().filter(|request| is_list(request)).count();
    assert!((1..10).contains(&lists), "{lists} lists");
}

#[tokio::test]
async fn a_proxys_404_empties_no_cache() {
    let cluster = Cluster::lease().await;
    let relay = Relay::to(&cluster).await;
    let context = context(relay.config(), cluster.namespace());
    let informer = context.factories().kube_namespaced.informer::<ConfigMap>();
    let _informers = context.start_informers();
    put(&cluster, "first", json!({})).await;
    holds(&informer, &["first"]).await;

    relay.lose_route();
    let has_met_it = async || informer.error().is_some_and(|error| error.contains("answered 404"));
    eventually_eq("the 404 is an error", true, has_met_it).await;
    holds(&informer, &["first"]).await;
    relay.connect(&cluster).await;
    put(&cluster, "second", json!({})).await;
    holds(&informer, &["first", "second"]).await;
}

#[tokio::test]
async fn a_server_that_is_behind_our_version_is_listed_afresh() {
    let one = Cluster::lease().await;
    let other = one.another(Crds::Ours).await;
    let version = async |cluster: &Cluster, name| -> u64 {
        let stored = put(&cluster.create_namespace("restored").await, name, json!({})).await;
        stored["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
    };
    let mut by_version = [
        (version(&one, "one").await, &one, "one"),
        (version(&other, "other").await, &other, "other"),
    ];
    by_version.sort_by_key(|(version, ..)| *version);
    let [(_, behind, in_backup), (_, ahead, lost)] = by_version;
    for index in 0..50 {
        put(ahead, "busy", json!({"count": index.to_string()})).await;
    }

    let relay = Relay::to(ahead).await;
    let context = context(relay.config(), "restored");
    let informer = context.factories().kube_namespaced.informer::<ConfigMap>();
    let _informers = context.start_informers();
    holds(&informer, &[lost]).await;
    let mut requests = Vec::new();
    eventually("the watch opens", async || {
        requests.extend(relay.take_requests());
        requests.iter().any(|request| request.contains("watch=true")).then_some(()).ok_or("not yet")
    })
    .await;
    relay.connect(behind).await;
    holds(&informer, &[in_backup]).await;
}
