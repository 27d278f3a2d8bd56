//! Makes a host take images from one repository only if they are signed, through
//! containers-policy.json(5) and containers-registries.d(5).

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::contents::Contents;
use crate::index::Metadata;
use crate::tree::{Body, EntryRole, Tree};
use crate::{LayerError, StepResult, about};

const POLICY: &str = "/etc/containers/policy.json";
/// Newer distributions ship the policy here. It applies while the other is absent.
const VENDOR_POLICY: &str = "/usr/share/containers/policy.json";
const REGISTRIES: &str = "/etc/containers/registries.d";
const OUR_REGISTRIES: &str = "/etc/containers/registries.d/machinist.yaml";
const ATTACHMENTS: &str = "use-sigstore-attachments";

/// The keys that must have signed a repository's images.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trust {
    /// As `host[:port]/path`.
    pub repository: String,
    /// In PEM form. A signature by any one of them is enough.
    pub public_keys: BTreeSet<String>,
}

pub(crate) fn write(tree: &mut Tree, trust: Option<&Trust>) -> Result<(), LayerError> {
    let Some(trust) = trust else { return Ok(()) };
    require_signatures(tree, trust).map_err(about("file", POLICY))?;
    enable_attachments(tree, &trust.repository).map_err(about("directory", REGISTRIES))
}

/// Replaces the policy's entry for the repository, and keeps the rest.
fn require_signatures(tree: &mut Tree, trust: &Trust) -> StepResult {
    let mut text = tree.text(POLICY)?;
    if text.is_empty() {
        text = tree.text(VENDOR_POLICY)?;
    }
    let mut policy = match text.trim_start_matches('\u{feff}') {
        // Every distribution ships this default.
        "" => json!({"default": [{"type": "insecureAcceptAnything"}]}),
        text => serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?,
    };

    let mut requirement =
        json!({"type": "sigstoreSigned", "signedIdentity": {"type": "matchRepository"}});
    let keys = Vec::from_iter(trust.public_keys.iter().map(|pem| BASE64_STANDARD.encode(pem)));
    match &keys[..] {
        // Hosts with containers/image before 5.33 know only this field.
        [key] => requirement["keyData"] = json!(key),
        keys => requirement["keyDatas"] = json!(keys),
    }
    let scopes = member(&mut policy, "transports").and_then(|all| member(all, "docker"));
    let entry = scopes.and_then(|scopes| member(scopes, &trust.repository));
    *entry.ok_or("it, its transports and their docker must be JSON objects")? =
        json!([requirement]);
    policy.sort_all_objects();
    replace(tree, POLICY, format!("{policy:#}\n"))
}

/// An object's member, which is added as an empty object if need be.
fn member<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    Some(object.as_object_mut()?.entry(key).or_insert_with(|| Map::new().into()))
}

/// Without this setting, every image looks unsigned. If two files have settings for one
/// repository, a host can pull no image at all.
fn enable_attachments(tree: &mut Tree, repository: &str) -> StepResult {
    let ours = tree.resolve(OUR_REGISTRIES)?;
    let mut contents = json!({"docker": {repository: {ATTACHMENTS: true}}});
    for path in tree.list(&tree.follow(REGISTRIES)?) {
        if path == ours || path.extension().is_none_or(|extension| extension != "yaml") {
            continue;
        }
        let name = path.display();
        let file =
            machinist_yaml::from_str(&tree.text(&path)?).map_err(|it| format!("{name}: {it}"))?;
        match file["docker"].get(repository) {
            None => {}
            Some(settings) if settings[ATTACHMENTS] == true => contents = json!({}),
            Some(_) => {
                return Err(format!(
                    "{name} has settings for {repository}; add `{ATTACHMENTS}: true` to them"
                ));
            }
        }
    }
    replace(tree, OUR_REGISTRIES, machinist_yaml::to_string(&contents))
}

fn replace(tree: &mut Tree, path: &str, text: String) -> StepResult {
    let path = tree.resolve(path)?;
    if tree.is_left_to_job(&path) {
        return Err(format!(
            "a MachineConfig and the Containerfile both change {}; with `trust: true`, only one may",
            path.display()
        ));
    }
    tree.put(&path, Body::File(Contents::of(text)), Metadata::FILE, EntryRole::Explicit)
}
