//! The offline verdict on an object is the real API server's.

use futures::StreamExt;
use machinist_osconfig::schema::violations;

use super::*;

/// Valid objects that set every field that has a rule.
fn samples() -> Vec<Value> {
    let spec = json!({
        "config": {}, "extensions": ["sysstat"], "fips": false, "kernelArguments": ["a"],
        "kernelType": "default", "osImageURL": "a", "baseOSExtensionsContainerImage": "a",
    });
    let mut pool = pool("worker", &["worker"]);
    pool["spec"]["nodeSelector"] = json!({"matchLabels": {"a": "b"}});
    pool["spec"]["osImageStream"] = json!({"name": "a"});
    pool["spec"]["maxUnavailable"] = json!(1);
    pool["spec"]["configuration"] = json!({"name": "a"});
    let steps = json!([{"containerfileArch": "ARM64", "content": "a"}, {"content": "b"}]);
    let image = with(
        with(image(), "spec/containerFile", steps),
        "spec/baseImagePullSecret/name",
        json!("a"),
    );
    let policy = os_policy(json!({
        "jobInputs": ["/a"], "secretsInImage": ["/a"], "architectures": ["amd64", "arm64"],
        "base": {"follow": {"interval": "1h", "minimumAge": "0s"}, "publicKeys": ["a"]},
        "signing": {"secretName": "a", "trust": true},
        "pin": format!("a.example/b@sha256:{}", "0".repeat(64)),
    }));
    let defaults = json!({
        "apiVersion": API, "kind": "ControllerConfig", "metadata": {"name": "machine-config-controller"},
        "spec": {
            "additionalTrustBundle": "YQ==", "rootCAData": "YQ==", "proxy": {"httpProxy": "a"},
            "imageRegistryBundleData": [{"data": "YQ==", "file": "a"}],
        },
    });
    let source =
        |name, kind| json!({"name": name, "apiVersion": "v1", "kind": kind, "objectName": "a"});
    let observer = json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "ConfigObserver", "metadata": {"name": "a"},
        "spec": {
            "serviceAccountName": "a", "sources": [source("b", "Service"), source("a", "Secret")],
            "configMap": {"name": "a", "key": "a"}, "values": [{"path": "a", "from": "b", "jsonPath": ".a"}],
            "rollOn": ["a"], "roll": [{"kind": "Deployment", "name": "a"}],
        },
    });
    let rollout = os_policy(json!({"rollout": super::rollout::sample()}));
    vec![machine_config("a", spec), pool, image, policy, rollout, defaults, observer]
}

/// What a slip could make of `value`, at each depth.
fn mutations(value: &Value) -> Vec<Value> {
    let mut all = vec![json!(null), json!(1), json!(true), json!("a"), json!([]), json!({})];
    match value {
        Value::String(text) => {
            let others = [
                "",
                "amd64",
                "aarch64",
                "NoArch",
                "0s",
                "1.5h",
                "/a/../b",
                "/a/",
                "/run/machinist",
                "/run/a\tb",
                "[::1]:5/a:b",
                "PRIVATE KEY",
            ];
            all.extend(others.map(Value::from));
            all.extend(
                [format!("{text} "), format!("{text}\n"), text.to_uppercase()].map(Value::from),
            );
            all.extend([253, 254, 4096, 4097].map(|length| json!("é".repeat(length - 1) + "a")));
            all.extend([253, 254, 8193].map(|length| json!("a".repeat(length))));
        }
        Value::Number(_) => all.extend([-1, 0, 440, 511, 512, 1001, 5001].map(Value::from)),
        Value::Array(items) => {
            all.extend([2, 17, 257].map(|count| json!(vec![&items[0]; count])));
            for (index, item) in items.iter().enumerate() {
                all.extend(mutations(item).into_iter().map(|item| {
                    let mut list = value.clone();
                    list[index] = item;
                    list
                }));
            }
        }
        Value::Object(fields) => {
            all.extend([json!("a"), json!(null)].map(|it| with(value.clone(), "unknown", it)));
            for (key, field) in fields {
                all.extend(mutations(field).into_iter().map(|it| with(value.clone(), key, it)));
                all.push(
                    fields.iter().filter(|it| it.0 != key).map(|(k, v)| (k, v.clone())).collect(),
                );
            }
        }
        _ => {}
    }
    all
}

#[tokio::test]
async fn an_object_is_refused_offline_exactly_if_the_api_server_refuses_it() {
    let cluster = Cluster::lease().await;
    for sample in samples() {
        assert_eq!(violations(&sample), [], "{sample}");
        let kind = sample["kind"].as_str().unwrap();
        let path =
            format!("{}?dryRun=All&fieldValidation=Strict", cluster.collection_path(kind).await);
        let specs = mutations(&sample["spec"]).into_iter();
        let mut objects = Vec::from_iter(specs.map(|spec| with(sample.clone(), "spec", spec)));
        // The path of a namespaced kind names its namespace.
        let namespace = (!path.contains("/namespaces/")).then_some("metadata/namespace");
        for field in ["unknown", "metadata/label", "metadata/name"].into_iter().chain(namespace) {
            objects.push(with(sample.clone(), field, json!("a")));
        }
        let ask = async |object: Value| {
            (
                cluster.request("POST", &path, Some(("application/json", &object))).await.err(),
                object,
            )
        };
        let answers: Vec<_> = futures::stream::iter(objects).map(ask).buffered(4).collect().await;
        assert!(answers.iter().any(|it| it.0.is_some()) && answers.iter().any(|it| it.0.is_none()));
        let disagreements = answers.iter().filter_map(|(refusal, object)| {
            assert!(refusal.iter().all(|it| [400, 422].contains(&it.code)), "{refusal:?}");
            let offline = violations(object);
            // The API server takes a list for base64, but then no controller can read the object.
            let is_list = |field: &str| {
                let pointer = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
                object.pointer(&pointer).is_some_and(Value::is_array)
            };
            if kind == "ControllerConfig" && offline.iter().any(|it| is_list(&it.field)) {
                return None;
            }
            (refusal.is_some() == offline.is_empty()).then(|| {
                format!(
                    "{:.600}\n  server: {refusal:.300?}\n  offline: {offline:?}",
                    object.to_string()
                )
            })
        });
        assert_eq!(Vec::from_iter(disagreements).join("\n"), "", "{kind}");
    }
}
