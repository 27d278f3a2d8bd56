//! The objects that a command works on, from files, from the cluster, or from one laid over the other.

mod admit;
mod apply;
mod butane;
mod documents;
mod files;
mod files_dir;
mod kustomization;
mod live;
mod object;
mod prune;
mod unapplied;

use std::collections::BTreeMap;

use kube::api::ApiResource;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_api::os_build::MachineOSConfig;
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::{BadField, from_json};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::finding::{Finding, Place, Report};
pub use files::Files;
pub(crate) use object::FileObject;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    MachineConfig,
    Pool,
    ControllerConfig,
    OsConfig,
    Policy,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::MachineConfig, Self::Pool, Self::ControllerConfig, Self::OsConfig, Self::Policy];

    fn resource(self) -> ApiResource {
        match self {
            Self::MachineConfig => ApiResource::erase::<MachineConfig>(&()),
            Self::Pool => ApiResource::erase::<MachineConfigPool>(&()),
            Self::ControllerConfig => ApiResource::erase::<ControllerConfig>(&()),
            Self::OsConfig => ApiResource::erase::<MachineOSConfig>(&()),
            Self::Policy => ApiResource::erase::<MachineOSPolicy>(&()),
        }
    }
}

/// One object of a kind that commands use, not yet decoded.
#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    kind: Kind,
    name: String,
    /// What the cluster holds, or would hold once the file is applied.
    live: Option<Value>,
    /// `None` for an object that only the cluster has.
    file: Option<FileObject>,
}

impl Manifest {
    fn of_file(kind: Kind, object: FileObject) -> Self {
        Self { kind, name: object.name().to_owned(), live: None, file: Some(object) }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Builds the whole object as JSON.
    pub(crate) fn value(&self) -> Value {
        self.live.clone().or_else(|| self.file.as_ref().map(FileObject::value)).unwrap_or_default()
    }

    pub(crate) fn is_in_file(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn place(&self, field: &str) -> Option<Place> {
        self.file.as_ref().map(|file| file.place(field))
    }

    pub(crate) fn finding(&self, field: &str, cause: impl ToString) -> Finding {
        let object = format!("{} {}", self.kind.resource().kind, self.name).trim_end().to_owned();
        Finding {
            place: self.place(field),
            object,
            field: field.to_owned(),
            cause: cause.to_string(),
        }
    }

    /// Why the API server would refuse this object, if it is from a file.
    pub(crate) fn violations(&self) -> Vec<Finding> {
        if !self.is_in_file() {
            return Vec::new();
        }
        let violations = machinist_osconfig::schema::violations(&self.value()).into_iter();
        violations.map(|violation| self.finding(&violation.field, violation.message)).collect()
    }

    /// The object as the API server would store it: without nulls and unknown fields.
    pub(crate) fn decode<K: DeserializeOwned>(&self, report: &mut Report) -> Option<K> {
        let mut value = self.value();
        drop_nulls(&mut value);
        match from_json(&value.to_string()) {
            Ok(object) => Some(object),
            Err(BadField { field, mut cause }) => {
                // The string may be a secret that stands in the wrong field.
                if let Some((_, rest)) = cause.split_once("invalid type: string \"")
                    && let Some((_, expected)) = rest.rsplit_once("\", expected ")
                {
                    cause = format!("invalid type: string, expected {expected}");
                }
                // A number or a boolean is shown in backticks.
                if cause.ends_with("`, expected a string") {
                    cause += "; put it in quotes";
                }
                report.errors.push(self.finding(field.trim_start_matches('.'), cause));
                None
            }
        }
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, field| !field.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Manifests {
    known: BTreeMap<(Kind, String), Manifest>,
    ignored: Vec<FileObject>,
}

impl Manifests {
    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<&Manifest> {
        self.known.get(&(kind, name.to_owned()))
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = &Manifest> {
        self.known.values().filter(move |manifest| manifest.kind == kind)
    }

    /// The objects in the files whose kinds commands do not use.
    pub(crate) fn ignored(&self) -> &[FileObject] {
        &self.ignored
    }

    /// The number of objects, of any kind.
    pub(crate) fn len(&self) -> usize {
        self.known.len() + self.ignored.len()
    }

    pub(crate) fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.all(kind).map(|manifest| manifest.name.as_str())
    }

    pub(crate) fn machine_configs(&self, report: &mut Report) -> Vec<MachineConfig> {
        self.all(Kind::MachineConfig).filter_map(|manifest| manifest.decode(report)).collect()
    }

    /// The MachineOSConfig that builds this pool. Older CRDs let it have a name of its own.
    pub(crate) fn os_config_of(&self, pool: &str) -> Option<&Manifest> {
        self.all(Kind::OsConfig).find(|config| {
            config.value()["spec"]["machineConfigPool"]["name"].as_str().unwrap_or(&config.name)
                == pool
        })
    }

    pub(crate) fn decode<K: DeserializeOwned>(
        &self,
        kind: Kind,
        name: &str,
        report: &mut Report,
    ) -> Option<K> {
        self.get(kind, name)?.decode(report)
    }

    fn insert(&mut self, manifest: Manifest) {
        self.known.insert((manifest.kind, manifest.name.clone()), manifest);
    }
}
