mod accounts;
mod archive;
mod attributes;
mod credentials;
mod delivery;
mod generated;
mod host;
mod job;
mod kernel;
mod live;
mod mounts;
mod ssh;
mod storage;
mod stored;
mod trust;
mod units;

use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tar::EntryType;

use super::*;
use crate::index::testing::{index, tar};
use crate::index::{Compression, extract};

const KARGS: &str = "usr/lib/bootc/kargs.d/50-machinist.toml";
const STORED: &str = "etc/machine-config-daemon/currentconfig";
const MANIFEST: &str = "usr/lib/machinist/manifest";
/// The path prefixes of the boot step and of the files that it reads.
const BOOT_STEP: [&str; 5] = [
    "usr/lib/machinist/",
    "usr/lib/systemd/system/emergency.target.wants/",
    "usr/lib/systemd/system/machinist-",
    "usr/lib/systemd/system/sysinit.target.wants/",
    "usr/libexec/",
];

/// The directories of the files that every layer has, so that they do not show in each result.
const SKELETON: &[&str] = &[
    "etc/machine-config-daemon/",
    "etc/systemd/system/",
    "etc/systemd/system-preset/",
    "usr/lib/bootc/kargs.d/",
    "usr/lib/systemd/system/",
    "usr/share/machinist/authorized_keys/",
    "var/",
];

/// A layer to be written over layers in the notation of [`tar`].
struct Case<'a> {
    layers: Vec<Vec<u8>>,
    config: Config,
    spec: Value,
    kernel_arguments: Vec<String>,
    stage: Stage<'a>,
    supplied: Supplied,
    trust: Option<Trust>,
    allowed_secrets: Option<Selection>,
}

impl Case<'_> {
    fn new(base: &[&str], mut config: Value) -> Self {
        if config["ignition"]["version"].is_null() {
            config["ignition"]["version"] = "3.5.0".into();
        }
        Self {
            layers: vec![tar(SKELETON), tar(base)],
            spec: json!({"config": config}),
            config: machinist_ignition::parse_value(config).unwrap().config,
            kernel_arguments: Vec::new(),
            stage: Stage::Final,
            supplied: Supplied::default(),
            trust: None,
            allowed_secrets: None,
        }
    }

    fn filesystem(&self) -> Filesystem {
        Filesystem::new(self.layers.iter().map(|layer| index(layer)).collect())
    }

    fn inputs(&self) -> Inputs<'_> {
        let Self { config, spec, kernel_arguments, stage, .. } = self;
        Inputs {
            config,
            kernel_arguments,
            architecture: "amd64",
            name: "rendered-a",
            spec,
            stage: *stage,
            trust: self.trust.as_ref(),
            allowed_secrets: self.allowed_secrets.as_ref(),
        }
    }

    fn write(&self) -> Result<ConfigLayer, String> {
        let inputs = self.inputs();
        let (filesystem, mut supplied) = (self.filesystem(), self.supplied.clone());
        for _ in 0..5 {
            match write(&filesystem, &inputs, &supplied).map_err(|error| error.to_string())? {
                WriteOutcome::Written(layer) => return Ok(layer),
                WriteOutcome::Needs(files) => {
                    for file in files {
                        let wanted = std::slice::from_ref(&file);
                        let found = extract(&*self.layers[file.layer], Compression::None, wanted);
                        supplied.add_base_file(file, found.unwrap().remove(0));
                    }
                }
            }
        }
        panic!("the writer keeps asking for files");
    }

    fn layer(&self) -> ConfigLayer {
        self.write().unwrap()
    }

    fn error(&self) -> String {
        self.write().map(|layer| listing(&layer)).unwrap_err()
    }
}

/// A layer's members in the notation of [`tar`].
fn members(layer: &ConfigLayer) -> Vec<String> {
    let mut archive = tar::Archive::new(GzDecoder::new(&*layer.blob));
    let describe = |mut member: tar::Entry<_>| {
        let mut text = String::new();
        member.read_to_string(&mut text).unwrap();
        let (path, header) = (member.path().unwrap().display().to_string(), member.header());
        let (line, usual) = match header.entry_type() {
            EntryType::Directory => (path + "/", 0o755),
            EntryType::Regular => (format!("{path} = {text}"), 0o644),
            _ => (format!("{path} -> {}", member.link_name().unwrap().unwrap().display()), 0o777),
        };
        match (header.mode().unwrap(), header.uid().unwrap(), header.gid().unwrap()) {
            (mode, 0, 0) if mode == usual => line,
            (mode, uid, gid) => format!("{line} @{mode:o}:{uid}:{gid}"),
        }
    };
    archive.entries().unwrap().map(Result::unwrap).map(describe).collect()
}

/// The members that come straight from the config.
fn listing(layer: &ConfigLayer) -> Vec<String> {
    let mut members = members(layer);
    members.retain(|line| {
        let directory =
            line.split(" @").next().unwrap().strip_suffix('/').filter(|it| !it.contains(' '));
        directory.is_none_or(|path| layer.changes.contains_key(&Path::new("/").join(path)))
    });
    members.retain(|line| {
        ![KARGS, STORED].iter().chain(&BOOT_STEP).any(|path| line.starts_with(path))
    });
    members
}

fn text(layer: &ConfigLayer, path: &str) -> String {
    let prefix = format!("{path} = ");
    let line = members(layer).into_iter().find(|line| line.starts_with(&prefix)).expect(path);
    let text = &line[prefix.len()..];
    text.rsplit_once(" @").map_or(text, |(text, _)| text).into()
}

fn file(path: &str, text: &str) -> Value {
    let escaped: String = text.bytes().map(|byte| format!("%{byte:02X}")).collect();
    json!({"path": path, "overwrite": true, "contents": {"source": format!("data:,{escaped}")}})
}

fn files(files: impl IntoIterator<Item = Value>) -> Value {
    json!({"storage": {"files": Vec::from_iter(files)}})
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}
