use kube::ResourceExt;

use super::MachineOSConfig;
use crate::{keys, meta};

/// All of an object's annotations may take 256 KiB.
const MAX_BYTES: usize = 32 << 10;

/// The kernel arguments of the images whose builds the history limit has removed, the latest first.
///
/// A host may still run such an image, and what it gets from an update depends on them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EarlierArguments(Vec<Vec<String>>);

impl EarlierArguments {
    /// Those that a config holds.
    pub fn of(config: &MachineOSConfig) -> Self {
        Self(meta::json_annotation(config, keys::EARLIER_ARGUMENTS).unwrap_or_default())
    }

    /// Each list of a config, with the words by which a message names its place.
    pub fn history(config: &MachineOSConfig) -> impl Iterator<Item = (String, Vec<String>)> {
        let (key, name) = (keys::EARLIER_ARGUMENTS, config.name_any());
        let place = format!("the annotation {key} of MachineOSConfig {name}");
        Self::of(config).0.into_iter().map(move |list| (place.clone(), list))
    }

    /// Adds one image's arguments, unless they are known. The oldest make room for them.
    pub fn push(&mut self, arguments: Vec<String>) {
        if arguments.is_empty() || self.0.contains(&arguments) {
            return;
        }
        self.0.insert(0, arguments);
        let mut bytes = 0;
        self.0.retain(|list| {
            bytes += list.iter().map(|argument| argument.len() + 4).sum::<usize>();
            bytes <= MAX_BYTES
        });
    }

    /// The annotation's value, unless there is nothing to store.
    pub fn annotation(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| serde_json::json!(self.0).to_string())
    }
}
