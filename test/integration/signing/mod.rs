//! Signatures and provenance, judged by skopeo and by cosign 2 and 3.

mod bases;
mod command;
mod controller;
mod updates;
mod verifiers;

use machinist_harness::{Api, Machinist, scratch_dir};
use serde_json::{Value, json};

pub(crate) use self::verifiers::Key;
use self::verifiers::run;
use crate::build::pool::POLICY;

fn policy(spec: Value) -> Value {
    let metadata = json!({"name": "worker"});
    json!({"apiVersion": "machinist.dev/v1alpha1", "kind": POLICY, "metadata": metadata, "spec": spec})
}

async fn set_secret(api: &Api, entries: &[(&str, &str)]) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let data = entries.iter().map(|(name, text)| (*name, BASE64_STANDARD.encode(text)));
    let (metadata, data) = (json!({"name": "os-signing"}), Value::from_iter(data));
    api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
        .await;
}

/// Runs `machinist build` on a policy and a MachineConfig whose message of the day is `motd`.
/// Gives the image by digest, or else what the command said.
pub(crate) async fn build(
    base: &str,
    push: &str,
    motd: &str,
    policy_spec: Value,
    keys: &[&Key],
) -> Result<String, String> {
    let folder = scratch_dir();
    let file = json!({"path": "/etc/motd", "contents": {"source": format!("data:,{motd}")}});
    let config = json!({"ignition": {"version": "3.5.0"}, "storage": {"files": [file]}});
    let labels = json!({"machineconfiguration.openshift.io/role": "worker"});
    let config = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig",
        "metadata": {"name": "50-motd", "labels": labels}, "spec": {"config": config},
    });
    let objects = format!("{config}\n---\n{}", policy(policy_spec));
    std::fs::write(folder.path().join("all.yaml"), format!("---\n{objects}")).unwrap();

    let mut command = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
    command.current_dir(&folder).env_clear().env("HOME", folder.path());
    command.args([
        "build",
        "-f",
        "all.yaml",
        "--pool",
        "worker",
        "--base-image",
        base,
        "--push",
        push,
    ]);
    for image in [base, push] {
        command.args(["--insecure-registry", image.split('/').next().unwrap()]);
    }
    for key in keys {
        command.arg("--sign-key").arg(key.private_path()).env("COSIGN_PASSWORD", key.password);
    }
    let digest = run(command).await?;
    Ok(format!("{}@{}", push.rsplit_once(':').unwrap().0, digest.trim()))
}

/// The tag of an image's signatures, with its repository.
fn signatures_of(image: &str) -> String {
    format!("{}.sig", image.replace("@sha256:", ":sha256-"))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, cause: &str) {
    let said = outcome.unwrap_err();
    assert!(said.contains(cause), "expected {cause:?} in: {said}");
}
