//! Which builds are deleted, and which images may be.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_image::Reference;

use crate::foundation::Record;
use crate::names::{self, annotation, is_terminating};
use crate::plan::{History, is_abandoned};

/// Who names which images.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    by_builds: HashSet<String>,
    by_configs: HashSet<String>,
    /// Digests alone, since a node may know its image by a mirror's name.
    on_nodes: HashSet<String>,
}

/// What becomes of an image that a deleted build leaves behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Another build has the same image, which goes with that one.
    Shared,
    /// It must stay for now.
    InUse,
    Unused,
}

/// A reference by digest in the one form that a status holds: with its host, and without a tag.
pub(crate) fn canonical(image: &str) -> String {
    let parsed = image.parse::<Reference>().ok();
    let pinned = parsed.and_then(|image| Some(image.with_digest(image.digest()?.clone())));
    pinned.map_or_else(|| image.to_owned(), |image| image.to_string())
}

pub(crate) fn digest(image: &str) -> &str {
    image.rsplit('@').next().unwrap_or(image)
}

impl Usage {
    pub(crate) fn add_build(&mut self, build: &MachineOSBuild) {
        let seed = annotation(build, names::PRE_BUILT);
        if !is_terminating(build) {
            self.by_builds.extend(build.image().or(seed).map(canonical));
        }
    }

    pub(crate) fn add_config(&mut self, config: &MachineOSConfig) {
        let images = config.image().into_iter().chain(annotation(config, names::PRE_BUILT));
        if !is_terminating(config) {
            self.by_configs.extend(images.map(canonical));
        }
    }

    /// Takes references by digest, and bare digests.
    pub(crate) fn add_node_images<'a>(&mut self, images: impl IntoIterator<Item = &'a str>) {
        let distinct: HashSet<_> = images.into_iter().map(digest).collect();
        self.on_nodes.extend(distinct.into_iter().map(str::to_owned));
    }

    fn is_in_use(&self, image: &str) -> bool {
        self.on_nodes.contains(digest(image)) || self.by_configs.contains(&canonical(image))
    }

    pub(crate) fn fate(&self, image: &str) -> Fate {
        if self.by_builds.contains(&canonical(image)) {
            Fate::Shared
        } else if self.is_in_use(image) {
            Fate::InUse
        } else {
            Fate::Unused
        }
    }
}

/// Whether a build's image was pushed by us, and is ours to remove.
pub(crate) fn owns_image(build: &MachineOSBuild) -> bool {
    Record::of(build).is_some() && annotation(build, names::KEEP_IMAGE).is_none()
}

pub(crate) fn retired_images(config: &MachineOSConfig) -> Vec<String> {
    let list = annotation(config, names::RETIRED_IMAGES).unwrap_or_default();
    list.split(',').filter(|image| !image.is_empty()).map(str::to_owned).collect()
}

/// The builds to delete, each with the reason. `target` is the wanted build, if that exists.
pub(crate) fn unwanted<'a>(
    builds: &'a [Arc<MachineOSBuild>],
    config: Option<&'a MachineOSConfig>,
    target: Option<&str>,
    history_limit: usize,
    usage: impl FnOnce() -> Usage,
) -> Vec<(&'a MachineOSBuild, &'static str)> {
    let abandoned = builds.iter().map(Arc::as_ref);
    let abandoned = abandoned.filter(|b| !is_terminating(*b) && is_abandoned(b, config));
    let mut unwanted: Vec<_> = abandoned.map(|b| (b, "its MachineOSConfig is gone")).collect();
    let (Some(config), Some(target)) = (config, target) else { return unwanted };

    let history = History::new(config, builds);
    let current = history.current().map(ResourceExt::name_any);
    let others = history.builds.into_iter().filter(|build| {
        let name = build.name_any();
        name != target && Some(name) != current
    });
    let (succeeded, superseded): (Vec<_>, Vec<_>) = others.partition(|b| b.image().is_some());
    unwanted.extend(superseded.into_iter().map(|build| (build, "it is superseded")));
    if succeeded.len() > history_limit {
        let usage = usage();
        // Of builds that share an image in use, the newest is enough to keep it.
        let mut held = HashSet::from([config.image()]);
        for (index, build) in succeeded.into_iter().enumerate() {
            let holds =
                held.insert(build.image()) && build.image().is_some_and(|i| usage.is_in_use(i));
            if index >= history_limit && !holds {
                unwanted.push((build, "it is beyond the history limit"));
            }
        }
    }
    unwanted
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fixtures::{self, build, failed, image, succeeded};

    fn config_at(number: u8) -> MachineOSConfig {
        let mut config = fixtures::config();
        let build = json!({"group": "", "resource": "", "name": format!("worker-{number}")});
        let status = json!({"currentImagePullSpec": image(number), "machineOSBuild": build});
        config.status = from_value(status).unwrap();
        config
    }

    #[test]
    fn an_image_is_unused_only_if_nothing_names_it() {
        let mut usage = Usage::default();
        let mut deleted = succeeded(4);
        deleted.metadata.deletion_timestamp = deleted.creation_timestamp();
        usage.add_build(&succeeded(1));
        usage.add_build(&deleted);
        usage.add_config(&config_at(2));
        usage.add_node_images([image(3).replace("example.com", "mirror.example.org").as_str()]);
        let fates = [1, 2, 3, 4].map(|number| usage.fate(&image(number)));
        assert_eq!(fates, [Fate::Shared, Fate::InUse, Fate::InUse, Fate::Unused]);
        assert_eq!(usage.fate(&image(2).replace("/os@", "/os:tagged@")), Fate::InUse);
    }

    #[test]
    fn history_keeps_the_newest_the_current_and_what_nodes_run() {
        let builds = (1..=5).map(succeeded).chain([failed(6), build(7), build(8)]);
        let (builds, config): (Vec<_>, _) = (builds.map(Arc::new).collect(), config_at(1));
        let names = |config, target| {
            let usage = || {
                let mut usage = Usage::default();
                usage.add_node_images([image(2).as_str()]);
                usage
            };
            let unwanted = unwanted(&builds, config, target, 1, usage).into_iter();
            unwanted.map(|(build, _)| build.name_any()).collect::<Vec<_>>()
        };
        let expected = ["worker-8", "worker-6", "worker-4", "worker-3"];
        assert_eq!(names(Some(&config), Some("worker-7")), expected);
        assert!(names(Some(&config), None).is_empty(), "nothing supersedes before it exists");
        assert_eq!(names(None, None).len(), builds.len());
    }
}
