//! Merging: which entries are the same one, and what a later config makes void.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::field::{Entry, Field, Key};
use crate::types::*;
use crate::{VERSION, VERSION_3_6};

/// Merges configs, each over the ones before it, in time linear in their size.
///
/// Valid configs can contradict one another, so [validate](Config::validate) the result.
pub fn merge(mut configs: Vec<Config>) -> Config {
    let is_merge = configs.len() > 1;
    let has_3_6 = configs.iter().any(Config::keeps_special_mode_bits);
    if has_3_6 {
        // The bits that an older config ignores must not start to count in the result.
        let older = configs.iter_mut().filter(|config| !config.keeps_special_mode_bits());
        older.for_each(Config::clear_special_mode_bits);
    }
    let mut merged = Config::merge(configs, Key::default());
    merged.ignition.version =
        if has_3_6 && merged.uses_3_6() { VERSION_3_6 } else { VERSION }.to_owned();
    if is_merge {
        for file in &mut merged.storage.files {
            // An empty compression means none, but the names of renders depend on the spelling.
            file.contents.compression.take_if(|compression| compression.is_empty());
        }
    }
    merged
}

macro_rules! identified_by {
    ($field:ident: $($type:ty),*) => {$(
        impl Entry for $type {
            fn id(&self) -> Cow<'_, str> {
                Cow::from(&self.$field)
            }
        }
    )*};
}

identified_by!(path: File, Directory, Link);
identified_by!(name: Unit, Dropin, User, Group, Raid, Luks);
identified_by!(device: Disk, Filesystem);
identified_by!(url: Tang);

impl Entry for Resource {
    fn id(&self) -> Cow<'_, str> {
        self.source.as_deref().unwrap_or_default().into()
    }
}

impl Entry for HttpHeader {
    fn id(&self) -> Cow<'_, str> {
        Cow::from(&self.name)
    }

    fn removes(&self) -> bool {
        self.value.is_none()
    }
}

impl Entry for Partition {
    fn id(&self) -> Cow<'_, str> {
        match (self.number, &self.label) {
            (0, Some(label)) => format!("label {label}").into(),
            (number, _) => format!("number {number}").into(),
        }
    }
}

/// Drops each entry whose id a later layer uses in another list of the same key space.
#[derive(Default)]
struct SharedKeys(HashMap<String, Option<&'static str>>);

impl SharedKeys {
    /// Must see the layers from last to first.
    fn prune<T: Entry>(&mut self, list: &'static str, entries: &mut Vec<T>) {
        entries.retain(|entry| {
            let holder = self.0.entry(entry.id().into_owned()).or_insert(Some(list));
            holder.take_if(|holder| *holder != list);
            holder.is_some()
        });
    }
}

pub(crate) fn drop_replaced_entries(layers: &mut [Storage]) {
    if layers.iter().all(|storage| storage.directories.is_empty() && storage.links.is_empty()) {
        return;
    }
    let mut paths = SharedKeys::default();
    for storage in layers.iter_mut().rev() {
        paths.prune("files", &mut storage.files);
        paths.prune("directories", &mut storage.directories);
        paths.prune("links", &mut storage.links);
    }
}

pub(crate) fn drop_reversed_arguments(layers: &mut [KernelArguments]) {
    let mut arguments = SharedKeys::default();
    for layer in layers.iter_mut().rev() {
        arguments.prune("shouldExist", &mut layer.should_exist);
        arguments.prune("shouldNotExist", &mut layer.should_not_exist);
    }
}

/// A file's source comes with its compression, even when it does not name one.
pub(crate) fn pin_compression(layers: &mut [File]) {
    for contents in layers.iter_mut().map(|file| &mut file.contents) {
        if contents.source.is_some() {
            contents.compression.get_or_insert_default();
        }
    }
}

/// A compression and a hash describe one source, so they go when it is replaced. So do headers,
/// unless the new source is on the same server, since they may hold that server's credentials.
pub(crate) fn drop_replaced_sources(layers: &mut [Resource]) {
    let Some(last) = layers.iter().rposition(|layer| layer.source.is_some()) else { return };
    let (earlier, [winner, ..]) = layers.split_at_mut(last) else { return };
    let origin = winner.http_origin();
    let (mut is_replaced, mut keeps_headers) = (false, origin.is_some());
    for layer in earlier.iter_mut().rev() {
        let is_recompressed = matches!(
            (&layer.compression, &winner.compression), (Some(old), Some(new)) if old != new
        );
        is_replaced |= layer.source.is_some() && (layer.source != winner.source || is_recompressed);
        if is_replaced {
            layer.compression = None;
            layer.verification.hash = None;
        }
        keeps_headers &= layer.source.is_none() || layer.http_origin() == origin;
        if !keeps_headers {
            layer.http_headers.clear();
        }
    }
}

/// An owner is a number or a name, so setting either replaces the other.
pub(crate) fn drop_replaced_owners(layers: &mut [Owner]) {
    let is_named = |owner: &Owner| owner.name.as_ref().is_some_and(|name| !name.is_empty());
    let last = layers.iter().rposition(|owner| owner.id.is_some() || is_named(owner));
    let (earlier, [winner, ..]) = layers.split_at_mut(last.unwrap_or_default()) else { return };
    for owner in earlier {
        if is_named(winner) {
            owner.id = None;
        } else if is_named(owner) {
            owner.name = None;
        }
    }
}
