//! The top level of a Butane file.

use machinist_ignition::{SPECIAL_MODE_BITS, VERSION_3_6};
use machinist_yaml::Node;
use serde_json::{Value, json};

use crate::sections::{is_empty, items_of};
use crate::translator::{Field, Translator, camel_case};
use crate::{LocalFiles, Translation};

const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
const OLDEST: u8 = 8;
const NEWEST: u8 = 22;

/// Whether a document is Butane source, of any variant.
pub fn is_butane(document: Node) -> bool {
    document.get("kind").is_none()
        && document.get("variant").and_then(Node::as_str).is_some()
        && (document.get("version").is_some() || is_openshift(document))
}

/// Whether a document is of the one variant of Butane that stands for a MachineConfig.
pub fn is_openshift(document: Node) -> bool {
    document.get("variant").and_then(Node::as_str) == Some("openshift")
}

/// Translates a document for which [`is_butane`] holds.
pub fn translate(document: Node, files: &mut dyn LocalFiles) -> Translation {
    let mut translator = Translator { files, result: Translation::default() };
    let root = Field::root(document.with_standard_merges());
    translator.map_line("", &root);
    let metadata = translator.metadata(&root);
    let spec = translator.minor_version(&root).map(|minor| translator.spec(&root, minor));
    translator.result.machine_config = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": metadata,
    });
    translator.result.machine_config["spec"] = spec.unwrap_or_default();
    translator.result
}

impl Translator<'_> {
    /// The N of a version 4.N.0 that we know.
    fn minor_version(&mut self, root: &Field) -> Option<u8> {
        if !is_openshift(root.node) {
            let variant = root.get("variant").unwrap_or_else(|| root.clone());
            self.error(&variant, "must be openshift, the only variant that gives a MachineConfig");
            return None;
        }
        let version = root.get("version").unwrap_or_else(|| root.clone());
        let text = version.node.as_written().unwrap_or_default();
        let minor = (OLDEST..=NEWEST).find(|minor| text == format!("4.{minor}.0"));
        if minor.is_none() {
            self.error(&version, format!("use a version from 4.{OLDEST}.0 to 4.{NEWEST}.0"));
        }
        minor
    }

    fn metadata(&mut self, root: &Field) -> Value {
        let mut metadata = json!({});
        let Some(section) = root.get("metadata") else {
            if is_openshift(root.node) {
                self.error(
                    root,
                    format!("metadata is required, with a name and the label {ROLE_LABEL}"),
                );
            }
            return metadata;
        };
        self.map_line("metadata", &section);
        for (key, field) in self.entries(&section) {
            self.map_line(&field.target, &field);
            match key.as_str() {
                "name" => metadata["name"] = self.text(&field).into(),
                "labels" => {
                    for (name, label) in self.entries(&field) {
                        self.map_line(&format!("metadata.labels.{name}"), &label);
                        metadata["labels"][name] = self.text(&label).into();
                    }
                }
                _ => self.ignore(&field, "unknown key, ignored: Butane has name and labels here"),
            }
        }
        if metadata["labels"][ROLE_LABEL].as_str().is_none_or(str::is_empty) {
            self.error(&section, format!("the label {ROLE_LABEL} is required"));
        }
        metadata
    }

    fn spec(&mut self, root: &Field, minor: u8) -> Value {
        let (mut spec, mut config) = (json!({}), json!({}));
        let root = root.clone().at("spec.config");
        for (key, field) in root.entries() {
            match key.as_str() {
                "variant" | "version" | "metadata" | "systemd" => {}
                _ if is_empty(&field.node.to_value()) => {}
                "ignition" | "passwd" | "storage" => config[&key] = self.object(&key, &field),
                "openshift" => spec = self.settings(&field.at("spec")),
                "boot_device" => self.error(
                    &field,
                    "an image cannot mirror or encrypt the boot disk: do that when you install a host",
                ),
                "grub" => self.error(
                    &field,
                    "an image cannot change the boot loader's partition: do that when you install a host",
                ),
                "kernel_arguments" => {
                    self.error(&field, "write these as a list under openshift.kernel_arguments")
                }
                _ => self.ignore(&field, "unknown key, ignored"),
            }
        }
        if let Some(trees) = root.get("storage").and_then(|storage| storage.get("trees")) {
            self.add_trees(&trees, &mut config["storage"]);
        }
        config["systemd"] = self.systemd(&root, &config["storage"]);
        if spec["fips"] == true && minor < 20 {
            choose_fips_cipher(&mut config["storage"]);
        }
        config["ignition"]["version"] = ignition_version(minor, &config["storage"]).into();
        if let Some(sections) = config.as_object_mut() {
            sections.retain(|_, section| !is_empty(section));
        }
        spec["config"] = config;
        spec
    }

    fn settings(&mut self, openshift: &Field) -> Value {
        let mut spec = json!({});
        for (key, field) in self.entries(openshift) {
            match key.as_str() {
                "extensions" | "fips" | "kernel_arguments" | "kernel_type" => {
                    spec[camel_case(&key)] = self.value(&key, &field);
                }
                _ => self.ignore(
                    &field,
                    "unknown key, ignored: Butane has extensions, fips, kernel_arguments and kernel_type here",
                ),
            }
        }
        spec
    }
}

/// The version that Butane writes, unless a mode needs a newer one.
fn ignition_version(minor: u8, storage: &Value) -> &'static str {
    let entries = items_of(&storage["files"]).iter().chain(items_of(&storage["directories"]));
    let mut modes = entries.filter_map(|entry| entry["mode"].as_u64());
    match minor {
        _ if modes.any(|mode| mode & u64::from(SPECIAL_MODE_BITS) != 0) => VERSION_3_6,
        ..=13 => "3.2.0",
        14..=18 => "3.4.0",
        19.. => "3.5.0",
    }
}

/// Up to version 4.19.0, Butane gives this cipher to each encrypted volume that names none.
fn choose_fips_cipher(storage: &mut Value) {
    let is_cipher = |option: &str| option == "-c" || option.split('=').next() == Some("--cipher");
    let volumes = storage.get_mut("luks").and_then(Value::as_array_mut).into_iter().flatten();
    for volume in volumes.filter(|volume| volume.is_object()) {
        let mut options = items_of(&volume["options"]).to_vec();
        if !options.iter().filter_map(Value::as_str).any(is_cipher) {
            options.extend(["--cipher".into(), "aes-cbc-essiv:sha256".into()]);
            volume["options"] = options.into();
        }
    }
}
