//! The config layer in a pushed image, as skopeo, umoci and systemd see it.

mod apply;
mod units;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Image, Registry, output, scratch_dir, tool};
use machinist_image::{Content, Credentials, Destination, Foundation, Images, Remote, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;

/// An image that was pushed, copied back and unpacked.
struct Unpacked {
    reference: String,
    root: PathBuf,
    warnings: Vec<String>,
    _dir: TempDir,
}

async fn build(registry: &Registry, base: &Image, mut config: Value) -> Result<Unpacked, String> {
    if config["ignition"].is_null() {
        config["ignition"] = json!({"version": "3.5.0"});
    }
    let remote = |reference: &str| Remote::new(reference.parse().unwrap(), Credentials::default());
    let base = Foundation::Base(remote(&registry.push("base:latest", base).await));
    let name = format!("{}/os", registry.host());
    let settings =
        Settings { insecure_registries: vec![registry.host().into()], ..Settings::default() };
    let spec = json!({"config": config});
    let content = Content {
        pool: "worker".into(),
        name: "rendered-worker-1".into(),
        spec,
        allowed_secrets: None,
    };
    let client = Images::new().client(settings).unwrap();
    let built = client.build(&content, &base, &Destination::Registry(remote(&name))).await;
    let built = built.map_err(|error| error.to_string())?;

    let (reference, dir) = (format!("{name}@{}", built.digest), scratch_dir());
    let run = |program, arguments: &[&str]| {
        output(Command::new(tool(program)).args(arguments).current_dir(&dir));
    };
    let source = format!("docker://{reference}");
    let anonymous = ["--insecure-policy", "copy", "--src-no-creds", "--src-tls-verify=false"];
    run("skopeo", &[&anonymous[..], &[&source, "oci:layout:os"]].concat());
    let rootless = format!("--rootless={}", !is_root());
    run("umoci", &["raw", "unpack", &rootless, "--image", "layout:os", "root"]);
    Ok(Unpacked { reference, root: dir.path().join("root"), warnings: built.warnings, _dir: dir })
}

/// The user and group of this process.
fn own_ids() -> (u32, u32) {
    let own = fs::metadata(scratch_dir()).unwrap();
    (own.uid(), own.gid())
}

fn is_root() -> bool {
    own_ids().0 == 0
}

/// Everything below `root`, by its path inside it.
fn walk(root: &Path) -> BTreeMap<String, walkdir::DirEntry> {
    let entries = walkdir::WalkDir::new(root).min_depth(1).into_iter().map(Result::unwrap);
    let inside = |path: &Path| format!("/{}", path.strip_prefix(root).unwrap().display());
    entries.map(|entry| (inside(entry.path()), entry)).collect()
}

fn file(path: &str, contents: impl AsRef<[u8]>) -> Value {
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(contents));
    json!({"path": path, "overwrite": true, "contents": {"source": source}})
}
