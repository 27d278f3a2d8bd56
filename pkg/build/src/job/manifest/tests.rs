use machinist_api::machineconfiguration::ControllerConfigSpec;
use serde_json::from_value;

use super::*;
use crate::fixtures;
use crate::fixtures::options;
use crate::job::Steps;

/// The Job and its inputs, under a ControllerConfig with this spec.
fn manifests(cluster: Value, render: Value, steps: &str) -> (Value, [Input; 3]) {
    let (cluster, render): (ControllerConfigSpec, _) =
        (from_value(cluster).unwrap(), from_value(render).unwrap());
    let mut foundation = FoundationInputs::new(&render, None, "arm64");
    foundation.containerfile = steps.into();
    let image: Reference = fixtures::image(1).parse().unwrap();
    let blueprint = Blueprint {
        build: Arc::new(fixtures::build(1)),
        namespace: "machinist".into(),
        pool: "worker".into(),
        containerfile: Steps::new(&foundation).unwrap().on(&image),
        foundation: Arc::new(foundation),
        provisional: image.clone(),
        base_bytes: 0,
        result: image,
        access: Access::new(Login::default(), Login::default(), &options(), Some(&cluster)),
        pull_settings: pull_settings(&render),
    };
    (
        blueprint.job(&options().job, &extras("worker"), &[], Confinement::Unconfined),
        blueprint.inputs(None),
    )
}

fn container(job: &Value) -> &Value {
    &job["spec"]["template"]["spec"]["containers"][0]
}

fn variable<'a>(job: &'a Value, name: &str) -> &'a Value {
    container(job)["env"].as_array().unwrap().iter().find(|v| v["name"] == name).unwrap()
}

#[test]
fn the_users_text_is_only_in_the_config_map() {
    let steps = "RUN echo '\"; $(HOME) `id`";
    let (job, [files, ..]) = manifests(json!({}), json!({}), steps);
    assert!(files.manifest["data"]["Containerfile"].as_str().unwrap().contains(steps));
    assert!(!job.to_string().contains("`id`"));
}

#[test]
fn a_proxys_password_is_only_in_a_secret() {
    let proxy = json!({"httpProxy": "http://me:hunter2@proxy:3128", "noProxy": "$(TAG)"});
    let (job, [files, pull, _]) = manifests(json!({"proxy": proxy}), json!({}), "RUN true");
    assert!(!format!("{job}{}", files.manifest).contains("hunter2"));
    let source = json!({"name": pull.manifest["metadata"]["name"], "key": "HTTPS_PROXY"});
    assert_eq!(variable(&job, "HTTPS_PROXY")["valueFrom"]["secretKeyRef"], source);
    let stored: ByteString = from_value(pull.manifest["data"]["HTTPS_PROXY"].clone()).unwrap();
    assert_eq!(stored.0, b"http://me:hunter2@proxy:3128");
    assert_eq!(variable(&job, "NO_PROXY")["value"], "$$(TAG)", "the kubelet must not expand it");
}

#[test]
fn buildah_gets_the_authorities_and_the_renders_pull_settings() {
    let bundles =
        json!([{"file": "r.example..5000", "data": "b25l"}, {"file": "a/b", "data": "bm8="}]);
    let file =
        json!({"path": "/etc/containers/policy.json", "contents": {"source": "data:,policy"}});
    let config = json!({"ignition": {"version": "3.5.0"}, "storage": {"files": [file]}});
    let cluster = json!({"imageRegistryBundleUserData": bundles});
    let (job, [files, ..]) = manifests(cluster, json!({"config": config}), "RUN true");

    let mounts = container(&job)["volumeMounts"].as_array().unwrap().iter();
    let mounted: BTreeMap<_, _> = mounts
        .filter_map(|mount| {
            let contents = files.manifest["data"][mount["subPath"].as_str()?].as_str();
            Some((mount["mountPath"].as_str()?, contents.unwrap()))
        })
        .filter(|(path, _)| !path.ends_with("Containerfile"))
        .collect();
    let insecure = "[[registry]]\nlocation = \"localhost:5000\"\ninsecure = true\n";
    let expected = BTreeMap::from([
        ("/etc/containers/certs.d/r.example:5000/authority-1.crt", "one"),
        ("/etc/containers/policy.json", "policy"),
        ("/etc/containers/registries.conf.d/99-machinist.conf", insecure),
        ("/run/machinist/authorities/authority-0.crt", "general"),
    ]);
    assert_eq!(mounted, expected);
}
