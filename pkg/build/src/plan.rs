//! Which build a config asks for, and what that can take over from earlier ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::machineconfiguration::{
    Configuration, MachineConfig, MachineConfigPool, RENDER_DEGRADED,
};
use machinist_api::os_build::{BuildState, MachineOSBuild, MachineOSConfig};

use crate::foundation::{Recipe, Record};
use crate::names::{self, annotation, is_terminating};
use crate::report::{Problem, Progress};

/// Pool conditions under which no build is created.
const HOLDING_CONDITIONS: [&str; 4] =
    ["NodeDegraded", RENDER_DEGRADED, "PinnedImageSetsDegraded", "PoolSynchronizerDegraded"];

pub(crate) fn pool_hold(pool: &MachineConfigPool) -> Option<Problem> {
    let held = HOLDING_CONDITIONS.iter().filter_map(|t| pool.condition(t)).find(|c| c.is_true())?;
    let message = format!("Pool {} is {}: {}", pool.name_any(), held.type_, held.message);
    Some(Problem::new("PoolDegraded", message))
}

/// The image that a new config is to start with.
pub(crate) fn seed(config: &MachineOSConfig) -> Option<&str> {
    let is_new = annotation(config, names::CURRENT_BUILD).is_none();
    annotation(config, names::PRE_BUILT).filter(|image| is_new && !image.is_empty())
}

/// Whether a build only records a pre-built image.
pub(crate) fn is_seeded(build: &MachineOSBuild) -> bool {
    build.labels().contains_key(names::PRE_BUILT)
}

/// A request to build again, as a config's annotations show it.
///
/// The request gets a token, and each build made for it carries that token. So whenever the
/// controller stops, it can tell afterwards whether a build is the old one or the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rebuild<'a> {
    None,
    Requested,
    /// The user's annotation stays until a build has this token.
    Accepted(&'a str),
    /// The token stays until such a build has ended, in case an edit supersedes the first.
    Started(&'a str),
}

impl<'a> Rebuild<'a> {
    pub(crate) const ACCEPTED_PREFIX: &'static str = "accepted-";

    pub(crate) fn of(config: &'a MachineOSConfig) -> Self {
        let token = annotation(config, names::REBUILDING);
        match token.and_then(|token| token.strip_prefix(Self::ACCEPTED_PREFIX)) {
            Some(token) => Self::Accepted(token),
            None if annotation(config, names::REBUILD).is_some() => Self::Requested,
            None => token.map_or(Self::None, Self::Started),
        }
    }

    pub(crate) fn token(self) -> Option<&'a str> {
        match self {
            Self::Accepted(token) | Self::Started(token) => Some(token),
            Self::None | Self::Requested => None,
        }
    }
}

/// The annotations of a config that must change now that `target` exists. `None` removes one.
pub(crate) fn annotation_changes(
    config: &MachineOSConfig,
    target: &MachineOSBuild,
    progress: &Progress,
) -> BTreeMap<&'static str, Option<String>> {
    let mut changes = BTreeMap::new();
    let is_seeded = is_seeded(target);
    // An image is adopted only once the registry is known to hold it.
    if *progress == Progress::Ready || (target.image().is_none() && !is_seeded) {
        changes.insert(names::CURRENT_BUILD, Some(target.name_any()));
        if is_seeded && seed(config).is_some() {
            changes.extend([(names::PRE_BUILT, None), (names::REBUILD, None)]);
        }
    }
    let rebuild = Rebuild::of(config);
    if *progress == Progress::Ready {
        changes.insert(names::FOUNDATION, None);
        if matches!(rebuild, Rebuild::Started(_)) {
            changes.insert(names::REBUILDING, None);
        }
    }
    if let Some(token) =
        rebuild.token().filter(|t| annotation(target, names::REBUILDING) == Some(t))
    {
        let has_ended = target.state().is_some_and(BuildState::has_ended);
        changes.insert(names::REBUILD, None);
        changes.insert(names::REBUILDING, (!has_ended).then(|| token.to_owned()));
    }
    changes.retain(|key, value| annotation(config, key) != value.as_deref());
    changes
}

