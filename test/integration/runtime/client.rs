use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use machinist_harness::{Cluster, eventually_eq};
use machinist_runtime::{ApiErrorExt, Key, Writer, Written};
use serde_json::json;

use super::context;

#[tokio::test]
async fn a_process_that_does_not_lead_reads_but_cannot_write() {
    let cluster = Cluster::lease().await;
    let context = context(cluster.kube_config().await, cluster.namespace());
    let (writer, key) = (context.writer("tester"), Key::namespaced(cluster.namespace(), "a"));
    let error = writer
        .create::<ConfigMap>(&json!({"metadata": {"namespace": key.namespace, "name": "a"}}))
        .await;
    assert!(error.is_err_and(|error| error.to_string().contains("does not hold the leader lease")));
    assert_eq!(writer.get::<ConfigMap>(&key).await.unwrap(), None);

    let verbs = async || -> Vec<String> {
        cluster
            .audit()
            .requests_by("library/1.0 (tester)")
            .into_iter()
            .map(|request| request.verb)
            .collect()
    };
    eventually_eq("the requests that arrived", ["get"], verbs).await;
}

#[tokio::test]
async fn a_stale_view_neither_duplicates_an_object_nor_deletes_its_successor() {
    let cluster = Cluster::lease().await;
    let context = context(cluster.kube_config().await, cluster.namespace());
    let writer = Writer::new(context.clients().unfenced_client("tester"), "tester");
    let object = json!({"metadata": {"namespace": cluster.namespace(), "name": "a"}});
    let delete = async |metadata| {
        writer.delete::<ConfigMap>(metadata, PropagationPolicy::Background).await.unwrap()
    };

    let first = writer.create::<ConfigMap>(&object).await.unwrap().metadata;
    assert!(writer.create::<ConfigMap>(&object).await.is_err_and(|error| error.is_conflict()));
    assert!(delete(&first).await);
    assert!(!delete(&first).await);
    let second = writer.create::<ConfigMap>(&object).await.unwrap().metadata;
    assert!(!delete(&first).await);
    assert_eq!(cluster.get("ConfigMap", "a").await["metadata"]["uid"], json!(second.uid));
}

#[tokio::test]
async fn events_count_repeats_and_keep_each_note() {
    let cluster = Cluster::lease().await;
    let context = context(cluster.kube_config().await, cluster.namespace());
    let stored = cluster
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "noted"}}))
        .await;
    let (object, recorder) =
        (serde_json::from_value::<ConfigMap>(stored).unwrap(), context.unfenced_recorder("tester"));
    for note in ["same", "same", "same", "other", &"x".repeat(5000)] {
        recorder.warning(&object, "Tested", note);
    }
    let recorded = async || {
        let events = cluster.events("noted").await;
        let summary = |event: &serde_json::Value| {
            (event["message"].as_str().unwrap().len(), event["series"]["count"].as_u64())
        };
        events
            .iter()
            .map(summary)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
    };
    eventually_eq("note lengths and counts", [(4, Some(3)), (5, None), (1024, None)], recorded)
        .await;
}

#[tokio::test]
async fn a_finalizer_is_written_once_and_never_over_another() {
    const OURS: &str = "example.com/ours";
    let cluster = Cluster::lease().await;
    let context = context(cluster.kube_config().await, cluster.namespace());
    let writer = Writer::new(context.clients().unfenced_client("tester"), "tester");
    let object = json!({"metadata": {"namespace": cluster.namespace(), "name": "a"}});
    let decode = |written: Option<Written>| written.unwrap().decode::<ConfigMap>().unwrap();

    let bare = decode(writer.create::<ConfigMap>(&object).await.ok());
    let theirs = decode(writer.add_finalizer(&bare, "example.com/theirs").await.unwrap());
    assert!(writer.add_finalizer(&bare, OURS).await.is_err_and(|error| error.is_conflict()));
    let both = decode(writer.add_finalizer(&theirs, OURS).await.unwrap());
    assert_eq!(both.finalizers(), ["example.com/theirs", OURS]);
    assert!(writer.add_finalizer(&both, OURS).await.unwrap().is_none());

    let ours = decode(writer.remove_finalizer(&both, "example.com/theirs").await.unwrap());
    assert_eq!(ours.finalizers(), [OURS]);
    let bare = decode(writer.remove_finalizer(&ours, OURS).await.unwrap());
    assert!(writer.remove_finalizer(&bare, OURS).await.unwrap().is_none());
    writer.delete::<ConfigMap>(&bare.metadata, PropagationPolicy::Background).await.unwrap();
    assert!(writer.remove_finalizer(&ours, OURS).await.unwrap().is_none(), "it is gone");
}
