//! What our CRDs refuse, and what they keep.

use machinist_harness::{ApiError, Cluster, Crds};
use serde_json::{Value, json};

/// Tries to create an object as kubectl does, which asks the API server to refuse unknown fields.
async fn submit(cluster: &Cluster, kind: &str, spec: &Value) -> Result<Value, ApiError> {
    let crds = Crds::Ours.load();
    let crd = &crds.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap()["spec"];
    let [group, version] =
        [&crd["group"], &crd["versions"][0]["name"]].map(|it| it.as_str().unwrap());
    let object = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": "cluster"}, "spec": spec});
    let path = format!("{}?dryRun=All&fieldValidation=Strict", cluster.collection_path(kind).await);
    cluster.request("POST", &path, Some(("application/json", &object))).await
}

#[tokio::test]
async fn a_misspelt_field_is_refused_in_every_kind() {
    let cluster = Cluster::lease().await;
    for crd in Crds::Ours.load() {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
        let error = submit(&cluster, kind, &json!({"pausd": true})).await.expect_err(kind);
        assert!(error.message.contains(r#"unknown field "spec.pausd""#), "{kind}: {error}");
    }
}

#[tokio::test]
async fn fields_that_only_openshift_reads_are_kept() {
    let cluster = Cluster::lease().await;
    for (kind, spec) in [
        ("MachineConfigPool", json!({"maxUnavailable": 2, "pinnedImageSets": [{"name": "a"}]})),
        (
            "ControllerConfig",
            json!({"infra": {"status": {"platform": "None"}}, "ipFamilies": "IPv4"}),
        ),
        ("Image", json!({"registrySources": {"blockedRegistries": ["example.com"]}})),
        ("Network", json!({"externalIP": {"policy": {"allowedCIDRs": ["192.0.2.0/24"]}}})),
        ("Build", json!({"buildDefaults": {"gitProxy": {"noProxy": "example.com"}}})),
    ] {
        assert_eq!(submit(&cluster, kind, &spec).await.unwrap()["spec"], spec);
    }
}

#[tokio::test]
async fn architectures_are_a_set_of_the_names_that_images_use() {
    let cluster = Cluster::lease().await;
    let spec = json!({"architectures": ["amd64", "ppc64le"]});
    assert_eq!(submit(&cluster, "MachineOSPolicy", &spec).await.unwrap()["spec"], spec);
    for (names, cause) in [
        (vec![], "at least 1 items"),
        (vec!["amd64", "amd64"], "Duplicate value"),
        (vec!["x86_64"], "such as amd64"),
        (vec!["aarch64"], "such as amd64"),
        (vec!["linux/arm64"], "such as amd64"),
    ] {
        let spec = json!({"architectures": names});
        let error = submit(&cluster, "MachineOSPolicy", &spec).await.unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn job_inputs_are_a_bounded_list_of_clean_absolute_paths() {
    let cluster = Cluster::lease().await;
    let good = ["/**", "/etc/pki/**", "/etc/yum.repos.d/*", "/etc/.hidden", "/etc/a b/..c"];
    for spec in [json!({}), json!({"jobInputs": []}), json!({"jobInputs": good})] {
        assert_eq!(submit(&cluster, "MachineOSPolicy", &spec).await.unwrap()["spec"], spec);
    }
    for (globs, cause) in [
        (vec![""], "must be an absolute path"),
        (vec!["etc/**"], "must be an absolute path"),
        (vec!["/etc/pki/"], "end with /**"),
        (vec!["/etc//a"], "component"),
        (vec!["/etc/../a"], "component"),
        (vec!["/etc/."], "component"),
        (vec!["/etc/a\n"], "white space"),
        (vec!["/a"; 257], "at most 256 items"),
    ] {
        let error =
            submit(&cluster, "MachineOSPolicy", &json!({"jobInputs": globs})).await.unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_live_rule_has_a_path_in_etc_or_var_and_plain_unit_names() {
    let cluster = Cluster::lease().await;
    let policy = |path: &str, unit: &str| json!({"rollout": {"live": [{"path": path, "restart": [unit], "reload": [unit]}]}});
    for spec in [policy("/etc", "a.service"), policy("/var/lib/*/**", r"a@b\x2dc:1.socket")] {
        assert_eq!(submit(&cluster, "MachineOSPolicy", &spec).await.unwrap()["spec"], spec);
    }
    for (path, unit, cause) in [
        ("/usr/bin/a", "a.service", "under /etc or /var"),
        ("/etcetera", "a.service", "under /etc or /var"),
        ("/etc/../usr", "a.service", "component"),
        ("/etc/a", "chronyd", "must be the full name"),
        ("/etc/a", "reboot.target", "must be the full name"),
        ("/etc/a", "a@.service", "must be the full name"),
        ("/etc/a", "--now.service", "should match"),
        ("/etc/a", "*.service", "should match"),
        ("/etc/a", "a b.service", "should match"),
    ] {
        let error = submit(&cluster, "MachineOSPolicy", &policy(path, unit)).await.unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_policy_follows_signs_and_pins_only_in_forms_that_can_work() {
    let cluster = Cluster::lease().await;
    let follow = |follow: Value| json!({"base": {"follow": follow}});
    let keys = |keys: Value| json!({"base": {"publicKeys": keys}});
    for spec in [
        follow(json!({})),
        follow(json!({"interval": "1s", "minimumAge": "0s"})),
        follow(json!({"interval": "1h30m", "minimumAge": "7d"})),
        keys(json!(["-----BEGIN PUBLIC KEY-----"])),
        json!({"signing": {"secretName": "os-signing", "trust": true}}),
        json!({"pin": format!("registry.example.com:5000/os@sha256:{}", "a".repeat(64))}),
    ] {
        assert_eq!(submit(&cluster, "MachineOSPolicy", &spec).await.unwrap()["spec"], spec);
    }
    for (spec, cause) in [
        (follow(json!({"interval": "0s"})), "at least 1s"),
        (follow(json!({"interval": "500ms"})), "at least 1s"),
        (follow(json!({"minimumAge": ""})), "a length of time"),
        (follow(json!({"minimumAge": "24"})), "a length of time"),
        (follow(json!({"minimumAge": "-1h"})), "a length of time"),
        (follow(json!({"minimumAge": "99999999h"})), "a length of time"),
        (keys(json!([])), "at least 1 items"),
        (keys(json!(["-----BEGIN PRIVATE KEY-----"])), "not a private one"),
        (json!({"signing": {"trust": true}}), "secretName: Required value"),
        (json!({"signing": {"secretName": "OS signing"}}), "RFC 1123"),
        (json!({"pin": "registry.example.com/os:latest"}), "@sha256:"),
    ] {
        let error = submit(&cluster, "MachineOSPolicy", &spec).await.unwrap_err();
        assert!(error.message.contains(cause), "{spec}: {error}");
    }
}