/// Whether a build with the right name must still be made again.
pub(crate) fn is_outdated(
    build: &MachineOSBuild,
    config: &MachineOSConfig,
    recipe: &Recipe,
) -> bool {
    let rebuild = match Rebuild::of(config) {
        // A rollback ends a rebuild, or it would destroy the image that it goes back to.
        Rebuild::Started(_) if build.image().is_some() => None,
        rebuild => rebuild.token(),
    };
    // A seed that could not be stored may have been mended or withdrawn since.
    let unstored_seed = annotation(build, names::PRE_BUILT).filter(|_| build.image().is_none());
    rebuild.is_some_and(|token| annotation(build, names::REBUILDING) != Some(token))
        || unstored_seed.is_some_and(|image| seed(config) != Some(image))
        || Record::of(build).is_some_and(|record| !record.follows(recipe))
        || has_other_unnamed_inputs(build, recipe)
}

/// A hash of what the name of a build does not show, for one without a [`Record`].
pub(crate) fn unnamed_inputs(build: &MachineOSBuild, recipe: &Recipe) -> String {
    // Another program built such an image, for an architecture that we can only guess.
    let is_foreign = build.image().is_some() || is_seeded(build);
    if is_foreign { names::sha256(&recipe.trust_bundle) } else { recipe.hash("") }
}

pub(crate) fn has_other_unnamed_inputs(build: &MachineOSBuild, recipe: &Recipe) -> bool {
    annotation(build, names::UNNAMED_INPUTS).is_some_and(|it| it != unnamed_inputs(build, recipe))
}

/// Whether a build made the image that a config names.
pub(crate) fn is_current(build: &MachineOSBuild, config: &MachineOSConfig) -> bool {
    let named = config.status.as_ref().and_then(|status| status.machine_os_build.as_ref());
    build.image().is_some() && named.is_some_and(|named| named.name == build.name_any())
}

/// A config's builds that are not being deleted, newest first.
pub(crate) struct History<'a> {
    config: &'a MachineOSConfig,
    pub(crate) builds: Vec<&'a MachineOSBuild>,
    /// The record of a current build that has been deleted, which its replacement takes over.
    departed: Option<Record>,
}

impl<'a> History<'a> {
    pub(crate) fn new(config: &'a MachineOSConfig, builds: &'a [Arc<MachineOSBuild>]) -> Self {
        let mut builds: Vec<_> = builds.iter().map(Arc::as_ref).collect();
        builds.retain(|build| !is_abandoned(build, Some(config)));
        let departed = match builds.iter().find(|build| is_current(build, config)) {
            Some(current) => Record::of(*current).filter(|_| is_terminating(*current)),
            None => Record::of(config),
        };
        builds.retain(|build| !is_terminating(*build));
        // Creation times are whole seconds. The current build breaks a tie.
        builds.sort_by_cached_key(|build| {
            let is_current = build.image().is_some() && build.image() == config.image();
            std::cmp::Reverse((build.creation_timestamp(), is_current, build.name_any()))
        });
        Self { config, builds, departed }
    }

    pub(crate) fn last_architecture(&self) -> Option<String> {
        let (built, unbuilt): (Vec<_>, _) =
            self.builds.iter().copied().partition(|b| b.image().is_some());
        let of = |builds: Vec<&'a MachineOSBuild>| builds.into_iter().filter_map(Record::of);
        // One without an image is the wanted one, and so later than any that has gone.
        let records = of(unbuilt).chain(self.departed.clone()).chain(of(built));
        records.map(|record| record.architecture).find(|it| !it.is_empty())
    }

    /// The digest that `base` was last resolved to, by a build that has not failed on it.
    pub(crate) fn base_digest(&self, base: &str) -> Option<String> {
        let sound = self.builds.iter().filter(|build| {
            build.image().is_some() || !build.state().is_some_and(|state| state.has_ended())
        });
        let records = sound.filter_map(|build| Record::of(*build));
        let mut records = self.departed.clone().into_iter().chain(records);
        records.find(|record| record.base == base).map(|record| record.base_digest)
    }

    /// Images that may have a foundation with this hash, best first.
    pub(crate) fn images_with(&self, hash: &str) -> Vec<String> {
        let same = |build: &&&MachineOSBuild| Record::of(**build).is_some_and(|r| r.hash == hash);
        let images = self.builds.iter().filter(same).filter_map(|build| build.image());
        // The current image outlives its build, and itself records its foundation.
        let current = self.config.image().filter(|_| self.current().is_none());
        images.chain(current).map(str::to_owned).collect()
    }

