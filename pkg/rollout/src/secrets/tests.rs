use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_seal::{Destination, PrivateKey};
use serde_json::from_value;

use super::secret::MAX_BYTES;
use super::*;

const PEM: &str = "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----";

fn secret(name: &str, type_: &str, data: &[(&str, &str)]) -> Secret {
    let data =
        data.iter().map(|(key, value)| (key.to_string(), BASE64_STANDARD.encode(value).into()));
    let metadata = json!({"name": name, "uid": name, "resourceVersion": "1"});
    let data = Value::Object(data.collect());
    let mut secret: Secret =
        from_value(json!({"metadata": metadata, "type": type_, "data": data})).unwrap();
    secret.trim();
    secret
}

fn registry_secret(name: &str, logins: &[(&str, &str)]) -> Secret {
    let entry = |login: &str| json!({"auth": BASE64_STANDARD.encode(login)});
    let auths = logins.iter().map(|(key, login)| (key.to_string(), entry(login)));
    let json = Value::Object(auths.collect()).to_string();
    secret(name, "kubernetes.io/dockercfg", &[(".dockercfg", &json)])
}

fn config(pool: &str, push_secret: &str) -> Arc<MachineOSConfig> {
    let spec = json!({
        "machineConfigPool": {"name": pool},
        "imageBuilder": {"imageBuilderType": "Job"},
        "renderedImagePushSecret": {"name": push_secret},
        "renderedImagePushSpec": format!("r.example/{pool}:latest"),
    });
    Arc::new(MachineOSConfig::new(pool, from_value(spec).unwrap()))
}

fn bundle(rollout: Value, secrets: &[Secret]) -> Option<Bundle> {
    let policy = MachineOSPolicy::new("worker", from_value(json!({"rollout": rollout})).unwrap());
    let secret =
        |name: &str| secrets.iter().find(|it| it.name_any() == name).cloned().map(Arc::new);
    let configs = [config("other", "other-push"), config("worker", "push")];
    Bundle::of(&Inputs { policy: &policy, configs: &configs, secret: &secret })
}

fn entries(names: &[&str]) -> Value {
    let entry = |name| json!({"secretName": name, "key": "k", "path": format!("/run/{name}")});
    json!({"secrets": Vec::from_iter(names.iter().map(entry))})
}

/// The pull Secret as `KEY=USER:PASSWORD`.
fn logins(rollout: Value, secrets: &[Secret]) -> Vec<String> {
    let json = bundle(rollout, secrets).and_then(|it| it.pull_secret?.1).unwrap_or(b"{}".into());
    let json: Value = serde_json::from_slice(&json).unwrap();
    let login = |(key, entry): (&String, &Value)| {
        let pair = BASE64_STANDARD.decode(entry["auth"].as_str().unwrap()).unwrap();
        format!("{key}={}", String::from_utf8(pair).unwrap())
    };
    json["auths"].as_object().into_iter().flatten().map(login).collect()
}

#[test]
fn a_value_that_nodes_cannot_get_is_named_and_holds_back_no_other() {
    let half = "x".repeat(MAX_BYTES / 2);
    let mut released = secret("released", "Opaque", &[("k", "v"), ("tls.key", PEM)]);
    released.labels_mut().insert("machinist.dev/for-nodes".into(), "true".into());
    let secrets = [
        secret("keyless", "Opaque", &[("other", "v")]),
        secret("signing", "Opaque", &[("k", "v"), ("cosign.key", PEM)]),
        secret("token", "kubernetes.io/service-account-token", &[("k", "v")]),
        secret("admin", "Opaque", &[("k", "clusters: []\ncontexts: []")]),
        secret("machinist-checksum-key", "Opaque", &[("k", "v")]),
        secret("huge", "Opaque", &[("k", &half.repeat(3))]),
        secret("half", "Opaque", &[("k", &half), ("api.key", "v")]),
        secret("rest", "Opaque", &[("k", &half)]),
        secret("empty", "Opaque", &[("k", "")]),
        released,
    ];
    let cases = [
        ("absent", "Secret absent does not exist"),
        ("keyless", "Secret keyless has no key k"),
        ("signing", "Secret signing holds a private key in cosign.key;"),
        ("token", "Secret token holds a ServiceAccount's token;"),
        ("admin", "Secret admin holds a kubeconfig in k;"),
        ("machinist-checksum-key", "Secret machinist-checksum-key holds the manager's key"),
        ("huge", "with it, the pool's values have over 32 KiB"),
        ("released", ""),
        ("half", ""),
        ("rest", "with it, the pool's values have over 32 KiB"),
        ("empty", ""),
    ];
    let bundle = bundle(entries(&cases.map(|it| it.0)), &secrets).unwrap();
    for ((name, expected), (file, value)) in cases.iter().zip(&bundle.files) {
        let message = file.problem.as_ref().map(|it| &it.message);
        assert_eq!(
            (value.is_some(), message.is_none()),
            (expected.is_empty(), expected.is_empty())
        );
        assert!(
            message.is_none_or(|it| it.starts_with(&format!("/run/{name}: {expected}"))),
            "{name}"
        );
    }
}

