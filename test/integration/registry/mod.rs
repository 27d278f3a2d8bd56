//! Image assembly and the registry client, against real registries.

mod access;
mod architectures;
mod assembly;
mod economy;
mod environment;
mod faults;
pub(crate) mod front;
mod hosted;
mod jobs;
mod lifecycle;
mod mirrors;
pub(crate) mod saved_indexes;
mod sources;

use std::process::Command;

use machinist_harness::{Entry, Image, output, tool};
use machinist_image::{
    Built, Client, Content, Credentials, Destination, Error, ErrorKind, Foundation, Images, Proxy,
    Remote, Result, Settings,
};
use serde_json::{Value, json};

/// Plain HTTP to `hosts`, whatever proxy the environment names.
fn settings(hosts: &[&str]) -> Settings {
    let insecure_registries = hosts.iter().map(|host| host.to_string()).collect();
    Settings { insecure_registries, proxy: Some(Proxy::default()), ..Settings::default() }
}

/// A client with empty caches, as after a restart.
fn client(hosts: &[&str]) -> Client {
    Images::new().client(settings(hosts)).unwrap()
}

fn remote(host: &str, image: &str) -> Remote {
    Remote::new(format!("{host}/{image}").parse().unwrap(), Credentials::default())
}

/// A render of an Ignition config that lacks only its version.
fn content(name: &str, mut config: Value) -> Content {
    config["ignition"]["version"] = json!("3.5.0");
    Content {
        allowed_secrets: None,
        pool: "worker".into(),
        name: format!("rendered-worker-{name}"),
        spec: json!({"config": config}),
    }
}

fn file(path: &str, text: &str) -> Value {
    json!({"path": path, "overwrite": true, "contents": {"source": format!("data:,{text}")}})
}

/// A render that writes `text` to `/etc/motd`.
fn motd(text: &str) -> Content {
    content(text, json!({"storage": {"files": [file("/etc/motd", text)]}}))
}

/// A base of three layers, of which the second is too large for one chunk.
fn base() -> Image {
    let mut noise = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    Image::minimal_os()
        .layer(&[Entry::file("/usr/bin/big", noise)])
        .layer(&[Entry::file("/etc/issue", "base\n")])
}

async fn build(client: &Client, content: &Content, base: &Remote, to: &Remote) -> Result<Built> {
    client.build(content, &Foundation::Base(base.clone()), &Destination::Registry(to.clone())).await
}

/// The digests of an image's layers.
fn layers(manifest: &Value) -> Vec<String> {
    manifest["layers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|layer| layer["digest"].as_str().unwrap().into())
        .collect()
}

fn skopeo(arguments: &[&str]) -> String {
    // skopeo would look for logins in /run/containers, which may be closed to all but root.
    let runtime = machinist_harness::scratch_dir();
    output(
        Command::new(tool("skopeo"))
            .arg("--insecure-policy")
            .args(arguments)
            .env("XDG_RUNTIME_DIR", runtime.path())
            .env("NO_PROXY", "127.0.0.1"),
    )
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, cause: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(cause),
        "not {kind:?} with {cause:?}: {error:?}"
    );
    assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
    error
}
