//! A policy's `rollout`.

use super::*;

/// It sets every field.
pub(super) fn sample() -> Value {
    json!({
        "canary": {"nodes": 1, "soak": "0s"}, "maxStaging": 1, "pullSecretName": "a",
        "drainTimeout": "1h", "rebootTimeout": "1m", "evictUnmanagedPods": true, "deleteEmptyDirData": true,
        "windows": [{"days": ["Sat"], "start": "02:00", "end": "24:00", "timeZone": "Europe/Berlin"}],
        "live": [{"path": "/etc/a", "restart": ["a.service"], "reload": ["b.service"]}],
        "secrets": [{"secretName": "a", "key": "a", "path": "/run/a", "mode": 0o440, "user": "a", "group": "7"}],
    })
}

#[test]
fn a_mistake_is_named_with_its_field() {
    let desk = Desk::offline();
    let selector = json!({"matchLabels": {"role": "worker"}});
    let worker = with(pool("worker", &["worker"]), "spec/nodeSelector", selector);
    let findings = |pool: &Value, rollout: &Value| {
        let policy = os_policy(json!({"rollout": rollout}));
        desk.write_yaml("all.yaml", &[motd("data:,a"), pool.clone(), image(), policy]);
        desk.findings("-f all.yaml")
    };
    let assert_one = |findings: Vec<Value>, field: &str, cause: &str| {
        assert_eq!(Vec::from_iter(findings.iter().map(|it| &it["field"])), [field], "{findings:?}");
        assert_holds(findings[0]["message"].as_str().unwrap(), cause);
    };
    assert_eq!(findings(&worker, &sample()), Vec::<Value>::new());

    for (pointer, value, cause) in [
        ("/windows/0/timeZone", json!("Europe/Bonn"), "not in the IANA database"),
        ("/maxStaging", json!(0), "must be at least 1"),
        ("/secrets/0/mode", json!(440), "such as 0440 and not 440"),
        ("/secrets/0/mode", json!(600), "384 for 0600"),
        ("/secrets/0/path", json!("/etc/a"), "under /run"),
        ("/secrets/0/path", json!("/run/../etc/a"), "'..'"),
        ("/secrets/0/path", json!("/run/machinist/a"), "its own state"),
        ("/secrets/0/user", json!("a:b"), "the name of a user"),
    ] {
        let mut rollout = sample();
        *rollout.pointer_mut(pointer).unwrap() = value;
        let field = format!("spec.rollout{}", pointer.replace("/0", "[0]").replace('/', "."));
        assert_one(findings(&worker, &rollout), &field, cause);
    }
    let entry = |path| json!({"secretName": "a", "key": "a", "path": path});
    for (path, field, cause) in [
        ("/run/a", "spec.rollout.secrets[1]", "the same path"),
        ("/run/a/b", "spec.rollout.secrets[1].path", "makes /run/a a file"),
    ] {
        assert_one(
            findings(&worker, &json!({"secrets": [entry("/run/a"), entry(path)]})),
            field,
            cause,
        );
    }
    let misspelt = with(worker.clone(), "spec/maxUnavailable", json!("10 %"));
    assert_one(findings(&misspelt, &json!({})), "spec.maxUnavailable", "percentage");
    assert_one(findings(&pool("worker", &["worker"]), &json!({})), "spec.nodeSelector", "no node");
}