#[test]
fn the_default_login_is_the_bases_for_the_pools_repository_and_never_one_that_pushes() {
    let push = registry_secret("push", &[("r.example", "w:writes")]);
    let other = registry_secret("other-push", &[("r.example/other", "o:writes too")]);
    let global = |login| {
        registry_secret("global-pull-secret-copy", &[("*.example", login), ("quay.io", "u:base")])
    };
    let with = |login| logins(json!({}), &[push.clone(), other.clone(), global(login)]);
    assert_eq!(with("u:reads"), ["r.example=u:reads"]);
    for login in ["u:writes", "u:writes too", "w:rotated", "o:rotated"] {
        assert!(with(login).is_empty(), "{login}");
    }
    assert!(bundle(json!({}), &[global("w:writes")]).is_none());
    assert!(bundle(json!({}), std::slice::from_ref(&push)).is_none());

    assert_eq!(logins(json!({"pullSecretName": "push"}), &[push]), ["r.example=w:writes"]);
    let named = logins(json!({"pullSecretName": "global-pull-secret-copy"}), &[global("u:reads")]);
    assert_eq!(named, ["*.example=u:reads", "quay.io=u:base", "r.example=u:reads"]);
}

#[test]
fn the_version_follows_the_resource_version_and_no_value() {
    let version = |value, resource_version: &str| {
        let mut secret = secret("a", "Opaque", &[("k", value)]);
        secret.metadata.resource_version = Some(resource_version.into());
        bundle(entries(&["a"]), &[secret]).unwrap().version
    };
    assert_eq!(version("one", "1"), version("two", "1"));
    assert_ne!(version("one", "1"), version("one", "2"));
}

#[test]
fn a_node_is_sealed_for_once_and_keeps_its_last_good_value_only_in_its_pool() {
    let key = PrivateKey::generate();
    let good = bundle(entries(&["a"]), &[secret("a", "Opaque", &[("k", "hunter2")])]).unwrap();
    let node = |sealed: Option<&SealedSecrets>, key: Option<&str>| {
        let status = json!({"secrets": key.map(|key| json!({"publicKey": key}))});
        let mut node = MachineOSNode::new("n", from_value(json!({"secrets": sealed})).unwrap());
        node.status = from_value(status).unwrap();
        seal::trim(&mut node);
        node
    };
    let seals = |node: &MachineOSNode| matches!(decide(node, Some(&good)), Some(Change::Seal(..)));
    let public = key.public();
    assert!(decide(&node(None, None), Some(&good)).is_none() && seals(&node(None, Some(&public))));

    let sealed = seal(&good, "n", &public, None).unwrap();
    let current = node(Some(&sealed), Some(&public));
    assert!(decide(&current, Some(&good)).is_none());
    assert!(decide(&node(Some(&sealed), None), Some(&good)).is_none());
    assert!(matches!(decide(&current, None), Some(Change::Remove)));
    assert!(seals(&node(Some(&sealed), Some("another key"))));
    assert!(seals(&node(Some(&SealedSecrets { files: vec![], ..sealed.clone() }), Some(&public))));

    let mut missing = bundle(entries(&["a"]), &[]).unwrap();
    let value = |bundle: &Bundle| {
        let value = seal(bundle, "n", &public, Some(&sealed)).unwrap().files.remove(0).value?;
        key.open(Destination { node: "n", path: "/run/a" }, &value)
    };
    assert_eq!(value(&missing).unwrap(), b"hunter2");
    missing.pool = "other".into();
    assert_eq!(value(&missing), None);
}

#[test]
fn a_last_good_value_gets_no_new_readers_and_a_default_login_stands_in_for_no_named_one() {
    let public = PrivateKey::generate().public();
    let secrets = [
        secret("a", "Opaque", &[("k", "hunter2")]),
        registry_secret("push", &[("r.example", "w:writes")]),
        registry_secret("global-pull-secret-copy", &[("r.example", "u:reads")]),
    ];
    let earlier = seal(&bundle(entries(&["a"]), &secrets).unwrap(), "n", &public, None).unwrap();
    assert!(earlier.pull_secret.as_ref().unwrap().value.is_some());

    let entry =
        json!({"secretName": "b", "key": "k", "path": "/run/a", "mode": 0o644, "user": "b"});
    let edited = bundle(json!({"secrets": [entry], "pullSecretName": "b"}), &secrets).unwrap();
    let mut sealed = seal(&edited, "n", &public, Some(&earlier)).unwrap();
    assert_eq!(sealed.files[0].problem.take().unwrap().reason, "SecretMissing");
    assert_eq!(sealed.files, earlier.files);
    assert_eq!(sealed.pull_secret.unwrap().value, None);
}

#[test]
fn a_node_has_a_problem_until_its_agent_has_acted_on_the_latest_values() {
    for (wanted, done, expected) in [
        (None, None, None),
        (Some("1"), Some("1"), None),
        (Some("1"), None, Some("SecretNotDelivered")),
        (Some("2"), Some("1"), Some("SecretNotDelivered")),
        (None, Some("1"), Some("SecretNotDelivered")),
    ] {
        let [spec, status] =
            [wanted, done].map(|it| json!({"secrets": it.map(|it| json!({"revision": it}))}));
        let mut node = MachineOSNode::new("n", from_value(spec).unwrap());
        node.status = from_value(status).unwrap();
        let problem = node_problem(&node);
        assert_eq!(problem.as_ref().map(|it| &*it.reason), expected, "{wanted:?} {done:?}");
        let verdict = Readiness::default().verdict(problem.as_ref().map(|it| ("n", it)));
        assert_eq!(verdict.map(|it| it.reason), expected);
    }
}
