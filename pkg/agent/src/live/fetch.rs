//! Fetches an image's manifest, config and top layer. That takes far less time than staging it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, ensure};
use machinist_api::node::{HostImage, Target};
use machinist_layer::index::Compression;
use machinist_layer::live::{self, Inventory, Reboot};
use serde::Deserialize;
use serde_json::{Value, json};

use super::proxy::{Opened, Proxy};
use super::state::{self, State};
use crate::bootc::{Deployment, Signature, repository};
use crate::failure::presentable;
use crate::host::Host;
use crate::secrets::auth_file;

const TIMEOUT: Duration = Duration::from_mins(2);
/// A reboot is a high price for one failed request.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const POLICY: &str = "/etc/containers/policy.json";

/// Makes `target` a known image. The error says why it cannot be applied live.
pub(super) async fn image(
    host: &Host,
    state: &mut State,
    booted: &Deployment,
    inventory: &Inventory,
    target: &Target,
) -> anyhow::Result<HostImage> {
    if let Some(known) = state.known.iter().find(|it| it.reference == target.reference) {
        return Ok(known.clone());
    }
    ensure!(
        booted.signature != Signature::Enforced || !accepts_anything(host),
        "bootc must enforce signatures, but the default in {POLICY} accepts anything"
    );
    state.prune(host)?;
    let mut fetch = Fetch {
        host: host.clone(),
        booted: booted.clone(),
        inventory: inventory.clone(),
        reference: target.reference.clone(),
        foundation: state.foundation.clone(),
    };
    let mut pauses = RETRY_PAUSES.into_iter();
    let (image, inventory) = loop {
        let (proxy, _skopeo) = Proxy::start(host, auth_file(host).as_deref())?;
        let work = tokio::task::spawn_blocking(move || (fetch.run(&proxy), fetch));
        let work = tokio::time::timeout(TIMEOUT, work).await;
        let outcome;
        (outcome, fetch) = work.context("the config layer did not arrive in two minutes")??;
        match (outcome, pauses.next()) {
            (Err(error), Some(pause)) if !error.is::<Reboot>() => tokio::time::sleep(pause).await,
            (outcome, _) => break outcome?,
        }
    };
    state.foundation = fetch.foundation;
    state.add(host, &image, &inventory)?;
    Ok(image)
}

/// The test by which bootc refuses to pull with `--enforce-container-sigpolicy`.
fn accepts_anything(host: &Host) -> bool {
    let policy = host.read(POLICY).ok().flatten().unwrap_or_default();
    let policy: Value = serde_json::from_slice(&policy).unwrap_or_default();
    policy["default"] == json!([{"type": "insecureAcceptAnything"}])
}

struct Fetch {
    host: Host,
    booted: Deployment,
    /// The booted image's.
    inventory: Inventory,
    reference: String,
    foundation: Option<Vec<String>>,
}

impl Fetch {
    fn run(&mut self, proxy: &Proxy) -> anyhow::Result<(HostImage, Inventory)> {
        proxy.initialize()?;
        let unread = || format!("cannot read {}", self.reference);
        let image = proxy.open(&self.reference).with_context(unread)?;
        let (digest, manifest) = proxy.manifest(image).with_context(unread)?;
        let Config { config, rootfs } = config(proxy, image).with_context(unread)?;
        let foundation = foundation(&config, rootfs)?;
        if self.foundation.is_none() {
            self.foundation = Some(self.booted_foundation(proxy)?);
        }
        ensure!(self.foundation.as_ref() == Some(&foundation), Reboot::Foundation);

        let top = serde_json::from_slice::<Manifest>(&manifest)?.layers.pop();
        let top = top.context(Reboot::OtherBuilder)?;
        let compression =
            Compression::of_media_type(&top.media_type).context(Reboot::OtherBuilder)?;
        let inventory = proxy.blob(image, (&top.digest, top.size), |blob| {
            keep_layer(&self.host, &self.inventory, blob, compression)
        });
        let inventory = inventory.with_context(unread)?.context(Reboot::OtherBuilder)?;
        let version = config.label("org.opencontainers.image.version").map(presentable);
        Ok((HostImage { reference: self.reference.clone(), digest, version }, inventory))
    }

    /// The host cannot tell. An image that was built on one of ours has the same inventory.
    fn booted_foundation(&self, proxy: &Proxy) -> anyhow::Result<Vec<String>> {
        let HostImage { reference, digest, .. } = &self.booted.image;
        let open = |name: &str| proxy.open(&format!("{}@{digest}", repository(name)));
        let mut image = open(&self.reference);
        if self.booted.is_from_registry && repository(reference) != repository(&self.reference) {
            image = image.or_else(|_| open(reference));
        }
        let read = image.and_then(|image| config(proxy, image));
        let Config { config, rootfs } = read.context("cannot read the booted image")?;
        Ok(foundation(&config, rootfs)?)
    }
}

/// Stores the layer's contents that the booted image lacks, and gives its inventory.
pub(super) fn keep_layer(
    host: &Host,
    booted: &Inventory,
    blob: &mut dyn Read,
    compression: Compression,
) -> anyhow::Result<Option<Inventory>> {
    let mut keep = |sha256: &str, bytes: &[u8]| {
        host.write(state::file_path(sha256), bytes, 0o600).map_err(io::Error::other)
    };
    Ok(live::read_layer(blob, compression, booted, &mut keep)?)
}

fn config(proxy: &Proxy, image: Opened) -> anyhow::Result<Config> {
    Ok(serde_json::from_slice(&proxy.config(image)?)?)
}

/// The layers below the config layer, which must be the top one.
fn foundation(settings: &Settings, Layers { mut diff_ids }: Layers) -> Result<Vec<String>, Reboot> {
    let top = diff_ids.pop();
    let is_ours = top.is_some() && top.as_deref() == settings.label("machinist.config-layer");
    if is_ours { Ok(diff_ids) } else { Err(Reboot::OtherBuilder) }
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    size: u64,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    config: Settings,
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
struct Settings {
    #[serde(rename = "Labels")]
    labels: Option<BTreeMap<String, String>>,
}

impl Settings {
    fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Vec<String>,
}