    /// The build that made the config's current image.
    pub(crate) fn current(&self) -> Option<&'a MachineOSBuild> {
        self.builds.iter().copied().find(|build| is_current(build, self.config))
    }
}

/// Whether the config that controls a build is gone, leaving `config` under its name.
pub(crate) fn is_abandoned(build: &MachineOSBuild, config: Option<&MachineOSConfig>) -> bool {
    let orphaning = |config: &MachineOSConfig| config.finalizers().iter().any(|f| f == "orphan");
    let keeps =
        |c: &MachineOSConfig| names::is_owned_by(build, c) && (!is_terminating(c) || orphaning(c));
    let mut owners = build.owner_references().iter();
    owners.any(|owner| owner.kind == "MachineOSConfig" && owner.controller == Some(true))
        && !config.is_some_and(keeps)
}

/// Whether only files, units or keys tell the wanted build from `earlier`, which was made from the
/// render `before`.
pub(crate) fn differs_only_in_files(
    (earlier, before): (&MachineOSBuild, &MachineConfig),
    (wanted, after): (Option<&Record>, &MachineConfig),
    config: &MachineOSConfig,
    pool: &MachineConfigPool,
) -> bool {
    let same_config = match Record::of(earlier) {
        Some(record) => {
            wanted.is_some_and(|w| (&w.config_hash, &w.hash) == (&record.config_hash, &record.hash))
        }
        // A seeded build, or one of the Go original's. Its name still proves the spec it had.
        None => {
            let rolled_out = pool.status.iter().map(|status| &status.configuration);
            rolled_out.chain([&pool.spec.configuration]).any(|Configuration { source, .. }| {
                let then = Configuration { name: before.name_any(), source: source.clone() };
                names::target(config, &then, before).name_any() == earlier.name_any()
            })
        }
    };
    let (before, after) = (&before.spec, &after.spec);
    same_config
        && Recipe::new(before, None, "") == Recipe::new(after, None, "")
        && before.kernel_arguments == after.kernel_arguments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, build, failed, succeeded};

    #[test]
    fn a_base_keeps_the_digest_of_the_newest_build_that_did_not_fail() {
        let config = fixtures::config();
        let on = |mut build: MachineOSBuild, digest| {
            let mut recipe = Recipe::new(&Default::default(), None, "amd64");
            recipe.base = "example.com/base:latest".into();
            let record = Record::new(&recipe, digest, &config.spec).to_annotation();
            build.annotations_mut().insert(names::FOUNDATION.into(), record);
            Arc::new(build)
        };
        let builds = [on(succeeded(1), "old"), on(failed(3), "broken"), on(succeeded(2), "new")];
        let history = History::new(&config, &builds);
        assert_eq!(history.base_digest("example.com/base:latest").unwrap(), "new");
        assert_eq!(history.base_digest("example.com/base:other"), None);
    }

    #[test]
    fn a_deleted_builds_architecture_holds_until_its_replacement_has_one() {
        let mut config = fixtures::config();
        let record = |architecture| {
            let recipe = Recipe::new(&Default::default(), None, architecture);
            let record = Record::new(&recipe, "", &fixtures::config().spec);
            Some([(names::FOUNDATION.to_owned(), record.to_annotation())].into())
        };
        let mut builds = [succeeded(1), build(2)];
        config.metadata.annotations = record("amd64");
        builds[0].metadata.annotations = record("s390x");
        builds[1].metadata.annotations = record("arm64");
        let builds = builds.map(Arc::new);
        assert_eq!(History::new(&config, &builds[..1]).last_architecture().unwrap(), "amd64");
        assert_eq!(History::new(&config, &builds).last_architecture().unwrap(), "arm64");
    }

    #[test]
    fn a_build_is_abandoned_once_its_own_config_is_gone() {
        let (mut config, mut build) = (fixtures::config(), build(1));
        assert!(!is_abandoned(&build, Some(&config)));
        assert!(is_abandoned(&build, None));
        config.metadata.deletion_timestamp = build.creation_timestamp();
        assert!(is_abandoned(&build, Some(&config)));
        config.finalizers_mut().push("orphan".into());
        assert!(!is_abandoned(&build, Some(&config)));
        config.metadata.uid = Some("namesake".into());
        assert!(is_abandoned(&build, Some(&config)));
        build.owner_references_mut().clear();
        assert!(!is_abandoned(&build, None));
    }
}
