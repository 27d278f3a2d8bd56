//! The sets of CRDs that a control plane starts with.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::api::parse_yaml;

/// Which CRDs a control plane has.
#[derive(Clone, Debug, PartialEq)]
pub enum Crds {
    /// What `machinist crds` prints.
    Ours,
    /// Those in the `.yaml` files of a folder and its subfolders, or in one file.
    Folder(PathBuf),
    /// For tests that install their own.
    None,
}

impl Crds {
    /// The definitions, for [`Api::install_crds`](crate::Api::install_crds).
    pub fn load(&self) -> Vec<Value> {
        match self {
            Self::Ours => machinist_api::derive_crds()
                .iter()
                .map(|crd| serde_json::to_value(crd).unwrap())
                .collect(),
            Self::Folder(path) => {
                let mut crds = documents(path);
                crds.retain(|document| document["kind"] == "CustomResourceDefinition");
                assert!(!crds.is_empty(), "{} holds no CRD", path.display());
                crds
            }
            Self::None => Vec::new(),
        }
    }
}

fn documents(path: &Path) -> Vec<Value> {
    if path.extension().is_some_and(|extension| extension == "yaml") {
        parse_yaml(
            &fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        )
    } else {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flat_map(|entry| documents(&entry.unwrap().path()))
            .collect()
    }
}
